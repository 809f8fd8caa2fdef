/* How much error an attention recipe adds, at which stage, and where; and which recipe made an output. All
 * tensors are in host memory. */
#ifndef QUANTGAP_ATTN_ANALYSIS_H
#define QUANTGAP_ATTN_ANALYSIS_H

#include "quantgap/attn.h"
#include "quantgap/explain.h"

typedef enum {
    QG_ATTENTION_REAL_VS_REFERENCE,
    QG_ATTENTION_FAKE_VS_REFERENCE,
    QG_ATTENTION_REAL_VS_FAKE,
    /* From the reference to `real`: each stage against the one before. The first three sum in float64. */
    QG_STAGE_QK,     /* Q and K quantized; the float32 softmax adds about 1e-7 */
    QG_STAGE_P,      /* P rounded too */
    QG_STAGE_V,      /* V quantized too */
    QG_STAGE_ADDER,  /* the chip's adders in both products */
    QG_STAGE_OUTPUT, /* rounded to the output type */
    QG_ATTENTION_COMPARISONS,
} qg_attention_comparison;

/* A name for CSV, such as "real_vs_fake" or "p_rounded", and a phrase for people. */
QG_API const char *qg_attention_comparison_name(qg_attention_comparison comparison);
QG_API const char *qg_attention_comparison_description(qg_attention_comparison comparison);

enum { QG_MOST_STAGE_ROWS = 256, QG_MOST_POSITIONS = 64 };

typedef struct {
    qg_metrics metrics[QG_ATTENTION_COMPARISONS]; /* relative errors divide by the reference in all of them */
    size_t rows, stage_rows; /* queries of each head: in the results, and in the stages */
    qg_attention_run run;    /* after a GPU run, its weights are counted on the stages' rows */
    qg_tensor fake, real;    /* in the recipe's out_type */
    qg_tensor lse;           /* of `real` */
    /* `real` against the reference: for each head, and for each run of position_rows rows. */
    qg_metrics *by_head, by_position[QG_MOST_POSITIONS];
    size_t heads, positions, position_rows;
} qg_attention_report;

/* Compares reference, fake and real; outputs that are NaN or Inf are counted and left out. A zeroed
 * `reference` is computed; pass it again with the same inputs and options and it is reused. Free it and the
 * report whether or not the call succeeded. A job too large for the machine's memory is refused before any
 * work. */
QG_API qg_status qg_compare_attention(qg_context *context, const qg_tensor *q, const qg_tensor *k,
                                      const qg_tensor *v, const qg_recipe *recipe, qg_type fake_type,
                                      const qg_attention_options *options, qg_tensor *reference,
                                      qg_attention_report *report);

QG_API void qg_attention_report_free(qg_attention_report *report);

/* Explains `output`, which has Q's shape, as attention with these options or with a mistake in its mask or
 * scale. With options->rows, only those rows of it are looked at. `hints` are tried before the usual recipes;
 * there may be none. */
QG_API qg_status qg_explain_attention(qg_context *context, const qg_tensor *q, const qg_tensor *k,
                                      const qg_tensor *v, const qg_tensor *output,
                                      const qg_attention_options *options, const qg_recipe *hints,
                                      size_t hint_count, qg_explanation *explanation);

#endif
