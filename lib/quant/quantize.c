/* The public calls: checking arguments, choosing the device, and the order of the passes. */
#include "gpu/runtime.h"
#include "quant/decoder.h"
#include "quant/rows.h"

/* Copying to the GPU takes longer than quantizing in place, so host tensors go there only on request. */
static bool must_visit_gpu(qg_context *context, qg_memory memory)
{
    return memory == QG_HOST_MEMORY && qg_gpu_wanted(context, 0);
}

/* Writes the buffers and global scale of `layout`, or `values` if that is not NULL. The format's rotation is
 * left to the caller, who may pass a rotator for a host tensor. */
static qg_status run_quantizer(qg_context *context, const qg_tensor *input, const qg_rotator *rotator,
                               qg_quantized *layout, const qg_tensor *values, qg_quantize_counts *counts)
{
    bool on_gpu = input->memory == QG_GPU_MEMORY;
    int32_t amax = 0;
    if (qg_needs_tensor_amax(layout) && on_gpu)
        QG_TRY(QG_ON_GPU(context, qg_gpu_amax(context, input, &amax)));
    else if (qg_needs_tensor_amax(layout))
        amax = qg_cpu_amax(context, input, rotator);
    qg_type value_type = values ? values->type : QG_F32;
    qg_quantize_job job = {qg_make_quantizer(layout, amax, input->type, value_type),
                           input->data,
                           layout->codes,
                           layout->scales,
                           values ? values->data : NULL,
                           input->type,
                           value_type};
    layout->global_encode = job.quantizer.scaling.encode;
    layout->global_decode = job.quantizer.scaling.decode;
    if (on_gpu)
        return QG_ON_GPU(context, qg_gpu_quantize(context, &job, counts));
    qg_cpu_quantize(context, &job, rotator, counts);
    return QG_OK;
}

static qg_status quantize_rotated(qg_context *context, const qg_tensor *input, qg_quantized *output,
                                  qg_quantize_counts *counts)
{
    if (input->memory == QG_HOST_MEMORY && qg_rotates_in_runs(&output->format)) {
        qg_rotator rotator;
        qg_make_rotator(context->isa, &output->format, &rotator);
        return run_quantizer(context, input, &rotator, output, NULL, counts);
    }
    qg_tensor rotated = {0};
    size_t *non_finite = counts ? &counts->non_finite : NULL;
    qg_status status = qg_prepare_output(context, QG_F32, input->shape, input->memory, &rotated);
    if (status == QG_OK)
        status =
            input->memory == QG_GPU_MEMORY
                ? QG_ON_GPU(context, qg_gpu_rotate(context, &output->format, input, &rotated, non_finite))
                : qg_cpu_rotate(context, &output->format, input, &rotated, non_finite);
    if (status == QG_OK)
        status = run_quantizer(context, &rotated, NULL, output, NULL, counts);
    qg_tensor_free(&rotated);
    return status;
}

/* A row or a tensor with no elements still has a scale, which nothing reads. */
static qg_status clear_scales(qg_context *context, const qg_quantized *empty)
{
    size_t bytes = empty->scale_rows * empty->scale_columns * qg_scale_size(empty->format.scale_type);
    if (bytes && empty->memory == QG_GPU_MEMORY)
        return qg_gpu_zero(context, empty->scales, bytes);
    if (bytes)
        memset(empty->scales, 0, bytes);
    return QG_OK;
}

static qg_status check_request(qg_context *context, const qg_tensor *input, const qg_format *format,
                               qg_quantize_counts *counts)
{
    if (counts)
        *counts = (qg_quantize_counts){0};
    QG_TRY(qg_check_tensor(context, input));
    return qg_check_format(context, format, &input->shape);
}

static qg_status quantize_on_gpu(qg_context *context, const qg_tensor *input, qg_quantized *output,
                                 qg_quantize_counts *counts)
{
    qg_tensor copy = {0};
    qg_quantized result = {0};
    qg_status status = qg_tensor_copy(context, input, QG_GPU_MEMORY, &copy);
    if (status == QG_OK)
        status = qg_quantize_and_count(context, &copy, &output->format, &result, counts);
    if (status == QG_OK)
        status = qg_quantized_copy(context, &result, QG_HOST_MEMORY, output);
    qg_tensor_free(&copy);
    qg_quantized_free(&result);
    return status;
}

qg_status qg_quantize_and_count(qg_context *context, const qg_tensor *input, const qg_format *format,
                                qg_quantized *output, qg_quantize_counts *counts)
{
    QG_TRY(check_request(context, input, format, counts));
    QG_TRY(qg_prepare_quantized(context, format, input->shape, input->memory, output));
    if (qg_count(&input->shape) == 0)
        return clear_scales(context, output);
    if (must_visit_gpu(context, input->memory))
        return quantize_on_gpu(context, input, output, counts);
    return format->rotation ? quantize_rotated(context, input, output, counts)
                            : run_quantizer(context, input, NULL, output, NULL, counts);
}

qg_status qg_quantize(qg_context *context, const qg_tensor *input, const qg_format *format,
                      qg_quantized *output)
{
    return qg_quantize_and_count(context, input, format, output, NULL);
}

static qg_status dequantize_on_gpu(qg_context *context, const qg_quantized *input, qg_tensor *output)
{
    qg_quantized copy = {0};
    qg_tensor result = {0};
    qg_status status = qg_quantized_copy(context, input, QG_GPU_MEMORY, &copy);
    if (status == QG_OK)
        status = qg_gpu_tensor_create(context, output->type, output->shape, &result);
    if (status == QG_OK)
        status = qg_dequantize(context, &copy, &result);
    if (status == QG_OK)
        status = qg_tensor_copy(context, &result, QG_HOST_MEMORY, output);
    qg_quantized_free(&copy);
    qg_tensor_free(&result);
    return status;
}

qg_status qg_dequantize(qg_context *context, const qg_quantized *input, qg_tensor *output)
{
    QG_TRY(qg_check_quantized(context, input));
    QG_TRY(qg_prepare_output(context, QG_F32, input->shape, input->memory, output));
    if (qg_count(&input->shape) == 0)
        return QG_OK;
    if (must_visit_gpu(context, input->memory))
        return dequantize_on_gpu(context, input, output);
    const qg_format *format = &input->format;
    qg_dequantize_job job = qg_make_dequantize_job(input, output->type, output->data);
    if (input->memory == QG_GPU_MEMORY)
        return QG_ON_GPU(context, format->rotation ? qg_gpu_dequantize_rotated(context, format, &job)
                                                   : qg_gpu_dequantize(context, &job));
    if (format->rotation)
        return qg_cpu_dequantize_rotated(context, format, &job);
    qg_cpu_dequantize(context, &job);
    return QG_OK;
}

qg_status qg_fake_quantize(qg_context *context, const qg_tensor *input, const qg_format *format,
                           qg_tensor *output, qg_quantize_counts *counts)
{
    QG_TRY(check_request(context, input, format, counts));
    QG_TRY(qg_prepare_output(context, QG_F32, input->shape, input->memory, output));
    if (qg_count(&input->shape) == 0)
        return QG_OK;
    if (!format->rotation && !must_visit_gpu(context, input->memory)) {
        qg_quantized layout = qg_quantized_layout(format, input->shape, input->memory);
        return run_quantizer(context, input, NULL, &layout, output, counts);
    }
    qg_quantized quantized = {0};
    qg_status status = qg_quantize_and_count(context, input, format, &quantized, counts);
    if (status == QG_OK)
        status = qg_dequantize(context, &quantized, output);
    qg_quantized_free(&quantized);
    return status;
}
