/* The aligned adder's kernel, for lanes of either width; offset_sum.h explains the method. Each step makes
 * two passes over its products: one finds the largest exponent, in integers a quarter as wide as the lanes,
 * and one, which is a plain matrix product's inner loop, cuts and adds.
 *
 * The including file defines the types lane, lanes, exponent and exponents, and the names used below. */
#include "realquant/kernel.h"
#include "realquant/panel.h"

enum {
    LANES = VECTOR_BYTES / sizeof(lane),
    VECTORS = 4, /* so that a row's exponents fill one vector */
    ROWS = VECTOR_REGISTERS == 32 ? 4 : 3,
    COLUMNS = VECTORS * LANES,
    DEPTH = QG_MAX_STEP_TERMS,
    VECTORS_PER_FLOAT_VECTOR = FLOAT_LANES / LANES,
};

/* `positive` and `negative` have a bit for each element of a row. */
typedef struct {
    lane nudged[ROWS][DEPTH];
    int32_t exponents[ROWS][DEPTH]; /* repeated to fill 32 bits, which broadcast straight from memory */
    uint32_t positive[ROWS], negative[ROWS];
} left_cell;

typedef struct {
    lane values[DEPTH][COLUMNS];
    exponent exponents[DEPTH][COLUMNS];
    uint32_t positive[COLUMNS], negative[COLUMNS];
} right_cell;

QG_INLINE i32s scaled_exponents(const qg_cell_source *source, f32s values, const f32s *scales)
{
    i32s found = stored_exponents(values, source->min_exponent);
    if (scales)
        found =
            max_i32(found + stored_exponents(*scales, source->scale_min_exponent), splat_i32(QG_NO_EXPONENT));
    return fit_exponents(found);
}

static void fill_left(void *memory, const qg_cell_source *shared)
{
    left_cell *cell = memory;
    qg_cell_source source = *shared;
    for (int row = 0; row < ROWS; row++) {
        f32s row_scale = splat_f32(source.scales ? source.scales[row] : 1);
        const f32s *scales = source.scales ? &row_scale : NULL;
        uint32_t signs = 0, zeros = 0;
        UNROLLED_FOR (int k = 0; k < DEPTH; k += FLOAT_LANES) {
            const float *values = source.values + row * DEPTH + k;
            store_lanes(&cell->nudged[row][k], values, scales, 1 + LANE_EPSILON);
            u32s found = (u32s)scaled_exponents(&source, *(const f32s *)values, scales) &
                         ((1u << 8 * sizeof(exponent)) - 1);
            if (sizeof(exponent) == 1)
                found |= found << 8;
            *(u32s *)&cell->exponents[row][k] = found | found << 16;
            signs |= lanes_below(*(const i32s *)values, 0) << k;
            zeros |= lanes_below(*(const i32s *)values & INT32_MAX, 1) << k;
        }
        cell->positive[row] = ~signs & ~zeros;
        cell->negative[row] = signs & ~zeros;
    }
}

static void fill_right(void *memory, const qg_cell_source *shared)
{
    right_cell *cell = memory;
    qg_cell_source source = *shared;
    for (int column = 0; column < COLUMNS; column += FLOAT_LANES) {
        const f32s *scales = source.scales ? (const f32s *)(source.scales + column) : NULL;
        u32s positive = {0}, negative = {0};
        for (int k = DEPTH - 1; k >= 0; k--) {
            const float *values = source.values + k * COLUMNS + column;
            f32s vector = *(const f32s *)values;
            store_lanes(&cell->values[k][column], values, scales, 1);
            store_exponents(&cell->exponents[k][column], scaled_exponents(&source, vector, scales));
            positive += positive - (u32s)(vector > 0);
            negative += negative - (u32s)(vector < 0);
        }
        *(u32s *)&cell->positive[column] = positive;
        *(u32s *)&cell->negative[column] = negative;
    }
}

QG_INLINE void find_top_exponents(const qg_adder *adder, const left_cell *left, int first_row, int rows,
                                  const right_cell *right, int begin, int end, exponent tops[][COLUMNS])
{
    exponents found[ROWS];
    UNROLLED_FOR (int row = 0; row < rows; row++)
        found[row] = first_top(adder);
    for (int k = begin; k < end; k += 4) {
        const exponents *columns = (const exponents *)right->exponents[k];
        UNROLLED_FOR (int row = 0; row < rows; row++) {
            exponents sums[4];
            UNROLLED_FOR (int i = 0; i < 4; i++)
                sums[i] = columns[i] + (exponents)splat_i32(left->exponents[first_row + row][k + i]);
            found[row] = max_exponents(
                found[row], max_exponents(max_exponents(sums[0], sums[1]), max_exponents(sums[2], sums[3])));
        }
    }
    UNROLLED_FOR (int row = 0; row < rows; row++)
        *(exponents *)tops[row] = last_top(found[row]);
}

QG_INLINE i32s count_negative_products(const left_cell *left, int row, const right_cell *right, int column,
                                       uint32_t step)
{
    return count_bits(((left->positive[row] & step) & *(const u32s *)&right->negative[column]) |
                      ((left->negative[row] & step) & *(const u32s *)&right->positive[column]));
}

QG_INLINE void add_products(const left_cell *left, int first_row, int rows, const right_cell *right,
                            int begin, int end, lanes sums[][VECTORS])
{
    for (int k = begin; k < end; k++)
        UNROLLED_FOR (int v = 0; v < VECTORS; v++)
            UNROLLED_FOR (int row = 0; row < rows; row++)
                sums[row][v] = multiply_add(splat_lanes(left->nudged[first_row + row][k]),
                                            ((const lanes *)right->values[k])[v], sums[row][v]);
}

QG_INLINE void run_tile(const qg_cell_product *product, const left_cell *left, int first_row, int rows,
                        float *c)
{
    const qg_adder *adder = product->adder;
    const right_cell *right = product->right;
    size_t stride = product->c_stride;
    for (int row = 0; row < rows && product->from_zero; row++)
        memset(c + row * stride, 0, COLUMNS * sizeof *c);

    for (int begin = 0, end; begin < (int)product->depth; begin = end) {
        end = begin + adder->block;
        uint32_t step = UINT32_MAX >> (DEPTH - adder->block) << begin;
        exponent tops[ROWS][COLUMNS];
        lanes offsets[ROWS][VECTORS], sums[ROWS][VECTORS];
        find_top_exponents(adder, left, first_row, rows, right, begin, end, tops);
        UNROLLED_FOR (int row = 0; row < rows; row++)
            UNROLLED_FOR (int v = 0; v < VECTORS; v += VECTORS_PER_FLOAT_VECTOR)
                open_step(adder, &tops[row][v * LANES],
                          count_negative_products(left, first_row + row, right, v * LANES, step),
                          c + row * stride + v * LANES, &offsets[row][v], &sums[row][v]);

        add_products(left, first_row, rows, right, begin, end, sums);

        UNROLLED_FOR (int row = 0; row < rows; row++) {
            UNROLLED_FOR (int v = 0; v < VECTORS; v += VECTORS_PER_FLOAT_VECTOR) {
                f32s *result = (f32s *)(c + row * stride + v * LANES);
                close_step(adder, &offsets[row][v], &sums[row][v], (float *)result);
                if (end >= (int)product->depth)
                    *result = without_negative_zeros(*result);
            }
        }
    }
}

static void multiply(const qg_cell_product *shared)
{
    /* Copies, which the compiler can see that stores to c leave alone. */
    qg_cell_product product = *shared;
    qg_adder adder = *shared->adder;
    product.adder = &adder;
    QG_FOR_EACH_TILE(&product, left_cell, ROWS, float, run_tile)
}

const qg_kernel QG_FOR_THIS_ISA(KERNEL_NAME) = {
    .rows = {[QG_LEFT] = ROWS, [QG_RIGHT] = COLUMNS},
    .bytes = {[QG_LEFT] = sizeof(left_cell), [QG_RIGHT] = sizeof(right_cell)},
    .depth = DEPTH,
    .scale_span = DEPTH,
    .c_size = sizeof(float),
    .rounds_down = true,
    .fill = {[QG_LEFT] = fill_left, [QG_RIGHT] = fill_right},
    .multiply = multiply,
};
