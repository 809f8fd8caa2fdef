#include "tests/support/attention.h"

attention_test drawn_attention(qg_context *context, attention_extent extent, qg_type type)
{
    qg_shape q = {4, {extent.batch, extent.queries, extent.heads, extent.dim}};
    qg_shape kv = {4, {extent.batch, extent.keys, extent.kv_heads, extent.dim}};
    return (attention_test){.q = drawn_tensor(context, QG_NORMAL, 0, type, q),
                            .k = drawn_tensor(context, QG_NORMAL, 1, type, kv),
                            .v = drawn_tensor(context, QG_NORMAL, 2, type, kv)};
}

void free_attention(attention_test *test)
{
    free_tensors(&test->q, &test->k, &test->v);
}

void transform_values(const qg_tensor *tensor, double factor, double shift)
{
    size_t count = qg_count(&tensor->shape);
    for (size_t i = 0; i < count; i++)
        set_value(tensor, i, value_at(tensor, i) * factor + shift);
}

qg_recipe parsed_recipe(qg_context *context, const char *spec, const char *chip)
{
    qg_recipe recipe;
    assert_ok(context, qg_recipe_parse(context, spec, &recipe));
    if (chip)
        assert_ok(context, qg_chip_parse(context, chip, &recipe.chip));
    return recipe;
}

qg_tensor reference_of(qg_context *context, const attention_test *test, qg_tensor *lse)
{
    qg_tensor output = {0};
    assert_ok(context,
              qg_reference_attention(context, &test->q, &test->k, &test->v, &test->options, &output, lse));
    return output;
}

qg_tensor real_of(qg_context *context, const attention_test *test, const char *spec, const char *chip,
                  qg_tensor *lse, qg_attention_run *run)
{
    qg_recipe recipe = parsed_recipe(context, spec, chip);
    recipe.out_type = QG_F32;
    qg_tensor output = {0};
    assert_ok(context, qg_real_attention(context, &test->q, &test->k, &test->v, &recipe, &test->options,
                                         &output, lse, run));
    return output;
}

qg_metrics metrics_of(qg_context *context, const qg_tensor *values, const qg_tensor *baseline)
{
    qg_metrics metrics;
    assert_ok(context, qg_measure(context, values, baseline, NULL, &metrics));
    return metrics;
}

qg_metrics error_of(qg_context *context, const attention_test *test, const char *spec)
{
    qg_tensor reference = reference_of(context, test, NULL),
              real = real_of(context, test, spec, NULL, NULL, NULL);
    qg_metrics metrics = metrics_of(context, &real, &reference);
    free_tensors(&reference, &real);
    return metrics;
}
