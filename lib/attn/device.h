/* Where attention is handed to the GPU. */
#ifndef QG_ATTN_DEVICE_H
#define QG_ATTN_DEVICE_H

#include "attn/plan.h"

/* Checked, not empty, with the outputs allocated in any type. `lse` may be NULL. */
typedef struct {
    const qg_tensor *q, *k, *v, *output, *lse;
} qg_attention_tensors;

/* Here every tensor is in GPU memory. `run` holds the plan's provenance and zeros, and gets its engine, and
 * on tensor cores its evidence and times. If it is NULL, the call does not wait for the GPU. */
QG_INTERNAL qg_status qg_gpu_real_attention(qg_context *context, const qg_attention_problem *problem,
                                            const qg_attention_plan *plan,
                                            const qg_attention_tensors *tensors, qg_attention_run *run);
QG_INTERNAL qg_status qg_gpu_reference_attention(qg_context *context, const qg_attention_problem *problem,
                                                 const qg_attention_tensors *tensors);

#endif
