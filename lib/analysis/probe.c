#include "quantgap/probe.h"

#include "gpu/runtime.h"
#include "realquant/cpu_product.h"
#include "realquant/gpu_product.h"

static const qg_probe_mode modes[] = {
    {"bf16", "bf16", "bf16", QG_ACCUMULATE_PROMOTED},
    {"fp16", "fp16", "fp16", QG_ACCUMULATE_PROMOTED},
    {"fp8", "e4m3", "e4m3", QG_ACCUMULATE_PROMOTED},
    {"fp8-fast", "e4m3", "e4m3", QG_ACCUMULATE_FAST},
    {"fp8-mixed", "e5m2", "e4m3", QG_ACCUMULATE_PROMOTED},
    {"fp8-rows", "e4m3:block=row", "e4m3:block=row", QG_ACCUMULATE_PROMOTED},
    {"fp8-rows-mixed-fast", "e4m3:block=row", "e5m2:block=row", QG_ACCUMULATE_FAST},
    {"fp8-1x128-1x128", "e4m3:block=1x128", "e4m3:block=1x128", QG_ACCUMULATE_PROMOTED},
    {"fp8-1x128-128x128", "e4m3:block=1x128", "e4m3:block=128x128", QG_ACCUMULATE_PROMOTED},
    {"fp8-128x128-1x128", "e4m3:block=128x128", "e4m3:block=1x128", QG_ACCUMULATE_PROMOTED},
    {"int8", "int8", "int8", QG_ACCUMULATE_PROMOTED},
    {"int8-rows", "int8:block=row", "int8:block=row", QG_ACCUMULATE_PROMOTED},
    {"nvfp4", "nvfp4", "nvfp4", QG_ACCUMULATE_PROMOTED},
    {"mxfp4", "mxfp4", "mxfp4", QG_ACCUMULATE_PROMOTED},
    {"mxfp8", "mxfp8", "mxfp8", QG_ACCUMULATE_PROMOTED},
};

const qg_probe_mode *qg_probe_mode_at(size_t index)
{
    return index < QG_LENGTH(modes) ? &modes[index] : NULL;
}

qg_status qg_local_chip(qg_context *context, qg_chip *chip)
{
    const qg_gpu_info *gpu = qg_gpu_find(context);
    if (!gpu)
        return qg_gpu_missing(context);
    for (size_t i = 0; qg_chip_name(i); i++) {
        QG_TRY(qg_chip_parse(context, qg_chip_name(i), chip));
        if (chip->row->compute_capability == gpu->compute_capability)
            return QG_OK;
    }
    return QG_FAIL(context, QG_UNSUPPORTED,
                   "there is no model of the %s (compute capability %d.%d): name a chip to test it against",
                   gpu->name, gpu->compute_capability / 10, gpu->compute_capability % 10);
}

/* Magnitudes that change along a row make even FP4 sums inexact. A tiny last row in both operands makes a
 * result underflow, which shows what becomes of a zero's sign. */
static void vary_magnitudes(const qg_tensor *values)
{
    size_t rows = qg_rows(&values->shape), columns = qg_columns(&values->shape);
    float *data = values->data;
    for (size_t i = 0; i < rows; i++)
        for (size_t j = 0; j < columns; j++)
            data[i * columns + j] *=
                ldexpf(1, -(int)((i + j / 32 * 3) % 7) - (rows > 1 && i + 1 == rows ? 80 : 0));
}

static qg_status draw_operand(qg_context *context, const qg_probe_case *probe, bool is_w,
                              qg_quantized *operand)
{
    qg_format format;
    QG_TRY(qg_format_parse(context, is_w ? probe->mode->w_format : probe->mode->x_format, &format));
    qg_tensor values = {0};
    qg_shape shape = qg_matrix_shape(is_w ? probe->n : probe->m, probe->k);
    qg_status status = qg_random_tensor(context, QG_STUDENT, probe->seed, is_w, QG_F32, shape, &values);
    if (status == QG_OK) {
        vary_magnitudes(&values);
        status = qg_quantize(context, &values, &format, operand);
    }
    qg_tensor_free(&values);
    return status;
}

static qg_status compare(qg_context *context, const qg_probe_case *probe, qg_tensor *expected,
                         qg_probe_report *report)
{
    const qg_quantized *x = &report->x, *w = &report->w;
    qg_plan plan;
    QG_TRY(qg_plan_product(context, x, w, &(qg_real_options){probe->chip, probe->mode->accumulation, NULL},
                           &plan));
    qg_describe_plan(&plan, &x->format, &w->format, &report->provenance);
    qg_shape shape = qg_matrix_shape(probe->m, probe->n);
    QG_TRY(qg_tensor_create(context, probe->out_type, shape, &report->real));
    QG_TRY(qg_tensor_create(context, probe->out_type, shape, expected));
    qg_gpu_job job = {&plan, x, w, NULL, &report->real, true};
    QG_TRY(QG_ON_GPU(context, qg_gpu_product(context, &job, &report->provenance)));
    QG_TRY(qg_cpu_product(context, &plan, x, w, NULL, expected));
    report->different = qg_count_different(&report->real, expected);
    return QG_OK;
}

qg_status qg_probe(qg_context *context, const qg_probe_case *probe, qg_probe_report *report)
{
    if (!probe->m || !probe->n || !probe->k)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "a probe needs M, N and K above 0");
    QG_TRY(draw_operand(context, probe, false, &report->x));
    QG_TRY(draw_operand(context, probe, true, &report->w));
    qg_tensor expected = {0};
    qg_status status = compare(context, probe, &expected, report);
    qg_tensor_free(&expected);
    return status;
}

void qg_probe_report_free(qg_probe_report *report)
{
    qg_quantized_free(&report->x);
    qg_quantized_free(&report->w);
    qg_tensor_free(&report->real);
}
