#include "attn/device.h"

qg_status qg_gpu_real_attention(qg_context *context, const qg_attention_problem *problem,
                                const qg_attention_plan *plan, const qg_attention_tensors *tensors,
                                qg_attention_run *run)
{
    (void)problem, (void)plan, (void)tensors, (void)run;
    return QG_FAIL(context, QG_UNSUPPORTED, "attention runs only on the CPU: use --device cpu");
}

qg_status qg_gpu_reference_attention(qg_context *context, const qg_attention_problem *problem,
                                     const qg_attention_tensors *tensors)
{
    return qg_gpu_real_attention(context, problem, NULL, tensors, NULL);
}
