/* An operand of a float64 product: a host tensor, or a quantized one that is dequantized piece by piece,
 * since its float64 values would take many times its memory. */
#ifndef QG_FAKEQUANT_FACTOR_H
#define QG_FAKEQUANT_FACTOR_H

#include "quant/decoder.h"

/* If quantized, the tensor has only the shape, and the type that values are rounded to. Free the tensor.
 */
typedef struct {
    qg_tensor tensor;
    bool is_quantized;
    qg_decoder decoder;
} qg_factor;

/* Neither takes ownership. A tensor with a very long rotation is dequantized whole. */
qg_factor qg_tensor_factor(const qg_tensor *tensor);
qg_status qg_quantized_factor(qg_context *context, const qg_quantized *quantized, qg_type type,
                              qg_factor *factor);

/* Safe from any number of threads. */
void qg_load_factor(const qg_factor *factor, size_t first, size_t count, double *values);

/* Whether two factors of one shape have the same bits as doubles. */
bool qg_same_factors(const qg_factor *a, const qg_factor *b);

/* As qg_reference_product(). */
qg_status qg_multiply_factors(qg_context *context, const qg_factor *x, const qg_factor *w, qg_tensor *y);

#endif
