/* Exchanging two axes: [outer, a, middle, b, run] becomes [outer, b, middle, a, run]. */
#include "core/tensor.h"

enum { TILE = 128, TILE_ROW_BYTES = 64, ELEMENTS_PER_THREAD = 1 << 16 };

static size_t product_of(const qg_shape *shape, size_t begin, size_t end)
{
    size_t product = 1;
    for (size_t axis = begin; axis < end; axis++)
        product *= shape->sizes[axis];
    return product;
}

/* Strides count runs. Inlined, so that a constant run_bytes makes each copy one move. */
QG_INLINE void transpose_runs(const char *from, size_t from_stride, char *to, size_t to_stride, size_t rows,
                              size_t columns, size_t run_bytes)
{
    for (size_t column = 0; column < columns; column++)
        for (size_t row = 0; row < rows; row++)
            memcpy(to + (column * to_stride + row) * run_bytes,
                   from + (row * from_stride + column) * run_bytes, run_bytes);
}

/* Rows that lie a power of two apart evict each other from the cache, so each tile is first copied together.
 */
QG_INLINE void transpose_band(const char *from, size_t from_stride, char *to, size_t to_stride, size_t rows,
                              size_t columns, size_t run_bytes)
{
    char tile[TILE][TILE_ROW_BYTES];
    size_t width = TILE_ROW_BYTES / run_bytes, column = 0;
    for (; column + width <= columns; column += width) {
        for (size_t row = 0; row < rows; row++)
            memcpy(tile[row], from + (row * from_stride + column) * run_bytes, TILE_ROW_BYTES);
        transpose_runs(tile[0], width, to + column * to_stride * run_bytes, to_stride, rows, width,
                       run_bytes);
    }
    transpose_runs(from + column * run_bytes, from_stride, to + column * to_stride * run_bytes, to_stride,
                   rows, columns - column, run_bytes);
}

void qg_swap_axes(const qg_context *context, const void *input, void *output, const qg_shape *shape,
                  size_t element_bytes, size_t first, size_t second)
{
    if (!qg_count(shape))
        return;
    size_t low = qg_min_size(first, second), high = qg_max_size(first, second);
    size_t a = shape->sizes[low], b = shape->sizes[high];
    size_t middle = product_of(shape, low + 1, high), planes = product_of(shape, 0, low) * middle;
    size_t run_bytes = product_of(shape, high + 1, shape->rank) * element_bytes;
#pragma omp parallel for collapse(2) num_threads(qg_team_size(context, qg_count(shape) / ELEMENTS_PER_THREAD))
    for (size_t plane = 0; plane < planes; plane++) {
        for (size_t row = 0; row < a; row += TILE) {
            size_t origin = plane / middle * a * middle * b, rows = qg_min_size(TILE, a - row);
            const char *from =
                (const char *)input + (origin + (row * middle + plane % middle) * b) * run_bytes;
            char *to = (char *)output + (origin + plane % middle * a + row) * run_bytes;
            if (run_bytes == 1)
                transpose_band(from, middle * b, to, middle * a, rows, b, 1);
            else if (run_bytes == 2)
                transpose_band(from, middle * b, to, middle * a, rows, b, 2);
            else if (run_bytes == 4)
                transpose_band(from, middle * b, to, middle * a, rows, b, 4);
            else
                transpose_runs(from, middle * b, to, middle * a, rows, b, run_bytes);
        }
    }
}

qg_status qg_tensor_swap_axes(qg_context *context, const qg_tensor *input, size_t first, size_t second,
                              qg_tensor *output)
{
    QG_TRY(qg_check_host_tensor(context, input));
    qg_shape shape = input->shape;
    if (qg_max_size(first, second) >= shape.rank || first == second)
        return QG_FAIL(context, QG_BAD_DATA, "cannot exchange axes %zu and %zu of a %s tensor", first, second,
                       qg_describe_shape(&shape).text);
    shape.sizes[first] = input->shape.sizes[second];
    shape.sizes[second] = input->shape.sizes[first];
    QG_TRY(qg_prepare_host_output(context, input->type, shape, output));
    if (output->type != input->type || output->data == input->data)
        return QG_FAIL(context, QG_BAD_ARGUMENT,
                       "exchanging axes needs a separate output of the input's type");
    qg_swap_axes(context, input->data, output->data, &input->shape, qg_type_size(input->type), first, second);
    return QG_OK;
}
