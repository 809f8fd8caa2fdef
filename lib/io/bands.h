/* An array in a file's order, one band at a time, so that widening it or exchanging its axes takes little
 * memory. A band is a box that is contiguous in the file. */
#ifndef QG_IO_BANDS_H
#define QG_IO_BANDS_H

#include "core/context.h"
#include "core/reader.h"

typedef struct {
    qg_reader reader;
    size_t element_bytes;
    qg_shape shape;
} qg_held_array;

typedef struct {
    const qg_context *context;
    const qg_held_array *held;
    size_t swap[2];
    qg_shape shape, band; /* of the whole in the file, and of a band that is not cut short */
    size_t count;
    char *gathered, *swapped;
} qg_bands;

typedef struct {
    size_t start[QG_MAX_RANK];
    qg_shape shape;
    const void *data; /* valid until the next band is made */
} qg_band;

static inline size_t qg_swapped_axis(const size_t swap[2], size_t axis)
{
    return axis == swap[0] ? swap[1] : axis == swap[1] ? swap[0] : axis;
}

/* The file has the axes in `swap` exchanged, unless they are the same. On success, end the bands. */
qg_status qg_bands_begin(qg_context *context, const qg_held_array *held, const size_t swap[2],
                         qg_bands *bands);
qg_band qg_make_band(const qg_bands *bands, size_t index);
void qg_bands_end(qg_bands *bands);

#endif
