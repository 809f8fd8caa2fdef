/* Showing, dumping and plotting what qg_compare_attention() found. */
#ifndef QG_HARNESS_ATTENTION_REPORT_H
#define QG_HARNESS_ATTENTION_REPORT_H

#include "attention.h"

/* One recipe's results on one set of inputs. */
typedef struct {
    const attention_inputs *inputs;
    const qg_recipe *recipe;
    qg_type fake_type;
    char *name;
    qg_attention_report report;
} attention_outcome;

void show_attention_outcome(const attention_outcome *result);

/* Adds rows of setting, panel ("head" or "query position"), place and error. */
void add_attention_places(table *places, const attention_outcome *result);

/* dump_attention(), and the inputs, the log-sum-exp, the counts of P and the errors by head and by position.
 */
void dump_attention_outcome(qg_group *parent, const attention_outcome *result);

/* Warns if outputs are NaN or Inf. `layer` may be NULL. */
void warn_of_non_finite(const char *layer, const attention_outcome *result);

#endif
