/* Recipes' keys, formats and chips. */
#include "attn/softmax.h"
#include "tests/support/attention.h"

#include <stdio.h>

static void bad_specs_are_refused(void **state)
{
    static const char *const faults[][2] = {
        {"fa9", "fa3-bf16, "},
        {"sage2:colour=red", "recipe key"},
        {"sage2:qk=e9m9", "nvfp4"},
        {"sage2:v=uint8", "only P"},
        {"sage2:tile=100", "multiple of 16"},
        {"sage2:tile=0x64", "queries"},
        {"sage2:offset=99", "-32 to 32"},
        {"sage2:threshold=-1", "0 to 32"},
        {"fa3-bf16:descale=none", "changes nothing"},
        {"sage2:order=up", "forward"},
        {"fa3-bf16:exp=linear", "add p=e4m3"},
        {"quantgap-e4m3:p=e5m2:exp=linear", "P is e5m2"},
        {"fa3-e4m3:scores=fp16", "scaled Q and K"},
        {"fa3-fp16:k=int8:scores=fp16", "scaled Q and K"},
    };
    qg_recipe recipe;
    for (size_t i = 0; i < QG_LENGTH(faults); i++)
        assert_fails(*state, qg_recipe_parse(*state, faults[i][0], &recipe), QG_BAD_ARGUMENT, faults[i][1]);
}

static void what_a_chip_cannot_do_is_refused(void **state)
{
    static const struct {
        const char *spec, *chip, *words;
        qg_status status;
    } faults[] = {{"fa3-bf16:p=fp16", "h100", "'exact'", QG_UNSUPPORTED},
                  {"fa3-bf16:accumulate=fp16", "h100", "fp16 accumulator", QG_UNSUPPORTED},
                  {"fa3-e4m3", "h100:promote=64", "accumulate=", QG_BAD_ARGUMENT},
                  {"fa3-bf16:pv=mxfp8:tile=48", "b200", "multiple of 32", QG_BAD_ARGUMENT}};
    attention_test test = drawn_attention(*state, (attention_extent){1, 2, 2, 1, 1, 8}, QG_BF16);
    for (size_t i = 0; i < QG_LENGTH(faults); i++) {
        qg_recipe recipe = parsed_recipe(*state, faults[i].spec, faults[i].chip);
        qg_tensor output = {0};
        assert_fails(*state,
                     qg_real_attention(*state, &test.q, &test.k, &test.v, &recipe, NULL, &output, NULL, NULL),
                     faults[i].status, faults[i].words);
    }
    free_attention(&test);
}

static void every_key_changes_the_bits_and_not_the_answer(void **state)
{
    static const char *const changes[] = {"input=fp16",     "max=tile",       "qk=int8",
                                          "pv=bf16",        "q=e5m2",         "k=mxfp8",
                                          "p=uint8",        "v=int8",         "descale=tile",
                                          "descale=none",   "descale=bf16",   "qkscale=token",
                                          "qkscale=thread", "vscale=channel", "smooth=q",
                                          "smooth=k",       "smooth=v",       "rotate=qk",
                                          "rotate=v",       "tile=64",        "order=forward",
                                          "scores=bf16",    "offset=5.5",     "threshold=0.5",
                                          "poly=all",       "sum=rounded",    "accumulate=promoted",
                                          "sink=apart",     "exp=linear"};
    attention_test test = drawn_attention(*state, (attention_extent){1, 20, 400, 2, 1, 48}, QG_F32);
    qg_tensor reference = reference_of(*state, &test, NULL),
              plain = real_of(*state, &test, "fa3-e4m3", NULL, NULL, NULL);
    for (size_t i = 0; i < QG_LENGTH(changes); i++) {
        char spec[QG_MAX_SPEC];
        snprintf(spec, sizeof spec, "fa3-e4m3:%s", changes[i]);
        qg_tensor changed = real_of(*state, &test, spec, NULL, NULL, NULL);
        if (!(metrics_of(*state, &changed, &plain).identical < 0.95 &&
              metrics_of(*state, &changed, &reference).cosine > 0.996))
            fail_msg("%s", spec);
        qg_tensor_free(&changed);
    }
    free_tensors(&reference, &plain);
    free_attention(&test);
}

static qg_weight_counts counts_of(qg_context *context, const attention_test *test, const char *spec)
{
    qg_attention_run run;
    qg_tensor real = real_of(context, test, spec, NULL, NULL, &run);
    qg_tensor_free(&real);
    return run.weights;
}

static void p_saturates_only_under_a_threshold_that_was_asked_for(void **state)
{
    static const char *const changes[] = {"max=running", "max=tile", "pv=e4m3", "max=running:pv=int8"};
    attention_test test = drawn_attention(*state, (attention_extent){1, 16, 400, 1, 1, 16}, QG_BF16);
    char spec[QG_MAX_SPEC];
    for (size_t i = 0; qg_recipe_name(i); i++) {
        for (size_t j = 0; j < QG_LENGTH(changes); j++) {
            snprintf(spec, sizeof spec, "%s:%s", qg_recipe_name(i), changes[j]);
            if (counts_of(*state, &test, spec).saturated)
                fail_msg("%s", spec);
        }
    }
    size_t by_hardware = counts_of(*state, &test, "fa4-e4m3:threshold=4").saturated;
    assert_true(by_hardware > 10);
    assert_within((double)counts_of(*state, &test, "fa4-e4m3:threshold=4:exp=linear").saturated,
                  (double)by_hardware, 0.1 * (double)by_hardware);
    free_attention(&test);
}

static void the_cubic_takes_fa4s_columns(void **state)
{
    static const struct {
        const char *spec;
        attention_extent extent;
        bool causal;
        int columns; /* of 128 */
    } cases[] = {
        {"fa4-e4m3", {1, 257, 9, 1, 1, 64}, false, 16},  {"fa4-e4m3", {1, 257, 9, 1, 1, 128}, false, 24},
        {"fa4-e4m3", {1, 256, 9, 1, 1, 128}, false, 16}, {"fa4-bf16", {1, 4, 9, 2, 1, 128}, false, 24},
        {"fa4-bf16", {1, 4, 9, 2, 1, 128}, true, 16},    {"fa4-e4m3", {1, 4, 9, 1, 1, 128}, true, 32},
        {"fa4-e5m2", {1, 1, 9, 2, 1, 128}, true, 32},    {"fa3-e4m3", {1, 4, 9, 1, 1, 128}, true, 0}};
    for (size_t i = 0; i < QG_LENGTH(cases); i++) {
        attention_test test = drawn_attention(*state, cases[i].extent, QG_BF16);
        qg_recipe recipe = parsed_recipe(*state, cases[i].spec, NULL);
        qg_attention_problem problem;
        qg_attention_plan plan;
        test.options.causal = cases[i].causal;
        assert_ok(*state,
                  qg_attention_problem_make(*state, &test.q, &test.k, &test.v, &test.options, &problem));
        assert_ok(*state, qg_attention_plan_make(*state, &recipe, &problem, &plan));
        int columns = 0;
        for (size_t column = 0; column < 128; column++)
            columns += qg_is_cubic_column(&plan, column);
        assert_int_equal(columns, cases[i].columns);
        free_attention(&test);
    }
}

/* Blackwell takes block scales in the instruction and the other chips expanded, so only the adders differ. */
static void block_formats_agree_across_chips(void **state)
{
    static const char *const specs[] = {"sage3", "sage3:sum=rounded", "fa4-nvfp4:qk=mxfp4:pv=mxfp4",
                                        "fa4-nvfp4:qk=mxfp8:pv=mxfp8", "sage2:qk=int4:smooth=qk:pv=nvfp4"};
    static const char *const chips[] = {"b200", "h100", "a100"};
    attention_test test = drawn_attention(*state, (attention_extent){1, 70, 201, 1, 1, 72}, QG_BF16);
    for (size_t i = 0; i < QG_LENGTH(specs); i++) {
        qg_tensor exact = real_of(*state, &test, specs[i], "exact", NULL, NULL);
        for (size_t j = 0; j < QG_LENGTH(chips); j++) {
            qg_tensor real = real_of(*state, &test, specs[i], chips[j], NULL, NULL);
            assert_within(metrics_of(*state, &real, &exact).mean_abs, 0, 1e-5);
            qg_tensor_free(&real);
        }
        qg_tensor_free(&exact);
    }
    free_attention(&test);
}

static void requantize(qg_context *context, const char *spec, qg_tensor *tensor)
{
    qg_format format = parsed_format(context, spec);
    qg_quantized codes = {0};
    assert_ok(context, qg_quantize(context, tensor, &format, &codes));
    qg_tensor_free(tensor);
    assert_ok(context, qg_dequantize(context, &codes, tensor));
    qg_quantized_free(&codes);
}

static void fake_is_the_reference_on_the_quantizers_values(void **state)
{
    static const char *const pairs[][3] = {{"fa4-nvfp4", "nvfp4:global=1:like=flashinfer", "bf16"},
                                           {"fa4-bf16:qk=mxfp8", "mxfp8:scale=rceil", "bf16"},
                                           {"fa4-e5m2:descale=none", "e5m2:scale=none", "e5m2:scale=none"}};
    for (size_t i = 0; i < QG_LENGTH(pairs); i++) {
        attention_test test = drawn_attention(*state, (attention_extent){2, 30, 100, 2, 1, 64}, QG_BF16);
        qg_recipe recipe = parsed_recipe(*state, pairs[i][0], NULL);
        recipe.out_type = QG_F64;
        qg_tensor fake = {0};
        assert_ok(*state,
                  qg_fake_attention(*state, &test.q, &test.k, &test.v, &recipe, QG_F32, NULL, &fake, NULL));
        requantize(*state, pairs[i][1], &test.q);
        requantize(*state, pairs[i][1], &test.k);
        requantize(*state, pairs[i][2], &test.v);
        qg_tensor expected = reference_of(*state, &test, NULL);
        assert_same_tensors(&fake, &expected);
        free_tensors(&fake, &expected);
        free_attention(&test);
    }
}

/* With exact sums and P unrounded, the loop and `fake` see the same operands by different roads. */
static void fake_and_real_quantize_alike(void **state)
{
    attention_test test = drawn_attention(*state, (attention_extent){2, 140, 150, 2, 1, 32}, QG_BF16);
    transform_values(&test.k, 1, 2);
    for (size_t i = 0; qg_recipe_name(i); i++) {
        char spec[QG_MAX_SPEC];
        snprintf(spec, sizeof spec, "%s:p=f32:poly=none:smooth=kv", qg_recipe_name(i));
        qg_recipe recipe = parsed_recipe(*state, spec, NULL);
        recipe.out_type = QG_F32;
        qg_tensor fake = {0}, real = real_of(*state, &test, spec, "exact", NULL, NULL);
        assert_ok(*state,
                  qg_fake_attention(*state, &test.q, &test.k, &test.v, &recipe, QG_F32, NULL, &fake, NULL));
        /* The mean that `fake` gives back to K is the same for all keys, and cancels in the softmax. */
        assert_within(metrics_of(*state, &real, &fake).relative_norm, 0, 1e-5);
        free_tensors(&fake, &real);
    }
    free_attention(&test);
}

static void evidence_and_types_are_the_recipes_own(void **state)
{
    static const struct {
        const char *spec, *chip, *expected_chip;
        qg_evidence evidence;
        qg_type out_type;
    } expected[] = {{"fa3-e4m3", NULL, "h100", QG_EVIDENCE_RECORDINGS, QG_BF16},
                    {"fa3-e4m3", "b200", "b200", QG_EVIDENCE_PUBLISHED, QG_BF16},
                    {"fa3-e4m3", "h100:bits=16", "h100:bits=16", QG_EVIDENCE_NONE, QG_BF16},
                    {"fa3-e4m3:input=fp16", NULL, "h100", QG_EVIDENCE_PUBLISHED, QG_BF16},
                    {"fa3-fp16", NULL, "h100", QG_EVIDENCE_PUBLISHED, QG_FP16},
                    {"fa4-e4m3", NULL, "b200", QG_EVIDENCE_PUBLISHED, QG_BF16},
                    {"quantgap-int8", NULL, "h100", QG_EVIDENCE_RECORDINGS, QG_BF16},
                    {"sage2:input=fp16", "exact", "exact", QG_EVIDENCE_NONE, QG_FP16}};
    attention_test test = drawn_attention(*state, (attention_extent){1, 2, 2, 1, 1, 64}, QG_BF16);
    for (size_t i = 0; i < QG_LENGTH(expected); i++) {
        qg_attention_run run;
        qg_tensor real = real_of(*state, &test, expected[i].spec, expected[i].chip, NULL, &run);
        assert_string_equal(run.provenance.chip, expected[i].expected_chip);
        assert_int_equal(run.provenance.evidence, expected[i].evidence);
        assert_int_equal(parsed_recipe(*state, expected[i].spec, NULL).out_type, expected[i].out_type);
        qg_tensor_free(&real);
    }
    free_attention(&test);
}

static void both_powers_of_two_keep_their_bounds(void **state)
{
    (void)state;
    double worst_cubic = 0;
    for (int step = -125 * 997; step < 20 * 997; step++) {
        float x = (float)step / 997;
        double exact = exp2((double)x);
        assert_within(qg_ex2_approx(x), exact, 0x1p-22 * exact);
        worst_cubic = fmax(worst_cubic, fabs(qg_ex2_cubic(x) / exact - 1));
    }
    assert_within(worst_cubic, 8.77e-5, 2e-7);
    assert_true(qg_ex2_approx(-INFINITY) == 0 && qg_ex2_cubic(-INFINITY) == 0 && qg_ex2_approx(8) == 256);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(bad_specs_are_refused),
        CONTEXT_TEST(what_a_chip_cannot_do_is_refused),
        CONTEXT_TEST(every_key_changes_the_bits_and_not_the_answer),
        CONTEXT_TEST(p_saturates_only_under_a_threshold_that_was_asked_for),
        CONTEXT_TEST(the_cubic_takes_fa4s_columns),
        CONTEXT_TEST(block_formats_agree_across_chips),
        CONTEXT_TEST(fake_is_the_reference_on_the_quantizers_values),
        CONTEXT_TEST(fake_and_real_quantize_alike),
        CONTEXT_TEST(evidence_and_types_are_the_recipes_own),
        cmocka_unit_test(both_powers_of_two_keep_their_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
