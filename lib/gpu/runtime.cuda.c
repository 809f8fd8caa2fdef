#include "gpu/runtime.h"

#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { OLDEST_CAPABILITY = 80, SCRATCH_PIECES = 24, LARGEST_KEPT_PIECE = 64 << 20 };

typedef struct {
    void *memory;
    size_t bytes;
} scratch_piece;

struct qg_gpu {
    bool present;
    int device;
    qg_gpu_info info;
    cudaMemPool_t pool;
    cudaEvent_t start, stop;
    qg_gpu_attachment blas;
    scratch_piece scratch[SCRATCH_PIECES];
    size_t scratch_in_use;
};

static void release_piece(scratch_piece *piece)
{
    qg_gpu_release(piece->memory);
    *piece = (scratch_piece){0};
}

static void release_gpu(struct qg_gpu *gpu)
{
    for (size_t i = 0; i < SCRATCH_PIECES; i++)
        release_piece(&gpu->scratch[i]);
    if (gpu->blas.handles)
        gpu->blas.release(gpu->blas.handles);
    if (gpu->start)
        cudaEventDestroy(gpu->start);
    if (gpu->stop)
        cudaEventDestroy(gpu->stop);
    if (gpu->pool)
        cudaMemPoolDestroy(gpu->pool); /* Tensors that outlive the context stay valid until they are freed. */
    free(gpu);
}

/* With no driver the first call fails, so any error means that there is no GPU. */
static bool open_gpu(struct qg_gpu *gpu)
{
    struct cudaDeviceProp properties;
    if (cudaGetDevice(&gpu->device) || cudaGetDeviceProperties(&properties, gpu->device))
        return false;
    snprintf(gpu->info.name, sizeof gpu->info.name, "%s", properties.name);
    gpu->info.compute_capability = 10 * properties.major + properties.minor;
    gpu->info.multiprocessors = properties.multiProcessorCount;
    gpu->info.memory_bytes = properties.totalGlobalMem;

    struct cudaMemPoolProps pool = {.allocType = cudaMemAllocationTypePinned,
                                    .location = {.type = cudaMemLocationTypeDevice, .id = gpu->device}};
    uint64_t kept_between_calls = properties.totalGlobalMem / 8;
    return gpu->info.compute_capability >= OLDEST_CAPABILITY && !cudaMemPoolCreate(&gpu->pool, &pool) &&
           !cudaMemPoolSetAttribute(gpu->pool, cudaMemPoolAttrReleaseThreshold, &kept_between_calls) &&
           !cudaEventCreate(&gpu->start) && !cudaEventCreate(&gpu->stop);
}

const qg_gpu_info *qg_gpu_find(qg_context *context)
{
    if (!context->gpu) {
        context->gpu = calloc(1, sizeof *context->gpu);
        if (!context->gpu)
            return NULL;
        context->release_gpu = release_gpu;
        context->gpu->present = open_gpu(context->gpu);
        cudaGetLastError();
    }
    return context->gpu->present ? &context->gpu->info : NULL;
}

static qg_status require_gpu(qg_context *context)
{
    if (!qg_gpu_find(context))
        return qg_gpu_missing(context);
    int current;
    if (cudaGetDevice(&current) || current != context->gpu->device)
        return QG_FAIL(context, QG_GPU_ERROR, "this context uses GPU %d, but another is now current",
                       context->gpu->device);
    return QG_OK;
}

qg_status qg_gpu_check(qg_context *context, int cuda_error, const char *doing)
{
    if (cuda_error == cudaSuccess)
        return QG_OK;
    cudaGetLastError(); /* Or the next launch would be blamed. */
    return QG_FAIL(context, QG_GPU_ERROR, "GPU error while %s: %s", doing,
                   cudaGetErrorString((cudaError_t)cuda_error));
}

qg_status qg_gpu_allocate(qg_context *context, size_t bytes, void **memory)
{
    *memory = NULL;
    QG_TRY(require_gpu(context));
    size_t whole_words =
        qg_round_up(qg_max_size(bytes, 1), 4); /* Kernels may read the word that holds a byte. */
    cudaError_t error = cudaMallocFromPoolAsync(memory, whole_words, context->gpu->pool, NULL);
    qg_status status = qg_gpu_check(context, (int)error, "allocating");
    if (error == cudaErrorMemoryAllocation)
        return QG_FAIL(context, QG_OUT_OF_MEMORY, "not enough GPU memory: this needs another %.4g GiB",
                       (double)bytes * 0x1p-30);
    return status;
}

void qg_gpu_release(void *memory)
{
    if (memory)
        cudaFreeAsync(memory, NULL);
}

qg_status qg_gpu_scratch(qg_context *context, size_t bytes, void **piece)
{
    struct qg_gpu *gpu = context->gpu;
    if (gpu->scratch_in_use == SCRATCH_PIECES)
        return QG_FAIL(context, QG_GPU_ERROR, "one call took more than %d pieces of scratch memory",
                       SCRATCH_PIECES);
    scratch_piece *next = &gpu->scratch[gpu->scratch_in_use++];
    if (next->bytes < bytes) {
        release_piece(next);
        QG_TRY(qg_gpu_allocate(context, bytes, &next->memory));
        next->bytes = bytes;
    }
    *piece = next->memory;
    return QG_OK;
}

void qg_gpu_drop_scratch(qg_context *context)
{
    struct qg_gpu *gpu = context->gpu;
    while (gpu->scratch_in_use)
        if (gpu->scratch[--gpu->scratch_in_use].bytes > LARGEST_KEPT_PIECE)
            release_piece(&gpu->scratch[gpu->scratch_in_use]);
}

qg_status qg_gpu_copy(qg_context *context, void *to, const void *from, size_t bytes)
{
    return qg_gpu_check(context, (int)cudaMemcpy(to, from, bytes, cudaMemcpyDefault), "copying");
}

qg_status qg_gpu_zero(qg_context *context, void *memory, size_t bytes)
{
    return qg_gpu_check(context, (int)cudaMemsetAsync(memory, 0, bytes, NULL), "clearing memory");
}

qg_status qg_gpu_wait(qg_context *context)
{
    if (!context->gpu || !context->gpu->present)
        return QG_OK;
    return qg_gpu_check(context, (int)cudaStreamSynchronize(NULL), "running a kernel");
}

qg_status qg_gpu_start_timer(qg_context *context)
{
    QG_TRY(require_gpu(context));
    return qg_gpu_check(context, (int)cudaEventRecord(context->gpu->start, NULL), "timing");
}

qg_status qg_gpu_stop_timer(qg_context *context, double *seconds)
{
    struct qg_gpu *gpu = context->gpu;
    float milliseconds;
    QG_TRY(qg_gpu_check(context, (int)cudaEventRecord(gpu->stop, NULL), "timing"));
    QG_TRY(qg_gpu_check(context, (int)cudaEventSynchronize(gpu->stop), "running a kernel"));
    QG_TRY(qg_gpu_check(context, (int)cudaEventElapsedTime(&milliseconds, gpu->start, gpu->stop), "timing"));
    *seconds = 1e-3 * milliseconds;
    return QG_OK;
}

qg_gpu_attachment *qg_gpu_blas_slot(qg_context *context)
{
    return &context->gpu->blas;
}
