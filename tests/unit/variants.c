/* The libraries' variants and four over six, against their formulas written out plainly. */
#include "tests/support/cast_oracle.h"
#include "tests/support/quantizing.h"

#include "quant/reciprocal.h"

#include <math.h>

/* A block that starts with `first` and `second`, in a tensor whose other block holds `other`. */
static qg_quantized two_blocks(qg_context *context, const char *spec, float first, float second, float other)
{
    float values[2][128] = {{first, second}, {other}};
    qg_tensor input = float_matrix(values[0], 2, 128);
    return quantized_as(context, spec, &input);
}

static void variants_disagree_where_their_sources_do(void **state)
{
    static const struct {
        const char *spec;
        float first, second, other;
        float scale, first_element, second_element;
    } cases[] = {
        {"nvfp4:global=1:like=flashinfer", 0, 0, 0, 0, 0, 0},
        {"nvfp4:global=1:like=torchao", 0, 0, 0, 0x1p-6f, 0, 0},
        {"nvfp4:global=1:like=modelopt", 0, -0.0f, 0, 1, 0, 0},
        {"nvfp4:global=1:like=compressed-tensors", 0, 0, 0, 0.125f, 0, 0},
        {"nvfp4:global=1:like=flashinfer", 0x1p-8f, 0, 0, 0, 6, 6},
        {"nvfp4:global=1:like=te", 0x1p-8f, 0, 0, 0, 6, 0},
        {"nvfp4:global=1:like=vllm", -0x1p-8f, 0, 0, 0, -0.0f, 0},
        {"nvfp4:global=1:like=modelopt", 0x1p-8f, 0, 0, 0x1p-9f, 2, 0},
        {"nvfp4:global=1:like=te", 5.625f, 4.6875f, 0, 0.9375f, 6, 6},
        {"nvfp4:global=1:like=modelopt", 5.625f, 4.6875f, 0, 0.9375f, 6, 4},
        {"nvfp4:like=te", 3, 1.75f, 0, 448, 6, 4},
        {"nvfp4:like=torchao", 3, 1.75f, 0, 448, 6, 3},
        {"nvfp4:like=te", 7, 0.875f, 0, 448, 6, 0.5f},
        {"nvfp4:like=torchao", 7, 0.875f, 0, 448, 6, 1},
        {"nvfp4:like=te", 2.25f, 0, 3, 352, 6, 0},
        {"nvfp4:like=te-2.8", 2.25f, 0, 3, 320, 6, 0},
        {"nvfp4:like=flashinfer", 6.25f, 0, 7, 416, 6, 0},
        {"nvfp4:like=te", 6.25f, 0, 7, 384, 6, 0},
        {"nvfp4:like=sage3", 12, 1, 0, 2, 6, 0.5f},
        {"nvfp4:global=1:scale=4over6", 6, 5, 0, 1.5f, 4, 3},
        {"nvfp4:global=1:scale=4over6", 6, 4, 0, 1, 6, 4},
        {"mxfp4:scale=floor", 7, 0, 0, 1, 6, 0},
        {"mxfp4:scale=even", 6.5f, 0, 0, 1, 6, 0},
        {"mxfp4:like=vllm", 7, 0, 0, 2, 4, 0},
        {"mxfp4:scale=rceil", 6, 0, 0, 1, 6, 0},
        {"mxfp4:like=flashinfer", 6.5f, 0, 0, 2, 3, 0},
        {"mxfp4:like=flashinfer", 0x1p-126f, 0, 0, 0x1p-127f, 0, 0},
        {"mxfp4:scale=ceil", 4, 0, 0, 1, 4, 0},
        {"mxfp4:scale=ceil", 5, 0, 0, 2, 2, 0},
        {"mxfp4:like=modelopt", 3.5f, 0, 0, 1, 3, -0.0f},
        {"mxfp4:like=deepgemm", 3.5f, -0.25f, 0, 1, 3, 0},
        {"mxfp8:like=te", 450, 0, 0, 2, 224, 0},
        {"mxint8", -1.999f, 0.5f, 0, 1, -127 / 64.0f, 0.5f},
        {"e4m3:like=deepseek", 13, 4.875f, 0, 13 / 448.0f, 448, 160},
        {"e4m3:like=deepgemm", 13, 4.875f, 0, 13 / 448.0f, 448, 176},
        {"e4m3:like=deepgemm", 19, 3.5625f, 0, 19 / 448.0f, 448, 88},
        {"e4m3:like=deepgemm", 0, 0, 0, 1e-4f / 448, 0, 0},
        {"e4m3:like=deepgemm:scale=rceil", 0, 0, 0, 0x1p-22f, 0, 0},
        {"e2m1:like=deepgemm", 6, 1.75f, 0, 1, 6, 1.5f},
        {"e4m3:like=te", 19, 3.5625f, 0, 1 / (448 / 19.0f), 448, 80},
        {"e4m3:like=te:block=1x128", 19, 1, 0, 0.0625f, 320, 16},
        {"int8:like=vllm", 127, 2.5f, 1000, 1, 127, 2},
        {"int8:like=vllm", 0, 0, 1000, 0, 0, 0},
        {"int8:decode=0.5", -100, 100, 0, 0.5f, -128, 127},
        {"int8:like=torchao", -127.5f, 127.5f, 0, 1, -128, 127},
    };
    for (size_t i = 0; i < QG_LENGTH(cases); i++) {
        qg_quantized got = two_blocks(*state, cases[i].spec, cases[i].first, cases[i].second, cases[i].other);
        const float found[] = {scale_at(&got, 0, 0), element_at(&got, 0, 0), element_at(&got, 0, 1)};
        const float expected[] = {cases[i].scale, cases[i].first_element, cases[i].second_element};
        assert_same_floats(cases[i].spec, found, expected, 3);
        qg_quantized_free(&got);
    }
}

static float cast_to(qg_context *context, const char *name, float value)
{
    qg_format format = format_of(context, "%s", name);
    return (float)oracle_cast(&format, value);
}

static float amax_of(const float *values, size_t count)
{
    float amax = 0;
    for (size_t i = 0; i < count; i++)
        amax = fmaxf(amax, fabsf(values[i]));
    return amax;
}

/* The variants that no installable library checks. */
static void nvfp4_variants_follow_their_formulas(void **state)
{
    static const char *const specs[] = {
        "nvfp4:like=te",          "nvfp4:like=te-2.8",         "nvfp4:like=te-fast",
        "nvfp4:like=fouroversix", "nvfp4:like=vllm-emulation", "nvfp4:like=vllm"};
    for (size_t trial = 0; trial < 16 * QG_LENGTH(specs); trial++) {
        size_t which = trial % QG_LENGTH(specs);
        qg_tensor drawn = drawn_tensor(*state, QG_NORMAL, trial, QG_BF16, qg_matrix_shape(64, 16)),
                  input = {0};
        assert_ok(*state, qg_tensor_convert(*state, &drawn, QG_F32, &input));
        qg_quantized got = quantized_as(*state, specs[which], &input);
        qg_format e2m1 = format_of(*state, "e2m1");
        float g = 2688 / amax_of(input.data, 1024), c6 = 1.0f / 6;
        for (size_t row = 0; row < 64; row++) {
            const float *x = (float *)input.data + 16 * row, a = amax_of(x, 16);
            const float ideals[] = {a * (g * c6), a / 6 * g,    a * (g * c6),
                                    a / 6 * g,    g * (a * c6), g * (a * qg_rcp_approx(6))};
            float s = cast_to(*state, "e4m3", ideals[which]), exact = 1 / (s * (1 / g));
            const float factors[] = {exact, exact, cast_to(*state, "bf16", g / s),
                                     exact, g / s, qg_rcp_approx(s * qg_rcp_approx(g))};
            assert_true(scale_at(&got, row, 0) == s);
            for (size_t i = 0; i < 16; i++)
                assert_int_equal(code_at(&got, row, i), oracle_encode(&e2m1, x[i] * factors[which]));
        }
        qg_quantized_free(&got);
        qg_tensor_free(&drawn);
        qg_tensor_free(&input);
    }
}

static double block_error(const qg_tensor *input, const qg_format *e2m1, size_t block, double step,
                          double power)
{
    double error = 0;
    for (size_t i = 16 * block; i < 16 * block + 16; i++)
        error += pow(fabs(oracle_cast(e2m1, value_at(input, i) / step) * step - value_at(input, i)), power);
    return error;
}

static void four_over_six_keeps_the_better_scale(void **state)
{
    static const struct {
        const char *spec;
        float range, power;
    } cases[] = {{"nvfp4:scale=4over6", 1536, 2},
                 {"nvfp4:scale=4over6:like=fouroversix", 1536, 2},
                 {"nvfp4:scale=4over6:like=te", 1536, 1},
                 {"nvfp4:scale=4over6:like=flashinfer", 2688, 1}};
    qg_tensor input = drawn_tensor(*state, QG_NORMAL, 0, QG_F32, qg_matrix_shape(256, 16));
    qg_format e2m1 = format_of(*state, "e2m1");
    for (size_t i = 0; i < QG_LENGTH(cases); i++) {
        qg_quantized got = quantized_as(*state, cases[i].spec, &input);
        assert_true(got.global_encode == cases[i].range / amax_of(input.data, 4096));
        for (size_t row = 0; row < 256; row++) {
            float ideal = amax_of((float *)input.data + 16 * row, 16) / 6 * got.global_encode;
            double six = cast_to(*state, "e4m3", ideal), four = cast_to(*state, "e4m3", 1.5f * ideal);
            bool four_wins = block_error(&input, &e2m1, row, four * got.global_decode, cases[i].power) <
                             block_error(&input, &e2m1, row, six * got.global_decode, cases[i].power);
            assert_within(scale_at(&got, row, 0), four_wins ? four : six, 0);
        }
        qg_quantized_free(&got);
    }
    qg_tensor_free(&input);
}

int main(void)
{
    const struct CMUnitTest tests[] = {CONTEXT_TEST(variants_disagree_where_their_sources_do),
                                       CONTEXT_TEST(nvfp4_variants_follow_their_formulas),
                                       CONTEXT_TEST(four_over_six_keeps_the_better_scale)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
