/* The stand-in for runtime.cuda.c in a build without CUDA: there is never a GPU. */
#include "gpu/runtime.h"

#if !QG_WITH_CUDA

const qg_gpu_info *qg_gpu_find(qg_context *context)
{
    (void)context;
    return NULL;
}

qg_status qg_gpu_allocate(qg_context *context, size_t bytes, void **memory)
{
    (void)bytes;
    *memory = NULL;
    return qg_gpu_missing(context);
}

void qg_gpu_release(void *memory)
{
    (void)memory;
}

qg_status qg_gpu_copy(qg_context *context, void *to, const void *from, size_t bytes)
{
    (void)to, (void)from, (void)bytes;
    return qg_gpu_missing(context);
}

qg_status qg_gpu_zero(qg_context *context, void *memory, size_t bytes)
{
    (void)memory, (void)bytes;
    return qg_gpu_missing(context);
}

qg_status qg_gpu_wait(qg_context *context)
{
    (void)context;
    return QG_OK;
}

qg_status qg_gpu_start_timer(qg_context *context)
{
    return qg_gpu_missing(context);
}

qg_status qg_gpu_stop_timer(qg_context *context, double *seconds)
{
    *seconds = 0;
    return qg_gpu_missing(context);
}

#endif
