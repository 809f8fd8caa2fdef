/* Attention in float64: an online softmax over tiles of keys, with OpenBLAS for both products. Scores and
 * outputs are held transposed, so that vector lanes are queries and nothing is reduced across them. */
#include "attn/cpu.h"
#include "attn/rows.h"
#include "core/tensor.h"
#include "fakequant/blas.h"

#include <cblas.h>
#include <float.h>
#include <math.h>
#include <omp.h>
#include <stdlib.h>

/* Fixed, since OpenBLAS's order of summation may depend on the shape. */
enum { RUN_ROWS = 384, TILE_KEYS = 192, LANES = 8 };

typedef struct {
    double top[RUN_ROWS], sum[RUN_ROWS], rescale[RUN_ROWS];
    int64_t begin[RUN_ROWS], end[RUN_ROWS];
    double scores[TILE_KEYS * RUN_ROWS];        /* [key][row] */
    double queries[RUN_ROWS * QG_MAX_HEAD_DIM]; /* [row][channel] */
    double tokens[TILE_KEYS * QG_MAX_HEAD_DIM]; /* [key][channel], of K and then of V */
    double outputs[QG_MAX_HEAD_DIM * RUN_ROWS]; /* [channel][row] */
} workspace;

/* e^x for x <= 0, within 2 ulps; 0 below 1e-300. */
QG_INLINE double exponential(double x)
{
    const double shifter = 0x1.8p52, ln2_high = 0x1.62e42fefa39efp-1, ln2_low = 0x1.abc9e3b39803fp-56;
    static const double taylor[] = {
        1. / 6227020800, 1. / 479001600, 1. / 39916800, 1. / 3628800, 1. / 362880, 1. / 40320, 1. / 5040,
        1. / 720,        1. / 120,       1. / 24,       1. / 6,       1. / 2,      1,          1};
    double shifted = fma(x, M_LOG2E, shifter), whole = shifted - shifter;
    double rest = fma(whole, -ln2_low, fma(whole, -ln2_high, x));
    double series = taylor[0];
#pragma GCC unroll 13
    for (size_t i = 1; i < QG_LENGTH(taylor); i++)
        series = fma(series, rest, taylor[i]);
    double power = qg_double((int64_t)(((uint64_t)qg_double_bits(shifted) + 1023) << 52));
    return qg_double(qg_double_bits(series * power) & ((int64_t)(x < -690) - 1));
}

QG_CLONES static void hide_keys(workspace *work, size_t rows, size_t first_key, size_t keys)
{
    for (size_t key = 0; key < keys; key++) {
        double *scores = work->scores + key * rows;
        int64_t position = (int64_t)(first_key + key);
#pragma omp simd
        for (size_t row = 0; row < rows; row++) {
            int64_t hidden = -(int64_t)((position < work->begin[row]) | (position >= work->end[row]));
            scores[row] =
                qg_double((qg_double_bits(scores[row]) & ~hidden) | (qg_double_bits(-INFINITY) & hidden));
        }
    }
}

/* Turns a tile's scores into weights against the new row maxima, and brings sums and outputs to those. */
QG_CLONES static void weigh_tile(workspace *work, size_t rows, size_t keys, size_t dim)
{
    double *top = work->top, *sum = work->sum, *rescale = work->rescale;
    memcpy(rescale, top, rows * sizeof *top);
    for (size_t key = 0; key < keys; key++) {
        const double *scores = work->scores + key * rows;
#pragma omp simd
        for (size_t row = 0; row < rows; row++) {
            double score = scores[row], before = top[row];
            top[row] = score > before ? score : before;
        }
    }
#pragma omp simd
    for (size_t row = 0; row < rows; row++) {
        rescale[row] = exponential(rescale[row] - top[row]);
        sum[row] *= rescale[row];
    }
    for (size_t key = 0; key < keys; key++) {
        double *scores = work->scores + key * rows;
#pragma omp simd
        for (size_t row = 0; row < rows; row++) {
            scores[row] = exponential(scores[row] - top[row]);
            sum[row] += scores[row];
        }
    }
    for (size_t channel = 0; channel < dim; channel++)
#pragma omp simd
        for (size_t row = 0; row < rows; row++)
            work->outputs[channel * rows + row] *= rescale[row];
}

static void load_tile(const qg_attention_problem *problem, const qg_tensor *tensor, qg_row_run run,
                      size_t first, size_t count, double *tokens)
{
    for (size_t i = 0; i < count; i++)
        qg_load_doubles(tensor, qg_token_offset(problem->kv, run.batch, run.kv_head, first + i), problem->dim,
                        tokens + i * problem->dim);
}

/* `rows` is the run's count, padded to whole vectors with rows of zeros. */
static void start_run(const qg_attention_problem *problem, const qg_tensor *q, qg_row_run run, size_t rows,
                      workspace *work)
{
    size_t dim = problem->dim;
    memset(work->outputs, 0, rows * dim * sizeof(double));
    memset(work->queries + run.count * dim, 0, (rows - run.count) * dim * sizeof(double));
    for (size_t i = 0; i < rows; i++) {
        qg_row row = qg_row_at(problem, run, qg_min_size(i, run.count - 1));
        qg_key_range keys = qg_visible_keys(problem, row.query);
        work->begin[i] = (int64_t)keys.begin;
        work->end[i] = (int64_t)keys.end;
        work->top[i] = -DBL_MAX; /* finite, so that a hidden key's weight is e^-Inf and never NaN */
        work->sum[i] = 0;
        if (i < run.count)
            qg_load_doubles(q, qg_token_offset(problem->q, run.batch, row.head, row.query), dim,
                            work->queries + i * dim);
    }
}

static void finish_run(const qg_attention_problem *problem, const qg_attention_tensors *tensors,
                       qg_row_run run, size_t rows, const workspace *work)
{
    for (size_t i = 0; i < run.count; i++) {
        qg_row row = qg_row_at(problem, run, i);
        double output[QG_MAX_HEAD_DIM], sum = work->sum[i], lse = work->top[i] + log(sum);
        double normalizer = sum == 0 ? 0 : 1 / sum;
        for (size_t channel = 0; channel < problem->dim; channel++)
            output[channel] = work->outputs[channel * rows + i] * normalizer;
        qg_store_doubles(tensors->output, row.output, problem->dim, output);
        if (tensors->lse)
            qg_store_doubles(tensors->lse, row.lse, 1, &lse);
    }
}

static void attend(const qg_attention_problem *problem, const qg_attention_tensors *tensors, qg_row_run run,
                   workspace *work)
{
    size_t rows = qg_round_up(run.count, LANES);
    int m = (int)rows, dim = (int)problem->dim;
    start_run(problem, tensors->q, run, rows, work);
    qg_key_range range = qg_keys_of_run(problem, run);
    for (size_t first = range.begin; first < range.end; first += TILE_KEYS) {
        size_t keys = qg_min_size(TILE_KEYS, range.end - first);
        load_tile(problem, tensors->k, run, first, keys, work->tokens);
        cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)keys, m, dim, problem->scale, work->tokens,
                    dim, work->queries, dim, 0, work->scores, m);
        if ((int64_t)first < work->begin[rows - 1] || (int64_t)(first + keys) > work->end[0])
            hide_keys(work, rows, first, keys);
        weigh_tile(work, rows, keys, problem->dim);
        load_tile(problem, tensors->v, run, first, keys, work->tokens);
        cblas_dgemm(CblasRowMajor, CblasTrans, CblasNoTrans, dim, m, (int)keys, 1, work->tokens, dim,
                    work->scores, m, 1, work->outputs, m);
    }
    finish_run(problem, tensors, run, rows, work);
}

qg_status qg_cpu_reference_attention(qg_context *context, const qg_attention_problem *problem,
                                     const qg_attention_tensors *tensors)
{
    size_t runs = qg_count_runs(problem, RUN_ROWS);
    int team = qg_blas_team_size(context, runs);
    workspace *workspaces = qg_allocate(context, (size_t)team, sizeof *workspaces);
    if (!workspaces)
        return QG_OUT_OF_MEMORY;
    int blas_threads = qg_blas_begin();
#pragma omp parallel for schedule(dynamic) num_threads(team)
    for (size_t i = 0; i < runs; i++) {
        qg_report_progress(context, i, runs);
        attend(problem, tensors, qg_run_at(problem, RUN_ROWS, i), &workspaces[omp_get_thread_num()]);
    }
    qg_blas_end(blas_threads);
    qg_report_progress(context, runs, runs);
    free(workspaces);
    return QG_OK;
}
