/* The usual ways to get a quantized tensor wrong. Mistake 0 is none. */
#ifndef QG_ANALYSIS_MISTAKES_H
#define QG_ANALYSIS_MISTAKES_H

#include "quantgap/quant.h"

size_t qg_mistake_count(void);
const char *qg_mistake_description(size_t mistake);
bool qg_mistake_applies(size_t mistake, const qg_quantized *right);

/* Whether it shows in what a quantizer stores, and not only in how that is read. */
bool qg_mistake_is_stored(size_t mistake);

/* Allocates what a reader would take `right`, the quantized `input`, to be. */
qg_status qg_make_mistake(qg_context *context, size_t mistake, const qg_tensor *input,
                          const qg_quantized *right, qg_quantized *wrong);

#endif
