/* The public calls after their checks, for analyses that change a problem or a plan. */
#ifndef QG_ATTN_ATTENTION_H
#define QG_ATTN_ATTENTION_H

#include "attn/device.h"

/* On whichever device suits. A NULL plan means the reference, and then `run` may be NULL. */
qg_status qg_run_attention(qg_context *context, const qg_attention_problem *problem,
                           const qg_attention_plan *plan, const qg_attention_tensors *tensors,
                           qg_attention_run *run);

qg_status qg_run_fake_attention(qg_context *context, const qg_attention_problem *problem,
                                const qg_recipe *recipe, qg_type fake_type,
                                const qg_attention_tensors *tensors);

#endif
