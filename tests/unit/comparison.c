#include "tests/support/tensors.h"

#include "core/bits.h"

#include <math.h>

typedef struct {
    qg_tensor x, w, reference;
    qg_product_report report;
} product_case;

static product_case drawn_case(qg_context *context, qg_distribution distribution, size_t m, size_t n,
                               size_t k)
{
    return (product_case){.x = drawn_tensor(context, distribution, 0, QG_BF16, qg_matrix_shape(m, k)),
                          .w = drawn_tensor(context, distribution, 1, QG_BF16, qg_matrix_shape(n, k))};
}

static qg_product_options options_for(qg_context *context, const char *spec)
{
    qg_format format = parsed_format(context, spec);
    return qg_default_product_options(&format);
}

static const qg_metrics *compare(qg_context *context, product_case *product, qg_product_options options)
{
    qg_product_report_free(&product->report);
    assert_ok(context, qg_compare_product(context, &product->x, &product->w, &options, &product->reference,
                                          &product->report));
    return product->report.metrics;
}

static void free_case(product_case *product)
{
    qg_product_report_free(&product->report);
    free_tensors(&product->x, &product->w, &product->reference);
}

static void assert_near(double got, double expected, double share)
{
    assert_within(got, expected, share * expected);
}

/* The expected values in this file come from an independent quantizer in NumPy, and from an H100. */
static void formats_have_their_known_errors(void **state)
{
    const struct {
        const char *spec;
        double mse, bits;
    } rows[] = {{"nvfp4", 9.05e-3, 4.5},
                {"mxfp4", 1.319e-2, 4.25},
                {"mxfp4:scale=rceil", 1.330e-2, 4.25},
                {"mxfp8", 8.59e-4, 8.25},
                {"mxfp8:scale=rceil", 7.10e-4, 8.25},
                {"e4m3", 7.03e-4, 8},
                {"e5m2", 2.79e-3, 8}};
    qg_tensor x = drawn_tensor(*state, QG_NORMAL, 0, QG_BF16, qg_matrix_shape(1024, 1024));
    set_value(&x, 5, NAN);
    for (size_t i = 0; i < QG_LENGTH(rows); i++) {
        qg_format format = parsed_format(*state, rows[i].spec);
        qg_format_report report;
        assert_ok(*state, qg_measure_format(*state, &x, &format, &report));
        assert_near(report.error.mse, rows[i].mse, 0.02);
        assert_near(report.bits_per_element, rows[i].bits, 1e-4);
        assert_true(report.counts.non_finite == 1 && report.error.non_finite == 1);
    }
    qg_tensor_free(&x);
}

static void a_format_measures_as_its_fake_quantized_copy_does(void **state)
{
    const char *const specs[] = {"nvfp4:like=torchao", "mxfp4:round=stochastic", "e4m3:block=5x7", "int4",
                                 "fp16"};
    const qg_shape shapes[] = {{3, {3, 7, 1001}}, {2, {700, 3}}, {2, {0, 5}}, {0, {0}}};
    for (size_t i = 0; i < QG_LENGTH(specs) * QG_LENGTH(shapes); i++) {
        qg_tensor x = drawn_tensor(*state, QG_STUDENT, 0, (qg_type)(i / 5), shapes[i % 4]), values = {0};
        qg_format format = options_for(*state, specs[i % 5]).x_format;
        qg_format_report report, expected;
        assert_ok(*state, qg_measure_format(*state, &x, &format, &report));
        assert_ok(*state, qg_fake_quantize(*state, &x, &format, &values, &expected.counts));
        assert_ok(*state, qg_measure(*state, &values, &x, NULL, &expected.error));
        assert_memory_equal(&report.error, &expected.error, sizeof report.error);
        assert_memory_equal(&report.counts, &expected.counts, sizeof report.counts);
        qg_tensor_free(&values);
        qg_tensor_free(&x);
    }
}

static void nvfp4_products_have_their_known_errors(void **state)
{
    const struct {
        qg_distribution distribution;
        size_t m, n, k;
        double unscaled, scaled, share, gap;
    } rows[] = {{QG_NORMAL, 128, 256, 128, 1.204, 1.205, 0.02, 0.0193},
                {QG_UNIFORM, 128, 256, 128, 0.434, 0.437, 0.02, 0.0068},
                {QG_NORMAL, 256, 1024, 512, 2.421, 2.422, 0.01, 0.0409},
                {QG_UNIFORM, 256, 1024, 512, 0.867, 0.873, 0.01, 0.0136}};
    for (size_t i = 0; i < QG_LENGTH(rows); i++) {
        product_case product = drawn_case(*state, rows[i].distribution, rows[i].m, rows[i].n, rows[i].k);
        const qg_metrics *metrics = compare(*state, &product, options_for(*state, "nvfp4:global=1"));
        assert_near(metrics[QG_REAL_VS_REFERENCE].mean_abs, rows[i].unscaled, rows[i].share);
        assert_true(metrics[QG_REAL_VS_FAKE_UNROUNDED].max_abs == 0 &&
                    metrics[QG_REAL_VS_FAKE].identical == 1);
        metrics = compare(*state, &product, options_for(*state, "nvfp4"));
        assert_near(metrics[QG_FAKE_VS_REFERENCE].mean_abs, rows[i].scaled, rows[i].share);
        assert_near(metrics[QG_REAL_VS_FAKE_UNROUNDED].mean_abs, rows[i].gap, 0.35);
        free_case(&product);
    }
}

static void hoppers_adder_has_its_known_errors(void **state)
{
    const qg_real_options adders[] = {{.accumulation = QG_ACCUMULATE_FAST},
                                      {.accumulation = QG_ACCUMULATE_PROMOTED}};
    const double expected[2][2] = {{5.5e-4, 1.3e-4}, {7.0e-2, 6.2e-4}};
    qg_format format = parsed_format(*state, "e4m3:scale=none");
    for (size_t i = 0; i < 2; i++) {
        product_case product = drawn_case(*state, i ? QG_HALFNORMAL : QG_NORMAL, 64, 96, i ? 4096 : 1024);
        qg_adder_report reports[2];
        const qg_metrics *chain = compare(*state, &product, qg_default_product_options(&format));
        assert_ok(*state,
                  qg_measure_adders(*state, &product.report.x, &product.report.w, adders, 2, reports));
        for (size_t mode = 0; mode < 2; mode++)
            assert_near(reports[mode].error.relative_norm, expected[i][mode], 0.1);
        assert_true(reports[1].error.mse == chain[QG_STEP_ADDER].mse);
        free_case(&product);
    }
}

static void a_chain_worked_by_hand(void **state)
{
    float x[] = {2.25f, 1}, w[] = {128.5f, 0x1p-3f + 0x1p-16f};
    product_case product = {.x = float_matrix(x, 1, 2), .w = float_matrix(w, 1, 2)};
    qg_product_options options = options_for(*state, "e2m1:scale=none");
    options.w_format = parsed_format(*state, "fp16");
    const qg_metrics *metrics = compare(*state, &product, options);
    /* X becomes (2, 1) and W (128.5, 0.125), which bf16 rounds to (128, 0.125). */
    const double reference = 289.25 + 0x1p-16;
    const double errors[QG_COMPARISONS] = {[QG_STEP_X_QUANTIZED] = -32.125,
                                           [QG_STEP_W_QUANTIZED] = -0x1p-16,
                                           [QG_STEP_OPERANDS_ROUNDED] = -1,
                                           [QG_STEP_FAKE_ROUNDED] = -0.125,
                                           [QG_STEP_ADDER] = 0,
                                           [QG_STEP_REAL_ROUNDED] = 0.875,
                                           [QG_REAL_VS_FAKE] = 2,
                                           [QG_REAL_VS_FAKE_UNROUNDED] = 1,
                                           [QG_REAL_VS_REFERENCE] = 258 - reference,
                                           [QG_FAKE_VS_REFERENCE] = 256 - reference};
    for (qg_comparison i = 0; i < QG_COMPARISONS; i++) {
        assert_true(qg_comparison_name(i) && qg_comparison_description(i));
        assert_within(metrics[i].mean_error, errors[i], 0);
        assert_near(metrics[i].max_rel, fabs(errors[i]) / reference, 1e-15);
    }
    assert_true(value_at(&product.report.fake, 0) == 256 && value_at(&product.report.real, 0) == 258);
    free_case(&product);
}

static void an_identity_adds_its_gain_to_fake_alone(void **state)
{
    product_case product = drawn_case(*state, QG_NORMAL, 128, 256, 128);
    for (size_t i = 0; i < 2; i++) {
        qg_product_options options = options_for(*state, i ? "nvfp4" : "nvfp4:global=1");
        double real_error = compare(*state, &product, options)[QG_REAL_VS_REFERENCE].mse;
        options.dequantize_by_identity = true;
        const qg_metrics *metrics = compare(*state, &product, options);
        assert_within(metrics[QG_STEP_OPERANDS_ROUNDED].gain, 1.03125 * 1.03125, 1e-3);
        assert_true(metrics[QG_REAL_VS_REFERENCE].mse == real_error);
    }
    free_case(&product);
}

static void note_progress(void *user, size_t done, size_t total)
{
    double *share = user;
    assert_true((double)done / (double)total >= *share);
    *share = (double)done / (double)total;
}

static void threads_and_a_reused_reference_change_nothing(void **state)
{
    qg_context *context = *state;
    const char *specs[] = {"mxfp4:round=stochastic", "e4m3:block=1x128", "nvfp4:rotate=16", "bf16"};
    product_case reused = drawn_case(context, QG_OUTLIERS, 150, 131, 208);
    reused.x.shape = (qg_shape){3, {3, 50, 208}};
    for (size_t i = 0; i < QG_LENGTH(specs); i++) {
        product_case fresh = drawn_case(context, QG_OUTLIERS, 150, 131, 208);
        double share = 0;
        assert_ok(context, qg_set_threads(context, 1));
        qg_set_progress(context, note_progress, &share);
        compare(context, &fresh, options_for(context, specs[i]));
        assert_true(share == 1);
        qg_set_progress(context, NULL, NULL);
        assert_ok(context, qg_set_threads(context, 3));
        assert_memory_equal(compare(context, &reused, options_for(context, specs[i])), fresh.report.metrics,
                            sizeof fresh.report.metrics);
        assert_string_equal(qg_describe_shape(&reused.report.real.shape).text, "3x50x131");
        assert_true(fresh.report.metrics[QG_REAL_VS_REFERENCE].sqnr_db > 10);
        free_case(&fresh);
    }
    free_case(&reused);
}

static void each_operand_rounds_with_its_own_stream(void **state)
{
    product_case product = {.x = drawn_tensor(*state, QG_NORMAL, 0, QG_F32, qg_matrix_shape(8, 64))};
    product.w = float_matrix(product.x.data, 8, 64);
    compare(*state, &product, options_for(*state, "e4m3:round=stochastic"));
    assert_memory_not_equal(product.report.x.codes, product.report.w.codes, 8 * 64);
    free_case(&product);
}

static void zeros_and_non_finite_inputs(void **state)
{
    product_case product = drawn_case(*state, QG_NORMAL, 8, 5, 64);
    set_value(&product.x, 0, NAN);
    set_value(&product.w, 64, INFINITY);
    const qg_metrics *metrics = compare(*state, &product, options_for(*state, "nvfp4"));
    assert_true(product.report.x_counts.non_finite == 1 && product.report.w_counts.non_finite == 1);
    for (size_t i = 0; i < QG_COMPARISONS; i++)
        assert_true(metrics[i].non_finite == 8 + 5 - 1 && metrics[i].sqnr_db > 10);
    free_case(&product);

    float zeros[64] = {0};
    for (size_t rows = 0; rows <= 2; rows += 2) {
        product = (product_case){.x = float_matrix(zeros, rows, 32), .w = float_matrix(zeros, 2, 32)};
        metrics = compare(*state, &product, options_for(*state, "nvfp4"));
        for (size_t i = 0; i < QG_COMPARISONS; i++)
            assert_true(metrics[i].count == 2 * rows && metrics[i].max_abs == 0);
        free_case(&product);
    }
}

static void impossible_jobs_are_refused_before_any_work(void **state)
{
    float value = 0;
    qg_tensor x = float_matrix(&value, 1 << 24, 1), w = float_matrix(&value, 1, 2), reference = {0};
    qg_product_options options = options_for(*state, "e4m3");
    qg_product_report report;
    assert_fails(*state, qg_compare_product(*state, &x, &x, &options, &reference, &report), QG_OUT_OF_MEMORY,
                 "GiB");
    assert_fails(*state, qg_compare_product(*state, &x, &w, &options, &reference, &report), QG_BAD_DATA,
                 "W is 1x2");
    qg_product_report_free(&report);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(formats_have_their_known_errors),
        CONTEXT_TEST(a_format_measures_as_its_fake_quantized_copy_does),
        CONTEXT_TEST(nvfp4_products_have_their_known_errors),
        CONTEXT_TEST(hoppers_adder_has_its_known_errors),
        CONTEXT_TEST(a_chain_worked_by_hand),
        CONTEXT_TEST(an_identity_adds_its_gain_to_fake_alone),
        CONTEXT_TEST(threads_and_a_reused_reference_change_nothing),
        CONTEXT_TEST(each_operand_rounds_with_its_own_stream),
        CONTEXT_TEST(zeros_and_non_finite_inputs),
        CONTEXT_TEST(impossible_jobs_are_refused_before_any_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
