/* Timing a job beside its yardstick, and the line that reports it. */
#ifndef QG_BENCH_TIMING_H
#define QG_BENCH_TIMING_H

#include "quantgap.h"

typedef struct {
    void (*run)(void *user);
    void *user;
} bench_job;

typedef struct {
    double job, yardstick;
} bench_seconds;

/* Median wall times of runs that alternate, after one of each to warm up, so that both meet the same machine.
 */
bench_seconds bench_beside(bench_job job, bench_job yardstick);

/* The same for jobs that queue GPU work, timed with events around batches of calls. */
bench_seconds bench_beside_on_gpu(qg_context *context, bench_job job, bench_job yardstick);

/* Sorts the values. */
double bench_median(double *values, size_t count);

typedef enum { BENCH_AT_LEAST, BENCH_AT_MOST } bench_direction;

void bench_heading(const char *title, const char *unit, const char *yardstick, const char *ratio);

/* Prints both rates, in `work` units a second, then the ratio against its target (0 for none): of speeds if
 * the target is a least value, of times if it is a greatest one. */
void bench_line(const char *name, double work, bench_seconds seconds, bench_direction direction,
                double target);

/* Whether the program's arguments are all parts of this name. No arguments select all. */
bool bench_selected(int argc, char **argv, const char *name);

/* Ends the program with the library's message unless the status is QG_OK. */
void bench_require(const qg_context *context, qg_status status);

#endif
