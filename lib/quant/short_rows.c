#include "quant/short_rows.h"

/* Two moves of a constant size, which may overlap, cost far less than a call to memcpy. */
QG_INLINE void copy_ends(char *to, size_t to_stride, const char *from, size_t from_stride, size_t rows,
                         size_t move)
{
    size_t last = qg_min_size(to_stride, from_stride) - move;
    for (size_t row = 0; row < rows; row++, to += to_stride, from += from_stride) {
        memcpy(to, from, move);
        if (last)
            memcpy(to + last, from + last, move);
    }
}

void qg_copy_rows(void *to, size_t to_stride, const void *from, size_t from_stride, size_t rows)
{
    size_t bytes = qg_min_size(to_stride, from_stride);
    if (bytes < 2)
        copy_ends(to, to_stride, from, from_stride, rows, 1);
    else if (bytes < 4)
        copy_ends(to, to_stride, from, from_stride, rows, 2);
    else if (bytes < 8)
        copy_ends(to, to_stride, from, from_stride, rows, 4);
    else if (bytes < 16)
        copy_ends(to, to_stride, from, from_stride, rows, 8);
    else if (bytes <= 32)
        copy_ends(to, to_stride, from, from_stride, rows, 16);
    else
        copy_ends(to, to_stride, from, from_stride, rows, bytes);
}
