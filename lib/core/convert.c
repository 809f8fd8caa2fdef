/* Moving values between a tensor's storage type and float or double. */
#include "core/half.h"
#include "core/tensor.h"

enum { RUN = 1024, RUNS_PER_THREAD = 64 };

QG_CLONES static void load_floats(const void *data, qg_type type, size_t count, float *restrict values)
{
    const double *doubles = data;
    const uint16_t *halves = data;
    switch (type) {
    case QG_F32:
        memcpy(values, data, count * sizeof *values);
        break;
    case QG_F64:
        for (size_t i = 0; i < count; i++)
            values[i] = (float)doubles[i];
        break;
    case QG_BF16:
        for (size_t i = 0; i < count; i++)
            values[i] = qg_from_bf16(halves[i]);
        break;
    case QG_FP16:
        for (size_t i = 0; i < count; i++)
            values[i] = qg_from_fp16(halves[i]);
        break;
    }
}

QG_CLONES static void store_floats(void *data, qg_type type, size_t count, const float *restrict values)
{
    double *doubles = data;
    uint16_t *halves = data;
    switch (type) {
    case QG_F32:
        memcpy(data, values, count * sizeof *values);
        break;
    case QG_F64:
        for (size_t i = 0; i < count; i++)
            doubles[i] = values[i];
        break;
    case QG_BF16:
        for (size_t i = 0; i < count; i++)
            halves[i] = qg_to_bf16(values[i]);
        break;
    case QG_FP16:
        for (size_t i = 0; i < count; i++)
            halves[i] = qg_to_fp16(values[i]);
        break;
    }
}

QG_CLONES static void narrow_to_odd(const double *doubles, size_t count, float *restrict floats)
{
    for (size_t i = 0; i < count; i++)
        floats[i] = qg_narrow_to_odd(doubles[i]);
}

static void *address_of(const qg_tensor *tensor, size_t index)
{
    return (char *)tensor->data + index * qg_type_size(tensor->type);
}

void qg_load_floats(const qg_tensor *tensor, size_t first, size_t count, float *values)
{
    if (count)
        load_floats(address_of(tensor, first), tensor->type, count, values);
}

void qg_store_floats(const qg_tensor *tensor, size_t first, size_t count, const float *values)
{
    if (count)
        store_floats(address_of(tensor, first), tensor->type, count, values);
}

void qg_load_doubles(const qg_tensor *tensor, size_t first, size_t count, double *values)
{
    for (size_t done = 0; done < count; done += RUN) {
        size_t length = qg_min_size(RUN, count - done);
        if (tensor->type == QG_F64) {
            memcpy(values + done, address_of(tensor, first + done), length * sizeof *values);
        } else {
            float floats[RUN];
            qg_load_floats(tensor, first + done, length, floats);
            store_floats(values + done, QG_F64, length, floats);
        }
    }
}

void qg_store_doubles(const qg_tensor *tensor, size_t first, size_t count, const double *values)
{
    for (size_t done = 0; done < count; done += RUN) {
        size_t length = qg_min_size(RUN, count - done);
        if (tensor->type == QG_F64) {
            memcpy(address_of(tensor, first + done), values + done, length * sizeof *values);
        } else if (tensor->type == QG_F32) {
            load_floats(values + done, QG_F64, length, address_of(tensor, first + done));
        } else {
            float floats[RUN];
            narrow_to_odd(values + done, length, floats);
            qg_store_floats(tensor, first + done, length, floats);
        }
    }
}

qg_status qg_tensor_convert(qg_context *context, const qg_tensor *input, qg_type type, qg_tensor *output)
{
    QG_TRY(qg_check_host_tensor(context, input));
    QG_TRY(qg_prepare_host_output(context, type, input->shape, output));
    size_t count = qg_count(&input->shape);
#pragma omp parallel for num_threads(qg_team_size(context, count / RUN / RUNS_PER_THREAD))
    for (size_t first = 0; first < count; first += RUN) {
        size_t length = qg_min_size(RUN, count - first);
        if (input->type == QG_F64) {
            double values[RUN];
            qg_load_doubles(input, first, length, values);
            qg_store_doubles(output, first, length, values);
        } else {
            float values[RUN];
            qg_load_floats(input, first, length, values);
            qg_store_floats(output, first, length, values);
        }
    }
    return QG_OK;
}

size_t qg_count_different(const qg_tensor *a, const qg_tensor *b)
{
    size_t count = qg_count(&a->shape), different = 0;
    for (size_t first = 0; first < count; first += RUN) {
        float left[RUN], right[RUN];
        size_t length = qg_min_size(RUN, count - first);
        qg_load_floats(a, first, length, left);
        qg_load_floats(b, first, length, right);
        for (size_t i = 0; i < length; i++)
            different +=
                qg_bits(left[i]) != qg_bits(right[i]) && (left[i] == left[i] || right[i] == right[i]);
    }
    return different;
}
