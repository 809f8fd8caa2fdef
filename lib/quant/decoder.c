#include "quant/decoder.h"

#include "quant/kernels.h"

qg_dequantize_job qg_make_dequantize_job(const qg_quantized *quantized, qg_type type, void *values)
{
    const qg_format *format = &quantized->format;
    return (qg_dequantize_job){qg_make_grid(quantized),
                               qg_make_codec(format->element, format->overflow),
                               qg_make_decoding(quantized, format->rotation ? QG_F64 : type),
                               format->scale_type,
                               quantized->codes,
                               quantized->scales,
                               values,
                               type};
}

qg_decoder qg_make_decoder(const qg_context *context, const qg_quantized *quantized, qg_type type)
{
    qg_decoder decoder = {.job = qg_make_dequantize_job(quantized, type, NULL)};
    qg_make_rotator(context->isa, &quantized->format, &decoder.rotator);
    return decoder;
}

void qg_read_decoded(const void *source, size_t first, size_t count, void *values)
{
    const qg_decoder *decoder = source;
    if (decoder->rotator.size)
        qg_dequantize_rotated_range(&decoder->rotator, &decoder->job, first, count, values);
    else
        qg_dequantize_range(decoder->rotator.isa, &decoder->job, first, count, values, false);
}
