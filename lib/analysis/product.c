/* The three-way comparison of a product, and the chain of steps between its results. */
#include "analysis/product.h"

#include "core/tensor.h"
#include "fakequant/factor.h"
#include "quant/engines.h"
#include "quantgap/fakequant.h"
#include "realquant/plan.h"

static const struct {
    const char *name, *description;
} comparisons[QG_COMPARISONS] = {
    [QG_REAL_VS_REFERENCE] = {"real_vs_reference", "all the error on the chip"},
    [QG_FAKE_VS_REFERENCE] = {"fake_vs_reference", "all the error in a simulation"},
    [QG_REAL_VS_FAKE] = {"real_vs_fake", "what the simulation misses"},
    [QG_REAL_VS_FAKE_UNROUNDED] = {"real_vs_fake_unrounded", "the same, before output rounding"},
    [QG_STEP_X_QUANTIZED] = {"x_quantized", "X quantized"},
    [QG_STEP_W_QUANTIZED] = {"w_quantized", "W quantized too"},
    [QG_STEP_OPERANDS_ROUNDED] = {"fake_operands_rounded", "fake: operands rounded"},
    [QG_STEP_FAKE_ROUNDED] = {"fake_output_rounded", "fake: output rounded"},
    [QG_STEP_ADDER] = {"real_adder", "real: the chip's adder"},
    [QG_STEP_REAL_ROUNDED] = {"real_output_rounded", "real: output rounded"},
};

const char *qg_comparison_name(qg_comparison comparison)
{
    return (size_t)comparison < QG_COMPARISONS ? comparisons[comparison].name : NULL;
}

const char *qg_comparison_description(qg_comparison comparison)
{
    return (size_t)comparison < QG_COMPARISONS ? comparisons[comparison].description : NULL;
}

qg_product_options qg_default_product_options(const qg_format *format)
{
    return (qg_product_options){
        .x_format = *format, .w_format = *format, .fake_type = QG_BF16, .out_type = QG_BF16};
}

qg_format qg_w_format(const qg_product_options *options)
{
    qg_format format = options->w_format;
    format.stream += format.stream == options->x_format.stream;
    return format;
}

/* One link of the chain: two operands and their float64 product. */
typedef struct {
    qg_factor x, w;
    qg_tensor y;
} chain_link;

/* The job's five products, in order, share the caller's progress bar equally. */
enum { PRODUCTS = 5, TICKS_PER_PRODUCT = 1000 };

typedef struct {
    qg_context *context;
    const qg_product_options *options;
    const qg_tensor *reference;
    qg_product_report *report;
    chain_link current;
    qg_tensor chip_sums;
    size_t products_done;
    qg_progress_function *report_progress;
    void *progress_user;
} comparison_job;

static void relay_progress(void *user, size_t done, size_t total)
{
    comparison_job *job = user;
    size_t ticks = total ? (size_t)((double)done / (double)total * TICKS_PER_PRODUCT) : 0;
    job->report_progress(job->progress_user, job->products_done * TICKS_PER_PRODUCT + ticks,
                         PRODUCTS * TICKS_PER_PRODUCT);
}

/* Only products report through the relay: the other calls would each fill a product's share. */
static void relay_next_product(comparison_job *job)
{
    qg_set_progress(job->context, job->report_progress ? relay_progress : NULL, job);
}

static void count_product(comparison_job *job)
{
    qg_set_progress(job->context, NULL, NULL);
    job->products_done++;
    if (job->report_progress)
        relay_progress(job, 0, 1);
}

static qg_status measure(comparison_job *job, qg_comparison comparison, const qg_tensor *values,
                         const qg_tensor *baseline)
{
    return qg_measure(job->context, values, baseline, job->reference, &job->report->metrics[comparison]);
}

/* Reproduces the mistake of dequantizing through the chip: operand @ quantized(identity).T. */
static qg_status multiply_by_identity(comparison_job *job, const qg_quantized *operand, qg_tensor *values)
{
    size_t size = qg_columns(&operand->shape);
    qg_format format = operand->format;
    if (format.scale_type == QG_SCALE_UE4M3)
        format.given_encode = format.given_decode = 1;
    qg_tensor identity, sums = {0};
    qg_quantized quantized = {0};
    QG_TRY(qg_tensor_create(job->context, QG_BF16, qg_matrix_shape(size, size), &identity));
    memset(identity.data, 0, size * size * qg_type_size(QG_BF16));
    for (size_t i = 0; i < size; i++)
        qg_store_floats(&identity, i * size + i, 1, &(float){1});
    qg_status status = qg_quantize(job->context, &identity, &format, &quantized);
    if (status == QG_OK)
        status = qg_real_product(job->context, operand, &quantized, &job->options->real, &sums, NULL);
    if (status == QG_OK)
        status = qg_tensor_convert(job->context, &sums, job->options->fake_type, values);
    qg_tensor_free(&identity);
    qg_tensor_free(&sums);
    qg_quantized_free(&quantized);
    return status;
}

/* Replaces an operand of the current link by its dequantized values, and notes whether any differ. */
static qg_status replace_operand(comparison_job *job, const qg_quantized *quantized, bool for_fake,
                                 qg_factor *operand, bool *changed)
{
    qg_factor next = {0};
    qg_status status = for_fake && job->options->dequantize_by_identity
                           ? multiply_by_identity(job, quantized, &next.tensor)
                           : qg_quantized_factor(job->context, quantized,
                                                 for_fake ? job->options->fake_type : QG_F64, &next);
    *changed = *changed || (status == QG_OK && !qg_same_factors(operand, &next));
    qg_tensor_free(&operand->tensor);
    *operand = next;
    return status;
}

/* Moves the current link on by one step. Operands that it leaves unchanged need no new product. */
static qg_status take_step(comparison_job *job, qg_comparison step)
{
    chain_link *current = &job->current;
    bool changed = false, for_fake = step == QG_STEP_OPERANDS_ROUNDED;
    if (step != QG_STEP_W_QUANTIZED)
        QG_TRY(replace_operand(job, &job->report->x, for_fake, &current->x, &changed));
    if (step != QG_STEP_X_QUANTIZED)
        QG_TRY(replace_operand(job, &job->report->w, for_fake, &current->w, &changed));
    qg_tensor before = current->y;
    qg_status status = QG_OK;
    if (changed) {
        current->y = (qg_tensor){0};
        relay_next_product(job);
        status = qg_multiply_factors(job->context, &current->x, &current->w, &current->y);
    }
    count_product(job);
    if (status == QG_OK)
        status = measure(job, step, &current->y, &before);
    if (changed)
        qg_tensor_free(&before);
    return status;
}

static qg_status quantize_operands(comparison_job *job)
{
    qg_product_report *report = job->report;
    qg_format w_format = qg_w_format(job->options);
    QG_TRY(qg_quantize_and_count(job->context, &job->current.x.tensor, &job->options->x_format, &report->x,
                                 &report->x_counts));
    return qg_quantize_and_count(job->context, &job->current.w.tensor, &w_format, &report->w,
                                 &report->w_counts);
}

static qg_status round_and_compare(comparison_job *job)
{
    qg_product_report *report = job->report;
    const qg_tensor *fake_sums = &job->current.y;
    QG_TRY(qg_tensor_convert(job->context, fake_sums, job->options->out_type, &report->fake));
    QG_TRY(qg_tensor_convert(job->context, &job->chip_sums, job->options->out_type, &report->real));
    QG_TRY(measure(job, QG_STEP_FAKE_ROUNDED, &report->fake, fake_sums));
    QG_TRY(measure(job, QG_STEP_REAL_ROUNDED, &report->real, &job->chip_sums));
    QG_TRY(measure(job, QG_REAL_VS_FAKE_UNROUNDED, &job->chip_sums, fake_sums));
    QG_TRY(measure(job, QG_REAL_VS_FAKE, &report->real, &report->fake));
    QG_TRY(measure(job, QG_REAL_VS_REFERENCE, &report->real, job->reference));
    return measure(job, QG_FAKE_VS_REFERENCE, &report->fake, job->reference);
}

/* The chip goes first, so that operands which it refuses cost no float64 product. */
static qg_status run_chain(comparison_job *job, qg_tensor *reference)
{
    qg_product_report *report = job->report;
    QG_TRY(quantize_operands(job));
    relay_next_product(job);
    QG_TRY(qg_real_product(job->context, &report->x, &report->w, &job->options->real, &job->chip_sums,
                           &report->provenance));
    count_product(job);
    relay_next_product(job);
    if (!reference->data)
        QG_TRY(qg_multiply_factors(job->context, &job->current.x, &job->current.w, reference));
    count_product(job);
    job->current.y = qg_tensor_factor(reference).tensor;
    QG_TRY(take_step(job, QG_STEP_X_QUANTIZED));
    QG_TRY(take_step(job, QG_STEP_W_QUANTIZED));
    QG_TRY(measure(job, QG_STEP_ADDER, &job->chip_sums, &job->current.y));
    QG_TRY(take_step(job, QG_STEP_OPERANDS_ROUNDED));
    return round_and_compare(job);
}

/* The codes, and the values where they are not read in pieces: those of a long rotation, or the products with
 * an identity. */
static double operand_bytes(const qg_tensor *operand, const qg_format *format, bool by_identity)
{
    double count = (double)qg_count(&operand->shape), depth = (double)qg_columns(&operand->shape);
    double values = !qg_rotates_in_runs(format) || by_identity ? 2 * sizeof(double) : 0;
    return count * (qg_bits_per_element(format, &operand->shape) / 8 + values) +
           (by_identity ? 2 * depth * depth : 0) + qg_absent_bytes(operand);
}

static qg_status check_chip(qg_context *context, const qg_tensor *x, const qg_tensor *w,
                            const qg_product_options *options)
{
    QG_TRY(qg_check_format(context, &options->x_format, &x->shape));
    QG_TRY(qg_check_format(context, &options->w_format, &w->shape));
    qg_quantized left = {.format = options->x_format, .shape = x->shape};
    qg_quantized right = {.format = options->w_format, .shape = w->shape};
    qg_plan plan;
    return qg_plan_product(context, &left, &right, &options->real, &plan);
}

static qg_status check_request(qg_context *context, const qg_tensor *x, const qg_tensor *w,
                               const qg_product_options *options, const qg_tensor *reference)
{
    qg_shape shape;
    QG_TRY(qg_product_shape(context, &x->shape, &w->shape, &shape));
    if ((size_t)options->fake_type > QG_FP16 || (size_t)options->out_type > QG_FP16)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "the fake type and the output type must be tensor types");
    if (options->real.initial)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "a comparison takes no initial value for the accumulator");
    QG_TRY(check_chip(context, x, w, options));
    if (reference->data) {
        QG_TRY(qg_check_output(context, reference, shape, QG_HOST_MEMORY));
        if (reference->type != QG_F64)
            return QG_FAIL(context, QG_BAD_ARGUMENT, "the reference must be f64, not %s",
                           qg_type_name(reference->type));
    }
    /* At the peak there are the chip's sums, the reference, and two links' products. */
    size_t output_bytes = sizeof(float) + (reference->data ? 2 : 3) * sizeof(double);
    return qg_require_memory(context,
                             (double)qg_count(&shape) * (double)output_bytes +
                                 operand_bytes(x, &options->x_format, options->dequantize_by_identity) +
                                 operand_bytes(w, &options->w_format, options->dequantize_by_identity));
}

qg_status qg_check_product_request(qg_context *context, const qg_tensor *x, const qg_tensor *w,
                                   const qg_product_options *options)
{
    return check_request(context, x, w, options, &(qg_tensor){0});
}

qg_status qg_compare_product(qg_context *context, const qg_tensor *x, const qg_tensor *w,
                             const qg_product_options *options, qg_tensor *reference,
                             qg_product_report *report)
{
    *report = (qg_product_report){0};
    QG_TRY(qg_check_host_tensor(context, x));
    QG_TRY(qg_check_host_tensor(context, w));
    QG_TRY(check_request(context, x, w, options, reference));
    comparison_job job = {context,
                          options,
                          reference,
                          report,
                          {.x = qg_tensor_factor(x), .w = qg_tensor_factor(w)},
                          .report_progress = context->report,
                          .progress_user = context->report_user};
    qg_set_progress(context, NULL, NULL);
    qg_status status = run_chain(&job, reference);
    qg_set_progress(context, job.report_progress, job.progress_user);
    qg_tensor_free(&job.current.x.tensor);
    qg_tensor_free(&job.current.w.tensor);
    qg_tensor_free(&job.current.y);
    qg_tensor_free(&job.chip_sums);
    return status;
}

void qg_product_report_free(qg_product_report *report)
{
    qg_quantized_free(&report->x);
    qg_quantized_free(&report->w);
    qg_tensor_free(&report->fake);
    qg_tensor_free(&report->real);
}
