/* Rows and dumps of attention results, for qg-attn and the attention tables. */
#ifndef QG_HARNESS_ATTENTION_H
#define QG_HARNESS_ATTENTION_H

#include "harness.h"

/* What is common to the recipes that one set of inputs is run through. */
typedef struct {
    qg_attention_sizes sizes;
    qg_attention_options options;
    qg_tensor q, k, v, reference;
} attention_inputs;

/* With --seed as its seed. `chip` may be NULL for the recipe's own. */
qg_recipe run_recipe(const char *spec, const char *chip);

/* recipe, chip, comparison, the metrics, the sizes, mask, rows, p_underflowed, p_saturated and the
 * provenance; on tensor cores also tflops and total_seconds, which takes in quantization. */
void table_attention(table *results, const attention_inputs *inputs, const qg_recipe *recipe,
                     const qg_attention_run *outcome, const char *comparison, const qg_metrics *metrics);

/* The relative 2-norms real_error, qk_error, p_error, v_error, adder_error and output_error. */
void table_stages(table *results, const qg_attention_report *report);

/* A new group with the settings, reference, fake and real. `fake` may have no data. */
qg_group *dump_attention(qg_group *parent, const char *name, const attention_inputs *inputs,
                         const qg_recipe *recipe, const qg_provenance *provenance, const qg_tensor *fake,
                         const qg_tensor *real);

/* Names the axes of a tensor in the inputs' layout. */
qg_axes attention_axes(const attention_inputs *inputs, const char *tokens, const char *heads);

/* Such as "causal" or "window 128,0". The caller frees it. */
char *describe_mask(const qg_attention_options *options);

void free_attention_inputs(attention_inputs *inputs);

#endif
