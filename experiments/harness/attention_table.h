/* What the attention tables share: drawing a case's inputs, and running recipes on them. */
#ifndef QG_HARNESS_ATTENTION_TABLE_H
#define QG_HARNESS_ATTENTION_TABLE_H

#include "attention.h"

typedef struct {
    size_t batch, heads, kv_heads, queries, keys, dim;
    size_t cpu_rows; /* the queries sampled from each head without a GPU; 0 for all */
    bool causal;
    qg_distribution distribution;
    qg_type type;
    /* NULL, or a recipe whose `real` the others are also compared with, under this name. */
    const char *baseline, *baseline_comparison;
} attention_case;

/* Someone else's figure for one metric of one comparison. */
typedef struct {
    const char *comparison, *metric, *source; /* no source means no figure */
    double value;
} published_figure;

enum { MOST_FIGURES = 3 };

typedef struct {
    const char *spec;
    const char *label; /* for the column `method`; NULL for the spec */
    enum {
        NO_FAKE,
        OWN_FAKE,
        PREVIOUS_FAKE
    } fake;                                 /* the last, if the recipe before has the same Q, K and V */
    published_figure figures[MOST_FIGURES]; /* in columns published_METRIC; the first also in published */
} attention_method;

/* If there is one, and --device allows it. Left to choose, the library keeps a small case on the CPU. */
void use_gpu_for_every_size(void);

/* For progress_begin(). */
double attention_case_work(const attention_case *shape, size_t methods);

/* Adds a row for each method and comparison: real_vs_reference, the baseline's, and with a fake,
 * fake_vs_reference and real_vs_fake. On Hopper, a recipe of another chip gets rows as h100 too. Rows from
 * tensor cores have speedup and total_speedup over fa3-bf16. */
void run_attention_case(table *results, const attention_case *shape, const attention_method *methods,
                        size_t count);

/* Says how the rows were sampled and what computed them, and shows the timed ones, if there are any. */
void show_attention_runs(const table *results);

#endif
