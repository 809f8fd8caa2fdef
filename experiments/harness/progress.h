/* A progress bar on stderr. It shows only on a terminal, and only once a run has taken a moment. */
#ifndef QG_HARNESS_PROGRESS_H
#define QG_HARNESS_PROGRESS_H

#include "quantgap.h"

/* The whole job is `total` units of work, in any measure that grows with time. */
void progress_begin(double total);

/* The previous step is done, and one of `work` units starts. `label` is copied. */
void progress_step(const char *label, double work);

/* Moves the bar within the step; run_start() gives this to the library. */
qg_progress_function progress_within_step;

/* Takes the bar off the screen until the next step. Safe in a signal handler. */
void progress_clear(void);

#endif
