/* Loops that round elements and write codes or values. Each copies the quantizer, so that its constants stay
 * in registers, and takes what changes the loop's body as a constant. */
#include "quant/strips.h"

/* Spread through the arithmetic, so that memory and the vector units are busy together. */
QG_INLINE void prefetch_strip(const qg_run *run, size_t first)
{
    const char *start = run->ahead + first * run->ahead_size;
    for (size_t line = 0; line < 4; line++)
        __builtin_prefetch(start + line * 16 * run->ahead_size);
}

typedef struct {
    qg_method method;
    bool divides, grouped;
} loop_kind;

QG_INLINE void scale_strip(loop_kind kind, const qg_run *run, size_t first, float *restrict scaled)
{
    _Alignas(64) float factors[QG_STRIP];
    qg_expand_strip(run->factors, kind.grouped, first, factors);
    for (size_t i = 0; i < QG_STRIP; i++)
        scaled[i] = qg_apply_factor(kind.divides, run->inputs[first + i], factors[i]);
}

QG_INLINE void round_strip(const qg_quantizer *quantizer, loop_kind kind, const qg_run *run, size_t first,
                           const float *scaled, float *restrict elements)
{
    for (size_t i = 0; i < QG_STRIP; i++)
        elements[i] = qg_quantize_to_element(quantizer, kind.method, run->inputs[first + i], scaled[i],
                                             run->random[first + i]);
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

/* `slope` is a power of two, so this rounds once either way. */
QG_INLINE float line_at(float magnitude, float slope, float offset)
{
#ifdef FP_FAST_FMAF
    return fmaf(magnitude, slope, offset);
#else
    return magnitude * slope + offset;
#endif
}

/* qg_encode_nearest() for e2m1, in two thirds of the steps. A magnitude's code is the least of 2x, x + 2,
 * x / 2 + 4 and 7, and adding 2^23 rounds each to even. */
QG_INLINE int32_t encode_e2m1(float scaled)
{
    float magnitude = fabsf(scaled);
    float steep = line_at(magnitude, 2, 0x1p23f), middle = magnitude + (0x1p23f + 2);
    float flat = line_at(magnitude, 0.5f, 0x1p23f + 4), least = steep < middle ? steep : middle;
    int32_t code = qg_min(qg_bits(least < flat ? least : flat), qg_bits(0x1p23f + 7)) & 7;
    return qg_pick(qg_bits(scaled) <= qg_bits(-INFINITY), code | 8, code); /* negative, and not NaN */
}

QG_INLINE void write_codes(const qg_quantizer *quantizer, loop_kind kind, bool is_e2m1, const qg_run *run,
                           uint8_t *packed)
{
    size_t bits = is_e2m1 ? 4 : (size_t)quantizer->grid.storage_bits, whole = run->count & -(size_t)QG_STRIP;
    _Alignas(64) int32_t codes[QG_STRIP];
    _Alignas(64) uint8_t tail[sizeof codes];
    for (size_t first = 0; first < run->count; first += QG_STRIP) {
        prefetch_strip(run, first);
        _Alignas(64) float scaled[QG_STRIP];
        scale_strip(kind, run, first, scaled);
        for (size_t i = 0; i < QG_STRIP; i++)
            codes[i] = is_e2m1 ? encode_e2m1(scaled[i])
                               : qg_quantize_to_code(quantizer, kind.method, run->inputs[first + i],
                                                     scaled[i], run->random[first + i]);
        pack_strip(codes, bits, first < whole ? packed + first * bits / 8 : tail);
    }
    size_t tail_bits = (run->count - whole) * bits;
    if (tail_bits)
        memcpy(packed + whole * bits / 8, tail, qg_divide_up(tail_bits, 8));
    if (tail_bits % 8)
        packed[run->count / 2] &= 0xF;
}

/* Rounding through float32 goes wrong only if that lands on a midpoint. These two fail if any value may have.
 */
QG_INLINE bool quick_bf16_strip(const float *restrict elements, const float *restrict multipliers, float last,
                                uint16_t *restrict halves)
{
    int32_t doubtful = 0;
    for (size_t i = 0; i < QG_STRIP; i++) {
        float value = elements[i] * multipliers[i] * last;
        uint32_t raised = (uint32_t)qg_bits(value) + 0x8000;
        doubtful |= ((raised & 0xFFFF) == 0) | (value != value);
        halves[i] = (uint16_t)(raised >> 16);
    }
    return !doubtful;
}

QG_INLINE bool quick_fp16_strip(const float *restrict elements, const float *restrict multipliers, float last,
                                uint16_t *restrict halves)
{
    _Alignas(64) float values[QG_STRIP];
    int32_t doubtful = 0;
    for (size_t i = 0; i < QG_STRIP; i++) {
        values[i] = elements[i] * multipliers[i] * last;
        int32_t magnitude = qg_magnitude_bits(values[i]),
                subnormal = (magnitude != 0) & (magnitude < qg_bits(0x1p-14f));
        doubtful |= (magnitude & 0x1FFF) == qg_pick(subnormal, 0, 0x1000);
    }
    qg_narrow_to_fp16(values, halves);
    return !doubtful;
}

QG_INLINE void convert_strip(const float *restrict elements, const float *restrict multipliers, qg_type type,
                             float last, void *restrict values)
{
    if (type == QG_F32) {
        for (size_t i = 0; i < QG_STRIP; i++)
            ((float *)values)[i] = elements[i] * multipliers[i] * last;
    } else if (type == QG_F64) {
        for (size_t i = 0; i < QG_STRIP; i++)
            ((double *)values)[i] = (double)elements[i] * multipliers[i] * last;
    } else if (type == QG_BF16 && !quick_bf16_strip(elements, multipliers, last, values)) {
        for (size_t i = 0; i < QG_STRIP; i++)
            ((uint16_t *)values)[i] = qg_to_bf16(qg_value_to_odd(elements[i], multipliers[i], last));
    } else if (type == QG_FP16 && !quick_fp16_strip(elements, multipliers, last, values)) {
        for (size_t i = 0; i < QG_STRIP; i++)
            ((uint16_t *)values)[i] = qg_to_fp16(qg_value_to_odd(elements[i], multipliers[i], last));
    }
}

/* The first `length` values of a strip, in any type. */
static void store_any_strip(const float *elements, qg_by_element source, size_t first, size_t length,
                            const qg_sink *sink)
{
    _Alignas(64) float multipliers[QG_STRIP];
    _Alignas(64) char values[QG_STRIP * sizeof(double)];
    size_t size = sink->type == QG_F64 ? 8 : sink->type == QG_F32 ? 4 : 2;
    qg_expand_strip(source, false, first, multipliers);
    char *place = (char *)sink->values + first * size;
    bool in_place = length == QG_STRIP && !sink->streaming;
    convert_strip(elements, multipliers, sink->type, sink->last, in_place ? place : values);
    if (length < QG_STRIP)
        memcpy(place, values, length * size);
    else if (!in_place)
        qg_write_lines(place, values, QG_STRIP * size, true);
}

/* The same for a whole strip of float32, without leaving the registers. */
QG_INLINE void store_float_strip(const float *elements, qg_by_element source, bool grouped, size_t first,
                                 const qg_sink *sink)
{
    _Alignas(64) float multipliers[QG_STRIP], values[QG_STRIP];
    qg_expand_strip(source, grouped, first, multipliers);
    convert_strip(elements, multipliers, QG_F32, sink->last, values);
    qg_write_lines((float *)sink->values + first, values, sizeof values, sink->streaming);
}

/* How many of a run's values store_float_strip() can write. */
QG_INLINE size_t quick_length(const qg_sink *sink, size_t count)
{
    return sink->type == QG_F32 ? count & -(size_t)QG_STRIP : 0;
}

/* Whole strips of codes of up to 8 bits, into float32. */
QG_INLINE void decode_quickly(qg_codec codec, bool is_integer, const uint8_t *codes, size_t count,
                              qg_by_element multipliers, const qg_sink *shared)
{
    const qg_sink sink = *shared;
    codec.is_integer = is_integer;
    for (size_t first = 0; first < count; first += QG_STRIP) {
        _Alignas(64) uint8_t bytes[QG_STRIP];
        _Alignas(64) float elements[QG_STRIP];
        if (codec.sign_position < 4)
            qg_widen_nibbles(codes + first / 2, bytes);
        else
            memcpy(bytes, codes + first, QG_STRIP);
        for (size_t i = 0; i < QG_STRIP; i++)
            elements[i] = qg_decode(&codec, bytes[i]);
        store_float_strip(elements, multipliers, true, first, &sink);
    }
}

static void decode(const qg_codec *codec, const void *row, size_t first, size_t count,
                   qg_by_element multipliers, const qg_sink *sink)
{
    size_t bits = (size_t)qg_storage_bits(codec->sign_position + 1);
    size_t done = bits <= 8 && first * bits % 8 == 0 && multipliers.shift ? quick_length(sink, count) : 0;
    if (codec->is_integer)
        decode_quickly(*codec, true, (const uint8_t *)row + first * bits / 8, done, multipliers, sink);
    else
        decode_quickly(*codec, false, (const uint8_t *)row + first * bits / 8, done, multipliers, sink);
    if (done == count)
        return;
    _Alignas(64) float elements[QG_RUN];
    qg_clear_strip(elements + qg_padded(count) - QG_STRIP);
    qg_decode_run(codec, row, first + done, count - done, elements + done);
    for (; done < count; done += QG_STRIP)
        store_any_strip(elements + done, multipliers, done, qg_min_size(QG_STRIP, count - done), sink);
}

QG_INLINE void write_values(const qg_quantizer *quantizer, loop_kind kind, const qg_run *run,
                            const qg_sink *shared)
{
    const qg_sink sink = *shared;
    size_t first = 0;
    for (; first < quick_length(&sink, run->count); first += QG_STRIP) {
        _Alignas(64) float elements[QG_STRIP];
        _Alignas(64) float scaled[QG_STRIP];
        prefetch_strip(run, first);
        scale_strip(kind, run, first, scaled);
        round_strip(quantizer, kind, run, first, scaled, elements);
        store_float_strip(elements, run->multipliers, kind.grouped, first, &sink);
    }
    _Alignas(64) float rest[QG_RUN];
    for (size_t later = first; later < run->count; later += QG_STRIP) {
        _Alignas(64) float scaled[QG_STRIP];
        prefetch_strip(run, later);
        scale_strip(kind, run, later, scaled);
        round_strip(quantizer, kind, run, later, scaled, rest + later);
    }
    for (; first < run->count; first += QG_STRIP)
        store_any_strip(rest + first, run->multipliers, first, qg_min_size(QG_STRIP, run->count - first),
                        shared);
}

/* The padding is zeros, which count as nothing. */
QG_INLINE void add_counts(const qg_quantizer *quantizer, loop_kind kind, const qg_run *run,
                          qg_quantize_counts *counts)
{
    _Alignas(64) int32_t lanes[QG_STRIP] = {0}; /* three counts of 10 bits in each */
    for (size_t first = 0; first < run->count; first += QG_STRIP) {
        _Alignas(64) float elements[QG_STRIP], multipliers[QG_STRIP];
        _Alignas(64) float scaled[QG_STRIP];
        scale_strip(kind, run, first, scaled);
        round_strip(quantizer, kind, run, first, scaled, elements);
        qg_expand_strip(run->multipliers, kind.grouped, first, multipliers);
        for (size_t i = 0; i < QG_STRIP; i++) {
            qg_tally tally =
                qg_classify(quantizer, run->inputs[first + i], scaled[i], elements[i], multipliers[i]);
            lanes[i] += tally.saturated + (tally.flushed << 10) + (tally.non_finite << 20);
        }
    }
    int32_t saturated = 0, flushed = 0, non_finite = 0;
    for (size_t i = 0; i < QG_STRIP; i++) {
        saturated += lanes[i] & 1023;
        flushed += lanes[i] >> 10 & 1023;
        non_finite += lanes[i] >> 20;
    }
    counts->saturated += (size_t)saturated;
    counts->flushed += (size_t)flushed;
    counts->non_finite += (size_t)non_finite;
}

typedef struct {
    enum { CODES, VALUES, COUNTS } product;
    void *codes;
    const qg_sink *sink;
    qg_quantize_counts *counts;
} goal;

QG_INLINE void run_loop(const qg_quantizer *shared, loop_kind kind, const qg_run *shared_run, goal wanted)
{
    const qg_quantizer quantizer = *shared;
    const qg_run run = *shared_run;
    bool is_e2m1 = quantizer.codec.sign_position == 3 && quantizer.codec.max_bits == qg_bits(6.0f);
    if (wanted.product == CODES && kind.method == QG_METHOD_FLOAT && is_e2m1)
        write_codes(&quantizer, kind, true, &run, wanted.codes);
    else if (wanted.product == CODES)
        write_codes(&quantizer, kind, false, &run, wanted.codes);
    else if (wanted.product == VALUES)
        write_values(&quantizer, kind, &run, wanted.sink);
    else
        add_counts(&quantizer, kind, &run, wanted.counts);
}

QG_INLINE void choose_grouping(const qg_quantizer *quantizer, qg_method method, bool divides,
                               const qg_run *run, goal wanted)
{
    if (method != QG_METHOD_GENERAL && run->factors.shift)
        run_loop(quantizer, (loop_kind){method, divides, true}, run, wanted);
    else
        run_loop(quantizer, (loop_kind){method, divides, false}, run, wanted);
}

QG_INLINE void choose_method(const qg_quantizer *quantizer, bool divides, const qg_run *run, goal wanted)
{
    if (quantizer->method == QG_METHOD_FLOAT)
        choose_grouping(quantizer, QG_METHOD_FLOAT, divides, run, wanted);
    else if (quantizer->method == QG_METHOD_INTEGER)
        choose_grouping(quantizer, QG_METHOD_INTEGER, divides, run, wanted);
    else
        choose_grouping(quantizer, QG_METHOD_GENERAL, divides, run, wanted);
}

QG_INLINE void choose_loop(const qg_quantizer *quantizer, const qg_run *run, goal wanted)
{
    if (quantizer->divides)
        choose_method(quantizer, true, run, wanted);
    else
        choose_method(quantizer, false, run, wanted);
}

static void to_codes(const qg_quantizer *quantizer, const qg_run *run, void *codes)
{
    choose_loop(quantizer, run, (goal){CODES, .codes = codes});
}

static void to_values(const qg_quantizer *quantizer, const qg_run *run, const qg_sink *sink)
{
    choose_loop(quantizer, run, (goal){VALUES, .sink = sink});
}

static void count_run(const qg_quantizer *quantizer, const qg_run *run, qg_quantize_counts *counts)
{
    choose_loop(quantizer, run, (goal){COUNTS, .counts = counts});
}

static void finish_streaming(void)
{
    qg_fence_streaming();
}

const qg_element_kernels QG_FOR_THIS_ISA(qg_element_kernels_for) = {to_codes, to_values, count_run, decode,
                                                                    finish_streaming};
