/* Dequantizing any run of a checked host tensor that has no rotation, with the bits of qg_dequantize(). */
#ifndef QG_QUANT_DECODER_H
#define QG_QUANT_DECODER_H

#include "quant/engines.h"

/* It borrows the codes and the scales. */
typedef struct {
    qg_isa isa;
    qg_dequantize_job job;
} qg_decoder;

qg_decoder qg_make_decoder(const qg_context *context, const qg_quantized *quantized, qg_type type);

/* A qg_reader's function, whose source is a qg_decoder. */
void qg_read_decoded(const void *source, size_t first, size_t count, void *values);

#endif
