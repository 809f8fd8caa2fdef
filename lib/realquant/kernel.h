/* What an adder's inner kernel gives to panel.c. A panel is a grid of cells, each `depth` long: left cells
 * hold a few rows, whose elements are broadcast, and right cells hold one row for each vector lane of the
 * register tile. */
#ifndef QG_REALQUANT_KERNEL_H
#define QG_REALQUANT_KERNEL_H

#include "core/isa.h"
#include "realquant/adder.h"

enum { QG_MAX_CELL_ROWS = 64, QG_MAX_CELL_DEPTH = 128 };

/* One cell's share of an operand, padded with zeros: [rows][depth] for the left side and [depth][rows] for
 * the right. Scales have the same order, with one for each scale_span
 * of depth; they are NULL if the operand has none. */
typedef struct {
    const float *values, *scales;
    int32_t min_exponent, scale_min_exponent;
} qg_cell_source;

/* One right cell by a column of left cells. */
typedef struct {
    const qg_adder *adder;
    const void *left, *right;
    size_t rows, depth; /* left rows in all, and how much of the cells' depth is in use */
    bool from_zero;
    void *c; /* [rows][right_rows] */
    size_t c_stride;
} qg_cell_product;

typedef struct {
    size_t rows[2], bytes[2]; /* of a cell, by qg_side */
    size_t depth, scale_span, c_size;
    bool rounds_down; /* multiply() needs FE_DOWNWARD */
    void (*fill[2])(void *cell, const qg_cell_source *source);
    void (*multiply)(const qg_cell_product *product);
} qg_kernel;

QG_DECLARE_FOR_EACH_ISA(const qg_kernel, qg_narrow_kernel);
QG_DECLARE_FOR_EACH_ISA(const qg_kernel, qg_wide_kernel);
QG_DECLARE_FOR_EACH_ISA(const qg_kernel, qg_grouped_kernel);
QG_DECLARE_FOR_EACH_ISA(const qg_kernel, qg_integer_kernel);
QG_DECLARE_FOR_EACH_ISA(const qg_kernel, qg_exact_kernel);

/* to[i][j] = from[i * i_stride + j * j_stride] for i < i_count and j < j_count, and 0 in the rest of
 * to[height][width]. The width is a whole number of vectors. */
typedef void qg_stage_function(const float *from, size_t i_stride, size_t j_stride, size_t i_count,
                               size_t j_count, float *to, size_t height, size_t width);
QG_DECLARE_FOR_EACH_ISA(qg_stage_function, qg_stage);

/* Calls tile(product, cell, row in the cell, rows, c), with `rows` a constant so that its loops unroll: whole
 * left cells at once, and the last few rows one by one. */
#define QG_FOR_EACH_TILE(product, cell_type, cell_rows, c_type, tile)                                        \
    for (size_t row = 0; row < (product)->rows;) {                                                           \
        const cell_type *cell = (const cell_type *)(product)->left + row / (cell_rows);                      \
        bool whole = (product)->rows - row + row % (cell_rows) >= (cell_rows);                               \
        void *c = (c_type *)(product)->c + row * (product)->c_stride;                                        \
        if (whole)                                                                                           \
            tile(product, cell, 0, cell_rows, c);                                                            \
        else                                                                                                 \
            tile(product, cell, (int)(row % (cell_rows)), 1, c);                                             \
        row += whole ? (cell_rows) : 1;                                                                      \
    }

#endif
