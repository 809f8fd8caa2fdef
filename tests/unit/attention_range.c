/* Which inputs may go to a GPU. */
#include "attn/range.h"
#include "tests/support/attention_cases.h"
#include "tests/support/tensors.h"

#include <math.h>

/* With these as the last values of Q, K and V. */
static bool is_in_range(qg_context *context, const char *spec, double q, double k, double v)
{
    attention_case which = {spec, "h100", 24, &plain_setting, 0};
    attention_inputs inputs = draw_attention_inputs(context, &which);
    set_value(&inputs.q, qg_count(&inputs.q.shape) - 1, q);
    set_value(&inputs.k, qg_count(&inputs.k.shape) - 1, k);
    set_value(&inputs.v, qg_count(&inputs.v.shape) - 1, v);
    qg_recipe recipe = recipe_of_case(context, &which);
    qg_attention_problem problem;
    qg_attention_plan plan;
    assert_ok(context, qg_attention_problem_make(context, &inputs.q, &inputs.k, &inputs.v, NULL, &problem));
    assert_ok(context, qg_attention_plan_make(context, &recipe, &problem, &plan));
    qg_attention_tensors tensors = {.q = &inputs.q, .k = &inputs.k, .v = &inputs.v};
    bool in_range = qg_attention_is_in_range(context, &problem, &plan, &tensors);
    free_tensors(&inputs.q, &inputs.k, &inputs.v);
    return in_range;
}

static void large_values_are_in_range(void **state)
{
    assert_true(is_in_range(*state, "fa3-bf16", 1e13, -1e13, 1e26));
    assert_true(is_in_range(*state, "fa3-fp16", 3e4, -3e4, 3e4));
}

static void what_may_overflow_is_not(void **state)
{
    assert_false(is_in_range(*state, "fa3-bf16", NAN, 1, 1));
    assert_false(is_in_range(*state, "fa3-bf16", 1, -INFINITY, 1));
    assert_false(is_in_range(*state, "fa3-bf16", 1, 1, NAN));
    assert_false(is_in_range(*state, "fa3-bf16", 1, 1, -1e37));
    assert_false(is_in_range(*state, "fa3-bf16", 1e18, 1e18, 1));
    assert_false(is_in_range(*state, "fa3-fp16", 1, 1, 1e5));
}

int main(void)
{
    const struct CMUnitTest tests[] = {CONTEXT_TEST(large_values_are_in_range),
                                       CONTEXT_TEST(what_may_overflow_is_not)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
