/* The rotation of quant/rotation.h on the CPU, a piece of whole groups at a time. */
#ifndef QG_QUANT_ROTATOR_H
#define QG_QUANT_ROTATOR_H

#include "quant/engines.h"

/* Whether a format's groups, if it has any, are short enough to be turned as their runs are read. Longer ones
 * need a copy of the whole tensor. */
QG_INLINE bool qg_rotates_in_runs(const qg_format *format)
{
    return format->rotation <= QG_RUN;
}

/* For such a format. Without a rotation the size is 0. */
typedef struct qg_rotator {
    qg_isa isa;
    size_t size;
    double weights[QG_RUN];
} qg_rotator;

void qg_make_rotator(qg_isa isa, const qg_format *format, qg_rotator *rotator);

/* Any `count` rotated values from `first` on. Returns how many of those inputs were NaN or Inf. */
size_t qg_rotate_range(const qg_rotator *rotator, const qg_tensor *input, size_t first, size_t count,
                       float *rotated);

/* The largest magnitude among them, as float32 bits. */
int32_t qg_rotated_amax(const qg_rotator *rotator, const qg_tensor *input, size_t first, size_t count);

/* qg_dequantize_range(), turned back. The job's decoding is that of float64. */
void qg_dequantize_rotated_range(const qg_rotator *rotator, const qg_dequantize_job *job, size_t first,
                                 size_t count, void *values);

#endif
