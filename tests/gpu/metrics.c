#include "tests/support/tensors.h"

#include <math.h>

static void check_case(qg_context *context, size_t count, const qg_type types[3], bool with_reference,
                       bool spoiled)
{
    qg_tensor host[3], gpu[3] = {0};
    for (size_t i = 0; i < 3; i++) {
        host[i] = drawn_tensor(context, QG_STUDENT, i / 2, types[i], (qg_shape){1, {count}});
        if (spoiled && count)
            set_value(&host[i], count / (i + 2), i ? INFINITY : NAN);
        assert_ok(context, qg_tensor_copy(context, &host[i], QG_GPU_MEMORY, &gpu[i]));
    }
    qg_metrics expected, got;
    assert_ok(context, qg_measure(context, &host[0], &host[1], with_reference ? &host[2] : NULL, &expected));
    assert_ok(context, qg_measure(context, &gpu[0], &gpu[1], with_reference ? &gpu[2] : NULL, &got));
    assert_memory_equal(&got, &expected, sizeof got);
    assert_ok(context, qg_measure(context, &host[0], &host[2], NULL, &expected));
    assert_ok(context, qg_measure(context, &gpu[0], &gpu[2], NULL, &got));
    assert_memory_equal(&got, &expected, sizeof got);
    assert_fails(context, qg_measure(context, &gpu[0], &host[1], NULL, &got), QG_BAD_ARGUMENT, "GPU memory");
    for (size_t i = 0; i < 3; i++) {
        qg_tensor_free(&host[i]);
        qg_tensor_free(&gpu[i]);
    }
}

static void the_gpu_gives_the_bits_of_the_cpu(void **state)
{
    skip_without_gpu(*state);
    const size_t counts[] = {0, 1, 257, 8192, 70001, 2200003};
    for (size_t i = 0; i < 16 * sizeof counts / sizeof *counts; i++)
        check_case(*state, counts[i / 16], (qg_type[]){i % 4, i / 4 % 4, i / 3 % 4}, i % 3 == 0, i % 5 < 2);
    check_case(*state, 40000001, (qg_type[]){QG_BF16, QG_FP16, QG_BF16}, false, true);
}

static void values_whose_squares_leave_float64_do_too(void **state)
{
    skip_without_gpu(*state);
    const double factors[] = {1e300, 1e-300};
    for (size_t f = 0; f < sizeof factors / sizeof *factors; f++) {
        qg_tensor host[2], gpu[2] = {0};
        for (size_t i = 0; i < 2; i++) {
            host[i] = drawn_tensor(*state, QG_NORMAL, i, QG_F64, (qg_shape){1, {9001}});
            for (size_t j = 0; j < qg_count(&host[i].shape); j++)
                set_value(&host[i], j, value_at(&host[i], j) * factors[f]);
            assert_ok(*state, qg_tensor_copy(*state, &host[i], QG_GPU_MEMORY, &gpu[i]));
        }
        qg_metrics expected, got;
        assert_ok(*state, qg_measure(*state, &host[0], &host[1], NULL, &expected));
        assert_ok(*state, qg_measure(*state, &gpu[0], &gpu[1], NULL, &got));
        assert_memory_equal(&got, &expected, sizeof got);
        assert_true(fabs(got.rmse / factors[f] - sqrt(2)) < 0.1);
        free_tensors(&host[0], &host[1], &gpu[0], &gpu[1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {CONTEXT_TEST(the_gpu_gives_the_bits_of_the_cpu),
                                       CONTEXT_TEST(values_whose_squares_leave_float64_do_too)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
