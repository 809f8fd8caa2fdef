#include "attention_report.h"

#include <stdlib.h>

/* The first query of one of the report's runs of rows. */
static size_t position_of(const attention_outcome *result, size_t index)
{
    const qg_attention_sizes *sizes = &result->inputs->sizes;
    return qg_sampled_query(sizes->queries, sizes->rows, index * result->report.position_rows);
}

void add_attention_places(table *places, const attention_outcome *result)
{
    const qg_attention_report *report = &result->report;
    for (size_t i = 0; i < report->heads + report->positions; i++) {
        bool is_head = i < report->heads;
        table_row(places);
        table_text(places, "setting", result->name);
        table_text(places, "panel", is_head ? "head" : "query position");
        table_count(places, "place", is_head ? i : position_of(result, i - report->heads));
        table_number(places, "error",
                     (is_head ? report->by_head[i] : report->by_position[i - report->heads]).relative_norm);
    }
}

static void dump_errors(qg_group *group, const char *axis, const qg_metrics *metrics, size_t count)
{
    qg_tensor errors;
    check(qg_tensor_create(run.context, QG_F64, (qg_shape){1, {count}}, &errors));
    for (int relative = 0; relative < 2; relative++) {
        for (size_t i = 0; i < count; i++)
            ((double *)errors.data)[i] = relative ? metrics[i].relative_norm : metrics[i].rmse;
        char *name = format_text("%s_by_%s", relative ? "relative_error" : "rmse", axis);
        check(qg_dump_tensor(run.context, group, name, &errors, &(qg_axes){.names = {axis}}));
        free(name);
    }
    qg_tensor_free(&errors);
}

void dump_attention_outcome(qg_group *parent, const attention_outcome *result)
{
    const attention_inputs *inputs = result->inputs;
    const qg_attention_report *report = &result->report;
    qg_group *group = dump_attention(parent, result->name, inputs, result->recipe, &report->run.provenance,
                                     &report->fake, &report->real);
    check(qg_dump_text(run.context, group, "fake_type", qg_type_name(result->fake_type)));
    check(qg_dump_count(run.context, group, "p_visible", report->run.weights.visible));
    check(qg_dump_count(run.context, group, "p_underflowed", report->run.weights.underflowed));
    check(qg_dump_count(run.context, group, "p_saturated", report->run.weights.saturated));
    qg_axes q_axes = attention_axes(inputs, "query", "head"),
            kv_axes = attention_axes(inputs, "key", "kv_head");
    qg_axes lse_axes = {.names = {"batch", "head", report->rows < inputs->sizes.queries ? "row" : "query"}};
    check(qg_dump_tensor(run.context, group, "lse", &report->lse, &lse_axes));
    check(qg_dump_tensor(run.context, group, "q", &inputs->q, &q_axes));
    check(qg_dump_tensor(run.context, group, "k", &inputs->k, &kv_axes));
    check(qg_dump_tensor(run.context, group, "v", &inputs->v, &kv_axes));
    dump_errors(group, "head", report->by_head, report->heads);
    dump_errors(group, "position", report->by_position, report->positions);
    double firsts[QG_MOST_POSITIONS];
    for (size_t i = 0; i < report->positions; i++)
        firsts[i] = (double)position_of(result, i);
    check(qg_dump_tensor(run.context, group, "first_query",
                         &(qg_tensor){firsts, QG_F64, .shape = {1, {report->positions}}},
                         &(qg_axes){.names = {"position"}}));
}

static double percent(size_t part, size_t whole)
{
    return whole ? 100 * (double)part / (double)whole : 0;
}

void show_attention_outcome(const attention_outcome *result)
{
    const qg_attention_report *report = &result->report;
    const qg_weight_counts *weights = &report->run.weights;
    table rows = {0};
    for (qg_attention_comparison i = 0; i < QG_ATTENTION_COMPARISONS; i++) {
        table_row(&rows);
        table_text(&rows, "part", i < QG_STAGE_QK ? "results" : "chain");
        table_text(&rows, "comparison", qg_attention_comparison_name(i));
        table_text(&rows, "stage", qg_attention_comparison_description(i));
        table_metrics(&rows, &report->metrics[i]);
    }
    run_note("%s", "");
    run_note("== %s, rounded to %s", result->name, qg_type_name(result->recipe->out_type));
    note_provenance(&report->run.provenance);
    run_note("P:    %.3g%% underflowed to zero, %.3g%% saturated",
             percent(weights->underflowed, weights->visible), percent(weights->saturated, weights->visible));
    run_note("%s", "");
    run_show(&rows, "comparison max_abs mean_abs max_rel mean_rel rmse cosine sqnr_db gain",
             (row_filter){"part", "results"});
    run_note("%s", "");
    if (report->stage_rows < report->rows)
        run_note("On %zu queries of each head:", report->stage_rows);
    run_show(&rows, "stage relative_norm rmse mean_error gain", (row_filter){"part", "chain"});
    table_free(&rows);
}

static size_t count_non_finite(const qg_tensor *tensor)
{
    qg_metrics metrics;
    check(qg_measure(run.context, tensor, tensor, NULL, &metrics));
    return metrics.non_finite;
}

void warn_of_non_finite(const char *layer, const attention_outcome *result)
{
    const attention_inputs *inputs = result->inputs;
    size_t real = result->report.metrics[QG_ATTENTION_REAL_VS_REFERENCE].non_finite;
    size_t fake = result->report.metrics[QG_ATTENTION_FAKE_VS_REFERENCE].non_finite;
    if (real + fake > 0)
        warn("%s%s%s: the errors leave out %zu real and %zu fake outputs of %zu for NaN or Inf (Q has %zu, K "
             "%zu, V %zu)",
             layer ? layer : "", layer ? ", " : "", result->name, real, fake,
             qg_count(&result->report.real.shape), count_non_finite(&inputs->q), count_non_finite(&inputs->k),
             count_non_finite(&inputs->v));
}
