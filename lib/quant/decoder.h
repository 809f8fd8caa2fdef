/* Dequantizing any run of a checked host tensor for which qg_rotates_in_runs() holds, with the bits of
 * qg_dequantize(). */
#ifndef QG_QUANT_DECODER_H
#define QG_QUANT_DECODER_H

#include "quant/rotator.h"

qg_dequantize_job qg_make_dequantize_job(const qg_quantized *quantized, qg_type type, void *values);

/* It borrows the codes and the scales. */
typedef struct {
    qg_dequantize_job job;
    qg_rotator rotator;
} qg_decoder;

qg_decoder qg_make_decoder(const qg_context *context, const qg_quantized *quantized, qg_type type);

/* A qg_reader's function, whose source is a qg_decoder. */
void qg_read_decoded(const void *source, size_t first, size_t count, void *values);

#endif
