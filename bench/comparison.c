/* Float64 products, whole comparisons and explanations, beside one call of OpenBLAS dgemm. */
#include "bench/support/timing.h"

#include "core/bits.h"

#include <cblas.h>
#include <stdio.h>

typedef struct {
    qg_context *context;
    qg_tensor x, w, x_doubles, w_doubles, y;
    qg_product_options options;
    qg_product_report report;
} product;

static void dgemm(void *user)
{
    product *job = user;
    int m = (int)qg_rows(&job->x.shape), n = (int)qg_rows(&job->w.shape), k = (int)qg_columns(&job->x.shape);
    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, n, k, 1, job->x_doubles.data, k,
                job->w_doubles.data, k, 0, job->y.data, n);
}

static void reference(void *user)
{
    product *job = user;
    bench_require(job->context, qg_reference_product(job->context, &job->x, &job->w, &job->y));
}

static void compare(void *user)
{
    product *job = user;
    qg_tensor sums = {0};
    qg_product_report_free(&job->report);
    bench_require(job->context,
                  qg_compare_product(job->context, &job->x, &job->w, &job->options, &sums, &job->report));
    qg_tensor_free(&sums);
}

static void explain(void *user)
{
    product *job = user;
    qg_explanation found;
    if (!job->report.real.data)
        compare(job);
    bench_require(job->context,
                  qg_explain_product(job->context, &job->x, &job->w, &job->report.real, NULL, 0, &found));
}

/* A comparison is up to four float64 products and the chip's. */
static const struct {
    const char *name;
    void (*run)(void *user);
    const char *format;
    size_t m, n, k;
} cases[] = {
    {"reference", reference, "bf16", 128, 256, 128},
    {"reference", reference, "bf16", 1, 4096, 4096},
    {"reference", reference, "bf16", 1001, 777, 1333},
    {"reference", reference, "bf16", 1024, 4096, 2048},
    {"comparison", compare, "nvfp4", 128, 256, 128},
    {"comparison", compare, "e4m3", 1, 4096, 4096},
    {"comparison", compare, "e4m3", 1001, 777, 1333},
    {"comparison", compare, "nvfp4:global=1", 1024, 4096, 2048},
    {"comparison", compare, "nvfp4", 1024, 4096, 2048},
    {"explanation", explain, "nvfp4", 1024, 4096, 2048},
};

static void run_case(qg_context *context, size_t index, const char *name)
{
    size_t m = cases[index].m, n = cases[index].n, k = cases[index].k;
    qg_format format;
    bench_require(context, qg_format_parse(context, cases[index].format, &format));
    product job = {context, .options = qg_default_product_options(&format)};
    bench_require(context,
                  qg_random_tensor(context, QG_NORMAL, 0, 0, QG_BF16, qg_matrix_shape(m, k), &job.x));
    bench_require(context,
                  qg_random_tensor(context, QG_NORMAL, 0, 1, QG_BF16, qg_matrix_shape(n, k), &job.w));
    bench_require(context, qg_tensor_convert(context, &job.x, QG_F64, &job.x_doubles));
    bench_require(context, qg_tensor_convert(context, &job.w, QG_F64, &job.w_doubles));
    bench_require(context, qg_tensor_create(context, QG_F64, qg_matrix_shape(m, n), &job.y));
    bench_line(name, 1e-9 * (double)(m * n * k),
               bench_beside((bench_job){cases[index].run, &job}, (bench_job){dgemm, &job}), BENCH_AT_MOST, 0);
    qg_tensor *owned[] = {&job.x, &job.w, &job.x_doubles, &job.w_doubles, &job.y};
    for (size_t i = 0; i < QG_LENGTH(owned); i++)
        qg_tensor_free(owned[i]);
    qg_product_report_free(&job.report);
}

int main(int argc, char **argv)
{
    qg_context *context = qg_context_create();
    /* With more, each side's idle threads would spin through the other's turn. */
    bench_require(context, qg_set_threads(context, 1));
    openblas_set_num_threads(1);
    bench_require(context, qg_set_device(context, QG_DEVICE_CPU));
    bench_heading("Comparisons, M x N x K, one thread", "G MAC/s", "dgemm", "time");
    for (size_t i = 0; i < QG_LENGTH(cases); i++) {
        char name[96];
        snprintf(name, sizeof name, "%s, %s, %zu x %zu x %zu", cases[i].name, cases[i].format, cases[i].m,
                 cases[i].n, cases[i].k);
        if (bench_selected(argc, argv, name))
            run_case(context, i, name);
    }
    qg_context_destroy(context);
    return 0;
}
