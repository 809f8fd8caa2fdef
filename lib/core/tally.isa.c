/* Tallies one chunk, with a vector lane for each lane of the order in tally.h. */
#include "core/metrics.h"
#include "core/tensor.h"

/* A lane takes DEPTH pairs between loading and storing its sums. */
enum { DEPTH = 8, STEP = DEPTH * QG_TALLY_LANES, CACHE_LINE = 64, PREFETCH_STEPS = 4 };

typedef struct {
    _Alignas(CACHE_LINE) double sums[9][QG_TALLY_LANES];
    int64_t counts[2][QG_TALLY_LANES];
} lane_tallies;

QG_INLINE qg_tally get_lane(const lane_tallies *lanes, size_t lane)
{
    return (qg_tally){lanes->sums[0][lane],   lanes->sums[1][lane],  lanes->sums[2][lane],
                      lanes->sums[3][lane],   lanes->sums[4][lane],  lanes->sums[5][lane],
                      lanes->sums[6][lane],   lanes->sums[7][lane],  lanes->sums[8][lane],
                      lanes->counts[0][lane], lanes->counts[1][lane]};
}

QG_INLINE void set_lane(lane_tallies *lanes, size_t lane, qg_tally tally)
{
    lanes->sums[0][lane] = tally.error;
    lanes->sums[1][lane] = tally.absolute;
    lanes->sums[2][lane] = tally.relative;
    lanes->sums[3][lane] = tally.error_squared;
    lanes->sums[4][lane] = tally.value_squared;
    lanes->sums[5][lane] = tally.baseline_squared;
    lanes->sums[6][lane] = tally.dot;
    lanes->sums[7][lane] = tally.max_absolute;
    lanes->sums[8][lane] = tally.max_relative;
    lanes->counts[0][lane] = tally.different;
    lanes->counts[1][lane] = tally.left_out;
}

QG_INLINE double element(const void *data, bool wide, size_t index)
{
    return wide ? ((const double *)data)[index] : ((const float *)data)[index];
}

/* Without `screen`, a pair that is not measurable spoils the sums. */
QG_INLINE void add_step(lane_tallies *restrict lanes, const void *values, const void *baseline,
                        const void *reference, bool wide, bool screen)
{
    for (size_t lane = 0; lane < QG_TALLY_LANES; lane++) {
        qg_tally tally = get_lane(lanes, lane);
#pragma GCC unroll DEPTH
        for (size_t row = 0; row < DEPTH; row++) {
            size_t i = row * QG_TALLY_LANES + lane;
            double a = element(values, wide, i), b = element(baseline, wide, i),
                   r = element(reference, wide, i);
            int64_t keep = screen ? -qg_measurable(a, b, r) : -1;
            tally = qg_tally_add(tally, qg_double(qg_double_bits(a) & keep),
                                 qg_double(qg_double_bits(b) & keep), qg_double(qg_double_bits(r) & keep));
            tally.left_out += keep + 1;
        }
        set_lane(lanes, lane, tally);
    }
}

typedef union {
    _Alignas(CACHE_LINE) double doubles[STEP];
    float floats[STEP];
} step_buffer;

/* One step of a selection, from its element `start`, as doubles or floats and padded with zeros. */
static const void *fetch_step(const qg_tensor *tensor, qg_selection selection, size_t start, bool wide,
                              step_buffer *buffer)
{
    size_t length = qg_min_size(STEP, selection.count - start), offset = start % selection.run;
    size_t index = selection.first + start / selection.run * selection.stride + offset;
    size_t size = qg_type_size(tensor->type);
    const char *data = (const char *)tensor->data + index * size;
    if (offset + (PREFETCH_STEPS + 1) * STEP <= selection.run)
        for (size_t byte = 0; byte < STEP * size; byte += CACHE_LINE)
            __builtin_prefetch(data + PREFETCH_STEPS * STEP * size + byte);
    if (offset + STEP <= selection.run && tensor->type == (wide ? QG_F64 : QG_F32))
        return data;
    if (length < STEP)
        memset(buffer, 0, sizeof *buffer);
    for (size_t done = 0; done < length; offset = 0) {
        size_t piece = qg_min_size(length - done, selection.run - offset);
        if (wide)
            qg_load_doubles(tensor, index, piece, buffer->doubles + done);
        else
            qg_load_floats(tensor, index, piece, buffer->floats + done);
        done += piece;
        index += selection.stride - offset;
    }
    return buffer;
}

QG_INLINE qg_tally tally_steps(const qg_measured *tensors, qg_selection selection, size_t chunk, bool wide,
                               bool screen)
{
    lane_tallies lanes = {0};
    step_buffer buffers[3];
    size_t end = qg_min_size(selection.count, (chunk + 1) * QG_TALLY_CHUNK);
    for (size_t start = chunk * QG_TALLY_CHUNK; start < end; start += STEP) {
        const void *values = fetch_step(tensors->values, selection, start, wide, &buffers[0]);
        const void *baseline = fetch_step(tensors->baseline, selection, start, wide, &buffers[1]);
        const void *reference = screen && tensors->reference
                                    ? fetch_step(tensors->reference, selection, start, wide, &buffers[2])
                                    : baseline;
        add_step(&lanes, values, baseline, reference, wide, screen);
    }
    qg_tally tallies[QG_TALLY_LANES];
    for (size_t lane = 0; lane < QG_TALLY_LANES; lane++)
        tallies[lane] = get_lane(&lanes, lane);
    return qg_tally_fold(tallies, QG_TALLY_LANES);
}

qg_tally QG_FOR_THIS_ISA(qg_tally_chunk)(const qg_measured *tensors, qg_selection selection, size_t chunk)
{
    bool wide = tensors->values->type == QG_F64 || tensors->baseline->type == QG_F64;
    /* The common case skips the screening: any NaN or Inf shows in the sum, and the chunk is done again. */
    if (!wide && !tensors->reference) {
        qg_tally tally = tally_steps(tensors, selection, chunk, false, false);
        if (isfinite(tally.absolute))
            return tally;
    }
    return tally_steps(tensors, selection, chunk, true, true);
}
