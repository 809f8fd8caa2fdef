/* Cutting operands and results into the cells of an inner kernel. */
#include "realquant/panel.h"

#include "realquant/kernel.h"

#include <fenv.h>
#include <stdalign.h>
#include <stdlib.h>

/* A step's sum and its offset share float32's 24 bits. */
enum { MOST_NARROW_BITS = 14 };

struct qg_panel {
    qg_adder adder;
    const qg_kernel *kernel;
    qg_stage_function *stage;
    qg_side side;
    size_t rows, depth;
    alignas(64) char cells[]; /* [cells along the depth][cells along the rows] */
};

static const qg_kernel *choose_kernel(qg_isa isa, const qg_adder *adder, bool short_range)
{
    switch (adder->kind) {
    case QG_ADDER_ALIGNED:
        return short_range && adder->bits <= MOST_NARROW_BITS && !adder->fp16_result
                   ? QG_CHOOSE_FOR_ISA(isa, qg_narrow_kernel)
                   : QG_CHOOSE_FOR_ISA(isa, qg_wide_kernel);
    case QG_ADDER_GROUPED:
        return QG_CHOOSE_FOR_ISA(isa, qg_grouped_kernel);
    case QG_ADDER_INTEGER:
        return QG_CHOOSE_FOR_ISA(isa, qg_integer_kernel);
    default:
        return QG_CHOOSE_FOR_ISA(isa, qg_exact_kernel);
    }
}

size_t qg_panel_bytes(qg_isa isa, const qg_adder *adder, bool short_range, qg_side side, size_t max_rows,
                      size_t max_depth)
{
    const qg_kernel *kernel = choose_kernel(isa, adder, short_range);
    size_t cells = qg_divide_up(max_rows, kernel->rows[side]) * qg_divide_up(max_depth, kernel->depth);
    return qg_round_up(sizeof(qg_panel) + cells * kernel->bytes[side], alignof(qg_panel));
}

qg_panel *qg_panel_place(void *memory, qg_isa isa, const qg_adder *adder, bool short_range, qg_side side)
{
    qg_panel *panel = memory;
    *panel = (qg_panel){
        *adder, choose_kernel(isa, adder, short_range), QG_CHOOSE_FOR_ISA(isa, qg_stage), side, 0, 0};
    return panel;
}

qg_status qg_panel_create(qg_context *context, const qg_adder *adder, bool short_range, qg_side side,
                          size_t max_rows, size_t max_depth, qg_panel **panel)
{
    void *memory =
        qg_allocate(context, 1, qg_panel_bytes(context->isa, adder, short_range, side, max_rows, max_depth));
    *panel = memory ? qg_panel_place(memory, context->isa, adder, short_range, side) : NULL;
    return memory ? QG_OK : QG_OUT_OF_MEMORY;
}

void qg_panel_destroy(qg_panel *panel)
{
    free(panel);
}

static size_t cell_offset(const qg_panel *panel, size_t row, size_t k)
{
    size_t cell_rows = panel->kernel->rows[panel->side];
    size_t index = k / panel->kernel->depth * qg_divide_up(panel->rows, cell_rows) + row / cell_rows;
    return index * panel->kernel->bytes[panel->side];
}

static void stage_values(const qg_panel *panel, const qg_operand *operand, size_t row, size_t k, float *to)
{
    size_t cell_rows = panel->kernel->rows[panel->side], cell_depth = panel->kernel->depth;
    size_t rows = qg_min_size(cell_rows, operand->rows - row),
           depth = qg_min_size(cell_depth, operand->depth - k);
    const float *from = operand->values + row * operand->row_stride + k * operand->depth_stride;
    if (panel->side == QG_LEFT)
        panel->stage(from, operand->row_stride, operand->depth_stride, rows, depth, to, cell_rows,
                     cell_depth);
    else
        panel->stage(from, operand->depth_stride, operand->row_stride, depth, rows, to, cell_depth,
                     cell_rows);
}

/* Padding repeats the last scale, which is harmless beside its zeros. */
static void stage_scales(const qg_panel *panel, const qg_operand *operand, size_t row, size_t k, float *to)
{
    size_t cell_rows = panel->kernel->rows[panel->side], span = panel->kernel->scale_span;
    size_t spans = panel->kernel->depth / span, last_row = operand->rows - 1 - row;
    size_t row_step = panel->side == QG_LEFT ? spans : 1, span_step = panel->side == QG_LEFT ? 1 : cell_rows;
    for (size_t j = 0; j < spans; j++) {
        size_t column = qg_min_size(k + j * span, operand->depth - 1) / operand->scale_block;
        const float *from = operand->scales + row * operand->scale_stride + column;
        for (size_t i = 0; i < cell_rows; i++)
            to[i * row_step + j * span_step] = from[qg_min_size(i, last_row) * operand->scale_stride];
    }
}

void qg_panel_fill(qg_panel *panel, const qg_operand *operand)
{
    enum { CELL = QG_MAX_CELL_ROWS * QG_MAX_CELL_DEPTH };
    alignas(64) float values[CELL], scales[CELL];
    qg_cell_source source = {values, operand->scales ? scales : NULL, operand->min_exponent,
                             operand->scale_min_exponent};
    const qg_kernel *kernel = panel->kernel;
    panel->rows = operand->rows;
    panel->depth = operand->depth;
    char *cell = panel->cells;
    for (size_t k = 0; k < operand->depth; k += kernel->depth) {
        for (size_t row = 0; row < operand->rows; row += kernel->rows[panel->side]) {
            stage_values(panel, operand, row, k, values);
            if (operand->scales)
                stage_scales(panel, operand, row, k, scales);
            kernel->fill[panel->side](cell, &source);
            cell += kernel->bytes[panel->side];
        }
    }
}

/* One column of right cells, for the left rows from `row`, which starts a cell. */
static void multiply_strip(const qg_panel *left, const qg_panel *right, size_t row, size_t column,
                           qg_cell_product product)
{
    for (size_t k = 0; k < left->depth; k += left->kernel->depth) {
        product.left = left->cells + cell_offset(left, row, k);
        product.right = right->cells + cell_offset(right, column, k);
        product.depth = qg_min_size(left->kernel->depth, left->depth - k);
        left->kernel->multiply(&product);
        product.from_zero = false;
    }
}

/* Kernels write whole cells, so the last few columns go through a buffer. */
static void multiply_ragged_strip(const qg_panel *left, const qg_panel *right, size_t column,
                                  qg_cell_product product)
{
    enum { BAND = 48 }; /* whole left cells of any kernel */
    alignas(64) char buffer[BAND * QG_MAX_CELL_ROWS * sizeof(double)];
    size_t size = left->kernel->c_size, width = left->kernel->rows[QG_RIGHT],
           used = (right->rows - column) * size;
    char *c = product.c;
    size_t c_bytes = product.c_stride * size;
    product.c = buffer;
    product.c_stride = width;
    for (size_t row = 0; row < left->rows; row += BAND) {
        product.rows = qg_min_size(BAND, left->rows - row);
        if (!product.from_zero)
            memset(buffer, 0, product.rows * width * size);
        for (size_t i = 0; i < product.rows && !product.from_zero; i++)
            memcpy(buffer + i * width * size, c + (row + i) * c_bytes, used);
        multiply_strip(left, right, row, column, product);
        for (size_t i = 0; i < product.rows; i++)
            memcpy(c + (row + i) * c_bytes, buffer + i * width * size, used);
    }
}

void qg_panel_multiply(const qg_panel *left, const qg_panel *right, bool accumulate, void *c, size_t c_stride)
{
    const qg_kernel *kernel = left->kernel;
    for (size_t row = 0; row < left->rows && !left->depth && !accumulate; row++)
        memset((char *)c + row * c_stride * kernel->c_size, 0, right->rows * kernel->c_size);

    int callers_rounding = fegetround();
    if (kernel->rounds_down)
        fesetround(FE_DOWNWARD);
    for (size_t column = 0; column < right->rows && left->depth; column += kernel->rows[QG_RIGHT]) {
        qg_cell_product product = {.adder = &left->adder,
                                   .rows = left->rows,
                                   .from_zero = !accumulate,
                                   .c = (char *)c + column * kernel->c_size,
                                   .c_stride = c_stride};
        if (right->rows - column >= kernel->rows[QG_RIGHT])
            multiply_strip(left, right, 0, column, product);
        else
            multiply_ragged_strip(left, right, column, product);
    }
    fesetround(callers_rounding);
}
