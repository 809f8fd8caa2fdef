/* Vectors of this instruction set's width, and the few operations that GCC's vector syntax cannot spell well.
 * This is the only file that differs between instruction sets: the kernels above it are written once. */
#ifndef QG_REALQUANT_LANES_H
#define QG_REALQUANT_LANES_H

#include "core/bits.h"

#include <stdbool.h>

#if defined(__AVX512VNNI__)
#include <immintrin.h>
#define X86(name) _mm512_##name
typedef __m512i x86_integers;
typedef __m256i x86_half_integers;
enum { VECTOR_BYTES = 64, VECTOR_REGISTERS = 32 };
#elif defined(__AVX2__)
#include <immintrin.h>
#define X86(name) _mm256_##name
typedef __m256i x86_integers;
typedef __m128i x86_half_integers;
enum { VECTOR_BYTES = 32, VECTOR_REGISTERS = 16 };
#else
enum { VECTOR_BYTES = 16, VECTOR_REGISTERS = 16 };
#endif

enum { FLOAT_LANES = VECTOR_BYTES / 4, DOUBLE_LANES = VECTOR_BYTES / 8 };

/* They may alias anything, and sit at any address. */
#define VECTOR(bytes) __attribute__((vector_size(bytes), may_alias, aligned(1)))
typedef int8_t i8s VECTOR(VECTOR_BYTES);
typedef int16_t i16s VECTOR(VECTOR_BYTES);
typedef int32_t i32s VECTOR(VECTOR_BYTES);
typedef uint32_t u32s VECTOR(VECTOR_BYTES);
typedef int64_t i64s VECTOR(VECTOR_BYTES);
typedef float f32s VECTOR(VECTOR_BYTES);
typedef double f64s VECTOR(VECTOR_BYTES);
typedef int16_t half_i16s VECTOR(VECTOR_BYTES / 2);
typedef int32_t half_i32s VECTOR(VECTOR_BYTES / 2);
typedef float half_f32s VECTOR(VECTOR_BYTES / 2);
typedef int8_t quarter_i8s VECTOR(VECTOR_BYTES / 4);

/* Loops over a tile's registers must be unrolled before the compiler will keep an array in them. */
#define UNROLLED_FOR _Pragma("GCC unroll 16") for

/* Stops gcc from loading a value again for each use. */
#ifdef X86
#define KEEP_IN_REGISTER(vector) __asm__("" : "+v"(vector))
#else
#define KEEP_IN_REGISTER(vector) ((void)0)
#endif

/* Compilers fold the subtraction of +0 into a broadcast. At most it could change the sign of a zero. */
QG_INLINE f32s splat_f32(float value)
{
    return value - (f32s){0};
}

QG_INLINE f64s splat_f64(double value)
{
    return value - (f64s){0};
}

QG_INLINE i32s splat_i32(int32_t value)
{
    return value + (i32s){0};
}

#ifdef X86

QG_INLINE i8s max_i8(i8s a, i8s b)
{
    return (i8s)X86(max_epi8)((x86_integers)a, (x86_integers)b);
}

QG_INLINE i16s max_i16(i16s a, i16s b)
{
    return (i16s)X86(max_epi16)((x86_integers)a, (x86_integers)b);
}

QG_INLINE i32s max_i32(i32s a, i32s b)
{
    return (i32s)X86(max_epi32)((x86_integers)a, (x86_integers)b);
}

QG_INLINE i32s min_i32(i32s a, i32s b)
{
    return (i32s)X86(min_epi32)((x86_integers)a, (x86_integers)b);
}

/* a * b + c, for callers to whom it is the same whether a * b is rounded first. */
QG_INLINE f32s multiply_add_f32(f32s a, f32s b, f32s c)
{
    return X86(fmadd_ps)(a, b, c);
}

QG_INLINE f64s multiply_add_f64(f64s a, f64s b, f64s c)
{
    return X86(fmadd_pd)(a, b, c);
}

/* The widening loads read as many values as the result has lanes. */
QG_INLINE i32s load_i8_as_i32(const int8_t *values)
{
    __m128i bytes = {0};
    memcpy(&bytes, values, FLOAT_LANES);
    return (i32s)X86(cvtepi8_epi32)(bytes);
}

QG_INLINE i32s load_i16_as_i32(const int16_t *values)
{
    return (i32s)X86(cvtepi16_epi32)((x86_half_integers) * (const half_i16s *)values);
}

QG_INLINE f64s load_i32_as_f64(const int32_t *values)
{
    return X86(cvtepi32_pd)((x86_half_integers) * (const half_i32s *)values);
}

QG_INLINE f64s load_f32_as_f64(const float *values)
{
    return X86(cvtps_pd)(*(const half_f32s *)values);
}

#else

QG_INLINE i8s max_i8(i8s a, i8s b)
{
    return (a & (a > b)) | (b & ~(a > b));
}

QG_INLINE i16s max_i16(i16s a, i16s b)
{
    return (a & (a > b)) | (b & ~(a > b));
}

QG_INLINE i32s max_i32(i32s a, i32s b)
{
    return (a & (a > b)) | (b & ~(a > b));
}

QG_INLINE i32s min_i32(i32s a, i32s b)
{
    return (b & (a > b)) | (a & ~(a > b));
}

QG_INLINE f32s multiply_add_f32(f32s a, f32s b, f32s c)
{
    return a * b + c;
}

QG_INLINE f64s multiply_add_f64(f64s a, f64s b, f64s c)
{
    return a * b + c;
}

QG_INLINE i32s load_i8_as_i32(const int8_t *values)
{
    return (i32s){values[0], values[1], values[2], values[3]};
}

QG_INLINE i32s load_i16_as_i32(const int16_t *values)
{
    return (i32s){values[0], values[1], values[2], values[3]};
}

QG_INLINE f64s load_i32_as_f64(const int32_t *values)
{
    return (f64s){values[0], values[1]};
}

QG_INLINE f64s load_f32_as_f64(const float *values)
{
    return (f64s){values[0], values[1]};
}

#endif

/* Five operations have no common spelling:
 * - lanes_below() has a bit for each lane that is under a limit;
 * - join_floats() makes one vector of floats from two of doubles, in the current rounding mode;
 * - zip() interleaves the low halves of two vectors, or the high ones;
 * - dot_pairs() adds the products of each lane's two int16_t, modulo 2^32;
 * - dot_quads() adds the products of each lane's four bytes, unsigned by signed, all under 128. */
#if defined(__AVX512VNNI__)

QG_INLINE uint32_t lanes_below(i32s values, int32_t limit)
{
    return _mm512_cmplt_epi32_mask((__m512i)values, (__m512i)splat_i32(limit));
}

QG_INLINE f32s join_floats(f64s low, f64s high)
{
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1);
}

QG_INLINE f32s zip(f32s a, f32s b, bool high)
{
    i32s order = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    return _mm512_permutex2var_ps(a, (__m512i)(order + (high ? 8 : 0)), b);
}

QG_INLINE i32s dot_pairs(i32s sum, i32s a, i32s b)
{
    return (i32s)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}

QG_INLINE i32s dot_quads(i32s sum, i32s unsigned_bytes, i32s signed_bytes)
{
    return (i32s)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)unsigned_bytes, (__m512i)signed_bytes);
}

#elif defined(X86)

QG_INLINE uint32_t lanes_below(i32s values, int32_t limit)
{
    return (uint32_t)_mm256_movemask_ps((__m256)(values < limit));
}

QG_INLINE f32s join_floats(f64s low, f64s high)
{
    return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
}

QG_INLINE f32s zip(f32s a, f32s b, bool high)
{
    __m256 first = _mm256_unpacklo_ps(a, b), second = _mm256_unpackhi_ps(a, b);
    return high ? _mm256_permute2f128_ps(first, second, 0x31) : _mm256_permute2f128_ps(first, second, 0x20);
}

QG_INLINE i32s dot_pairs(i32s sum, i32s a, i32s b)
{
    return (i32s)((u32s)sum + (u32s)_mm256_madd_epi16((__m256i)a, (__m256i)b));
}

QG_INLINE i32s dot_quads(i32s sum, i32s unsigned_bytes, i32s signed_bytes)
{
    __m256i pairs = _mm256_maddubs_epi16((__m256i)unsigned_bytes, (__m256i)signed_bytes);
    return dot_pairs(sum, (i32s)pairs, splat_i32(0x10001));
}

#else

QG_INLINE uint32_t lanes_below(i32s values, int32_t limit)
{
    i32s bits = (values < limit) & (i32s){1, 2, 4, 8};
    return (uint32_t)(bits[0] | bits[1] | bits[2] | bits[3]);
}

QG_INLINE f32s join_floats(f64s low, f64s high)
{
    return (f32s){(float)low[0], (float)low[1], (float)high[0], (float)high[1]};
}

QG_INLINE f32s zip(f32s a, f32s b, bool high)
{
    return high ? (f32s){a[2], b[2], a[3], b[3]} : (f32s){a[0], b[0], a[1], b[1]};
}

/* Bits [shift, shift + width) of each lane, with their sign. */
QG_INLINE i32s signed_field(i32s words, int shift, int width)
{
    return (i32s)((u32s)words << (32 - width - shift)) >> (32 - width);
}

QG_INLINE i32s dot_fields(i32s sum, i32s a, i32s b, int width)
{
    UNROLLED_FOR (int shift = 0; shift < 32; shift += width)
        sum = (i32s)((u32s)sum + (u32s)(signed_field(a, shift, width) * signed_field(b, shift, width)));
    return sum;
}

QG_INLINE i32s dot_pairs(i32s sum, i32s a, i32s b)
{
    return dot_fields(sum, a, b, 16);
}

QG_INLINE i32s dot_quads(i32s sum, i32s unsigned_bytes, i32s signed_bytes)
{
    return dot_fields(sum, unsigned_bytes, signed_bytes, 8);
}

#endif

QG_INLINE i32s count_bits(u32s words)
{
#ifdef X86
    /* The bits in each nibble, once for each 16 bytes. */
    static const int8_t counts[4][16] = {{0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4},
                                         {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4},
                                         {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4},
                                         {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4}};
    i8s table = *(const i8s *)counts;
    i8s low = (i8s)X86(shuffle_epi8)((x86_integers)table, (x86_integers)(words & 0x0F0F0F0F));
    i8s high = (i8s)X86(shuffle_epi8)((x86_integers)table, (x86_integers)(words >> 4 & 0x0F0F0F0F));
    return dot_quads((i32s){0}, (i32s)(low + high), splat_i32(0x01010101));
#else
    words -= words >> 1 & 0x55555555;
    words = (words & 0x33333333) + (words >> 2 & 0x33333333);
    return (i32s)(((words + (words >> 4)) & 0x0F0F0F0F) * 0x01010101 >> 24);
#endif
}

#endif
