/* Reporting a compared product: its rows in a table, and its group in a dump. */
#ifndef QG_HARNESS_PRODUCT_H
#define QG_HARNESS_PRODUCT_H

#include "table.h"

#include "quantgap.h"

typedef struct {
    const char *label; /* for the `format` column */
    const qg_tensor *x, *w, *reference;
    bool w_was_kn; /* W is held as [N, K], but was given the other way round */
    const qg_product_options *options;
    const qg_product_report *report;
} product_result;

const char *accumulation_name(qg_accumulation accumulation);

/* Cells of the current row: the format, the comparison and its metrics, then the settings and the counts. */
void table_product(table *results, const product_result *product, const char *comparison,
                   const qg_metrics *metrics);

/* A new group with reference, fake and real; its groups x and w have input, values, codes and scales. */
qg_group *dump_product(qg_group *parent, const char *name, const product_result *product);

#endif
