#include "core/context.h"

#include <omp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

const char *qg_version(void)
{
    return QG_VERSION;
}

static qg_isa best_isa(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
        return QG_ISA_AVX512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"))
        return QG_ISA_AVX2;
#endif
    return QG_ISA_PORTABLE;
}

qg_context *qg_context_create(void)
{
    qg_context *context = calloc(1, sizeof *context);
    if (context) {
        context->isa = best_isa();
        qg_set_threads(context, 0);
    }
    return context;
}

void qg_context_destroy(qg_context *context)
{
    if (context && context->gpu)
        context->release_gpu(context->gpu);
    free(context);
}

const char *qg_last_error(const qg_context *context)
{
    return context->error;
}

void qg_set_error(qg_context *context, const char *format, ...)
{
    char text[sizeof context->error]; /* The arguments may quote the previous error. */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    /* Names come from users' files, and must neither break the line nor steer a terminal. */
    for (char *c = text; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7F)
            *c = '?';
    memcpy(context->error, text, strlen(text) + 1);
}

qg_status qg_set_threads(qg_context *context, size_t threads)
{
    if (threads > QG_MAX_THREADS)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "%zu threads is more than the limit of %d", threads,
                       QG_MAX_THREADS);
    context->threads = threads ? threads : qg_min_size((size_t)omp_get_max_threads(), QG_MAX_THREADS);
    return QG_OK;
}

size_t qg_threads(const qg_context *context)
{
    return context->threads;
}

int qg_team_size(const qg_context *context, size_t tasks)
{
    return (int)qg_max_size(1, qg_min_size(context->threads, tasks));
}

void qg_set_progress(qg_context *context, qg_progress_function *report, void *user)
{
    context->report = report;
    context->report_user = user;
}

void qg_report_progress(const qg_context *context, size_t done, size_t total)
{
    if (context->report && omp_get_thread_num() == 0)
        context->report(context->report_user, done, total);
}
