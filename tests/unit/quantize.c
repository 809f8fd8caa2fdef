/* Blocks, scales, output types, threads and extreme inputs, over every format. */
#include "tests/support/cast_oracle.h"
#include "tests/support/quantizing.h"

#include "core/context.h"

#include <float.h>
#include <math.h>

static const size_t shapes[][2] = {{1, 1}, {37, 35}, {5, 256}, {3, 2115}, {150, 3}};

static bool fits(const qg_format *format, size_t columns)
{
    return !format->rotation || columns % format->rotation == 0;
}

static double block_amax(const qg_tensor *input, const qg_quantized *layout, size_t row, size_t column)
{
    size_t rows = qg_rows(&input->shape), columns = qg_columns(&input->shape);
    double amax = 0;
    for (size_t r = row; r < qg_min_size(rows, row + layout->block_rows); r++)
        for (size_t c = column; c < qg_min_size(columns, column + layout->block_columns); c++)
            if (isfinite(value_at(input, r * columns + c)))
                amax = fmax(amax, fabs(value_at(input, r * columns + c)));
    return amax;
}

static float plain_scale(qg_context *context, const qg_quantized *layout, float amax)
{
    const qg_format *format = &layout->format;
    float max = format->element.max;
    if (format->scale_type == QG_SCALE_F32)
        return amax == 0 ? 1 : amax / max;
    if (format->scale_type == QG_SCALE_UE4M3) {
        qg_format e4m3 = format_of(context, "e4m3");
        return (float)oracle_cast(&e4m3, amax * (layout->global_encode * (1.0f / 6)));
    }
    if (amax == 0)
        return 0x1p-127f;
    float mantissa = scalbnf(amax, -ilogbf(amax));
    bool up =
        (format->scale_rule == QG_RULE_CEIL && mantissa > 1) ||
        (format->scale_rule == QG_RULE_RCEIL && mantissa > scalbnf(max, -ilogbf(max))) ||
        (format->scale_rule == QG_RULE_EVEN && mantissa >= 2 - scalbnf(0.5f, -format->element.mantissa_bits));
    return scalbnf(1, ilogbf(amax) + up - ilogbf(max));
}

static void check_against_plain_formulas(qg_context *context, const qg_tensor *input, const qg_quantized *got)
{
    const qg_format *format = &got->format;
    size_t columns = qg_columns(&input->shape);
    for (size_t i = 0; i < qg_count(&input->shape); i++) {
        size_t row = i / columns, column = i % columns;
        float scale = scale_at(got, row, column), x = (float)value_at(input, i);
        if (row % got->block_rows == 0 && column % got->block_columns == 0)
            assert_same_floats(
                format->spec, &scale,
                &(float){plain_scale(context, got, (float)block_amax(input, got, row, column))}, 1);
        float scaled = format->scale_type == QG_SCALE_UE4M3
                           ? x * fminf(1 / (scale * got->global_decode), FLT_MAX)
                           : x / scale;
        float expected = (float)oracle_cast(format, scaled);
        expected = expected < -format->element.max ? -format->element.max : expected;
        assert_same_floats(format->spec, &(float){element_at(got, row, column)}, &expected, 1);
    }
}

static void blocks_of_any_shape_follow_the_formulas(void **state)
{
    static const char *const names[] = {
        "e4m3",           "int4", "nvfp4", "mxfp4", "mxint8", "mxfp6:scale=even", "mxfp8:scale=rceil",
        "e5m2:scale=ceil"};
    static const char *const blocks[] = {"tensor", "row", "1x16", "1x32",  "1x48", "1x128", "1x256",
                                         "1x7",    "1x8", "1x15", "16x16", "4x1",  "2x1025"};
    for (size_t shape = 0; shape < QG_LENGTH(shapes); shape++) {
        qg_tensor input = awkward_tensor(*state, QG_BF16, shapes[shape][0], shapes[shape][1]);
        for (size_t i = 0; i < QG_LENGTH(names) * QG_LENGTH(blocks); i++) {
            qg_format format =
                format_of(*state, "%s:block=%s", names[i / QG_LENGTH(blocks)], blocks[i % QG_LENGTH(blocks)]);
            qg_quantized got = quantized_as(*state, format.spec, &input);
            check_against_plain_formulas(*state, &input, &got);
            qg_quantized_free(&got);
        }
        qg_tensor_free(&input);
    }
}

static void compare_settings(qg_context *context, const qg_tensor *input, qg_type type)
{
    qg_isa best = context->isa;
    for (size_t i = 0; spec_to_test(i); i++) {
        qg_format format = format_of(context, "%s", spec_to_test(i));
        if (!fits(&format, qg_columns(&input->shape)))
            continue;
        context->threads = 1;
        quantizer_results expected = run_quantizer(context, &format, input, QG_HOST_MEMORY, type);
        for (qg_isa isa = qg_count(&input->shape) > 1 << 15 ? best : 0; isa <= best; isa++) {
            context->isa = isa;
            context->threads = 3;
            quantizer_results got = run_quantizer(context, &format, input, QG_HOST_MEMORY, type);
            assert_same_results(&got, &expected);
            free_results(&got);
        }
        free_results(&expected);
    }
}

static void bits_depend_on_neither_threads_nor_instruction_set(void **state)
{
    for (size_t i = 0; i <= QG_LENGTH(shapes); i++) {
        qg_tensor input = i < QG_LENGTH(shapes)
                              ? awkward_tensor(*state, (qg_type)(i % 4), shapes[i][0], shapes[i][1])
                              : awkward_tensor(*state, QG_F32, 25, 4096);
        compare_settings(*state, &input, (qg_type)((i + 2) % 4));
        qg_tensor_free(&input);
    }
}

static void stochastic_rounding_depends_on_the_index_alone(void **state)
{
    enum { COUNT = 3 * 7 * 35 * 45 };
    static const size_t widths[] = {3, 7, 35, 315};
    qg_tensor input = drawn_tensor(*state, QG_NORMAL, 0, QG_F32, qg_matrix_shape(1, COUNT));
    qg_tensor expected = faked_as(*state, "e2m1:round=stochastic", &input, NULL);
    for (size_t i = 0; i < QG_LENGTH(widths); i++) {
        input.shape = qg_matrix_shape(COUNT / widths[i], widths[i]);
        qg_tensor got = faked_as(*state, "e2m1:round=stochastic", &input, NULL);
        assert_same_floats("values", got.data, expected.data, COUNT);
        qg_tensor_free(&got);
    }
    qg_tensor_free(&input);
    qg_tensor_free(&expected);
}

/* Short rows are padded and joined, which must not show. A single row is never treated so. */
static void short_rows_equal_single_rows(void **state)
{
    static const char *const specs[] = {"nvfp4:global=8:like=flashinfer", "nvfp4:global=8:scale=4over6",
                                        "mxfp4:like=modelopt", "e2m1:decode=0.25", "fp16:block=1x4"};
    static const size_t widths[] = {1, 3, 7, 13, 35, 72};
    for (size_t i = 0; i < QG_LENGTH(specs) * QG_LENGTH(widths); i++) {
        size_t columns = widths[i % QG_LENGTH(widths)], rows = 33000 / columns + 1;
        qg_format format = format_of(*state, "%s", specs[i / QG_LENGTH(widths)]);
        qg_tensor input = awkward_tensor(*state, QG_F32, rows, columns);
        quantizer_results all = run_quantizer(*state, &format, &input, QG_HOST_MEMORY, QG_F32);
        for (size_t row = 0; row < rows; row += 1 + rows / 100) {
            qg_tensor one = float_matrix((float *)input.data + row * columns, 1, columns);
            quantizer_results alone = run_quantizer(*state, &format, &one, QG_HOST_MEMORY, QG_F32);
            assert_memory_equal((char *)all.quantized.codes + row * all.quantized.row_bytes,
                                alone.quantized.codes, all.quantized.row_bytes);
            assert_same_floats(format.spec, (float *)all.faked.data + row * columns, alone.faked.data,
                               columns);
            free_results(&alone);
        }
        free_results(&all);
        qg_tensor_free(&input);
    }
}

static void the_type_that_holds_the_values_does_not_matter(void **state)
{
    qg_tensor narrow = awkward_tensor(*state, QG_BF16, 10, 128);
    for (size_t i = 0; spec_to_test(i); i++) {
        qg_format format = format_of(*state, "%s", spec_to_test(i));
        for (qg_type type = QG_F32; type <= QG_F64 && fits(&format, 128); type++) {
            qg_tensor wide = {0};
            assert_ok(*state, qg_tensor_convert(*state, &narrow, type, &wide));
            quantizer_results expected = run_quantizer(*state, &format, &narrow, QG_HOST_MEMORY, QG_F32);
            quantizer_results got = run_quantizer(*state, &format, &wide, QG_HOST_MEMORY, QG_F32);
            assert_same_results(&got, &expected);
            free_results(&got);
            free_results(&expected);
            qg_tensor_free(&wide);
        }
    }
    qg_tensor_free(&narrow);
}

static void check_rounded_once(qg_context *context, const qg_quantized *quantized)
{
    qg_tensor exact;
    assert_ok(context, qg_tensor_create(context, QG_F64, quantized->shape, &exact));
    assert_ok(context, qg_dequantize(context, quantized, &exact));
    for (size_t i = 0; i < qg_count(&exact.shape); i++)
        assert_true(value_at(&exact, i) == (double)element_at(quantized, 0, i) * scale_at(quantized, 0, i) *
                                               quantized->global_decode);
    for (qg_type type = QG_F32; type <= QG_FP16; type++) {
        qg_tensor got, expected = {0};
        assert_ok(context, qg_tensor_create(context, type, exact.shape, &got));
        assert_ok(context, qg_dequantize(context, quantized, &got));
        assert_ok(context, qg_tensor_convert(context, &exact, type, &expected));
        assert_same_tensors(&got, &expected);
        qg_tensor_free(&got);
        qg_tensor_free(&expected);
    }
    qg_tensor_free(&exact);
}

/* Each decode scale puts element 3 within an ulp of a bf16 or fp16 midpoint, where rounding twice goes wrong.
 */
static void dequantizing_rounds_once(void **state)
{
    static const float sizes[] = {1, 0x1p-20f, 0x1p-120f, 0x1p100f};
    uint8_t codes[32], block_scales[] = {0x38, 0x38, 0x01, 0x7E};
    for (size_t i = 0; i < sizeof codes; i++)
        codes[i] = (uint8_t)(i * 0x22 + 0x10);
    qg_format nvfp4 = format_of(*state, "nvfp4"), e2m1 = format_of(*state, "e2m1");
    for (size_t i = 0; i < 256; i++) {
        size_t halfway = 2 * (i / 8) + 1;
        float scale = (1 + (float)halfway * (i & 4 ? 0x1p-8f : 0x1p-11f)) / 3 * sizes[i % 4];
        qg_quantized view;
        qg_quantized_parts global = {QG_HOST_MEMORY, codes, block_scales, 32, 4, 0, scale};
        qg_quantized_parts plain = {QG_HOST_MEMORY, codes, &scale, 32, 4, 0, 0};
        assert_ok(*state, qg_quantized_view(*state, &nvfp4, qg_matrix_shape(1, 64), &global, &view));
        check_rounded_once(*state, &view);
        assert_ok(*state, qg_quantized_view(*state, &e2m1, qg_matrix_shape(1, 64), &plain, &view));
        check_rounded_once(*state, &view);
    }
}

static void check_extreme(qg_context *context, const qg_format *format, float size)
{
    float values[256];
    for (size_t i = 0; i < 256; i++)
        values[i] = i % 5 == 0 || i >= 192 ? 0 : size / (float)(i % 5) * (i % 2 ? 1.0f : -1.0f);
    qg_tensor input = float_matrix(values, 2, 128);
    quantizer_results got = run_quantizer(context, format, &input, QG_HOST_MEMORY, QG_F64);
    assert_true(isfinite(got.quantized.global_encode) && isfinite(got.quantized.global_decode));
    for (size_t i = 0; i < 256; i++) {
        double value = value_at(&got.faked, i);
        bool may_overflow = format->overflow == QG_OVERFLOW_IEEE && size > 1;
        /* FlashInfer's multiplier becomes Inf where s / G is subnormal, which turns zeros into sixes. */
        bool keeps_zeros = !format->rotation && !strstr(format->spec, "nvfp4:like=flashinfer");
        if (!isfinite(scale_at(&got.quantized, i / 128, i % 128)) || (!isfinite(value) && !may_overflow) ||
            (value != 0 && (size == 0 || (values[i] == 0 && keeps_zeros))))
            fail_msg("%s turns %a into %a", format->spec, values[i], value);
    }
    free_results(&got);
}

static void zero_tiny_and_huge_inputs_stay_finite(void **state)
{
    static const float sizes[] = {0, FLT_TRUE_MIN, 1e-42f, FLT_MIN, 1e-36f, 1e-34f, 1e-20f, 1e30f, FLT_MAX};
    for (size_t i = 0; spec_to_test(i); i++) {
        qg_format format = format_of(*state, "%s", spec_to_test(i));
        for (size_t j = 0; j < QG_LENGTH(sizes) && fits(&format, 128); j++)
            check_extreme(*state, &format, sizes[j]);
    }
}

/* Half the widest step, over the largest value, bounds the error of a value as large as its block's. */
static void default_scales_keep_extreme_values(void **state)
{
    static const char *const specs[] = {"e4m3",  "int8:block=1x32", "nvfp4", "nvfp4:scale=4over6",
                                        "mxfp8", "mxint8"};
    static const float sizes[] = {1e-37f, 1e-30f, 1e30f, FLT_MAX};
    for (size_t i = 0; i < QG_LENGTH(specs) * QG_LENGTH(sizes); i++) {
        float size = sizes[i % QG_LENGTH(sizes)];
        qg_tensor input = float_matrix(&size, 1, 1),
                  got = faked_as(*state, specs[i / QG_LENGTH(sizes)], &input, NULL);
        assert_within(value_at(&got, 0), size, size / 6.0);
        qg_tensor_free(&got);
    }
}

static void float64_beyond_float32_is_counted(void **state)
{
    for (size_t i = 0; spec_to_test(i); i++) {
        double values[2][2] = {{1e100, -3e99}, {1e-60, -3e-61}};
        qg_format format = format_of(*state, "%s", spec_to_test(i));
        for (size_t tiny = 0; tiny < 2 && !format.rotation && format.element.bits < 32; tiny++) {
            qg_tensor input = {.data = values[tiny], .type = QG_F64, .shape = {1, {2}}};
            quantizer_results got = run_quantizer(*state, &format, &input, QG_HOST_MEMORY, QG_F64);
            if (got.counts.saturated != (tiny ? 0 : 2) || got.counts.flushed != (tiny ? 2 : 0) ||
                (tiny && value_at(&got.faked, 0) != 0))
                fail_msg("%s of %g: %zu saturated, %zu flushed", format.spec, values[tiny][0],
                         got.counts.saturated, got.counts.flushed);
            free_results(&got);
        }
    }
}

static void nan_and_inf_leave_finite_values_alone(void **state)
{
    qg_tensor dirty = awkward_tensor(*state, QG_F32, 6, 256), clean = {0};
    assert_ok(*state, qg_tensor_copy(*state, &dirty, QG_HOST_MEMORY, &clean));
    size_t count = qg_count(&dirty.shape), non_finite = 0;
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(value_at(&dirty, i))) {
            set_value(&clean, i, 0);
            non_finite++;
        }
    }
    for (size_t i = 0; spec_to_test(i); i++) {
        qg_format format = format_of(*state, "%s", spec_to_test(i));
        if (!fits(&format, 256))
            continue;
        qg_quantize_counts counts, clean_counts;
        qg_tensor got = faked_as(*state, format.spec, &dirty, &counts),
                  expected = faked_as(*state, format.spec, &clean, &clean_counts);
        assert_true(counts.non_finite == non_finite && non_finite > 0 && clean_counts.non_finite == 0);
        assert_true(counts.saturated == clean_counts.saturated && counts.flushed == clean_counts.flushed);
        for (size_t j = 0; j < count; j++)
            if (isfinite(value_at(&dirty, j)))
                assert_same_floats(format.spec, (float *)got.data + j, (float *)expected.data + j, 1);
        qg_tensor_free(&got);
        qg_tensor_free(&expected);
    }
    qg_tensor_free(&dirty);
    qg_tensor_free(&clean);
}

static void empty_tensors_and_scalars_work(void **state)
{
    static const qg_shape edge_shapes[] = {{2, {0, 4096}}, {2, {3, 0}}, {1, {0}}, {0, {0}}};
    float one = 1;
    for (size_t i = 0; spec_to_test(i); i++) {
        qg_format format = format_of(*state, "%s", spec_to_test(i));
        for (size_t j = 0; j < QG_LENGTH(edge_shapes) && fits(&format, qg_columns(&edge_shapes[j])); j++) {
            qg_tensor input = {.data = j == 3 ? &one : NULL, .shape = edge_shapes[j]};
            quantizer_results got = run_quantizer(*state, &format, &input, QG_HOST_MEMORY, QG_F32);
            assert_true(qg_same_shape(&got.faked.shape, &input.shape) &&
                        (j < 3 || value_at(&got.faked, 0) > 0.5));
            free_results(&got);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {CONTEXT_TEST(blocks_of_any_shape_follow_the_formulas),
                                       CONTEXT_TEST(bits_depend_on_neither_threads_nor_instruction_set),
                                       CONTEXT_TEST(stochastic_rounding_depends_on_the_index_alone),
                                       CONTEXT_TEST(short_rows_equal_single_rows),
                                       CONTEXT_TEST(the_type_that_holds_the_values_does_not_matter),
                                       CONTEXT_TEST(dequantizing_rounds_once),
                                       CONTEXT_TEST(zero_tiny_and_huge_inputs_stay_finite),
                                       CONTEXT_TEST(default_scales_keep_extreme_values),
                                       CONTEXT_TEST(float64_beyond_float32_is_counted),
                                       CONTEXT_TEST(nan_and_inf_leave_finite_values_alone),
                                       CONTEXT_TEST(empty_tensors_and_scalars_work)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
