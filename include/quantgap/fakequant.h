/* `reference` and `fake`: products summed in float64.
 *
 * x is [..., K], w is [N, K] and y is [..., N], all in host memory. The bits do not depend on the thread
 * count. OpenBLAS chooses its order of summation by processor, so float64 results may differ between machines
 * in their last places. */
#ifndef QUANTGAP_FAKEQUANT_H
#define QUANTGAP_FAKEQUANT_H

#include "quantgap/core.h"
#include "quantgap/quant.h"

/* The shape of x @ w.T, or an error that names both shapes. */
QG_API qg_status qg_product_shape(qg_context *context, const qg_shape *x, const qg_shape *w, qg_shape *y);

/* y = x @ w.T for operands of any types, rounded once to y's type. An output that the call allocates is
 * float64.
 */
QG_API qg_status qg_reference_product(qg_context *context, const qg_tensor *x, const qg_tensor *w,
                                      qg_tensor *y);

/* The same of operands dequantized to `fake_type`. QG_F64 gives the exact product of the quantized operands.
 */
QG_API qg_status qg_fake_product(qg_context *context, const qg_quantized *x, const qg_quantized *w,
                                 qg_type fake_type, qg_tensor *y);

#endif
