/* One step of a float adder, written plainly, for C and CUDA. The tuned kernels must have these bits. */
#ifndef QG_REALQUANT_STEP_H
#define QG_REALQUANT_STEP_H

#include "core/half.h"
#include "realquant/adder.h"

#include <math.h>

enum {
    QG_GROUP = 16,            /* products in one term of the grouped adder */
    QG_MAX_STEP_TERMS = 32,   /* the longest aligned step */
    QG_NO_EXPONENT = -0x2000, /* a zero's: two of them still fit int16_t, and one never raises a step's */
};

/* The exponent as it is stored: a subnormal has the format's least. */
QG_INLINE int32_t qg_stored_exponent(float value, int32_t min_exponent)
{
    int32_t magnitude = qg_bits(value) & INT32_MAX;
    return qg_select(magnitude != 0, qg_max((magnitude >> 23) - 127, min_exponent), QG_NO_EXPONENT);
}

QG_INLINE int32_t qg_accumulator_min_exponent(const qg_adder *adder)
{
    return adder->fp16_result ? -14 : -126;
}

/* For exponents from -1022 to 1023. */
QG_INLINE double qg_power_of_two(int32_t exponent)
{
    return qg_double((int64_t)(exponent + 1023) << 52);
}

/* Toward zero, to a multiple of 2^exponent. */
QG_INLINE double qg_cut(double value, int32_t exponent)
{
    return trunc(value * qg_power_of_two(-exponent)) * qg_power_of_two(exponent);
}

/* A step's exact sum as the accumulator keeps it. Zero is always +0. Without fp16_result every operation is
 * exact, so the rounding mode does not matter. */
QG_INLINE float qg_step_result(const qg_adder *adder, double sum)
{
    float result;
    if (adder->fp16_result) {
        result = qg_from_fp16(qg_to_fp16(qg_narrow_to_odd(sum)));
    } else if (fabs(sum) >= 0x1p128) {
        result = sum > 0 ? INFINITY : -INFINITY;
    } else {
        int32_t exponent = (int32_t)(qg_double_bits(sum) >> 52 & 0x7FF) - 1023;
        result = (float)qg_cut(sum, qg_min(qg_max(exponent, -126), 127) - adder->result_bits);
    }
    return result == 0 ? 0.0f : result;
}

/* Adds `count` exact terms to c. A product's exponent is the sum of its factors' and scales' stored
 * exponents; a group's is the sum of its scales', or QG_NO_EXPONENT if all its products are zero. NaN and Inf
 * follow IEEE. */
QG_INLINE float qg_step(const qg_adder *adder, const double *terms, const int32_t *exponents, int32_t count,
                        float c)
{
    int32_t top = qg_max(adder->floor, qg_stored_exponent(c, qg_accumulator_min_exponent(adder)));
    for (int32_t i = 0; i < count; i++)
        top = qg_max(top, exponents[i]);
    double sum = qg_cut(c, top - adder->bits);
    for (int32_t i = 0; i < count; i++)
        sum += qg_cut(terms[i], top - adder->bits);
    return qg_step_result(adder, sum);
}

#endif
