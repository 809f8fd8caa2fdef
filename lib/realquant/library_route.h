/* Fitting a plan to a cuBLASLt call: its types and scale mode, and the passes before and after it. */
#ifndef QG_REALQUANT_LIBRARY_ROUTE_H
#define QG_REALQUANT_LIBRARY_ROUTE_H

#include "realquant/cublaslt.h"
#include "realquant/gpu_passes.h"

typedef struct {
    qg_lt_call *call; /* NULL if cuBLASLt cannot follow the plan */
    bool writes_y;    /* otherwise it leaves totals, and a pass applies the last scales */
} qg_library_route;

/* The plan's adder and order of sums are the GPU's own. A call that is known to differ from the model is
 * passed over. */
qg_status qg_find_library_route(qg_context *context, const qg_gpu_job *job, qg_library_route *route);

/* The codes and scales may be other than those that the route was found for. */
qg_status qg_run_library_route(qg_context *context, const qg_gpu_job *job, const qg_library_route *route);

/* The table of scales that cuBLASLt reads for this operand, without its entries. */
qg_scale_table qg_library_scale_table(const qg_lt_operand *operand, size_t k);

#endif
