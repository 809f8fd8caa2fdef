/* One query's online softmax, a step at a time. Branch-free once the plan's fields are fixed, for C and CUDA
 * alike. Exponents are in units of log2.
 *
 * For each tile of keys:  top  = the largest qg_comparable() among the visible keys, or -Inf;
 *                         step = qg_begin_tile(top);
 *                         P    = qg_ex2_approx(qg_logit(-step.bias)), or 0 for a hidden key;
 * then sums and outputs are multiplied by step.rescale, and the tile's own are added times step.weight. */
#ifndef QG_ATTN_SOFTMAX_H
#define QG_ATTN_SOFTMAX_H

#include "attn/ex2.h"
#include "attn/scaling.h"

/* What turns a raw score into a logit. */
typedef struct {
    float decode;          /* Q's decode scale times K's */
    float log2_scale;      /* qg_softmax_factor() */
    int32_t decodes_first; /* 1 in Sage2's last tile, or 0 */
} qg_score_scale;

QG_INLINE float qg_softmax_factor(const qg_attention_plan *plan)
{
    return qg_folds_softmax_scale(plan->kernel.q.rule) ? 1.0f : plan->log2_scale;
}

QG_INLINE float qg_choose(int32_t condition, float if_true, float if_false)
{
    return qg_float(qg_select(condition, qg_bits(if_true), qg_bits(if_false)));
}

QG_INLINE float qg_logit(float score, qg_score_scale scale, float addend)
{
    return fmaf(qg_choose(scale.decodes_first, score * scale.decode, score),
                qg_choose(scale.decodes_first, scale.log2_scale, scale.log2_scale * scale.decode), addend);
}

/* Unfused attention stores its scores in `type` twice: as the product gives them, and times the softmax
 * scale. The result is a raw score again. */
QG_INLINE float qg_stored_score(qg_type type, float score, float scale)
{
    return type == QG_F32 ? score : qg_round_to_type(type, qg_round_to_type(type, score) * scale) / scale;
}

/* When Q was smoothed, the dot product of its tile's mean and a key (smoothed, but not rotated or quantized).
 * Both are padded with zeros to a multiple of 16 channels. */
QG_INLINE float qg_mean_score(const qg_kernel_plan *kernel, const float *mean, const float *key, size_t dim)
{
    float sums[16] = {0};
    for (size_t first = 0; first < dim; first += 16)
#ifndef __CUDACC__
#pragma omp simd
#endif
        for (size_t i = 0; i < 16; i++)
            sums[i] = fmaf(mean[first + i], key[first + i], sums[i]);
    for (size_t i = 0; i < 4; i++)
        sums[i] = (sums[i] + sums[i + 8]) + (sums[i + 4] + sums[i + 12]);
    return qg_smoothing_mean(kernel->q.smoothing, kernel->input_type,
                             (sums[0] + sums[2]) + (sums[1] + sums[3]));
}

/* Adds that to a raw score. `fold` is log2_scale over qg_softmax_factor(). */
QG_INLINE float qg_add_mean_score(float score, float mean_score, float decode, float fold)
{
    return score + mean_score * fold / decode;
}

/* A score as the running maximum measures it. */
QG_INLINE float qg_comparable(qg_max_domain domain, float offset, float score, qg_score_scale scale)
{
    return domain == QG_MAX_OF_SCORES ? score : qg_logit(score, scale, -offset);
}

/* The exponent that P, the sums and the outputs are measured against. `factor` is log2_scale times both
 * decode scales; only QG_MAX_OF_SCORES uses it. */
QG_INLINE float qg_bias_of(const qg_kernel_plan *kernel, float maximum, float factor)
{
    return qg_choose(kernel->max_domain == QG_MAX_OF_SCORES, fmaf(maximum, factor, -kernel->offset), maximum);
}

typedef struct {
    float maximum; /* the new running one: -Inf until a key is seen */
    float rescale, bias, weight;
} qg_tile_step;

QG_INLINE qg_tile_step qg_begin_tile(const qg_kernel_plan *kernel, float maximum, float top, float factor)
{
    float unit = qg_choose(kernel->max_domain == QG_MAX_OF_SCORES, factor, 1.0f);
    float drop = (maximum - top) * unit;
    int32_t is_first = maximum == -INFINITY;
    int32_t moves = (top > maximum) & (is_first | (kernel->threshold == 0) | (drop < -kernel->threshold));
    qg_tile_step step;
    step.maximum = qg_choose(moves, top, maximum);
    step.rescale = qg_choose(moves & !is_first, qg_ex2_approx(drop), 1.0f);
    int32_t is_relative = kernel->tile_relative & (top != -INFINITY);
    step.bias = qg_bias_of(kernel, qg_choose(is_relative, top, step.maximum), factor);
    step.weight = qg_choose(is_relative, qg_ex2_approx(top - step.maximum), 1.0f);
    return step;
}

/* A float's code is nearly linear in its logarithm, so 8 logit + 56, rounded, is an e4m3 code within 8% of
 * 2^logit, and needs no exp2. The addend is a little under 56, which makes the error's mean zero. */
enum { QG_E4M3_STEPS = 8, QG_E4M3_MAX_CODE = 126 };

QG_INLINE float qg_linear_addend(float bias)
{
    return fmaf(bias, -QG_E4M3_STEPS, 55.541f);
}

/* Before it is rounded and limited. */
QG_INLINE float qg_linear_code(float score, qg_score_scale scale, float bias)
{
    scale.log2_scale *= QG_E4M3_STEPS;
    return qg_logit(score, scale, qg_linear_addend(bias));
}

QG_INLINE float qg_linear_weight(float score, qg_score_scale scale, float bias)
{
    qg_codec e4m3 = qg_e4m3_codec();
    int32_t bits = qg_bits(qg_linear_code(score, scale, bias));
    float code = qg_float(qg_min(qg_max(bits, 0), qg_bits(QG_E4M3_MAX_CODE)));
    return qg_decode(&e4m3, qg_bits(code + 0x1p23f) - qg_bits(0x1p23f));
}

/* Adds a tile's own sum, or its product from zero, to a running one. */
QG_INLINE float qg_add_tile(float running, float rescale, float of_tile, float weight)
{
    return fmaf(of_tile, weight, running * rescale);
}

enum { QG_PARTIAL_SUMS = 8 };

/* Which partial row sum takes a tile's column. */
QG_INLINE size_t qg_partial_of(qg_sum_order order, size_t column)
{
    return order == QG_SUM_COLUMNS ? column % 8 : column % 8 / 2;
}

/* In FA3, a partial sum's rescaling and its first addition in a tile are one fma. */
QG_INLINE bool qg_fuses_sum_rescale(const qg_kernel_plan *kernel)
{
    return kernel->sum_order == QG_SUM_PAIRS && !kernel->tile_relative;
}

QG_INLINE float qg_merge_sums(qg_sum_order order, const float *s)
{
    if (order == QG_SUM_COLUMNS)
        return ((s[0] + s[2]) + (s[4] + s[6])) + ((s[1] + s[3]) + (s[5] + s[7]));
    return order == QG_SUM_PAIRS ? (s[0] + s[2]) + (s[1] + s[3]) : (s[0] + s[1]) + (s[2] + s[3]);
}

/* One channel of the output, before V's rotation and smoothing are undone. `reciprocal` is qg_rcp_approx() of
 * the row sum; `decode` is V's scale for the head or the channel, or 1. */
QG_INLINE float qg_normalized(const qg_kernel_plan *kernel, float total, float reciprocal, float decode)
{
    if (kernel->value_bias != 0)
        return fmaf(total, reciprocal, -kernel->value_bias) * decode;
    return kernel->v.share == QG_SHARE_CHANNEL ? total * reciprocal * decode : total * (reciprocal * decode);
}

/* Merging key 0 when it was kept apart: out = fmaf(y, of_rest, v0 * of_first). `bias` and `sum` are the row's
 * over the other keys, and come back for all of them; `first` is key 0's qg_logit(-offset). */
typedef struct {
    float of_rest, of_first, bias, sum;
} qg_first_key_merge;

QG_INLINE qg_first_key_merge qg_merge_first_key(const qg_kernel_plan *kernel, float bias, float sum,
                                                float first)
{
    qg_first_key_merge merge;
    merge.bias = sum != 0 && bias > first ? bias : first;
    float full = kernel->offset == QG_LOG2_255 ? 255.0f : qg_ex2_approx(kernel->offset);
    float rest = sum != 0 ? sum * qg_ex2_approx(bias - merge.bias) : 0,
          own = full * qg_ex2_approx(first - merge.bias);
    merge.sum = rest + own;
    merge.of_rest = rest * qg_rcp_approx(merge.sum);
    merge.of_first = own * qg_rcp_approx(merge.sum);
    return merge;
}

/* Natural. If K was smoothed, add the softmax scale times the dot product of the query and K's mean. */
QG_INLINE double qg_log_sum_exp(float bias, float sum)
{
    return sum == 0 ? -INFINITY : bias * M_LN2 + log((double)sum);
}

/* Kernels treat some tiles apart, by what the query's whole tile of queries sees. */
QG_INLINE bool qg_is_last_tile(const qg_attention_problem *problem, const qg_kernel_plan *kernel,
                               size_t query, size_t first_key)
{
    size_t last_query =
        qg_min_size((query / kernel->tile_queries + 1) * kernel->tile_queries, problem->queries) - 1;
    return first_key + kernel->tile_keys >= qg_visible_keys(problem, last_query).end;
}

QG_INLINE bool qg_takes_cubic(const qg_attention_problem *problem, const qg_kernel_plan *kernel, size_t query,
                              size_t first_key)
{
    if (kernel->cubic != QG_CUBIC_UNMASKED)
        return kernel->cubic == QG_CUBIC_ALWAYS;
    size_t first_query = query / kernel->tile_queries * kernel->tile_queries;
    return !qg_is_last_tile(problem, kernel, query, first_key) &&
           first_key + kernel->tile_keys <= qg_visible_keys(problem, first_query).end &&
           first_key >= qg_visible_keys(problem, first_query + kernel->tile_queries - 1).begin;
}

QG_INLINE bool qg_is_cubic_column(const qg_attention_plan *plan, size_t column)
{
    return plan->cubic_columns[column / 32 % 4] >> column % 32 & 1;
}

#endif
