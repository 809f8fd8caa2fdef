/* NVIDIA's approximate reciprocal, rcp.approx.ftz.f32, bit for bit. For C and CUDA alike. */
#ifndef QG_QUANT_RECIPROCAL_H
#define QG_QUANT_RECIPROCAL_H

#include "core/bits.h"

/* The unit evaluates one of 128 fixed-point quadratics, chosen by the top 7 bits of the mantissa. */
enum { QG_RECIPROCAL_SEGMENTS = 128 };
#ifdef __CUDACC__
extern "C" const int32_t qg_reciprocal_terms[QG_RECIPROCAL_SEGMENTS * 3];
#else
extern const int32_t qg_reciprocal_terms[QG_RECIPROCAL_SEGMENTS * 3];
#endif

/* Subnormal inputs and results count as zero. */
QG_INLINE float qg_rcp_approx(float value)
{
#ifdef __CUDA_ARCH__
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
#else
    int32_t magnitude = qg_bits(value) & INT32_MAX, exponent = magnitude >> 23;
    int32_t segment = (magnitude >> 16 & 127) * 3, offset = magnitude & 0xFFFF;
    /* The squarer drops the low bits of each partial product. */
    int32_t square = 0;
#ifndef __CUDACC__
#pragma GCC unroll 16
#endif
    for (int32_t bit = 0; bit < 16; bit++)
        square += offset >> (16 - bit) & -(offset >> bit & 1);
    int64_t sum = ((int64_t)qg_reciprocal_terms[segment] << 13) + 0x47E7 -
                  (int64_t)qg_reciprocal_terms[segment + 1] * offset +
                  (int64_t)(qg_reciprocal_terms[segment + 2] * (square >> 1));
    int32_t bits = (252 - exponent) * (1 << 23) + (int32_t)(sum >> 15);
    bits = qg_select(bits < 1 << 23, 0, qg_select(exponent == 0, QG_INFINITY_BITS, bits));
    return qg_float(qg_select(magnitude > QG_INFINITY_BITS, INT32_MAX, bits | (qg_bits(value) & INT32_MIN)));
#endif
}

#endif
