/* The integer adder. Elements are widened to 16 bits, where no pair of products can saturate. */
#include "realquant/kernel.h"
#include "realquant/lanes.h"
#include "realquant/panel.h"

enum { DEPTH = 128, ROWS = 4, VECTORS = VECTOR_REGISTERS / 8, COLUMNS = VECTORS * FLOAT_LANES };

typedef struct {
    int16_t elements[ROWS][DEPTH];
} left_cell;

typedef struct {
    int32_t pairs[DEPTH / 2][COLUMNS];
} right_cell;

static void fill_left(void *cell, const qg_cell_source *source)
{
    int16_t *restrict elements = cell;
    const float *values = source->values;
    for (int i = 0; i < ROWS * DEPTH; i++)
        elements[i] = (int16_t)values[i];
}

static void fill_right(void *memory, const qg_cell_source *source)
{
    right_cell *cell = memory;
    const f32s *values = (const f32s *)source->values;
    for (int pair = 0; pair < DEPTH / 2; pair++) {
        UNROLLED_FOR (int v = 0; v < VECTORS; v++) {
            u32s even = (u32s) __builtin_convertvector(values[2 * pair * VECTORS + v], i32s);
            u32s odd = (u32s) __builtin_convertvector(values[(2 * pair + 1) * VECTORS + v], i32s);
            ((u32s *)cell->pairs[pair])[v] = (even & 0xFFFF) | odd << 16;
        }
    }
}

QG_INLINE void run_tile(const qg_cell_product *product, const left_cell *left, int first_row, int rows,
                        int32_t *c)
{
    const right_cell *right = product->right;
    size_t stride = product->c_stride;
    i32s sums[ROWS][VECTORS];
    UNROLLED_FOR (int row = 0; row < rows; row++)
        UNROLLED_FOR (int v = 0; v < VECTORS; v++)
            sums[row][v] = product->from_zero ? (i32s){0} : ((i32s *)(c + row * stride))[v];
    for (size_t pair = 0; 2 * pair < product->depth; pair++) {
        UNROLLED_FOR (int row = 0; row < rows; row++) {
            int32_t elements;
            memcpy(&elements, &left->elements[first_row + row][2 * pair], sizeof elements);
            UNROLLED_FOR (int v = 0; v < VECTORS; v++)
                sums[row][v] =
                    dot_pairs(sums[row][v], splat_i32(elements), ((const i32s *)right->pairs[pair])[v]);
        }
    }
    UNROLLED_FOR (int row = 0; row < rows; row++)
        UNROLLED_FOR (int v = 0; v < VECTORS; v++)
            ((i32s *)(c + row * stride))[v] = sums[row][v];
}

static void multiply(const qg_cell_product *product)
{
    QG_FOR_EACH_TILE(product, left_cell, ROWS, int32_t, run_tile)
}

const qg_kernel QG_FOR_THIS_ISA(qg_integer_kernel) = {
    .rows = {[QG_LEFT] = ROWS, [QG_RIGHT] = COLUMNS},
    .bytes = {[QG_LEFT] = sizeof(left_cell), [QG_RIGHT] = sizeof(right_cell)},
    .depth = DEPTH,
    .scale_span = DEPTH,
    .c_size = sizeof(int32_t),
    .fill = {[QG_LEFT] = fill_left, [QG_RIGHT] = fill_right},
    .multiply = multiply,
};
