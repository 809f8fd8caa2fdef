#include "quantgap/fakequant.h"

#include "core/tensor.h"

static qg_status multiply_dequantized(qg_context *context, const qg_quantized *x, const qg_quantized *w,
                                      qg_type type, qg_tensor operands[2], qg_tensor *y)
{
    qg_shape shape;
    QG_TRY(qg_product_shape(context, &x->shape, &w->shape, &shape));
    const qg_quantized *quantized[] = {x, w};
    for (size_t i = 0; i < 2; i++) {
        if (quantized[i]->memory != QG_HOST_MEMORY)
            return QG_FAIL(context, QG_BAD_ARGUMENT,
                           "this call takes operands in host memory: use qg_quantized_copy");
        QG_TRY(qg_tensor_create(context, type, quantized[i]->shape, &operands[i]));
        QG_TRY(qg_dequantize(context, quantized[i], &operands[i]));
    }
    return qg_reference_product(context, &operands[0], &operands[1], y);
}

qg_status qg_fake_product(qg_context *context, const qg_quantized *x, const qg_quantized *w,
                          qg_type fake_type, qg_tensor *y)
{
    qg_tensor operands[2] = {0};
    qg_status status = multiply_dequantized(context, x, w, fake_type, operands, y);
    qg_tensor_free(&operands[0]);
    qg_tensor_free(&operands[1]);
    return status;
}
