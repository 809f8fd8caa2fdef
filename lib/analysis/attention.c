/* Reference, fake and real attention, and the stages between the first and the last. */
#include "quantgap/attn_analysis.h"

#include "attn/cpu.h"
#include "core/tensor.h"

#include <stdlib.h>

static const struct {
    const char *name, *description;
} comparisons[QG_ATTENTION_COMPARISONS] = {
    {"real_vs_reference", "real against the reference"},
    {"fake_vs_reference", "fake against the reference"},
    {"real_vs_fake", "real against fake"},
    {"qk_quantized", "Q and K quantized"},
    {"p_rounded", "P rounded"},
    {"v_quantized", "V quantized"},
    {"adder", "the chip's adder"},
    {"output_rounded", "output rounded"},
};

const char *qg_attention_comparison_name(qg_attention_comparison comparison)
{
    return comparison < QG_ATTENTION_COMPARISONS ? comparisons[comparison].name : NULL;
}

const char *qg_attention_comparison_description(qg_attention_comparison comparison)
{
    return comparison < QG_ATTENTION_COMPARISONS ? comparisons[comparison].description : NULL;
}

typedef struct {
    qg_context *context;
    const qg_tensor *q, *k, *v;
    const qg_recipe *recipe;
    qg_attention_options options;
    qg_attention_problem problem;
    qg_attention_plan plan;
} study;

/* The reference, fake and real share the caller's progress bar equally. The stages are short, and silent. */
typedef struct {
    qg_progress_function *report;
    void *user;
    size_t passes_done;
} progress;

static void relay_progress(void *user, size_t done, size_t total)
{
    const progress *bar = user;
    bar->report(bar->user, bar->passes_done * total + done, 3 * total);
}

static qg_status require_room(const study *job, qg_type fake_type)
{
    double inputs = (double)qg_count(&job->q->shape) + 2 * (double)qg_count(&job->k->shape);
    double outputs = (double)qg_count(&job->problem.out_shape);
    return qg_require_memory(job->context,
                             inputs * (double)qg_type_size(fake_type) +
                                 outputs * (double)(8 + 2 * qg_type_size(job->recipe->out_type)));
}

/* The kernel with float64 sums, and with the operands of later stages left as they are. */
static qg_status run_exact_stage(const study *job, qg_attention_comparison stage, qg_tensor *output,
                                 qg_weight_counts *counts)
{
    qg_kernel_plan kernel = job->plan.kernel;
    if (stage < QG_STAGE_V) {
        kernel.v = (qg_operand_plan){.held = QG_HELD_F32};
        kernel.value_bias = 0;
    }
    if (stage < QG_STAGE_P) {
        kernel.p = QG_HELD_F32;
        kernel.cubic = QG_CUBIC_NEVER;
        kernel.linear_exp2 = false;
    }
    qg_chip exact;
    qg_attention_plan plan;
    QG_TRY(qg_chip_parse(job->context, "exact", &exact));
    QG_TRY(qg_attention_plan_for(job->context, &kernel, &exact, job->recipe->seed, &job->problem, &plan));
    QG_TRY(qg_tensor_create(job->context, QG_F32, job->problem.out_shape, output));
    *counts = (qg_weight_counts){0};
    if (!qg_count(&output->shape))
        return QG_OK;
    return qg_cpu_real_attention(job->context, &job->problem, &plan,
                                 &(qg_attention_tensors){job->q, job->k, job->v, output, NULL}, counts);
}

enum { STAGES = QG_ATTENTION_COMPARISONS - QG_STAGE_QK, UNROUNDED = QG_STAGE_ADDER - QG_STAGE_QK + 1 };

/* results[0] is the reference and results[i] the outcome of stage i; those that have data are kept. */
static qg_status measure_stages(const study *job, qg_tensor results[STAGES + 1], qg_attention_report *report)
{
    qg_context *context = job->context;
    qg_weight_counts counts = {0};
    if (!results[0].data)
        QG_TRY(qg_reference_attention(context, job->q, job->k, job->v, &job->options, &results[0], NULL));
    for (qg_attention_comparison stage = QG_STAGE_QK; stage <= QG_STAGE_V; stage++)
        QG_TRY(run_exact_stage(job, stage, &results[stage - QG_STAGE_QK + 1], &counts));
    if (!report->run.weights.visible)
        report->run.weights = counts;
    if (!results[UNROUNDED].data) {
        QG_TRY(qg_tensor_create(context, QG_F32, job->problem.out_shape, &results[UNROUNDED]));
        QG_TRY(qg_real_attention(context, job->q, job->k, job->v, job->recipe, &job->options,
                                 &results[UNROUNDED], NULL, NULL));
    }
    QG_TRY(qg_tensor_convert(context, &results[UNROUNDED], job->recipe->out_type, &results[STAGES]));
    for (size_t i = 0; i < STAGES; i++)
        QG_TRY(qg_measure(context, &results[i + 1], &results[i], &results[0],
                          &report->metrics[QG_STAGE_QK + i]));
    return QG_OK;
}

/* A short job's stages share its reference and its real; a long one's take a sample of their own. */
static qg_status run_real_and_stages(study job, const qg_tensor *reference, qg_tensor results[STAGES + 1],
                                     qg_attention_report *report)
{
    bool shared = report->stage_rows == report->rows;
    if (shared) {
        results[0] = *reference;
        results[0].release = NULL;
        QG_TRY(qg_tensor_create(job.context, QG_F32, job.problem.out_shape, &results[UNROUNDED]));
    }
    QG_TRY(qg_real_attention(job.context, job.q, job.k, job.v, job.recipe, &job.options,
                             shared ? &results[UNROUNDED] : &report->real, &report->lse, &report->run));
    if (shared)
        QG_TRY(qg_tensor_convert(job.context, &results[UNROUNDED], job.recipe->out_type, &report->real));
    qg_set_progress(job.context, NULL, NULL);
    job.options.rows = report->stage_rows;
    QG_TRY(qg_attention_problem_make(job.context, job.q, job.k, job.v, &job.options, &job.problem));
    return measure_stages(&job, results, report);
}

static qg_status measure_places(const study *job, const qg_tensor *reference, qg_attention_report *report)
{
    size_t rank = reference->shape.rank;
    report->position_rows = qg_max_size(1, qg_divide_up(report->rows, QG_MOST_POSITIONS));
    report->positions = qg_divide_up(report->rows, report->position_rows);
    report->by_head = qg_allocate(job->context, report->heads + 1, sizeof *report->by_head);
    if (!report->by_head)
        return QG_OUT_OF_MEMORY;
    report->by_head[0] = report->metrics[QG_ATTENTION_REAL_VS_REFERENCE];
    if (report->heads > 1)
        QG_TRY(qg_measure_slices(job->context, &report->real, reference, NULL,
                                 qg_head_axis(rank, job->options.layout), 1, report->by_head));
    return qg_measure_slices(job->context, &report->real, reference, NULL,
                             qg_token_axis(rank, job->options.layout), report->position_rows,
                             report->by_position);
}

static qg_status compare(const study *job, qg_type fake_type, progress *bar, qg_tensor *reference,
                         qg_attention_report *report)
{
    qg_context *context = job->context;
    if (reference->data)
        QG_TRY(qg_check_output(context, reference, job->problem.out_shape, QG_HOST_MEMORY));
    else
        QG_TRY(qg_reference_attention(context, job->q, job->k, job->v, &job->options, reference, NULL));
    bar->passes_done = 1;
    QG_TRY(qg_fake_attention(context, job->q, job->k, job->v, job->recipe, fake_type, &job->options,
                             &report->fake, NULL));
    bar->passes_done = 2;
    qg_tensor results[STAGES + 1] = {{0}};
    qg_status status = run_real_and_stages(*job, reference, results, report);
    for (size_t i = 0; i <= STAGES; i++)
        qg_tensor_free(&results[i]);
    QG_TRY(status);
    qg_metrics *metrics = report->metrics;
    QG_TRY(qg_measure(context, &report->real, reference, NULL, &metrics[QG_ATTENTION_REAL_VS_REFERENCE]));
    QG_TRY(qg_measure(context, &report->fake, reference, NULL, &metrics[QG_ATTENTION_FAKE_VS_REFERENCE]));
    QG_TRY(qg_measure(context, &report->real, &report->fake, reference, &metrics[QG_ATTENTION_REAL_VS_FAKE]));
    return measure_places(job, reference, report);
}

qg_status qg_compare_attention(qg_context *context, const qg_tensor *q, const qg_tensor *k,
                               const qg_tensor *v, const qg_recipe *recipe, qg_type fake_type,
                               const qg_attention_options *options, qg_tensor *reference,
                               qg_attention_report *report)
{
    *report = (qg_attention_report){0};
    study job = {context, q, k, v, recipe, .options = options ? *options : (qg_attention_options){0}};
    QG_TRY(qg_check_host_tensor(context, q));
    QG_TRY(qg_attention_problem_make(context, q, k, v, options, &job.problem));
    QG_TRY(qg_attention_plan_make(context, recipe, &job.problem, &job.plan));
    QG_TRY(require_room(&job, fake_type));
    *report = (qg_attention_report){.rows = job.problem.rows,
                                    .stage_rows = qg_min_size(job.problem.rows, QG_MOST_STAGE_ROWS),
                                    .heads = job.problem.heads};
    progress bar = {context->report, context->report_user, 0};
    qg_set_progress(context, bar.report ? relay_progress : NULL, &bar);
    qg_status status = compare(&job, fake_type, &bar, reference, report);
    qg_set_progress(context, bar.report, bar.user);
    return status;
}

void qg_attention_report_free(qg_attention_report *report)
{
    qg_tensor_free(&report->fake);
    qg_tensor_free(&report->real);
    qg_tensor_free(&report->lse);
    free(report->by_head);
    *report = (qg_attention_report){0};
}
