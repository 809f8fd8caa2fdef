#include "tests/support/files.h"

#include "core/context.h"
#include "core/half.h"
#include "core/spec.h"

#include <math.h>
#include <sys/stat.h>

static double value_of(uint32_t code, int mantissa_bits, int bias)
{
    int exponent = (int)(code >> mantissa_bits);
    uint32_t significand = (code & ((1u << mantissa_bits) - 1)) + (exponent ? 1u << mantissa_bits : 0);
    return ldexp(significand, (exponent ? exponent : 1) - bias - mantissa_bits);
}

/* Around each midpoint the neighbours are doubles that a detour through float32 would turn into ties. */
static void check_half_type(qg_context *context, qg_type type, int mantissa_bits, int bias, uint32_t infinity)
{
    for (uint32_t code = 0; code < infinity; code++) {
        double low = value_of(code, mantissa_bits, bias);
        double middle = (low + value_of(code + 1, mantissa_bits, bias)) / 2;
        double values[] = {low, -low, nextafter(middle, 0), middle, nextafter(middle, INFINITY)};
        uint32_t expected[] = {code, code | 0x8000, code, code + (code & 1), code + 1};
        uint16_t got[5];
        qg_tensor input = {.data = values, .type = QG_F64, .shape = {1, {5}}};
        qg_tensor output = {.data = got, .type = type, .shape = {1, {5}}};
        assert_ok(context, qg_tensor_convert(context, &input, type, &output));
        for (size_t i = 0; i < 5; i++)
            assert_int_equal(got[i], expected[i]);
        assert_ok(context, qg_tensor_convert(context, &output, QG_F64, &input));
        assert_true(values[0] == low && values[1] == -low);
    }
}

static void doubles_round_once_to_half_types(void **state)
{
    check_half_type(*state, QG_BF16, 7, 127, 0x7F80);
    check_half_type(*state, QG_FP16, 10, 15, 0x7C00);
    assert_true(isnan(qg_from_bf16(qg_to_bf16(qg_float(0x7F800001)))));
    assert_true(isnan(qg_from_fp16(qg_to_fp16(qg_float(-1)))));
    assert_true(qg_from_fp16(qg_to_fp16(-INFINITY)) == -INFINITY);
}

static void axes_are_exchanged(void **state)
{
    float values[2][35][3][4][5];
    float *flat = (float *)values;
    for (size_t i = 0; i < sizeof values / sizeof *flat; i++)
        flat[i] = (float)i;
    qg_tensor input = {.data = values, .shape = {5, {2, 35, 3, 4, 5}}}, output = {0};
    assert_ok(*state, qg_tensor_swap_axes(*state, &input, 3, 1, &output));
    assert_string_equal(qg_describe_shape(&output.shape).text, "2x4x3x35x5");
    const float *got = output.data;
    for (size_t i = 0; i < qg_count(&output.shape); i++)
        assert_true(got[i] == values[i / 2100][i / 5 % 35][i / 175 % 3][i / 525 % 4][i % 5]);
    qg_tensor_free(&output);
}

static void impossible_sizes_are_refused(void **state)
{
    qg_tensor tensor;
    assert_fails(*state, qg_tensor_create(*state, QG_F32, qg_matrix_shape(1 << 24, 1 << 24), &tensor),
                 QG_OUT_OF_MEMORY, "1.049e+06 GiB");
    assert_fails(*state, qg_tensor_create(*state, QG_F32, qg_matrix_shape(SIZE_MAX, 2), &tensor),
                 QG_OUT_OF_MEMORY, "too large");
}

static void specs_split_into_a_name_and_pairs(void **state)
{
    qg_spec spec;
    assert_ok(*state, qg_spec_split(*state, "chip", "h100:bits=16:promote=64", &spec));
    assert_string_equal(spec.name, "h100");
    assert_int_equal(spec.count, 2);
    assert_string_equal(spec.pairs[1].key, "promote");
    assert_string_equal(spec.pairs[1].value, "64");
    assert_fails(*state, qg_spec_split(*state, "chip", "h100:bits", &spec), QG_BAD_ARGUMENT, "KEY=VALUE");
    assert_fails(*state, qg_spec_split(*state, "chip", "a:b=1:b=2", &spec), QG_BAD_ARGUMENT, "'b' twice");
    size_t number;
    assert_fails(*state, qg_spec_integer(*state, "bits", "-1", 0, SIZE_MAX, &number), QG_BAD_ARGUMENT,
                 "'-1'");
}

static void the_tightest_cgroup_above_the_process_counts(void **state)
{
    (void)state;
    assert_true(qg_cgroup_room(".", "membership") == INFINITY);
    write_text("memory.max", "9000\n");
    assert_true(qg_cgroup_room(".", "membership") == 9000);
    assert_true(mkdir("job", 0700) == 0 && mkdir("job/step", 0700) == 0);
    write_text("job/memory.max", "5000\n");
    write_text("job/memory.stat", "anon_thp 7\nanon 1000\nfile 3500\n");
    write_text("job/step/memory.max", "max\n");
    write_text("membership", "1:cpu:/job\n0::/\n");
    assert_true(qg_cgroup_room(".", "membership") == 9000);
    write_text("membership", "0::/job/step\n");
    assert_true(qg_cgroup_room(".", "membership") == 4000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(doubles_round_once_to_half_types),
        CONTEXT_TEST(axes_are_exchanged),
        CONTEXT_TEST(impossible_sizes_are_refused),
        FOLDER_TEST(the_tightest_cgroup_above_the_process_counts),
        CONTEXT_TEST(specs_split_into_a_name_and_pairs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
