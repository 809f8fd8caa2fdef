/* Products in float64. The result is cut into tiles by its shape alone, and one thread sums each tile, so
 * that the bits do not depend on the team. Operands become doubles one panel at a time. */
#include "quantgap/fakequant.h"

#include "core/tensor.h"
#include "fakequant/blas.h"
#include "fakequant/factor.h"

#include <cblas.h>
#include <omp.h>
#include <stdlib.h>

enum {
    LARGEST_SIDE = 1024,
    SMALLEST_SIDE = 64,
    PANEL_DEPTH = 256,
    THIN_SIDE = 32,
    THIN_DEPTH = 1024,
    WANTED_TILES = 16,
    WORK_PER_THREAD = 1 << 20
};

typedef struct {
    size_t rows, columns;
} extent;

/* A thin result's time goes into reading the larger operand: long runs of it, in panels that stay in cache.
 */
static size_t panel_depth(extent tile)
{
    return qg_max_size(tile.rows, tile.columns) <= THIN_SIDE ? THIN_DEPTH : PANEL_DEPTH;
}

/* Large tiles spend least on converting and packing, but a small result still needs some for each core. */
static extent choose_tile(extent whole, size_t depth)
{
    if (qg_min_size(whole.rows, whole.columns) <= THIN_SIDE && depth > PANEL_DEPTH)
        return (extent){qg_min_size(whole.rows, THIN_SIDE), qg_min_size(whole.columns, THIN_SIDE)};
    extent parts = {qg_divide_up(whole.rows, LARGEST_SIDE), qg_divide_up(whole.columns, LARGEST_SIDE)};
    for (;;) {
        extent tile = {qg_divide_up(whole.rows, parts.rows), qg_divide_up(whole.columns, parts.columns)};
        if (parts.rows * parts.columns >= WANTED_TILES ||
            qg_max_size(tile.rows, tile.columns) < 2 * SMALLEST_SIDE)
            return tile;
        if (tile.rows > tile.columns)
            parts.rows *= 2;
        else
            parts.columns *= 2;
    }
}

/* `size` elements of a factor, from a row and a column on. */
static void load_panel(const qg_factor *factor, size_t row, size_t column, extent size, double *panel)
{
    size_t depth = qg_columns(&factor->tensor.shape);
    if (size.columns == depth)
        size = (extent){1, size.rows * depth};
    for (size_t i = 0; i < size.rows; i++)
        qg_load_factor(factor, (row + i) * depth + column, size.columns, panel + i * size.columns);
}

static size_t scratch_doubles(extent tile)
{
    return qg_round_up(tile.rows * tile.columns + (tile.rows + tile.columns) * panel_depth(tile), 8);
}

static void multiply_tile(const qg_factor *x, const qg_factor *w, size_t row, size_t column, extent tile,
                          size_t step, double *scratch, const qg_tensor *y)
{
    double *x_panel = scratch, *w_panel = x_panel + tile.rows * step;
    double *sums = w_panel + tile.columns * step;
    size_t depth = qg_columns(&x->tensor.shape);
    memset(sums, 0, tile.rows * tile.columns * sizeof *sums);
    for (size_t k = 0; k < depth; k += step) {
        size_t length = qg_min_size(step, depth - k);
        load_panel(x, row, k, (extent){tile.rows, length}, x_panel);
        load_panel(w, column, k, (extent){tile.columns, length}, w_panel);
        cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)tile.rows, (int)tile.columns, (int)length,
                    1, x_panel, (int)length, w_panel, (int)length, 1, sums, (int)tile.columns);
    }
    for (size_t i = 0; i < tile.rows; i++)
        qg_store_doubles(y, (row + i) * qg_columns(&y->shape) + column, tile.columns,
                         sums + i * tile.columns);
}

static qg_status multiply(qg_context *context, const qg_factor *x, const qg_factor *w, const qg_tensor *y)
{
    extent whole = {qg_rows(&y->shape), qg_columns(&y->shape)},
           tile = choose_tile(whole, qg_columns(&x->tensor.shape));
    size_t across = qg_divide_up(whole.columns, tile.columns);
    size_t tiles = qg_divide_up(whole.rows, tile.rows) * across, done = 0;
    double work = (double)qg_count(&x->tensor.shape) * (double)whole.columns;
    int team = qg_blas_team_size(context, work < WORK_PER_THREAD ? 1 : tiles);
    double *scratch = qg_allocate(context, (size_t)team * scratch_doubles(tile), sizeof *scratch);
    if (!scratch)
        return QG_OUT_OF_MEMORY;
    int blas_threads = qg_blas_begin();
#pragma omp parallel for schedule(dynamic) num_threads(team)
    for (size_t index = 0; index < tiles; index++) {
        size_t row = index / across * tile.rows, column = index % across * tile.columns;
        extent size = {qg_min_size(tile.rows, whole.rows - row),
                       qg_min_size(tile.columns, whole.columns - column)};
        multiply_tile(x, w, row, column, size, panel_depth(tile),
                      scratch + (size_t)omp_get_thread_num() * scratch_doubles(tile), y);
        qg_report_progress(context, __atomic_add_fetch(&done, 1, __ATOMIC_RELAXED), tiles);
    }
    qg_blas_end(blas_threads);
    free(scratch);
    return QG_OK;
}

qg_status qg_product_shape(qg_context *context, const qg_shape *x, const qg_shape *w, qg_shape *y)
{
    QG_TRY(qg_check_shape(context, x));
    if (!x->rank || w->rank != 2)
        return QG_FAIL(context, QG_BAD_DATA,
                       "X must be [..., K] and W [N, K], but their shapes are %s and %s",
                       qg_describe_shape(x).text, qg_describe_shape(w).text);
    if (qg_columns(x) != qg_columns(w))
        return QG_FAIL(context, QG_BAD_DATA,
                       "mismatched shapes: X is %s and W is %s, so K is both %zu and %zu%s",
                       qg_describe_shape(x).text, qg_describe_shape(w).text, qg_columns(x), qg_columns(w),
                       qg_columns(x) == qg_rows(w) ? "; W may be stored as [K, N]" : "");
    *y = *x;
    y->sizes[y->rank - 1] = qg_rows(w);
    return qg_check_shape(context, y);
}

qg_status qg_multiply_factors(qg_context *context, const qg_factor *x, const qg_factor *w, qg_tensor *y)
{
    qg_shape shape;
    QG_TRY(qg_product_shape(context, &x->tensor.shape, &w->tensor.shape, &shape));
    QG_TRY(qg_prepare_host_output(context, QG_F64, shape, y));
    return qg_count(&shape) ? multiply(context, x, w, y) : QG_OK;
}

qg_status qg_reference_product(qg_context *context, const qg_tensor *x, const qg_tensor *w, qg_tensor *y)
{
    QG_TRY(qg_check_host_tensor(context, x));
    QG_TRY(qg_check_host_tensor(context, w));
    qg_factor left = qg_tensor_factor(x), right = qg_tensor_factor(w);
    return qg_multiply_factors(context, &left, &right, y);
}

qg_status qg_fake_product(qg_context *context, const qg_quantized *x, const qg_quantized *w,
                          qg_type fake_type, qg_tensor *y)
{
    qg_factor left, right = {0};
    qg_status status = qg_quantized_factor(context, x, fake_type, &left);
    if (status == QG_OK)
        status = qg_quantized_factor(context, w, fake_type, &right);
    if (status == QG_OK)
        status = qg_multiply_factors(context, &left, &right, y);
    qg_tensor_free(&left.tensor);
    qg_tensor_free(&right.tensor);
    return status;
}
