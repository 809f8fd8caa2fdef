/* How the CPU loops cut up the work. The output rows that share a KV head are taken in order of query, then
 * of head, so that neighbours see nearly the same keys. */
#ifndef QG_ATTN_ROWS_H
#define QG_ATTN_ROWS_H

#include "attn/problem.h"

/* Consecutive rows of one KV head. */
typedef struct {
    size_t batch, kv_head, first, count;
} qg_row_run;

typedef struct {
    size_t head, query;
    size_t output, lse; /* where its results go, in elements */
} qg_row;

QG_INLINE size_t qg_rows_of_kv_head(const qg_attention_problem *problem)
{
    return problem->part_rows * (problem->heads / problem->kv_heads);
}

/* A multiple of `step`, up to `most`. Longer runs repay the loading of each tile better; shorter ones share
 * the work more evenly. */
QG_INLINE size_t qg_run_length(const qg_attention_problem *problem, size_t threads, size_t step, size_t most)
{
    size_t rows = qg_rows_of_kv_head(problem), wanted = threads > 1 ? 2 * threads : 1;
    size_t runs =
        qg_max_size(qg_divide_up(rows, most), qg_divide_up(wanted, problem->batches * problem->kv_heads));
    return qg_round_up(qg_divide_up(rows, runs), step);
}

QG_INLINE size_t qg_count_runs(const qg_attention_problem *problem, size_t length)
{
    return problem->batches * problem->kv_heads * qg_divide_up(qg_rows_of_kv_head(problem), length);
}

/* A head's later rows come first: under a causal mask they take longest. */
QG_INLINE qg_row_run qg_run_at(const qg_attention_problem *problem, size_t length, size_t index)
{
    size_t rows = qg_rows_of_kv_head(problem), runs = qg_divide_up(rows, length);
    size_t head = index / runs, first = (runs - 1 - index % runs) * length;
    return (qg_row_run){head / problem->kv_heads, head % problem->kv_heads, first,
                        qg_min_size(length, rows - first)};
}

QG_INLINE qg_row qg_row_at(const qg_attention_problem *problem, qg_row_run run, size_t index)
{
    size_t group = problem->heads / problem->kv_heads;
    size_t row = problem->part_first + (run.first + index) / group;
    size_t head = run.kv_head * group + (run.first + index) % group;
    return (qg_row){head, qg_query_of_row(problem->queries, problem->rows, row),
                    qg_token_offset(problem->out, run.batch, head, row),
                    (run.batch * problem->heads + head) * problem->rows + row};
}

/* The keys that any row of the run sees. */
QG_INLINE qg_key_range qg_keys_of_run(const qg_attention_problem *problem, qg_row_run run)
{
    return (qg_key_range){qg_visible_keys(problem, qg_row_at(problem, run, 0).query).begin,
                          qg_visible_keys(problem, qg_row_at(problem, run, run.count - 1).query).end};
}

/* Fetches a token some way after this one. A head's tokens may lie pages apart, where the processor's own
 * prefetching does not follow. */
QG_INLINE void qg_prefetch_token(const qg_tensor *tensor, qg_strides strides, size_t batch, size_t head,
                                 size_t token, size_t tokens)
{
    enum { AHEAD = 8, CACHE_LINE = 64 };
    size_t size = qg_type_size(tensor->type), bytes = tensor->shape.sizes[tensor->shape.rank - 1] * size;
    const char *next = tensor->data;
    next += qg_token_offset(strides, batch, head, qg_min_size(token + AHEAD, tokens - 1)) * size;
    for (size_t byte = 0; byte < bytes; byte += CACHE_LINE)
        __builtin_prefetch(next + byte);
}

#endif
