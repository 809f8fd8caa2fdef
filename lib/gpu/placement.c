/* Which device computes, and which memory holds a tensor. */
#include "gpu/runtime.h"

static const double seconds_to_start_cuda = 0.7, seconds_to_launch_and_copy = 1e-3;

qg_status qg_gpu_missing(qg_context *context)
{
    return QG_FAIL(context, QG_UNSUPPORTED, "no GPU: %s",
                   QG_WITH_CUDA ? "CUDA finds no driver, or no device of compute capability 8.0 or later"
                                : "this build of quantgap has no CUDA");
}

qg_status qg_set_device(qg_context *context, qg_device device)
{
    if (device == QG_DEVICE_GPU && !qg_gpu_find(context))
        return qg_gpu_missing(context);
    context->device = device;
    return QG_OK;
}

bool qg_gpu_wanted(qg_context *context, double seconds_saved)
{
    if (context->device != QG_DEVICE_AUTO)
        return context->device == QG_DEVICE_GPU;
    return seconds_saved > (context->gpu ? seconds_to_launch_and_copy : seconds_to_start_cuda) &&
           qg_gpu_find(context);
}

qg_status qg_gpu_tensor_create(qg_context *context, qg_type type, qg_shape shape, qg_tensor *tensor)
{
    *tensor = (qg_tensor){0};
    QG_TRY(qg_check_shape(context, &shape));
    void *data;
    QG_TRY(qg_gpu_allocate(context, qg_count(&shape) * qg_type_size(type), &data));
    *tensor = (qg_tensor){data, type, shape, QG_GPU_MEMORY, qg_gpu_release};
    return QG_OK;
}

qg_status qg_prepare_output(qg_context *context, qg_type type, qg_shape shape, qg_memory memory,
                            qg_tensor *output)
{
    if (output->data)
        return qg_check_output(context, output, shape, memory);
    return memory == QG_GPU_MEMORY ? qg_gpu_tensor_create(context, type, shape, output)
                                   : qg_tensor_create(context, type, shape, output);
}

qg_status qg_tensor_copy(qg_context *context, const qg_tensor *input, qg_memory memory, qg_tensor *output)
{
    QG_TRY(qg_check_tensor(context, input));
    QG_TRY(qg_prepare_output(context, input->type, input->shape, output->data ? output->memory : memory,
                             output));
    if (output->type != input->type)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "cannot copy %s into %s: use qg_tensor_convert",
                       qg_type_name(input->type), qg_type_name(output->type));
    size_t bytes = qg_count(&input->shape) * qg_type_size(input->type);
    if (input->memory == QG_GPU_MEMORY || output->memory == QG_GPU_MEMORY)
        return qg_gpu_copy(context, output->data, input->data, bytes);
    if (bytes)
        memmove(output->data, input->data, bytes);
    return QG_OK;
}
