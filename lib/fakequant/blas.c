#include "fakequant/blas.h"

#include <cblas.h>
#include <pthread.h>

enum { MOST_CALLERS = 64 };

/* OpenBLAS has one thread count for the process, so contexts that work at once must share its change. This is
 * the library's only global state. */
static struct {
    pthread_mutex_t lock;
    size_t users;
    int threads_before;
} guard = {.lock = PTHREAD_MUTEX_INITIALIZER};

int qg_blas_begin(void)
{
    pthread_mutex_lock(&guard.lock);
    if (guard.users++ == 0) {
        guard.threads_before = openblas_get_num_threads();
        openblas_set_num_threads(1);
    }
    int previous_threads = guard.threads_before;
    pthread_mutex_unlock(&guard.lock);
    return previous_threads;
}

void qg_blas_end(int previous_threads)
{
    pthread_mutex_lock(&guard.lock);
    if (--guard.users == 0)
        openblas_set_num_threads(previous_threads);
    pthread_mutex_unlock(&guard.lock);
}

int qg_blas_team_size(const qg_context *context, size_t tasks)
{
    return qg_team_size(context, qg_min_size(tasks, MOST_CALLERS));
}
