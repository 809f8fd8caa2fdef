/* The CPU replay against a recording of this project's own kernels on Hopper, and what its own recipes gain.
 */
#include "core/bits.h"
#include "tests/support/attention_cases.h"
#include "tests/support/tensors.h"

#include <stdio.h>

static void the_replay_has_every_recorded_bit(void **state)
{
    char recorded[RECORDED_LINE_BYTES], computed[RECORDED_LINE_BYTES];
    FILE *file = fopen(ATTENTION_RECORDING, "r");
    assert_non_null(file);
    assert_non_null(fgets(recorded, sizeof recorded, file));
    assert_string_equal(recorded, ATTENTION_RECORDING_HEADER);
    assert_ok(*state, qg_set_device(*state, QG_DEVICE_CPU));
    for (size_t i = 0; make_recorded_line(*state, i, computed); i++) {
        assert_non_null(fgets(recorded, sizeof recorded, file));
        assert_string_equal(computed, recorded);
    }
    assert_null(fgets(recorded, sizeof recorded, file));
    fclose(file);
}

static double rmse_of(qg_context *context, attention_case which, const char *recipe,
                      const attention_inputs *inputs)
{
    attention_result exact = run_attention_case(context, &which, inputs, false);
    which.recipe = recipe;
    attention_result real = run_attention_case(context, &which, inputs, false);
    qg_metrics metrics;
    assert_ok(context, qg_measure(context, &real.output, &exact.output, NULL, &metrics));
    free_tensors(&exact.output, &exact.lse, &real.output, &real.lse);
    return metrics.rmse;
}

/* Key 0 takes about half of every row's weight and has a small V, as in trained language models. */
static void add_sink(const attention_inputs *inputs, size_t dim)
{
    for (size_t i = 0; i < qg_count(&inputs->q.shape); i += dim)
        set_value(&inputs->q, i, 4);
    set_value(&inputs->k, 0, 22);
    for (size_t channel = 0; channel < dim; channel++)
        set_value(&inputs->v, channel, value_at(&inputs->v, channel) / 10);
}

static void own_recipes_beat_their_peers(void **state)
{
    static const struct {
        const char *own, *peer;
        input_kind inputs;
        bool sink;
        double most; /* of the peer's RMSE */
    } cases[] = {{"quantgap-int8", "sage2", NORMAL_INPUTS, false, 0.5},
                 {"quantgap-int8", "sage2", OUTLIER_INPUTS, false, 0.5},
                 {"quantgap-int8", "sage2", NORMAL_INPUTS, true, 1},
                 {"quantgap-e4m3", "fa3-e4m3", NORMAL_INPUTS, false, 1.05},
                 {"quantgap-e4m3", "fa3-e4m3", OUTLIER_INPUTS, false, 0.6}};
    for (size_t i = 0; i < QG_LENGTH(cases); i++) {
        attention_setting setting = {"", 1, 1, 1, 512, 1536, {0}, cases[i].inputs, QG_BF16};
        attention_case which = {NULL, NULL, 128, &setting, 0};
        attention_inputs inputs = draw_attention_inputs(*state, &which);
        if (cases[i].sink)
            add_sink(&inputs, which.dim);
        assert_within(rmse_of(*state, which, cases[i].own, &inputs), 0,
                      cases[i].most * rmse_of(*state, which, cases[i].peer, &inputs));
        free_tensors(&inputs.q, &inputs.k, &inputs.v);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {CONTEXT_TEST(the_replay_has_every_recorded_bit),
                                       CONTEXT_TEST(own_recipes_beat_their_peers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
