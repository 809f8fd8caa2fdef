/* The public calls: checking, allocating outputs, and choosing the device. */
#include "attn/attention.h"

#include "attn/cpu.h"
#include "attn/range.h"
#include "gpu/runtime.h"

enum { INPUTS = 3, TENSORS = 5 };

/* Rough, and only to choose a device. */
static const double cpu_products_a_second = 15e9, copied_bytes_a_second = 10e9;

static qg_status prepare_outputs(qg_context *context, const qg_attention_problem *problem, qg_memory memory,
                                 qg_type type, qg_type lse_type, qg_tensor *output, qg_tensor *lse)
{
    QG_TRY(qg_prepare_output(context, type, problem->out_shape, memory, output));
    return lse ? qg_prepare_output(context, lse_type, problem->lse_shape, memory, lse) : QG_OK;
}

static double bytes_of(const qg_tensor *tensor)
{
    return (double)qg_count(&tensor->shape) * (double)qg_type_size(tensor->type);
}

static bool gpu_is_wanted(qg_context *context, const qg_attention_problem *problem,
                          const qg_attention_tensors *tensors)
{
    double products = 2 * qg_visible_pairs(problem) * (double)problem->dim;
    double bytes =
        bytes_of(tensors->q) + bytes_of(tensors->k) + bytes_of(tensors->v) + bytes_of(tensors->output);
    return qg_gpu_wanted(context, products / (cpu_products_a_second * (double)context->threads) -
                                      bytes / copied_bytes_a_second);
}

static qg_status run_on_gpu(qg_context *context, const qg_attention_problem *problem,
                            const qg_attention_plan *plan, const qg_attention_tensors *tensors,
                            qg_attention_run *run)
{
    return QG_ON_GPU(context, plan ? qg_gpu_real_attention(context, problem, plan, tensors, run)
                                   : qg_gpu_reference_attention(context, problem, tensors));
}

static qg_status run_on_copies(qg_context *context, const qg_attention_problem *problem,
                               const qg_attention_plan *plan, const qg_attention_tensors *host,
                               qg_tensor copies[TENSORS], qg_attention_run *run)
{
    const qg_tensor *originals[TENSORS] = {host->q, host->k, host->v, host->output, host->lse};
    for (size_t i = 0; i < INPUTS; i++)
        QG_TRY(qg_tensor_copy(context, originals[i], QG_GPU_MEMORY, &copies[i]));
    for (size_t i = INPUTS; i < TENSORS && originals[i]; i++)
        QG_TRY(qg_gpu_tensor_create(context, originals[i]->type, originals[i]->shape, &copies[i]));
    qg_attention_tensors on_gpu = {&copies[0], &copies[1], &copies[2], &copies[3],
                                   host->lse ? &copies[4] : NULL};
    QG_TRY(run_on_gpu(context, problem, plan, &on_gpu, run));
    for (size_t i = INPUTS; i < TENSORS && originals[i]; i++) {
        qg_tensor target = *originals[i];
        QG_TRY(qg_tensor_copy(context, &copies[i], QG_HOST_MEMORY, &target));
    }
    return QG_OK;
}

static void free_tensors(qg_tensor *tensors, size_t count)
{
    for (size_t i = 0; i < count; i++)
        qg_tensor_free(&tensors[i]);
}

qg_status qg_run_attention(qg_context *context, const qg_attention_problem *problem,
                           const qg_attention_plan *plan, const qg_attention_tensors *tensors,
                           qg_attention_run *run)
{
    if (!qg_count(&problem->out_shape))
        return QG_OK;
    if (tensors->q->memory == QG_GPU_MEMORY)
        return run_on_gpu(context, problem, plan, tensors, run);
    if (problem->part_rows >= problem->rows && gpu_is_wanted(context, problem, tensors) &&
        qg_attention_is_in_range(context, problem, plan, tensors)) {
        qg_tensor copies[TENSORS] = {{0}};
        qg_status status = run_on_copies(context, problem, plan, tensors, copies, run);
        free_tensors(copies, TENSORS);
        if (status != QG_OUT_OF_MEMORY || context->device != QG_DEVICE_AUTO)
            return status;
    }
    if (!plan)
        return qg_cpu_reference_attention(context, problem, tensors);
    qg_weight_counts unwanted = {0};
    if (run)
        run->provenance.engine = QG_ENGINE_CPU_MODEL;
    return qg_cpu_real_attention(context, problem, plan, tensors, run ? &run->weights : &unwanted);
}

qg_status qg_reference_attention(qg_context *context, const qg_tensor *q, const qg_tensor *k,
                                 const qg_tensor *v, const qg_attention_options *options, qg_tensor *output,
                                 qg_tensor *lse)
{
    qg_attention_problem problem;
    QG_TRY(qg_attention_problem_make(context, q, k, v, options, &problem));
    QG_TRY(prepare_outputs(context, &problem, q->memory, QG_F64, QG_F64, output, lse));
    return qg_run_attention(context, &problem, NULL, &(qg_attention_tensors){q, k, v, output, lse}, NULL);
}

qg_status qg_real_attention(qg_context *context, const qg_tensor *q, const qg_tensor *k, const qg_tensor *v,
                            const qg_recipe *recipe, const qg_attention_options *options, qg_tensor *output,
                            qg_tensor *lse, qg_attention_run *run)
{
    qg_attention_problem problem;
    qg_attention_plan plan;

    QG_TRY(qg_attention_problem_make(context, q, k, v, options, &problem));
    QG_TRY(qg_attention_plan_make(context, recipe, &problem, &plan));
    QG_TRY(prepare_outputs(context, &problem, q->memory, recipe->out_type, QG_F32, output, lse));
    if (run)
        *run = (qg_attention_run){.provenance = plan.provenance};
    return qg_run_attention(context, &problem, &plan, &(qg_attention_tensors){q, k, v, output, lse}, run);
}

/* The operands are always dequantized on the host, so tensors in GPU memory go there and back. */
static qg_status dequantize_through_host(qg_context *context, const qg_attention_problem *problem,
                                         const qg_attention_plan *plan, const qg_attention_tensors *tensors,
                                         qg_type type, qg_tensor outputs[INPUTS])
{
    if (tensors->q->memory == QG_HOST_MEMORY)
        return qg_dequantize_operands(context, problem, plan, tensors, type, outputs);
    const qg_tensor *inputs[INPUTS] = {tensors->q, tensors->k, tensors->v};
    qg_tensor copies[INPUTS] = {{0}}, dequantized[INPUTS] = {{0}};
    qg_status status = QG_OK;
    for (size_t i = 0; i < INPUTS && status == QG_OK; i++)
        status = qg_tensor_copy(context, inputs[i], QG_HOST_MEMORY, &copies[i]);
    qg_attention_tensors on_host = {.q = &copies[0], .k = &copies[1], .v = &copies[2]};
    if (status == QG_OK)
        status = qg_dequantize_operands(context, problem, plan, &on_host, type, dequantized);
    for (size_t i = 0; i < INPUTS && status == QG_OK; i++)
        status = qg_tensor_copy(context, &dequantized[i], QG_GPU_MEMORY, &outputs[i]);
    free_tensors(copies, INPUTS);
    free_tensors(dequantized, INPUTS);
    return status;
}

qg_status qg_run_fake_attention(qg_context *context, const qg_attention_problem *problem,
                                const qg_recipe *recipe, qg_type fake_type,
                                const qg_attention_tensors *tensors)
{
    qg_attention_plan plan;
    qg_recipe without_chip = *recipe;
    QG_TRY(qg_chip_parse(context, "exact", &without_chip.chip));
    QG_TRY(qg_attention_plan_make(context, &without_chip, problem, &plan));
    if (!qg_count(&problem->out_shape))
        return QG_OK;
    qg_tensor fake[INPUTS] = {{0}};
    qg_status status = dequantize_through_host(context, problem, &plan, tensors, fake_type, fake);
    if (status == QG_OK)
        status = qg_run_attention(
            context, problem, NULL,
            &(qg_attention_tensors){&fake[0], &fake[1], &fake[2], tensors->output, tensors->lse}, NULL);
    free_tensors(fake, INPUTS);
    return status;
}

qg_status qg_fake_attention(qg_context *context, const qg_tensor *q, const qg_tensor *k, const qg_tensor *v,
                            const qg_recipe *recipe, qg_type fake_type, const qg_attention_options *options,
                            qg_tensor *output, qg_tensor *lse)
{
    qg_attention_problem problem;
    QG_TRY(qg_attention_problem_make(context, q, k, v, options, &problem));
    QG_TRY(prepare_outputs(context, &problem, q->memory, recipe->out_type, QG_F32, output, lse));
    return qg_run_fake_attention(context, &problem, recipe, fake_type,
                                 &(qg_attention_tensors){q, k, v, output, lse});
}
