/* The aligned adder's kernel, for lanes of either width; offset_sum.h explains the method. Each step makes
 * two passes over its products: one finds the largest exponent, in integers a quarter as wide as the lanes,
 * and one cuts and adds. Cells hold magnitudes, and "flips": sign bits that are set where an element's sign
 * differs from the one before, so that one XOR keeps the sum's sign in step with each product's.
 *
 * The including file defines the types lane, lanes, lane_bits, exponent and exponents, and the functions used
 * below. */
#include "realquant/kernel.h"
#include "realquant/panel.h"

enum {
    LANES = VECTOR_BYTES / sizeof(lane),
    VECTORS = 4, /* so that a row's exponents fill one vector */
    ROWS = VECTOR_REGISTERS / 8,
    COLUMNS = VECTORS * LANES,
    DEPTH = QG_MAX_STEP_TERMS,
    VECTORS_PER_FLOAT_VECTOR = FLOAT_LANES / LANES,
};

/* The flip after the last element returns the sum to its true sign. */
typedef struct {
    lane magnitudes[ROWS][DEPTH];
    lane_bits flips[ROWS][DEPTH];
    int32_t exponents[ROWS][DEPTH]; /* repeated to fill 32 bits, which broadcast straight from memory */
    lane_bits last_flips[ROWS];
} left_cell;

typedef struct {
    struct {
        lane magnitudes[COLUMNS];
        lane_bits flips[COLUMNS];
    } elements[DEPTH];
    exponent exponents[DEPTH][COLUMNS];
    lane_bits last_flips[COLUMNS];
} right_cell;

QG_INLINE void store_signs(lane_bits *to, i32s signs)
{
    store_lane_bits(to, signs & INT32_MIN);
}

/* Stores the magnitudes of a vector of elements, and returns their exponents. */
QG_INLINE i32s split(const qg_cell_source *source, const float *values, const f32s *scales, lane *magnitudes)
{
    i32s found = stored_exponents(*(const f32s *)values, source->min_exponent);
    store_magnitudes(magnitudes, values, scales);
    if (scales)
        found =
            max_i32(found + stored_exponents(*scales, source->scale_min_exponent), splat_i32(QG_NO_EXPONENT));
    return fit_exponents(found);
}

static void fill_left(void *memory, const qg_cell_source *source)
{
    left_cell *cell = memory;
    for (int row = 0; row < ROWS; row++) {
        const float *values = source->values + row * DEPTH;
        f32s scales = splat_f32(source->scales ? source->scales[row] : 1);
        for (int k = 0; k < DEPTH; k += FLOAT_LANES) {
            u32s found =
                (u32s)split(source, values + k, source->scales ? &scales : NULL, &cell->magnitudes[row][k]);
            found &= (1u << 8 * sizeof(exponent)) - 1;
            if (sizeof(exponent) == 1)
                found |= found << 8;
            *(u32s *)&cell->exponents[row][k] = found | found << 16;
            i32s before = *(const i32s *)(values + k - 1);
            if (k == 0)
                before &= ~(i32s){-1};
            store_signs(&cell->flips[row][k], *(const i32s *)(values + k) ^ before);
        }
        cell->last_flips[row] = signbit(values[DEPTH - 1]) ? SIGN_BIT : 0;
    }
}

static void fill_right(void *memory, const qg_cell_source *source)
{
    right_cell *cell = memory;
    qg_cell_source local = *source;
    for (int column = 0; column < COLUMNS; column += FLOAT_LANES) {
        const f32s *scales = local.scales ? (const f32s *)(local.scales + column) : NULL;
        i32s before = {0};
        for (int k = 0; k < DEPTH; k++) {
            const float *values = local.values + k * COLUMNS + column;
            store_exponents(&cell->exponents[k][column],
                            split(&local, values, scales, &cell->elements[k].magnitudes[column]));
            store_signs(&cell->elements[k].flips[column], *(const i32s *)values ^ before);
            before = *(const i32s *)values;
        }
        store_signs(&cell->last_flips[column], before);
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

QG_INLINE void add_products(const left_cell *left, int first_row, int rows, const right_cell *right,
                            int begin, int end, lanes sums[][VECTORS])
{
    for (int k = begin; k < end; k++) {
        lanes row_magnitudes[ROWS];
        i32s row_flips[ROWS];
        UNROLLED_FOR (int row = 0; row < rows; row++) {
            row_magnitudes[row] = splat_lanes(left->magnitudes[first_row + row][k]);
            row_flips[row] = splat_lane_bits(left->flips[first_row + row][k]);
        }
        UNROLLED_FOR (int v = 0; v < VECTORS; v++) {
            lanes magnitudes = ((const lanes *)right->elements[k].magnitudes)[v];
            i32s flips = ((const i32s *)right->elements[k].flips)[v];
            KEEP_IN_REGISTER(magnitudes);
            KEEP_IN_REGISTER(flips);
            UNROLLED_FOR (int row = 0; row < rows; row++)
                sums[row][v] = multiply_add(row_magnitudes[row], magnitudes,
                                            (lanes)flip_signs((f32s)sums[row][v], row_flips[row], flips));
        }
    }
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
        exponent tops[ROWS][COLUMNS];
        lanes offsets[ROWS][VECTORS], sums[ROWS][VECTORS];
        find_top_exponents(adder, left, first_row, rows, right, begin, end, tops);
        UNROLLED_FOR (int row = 0; row < rows; row++)
            UNROLLED_FOR (int v = 0; v < VECTORS; v += VECTORS_PER_FLOAT_VECTOR)
                open_step(adder, &tops[row][v * LANES], c + row * stride + v * LANES, &offsets[row][v],
                          &sums[row][v]);

        add_products(left, first_row, rows, right, begin, end, sums);

        bool is_last = end >= (int)product->depth;
        const i32s *flips = (const i32s *)(end < DEPTH ? right->elements[end].flips : right->last_flips);
        UNROLLED_FOR (int row = 0; row < rows; row++) {
            if (is_last) {
                i32s flip = splat_lane_bits(end < DEPTH ? left->flips[first_row + row][end]
                                                        : left->last_flips[first_row + row]);
                UNROLLED_FOR (int v = 0; v < VECTORS; v++)
                    sums[row][v] = (lanes)flip_signs((f32s)sums[row][v], flip, flips[v]);
            }
            UNROLLED_FOR (int v = 0; v < VECTORS; v += VECTORS_PER_FLOAT_VECTOR) {
                f32s *result = (f32s *)(c + row * stride + v * LANES);
                close_step(adder, &offsets[row][v], &sums[row][v], (float *)result);
                if (is_last)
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
