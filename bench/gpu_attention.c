/* Attention on Hopper's tensor cores beside cuDNN's in bf16, which PyTorch runs. Start it from the top of the
 * tree. */
#include "bench/support/timing.h"
#include "gpu/runtime.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* As in cudnn_attention.py. Under these loads the GPU lowers its clock to keep within its power, so both
 * sides are timed after that has happened. */
enum { WARMING_ROUNDS = 4, ROUNDS = 5 };
static const double operations_in_a_round = 1e13;

typedef struct {
    size_t batches, heads, kv_heads, queries, keys, dim;
    bool causal;
    /* TFLOPS measured on one H100, or 0. Their ratios are the targets. `peer` includes its quantization: it
     * is the faster of FlashAttention-3 in e4m3 and SageAttention2. */
    double cudnn, fa3_bf16, fa3_e4m3, sage2, peer;
} attention_shape;

static const attention_shape shapes[] = {
    {2, 32, 32, 16403, 16403, 128, false, 579, 670, 920, 721, 721},
    {1, 12, 12, 32760, 32760, 128, false, 568, 710, 937, 777, 777},
    {1, 12, 12, 32760, 512, 128, false, 534, 547, 573, 290, 290},
    {2, 16, 16, 8192, 8192, 128, true, 546, 630, 848, 473, 473},
    {2, 32, 32, 8192, 8192, 64, false, 462, 529, 665, 449, 449},
    {2, 8, 8, 8192, 8192, 256, false, 661, 708, 1116, 0, 489},
    {2, 8, 8, 8192, 8192, 256, true, 580, 674, 1064, 0, 300},
    {1, 32, 8, 12001, 12001, 128, true, 0, 0, 0, 0, 0},
    {16, 16, 16, 1024, 1024, 128, false, 0, 0, 0, 0, 0},
    {4, 24, 24, 3001, 3001, 64, true, 0, 0, 0, 0, 0},
    {2, 16, 16, 4096, 4096, 96, false, 0, 0, 0, 0, 0},
};

enum { FA3_BF16, FA3_E4M3, OWN_E4M3, LITE_INT8, SAGE2, OWN_INT8, RECIPES };
static const char *const recipes[RECIPES] = {"fa3-bf16",  "fa3-e4m3", "quantgap-e4m3",
                                             "lite-int8", "sage2",    "quantgap-int8"};

typedef struct {
    qg_context *context;
    qg_tensor q, k, v, output;
    qg_attention_options options;
    size_t calls;
} attention_job;

typedef struct {
    double kernel, whole;
} recipe_seconds;

typedef struct {
    char text[96];
} label;

static double operations_of(const attention_shape *shape)
{
    return 4.0 * (double)(shape->batches * shape->heads * shape->queries * shape->keys * shape->dim) /
           (1 + shape->causal);
}

static size_t calls_in_a_round(const attention_shape *shape)
{
    return (size_t)ceil(operations_in_a_round / operations_of(shape));
}

static label label_of(const attention_shape *shape, const char *what)
{
    label name;
    snprintf(name.text, sizeof name.text, "%zu, %zu/%zu, %zux%zu, %zu%s: %s", shape->batches, shape->heads,
             shape->kv_heads, shape->queries, shape->keys, shape->dim, shape->causal ? ", causal" : "", what);
    return name;
}

/* Fills `seconds` for the shapes that are chosen. */
static bool time_cudnn(const bool *chosen, double *seconds)
{
    char command[1024] = "python3 bench/cudnn_attention.py";
    for (const attention_shape *shape = shapes; shape < shapes + QG_LENGTH(shapes); shape++)
        if (chosen[shape - shapes])
            snprintf(command + strlen(command), sizeof command - strlen(command),
                     " %zu,%zu,%zu,%zu,%zu,%zu,%d,%zu", shape->batches, shape->heads, shape->kv_heads,
                     shape->queries, shape->keys, shape->dim, shape->causal, calls_in_a_round(shape));
    FILE *script = popen(command, "r"); // NOLINT(cert-env33-c): the command is fixed text and numbers
    char line[64];
    for (size_t i = 0; script && i < QG_LENGTH(shapes); i++)
        if (chosen[i] && fgets(line, sizeof line, script))
            seconds[i] = strtod(line, NULL);
    return script && pclose(script) == 0;
}

static void attend(attention_job *job, const qg_recipe *recipe, qg_attention_run *run)
{
    bench_require(job->context, qg_real_attention(job->context, &job->q, &job->k, &job->v, recipe,
                                                  &job->options, &job->output, NULL, run));
}

/* The last call of each round also times its kernel. */
static recipe_seconds time_recipe(attention_job *job, const char *spec)
{
    qg_recipe recipe;
    qg_attention_run run = {0};
    double kernels[WARMING_ROUNDS + ROUNDS], batches[WARMING_ROUNDS + ROUNDS];
    bench_require(job->context, qg_recipe_parse(job->context, spec, &recipe));
    for (size_t round = 0; round < WARMING_ROUNDS + ROUNDS; round++) {
        bench_require(job->context, qg_gpu_start_timer(job->context));
        for (size_t i = 1; i <= job->calls; i++)
            attend(job, &recipe, i == job->calls ? &run : NULL);
        bench_require(job->context, qg_gpu_stop_timer(job->context, &batches[round]));
        kernels[round] = run.provenance.seconds;
    }
    return (recipe_seconds){bench_median(kernels + WARMING_ROUNDS, ROUNDS),
                            bench_median(batches + WARMING_ROUNDS, ROUNDS) / (double)job->calls};
}

/* Large enough for every shape. */
static qg_tensor normal_on_gpu(qg_context *context, uint64_t stream)
{
    size_t count = 0;
    for (const attention_shape *shape = shapes; shape < shapes + QG_LENGTH(shapes); shape++)
        count = qg_max_size(count, shape->batches * shape->heads * qg_max_size(shape->queries, shape->keys) *
                                       shape->dim);
    qg_tensor on_host = {0}, on_gpu = {0};
    bench_require(context,
                  qg_random_tensor(context, QG_NORMAL, 0, stream, QG_BF16, (qg_shape){1, {count}}, &on_host));
    bench_require(context, qg_tensor_copy(context, &on_host, QG_GPU_MEMORY, &on_gpu));
    qg_tensor_free(&on_host);
    return on_gpu;
}

static void report(const attention_shape *shape, const char *what, double seconds, double cudnn,
                   double target_tflops)
{
    bench_line(label_of(shape, what).text, 1e-12 * operations_of(shape), (bench_seconds){seconds, cudnn},
               BENCH_AT_LEAST, target_tflops > 0 ? target_tflops / shape->cudnn : 0);
}

/* "in all" is from bf16 inputs to the output. The faster e4m3 recipe carries each e4m3 target. */
static void report_shape(const attention_shape *shape, const recipe_seconds *seconds, double cudnn)
{
    recipe_seconds fa3 = seconds[FA3_E4M3], own = seconds[OWN_E4M3];
    double of_kernel = 1.1 * shape->fa3_e4m3, of_whole = 1.25 * shape->peer;
    report(shape, "fa3-bf16", seconds[FA3_BF16].whole, cudnn, shape->fa3_bf16);
    report(shape, "fa3-e4m3 kernel", fa3.kernel, cudnn, fa3.kernel < own.kernel ? of_kernel : 0);
    report(shape, "quantgap-e4m3 kernel", own.kernel, cudnn, fa3.kernel < own.kernel ? 0 : of_kernel);
    report(shape, "fa3-e4m3 in all", fa3.whole, cudnn, fa3.whole < own.whole ? of_whole : 0);
    report(shape, "quantgap-e4m3 in all", own.whole, cudnn, fa3.whole < own.whole ? 0 : of_whole);
    report(shape, "lite-int8 in all", seconds[LITE_INT8].whole, cudnn, 0);
    report(shape, "sage2 in all", seconds[SAGE2].whole, cudnn, 0);
    report(shape, "quantgap-int8 in all", seconds[OWN_INT8].whole, cudnn, shape->sage2);
}

static void set_shape(attention_job *job, const attention_shape *shape)
{
    job->q.shape = job->output.shape =
        (qg_shape){4, {shape->batches, shape->queries, shape->heads, shape->dim}};
    job->k.shape = job->v.shape = (qg_shape){4, {shape->batches, shape->keys, shape->kv_heads, shape->dim}};
    job->options.causal = shape->causal;
    job->calls = calls_in_a_round(shape);
}

/* Each recipe goes through all the shapes without a pause, since the clock swings when the load changes. */
static void compare(qg_context *context, const bool *chosen, const double *cudnn)
{
    attention_job job = {context, normal_on_gpu(context, 0), normal_on_gpu(context, 1),
                         normal_on_gpu(context, 2), .output = normal_on_gpu(context, 3)};
    recipe_seconds seconds[QG_LENGTH(shapes)][RECIPES] = {0};
    for (size_t recipe = 0; recipe < RECIPES; recipe++) {
        for (size_t i = 0; i < QG_LENGTH(shapes); i++) {
            set_shape(&job, &shapes[i]);
            if (chosen[i])
                seconds[i][recipe] = time_recipe(&job, recipes[recipe]);
        }
    }
    bench_heading("GPU attention: batch, heads/KV heads, queries x keys, dim", "TFLOPS", "cuDNN bf16",
                  "speed");
    for (size_t i = 0; i < QG_LENGTH(shapes); i++)
        if (chosen[i])
            report_shape(&shapes[i], seconds[i], cudnn[i]);
    qg_tensor *tensors[] = {&job.q, &job.k, &job.v, &job.output};
    for (size_t i = 0; i < QG_LENGTH(tensors); i++)
        qg_tensor_free(tensors[i]);
}

int main(int argc, char **argv)
{
    qg_context *context = qg_context_create();
    const qg_gpu_info *gpu = qg_gpu_find(context);
    bool chosen[QG_LENGTH(shapes)], any = false;
    double cudnn[QG_LENGTH(shapes)] = {0};
    for (size_t i = 0; i < QG_LENGTH(shapes); i++)
        any |= chosen[i] = bench_selected(argc, argv, label_of(&shapes[i], "GPU attention").text);
    if (!gpu || gpu->compute_capability != 90) {
        printf("\nGPU attention: skipped, as it needs a Hopper GPU\n");
    } else if (any && !time_cudnn(chosen, cudnn)) {
        printf("\nGPU attention: skipped, as its yardstick needs a python3 whose PyTorch has CUDA\n");
    } else if (any) {
        compare(context, chosen, cudnn);
    }
    qg_context_destroy(context);
    return 0;
}
