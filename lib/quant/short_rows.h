/* Rows too short to be worth a run each, as in a convolution's weights. The CPU copies several into one run,
 * each padded with zeros to whole blocks and bytes, and copies the results back. */
#ifndef QG_QUANT_SHORT_ROWS_H
#define QG_QUANT_SHORT_ROWS_H

#include "quant/kernels.h"

typedef struct {
    size_t width; /* of a padded row, or 0 if the rows are not short */
    size_t rows;  /* in one run */
    qg_grid grid; /* of that run */
} qg_short_rows;

QG_INLINE qg_short_rows qg_plan_short_rows(const qg_grid *grid, bool one_scale)
{
    size_t block = grid->scale_columns == 1 ? qg_round_up(grid->columns, 16) : grid->block_columns;
    size_t width = block * grid->scale_columns;
    qg_short_rows plan = {.grid = *grid};
    if (grid->rows == 1 || (grid->block_rows != 1 && !one_scale) || block % 2 || width > QG_RUN / 4)
        return plan;
    plan.width = width;
    plan.rows = QG_RUN / width;
    plan.grid.rows = plan.grid.block_rows = 1;
    plan.grid.columns = plan.rows * width;
    plan.grid.block_columns = one_scale ? plan.grid.columns : block;
    plan.grid.scale_columns *= one_scale ? 1 : plan.rows;
    return plan;
}

/* As much of each row as both strides hold. */
void qg_copy_rows(void *to, size_t to_stride, const void *from, size_t from_stride, size_t rows);

#endif
