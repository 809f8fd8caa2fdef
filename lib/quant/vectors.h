/* The few steps that need shuffles or special instructions, for a file compiled for each instruction set. */
#ifndef QG_QUANT_VECTORS_H
#define QG_QUANT_VECTORS_H

#include "quant/kernels.h"

#ifdef __AVX2__
#include <immintrin.h>

#ifdef __AVX512F__
typedef __m512i qg_vector;
#define QG_SIMD(name) _mm512_##name
#define QG_SIMD_WHOLE(name) _mm512_##name##_si512
#else
typedef __m256i qg_vector;
#define QG_SIMD(name) _mm256_##name
#define QG_SIMD_WHOLE(name) _mm256_##name##_si256
#endif

enum { QG_LANES = sizeof(qg_vector) / 4 };

QG_INLINE qg_vector qg_load_vector(const void *from)
{
    return QG_SIMD_WHOLE(loadu)((const qg_vector *)from);
}

/* The largest magnitudes, lane by lane, of the part of a group that lies before `count`. */
QG_INLINE qg_vector qg_lane_amax(const float *inputs, size_t first, size_t group, size_t count)
{
    const qg_vector mask = QG_SIMD(set1_epi32)(INT32_MAX);
    if (first >= count)
        return QG_SIMD_WHOLE(setzero)();
    qg_vector top = QG_SIMD_WHOLE(and)(qg_load_vector(inputs + first), mask);
    for (size_t i = QG_LANES; i < group && first + i < count; i += QG_LANES)
        top = QG_SIMD(max_epi32)(top, QG_SIMD_WHOLE(and)(qg_load_vector(inputs + first + i), mask));
    return top;
}

/* Each 128 bits of the result hold that part's maximum for each of four groups. */
QG_INLINE qg_vector qg_amax_of_four(const float *inputs, size_t first, size_t group, size_t count)
{
    qg_vector a = qg_lane_amax(inputs, first, group, count),
              b = qg_lane_amax(inputs, first + group, group, count);
    qg_vector c = qg_lane_amax(inputs, first + 2 * group, group, count),
              d = qg_lane_amax(inputs, first + 3 * group, group, count);
    qg_vector ab = QG_SIMD(max_epi32)(QG_SIMD(unpacklo_epi32)(a, b), QG_SIMD(unpackhi_epi32)(a, b));
    qg_vector cd = QG_SIMD(max_epi32)(QG_SIMD(unpacklo_epi32)(c, d), QG_SIMD(unpackhi_epi32)(c, d));
    return QG_SIMD(max_epi32)(QG_SIMD(unpacklo_epi64)(ab, cd), QG_SIMD(unpackhi_epi64)(ab, cd));
}

/* The maxima of neighbouring 128-bit parts, first of `a` and then of `b`. */
QG_INLINE qg_vector qg_fold_parts(qg_vector a, qg_vector b)
{
#ifdef __AVX512F__
    return _mm512_max_epi32(_mm512_shuffle_i32x4(a, b, 0x88), _mm512_shuffle_i32x4(a, b, 0xDD));
#else
    return _mm256_max_epi32(_mm256_permute2x128_si256(a, b, 0x20), _mm256_permute2x128_si256(a, b, 0x31));
#endif
}

QG_INLINE void qg_amax_of_vector(const float *inputs, size_t count, size_t group, int32_t *amax)
{
    qg_vector top = qg_fold_parts(qg_amax_of_four(inputs, 0, group, count),
                                  qg_amax_of_four(inputs, 4 * group, group, count));
#ifdef __AVX512F__
    top = qg_fold_parts(top, qg_fold_parts(qg_amax_of_four(inputs, 8 * group, group, count),
                                           qg_amax_of_four(inputs, 12 * group, group, count)));
#endif
    QG_SIMD_WHOLE(storeu)((qg_vector *)amax, top);
}

/* The largest magnitude of each group, NaN and Inf included. `count` and `group` are multiples of 16; up to
 * 15 further results are written. */
QG_INLINE void qg_group_amax(const float *inputs, size_t count, size_t group, int32_t *amax)
{
    size_t first = 0;
    for (; first + QG_LANES * group <= count; first += QG_LANES * group, amax += QG_LANES)
        qg_amax_of_vector(inputs + first, SIZE_MAX, group, amax);
    if (first < count)
        qg_amax_of_vector(inputs + first, count - first, group, amax);
}

/* The low bytes of four vectors of numbers from 0 to 255, in order. */
QG_INLINE qg_vector qg_low_bytes(const int32_t *codes)
{
    qg_vector low = QG_SIMD(packus_epi32)(qg_load_vector(codes), qg_load_vector(codes + QG_LANES));
    qg_vector high =
        QG_SIMD(packus_epi32)(qg_load_vector(codes + 2 * QG_LANES), qg_load_vector(codes + 3 * QG_LANES));
    qg_vector bytes = QG_SIMD(packus_epi16)(low, high);
#ifdef __AVX512F__
    return _mm512_permutexvar_epi32(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15),
                                    bytes);
#else
    return _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
#endif
}

/* These two take a strip of codes. */
QG_INLINE void qg_narrow_to_bytes(const int32_t *codes, uint8_t *bytes)
{
    for (size_t i = 0; i < QG_STRIP; i += sizeof(qg_vector))
        QG_SIMD_WHOLE(storeu)((qg_vector *)(bytes + i), qg_low_bytes(codes + i));
}

QG_INLINE void qg_narrow_to_nibbles(const int32_t *codes, uint8_t *bytes)
{
    const qg_vector one_and_sixteen = QG_SIMD(set1_epi16)(0x1001);
    qg_vector pairs = QG_SIMD(maddubs_epi16)(qg_low_bytes(codes), one_and_sixteen);
#ifdef __AVX512F__
    _mm256_storeu_si256((__m256i *)bytes, _mm512_cvtepi16_epi8(pairs));
#else
    qg_vector later = _mm256_maddubs_epi16(qg_low_bytes(codes + 32), one_and_sixteen);
    _mm256_storeu_si256((__m256i *)bytes, _mm256_permute4x64_epi64(_mm256_packus_epi16(pairs, later), 0xD8));
#endif
}

/* A strip of codes, in the low halves of bytes whose high halves hold anything. */
QG_INLINE void qg_widen_nibbles(const uint8_t *pairs, uint8_t *bytes)
{
    for (size_t i = 0; i < QG_STRIP; i += sizeof(qg_vector)) {
#ifdef __AVX512F__
        qg_vector wide = _mm512_cvtepu8_epi16(_mm256_loadu_si256((const __m256i *)pairs));
#else
        qg_vector wide = _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)(pairs + i / 2)));
#endif
        QG_SIMD_WHOLE(storeu)
        ((qg_vector *)(bytes + i), QG_SIMD_WHOLE(or)(wide, QG_SIMD(slli_epi16)(wide, 4)));
    }
}

/* A strip, rounded as by qg_to_fp16(). */
QG_INLINE void qg_narrow_to_fp16(const float *values, uint16_t *halves)
{
    for (size_t i = 0; i < QG_STRIP; i += 8)
        _mm_storeu_si128((__m128i *)(halves + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(values + i), _MM_FROUND_TO_NEAREST_INT));
}

/* `bytes` is a multiple of 64. A streaming store saves reading the line that it replaces. */
QG_INLINE void qg_write_lines(void *to, const void *from, size_t bytes, bool streaming)
{
    if (streaming && (uintptr_t)to % sizeof(qg_vector) == 0) {
#pragma GCC unroll 8
        for (size_t i = 0; i < bytes / sizeof(qg_vector); i++)
            QG_SIMD_WHOLE(stream)((qg_vector *)to + i, qg_load_vector((const qg_vector *)from + i));
    } else {
#pragma GCC unroll 8
        for (size_t i = 0; i < bytes / sizeof(qg_vector); i++)
            QG_SIMD_WHOLE(storeu)((qg_vector *)to + i, qg_load_vector((const qg_vector *)from + i));
    }
}

QG_INLINE void qg_fence_streaming(void)
{
    _mm_sfence();
}

#else

QG_INLINE void qg_group_amax(const float *inputs, size_t count, size_t group, int32_t *amax)
{
    for (size_t first = 0; first < count; first += group) {
        int32_t top = 0;
        for (size_t i = first; i < qg_min_size(first + group, count); i++)
            top = qg_max(top, qg_magnitude_bits(inputs[i]));
        *amax++ = top;
    }
}

QG_INLINE void qg_narrow_to_bytes(const int32_t *codes, uint8_t *bytes)
{
    for (size_t i = 0; i < QG_STRIP; i++)
        bytes[i] = (uint8_t)codes[i];
}

QG_INLINE void qg_narrow_to_nibbles(const int32_t *codes, uint8_t *bytes)
{
    for (size_t i = 0; i < QG_STRIP / 2; i++)
        bytes[i] = (uint8_t)(codes[2 * i] | codes[2 * i + 1] << 4);
}

QG_INLINE void qg_widen_nibbles(const uint8_t *pairs, uint8_t *bytes)
{
    qg_unpack_nibbles(pairs, 1, QG_STRIP, bytes);
}

QG_INLINE void qg_narrow_to_fp16(const float *values, uint16_t *halves)
{
    for (size_t i = 0; i < QG_STRIP; i++)
        halves[i] = qg_to_fp16(values[i]);
}

QG_INLINE void qg_write_lines(void *to, const void *from, size_t bytes, bool streaming)
{
    (void)streaming;
    memcpy(to, from, bytes);
}

QG_INLINE void qg_fence_streaming(void)
{
}

#endif
#endif
