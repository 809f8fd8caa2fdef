/* The public product: checking its arguments, and choosing where it runs. */
#include "gpu/runtime.h"
#include "quant/rows.h"
#include "realquant/cpu_product.h"
#include "realquant/gpu_product.h"

static qg_status check_initial(qg_context *context, const qg_tensor *initial, qg_shape shape,
                               qg_memory memory)
{
    QG_TRY(qg_check_tensor(context, initial));
    if (initial->type != QG_F32 || initial->memory != memory || !qg_same_shape(&initial->shape, &shape))
        return QG_FAIL(context, QG_BAD_DATA,
                       "the initial accumulator must be f32, %s, and in the operands' memory",
                       qg_describe_shape(&shape).text);
    return QG_OK;
}

/* Roughly, less the time that copying the tensors to a GPU would take. */
static double cpu_seconds(const qg_context *context, const qg_plan *plan)
{
    const double copied_each_second = 3e9,
                 products_each_second = plan->adder.kind == QG_ADDER_ALIGNED ? 1e10 : 3e10;
    double m = (double)plan->m, n = (double)plan->n, k = (double)plan->k;
    return m * n * k / (products_each_second * (double)context->threads) -
           (m * k + n * k + m * n) / copied_each_second;
}

qg_status qg_real_product(qg_context *context, const qg_quantized *x, const qg_quantized *w,
                          const qg_real_options *options, qg_tensor *y, qg_provenance *provenance)
{
    const qg_real_options defaults = {0};
    options = options ? options : &defaults;
    QG_TRY(qg_check_quantized(context, x));
    QG_TRY(qg_check_quantized(context, w));
    if (x->memory != w->memory)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "X and W must be in the same memory: use qg_quantized_copy");
    qg_plan plan;
    QG_TRY(qg_plan_product(context, x, w, options, &plan));
    qg_shape shape = x->shape;
    shape.sizes[shape.rank - 1] = plan.n;
    if (options->initial)
        QG_TRY(check_initial(context, options->initial, shape, x->memory));
    QG_TRY(qg_prepare_output(context, QG_F32, shape, x->memory, y));
    if (provenance)
        qg_describe_plan(&plan, &x->format, &w->format, provenance);
    if (plan.m == 0 || plan.n == 0)
        return QG_OK;
    if (x->memory == QG_GPU_MEMORY || qg_gpu_wanted(context, cpu_seconds(context, &plan))) {
        qg_gpu_job job = {&plan, x, w, options->initial, y, false};
        qg_status status = QG_ON_GPU(context, qg_gpu_product(context, &job, provenance));
        bool may_use_cpu = x->memory == QG_HOST_MEMORY && context->device == QG_DEVICE_AUTO;
        if (status != QG_OUT_OF_MEMORY || !may_use_cpu)
            return status;
    }
    return qg_cpu_product(context, &plan, x, w, options->initial, y);
}
