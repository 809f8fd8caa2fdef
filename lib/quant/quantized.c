/* The layout and life of a qg_quantized. */
#include "gpu/runtime.h"
#include "quant/engines.h"
#include "quant/rows.h"

#include <stdlib.h>

static size_t block_extent(size_t block, size_t axis)
{
    return block == QG_WHOLE_AXIS ? qg_max_size(axis, 1) : block;
}

qg_quantized qg_quantized_layout(const qg_format *format, qg_shape shape, qg_memory memory)
{
    size_t rows = qg_rows(&shape), columns = qg_columns(&shape);
    qg_quantized layout = {.format = *format,
                           .shape = shape,
                           .memory = memory,
                           .row_bytes = columns * qg_code_size(&format->element),
                           .block_rows = block_extent(format->block_rows, rows),
                           .block_columns = block_extent(format->block_columns, columns),
                           .global_encode = 1,
                           .global_decode = 1};
    if (qg_storage_bits(format->element.bits) == 4)
        layout.row_bytes = qg_divide_up(columns, 2);
    layout.scale_rows = format->block_rows ? qg_divide_up(rows, layout.block_rows) : 1;
    layout.scale_columns = format->block_columns ? qg_divide_up(columns, layout.block_columns) : 1;
    return layout;
}

static size_t code_bytes(const qg_quantized *quantized)
{
    return qg_rows(&quantized->shape) * quantized->row_bytes;
}

static size_t scale_bytes(const qg_quantized *quantized)
{
    return quantized->scale_rows * quantized->scale_columns * qg_scale_size(quantized->format.scale_type);
}

double qg_bits_per_element(const qg_format *format, const qg_shape *shape)
{
    qg_quantized layout = qg_quantized_layout(format, *shape, QG_HOST_MEMORY);
    size_t extra_bytes = scale_bytes(&layout) + (format->scale_type == QG_SCALE_UE4M3 ? sizeof(float) : 0);
    return format->element.bits + (qg_count(shape) ? 8 * (double)extra_bytes / (double)qg_count(shape) : 0);
}

qg_status qg_check_format(qg_context *context, const qg_format *format, const qg_shape *shape)
{
    if (!format->variant)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "a format must come from qg_format_parse");
    QG_TRY(qg_check_shape(context, shape));
    if (format->rotation && qg_columns(shape) % format->rotation)
        return QG_FAIL(context, QG_BAD_DATA, "rotate=%zu needs a last axis that is a multiple of it, not %zu",
                       format->rotation, qg_columns(shape));
    return QG_OK;
}

static bool same_layout(const qg_quantized *a, const qg_quantized *b)
{
    return qg_same_shape(&a->shape, &b->shape) && a->row_bytes == b->row_bytes &&
           a->scale_rows == b->scale_rows && a->scale_columns == b->scale_columns &&
           scale_bytes(a) == scale_bytes(b);
}

qg_status qg_check_quantized(qg_context *context, const qg_quantized *quantized)
{
    QG_TRY(qg_check_format(context, &quantized->format, &quantized->shape));
    qg_quantized layout = qg_quantized_layout(&quantized->format, quantized->shape, quantized->memory);
    if (!same_layout(quantized, &layout) || quantized->block_rows != layout.block_rows ||
        quantized->block_columns != layout.block_columns)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "a quantized tensor's layout is not that of %s for shape %s",
                       quantized->format.spec, qg_describe_shape(&quantized->shape).text);
    if ((!quantized->codes && code_bytes(quantized)) || (!quantized->scales && scale_bytes(quantized)))
        return QG_FAIL(context, QG_BAD_ARGUMENT, "a quantized tensor has no %s",
                       quantized->codes ? "scales" : "codes");
    return QG_OK;
}

static qg_status allocate(qg_context *context, qg_memory memory, size_t bytes, void **data)
{
    if (memory == QG_GPU_MEMORY)
        return qg_gpu_allocate(context, bytes, data);
    *data = qg_allocate(context, bytes, 1);
    return *data ? QG_OK : QG_OUT_OF_MEMORY;
}

qg_status qg_quantized_create(qg_context *context, const qg_format *format, qg_shape shape, qg_memory memory,
                              qg_quantized *quantized)
{
    QG_TRY(qg_check_format(context, format, &shape));
    *quantized = qg_quantized_layout(format, shape, memory);
    quantized->release = memory == QG_GPU_MEMORY ? qg_gpu_release : free;
    qg_status status = allocate(context, memory, code_bytes(quantized), &quantized->codes);
    if (status == QG_OK && format->scale_type != QG_SCALE_NONE)
        status = allocate(context, memory, scale_bytes(quantized), &quantized->scales);
    if (status != QG_OK)
        qg_quantized_free(quantized);
    return status;
}

qg_status qg_prepare_quantized(qg_context *context, const qg_format *format, qg_shape shape, qg_memory memory,
                               qg_quantized *output)
{
    if (!output->codes)
        return qg_quantized_create(context, format, shape, memory, output);
    QG_TRY(qg_check_quantized(context, output));
    qg_quantized layout = qg_quantized_layout(format, shape, memory);
    if (!same_layout(output, &layout))
        return QG_FAIL(context, QG_BAD_DATA,
                       "the output holds %s of shape %s, but the result is %s of shape %s",
                       output->format.spec, qg_describe_shape(&output->shape).text, format->spec,
                       qg_describe_shape(&shape).text);
    if (output->memory != memory)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "the output must be in the same memory as the input");
    layout.codes = output->codes;
    layout.scales = output->scales;
    layout.release = output->release;
    *output = layout;
    return QG_OK;
}

static qg_status set_global_scale(qg_context *context, float encode, float decode, qg_quantized *view)
{
    view->global_encode = encode != 0 ? encode : decode != 0 ? 1 / decode : 1;
    view->global_decode = decode != 0 ? decode : 1 / view->global_encode;
    if (!(view->global_encode > 0 && view->global_decode > 0) || isinf(view->global_encode) ||
        isinf(view->global_decode))
        return QG_FAIL(context, QG_BAD_DATA,
                       "a global scale and its reciprocal must be positive and finite, not %g",
                       decode != 0 ? decode : encode);
    if (view->format.scale_type != QG_SCALE_UE4M3 && (view->global_encode != 1 || view->global_decode != 1))
        return QG_FAIL(context, QG_BAD_DATA, "%s has no global scale", view->format.spec);
    return QG_OK;
}

qg_status qg_quantized_view(qg_context *context, const qg_format *format, qg_shape shape,
                            const qg_quantized_parts *parts, qg_quantized *view)
{
    QG_TRY(qg_check_format(context, format, &shape));
    qg_quantized made = qg_quantized_layout(format, shape, parts->memory);
    if (parts->code_bytes != code_bytes(&made) || parts->scale_bytes != scale_bytes(&made))
        return QG_FAIL(context, QG_BAD_DATA,
                       "%s of shape %s has %zu bytes of codes and %zu of scales, not %zu and %zu",
                       format->spec, qg_describe_shape(&shape).text, code_bytes(&made), scale_bytes(&made),
                       parts->code_bytes, parts->scale_bytes);
    made.codes = parts->codes;
    made.scales = format->scale_type == QG_SCALE_NONE ? NULL : parts->scales;
    QG_TRY(set_global_scale(context, parts->global_encode, parts->global_decode, &made));
    QG_TRY(qg_check_quantized(context, &made));
    *view = made;
    return QG_OK;
}

static qg_status copy_bytes(qg_context *context, bool on_gpu, void *to, const void *from, size_t bytes)
{
    if (bytes && on_gpu)
        return qg_gpu_copy(context, to, from, bytes);
    if (bytes)
        memmove(to, from, bytes);
    return QG_OK;
}

qg_status qg_quantized_copy(qg_context *context, const qg_quantized *input, qg_memory memory,
                            qg_quantized *output)
{
    QG_TRY(qg_check_quantized(context, input));
    const qg_quantized source = *input; /* The output may be the input. */
    QG_TRY(qg_prepare_quantized(context, &source.format, source.shape,
                                output->codes ? output->memory : memory, output));
    output->global_encode = source.global_encode;
    output->global_decode = source.global_decode;
    bool on_gpu = source.memory == QG_GPU_MEMORY || output->memory == QG_GPU_MEMORY;
    QG_TRY(copy_bytes(context, on_gpu, output->codes, source.codes, code_bytes(&source)));
    return copy_bytes(context, on_gpu, output->scales, source.scales, scale_bytes(&source));
}

void qg_quantized_free(qg_quantized *quantized)
{
    if (quantized->release) {
        quantized->release(quantized->codes);
        quantized->release(quantized->scales);
    }
    *quantized = (qg_quantized){0};
}
