#ifndef QG_GPU_MEASURE_H
#define QG_GPU_MEASURE_H

#include "core/metrics.h"

/* The tally of checked tensors in GPU memory, with the bits of the CPU's. */
QG_INTERNAL qg_status qg_gpu_tally(qg_context *context, const qg_measured *tensors, qg_tally *tally);

#endif
