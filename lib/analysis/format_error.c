#include "quantgap/analysis.h"

#include "gpu/runtime.h"

qg_status qg_measure_format(qg_context *context, const qg_tensor *input, const qg_format *format,
                            qg_format_report *report)
{
    qg_tensor values = {0};
    qg_status status = qg_prepare_output(context, QG_F32, input->shape, input->memory, &values);
    if (status == QG_OK)
        status = qg_fake_quantize(context, input, format, &values, &report->counts);
    if (status == QG_OK)
        status = qg_measure(context, &values, input, NULL, &report->error);
    if (status == QG_OK)
        report->bits_per_element = qg_bits_per_element(format, &input->shape);
    qg_tensor_free(&values);
    return status;
}
