/* The yardstick for work that memory limits. */
#ifndef QG_BENCH_COPYING_H
#define QG_BENCH_COPYING_H

#include "bench/support/timing.h"

/* Two tensors of one type and shape, in one memory. */
typedef struct {
    qg_context *context;
    const qg_tensor *from;
    qg_tensor *to;
} bench_copy;

/* One thread's memcpy, or a copy within the GPU. */
bench_job bench_copy_job(bench_copy *copy);

#endif
