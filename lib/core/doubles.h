/* One double, or a vector of them, for arithmetic that is written once for both. A NAME.isa.c file that
 * defines QG_VECTORS before it includes anything gets its instruction set's width; all others, and CUDA, get
 * one. */
#ifndef QG_CORE_DOUBLES_H
#define QG_CORE_DOUBLES_H

#include "core/half.h"
#include "quantgap/core.h"

#include <math.h>

#if defined(QG_VECTORS) && defined(__AVX2__)
#include <immintrin.h>

#ifdef __AVX512F__
enum { QG_DOUBLES = 8 };
#define QG_BY_WIDTH(four, eight) eight
#else
enum { QG_DOUBLES = 4 };
#define QG_BY_WIDTH(four, eight) four
#endif

typedef double qg_doubles __attribute__((vector_size(8 * QG_DOUBLES)));
typedef int64_t qg_longs __attribute__((vector_size(8 * QG_DOUBLES)));

QG_INLINE qg_doubles qg_masked(qg_doubles values, qg_longs mask)
{
    return (qg_doubles)((qg_longs)values & mask);
}

QG_INLINE qg_doubles qg_magnitude(qg_doubles values)
{
    return (qg_doubles)((qg_longs)values & INT64_MAX);
}

QG_INLINE qg_doubles qg_larger(qg_doubles a, qg_doubles b)
{
    return QG_BY_WIDTH(_mm256_max_pd, _mm512_max_pd)(a, b);
}

QG_INLINE qg_doubles qg_fused(qg_doubles a, qg_doubles b, qg_doubles c)
{
    return QG_BY_WIDTH(_mm256_fmadd_pd, _mm512_fmadd_pd)(a, b, c);
}

QG_INLINE qg_doubles qg_widen(const void *data, qg_type type)
{
    if (type == QG_F64)
        return QG_BY_WIDTH(_mm256_loadu_pd, _mm512_loadu_pd)(data);
    if (type == QG_F32)
        return QG_BY_WIDTH(_mm256_cvtps_pd(_mm_loadu_ps(data)), _mm512_cvtps_pd(_mm256_loadu_ps(data)));
    __m128i codes = QG_BY_WIDTH(_mm_loadl_epi64, _mm_loadu_si128)(data);
    if (type == QG_FP16)
        return QG_BY_WIDTH(_mm256_cvtps_pd(_mm_cvtph_ps(codes)), _mm512_cvtps_pd(_mm256_cvtph_ps(codes)));
    return QG_BY_WIDTH(_mm256_cvtps_pd((__m128)_mm_unpacklo_epi16(_mm_setzero_si128(), codes)),
                       _mm512_cvtps_pd((__m256)_mm256_slli_epi32(_mm256_cvtepu16_epi32(codes), 16)));
}

#else

enum { QG_DOUBLES = 1 };
typedef double qg_doubles;
typedef int64_t qg_longs;

QG_INLINE double qg_masked(double value, int64_t mask)
{
    return qg_double(qg_double_bits(value) & mask);
}

QG_INLINE double qg_magnitude(double value)
{
    return fabs(value);
}

/* Written so that nvcc does not see an fmax, whose care for NaN costs five more instructions. */
QG_INLINE double qg_larger(double a, double b)
{
    return a <= b ? b : a;
}

QG_INLINE double qg_fused(double a, double b, double c)
{
    return fma(a, b, c);
}

QG_INLINE double qg_widen(const void *data, qg_type type)
{
    if (type == QG_F64)
        return *(const double *)data;
    if (type == QG_F32)
        return *(const float *)data;
    return type == QG_FP16 ? qg_from_fp16(*(const uint16_t *)data) : qg_from_bf16(*(const uint16_t *)data);
}

#endif
#endif
