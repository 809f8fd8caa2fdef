/* Running a plan on the GPU. */
#ifndef QG_REALQUANT_GPU_PRODUCT_H
#define QG_REALQUANT_GPU_PRODUCT_H

#include "realquant/plan.h"

/* The operands, `initial` (which may be NULL) and y are checked, and all in host memory or all in GPU memory;
 * m, n and k are above 0. `provenance` describes the plan: this sets its engine, and for tensor cores the
 * evidence and time. It is NULL if the caller wants neither that nor the wait which timing needs. */
QG_INTERNAL qg_status qg_gpu_product(qg_context *context, const qg_plan *plan, const qg_quantized *x,
                                     const qg_quantized *w, const qg_tensor *initial, const qg_tensor *y,
                                     qg_provenance *provenance);

#endif
