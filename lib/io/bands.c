#include "io/bands.h"

#include "core/tensor.h"

#include <stdlib.h>

enum {
    BAND_ELEMENTS = 1 << 19,
    SHORTEST_RUN = 256, /* a reader's fixed cost would outweigh a shorter one */
};

static qg_shape swapped_shape(const qg_shape *shape, const size_t swap[2])
{
    qg_shape swapped = *shape;
    for (size_t axis = 0; axis < shape->rank; axis++)
        swapped.sizes[axis] = shape->sizes[qg_swapped_axis(swap, axis)];
    return swapped;
}

/* Whole last axes, a part of the one before them, and one index of the rest. */
static qg_shape choose_band(const qg_shape *shape, const size_t swap[2])
{
    size_t rank = shape->rank, inner = 1, wanted = BAND_ELEMENTS;
    size_t low = qg_min_size(swap[0], swap[1]), high = qg_max_size(swap[0], swap[1]);
    qg_shape band = *shape;
    if (low != high) {
        /* A run of the held array is the band's part of `low`, times the axes after `high`. */
        size_t runs = 1;
        for (size_t axis = low + 1; axis <= high; axis++)
            runs *= shape->sizes[axis];
        wanted = qg_max_size(wanted, runs * SHORTEST_RUN);
    }
    for (size_t axis = rank; axis-- > 0;) {
        band.sizes[axis] = qg_max_size(1, qg_min_size(shape->sizes[axis], wanted / inner));
        inner *= band.sizes[axis];
    }
    return band;
}

qg_status qg_bands_begin(qg_context *context, const qg_held_array *held, const size_t swap[2],
                         qg_bands *bands)
{
    *bands = (qg_bands){context, held, {swap[0], swap[1]}, swapped_shape(&held->shape, swap), .count = 1};
    bands->band = choose_band(&bands->shape, swap);
    for (size_t axis = 0; axis < held->shape.rank; axis++)
        bands->count *= qg_divide_up(bands->shape.sizes[axis], bands->band.sizes[axis]);
    size_t bytes = qg_count(&bands->band) * held->element_bytes;
    bands->gathered = qg_allocate(context, swap[0] == swap[1] ? 1 : 2, bytes);
    if (!bands->gathered)
        return QG_OUT_OF_MEMORY;
    bands->swapped = bands->gathered + bytes;
    return QG_OK;
}

/* Reads a box of the held array, in its own order. */
static void gather(const qg_held_array *held, const size_t start[], const qg_shape *box, char *to)
{
    size_t run = 1, outer = box->rank;
    for (bool whole = true; whole && outer > 0;) {
        run *= box->sizes[--outer];
        whole = box->sizes[outer] == held->shape.sizes[outer];
    }
    for (size_t index = 0, runs = qg_count(box) / run; index < runs; index++) {
        size_t first = 0, stride = 1, rest = index;
        for (size_t axis = box->rank; axis-- > 0; stride *= held->shape.sizes[axis]) {
            size_t size = axis < outer ? box->sizes[axis] : 1;
            first += (start[axis] + rest % size) * stride;
            rest /= size;
        }
        held->reader.read(held->reader.source, first, run, to + index * run * held->element_bytes);
    }
}

qg_band qg_make_band(const qg_bands *bands, size_t index)
{
    const size_t *swap = bands->swap;
    qg_band band = {.shape = bands->band, .data = swap[0] == swap[1] ? bands->gathered : bands->swapped};
    size_t held_start[QG_MAX_RANK] = {0};
    for (size_t axis = band.shape.rank; axis-- > 0;) {
        size_t size = bands->shape.sizes[axis], width = band.shape.sizes[axis],
               across = qg_divide_up(size, width);
        band.start[axis] = held_start[qg_swapped_axis(swap, axis)] = index % across * width;
        band.shape.sizes[axis] = qg_min_size(width, size - band.start[axis]);
        index /= across;
    }
    qg_shape box = swapped_shape(&band.shape, swap);
    gather(bands->held, held_start, &box, bands->gathered);
    if (swap[0] != swap[1])
        qg_swap_axes(bands->context, bands->gathered, bands->swapped, &box, bands->held->element_bytes,
                     swap[0], swap[1]);
    return band;
}

void qg_bands_end(qg_bands *bands)
{
    free(bands->gathered);
}
