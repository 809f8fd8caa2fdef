/* Copying a block of strided floats into a dense, padded one. */
#include "realquant/kernel.h"
#include "realquant/lanes.h"

/* Interleaving each row with the one half a square below, once for each bit of the side, transposes it. */
QG_INLINE void transpose_square(const float *from, size_t from_stride, float *to, size_t to_stride)
{
    f32s rows[FLOAT_LANES];
    UNROLLED_FOR (int i = 0; i < FLOAT_LANES; i++)
        rows[i] = *(const f32s *)(from + i * from_stride);
    UNROLLED_FOR (int round = 0; round < __builtin_ctz(FLOAT_LANES); round++) {
        f32s zipped[FLOAT_LANES];
        UNROLLED_FOR (int i = 0; i < FLOAT_LANES; i++)
            zipped[i] = zip(rows[i / 2], rows[i / 2 + FLOAT_LANES / 2], i % 2);
        UNROLLED_FOR (int i = 0; i < FLOAT_LANES; i++)
            rows[i] = zipped[i];
    }
    UNROLLED_FOR (int i = 0; i < FLOAT_LANES; i++)
        *(f32s *)(to + i * to_stride) = rows[i];
}

void QG_FOR_THIS_ISA(qg_stage)(const float *from, size_t i_stride, size_t j_stride, size_t i_count,
                               size_t j_count, float *to, size_t height, size_t width)
{
    if (i_count < height || j_count < width)
        memset(to, 0, height * width * sizeof *to);
    size_t i_done = 0, j_done = j_count / FLOAT_LANES * FLOAT_LANES;
    if (j_stride == 1) {
        i_done = i_count;
        for (size_t j = 0; j < j_done; j += FLOAT_LANES)
            for (size_t i = 0; i < i_done; i++)
                *(f32s *)(to + i * width + j) = *(const f32s *)(from + i * i_stride + j);
    } else if (i_stride == 1) {
        i_done = i_count / FLOAT_LANES * FLOAT_LANES;
        for (size_t j = 0; j < j_done; j += FLOAT_LANES)
            for (size_t i = 0; i < i_done; i += FLOAT_LANES)
                transpose_square(from + j * j_stride + i, j_stride, to + i * width + j, width);
    }
    for (size_t i = j_done == j_count ? i_done : 0; i < i_count; i++)
        for (size_t j = i < i_done ? j_done : 0; j < j_count; j++)
            to[i * width + j] = from[i * i_stride + j * j_stride];
}
