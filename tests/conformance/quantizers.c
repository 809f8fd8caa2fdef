/* The quantizer against torchao's outputs, and against an H100's approximate reciprocal. */
#include "tests/support/recordings.h"

#include "quant/reciprocal.h"

#include <stdio.h>
#include <stdlib.h>

static void check_torchao(qg_context *context, hid_t file, const char *dataset, const char *spec)
{
    qg_tensor x = read_tensor(file, "x"), expected = read_tensor(file, dataset), got = {0};
    qg_format format;
    assert_ok(context, qg_format_parse(context, spec, &format));
    assert_ok(context, qg_fake_quantize(context, &x, &format, &got, NULL));
    assert_same_floats(spec, got.data, expected.data, qg_count(&x.shape));
    qg_tensor_free(&x);
    qg_tensor_free(&expected);
    qg_tensor_free(&got);
}

static void equals_torchao(void **state)
{
    static const char *const names[] = {"mxfp4", "mxfp8"}, *const rules[] = {"floor", "rceil", "ceil",
                                                                             "even"};
    hid_t file = open_recording("quantizers_torchao.h5");
    for (size_t i = 0; i < QG_LENGTH(names) * QG_LENGTH(rules); i++) {
        char dataset[32], spec[64];
        snprintf(dataset, sizeof dataset, "%s_%s", names[i % 2], rules[i / 2]);
        snprintf(spec, sizeof spec, "%s:scale=%s", names[i % 2], rules[i / 2]);
        check_torchao(*state, file, dataset, spec);
        snprintf(spec, sizeof spec, "%s:scale=%s:like=torchao", names[i % 2], rules[i / 2]);
        check_torchao(*state, file, dataset, spec);
    }
    check_torchao(*state, file, "nvfp4_global_1", "nvfp4:global=1:like=torchao");
    check_torchao(*state, file, "nvfp4_global_auto", "nvfp4:like=torchao");
    H5Fclose(file);
}

static void reciprocal_equals_the_h100_on_every_mantissa(void **state)
{
    (void)state;
    hid_t file = open_recording("nvfp4_h100.h5");
    qg_shape shape;
    int8_t *ulps = read_dataset(file, "rcp_ulps", H5T_NATIVE_INT8, &shape);
    assert_int_equal(qg_count(&shape), 1 << 23);
    size_t wrong = 0;
    for (int32_t mantissa = 0; mantissa < 1 << 23; mantissa++) {
        float x = qg_float(qg_bits(1.0f) | mantissa), far = x * -512;
        wrong += qg_bits(qg_rcp_approx(x)) != qg_bits(1 / x) + ulps[mantissa];
        wrong += qg_bits(qg_rcp_approx(far)) != qg_bits(1 / far) + ulps[mantissa];
    }
    assert_int_equal(wrong, 0);
    free(ulps);
    H5Fclose(file);
}

static void check_flashinfer_case(void *user, hid_t group, const char *name)
{
    static const char *const libraries[] = {"flashinfer", "vllm"};
    qg_context *context = user;
    qg_tensor x = read_tensor(group, "x"), elements = read_tensor(group, "elements"),
              scales = read_tensor(group, "scales");
    size_t count = qg_count(&x.shape);
    float *got = malloc(count * sizeof *got);
    for (size_t i = 0; i < QG_LENGTH(libraries); i++) {
        char spec[64];
        snprintf(spec, sizeof spec, "nvfp4:like=%s:global=%a", libraries[i],
                 read_number_attribute(group, "global_scale"));
        qg_format format;
        qg_quantized quantized = {0};
        assert_ok(context, qg_format_parse(context, spec, &format));
        assert_ok(context, qg_quantize(context, &x, &format, &quantized));
        qg_decode_codes(&format.element, quantized.codes, count, got);
        assert_same_floats(name, got, elements.data, count);
        qg_decode_scales(format.scale_type, quantized.scales, count / 16, got);
        assert_same_floats(name, got, scales.data, count / 16);
        qg_quantized_free(&quantized);
    }
    free(got);
    qg_tensor_free(&x);
    qg_tensor_free(&elements);
    qg_tensor_free(&scales);
}

static void equals_flashinfers_order_on_the_h100(void **state)
{
    hid_t file = open_recording("nvfp4_h100.h5");
    assert_true(for_each_group(file, check_flashinfer_case, *state) > 0);
    H5Fclose(file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {CONTEXT_TEST(equals_torchao),
                                       cmocka_unit_test(reciprocal_equals_the_h100_on_every_mantissa),
                                       CONTEXT_TEST(equals_flashinfers_order_on_the_h100)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
