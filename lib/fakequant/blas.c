#include "fakequant/blas.h"

#include <cblas.h>

enum { MOST_CALLERS = 64 };

int qg_blas_begin(void)
{
    int previous_threads = openblas_get_num_threads();
    openblas_set_num_threads(1);
    return previous_threads;
}

void qg_blas_end(int previous_threads)
{
    openblas_set_num_threads(previous_threads);
}

int qg_blas_team_size(const qg_context *context, size_t tasks)
{
    return qg_team_size(context, qg_min_size(tasks, MOST_CALLERS));
}
