/* From a block's largest magnitude to its scale, and from an element to its value. For C and CUDA alike.
 * quant/variants.h explains the letters. Where a form is a parameter, a loop can pass a constant. */
#ifndef QG_QUANT_SCALING_H
#define QG_QUANT_SCALING_H

#include "core/half.h"
#include "quant/element.h"
#include "quant/reciprocal.h"
#include "quant/variants.h"

#include <math.h>

/* A variant's row with the tensor's global scale worked in. */
typedef struct {
    qg_scale_type type;
    qg_factor_form factor_form;
    float max, encode, decode, approximate_decode; /* M, G, D and rcp(G) */
    float first_multiplier, first_divisor, second_multiplier, second_divisor;
    int32_t scale_inverts_factor, observes_bf16;
    /* The rest are float32 bits. */
    int32_t least_amax, ignored_amax;
    int32_t least_scale, greatest_scale, zero_scale;
    int32_t vanished_scale, vanished_factor; /* the factor that this one scale has */
    int32_t greatest_factor, factor_mask;
    int32_t exponent_carry, exponent_offset; /* e8m0: added to the mantissa, and taken from the exponent */
} qg_scaling;

/* For a divisor that the whole tensor shares, and that most variants leave at 1. */
QG_INLINE float qg_divide_by_shared(float value, float divisor)
{
#ifdef __CUDA_ARCH__
    if (divisor == 1.0f)
        return value;
#endif
    return value / divisor;
}

QG_INLINE float qg_through_bf16(float value)
{
    return qg_from_bf16(qg_to_bf16(value));
}

QG_INLINE float qg_effective_amax(const qg_scaling *scaling, int32_t amax)
{
    return qg_float(qg_max(qg_pick(amax > scaling->ignored_amax, amax, 0), scaling->least_amax));
}

/* The multiplier of a block's values, or for the first two forms their divisor. */
QG_INLINE float qg_block_factor(const qg_scaling *scaling, qg_factor_form form, int32_t amax, float scale)
{
    float effective = qg_effective_amax(scaling, amax), factor;
    if (form == QG_FACTOR_DIVIDE)
        factor = scale * scaling->decode;
    else if (form == QG_FACTOR_DIVIDE_BY_QUOTIENT)
        factor = scale / scaling->encode;
    else if (form == QG_FACTOR_RECIPROCAL)
        factor = 1.0f / (scale * scaling->decode);
    else if (form == QG_FACTOR_APPROXIMATE)
        factor = qg_rcp_approx(scale * scaling->approximate_decode);
    else if (form == QG_FACTOR_QUOTIENT)
        factor = scaling->encode / scale;
    else if (form == QG_FACTOR_QUOTIENT_IN_BF16)
        factor = qg_through_bf16(scaling->encode / scale);
    else
        factor = scaling->max / effective;
    int32_t bits = qg_max(qg_min(qg_bits(factor), scaling->greatest_factor) & scaling->factor_mask, 1);
    bits = qg_pick(qg_bits(scale) == scaling->vanished_scale, scaling->vanished_factor, bits);
    return qg_float(qg_pick(qg_bits(effective) == 0, qg_bits(1.0f), bits));
}

/* A float32 scale that is neither 0 for a block with values, nor so large that M * s overflows. */
QG_INLINE int32_t qg_safe_float_scale(const qg_scaling *scaling, int32_t amax, int32_t ideal)
{
    int32_t scale = ideal + ((amax > scaling->ignored_amax) & (ideal < 1 << 23));
    if (scaling->scale_inverts_factor)
        scale = qg_bits(1.0f / qg_block_factor(scaling, QG_FACTOR_FROM_AMAX, amax, 1.0f));
    return qg_min(scale, scaling->greatest_scale);
}

/* The value of the stored scale. `stretch` is 1, or 1.5 to map the block's largest value to 4 in place of 6.
 */
QG_INLINE float qg_block_scale(const qg_scaling *scaling, qg_scale_type type, int32_t amax, float stretch)
{
    float first = qg_divide_by_shared(qg_effective_amax(scaling, amax) * scaling->first_multiplier,
                                      scaling->first_divisor);
    if (type == QG_SCALE_E8M0) {
        int32_t code = ((qg_bits(first) + scaling->exponent_carry) >> 23) - scaling->exponent_offset;
        return qg_decode_e8m0(qg_pick(qg_bits(first) <= 1 << 22, 0, qg_min(qg_max(code, 0), 254)));
    }
    if (type == QG_SCALE_UE4M3 && scaling->observes_bf16)
        first = qg_through_bf16(first);
    int32_t bits =
        type == QG_SCALE_F32
            ? qg_safe_float_scale(scaling, amax, qg_bits(first))
            : qg_bits(qg_divide_by_shared(first * scaling->second_multiplier, scaling->second_divisor) *
                      stretch);
    bits = qg_pick(bits == 0, 0, qg_max(bits, scaling->least_scale));
    if (type == QG_SCALE_UE4M3) {
        qg_codec e4m3 = qg_e4m3_codec();
        bits = qg_bits(qg_round_number(&e4m3, qg_float(bits), 0));
    }
    return qg_float(qg_pick(bits == 0, scaling->zero_scale, bits));
}

QG_INLINE void qg_store_scale(void *scales, qg_scale_type type, size_t index, float scale)
{
    qg_codec e4m3 = qg_e4m3_codec();
    if (type == QG_SCALE_F32)
        ((float *)scales)[index] = scale;
    else if (type == QG_SCALE_UE4M3)
        ((uint8_t *)scales)[index] = (uint8_t)qg_encode_number(&e4m3, scale, 0);
    else if (type == QG_SCALE_E8M0)
        ((uint8_t *)scales)[index] = (uint8_t)(qg_bits(scale) >> 23);
}

/* A value is element * qg_block_multiplier() * last. Unless `last` is 1, the first product is exact. */
typedef struct {
    float multiplier, divisor, last;
} qg_decoding;

QG_INLINE float qg_block_multiplier(qg_decoding decoding, float scale)
{
    return qg_divide_by_shared(scale * decoding.multiplier, decoding.divisor);
}

/* The product, rounded to odd, so that rounding it again to bf16 or fp16 equals rounding once. */
QG_INLINE float qg_product_to_odd(float a, float b)
{
#ifdef __CUDA_ARCH__
    float up = __fmul_ru(a, b);
    return qg_bits(up) & 1 ? up : __fmul_rd(a, b);
#else
    float product = a * b;
    /* Lifting a small product keeps its rounding error from underflowing. */
    float lift =
        qg_float(qg_pick(qg_magnitude_bits(product) < qg_bits(0x1p-64f), qg_bits(0x1p40f), qg_bits(1.0f)));
    float error = fmaf(a * lift, b, -product * lift);
    int32_t inexact = (error != 0) & (qg_magnitude_bits(product) < QG_INFINITY_BITS);
    int32_t overshot = (int32_t)((uint32_t)(qg_bits(error) ^ qg_bits(product)) >> 31);
    return qg_float((qg_bits(product) - (inexact & overshot)) | inexact);
#endif
}

/* Ready for rounding to a 16-bit type. */
QG_INLINE float qg_value_to_odd(float element, float multiplier, float last)
{
    float first = qg_float(qg_pick(last != 1.0f, qg_bits(multiplier), qg_bits(1.0f)));
    float second = qg_float(qg_pick(last != 1.0f, qg_bits(last), qg_bits(multiplier)));
    return qg_product_to_odd(element * first, second);
}

#endif
