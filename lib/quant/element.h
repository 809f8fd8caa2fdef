/* Rounding, encoding and decoding one element or scale. Branch-free, for C and CUDA alike. */
#ifndef QG_QUANT_ELEMENT_H
#define QG_QUANT_ELEMENT_H

#include "core/bits.h"
#include "quantgap/quant.h"

/* qg_select(), but where floats cannot trap (make/quant.mk) gcc vectorizes a plain choice, in fewer steps. */
QG_INLINE int32_t qg_pick(int32_t condition, int32_t if_true, int32_t if_false)
{
#ifdef __NO_TRAPPING_MATH__
    return condition ? if_true : if_false;
#else
    return qg_select(condition, if_true, if_false);
#endif
}

/* An element's constants, derived once for each call. An integer is treated as a float whose values are all
 * subnormal, so the two differ only in how the sign is stored. Codes here are magnitudes. */
typedef struct {
    int32_t is_integer;
    int32_t sign_position;
    int32_t dropped_bits;   /* of float32's mantissa */
    int32_t normal_bits;    /* the smallest normal value, as float32 bits */
    int32_t max_bits;       /* the largest finite value, likewise */
    int32_t max_code;       /* its code */
    int32_t infinity_code;  /* -1 if there is none */
    int32_t overflow_code;  /* what Inf becomes */
    int32_t finite_limit;   /* what a finite value beyond max_code becomes */
    int32_t nan_code;       /* what NaN becomes */
    int32_t nan_bits;       /* the value of that code */
    int32_t nan_sign;       /* INT32_MIN if NaN keeps its sign, or 0 */
    int32_t negative_extra; /* 1 if an integer may reach -(max_code + 1), or 0 */
} qg_codec;

QG_INLINE qg_codec qg_make_codec(qg_element element, qg_overflow overflow)
{
    int32_t is_integer = element.exponent_bits == 0, is_ieee = element.specials == QG_SPECIALS_IEEE;
    int32_t has_nan = element.specials != QG_SPECIALS_NONE;
    int32_t all_ones = INT32_MAX >> (32 - element.bits), binade = 1 << element.mantissa_bits;
    qg_codec codec;
    codec.is_integer = is_integer;
    codec.sign_position = element.bits - 1;
    codec.dropped_bits = 23 - element.mantissa_bits;
    codec.normal_bits = (127 + element.min_exponent + (is_integer ? element.mantissa_bits : 0)) << 23;
    codec.max_bits = qg_bits(element.max);
    codec.max_code = all_ones - (is_ieee ? binade : has_nan);
    codec.infinity_code = is_ieee ? codec.max_code + 1 : -1;
    codec.overflow_code = codec.max_code + (has_nan && overflow == QG_OVERFLOW_IEEE);
    codec.finite_limit = codec.overflow_code;
    codec.nan_code = is_ieee ? codec.infinity_code + binade / 2 : is_integer ? 0 : all_ones;
    codec.nan_bits = has_nan ? QG_NAN_BITS : is_integer ? 0 : codec.max_bits;
    codec.nan_sign = has_nan ? INT32_MIN : 0;
    codec.negative_extra = 0;
    return codec;
}

/* For kernels with a fixed format: the constants fold. */
QG_INLINE qg_codec qg_e4m3_codec(void)
{
    qg_element e4m3 = {8, 4, 3, -6, QG_SPECIALS_NAN, 448.0f};
    return qg_make_codec(e4m3, QG_OVERFLOW_SATURATE);
}

QG_INLINE int32_t qg_magnitude_bits(float value)
{
    return qg_bits(value) & INT32_MAX;
}

/* 0 for NaN and Inf. Magnitudes order as their bits do, and an integer maximum vectorizes. */
QG_INLINE int32_t qg_finite_magnitude_bits(float value)
{
    return qg_pick(qg_magnitude_bits(value) < QG_INFINITY_BITS, qg_magnitude_bits(value), 0);
}

/* What is added to the dropped fraction before truncating, in units of 2^-32 of a step. Random bits give
 * stochastic rounding. */
typedef struct {
    uint32_t offset, extra_if_odd;
} qg_nudge;

QG_INLINE qg_nudge qg_make_nudge(qg_rounding rounding)
{
    qg_nudge nudge = {0, rounding == QG_ROUND_EVEN};
    if (rounding != QG_ROUND_ZERO)
        nudge.offset = 0x7FFFFFFFu + (rounding == QG_ROUND_AWAY);
    return nudge;
}

/* The magnitude code of float32 magnitude bits, as if the exponent had no upper limit. */
QG_INLINE int32_t qg_round_magnitude(const qg_codec *codec, int32_t magnitude, qg_nudge nudge)
{
    int32_t exponent = qg_max(magnitude >> 23, 1), lowest = codec->normal_bits >> 23;
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): exponents are from 1 to 255. */
    uint32_t fixed = (uint32_t)(magnitude - ((qg_min(exponent, lowest) - 1) << 23));
    int32_t wanted_shift = codec->dropped_bits + qg_max(lowest - exponent, 0);
    int32_t shift = qg_min(wanted_shift, 31);
    fixed >>= qg_min(wanted_shift - shift, 31);
    uint32_t offset = nudge.offset + (fixed >> shift & nudge.extra_if_odd);
    return (int32_t)((fixed + (offset >> 1 >> (31 - shift))) >> shift);
}

/* Any element, rounding and overflow rule. `sign` is 0 or INT32_MIN, and replaces the sign of `value`: a
 * GPU's arithmetic drops the sign of a NaN, so the caller takes it from the unscaled input. */
QG_INLINE int32_t qg_encode(const qg_codec *codec, float value, int32_t sign, qg_nudge nudge)
{
    int32_t magnitude = qg_magnitude_bits(value), is_nan = magnitude > QG_INFINITY_BITS;
    int32_t negative = qg_pick(is_nan, sign & codec->nan_sign, sign) >> 31;
    int32_t code = qg_round_magnitude(codec, magnitude, nudge);
    int32_t limit = qg_pick(magnitude == QG_INFINITY_BITS, codec->overflow_code, codec->finite_limit);
    code = qg_min(code, limit + (negative & codec->negative_extra));
    code = qg_pick(is_nan, codec->nan_code, code);
    int32_t sign_bit = (int32_t)(1u << codec->sign_position);
    int32_t complement = ((code ^ negative) - negative) & (sign_bit | (int32_t)((uint32_t)sign_bit - 1));
    return qg_pick(codec->is_integer, complement, code | (negative & sign_bit));
}

/* Exact. Bits above the element's own are ignored. */
QG_INLINE float qg_decode(const qg_codec *codec, int32_t code)
{
    int32_t at_top = (int32_t)((uint32_t)code << (31 - codec->sign_position));
    if (codec->is_integer)
        return (float)at_top * qg_float(codec->normal_bits - (31 << 23));
    int32_t fixed = (at_top & INT32_MAX) >> (31 - codec->sign_position - codec->dropped_bits);
    /* Read as a normal value, a subnormal is half of itself plus half the smallest normal, which is too much.
     * With float32's own exponent it is already right. */
    float as_normal = qg_float(fixed + (codec->normal_bits - (1 << 23)));
    float excess = qg_float(qg_pick(codec->normal_bits > 1 << 23, codec->normal_bits, 0));
    int32_t bits = qg_min(qg_bits(as_normal), qg_bits(as_normal + as_normal - excess));
    int32_t special =
        qg_pick(fixed == codec->infinity_code * (1 << codec->dropped_bits), QG_INFINITY_BITS, QG_NAN_BITS);
    return qg_float(qg_pick(fixed > codec->max_code << codec->dropped_bits, special, bits) |
                    (at_top & INT32_MIN));
}

/* The quick way to round: add a power of two whose last place is the element's step. It gives nearest even
 * with saturation, for floats with 1 to 7 exponent bits and at least one mantissa bit. */
typedef struct {
    int32_t binade, addend; /* float32 bits */
    float sum;
} qg_rounding_sum;

QG_INLINE qg_rounding_sum qg_round_by_adding(const qg_codec *codec, float value)
{

#ifdef __CUDA_ARCH__
    int32_t clamped =
        qg_bits(fminf(fabsf(value), qg_float(codec->max_bits))); /* the same, in one instruction */
#else
    int32_t clamped = qg_min(qg_magnitude_bits(value), codec->max_bits);
#endif
    qg_rounding_sum step;
    step.binade = qg_max(clamped & QG_INFINITY_BITS, codec->normal_bits);
    step.addend = step.binade + (codec->dropped_bits << 23);
    step.sum = qg_float(clamped) + qg_float(step.addend);
    return step;
}

/* For a value that is not NaN: the rounded value, and its code. `sign` is as for qg_encode(). */
QG_INLINE float qg_round_number(const qg_codec *codec, float value, int32_t sign)
{
    qg_rounding_sum step = qg_round_by_adding(codec, value);
    return qg_float(qg_bits(step.sum - qg_float(step.addend)) | sign);
}

QG_INLINE int32_t qg_sign_code(const qg_codec *codec, int32_t sign)
{
    return (int32_t)((uint32_t)sign >> (31 - codec->sign_position));
}

QG_INLINE int32_t qg_encode_number(const qg_codec *codec, float value, int32_t sign)
{
    qg_rounding_sum step = qg_round_by_adding(codec, value);
    int32_t binades = (step.binade - codec->normal_bits) >> codec->dropped_bits;
    return (qg_bits(step.sum) - step.addend + binades) | qg_sign_code(codec, sign);
}

/* The same for any value. */
QG_INLINE float qg_round_nearest(const qg_codec *codec, float value, int32_t sign)
{
    int32_t nan = codec->nan_bits | (sign & codec->nan_sign);
    return qg_float(qg_pick(value != value, nan, qg_bits(qg_round_number(codec, value, sign))));
}

QG_INLINE int32_t qg_encode_nearest(const qg_codec *codec, float value, int32_t sign)
{
    int32_t nan = codec->nan_code | (qg_sign_code(codec, sign) & codec->nan_sign >> 31);
    return qg_pick(value != value, nan, qg_encode_number(codec, value, sign));
}

/* The sign bit is ignored. */
QG_INLINE float qg_decode_ue4m3(int32_t code)
{
    qg_codec e4m3 = qg_e4m3_codec();
    return qg_decode(&e4m3, code & 0x7F);
}

QG_INLINE float qg_decode_e8m0(int32_t code)
{
    return qg_float(qg_pick(code == 0xFF, QG_NAN_BITS, qg_max(code << 23, 1 << 22)));
}

/* The stored width of a code: 4, 8, 16 or 32 bits. */
QG_INLINE int32_t qg_storage_bits(int32_t element_bits)
{
    return element_bits <= 4 ? 4 : element_bits <= 8 ? 8 : element_bits <= 16 ? 16 : 32;
}

/* One code of a packed row. For runs on the CPU, quant/rows.h is much quicker. */
QG_INLINE int32_t qg_load_code(const void *row, int32_t storage_bits, size_t column)
{
    if (storage_bits == 4)
        return ((const uint8_t *)row)[column / 2] >> (column % 2 * 4) & 0xF;
    if (storage_bits == 8)
        return ((const uint8_t *)row)[column];
    return storage_bits == 16 ? ((const uint16_t *)row)[column] : ((const int32_t *)row)[column];
}

/* One scale of an array of them, or 1 for QG_SCALE_NONE. */
QG_INLINE float qg_load_scale(const void *scales, qg_scale_type type, size_t index)
{
    if (type == QG_SCALE_UE4M3)
        return qg_decode_ue4m3(((const uint8_t *)scales)[index]);
    if (type == QG_SCALE_E8M0)
        return qg_decode_e8m0(((const uint8_t *)scales)[index]);
    return type == QG_SCALE_F32 ? ((const float *)scales)[index] : 1.0f;
}

#endif
