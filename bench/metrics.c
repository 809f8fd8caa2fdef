/* Error metrics beside a copy of memory, on the CPU and on the GPU if there is one. */
#include "bench/support/copying.h"

#include "core/context.h"

#include <stdlib.h>

typedef struct {
    const char *name;
    qg_shape shape;
    qg_type values, baseline;
    bool with_reference; /* in float64 */
    size_t axis;         /* to slice along, unless 0 */
    double target;
} metrics_case;

static const metrics_case host_cases[] = {
    {"f32 against f32", {2, {4096, 4096}}, QG_F32, QG_F32, .target = 0.6},
    {"f32 against bf16", {2, {4096, 4096}}, QG_F32, QG_BF16, .target = 0.6},
    {"bf16 against bf16", {2, {4096, 4096}}, QG_BF16, QG_BF16, .target = 0.6},
    {"fp16 against fp16", {2, {4096, 4096}}, QG_FP16, QG_FP16, .target = 0.6},
    {"bf16 against f64", {2, {4096, 4096}}, QG_BF16, QG_F64, .target = 0},
    {"f32 against f64, with a reference", {2, {4096, 4096}}, QG_F32, QG_F64, .with_reference = true},
    {"f32 against f32, 1001 x 333", {2, {1001, 333}}, QG_F32, QG_F32, .target = 0},
    {"bf16 against f64 by head, 1 x 8192 x 16 x 128", {4, {1, 8192, 16, 128}}, QG_BF16, QG_F64, .axis = 2},
};

/* A copy of the first case moves as many bytes as measuring reads, in 0.18 ms on an H100; the target is 0.30.
 */
static const metrics_case gpu_cases[] = {
    {"GPU bf16 against bf16", {2, {16384, 8192}}, QG_BF16, QG_BF16, .target = 0.6},
    {"GPU f32 against bf16", {2, {16384, 8192}}, QG_F32, QG_BF16, .target = 0},
    {"GPU f32 against f64, with a reference", {2, {16384, 8192}}, QG_F32, QG_F64, .with_reference = true},
    {"GPU bf16 against bf16, 1001 x 333", {2, {1001, 333}}, QG_BF16, QG_BF16, .target = 0},
};

typedef struct {
    qg_context *context;
    size_t threads;
    const metrics_case *row;
    qg_tensor values, baseline, reference;
} measuring;

static void measure(void *user)
{
    measuring *job = user;
    const qg_tensor *reference = job->row->with_reference ? &job->reference : NULL;
    qg_metrics metrics[16];
    bench_require(job->context, qg_set_threads(job->context, job->threads));
    bench_require(job->context, job->row->axis ? qg_measure_slices(job->context, &job->values, &job->baseline,
                                                                   reference, job->row->axis, 1, metrics)
                                               : qg_measure(job->context, &job->values, &job->baseline,
                                                            reference, metrics));
}

static qg_tensor normal(qg_context *context, uint64_t stream, qg_type type, qg_shape shape, qg_memory memory)
{
    qg_tensor drawn = {0}, moved = {0};
    bench_require(context, qg_set_threads(context, 0));
    bench_require(context, qg_random_tensor(context, QG_NORMAL, 0, stream, type, shape, &drawn));
    if (memory == QG_HOST_MEMORY)
        return drawn;
    bench_require(context, qg_tensor_copy(context, &drawn, memory, &moved));
    qg_tensor_free(&drawn);
    return moved;
}

/* With one thread the yardstick is a copy: of float32 on the host, of bf16 on the GPU. With more it is one
 * thread. */
static void run_case(qg_context *context, const metrics_case *row, qg_memory memory, size_t threads)
{
    qg_type copied = memory == QG_HOST_MEMORY ? QG_F32 : QG_BF16;
    qg_tensor from = normal(context, 0, copied, row->shape, memory),
              to = normal(context, 0, copied, row->shape, memory);
    bench_copy copy = {context, &from, &to};
    measuring one = {context, 1, row, .values = normal(context, 0, row->values, row->shape, memory),
                     .baseline = normal(context, 1, row->baseline, row->shape, memory)};
    if (row->with_reference)
        one.reference = normal(context, 2, QG_F64, row->shape, memory);
    measuring team = one;
    team.threads = threads;
    bench_job job = {measure, &team},
              yardstick = threads > 1 ? (bench_job){measure, &one} : bench_copy_job(&copy);
    bench_line(row->name, 1e-9 * (double)qg_count(&row->shape),
               memory == QG_HOST_MEMORY ? bench_beside(job, yardstick)
                                        : bench_beside_on_gpu(context, job, yardstick),
               BENCH_AT_LEAST, threads > 1 ? 1.7 : row->target);
    qg_tensor *owned[] = {&from, &to, &one.values, &one.baseline, &one.reference};
    for (size_t i = 0; i < QG_LENGTH(owned); i++)
        qg_tensor_free(owned[i]);
}

int main(int argc, char **argv)
{
    qg_context *context = qg_context_create();
    bench_heading("Error metrics, 4096 x 4096, one thread", "G/s", "memcpy", "speed");
    for (size_t i = 0; i < QG_LENGTH(host_cases); i++)
        if (bench_selected(argc, argv, host_cases[i].name))
            run_case(context, &host_cases[i], QG_HOST_MEMORY, 1);
    if (bench_selected(argc, argv, "threads")) {
        bench_heading("Error metrics, two threads", "G/s", "one", "speed");
        run_case(context, &host_cases[0], QG_HOST_MEMORY, 2);
    }
    if (qg_gpu_find(context)) {
        bench_heading("Error metrics on the GPU, 16384 x 8192", "G/s", "copy", "speed");
        for (size_t i = 0; i < QG_LENGTH(gpu_cases); i++)
            if (bench_selected(argc, argv, gpu_cases[i].name))
                run_case(context, &gpu_cases[i], QG_GPU_MEMORY, 1);
    }
    qg_context_destroy(context);
    return 0;
}
