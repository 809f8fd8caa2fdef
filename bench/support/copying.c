#include "bench/support/copying.h"

static void run_copy(void *user)
{
    bench_copy *copy = user;
    bench_require(copy->context, qg_tensor_copy(copy->context, copy->from, copy->to->memory, copy->to));
}

bench_job bench_copy_job(bench_copy *copy)
{
    return (bench_job){run_copy, copy};
}
