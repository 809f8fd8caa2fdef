/* Running a plan on the GPU. */
#ifndef QG_REALQUANT_GPU_PRODUCT_H
#define QG_REALQUANT_GPU_PRODUCT_H

#include "realquant/plan.h"

/* A plan and its checked tensors; m, n and k are above 0. */
typedef struct {
    const qg_plan *plan;
    const qg_quantized *x, *w;
    const qg_tensor *initial; /* or NULL */
    const qg_tensor *y;
    bool probing; /* use the tensor cores whatever this GPU is, and whether or not they match the model */
} qg_gpu_job;

/* The tensors are all in host memory or all in GPU memory. `provenance` describes the plan: this sets its
 * engine, and for tensor cores the evidence and time. It is NULL if the caller wants neither that nor the
 * wait which timing needs. */
QG_INTERNAL qg_status qg_gpu_product(qg_context *context, const qg_gpu_job *job, qg_provenance *provenance);

/* The two engines, for tensors in GPU memory. The model runs any plan. */
QG_INTERNAL qg_status qg_run_gpu_model(qg_context *context, const qg_gpu_job *job);

/* Sets *ran if this GPU's tensor cores can give the plan's bits, and did. `seconds` may be NULL. */
QG_INTERNAL qg_status qg_run_tensor_cores(qg_context *context, const qg_gpu_job *job, bool *ran,
                                          double *seconds);

#endif
