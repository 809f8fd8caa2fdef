/* Types, shapes and the life of a tensor. */
#include "core/tensor.h"

#include <stdio.h>
#include <stdlib.h>

static const struct {
    const char *name;
    size_t size;
} types[] = {[QG_F32] = {"f32", 4}, [QG_F64] = {"f64", 8}, [QG_BF16] = {"bf16", 2}, [QG_FP16] = {"fp16", 2}};

size_t qg_type_size(qg_type type)
{
    return types[type].size;
}

const char *qg_type_name(qg_type type)
{
    return types[type].name;
}

qg_status qg_type_parse(qg_context *context, const char *name, qg_type *type)
{
    for (size_t i = 0; i < QG_LENGTH(types); i++) {
        if (strcmp(name, types[i].name) == 0) {
            *type = (qg_type)i;
            return QG_OK;
        }
    }
    return QG_FAIL(context, QG_BAD_ARGUMENT, "unknown type '%s': use bf16, fp16, f32 or f64", name);
}

size_t qg_rows(const qg_shape *shape)
{
    size_t rows = 1;
    for (size_t axis = 0; axis + 1 < shape->rank; axis++)
        rows *= shape->sizes[axis];
    return rows;
}

size_t qg_columns(const qg_shape *shape)
{
    return shape->rank ? shape->sizes[shape->rank - 1] : 1;
}

size_t qg_count(const qg_shape *shape)
{
    return qg_rows(shape) * qg_columns(shape);
}

qg_shape qg_matrix_shape(size_t rows, size_t columns)
{
    return (qg_shape){2, {rows, columns}};
}

bool qg_same_shape(const qg_shape *a, const qg_shape *b)
{
    return a->rank == b->rank && memcmp(a->sizes, b->sizes, a->rank * sizeof a->sizes[0]) == 0;
}

qg_shape_text qg_describe_shape(const qg_shape *shape)
{
    qg_shape_text result = {"scalar"};
    size_t used = 0;
    for (size_t axis = 0; axis < qg_min_size(shape->rank, QG_MAX_RANK); axis++)
        used += (size_t)snprintf(result.text + used, sizeof result.text - used, "%s%zu", axis ? "x" : "",
                                 shape->sizes[axis]);
    return result;
}

qg_status qg_check_shape(qg_context *context, const qg_shape *shape)
{
    if (shape->rank > QG_MAX_RANK)
        return QG_FAIL(context, QG_BAD_DATA, "a tensor has %zu axes, and the limit is %d", shape->rank,
                       QG_MAX_RANK);
    size_t bytes = sizeof(double);
    for (size_t axis = 0; axis < shape->rank; axis++)
        if (__builtin_mul_overflow(bytes, qg_max_size(shape->sizes[axis], 1), &bytes))
            return QG_FAIL(context, QG_OUT_OF_MEMORY, "not enough memory: shape %s is too large to address",
                           qg_describe_shape(shape).text);
    return QG_OK;
}

static qg_status check_type(qg_context *context, qg_type type)
{
    if ((size_t)type >= QG_LENGTH(types))
        return QG_FAIL(context, QG_BAD_ARGUMENT, "%d is not a tensor type", (int)type);
    return QG_OK;
}

qg_status qg_check_tensor(qg_context *context, const qg_tensor *tensor)
{
    QG_TRY(check_type(context, tensor->type));
    QG_TRY(qg_check_shape(context, &tensor->shape));
    if (!tensor->data && qg_count(&tensor->shape))
        return QG_FAIL(context, QG_BAD_ARGUMENT, "a tensor has no data");
    return QG_OK;
}

qg_status qg_check_host_tensor(qg_context *context, const qg_tensor *tensor)
{
    if (tensor->memory != QG_HOST_MEMORY)
        return QG_FAIL(context, QG_BAD_ARGUMENT,
                       "this call takes tensors in host memory: use qg_tensor_copy");
    return qg_check_tensor(context, tensor);
}

qg_status qg_tensor_create(qg_context *context, qg_type type, qg_shape shape, qg_tensor *tensor)
{
    *tensor = (qg_tensor){0};
    QG_TRY(check_type(context, type));
    QG_TRY(qg_check_shape(context, &shape));
    void *data = qg_allocate(context, qg_count(&shape), qg_type_size(type));
    if (!data)
        return QG_OUT_OF_MEMORY;
    *tensor = (qg_tensor){.data = data, .type = type, .shape = shape, .release = free};
    return QG_OK;
}

void qg_tensor_free(qg_tensor *tensor)
{
    if (tensor->release)
        tensor->release(tensor->data);
    *tensor = (qg_tensor){0};
}

qg_status qg_check_output(qg_context *context, const qg_tensor *output, qg_shape shape, qg_memory memory)
{
    QG_TRY(qg_check_tensor(context, output));
    if (!qg_same_shape(&output->shape, &shape))
        return QG_FAIL(context, QG_BAD_DATA, "the output is %s, but the result is %s",
                       qg_describe_shape(&output->shape).text, qg_describe_shape(&shape).text);
    if (output->memory != memory)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "the output must be in %s memory, like the inputs",
                       memory == QG_HOST_MEMORY ? "host" : "GPU");
    return QG_OK;
}

qg_status qg_prepare_host_output(qg_context *context, qg_type type, qg_shape shape, qg_tensor *output)
{
    return output->data ? qg_check_output(context, output, shape, QG_HOST_MEMORY)
                        : qg_tensor_create(context, type, shape, output);
}
