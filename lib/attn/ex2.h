/* NVIDIA's ex2.approx.ftz.f32, bit for bit, for C and CUDA alike.
 *
 * The unit takes 23 fraction bits of its input, picks one of 64 parabolas by the top six, and truncates the
 * result. The coefficients were fitted to an H100's output for all 2^23 fractions, and reproduce every one.
 */
#ifndef QG_ATTN_EX2_H
#define QG_ATTN_EX2_H

#include "core/bits.h"

#include <math.h>

/* x * x / 2^19 for 17 bits, less the partial products below that place, which the unit never forms. */
QG_INLINE int32_t qg_truncated_square(int32_t x)
{
    return ((x >> 9) * (x >> 9) >> 1) + (x >> 10 & -(x >> 8 & 1)) + (x >> 11 & -(x >> 7 & 1)) +
           (x >> 12 & -(x >> 6 & 1)) + (x >> 13 & -(x >> 5 & 1)) + (x >> 14 & -(x >> 4 & 1)) +
           (x >> 15 & -(x >> 3 & 1)) + (x >> 16 & x >> 2 & 1);
}

enum { QG_EX2_PIECES = 64, QG_EX2_NUDGE = 6114 };

/* Each parabola's constant term. */
QG_INLINE const int32_t *qg_ex2_constants(void)
{
    static const int32_t constants[QG_EX2_PIECES] = {
        3,        365386,   734750,   1108133,  1485586,  1867145,  2252860,  2642777,  3036940,  3435393,
        3838184,  4245365,  4656977,  5073072,  5493699,  5918905,  6348741,  6783258,  7222505,  7666538,
        8115404,  8569160,  9027854,  9491545,  9960285,  10434129, 10913133, 11397354, 11886846, 12381669,
        12881882, 13387539, 13898703, 14415435, 14937793, 15465837, 15999633, 16539242, 17084727, 17636150,
        18193579, 18757078, 19326714, 19902551, 20484659, 21073106, 21667961, 22269293, 22877175, 23491674,
        24112865, 24740822, 25375616, 26017322, 26666015, 27321773, 27984672, 28654788, 29332202, 30016992,
        30709240, 31409026, 32116431, 32831540};
    return constants;
}

/* Its linear term times 1024, plus its quadratic one. */
QG_INLINE const int32_t *qg_ex2_slopes(void)
{
    static const int32_t slopes[QG_EX2_PIECES] = {
        23258606, 23511541, 23767546, 24026623, 24287750, 24552969, 24820239, 25090580, 25362973, 25639458,
        25919015, 26200623, 26486324, 26775096, 27065921, 27360839, 27658829, 27959892, 28265048, 28572257,
        28883559, 29197934, 29516403, 29837945, 30162561, 30491271, 30823055, 31158933, 31497886, 31840933,
        32187054, 32538291, 32892603, 33251009, 33612491, 33979089, 34348762, 34722531, 35100396, 35483377,
        35869435, 36259589, 36654859, 37054227, 37457692, 37865254, 38277933, 38694710, 39115585, 39541578,
        39972689, 40407898, 40847206, 41292653, 41742199, 42196864, 42655629, 43120533, 43590557, 44064682,
        44544946, 45029311, 45519817, 46015444};
    return slopes;
}

/* The input with 23 fraction bits. A negative one's fraction is complemented, not negated, unless it is zero.
 */
QG_INLINE int32_t qg_ex2_fixed(float x)
{
    int32_t fixed = (int32_t)(qg_float(qg_min(qg_bits(x) & INT32_MAX, qg_bits(128.0f))) * 0x1p23f);
    return qg_select(qg_bits(x) < 0, -fixed - ((fixed & 0x7FFFFF) != 0), fixed);
}

/* Within 2 ulps of 2^x. Results below 2^-126 are 0. */
QG_INLINE float qg_ex2_approx(float x)
{
#ifdef __CUDA_ARCH__
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
#else
    int32_t fixed = qg_ex2_fixed(x), piece = fixed >> 17 & (QG_EX2_PIECES - 1), offset = fixed & 0x1FFFF;
    int32_t constant = qg_ex2_constants()[piece], slopes = qg_ex2_slopes()[piece];
    /* In units of 2^-15 of the last place. Whole places are added apart, so that this fits 32 bits. */
    int32_t small = (constant & 3) * 8192 + QG_EX2_NUDGE + ((slopes >> 10) - 32768) * offset +
                    (slopes & 1023) * qg_truncated_square(offset);
    int32_t power = (fixed & ~0x7FFFFF) + qg_bits(1.0f) + (constant >> 2) + offset + (small >> 15);
    return qg_float(qg_select(x != x, INT32_MAX, qg_select(power < 1 << 23, 0, power)));
#endif
}

/* FlashAttention-4's cubic, which spares the unit: within 9e-5 of 2^x, and 0 below -126. */
QG_INLINE float qg_ex2_cubic(float x)
{
    const float shifter = 0x1.8p23f;
    float limited = qg_float(qg_min(qg_bits(x) & INT32_MAX, qg_bits(127.0f)) | (qg_bits(x) & INT32_MIN));
    float nearest = limited + shifter - shifter;
    float whole = nearest - qg_float(qg_select(nearest > limited, qg_bits(1.0f), 0)), f = limited - whole;
    float p = fmaf(fmaf(fmaf(qg_float(0x3D9DF09D), f, qg_float(0x3E6906A4)), f, qg_float(0x3F31F519)), f, 1);
    uint32_t power = ((uint32_t)qg_bits(whole + shifter) + 127) << 23;
    return p * qg_float(qg_select(x != x, INT32_MAX, (int32_t)power));
}

#endif
