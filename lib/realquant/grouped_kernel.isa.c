/* The grouped adder, for NVFP4 and MXFP4. Twice an e2m1 value is a small integer, so a group's sum is a dot
 * product of bytes. The four scaled sums of a step are then cut and added as offset_sum.h explains, unless
 * the scales are close enough together to prove that nothing would be cut, as they usually are. */
#include "realquant/kernel.h"
#include "realquant/offset_sum.h"
#include "realquant/panel.h"

enum {
    GROUPS = 4,
    DEPTH = GROUPS * QG_GROUP,
    QUADS = QG_GROUP / 4,
    ROWS = 4,
    COLUMNS = 2 * FLOAT_LANES, /* so that a row's exponents fill one vector */
    VECTORS = COLUMNS / DOUBLE_LANES,
    BIAS = 12,              /* makes the right side's doubled elements unsigned, as the dot product wants */
    TERM_FRACTION_BITS = 8, /* two from the elements, and three from each scale */
    SAFE_EXPONENT = 80,     /* sums of terms this far inside float32's range cannot leave it */
};

/* Of a cell's scales: the least among groups that are not zero, and the greatest. */
typedef struct {
    int32_t least, greatest;
} exponent_range;

/* `live` has a bit for each nonzero element. Here it and the exponent are repeated to fill 32 bits. */
typedef struct {
    double scale;
    int32_t minus_bias, exponent, live;
} left_group;

typedef struct {
    int8_t doubled[ROWS * DEPTH];
    left_group groups[ROWS][GROUPS];
    exponent_range range;
} left_cell;

typedef struct {
    _Alignas(VECTOR_BYTES) int32_t quads[QUADS][COLUMNS];
    double scales[COLUMNS];
    int16_t exponents[COLUMNS], live[COLUMNS];
} right_group;

typedef struct {
    right_group groups[GROUPS];
    exponent_range range;
} right_cell;

static const exponent_range empty_range = {-QG_NO_EXPONENT, QG_NO_EXPONENT};

QG_INLINE void widen_range(exponent_range *range, int32_t exponent, int32_t live)
{
    range->least = qg_min(range->least,
                          qg_select((live != 0) & (exponent != QG_NO_EXPONENT), exponent, -QG_NO_EXPONENT));
    range->greatest = qg_max(range->greatest, exponent);
}

QG_INLINE int32_t repeated(int32_t half)
{
    return (int32_t)((uint16_t)half * 0x10001u);
}

static void fill_left(void *memory, const qg_cell_source *source)
{
    left_cell *restrict cell = memory;
    const float *values = source->values;
    for (int i = 0; i < ROWS * DEPTH; i++)
        cell->doubled[i] = (int8_t)(values[i] + values[i]);
    exponent_range range = empty_range;
    for (int i = 0; i < ROWS * GROUPS; i++) {
        const uint64_t ones = 0x0101010101010101;
        uint64_t halves[2];
        int32_t sum = -BIAS * QG_GROUP, live = 0;
        memcpy(halves, cell->doubled + i * QG_GROUP, sizeof halves);
        UNROLLED_FOR (int half = 0; half < 2; half++) {
            /* Five bits hold an element. Multiplying gathers the bytes in the top one: summed, or a bit of
             * each. */
            uint64_t elements = halves[half] & 31 * ones;
            sum += (int32_t)(((elements + BIAS * ones) & 31 * ones) * ones >> 56);
            live |= (int32_t)(((elements + 31 * ones) >> 5 & ones) * 0x0102040810204080 >> 56) << 8 * half;
        }
        float scale = source->scales ? source->scales[i] : 1;
        int32_t exponent = qg_stored_exponent(scale, source->scale_min_exponent);
        cell->groups[i / GROUPS][i % GROUPS] =
            (left_group){0.25 * scale, -BIAS * sum, repeated(exponent), repeated(live)};
        widen_range(&range, exponent, live);
    }
    cell->range = range;
}

static void fill_right(void *memory, const qg_cell_source *source)
{
    right_cell *cell = memory;
    exponent_range range = empty_range;
    for (int index = 0; index < GROUPS; index++) {
        right_group *group = &cell->groups[index];
        for (int column = 0; column < COLUMNS; column += FLOAT_LANES) {
            const float *values = source->values + index * QG_GROUP * COLUMNS + column;
            i32s live = {0}, quads[QUADS] = {0};
            UNROLLED_FOR (int k = 0; k < QG_GROUP; k++) {
                i32s doubled = __builtin_convertvector(*(const f32s *)(values + k * COLUMNS) * 2, i32s);
                quads[k / 4] |= (doubled + BIAS) << 8 * (k % 4);
                live |= (doubled != 0) & (1 << k);
            }
            UNROLLED_FOR (int quad = 0; quad < QUADS; quad++)
                *(i32s *)&group->quads[quad][column] = quads[quad];
            f32s scales =
                source->scales ? *(const f32s *)(source->scales + index * COLUMNS + column) : splat_f32(1);
            UNROLLED_FOR (int lane = 0; lane < FLOAT_LANES; lane += DOUBLE_LANES)
                *(f64s *)&group->scales[column + lane] = load_f32_as_f64((const float *)&scales + lane);
            i32s exponents = stored_exponents(scales, source->scale_min_exponent);
            *(half_i16s *)&group->exponents[column] = __builtin_convertvector(exponents, half_i16s);
            *(half_i16s *)&group->live[column] = __builtin_convertvector(live, half_i16s);
        }
    }
    for (int index = 0; index < GROUPS; index++)
        for (int column = 0; column < COLUMNS; column++)
            widen_range(&range, cell->groups[index].exponents[column], cell->groups[index].live[column]);
    cell->range = range;
}

/* Four times the sums of one group's products, for one left row. */
QG_INLINE void sum_group(const left_cell *left, int row, const right_cell *right, int group,
                         f64s sums[VECTORS])
{
    UNROLLED_FOR (int column = 0; column < COLUMNS; column += FLOAT_LANES) {
        i32s sum = splat_i32(left->groups[row][group].minus_bias);
        UNROLLED_FOR (int quad = 0; quad < QUADS; quad++) {
            int32_t bytes;
            memcpy(&bytes, &left->doubled[row * DEPTH + group * QG_GROUP + 4 * quad], sizeof bytes);
            sum = dot_quads(sum, *(const i32s *)&right->groups[group].quads[quad][column], splat_i32(bytes));
        }
        UNROLLED_FOR (int lane = 0; lane < FLOAT_LANES; lane += DOUBLE_LANES)
            sums[(column + lane) / DOUBLE_LANES] = load_i32_as_f64((const int32_t *)&sum + lane);
    }
}

/* Every term is a multiple of the cut if no exponent, c's included, is too far above the least. c survives
 * its own exponent's cut if the adder is as wide as float32, and must be checked against the greatest term's.
 */
QG_INLINE bool nothing_is_cut(const qg_adder *adder, exponent_range terms, const float *c, size_t stride,
                              int rows)
{
    int32_t limit = terms.least - TERM_FRACTION_BITS + adder->bits;
    if (adder->bits < 23 || terms.greatest > limit || terms.least > terms.greatest ||
        terms.least < -SAFE_EXPONENT || terms.greatest > SAFE_EXPONENT)
        return false;
    f32s offset = splat_f32(qg_float((terms.greatest - adder->bits + 23 + 127) << 23));
    i32s largest = {0}, changed = {0};
    UNROLLED_FOR (int row = 0; row < rows; row++) {
        UNROLLED_FOR (int column = 0; column < COLUMNS; column += FLOAT_LANES) {
            i32s magnitudes = *(const i32s *)(c + row * stride + column) & INT32_MAX;
            f32s small = (f32s)min_i32(magnitudes, (i32s)offset);
            changed |= (i32s)(small + offset - offset) ^ (i32s)small;
            largest = max_i32(largest, magnitudes);
        }
    }
    return !lanes_below(min_i32(-(changed & INT32_MAX), ((limit + 128) << 23) - 1 - largest), 0);
}

QG_INLINE void add_whole_terms(const qg_adder *adder, const left_cell *left, int row, const right_cell *right,
                               float *c)
{
    f64s sums[VECTORS], terms[VECTORS];
    UNROLLED_FOR (int v = 0; v < VECTORS; v++)
        sums[v] = load_f32_as_f64(c + v * DOUBLE_LANES);
    UNROLLED_FOR (int group = 0; group < GROUPS; group++) {
        sum_group(left, row, right, group, terms);
        UNROLLED_FOR (int v = 0; v < VECTORS; v++)
            sums[v] = multiply_add_f64(terms[v] * ((const f64s *)right->groups[group].scales)[v],
                                       splat_f64(left->groups[row][group].scale), sums[v]);
    }
    UNROLLED_FOR (int v = 0; v < VECTORS; v += 2)
        *(f32s *)(c + v * DOUBLE_LANES) = without_negative_zeros(
            join_floats(cut_to_result(adder, sums[v]), cut_to_result(adder, sums[v + 1])));
}

/* Each output's largest exponent among the groups that have a nonzero product. */
QG_INLINE i16s find_top_exponents(const qg_adder *adder, const left_group *left, const right_group *right)
{
    i16s floor = (int16_t)adder->floor + (i16s){0}, top = floor;
    UNROLLED_FOR (int group = 0; group < GROUPS; group++) {
        i16s dead = ((i16s)splat_i32(left[group].live) & *(const i16s *)right[group].live) == 0;
        i16s exponents = (i16s)splat_i32(left[group].exponent) + *(const i16s *)right[group].exponents;
        top = max_i16(top, (exponents & ~dead) | (floor & dead));
    }
    return top;
}

QG_INLINE void add_cut_terms(const qg_adder *adder, const left_cell *left, int row, const right_cell *right,
                             float *c)
{
    int16_t tops[COLUMNS];
    f64s offsets[VECTORS], sums[VECTORS], terms[VECTORS];
    *(i16s *)tops = find_top_exponents(adder, left->groups[row], right->groups);
    UNROLLED_FOR (int v = 0; v < VECTORS; v += 2)
        open_wide_step(adder, tops + v * DOUBLE_LANES, (i32s){0}, c + v * DOUBLE_LANES, offsets + v,
                       sums + v);
    UNROLLED_FOR (int group = 0; group < GROUPS; group++) {
        sum_group(left, row, right, group, terms);
        UNROLLED_FOR (int v = 0; v < VECTORS; v++) {
            /* With so few terms, negating the sum around a negative one is simpler than counting them. */
            i64s sign = (i64s)terms[v] & INT64_MIN;
            f64s magnitude = (f64s)((i64s)terms[v] ^ sign) * ((const f64s *)right->groups[group].scales)[v];
            f64s sum = multiply_add_f64(magnitude, splat_f64(left->groups[row][group].scale),
                                        (f64s)((i64s)sums[v] ^ sign));
            sums[v] = (f64s)((i64s)sum ^ sign);
        }
    }
    UNROLLED_FOR (int v = 0; v < VECTORS; v += 2) {
        f32s *result = (f32s *)(c + v * DOUBLE_LANES);
        close_wide_step(adder, offsets + v, sums + v, (float *)result);
        *result = without_negative_zeros(*result);
    }
}

QG_INLINE void run_tile(const qg_cell_product *product, const left_cell *left, int first_row, int rows,
                        float *c)
{
    const right_cell *right = product->right;
    size_t stride = product->c_stride;
    for (int row = 0; row < rows && product->from_zero; row++)
        memset(c + row * stride, 0, COLUMNS * sizeof *c);
    exponent_range terms = {left->range.least + right->range.least,
                            left->range.greatest + right->range.greatest};
    if (nothing_is_cut(product->adder, terms, c, stride, rows))
        for (int row = 0; row < rows; row++)
            add_whole_terms(product->adder, left, first_row + row, right, c + row * stride);
    else
        for (int row = 0; row < rows; row++)
            add_cut_terms(product->adder, left, first_row + row, right, c + row * stride);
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
