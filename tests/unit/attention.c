/* Shapes, masks and layouts, for the reference and for every recipe. */
#include "tests/support/attention.h"
#include "core/context.h"

#include <math.h>

static const struct shape_case {
    attention_extent extent;
    qg_attention_options options;
    qg_type type;
} cases[] = {
    {{1, 1, 1, 1, 1, 1}, {0}, QG_BF16},
    {{2, 5, 230, 6, 2, 7}, {.scale = 0.3}, QG_F32},
    {{1, 70, 257, 2, 1, 80}, {.causal = true}, QG_FP16},
    {{1, 67, 33, 1, 1, 33}, {.causal = true}, QG_BF16},
    {{1, 9, 140, 1, 1, 256}, {.causal = true, .top_left = true}, QG_BF16},
    {{1, 150, 300, 1, 1, 16}, {.causal = true, .windowed = true, .window_left = 20}, QG_BF16},
    {{1, 40, 20, 3, 3, 24}, {.windowed = true, .window_left = SIZE_MAX, .window_right = 3}, QG_BF16},
    {{2, 1, 300, 4, 1, 64}, {.causal = true}, QG_BF16},
};

static bool sees(const struct shape_case *shape, size_t query, size_t key)
{
    const qg_attention_options *options = &shape->options;
    double ahead = (double)key - (double)query;
    if (!options->top_left)
        ahead -= (double)shape->extent.keys - (double)shape->extent.queries;
    if (options->causal && ahead > 0)
        return false;
    return !options->windowed ||
           (-ahead <= (double)options->window_left && ahead <= (double)options->window_right);
}

/* One row by the definition. Normal inputs need no maximum taken out. Returns the log-sum-exp. */
static double plain_row(const struct shape_case *shape, const attention_test *test, size_t row,
                        double *output)
{
    attention_extent e = shape->extent;
    size_t head = row % e.heads, query = row / e.heads % e.queries, batch = row / e.heads / e.queries;
    double scale = shape->options.scale != 0 ? shape->options.scale : 1 / sqrt((double)e.dim), sum = 0;
    memset(output, 0, e.dim * sizeof *output);
    for (size_t key = 0; key < e.keys; key++) {
        if (!sees(shape, query, key))
            continue;
        size_t first = ((batch * e.keys + key) * e.kv_heads + head * e.kv_heads / e.heads) * e.dim;
        double score = 0;
        for (size_t i = 0; i < e.dim; i++)
            score += value_at(&test->q, row * e.dim + i) * value_at(&test->k, first + i);
        double weight = exp(score * scale);
        sum += weight;
        for (size_t i = 0; i < e.dim; i++)
            output[i] += weight * value_at(&test->v, first + i);
    }
    for (size_t i = 0; i < e.dim && sum > 0; i++)
        output[i] /= sum;
    return log(sum);
}

static attention_test inputs_of(qg_context *context, const struct shape_case *shape)
{
    attention_test test = drawn_attention(context, shape->extent, shape->type);
    test.options = shape->options;
    return test;
}

static void assert_close_or_both_minus_infinity(double got, double expected, double bound)
{
    if (got != expected)
        assert_within(got, expected, bound);
}

static void the_reference_follows_the_definition(void **state)
{
    qg_context *context = *state;
    for (const struct shape_case *shape = cases; shape < cases + QG_LENGTH(cases); shape++) {
        attention_extent e = shape->extent;
        attention_test test = inputs_of(context, shape);
        qg_tensor lse = {0}, output = reference_of(context, &test, &lse);
        for (size_t row = 0; row < e.batch * e.queries * e.heads; row++) {
            double expected[QG_MAX_HEAD_DIM], expected_lse = plain_row(shape, &test, row, expected);
            size_t batch = row / e.heads / e.queries;
            size_t place = (batch * e.heads + row % e.heads) * e.queries + row / e.heads % e.queries;
            assert_close_or_both_minus_infinity(value_at(&lse, place), expected_lse, 1e-13);
            for (size_t i = 0; i < e.dim; i++)
                assert_within(value_at(&output, row * e.dim + i), expected[i], 1e-13);
        }
        qg_isa best = context->isa;
        for (context->isa = QG_ISA_PORTABLE; context->isa < best; context->isa++) {
            qg_tensor again = reference_of(context, &test, NULL);
            assert_within(metrics_of(context, &again, &output).max_abs, 0,
                          context->isa == QG_ISA_AVX2 ? 0 : 1e-13);
            qg_tensor_free(&again);
        }
        free_tensors(&output, &lse);
        free_attention(&test);
    }
}

static void assert_near_reference(qg_context *context, const attention_test *test, const char *spec,
                                  const char *chip, double bound, double lse_bound)
{
    qg_tensor reference_lse = {0}, reference = reference_of(context, test, &reference_lse);
    qg_tensor lse = {0}, real = real_of(context, test, spec, chip, &lse, NULL);
    qg_metrics error = metrics_of(context, &real, &reference);
    if (error.non_finite || !(error.relative_norm <= bound))
        fail_msg("%s on %s: relative error %g", spec, qg_describe_shape(&test->q.shape).text,
                 error.relative_norm);
    for (size_t i = 0; i < qg_count(&lse.shape); i++)
        assert_close_or_both_minus_infinity(value_at(&lse, i), value_at(&reference_lse, i), lse_bound);
    free_tensors(&reference, &reference_lse, &real, &lse);
}

/* With nothing rounded, no key may change the result: this checks each one's bookkeeping. */
static void unrounded_recipes_give_the_reference(void **state)
{
    static const char *const specs[] = {
        "fa3-bf16:qk=f32:pv=f32",
        "fa3-bf16:qk=f32:pv=f32:smooth=qkv:rotate=qkv:tile=32x48:order=forward",
        "fa3-bf16:qk=f32:pv=f32:offset=5:threshold=3:sum=rounded:sink=apart",
        "sage2:qk=f32:pv=f32:smooth=q:max=tile:offset=7",
        "quantgap-int8:qk=f32:pv=f32:smooth=kv",
    };
    for (const struct shape_case *shape = cases; shape < cases + QG_LENGTH(cases); shape++) {
        attention_test test = inputs_of(*state, shape);
        transform_values(&test.q, 1, 0.5);
        transform_values(&test.k, 1, -0.5);
        for (size_t i = 0; i < QG_LENGTH(specs); i++)
            assert_near_reference(*state, &test, specs[i], "exact", 5e-6, 2e-5);
        free_attention(&test);
    }
}

/* Twice the error of four independent roundings to the recipe's narrowest format. */
static double error_bound(const char *name)
{
    return strstr(name, "nvfp4") || strstr(name, "sage3")  ? 0.4
           : strstr(name, "e5m2")                          ? 0.21
           : strstr(name, "e4m3") || strstr(name, "sage2") ? 0.11
           : strstr(name, "int8") || strstr(name, "sage1") ? 0.04
           : strstr(name, "fp16")                          ? 9e-4
                                                           : 7e-3;
}

static void every_recipe_takes_every_shape(void **state)
{
    for (const struct shape_case *shape = cases; shape < cases + QG_LENGTH(cases); shape++) {
        attention_test test = inputs_of(*state, shape);
        for (size_t i = 0; qg_recipe_name(i); i++) {
            double bound = error_bound(qg_recipe_name(i));
            assert_near_reference(*state, &test, qg_recipe_name(i), NULL, bound, 2 * bound);
        }
        free_attention(&test);
    }
}

static void swap_layout(qg_context *context, qg_tensor *tensor)
{
    qg_tensor swapped = {0};
    assert_ok(context, qg_tensor_swap_axes(context, tensor, 1, 2, &swapped));
    qg_tensor_free(tensor);
    *tensor = swapped;
}

static void bits_depend_on_neither_threads_nor_processor_nor_layout(void **state)
{
    qg_context *context = *state;
    attention_test test = drawn_attention(context, (attention_extent){2, 37, 290, 4, 2, 20}, QG_BF16);
    attention_test swapped = drawn_attention(context, (attention_extent){2, 37, 290, 4, 2, 20}, QG_BF16);
    swap_layout(context, &swapped.q);
    swap_layout(context, &swapped.k);
    swap_layout(context, &swapped.v);
    test.options.causal = true;
    swapped.options = (qg_attention_options){QG_LAYOUT_BHSD, .causal = true};
    qg_isa best = context->isa;
    for (size_t i = 0; qg_recipe_name(i); i++) {
        assert_ok(context, qg_set_threads(context, 1));
        qg_tensor expected = real_of(context, &test, qg_recipe_name(i), NULL, NULL, NULL);
        assert_ok(context, qg_set_threads(context, 3));
        for (qg_isa isa = QG_ISA_PORTABLE; isa <= best; isa++) {
            context->isa = isa;
            qg_tensor got = real_of(context, &swapped, qg_recipe_name(i), NULL, NULL, NULL);
            swap_layout(context, &got);
            assert_same_tensors(&got, &expected);
            qg_tensor_free(&got);
        }
        qg_tensor_free(&expected);
    }
    free_attention(&test);
    free_attention(&swapped);
}

static void sampled_rows_are_rows_of_the_whole(void **state)
{
    enum { QUERIES = 300, ROWS = 7, ROW = 2 * 16 };
    attention_test test = drawn_attention(*state, (attention_extent){1, QUERIES, 330, 2, 1, 16}, QG_BF16);
    test.options.causal = true;
    assert_int_equal(qg_sampled_query(QUERIES, ROWS, 0), 21);
    assert_int_equal(qg_sampled_query(QUERIES, ROWS, ROWS - 1), 278);
    for (size_t i = 0; qg_recipe_name(i); i++) {
        test.options.rows = QUERIES + 1;
        qg_tensor whole = real_of(*state, &test, qg_recipe_name(i), NULL, NULL, NULL);
        test.options.rows = ROWS;
        qg_tensor sample = real_of(*state, &test, qg_recipe_name(i), NULL, NULL, NULL);
        assert_int_equal(qg_count(&sample.shape), ROWS * ROW);
        for (size_t row = 0; row < ROWS; row++)
            assert_same_floats(qg_recipe_name(i), (float *)sample.data + row * ROW,
                               (float *)whole.data + qg_sampled_query(QUERIES, ROWS, row) * ROW, ROW);
        free_tensors(&whole, &sample);
    }
    free_attention(&test);
}

static void batch_and_heads_may_be_left_out(void **state)
{
    attention_test test = drawn_attention(*state, (attention_extent){1, 5, 9, 1, 1, 8}, QG_BF16);
    qg_tensor expected = reference_of(*state, &test, NULL);
    for (size_t rank = 2; rank <= 3; rank++) {
        test.q.shape = rank == 2 ? qg_matrix_shape(5, 8) : (qg_shape){3, {5, 1, 8}};
        test.k.shape = test.v.shape = rank == 2 ? qg_matrix_shape(9, 8) : (qg_shape){3, {9, 1, 8}};
        qg_tensor got = reference_of(*state, &test, NULL);
        expected.shape = test.q.shape;
        assert_same_tensors(&got, &expected);
        qg_tensor_free(&got);
    }
    qg_tensor_free(&expected);
    free_attention(&test);
}

static void an_all_zero_operand_gives_finite_output(void **state)
{
    for (int zeroed = 1; zeroed < 8; zeroed++) {
        attention_test test = drawn_attention(*state, (attention_extent){1, 6, 150, 2, 1, 32}, QG_BF16);
        test.options.causal = true;
        transform_values(&test.q, !(zeroed & 1), 0);
        transform_values(&test.k, !(zeroed & 2), 0);
        transform_values(&test.v, !(zeroed & 4), 0);
        for (size_t i = 0; qg_recipe_name(i); i++) {
            double bound = error_bound(qg_recipe_name(i));
            assert_near_reference(*state, &test, qg_recipe_name(i), NULL, bound, 2 * bound);
        }
        free_attention(&test);
    }
}

static void empty_tensors_give_empty_results(void **state)
{
    static const attention_extent extents[] = {
        {0, 3, 3, 1, 1, 8}, {1, 0, 3, 1, 1, 8}, {1, 3, 3, 0, 0, 8}, {1, 3, 3, 0, 1, 8}};
    for (size_t i = 0; i < QG_LENGTH(extents); i++) {
        attention_test test = drawn_attention(*state, extents[i], QG_BF16);
        qg_recipe recipe = parsed_recipe(*state, "sage2", NULL);
        qg_tensor reference = {0};
        qg_attention_report report;
        assert_ok(*state, qg_compare_attention(*state, &test.q, &test.k, &test.v, &recipe, QG_BF16, NULL,
                                               &reference, &report));
        assert_true(qg_same_shape(&report.real.shape, &test.q.shape));
        qg_attention_report_free(&report);
        qg_tensor_free(&reference);
        free_attention(&test);
    }
}

static void shapes_that_do_not_fit_are_refused(void **state)
{
    static const struct {
        qg_shape q, k, v;
        const char *words;
    } faults[] = {
        {{1, {8}}, {1, {8}}, {1, {8}}, "2, 3 or 4 axes"},
        {{4, {1, 2, 4, 8}}, {4, {1, 2, 4, 8}}, {4, {1, 3, 4, 8}}, "K and V"},
        {{4, {2, 2, 4, 8}}, {4, {1, 2, 4, 8}}, {4, {1, 2, 4, 8}}, "batch size"},
        {{4, {1, 2, 4, 8}}, {4, {1, 2, 4, 4}}, {4, {1, 2, 4, 4}}, "same head dimension"},
        {{4, {1, 2, 4, 8}}, {4, {1, 2, 3, 8}}, {4, {1, 2, 3, 8}}, "must divide"},
        {{2, {1, 257}}, {2, {1, 257}}, {2, {1, 257}}, "1 to 256"},
        {{2, {1, 8}}, {2, {(size_t)1 << 31, 8}}, {2, {(size_t)1 << 31, 8}}, "2^31 - 1 tokens"},
    };
    qg_attention_sizes sizes;
    for (size_t i = 0; i < QG_LENGTH(faults); i++)
        assert_fails(*state,
                     qg_size_attention(*state, &faults[i].q, &faults[i].k, &faults[i].v, NULL, &sizes),
                     QG_BAD_DATA, faults[i].words);
    qg_shape fine = qg_matrix_shape(4, 8);
    assert_fails(*state,
                 qg_size_attention(*state, &fine, &fine, &fine, &(qg_attention_options){.scale = -1}, &sizes),
                 QG_BAD_ARGUMENT, "softmax scale");
    assert_ok(*state, qg_size_attention(*state, &fine, &fine, &fine, &(qg_attention_options){.causal = true},
                                        &sizes));
    assert_within(sizes.pairs, 1 + 2 + 3 + 4, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(the_reference_follows_the_definition),
        CONTEXT_TEST(unrounded_recipes_give_the_reference),
        CONTEXT_TEST(every_recipe_takes_every_shape),
        CONTEXT_TEST(bits_depend_on_neither_threads_nor_processor_nor_layout),
        CONTEXT_TEST(sampled_rows_are_rows_of_the_whole),
        CONTEXT_TEST(batch_and_heads_may_be_left_out),
        CONTEXT_TEST(an_all_zero_operand_gives_finite_output),
        CONTEXT_TEST(empty_tensors_give_empty_results),
        CONTEXT_TEST(shapes_that_do_not_fit_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
