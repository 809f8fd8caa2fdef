/* What every explanation shares: scoring candidates on a sample, checking the best on the whole output, and
 * the verdict. A search says which candidates exist, and computes any part of one on request. */
#ifndef QG_ANALYSIS_RANKING_H
#define QG_ANALYSIS_RANKING_H

#include "core/context.h"
#include "quantgap/explain.h"

/* A part of a tensor seen as a matrix. */
typedef struct {
    size_t row, column, rows, columns;
} qg_window;

/* Allocates a copy of the part, as a matrix of the same type. */
qg_status qg_crop(qg_context *context, const qg_tensor *tensor, qg_window window, qg_tensor *part);

/* Says which candidate is meant, in numbers whose meaning is the search's own. */
typedef struct {
    size_t format, variant, mistake, operands, method;
} qg_choice;

/* Allocates the values of a candidate in a window of the output, in any type and any shape of that count. */
typedef qg_status qg_render_function(void *search, qg_choice choice, qg_window window, qg_tensor *values);

typedef struct {
    qg_candidate candidate;
    qg_choice choice;
    size_t order;     /* of arrival */
    double agreement; /* the identical share of the nonzero values, or 0 if there are none */
} qg_entry;

typedef struct {
    /* Set these, and zero the rest. */
    qg_context *context;
    const qg_tensor *output;
    qg_render_function *render;
    void *search;
    const char *const *axis_names; /* NULL, or a plural for each axis of the output, such as "heads" */
    bool from_end;                 /* sample the last rows and columns, not the first */

    qg_type output_type; /* the narrowest that holds every value of the output: round candidates to it */
    qg_window window;
    qg_tensor sample;
    qg_entry *entries;
    size_t count, capacity;
    bool has_exact; /* on the sample */
    bool unrelated; /* once concluded: no candidate even resembles the sample */
} qg_ranking;

/* Checks the output, and takes a sample of up to this many rows and columns where it is not zero. */
qg_status qg_ranking_begin(qg_ranking *ranking, size_t rows, size_t columns);

/* Renders a candidate, of which only the texts are set, and appends it to the entries. Add the plainest
 * first. */
qg_status qg_ranking_add(qg_ranking *ranking, qg_choice choice, const qg_candidate *candidate);

/* Needs at least one entry. */
qg_status qg_ranking_conclude(qg_ranking *ranking, qg_explanation *explanation);

/* The ranking may then begin again. */
void qg_ranking_free(qg_ranking *ranking);

/* Whether most bits agree, in which case the other values, however wrong, are a fault of their own. */
bool qg_mostly_agrees(const qg_entry *entry);

/* Whether it mostly agrees, or a gain would leave less error than signal. */
bool qg_resembles(const qg_entry *entry);

/* The relative norm of the error that the best constant gain leaves; 1 if most pairs are not finite. */
double qg_residual(const qg_metrics *error);

#endif
