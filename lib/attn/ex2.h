/* NVIDIA's ex2.approx.ftz.f32, bit for bit, for C and CUDA alike.
 *
 * The unit takes 23 fraction bits of its input, picks one of 64 parabolas by the top six, and truncates the
 * result. The coefficients were fitted to an H100's output for all 2^23 fractions, and reproduce every one.
 */
#ifndef QG_ATTN_EX2_H
#define QG_ATTN_EX2_H

#include "core/bits.h"

/* x * x / 2^19 for 17 bits, less the partial products below that place, which the unit never forms. */
QG_INLINE int32_t qg_truncated_square(int32_t x)
{
    return ((x >> 9) * (x >> 9) >> 1) + (x >> 10 & -(x >> 8 & 1)) + (x >> 11 & -(x >> 7 & 1)) +
           (x >> 12 & -(x >> 6 & 1)) + (x >> 13 & -(x >> 5 & 1)) + (x >> 14 & -(x >> 4 & 1)) +
           (x >> 15 & -(x >> 3 & 1)) + (x >> 16 & x >> 2 & 1);
}

/* The mantissa of 2^(fraction / 2^23). */
QG_INLINE int32_t qg_ex2_mantissa(int32_t fraction)
{
    static const int32_t constant[64] = {
        3,        365386,   734750,   1108133,  1485586,  1867145,  2252860,  2642777,  3036940,  3435393,
        3838184,  4245365,  4656977,  5073072,  5493699,  5918905,  6348741,  6783258,  7222505,  7666538,
        8115404,  8569160,  9027854,  9491545,  9960285,  10434129, 10913133, 11397354, 11886846, 12381669,
        12881882, 13387539, 13898703, 14415435, 14937793, 15465837, 15999633, 16539242, 17084727, 17636150,
        18193579, 18757078, 19326714, 19902551, 20484659, 21073106, 21667961, 22269293, 22877175, 23491674,
        24112865, 24740822, 25375616, 26017322, 26666015, 27321773, 27984672, 28654788, 29332202, 30016992,
        30709240, 31409026, 32116431, 32831540};
    static const int32_t linear[64] = {
        22713, 22960, 23210, 23463, 23718, 23977, 24238, 24502, 24768, 25038, 25311, 25586, 25865,
        26147, 26431, 26719, 27010, 27304, 27602, 27902, 28206, 28513, 28824, 29138, 29455, 29776,
        30100, 30428, 30759, 31094, 31432, 31775, 32121, 32471, 32824, 33182, 33543, 33908, 34277,
        34651, 35028, 35409, 35795, 36185, 36579, 36977, 37380, 37787, 38198, 38614, 39035, 39460,
        39889, 40324, 40763, 41207, 41655, 42109, 42568, 43031, 43500, 43973, 44452, 44936};
    static const int32_t quadratic[64] = {494, 501, 506, 511, 518, 521, 527, 532, 541, 546, 551, 559, 564,
                                          568, 577, 583, 589, 596, 600, 609, 615, 622, 627, 633, 641, 647,
                                          655, 661, 670, 677, 686, 691, 699, 705, 715, 721, 730, 739, 748,
                                          753, 763, 773, 779, 787, 796, 806, 813, 822, 833, 842, 849, 858,
                                          870, 877, 887, 896, 909, 917, 925, 938, 946, 959, 969, 980};
    int32_t piece = fraction >> 17, x = fraction & 0x1FFFF;
    /* In units of 2^-15 of the last place. Whole places are added apart, so that this fits 32 bits. */
    int32_t small = (constant[piece] & 3) * 8192 + 6114 + (linear[piece] - 32768) * x +
                    quadratic[piece] * qg_truncated_square(x);
    return (constant[piece] >> 2) + x + (small >> 15);
}

/* Within 2 ulps of 2^x. Results below 2^-126 are 0. Branch-free, so that loops over it vectorize. */
QG_INLINE float qg_ex2_approx(float x)
{
#ifdef __CUDA_ARCH__
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
#else
    int32_t magnitude = qg_bits(x) & INT32_MAX;
    int32_t fixed = (int32_t)(qg_float(qg_min(magnitude, qg_bits(128.0f))) * 0x1p23f);
    /* A negative input's fraction is complemented, not negated, unless it is zero. */
    fixed = qg_select(qg_bits(x) < 0, -fixed - ((fixed & 0x7FFFFF) != 0), fixed);
    int32_t power = (fixed & ~0x7FFFFF) + qg_bits(1.0f) + qg_ex2_mantissa(fixed & 0x7FFFFF);
    return qg_float(qg_select(magnitude > QG_INFINITY_BITS, INT32_MAX, qg_select(power < 1 << 23, 0, power)));
#endif
}

#endif
