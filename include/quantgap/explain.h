/* Finding the format, chip and settings, or the mistake, behind an output from elsewhere.
 *
 * Candidates are ranked on a sample, and the best is then checked on the whole output. All tensors are in
 * host memory. Values count as identical if they are equal or both NaN. docs/explain.md lists what is tried.
 */
#ifndef QUANTGAP_EXPLAIN_H
#define QUANTGAP_EXPLAIN_H

#include "quantgap/analysis.h"

typedef enum {
    QG_VERDICT_EXACT, /* every value is identical */
    QG_VERDICT_CLOSE, /* nine in ten are, in the sample or the whole, or only float32 sums differ */
    QG_VERDICT_GAIN,  /* a candidate times a constant, apart from rounding */
    QG_VERDICT_NONE,
} qg_verdict;

/* "exact", "close", "gain" or "none". */
QG_API const char *qg_verdict_name(qg_verdict verdict);

typedef struct {
    const char *result; /* what the output is taken for, such as "real", "fake", "values" or "packed codes" */
    char settings[512]; /* as the tools' options, such as "--format e4m3 --chip h100 --accumulate fast" */
    char mistake[192];  /* a phrase, or empty */
    double identical;   /* the share of values */
    qg_metrics error;   /* the output against this candidate */
} qg_candidate;

enum { QG_MAX_CANDIDATES = 12 };

typedef struct {
    qg_verdict verdict;
    char summary[1280]; /* the finding, in a sentence or two on one line */
    char where[1024];  /* where the differences from `best` gather, on one line; empty for an exact match or a
                          gain */
    qg_candidate best; /* what the verdict is about, measured on the whole output; with none, the nearest */
    size_t tried, sampled; /* candidates, and values in the sample */
    size_t count;
    qg_candidate
        ranking[QG_MAX_CANDIDATES]; /* on the sample, most identical first; of equals, the plainest */
} qg_explanation;

/* Explains what a quantizer made of `input`. `output` holds the dequantized values, or the elements without
 * their scales, or, with one byte in each value, their codes, their packed codes, or the block scales in any
 * layout. `hints` are formats to try before the usual ones; there may be none. */
QG_API qg_status qg_explain_quantizer(qg_context *context, const qg_tensor *input, const qg_tensor *output,
                                      const qg_format *hints, size_t hint_count, qg_explanation *explanation);

/* Explains `output` [..., N] as x [..., K] @ w [N, K].T. Of each hint, the formats and the chip are tried
 * first. */
QG_API qg_status qg_explain_product(qg_context *context, const qg_tensor *x, const qg_tensor *w,
                                    const qg_tensor *output, const qg_product_options *hints,
                                    size_t hint_count, qg_explanation *explanation);

#endif
