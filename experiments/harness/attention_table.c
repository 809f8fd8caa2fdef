#include "attention_table.h"

#include <stdlib.h>
#include <string.h>

enum { HOPPER = 90 };

static const row_filter against_reference = {"comparison", "real_vs_reference"};

typedef struct {
    qg_recipe recipe;
    qg_attention_run outcome;
    qg_tensor real;
} real_result;

typedef struct {
    table *results;
    const attention_case *shape;
    char *name;
    attention_inputs inputs;
    qg_tensor fake;
    real_result baseline;
    double bf16_seconds; /* 0 without tensor cores */
    qg_group *group;
} open_case;

static const qg_gpu_info *gpu_in_use(void)
{
    return run.device == QG_DEVICE_CPU ? NULL : qg_gpu_find(run.context);
}

static bool on_hopper(void)
{
    return gpu_in_use() && gpu_in_use()->compute_capability == HOPPER;
}

void use_gpu_for_every_size(void)
{
    check(qg_set_device(run.context, gpu_in_use() ? QG_DEVICE_GPU : QG_DEVICE_CPU));
}

double attention_case_work(const attention_case *shape, size_t methods)
{
    return (double)(shape->batch * shape->heads * (shape->queries + shape->keys) * shape->dim *
                    (methods + 1));
}

static qg_tensor draw(const attention_case *shape, uint64_t stream, size_t tokens, size_t heads)
{
    qg_tensor tensor = {0};
    check(qg_random_tensor(run.context, shape->distribution, run.seed, stream, shape->type,
                           (qg_shape){4, {shape->batch, tokens, heads, shape->dim}}, &tensor));
    return tensor;
}

static real_result run_real(const open_case *open, const char *spec, const char *chip)
{
    const attention_inputs *inputs = &open->inputs;
    real_result result = {.recipe = run_recipe(spec, chip)};
    /* A kernel's first launch includes loading it, so a timed one runs again. */
    for (int pass = 0; pass < (result.outcome.provenance.engine == QG_ENGINE_TENSOR_CORES ? 2 : 1); pass++)
        check(qg_real_attention(run.context, &inputs->q, &inputs->k, &inputs->v, &result.recipe,
                                &inputs->options, &result.real, NULL, &result.outcome));
    return result;
}

static char *name_case(const attention_case *shape)
{
    char *tokens = shape->queries == shape->keys ? format_text("%zu", shape->keys)
                                                 : format_text("%zu:%zu", shape->queries, shape->keys);
    char *name = format_text("%zux%sx%zux%zu%s", shape->batch, tokens, shape->heads, shape->dim,
                             shape->causal ? " causal" : "");
    free(tokens);
    return name;
}

static void begin_case(open_case *open)
{
    const attention_case *shape = open->shape;
    attention_inputs *inputs = &open->inputs;
    progress_step(open->name, attention_case_work(shape, 0));
    use_gpu_for_every_size();
    *inputs =
        (attention_inputs){.options = {.causal = shape->causal, .rows = gpu_in_use() ? 0 : shape->cpu_rows},
                           .q = draw(shape, 0, shape->queries, shape->heads),
                           .k = draw(shape, 1, shape->keys, shape->kv_heads),
                           .v = draw(shape, 2, shape->keys, shape->kv_heads)};
    check(qg_size_attention(run.context, &inputs->q.shape, &inputs->k.shape, &inputs->v.shape,
                            &inputs->options, &inputs->sizes));
    check(qg_reference_attention(run.context, &inputs->q, &inputs->k, &inputs->v, &inputs->options,
                                 &inputs->reference, NULL));
    if (shape->baseline)
        open->baseline = run_real(open, shape->baseline, NULL);
    if (on_hopper()) {
        real_result yardstick = run_real(open, "fa3-bf16", NULL);
        open->bf16_seconds = yardstick.outcome.provenance.seconds;
        qg_tensor_free(&yardstick.real);
    }
    if (run.dump)
        check(qg_dump_group(run.context, run.dump, open->name, &open->group));
}

static void add_figures(table *results, const published_figure *figures, const char *comparison)
{
    static const char *const columns[] = {"published_rmse", "published_cosine", "published_max_abs",
                                          "published_mean_abs"};
    table_published(results, 0, 0, NULL);
    for (const published_figure *figure = figures; figure < figures + MOST_FIGURES && figure->source;
         figure++) {
        if (strcmp(figure->comparison, comparison) != 0)
            continue;
        cell ours = table_cell(results, results->row_count - 1, figure->metric);
        if (figure == figures)
            table_published(results, ours.number, figure->value, figure->source);
        for (size_t i = 0; i < COUNT_OF(columns); i++) {
            if (strcmp(columns[i] + strlen("published_"), figure->metric) != 0)
                continue;
            if (ours.kind == CELL_FIXED)
                table_fixed(results, columns[i], figure->value, 5);
            else
                table_number(results, columns[i], figure->value);
        }
    }
}

static void add_row(const open_case *open, const attention_method *method, const real_result *result,
                    const char *comparison, const qg_tensor *values, const qg_tensor *baseline)
{
    table *results = open->results;
    const qg_attention_run *outcome = &result->outcome;
    qg_metrics metrics;
    check(qg_measure(run.context, values, baseline, &open->inputs.reference, &metrics));
    char *label = format_text("%s%s", method->label ? method->label : method->spec,
                              result->recipe.chip.row ? " on h100" : "");
    table_row(results);
    table_text(results, "case", open->name);
    table_text(results, "distribution", qg_distribution_name(open->shape->distribution));
    table_text(results, "method", label);
    table_attention(results, &open->inputs, &result->recipe, outcome, comparison, &metrics);
    table_text(results, "speedup", NULL);
    table_text(results, "total_speedup", NULL);
    if (outcome->provenance.engine == QG_ENGINE_TENSOR_CORES && open->bf16_seconds > 0) {
        double seconds = outcome->provenance.seconds;
        table_fixed(results, "speedup", open->bf16_seconds / seconds, 2);
        table_fixed(results, "total_speedup", open->bf16_seconds / (seconds + outcome->quantize_seconds), 2);
    }
    add_figures(results, method->figures, result->recipe.chip.row ? "" : comparison);
    free(label);
}

/* Frees the result. */
static void report(const open_case *open, const attention_method *method, real_result *result)
{
    const qg_tensor *reference = &open->inputs.reference;
    add_row(open, method, result, against_reference.text, &result->real, reference);
    if (open->shape->baseline)
        add_row(open, method, result, open->shape->baseline_comparison, &result->real, &open->baseline.real);
    if (open->fake.data) {
        add_row(open, method, result, "fake_vs_reference", &open->fake, reference);
        add_row(open, method, result, "real_vs_fake", &result->real, &open->fake);
    }
    if (open->group) {
        char *name = format_text("%s%s", method->spec, result->recipe.chip.row ? " on h100" : "");
        dump_attention(open->group, name, &open->inputs, &result->recipe, &result->outcome.provenance,
                       &open->fake, &result->real);
        free(name);
    }
    qg_tensor_free(&result->real);
}

static void run_method(open_case *open, const attention_method *method)
{
    const attention_inputs *inputs = &open->inputs;
    real_result result = open->baseline;
    result.real.release = NULL;
    if (!open->shape->baseline || strcmp(method->spec, open->shape->baseline) != 0)
        result = run_real(open, method->spec, NULL);
    if (method->fake != PREVIOUS_FAKE)
        qg_tensor_free(&open->fake);
    if (method->fake == OWN_FAKE)
        check(qg_fake_attention(run.context, &inputs->q, &inputs->k, &inputs->v, &result.recipe, QG_BF16,
                                &inputs->options, &open->fake, NULL));
    bool is_foreign = strcmp(result.outcome.provenance.chip, "h100") != 0;
    report(open, method, &result);
    if (is_foreign && on_hopper()) {
        result = run_real(open, method->spec, "h100");
        report(open, method, &result);
    }
}

void run_attention_case(table *results, const attention_case *shape, const attention_method *methods,
                        size_t count)
{
    open_case open = {results, shape, .name = name_case(shape)};
    begin_case(&open);
    for (size_t i = 0; i < count; i++) {
        progress_step(open.name, attention_case_work(shape, 0));
        run_method(&open, &methods[i]);
    }
    qg_tensor_free(&open.fake);
    qg_tensor_free(&open.baseline.real);
    free_attention_inputs(&open.inputs);
    free(open.name);
}

static void copy_cells(table *to, const table *from, size_t row, const char *const *columns, size_t count)
{
    table_row(to);
    for (size_t i = 0; i < count; i++) {
        cell value = table_cell(from, row, columns[i]);
        if (value.kind == CELL_FIXED)
            table_fixed(to, columns[i], value.number, value.decimals);
        else if (value.kind == CELL_SCIENTIFIC)
            table_number(to, columns[i], value.number);
        else
            table_text(to, columns[i], value.kind == CELL_TEXT ? value.text : NULL);
    }
}

static bool repeats_earlier(const table *results, size_t row)
{
    row_filter method = {"method", table_cell(results, row, "method").text};
    row_filter engine = {"engine", table_cell(results, row, "engine").text};
    row_filter evidence = {"evidence", table_cell(results, row, "evidence").text};
    for (size_t i = 0; i < row; i++)
        if (table_matches(results, i, method) && table_matches(results, i, engine) &&
            table_matches(results, i, evidence))
            return true;
    return false;
}

void show_attention_runs(const table *results)
{
    static const char *const origin[] = {"method", "recipe", "chip", "engine", "evidence"};
    static const char *const speed[] = {"case",   "distribution", "method",        "seconds",
                                        "tflops", "speedup",      "total_seconds", "total_speedup"};
    table origins = {0}, speeds = {0};
    for (size_t row = 0; row < results->row_count; row++) {
        if (!repeats_earlier(results, row))
            copy_cells(&origins, results, row, origin, COUNT_OF(origin));
        if (table_matches(results, row, against_reference) &&
            table_cell(results, row, "tflops").kind != CELL_EMPTY)
            copy_cells(&speeds, results, row, speed, COUNT_OF(speed));
    }
    run_note("%s", "");
    run_note("A case is batch x tokens (or queries:keys) x heads x dim. `rows` evenly spaced queries of each "
             "head");
    run_note("were computed%s.", gpu_in_use() ? ", which is all of them" : "; with a GPU, all are");
    run_note("%s", "");
    run_show(&origins, NULL, ALL_ROWS);
    if (speeds.row_count) {
        run_note("%s", "");
        run_note("On tensor cores. Speed-ups are over fa3-bf16; the totals take in quantization.");
        run_show(&speeds, NULL, ALL_ROWS);
    }
    table_free(&origins);
    table_free(&speeds);
}
