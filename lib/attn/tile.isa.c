#include "attn/tile.h"

#include "attn/ex2_lanes.h"
#include "attn/operand.h"

#define FOR_EACH_LANE(lane) _Pragma("omp simd") for (size_t lane = 0; (lane) < QG_LANES; (lane)++)

static void narrow(qg_adder_kind kind, size_t rows, void *results)
{
    for (size_t row = 0; row < rows && kind == QG_ADDER_INTEGER; row++) {
        float *values = (float *)results + row * QG_LANES;
        FOR_EACH_LANE (lane)
            values[lane] = (float)qg_bits(values[lane]);
    }
    for (size_t row = 0; row < rows && kind == QG_ADDER_EXACT; row++) {
        double wide[QG_LANES];
        qg_lanes values;
        memcpy(wide, (char *)results + row * sizeof wide, sizeof wide);
        FOR_EACH_LANE (lane)
            values[lane] = (float)wide[lane];
        memcpy((char *)results + row * sizeof values, values, sizeof values);
    }
}

/* Which features a tile needs. As constants, they leave the loops of a plain tile free of the others' work.
 */
typedef struct {
    bool hides, decodes_first;
} features;

QG_INLINE int32_t is_visible(features uses, const qg_query_lanes *lanes, size_t lane, size_t key)
{
    return (uses.hides == 0) | (((int32_t)key >= lanes->begin[lane]) & ((int32_t)key < lanes->end[lane]));
}

QG_INLINE qg_score_scale scale_of(features uses, const qg_query_lanes *lanes, size_t lane, float key_decode,
                                  float factor)
{
    return (qg_score_scale){lanes->decode[lane] * key_decode, factor,
                            uses.decodes_first ? lanes->decodes_first[lane] : 0};
}

QG_INLINE void find_top(features uses, qg_max_domain domain, const qg_tile *tile, const qg_query_lanes *lanes,
                        float *restrict top)
{
    float factor = qg_softmax_factor(tile->plan), offset = tile->plan->kernel.offset;
    FOR_EACH_LANE (lane)
        top[lane] = -INFINITY;
    for (size_t key = 0; key < tile->keys; key++) {
        const float *scores = tile->scores[key];
        float key_decode = tile->key_decodes[key];
        size_t position = tile->first_key + key;
        FOR_EACH_LANE (lane) {
            float value =
                qg_comparable(domain, offset, scores[lane], scale_of(uses, lanes, lane, key_decode, factor));
            float shown = qg_choose(is_visible(uses, lanes, lane, position), value, -INFINITY),
                  before = top[lane];
            top[lane] = shown > before ? shown : before;
        }
    }
}

static void begin_tile(const qg_tile *tile, const float *top, qg_query_lanes *lanes, float *restrict bias)
{
    qg_kernel_plan kernel = tile->plan->kernel;
    float factor = qg_softmax_factor(tile->plan), key_decode = tile->key_decodes[0];
    FOR_EACH_LANE (lane) {
        qg_tile_step step = qg_begin_tile(&kernel, lanes->maximum[lane], top[lane],
                                          factor * (lanes->decode[lane] * key_decode));
        lanes->maximum[lane] = step.maximum;
        lanes->rescale[lane] = step.rescale;
        lanes->weight[lane] = step.weight;
        bias[lane] = step.bias;
    }
}

QG_INLINE void exponentiate_key(features uses, const qg_tile *tile, size_t key, const qg_query_lanes *lanes,
                                const float *bias, const ex2_table *table)
{
    float *restrict weights = tile->scores[key];
    float factor = qg_softmax_factor(tile->plan), key_decode = tile->key_decodes[key];
    size_t position = tile->first_key + key;
    alignas(64) qg_lanes logits;
    FOR_EACH_LANE (lane) {
        float logit = qg_logit(weights[lane], scale_of(uses, lanes, lane, key_decode, factor), -bias[lane]);
        logits[lane] = qg_choose(is_visible(uses, lanes, lane, position), logit, -INFINITY);
    }
    for (size_t lane = 0; lane < QG_LANES; lane += (size_t)EX2_VECTORS * FLOAT_LANES)
        ex2_vectors(table, logits + lane, weights + lane);
    if (qg_is_cubic_column(tile->plan, key)) {
        FOR_EACH_LANE (lane)
            weights[lane] = qg_choose(lanes->takes_cubic[lane], qg_ex2_cubic(logits[lane]), weights[lane]);
    }
}

QG_INLINE size_t sum_of_lanes(const int32_t counts[QG_LANES])
{
    int32_t sum = 0;
    for (size_t lane = 0; lane < QG_LANES; lane++)
        sum += counts[lane];
    return (size_t)sum;
}

/* These weights are never above e4m3's largest, so those that would have been are counted here. */
QG_INLINE void weigh_linearly(features uses, qg_tile *tile, const qg_query_lanes *lanes, const float *bias)
{
    float factor = qg_softmax_factor(tile->plan);
    alignas(64) int32_t too_large[QG_LANES] = {0};
    for (size_t key = 0; key < tile->keys; key++) {
        float *restrict weights = tile->scores[key], key_decode = tile->key_decodes[key];
        size_t position = tile->first_key + key;
        FOR_EACH_LANE (lane) {
            qg_score_scale scale = scale_of(uses, lanes, lane, key_decode, factor);
            int32_t visible = is_visible(uses, lanes, lane, position);
            too_large[lane] +=
                visible & (qg_linear_code(weights[lane], scale, bias[lane]) > QG_E4M3_MAX_CODE + 0.5f);
            weights[lane] = qg_choose(visible, qg_linear_weight(weights[lane], scale, bias[lane]), 0);
        }
    }
    tile->counts.saturated += sum_of_lanes(too_large);
}

QG_INLINE void exponentiate(features uses, qg_tile *tile, qg_query_lanes *lanes)
{
    alignas(64) qg_lanes top, bias;
    if (tile->plan->kernel.max_domain == QG_MAX_OF_SCORES)
        find_top(uses, QG_MAX_OF_SCORES, tile, lanes, top);
    else
        find_top(uses, QG_MAX_OF_LOGITS, tile, lanes, top);
    begin_tile(tile, top, lanes, bias);
    if (tile->plan->kernel.linear_exp2) {
        weigh_linearly(uses, tile, lanes, bias);
        return;
    }
    ex2_table table;
    fill_ex2_table(&table);
    for (size_t key = 0; key < tile->keys; key++)
        exponentiate_key(uses, tile, key, lanes, bias, &table);
}

/* Multiplies a partial sum by `rescale`, unless NULL, as it takes its first column. `block` is 0 unless the
 * weights are codes that still lack their block scales. */
static void add_weights(const qg_tile *tile, size_t first, size_t end, size_t block, const float *rescale,
                        qg_lanes *restrict sums)
{
    alignas(64) qg_lanes ones;
    FOR_EACH_LANE (lane)
        ones[lane] = 1;
    for (size_t key = first; key < end; key++) {
        float *restrict sum = sums[qg_partial_of(tile->plan->kernel.sum_order, key)];
        const float *weights = tile->scores[key], *scales = block ? tile->block_scales[key / block] : ones;
        const float *factors = rescale && key < 8 && key % 2 == 0 ? rescale : ones;
        FOR_EACH_LANE (lane)
            sum[lane] = fmaf(sum[lane], factors[lane], weights[lane] * scales[lane]);
    }
}

static void sum_weights(const qg_tile *tile, size_t block, qg_query_lanes *lanes)
{
    const qg_kernel_plan *kernel = &tile->plan->kernel;
    size_t partials = kernel->sum_order == QG_SUM_COLUMNS ? 8 : 4;
    size_t span = kernel->tile_relative ? tile->keys : kernel->sum_order == QG_SUM_QUADS ? 16 : 0;
    bool fused = qg_fuses_sum_rescale(kernel);
    for (size_t i = fused ? qg_divide_up(tile->keys, 2) : 0; i < partials; i++)
        FOR_EACH_LANE (lane)
            lanes->sums[i][lane] *= lanes->rescale[lane];
    if (!span)
        add_weights(tile, 0, tile->keys, block, fused ? lanes->rescale : NULL, lanes->sums);
    for (size_t first = 0; span && first < tile->keys; first += span) {
        alignas(64) qg_lanes of_span[QG_PARTIAL_SUMS];
        memset(of_span, 0, partials * sizeof *of_span);
        add_weights(tile, first, qg_min_size(first + span, tile->keys), block, NULL, of_span);
        for (size_t i = 0; i < partials; i++) {
            float *sum = lanes->sums[i];
            FOR_EACH_LANE (lane)
                sum[lane] = qg_add_tile(sum[lane], 1, of_span[i][lane], lanes->weight[lane]);
        }
    }
}

/* Above this, the nearest value would have been beyond the format's largest. */
static float saturation_limit(qg_held held)
{
    static const float limits[QG_HELD_COUNT] = {
        [QG_HELD_FP16] = 65520, [QG_HELD_E4M3] = 464,     [QG_HELD_E5M2] = 61440,   [QG_HELD_INT8] = 127.5f,
        [QG_HELD_INT4] = 7.5f,  [QG_HELD_UINT8] = 255.5f, [QG_HELD_NVFP4] = 6 * 464};
    return limits[held] != 0 ? limits[held] : INFINITY;
}

typedef struct {
    size_t too_large, nonzero;
} tally;

/* `rounding` is a constant that stands for P's kind of format; with QG_HELD_F32, this only counts. */
QG_INLINE tally round_and_count(qg_held rounding, const qg_tile *tile)
{
    qg_codec codec = qg_codec_of(tile->plan->kernel.p);
    float limit = saturation_limit(tile->plan->kernel.p);
    alignas(64) int32_t too_large[QG_LANES] = {0}, nonzero[QG_LANES] = {0};
    for (qg_lanes *key = tile->scores, *end = key + tile->keys; key < end; key++) {
        float *weights = *key;
        FOR_EACH_LANE (lane) {
            too_large[lane] += weights[lane] > limit;
            weights[lane] = qg_round_held(rounding, &codec, weights[lane]);
            nonzero[lane] += weights[lane] > 0;
        }
    }
    return (tally){sum_of_lanes(too_large), sum_of_lanes(nonzero)};
}

static void round_weights(qg_tile *tile, size_t visible)
{
    qg_held held = tile->plan->kernel.p;
    bool has_blocks = qg_format_of(held).block;
    tally counts = has_blocks || held == QG_HELD_F32 ? round_and_count(QG_HELD_F32, tile)
                   : held == QG_HELD_BF16            ? round_and_count(QG_HELD_BF16, tile)
                                                     : round_and_count(QG_HELD_E4M3, tile);
    if (has_blocks) {
        qg_encode_columns(held, true, tile->plan->values.expanded, tile->keys, QG_LANES,
                          (float *)tile->scores, (float *)tile->block_scales);
        counts.nonzero = round_and_count(QG_HELD_F32, tile).nonzero;
    }
    tile->counts.visible += visible;
    tile->counts.saturated += counts.too_large;
    tile->counts.underflowed += visible - counts.nonzero;
}

static void weigh(qg_tile *tile, qg_query_lanes *lanes)
{
    const qg_attention_plan *plan = tile->plan;
    int32_t first = (int32_t)tile->first_key, end = first + (int32_t)tile->keys, visible = 0,
            any_decodes_first = 0;
    for (size_t lane = 0; lane < QG_LANES; lane++) {
        visible += qg_max(qg_min(end, lanes->end[lane]) - qg_max(first, lanes->begin[lane]), 0);
        any_decodes_first |= lanes->decodes_first[lane];
    }
    if (any_decodes_first || (size_t)visible < tile->keys * QG_LANES)
        exponentiate((features){true, true}, tile, lanes);
    else
        exponentiate((features){false, false}, tile, lanes);
    if (!plan->kernel.sums_rounded)
        sum_weights(tile, 0, lanes);
    round_weights(tile, (size_t)visible);
    if (plan->kernel.sums_rounded && plan->kernel.sum_order != QG_SUM_PRODUCT)
        sum_weights(tile, plan->values.expanded ? 0 : qg_format_of(plan->kernel.p).block, lanes);
}

static void accumulate(const qg_query_lanes *lanes, size_t channels, qg_lanes *restrict outputs,
                       qg_lanes *restrict products, float decode)
{
    for (size_t channel = 0; channel < channels; channel++) {
        float *output = outputs[channel];
        if (products) {
            FOR_EACH_LANE (lane)
                output[lane] = qg_add_tile(output[lane], lanes->rescale[lane], products[channel][lane],
                                           lanes->weight[lane] * decode);
        } else {
            FOR_EACH_LANE (lane)
                output[lane] *= lanes->rescale[lane];
        }
    }
}

const qg_tile_functions QG_FOR_THIS_ISA(qg_tile_steps) = {narrow, weigh, accumulate};
