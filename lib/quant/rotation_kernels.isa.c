/* Loops that rotate whole groups. */
#include "core/tensor.h"
#include "quant/rotation.h"
#include "quant/strips.h"

#if defined(__AVX512F__)
enum { LANES = 8 };
#define MULTIPLY_ADD _mm512_fmadd_pd
#elif defined(__AVX2__)
enum { LANES = 4 };
#define MULTIPLY_ADD _mm256_fmadd_pd
#else
enum { LANES = 2 };
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

typedef double doubles __attribute__((vector_size(LANES * sizeof(double)), aligned(8), may_alias));

/* A product with 1 or -1 is exact, so each lane gets its sum or its difference. */
QG_INLINE doubles butterflies_in_vector(doubles values, size_t stride)
{
    static const double signs[][8] = {
        {1, -1, 1, -1, 1, -1, 1, -1}, {1, 1, -1, -1, 1, 1, -1, -1}, {1, 1, 1, 1, -1, -1, -1, -1}};
    doubles partners;
#pragma GCC unroll 8
    for (size_t i = 0; i < LANES; i++)
        partners[i] = values[i ^ stride];
    return MULTIPLY_ADD(values, *(const doubles *)signs[stride / 2], partners);
}

/* The strides between `count` vectors that lie `step` apart, after those within each if `size` is not 0. */
QG_INLINE void butterflies_in_registers(doubles *vectors, size_t count, size_t step, size_t size)
{
    doubles held[8];
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++) {
        held[i] = vectors[i * step];
#pragma GCC unroll 3
        for (size_t stride = 1; stride < LANES; stride *= 2)
            if (stride < size)
                held[i] = butterflies_in_vector(held[i], stride);
    }
#pragma GCC unroll 3
    for (size_t stride = 1; stride < count; stride *= 2) {
#pragma GCC unroll 8
        for (size_t i = 0; i < count; i++) {
            if (i & stride)
                continue;
            doubles sum = held[i] + held[i + stride];
            held[i + stride] = held[i] - held[i + stride];
            held[i] = sum;
        }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++)
        vectors[i * step] = held[i];
}

QG_INLINE void butterfly_pass(doubles *vectors, size_t total, size_t count, size_t step, size_t size)
{
    for (size_t first = 0; first < total; first += count * step)
        for (size_t i = first; i < first + step; i++)
            butterflies_in_registers(vectors + i, count, step, size);
}

/* As many strides as fit the registers in each pass over memory. */
QG_INLINE void widest_pass(doubles *vectors, size_t total, size_t left, size_t step, size_t size)
{
    if (left >= 8)
        butterfly_pass(vectors, total, 8, step, size);
    else if (left == 4)
        butterfly_pass(vectors, total, 4, step, size);
    else
        butterfly_pass(vectors, total, 2, step, size);
}

static void butterflies(double *values, size_t count, size_t size)
{
    size_t total = qg_padded(count) / LANES, in_group = size / LANES;
    if (count != qg_padded(count))
        memset(values + count, 0, (qg_padded(count) - count) * sizeof *values);
    if (size <= LANES)
        butterfly_pass((doubles *)values, total, 1, 1, size);
    else
        widest_pass((doubles *)values, total, in_group, 1, LANES);
    for (size_t step = 8; step < in_group; step *= 8)
        widest_pass((doubles *)values, total, in_group / step, step, 0);
}

static void weigh(const qg_tensor *input, size_t first, size_t count, const double *restrict weights,
                  double *restrict values)
{
    if (input->type == QG_BF16) {
        const uint16_t *halves = (const uint16_t *)input->data + first;
        for (size_t i = 0; i < count; i++)
            values[i] = qg_from_bf16(halves[i]) * weights[i];
    } else if (input->type == QG_F32) {
        const float *floats = (const float *)input->data + first;
        for (size_t i = 0; i < count; i++)
            values[i] = floats[i] * weights[i];
    } else {
        qg_load_doubles(input, first, count, values);
        for (size_t i = 0; i < count; i++)
            values[i] *= weights[i];
    }
}

/* Any input that needs a guard leaves an output that is not finite, so the first try has none. */
static bool rotate(const qg_tensor *input, size_t first, size_t count, size_t size, const double *weights,
                   double *restrict scratch, float *restrict rotated)
{
    weigh(input, first, count, weights, scratch);
    butterflies(scratch, count, size);
    int32_t top = 0;
    for (size_t i = 0; i < count; i++) {
        rotated[i] = (float)scratch[i];
        top = qg_max(top, qg_magnitude_bits(rotated[i]));
    }
    if (top < QG_INFINITY_BITS)
        return true;
    qg_load_doubles(input, first, count, scratch);
    for (size_t i = 0; i < count; i++)
        scratch[i] = qg_rotation_input(scratch[i]) * weights[i];
    butterflies(scratch, count, size);
    for (size_t i = 0; i < count; i++)
        rotated[i] = qg_rotation_output(scratch[i]);
    return false;
}

static void rotate_back(double *restrict values, size_t count, size_t size, const double *restrict weights)
{
    butterflies(values, count, size);
    for (size_t i = 0; i < count; i++)
        values[i] = qg_rotated_back(values[i], weights[i]);
}

const qg_rotation_kernels QG_FOR_THIS_ISA(qg_rotation_kernels_for) = {rotate, rotate_back};
