/* Which inputs give the same bits on every device. */
#ifndef QG_ATTN_RANGE_H
#define QG_ATTN_RANGE_H

#include "attn/device.h"

/* Whether host inputs are finite, and too small for any step to overflow. The GPU's kernels spend no
 * instructions on NaN or Inf, so beyond this range only the CPU has the model's bits. A NULL plan means the
 * reference. */
bool qg_attention_is_in_range(const qg_context *context, const qg_attention_problem *problem,
                              const qg_attention_plan *plan, const qg_attention_tensors *tensors);

#endif
