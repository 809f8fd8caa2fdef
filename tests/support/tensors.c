#include "tests/support/tensors.h"

#include "core/tensor.h"

qg_tensor drawn_tensor(qg_context *context, qg_distribution distribution, uint64_t stream, qg_type type,
                       qg_shape shape)
{
    qg_tensor tensor = {0};
    assert_ok(context, qg_random_tensor(context, distribution, 0, stream, type, shape, &tensor));
    return tensor;
}

qg_tensor float_matrix(float *values, size_t rows, size_t columns)
{
    return (qg_tensor){.data = values, .type = QG_F32, .shape = qg_matrix_shape(rows, columns)};
}

double value_at(const qg_tensor *tensor, size_t index)
{
    double value;
    qg_load_doubles(tensor, index, 1, &value);
    return value;
}

void set_value(const qg_tensor *tensor, size_t index, double value)
{
    qg_store_doubles(tensor, index, 1, &value);
}

void assert_same_tensors(const qg_tensor *got, const qg_tensor *expected)
{
    assert_true(got->type == expected->type && qg_same_shape(&got->shape, &expected->shape));
    assert_true(memcmp(got->data, expected->data, qg_count(&got->shape) * qg_type_size(got->type)) == 0);
}

void free_listed_tensors(qg_tensor *const *tensors)
{
    for (; *tensors; tensors++)
        qg_tensor_free(*tensors);
}

qg_format parsed_format(qg_context *context, const char *spec)
{
    qg_format format;
    assert_ok(context, qg_format_parse(context, spec, &format));
    return format;
}
