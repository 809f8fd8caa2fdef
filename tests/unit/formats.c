/* Specs, sizes, and the life of a qg_quantized. */
#include "tests/support/quantizing.h"

#include "core/bits.h"

#include <math.h>

static void specs_give_the_documented_formats(void **state)
{
    static const struct {
        const char *spec;
        float max;
        qg_scale_type scale_type;
        size_t block_rows, block_columns;
        double bits; /* for 256 x 256 */
    } cases[] = {
        {"bf16", 0x1.FEp127f, QG_SCALE_NONE, 0, 0, 16},
        {"fp16", 65504, QG_SCALE_NONE, 0, 0, 16},
        {"e4m3", 448, QG_SCALE_F32, 0, 0, 8 + 0x1p-11},
        {"e5m2:scale=none", 57344, QG_SCALE_NONE, 0, 0, 8},
        {"e3m2:block=row", 28, QG_SCALE_F32, 1, 0, 6.125},
        {"int4:block=2x64", 7, QG_SCALE_F32, 2, 64, 4.25},
        {"nvfp4", 6, QG_SCALE_UE4M3, 1, 16, 4.5 + 0x1p-11},
        {"mxfp6", 7.5f, QG_SCALE_E8M0, 1, 32, 6.25},
        {"mxint8", 127 / 64.0f, QG_SCALE_E8M0, 1, 32, 8.25},
        {"e3m4:scale=none", 15.5f, QG_SCALE_NONE, 0, 0, 8},
        {"e3m4:specials=none:scale=none", 31, QG_SCALE_NONE, 0, 0, 8},
        {"e4m3:like=deepgemm", 448, QG_SCALE_F32, 1, 128, 8.25},
        {"e4m3:like=deepgemm:scale=rceil:block=128x128", 448, QG_SCALE_E8M0, 128, 128, 8 + 0x1p-11},
    };
    qg_shape shape = qg_matrix_shape(256, 256);
    for (size_t i = 0; i < QG_LENGTH(cases); i++) {
        qg_format format = format_of(*state, "%s", cases[i].spec);
        assert_string_equal(format.spec, cases[i].spec);
        assert_true(format.element.max == cases[i].max && format.scale_type == cases[i].scale_type);
        assert_true(format.block_rows == cases[i].block_rows &&
                    format.block_columns == cases[i].block_columns);
        assert_within(qg_bits_per_element(&format, &shape), cases[i].bits, 0);
    }
}

static void senseless_specs_are_refused(void **state)
{
    static const char *const cases[][2] = {
        {"", "unknown format"},
        {"fp5", "unknown format 'fp5'"},
        {"e4m3x", "unknown format"},
        {"int9", "unknown format"},
        {"int9e4m3", "unknown format"},
        {"e0m3", "1 to 8 exponent bits"},
        {"e9m2", "1 to 8 exponent bits"},
        {"e4m99999999999999999999", "mantissa bits"},
        {"e4m3:size=1", "unknown key 'size'"},
        {"e4m3:block=128", "ROWSxCOLUMNS"},
        {"e4m3:block=0x16", "a block's rows"},
        {"e4m3:block=1x-4", "a block's columns"},
        {"e4m3:scale=up", "unknown scale 'up'"},
        {"e4m3:scale=4over6", "is for nvfp4"},
        {"e4m3:scale=none:block=row", "takes no block"},
        {"nvfp4:scale=floor", "use e2m1:scale=floor"},
        {"mxfp8:scale=none", "use e4m3:scale=none"},
        {"bf16:block=row", "takes no scale"},
        {"nvfp4:scale=4over6:block=1x32", "16 columns"},
        {"mxfp4:global=1", "global is for nvfp4"},
        {"e4m3:block=row:decode=2", "decode is for nvfp4"},
        {"nvfp4:global=0", "must be from"},
        {"nvfp4:global=-1", "must be from"},
        {"nvfp4:global=nan", "finite number"},
        {"nvfp4:global=1:decode=1", "not both"},
        {"nvfp4:round=up", "unknown round"},
        {"f32:round=zero", "only round=even"},
        {"int8:overflow=ieee", "always saturate"},
        {"nvfp4:rotate=24", "power of two"},
        {"nvfp4:like=cutlass", "choose from flashinfer, vllm"},
        {"int8:like=te", "it has nvfp4:like=te"},
        {"e4m3:scale=none:like=te", "has no variant"},
        {"mxfp8:like=te:scale=floor", "te has no scale=floor"},
        {"nvfp4:like=sage3:global=auto", "no global=auto"},
        {"nvfp4:specials=nan", "is for an eXmY"},
        {"e8m3:specials=none", "beyond float32"},
        {"e3m0:specials=ieee", "needs 2 exponent bits"},
    };
    qg_format format;
    for (size_t i = 0; i < QG_LENGTH(cases); i++)
        assert_fails(*state, qg_format_parse(*state, cases[i][0], &format), QG_BAD_ARGUMENT, cases[i][1]);
}

static void outputs_with_buffers_are_reused(void **state)
{
    qg_tensor input = awkward_tensor(*state, QG_F32, 4, 64);
    qg_quantized output = quantized_as(*state, "nvfp4", &input);
    void *codes = output.codes, *scales = output.scales;
    qg_format other = format_of(*state, "nvfp4:global=2"), wider = format_of(*state, "mxfp8");
    assert_ok(*state, qg_quantize(*state, &input, &other, &output));
    assert_true(output.codes == codes && output.scales == scales && output.global_decode == 0.5f);
    assert_string_equal(output.format.spec, other.spec);
    assert_fails(*state, qg_quantize(*state, &input, &wider, &output), QG_BAD_DATA, "the result is mxfp8");

    qg_tensor expected = faked_as(*state, "mxfp8", &input, NULL);
    assert_ok(*state, qg_fake_quantize(*state, &input, &wider, &input, NULL));
    assert_same_tensors(&input, &expected);
    expected.shape.sizes[0]--;
    assert_fails(*state, qg_dequantize(*state, &output, &expected), QG_BAD_DATA, "the output is 3x64");
    qg_quantized_free(&output);
    qg_tensor_free(&expected);
    qg_tensor_free(&input);
}

static void views_are_checked_and_unpacked(void **state)
{
    uint8_t codes[] = {0x21, 0x07, 0xF9, 0x0A}, scales[] = {0x38, 0x40}, unpacked[6];
    const uint8_t expected_codes[] = {1, 2, 7, 9, 15, 10};
    const float expected_values[] = {0.125f, 0.25f, 1.5f, -0.25f, -3, -0.5f}, expected_scales[] = {1, 2};
    qg_format format = format_of(*state, "nvfp4"), plain = format_of(*state, "mxfp4");
    qg_shape shape = qg_matrix_shape(2, 3);
    qg_quantized_parts parts = {QG_HOST_MEMORY, codes,         scales,
                                sizeof codes,   sizeof scales, .global_encode = 4};
    qg_quantized view, copy = {0};
    qg_tensor values = {0}, scale_values = {0};
    assert_ok(*state, qg_quantized_view(*state, &format, shape, &parts, &view));
    assert_ok(*state, qg_quantized_copy(*state, &view, QG_HOST_MEMORY, &copy));
    assert_ok(*state, qg_dequantize(*state, &copy, &values));
    assert_ok(*state, qg_unpack_codes(*state, &copy, unpacked));
    assert_ok(*state, qg_unpack_scales(*state, &copy, &scale_values));
    assert_same_floats("values", values.data, expected_values, 6);
    assert_same_floats("scales", scale_values.data, expected_scales, 2);
    assert_memory_equal(unpacked, expected_codes, 6);

    assert_fails(*state, qg_quantized_view(*state, &format, qg_matrix_shape(1, 8), &parts, &view),
                 QG_BAD_DATA, "1 of scales, not 4 and 2");
    assert_fails(*state, qg_quantized_view(*state, &plain, shape, &parts, &view), QG_BAD_DATA,
                 "no global scale");
    parts.global_encode = NAN;
    assert_fails(*state, qg_quantized_view(*state, &format, shape, &parts, &view), QG_BAD_DATA,
                 "positive and finite");
    view.block_columns = 2;
    assert_fails(*state, qg_dequantize(*state, &view, &values), QG_BAD_ARGUMENT, "layout");
    assert_fails(*state, qg_quantize(*state, &values, &(qg_format){0}, &copy), QG_BAD_ARGUMENT,
                 "qg_format_parse");
    qg_quantized_free(&copy);
    qg_tensor_free(&values);
    qg_tensor_free(&scale_values);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(specs_give_the_documented_formats), CONTEXT_TEST(senseless_specs_are_refused),
        CONTEXT_TEST(outputs_with_buffers_are_reused), CONTEXT_TEST(views_are_checked_and_unpacked)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
