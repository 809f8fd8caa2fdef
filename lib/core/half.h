/* The 16-bit types that tensors are stored in. Narrowing is IEEE: nearest even, overflow to Inf, NaN to NaN.
 */
#ifndef QG_CORE_HALF_H
#define QG_CORE_HALF_H

#include "core/bits.h"

QG_INLINE float qg_from_bf16(uint16_t code)
{
    return qg_float((int32_t)((uint32_t)code << 16));
}

QG_INLINE uint16_t qg_to_bf16(float value)
{
    uint32_t bits = (uint32_t)qg_bits(value);
    uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
    int32_t is_nan = (qg_bits(value) & INT32_MAX) > QG_INFINITY_BITS;
    return (uint16_t)((uint32_t)qg_select(is_nan, (int32_t)(bits | QG_NAN_BITS), (int32_t)rounded) >> 16);
}

QG_INLINE float qg_from_fp16(uint16_t code)
{
    int32_t magnitude = code & 0x7FFF;
    int32_t normal = (magnitude << 13) + qg_select(magnitude >= 0x7C00, 224 << 23, 112 << 23);
    int32_t subnormal = qg_bits((float)magnitude * 0x1p-24f);
    return qg_float(qg_select(magnitude < 0x400, subnormal, normal) |
                    (int32_t)((uint32_t)(code & 0x8000) << 16));
}

QG_INLINE uint16_t qg_to_fp16(float value)
{
    int32_t magnitude = qg_bits(value) & INT32_MAX;
    int32_t clamped = qg_min(magnitude, qg_bits(65536.0f));
    int32_t normal = (clamped - (112 << 23) + 0xFFF + (clamped >> 13 & 1)) >> 13;
    /* The last place of 0.5 is fp16's smallest step, so the addition rounds a subnormal. */
    int32_t subnormal = qg_bits(qg_float(clamped) + 0.5f) - qg_bits(0.5f);
    int32_t code = qg_select(clamped < qg_bits(0x1p-14f), subnormal, normal);
    return (uint16_t)(qg_select(magnitude > QG_INFINITY_BITS, 0x7E00, code) |
                      (qg_bits(value) >> 16 & 0x8000));
}

/* Rounds to odd: a later rounding to 22 bits or fewer then equals one rounding of the double. */
QG_INLINE float qg_narrow_to_odd(double value)
{
    float nearest = (float)value;
    int64_t wanted = qg_double_bits(value) & INT64_MAX;
    int64_t got = qg_double_bits((double)nearest) & INT64_MAX;
    int32_t is_number = wanted <= INT64_C(0x7FF0000000000000);
    int32_t toward_zero = qg_bits(nearest) - (is_number & (got > wanted));
    return qg_float(toward_zero | (is_number & (got != wanted)));
}

#endif
