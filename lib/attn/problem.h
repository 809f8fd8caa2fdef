/* The shapes, mask and scale of one attention call, checked, for C and CUDA alike. */
#ifndef QG_ATTN_PROBLEM_H
#define QG_ATTN_PROBLEM_H

#include "core/context.h"
#include "quantgap/attn.h"

/* In elements. Channels are adjacent. */
typedef struct {
    size_t batch, token, head;
} qg_strides;

typedef enum { QG_MASK_NONE, QG_MASK_CAUSAL, QG_MASK_WINDOW, QG_MASK_KINDS } qg_mask_kind;

typedef struct {
    size_t batches, heads, kv_heads, queries, keys, dim;
    size_t rows;                  /* the queries computed for each head: all of them, or a sample */
    size_t part_first, part_rows; /* the CPU can be asked for only these of them; otherwise 0 and `rows` */
    qg_strides q, kv, out;
    qg_shape out_shape, lse_shape; /* the log-sum-exp is [batches, heads, rows] */
    qg_mask_kind mask;             /* a mask that hides nothing is QG_MASK_NONE */
    bool causal;                   /* asked for, even if it hides nothing, as in decoding */
    int64_t first_key, last_key;   /* query i sees the keys from i + first_key to i + last_key that exist */
    double scale;
} qg_attention_problem;

/* Checks the tensors, which may be in either memory but all in the same, and the options, which may be NULL.
 */
QG_INTERNAL qg_status qg_attention_problem_make(qg_context *context, const qg_tensor *q, const qg_tensor *k,
                                                const qg_tensor *v, const qg_attention_options *options,
                                                qg_attention_problem *problem);

/* For a rank of 2 to 4; rank 2 has no head axis. */
size_t qg_token_axis(size_t rank, qg_attention_layout layout);
size_t qg_head_axis(size_t rank, qg_attention_layout layout);

/* The query and key pairs that the mask lets through, over all batches and heads; of a sample, its share. */
QG_INTERNAL double qg_visible_pairs(const qg_attention_problem *problem);

QG_INLINE size_t qg_token_offset(qg_strides strides, size_t batch, size_t head, size_t token)
{
    return batch * strides.batch + head * strides.head + token * strides.token;
}

QG_INLINE size_t qg_query_of_row(size_t queries, size_t rows, size_t row)
{
    return rows == queries ? row : (2 * row + 1) * queries / (2 * rows);
}

/* Keys from `begin` up to but not including `end`. */
typedef struct {
    size_t begin, end;
} qg_key_range;

QG_INLINE size_t qg_clamp_key(int64_t key, size_t keys)
{
    return key < 0 ? 0 : qg_min_size((size_t)key, keys);
}

QG_INLINE qg_key_range qg_visible_keys(const qg_attention_problem *problem, size_t query)
{
    qg_key_range range = {qg_clamp_key((int64_t)query + problem->first_key, problem->keys),
                          qg_clamp_key((int64_t)query + problem->last_key + 1, problem->keys)};
    return range;
}

#endif
