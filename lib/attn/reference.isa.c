/* Attention in float64: an online softmax over tiles of keys. Vector lanes are queries, so nothing is reduced
 * across them, and a row's sums run in order of channel and key whatever rows are beside it. The operands
 * need no packing, which at these sizes costs a BLAS a tenth of its time. */
#include "attn/reference.h"

#include "core/tensor.h"
#include "realquant/lanes.h"

#include <float.h>
#include <math.h>
#include <stdalign.h>

enum {
    VECTORS = VECTOR_REGISTERS / 8,
    LANES = VECTORS * DOUBLE_LANES,
    STRIP = 6, /* keys, or channels, whose sums are in registers at once */
    TILE_KEYS = 96,
    PITCH = QG_MAX_HEAD_DIM + 8, /* not a power of two, so that a column of V spreads over the cache's sets */
};

typedef f64s lanes[VECTORS];

typedef struct {
    alignas(64) lanes top;
    lanes sum, begin, end;
    qg_key_range any, all; /* the keys that some row sees, and that every row does */
    size_t rows;
    lanes *queries, *outputs; /* [channel] */
} query_block;

typedef struct {
    query_block blocks[QG_MOST_REFERENCE_ROWS / LANES];
    alignas(64) lanes scores[TILE_KEYS];
    double keys[TILE_KEYS][PITCH], values[TILE_KEYS][PITCH];
    lanes channels[2 * QG_MOST_REFERENCE_ROWS / LANES * QG_MAX_HEAD_DIM];
} workspace;

QG_INLINE f64s choose(i64s mask, f64s if_set, f64s if_clear)
{
    return (f64s)(((i64s)if_set & mask) | ((i64s)if_clear & ~mask));
}

/* e^x for x <= 0, within 1e-15 of it; 0 below 1e-300. */
QG_INLINE f64s exponential(f64s x)
{
    static const double taylor[] = {
        1. / 479001600, 1. / 39916800, 1. / 3628800, 1. / 362880, 1. / 40320, 1. / 5040, 1. / 720,
        1. / 120,       1. / 24,       1. / 6,       1. / 2,      1,          1};
    /* The high part of ln 2 is short enough for its products to be exact. The shifter leaves a biased
     * exponent. */
    const double shifter = 0x1.8p52 + 1023, ln2_high = 0x1.62e42feep-1, ln2_low = 0x1.a39ef35793c76p-33;
    f64s shifted = multiply_add_f64(x, splat_f64(M_LOG2E), splat_f64(shifter)), whole = shifted - shifter;
    f64s rest =
        multiply_add_f64(whole, splat_f64(-ln2_low), multiply_add_f64(whole, splat_f64(-ln2_high), x));
    f64s series = splat_f64(taylor[0]);
    UNROLLED_FOR (size_t i = 1; i < QG_LENGTH(taylor); i++)
        series = multiply_add_f64(series, rest, splat_f64(taylor[i]));
    typedef uint64_t u64s VECTOR(VECTOR_BYTES);
    return choose(x < -690, (f64s){0}, series * (f64s)((u64s)shifted << 52));
}

/* sums[i] = sums[i] * keep + the sum over j of factors[i * i_step + j * j_step] * terms[j]. NULL keeps
 * nothing. */
QG_INLINE void multiply_strip(int vectors, int count, const double *factors, size_t i_step, size_t j_step,
                              lanes *terms, size_t depth, const f64s *keep, lanes *sums)
{
    lanes held[STRIP] = {{{0}}};
    if (keep)
        UNROLLED_FOR (int i = 0; i < count; i++)
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                held[i][v] = sums[i][v] * keep[v];
    for (size_t j = 0; j < depth; j++) {
        lanes term;
        UNROLLED_FOR (int v = 0; v < vectors; v++) {
            term[v] = terms[j][v];
            KEEP_IN_REGISTER(term[v]);
        }
        UNROLLED_FOR (int i = 0; i < count; i++)
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                held[i][v] =
                    multiply_add_f64(splat_f64(factors[i * i_step + j * j_step]), term[v], held[i][v]);
    }
    UNROLLED_FOR (int i = 0; i < count; i++)
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            sums[i][v] = held[i][v];
}

QG_INLINE void multiply(int vectors, size_t count, const double *factors, size_t i_step, size_t j_step,
                        lanes *terms, size_t depth, const f64s *keep, lanes *sums)
{
    size_t i = 0;
    for (; i + STRIP <= count; i += STRIP)
        multiply_strip(vectors, STRIP, factors + i * i_step, i_step, j_step, terms, depth, keep, sums + i);
    for (; i + 2 <= count; i += 2)
        multiply_strip(vectors, 2, factors + i * i_step, i_step, j_step, terms, depth, keep, sums + i);
    if (i < count)
        multiply_strip(vectors, 1, factors + i * i_step, i_step, j_step, terms, depth, keep, sums + i);
}

QG_INLINE void attend_tile(int vectors, size_t dim, size_t first, size_t keys, workspace *work,
                           query_block *block)
{
    lanes *scores = work->scores, top, rescale, sum;
    multiply(vectors, keys, work->keys[0], PITCH, 1, block->queries, dim, NULL, scores);
    for (size_t key = 0; key < keys && (first < block->all.begin || first + keys > block->all.end); key++) {
        double position = (double)(first + key);
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            scores[key][v] = choose((position < block->begin[v]) | (position >= block->end[v]),
                                    splat_f64(-INFINITY), scores[key][v]);
    }
    memcpy(top, block->top, sizeof top);
    for (size_t key = 0; key < keys; key++)
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            top[v] = choose(scores[key][v] > top[v], scores[key][v], top[v]);
    UNROLLED_FOR (int v = 0; v < vectors; v++) {
        rescale[v] = exponential(block->top[v] - top[v]);
        sum[v] = block->sum[v] * rescale[v];
        block->top[v] = top[v];
    }
    for (size_t key = 0; key < keys; key++)
        UNROLLED_FOR (int v = 0; v < vectors; v++) {
            scores[key][v] = exponential(scores[key][v] - top[v]);
            sum[v] += scores[key][v];
        }
    memcpy(block->sum, sum, (size_t)vectors * sizeof *sum);
    multiply(vectors, dim, work->values[0], 1, PITCH, scores, keys, rescale, block->outputs);
}

static void set_lane(f64s *values, size_t lane, double value)
{
    values[lane / DOUBLE_LANES][lane % DOUBLE_LANES] = value;
}

static double get_lane(const f64s *values, size_t lane)
{
    return values[lane / DOUBLE_LANES][lane % DOUBLE_LANES];
}

static qg_row_run part_of(qg_row_run run, size_t block)
{
    return (qg_row_run){run.batch, run.kv_head, run.first + block * LANES,
                        qg_min_size(LANES, run.count - block * LANES)};
}

static void start_block(const qg_attention_problem *problem, const qg_tensor *q, qg_row_run run,
                        lanes *channels, query_block *block)
{
    size_t dim = problem->dim;
    *block =
        (query_block){.any = qg_keys_of_run(problem, run),
                      .all = {qg_visible_keys(problem, qg_row_at(problem, run, run.count - 1).query).begin,
                              qg_visible_keys(problem, qg_row_at(problem, run, 0).query).end},
                      .rows = run.count,
                      .queries = channels,
                      .outputs = channels + dim};
    memset(channels, 0, 2 * dim * sizeof *channels);
    for (size_t lane = 0; lane < run.count; lane++) {
        qg_row row = qg_row_at(problem, run, lane);
        qg_key_range keys = qg_visible_keys(problem, row.query);
        set_lane(block->begin, lane, (double)keys.begin);
        set_lane(block->end, lane, (double)keys.end);
        set_lane(block->top, lane,
                 -DBL_MAX); /* finite, so that a hidden key's weight is e^-Inf and never NaN */
        double query[QG_MAX_HEAD_DIM];
        qg_load_doubles(q, qg_token_offset(problem->q, run.batch, row.head, row.query), dim, query);
        for (size_t channel = 0; channel < dim; channel++)
            set_lane(block->queries[channel], lane, query[channel] * problem->scale);
    }
}

static void finish_block(const qg_attention_problem *problem, const qg_attention_tensors *tensors,
                         qg_row_run run, const query_block *block)
{
    for (size_t lane = 0; lane < run.count; lane++) {
        qg_row row = qg_row_at(problem, run, lane);
        double output[QG_MAX_HEAD_DIM], sum = get_lane(block->sum, lane), normalizer = sum == 0 ? 0 : 1 / sum;
        for (size_t channel = 0; channel < problem->dim; channel++)
            output[channel] = get_lane(block->outputs[channel], lane) * normalizer + 0.0;
        qg_store_doubles(tensors->output, row.output, problem->dim, output);
        if (tensors->lse)
            qg_store_doubles(tensors->lse, row.lse, 1, &(double){get_lane(block->top, lane) + log(sum)});
    }
}

static void load_tile(const qg_attention_problem *problem, const qg_tensor *tensor, qg_row_run run,
                      size_t first, size_t count, double tokens[][PITCH])
{
    for (size_t i = 0; i < count; i++) {
        qg_prefetch_token(tensor, problem->kv, run.batch, run.kv_head, first + i, problem->keys);
        qg_load_doubles(tensor, qg_token_offset(problem->kv, run.batch, run.kv_head, first + i), problem->dim,
                        tokens[i]);
    }
}

static void attend(const qg_attention_problem *problem, const qg_attention_tensors *tensors, qg_row_run run,
                   void *memory)
{
    workspace *work = memory;
    size_t blocks = qg_divide_up(run.count, LANES), dim = problem->dim;
    for (size_t i = 0; i < blocks; i++)
        start_block(problem, tensors->q, part_of(run, i), work->channels + 2 * i * dim, &work->blocks[i]);
    qg_key_range range = qg_keys_of_run(problem, run);
    for (size_t first = range.begin / TILE_KEYS * TILE_KEYS; first < range.end; first += TILE_KEYS) {
        size_t keys = qg_min_size(TILE_KEYS, range.end - first);
        load_tile(problem, tensors->k, run, first, keys, work->keys);
        load_tile(problem, tensors->v, run, first, keys, work->values);
        for (query_block *block = work->blocks; block < work->blocks + blocks; block++) {
            if (block->any.end <= first || block->any.begin >= first + keys)
                continue;
            size_t seen = qg_min_size(keys, block->any.end - first);
            if (block->rows > LANES / 2)
                attend_tile(VECTORS, dim, first, seen, work, block);
            else
                attend_tile(VECTORS / 2, dim, first, seen, work, block);
        }
    }
    for (size_t i = 0; i < blocks; i++)
        finish_block(problem, tensors, part_of(run, i), &work->blocks[i]);
}

const qg_reference_loop QG_FOR_THIS_ISA(qg_reference_loop_for) = {sizeof(workspace), attend};
