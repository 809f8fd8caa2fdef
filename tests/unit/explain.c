#include "tests/support/tensors.h"

#include "core/bits.h"

#include <math.h>

static void assert_says(const char *text, const char *words)
{
    if (!strstr(text, words))
        fail_msg("\"%s\" lacks \"%s\"", text, words);
}

static qg_quantized quantized_as(qg_context *context, const qg_tensor *input, const char *spec)
{
    qg_format format = parsed_format(context, spec);
    qg_quantized quantized = {0};
    assert_ok(context, qg_quantize(context, input, &format, &quantized));
    return quantized;
}

/* Frees `quantized`. */
static qg_explanation explain_values(qg_context *context, const qg_tensor *input, qg_quantized quantized)
{
    qg_tensor values = {0};
    qg_explanation found;
    assert_ok(context, qg_dequantize(context, &quantized, &values));
    assert_ok(context, qg_explain_quantizer(context, input, &values, NULL, 0, &found));
    qg_tensor_free(&values);
    qg_quantized_free(&quantized);
    return found;
}

static qg_explanation explain_bytes(qg_context *context, const qg_tensor *input, const uint8_t *bytes,
                                    qg_shape shape)
{
    qg_tensor output;
    qg_explanation found;
    assert_ok(context, qg_tensor_create(context, QG_F32, shape, &output));
    for (size_t i = 0; i < qg_count(&shape); i++)
        set_value(&output, i, bytes[i]);
    assert_ok(context, qg_explain_quantizer(context, input, &output, NULL, 0, &found));
    qg_tensor_free(&output);
    return found;
}

static void swap_nibbles(const qg_quantized *quantized)
{
    uint8_t *codes = quantized->codes;
    for (size_t i = 0; i < qg_rows(&quantized->shape) * quantized->row_bytes; i++)
        codes[i] = (uint8_t)(codes[i] / 16 + codes[i] % 16 * 16);
}

static void every_variant_is_found(void **state)
{
    qg_tensor input = drawn_tensor(*state, QG_STUDENT, 0, QG_BF16, qg_matrix_shape(5, 200));
    for (size_t i = 0; qg_format_variant(i); i++) {
        qg_explanation found =
            explain_values(*state, &input, quantized_as(*state, &input, qg_format_variant(i)->spec));
        if (found.verdict != QG_VERDICT_EXACT || found.best.mistake[0] || found.where[0])
            fail_msg("%s: %s", qg_format_variant(i)->spec, found.summary);
    }
    qg_tensor_free(&input);
}

static void a_variant_that_shows_only_outside_the_sample(void **state)
{
    qg_tensor input = drawn_tensor(*state, QG_NORMAL, 0, QG_BF16, qg_matrix_shape(100, 16));
    for (size_t i = 99 * 16; i < 100 * 16; i++)
        set_value(&input, i, i % 2 ? 3.0 / 128 : 1.0 / 256);
    qg_explanation found =
        explain_values(*state, &input, quantized_as(*state, &input, "nvfp4:global=1:like=torchao"));
    assert_says(found.summary, "Exact match: bf16 values with --format nvfp4:global=1:like=torchao.");
    qg_tensor_free(&input);
}

static void a_quantizers_mistakes_are_named(void **state)
{
    qg_tensor input = drawn_tensor(*state, QG_NORMAL, 0, QG_BF16, qg_matrix_shape(128, 128));
    qg_quantized quantized = quantized_as(*state, &input, "mxfp4:scale=rceil");
    swap_nibbles(&quantized);
    assert_says(explain_bytes(*state, &input, quantized.codes, qg_matrix_shape(128, 64)).summary,
                "Exact match: packed codes with --format mxfp4:scale=rceil, and a mistake: swapped nibbles");
    assert_says(explain_values(*state, &input, quantized).best.mistake, "swapped nibbles");

    quantized = quantized_as(*state, &input, "nvfp4");
    quantized.global_decode = quantized.global_encode;
    assert_says(explain_values(*state, &input, quantized).best.mistake, "inverted global scale");

    uint8_t swizzled[128 * 8];
    quantized = quantized_as(*state, &input, "nvfp4");
    qg_swizzle_scales(&(qg_scale_grid){QG_LAYOUT_128X4, 1, 128, 1, 8}, quantized.scales, swizzled);
    assert_says(explain_bytes(*state, &input, swizzled, (qg_shape){1, {sizeof swizzled}}).summary,
                "Exact match: scale bytes in the 128x4 layout with --format nvfp4");
    memcpy(quantized.scales, swizzled, sizeof swizzled);
    assert_says(explain_values(*state, &input, quantized).best.mistake, "written as 128x4, read as linear");
    qg_tensor_free(&input);
}

static void hints_reach_unusual_formats(void **state)
{
    qg_tensor input = drawn_tensor(*state, QG_NORMAL, 0, QG_F32, (qg_shape){3, {2, 50, 48}}), values = {0};
    for (size_t i = 0; i < 45 * 48; i++)
        set_value(&input, i, 0);
    qg_format format = parsed_format(*state, "e3m3:block=7x5:round=stochastic");
    format.seed = 3;
    qg_explanation found;
    assert_ok(*state, qg_fake_quantize(*state, &input, &format, &values, NULL));
    assert_ok(*state, qg_explain_quantizer(*state, &input, &values, NULL, 0, &found));
    assert_int_equal(found.verdict, QG_VERDICT_NONE);
    assert_ok(*state, qg_explain_quantizer(*state, &input, &values, &format, 1, &found));
    assert_int_equal(found.verdict, QG_VERDICT_EXACT);
    values.shape = qg_matrix_shape(7, 11);
    assert_fails(*state, qg_explain_quantizer(*state, &input, &values, NULL, 0, &found), QG_BAD_DATA, "7x11");
    free_tensors(&input, &values);
}

enum { M = 40, N = 70, K = 192 };

typedef struct {
    qg_context *context;
    qg_tensor x, w, reference;
    qg_product_report report;
} product_case;

static product_case computed_case(qg_context *context, const char *x_spec, const char *w_spec,
                                  qg_product_options options)
{
    product_case product = {context, .x = drawn_tensor(context, QG_NORMAL, 0, QG_BF16, qg_matrix_shape(M, K)),
                            .w = drawn_tensor(context, QG_NORMAL, 1, QG_BF16, qg_matrix_shape(N, K))};
    options.x_format = parsed_format(context, x_spec);
    options.w_format = parsed_format(context, w_spec);
    assert_ok(context, qg_compare_product(context, &product.x, &product.w, &options, &product.reference,
                                          &product.report));
    return product;
}

static qg_explanation explain(const product_case *product, const qg_tensor *output)
{
    qg_explanation found;
    assert_ok(product->context,
              qg_explain_product(product->context, &product->x, &product->w, output, NULL, 0, &found));
    for (size_t i = 1; i < found.count; i++)
        assert_true(found.ranking[i].identical <= found.ranking[i - 1].identical);
    return found;
}

static void free_case(product_case *product)
{
    qg_product_report_free(&product->report);
    free_tensors(&product->x, &product->w, &product->reference);
}

static void chips_modes_and_types_are_named(void **state)
{
    qg_product_options options = {
        .real.accumulation = QG_ACCUMULATE_FAST, .fake_type = QG_FP16, .out_type = QG_F32};
    assert_ok(*state, qg_chip_parse(*state, "ada", &options.real.chip));
    product_case product = computed_case(*state, "e5m2", "e4m3", options);
    assert_says(
        explain(&product, &product.report.real).summary,
        "Exact match: real with --x-format e5m2 --w-format e4m3 --chip ada --accumulate fast --out-type f32");
    assert_says(explain(&product, &product.report.fake).summary,
                "Exact match: fake with --x-format e5m2 --w-format e4m3 --fake-type fp16 --out-type f32");
    for (size_t i = 0; i < M * N; i++)
        set_value(&product.report.fake, i,
                  value_at(&product.report.fake, i) * (1 + 0x1p-22 * (double)(i % 3)));
    assert_says(explain(&product, &product.report.fake).summary, "Close match: fake with --x-format e5m2");
    free_case(&product);
}

static void a_products_mistakes_are_named(void **state)
{
    qg_product_options options = {.fake_type = QG_BF16, .out_type = QG_BF16, .dequantize_by_identity = true};
    product_case product = computed_case(*state, "nvfp4:global=1", "nvfp4:global=1", options);
    qg_explanation found = explain(&product, &product.report.fake);
    assert_int_equal(found.verdict, QG_VERDICT_EXACT);
    assert_says(found.best.mistake, "1.0635");

    qg_tensor *real = &product.report.real;
    for (size_t i = 0; i < M * N; i++)
        set_value(real, i, -0.3 * value_at(real, i));
    found = explain(&product, real);
    assert_int_equal(found.verdict, QG_VERDICT_GAIN);
    assert_says(found.best.settings, "--format nvfp4:global=1 ");
    assert_within(found.best.error.gain, -0.3, 1e-4);

    swap_nibbles(&product.report.w);
    assert_ok(*state, qg_real_product(*state, &product.report.x, &product.report.w, NULL, real, NULL));
    assert_says(explain(&product, real).best.mistake, "swapped nibbles");
    free_case(&product);
}

static void differences_are_located(void **state)
{
    product_case product = computed_case(*state, "mxfp8", "mxfp8", (qg_product_options){.out_type = QG_BF16});
    qg_tensor *real = &product.report.real, *fake = &product.report.fake;
    for (size_t i = 0; i < M * N; i++) {
        set_value(fake, i, i / N % 8 == 3 ? 0 : value_at(real, i));
        set_value(real, i, i % N >= 64 ? NAN : value_at(real, i));
    }
    qg_explanation found = explain(&product, real);
    assert_says(found.summary, "Close match: real with --format mxfp8 ");
    assert_says(found.where, "100% in columns 64 to 69 of 70");
    found = explain(&product, fake);
    assert_says(found.best.settings, "--format mxfp8 ");
    assert_says(found.where, "100% in rows 3 to 3 of every 8");
    assert_ok(*state, qg_real_product(*state, &product.report.x, &product.report.w, NULL, real, NULL));
    for (size_t i = 0; i < 16 * N; i++)
        set_value(real, i, (double)(i % 7) - 3.25);
    found = explain(&product, real);
    assert_says(found.summary, "Close match: real with --format mxfp8 ");
    assert_says(found.where, "100% in rows 0 to 15 of 40");
    free_case(&product);
}

static void an_unrelated_tensor_has_no_match(void **state)
{
    product_case product = computed_case(*state, "bf16", "bf16", (qg_product_options){0});
    qg_tensor other = drawn_tensor(*state, QG_NORMAL, 2, QG_BF16, qg_matrix_shape(M, N));
    qg_explanation found = explain(&product, &other);
    assert_says(found.summary, "No match");
    assert_string_equal(found.best.mistake, "");
    assert_says(found.where, "spread over every axis");
    assert_fails(*state, qg_explain_product(*state, &product.w, &product.x, &other, NULL, 0, &found),
                 QG_BAD_DATA, "the product is 70x40");
    assert_ok(*state, qg_explain_quantizer(*state, &product.reference, &other, NULL, 0, &found));
    assert_int_equal(found.verdict, QG_VERDICT_NONE);
    qg_tensor_free(&other);
    free_case(&product);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(every_variant_is_found),
        CONTEXT_TEST(a_variant_that_shows_only_outside_the_sample),
        CONTEXT_TEST(a_quantizers_mistakes_are_named),
        CONTEXT_TEST(hints_reach_unusual_formats),
        CONTEXT_TEST(chips_modes_and_types_are_named),
        CONTEXT_TEST(a_products_mistakes_are_named),
        CONTEXT_TEST(differences_are_located),
        CONTEXT_TEST(an_unrelated_tensor_has_no_match),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
