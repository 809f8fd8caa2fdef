/* Faults that were reported against other quantizers, each with its right value. casts.c covers the whole
 * kind of each rounding fault, scale_layouts.c the padding, and tests/exhaustive the large indexes. */
#include "tests/support/cast_oracle.h"
#include "tests/support/quantizing.h"

#include "core/bits.h"

#include <math.h>

static void single_values_come_out_right(void **state)
{
    static const struct {
        const char *spec;
        double amax, value, expected;
    } cases[] = {
        {"nvfp4:global=1", 3 / 128.0, 1 / 256.0,
         1 / 256.0}, /* pytorch/pytorch#179111: a floor on the scale */
        {"nvfp4:global=1:like=torchao", 3 / 128.0, 1 / 256.0, 0},
        {"nvfp4:global=1", 6, 2.500004, 3},       /* compressed-tensors#824: through bf16 */
        {"e4m3:scale=none", 0, 1.0625001, 1.125}, /* triton#11753: through fp16 */
        {"e5m2:scale=none", 0, 1.125, 1},
        {"e4m3:scale=none", 0, -431.99999999999994, -416}, /* ml_dtypes#401: through float32 */
        {"e4m3", 448, -431.99999999999994, -416},
        {"mxfp8", 0, -431.99999999999994 / 1024, -416 / 1024.0},
        {"e4m3:scale=none", 0, 465, 448}, /* ml_dtypes#260: overflow */
        {"e4m3:scale=none:overflow=ieee", 0, 464, 448},
        {"e4m3:scale=none:overflow=ieee", 0, 465, NAN},
        {"e5m2:scale=none:overflow=ieee", 0, 61440, INFINITY},
        {"mxfp4", 3, -0.625, -0.5}, /* ROCm/aiter#974: ties away */
        {"mxfp4:round=away", 3, -0.625, -0.75},
        {"mxfp8", 0, 957, 896}, /* microxcaling#4: the floor rule clips */
        {"mxfp8:scale=rceil", 0, 957, 960},
        {"mxfp4", 7.9999995, 1, 1}, /* floor(log2()) just below a power of two */
        {"mxfp4", 7.9999995, 0.5, 0.5},
        {"e2m1", 5.625, 4.6875, 3.75}, /* triton#10661: an approximate division */
        {"nvfp4:global=1:like=modelopt", 5.625, 4.6875, 3.75},
    };
    for (size_t i = 0; i < QG_LENGTH(cases); i++) {
        double values[] = {cases[i].amax, cases[i].value};
        qg_tensor input = {.data = values, .type = QG_F64, .shape = {1, {2}}};
        qg_tensor got = faked_as(*state, cases[i].spec, &input, NULL);
        assert_same_floats(cases[i].spec, (float *)got.data + 1, &(float){(float)cases[i].expected}, 1);
        qg_tensor_free(&got);
    }
}

/* triton#10661: for every scale, each exact tie must stay one. */
static void division_keeps_exact_ties(void **state)
{
    float values[8] = {0};
    qg_format e4m3 = format_of(*state, "e4m3"), e2m1 = format_of(*state, "e2m1");
    qg_tensor input = float_matrix(values, 1, 8);
    for (uint32_t code = 1; code < 127; code++) {
        double scale = oracle_decode(&e4m3.element, code);
        for (uint32_t i = 0; i < 8; i++)
            values[i] =
                (float)(scale * (oracle_step(&e2m1.element, i) + oracle_step(&e2m1.element, i + (i < 7))) /
                        2);
        for (size_t way = 0; way < 2; way++) {
            qg_quantized got = quantized_as(*state, way ? "e2m1" : "nvfp4:global=1:like=modelopt", &input);
            for (uint32_t i = 0; i < 7; i++)
                assert_int_equal(code_at(&got, 0, i), i + i % 2);
            qg_quantized_free(&got);
        }
    }
}

/* NVIDIA/Model-Optimizer#1397: a zero block's scale became NaN. */
static void zero_blocks_have_finite_scales(void **state)
{
    float values[2][128] = {{0}};
    qg_tensor input = float_matrix(values[0], 2, 128);
    for (size_t i = 0; spec_to_test(i); i++) {
        qg_format format = format_of(*state, "%s", spec_to_test(i));
        for (int exponent = -40; exponent <= 40 && !format.rotation; exponent += 20) {
            values[1][0] = ldexpf(1, exponent);
            quantizer_results got = run_quantizer(*state, &format, &input, QG_HOST_MEMORY, QG_F32);
            assert_true(isfinite(scale_at(&got.quantized, 0, 0)) && value_at(&got.faked, 0) == 0);
            free_results(&got);
        }
    }
}

/* flashinfer#3932: subnormal scales were read 4.5 times too large. */
static void every_ue4m3_scale_decodes(void **state)
{
    qg_element e4m3 = format_of(*state, "e4m3").element;
    for (uint8_t code = 0; code < 128; code++) {
        float got;
        qg_decode_scales(QG_SCALE_UE4M3, &code, 1, &got);
        assert_same_floats("ue4m3", &got, &(float){(float)oracle_decode(&e4m3, code)}, 1);
        assert_true(code != 1 || got == 0.001953125f);
    }
}

/* flashinfer#3398: a global scale was read in the wrong type. Here it is a number, kept to the bit. */
static void given_scales_keep_their_bits(void **state)
{
    float one = 1;
    qg_tensor input = float_matrix(&one, 1, 1);
    qg_quantized encode = quantized_as(*state, "nvfp4:global=207.76811", &input);
    qg_quantized decode = quantized_as(*state, "nvfp4:decode=0x1.3b6db6p-8:like=torchao", &input);
    assert_true(encode.global_encode == 207.76811f && decode.global_decode == 0x1.3b6db6p-8f);
    qg_quantized_free(&encode);
    qg_quantized_free(&decode);
}

/* compressed-tensors#547: ragged blocks were refused, or their size guessed from the shapes. */
static void the_last_block_is_short(void **state)
{
    static const size_t lengths[] = {576, 1000};
    for (size_t i = 0; i < QG_LENGTH(lengths); i++) {
        size_t rows = lengths[i], columns = 130;
        qg_tensor input;
        assert_ok(*state, qg_tensor_create(*state, QG_F32, qg_matrix_shape(rows, columns), &input));
        for (size_t j = 0; j < rows * columns; j++)
            ((float *)input.data)[j] = (float)(448 << (j / columns / 128 + j % columns / 128));
        qg_quantized got = quantized_as(*state, "e4m3:block=128x128", &input);
        assert_true(got.scale_rows == (rows + 127) / 128 && got.scale_columns == 2);
        for (size_t row = 0; row < rows; row++)
            assert_true(scale_at(&got, row, 129) == (float)(2 << row / 128) &&
                        element_at(&got, row, 129) == 448);
        qg_quantized_free(&got);
        qg_tensor_free(&input);
    }
}

/* vllm#47515: two tensors were forced to share a global scale. Nothing carries over, even in a reused output.
 */
static void each_tensor_has_its_own_global_scale(void **state)
{
    float gate = 1, up = 2.14f;
    qg_tensor first = float_matrix(&gate, 1, 1), second = float_matrix(&up, 1, 1);
    qg_quantized got = quantized_as(*state, "nvfp4", &first);
    assert_true(got.global_encode == 2688);
    assert_ok(*state, qg_quantize(*state, &second, &got.format, &got));
    assert_true(got.global_encode == 2688 / up);
    qg_quantized_free(&got);
}

/* kekzl/imp#1544: silent clipping. */
static void clipped_and_lost_values_are_counted(void **state)
{
    static const struct {
        const char *spec;
        qg_quantize_counts counts;
    } cases[] = {{"nvfp4:global=1", {2, 2, 1}},
                 {"nvfp4", {0, 3, 1}},
                 {"e4m3:scale=none", {3, 1, 1}},
                 {"e4m3", {0, 1, 1}},
                 {"int8:scale=none", {3, 1, 1}},
                 {"mxfp8", {1, 1, 1}},
                 {"fp16", {0, 1, 1}},
                 {"f32", {0, 0, 1}}};
    float values[] = {3000, -4000, 2688, 1, 1e-9f, 0, -128, INFINITY};
    qg_tensor input = float_matrix(values, 1, QG_LENGTH(values));
    for (size_t i = 0; i < QG_LENGTH(cases); i++) {
        qg_quantize_counts got;
        qg_tensor faked = faked_as(*state, cases[i].spec, &input, &got);
        if (memcmp(&got, &cases[i].counts, sizeof got) != 0)
            fail_msg("%s: %zu saturated, %zu flushed, %zu not finite", cases[i].spec, got.saturated,
                     got.flushed, got.non_finite);
        qg_tensor_free(&faked);
    }
}

/* TransformerEngine#3281: stochastic rounding gave all zeros. Its error is at most one step, of 2 in 6. */
static void stochastic_rounding_follows_seed_and_stream(void **state)
{
    qg_tensor input = drawn_tensor(*state, QG_UNIFORM, 0, QG_BF16, qg_matrix_shape(16, 64));
    float got[4][1024];
    for (size_t i = 0; i < 4; i++) {
        qg_format format = format_of(*state, "nvfp4:round=stochastic");
        qg_tensor output = float_matrix(got[i], 16, 64);
        format.seed = i == 2;
        format.stream = i == 3;
        assert_ok(*state, qg_fake_quantize(*state, &input, &format, &output, NULL));
        size_t changed = 0;
        for (size_t j = 0; j < 1024; j++) {
            assert_within(got[i][j], value_at(&input, j), 1 / 3.0);
            changed += got[i][j] != got[0][j];
        }
        assert_true((changed == 0) == (i < 2));
    }
    qg_tensor_free(&input);
}

/* What a training script expects of NVFP4 fake quantization. The error is at most half of e2m1's widest step,
 * a sixth of the largest value, plus the rounding of a 16-bit output. A second pass changes nothing. */
static void fake_quantization_keeps_shape_type_and_values(void **state)
{
    static const struct {
        qg_shape shape;
        qg_type type;
        double size;
    } cases[] = {{{2, {128, 64}}, QG_BF16, 1},        {{3, {2, 8, 128}}, QG_BF16, 1},
                 {{4, {1, 8, 256, 128}}, QG_BF16, 1}, {{2, {128, 64}}, QG_BF16, 0.01},
                 {{2, {128, 64}}, QG_BF16, 10},       {{2, {128, 64}}, QG_BF16, 0},
                 {{2, {128, 64}}, QG_FP16, 1}};
    qg_format format = format_of(*state, "nvfp4");
    for (size_t i = 0; i < QG_LENGTH(cases); i++) {
        qg_tensor input = drawn_tensor(*state, QG_NORMAL, i, cases[i].type, cases[i].shape);
        double amax = 0;
        for (size_t j = 0; j < qg_count(&input.shape); j++) {
            set_value(&input, j, value_at(&input, j) * cases[i].size);
            amax = fmax(amax, fabs(value_at(&input, j)));
        }
        quantizer_results once = run_quantizer(*state, &format, &input, QG_HOST_MEMORY, input.type);
        quantizer_results twice = run_quantizer(*state, &format, &once.faked, QG_HOST_MEMORY, input.type);
        assert_true(qg_same_shape(&once.quantized.shape, &input.shape));
        for (size_t j = 0; j < qg_count(&input.shape); j++)
            assert_within(value_at(&once.faked, j), value_at(&input, j),
                          fmin(amax * (1 / 6.0 + 0x1p-8), cases[i].size));
        assert_same_tensors(&twice.faked, &once.faked);
        free_results(&once);
        free_results(&twice);
        qg_tensor_free(&input);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {CONTEXT_TEST(single_values_come_out_right),
                                       CONTEXT_TEST(division_keeps_exact_ties),
                                       CONTEXT_TEST(zero_blocks_have_finite_scales),
                                       CONTEXT_TEST(every_ue4m3_scale_decodes),
                                       CONTEXT_TEST(given_scales_keep_their_bits),
                                       CONTEXT_TEST(the_last_block_is_short),
                                       CONTEXT_TEST(each_tensor_has_its_own_global_scale),
                                       CONTEXT_TEST(clipped_and_lost_values_are_counted),
                                       CONTEXT_TEST(stochastic_rounding_follows_seed_and_stream),
                                       CONTEXT_TEST(fake_quantization_keeps_shape_type_and_values)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
