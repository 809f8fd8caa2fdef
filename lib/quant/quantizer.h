/* The one quantizer: a format worked out for one tensor, and what it does to one element. The CPU's loops and
 * the GPU's kernels both call these. */
#ifndef QG_QUANT_QUANTIZER_H
#define QG_QUANT_QUANTIZER_H

#include "core/random.h"
#include "quant/scaling.h"

/* Far from the small stream numbers of generated tensors, so that rounding never reuses their bits. */
#define QG_ROUNDING_STREAMS (UINT64_C(1) << 62)
#define QG_ROTATION_STREAM (UINT64_C(1) << 63)

/* All but the last are short cuts for nearest even with saturation, and give its bits. A loop may use the
 * first in place of the second where it knows that no scaled value is NaN. */
typedef enum { QG_METHOD_FLOAT_NUMBERS, QG_METHOD_FLOAT, QG_METHOD_INTEGER, QG_METHOD_GENERAL } qg_method;

/* A tensor's blocks. Rows whose blocks and bytes follow on from each other are joined into one long row. */
typedef struct {
    size_t rows, columns, block_rows, block_columns, scale_columns, row_bytes;
    int32_t storage_bits;
} qg_grid;

typedef struct {
    qg_grid grid;
    qg_codec codec;
    qg_scaling scaling;
    qg_decoding decoding; /* for the output's type */
    qg_method method;
    int32_t divides;
    qg_nudge nudge;
    int32_t stochastic;
    qg_random_key key;
    int32_t signless_bits, zero_sign; /* scaled magnitudes up to the first take the second as their sign */
    int32_t unsaturated_bits;         /* the largest scaled magnitude that does not count as saturated */
    int32_t clipped_bits;             /* the input magnitude that stands for those beyond float32, or -1 */
    int32_t keeps_float32;            /* float64 input rounds to nearest, not to odd */
    int32_t four_over_six, absolute_error;
    float error_unit; /* a power of two that keeps 4over6's squared errors in range */
    int32_t uniform;  /* the whole tensor has the next two */
    float uniform_scale, uniform_factor;
} qg_quantizer;

/* Whether qg_make_quantizer() needs the tensor's largest finite magnitude. */
QG_INTERNAL bool qg_needs_tensor_amax(const qg_quantized *layout);

/* `layout` needs no buffers. `amax` is float32 bits. */
QG_INTERNAL qg_quantizer qg_make_quantizer(const qg_quantized *layout, int32_t amax, qg_type input_type,
                                           qg_type value_type);

QG_INTERNAL qg_grid qg_make_grid(const qg_quantized *layout);
QG_INTERNAL qg_decoding qg_make_decoding(const qg_quantized *quantized, qg_type value_type);

/* Finite values stay finite, and nonzero ones nonzero unless the element is float32. */
QG_INLINE float qg_narrow_input(const qg_quantizer *quantizer, double value)
{
    int32_t odd = qg_bits(qg_narrow_to_odd(value)), nearest = qg_bits((float)value);
    int32_t saturates = quantizer->codec.overflow_code == quantizer->codec.max_code;
    int32_t overflows = (nearest & INT32_MAX) == QG_INFINITY_BITS;
    int32_t bits = qg_pick(quantizer->keeps_float32 & ~(saturates & overflows), nearest, odd);
    return qg_float((bits & INT32_MAX) | ((int32_t)(qg_double_bits(value) >> 32) & INT32_MIN));
}

QG_INLINE float qg_apply_factor(int32_t divides, float input, float factor)
{
    return divides ? input / factor : input * factor;
}

/* An integer element in the low bits of a float whose last place is its step. NaN gives 0. */
QG_INLINE float qg_integer_addend(const qg_codec *codec)
{
    return qg_float(codec->normal_bits + (codec->dropped_bits << 23) + (1 << 22));
}

QG_INLINE float qg_integer_sum(const qg_codec *codec, float scaled)
{
    float highest = qg_float(codec->max_bits);
    float lowest = -qg_float(qg_pick(codec->negative_extra, codec->normal_bits, codec->max_bits));
    float number = qg_float(qg_pick(scaled != scaled, 0, qg_bits(scaled)));
    number = number > lowest ? number : lowest;
    return (number < highest ? number : highest) + qg_integer_addend(codec);
}

/* `scaled` is `input` with its block's factor applied; `random` matters only to stochastic rounding. */
QG_INLINE int32_t qg_quantize_to_code(const qg_quantizer *quantizer, qg_method method, float input,
                                      float scaled, uint32_t random)
{
    const qg_codec *codec = &quantizer->codec;
    int32_t sign = qg_bits(input) & INT32_MIN;
    if (method == QG_METHOD_FLOAT_NUMBERS)
        return qg_encode_number(codec, scaled, sign);
    if (method == QG_METHOD_FLOAT)
        return qg_encode_nearest(codec, scaled, sign);
    if (method == QG_METHOD_INTEGER)
        return qg_bits(qg_integer_sum(codec, scaled)) & (2 * codec->max_code + 1);
    qg_nudge nudge = {quantizer->nudge.offset + random, quantizer->nudge.extra_if_odd};
    sign = qg_pick(qg_magnitude_bits(scaled) <= quantizer->signless_bits, quantizer->zero_sign, sign);
    return qg_encode(codec, scaled, sign, nudge);
}

/* The value of that code. */
QG_INLINE float qg_quantize_to_element(const qg_quantizer *quantizer, qg_method method, float input,
                                       float scaled, uint32_t random)
{
    const qg_codec *codec = &quantizer->codec;
    if (method == QG_METHOD_FLOAT_NUMBERS)
        return qg_round_number(codec, scaled, qg_bits(input) & INT32_MIN);
    if (method == QG_METHOD_FLOAT)
        return qg_round_nearest(codec, scaled, qg_bits(input) & INT32_MIN);
    if (method == QG_METHOD_INTEGER)
        return qg_integer_sum(codec, scaled) - qg_integer_addend(codec);
    return qg_decode(codec, qg_quantize_to_code(quantizer, method, input, scaled, random));
}

/* One element's share of 4over6's error under a candidate scale. A block's error is the sum over its rows, in
 * order, of each row's 16 shares added in adjacent pairs, then pairs of pairs. */
QG_INLINE float qg_candidate_error(const qg_quantizer *quantizer, float input, float scale, float factor)
{
    float magnitude = qg_float(qg_finite_magnitude_bits(input));
    float element = qg_round_number(&quantizer->codec, magnitude * factor, 0);
    float error = (element * scale * quantizer->scaling.decode - magnitude) * quantizer->error_unit;
    return qg_float(qg_pick(quantizer->absolute_error, qg_magnitude_bits(error), qg_bits(error * error)));
}

typedef struct {
    int32_t saturated, flushed, non_finite;
} qg_tally;

/* 0 or 1 in each count. */
QG_INLINE qg_tally qg_classify(const qg_quantizer *quantizer, float input, float scaled, float element,
                               float multiplier)
{
    const qg_codec *codec = &quantizer->codec;
    int32_t magnitude = qg_magnitude_bits(input), finite = magnitude < QG_INFINITY_BITS;
    int32_t counted = finite & (magnitude != 0);
    int32_t vanished = (element == 0) | (multiplier == 0);
    int32_t limit =
        qg_pick((input < 0) & codec->negative_extra, codec->normal_bits, quantizer->unsaturated_bits);
    int32_t beyond = (qg_magnitude_bits(scaled) > limit) | (magnitude == quantizer->clipped_bits);
    qg_tally tally = {counted & !vanished & beyond, counted & vanished, !finite};
    return tally;
}

#endif
