/* The chip model as attention uses it on CUDA cores: rounding values to factors, and any adder's dot products
 * of 8 rows at once. */
#ifndef QG_ATTN_GPU_FACTORS_CUH
#define QG_ATTN_GPU_FACTORS_CUH

#include "attn/gpu_element.cuh"
#include "realquant/step.h"

enum { ROWS = 8 };

/* An element times its block scale, and the exponent that the adder aligns it by. */
struct __align__(8) Factor
{
    float value;
    int32_t exponent;
};

/* One element of each row. */
struct __align__(16) RowFactors
{
    double values[ROWS];
    int32_t exponents[ROWS];
};

/* How scaled values become factors. */
struct Rounding {
    qg_held held;
    qg_encode_rule rule;
    qg_codec codec;
    uint32_t block, run; /* a thread rounds a run: one block, if the format has them */
    bool is_weights, chip_scales, grouped;
    int32_t min_exponent;
    float bias;
};

template <class Emit>
QG_DEVICE void round_run(const Rounding &rounding, const float *values, uint32_t stride, uint32_t count,
                         Emit emit)
{
    qg_group_scale scale = {1, 1};
    if (rounding.block) {
        int32_t amax = 0;
        for (uint32_t i = 0; i < count; i++)
            amax = max(amax, qg_finite_magnitude_bits(values[i * stride]));
        scale = rounding.is_weights ? qg_make_weight_block_scale(rounding.held, qg_float(amax))
                                    : qg_make_block_scale(rounding.held, rounding.rule, qg_float(amax));
    }
    int32_t of_scale = qg_stored_exponent(scale.decode, rounding.held == QG_HELD_NVFP4 ? -6 : -127);
    for (uint32_t i = 0; i < count; i++) {
        float code =
            qg_round_held(rounding.held, &rounding.codec, values[i * stride] * scale.encode) + rounding.bias;
        float value = code * scale.decode;
        int32_t exponent = !rounding.chip_scales ? qg_stored_exponent(value, rounding.min_exponent)
                           : code == 0           ? QG_NO_EXPONENT
                           : rounding.grouped    ? of_scale
                                                 : qg_stored_exponent(code, rounding.min_exponent) + of_scale;
        emit(i, Factor{value, exponent});
    }
}

QG_DEVICE void add_exactly(const RowFactors *left, const Factor *right, size_t stride, uint32_t count,
                           double (&sums)[ROWS])
{
#pragma unroll 4
    for (uint32_t k = 0; k < count; k++) {
        double value = __ldg(&right[k * stride].value);
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            sums[row] = fma(left[k].values[row], value, sums[row]);
    }
}

/* qg_step() for all the rows at once, with the terms made as they are needed. */
template <uint32_t group>
QG_DEVICE void step(const qg_adder &adder, const RowFactors *left, const Factor *right, size_t stride,
                    uint32_t count, float (&c)[ROWS])
{
    int32_t tops[ROWS];
    double units[ROWS], sums[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; row++)
        tops[row] = max(adder.floor, qg_stored_exponent(c[row], qg_accumulator_min_exponent(&adder)));
#pragma unroll 4
    for (uint32_t k = 0; k < count; k++) {
        int32_t exponent = __ldg(&right[k * stride].exponent);
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            tops[row] = max(tops[row], left[k].exponents[row] + exponent);
    }
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        units[row] = qg_power_of_two(adder.bits - tops[row]);
        sums[row] = trunc(c[row] * units[row]);
    }
#pragma unroll(group == 1 ? 4 : 1)
    for (uint32_t k = 0; k < count; k += group) {
        double terms[ROWS] = {};
        add_exactly(left + k, right + k * stride, stride, group == 1 ? 1 : min(group, count - k), terms);
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            sums[row] += trunc(terms[row] * units[row]);
    }
#pragma unroll
    for (int row = 0; row < ROWS; row++)
        c[row] = qg_step_result(&adder, sums[row] * qg_power_of_two(tops[row] - adder.bits));
}

/* Adds each row's dot product with `right` to c. Integer and exact sums always start from zero. */
QG_DEVICE void multiply(const qg_adder &adder, const RowFactors *left, const Factor *right, size_t stride,
                        uint32_t depth, float (&c)[ROWS])
{
    if (adder.kind == QG_ADDER_INTEGER || adder.kind == QG_ADDER_EXACT) {
        double sums[ROWS] = {};
        add_exactly(left, right, stride, depth, sums);
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            c[row] = (float)sums[row];
        return;
    }
    for (uint32_t first = 0; first < depth; first += adder.block) {
        uint32_t count = min(adder.block, depth - first);
        if (adder.kind == QG_ADDER_GROUPED)
            step<QG_GROUP>(adder, left + first, right + first * stride, stride, count, c);
        else
            step<1>(adder, left + first, right + first * stride, stride, count, c);
    }
}

#endif
