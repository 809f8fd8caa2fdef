/* The random Hadamard rotation, for C and CUDA alike. Each group of `size` values along a row becomes
 * x * diag(signs) * H / sqrt(size), with H in Sylvester's order. The butterflies are float64, from the
 * shortest stride to the longest. */
#ifndef QG_QUANT_ROTATION_H
#define QG_QUANT_ROTATION_H

#include "quant/quantizer.h"

typedef struct {
    qg_random_key key;
    uint32_t size;
    double norm;
} qg_rotation;

QG_INLINE qg_rotation qg_make_rotation(const qg_format *format)
{
    qg_rotation rotation = {qg_random_key_for(format->seed, QG_ROTATION_STREAM), (uint32_t)format->rotation,
                            1 / sqrt((double)format->rotation)};
    return rotation;
}

/* The sign over sqrt(size): it multiplies a value before the butterflies, or after them on the way back. */
QG_INLINE double qg_rotation_weight(const qg_rotation *rotation, uint32_t index)
{
    return qg_random_bits(rotation->key, 0, index & (rotation->size - 1)) >> 31 ? -rotation->norm
                                                                                : rotation->norm;
}

QG_INLINE int32_t qg_is_finite_double(double value)
{
    return (qg_double_bits(value) & INT64_MAX) < INT64_C(0x7FF0000000000000);
}

/* NaN and Inf would spread to the whole group, so they count as 0. The bound keeps the sums finite. */
QG_INLINE double qg_rotation_input(double value)
{
    const int64_t bound = qg_double_bits(0x1p512);
    int64_t magnitude = qg_double_bits(value) & INT64_MAX, sign = qg_double_bits(value) & INT64_MIN;
    return qg_double(((magnitude < bound ? magnitude : bound) | sign) & -(int64_t)qg_is_finite_double(value));
}

/* To nearest, but never to Inf. */
QG_INLINE float qg_rotation_output(double value)
{
    int32_t bits = qg_bits((float)value);
    return qg_float(bits - ((bits & INT32_MAX) == QG_INFINITY_BITS));
}

/* Adding 0 keeps a negative weight from turning zeros into -0. */
QG_INLINE double qg_rotated_back(double sum, double weight)
{
    return sum * weight + 0.0;
}

#endif
