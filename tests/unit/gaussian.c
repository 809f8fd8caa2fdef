#include "tests/support/testing.h"

#include <math.h>

static const double e2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};

static void one_bit_has_a_closed_form(void **state)
{
    (void)state;
    const double point = 1;
    double scale = qg_best_gaussian_scale(&point, 1);
    assert_within(scale, sqrt(2 / M_PI), 1e-14);
    assert_within(qg_gaussian_grid_mse(&point, 1, scale), 1 - 2 / M_PI, 1e-14);
}

static double mse_by_midpoint_rule(double scale)
{
    enum { STEPS = 100000 };
    double width = 10.0 / STEPS, sum = 0;
    for (int step = 0; step < STEPS; step++) {
        double x = (step + 0.5) * width, distance = INFINITY;
        for (size_t i = 0; i < 8; i++)
            distance = fmin(distance, fabs(x - scale * e2m1[i]));
        sum += 2 * distance * distance * exp(-x * x / 2) / sqrt(2 * M_PI) * width;
    }
    return sum;
}

static void the_formula_equals_numerical_integration(void **state)
{
    (void)state;
    for (int i = 1; i <= 4; i++) /* The rule's error is of the order of its width squared. */
        assert_within(qg_gaussian_grid_mse(e2m1, 8, 0.3 * i), mse_by_midpoint_rule(0.3 * i), 1e-8);
    assert_within(qg_best_gaussian_scale(e2m1, 8), 0.487079, 1e-6);
}

/* Quartet's notebook stops its search short on the two finest grids; at its scales we have its errors. */
static void fine_grids_improve_on_the_published_scales(void **state)
{
    (void)state;
    const double published[][2] = {{3.60104, 3.04366e-4}, {3.88500, 8.78212e-5}};
    for (size_t which = 0, count = 64; which < 2; which++, count *= 2) {
        double points[128];
        for (size_t i = 0; i < count; i++)
            points[i] = (double)(2 * i + 1) / (double)(2 * count - 1);
        double theirs = qg_gaussian_grid_mse(points, count, published[which][0]);
        assert_within(theirs, published[which][1], 1e-9);
        assert_true(qg_gaussian_grid_mse(points, count, qg_best_gaussian_scale(points, count)) < theirs);
    }
}

static void rows_count_equally_whatever_their_size(void **state)
{
    float values[] = {5, 5, 0.5F, 0.5F}; /* The first row rounds to 4, and the second is exact. */
    qg_tensor input = {.data = values, .type = QG_F32, .shape = qg_matrix_shape(2, 2)};
    qg_format format;
    qg_row_error error;
    assert_ok(*state, qg_format_parse(*state, "e2m1:scale=none", &format));
    assert_ok(*state, qg_measure_rows(*state, &input, &format, &error));
    assert_within(error.relative_mse, 0.04 / 2, 1e-15);
    assert_within(error.misalignment, 0.2 / 2, 1e-15);
}

static void only_unbiased_methods_average_out(void **state)
{
    double unbiased[4], biased[4];
    assert_ok(*state, qg_measure_averaged_product(*state, QG_QUARTET_STOCHASTIC, 128, 0, unbiased, 4));
    assert_ok(*state, qg_measure_averaged_product(*state, QG_QUARTET_STOCHASTIC_4OVER6, 128, 0, biased, 4));
    assert_within(64 * unbiased[3] / unbiased[0], 1, 0.06); /* 3 standard deviations for 128^2 outputs */
    assert_true(64 * biased[3] / biased[0] > 1.2);
}

static void bad_requests_are_refused(void **state)
{
    qg_row_error error;
    double mse;
    assert_fails(*state, qg_measure_quartet(*state, QG_QUARTET_QUEST, 0, 0, 0, &error), QG_BAD_DATA,
                 "one row");
    assert_fails(*state, qg_measure_quartet(*state, QG_QUARTET_QUEST, 4, NAN, 0, &error), QG_BAD_ARGUMENT,
                 "octaves");
    assert_fails(*state, qg_measure_quartet(*state, 99, 4, 0, 0, &error), QG_BAD_ARGUMENT, "method");
    assert_fails(*state, qg_measure_averaged_product(*state, QG_QUARTET_QUEST, 100, 0, &mse, 1),
                 QG_BAD_ARGUMENT, "multiple of 128");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_bit_has_a_closed_form),
        cmocka_unit_test(the_formula_equals_numerical_integration),
        cmocka_unit_test(fine_grids_improve_on_the_published_scales),
        CONTEXT_TEST(rows_count_equally_whatever_their_size),
        CONTEXT_TEST(only_unbiased_methods_average_out),
        CONTEXT_TEST(bad_requests_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
