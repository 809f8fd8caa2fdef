/* The public product: checking its arguments, and choosing where it runs. */
#include "gpu/runtime.h"
#include "quant/rows.h"
#include "realquant/cpu_product.h"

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
    if (x->memory == QG_GPU_MEMORY)
        return QG_FAIL(context, QG_UNSUPPORTED, "products need operands in host memory");
    return qg_cpu_product(context, &plan, x, w, options->initial, y);
}
