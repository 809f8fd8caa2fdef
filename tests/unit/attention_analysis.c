/* The stages of attention's error, where it gathers, and explaining an output. */
#include "core/bits.h"
#include "tests/support/attention.h"

#include <math.h>
#include <stdio.h>

static qg_attention_report compared(qg_context *context, const attention_test *test, const char *spec)
{
    qg_recipe recipe = parsed_recipe(context, spec, NULL);
    qg_tensor reference = {0};
    qg_attention_report report;
    assert_ok(context, qg_compare_attention(context, &test->q, &test->k, &test->v, &recipe, QG_BF16,
                                            &test->options, &reference, &report));
    qg_tensor_free(&reference);
    return report;
}

/* The errors are those of real H100 kernels on such inputs. */
static void the_adder_alone_explains_an_offset_in_v(void **state)
{
    attention_test test = drawn_attention(*state, (attention_extent){1, 64, 8211, 1, 1, 64}, QG_F32);
    transform_values(&test.v, 1, 2);
    qg_attention_report report = compared(*state, &test, "fa3-e4m3");
    assert_within(report.metrics[QG_ATTENTION_REAL_VS_REFERENCE].mean_abs, 0.28, 0.03 * 0.28);
    assert_within(report.metrics[QG_ATTENTION_FAKE_VS_REFERENCE].mean_abs, 0, 0.01);
    for (qg_attention_comparison stage = QG_STAGE_QK; stage < QG_ATTENTION_COMPARISONS; stage++)
        assert_within(report.metrics[stage].gain, stage == QG_STAGE_ADDER ? 0.86 : 1, 0.01);
    qg_attention_report_free(&report);
    free_attention(&test);
}

static void each_stage_shows_its_own_operand(void **state)
{
    static const char *const specs[] = {"fa3-bf16:qk=e5m2", "fa3-bf16:p=e5m2", "fa3-bf16:v=e5m2"};
    attention_test test = drawn_attention(*state, (attention_extent){1, 300, 200, 1, 1, 32}, QG_BF16);
    for (size_t i = 0; i < QG_LENGTH(specs); i++) {
        qg_attention_report report = compared(*state, &test, specs[i]);
        double whole = report.metrics[QG_ATTENTION_REAL_VS_REFERENCE].relative_norm;
        assert_true(report.rows == 300 && report.stage_rows == QG_MOST_STAGE_ROWS && whole > 0.03);
        for (qg_attention_comparison stage = QG_STAGE_QK; stage < QG_ATTENTION_COMPARISONS; stage++)
            assert_within(report.metrics[stage].relative_norm, stage == QG_STAGE_QK + i ? whole : 0,
                          0.1 * whole);
        qg_attention_report_free(&report);
    }
    free_attention(&test);
}

static void no_recipe_blames_q_and_k_for_p(void **state)
{
    attention_test test = drawn_attention(*state, (attention_extent){1, 8, 300, 1, 1, 16}, QG_BF16);
    for (size_t i = 0; qg_recipe_name(i); i++) {
        char spec[QG_MAX_SPEC];
        snprintf(spec, sizeof spec, "%s:qk=bf16:input=bf16:smooth=none:rotate=none", qg_recipe_name(i));
        qg_attention_report report = compared(*state, &test, spec);
        if (!(report.metrics[QG_STAGE_QK].relative_norm < 1e-6 &&
              report.metrics[QG_STAGE_P].relative_norm > 1e-4))
            fail_msg("%s", spec);
        qg_attention_report_free(&report);
    }
    free_attention(&test);
}

/* The kernel multiplies Q's mean by the keys as they were, and `fake` by the quantized ones. */
static void smoothing_q_helps_real_more_than_fake(void **state)
{
    attention_test test = drawn_attention(*state, (attention_extent){1, 128, 200, 1, 1, 64}, QG_BF16);
    transform_values(&test.q, 0.1, 1);
    qg_attention_report report = compared(*state, &test, "sage3:pv=bf16");
    assert_true(report.metrics[QG_ATTENTION_FAKE_VS_REFERENCE].rmse >
                3 * report.metrics[QG_ATTENTION_REAL_VS_REFERENCE].rmse);
    qg_attention_report_free(&report);
    free_attention(&test);
}

static void errors_are_placed_by_head_and_position(void **state)
{
    enum { QUERIES = 130, HEADS = 3, DIM = 16 };
    attention_test test =
        drawn_attention(*state, (attention_extent){1, QUERIES, 40, HEADS, HEADS, DIM}, QG_BF16);
    /* One sharp query, whose scores magnify the error of Q and K. */
    for (size_t i = (100 * HEADS + 2) * DIM; i < (100 * HEADS + 3) * DIM; i++)
        set_value(&test.q, i, 4 * value_at(&test.q, i));
    for (size_t i = 0; i < qg_count(&test.q.shape); i++)
        if (i / DIM != 100 * HEADS + 2)
            set_value(&test.q, i, 0);
    qg_attention_report report = compared(*state, &test, "fa3-bf16:qk=int4");
    assert_true(report.heads == HEADS && report.position_rows == 3 && report.positions == 44);
    for (size_t head = 0; head < HEADS; head++)
        assert_true((report.by_head[head].max_abs > 0.01) == (head == 2));
    for (size_t position = 0; position < report.positions; position++)
        assert_true((report.by_position[position].max_abs > 0.01) == (position == 100 / 3));
    qg_attention_report_free(&report);
    free_attention(&test);
}

static void assert_only_second_head_is_spoiled(qg_context *context, const attention_test *test,
                                               const char *spec, const qg_attention_report *clean)
{
    qg_attention_report report = compared(context, test, spec);
    size_t left_out = report.metrics[QG_ATTENTION_REAL_VS_REFERENCE].non_finite;
    if (!left_out || report.by_head[1].non_finite != left_out ||
        report.by_head[0].rmse != clean->by_head[0].rmse)
        fail_msg("%s", spec);
    qg_attention_report_free(&report);
}

static void nan_and_inf_are_counted_and_stay_in_their_head(void **state)
{
    enum { DIM = 8, PLACE = 3 * DIM + 1 };
    attention_test test = drawn_attention(*state, (attention_extent){1, 6, 20, 2, 2, DIM}, QG_BF16);
    const qg_tensor *inputs[] = {&test.q, &test.k, &test.v};
    for (size_t i = 0; qg_recipe_name(i); i++) {
        qg_attention_report clean = compared(*state, &test, qg_recipe_name(i));
        for (size_t j = 0; j < 2 * QG_LENGTH(inputs); j++) {
            double before = value_at(inputs[j / 2], PLACE);
            set_value(inputs[j / 2], PLACE, j % 2 ? NAN : INFINITY);
            assert_only_second_head_is_spoiled(*state, &test, qg_recipe_name(i), &clean);
            set_value(inputs[j / 2], PLACE, before);
        }
        qg_attention_report_free(&clean);
    }
    free_attention(&test);
}

/* Explains what `spec` makes of the inputs with `used`, as attention with the test's own options. */
static qg_explanation explained(qg_context *context, const attention_test *test, const char *spec,
                                qg_attention_options used, double gain)
{
    qg_recipe recipe = parsed_recipe(context, spec, NULL);
    qg_tensor output = {0};
    qg_explanation explanation;
    assert_ok(context,
              qg_real_attention(context, &test->q, &test->k, &test->v, &recipe, &used, &output, NULL, NULL));
    transform_values(&output, gain, 0);
    assert_ok(context, qg_explain_attention(context, &test->q, &test->k, &test->v, &output, &test->options,
                                            NULL, 0, &explanation));
    qg_tensor_free(&output);
    return explanation;
}

static void assert_found(qg_explanation explanation, qg_verdict verdict, const char *settings,
                         const char *mistake)
{
    if (explanation.verdict != verdict || !strstr(explanation.best.settings, settings) ||
        !strstr(explanation.best.mistake, mistake) || (!*mistake && *explanation.best.mistake))
        fail_msg("%s", explanation.summary);
}

static void outputs_are_explained(void **state)
{
    const qg_attention_options causal = {.causal = true};
    attention_test test = drawn_attention(*state, (attention_extent){2, 20, 180, 4, 2, 16}, QG_BF16);
    test.options = causal;
    assert_found(explained(*state, &test, "sage2", causal, 1), QG_VERDICT_EXACT, "sage2", "");
    assert_found(explained(*state, &test, "fa3-e4m3", causal, 1.0635), QG_VERDICT_GAIN, "fa3-e4m3", "");
    assert_found(
        explained(*state, &test, "sage2", (qg_attention_options){.causal = true, .top_left = true}, 1),
        QG_VERDICT_EXACT, "sage2", "top left");
    assert_found(explained(*state, &test, "lite-int8", (qg_attention_options){0}, 1), QG_VERDICT_EXACT,
                 "lite-int8", "mask is missing");
    qg_attention_options one_more = {.windowed = true, .window_left = SIZE_MAX, .window_right = 1};
    assert_found(explained(*state, &test, "sage1", one_more, 1), QG_VERDICT_EXACT, "sage1",
                 "one key too many");
    test.options.rows = 5;
    assert_found(explained(*state, &test, "fa4-nvfp4", causal, 1), QG_VERDICT_EXACT, "fa4-nvfp4", "");

    qg_explanation unrelated;
    assert_ok(*state,
              qg_explain_attention(*state, &test.q, &test.k, &test.v, &test.q, &causal, NULL, 0, &unrelated));
    assert_found(unrelated, QG_VERDICT_NONE, "", "");
    assert_fails(
        *state,
        qg_explain_attention(*state, &test.q, &test.k, &test.v, &test.k, &causal, NULL, 0, &unrelated),
        QG_BAD_DATA, "Q's shape");
    free_attention(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(the_adder_alone_explains_an_offset_in_v),
        CONTEXT_TEST(each_stage_shows_its_own_operand),
        CONTEXT_TEST(no_recipe_blames_q_and_k_for_p),
        CONTEXT_TEST(smoothing_q_helps_real_more_than_fake),
        CONTEXT_TEST(errors_are_placed_by_head_and_position),
        CONTEXT_TEST(nan_and_inf_are_counted_and_stay_in_their_head),
        CONTEXT_TEST(outputs_are_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
