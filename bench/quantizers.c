/* The quantizers beside a copy of the same tensor: the targets first, then every format, key and variant. */
#include "bench/support/copying.h"

#include "core/bits.h"

#include <stdio.h>

typedef enum { QUANTIZE, DEQUANTIZE, FAKE, FAKE_AND_COUNT } operation;
static const char *const operation_names[] = {"quantize", "dequantize", "fake", "fake+count"};

typedef struct {
    qg_context *context;
    int argc;
    char **argv;

    qg_tensor input, output;
} workload;

typedef struct {
    workload *load;
    operation timed;
    size_t threads;
    qg_format format;
    qg_quantized quantized;
} task;

static void run_task(void *user)
{
    task *job = user;
    workload *load = job->load;
    qg_quantize_counts counts;
    bench_require(load->context, qg_set_threads(load->context, job->threads));
    if (job->timed == QUANTIZE)
        bench_require(load->context, qg_quantize(load->context, &load->input, &job->format, &job->quantized));
    else if (job->timed == DEQUANTIZE)
        bench_require(load->context, qg_dequantize(load->context, &job->quantized, &load->output));
    else
        bench_require(load->context, qg_fake_quantize(load->context, &load->input, &job->format,
                                                      &load->output, job->timed == FAKE ? NULL : &counts));
}

/* Left until a line needs it, so that a run of a few lines starts at once. */
static void draw_tensor(workload *load)
{
    qg_context *context = load->context;
    qg_tensor wanted = load->input, drawn = {0};
    bench_require(context, qg_set_threads(context, 0));
    bench_require(context, qg_random_tensor(context, QG_NORMAL, 0, 0, wanted.type, wanted.shape, &drawn));
    bench_require(context, qg_tensor_copy(context, &drawn, wanted.memory, &load->input));
    bench_require(context, qg_tensor_copy(context, &drawn, wanted.memory, &load->output));
    qg_tensor_free(&drawn);
}

/* With one thread the yardstick is a copy; with more, it is the same work on one. */
static void time_line(workload *load, const char *spec, operation timed, size_t threads, double target)
{
    char name[256];
    snprintf(name, sizeof name, "%s %s %s %s %s%s", load->input.memory == QG_GPU_MEMORY ? "gpu" : "cpu",
             qg_describe_shape(&load->input.shape).text, qg_type_name(load->input.type),
             operation_names[timed], spec, threads > 1 ? ", 2 threads" : "");
    if (!bench_selected(load->argc, load->argv, name))
        return;
    if (!load->input.data)
        draw_tensor(load);
    qg_context *context = load->context;
    task job = {.load = load, .timed = timed, .threads = threads};
    bench_require(context, qg_format_parse(context, spec, &job.format));
    if (timed == QUANTIZE || timed == DEQUANTIZE)
        bench_require(context, qg_quantize(context, &load->input, &job.format, &job.quantized));
    task alone = job;
    alone.threads = 1;
    bench_copy copy = {context, &load->input, &load->output};
    bench_job measured = {run_task, &job},
              yardstick = threads > 1 ? (bench_job){run_task, &alone} : bench_copy_job(&copy);
    bench_line(name, 1e-9 * (double)qg_count(&load->input.shape),
               load->input.memory == QG_GPU_MEMORY ? bench_beside_on_gpu(context, measured, yardstick)
                                                   : bench_beside(measured, yardstick),
               BENCH_AT_LEAST, target);
    qg_quantized_free(&job.quantized);
}

static void use_tensor(workload *load, qg_memory memory, qg_type type, size_t rows, size_t columns)
{
    qg_tensor_free(&load->input);
    qg_tensor_free(&load->output);
    load->input = (qg_tensor){.type = type, .shape = qg_matrix_shape(rows, columns), .memory = memory};
}

static void time_cpu_targets(workload *load)
{
    static const struct {
        const char *spec;
        double targets[FAKE + 1];
    } lines[] = {
        {"e4m3:scale=none", {1, 1, 1}},   {"e5m2:scale=none", {1, 1, 1}}, {"e2m1:scale=none", {1, 1, 1}},
        {"nvfp4", {0.65, 0, 0.65}},       {"mxfp4", {0.95, 0, 0.95}},     {"mxfp8", {0.95, 0, 0.95}},
        {"int8:block=1x32", {1.4, 0, 0}},
    };
    use_tensor(load, QG_HOST_MEMORY, QG_F32, 4096, 4096);
    for (size_t i = 0; i < QG_LENGTH(lines); i++)
        for (operation timed = QUANTIZE; timed <= FAKE; timed++)
            time_line(load, lines[i].spec, timed, 1, lines[i].targets[timed]);
    bench_heading("Quantizers on two threads", "G/s", "1 thread", "speed-up");
    for (size_t i = 0; i < QG_LENGTH(lines); i++)
        time_line(load, lines[i].spec, QUANTIZE, 2, 1.7);
    time_line(load, "nvfp4", FAKE, 2, 1.7);
}

static void time_every_format(workload *load)
{
    static const char *const keys[] = {"e3m4",
                                       "e3m0",
                                       "e8m10",
                                       "e4m3:block=row",
                                       "e4m3:block=1x128",
                                       "e4m3:block=128x128",
                                       "e4m3:block=128x1",
                                       "int4:block=1x8",
                                       "e4m3:overflow=ieee",
                                       "e4m3:round=zero",
                                       "mxfp4:scale=rceil",
                                       "nvfp4:global=1",
                                       "nvfp4:block=16x16",
                                       "nvfp4:scale=4over6",
                                       "nvfp4:round=stochastic",
                                       "nvfp4:rotate=16",
                                       "mxfp4:rotate=128"};
    for (size_t i = 0; qg_format_name(i); i++)
        for (operation timed = QUANTIZE; timed <= FAKE; timed++)
            time_line(load, qg_format_name(i), timed, 1, 0);
    for (size_t i = 0; i < QG_LENGTH(keys); i++) {
        time_line(load, keys[i], QUANTIZE, 1, 0);
        time_line(load, keys[i], FAKE, 1, 0);
    }
    for (size_t i = 0; qg_format_variant(i); i++)
        time_line(load, qg_format_variant(i)->spec, QUANTIZE, 1, 0);
    time_line(load, "nvfp4", FAKE_AND_COUNT, 1, 0);
}

static void time_other_tensors(workload *load, qg_memory memory)
{
    static const struct {
        qg_type type;
        size_t rows, columns;
    } tensors[] = {{QG_FP16, 4096, 4096}, {QG_F64, 4096, 4096},  {QG_BF16, 4099, 4099},
                   {QG_BF16, 65536, 72},  {QG_BF16, 1 << 20, 3}, {QG_F32, 128, 128}};
    for (size_t i = 0; i < QG_LENGTH(tensors); i++) {
        use_tensor(load, memory, tensors[i].type, tensors[i].rows, tensors[i].columns);
        time_line(load, "nvfp4", QUANTIZE, 1, 0);
        time_line(load, "nvfp4", FAKE, 1, 0);
        time_line(load, "e4m3:block=row", QUANTIZE, 1, 0);
    }
}

int main(int argc, char **argv)
{
    workload load = {.context = qg_context_create(), .argc = argc, .argv = argv};
    bench_heading("Quantizers on one thread", "G/s", "memcpy", "ratio");
    time_cpu_targets(&load);
    bench_heading("Every format on one thread", "G/s", "memcpy", "ratio");
    use_tensor(&load, QG_HOST_MEMORY, QG_BF16, 4096, 4096);
    time_every_format(&load);
    time_other_tensors(&load, QG_HOST_MEMORY);
    if (qg_gpu_find(load.context)) {
        bench_heading("Quantizers on the GPU", "G/s", "copy", "ratio");
        use_tensor(&load, QG_GPU_MEMORY, QG_BF16, 16384, 8192);
        time_line(&load, "nvfp4:global=auto", FAKE, 1, 0.55); /* 0.33 ms where a copy takes 0.18 */
        time_every_format(&load);
        time_other_tensors(&load, QG_GPU_MEMORY);
    }
    qg_tensor_free(&load.input);
    qg_tensor_free(&load.output);
    qg_context_destroy(load.context);
    return 0;
}
