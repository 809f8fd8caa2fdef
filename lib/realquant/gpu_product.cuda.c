/* Moving a product's tensors to the GPU and back, and choosing its engine there. */
#include "realquant/gpu_product.h"

#include "gpu/runtime.h"

static qg_status run_on_best_engine(qg_context *context, const qg_gpu_job *job, qg_provenance *provenance)
{
    bool live;
    QG_TRY(qg_run_tensor_cores(context, job, &live, provenance ? &provenance->seconds : NULL));
    if (!live)
        QG_TRY(qg_run_gpu_model(context, job));
    if (provenance) {
        provenance->engine = live ? QG_ENGINE_TENSOR_CORES : QG_ENGINE_GPU_MODEL;
        provenance->evidence = live ? QG_EVIDENCE_LIVE : provenance->evidence;
    }
    return QG_OK;
}

typedef struct {
    qg_quantized x, w;
    qg_tensor initial, y;
} copies;

static qg_status run_on_copies(qg_context *context, const qg_gpu_job *job, copies *on_gpu,
                               qg_provenance *provenance)
{
    QG_TRY(qg_quantized_copy(context, job->x, QG_GPU_MEMORY, &on_gpu->x));
    QG_TRY(qg_quantized_copy(context, job->w, QG_GPU_MEMORY, &on_gpu->w));
    if (job->initial)
        QG_TRY(qg_tensor_copy(context, job->initial, QG_GPU_MEMORY, &on_gpu->initial));
    QG_TRY(qg_gpu_tensor_create(context, job->y->type, job->y->shape, &on_gpu->y));
    qg_gpu_job moved = {job->plan,  &on_gpu->x,  &on_gpu->w, job->initial ? &on_gpu->initial : NULL,
                        &on_gpu->y, job->probing};
    QG_TRY(run_on_best_engine(context, &moved, provenance));
    qg_tensor y = *job->y;
    return qg_tensor_copy(context, &on_gpu->y, QG_HOST_MEMORY, &y);
}

qg_status qg_gpu_product(qg_context *context, const qg_gpu_job *job, qg_provenance *provenance)
{
    if (!qg_gpu_find(context))
        return qg_gpu_missing(context);
    if (job->y->memory == QG_GPU_MEMORY)
        return run_on_best_engine(context, job, provenance);
    copies on_gpu = {0};
    qg_status status = run_on_copies(context, job, &on_gpu, provenance);
    qg_quantized_free(&on_gpu.x);
    qg_quantized_free(&on_gpu.w);
    qg_tensor_free(&on_gpu.initial);
    qg_tensor_free(&on_gpu.y);
    return status;
}
