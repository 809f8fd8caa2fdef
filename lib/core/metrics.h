/* The parts of qg_measure() that the CPU and the GPU share, and the CPU's kernel. */
#ifndef QG_CORE_METRICS_H
#define QG_CORE_METRICS_H

#include "core/context.h"
#include "core/reader.h"
#include "core/tally.h"

/* `reference` is NULL when the baseline serves. */
typedef struct {
    const qg_tensor *values, *baseline, *reference;
    qg_reader value_reader; /* on the host only: if set, `values` gives only the type and the shape */
} qg_measured;

/* Refuses tensors that differ in shape or in memory. */
QG_INTERNAL qg_status qg_check_measured(qg_context *context, const qg_measured *tensors);

QG_INTERNAL qg_status qg_measure_on_host(qg_context *context, const qg_measured *tensors,
                                         qg_metrics *metrics);

/* False if squares of float64 values may have overflowed or vanished: only the host can then measure them. */
QG_INTERNAL bool qg_tally_is_in_range(const qg_measured *tensors, const qg_tally *tally);

/* `pairs` includes those left out. */
QG_INTERNAL qg_metrics qg_metrics_from_tally(qg_tally tally, size_t pairs);

#endif
