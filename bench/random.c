/* Each distribution beside memcpy, and the gain from a second thread. */
#include "bench/support/copying.h"

#include <stdio.h>

typedef struct {
    qg_context *context;
    size_t threads;
    qg_distribution distribution;
    qg_tensor *output;
} drawing;

static void draw(void *user)
{
    drawing *job = user;
    bench_require(job->context, qg_set_threads(job->context, job->threads));
    bench_require(job->context, qg_random_tensor(job->context, job->distribution, 0, 0, job->output->type,
                                                 job->output->shape, job->output));
}

int main(int argc, char **argv)
{
    qg_context *context = qg_context_create();
    qg_shape shape = qg_matrix_shape(4096, 4096);
    qg_tensor outputs[2] = {0}, source = {0};
    bench_require(context, qg_random_tensor(context, QG_UNIFORM, 0, 0, QG_F32, shape, &source));
    bench_require(context, qg_tensor_create(context, QG_F32, shape, &outputs[0]));
    bench_require(context, qg_tensor_create(context, QG_BF16, shape, &outputs[1]));
    bench_copy copy = {context, &source, &outputs[0]};
    double work = 1e-9 * (double)qg_count(&shape);

    bench_heading("Random tensors, 4096 x 4096, one thread", "G/s", "memcpy", "speed");
    for (size_t i = 0; qg_distribution_name(i / 2); i++) {
        drawing job = {context, 1, (qg_distribution)(i / 2), &outputs[i % 2]};
        char name[64];
        snprintf(name, sizeof name, "%s, %s", qg_distribution_name(i / 2), qg_type_name(job.output->type));
        if (bench_selected(argc, argv, name))
            bench_line(name, work, bench_beside((bench_job){draw, &job}, bench_copy_job(&copy)),
                       BENCH_AT_LEAST, job.distribution == QG_NORMAL ? 0.2 : 0);
    }
    if (bench_selected(argc, argv, "threads")) {
        drawing one = {context, 1, QG_NORMAL, &outputs[0]}, two = {context, 2, QG_NORMAL, &outputs[0]};
        bench_heading("Random tensors, two threads", "G/s", "one", "speed");
        bench_line("normal, f32", work, bench_beside((bench_job){draw, &two}, (bench_job){draw, &one}),
                   BENCH_AT_LEAST, 1.7);
    }
    qg_tensor_free(&source);
    qg_tensor_free(&outputs[0]);
    qg_tensor_free(&outputs[1]);
    qg_context_destroy(context);
    return 0;
}
