/* Reading runs of a qg_quantized in host memory. Vectorized, and safe from any number of threads. */
#ifndef QG_QUANT_ROWS_H
#define QG_QUANT_ROWS_H

#include "core/context.h"
#include "quantgap/quant.h"

/* Refuses a caller's quantized tensor whose fields do not agree with its format and shape. */
QG_INTERNAL qg_status qg_check_quantized(qg_context *context, const qg_quantized *quantized);

/* The unscaled elements in columns [first, first + count) of one row. */
void qg_load_elements(const qg_quantized *quantized, size_t row, size_t first, size_t count, float *values);

/* Scale columns [first, first + count) of the blocks that tensor row `row` lies in, without the global scale.
 * A format with no scales gives ones. */
void qg_load_scales(const qg_quantized *quantized, size_t row, size_t first, size_t count, float *values);

#endif
