/* What the quantizer's tests share. */
#ifndef QG_TESTS_QUANTIZING_H
#define QG_TESTS_QUANTIZING_H

#include "tests/support/tensors.h"

/* The spec is a printf format. */
qg_format format_of(qg_context *context, const char *spec, ...) __attribute__((format(printf, 2, 3)));

/* Every name, every variant and a spread of keys, from index 0; NULL after the last. */
const char *spec_to_test(size_t index);

/* bf16-exact normal values in rows of very different sizes, with zero blocks, -0, NaN and Inf. */
qg_tensor awkward_tensor(qg_context *context, qg_type type, size_t rows, size_t columns);

/* The caller frees these. */
qg_quantized quantized_as(qg_context *context, const char *spec, const qg_tensor *input);
qg_tensor faked_as(qg_context *context, const char *spec, const qg_tensor *input, qg_quantize_counts *counts);

int32_t code_at(const qg_quantized *quantized, size_t row, size_t column);
float element_at(const qg_quantized *quantized, size_t row, size_t column);
float scale_at(const qg_quantized *quantized, size_t row, size_t column);

/* Everything that the quantizer makes of one tensor, in host memory. */
typedef struct {
    qg_quantized quantized;
    qg_tensor dequantized, faked;
    qg_quantize_counts counts, fake_counts;
} quantizer_results;

/* Computed in `memory`, with values of `type`. Checks that both ways to the values and counts agree. */
quantizer_results run_quantizer(qg_context *context, const qg_format *format, const qg_tensor *input,
                                qg_memory memory, qg_type type);
void assert_same_results(const quantizer_results *got, const quantizer_results *expected);
void free_results(quantizer_results *results);

#endif
