/* Running a plan on the CPU. */
#ifndef QG_REALQUANT_CPU_PRODUCT_H
#define QG_REALQUANT_CPU_PRODUCT_H

#include "realquant/plan.h"

/* The operands, `initial` (which may be NULL) and y are checked and in host memory; m, n and k are above 0.
 */
qg_status qg_cpu_product(qg_context *context, const qg_plan *plan, const qg_quantized *x,
                         const qg_quantized *w, const qg_tensor *initial, const qg_tensor *y);

#endif
