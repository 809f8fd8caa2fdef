/* The search behind explanations of quantizers and products, over formats, variants, mistakes and methods. A
 * method is a way from quantized operands to an output. */
#ifndef QG_ANALYSIS_SEARCH_H
#define QG_ANALYSIS_SEARCH_H

#include "analysis/families.h"
#include "analysis/ranking.h"

typedef struct qg_search qg_search;

struct qg_search {
    /* Set these, and zero the rest. Of the ranking, set the context and the output. */
    qg_ranking ranking;
    size_t sample_rows, sample_columns;
    size_t operand_count;
    const qg_tensor *inputs[QG_MAX_OPERANDS];
    qg_families families; /* the hints */
    size_t methods,
        quick_methods; /* every family meets the quick ones, which come first; near ones meet all */
    /* Sets the result and appends to the settings, or returns false if the method does not suit `operands`.
     */
    bool (*describe)(const qg_search *search, qg_choice choice, qg_candidate *candidate);
    /* Allocates the method's output in the window. */
    qg_status (*compute)(const qg_search *search, size_t method, qg_window window, qg_tensor *values);
    const void *user;

    size_t threads;                                /* the caller's */
    const qg_quantized *operands[QG_MAX_OPERANDS]; /* the current candidate's */
    qg_quantized right[QG_MAX_OPERANDS], wrong[QG_MAX_OPERANDS];
    size_t wrong_by[QG_MAX_OPERANDS]; /* the mistake that `wrong` holds, or 0 */
};

/* Free the search whether or not this succeeds. */
qg_status qg_search_run(qg_search *search, qg_explanation *explanation);
void qg_search_free(qg_search *search);

/* A matrix view that ends with the wanted rows. It starts `*skipped` rows earlier, where their block does. */
qg_quantized qg_view_rows(const qg_quantized *whole, size_t first, size_t count, size_t *skipped);

#endif
