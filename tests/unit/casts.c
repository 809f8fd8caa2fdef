/* Every cast against the oracle, on each code, each midpoint and their neighbours. */
#include "tests/support/cast_oracle.h"
#include "tests/support/quantizing.h"

#include "core/context.h"
#include "quant/reciprocal.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

static const char *const roundings[] = {"even", "away", "ties-zero", "zero"};

/* With float64 neighbours, a detour through float32 would turn them into ties. */
static double neighbour(qg_type type, double value, double toward)
{
    return type == QG_F64 ? nextafter(value, toward) : nextafterf((float)value, (float)toward);
}

/* Every `stride`-th code, counted down from the first one beyond the format. */
static qg_tensor edge_values(qg_context *context, const qg_element *element, qg_type type, uint32_t stride)
{
    const double extremes[] = {NAN, INFINITY, FLT_MAX, FLT_TRUE_MIN, 1e9, 1e-30, 1e300, 1e-300, 0};
    uint32_t top = oracle_top_code(element) + 1;
    size_t codes = top / stride + 1, next = 0;
    qg_tensor values;
    assert_ok(context,
              qg_tensor_create(context, type, qg_matrix_shape(2, 6 * codes + QG_LENGTH(extremes)), &values));
    for (uint32_t i = 0; i < 2 * codes; i++) {
        uint32_t code = top - i / 2 * stride;
        double point = (oracle_step(element, code) + oracle_step(element, code + i % 2)) / 2;
        set_value(&values, next++, neighbour(type, point, 0));
        set_value(&values, next++, point);
        set_value(&values, next++, neighbour(type, point, INFINITY));
    }
    for (size_t i = 0; i < QG_LENGTH(extremes); i++)
        set_value(&values, next++, extremes[i]);
    for (size_t i = 0; i < next; i++)
        set_value(&values, next + i, -value_at(&values, i));
    return values;
}

static void check_cast(qg_context *context, const qg_format *format, qg_type type, uint32_t stride)
{
    qg_tensor input = edge_values(context, &format->element, type, stride);
    quantizer_results got = run_quantizer(context, format, &input, QG_HOST_MEMORY, QG_F32);
    size_t columns = qg_columns(&input.shape);
    for (size_t i = 0; i < 2 * columns; i++) {
        uint32_t code = (uint32_t)code_at(&got.quantized, i / columns, i % columns);
        uint32_t expected = oracle_encode(format, value_at(&input, i));
        if (code != expected)
            fail_msg("%s of %s %a is %#x, expected %#x", format->spec, qg_type_name(type),
                     value_at(&input, i), code, expected);
        float value = (float)oracle_decode(&format->element, code);
        assert_same_floats(format->spec, (float *)got.faked.data + i, &value, 1);
    }
    free_results(&got);
    qg_tensor_free(&input);
}

static void check_every_rule(qg_context *context, const char *name, uint32_t stride)
{
    for (size_t i = 0; i < QG_LENGTH(roundings) * (name[0] == 'i' ? 1 : 2); i++) {
        qg_format format = format_of(context, "%s:scale=none:round=%s:overflow=%s", name, roundings[i % 4],
                                     i < 4 ? "saturate" : "ieee");
        check_cast(context, &format, QG_F32, stride);
        check_cast(context, &format, QG_F64, stride);
    }
}

static void small_formats_equal_the_oracle(void **state)
{
    static const char *const names[] = {"e4m3",
                                        "e5m2",
                                        "e3m2",
                                        "e2m3",
                                        "e2m1",
                                        "int8",
                                        "int4",
                                        "int2",
                                        "e3m4",
                                        "e1m2",
                                        "e1m0",
                                        "e3m0",
                                        "e7m0",
                                        "e8m0",
                                        "e8m1",
                                        "e6m3",
                                        "e4m3:specials=ieee",
                                        "e5m2:specials=none",
                                        "e2m1:specials=nan"};
    for (qg_isa isa = ((qg_context *)*state)->isa, lower = 0; lower <= isa; lower++) {
        ((qg_context *)*state)->isa = lower;
        for (size_t i = 0; i < QG_LENGTH(names); i++)
            check_every_rule(*state, names[i], 1);
    }
}

static void wide_formats_equal_the_oracle(void **state)
{
    static const char *const names[] = {"bf16", "fp16"};
    for (size_t i = 0; i < QG_LENGTH(names); i++) {
        qg_format format = format_of(*state, "%s", names[i]);
        check_cast(*state, &format, QG_F32, 1);
        check_every_rule(*state, names[i], 127);
    }
    check_every_rule(*state, "e8m10", 1021);
    check_every_rule(*state, "e7m21", 1048573);
    for (size_t i = 0; i < 2; i++) {
        qg_format format = format_of(*state, "f32:overflow=%s", i ? "ieee" : "saturate");
        check_cast(*state, &format, QG_F64, 1 << 22);
        check_cast(*state, &format, QG_F32, 4194301);
    }
}

static void every_code_decodes(void **state)
{
    static const char *const names[] = {"e4m3", "e5m2", "e3m2", "e2m3", "e2m1", "int8", "int4", "mxint8"};
    uint8_t bytes[256], packed[128];
    float got[256], expected[256];
    for (size_t i = 0; i < QG_LENGTH(names); i++) {
        qg_element element = format_of(*state, "%s", names[i]).element;
        for (uint32_t code = 0; code < 256; code++) {
            bytes[code] = (uint8_t)code;
            expected[code] = (float)oracle_decode(&element, code);
        }
        qg_pack_nibbles(bytes, 1, 256, packed);
        qg_decode_codes(&element, element.bits == 4 ? packed : bytes, 256, got);
        assert_same_floats(names[i], got, expected, 256);
        assert_true(element.max == oracle_step(&element, oracle_top_code(&element)));
    }
    for (int code = 0; code < 256; code++)
        expected[code] = code == 255 ? NAN : ldexpf(1, code - 127);
    qg_decode_scales(QG_SCALE_E8M0, bytes, 256, got);
    assert_same_floats("e8m0", got, expected, 256);
}

/* Each draw goes up with probability p, so five standard deviations of a binomial bound the share. */
static void stochastic_rounding_is_unbiased(void **state)
{
    enum { DRAWS = 1 << 16 };
    static const struct {
        const char *name;
        float value, low, high;
    } cases[] = {{"e2m1", 4.5f, 4, 6},           {"e2m1", -0.05f, 0, -0.5f},
                 {"e2m1", 0x1p-12f, 0, 0.5f},    {"e2m1", 3, 3, 4},
                 {"int8", -7.3f, -7, -8},        {"e4m3", 1.01f, 1, 1.125f},
                 {"bf16", 1.001f, 1, 1.0078125f}};
    float *values = malloc(DRAWS * sizeof *values);
    qg_tensor tensor = float_matrix(values, 1, DRAWS);
    for (size_t i = 0; i < QG_LENGTH(cases); i++) {
        for (size_t j = 0; j < DRAWS; j++)
            values[j] = cases[i].value;
        qg_format format = format_of(*state, "%s:scale=none:round=stochastic", cases[i].name);
        assert_ok(*state, qg_fake_quantize(*state, &tensor, &format, &tensor, NULL));
        double ups = 0, p = (cases[i].value - cases[i].low) / (cases[i].high - cases[i].low);
        for (size_t j = 0; j < DRAWS; j++) {
            assert_true(values[j] == cases[i].low || values[j] == cases[i].high);
            ups += values[j] == cases[i].high;
        }
        assert_within(ups / DRAWS, p, 5 * sqrt(p * (1 - p) / DRAWS));
    }
    free(values);
}

static void approximate_reciprocal_is_within_an_ulp(void **state)
{
    (void)state;
    for (int32_t bits = qg_bits(FLT_MIN); bits <= qg_bits(0x1p126f); bits += 9973)
        assert_in_range(qg_bits(qg_rcp_approx(qg_float(bits))) - qg_bits(1 / qg_float(bits)) + 1, 0, 2);
    const float inputs[] = {1, -0.25f, 0, -0.0f, 1e-40f, INFINITY, 0x1p126f, 0x1.1p126f, NAN};
    const float expected[] = {1, -4, INFINITY, -INFINITY, INFINITY, 0, FLT_MIN, 0, NAN};
    for (size_t i = 0; i < QG_LENGTH(inputs); i++)
        assert_same_floats("rcp", &(float){qg_rcp_approx(inputs[i])}, &expected[i], 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(small_formats_equal_the_oracle), CONTEXT_TEST(wide_formats_equal_the_oracle),
        CONTEXT_TEST(every_code_decodes), CONTEXT_TEST(stochastic_rounding_is_unbiased),
        cmocka_unit_test(approximate_reciprocal_is_within_an_ulp)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
