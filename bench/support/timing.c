#include "bench/support/timing.h"

#include "gpu/runtime.h"

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { FEWEST_ROUNDS = 5, MOST_ROUNDS = 101, GPU_BATCH = 8 };
static const double seconds_for_each_line = 0.3;

static int compare_doubles(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

double bench_median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_doubles);
    return values[count / 2];
}

static double time_once(qg_context *gpu_context, bench_job job)
{
    if (!gpu_context) {
        double start = omp_get_wtime();
        job.run(job.user);
        return omp_get_wtime() - start;
    }
    double seconds;
    bench_require(gpu_context, qg_gpu_start_timer(gpu_context));
    for (int i = 0; i < GPU_BATCH; i++)
        job.run(job.user);
    bench_require(gpu_context, qg_gpu_stop_timer(gpu_context, &seconds));
    return seconds / GPU_BATCH;
}

static bench_seconds alternate(qg_context *gpu_context, bench_job job, bench_job yardstick)
{
    double job_times[MOST_ROUNDS], yardstick_times[MOST_ROUNDS];
    job.run(job.user);
    yardstick.run(yardstick.user);
    double deadline = omp_get_wtime() + seconds_for_each_line / (gpu_context ? 5 : 1);
    size_t rounds = 0;
    for (; rounds < FEWEST_ROUNDS || (rounds < MOST_ROUNDS && omp_get_wtime() < deadline); rounds++) {
        job_times[rounds] = time_once(gpu_context, job);
        yardstick_times[rounds] = time_once(gpu_context, yardstick);
    }
    return (bench_seconds){bench_median(job_times, rounds), bench_median(yardstick_times, rounds)};
}

bench_seconds bench_beside(bench_job job, bench_job yardstick)
{
    return alternate(NULL, job, yardstick);
}

bench_seconds bench_beside_on_gpu(qg_context *context, bench_job job, bench_job yardstick)
{
    return alternate(context, job, yardstick);
}

void bench_heading(const char *title, const char *unit, const char *yardstick, const char *ratio)
{
    printf("\n%-60s %10s %10s %10s %8s  %s\n", title, "ms", unit, yardstick, ratio, "target");
}

void bench_line(const char *name, double work, bench_seconds seconds, bench_direction direction,
                double target)
{
    bool at_least = direction == BENCH_AT_LEAST;
    double ratio = at_least ? seconds.yardstick / seconds.job : seconds.job / seconds.yardstick;
    printf("%-60s %10.4g %10.4g %10.4g %8.2f", name, 1e3 * seconds.job, work / seconds.job,
           work / seconds.yardstick, ratio);
    if (target > 0)
        printf("  %s %.2f %s", at_least ? ">=" : "<=", target,
               (at_least ? ratio >= target : ratio <= target) ? "met" : "MISSED");
    printf("\n");
    fflush(stdout);
}

bool bench_selected(int argc, char **argv, const char *name)
{
    for (int i = 1; i < argc; i++)
        if (!strstr(name, argv[i]))
            return false;
    return true;
}

void bench_require(const qg_context *context, qg_status status)
{
    if (status != QG_OK) {
        fprintf(stderr, "benchmark failed: %s\n", qg_last_error(context));
        exit(1);
    }
}
