/* The GPU as C code sees it: no CUDA types. runtime.cuda.c implements it, and absent.c stands in without
 * CUDA. All work is queued on CUDA's default stream, so it runs in the order of the calls. */
#ifndef QG_GPU_RUNTIME_H
#define QG_GPU_RUNTIME_H

#include "core/tensor.h"
#include "quantgap/gpu.h"

/* Fails, saying whether the build or the machine lacks a GPU. */
QG_INTERNAL qg_status qg_gpu_missing(qg_context *context);

/* Wraps a call into a .cu or .cuda.c file, which a build without CUDA does not link. */
#define QG_ON_GPU(context, call) (QG_WITH_CUDA ? (call) : qg_gpu_missing(context))

/* Whether work on host tensors should go to the GPU, given a rough estimate of the time that this would save.
 * Starting CUDA takes most of a second, so a small job does not even look for one. */
QG_INTERNAL bool qg_gpu_wanted(qg_context *context, double seconds_saved);

/* From a pool, so that it is cheap to call for each operation. */
QG_INTERNAL qg_status qg_gpu_allocate(qg_context *context, size_t bytes, void **memory);
QG_INTERNAL void qg_gpu_release(void *memory);

/* Memory for the length of one call, which ends with qg_gpu_drop_scratch(). Small pieces stay with the
 * context, since even a pool takes as long as a small kernel. Work that is already queued may use dropped
 * pieces. Needs a GPU. */
QG_INTERNAL qg_status qg_gpu_scratch(qg_context *context, size_t bytes, void **piece);
QG_INTERNAL void qg_gpu_drop_scratch(qg_context *context);

/* Either side may be host or GPU memory. A copy to the host has finished when this returns. */
QG_INTERNAL qg_status qg_gpu_copy(qg_context *context, void *to, const void *from, size_t bytes);
QG_INTERNAL qg_status qg_gpu_zero(qg_context *context, void *memory, size_t bytes);

/* Turns a cudaError_t into a status; `doing` ends the phrase "GPU error while ...". */
QG_INTERNAL qg_status qg_gpu_check(qg_context *context, int cuda_error, const char *doing);

/* Times the GPU work queued between the two calls. The second waits for it. */
QG_INTERNAL qg_status qg_gpu_start_timer(qg_context *context);
QG_INTERNAL qg_status qg_gpu_stop_timer(qg_context *context, double *seconds);

/* A slot for the matrix library's handles, which the context releases. Needs a GPU. */
typedef struct {
    void *handles;
    void (*release)(void *handles);
} qg_gpu_attachment;
QG_INTERNAL qg_gpu_attachment *qg_gpu_blas_slot(qg_context *context);

/* Follows the rule for outputs in either memory: allocates a zeroed one as `type`, checks any other. */
QG_INTERNAL qg_status qg_prepare_output(qg_context *context, qg_type type, qg_shape shape, qg_memory memory,
                                        qg_tensor *output);

#endif
