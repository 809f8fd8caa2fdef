#include "quantgap/analysis.h"
#include "quantgap/fakequant.h"

#include "core/context.h"

static qg_status measure_each(qg_context *context, const qg_quantized *x, const qg_quantized *w,
                              const qg_real_options *adders, size_t count, qg_tensor *exact, qg_tensor *real,
                              qg_adder_report *reports)
{
    QG_TRY(qg_fake_product(context, x, w, QG_F64, exact));
    for (size_t i = 0; i < count; i++) {
        if (adders[i].initial)
            return QG_FAIL(context, QG_BAD_ARGUMENT,
                           "a comparison takes no initial value for the accumulator");
        QG_TRY(qg_real_product(context, x, w, &adders[i], real, &reports[i].provenance));
        QG_TRY(qg_measure(context, real, exact, NULL, &reports[i].error));
    }
    return QG_OK;
}

qg_status qg_measure_adders(qg_context *context, const qg_quantized *x, const qg_quantized *w,
                            const qg_real_options *adders, size_t count, qg_adder_report *reports)
{
    qg_tensor exact = {0}, real = {0};
    qg_status status = measure_each(context, x, w, adders, count, &exact, &real, reports);
    qg_tensor_free(&exact);
    qg_tensor_free(&real);
    return status;
}
