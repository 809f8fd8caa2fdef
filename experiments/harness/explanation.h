/* Reporting --explain. */
#ifndef QG_HARNESS_EXPLANATION_H
#define QG_HARNESS_EXPLANATION_H

#include "table.h"

#include "quantgap.h"

/* The tensor of --explain, which may hold integers. Fails if --out or --part was given too. */
qg_tensor load_explained(const char *text);

/* Prints the finding (on stderr under --csv), shows and plots the candidates, and returns them for
 * run_finish(). */
table report_explanation(const qg_explanation *explanation);

#endif
