#include "attention.h"

#include <stdlib.h>

qg_recipe run_recipe(const char *spec, const char *chip)
{
    qg_recipe recipe;
    check(qg_recipe_parse(run.context, spec, &recipe));
    if (chip)
        check(qg_chip_parse(run.context, chip, &recipe.chip));
    recipe.seed = run.seed;
    return recipe;
}

static long long window_side(size_t keys)
{
    return keys == SIZE_MAX ? -1 : (long long)keys;
}

char *describe_mask(const qg_attention_options *options)
{
    const char *alignment = options->top_left ? " top-left" : "";
    if (options->windowed)
        return format_text("window %lld,%lld%s", window_side(options->window_left),
                           options->causal ? 0 : window_side(options->window_right), alignment);
    return options->causal ? format_text("causal%s", alignment) : format_text("none");
}

static const char *layout_name(const attention_inputs *inputs)
{
    return inputs->options.layout == QG_LAYOUT_BHSD ? "bhsd" : "bshd";
}

static void table_share(table *results, const char *column, size_t part, size_t whole)
{
    table_text(results, column, NULL);
    if (whole)
        table_number(results, column, (double)part / (double)whole);
}

static void table_speed(table *results, const attention_inputs *inputs, const qg_attention_run *outcome)
{
    table_text(results, "tflops", NULL);
    table_text(results, "total_seconds", NULL);
    if (outcome->provenance.engine != QG_ENGINE_TENSOR_CORES)
        return;
    double operations = 4 * inputs->sizes.pairs * (double)inputs->sizes.dim;
    table_fixed(results, "tflops", 1e-12 * operations / outcome->provenance.seconds, 0);
    table_number(results, "total_seconds", outcome->provenance.seconds + outcome->quantize_seconds);
}

void table_attention(table *results, const attention_inputs *inputs, const qg_recipe *recipe,
                     const qg_attention_run *outcome, const char *comparison, const qg_metrics *metrics)
{
    const qg_attention_sizes *sizes = &inputs->sizes;
    char *mask = describe_mask(&inputs->options);
    table_text(results, "recipe", recipe->spec);
    table_text(results, "chip", outcome->provenance.chip);
    table_text(results, "comparison", comparison);
    table_metrics(results, metrics);
    table_count(results, "batch", sizes->batch);
    table_count(results, "heads", sizes->heads);
    table_count(results, "kv_heads", sizes->kv_heads);
    table_count(results, "queries", sizes->queries);
    table_count(results, "keys", sizes->keys);
    table_count(results, "dim", sizes->dim);
    table_count(results, "rows", sizes->rows);
    table_text(results, "layout", layout_name(inputs));
    table_text(results, "mask", mask);
    table_text(results, "out_type", qg_type_name(recipe->out_type));
    table_share(results, "p_underflowed", outcome->weights.underflowed, outcome->weights.visible);
    table_share(results, "p_saturated", outcome->weights.saturated, outcome->weights.visible);
    table_provenance(results, &outcome->provenance);
    table_speed(results, inputs, outcome);
    free(mask);
}

void table_stages(table *results, const qg_attention_report *report)
{
    static const char *const columns[] = {"qk_error", "p_error", "v_error", "adder_error", "output_error"};
    table_number(results, "real_error", report->metrics[QG_ATTENTION_REAL_VS_REFERENCE].relative_norm);
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        table_number(results, columns[i], report->metrics[QG_STAGE_QK + i].relative_norm);
}

qg_axes attention_axes(const attention_inputs *inputs, const char *tokens, const char *heads)
{
    size_t rank = inputs->q.shape.rank;
    bool heads_first = inputs->options.layout == QG_LAYOUT_BHSD || rank == 2;
    const char *names[] = {"batch", heads_first ? heads : tokens, heads_first ? tokens : heads, "channel"};
    qg_axes axes = {0};
    for (size_t i = 0; i < rank; i++)
        axes.names[i] = names[COUNT_OF(names) - rank + i];
    return axes;
}

static void dump_sampled_queries(qg_group *group, const qg_attention_sizes *sizes)
{
    qg_tensor queries;
    check(qg_tensor_create(run.context, QG_F64, (qg_shape){1, {sizes->rows}}, &queries));
    for (size_t row = 0; row < sizes->rows; row++)
        ((double *)queries.data)[row] = (double)qg_sampled_query(sizes->queries, sizes->rows, row);
    check(qg_dump_tensor(run.context, group, "query_of_row", &queries, &(qg_axes){.names = {"row"}}));
    qg_tensor_free(&queries);
}

qg_group *dump_attention(qg_group *parent, const char *name, const attention_inputs *inputs,
                         const qg_recipe *recipe, const qg_provenance *provenance, const qg_tensor *fake,
                         const qg_tensor *real)
{
    qg_group *group;
    char *mask = describe_mask(&inputs->options);
    bool sampled = inputs->sizes.rows < inputs->sizes.queries;
    qg_axes axes = attention_axes(inputs, sampled ? "row" : "query", "head");
    check(qg_dump_group(run.context, parent, name, &group));
    check(qg_dump_text(run.context, group, "recipe", recipe->spec));
    check(qg_dump_text(run.context, group, "layout", layout_name(inputs)));
    check(qg_dump_text(run.context, group, "mask", mask));
    check(qg_dump_text(run.context, group, "out_type", qg_type_name(recipe->out_type)));
    check(qg_dump_count(run.context, group, "queries", inputs->sizes.queries));
    check(qg_dump_count(run.context, group, "keys", inputs->sizes.keys));
    check(qg_dump_count(run.context, group, "rows", inputs->sizes.rows));
    if (inputs->options.scale != 0)
        check(qg_dump_number(run.context, group, "softmax_scale", inputs->options.scale));
    dump_provenance(group, provenance);
    check(qg_dump_tensor(run.context, group, "reference", &inputs->reference, &axes));
    if (fake->data)
        check(qg_dump_tensor(run.context, group, "fake", fake, &axes));
    check(qg_dump_tensor(run.context, group, "real", real, &axes));
    if (sampled)
        dump_sampled_queries(group, &inputs->sizes);
    free(mask);
    return group;
}

void free_attention_inputs(attention_inputs *inputs)
{
    qg_tensor_free(&inputs->q);
    qg_tensor_free(&inputs->k);
    qg_tensor_free(&inputs->v);
    qg_tensor_free(&inputs->reference);
}
