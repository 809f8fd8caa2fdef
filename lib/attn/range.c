#include "attn/range.h"

#include "core/bits.h"
#include "core/isa.h"
#include "core/tensor.h"

#include <math.h>

enum { RUN = 4096 };

/* This leaves room in a float32 for sums over the channels and the keys, and for the codes' scales. */
static const double limit = 0x1p90;
/* Smoothing may double a value. */
static const double fp16_limit = 65504 / 2.0;

/* By their bits, which put NaN above all. */
QG_CLONES static int32_t largest_in_run(const qg_tensor *tensor, size_t first, size_t count)
{
    float values[RUN];
    int32_t largest = 0;
    qg_load_floats(tensor, first, count, values);
    for (size_t i = 0; i < count; i++)
        largest = qg_max(largest, qg_bits(values[i]) & INT32_MAX);
    return largest;
}

static double largest_magnitude(const qg_context *context, const qg_tensor *tensor)
{
    size_t count = qg_count(&tensor->shape), runs = qg_divide_up(count, RUN);
    int32_t largest = 0;
#pragma omp parallel for reduction(max : largest) num_threads(qg_team_size(context, runs))
    for (size_t run = 0; run < runs; run++)
        largest = qg_max(largest, largest_in_run(tensor, run * RUN, qg_min_size(RUN, count - run * RUN)));
    return qg_float(largest);
}

bool qg_attention_is_in_range(const qg_context *context, const qg_attention_problem *problem,
                              const qg_attention_plan *plan, const qg_attention_tensors *tensors)
{
    double q = largest_magnitude(context, tensors->q), k = largest_magnitude(context, tensors->k);
    double v = largest_magnitude(context, tensors->v);
    double most = plan && plan->kernel.input_type == QG_FP16 ? fp16_limit : limit;
    return q <= most && k <= most && v <= most && fmax(q, 1) * fmax(k, 1) * fmax(problem->scale, 1) <= limit;
}
