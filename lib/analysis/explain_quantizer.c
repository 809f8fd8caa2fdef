/* The methods for a quantizer are the things that its output may hold. */
#include "analysis/mistakes.h"
#include "analysis/search.h"
#include "core/tensor.h"

#include <math.h>
#include <stdlib.h>

enum { SAMPLE_ROWS = 32, SAMPLE_COLUMNS = 512 };

typedef enum { VALUES, ELEMENTS, CODES, PACKED_CODES, SCALES, SCALE_BYTES } content;

static const struct method {
    const char *name;
    content content;
    qg_scale_layout layout;
} methods[] = {
    {"values", .content = VALUES},
    {"elements", .content = ELEMENTS},
    {"codes", .content = CODES},
    {"packed codes", .content = PACKED_CODES},
    {"scales", SCALES, QG_LAYOUT_LINEAR},
    {"scales in the 128x4 layout", SCALES, QG_LAYOUT_128X4},
    {"scales in the 8x4 layout", SCALES, QG_LAYOUT_8X4},
    {"scale bytes", SCALE_BYTES, QG_LAYOUT_LINEAR},
    {"scale bytes in the 128x4 layout", SCALE_BYTES, QG_LAYOUT_128X4},
    {"scale bytes in the 8x4 layout", SCALE_BYTES, QG_LAYOUT_8X4},
};

static qg_scale_grid grid_of(const qg_quantized *quantized, qg_scale_layout layout)
{
    return (qg_scale_grid){layout, 1, quantized->scale_rows, 1, quantized->scale_columns};
}

static bool is_matrix(const qg_shape *shape, size_t rows, size_t columns)
{
    return qg_rows(shape) == rows && qg_columns(shape) == columns;
}

static bool suits(const struct method *method, const qg_quantized *quantized, const qg_shape *output,
                  bool holds_bytes)
{
    const qg_format *format = &quantized->format;
    size_t rows = qg_rows(&quantized->shape);
    bool same_shape = is_matrix(output, rows, qg_columns(&quantized->shape));
    bool byte_scales = format->scale_type == QG_SCALE_UE4M3 || format->scale_type == QG_SCALE_E8M0;
    qg_scale_grid grid = grid_of(quantized, method->layout);
    bool scale_count = format->scale_type != QG_SCALE_NONE && qg_count(output) == qg_scale_grid_bytes(&grid);
    switch (method->content) {
    case VALUES:
        return same_shape;
    case ELEMENTS:
        return same_shape && format->scale_type != QG_SCALE_NONE;
    case CODES:
        return same_shape && holds_bytes && format->element.bits <= 8;
    case PACKED_CODES:
        return is_matrix(output, rows, quantized->row_bytes) && holds_bytes && format->element.bits <= 4;
    case SCALES:
        return scale_count && (byte_scales || method->layout == QG_LAYOUT_LINEAR);
    default:
        return scale_count && holds_bytes && byte_scales;
    }
}

static bool describe(const qg_search *search, qg_choice choice, qg_candidate *candidate)
{
    static const char *const rounded[] = {[QG_F32] = "f32 values",
                                          [QG_F64] = "f64 values",
                                          [QG_BF16] = "bf16 values",
                                          [QG_FP16] = "fp16 values"};
    const struct method *method = &methods[choice.method];
    candidate->result = method->content == VALUES ? rounded[search->ranking.output_type] : method->name;
    return (method->content == VALUES || qg_mistake_is_stored(choice.mistake)) &&
           suits(method, search->operands[0], &search->ranking.output->shape, *(const bool *)search->user);
}

static void widen_bytes(const uint8_t *bytes, size_t count, float *values)
{
    for (size_t i = 0; i < count; i++)
        values[i] = bytes[i];
}

static void fill_scales(const struct method *method, const qg_quantized *quantized, uint8_t *scratch,
                        const qg_tensor *scales)
{
    const void *stored = quantized->scales;
    if (method->layout != QG_LAYOUT_LINEAR) {
        qg_scale_grid grid = grid_of(quantized, method->layout);
        qg_swizzle_scales(&grid, stored, scratch);
        stored = scratch;
    }
    if (method->content == SCALES)
        qg_decode_scales(quantized->format.scale_type, stored, qg_count(&scales->shape), scales->data);
    else
        widen_bytes(stored, qg_count(&scales->shape), scales->data);
}

/* `scratch` has a byte for each value of the output. */
static qg_status fill(qg_context *context, const struct method *method, const qg_quantized *quantized,
                      uint8_t *scratch, qg_tensor *output)
{
    size_t count = qg_count(&output->shape), columns = qg_columns(&output->shape);
    switch (method->content) {
    case VALUES:
        return qg_dequantize(context, quantized, output);
    case ELEMENTS:
        for (size_t row = 0; row < qg_rows(&output->shape); row++)
            qg_decode_codes(&quantized->format.element,
                            (const char *)quantized->codes + row * quantized->row_bytes, columns,
                            (float *)output->data + row * columns);
        break;
    case CODES:
        QG_TRY(qg_unpack_codes(context, quantized, scratch));
        widen_bytes(scratch, count, output->data);
        break;
    case PACKED_CODES:
        widen_bytes(quantized->codes, count, output->data);
        break;
    default:
        fill_scales(method, quantized, scratch, output);
    }
    return QG_OK;
}

static qg_status compute(const qg_search *search, size_t index, qg_window window, qg_tensor *values)
{
    qg_context *context = search->ranking.context;
    const struct method *method = &methods[index];
    qg_quantized part = *search->operands[0];
    qg_shape shape = search->ranking.output->shape;
    if (method->content < SCALES) {
        part = qg_view_rows(search->operands[0], window.row, window.rows, &window.row);
        shape = qg_matrix_shape(qg_rows(&part.shape), qg_columns(&shape));
    }
    qg_tensor rows;
    QG_TRY(qg_tensor_create(context, method->content == VALUES ? search->ranking.output_type : QG_F32, shape,
                            &rows));
    uint8_t *scratch = qg_allocate(context, qg_count(&shape), 1);
    qg_status status = scratch ? fill(context, method, &part, scratch, &rows) : QG_OUT_OF_MEMORY;
    if (status == QG_OK)
        status = qg_crop(context, &rows, window, values);
    free(scratch);
    qg_tensor_free(&rows);
    return status;
}

static bool holds_only_bytes(const qg_tensor *tensor)
{
    for (size_t i = 0; i < qg_count(&tensor->shape); i++) {
        double value;
        qg_load_doubles(tensor, i, 1, &value);
        if (!(value >= 0 && value <= UINT8_MAX && value == floor(value)))
            return false;
    }
    return true;
}

qg_status qg_explain_quantizer(qg_context *context, const qg_tensor *input, const qg_tensor *output,
                               const qg_format *hints, size_t hint_count, qg_explanation *explanation)
{
    QG_TRY(qg_check_host_tensor(context, input));
    QG_TRY(qg_check_host_tensor(context, output));
    bool holds_bytes = holds_only_bytes(output);
    qg_search search = {{.context = context, .output = output},
                        SAMPLE_ROWS,
                        SAMPLE_COLUMNS,
                        .operand_count = 1,
                        .inputs = {input},
                        .methods = QG_LENGTH(methods),
                        .quick_methods = QG_LENGTH(methods),
                        .describe = describe,
                        .compute = compute,
                        .user = &holds_bytes};
    qg_status status = QG_OK;
    for (size_t i = 0; i < hint_count && status == QG_OK; i++)
        status = qg_add_family(context, &hints[i], &hints[i], &search.families);
    if (status == QG_OK)
        status = qg_search_run(&search, explanation);
    qg_search_free(&search);
    return status;
}
