/* The replay, and --explain, against FlashAttention-3 and SageAttention2 on an H100. */
#include "tests/support/recordings.h"

#include <stdio.h>
#include <string.h>

static const struct {
    const char *dataset, *recipe;
    double least_identical;
} kernels[] = {
    {"fa3_bf16", "fa3-bf16", 0.998}, {"fa3_e4m3", "fa3-e4m3", 0.999}, {"sage2_sm90", "sage2", 0.999}};

typedef struct {
    qg_context *context;
    size_t outputs;
} tally;

static void check_explanation(qg_context *context, const qg_tensor inputs[3], const qg_tensor *recorded,
                              const qg_attention_options *options, const char *recipe)
{
    qg_explanation explanation;
    assert_ok(context, qg_explain_attention(context, &inputs[0], &inputs[1], &inputs[2], recorded, options,
                                            NULL, 0, &explanation));
    assert_true(explanation.verdict == QG_VERDICT_EXACT || explanation.verdict == QG_VERDICT_CLOSE);
    assert_string_equal(explanation.best.settings + strlen("--recipe "), recipe);
    assert_string_equal(explanation.best.mistake, "");
}

static void check_case(void *user, hid_t group, const char *name)
{
    tally *checked = user;
    qg_context *context = checked->context;
    qg_tensor q = read_tensor(group, "q"), k = read_tensor(group, "k"), v = read_tensor(group, "v");
    qg_attention_options options = {.causal = read_number_attribute(group, "causal") != 0};
    for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++) {
        if (H5Lexists(group, kernels[i].dataset, H5P_DEFAULT) <= 0)
            continue;
        qg_tensor recorded = read_tensor(group, kernels[i].dataset), replayed = {0};
        qg_recipe recipe;
        qg_attention_run run;
        qg_metrics metrics;
        assert_ok(context, qg_recipe_parse(context, kernels[i].recipe, &recipe));
        assert_ok(context, qg_real_attention(context, &q, &k, &v, &recipe, &options, &replayed, NULL, &run));
        assert_ok(context, qg_measure(context, &replayed, &recorded, NULL, &metrics));
        printf("%-20s %-9s %.4f%% identical\n", name, kernels[i].recipe, 100 * metrics.identical);
        assert_int_equal(metrics.non_finite, 0);
        assert_true(metrics.identical >= kernels[i].least_identical);
        assert_int_equal(run.provenance.evidence, QG_EVIDENCE_RECORDINGS);
        check_explanation(context, (qg_tensor[]){q, k, v}, &recorded, &options, kernels[i].recipe);
        checked->outputs++;
        qg_tensor_free(&recorded);
        qg_tensor_free(&replayed);
    }
    qg_tensor_free(&q);
    qg_tensor_free(&k);
    qg_tensor_free(&v);
}

static void replay_has_the_kernels_bits(void **state)
{
    tally checked = {*state, 0};
    assert_ok(checked.context, qg_set_device(checked.context, QG_DEVICE_CPU));
    hid_t file = open_recording("attention_h100.h5");
    for_each_group(file, check_case, &checked);
    H5Fclose(file);
    assert_true(checked.outputs >= 11);
}

int main(void)
{
    const struct CMUnitTest tests[] = {CONTEXT_TEST(replay_has_the_kernels_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
