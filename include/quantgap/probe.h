/* Testing the local GPU's tensor cores against a chip's model. */
#ifndef QUANTGAP_PROBE_H
#define QUANTGAP_PROBE_H

#include "quantgap/realquant.h"

/* One way of running a product that some GPU has. */
typedef struct {
    const char *name, *x_format, *w_format;
    qg_accumulation accumulation;
} qg_probe_mode;

/* From index 0; NULL after the last. */
QG_API const qg_probe_mode *qg_probe_mode_at(size_t index);

/* The chip that the context's GPU is. It fails if there is no GPU, or no model of it. */
QG_API qg_status qg_local_chip(qg_context *context, qg_chip *chip);

typedef struct {
    const qg_probe_mode *mode;
    qg_chip chip; /* the model; it need not be the GPU's own */
    size_t m, n, k;
    qg_type out_type;
    uint64_t seed;
} qg_probe_case;

typedef struct {
    qg_quantized x, w;
    qg_tensor real;           /* what the GPU gave */
    qg_provenance provenance; /* the engine is the model on CUDA cores if the GPU lacks this mode */
    size_t different;         /* results whose bits are not those of the model on the CPU */
} qg_probe_report;

/* Multiplies random operands on the GPU and with the model. Unlike qg_real_product(), this uses the tensor
 * cores even where they disagree. The report starts zeroed, and is in host memory; free it whether or not the
 * call succeeded. */
QG_API qg_status qg_probe(qg_context *context, const qg_probe_case *probe, qg_probe_report *report);

QG_API void qg_probe_report_free(qg_probe_report *report);

#endif
