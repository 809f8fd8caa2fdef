/* The grouped adder, for NVFP4 and MXFP4. Twice an e2m1 value is a small integer, so a group's sum is a dot
 * product of bytes; only the four scaled sums of a step are cut and added, as offset_sum.h explains. */
#include "realquant/kernel.h"
#include "realquant/offset_sum.h"
#include "realquant/panel.h"

enum {
    GROUPS = 4,
    DEPTH = GROUPS * QG_GROUP,
    QUADS = QG_GROUP / 4,
    ROWS = VECTOR_REGISTERS / 8,
    COLUMNS = 2 * FLOAT_LANES, /* so that a row's exponents fill one vector */
    BIAS = 12, /* makes the right side's doubled elements unsigned, as the dot product wants */
};

/* `live` has a bit for each nonzero element of a group. On the left it and the exponent are repeated to fill
 * 32 bits. */
typedef struct {
    int8_t doubled[ROWS][DEPTH];
    struct {
        double scale;
        int32_t minus_bias, exponent, live;
    } groups[ROWS][GROUPS];
} left_cell;

typedef struct {
    struct {
        int32_t quads[QUADS][COLUMNS];
        double scales[COLUMNS];
        int16_t exponents[COLUMNS], live[COLUMNS];
    } groups[GROUPS];
} right_cell;

static int32_t repeated(int32_t half)
{
    return (int32_t)((uint16_t)half * 0x10001u);
}

static void fill_left(void *memory, const qg_cell_source *source)
{
    left_cell *cell = memory;
    for (int row = 0; row < ROWS; row++) {
        for (int group = 0; group < GROUPS; group++) {
            const float *values = source->values + row * DEPTH + group * QG_GROUP;
            float scale = source->scales ? source->scales[row * GROUPS + group] : 1;
            int32_t sum = 0, live = 0;
#pragma omp simd reduction(+ : sum) reduction(| : live)
            for (int k = 0; k < QG_GROUP; k++) {
                int32_t doubled = (int32_t)(values[k] + values[k]);
                cell->doubled[row][group * QG_GROUP + k] = (int8_t)doubled;
                sum += doubled;
                live |= (doubled != 0) << k;
            }
            cell->groups[row][group].scale = 0.25 * scale;
            cell->groups[row][group].minus_bias = -BIAS * sum;
            cell->groups[row][group].exponent =
                repeated(qg_stored_exponent(scale, source->scale_min_exponent));
            cell->groups[row][group].live = repeated(live);
        }
    }
}

static void fill_right(void *memory, const qg_cell_source *source)
{
    right_cell *cell = memory;
    for (int group = 0; group < GROUPS; group++) {
        for (int column = 0; column < COLUMNS; column += FLOAT_LANES) {
            const float *values = source->values + group * QG_GROUP * COLUMNS + column;
            i32s live = {0}, quads[QUADS] = {0};
            UNROLLED_FOR (int k = 0; k < QG_GROUP; k++) {
                i32s doubled = __builtin_convertvector(*(const f32s *)(values + k * COLUMNS) * 2, i32s);
                quads[k / 4] |= (doubled + BIAS) << 8 * (k % 4);
                live |= (doubled != 0) & (1 << k);
            }
            UNROLLED_FOR (int quad = 0; quad < QUADS; quad++)
                *(i32s *)&cell->groups[group].quads[quad][column] = quads[quad];
            f32s scales =
                source->scales ? *(const f32s *)(source->scales + group * COLUMNS + column) : splat_f32(1);
            UNROLLED_FOR (int lane = 0; lane < FLOAT_LANES; lane += DOUBLE_LANES)
                *(f64s *)&cell->groups[group].scales[column + lane] =
                    load_f32_as_f64((const float *)&scales + lane);
            i32s exponents = stored_exponents(scales, source->scale_min_exponent);
            *(half_i16s *)&cell->groups[group].exponents[column] =
                __builtin_convertvector(exponents, half_i16s);
            *(half_i16s *)&cell->groups[group].live[column] = __builtin_convertvector(live, half_i16s);
        }
    }
}

/* Four times each group's sum, and each output's largest exponent among groups with a nonzero product. */
QG_INLINE void sum_groups(const qg_adder *adder, const left_cell *left, int row, const right_cell *right,
                          int32_t sums[GROUPS][COLUMNS], int16_t tops[COLUMNS])
{
    i16s floor = (int16_t)adder->floor + (i16s){0}, top = floor;
    UNROLLED_FOR (int group = 0; group < GROUPS; group++) {
        UNROLLED_FOR (int column = 0; column < COLUMNS; column += FLOAT_LANES) {
            i32s sum = splat_i32(left->groups[row][group].minus_bias);
            UNROLLED_FOR (int quad = 0; quad < QUADS; quad++) {
                int32_t bytes;
                memcpy(&bytes, &left->doubled[row][group * QG_GROUP + 4 * quad], sizeof bytes);
                sum = dot_quads(sum, *(const i32s *)&right->groups[group].quads[quad][column],
                                splat_i32(bytes));
            }
            *(i32s *)&sums[group][column] = sum;
        }
        i16s dead =
            ((i16s)splat_i32(left->groups[row][group].live) & *(const i16s *)right->groups[group].live) == 0;
        i16s exponents = (i16s)splat_i32(left->groups[row][group].exponent) +
                         *(const i16s *)right->groups[group].exponents;
        top = max_i16(top, (exponents & ~dead) | (floor & dead));
    }
    *(i16s *)tops = top;
}

QG_INLINE void run_tile(const qg_cell_product *product, const left_cell *left, int first_row, int rows,
                        float *c)
{
    const right_cell *right = product->right;
    int32_t group_sums[ROWS][GROUPS][COLUMNS];
    int16_t tops[ROWS][COLUMNS];
    f64s offsets[ROWS][COLUMNS / DOUBLE_LANES], sums[ROWS][COLUMNS / DOUBLE_LANES];
    UNROLLED_FOR (int row = 0; row < rows; row++) {
        if (product->from_zero)
            memset(c + row * product->c_stride, 0, COLUMNS * sizeof *c);
        sum_groups(product->adder, left, first_row + row, right, group_sums[row], tops[row]);
    }
    UNROLLED_FOR (int row = 0; row < rows; row++)
        UNROLLED_FOR (int v = 0; v < COLUMNS / DOUBLE_LANES; v += 2)
            open_wide_step(product->adder, &tops[row][v * DOUBLE_LANES],
                           c + row * product->c_stride + v * DOUBLE_LANES, &offsets[row][v], &sums[row][v]);
    for (int group = 0; group < GROUPS; group++) {
        UNROLLED_FOR (int row = 0; row < rows; row++) {
            f64s row_scale = splat_f64(left->groups[first_row + row][group].scale);
            UNROLLED_FOR (int v = 0; v < COLUMNS / DOUBLE_LANES; v++) {
                i64s term = (i64s)load_i32_as_f64(&group_sums[row][group][v * DOUBLE_LANES]),
                     sign = term & INT64_MIN;
                f64s magnitude = (f64s)(term ^ sign) * ((const f64s *)right->groups[group].scales)[v];
                sums[row][v] =
                    (f64s)((i64s)multiply_add_f64(magnitude, row_scale, (f64s)((i64s)sums[row][v] ^ sign)) ^
                           sign);
            }
        }
    }
    UNROLLED_FOR (int row = 0; row < rows; row++) {
        UNROLLED_FOR (int v = 0; v < COLUMNS / DOUBLE_LANES; v += 2) {
            f32s *result = (f32s *)(c + row * product->c_stride + v * DOUBLE_LANES);
            close_wide_step(product->adder, &offsets[row][v], &sums[row][v], (float *)result);
            *result = without_negative_zeros(*result);
        }
    }
}

static void multiply(const qg_cell_product *shared)
{
    /* Copies, which the compiler can see that stores to c leave alone. */
    qg_cell_product product = *shared;
    qg_adder adder = *shared->adder;
    adder.fp16_result = false;
    product.adder = &adder;
    QG_FOR_EACH_TILE(&product, left_cell, ROWS, float, run_tile)
}

const qg_kernel QG_FOR_THIS_ISA(qg_grouped_kernel) = {
    .rows = {[QG_LEFT] = ROWS, [QG_RIGHT] = COLUMNS},
    .bytes = {[QG_LEFT] = sizeof(left_cell), [QG_RIGHT] = sizeof(right_cell)},
    .depth = DEPTH,
    .scale_span = QG_GROUP,
    .c_size = sizeof(float),
    .rounds_down = true,
    .fill = {[QG_LEFT] = fill_left, [QG_RIGHT] = fill_right},
    .multiply = multiply,
};
