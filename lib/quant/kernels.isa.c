/* Loops over the shared element arithmetic. Each copies the quantizer, so that its constants stay in
 * registers, and takes what changes the loop's body as a constant. */
#include "quant/kernels.h"

#include "quant/vectors.h"

QG_INLINE size_t padded(size_t count)
{
    return (count + QG_STRIP - 1) & -(size_t)QG_STRIP;
}

static const float *load(const qg_quantizer *shared, const void *restrict input, qg_type type, size_t count,
                         float *restrict buffer)
{
    if (type == QG_F32 && count == padded(count))
        return input;
    if (count != padded(count))
        memset(buffer + padded(count) - QG_STRIP, 0, QG_STRIP * sizeof *buffer);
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

static int32_t amax(const void *input, qg_type type, size_t count)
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
    for (size_t i = 0; i < padded(count); i++)
        magnitudes[i] = qg_float(qg_max(qg_bits(magnitudes[i]), qg_finite_magnitude_bits(inputs[i])));
}

static void block_amax(const float *restrict inputs, size_t count, size_t block, int32_t *restrict result)
{
    if (block % 16 || block > QG_RUN / 8) {
        for (size_t first = 0; first < count; first += block)
            *result++ = amax(inputs + first, QG_F32, qg_min_size(block, count - first));
        return;
    }
    if (block == 16)
        qg_group_amax(inputs, padded(count), 16, result);
    else if (block == 32)
        qg_group_amax(inputs, padded(count), 32, result);
    else
        qg_group_amax(inputs, padded(count), block, result);
}

QG_INLINE void scales_of_type(const qg_scaling *scaling, qg_scale_type type,
                              const int32_t *restrict magnitudes, size_t blocks, float stretch,
                              float *restrict scales)
{
    for (size_t i = 0; i < blocks; i++)
        scales[i] = qg_block_scale(scaling, type, magnitudes[i], stretch);
}

QG_INLINE void factors_of_form(const qg_scaling *scaling, qg_factor_form form,
                               const int32_t *restrict magnitudes, const float *restrict scales,
                               size_t blocks, float *restrict factors)
{
#pragma omp simd
    for (size_t i = 0; i < blocks; i++)
        factors[i] = qg_block_factor(scaling, form, magnitudes[i], scales[i]);
}

static void block_scales(const qg_scaling *shared, const int32_t *magnitudes, size_t blocks, float stretch,
                         float *scales, float *factors)
{
    const qg_scaling scaling = *shared;
    blocks = (blocks + 15) & -(size_t)16;
#pragma GCC unroll 4
    for (qg_scale_type type = QG_SCALE_F32; type <= QG_SCALE_E8M0; type++)
        if (type == shared->type)
            scales_of_type(&scaling, type, magnitudes, blocks, stretch, scales);
#pragma GCC unroll 8
    for (qg_factor_form form = 0; form <= QG_FACTOR_FROM_AMAX; form++)
        if (form == shared->factor_form)
            factors_of_form(&scaling, form, magnitudes, scales, blocks, factors);
}

static void block_multipliers(qg_decoding decoding, const float *scales, size_t blocks, float *multipliers)
{
#pragma omp simd
    for (size_t i = 0; i < ((blocks + 15) & -(size_t)16); i++)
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

QG_INLINE void fill_16(float *numbers, float number)
{
#pragma omp simd
    for (size_t i = 0; i < 16; i++)
        numbers[i] = number;
}

/* A block's last store may run into the next block, which then overwrites it. */
static void spread(const float *restrict numbers, size_t block, size_t skipped, size_t count,
                   float *restrict repeated)
{
    memset(repeated + padded(count) - QG_STRIP, 0, QG_STRIP * sizeof *repeated);
    if (block <= 16 && !skipped) {
        for (size_t first = 0; first < count; first += block)
            fill_16(repeated + first, *numbers++);
    } else if (block == 32 && !skipped) {
        for (size_t first = 0; first < count; first += 32) {
            fill_16(repeated + first, *numbers);
            fill_16(repeated + first + 16, *numbers++);
        }
    } else {
        for (size_t first = 0, end = block - skipped; first < count; first = end, end += block, numbers++)
            for (size_t i = first; i < qg_min_size(end, count); i += 16)
                fill_16(repeated + i, *numbers);
    }
}

static void add_errors(const qg_quantizer *shared, const qg_run *run, float *restrict errors)
{
    const qg_quantizer quantizer = *shared;
    const float *restrict inputs = run->inputs, *restrict factors = run->factors,
                          *restrict scales = run->multipliers;
    _Alignas(64) float shares[QG_RUN], quarters[QG_RUN / 4];
    size_t count = padded(run->count);
    for (size_t i = 0; i < count; i++)
        shares[i] = qg_candidate_error(&quantizer, inputs[i], scales[i], factors[i]);
    for (size_t i = 0; i < count / 4; i++)
        quarters[i] = (shares[4 * i] + shares[4 * i + 1]) + (shares[4 * i + 2] + shares[4 * i + 3]);
    for (size_t i = 0; i < count / 16; i++)
        errors[i] += (quarters[4 * i] + quarters[4 * i + 1]) + (quarters[4 * i + 2] + quarters[4 * i + 3]);
}

/* Spread through the arithmetic, so that memory and the vector units are busy together. */
QG_INLINE void prefetch_strip(const qg_run *run, size_t first)
{
    const char *start = run->ahead + first * run->ahead_size;
    for (size_t line = 0; line < 4; line++)
        __builtin_prefetch(start + line * 16 * run->ahead_size, 0, 2);
}

typedef struct {
    qg_method method;
    bool divides, stochastic;
} loop_kind;

QG_INLINE uint32_t random_at(const qg_quantizer *quantizer, loop_kind kind, size_t index, size_t step)
{
    return kind.stochastic ? qg_random_bits(quantizer->key, index, (uint32_t)step) : 0;
}

QG_INLINE void strip_of_codes(const qg_quantizer *quantizer, loop_kind kind, const qg_run *run, size_t first,
                              int32_t *restrict codes)
{
    const float *restrict inputs = run->inputs + first, *restrict factors = run->factors + first;
    for (uint32_t i = 0; i < QG_STRIP; i++)
        codes[i] = qg_quantize_to_code(quantizer, kind.method, inputs[i],
                                       qg_apply_factor(kind.divides, inputs[i], factors[i]),
                                       random_at(quantizer, kind, run->index + first, i));
}

QG_INLINE void strip_of_elements(const qg_quantizer *quantizer, loop_kind kind, const qg_run *run,
                                 size_t first, float *restrict elements)
{
    const float *restrict inputs = run->inputs + first, *restrict factors = run->factors + first;
    for (uint32_t i = 0; i < QG_STRIP; i++)
        elements[i] = qg_quantize_to_element(quantizer, kind.method, inputs[i],
                                             qg_apply_factor(kind.divides, inputs[i], factors[i]),
                                             random_at(quantizer, kind, run->index + first, i));
}

QG_INLINE void pack_strip(const int32_t *restrict codes, size_t storage_bits, void *restrict packed)
{
    if (storage_bits == 4) {
        qg_narrow_to_nibbles(codes, packed);
    } else if (storage_bits == 8) {
        qg_narrow_to_bytes(codes, packed);
    } else if (storage_bits == 16) {
        for (size_t i = 0; i < QG_STRIP; i++)
            ((uint16_t *)packed)[i] = (uint16_t)codes[i];
    } else {
        memcpy(packed, codes, QG_STRIP * sizeof *codes);
    }
}

QG_INLINE void write_codes(const qg_quantizer *quantizer, loop_kind kind, const qg_run *run, uint8_t *packed)
{
    size_t bits = (size_t)quantizer->grid.storage_bits, whole = run->count & -(size_t)QG_STRIP;
    _Alignas(64) int32_t codes[QG_STRIP];
    _Alignas(64) uint8_t tail[sizeof codes];
    for (size_t first = 0; first < run->count; first += QG_STRIP) {
        prefetch_strip(run, first);
        strip_of_codes(quantizer, kind, run, first, codes);
        pack_strip(codes, bits, first < whole ? packed + first * bits / 8 : tail);
    }
    size_t tail_bits = (run->count - whole) * bits;
    if (tail_bits)
        memcpy(packed + whole * bits / 8, tail, qg_divide_up(tail_bits, 8));
    if (tail_bits % 8)
        packed[run->count / 2] &= 0xF;
}

/* For the types other than float32, whose loops are too long to gain from being inlined. */
static void convert_strip(const float *restrict elements, const float *restrict multipliers, qg_type type,
                          float last, void *restrict values)
{
    if (type == QG_F64) {
        for (size_t i = 0; i < QG_STRIP; i++)
            ((double *)values)[i] = (double)elements[i] * multipliers[i] * last;
    } else if (type == QG_BF16) {
        for (size_t i = 0; i < QG_STRIP; i++)
            ((uint16_t *)values)[i] = qg_to_bf16(qg_value_to_odd(elements[i], multipliers[i], last));
    } else {
        for (size_t i = 0; i < QG_STRIP; i++)
            ((uint16_t *)values)[i] = qg_to_fp16(qg_value_to_odd(elements[i], multipliers[i], last));
    }
}

QG_INLINE void store_strip(const float *restrict elements, const float *restrict multipliers, size_t first,
                           size_t count, const qg_sink *sink)
{
    size_t length = count - first;
    if (sink->type == QG_F32) {
        _Alignas(64) float values[QG_STRIP];
        for (size_t i = 0; i < QG_STRIP; i++)
            values[i] = elements[i] * multipliers[first + i] * sink->last;
        if (length >= QG_STRIP)
            qg_write_lines((float *)sink->values + first, values, sizeof values, sink->streaming);
        else
            memcpy((float *)sink->values + first, values, length * sizeof *values);
        return;
    }
    size_t size = sink->type == QG_F64 ? 8 : 2;
    _Alignas(64) char values[QG_STRIP * sizeof(double)];
    convert_strip(elements, multipliers + first, sink->type, sink->last, values);
    if (length >= QG_STRIP)
        qg_write_lines((char *)sink->values + first * size, values, QG_STRIP * size, sink->streaming);
    else
        memcpy((char *)sink->values + first * size, values, length * size);
}

static void store_values(const float *elements, const float *multipliers, size_t count, const qg_sink *shared)
{
    const qg_sink sink = *shared;
    for (size_t first = 0; first < count; first += QG_STRIP)
        store_strip(elements + first, multipliers, first, count, &sink);
}

QG_INLINE void write_values(const qg_quantizer *quantizer, loop_kind kind, const qg_run *run,
                            const qg_sink *shared)
{
    const qg_sink sink = *shared;
    for (size_t first = 0; first < run->count; first += QG_STRIP) {
        _Alignas(64) float elements[QG_STRIP];
        prefetch_strip(run, first);
        strip_of_elements(quantizer, kind, run, first, elements);
        store_strip(elements, run->multipliers, first, run->count, &sink);
    }
}

/* The padding is zeros, which count as nothing. */
QG_INLINE void add_counts(const qg_quantizer *quantizer, loop_kind kind, const qg_run *run,
                          qg_quantize_counts *counts)
{
    const float *restrict inputs = run->inputs, *restrict factors = run->factors,
                          *restrict multipliers = run->multipliers;
    int32_t saturated = 0, flushed = 0, non_finite = 0;
    for (uint32_t i = 0; i < (uint32_t)padded(run->count); i++) {
        float scaled = qg_apply_factor(kind.divides, inputs[i], factors[i]);
        float element = qg_quantize_to_element(quantizer, kind.method, inputs[i], scaled,
                                               random_at(quantizer, kind, run->index, i));
        qg_tally tally = qg_classify(quantizer, inputs[i], scaled, element, multipliers[i]);
        saturated += tally.saturated;
        flushed += tally.flushed;
        non_finite += tally.non_finite;
    }
    counts->saturated += (size_t)saturated;
    counts->flushed += (size_t)flushed;
    counts->non_finite += (size_t)non_finite;
}

typedef enum { CODES, VALUES, COUNTS } product;

QG_INLINE void run_loop(const qg_quantizer *shared, loop_kind kind, const qg_run *shared_run, product wanted,
                        void *codes, const qg_sink *sink, qg_quantize_counts *counts)
{
    const qg_quantizer quantizer = *shared;
    const qg_run run = *shared_run;
    if (wanted == CODES)
        write_codes(&quantizer, kind, &run, codes);
    else if (wanted == VALUES)
        write_values(&quantizer, kind, &run, sink);
    else
        add_counts(&quantizer, kind, &run, counts);
}

QG_INLINE void choose_method(const qg_quantizer *quantizer, bool divides, const qg_run *run, product wanted,
                             void *codes, const qg_sink *sink, qg_quantize_counts *counts)
{
    if (quantizer->method == QG_METHOD_FLOAT)
        run_loop(quantizer, (loop_kind){QG_METHOD_FLOAT, divides, false}, run, wanted, codes, sink, counts);
    else if (quantizer->method == QG_METHOD_INTEGER)
        run_loop(quantizer, (loop_kind){QG_METHOD_INTEGER, divides, false}, run, wanted, codes, sink, counts);
    else if (quantizer->stochastic)
        run_loop(quantizer, (loop_kind){QG_METHOD_GENERAL, divides, true}, run, wanted, codes, sink, counts);
    else
        run_loop(quantizer, (loop_kind){QG_METHOD_GENERAL, divides, false}, run, wanted, codes, sink, counts);
}

QG_INLINE void choose_loop(const qg_quantizer *quantizer, const qg_run *run, product wanted, void *codes,
                           const qg_sink *sink, qg_quantize_counts *counts)
{
    if (quantizer->divides)
        choose_method(quantizer, true, run, wanted, codes, sink, counts);
    else
        choose_method(quantizer, false, run, wanted, codes, sink, counts);
}

static void to_codes(const qg_quantizer *quantizer, const qg_run *run, void *codes)
{
    choose_loop(quantizer, run, CODES, codes, NULL, NULL);
}

static void to_values(const qg_quantizer *quantizer, const qg_run *run, const qg_sink *sink)
{
    choose_loop(quantizer, run, VALUES, NULL, sink, NULL);
}

static void count_run(const qg_quantizer *quantizer, const qg_run *run, qg_quantize_counts *counts)
{
    choose_loop(quantizer, run, COUNTS, NULL, NULL, counts);
}

static void finish_streaming(void)
{
    qg_fence_streaming();
}

const qg_quant_kernels QG_FOR_THIS_ISA(qg_quant_kernels_for) = {
    load,   amax,       raise_magnitudes, block_amax, block_scales, block_multipliers, store_scales,
    spread, add_errors, to_codes,         to_values,  count_run,    store_values,      finish_streaming};
