/* The parts of qg_measure() that the CPU and the GPU share, and the CPU's kernel. */
#ifndef QG_CORE_METRICS_H
#define QG_CORE_METRICS_H

#include "core/context.h"
#include "core/tally.h"

/* `reference` is NULL when the baseline serves. */
typedef struct {
    const qg_tensor *values, *baseline, *reference;
} qg_measured;

/* Refuses tensors that differ in shape or in memory. */
QG_INTERNAL qg_status qg_check_measured(qg_context *context, const qg_measured *tensors);

QG_INTERNAL qg_status qg_measure_on_host(qg_context *context, const qg_measured *tensors,
                                         qg_metrics *metrics);

/* `pairs` includes those left out. */
QG_INTERNAL qg_metrics qg_metrics_from_tally(qg_tally tally, size_t pairs);

/* `count` elements in runs of `run`, which start at first, first + stride and so on. */
typedef struct {
    size_t first, run, stride, count;
} qg_selection;

/* The tally of one chunk of a selection of host tensors. */
typedef qg_tally qg_chunk_function(const qg_measured *tensors, qg_selection selection, size_t chunk);
QG_DECLARE_FOR_EACH_ISA(qg_chunk_function, qg_tally_chunk);

#endif
