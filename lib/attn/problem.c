#include "attn/problem.h"

#include "core/tensor.h"

#include <math.h>

/* Row sampling multiplies two lengths, and tiles count keys in 32-bit lanes. */
enum { MOST_TOKENS = INT32_MAX };

typedef struct {
    size_t batches, tokens, heads, dim;
} extent;

size_t qg_sampled_query(size_t queries, size_t rows, size_t row)
{
    return qg_query_of_row(queries, rows ? qg_min_size(rows, queries) : queries, row);
}

size_t qg_token_axis(size_t rank, qg_attention_layout layout)
{
    return rank == 2 ? 0 : rank - (layout == QG_LAYOUT_BHSD ? 2 : 3);
}

size_t qg_head_axis(size_t rank, qg_attention_layout layout)
{
    return rank - (layout == QG_LAYOUT_BHSD ? 3 : 2);
}

static extent extent_of(const qg_shape *shape, qg_attention_layout layout)
{
    size_t rank = shape->rank;
    return (extent){rank == 4 ? shape->sizes[0] : 1, shape->sizes[qg_token_axis(rank, layout)],
                    rank > 2 ? shape->sizes[qg_head_axis(rank, layout)] : 1, shape->sizes[rank - 1]};
}

static qg_strides strides_of(extent e, qg_attention_layout layout)
{
    size_t batch = e.tokens * e.heads * e.dim;
    return layout == QG_LAYOUT_BHSD ? (qg_strides){batch, e.dim, e.tokens * e.dim}
                                    : (qg_strides){batch, e.heads * e.dim, e.dim};
}

static qg_status refuse_shapes(qg_context *context, const qg_shape *q, const qg_shape *k, const qg_shape *v,
                               qg_attention_layout layout, const char *reason)
{
    return QG_FAIL(context, QG_BAD_DATA, "%s: Q is %s, K is %s and V is %s, read as [batch, %s, dim]", reason,
                   qg_describe_shape(q).text, qg_describe_shape(k).text, qg_describe_shape(v).text,
                   layout == QG_LAYOUT_BHSD ? "heads, tokens" : "tokens, heads");
}

/* Why these shapes cannot be attention's, or NULL. */
static const char *shape_fault(const qg_shape *q, const qg_shape *k, const qg_shape *v,
                               qg_attention_layout layout)
{
    if (q->rank < 2 || q->rank > 4 || k->rank != q->rank)
        return "Q, K and V must all have 2, 3 or 4 axes";
    if (!qg_same_shape(k, v))
        return "K and V must have the same shape";
    extent of_q = extent_of(q, layout), of_k = extent_of(k, layout);
    if (of_q.batches != of_k.batches)
        return "Q and K must have the same batch size";
    if (of_q.dim != of_k.dim)
        return "Q and K must have the same head dimension";
    if (of_q.dim == 0 || of_q.dim > QG_MAX_HEAD_DIM)
        return "the head dimension must be from 1 to 256";
    if (of_k.heads ? of_q.heads % of_k.heads : of_q.heads)
        return "K's heads must divide Q's (is the layout right?)";
    if (of_q.tokens > MOST_TOKENS || of_k.tokens > MOST_TOKENS)
        return "a sequence may have at most 2^31 - 1 tokens";
    return NULL;
}

static void set_mask(const qg_attention_options *options, qg_attention_problem *problem)
{
    size_t no_limit = problem->queries + problem->keys;
    size_t left = options->windowed ? qg_min_size(options->window_left, no_limit) : no_limit;
    size_t right = options->causal     ? 0
                   : options->windowed ? qg_min_size(options->window_right, no_limit)
                                       : no_limit;
    int64_t diagonal = options->top_left ? 0 : (int64_t)problem->keys - (int64_t)problem->queries;
    problem->first_key = diagonal - (int64_t)left;
    problem->last_key = diagonal + (int64_t)right;
    bool hides_earlier = (int64_t)problem->queries - 1 + problem->first_key > 0;
    bool hides_later = problem->last_key + 1 < (int64_t)problem->keys;
    problem->causal = right == 0 && !hides_earlier;
    problem->mask = hides_earlier || (hides_later && right) ? QG_MASK_WINDOW
                    : hides_later                           ? QG_MASK_CAUSAL
                                                            : QG_MASK_NONE;
}

static qg_status read_shapes(qg_context *context, const qg_shape *q, const qg_shape *k, const qg_shape *v,
                             const qg_attention_options *options, qg_attention_problem *problem)
{
    static const qg_attention_options defaults = {0};
    options = options ? options : &defaults;
    if (options->scale != 0 && !(options->scale >= 0x1p-100 && options->scale <= 0x1p100))
        return QG_FAIL(context, QG_BAD_ARGUMENT, "the softmax scale must be from 2^-100 to 2^100, not %g",
                       options->scale);
    qg_attention_layout layout = options->layout;
    const char *fault = shape_fault(q, k, v, layout);
    if (fault)
        return refuse_shapes(context, q, k, v, layout, fault);

    extent of_q = extent_of(q, layout), of_k = extent_of(k, layout), of_out = of_q;
    of_out.tokens = options->rows ? qg_min_size(options->rows, of_q.tokens) : of_q.tokens;
    *problem = (qg_attention_problem){
        .batches = of_q.batches,
        .heads = of_q.heads,
        .kv_heads = of_k.heads,
        .queries = of_q.tokens,
        .keys = of_k.tokens,
        .dim = of_q.dim,
        .rows = of_out.tokens,
        .part_rows = of_out.tokens,
        .q = strides_of(of_q, layout),
        .kv = strides_of(of_k, layout),
        .out = strides_of(of_out, layout),
        .out_shape = *q,
        .lse_shape = {3, {of_q.batches, of_q.heads, of_out.tokens}},
        .scale = options->scale != 0 ? options->scale : 1 / sqrt((double)of_q.dim),
    };
    problem->out_shape.sizes[qg_token_axis(q->rank, layout)] = of_out.tokens;
    set_mask(options, problem);
    return QG_OK;
}

qg_status qg_attention_problem_make(qg_context *context, const qg_tensor *q, const qg_tensor *k,
                                    const qg_tensor *v, const qg_attention_options *options,
                                    qg_attention_problem *problem)
{
    QG_TRY(qg_check_tensor(context, q));
    QG_TRY(qg_check_tensor(context, k));
    QG_TRY(qg_check_tensor(context, v));
    if (q->memory != k->memory || q->memory != v->memory)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "Q, K and V must all be on the host or all on the GPU");
    return read_shapes(context, &q->shape, &k->shape, &v->shape, options, problem);
}

/* The sum of qg_clamp_key(key) over all keys before `end`. */
static double sum_of_clamped(int64_t end, size_t keys)
{
    double rising = (double)qg_clamp_key(end, keys);
    return rising * (rising - 1) / 2 + fmax((double)end - (double)keys, 0) * (double)keys;
}

double qg_visible_pairs(const qg_attention_problem *problem)
{
    int64_t queries = (int64_t)problem->queries, first = problem->first_key, end = problem->last_key + 1;
    size_t keys = problem->keys;
    double pairs = (sum_of_clamped(end + queries, keys) - sum_of_clamped(end, keys)) -
                   (sum_of_clamped(first + queries, keys) - sum_of_clamped(first, keys));
    double share = queries ? (double)problem->rows / (double)queries : 0;
    return pairs * share * (double)problem->batches * (double)problem->heads;
}

qg_status qg_size_attention(qg_context *context, const qg_shape *q, const qg_shape *k, const qg_shape *v,
                            const qg_attention_options *options, qg_attention_sizes *sizes)
{
    qg_attention_problem problem;
    QG_TRY(read_shapes(context, q, k, v, options, &problem));
    *sizes =
        (qg_attention_sizes){problem.batches, problem.heads, problem.kv_heads, problem.queries,
                             problem.keys,    problem.dim,   problem.rows,     qg_visible_pairs(&problem)};
    return QG_OK;
}
