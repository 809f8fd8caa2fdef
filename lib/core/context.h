/* What library code needs of a context: failing with a message, allocating, threads and progress. */
#ifndef QG_CORE_CONTEXT_H
#define QG_CORE_CONTEXT_H

#include "core/bits.h"
#include "core/isa.h"
#include "quantgap/core.h"

struct qg_context {
    size_t threads;
    qg_isa isa;
    qg_device device;
    struct qg_gpu *gpu; /* made by lib/gpu on first use */
    void (*release_gpu)(struct qg_gpu *gpu);
    qg_progress_function *report;
    void *report_user;
    char error[1024];
};

QG_INTERNAL void qg_set_error(qg_context *context, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Records one line of text and gives `status`. A macro, so that analyzers see which status comes back. */
#define QG_FAIL(context, status, ...) (qg_set_error(context, __VA_ARGS__), (status))

#define QG_TRY(call)                                                                                         \
    do {                                                                                                     \
        qg_status tried = (call);                                                                            \
        if (tried != QG_OK)                                                                                  \
            return tried;                                                                                    \
    } while (0)

/* Memory for free(), aligned to a cache line and not initialized. NULL means QG_OUT_OF_MEMORY, with the error
 * set: the size overflows, or is more than the machine has left. */
QG_INTERNAL void *qg_allocate(qg_context *context, size_t count, size_t size);

/* The bytes that the limits of a cgroup (version 2) and those above it leave, or Inf. `membership` is a file
 * like /proc/self/cgroup. */
double qg_cgroup_room(const char *mount, const char *membership);

/* The OpenMP team for this many independent tasks. */
QG_INTERNAL int qg_team_size(const qg_context *context, size_t tasks);

/* Any thread of a team may call this; only the calling thread's reports go out. */
QG_INTERNAL void qg_report_progress(const qg_context *context, size_t done, size_t total);

#endif
