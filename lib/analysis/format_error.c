#include "quantgap/analysis.h"

#include "core/reader.h"
#include "core/tensor.h"
#include "quant/decoder.h"

static qg_status measure_copy(qg_context *context, const qg_tensor *input, const qg_format *format,
                              qg_format_report *report)
{
    qg_tensor values = {0};
    qg_status status = qg_fake_quantize(context, input, format, &values, &report->counts);
    if (status == QG_OK)
        status = qg_measure(context, &values, input, NULL, &report->error);
    qg_tensor_free(&values);
    return status;
}

/* The codes are far smaller than their values, which then never leave the cache. */
static qg_status measure_codes(qg_context *context, const qg_tensor *input, const qg_format *format,
                               qg_format_report *report)
{
    qg_quantized quantized = {0};
    qg_status status = qg_quantize_and_count(context, input, format, &quantized, &report->counts);
    if (status == QG_OK) {
        qg_decoder decoder = qg_make_decoder(context, &quantized, QG_F32);
        status = qg_measure_read(context, (qg_reader){qg_read_decoded, &decoder}, input, &report->error);
    }
    qg_quantized_free(&quantized);
    return status;
}

qg_status qg_measure_format(qg_context *context, const qg_tensor *input, const qg_format *format,
                            qg_format_report *report)
{
    QG_TRY(input->memory == QG_HOST_MEMORY && qg_rotates_in_runs(format)
               ? measure_codes(context, input, format, report)
               : measure_copy(context, input, format, report));
    report->bits_per_element = qg_bits_per_element(format, &input->shape);
    return QG_OK;
}

qg_status qg_check_format_request(qg_context *context, const qg_tensor *input, const qg_format *format)
{
    QG_TRY(qg_check_format(context, format, &input->shape));
    double bytes = qg_bits_per_element(format, &input->shape) / 8 +
                   (qg_rotates_in_runs(format) ? 0 : 2.0 * sizeof(float));
    return qg_require_memory(context, (double)qg_count(&input->shape) * bytes + qg_absent_bytes(input));
}
