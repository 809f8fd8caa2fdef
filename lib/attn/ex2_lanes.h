/* qg_ex2_approx() on EX2_VECTORS vectors, for a file compiled for each instruction set. Compilers turn its
 * tables into scalar loads. */
#ifndef QG_ATTN_EX2_LANES_H
#define QG_ATTN_EX2_LANES_H

#include "attn/ex2.h"
#include "realquant/lanes.h"

#include <stdalign.h>

enum { EX2_VECTORS = 4 };

/* The parabolas, arranged to spare instructions. */
typedef struct {
    /* Less the piece's own place, so that the whole input can be added in place of its offset. */
    alignas(64) int32_t constants[QG_EX2_PIECES];
    /* Two int16_t: the quadratic term, and above it the linear one less 1. */
    int32_t slopes[QG_EX2_PIECES];
} ex2_table;

QG_INLINE void fill_ex2_table(ex2_table *table)
{
    for (int32_t piece = 0; piece < QG_EX2_PIECES; piece++) {
        int32_t slopes = qg_ex2_slopes()[piece];
        table->constants[piece] = qg_ex2_constants()[piece] - (piece << 19);
        table->slopes[piece] = ((slopes >> 10) - 32768) * 65536 + (slopes & 1023);
    }
}

#ifdef X86

/* Only the low six bits of each piece count. */
QG_INLINE i32s look_up(const int32_t table[QG_EX2_PIECES], i32s pieces)
{
#ifdef __AVX512VNNI__
    const __m512i *quarters = (const __m512i *)table, index = (__m512i)pieces;
    return (i32s)_mm512_mask_blend_epi32(_mm512_test_epi32_mask(index, _mm512_set1_epi32(32)),
                                         _mm512_permutex2var_epi32(quarters[0], index, quarters[1]),
                                         _mm512_permutex2var_epi32(quarters[2], index, quarters[3]));
#else
    return (i32s)_mm256_i32gather_epi32(table, (__m256i)(pieces & (QG_EX2_PIECES - 1)), 4);
#endif
}

/* One byte of each lane, in all four of its bytes. */
QG_INLINE i32s repeat_byte(i32s words, int32_t byte)
{
    i32s order;
    UNROLLED_FOR (int lane = 0; lane < FLOAT_LANES; lane++)
        order[lane] = (lane % 4 * 4 + byte) * 0x01010101;
    return (i32s)X86(shuffle_epi8)((x86_integers)words, (x86_integers)order);
}

/* qg_truncated_square() of the low 17 bits. Each partial product is one bit of the lower byte times the upper
 * byte with its last bits cleared, which is 64 times too large; dot products add them four at a time. */
QG_INLINE i32s truncated_squares(i32s fixed)
{
    i32s x = fixed >> 2, lower = repeat_byte(x, 0), upper = repeat_byte(x, 1), top = x & 0x7F80;
    i32s sum = (i32s)X86(madd_epi16)((x86_integers)top, (x86_integers)top) >> 9;
    sum = dot_quads(sum, lower & 0x08102040, upper & 0x787C7E7F);
    return dot_quads(sum, lower & 0x00010204, upper & 0x00406070) >> 6;
}

/* Each step is taken for all the vectors before the next: one vector's chain of steps is too long for the
 * processor to see past. */
QG_INLINE void ex2_vectors(const ex2_table *table, const float *inputs, float *powers)
{
    const f32s *x = (const f32s *)inputs;
    i32s fixed[EX2_VECTORS], squares[EX2_VECTORS], small[EX2_VECTORS];
    /* What is too negative to convert becomes INT32_MIN, which gives 0 as it should. */
    UNROLLED_FOR (int v = 0; v < EX2_VECTORS; v++)
        fixed[v] = (i32s)X86(cvttps_epi32)(X86(min_ps)(x[v], splat_f32(128)) * 0x1p23f);
    /* Less 1 if it is negative and has a fraction. */
    UNROLLED_FOR (int v = 0; v < EX2_VECTORS; v++)
        fixed[v] += (fixed[v] & -(fixed[v] & 0x7FFFFF)) >> 31;
    UNROLLED_FOR (int v = 0; v < EX2_VECTORS; v++)
        squares[v] = truncated_squares(fixed[v]);
    UNROLLED_FOR (int v = 0; v < EX2_VECTORS; v++) {
        i32s slopes = look_up(table->slopes, fixed[v] >> 17);
        small[v] = dot_pairs((slopes >> 16) * (fixed[v] & 0x1FFFF) + QG_EX2_NUDGE, slopes, squares[v]);
    }
    UNROLLED_FOR (int v = 0; v < EX2_VECTORS; v++)
        fixed[v] += qg_bits(1.0f) + ((look_up(table->constants, fixed[v] >> 17) + (small[v] >> 13)) >> 2);
    int32_t bits[EX2_VECTORS * FLOAT_LANES];
    memcpy(bits, fixed, sizeof bits);
    for (int i = 0; i < EX2_VECTORS * FLOAT_LANES; i++)
        powers[i] = qg_float(inputs[i] != inputs[i] ? INT32_MAX : bits[i] < 1 << 23 ? 0 : bits[i]);
}

#else

QG_INLINE void ex2_vectors(const ex2_table *table, const float *inputs, float *powers)
{
    (void)table;
    for (int i = 0; i < EX2_VECTORS * FLOAT_LANES; i++)
        powers[i] = qg_ex2_approx(inputs[i]);
}

#endif

#endif
