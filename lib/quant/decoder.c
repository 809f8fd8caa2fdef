#include "quant/decoder.h"

#include "quant/kernels.h"

qg_decoder qg_make_decoder(const qg_context *context, const qg_quantized *quantized, qg_type type)
{
    return (qg_decoder){context->isa,
                        {.grid = qg_make_grid(quantized),
                         .codec = qg_make_codec(quantized->format.element, quantized->format.overflow),
                         .decoding = qg_make_decoding(quantized, type),
                         .scale_type = quantized->format.scale_type,
                         .codes = quantized->codes,
                         .scales = quantized->scales,
                         .value_type = type}};
}

void qg_read_decoded(const void *source, size_t first, size_t count, void *values)
{
    const qg_decoder *decoder = source;
    qg_dequantize_range(decoder->isa, &decoder->job, first, count, values, false);
}
