/* Turning runs of tokens into codes. */
#include "attn/operand.h"
#include "attn/rows.h"
#include "core/tensor.h"

enum { VECTOR = 16, MOST_PITCH = QG_MAX_HEAD_DIM };

const float *qg_operand_mean(const qg_attention_operand *operand, size_t batch, size_t head, size_t token)
{
    if (!operand->means)
        return NULL;
    size_t span = (batch * operand->heads + head) * operand->mean_spans + token / operand->mean_span;
    return operand->means + span * operand->pitch;
}

qg_group_scale qg_operand_scale(const qg_attention_operand *operand, size_t batch, size_t head, size_t index)
{
    if (!operand->scales)
        return (qg_group_scale){1, 1};
    return operand->scales[(batch * operand->heads + head) * operand->scales_of_head + index];
}

QG_INLINE void round_all_to(qg_type type, size_t count, float *values)
{
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        values[i] = qg_round_to_type(type, values[i]);
}

QG_CLONES static void round_to_type(qg_type type, size_t count, float *values)
{
    if (type == QG_BF16)
        round_all_to(QG_BF16, count, values);
    else if (type == QG_FP16)
        round_all_to(QG_FP16, count, values);
}

QG_CLONES static void round_to_codec(qg_codec codec, size_t count, float *values)
{
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        values[i] = qg_round_held(QG_HELD_E4M3, &codec, values[i]);
}

static void round_values(qg_held held, size_t count, float *values)
{
    if (held == QG_HELD_BF16)
        round_to_type(QG_BF16, count, values);
    else if (held != QG_HELD_F32)
        round_to_codec(qg_codec_of(held), count, values);
}

void qg_load_tokens(const qg_attention_operand *operand, qg_token_run run, float *values)
{
    size_t dim = operand->dim, pitch = operand->pitch;
    for (size_t i = 0; i < run.count; i++) {
        qg_prefetch_token(operand->tensor, operand->strides, run.batch, run.head, run.first + i,
                          operand->tokens);
        qg_load_floats(operand->tensor, qg_token_offset(operand->strides, run.batch, run.head, run.first + i),
                       dim, values + i * pitch);
        if (pitch > dim)
            memset(values + i * pitch + dim, 0, (pitch - dim) * sizeof *values);
    }
    if (operand->input_type != operand->tensor->type)
        round_to_type(operand->input_type, run.count * pitch, values);
}

QG_CLONES static void subtract_means(const qg_attention_operand *operand, qg_token_run run, float *values)
{
    size_t pitch = operand->pitch;
    for (size_t i = 0; i < run.count; i++) {
        const float *mean = qg_operand_mean(operand, run.batch, run.head, run.first + i);
#pragma omp simd
        for (size_t channel = 0; channel < pitch; channel++)
            values[i * pitch + channel] -= mean[channel];
    }
}

void qg_smooth_tokens(const qg_attention_operand *operand, qg_token_run run, float *values)
{
    if (operand->means)
        subtract_means(operand, run, values);
    if (operand->plan.smoothing == QG_SMOOTH_INPUT)
        round_to_type(operand->input_type, run.count * operand->pitch, values);
}

typedef float eight_floats __attribute__((vector_size(32), may_alias, aligned(4)));

/* Within eight channels, the exchange is a shuffle and the difference a change of sign. */
#define SHORT_BUTTERFLIES(x, span)                                                                           \
    ((eight_floats){(x)[0 ^ (span)], (x)[1 ^ (span)], (x)[2 ^ (span)], (x)[3 ^ (span)], (x)[4 ^ (span)],     \
                    (x)[5 ^ (span)], (x)[6 ^ (span)], (x)[7 ^ (span)]} +                                     \
     (x)*signs[(span) / 2])

/* On `count` values, a multiple of VECTOR, in groups of `width`. */
QG_CLONES static void butterflies(size_t width, size_t count, float *values)
{
    const eight_floats signs[] = {
        {1, -1, 1, -1, 1, -1, 1, -1}, {1, 1, -1, -1, 1, 1, -1, -1}, {1, 1, 1, 1, -1, -1, -1, -1}};
    eight_floats *vectors = (eight_floats *)values;
    for (size_t i = 0; i < count / 8; i++) {
        eight_floats x = vectors[i];
        if (width > 1)
            x = SHORT_BUTTERFLIES(x, 1);
        if (width > 2)
            x = SHORT_BUTTERFLIES(x, 2);
        if (width > 4)
            x = SHORT_BUTTERFLIES(x, 4);
        vectors[i] = x;
    }
    for (size_t span = 1; span < width / 8; span *= 2) {
        for (size_t pair = 0; pair < count / 16; pair++) {
            eight_floats *low = vectors + pair + (pair & -span), sum = low[0] + low[span];
            low[span] = low[0] - low[span];
            low[0] = sum;
        }
    }
}

QG_CLONES static void weigh_channels(const qg_attention_operand *operand, size_t count, float *values)
{
    size_t width = operand->width;
    for (size_t i = 0; i < count; i++, values += operand->pitch)
#pragma omp simd
        for (size_t channel = 0; channel < width; channel++)
            values[channel] *= operand->rotation_weights[channel];
}

void qg_rotate_tokens(const qg_attention_operand *operand, size_t count, float *values)
{
    if (!operand->plan.rotated)
        return;
    weigh_channels(operand, count, values);
    butterflies(operand->width, count * operand->pitch, values);
}

void qg_restore_token(const qg_attention_operand *operand, size_t batch, size_t head, size_t token,
                      float *values)
{
    if (operand->plan.rotated) {
        memset(values + operand->width, 0, (operand->pitch - operand->width) * sizeof *values);
        butterflies(operand->width, operand->pitch, values);
        weigh_channels(operand, 1, values);
    }
    const float *mean = qg_operand_mean(operand, batch, head, token);
    for (size_t channel = 0; mean && channel < operand->dim; channel++)
        values[channel] += mean[channel];
}

/* `step` is 1 for a scale for each value, and 0 for one for all. */
QG_INLINE void scale_by(qg_encode_rule rule, bool whole, const qg_group_scale *scales, size_t step,
                        float log2_scale, size_t count, float *values)
{
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        values[i] = qg_scale_value(rule, whole, values[i], scales[i * step].encode, log2_scale);
}

/* Constant arguments give each order of operations a loop of its own. */
QG_INLINE void scale_token(const qg_attention_operand *operand, bool whole, const qg_group_scale *scales,
                           size_t step, float *values)
{
    qg_encode_rule rule = operand->plan.rule;
    size_t count = operand->width;
    if (!qg_rule_divides(rule))
        scale_by(QG_RULE_MULTIPLY, false, scales, step, 1, count, values);
    else if (rule == QG_RULE_DIVIDE_BF16)
        scale_by(QG_RULE_DIVIDE_BF16, false, scales, step, 1, count, values);
    else if (rule != QG_RULE_DIVIDE && whole)
        scale_by(QG_RULE_SAGE1_Q, true, scales, step, rule == QG_RULE_SAGE1_Q ? operand->log2_scale : 1,
                 count, values);
    else
        scale_by(QG_RULE_SAGE1_Q, false, scales, step, rule == QG_RULE_SAGE1_Q ? operand->log2_scale : 1,
                 count, values);
}

QG_CLONES static void scale_tokens(const qg_attention_operand *operand, qg_token_run run, float *values)
{
    bool whole = qg_format_of(operand->plan.held).element.exponent_bits == 0;
    const qg_group_scale *scales =
        operand->scales + (run.batch * operand->heads + run.head) * operand->scales_of_head;
    for (size_t i = 0; i < run.count; i++) {
        if (operand->plan.share == QG_SHARE_CHANNEL)
            scale_token(operand, whole, scales, 1, values + i * operand->pitch);
        else
            scale_token(operand, whole, scales + run.first + i, 0, values + i * operand->pitch);
    }
}

QG_INLINE float encode_in_block(const qg_codec *codec, float value, qg_group_scale scale, bool expand)
{
    float code = qg_round_held(QG_HELD_E4M3, codec, value * scale.encode);
    return code * qg_float(qg_select(expand, qg_bits(scale.decode), qg_bits(1.0f)));
}

QG_INLINE void make_scales_as(qg_held held, qg_encode_rule rule, bool is_weights, const int32_t *amax,
                              size_t count, float *restrict encodes, float *restrict decodes)
{
    for (size_t i = 0; i < count; i++) {
        qg_group_scale scale = is_weights ? qg_make_weight_block_scale(held, qg_float(amax[i]))
                                          : qg_make_block_scale(held, rule, qg_float(amax[i]));
        encodes[i] = scale.encode;
        decodes[i] = scale.decode;
    }
}

QG_CLONES static void make_block_scales(qg_held held, qg_encode_rule rule, bool is_weights,
                                        const int32_t *amax, size_t count, float *restrict encodes,
                                        float *restrict decodes)
{
    if (held == QG_HELD_MXFP8)
        make_scales_as(QG_HELD_MXFP8, QG_RULE_DIVIDE, false, amax, count, encodes, decodes);
    else if (held == QG_HELD_MXFP4)
        make_scales_as(QG_HELD_MXFP4, QG_RULE_DIVIDE, false, amax, count, encodes, decodes);
    else if (is_weights)
        make_scales_as(QG_HELD_NVFP4, QG_RULE_DIVIDE, true, amax, count, encodes, decodes);
    else if (rule == QG_RULE_FLASHINFER)
        make_scales_as(QG_HELD_NVFP4, QG_RULE_FLASHINFER, false, amax, count, encodes, decodes);
    else
        make_scales_as(QG_HELD_NVFP4, QG_RULE_DIVIDE, false, amax, count, encodes, decodes);
}

/* Up to MOST_PITCH blocks of adjacent values, as Q and K have them. */
QG_CLONES static void encode_row_blocks(qg_operand_plan plan, bool expand, size_t blocks, float *values,
                                        float *decodes)
{
    size_t block = qg_format_of(plan.held).block;
    int32_t amax[MOST_PITCH];
    float encodes[MOST_PITCH];
    for (size_t i = 0; i < blocks; i++) {
        amax[i] = qg_finite_amax_bits(values + i * block, VECTOR);
        if (block > VECTOR)
            amax[i] = qg_max(amax[i], qg_finite_amax_bits(values + i * block + VECTOR, VECTOR));
    }
    make_block_scales(plan.held, plan.rule, false, amax, blocks, encodes, decodes);
    qg_codec codec = qg_codec_of(plan.held);
    for (size_t i = 0; i < blocks; i++) {
        qg_group_scale scale = {encodes[i], decodes[i]};
        for (float *end = values + block; values < end; values += VECTOR)
#pragma omp simd
            for (size_t j = 0; j < VECTOR; j++)
                values[j] = encode_in_block(&codec, values[j], scale, expand);
    }
}

static void encode_rows(qg_operand_plan plan, bool expand, size_t count, float *values, float *block_scales)
{
    size_t block = qg_format_of(plan.held).block, blocks = count / block;
    for (size_t first = 0; first < blocks; first += MOST_PITCH)
        encode_row_blocks(plan, expand, qg_min_size(MOST_PITCH, blocks - first), values + first * block,
                          block_scales + first);
}

QG_CLONES static void encode_column_block(qg_held held, bool is_weights, bool expand, size_t depth,
                                          size_t pitch, float *values, float *decodes)
{
    int32_t amax[MOST_PITCH];
    float encodes[MOST_PITCH];
    memset(amax, 0, pitch * sizeof *amax);
    for (size_t k = 0; k < depth; k++)
#pragma omp simd
        for (size_t i = 0; i < pitch; i++)
            amax[i] = qg_max(amax[i], qg_finite_magnitude_bits(values[k * pitch + i]));
    make_block_scales(held, QG_RULE_DIVIDE, is_weights, amax, pitch, encodes, decodes);
    qg_codec codec = qg_codec_of(held);
    for (size_t k = 0; k < depth; k++)
#pragma omp simd
        for (size_t i = 0; i < pitch; i++)
            values[k * pitch + i] = encode_in_block(&codec, values[k * pitch + i],
                                                    (qg_group_scale){encodes[i], decodes[i]}, expand);
}

void qg_encode_columns(qg_held held, bool is_weights, bool expand, size_t depth, size_t pitch, float *values,
                       float *block_scales)
{
    size_t block = qg_format_of(held).block;
    for (size_t k = 0; k < depth; k += block, block_scales += pitch)
        encode_column_block(held, is_weights, expand, qg_min_size(block, depth - k), pitch,
                            values + k * pitch, block_scales);
}

void qg_encode_tokens(const qg_attention_operand *operand, qg_token_run run, bool expand, float *values,
                      float *block_scales)
{
    qg_held held = operand->plan.held;
    qg_load_tokens(operand, run, values);
    qg_smooth_tokens(operand, run, values);
    qg_rotate_tokens(operand, run.count, values);
    if (operand->scales)
        scale_tokens(operand, run, values);
    if (!qg_format_of(held).block)
        round_values(held, run.count * operand->pitch, values);
    else if (operand->role == QG_VALUES)
        qg_encode_columns(held, false, expand, run.count, operand->pitch, values, block_scales);
    else
        encode_rows(operand->plan, expand, run.count * operand->pitch, values, block_scales);
}
