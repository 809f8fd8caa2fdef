/* Inputs and results for tests of attention. */
#ifndef QG_TESTS_ATTENTION_H
#define QG_TESTS_ATTENTION_H

#include "tests/support/tensors.h"

typedef struct {
    size_t batch, queries, keys, heads, kv_heads, dim;
} attention_extent;

typedef struct {
    qg_tensor q, k, v;
    qg_attention_options options;
} attention_test;

/* Normal values, as [batch, tokens, heads, dim]. */
attention_test drawn_attention(qg_context *context, attention_extent extent, qg_type type);
void free_attention(attention_test *test);

/* Each value becomes value * factor + shift. */
void transform_values(const qg_tensor *tensor, double factor, double shift);

qg_recipe parsed_recipe(qg_context *context, const char *spec, const char *chip);

/* The caller frees these. `real` is float32, before output rounding. `lse` and `run` may be NULL. */
qg_tensor reference_of(qg_context *context, const attention_test *test, qg_tensor *lse);
qg_tensor real_of(qg_context *context, const attention_test *test, const char *spec, const char *chip,
                  qg_tensor *lse, qg_attention_run *run);

qg_metrics metrics_of(qg_context *context, const qg_tensor *values, const qg_tensor *baseline);

/* Of `real` on its own chip against the reference. */
qg_metrics error_of(qg_context *context, const attention_test *test, const char *spec);

#endif
