#include "tests/support/tensors.h"

#include "core/context.h"

#include <math.h>

static qg_metrics measure_floats(qg_context *context, float *values, float *baseline, float *reference,
                                 size_t count)
{
    qg_tensor a = float_matrix(values, 1, count), b = float_matrix(baseline, 1, count);
    qg_tensor r = float_matrix(reference, 1, count);
    qg_metrics metrics;
    assert_ok(context, qg_measure(context, &a, &b, reference ? &r : NULL, &metrics));
    return metrics;
}

static void assert_close(double got, double expected)
{
    assert_within(got, expected, 1e-12 * fabs(expected));
}

static void a_case_worked_by_hand(void **state)
{
    float values[] = {1, 3, -7, 0, NAN, 1}, baseline[] = {1, 2, -4, 2, 1, INFINITY};
    qg_metrics m = measure_floats(*state, values, baseline, NULL, 6); /* The errors are 0, 1, -3 and -2. */
    assert_true(m.count == 4 && m.non_finite == 2);
    assert_true(m.max_abs == 3 && m.mean_abs == 1.5 && m.mean_error == -1 && m.mse == 3.5);
    assert_true(m.max_rel == 1 && m.mean_rel == 2.25 / 4 && m.identical == 0.25);
    assert_close(m.rmse, sqrt(3.5));
    assert_close(m.std_abs, sqrt(1.25));
    assert_close(m.relative_norm, sqrt(14.0 / 25));
    assert_close(m.sqnr_db, 10 * log10(25.0 / 14));
    assert_close(m.gain, 35.0 / 25);
    assert_close(m.cosine, 35 / sqrt(59 * 25));

    m = measure_floats(*state, values, baseline, (float[]){1, 0, -3, INFINITY}, 4);
    assert_true(m.count == 3 && m.non_finite == 1);
    assert_close(m.max_rel, 1e7);
    assert_close(m.mean_rel, (1e7 + 1) / 3);
}

static void assert_no_error(qg_metrics m, size_t count)
{
    assert_int_equal(m.count, count);
    assert_true(m.max_abs == 0 && m.mean_abs == 0 && m.std_abs == 0 && m.max_rel == 0 && m.mse == 0);
    assert_true(m.cosine == 1 && m.gain == 1 && m.identical == 1 && m.sqnr_db == INFINITY);
}

static void zeros_equals_and_nothing(void **state)
{
    float zeros[] = {0, -0.0f}, some[] = {3, -4}, nans[] = {NAN, NAN};
    assert_no_error(measure_floats(*state, zeros, (float[]){0, 0}, NULL, 2), 2);
    assert_no_error(measure_floats(*state, some, some, NULL, 2), 2);
    assert_no_error(measure_floats(*state, NULL, NULL, NULL, 0), 0);
    qg_metrics m = measure_floats(*state, some, zeros, NULL, 2);
    assert_true(m.sqnr_db == -INFINITY && m.relative_norm == INFINITY && m.gain == 0 && m.cosine == 0);
    m = measure_floats(*state, zeros, some, NULL, 2);
    assert_true(m.sqnr_db == 0 && m.relative_norm == 1 && m.gain == 0 && m.cosine == 0);
    m = measure_floats(*state, nans, some, NULL, 2);
    assert_true(m.count == 0 && m.non_finite == 2 && isnan(m.max_abs) && isnan(m.rmse) && isnan(m.sqnr_db));
    assert_true(isnan(m.relative_norm) && isnan(m.cosine) && isnan(m.gain) && isnan(m.identical));
}

static void float64_is_measured_over_its_whole_range(void **state)
{
    enum { COUNT = 5 * 300 };
    static double values[COUNT], baseline[COUNT];
    qg_tensor a = {values, QG_F64, .shape = {1, {COUNT}}}, b = {baseline, QG_F64, .shape = a.shape};
    for (int exponent = -1060; exponent <= 1015; exponent += 25) {
        for (size_t i = 0; i < COUNT; i++) {
            values[i] = ldexp((double[]){1, 3, -7, 0, NAN}[i % 5], exponent);
            baseline[i] = ldexp((double[]){1, 2, -4, 2, 1e9}[i % 5], exponent);
        }
        qg_metrics m;
        assert_ok(*state, qg_measure(*state, &a, &b, NULL, &m));
        assert_true(m.non_finite == COUNT / 5 && m.identical == 0.25 && m.mse == ldexp(3.5, 2 * exponent));
        assert_true(m.mean_abs == ldexp(1.5, exponent) && m.mean_error == ldexp(-1, exponent));
        assert_close(m.rmse, ldexp(sqrt(3.5), exponent));
        assert_close(m.sqnr_db, 10 * log10(25.0 / 14));
        assert_close(m.gain, 35.0 / 25);
        assert_close(m.cosine, 35 / sqrt(59 * 25));

        /* The two sides far apart. */
        for (size_t i = 0; i < COUNT; i++)
            values[i] = (double[]){1, 3, -7, 0, NAN}[i % 5];
        assert_ok(*state, qg_measure_slices(*state, &b, &a, NULL, 0, COUNT, &m));
        assert_close(m.gain, ldexp(35.0 / 59, exponent));
        assert_close(m.cosine, 35 / sqrt(59 * 25));
    }
}

static void check_against_plain_sums(const qg_tensor *a, const qg_tensor *b, qg_metrics m)
{
    long double absolute = 0, relative = 0, squared = 0, dot = 0, energy = 0;
    double largest = 0;
    size_t count = 0;
    for (size_t i = 0; i < qg_count(&a->shape); i++) {
        double x = value_at(a, i), y = value_at(b, i);
        if (!isfinite(x) || !isfinite(y))
            continue;
        count++;
        largest = fmax(largest, fabs(x - y));
        absolute += fabs(x - y);
        relative += fabs(x - y) / fmax(fabs(y), 1e-7);
        squared += (x - y) * (x - y);
        dot += x * y;
        energy += y * y;
    }
    assert_true(m.count == count && m.count + m.non_finite == qg_count(&a->shape) && m.max_abs == largest);
    assert_close(m.mean_abs, (double)(absolute / count));
    assert_close(m.mean_rel, (double)(relative / count));
    assert_close(m.mse, (double)(squared / count));
    assert_close(m.gain, (double)(dot / energy));
}

static void every_pair_of_types_on_every_processor(void **state)
{
    qg_context *context = *state;
    const size_t counts[] = {1, 31, 257, 8192, 70001};
    qg_isa best = context->isa;
    for (size_t i = 0; i < 16 * QG_LENGTH(counts); i++) {
        qg_shape shape = {1, {counts[i / 16]}};
        qg_tensor a = drawn_tensor(context, QG_LOGNORMAL, 0, (qg_type)(i % 4), shape);
        qg_tensor b = drawn_tensor(context, QG_POSITIVE, 1, (qg_type)(i / 4 % 4), shape);
        if (i % 3 && shape.sizes[0] > 1)
            set_value(i % 2 ? &a : &b, shape.sizes[0] / 2, i % 3 == 1 ? NAN : -INFINITY);
        qg_metrics first, again;
        assert_ok(context, qg_measure(context, &a, &b, NULL, &first));
        check_against_plain_sums(&a, &b, first);
        for (qg_isa isa = QG_ISA_PORTABLE; isa <= best; isa++) {
            qg_tensor reference = b;
            context->isa = isa;
            assert_ok(context, qg_set_threads(context, 1 + isa));
            assert_ok(context, qg_measure(context, &a, &b, i % 5 ? NULL : &reference, &again));
            assert_memory_equal(&first, &again, sizeof first);
        }
        qg_tensor_free(&a);
        qg_tensor_free(&b);
    }
}

static qg_tensor copy_slice(qg_context *context, const qg_tensor *tensor, size_t axis, size_t width,
                            size_t slice)
{
    size_t inner = 1, count = 0;
    for (size_t i = axis + 1; i < tensor->shape.rank; i++)
        inner *= tensor->shape.sizes[i];
    qg_tensor copy;
    assert_ok(context, qg_tensor_create(context, tensor->type, tensor->shape, &copy));
    for (size_t i = 0; i < qg_count(&tensor->shape); i++)
        if (i / inner % tensor->shape.sizes[axis] / width == slice)
            set_value(&copy, count++, value_at(tensor, i));
    copy.shape = (qg_shape){1, {count}};
    return copy;
}

static void a_slice_measures_as_its_copy_does(void **state)
{
    qg_context *context = *state;
    qg_shape shape = {4, {3, 101, 5, 23}};
    const size_t widths[] = {1, 40, 2, 9};
    qg_tensor a = drawn_tensor(context, QG_NORMAL, 0, QG_BF16, shape);
    for (size_t i = 0; i < 8; i++) {
        size_t axis = i / 2;
        qg_tensor b = drawn_tensor(context, QG_NORMAL, 1, i % 2 ? QG_F64 : QG_F32, shape);
        qg_metrics slices[3], expected;
        assert_ok(context, qg_measure_slices(context, &a, &b, NULL, axis, widths[axis], slices));
        for (size_t slice = 0; slice < 3; slice++) {
            qg_tensor a_part = copy_slice(context, &a, axis, widths[axis], slice);
            qg_tensor b_part = copy_slice(context, &b, axis, widths[axis], slice);
            assert_ok(context, qg_measure(context, &a_part, &b_part, NULL, &expected));
            assert_memory_equal(&slices[slice], &expected, sizeof expected);
            qg_tensor_free(&a_part);
            qg_tensor_free(&b_part);
        }
        qg_tensor_free(&b);
    }
    qg_tensor_free(&a);
}

static void bad_requests_are_named(void **state)
{
    float values[6] = {0};
    qg_tensor a = float_matrix(values, 2, 3), b = float_matrix(values, 3, 2),
              none = float_matrix(values, 0, 2);
    qg_metrics m[2];
    assert_fails(*state, qg_measure(*state, &a, &b, NULL, m), QG_BAD_DATA, "a 2x3 tensor with a 3x2 one");
    assert_fails(*state, qg_measure(*state, &a, &a, &b, m), QG_BAD_DATA, "3x2");
    assert_fails(*state, qg_measure_slices(*state, &a, &a, NULL, 2, 1, m), QG_BAD_ARGUMENT, "no axis 2");
    assert_fails(*state, qg_measure_slices(*state, &a, &a, NULL, 0, 0, m), QG_BAD_ARGUMENT, "width");
    assert_ok(*state, qg_measure_slices(*state, &none, &none, NULL, 0, 1, NULL));
    assert_ok(*state, qg_measure_slices(*state, &none, &none, NULL, 1, 1, m));
    assert_no_error(m[1], 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_case_worked_by_hand),
        CONTEXT_TEST(zeros_equals_and_nothing),
        CONTEXT_TEST(float64_is_measured_over_its_whole_range),
        CONTEXT_TEST(every_pair_of_types_on_every_processor),
        CONTEXT_TEST(a_slice_measures_as_its_copy_does),
        CONTEXT_TEST(bad_requests_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
