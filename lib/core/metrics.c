/* Error metrics on the host: sharing chunks among threads, and turning sums into figures. */
#include "core/metrics.h"

#include "core/tally_block.h"
#include "core/tensor.h"

#include <stdlib.h>

enum { CHUNKS_PER_THREAD = 4 };

static qg_status check_beside(qg_context *context, const qg_tensor *values, const qg_tensor *other)
{
    QG_TRY(qg_check_tensor(context, other));
    if (!qg_same_shape(&values->shape, &other->shape))
        return QG_FAIL(context, QG_BAD_DATA, "cannot compare a %s tensor with a %s one",
                       qg_describe_shape(&values->shape).text, qg_describe_shape(&other->shape).text);
    if (values->memory != other->memory)
        return QG_FAIL(context, QG_BAD_ARGUMENT,
                       "cannot compare a tensor in host memory with one in GPU memory: use qg_tensor_copy");
    return QG_OK;
}

qg_status qg_check_measured(qg_context *context, const qg_measured *tensors)
{
    QG_TRY(qg_check_tensor(context, tensors->values));
    QG_TRY(check_beside(context, tensors->values, tensors->baseline));
    return tensors->reference ? check_beside(context, tensors->values, tensors->reference) : QG_OK;
}

/* The powers of two that a tally's terms were divided by. */
typedef struct {
    int value, baseline, error;
} exponents;

static qg_metrics metrics_from_sums(qg_tally tally, size_t pairs, exponents unit)
{
    qg_metrics metrics = {.count = pairs - (size_t)tally.left_out,
                          .non_finite = (size_t)tally.left_out,
                          .cosine = 1,
                          .sqnr_db = INFINITY,
                          .gain = 1,
                          .identical = 1};
    if (pairs && !metrics.count) /* A result that overflowed everywhere must not pass for a perfect one. */
        return (qg_metrics){0, pairs, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN};
    if (!tally.different)
        return metrics;
    double count = (double)metrics.count, norms = sqrt(tally.value_squared) * sqrt(tally.baseline_squared);
    double mean_abs = tally.absolute / count, mse = tally.error_squared / count;
    bool has_signal = tally.baseline_squared > 0;
    metrics.max_abs = tally.max_absolute;
    metrics.mean_abs = ldexp(mean_abs, unit.error);
    metrics.mean_error = ldexp(tally.error / count, unit.error);
    metrics.max_rel = tally.max_relative;
    metrics.mean_rel = tally.relative / count;
    metrics.mse = ldexp(mse, 2 * unit.error);
    metrics.rmse = ldexp(sqrt(mse), unit.error);
    metrics.std_abs = ldexp(sqrt(fmax(mse - mean_abs * mean_abs, 0)), unit.error);
    metrics.relative_norm =
        has_signal ? ldexp(sqrt(tally.error_squared / tally.baseline_squared), unit.error - unit.baseline)
                   : INFINITY;
    metrics.cosine = norms > 0 ? fmin(fmax(tally.dot / norms, -1), 1) : 0;
    metrics.sqnr_db = 20 * log10(1 / metrics.relative_norm);
    metrics.gain = has_signal ? ldexp(tally.dot / tally.baseline_squared, unit.value - unit.baseline) : 0;
    metrics.identical = (count - (double)tally.different) / count;
    return metrics;
}

qg_metrics qg_metrics_from_tally(qg_tally tally, size_t pairs)
{
    return metrics_from_sums(tally, pairs, (exponents){0});
}

static bool is_moderate(double sum_of_squares)
{
    return sum_of_squares > 0x1p-500 && sum_of_squares < 0x1p500;
}

bool qg_tally_is_in_range(const qg_measured *tensors, const qg_tally *tally)
{
    return !tally->different ||
           ((tensors->values->type != QG_F64 || is_moderate(tally->value_squared)) &&
            (tensors->baseline->type != QG_F64 || is_moderate(tally->baseline_squared)) &&
            is_moderate(tally->error_squared));
}

/* `count` elements in runs of `run`, which start at first, first + stride and so on. */
typedef struct {
    size_t first, run, stride, count;
} selection;

/* The block of a selection from its element `start`: in place, or gathered and padded with zeros. */
static qg_block fetch_block(const qg_tensor *tensor, selection part, size_t start, double *buffer)
{
    size_t size = qg_type_size(tensor->type), offset = start % part.run;
    size_t index = part.first + start / part.run * part.stride + offset;
    const char *data = tensor->data;
    if (offset + QG_TALLY_BLOCK <= part.run)
        return (qg_block){data + index * size, tensor->type, size};
    size_t length = qg_min_size(QG_TALLY_BLOCK, part.count - start);
    for (size_t done = 0; done < length; offset = 0) {
        size_t piece = qg_min_size(length - done, part.run - offset);
        memcpy((char *)buffer + done * size, data + index * size, piece * size);
        done += piece;
        index += part.stride - offset;
    }
    memset((char *)buffer + length * size, 0, (QG_TALLY_BLOCK - length) * size);
    return (qg_block){(char *)buffer, tensor->type, size};
}

/* A reader serves only a selection of everything. */
static qg_block fetch_values(const qg_measured *tensors, selection part, size_t start, double *buffer)
{
    const qg_reader *reader = &tensors->value_reader;
    if (!reader->read)
        return fetch_block(tensors->values, part, start, buffer);
    size_t size = qg_type_size(tensors->values->type),
           length = qg_min_size(QG_TALLY_BLOCK, part.count - start);
    reader->read(reader->source, start, length, buffer);
    memset((char *)buffer + length * size, 0, (QG_TALLY_BLOCK - length) * size);
    return (qg_block){(char *)buffer, tensors->values->type, size};
}

enum { VALUES, BASELINE, REFERENCE, BLOCKS };

typedef struct {
    _Alignas(64) double buffers[BLOCKS][QG_TALLY_BLOCK];
    qg_block of[BLOCKS];
} block_set;

static void fetch_blocks(const qg_measured *tensors, selection part, size_t start, block_set *blocks)
{
    blocks->of[VALUES] = fetch_values(tensors, part, start, blocks->buffers[VALUES]);
    blocks->of[BASELINE] = fetch_block(tensors->baseline, part, start, blocks->buffers[BASELINE]);
    blocks->of[REFERENCE] = tensors->reference
                                ? fetch_block(tensors->reference, part, start, blocks->buffers[REFERENCE])
                                : blocks->of[BASELINE];
}

static qg_tally tally_chunk(qg_isa isa, const qg_measured *tensors, selection part, size_t chunk,
                            bool careful)
{
    qg_tally_lanes lanes = {0};
    block_set blocks;
    size_t end = qg_min_size(part.count, (chunk + 1) * QG_TALLY_CHUNK);
    for (size_t start = chunk * QG_TALLY_CHUNK; start < end; start += QG_TALLY_BLOCK) {
        fetch_blocks(tensors, part, start, &blocks);
        QG_CHOOSE_FOR_ISA(isa, qg_tally_block)
        (&lanes, blocks.of[VALUES], blocks.of[BASELINE], careful ? &blocks.of[REFERENCE] : NULL);
    }
    qg_tally tallies[QG_TALLY_LANES];
    for (size_t lane = 0; lane < QG_TALLY_LANES; lane++)
        tallies[lane] = qg_get_lanes(&lanes, lane);
    qg_tally root = qg_tally_fold(tallies, QG_TALLY_LANES);
    return careful || isfinite(root.absolute) ? root : tally_chunk(isa, tensors, part, chunk, true);
}

/* One pair at a time, in the given units. It also raises `largest` to the magnitudes that it meets. */
static qg_tally tally_in_units(const qg_measured *tensors, selection part, exponents unit, double largest[2])
{
    qg_tally tally = {0};
    block_set blocks;
    for (size_t index = 0; index < part.count; index++) {
        if (index % QG_TALLY_BLOCK == 0)
            fetch_blocks(tensors, part, index, &blocks);
        double x[BLOCKS];
        for (size_t i = 0; i < BLOCKS; i++)
            x[i] =
                qg_widen(blocks.of[i].data + index % QG_TALLY_BLOCK * blocks.of[i].size, blocks.of[i].type);
        qg_tally one = qg_tally_add_finite((qg_tally){0}, x[VALUES], x[BASELINE], x[REFERENCE]);
        if (!one.left_out) {
            double value = ldexp(x[VALUES], -unit.value), baseline = ldexp(x[BASELINE], -unit.baseline);
            one.error = ldexp(one.error, -unit.error);
            one.absolute = fabs(one.error);
            one.error_squared = one.error * one.error;
            one.value_squared = value * value;
            one.baseline_squared = baseline * baseline;
            one.dot = value * baseline;
            largest[VALUES] = fmax(largest[VALUES], fabs(x[VALUES]));
            largest[BASELINE] = fmax(largest[BASELINE], fabs(x[BASELINE]));
        }
        tally = qg_tally_merge(tally, one);
    }
    return tally;
}

/* The slow way, for float64 values whose squares overflow or vanish. */
static qg_metrics measure_rescaled(const qg_measured *tensors, selection part)
{
    double largest[2] = {0, 0};
    exponents unit = {0};
    frexp(tally_in_units(tensors, part, unit, largest).max_absolute, &unit.error);
    frexp(largest[VALUES], &unit.value);
    frexp(largest[BASELINE], &unit.baseline);
    return metrics_from_sums(tally_in_units(tensors, part, unit, largest), part.count, unit);
}

/* The tensors as [outer, size, inner], with the middle axis cut every `width`. */
typedef struct {
    size_t outer, size, inner, width;
} slicing;

static selection select_slice(slicing cut, size_t slice)
{
    size_t start = slice * cut.width, run = qg_min_size(cut.width, cut.size - start) * cut.inner;
    return (selection){start * cut.inner, run, cut.size * cut.inner, cut.outer * run};
}

static qg_status measure_sliced(qg_context *context, const qg_measured *tensors, slicing cut,
                                qg_metrics *metrics)
{
    size_t slices = qg_divide_up(cut.size, cut.width);
    size_t chunks = qg_max_size(1, qg_divide_up(select_slice(cut, 0).count, QG_TALLY_CHUNK));
    qg_tally *tallies = qg_allocate(context, slices * chunks, sizeof *tallies);
    if (!tallies)
        return QG_OUT_OF_MEMORY;
#pragma omp parallel for num_threads(qg_team_size(context, slices *chunks / CHUNKS_PER_THREAD))
    for (size_t task = 0; task < slices * chunks; task++) {
        size_t slice = task % slices, chunk = task / slices; /* Slices interleave in memory. */
        tallies[slice * chunks + chunk] =
            tally_chunk(context->isa, tensors, select_slice(cut, slice), chunk, tensors->reference);
    }
    for (size_t slice = 0; slice < slices; slice++) {
        selection part = select_slice(cut, slice);
        qg_tally tally = qg_tally_fold(tallies + slice * chunks, chunks);
        metrics[slice] = qg_tally_is_in_range(tensors, &tally) ? qg_metrics_from_tally(tally, part.count)
                                                               : measure_rescaled(tensors, part);
    }
    free(tallies);
    return QG_OK;
}

qg_status qg_measure_on_host(qg_context *context, const qg_measured *tensors, qg_metrics *metrics)
{
    return measure_sliced(context, tensors, (slicing){1, 1, qg_count(&tensors->values->shape), 1}, metrics);
}

qg_status qg_measure_read(qg_context *context, qg_reader values, const qg_tensor *baseline,
                          qg_metrics *metrics)
{
    qg_measured tensors = {&(qg_tensor){.type = QG_F32, .shape = baseline->shape}, baseline, NULL, values};
    return qg_measure_on_host(context, &tensors, metrics);
}

qg_status qg_measure_slices(qg_context *context, const qg_tensor *values, const qg_tensor *baseline,
                            const qg_tensor *reference, size_t axis, size_t width, qg_metrics *metrics)
{
    qg_measured tensors = {.values = values, .baseline = baseline, .reference = reference};
    QG_TRY(qg_check_host_tensor(context, values));
    QG_TRY(qg_check_measured(context, &tensors));
    const qg_shape *shape = &values->shape;
    if (axis >= shape->rank)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "a %s tensor has no axis %zu", qg_describe_shape(shape).text,
                       axis);
    if (!width)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "a slice must have a width of at least 1");
    slicing cut = {1, shape->sizes[axis], 1, width};
    for (size_t other = 0; other < shape->rank; other++) {
        cut.outer *= other < axis ? shape->sizes[other] : 1;
        cut.inner *= other > axis ? shape->sizes[other] : 1;
    }
    return measure_sliced(context, &tensors, cut, metrics);
}
