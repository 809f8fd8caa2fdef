/* OpenBLAS inside an OpenMP team. Its own threads would fight the team's for cores, and would split the sums
 * by their number, so every call runs on one thread. */
#ifndef QG_FAKEQUANT_BLAS_H
#define QG_FAKEQUANT_BLAS_H

#include "core/context.h"

/* Bracket a parallel region that calls cblas functions, from outside it. Pass the first's result to the
 * second.
 */
int qg_blas_begin(void);
void qg_blas_end(int previous_threads);

/* qg_team_size() for such a region: OpenBLAS has buffers for only so many callers at once. */
int qg_blas_team_size(const qg_context *context, size_t tasks);

#endif
