/* Attention three ways: in float64, on quantize-dequantized inputs, and as a real kernel computes it.
 *
 * Q is [batch, queries, heads, dim]; K and V are [batch, keys, kv_heads, dim], where kv_heads divides heads
 * and dim is at most QG_MAX_HEAD_DIM. Rank 3 leaves out the batch, and rank 2 the heads too. The output has
 * Q's shape. The log-sum-exp is [batch, heads, queries] in either layout, and may be NULL. A query that sees
 * no key gives zeros and a log-sum-exp of -Inf. Inputs are taken to be finite; others spoil only their own
 * head. On host tensors the device changes no bit of `real`; in GPU memory that holds if nothing overflows.
 */
#ifndef QUANTGAP_ATTN_H
#define QUANTGAP_ATTN_H

#include "quantgap/core.h"
#include "quantgap/quant.h"
#include "quantgap/realquant.h"

enum { QG_MAX_HEAD_DIM = 256 };

typedef enum {
    QG_LAYOUT_BSHD, /* [batch, tokens, heads, dim] */
    QG_LAYOUT_BHSD, /* [batch, heads, tokens, dim], PyTorch's order */
} qg_attention_layout;

/* Zeroed, or NULL: no mask, the usual scale and every row. */
typedef struct {
    qg_attention_layout layout;
    /* Masks are aligned at the bottom right: query i stands at key i + keys - queries. */
    bool causal;
    bool windowed; /* it sees window_left keys before that one and window_right after; SIZE_MAX for all */
    size_t window_left, window_right;
    bool top_left; /* query i stands at key i instead, as in PyTorch's is_causal */
    double scale;  /* of the scores, positive; 0 means 1 / sqrt(dim) */
    size_t rows;   /* compute only this many evenly spaced queries of each head, and return only those; 0 for
                      all */
} qg_attention_options;

typedef struct {
    size_t batch, heads, kv_heads, queries, keys, dim;
    size_t rows;  /* the queries computed for each head */
    double pairs; /* of a computed query and a key that it sees, in all; each takes 2 * dim multiply-adds */
} qg_attention_sizes;

/* Checks that three shapes and the options fit together, and says what they stand for. */
QG_API qg_status qg_size_attention(qg_context *context, const qg_shape *q, const qg_shape *k,
                                   const qg_shape *v, const qg_attention_options *options,
                                   qg_attention_sizes *sizes);

/* The query that row `row` of the output stands for, when `rows` of `queries` are computed: the middle of one
 * of `rows` equal parts. */
QG_API size_t qg_sampled_query(size_t queries, size_t rows, size_t row);

/* A kernel's arithmetic, with any changes that its keys make. */
typedef struct {
    char spec[QG_MAX_SPEC];
    qg_chip chip;     /* zeroed, as parsing leaves it: the recipe's own */
    qg_type out_type; /* the kernel's own, after parsing */
    uint64_t seed;    /* for a rotation's signs; 0 after parsing */
} qg_recipe;

/* Reads NAME[:KEY=VALUE]..., such as "fa4-e4m3:offset=4:threshold=4". docs/attention.md lists both. */
QG_API qg_status qg_recipe_parse(qg_context *context, const char *spec, qg_recipe *recipe);

/* The known recipes, from index 0; NULL after the last. */
QG_API const char *qg_recipe_name(size_t index);
QG_API const char *qg_recipe_description(size_t index);

/* Their keys, likewise. */
QG_API const char *qg_recipe_key_name(size_t index);
QG_API const char *qg_recipe_key_description(size_t index);

/* Float64 throughout, from the inputs as they are. What the call allocates is float64. */
QG_API qg_status qg_reference_attention(qg_context *context, const qg_tensor *q, const qg_tensor *k,
                                        const qg_tensor *v, const qg_attention_options *options,
                                        qg_tensor *output, qg_tensor *lse);

/* The reference on Q, K and V that were quantized by the recipe, dequantized and rounded to `fake_type`. An
 * output that the call allocates has the recipe's out_type, and a log-sum-exp float32. */
QG_API qg_status qg_fake_attention(qg_context *context, const qg_tensor *q, const qg_tensor *k,
                                   const qg_tensor *v, const qg_recipe *recipe, qg_type fake_type,
                                   const qg_attention_options *options, qg_tensor *output, qg_tensor *lse);

/* What happened to the softmax weights P when they were rounded. */
typedef struct {
    size_t visible;     /* query and key pairs that the mask let through; 0 if nothing was counted */
    size_t underflowed; /* of those, how many became zero */
    size_t saturated;   /* and how many were too large for their format */
} qg_weight_counts;

typedef struct {
    qg_provenance provenance;
    double quantize_seconds;  /* on tensor cores, the time of the passes before the kernel; otherwise 0 */
    qg_weight_counts weights; /* counted by the CPU model only */
} qg_attention_run;

/* The recipe's tiled online softmax over its chip's adders. Into float32 this is the result before output
 * rounding. An output that the call allocates has the recipe's out_type, and a log-sum-exp float32. The bits
 * depend on neither the thread count nor which rows are computed. `run` may be NULL. */
QG_API qg_status qg_real_attention(qg_context *context, const qg_tensor *q, const qg_tensor *k,
                                   const qg_tensor *v, const qg_recipe *recipe,
                                   const qg_attention_options *options, qg_tensor *output, qg_tensor *lse,
                                   qg_attention_run *run);

#endif
