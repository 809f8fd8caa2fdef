/* Loops that read inputs and work out their blocks' scales. */
#include "quant/strips.h"

static const float *load(const qg_quantizer *shared, const void *restrict input, qg_type type, size_t count,
                         float *restrict buffer)
{
    if (type == QG_F32 && count == qg_padded(count))
        return input;
    if (count != qg_padded(count))
        qg_clear_strip(buffer + qg_padded(count) - QG_STRIP);
    const uint16_t *halves = input;
    if (type == QG_F32) {
        memcpy(buffer, input, count * sizeof *buffer);
    } else if (type == QG_BF16) {
        for (size_t i = 0; i < count; i++)
            buffer[i] = qg_from_bf16(halves[i]);
    } else if (type == QG_FP16) {
        for (size_t i = 0; i < count; i++)
            buffer[i] = qg_from_fp16(halves[i]);
    } else {
        const qg_quantizer quantizer = *shared;
        for (size_t i = 0; i < count; i++)
            buffer[i] = qg_narrow_input(&quantizer, ((const double *)input)[i]);
    }
    return buffer;
}

static uint16_t amax_of_halves(const uint16_t *halves, size_t count, int16_t infinity)
{
    int16_t top = 0;
    for (size_t i = 0; i < count; i++) {
        int16_t magnitude = (int16_t)(halves[i] & INT16_MAX);
        magnitude = (int16_t)(magnitude & -(magnitude < infinity));
        top = (int16_t)(magnitude > top ? magnitude : top);
    }
    return (uint16_t)top;
}

static int32_t range_amax(const void *input, qg_type type, size_t count)
{
    if (type == QG_BF16)
        return qg_bits(qg_from_bf16(amax_of_halves(input, count, 0x7F80)));
    if (type == QG_FP16)
        return qg_bits(qg_from_fp16(amax_of_halves(input, count, 0x7C00)));
    int32_t top = 0;
    if (type == QG_F32) {
        for (size_t i = 0; i < count; i++)
            top = qg_max(top, qg_finite_magnitude_bits(((const float *)input)[i]));
    } else {
        for (size_t i = 0; i < count; i++)
            top = qg_max(top, qg_finite_magnitude_bits(qg_narrow_to_odd(((const double *)input)[i])));
    }
    return top;
}

static void raise_magnitudes(const float *restrict inputs, size_t count, float *restrict magnitudes)
{
    for (size_t i = 0; i < qg_padded(count); i++)
        magnitudes[i] = qg_float(qg_max(qg_bits(magnitudes[i]), qg_finite_magnitude_bits(inputs[i])));
}

/* The blocks' arrays are worked on in whole vectors. */
QG_INLINE size_t padded_blocks(size_t blocks)
{
    return (blocks + 15) & -(size_t)16;
}

/* For blocks of 1, 2, 4 or 8. */
static void halve_to_blocks(const float *restrict inputs, size_t count, size_t block, int32_t *restrict amax)
{
    for (size_t i = 0; i < count; i++)
        amax[i] = qg_magnitude_bits(inputs[i]);
    for (; block > 1; block /= 2) {
        count /= 2;
#pragma omp simd
        for (size_t i = 0; i < count; i++)
            amax[i] = qg_max(amax[2 * i], amax[2 * i + 1]);
    }
}

/* For other blocks below 16. Each entry becomes the largest in a window that starts there, and the windows
 * double until they are a block long. */
static void slide_to_blocks(const float *restrict inputs, size_t count, size_t block, size_t blocks,
                            int32_t *restrict amax)
{
    for (size_t i = 0; i < count; i++)
        amax[i] = qg_magnitude_bits(inputs[i]);
    memset(amax + count, 0, 16 * sizeof *amax);
    for (size_t window = 1; window < block; window *= 2) {
        size_t step = qg_min_size(window, block - window);
#pragma omp simd
        for (size_t i = 0; i < count; i++)
            amax[i] = qg_max(amax[i], amax[i + step]);
    }
    for (size_t i = 1; i < blocks; i++)
        amax[i] = amax[i * block];
}

/* Fails on NaN and Inf, and on widths that do not suit vectors. */
static bool quick_block_amax(const float *restrict inputs, size_t count, size_t block, size_t blocks,
                             int32_t *restrict amax)
{
    if (block == 16)
        qg_group_amax(inputs, qg_padded(count), 16, amax);
    else if (block == 32)
        qg_group_amax(inputs, qg_padded(count), 32, amax);
    else if (block % 16 == 0 && block <= QG_RUN / 8)
        qg_group_amax(inputs, qg_padded(count), block, amax);
    else if (block <= 8 && (block & (block - 1)) == 0)
        halve_to_blocks(inputs, qg_padded(count), block, amax);
    else if (block < 16)
        slide_to_blocks(inputs, qg_padded(count), block, blocks, amax);
    else
        return false;
    if (block < 16) /* Partial results, NaN among them, must not reach the scales' spare lanes. */
        memset(amax + blocks, 0, 16 * sizeof *amax);
    int32_t top = 0;
    for (size_t i = 0; i < blocks; i++)
        top = qg_max(top, amax[i]);
    return top < QG_INFINITY_BITS;
}

static void block_amax(const float *restrict inputs, size_t count, size_t block, size_t blocks,
                       int32_t *restrict amax)
{
    if (quick_block_amax(inputs, count, block, blocks, amax))
        return;
    for (size_t i = 0; i < blocks; i++)
        amax[i] = range_amax(inputs + i * block, QG_F32, qg_min_size(block, count - i * block));
}

QG_INLINE void scales_of_type(const qg_scaling *shared, qg_scale_type type, bool inverts,
                              const int32_t *restrict amax, size_t blocks, float stretch,
                              float *restrict scales)
{
    qg_scaling scaling = *shared;
    scaling.scale_inverts_factor = inverts;
    for (size_t i = 0; i < padded_blocks(blocks); i++)
        scales[i] = qg_block_scale(&scaling, type, amax[i], stretch);
}

static void block_scales(const qg_scaling *scaling, const int32_t *amax, size_t blocks, float stretch,
                         float *scales)
{
    if (scaling->type == QG_SCALE_UE4M3)
        scales_of_type(scaling, QG_SCALE_UE4M3, false, amax, blocks, stretch, scales);
    else if (scaling->type == QG_SCALE_E8M0)
        scales_of_type(scaling, QG_SCALE_E8M0, false, amax, blocks, stretch, scales);
    else if (scaling->scale_inverts_factor)
        scales_of_type(scaling, QG_SCALE_F32, true, amax, blocks, stretch, scales);
    else
        scales_of_type(scaling, QG_SCALE_F32, false, amax, blocks, stretch, scales);
}

QG_INLINE void factors_of_form(const qg_scaling *shared, qg_factor_form form, const int32_t *restrict amax,
                               const float *restrict scales, size_t blocks, float *restrict factors)
{
    const qg_scaling scaling = *shared;
    for (size_t i = 0; i < padded_blocks(blocks); i++)
        factors[i] = qg_block_factor(&scaling, form, amax[i], scales[i]);
}

static void block_factors(const qg_scaling *scaling, const int32_t *amax, const float *scales, size_t blocks,
                          float *factors)
{
    qg_factor_form form = scaling->factor_form;
    if (form == QG_FACTOR_DIVIDE)
        factors_of_form(scaling, QG_FACTOR_DIVIDE, amax, scales, blocks, factors);
    else if (form == QG_FACTOR_DIVIDE_BY_QUOTIENT)
        factors_of_form(scaling, QG_FACTOR_DIVIDE_BY_QUOTIENT, amax, scales, blocks, factors);
    else if (form == QG_FACTOR_RECIPROCAL)
        factors_of_form(scaling, QG_FACTOR_RECIPROCAL, amax, scales, blocks, factors);
    else if (form == QG_FACTOR_APPROXIMATE)
        factors_of_form(scaling, QG_FACTOR_APPROXIMATE, amax, scales, blocks, factors);
    else if (form == QG_FACTOR_QUOTIENT)
        factors_of_form(scaling, QG_FACTOR_QUOTIENT, amax, scales, blocks, factors);
    else if (form == QG_FACTOR_QUOTIENT_IN_BF16)
        factors_of_form(scaling, QG_FACTOR_QUOTIENT_IN_BF16, amax, scales, blocks, factors);
    else
        factors_of_form(scaling, QG_FACTOR_FROM_AMAX, amax, scales, blocks, factors);
}

static void block_multipliers(qg_decoding decoding, const float *scales, size_t blocks, float *multipliers)
{
#pragma omp simd
    for (size_t i = 0; i < padded_blocks(blocks); i++)
        multipliers[i] = qg_block_multiplier(decoding, scales[i]);
}

static void store_scales(qg_scale_type type, const float *restrict scales, size_t blocks,
                         void *restrict stored)
{
    if (type == QG_SCALE_F32) {
        memcpy(stored, scales, blocks * sizeof *scales);
    } else if (type == QG_SCALE_UE4M3) {
        for (size_t i = 0; i < blocks; i++)
            qg_store_scale(stored, QG_SCALE_UE4M3, i, scales[i]);
    } else {
        for (size_t i = 0; i < blocks; i++)
            qg_store_scale(stored, QG_SCALE_E8M0, i, scales[i]);
    }
}

/* A block's last store may run into the next block, which then overwrites it. */
static void repeat(const float *restrict numbers, size_t block, size_t skipped, size_t count,
                   float *restrict repeated)
{
    qg_clear_strip(repeated + qg_padded(count) - QG_STRIP);
    if (block <= 16 && !skipped) {
        for (size_t first = 0; first < count; first += block)
            qg_fill_16(repeated + first, *numbers++);
        return;
    }
    for (size_t first = 0, end = block - skipped; first < count; first = end, end += block, numbers++)
        for (size_t i = first; i < qg_min_size(end, count); i += 16)
            qg_fill_16(repeated + i, *numbers);
}

static qg_by_element spread(const float *numbers, size_t block, size_t skipped, size_t count, float *buffer)
{
    if (block == 1)
        return (qg_by_element){numbers, 0};
    if (skipped + count <= block)
        return (qg_by_element){numbers, 31};
    if ((block | skipped) % 16) {
        repeat(numbers, block, skipped, count, buffer);
        return (qg_by_element){buffer, 0};
    }
    if ((block & (block - 1)) == 0 && !skipped)
        return (qg_by_element){numbers, (unsigned)__builtin_ctzll(block)};
    repeat(numbers, block / 16, skipped / 16, qg_divide_up(count, 16), buffer);
    return (qg_by_element){buffer, 4};
}

static void add_errors(const qg_quantizer *shared, const qg_run *run, float *restrict errors)
{
    const qg_quantizer quantizer = *shared;
    _Alignas(64) float shares[QG_RUN], quarters[QG_RUN / 4], factors[QG_STRIP], scales[QG_STRIP];
    size_t count = qg_padded(run->count);
    for (size_t first = 0; first < count; first += QG_STRIP) {
        qg_expand_strip(run->factors, true, first, factors);
        qg_expand_strip(run->multipliers, true, first, scales);
        for (size_t i = 0; i < QG_STRIP; i++)
            shares[first + i] = qg_candidate_error(&quantizer, run->inputs[first + i], scales[i], factors[i]);
    }
    for (size_t i = 0; i < count / 4; i++)
        quarters[i] = (shares[4 * i] + shares[4 * i + 1]) + (shares[4 * i + 2] + shares[4 * i + 3]);
    for (size_t i = 0; i < count / 16; i++)
        errors[i] += (quarters[4 * i] + quarters[4 * i + 1]) + (quarters[4 * i + 2] + quarters[4 * i + 3]);
}

static void draw(qg_random_key key, size_t first, size_t count, uint32_t *random)
{
    for (uint32_t i = 0, end = (uint32_t)qg_padded(count); i < end; i++)
        random[i] = qg_random_bits(key, first, i);
}

const qg_block_kernels QG_FOR_THIS_ISA(qg_block_kernels_for) = {
    load,         range_amax, raise_magnitudes, block_amax, block_scales, block_factors, block_multipliers,
    store_scales, spread,     add_errors,       draw};
