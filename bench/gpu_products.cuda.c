/* qg_real_product() on operands in GPU memory, into bf16, beside a bare cuBLASLt call with the library's
 * first choice of algorithm, which may split K.
 *
 * Two kinds of line have no target, since the bare call does less: it leaves INT8 sums unscaled in int32, and
 * it refuses 8-bit shapes that are not multiples of 16, so it gets those already padded. */
#include "bench/support/timing.h"
#include "gpu/runtime.h"
#include "realquant/cublaslt.h"

#include <math.h>
#include <stdio.h>

enum { WORKSPACE = 32 << 20 };

typedef struct {
    size_t m, n, k;
} product_shape;

typedef struct {
    const char *name, *x_format, *w_format, *chip;
    qg_accumulation accumulation;
    cudaDataType bare_type;
    qg_lt_scaling bare_x_scaling, bare_w_scaling;
    double target;
} product_mode;

#define PROMOTED QG_ACCUMULATE_PROMOTED
#define FAST QG_ACCUMULATE_FAST
#define BARE_BF16 CUDA_R_16BF, QG_LT_UNSCALED, QG_LT_UNSCALED
#define BARE_FP8 CUDA_R_8F_E4M3, QG_LT_BY_TENSOR, QG_LT_BY_TENSOR

/* "The same" allows for the spread between runs. */
static const product_mode native_modes[] = {
    {"bf16", "bf16", "bf16", "h100", PROMOTED, BARE_BF16, 0.97},
    {"e4m3 fast", "e4m3", "e4m3", "h100", FAST, BARE_FP8, 0.97},
    {"e4m3 promoted", "e4m3", "e4m3", "h100", PROMOTED, BARE_FP8, 0.97},
    {"e4m3 rows", "e4m3:block=row", "e4m3:block=row", "h100", PROMOTED, CUDA_R_8F_E4M3, QG_LT_BY_ROW,
     QG_LT_BY_ROW, 0.97},
    {"e4m3 1x128 by 128x128", "e4m3:block=1x128", "e4m3:block=128x128", "h100", PROMOTED, CUDA_R_8F_E4M3,
     QG_LT_BY_1X128, QG_LT_BY_128X128, 0.97},
    {"int8", "int8:block=row", "int8:block=row", "h100", PROMOTED, CUDA_R_8I, QG_LT_UNSCALED, QG_LT_UNSCALED,
     0},
    {"mxfp8 beside bf16", "mxfp8", "mxfp8", "h100", PROMOTED, BARE_BF16, 0},
    {"nvfp4 beside bf16", "nvfp4", "nvfp4", "h100", PROMOTED, BARE_BF16, 0.85},
    {"mxfp4 beside bf16", "mxfp4", "mxfp4", "h100", PROMOTED, BARE_BF16, 0.85},
};

/* cuBLASLt has no e5m2 by e5m2, so an H100 runs its own model for that. */
static const product_mode model_modes[] = {
    {"model h100 FP8 fast", "e5m2", "e5m2", "h100", FAST, .target = 1},
    {"model h100 FP8 promoted", "e5m2", "e5m2", "h100", PROMOTED, .target = 1},
    {"model ada mxfp8", "mxfp8", "mxfp8", "ada", .target = 0},
    {"model ada FP8", "e4m3", "e4m3", "ada", .target = 0},
    {"model a100 bf16", "bf16", "bf16", "a100", .target = 0},
    {"model b200 bf16", "bf16", "bf16", "b200", .target = 0},
    {"model b200 mxfp8", "mxfp8", "mxfp8", "b200", .target = 0},
    {"model b200 nvfp4", "nvfp4", "nvfp4", "b200", .target = 0},
    {"model b200 int8", "int8", "int8", "b200", .target = 0},
    {"model exact", "bf16", "bf16", "exact", .target = 0},
};
static const double model_yardstick = 8; /* T multiply-adds a second */

typedef struct {
    qg_context *context;
    qg_quantized x, w;
    qg_real_options options;
    qg_tensor y;
} product;

static void run_product(void *user)
{
    product *p = user;
    bench_require(p->context, qg_real_product(p->context, &p->x, &p->w, &p->options, &p->y, NULL));
}

typedef struct {
    qg_context *context;
    cublasLtHandle_t handle;
    void *workspace;
    qg_quantized x, w;
    qg_tensor y;
    qg_lt_call *call;
    cublasLtMatmulHeuristicResult_t choice;
} bare_call;

static void require_library(qg_context *context, cublasStatus_t status)
{
    if (status != CUBLAS_STATUS_SUCCESS)
        bench_require(context, QG_FAIL(context, QG_GPU_ERROR, "%s", cublasLtGetStatusString(status)));
}

static void run_bare(void *user)
{
    const bare_call *b = user;
    const qg_lt_call *call = b->call;
    int32_t one = call->problem.y_type == CUDA_R_32I ? 1 : qg_bits(1), zero = 0;
    require_library(b->context,
                    cublasLtMatmul(b->handle, call->description, &one, b->w.codes, call->w_layout, b->x.codes,
                                   call->x_layout, &zero, b->y.data, call->y_layout, b->y.data,
                                   call->y_layout, &b->choice.algo, b->workspace, WORKSPACE, NULL));
}

/* The start of `values`, seen as a matrix. */
static qg_quantized operand(qg_context *context, const qg_tensor *values, const char *spec, size_t rows,
                            size_t k)
{
    qg_format format;
    qg_quantized result = {0};
    qg_tensor view = {values->data, values->type, qg_matrix_shape(rows, k), values->memory, NULL};
    bench_require(context, qg_format_parse(context, spec, &format));
    bench_require(context, qg_quantize(context, &view, &format, &result));
    return result;
}

/* The scales' layout does not change the time, so they go as they are. */
static void prepare_bare(bare_call *b, const product_mode *mode, product_shape shape, const qg_tensor *values)
{
    qg_context *context = b->context;
    bool blocks = mode->bare_x_scaling == QG_LT_BY_1X128, bf16 = mode->bare_type == CUDA_R_16BF;
    size_t m = qg_round_up(shape.m, blocks ? 4 : 1), n = qg_round_up(shape.n, bf16 ? 1 : 16),
           k = qg_round_up(shape.k, bf16 ? 1 : 16);
    size_t stored_k = qg_round_up(k, blocks ? 512 : 1); /* The library reads 128x128 scales in fours. */
    b->x = operand(context, values, bf16 ? "bf16" : mode->x_format, m, stored_k);
    b->w = operand(context, values, bf16 ? "bf16" : mode->w_format, n, stored_k);
    bench_require(context, qg_gpu_tensor_create(context, QG_F32, qg_matrix_shape(m, n), &b->y));
    qg_lt_problem problem = {{m, mode->bare_type, mode->bare_x_scaling},
                             {n, mode->bare_type, mode->bare_w_scaling},
                             k,
                             n,
                             mode->bare_type == CUDA_R_8I ? CUDA_R_32I : CUDA_R_16BF,
                             !bf16 && mode->accumulation == FAST};
    bench_require(context, qg_lt_find(context, &problem, &b->call));
    cublasLtMatmulPreferenceOpaque_t preference;
    const qg_lt_call *call = b->call;
    size_t workspace = WORKSPACE;
    int found;
    cublasLtMatmulPreferenceInit(&preference);
    cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace,
                                         sizeof workspace);
    if (mode->bare_x_scaling != QG_LT_UNSCALED) /* This leaves the scales in the description. */
        bench_require(context, qg_lt_run(context, b->call,
                                         &(qg_lt_data){b->x.codes, b->w.codes, b->x.scales, b->w.scales, 1,
                                                       b->y.data}));
    require_library(context, cublasLtMatmulAlgoGetHeuristic(b->handle, call->description, call->w_layout,
                                                            call->x_layout, call->y_layout, call->y_layout,
                                                            &preference, 1, &b->choice, &found));
}

typedef struct {
    qg_context *context;
    qg_tensor values;
    bare_call bare;
    int argc;
    char **argv;
} fixture;

static void beside_library(fixture *s, const char *name, const product_mode *mode, product_shape shape,
                           product *p)
{
    prepare_bare(&s->bare, mode, shape, &s->values);
    bench_seconds seconds =
        bench_beside_on_gpu(s->context, (bench_job){run_product, p}, (bench_job){run_bare, &s->bare});
    bool padded = s->bare.call->problem.w.rows != shape.n || s->bare.call->problem.k != shape.k;
    bench_line(name, 2e-12 * (double)(shape.m * shape.n * shape.k), seconds, BENCH_AT_LEAST,
               padded ? 0 : mode->target);
    qg_quantized_free(&s->bare.x);
    qg_quantized_free(&s->bare.w);
    qg_tensor_free(&s->bare.y);
}

/* The fastest of a few runs, since each takes milliseconds. */
static void beside_rate(fixture *s, const char *name, const product_mode *mode, product_shape shape,
                        product *p)
{
    double work = 1e-12 * (double)(shape.m * shape.n * shape.k), seconds;
    bench_seconds best = {INFINITY, work / model_yardstick};
    for (int run = 0; run < 4; run++) {
        bench_require(s->context, qg_gpu_start_timer(s->context));
        run_product(p);
        bench_require(s->context, qg_gpu_stop_timer(s->context, &seconds));
        best.job = fmin(best.job, seconds);
    }
    bench_line(name, work, best, BENCH_AT_LEAST, mode->target);
}

static void measure(fixture *s, const product_mode *mode, product_shape shape, bool is_model)
{
    char name[80];
    snprintf(name, sizeof name, "%zux%zux%zu %s", shape.m, shape.n, shape.k, mode->name);
    if (!bench_selected(s->argc, s->argv, name))
        return;
    qg_context *context = s->context;
    product p = {context,
                 operand(context, &s->values, mode->x_format, shape.m, shape.k),
                 operand(context, &s->values, mode->w_format, shape.n, shape.k),
                 {.accumulation = mode->accumulation},
                 {0}};
    bench_require(context, qg_chip_parse(context, mode->chip, &p.options.chip));
    bench_require(context, qg_gpu_tensor_create(context, QG_BF16, qg_matrix_shape(shape.m, shape.n), &p.y));
    (is_model ? beside_rate : beside_library)(s, name, mode, shape, &p);
    qg_quantized_free(&p.x);
    qg_quantized_free(&p.w);
    qg_tensor_free(&p.y);
}

static void measure_all(fixture *s)
{
    static const product_shape shapes[] = {{4096, 4096, 4096}, {1024, 4096, 2048}, {3000, 5008, 2992},
                                           {1001, 3001, 2001}, {128, 8192, 8192},  {16, 8192, 8192},
                                           {1, 4096, 4096},    {8192, 8192, 8192}};
    /* These go first: after the tensor cores' work the GPU keeps a lower clock for a while. */
    bench_heading("Chip models on CUDA cores, M x N x K", "T MAC/s", "8 T MAC/s", "speed");
    for (size_t j = 0; j < QG_LENGTH(model_modes); j++)
        measure(s, &model_modes[j], shapes[0], true);
    for (size_t i = 1; i < QG_LENGTH(shapes); i++)
        measure(s, &model_modes[0], shapes[i], true);
    bench_heading("Products on tensor cores, M x N x K", "TFLOPS", "cuBLASLt", "speed");
    for (size_t i = 0; i < QG_LENGTH(shapes); i++)
        for (size_t j = 0; j < QG_LENGTH(native_modes); j++)
            measure(s, &native_modes[j], shapes[i], false);
}

int main(int argc, char **argv)
{
    qg_context *context = qg_context_create();
    const qg_gpu_info *gpu = qg_gpu_find(context);
    if (!gpu || gpu->compute_capability != 90) {
        printf("\nGPU products: skipped, since there is no Hopper GPU\n");
        qg_context_destroy(context);
        return 0;
    }
    /* The bare call has a context of its own, so that it shares no descriptor with the product. */
    fixture s = {.context = context, .bare.context = qg_context_create(), .argc = argc, .argv = argv};
    qg_tensor drawn = {0};
    bench_require(context,
                  qg_random_tensor(context, QG_NORMAL, 0, 0, QG_BF16, qg_matrix_shape(8192, 8192), &drawn));
    bench_require(context, qg_tensor_copy(context, &drawn, QG_GPU_MEMORY, &s.values));
    qg_tensor_free(&drawn);
    require_library(context, cublasLtCreate(&s.bare.handle));
    bench_require(s.bare.context, qg_gpu_allocate(s.bare.context, WORKSPACE, &s.bare.workspace));

    measure_all(&s);

    qg_gpu_release(s.bare.workspace);
    cublasLtDestroy(s.bare.handle);
    qg_context_destroy(s.bare.context);
    qg_tensor_free(&s.values);
    qg_context_destroy(context);
    return 0;
}
