/* The chip models, from packed operands to the result, against OpenBLAS sgemm on the same shape and threads.
 */
#include "bench/support/timing.h"

#include "core/context.h"

#include <cblas.h>
#include <stdio.h>

static const struct {
    const char *format, *chip;
    qg_accumulation accumulation;
    double target;
} models[] = {
    {"e4m3", "h100", QG_ACCUMULATE_PROMOTED, 3.5},
    {"e4m3", "h100", QG_ACCUMULATE_FAST, 3.5},
    {"e4m3:block=1x128", "h100", QG_ACCUMULATE_PROMOTED, 3.5},
    {"bf16", "h100", QG_ACCUMULATE_PROMOTED, 6},
    {"e4m3", "b200", QG_ACCUMULATE_PROMOTED, 6},
    {"mxfp8", "b200", QG_ACCUMULATE_PROMOTED, 6},
    {"nvfp4", "b200", QG_ACCUMULATE_PROMOTED, 1.5},
    {"mxfp4", "b200", QG_ACCUMULATE_PROMOTED, 1.5},
    {"int8", "h100", QG_ACCUMULATE_PROMOTED, 1.5},
    {"fp16", "a100", QG_ACCUMULATE_PROMOTED, 6},
    {"e4m3", "ada", QG_ACCUMULATE_PROMOTED, 0},
    {"nvfp4", "h100", QG_ACCUMULATE_PROMOTED, 6},
    {"mxint8", "h100", QG_ACCUMULATE_PROMOTED, 0},
    {"nvfp4", "exact", QG_ACCUMULATE_PROMOTED, 0},
};

static const size_t shapes[][3] = {{1024, 1024, 1024}, {333, 777, 1111}, {1, 4096, 4096},
                                   {16, 4096, 2048},   {4096, 8, 2048},  {128, 256, 128}};

typedef struct {
    qg_context *context;
    qg_tensor x, w, y;
    qg_quantized x_codes, w_codes;
    qg_real_options options;
} product;

static void run_model(void *user)
{
    product *p = user;
    bench_require(p->context,
                  qg_real_product(p->context, &p->x_codes, &p->w_codes, &p->options, &p->y, NULL));
}

static void run_sgemm(void *user)
{
    product *p = user;
    int m = (int)qg_rows(&p->x.shape), n = (int)qg_rows(&p->w.shape), k = (int)qg_columns(&p->x.shape);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, n, k, 1, p->x.data, k, p->w.data, k, 0, p->y.data,
                n);
}

static void time_model(qg_context *context, size_t model, const size_t shape[3], const char *name)
{
    product p = {.context = context, .options.accumulation = models[model].accumulation};
    qg_format format;
    bench_require(context, qg_format_parse(context, models[model].format, &format));
    bench_require(context, qg_chip_parse(context, models[model].chip, &p.options.chip));
    bench_require(context, qg_random_tensor(context, QG_NORMAL, 0, 0, QG_F32,
                                            qg_matrix_shape(shape[0], shape[2]), &p.x));
    bench_require(context, qg_random_tensor(context, QG_NORMAL, 0, 1, QG_F32,
                                            qg_matrix_shape(shape[1], shape[2]), &p.w));
    bench_require(context, qg_quantize(context, &p.x, &format, &p.x_codes));
    bench_require(context, qg_quantize(context, &p.w, &format, &p.w_codes));
    bench_seconds seconds = bench_beside((bench_job){run_model, &p}, (bench_job){run_sgemm, &p});
    bench_line(name, 1e-9 * (double)(shape[0] * shape[1] * shape[2]), seconds, BENCH_AT_MOST,
               models[model].target);
    qg_quantized_free(&p.x_codes);
    qg_quantized_free(&p.w_codes);
    qg_tensor_free(&p.x);
    qg_tensor_free(&p.w);
    qg_tensor_free(&p.y);
}

static void time_shapes(qg_context *context, size_t shape_count, int argc, char **argv)
{
    static const char *const isa_names[] = {"portable", "AVX2", "AVX-512"};
    char name[128];
    snprintf(name, sizeof name, "chip models against OpenBLAS's %s sgemm", openblas_get_corename());
    bench_heading(name, "G MAC/s", "sgemm", "x time");
    openblas_set_num_threads((int)qg_threads(context));
    for (size_t i = 0; i < shape_count; i++) {
        const size_t *shape = shapes[i];
        for (size_t model = 0; model < QG_LENGTH(models); model++) {
            snprintf(name, sizeof name, "%s on %s%s, %zux%zux%zu, %s, threads=%zu", models[model].format,
                     models[model].chip, models[model].accumulation == QG_ACCUMULATE_FAST ? " fast" : "",
                     shape[0], shape[1], shape[2], isa_names[context->isa], qg_threads(context));
            if (bench_selected(argc, argv, name))
                time_model(context, model, shape, name);
        }
    }
}

int main(int argc, char **argv)
{
    qg_context *context = qg_context_create();
    if (!context)
        return 1;
    bench_require(context, qg_set_device(context, QG_DEVICE_CPU));
    bench_require(context, qg_set_threads(context, 1));
    time_shapes(context, QG_LENGTH(shapes), argc, argv);
    /* Where OpenBLAS runs its AVX2 kernels on a wider processor, show like beside like as well. */
    const char *core = openblas_get_corename();
    if (context->isa == QG_ISA_AVX512 && (strcmp(core, "Haswell") == 0 || strcmp(core, "Zen") == 0)) {
        context->isa = QG_ISA_AVX2;
        time_shapes(context, 1, argc, argv);
    }
    qg_context_destroy(context);
    return 0;
}
