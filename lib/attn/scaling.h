/* How Q, K, V and P become codes: formats, scale groups and each library's order of operations. Branch-free
 * once the plan's fields are fixed, for C and CUDA alike. */
#ifndef QG_ATTN_SCALING_H
#define QG_ATTN_SCALING_H

#include "attn/plan.h"
#include "core/half.h"
#include "quant/element.h"
#include "quant/reciprocal.h"
#include "quant/rotation.h"

#include <float.h>
#include <math.h>

#define QG_LOG2_255 7.99435344f
#define QG_LOG2_448 8.80735492f
#define QG_LOG2_2688 11.3923174f /* 448 * 6: the largest NVFP4 value */

typedef struct {
    qg_element element;
    size_t block; /* values along the depth that share one of the format's own scales, or 0 */
} qg_held_format;

QG_INLINE qg_held_format qg_format_of(qg_held held)
{
    const qg_held_format formats[QG_HELD_COUNT] = {
        {{32, 8, 23, -126, QG_SPECIALS_IEEE, FLT_MAX}, 0},
        {{16, 8, 7, -126, QG_SPECIALS_IEEE, 0x1.FEp127f}, 0},
        {{16, 5, 10, -14, QG_SPECIALS_IEEE, 65504}, 0},
        {{8, 4, 3, -6, QG_SPECIALS_NAN, 448}, 0},
        {{8, 5, 2, -14, QG_SPECIALS_IEEE, 57344}, 0},
        {{8, 0, 7, 0, QG_SPECIALS_NONE, 127}, 0},
        {{4, 0, 3, 0, QG_SPECIALS_NONE, 7}, 0},
        {{9, 0, 8, 0, QG_SPECIALS_NONE, 255}, 0}, /* the positive half of a 9-bit integer */
        {{4, 2, 1, 0, QG_SPECIALS_NONE, 6}, 16},
        {{8, 4, 3, -6, QG_SPECIALS_NAN, 448}, 32},
        {{4, 2, 1, 0, QG_SPECIALS_NONE, 6}, 32},
    };
    return formats[held];
}

QG_INLINE qg_codec qg_codec_of(qg_held held)
{
    return qg_make_codec(qg_format_of(held).element, QG_OVERFLOW_SATURATE);
}

QG_INLINE float qg_round_to_type(qg_type type, float value)
{
    return type == QG_BF16   ? qg_from_bf16(qg_to_bf16(value))
           : type == QG_FP16 ? qg_from_fp16(qg_to_fp16(value))
                             : value;
}

/* Nearest even. Every format but bf16 and f32 saturates. `codec` is qg_codec_of(held). */
QG_INLINE float qg_round_held(qg_held held, const qg_codec *codec, float value)
{
    return held == QG_HELD_F32    ? value
           : held == QG_HELD_BF16 ? qg_round_to_type(QG_BF16, value)
                                  : qg_round_nearest(codec, value, qg_bits(value) & INT32_MIN);
}

/* `mean` is the channel's, summed in double, divided by the count and passed through qg_smoothing_mean(). For
 * Q the count is tile_queries, even in a short last tile. */
QG_INLINE float qg_smoothing_mean(qg_smoothing smoothing, qg_type input_type, double mean)
{
    return qg_round_to_type(smoothing == QG_SMOOTH_INPUT ? input_type : QG_F32, (float)mean);
}

QG_INLINE float qg_smoothed(qg_smoothing smoothing, qg_type input_type, float value, float mean)
{
    return qg_round_to_type(smoothing == QG_SMOOTH_INPUT ? input_type : QG_F32, value - mean);
}

/* A rotation multiplies each channel by this, then runs float32 butterflies of span 1, 2, 4, ..., which give
 * the lower channel the sum and the upper the difference. The way back is the butterflies, then this. */
QG_INLINE float qg_channel_weight(uint64_t seed, size_t width, size_t channel)
{
    qg_rotation rotation = {qg_random_key_for(seed, QG_ROTATION_STREAM), (uint32_t)width,
                            1 / sqrt((double)width)};
    return (float)qg_rotation_weight(&rotation, (uint32_t)channel);
}

/* The first token of those that share `token`'s scale, which names the group. Not for QG_SHARE_CHANNEL. */
QG_INLINE size_t qg_scale_leader(qg_share share, bool is_query, size_t tile, size_t token)
{
    if (share == QG_SHARE_THREAD)
        return is_query ? token / 16 * 16 + token % 8 : token / tile * tile + token % 8 / 2 * 2;
    return share == QG_SHARE_TOKEN ? token : share == QG_SHARE_TILE ? token / tile * tile : 0;
}

/* Values are divided or multiplied by `encode`, as the rule says; a code stands for code * decode. */
typedef struct {
    float encode, decode;
} qg_group_scale;

/* Then Q's decode scale has log2_scale in it, and the softmax takes 1 for that. */
QG_INLINE bool qg_folds_softmax_scale(qg_encode_rule rule)
{
    return rule == QG_RULE_LITE_Q || rule == QG_RULE_SAGE1_Q;
}

QG_INLINE bool qg_rule_divides(qg_encode_rule rule)
{
    return rule == QG_RULE_DIVIDE || rule == QG_RULE_DIVIDE_BF16 || rule == QG_RULE_SAGE1_Q ||
           rule == QG_RULE_SAGE1 || rule == QG_RULE_SAGE2;
}

/* `amax` is the group's largest finite magnitude. A group of zeros, or one so small that its scale would
 * leave float32's range, gets codes of zero, and a decode scale of 1 (for a channel of V, 0). */
QG_INLINE qg_group_scale qg_make_group_scale(const qg_operand_plan *operand, float amax, float log2_scale)
{
    float encode, decode, max = qg_format_of(operand->held).element.max;
    switch (operand->rule) {
    case QG_RULE_DIVIDE:
        encode = decode = amax * (1 / max);
        break;
    case QG_RULE_DIVIDE_BF16:
        encode = decode = qg_round_to_type(QG_BF16, fmaxf(amax * (1 / max), 1e-12f));
        break;
    case QG_RULE_LITE_Q:
        encode = max / fmaxf(amax, 1e-6f), decode = (float)fmax((double)amax * log2_scale / max, 1e-6);
        break;
    case QG_RULE_LITE_K:
        decode = fmaxf(amax / max, 1e-6f), encode = 1 / decode;
        break;
    case QG_RULE_SAGE1_Q:
        encode = decode = amax * log2_scale / max;
        break;
    case QG_RULE_SAGE1:
        encode = decode = amax / max;
        break;
    case QG_RULE_SAGE2:
        encode = decode = amax / max + 1e-7f;
        break;
    case QG_RULE_SAGE2_V:
        encode = max * qg_rcp_approx(amax), decode = amax / max;
        break;
    default:
        encode = max / amax, decode = amax / max;
    }
    qg_group_scale scale = {encode, decode};
    qg_group_scale of_zeros = {qg_rule_divides(operand->rule) ? INFINITY : 0.0f,
                               operand->share == QG_SHARE_CHANNEL ? 0.0f : 1.0f};
    return encode > 0 && encode <= FLT_MAX ? scale : of_zeros;
}

/* What qg_round_held() then rounds. `whole` says that the format is an integer: Sage rounds those half away
 * from zero. */
QG_INLINE float qg_scale_value(qg_encode_rule rule, bool whole, float value, float encode, float log2_scale)
{
    if (!qg_rule_divides(rule))
        return value * encode;
    float quotient = (rule == QG_RULE_SAGE1_Q ? value * log2_scale : value) / encode;
    if (rule == QG_RULE_DIVIDE_BF16)
        return qg_round_to_type(QG_BF16, quotient);
    if (rule == QG_RULE_DIVIDE || !whole)
        return quotient;
    /* Below 2^22 the sum with 2^23 rounds to a whole number, and the comparison takes back a step up. */
    float pushed = fabsf(quotient) + 0.5f, nearest = pushed + 0x1p23f - 0x1p23f;
    return copysignf(nearest - qg_float(qg_select(nearest > pushed, qg_bits(1.0f), 0)), quotient);
}

/* One of a block format's own scales; values are multiplied by `encode`. MX scales round up, so that nothing
 * saturates. */
QG_INLINE qg_group_scale qg_make_block_scale(qg_held held, qg_encode_rule rule, float amax)
{
    qg_group_scale scale;
    if (held != QG_HELD_NVFP4) {
        float wanted = amax * (held == QG_HELD_MXFP8 ? 1 / 448.0f : 1 / 6.0f);
        int32_t power = qg_max((qg_bits(wanted) + 0x7FFFFF) & QG_INFINITY_BITS, 1 << 23);
        scale.decode = qg_float(power);
        scale.encode = qg_float((254 << 23) - power);
        return scale;
    }
    qg_codec e4m3 = qg_e4m3_codec();
    bool approximate = rule == QG_RULE_FLASHINFER;
    scale.decode = qg_round_nearest(&e4m3, approximate ? amax * qg_rcp_approx(6) : amax / 6, 0);
    scale.encode = approximate ? qg_rcp_approx(scale.decode) : 1 / scale.decode;
    scale.encode = qg_float(qg_select(scale.decode != 0, qg_bits(scale.encode), 0));
    return scale;
}

/* Sage3 takes P's NVFP4 codes against the block's scale before that is rounded. */
QG_INLINE qg_group_scale qg_make_weight_block_scale(qg_held held, float amax)
{
    qg_group_scale scale = qg_make_block_scale(held, QG_RULE_DIVIDE, amax);
    if (held == QG_HELD_NVFP4)
        scale.encode = qg_float(qg_select(scale.decode != 0, qg_bits(6 / amax), 0));
    return scale;
}

#endif
