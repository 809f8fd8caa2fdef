/* Attention on the CPU: `fake` beside sgemm, and `real` beside its chip model's product, for the same number
 * of multiply-adds on one thread. */
#include "bench/support/timing.h"
#include "fakequant/blas.h"

#include <cblas.h>
#include <stdio.h>

typedef struct {
    size_t heads, queries, keys, dim;
    bool causal;
} attention_shape;

typedef struct {
    qg_context *context;
    qg_tensor q, k, v, output;
    qg_recipe recipe;
    qg_attention_options options;
} attention_job;

/* One of attention's two products, at a shape that suits the model. */
typedef struct {
    qg_tensor x, w, y;
    qg_quantized x_codes, w_codes;
} product;

typedef struct {
    qg_context *context;
    product halves[2];
    qg_real_options options;
} product_job;

enum { PRODUCT_SIDE = 1024 };

static void run_fake(void *user)
{
    attention_job *job = user;
    bench_require(job->context, qg_fake_attention(job->context, &job->q, &job->k, &job->v, &job->recipe,
                                                  QG_BF16, &job->options, &job->output, NULL));
}

static void run_real(void *user)
{
    attention_job *job = user;
    bench_require(job->context, qg_real_attention(job->context, &job->q, &job->k, &job->v, &job->recipe,
                                                  &job->options, &job->output, NULL, NULL));
}

static void run_sgemm(void *user)
{
    product_job *job = user;
    int threads = qg_blas_begin();
    for (const product *half = job->halves; half < job->halves + 2; half++)
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)qg_rows(&half->x.shape), PRODUCT_SIDE,
                    PRODUCT_SIDE, 1, half->x.data, PRODUCT_SIDE, half->w.data, PRODUCT_SIDE, 0, half->y.data,
                    PRODUCT_SIDE);
    qg_blas_end(threads);
}

static void run_model(void *user)
{
    product_job *job = user;
    for (product *half = job->halves; half < job->halves + 2; half++)
        bench_require(job->context, qg_real_product(job->context, &half->x_codes, &half->w_codes,
                                                    &job->options, &half->y, NULL));
}

static qg_tensor normal(qg_context *context, uint64_t stream, qg_type type, qg_shape shape)
{
    qg_tensor tensor = {0};
    bench_require(context, qg_random_tensor(context, QG_NORMAL, 0, stream, type, shape, &tensor));
    return tensor;
}

static product make_product(qg_context *context, const char *spec, size_t rows)
{
    qg_shape shape = qg_matrix_shape(rows, PRODUCT_SIDE);
    product made = {.x = normal(context, 0, QG_F32, shape),
                    .w = normal(context, 1, QG_F32, qg_matrix_shape(PRODUCT_SIDE, PRODUCT_SIDE)),
                    .y = normal(context, 2, QG_F32, shape)};
    qg_format format;
    bench_require(context, qg_format_parse(context, spec, &format));
    bench_require(context, qg_quantize(context, &made.x, &format, &made.x_codes));
    bench_require(context, qg_quantize(context, &made.w, &format, &made.w_codes));
    return made;
}

typedef struct {
    const char *recipe, *chip; /* no chip means `fake` */
    const char *formats[2];    /* of the two products */
} contest;

static void measure(qg_context *context, const char *name, const contest *entry, attention_shape shape)
{
    qg_shape kv_shape = {4, {1, shape.keys, shape.heads, shape.dim}};
    attention_job job = {
        context, normal(context, 0, QG_BF16, (qg_shape){4, {1, shape.queries, shape.heads, shape.dim}}),
        normal(context, 1, QG_BF16, kv_shape), normal(context, 2, QG_BF16, kv_shape),
        .options.causal = shape.causal};
    bench_require(context, qg_recipe_parse(context, entry->recipe, &job.recipe));
    size_t pairs = shape.queries * shape.keys - (shape.causal ? shape.queries * (shape.queries - 1) / 2 : 0);
    size_t work = shape.heads * pairs * shape.dim, rows = work / PRODUCT_SIDE / PRODUCT_SIDE;
    product_job yardstick = {
        context,
        {make_product(context, entry->formats[0], rows), make_product(context, entry->formats[1], rows)},
        {.accumulation = QG_ACCUMULATE_FAST}};
    if (entry->chip)
        bench_require(context, qg_chip_parse(context, entry->chip, &yardstick.options.chip));
    bench_seconds seconds = bench_beside((bench_job){entry->chip ? run_real : run_fake, &job},
                                         (bench_job){entry->chip ? run_model : run_sgemm, &yardstick});
    seconds.yardstick *= (double)work / (double)(rows * PRODUCT_SIDE * PRODUCT_SIDE);
    bench_line(name, 2e-9 * (double)work, seconds, BENCH_AT_MOST, entry->chip ? 1.3 : 2.5);

    for (product *half = yardstick.halves; half < yardstick.halves + 2; half++) {
        qg_tensor_free(&half->x);
        qg_tensor_free(&half->w);
        qg_tensor_free(&half->y);
        qg_quantized_free(&half->x_codes);
        qg_quantized_free(&half->w_codes);
    }
    qg_tensor_free(&job.q);
    qg_tensor_free(&job.k);
    qg_tensor_free(&job.v);
    qg_tensor_free(&job.output);
}

int main(int argc, char **argv)
{
    static const attention_shape shapes[] = {{1, 2048, 4096, 128, false},
                                             {1, 4099, 4099, 128, true},
                                             {2, 2051, 4099, 64, false},
                                             {1, 2048, 2048, 256, false}};
    static const contest contests[] = {
        {"fa3-e4m3", NULL, {"f32", "f32"}},          {"fa3-e4m3", "h100", {"e4m3", "e4m3"}},
        {"fa3-bf16", "h100", {"bf16", "bf16"}},      {"fa4-e4m3", "b200", {"e4m3", "e4m3"}},
        {"fa4-nvfp4", "b200", {"nvfp4", "bf16"}},    {"lite-int8", "h100", {"int8", "bf16"}},
        {"sage2", "h100", {"int8", "e4m3"}},         {"sage3", "rtx5090", {"nvfp4", "nvfp4"}},
        {"quantgap-int8", "h100", {"int8", "int8"}}, {"quantgap-e4m3", "h100", {"e4m3", "e4m3"}}};
    qg_context *context = qg_context_create();
    bench_require(context, qg_set_threads(context, 1));
    bench_require(context, qg_set_device(context, QG_DEVICE_CPU));
    bench_heading("CPU attention: heads, queries x keys, dim", "G madd/s", "product", "time");
    for (size_t i = 0; i < QG_LENGTH(contests); i++) {
        for (const attention_shape *shape = shapes; shape < shapes + QG_LENGTH(shapes); shape++) {
            char name[128];
            snprintf(name, sizeof name, "%s %s: %zu, %zux%zu, d%zu%s", contests[i].chip ? "real" : "fake",
                     contests[i].recipe, shape->heads, shape->queries, shape->keys, shape->dim,
                     shape->causal ? ", causal" : "");
            if (bench_selected(argc, argv, name))
                measure(context, name, &contests[i], *shape);
        }
    }
    printf("sgemm ran OpenBLAS's %s kernels; OPENBLAS_CORETYPE chooses others.\n", openblas_get_corename());
    qg_context_destroy(context);
    return 0;
}
