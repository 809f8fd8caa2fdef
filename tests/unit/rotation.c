/* The random Hadamard rotation, alone and under the quantizer. */
#include "tests/support/quantizing.h"

#include "core/context.h"
#include "quant/decoder.h"
#include "quant/rotation.h"

#include <float.h>
#include <stdlib.h>

static qg_quantized rotated(qg_context *context, const qg_tensor *input, size_t size, uint64_t seed,
                            uint64_t stream)
{
    qg_format format = format_of(context, "f32:rotate=%zu", size);
    format.seed = seed;
    format.stream = stream;
    qg_quantized quantized = {0};
    assert_ok(context, qg_quantize(context, input, &format, &quantized));
    return quantized;
}

static void rotation_is_signs_then_hadamard(void **state)
{
    float identity[64][64] = {{0}};
    for (size_t i = 0; i < 64; i++)
        identity[i][i] = 1;
    qg_tensor input = float_matrix(identity[0], 64, 64);
    qg_quantized got = rotated(*state, &input, 64, 1, 0), same = rotated(*state, &input, 64, 1, 9),
                 other = rotated(*state, &input, 64, 2, 0);
    for (size_t row = 0; row < 64; row++) {
        float weight = copysignf(0.125f, element_at(&got, row, 0));
        for (size_t column = 0; column < 64; column++)
            assert_true(element_at(&got, row, column) ==
                        (__builtin_parityll(row & column) ? -weight : weight));
    }
    assert_memory_equal(got.codes, same.codes, sizeof identity);
    assert_memory_not_equal(got.codes, other.codes, sizeof identity);
    qg_quantized_free(&got);
    qg_quantized_free(&same);
    qg_quantized_free(&other);
}

/* Each rotated value is off by at most 2^-24 of itself, and the rotation keeps lengths. */
static void rotation_turns_back(void **state)
{
    qg_tensor input = drawn_tensor(*state, QG_UNIFORM, 0, QG_F32, qg_matrix_shape(3, 8192)), back = {0};
    for (size_t size = 2; size <= 8192; size *= 2) {
        qg_quantized got = rotated(*state, &input, size, 0, 0);
        assert_ok(*state, qg_dequantize(*state, &got, &back));
        for (size_t i = 0; i < qg_count(&input.shape); i++)
            assert_within(value_at(&back, i), value_at(&input, i), 0x1p-24 * (sqrt((double)size) + 1));
        qg_quantized_free(&got);
    }
    qg_format format = format_of(*state, "nvfp4:rotate=16384");
    assert_fails(*state, qg_fake_quantize(*state, &input, &format, &back, NULL), QG_BAD_DATA,
                 "multiple of it, not 8192");
    qg_tensor_free(&input);
    qg_tensor_free(&back);
}

static void rotate_plainly(const qg_format *format, const qg_tensor *input, float *expected)
{
    qg_rotation rotation = qg_make_rotation(format);
    size_t count = qg_count(&input->shape);
    double *values = calloc(count, sizeof *values);
    assert_non_null(values);
    for (size_t i = 0; i < count; i++)
        values[i] = qg_rotation_input(value_at(input, i)) * qg_rotation_weight(&rotation, (uint32_t)i);
    for (size_t stride = 1; stride < rotation.size; stride *= 2) {
        for (size_t i = 0; i < count; i++) {
            if (!(i & stride))
                continue;
            double low = values[i - stride];
            values[i - stride] = low + values[i];
            values[i] = low - values[i];
        }
    }
    for (size_t i = 0; i < count; i++)
        expected[i] = qg_rotation_output(values[i]);
    free(values);
}

static void every_size_and_instruction_set_has_the_plain_bits(void **state)
{
    qg_context *context = *state;
    qg_isa best = context->isa;
    static float expected[7 * 3 * 8192];
    for (size_t power = 1; power <= 13; power++) {
        size_t size = (size_t)1 << power;
        qg_tensor input = awkward_tensor(context, (qg_type)(power % 4), 7, 3 * size);
        for (size_t i = 0; i < size && input.type != QG_FP16; i++) /* Their sums pass float32's range. */
            set_value(&input, i, input.type == QG_F64 ? DBL_MAX : 0x1.8p127);
        qg_format format = format_of(context, "f32:rotate=%zu", size);
        rotate_plainly(&format, &input, expected);
        for (qg_isa isa = 0; isa <= best; isa++) {
            context->isa = isa;
            qg_quantized got = rotated(context, &input, size, 0, 0);
            assert_same_floats(format.spec, got.codes, expected, qg_count(&input.shape));
            qg_quantized_free(&got);
        }
        qg_tensor_free(&input);
    }
}

static const char *const specs[] = {"nvfp4",
                                    "nvfp4:block=16x16:scale=4over6",
                                    "mxfp4:round=stochastic",
                                    "e4m3",
                                    "e5m2:block=row",
                                    "int4:block=1x7",
                                    "int8:block=2x1025"};
static const size_t sizes[][2] = {{2, 6}, {16, 48}, {64, 2112}, {1024, 3072}, {2048, 2048}}; /* group, row */

/* Groups are turned as runs are read, and a run may start or end inside one. */
static void quantizing_equals_rotating_first(void **state)
{
    for (size_t i = 0; i < QG_LENGTH(specs) * QG_LENGTH(sizes); i++) {
        const char *spec = specs[i / QG_LENGTH(sizes)];
        size_t size = sizes[i % QG_LENGTH(sizes)][0], columns = sizes[i % QG_LENGTH(sizes)][1];
        qg_format format = format_of(*state, "%s:rotate=%zu", spec, size),
                  plain = format_of(*state, "%s", spec);
        qg_tensor input = awkward_tensor(*state, QG_BF16, 35, columns);
        qg_quantized turned = rotated(*state, &input, size, 0, 0), got = {0}, expected = {0};
        qg_tensor floats = float_matrix(turned.codes, 35, columns), values = {0}, expected_values = {0};
        qg_quantize_counts counts, expected_counts;
        assert_ok(*state, qg_quantize_and_count(*state, &input, &format, &got, &counts));
        assert_ok(*state, qg_quantize_and_count(*state, &floats, &plain, &expected, &expected_counts));
        for (size_t j = 0; j < qg_count(&input.shape); j++)
            expected_counts.non_finite += !isfinite(value_at(&input, j));
        assert_memory_equal(&counts, &expected_counts, sizeof counts);
        got.format.rotation = 0;
        assert_ok(*state, qg_dequantize(*state, &got, &values));
        assert_ok(*state, qg_dequantize(*state, &expected, &expected_values));
        assert_same_floats(format.spec, values.data, expected_values.data, qg_count(&input.shape));
        qg_quantized_free(&turned);
        qg_quantized_free(&got);
        qg_quantized_free(&expected);
        qg_tensor_free(&input);
        qg_tensor_free(&values);
        qg_tensor_free(&expected_values);
    }
}

static void any_range_decodes_as_the_whole_tensor_does(void **state)
{
    enum { ROWS = 2, COLUMNS = 3072, COUNT = ROWS * COLUMNS };
    static const size_t ranges[][2] = {{0, COUNT}, {5, 1}, {1000, 100}, {3, 4000}, {COUNT - 1025, 1025}};
    static double part[COUNT];
    qg_tensor input = awkward_tensor(*state, QG_F32, ROWS, COLUMNS);
    for (size_t power = 1; power <= 10; power++) {
        qg_format format = format_of(*state, "nvfp4:like=torchao:rotate=%d", 1 << power);
        qg_quantized quantized = quantized_as(*state, format.spec, &input);
        qg_tensor whole = {0};
        assert_ok(*state, qg_tensor_create(*state, (qg_type)(power % 4), input.shape, &whole));
        assert_ok(*state, qg_dequantize(*state, &quantized, &whole));
        qg_decoder decoder = qg_make_decoder(*state, &quantized, whole.type);
        size_t size = qg_type_size(whole.type);
        for (size_t i = 0; i < QG_LENGTH(ranges); i++) {
            qg_read_decoded(&decoder, ranges[i][0], ranges[i][1], part);
            assert_memory_equal(part, (char *)whole.data + ranges[i][0] * size, ranges[i][1] * size);
        }
        qg_quantized_free(&quantized);
        qg_tensor_free(&whole);
    }
    qg_tensor_free(&input);
}

int main(void)
{
    const struct CMUnitTest tests[] = {CONTEXT_TEST(rotation_is_signs_then_hadamard),
                                       CONTEXT_TEST(rotation_turns_back),
                                       CONTEXT_TEST(every_size_and_instruction_set_has_the_plain_bits),
                                       CONTEXT_TEST(quantizing_equals_rotating_first),
                                       CONTEXT_TEST(any_range_decodes_as_the_whole_tensor_does)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
