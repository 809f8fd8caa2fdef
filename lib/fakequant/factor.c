#include "fakequant/factor.h"

#include "core/tensor.h"
#include "quant/rows.h"

enum { RUN = 1024 };

qg_factor qg_tensor_factor(const qg_tensor *tensor)
{
    return (qg_factor){.tensor = {.data = tensor->data, .type = tensor->type, .shape = tensor->shape}};
}

qg_status qg_quantized_factor(qg_context *context, const qg_quantized *quantized, qg_type type,
                              qg_factor *factor)
{
    *factor = (qg_factor){0};
    if (quantized->memory != QG_HOST_MEMORY)
        return QG_FAIL(context, QG_BAD_ARGUMENT,
                       "this call takes operands in host memory: use qg_quantized_copy");
    QG_TRY(qg_check_quantized(context, quantized));
    QG_TRY(qg_check_tensor(context, &(qg_tensor){.type = type, .shape = {1, {0}}}));
    if (qg_rotates_in_runs(&quantized->format)) {
        *factor = (qg_factor){
            {.type = type, .shape = quantized->shape}, true, qg_make_decoder(context, quantized, type)};
        return QG_OK;
    }
    QG_TRY(qg_tensor_create(context, type, quantized->shape, &factor->tensor));
    return qg_dequantize(context, quantized, &factor->tensor);
}

void qg_load_factor(const qg_factor *factor, size_t first, size_t count, double *values)
{
    if (!factor->is_quantized) {
        qg_load_doubles(&factor->tensor, first, count, values);
        return;
    }
    if (factor->tensor.type == QG_F64) {
        qg_read_decoded(&factor->decoder, first, count, values);
        return;
    }
    _Alignas(64) float storage[RUN];
    qg_tensor run = {.data = storage, .type = factor->tensor.type};
    for (size_t done = 0; done < count; done += RUN) {
        size_t length = qg_min_size(RUN, count - done);
        qg_read_decoded(&factor->decoder, first + done, length, storage);
        qg_load_doubles(&run, 0, length, values + done);
    }
}

bool qg_same_factors(const qg_factor *a, const qg_factor *b)
{
    size_t count = qg_count(&a->tensor.shape);
    for (size_t first = 0; first < count; first += RUN) {
        double left[RUN], right[RUN];
        size_t length = qg_min_size(RUN, count - first);
        qg_load_factor(a, first, length, left);
        qg_load_factor(b, first, length, right);
        if (memcmp(left, right, length * sizeof *left) != 0)
            return false;
    }
    return true;
}
