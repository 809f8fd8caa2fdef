/* Float64 sums in order of K. OpenBLAS would be as accurate, but its order, and so its bits, depend on the
 * processor. */
#include "realquant/kernel.h"
#include "realquant/lanes.h"
#include "realquant/panel.h"

enum { DEPTH = 64, ROWS = VECTOR_REGISTERS / 8, VECTORS = 4, COLUMNS = VECTORS * DOUBLE_LANES };

typedef struct {
    double elements[ROWS][DEPTH];
} left_cell;

typedef struct {
    double elements[DEPTH][COLUMNS];
} right_cell;

QG_INLINE void widen(double *restrict elements, const float *values, const float *scales, int count)
{
    for (int i = 0; i < count; i++)
        elements[i] = scales ? (double)values[i] * scales[i] : values[i];
}

static void fill_left(void *cell, const qg_cell_source *source)
{
    widen(cell, source->values, source->scales, ROWS * DEPTH);
}

static void fill_right(void *cell, const qg_cell_source *source)
{
    widen(cell, source->values, source->scales, DEPTH * COLUMNS);
}

QG_INLINE void run_tile(const qg_cell_product *product, const left_cell *left, int first_row, int rows,
                        double *c)
{
    const right_cell *right = product->right;
    size_t stride = product->c_stride;
    f64s sums[ROWS][VECTORS];
    UNROLLED_FOR (int row = 0; row < rows; row++)
        UNROLLED_FOR (int v = 0; v < VECTORS; v++)
            sums[row][v] = product->from_zero ? (f64s){0} : ((f64s *)(c + row * stride))[v];
    for (size_t k = 0; k < product->depth; k++)
        UNROLLED_FOR (int row = 0; row < rows; row++)
            UNROLLED_FOR (int v = 0; v < VECTORS; v++)
                sums[row][v] += left->elements[first_row + row][k] * ((const f64s *)right->elements[k])[v];
    UNROLLED_FOR (int row = 0; row < rows; row++)
        UNROLLED_FOR (int v = 0; v < VECTORS; v++)
            ((f64s *)(c + row * stride))[v] = sums[row][v];
}

static void multiply(const qg_cell_product *product)
{
    QG_FOR_EACH_TILE(product, left_cell, ROWS, double, run_tile)
}

const qg_kernel QG_FOR_THIS_ISA(qg_exact_kernel) = {
    .rows = {[QG_LEFT] = ROWS, [QG_RIGHT] = COLUMNS},
    .bytes = {[QG_LEFT] = sizeof(left_cell), [QG_RIGHT] = sizeof(right_cell)},
    .depth = DEPTH,
    .scale_span = 1,
    .c_size = sizeof(double),
    .fill = {[QG_LEFT] = fill_left, [QG_RIGHT] = fill_right},
    .multiply = multiply,
};
