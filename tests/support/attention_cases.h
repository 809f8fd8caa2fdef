/* Attention problems that the GPU's tests run on both devices, and that a recording of the GPU holds. */
#ifndef QG_TESTS_ATTENTION_CASES_H
#define QG_TESTS_ATTENTION_CASES_H

#include "tests/support/testing.h"

typedef enum {
    NORMAL_INPUTS,
    OUTLIER_INPUTS,
    SHIFTED_INPUTS, /* every score is negative, and V has a mean, which a narrow adder loses */
    HUGE_INPUTS,    /* logits of 2^24 and more */
    ZERO_Q,
    ZERO_K,
    ZERO_V,
} input_kind;

typedef struct {
    const char *name;
    size_t batches, heads, kv_heads, queries, keys;
    qg_attention_options options;
    input_kind inputs;
    qg_type input_type;
} attention_setting;

typedef struct {
    const char *recipe, *chip; /* a NULL recipe means the reference, and a NULL chip the recipe's own */
    size_t dim;
    const attention_setting *setting;
    uint64_t seed;
} attention_case;

/* Between them these use every Hopper kernel, as the chip h100. NULL after the last. */
const char *kernel_recipe(size_t index);

/* Small, but each has several tiles and ragged ends. */
extern const attention_setting plain_setting, causal_setting, window_setting;

typedef struct {
    qg_tensor q, k, v;
} attention_inputs;

attention_inputs draw_attention_inputs(qg_context *context, const attention_case *which);
qg_recipe recipe_of_case(qg_context *context, const attention_case *which);

typedef struct {
    qg_tensor output, lse;
    qg_attention_run run;
} attention_result;

/* On the context's device. `unrounded` asks for float32 in place of the recipe's own output type. */
attention_result run_attention_case(qg_context *context, const attention_case *which,
                                    const attention_inputs *inputs, bool unrounded);

/* The recording has a line for each case: which it is, then digests of its output, rounded and not. This
 * gives line `index` as the context's device computes it, or false after the last. */
#define ATTENTION_RECORDING "data/h100/attention-kernels.csv"
#define ATTENTION_RECORDING_HEADER "recipe,dim,setting,output_fnv1a,float32_output_fnv1a\n"
enum { RECORDED_LINE_BYTES = 160 };
bool make_recorded_line(qg_context *context, size_t index, char line[RECORDED_LINE_BYTES]);

#endif
