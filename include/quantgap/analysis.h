/* How much error a format or a chip adds, and at which step. */
#ifndef QUANTGAP_ANALYSIS_H
#define QUANTGAP_ANALYSIS_H

#include "quantgap/core.h"
#include "quantgap/quant.h"
#include "quantgap/realquant.h"

typedef struct {
    qg_metrics error;        /* the dequantized values against the input */
    double bits_per_element; /* codes and all scales, without padding */
    qg_quantize_counts counts;
} qg_format_report;

/* The error of a format on a tensor in either memory. */
QG_API qg_status qg_measure_format(qg_context *context, const qg_tensor *input, const qg_format *format,
                                   qg_format_report *report);

/* Refuses at once what that call would refuse for a host tensor: a shape that does not suit the format, or
 * too little memory. The input needs only a type and a shape; without data, room for it is counted too. */
QG_API qg_status qg_check_format_request(qg_context *context, const qg_tensor *input,
                                         const qg_format *format);

/* What a product's report compares. `exact` is the float64 product of both quantized operands. */
typedef enum {
    QG_REAL_VS_REFERENCE,
    QG_FAKE_VS_REFERENCE,
    QG_REAL_VS_FAKE,
    QG_REAL_VS_FAKE_UNROUNDED, /* both before output rounding */
    /* The chain: each step against the one before. It forks at `exact`. */
    QG_STEP_X_QUANTIZED,      /* quantized X times W, against the reference */
    QG_STEP_W_QUANTIZED,      /* `exact` against that */
    QG_STEP_OPERANDS_ROUNDED, /* fake: operands in the fake type, against `exact` */
    QG_STEP_FAKE_ROUNDED,     /* fake: in the output type, against that */
    QG_STEP_ADDER,            /* real: the chip's float32 result, against `exact` */
    QG_STEP_REAL_ROUNDED,     /* real: in the output type, against that */
    QG_COMPARISONS,
} qg_comparison;

/* A name for CSV, such as "real_vs_fake" or "x_quantized", and a phrase for people. */
QG_API const char *qg_comparison_name(qg_comparison comparison);
QG_API const char *qg_comparison_description(qg_comparison comparison);

typedef struct {
    qg_format x_format, w_format; /* if their streams are equal, W takes the next one */
    qg_real_options real;         /* `initial` must be NULL */
    qg_type fake_type, out_type;
    /* Reproduces a mistake: `fake` dequantizes each operand by multiplying it, on the chip, with an identity
     * matrix in the same format. An NVFP4 identity with global scale 1 holds 1.03125, not 1. */
    bool dequantize_by_identity;
} qg_product_options;

/* Both operands in `format`, their default chip, promoted accumulation, and bf16 for both types. */
QG_API qg_product_options qg_default_product_options(const qg_format *format);

typedef struct {
    qg_metrics metrics[QG_COMPARISONS]; /* relative errors divide by the reference in all of them */
    qg_provenance provenance;
    qg_quantize_counts x_counts, w_counts;
    qg_quantized x, w;
    qg_tensor fake, real; /* [..., N] in the output type */
} qg_product_report;

/* Compares reference, fake and real for host tensors x [..., K] and w [N, K]. A zeroed `reference` is
 * computed; pass it again with the same x and w and it is reused. Free it and the report whether or not the
 * call succeeded. A job too large for the machine's memory is refused before any work. */
QG_API qg_status qg_compare_product(qg_context *context, const qg_tensor *x, const qg_tensor *w,
                                    const qg_product_options *options, qg_tensor *reference,
                                    qg_product_report *report);

/* The same early check for that call: shapes, formats, chip and memory. x and w need no data yet. */
QG_API qg_status qg_check_product_request(qg_context *context, const qg_tensor *x, const qg_tensor *w,
                                          const qg_product_options *options);

QG_API void qg_product_report_free(qg_product_report *report);

typedef struct {
    qg_metrics error; /* the float32 result against the exact product of the same quantized operands */
    qg_provenance provenance;
} qg_adder_report;

/* QG_STEP_ADDER alone, for `count` chips or accumulation modes: one report for each. */
QG_API qg_status qg_measure_adders(qg_context *context, const qg_quantized *x, const qg_quantized *w,
                                   const qg_real_options *adders, size_t count, qg_adder_report *reports);

#endif
