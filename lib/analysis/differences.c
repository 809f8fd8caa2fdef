#include "analysis/differences.h"

#include "core/tensor.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { RUN = 1024, LONGEST_PERIOD = 256, FEWEST_REPEATS = 2, FEWEST_FOR_A_PATTERN = 16 };

/* Differences gather where this share of them lies in at most half of an axis. */
static const double most = 0.9;

void qg_append(char *text, size_t size, const char *format, ...)
{
    size_t used = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, size - used, format, arguments);
    va_end(arguments);
}

typedef struct {
    bool by_size;
    double *weights; /* for each index of each axis */
    size_t starts[QG_MAX_RANK];
    double total, largest;
    size_t different, largest_at;
} profile;

static void add_difference(profile *found, const qg_shape *shape, size_t index, double size)
{
    if (size > found->largest) {
        found->largest = size;
        found->largest_at = index;
    }
    double weight = !found->by_size ? 1 : isfinite(size * size) ? size * size : 0;
    found->different++;
    found->total += weight;
    for (size_t axis = shape->rank; axis-- > 0; index /= shape->sizes[axis])
        found->weights[found->starts[axis] + index % shape->sizes[axis]] += weight;
}

/* `places` may be NULL. */
static qg_differences scan(const qg_tensor *a, const qg_tensor *b, profile *places)
{
    qg_differences found = {0};
    size_t count = qg_count(&a->shape);
    for (size_t first = 0; first < count; first += RUN) {
        double left[RUN], right[RUN];
        size_t length = qg_min_size(RUN, count - first);
        qg_load_doubles(a, first, length, left);
        qg_load_doubles(b, first, length, right);
        for (size_t i = 0; i < length; i++) {
            found.nonzero += left[i] != 0 || right[i] != 0;
            if (left[i] == right[i] || (isnan(left[i]) && isnan(right[i])))
                continue;
            if (found.different++ == 0)
                found.first = first + i;
            if (places) /* A NaN on one side counts as an infinite difference. */
                add_difference(places, &a->shape, first + i, fmin(fabs(left[i] - right[i]), INFINITY));
        }
    }
    return found;
}

qg_differences qg_count_differences(const qg_tensor *a, const qg_tensor *b)
{
    return scan(a, b, NULL);
}

/* `length` indices from `first`, in the whole axis or in each `period` of it. */
typedef struct {
    size_t first, length, period;
    double weight;
} span;

static span shortest_span(const double *weights, size_t count, double wanted)
{
    span best = {0, count, count, 0};
    double sum = 0;
    for (size_t first = 0, end = 0; end < count;) {
        sum += weights[end++];
        for (; sum >= wanted && first < end; sum -= weights[first++])
            if (end - first < best.length)
                best = (span){first, end - first, count, sum};
    }
    return best;
}

/* Takes in the neighbours that are as heavy as half of the span's mean, so that a bad tile is named whole. */
static span widen(span found, const double *weights)
{
    double least = found.weight / (double)found.length / 2;
    for (; found.first > 0 && weights[found.first - 1] >= least; found.length++)
        found.weight += weights[--found.first];
    while (found.first + found.length < found.period && weights[found.first + found.length] >= least)
        found.weight += weights[found.first + found.length++];
    return found;
}

static bool is_narrow(span found)
{
    return 2 * found.length <= found.period;
}

static span narrowest_pattern(const double *weights, size_t count, double wanted)
{
    span best = {0, 1, 1, 0};
    for (size_t period = 2; period <= LONGEST_PERIOD && period * FEWEST_REPEATS <= count; period *= 2) {
        double folded[LONGEST_PERIOD] = {0};
        for (size_t i = 0; i < count; i++)
            folded[i % period] += weights[i];
        span found = widen(shortest_span(folded, period, wanted), folded);
        if (found.length * best.period < best.length * found.period)
            best = found;
    }
    return best;
}

static bool describe_axis(const profile *found, size_t axis, size_t count, const char *name, char *text,
                          size_t size)
{
    const double *weights = found->weights + found->starts[axis];
    span place = widen(shortest_span(weights, count, most * found->total), weights);
    if (!is_narrow(place) && found->different >= FEWEST_FOR_A_PATTERN)
        place = narrowest_pattern(weights, count, most * found->total);
    if (!is_narrow(place))
        return false;
    qg_append(text, size, "%.0f%% in %s %zu to %zu of %s%zu; ", 100 * place.weight / found->total, name,
              place.first, place.first + place.length - 1, place.period < count ? "every " : "",
              place.period);
    return true;
}

static void describe(const profile *found, const qg_shape *shape, const char *const *axis_names, char *text,
                     size_t size)
{
    bool gathered = false;
    for (size_t axis = 0; axis < shape->rank && found->total > 0; axis++) {
        char name[64];
        if (axis_names || shape->rank == 2)
            snprintf(name, sizeof name, "%s", axis_names ? axis_names[axis] : axis ? "columns" : "rows");
        else
            snprintf(name, sizeof name, "axis %zu's indices", axis);
        gathered |= describe_axis(found, axis, shape->sizes[axis], name, text, size);
    }
    qg_append(text, size, "%sthe largest, %.4g, is at [", gathered ? "" : "spread over every axis; ",
              found->largest);
    size_t inner = qg_count(shape);
    for (size_t axis = 0; axis < shape->rank; axis++) {
        inner /= shape->sizes[axis];
        qg_append(text, size, "%s%zu", axis ? ", " : "", found->largest_at / inner % shape->sizes[axis]);
    }
    qg_append(text, size, "].");
}

qg_status qg_locate_differences(qg_context *context, const qg_tensor *a, const qg_tensor *b, bool by_size,
                                const char *const *axis_names, char *text, size_t size)
{
    const qg_shape *shape = &a->shape;
    profile found = {.by_size = by_size};
    size_t indices = 0;
    for (size_t axis = 0; axis < shape->rank; indices += shape->sizes[axis++])
        found.starts[axis] = indices;
    found.weights = qg_allocate(context, indices, sizeof(double));
    if (!found.weights)
        return QG_OUT_OF_MEMORY;
    memset(found.weights, 0, indices * sizeof(double));
    scan(a, b, &found);
    text[0] = '\0';
    if (found.different) {
        qg_append(text, size, "%s: ", by_size ? "Squared differences" : "Differing values");
        describe(&found, shape, axis_names, text, size);
    }
    free(found.weights);
    return QG_OK;
}
