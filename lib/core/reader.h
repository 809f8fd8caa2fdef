/* A tensor's elements made on demand, for work that would otherwise need a large copy of them. */
#ifndef QG_CORE_READER_H
#define QG_CORE_READER_H

#include "quantgap/core.h"

/* read() writes the elements with flat indices [first, first + count). Any number of threads may call it. */
typedef struct {
    void (*read)(const void *source, size_t first, size_t count, void *elements);
    const void *source;
} qg_reader;

/* qg_measure() for float32 values that have the shape of a checked host tensor, the baseline. */
qg_status qg_measure_read(qg_context *context, qg_reader values, const qg_tensor *baseline,
                          qg_metrics *metrics);

#endif
