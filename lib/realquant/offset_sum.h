/* How the float kernels cut and add a term with one multiply-add.
 *
 * A step keeps its running sum s as offset + s, where the offset is 1.5 times a power of two, chosen so that
 * the last place of the whole is the adder's cut. With rounding toward minus infinity, adding a term p then
 * adds exactly the floor of p. One factor is nudged away from zero, by too little to cross a cut, so that no
 * p is whole: the floor is then p cut toward zero if p is positive, and one place less if it is negative. The
 * sum starts one place higher for each negative term.
 *
 * This header opens and closes such a step in double lanes, for one vector of float32 accumulators. */
#ifndef QG_REALQUANT_OFFSET_SUM_H
#define QG_REALQUANT_OFFSET_SUM_H

#include "realquant/lanes.h"
#include "realquant/step.h"

#include <float.h>

QG_INLINE i32s stored_exponents(f32s values, int32_t min_exponent)
{
    i32s magnitudes = (i32s)values & INT32_MAX, zero = magnitudes == 0;
    return (max_i32((magnitudes >> 23) - 127, splat_i32(min_exponent)) & ~zero) | (zero & QG_NO_EXPONENT);
}

QG_INLINE f32s without_negative_zeros(f32s values)
{
    return (f32s)((i32s)values & ((i32s)values != INT32_MIN));
}

/* `tops` are the terms' largest exponents, floor included, and `negatives` counts the nudged terms below
 * zero. Fills two vectors each of offsets and of sums. */
QG_INLINE void open_wide_step(const qg_adder *adder, const int16_t *tops, i32s negatives, const float *c,
                              f64s *offsets, f64s *sums)
{
    f32s start = *(const f32s *)c;
    i32s top = max_i32(load_i16_as_i32(tops), stored_exponents(start, qg_accumulator_min_exponent(adder)));
    i32s high_words = (i32s)((u32s)top << 20) + (((1023 + 52 - adder->bits) << 20) + (1 << 19));
    negatives -= start < 0;
    UNROLLED_FOR (int half = 0; half < 2; half++) {
        f64s raised = (f64s)zip((f32s)negatives, (f32s)high_words, half);
        offsets[half] = (f64s)((i64s)raised & -(INT64_C(1) << 32));
        sums[half] =
            multiply_add_f64(load_f32_as_f64(c + half * DOUBLE_LANES), splat_f64(1 + DBL_EPSILON), raised);
    }
}

/* Right wherever float32 is normal. */
QG_INLINE f64s cut_to_result(const qg_adder *adder, f64s sums)
{
    return (f64s)((i64s)sums & -(INT64_C(1) << (52 - adder->result_bits)));
}

/* To nearest even, on the bits, since the rounding mode is taken. Lifting a subnormal into the first normal
 * binade gives it the right last place. */
QG_INLINE f64s round_to_fp16(f64s values)
{
    enum { DROPPED = 52 - 10 };
    f64s magnitudes = (f64s)((i64s)values & INT64_MAX);
    f64s lift = (f64s)((magnitudes < 0x1p-14) & qg_double_bits(0x1p-14));
    i64s bits = (i64s)(magnitudes + lift);
    bits = (bits + ((INT64_C(1) << (DROPPED - 1)) - 1) + ((bits & (INT64_C(1) << DROPPED)) != 0) * -1) &
           -(INT64_C(1) << DROPPED);
    i64s rounded = (i64s)((f64s)bits - lift) & INT64_MAX, overflow = magnitudes >= 65520;
    rounded = (rounded & ~overflow) | (overflow & qg_double_bits(INFINITY));
    return (f64s)(rounded | ((i64s)values & INT64_MIN));
}

/* Rounding down is not cutting where float32 underflows or overflows. That is rare, and left to the plain
 * rule. */
__attribute__((noinline, cold, unused)) static void close_at_range_limits(const qg_adder *adder, f64s low,
                                                                          f64s high, float *c)
{
    for (int lane = 0; lane < DOUBLE_LANES; lane++) {
        c[lane] = qg_step_result(adder, low[lane]);
        c[DOUBLE_LANES + lane] = qg_step_result(adder, high[lane]);
    }
}

/* A zero result may have either sign. */
QG_INLINE void close_wide_step(const qg_adder *adder, const f64s *offsets, const f64s *sums, float *c)
{
    f64s kept[2];
    UNROLLED_FOR (int half = 0; half < 2; half++) {
        f64s sum = sums[half] - offsets[half];
        kept[half] = adder->fp16_result ? round_to_fp16(sum) : cut_to_result(adder, sum);
    }
    f32s result = join_floats(kept[0], kept[1]);
    *(f32s *)c = result;
    /* Both kinds of result, and a few harmless neighbours, are moved to the bottom of the int32_t range. */
    u32s doubled = (u32s)result + (u32s)result;
    i32s subnormal = (i32s)(doubled + INT32_MAX), overflowed = (i32s)result ^ (int32_t)0xFF7FFFFF;
    if (lanes_below(min_i32(subnormal, overflowed), INT32_MIN + 0x1000000))
        close_at_range_limits(adder, kept[0], kept[1], c);
}

#endif
