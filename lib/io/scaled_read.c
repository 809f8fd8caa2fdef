/* Dequantizing a checkpoint's weight, in float32 and in its producer's order of operations. */
#include "io/descriptor.h"
#include "io/safetensors.h"

#include <stdlib.h>

enum { ELEMENTS_PER_THREAD = 1 << 16 };

typedef struct {
    uint8_t *codes;
    int32_t *column_groups;
    qg_tensor scales, globals, zero_points; /* float32 */
} weight_parts;

static qg_status read_floats(qg_context *context, const qg_source *source, qg_item item,
                             const qg_encoding *encoding, qg_tensor *floats)
{
    item.encoding = encoding;
    qg_tensor stored = {0};
    qg_status status = qg_read_stored(context, source, &item, &stored);
    if (status == QG_OK)
        status = qg_tensor_convert(context, &stored, QG_F32, floats);
    qg_tensor_free(&stored);
    return status;
}

/* For free(). NULL means failure, with *status set. */
static void *read_bytes(qg_context *context, const qg_item *item, qg_status *status)
{
    void *data = qg_allocate(context, item->bytes, 1);
    *status = data ? qg_read_range(context, item->path, item->position, item->bytes, data) : QG_OUT_OF_MEMORY;
    if (*status == QG_OK)
        return data;
    free(data);
    return NULL;
}

/* These are packed down the rows, unlike the weight. */
static qg_status read_packed_zero_points(qg_context *context, const qg_scaled_weight *weight,
                                         qg_tensor *zero_points)
{
    QG_TRY(qg_tensor_create(context, QG_F32, weight->scale->entry.shape, zero_points));
    qg_status status;
    uint32_t *words = read_bytes(context, weight->zero_point, &status);
    qg_code_table table = qg_make_code_table(weight->element);
    size_t bits = (size_t)table.bits, rows = weight->grid.rows, columns = weight->grid.columns;
    float *values = zero_points->data;
    for (size_t row = 0; words && row < weight->planes * rows; row++) {
        const uint32_t *plane = words + row / rows * qg_words_for(rows, weight->element) * columns;
        size_t first = row % rows * bits, last = first + bits - 1;
        for (size_t column = 0; column < columns; column++) {
            uint64_t pair =
                plane[first / 32 * columns + column] | (uint64_t)plane[last / 32 * columns + column] << 32;
            values[row * columns + column] = table.values[pair >> first % 32 & 0xFF];
        }
    }
    free(words);
    return status;
}

/* Activation ordering gives each column its group. A -1 means that it was not used. */
static qg_status read_column_groups(qg_context *context, const qg_scaled_weight *weight,
                                    int32_t **column_groups)
{
    qg_status status;
    int32_t *groups = *column_groups = read_bytes(context, weight->column_groups, &status);
    for (size_t column = 0; groups && column < weight->matrix.columns; column++) {
        if (groups[column] == -1)
            groups[column] = (int32_t)(column / weight->block.columns);
        if ((size_t)groups[column] >= weight->grid.columns)
            return QG_FAIL(context, QG_BAD_DATA, "'%s' is inconsistent: '%s' names group %d of %zu",
                           weight->column_groups->path, weight->column_groups->key, groups[column],
                           weight->grid.columns);
    }
    return status;
}

static qg_status read_parts(qg_context *context, const qg_source *source, const qg_item *item,
                            weight_parts *parts)
{
    const qg_scaled_weight *weight = item->scaled;
    const qg_item *zero = weight->zero_point;
    QG_TRY(read_floats(context, source, *weight->scale, weight->scale_encoding, &parts->scales));
    if (weight->global)
        QG_TRY(read_floats(context, source, *weight->global, weight->global->encoding, &parts->globals));
    if (zero && zero->encoding == qg_encoding_of(QG_STORED_INT32))
        QG_TRY(read_packed_zero_points(context, weight, &parts->zero_points));
    else if (zero)
        QG_TRY(read_floats(context, source, *zero, zero->encoding, &parts->zero_points));
    if (weight->column_groups)
        QG_TRY(read_column_groups(context, weight, &parts->column_groups));
    qg_status status;
    parts->codes = read_bytes(context, item, &status);
    return status;
}

static void fold_in_globals(const qg_scaled_weight *weight, const weight_parts *parts)
{
    size_t count = qg_count(&parts->globals.shape), each = qg_count(&parts->scales.shape) / count;
    for (size_t plane = 0; plane < count; plane++) {
        float global = ((const float *)parts->globals.data)[plane],
              *scales = (float *)parts->scales.data + plane * each;
        for (size_t i = 0; i < each; i++)
            scales[i] = weight->global_divides ? scales[i] / global : scales[i] * global;
    }
}

QG_CLONES static void scale_row(const qg_scaled_weight *weight, const float *scales, const float *zero_points,
                                const int32_t *column_groups, float *restrict values)
{
    size_t columns = weight->matrix.columns, width = column_groups ? 1 : weight->block.columns;
    for (size_t first = 0, block = 0; first < columns; first += width, block++) {
        size_t group = column_groups ? (size_t)column_groups[first] : block,
               end = qg_min_size(first + width, columns);
        float scale = scales[group], zero = zero_points ? zero_points[group] : 0;
        for (size_t i = first; i < end; i++)
            values[i] = (values[i] - zero) * scale;
    }
}

static void dequantize(const qg_context *context, const qg_scaled_weight *weight, const weight_parts *parts,
                       float *values)
{
    qg_code_table tables[2] = {qg_make_code_table(weight->element)}; /* for even and odd rows */
    tables[1] = tables[0];
    if (weight->rows_share_bytes) {
        tables[0].bits = tables[1].bits = 8;
        for (size_t byte = 0; byte < 256; byte++)
            tables[1].values[byte] = tables[0].values[byte >> 4];
    }
    size_t height = weight->matrix.rows, rows = weight->planes * height, columns = weight->matrix.columns;
    const float *scales = parts->scales.data, *zero_points = parts->zero_points.data;
#pragma omp parallel for num_threads(qg_team_size(context, rows *columns / ELEMENTS_PER_THREAD))
    for (size_t row = 0; row < rows; row++) {
        size_t first =
            (row / height * weight->grid.rows + row % height / weight->block.rows) * weight->grid.columns;
        qg_expand_codes(&tables[row % 2],
                        parts->codes + (row >> weight->rows_share_bytes) * weight->row_bytes, columns,
                        values + row * columns);
        scale_row(weight, scales + first, zero_points ? zero_points + first : NULL, parts->column_groups,
                  values + row * columns);
    }
}

qg_status qg_read_scaled_weight(qg_context *context, const qg_source *source, const qg_item *item,
                                qg_tensor *tensor)
{
    QG_TRY(qg_tensor_create(context, QG_F32, item->entry.shape, tensor));
    weight_parts parts = {0};
    qg_status status = read_parts(context, source, item, &parts);
    if (status == QG_OK) {
        if (parts.globals.data)
            fold_in_globals(item->scaled, &parts);
        dequantize(context, item->scaled, &parts, tensor->data);
    }
    free(parts.codes);
    free(parts.column_groups);
    qg_tensor_free(&parts.scales);
    qg_tensor_free(&parts.globals);
    qg_tensor_free(&parts.zero_points);
    return status;
}
