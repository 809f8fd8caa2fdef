/* Products with a packed FP4 W on Hopper's 16-bit tensor cores. W is expanded in registers, never in memory.
 */
#ifndef QG_REALQUANT_PACKED_FP4_H
#define QG_REALQUANT_PACKED_FP4_H

#include "realquant/gpu_product.h"

/* Both take a plan whose adder and order of sums are the GPU's own. */
QG_INTERNAL bool qg_packed_fp4_fits(qg_context *context, const qg_gpu_job *job);
QG_INTERNAL qg_status qg_run_packed_fp4(qg_context *context, const qg_gpu_job *job);

#endif
