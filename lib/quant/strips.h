/* What the kernels share: strips of QG_STRIP elements, short enough to stay in vector registers. */
#ifndef QG_QUANT_STRIPS_H
#define QG_QUANT_STRIPS_H

#include "quant/vectors.h"

QG_INLINE size_t qg_padded(size_t count)
{
    return (count + QG_STRIP - 1) & -(size_t)QG_STRIP;
}

QG_INLINE void qg_fill_16(float *numbers, float number)
{
#pragma omp simd
    for (size_t i = 0; i < 16; i++)
        numbers[i] = number;
}

/* `grouped` promises a shift that is not 0. The strip then stays in registers. */
QG_INLINE void qg_expand_strip(qg_by_element source, bool grouped, size_t first, float *restrict strip)
{
    if (!grouped && source.shift == 0) {
#pragma GCC unroll 4
        for (size_t i = 0; i < QG_STRIP; i += 16) /* in parts, for the reason that qg_clear_strip() gives */
            memcpy(strip + i, source.numbers + first + i, 16 * sizeof *strip);
        return;
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < QG_STRIP; i += 16)
        qg_fill_16(strip + i, source.numbers[(first + i) >> source.shift]);
}

#endif
