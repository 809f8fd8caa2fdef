/* qg-attn: reference, fake and real for one attention, or for every attention layer of a capture. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness/attention_report.h"
#include "harness/capture.h"
#include "harness/explanation.h"

enum { Q, K, V };

static struct {
    const char *q, *k, *v, *capture, *explain, *window, *scale;
    text_list recipes, chips;
    size_t layout, rows, fake_type, out_type;
    bool causal, top_left, chain;
} given = {.out_type = SIZE_MAX, .rows = SIZE_MAX};

static const qg_type types[] = {QG_BF16, QG_FP16, QG_F32, QG_F64}; /* in the order of the choices below */

static const option options[] = {
    {"q", "SOURCE", "the queries, [batch, tokens, heads, dim]", .text = &given.q},
    {"k", "SOURCE", "the keys; their heads must divide Q's", .text = &given.k},
    {"v", "SOURCE", "the values, in K's shape", .text = &given.v},
    {"layout", "bshd|bhsd", "bhsd for PyTorch's [batch, heads, tokens, dim] (default bshd)",
     .choice = &given.layout},
    {"capture", "FILE", "in place of --q, --k and --v: rank every LAYER.q, .k and .v",
     .text = &given.capture},
    {"recipe", "SPEC", "the kernel to replay; repeat it to compare", .list = &given.recipes},
    {"chip", "NAME", "whose adders real has (default: the recipe's); may repeat", .list = &given.chips},
    {"causal", NULL, "hide later keys; the last query stands at the last key", .flag = &given.causal},
    {"window", "LEFT[,RIGHT]", "see only so many keys before and after; -1 for all", .text = &given.window},
    {"top-left", NULL, "for the mask, the first query stands at the first key", .flag = &given.top_left},
    {"scale", "X", "the softmax scale (default 1 / sqrt(dim))", .text = &given.scale},
    {"rows", "N", "compute only N evenly spaced queries of each head", .number = &given.rows},
    {"fake-type", "bf16|fp16|f32|f64", "fake's dequantized operands (default bf16)",
     .choice = &given.fake_type},
    {"out-type", "bf16|fp16|f32", "what fake and real are rounded to (default: the recipe's)",
     .choice = &given.out_type},
    {"chain", NULL, "add a CSV row for each stage", .flag = &given.chain},
    {"explain", "SOURCE", "your kernel's output: find the recipe or mistake behind it",
     .text = &given.explain},
    {0},
};

/* Each recipe on each chip. */
static qg_recipe *recipes;
static size_t recipe_count;
static qg_attention_options settings;

static void read_recipes(void)
{
    for (size_t i = 0; i < given.recipes.count; i++) {
        for (size_t j = 0; j == 0 || j < given.chips.count; j++) {
            recipes = grow_array(recipes, &recipe_count, sizeof *recipes);
            recipes[recipe_count - 1] =
                run_recipe(given.recipes.items[i], given.chips.count ? given.chips.items[j] : NULL);
            if (given.out_type != SIZE_MAX)
                recipes[recipe_count - 1].out_type = types[given.out_type];
        }
    }
}

static size_t read_window_side(const char *text, char **end)
{
    errno = 0;
    long long keys = strtoll(text, end, 10);
    if (*end == text || errno || keys < -1 || (**end && (text != given.window || **end != ',')))
        fail(EXIT_BAD_USAGE, "--window takes LEFT or LEFT,RIGHT, each a number of keys or -1, not '%s'",
             given.window);
    return keys < 0 ? SIZE_MAX : (size_t)keys;
}

static void read_settings(void)
{
    settings =
        (qg_attention_options){(qg_attention_layout)given.layout, given.causal, .top_left = given.top_left,
                               .rows = given.rows == SIZE_MAX ? 0 : given.rows};
    char *end;
    if (given.rows == 0)
        fail(EXIT_BAD_USAGE, "--rows must be at least 1");
    if (given.top_left && !given.causal && !given.window && !given.capture)
        fail(EXIT_BAD_USAGE, "--top-left aligns --causal or --window, and there is neither");
    if (given.window) {
        settings.windowed = true;
        settings.window_left = read_window_side(given.window, &end);
        settings.window_right = *end ? read_window_side(end + 1, &end) : settings.window_left;
    }
    if (given.scale) {
        settings.scale = strtod(given.scale, &end);
        if (*end || !(settings.scale > 0) || isinf(settings.scale))
            fail(EXIT_BAD_USAGE, "--scale takes a positive number, not '%s'", given.scale);
    }
}

static double work_of(const qg_attention_sizes *sizes)
{
    return sizes->pairs * (double)sizes->dim + 1;
}

typedef struct {
    table results;
    table places;      /* what the plot of a single attention shows */
    const char *layer; /* NULL unless this is a capture */
    qg_group *group;
} destination;

static void add_rows(destination *to, const attention_outcome *result)
{
    const qg_attention_report *report = &result->report;
    for (qg_attention_comparison i = 0; i < (given.chain ? QG_ATTENTION_COMPARISONS : QG_STAGE_QK); i++) {
        table_row(&to->results);
        if (to->layer)
            table_text(&to->results, "layer", to->layer);
        table_attention(&to->results, result->inputs, result->recipe, &report->run,
                        qg_attention_comparison_name(i), &report->metrics[i]);
        if (i >= QG_STAGE_QK)
            table_count(&to->results, "rows", report->stage_rows);
        table_text(&to->results, "fake_type", qg_type_name(types[given.fake_type]));
        table_text(&to->results, "setting", result->name);
        table_stages(&to->results, report);
    }
}

/* Frees the inputs. */
static void compare(destination *to, attention_inputs *inputs)
{
    for (const qg_recipe *recipe = recipes; recipe < recipes + recipe_count; recipe++) {
        attention_outcome result = {inputs, recipe, types[given.fake_type],
                                    .name = given.chips.count > 1
                                                ? format_text("%s on %s", recipe->spec, recipe->chip.spec)
                                                : format_text("%s", recipe->spec)};
        progress_step(to->layer ? to->layer : result.name, work_of(&inputs->sizes));
        check_about(to->layer, qg_compare_attention(run.context, &inputs->q, &inputs->k, &inputs->v, recipe,
                                                    result.fake_type, &inputs->options, &inputs->reference,
                                                    &result.report));
        add_rows(to, &result);
        if (to->group)
            dump_attention_outcome(to->group, &result);
        if (!to->layer) {
            add_attention_places(&to->places, &result);
            show_attention_outcome(&result);
        }
        warn_of_non_finite(to->layer, &result);
        qg_attention_report_free(&result.report);
        free(result.name);
    }
    free_attention_inputs(inputs);
}

static attention_inputs read_inputs(void)
{
    run_input found[] = {run_operand(given.q, Q), run_operand(given.k, K), run_operand(given.v, V)};
    const char *sources[] = {given.q, given.k, given.v};
    qg_attention_sizes sizes;
    check(qg_size_attention(run.context, &found[Q].entry->shape, &found[K].entry->shape,
                            &found[V].entry->shape, &settings, &sizes));
    for (size_t i = 0; i < COUNT_OF(found); i++)
        run_note("%c: %s, %s, from %s", "QKV"[i], qg_describe_shape(&found[i].entry->shape).text,
                 found[i].entry->stored, sources[i]);
    char *mask = describe_mask(&settings);
    run_note("Read as %s: batch %zu, %zu heads on %zu KV heads, %zu queries, %zu keys, dim %zu; mask: %s",
             given.layout ? "bhsd" : "bshd", sizes.batch, sizes.heads, sizes.kv_heads, sizes.queries,
             sizes.keys, sizes.dim, mask);
    if (sizes.rows < sizes.queries)
        run_note("Sampled: %zu evenly spaced query rows of each head's %zu", sizes.rows, sizes.queries);
    free(mask);
    return (attention_inputs){sizes, settings, run_read(&found[Q]), run_read(&found[K]),
                              .v = run_read(&found[V])};
}

static const row_filter real_rows = {"comparison", "real_vs_reference"};

static table study_attention(void)
{
    attention_inputs inputs = read_inputs();
    destination to = {.group = run.dump};
    progress_begin(work_of(&inputs.sizes) * (double)recipe_count);
    compare(&to, &inputs);
    if (recipe_count > 1) {
        run_note("%s", "");
        run_note("== real against the reference");
        run_show(&to.results, "recipe chip max_abs mean_abs rmse cosine sqnr_db gain", real_rows);
    }
    run_plot(&(plot){PLOT_LINES, "Real attention against the reference", .position = "place",
                     .value = "error", .value_label = "relative error (2-norm)", .series = "setting",
                     .panel = "panel", .log_value = true},
             &to.places);
    table_free(&to.places);
    return to.results;
}

/* A capture marks each layer that its model masks with an entry LAYER.causal. */
static bool is_marked_causal(const capture *model, const char *layer)
{
    size_t length = strlen(layer);
    for (size_t i = 0; i < qg_source_count(model->source); i++) {
        const char *name = qg_source_entry_at(model->source, i)->name;
        if (strncmp(name, layer, length) == 0 &&
            (strcmp(name + length, ".causal") == 0 || strcmp(name + length, "/causal") == 0))
            return true;
    }
    return false;
}

/* Checks the stored shapes, and reads nothing. */
static attention_inputs describe_layer(const capture *model, size_t layer)
{
    const char *name = model->layers[layer].name;
    attention_inputs inputs = {.options = settings};
    inputs.options.causal |= is_marked_causal(model, name);
    check_about(name,
                qg_size_attention(run.context, capture_shape(model, layer, Q), capture_shape(model, layer, K),
                                  capture_shape(model, layer, V), &inputs.options, &inputs.sizes));
    return inputs;
}

static table study_capture(void)
{
    capture model = capture_open(given.capture, "qkv");
    double work = 0;
    for (size_t i = 0; i < model.count; i++) {
        attention_inputs inputs = describe_layer(&model, i);
        work += work_of(&inputs.sizes);
    }
    progress_begin(work * (double)recipe_count);
    destination to = {0};
    for (size_t i = 0; i < model.count; i++) {
        to.layer = model.layers[i].name;
        if (run.dump)
            check(qg_dump_group(run.context, run.dump, to.layer, &to.group));
        attention_inputs inputs = describe_layer(&model, i);
        inputs.q = capture_read(&model, i, Q);
        inputs.k = capture_read(&model, i, K);
        inputs.v = capture_read(&model, i, V);
        compare(&to, &inputs);
    }
    run_plot(&(plot){PLOT_DOTS, "Real attention against the reference, by layer", real_rows,
                     .position = "layer", .value = "real_error", .value_label = "relative error (2-norm)",
                     .series = "setting", .log_value = true},
             &to.results);
    table_rank(&to.results, "real_error");
    run_note("Layers with the largest error first. Errors are relative 2-norms; tensors are read as %s.",
             given.layout ? "bhsd" : "bshd");
    run_show(&to.results,
             "layer heads queries rows mask recipe real_error qk_error p_error v_error adder_error gain chip "
             "engine evidence",
             real_rows);
    capture_close(&model);
    return to.results;
}

static table explain_output(void)
{
    qg_tensor output = load_explained(given.explain);
    attention_inputs inputs = read_inputs();
    qg_explanation explanation;
    check(qg_explain_attention(run.context, &inputs.q, &inputs.k, &inputs.v, &output, &settings, recipes,
                               recipe_count, &explanation));
    free_attention_inputs(&inputs);
    qg_tensor_free(&output);
    return report_explanation(&explanation);
}

int main(int argc, char **argv)
{
    run_start(
        &(program){
            "--q SOURCE --k SOURCE --v SOURCE --recipe SPEC",
            "Computes attention three ways: in float64 (reference), from dequantized Q, K and V (fake),\n"
            "and as a real kernel does (real). Shows how they differ, and which stage is the cause.",
            options, .takes = TAKES_OUT | TAKES_PLOT | TAKES_DEVICE | TAKES_PART},
        argc, argv);
    if (given.capture ? given.q || given.k || given.v : !given.q || !given.k || !given.v)
        fail(EXIT_BAD_USAGE, "give either --q, --k and --v SOURCE, or --capture FILE; see --help");
    if (given.capture && given.explain)
        fail(EXIT_BAD_USAGE, "--explain takes one output, so it needs --q, --k and --v, not --capture");
    if (!given.capture && run.parts > 1)
        fail(EXIT_BAD_USAGE, "--part divides the layers of --capture, and there is none");
    read_recipes();
    read_settings();
    if (recipe_count == 0 && !given.explain)
        fail(EXIT_BAD_USAGE, "--recipe SPEC is required; see --list");
    table results = given.explain ? explain_output() : given.capture ? study_capture() : study_attention();
    free(recipes);
    return run_finish(&results);
}
