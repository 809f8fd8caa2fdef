/* qg-gemm: reference, fake and real for one product, or for every linear layer of a capture. */
#include <stdlib.h>
#include <string.h>

#include "harness/capture.h"
#include "harness/explanation.h"
#include "harness/harness.h"
#include "harness/product.h"

enum { X, W };

static struct {
    const char *x, *w, *capture, *explain;
    text_list formats, x_formats, w_formats, chips;
    size_t w_is_kn, accumulation, fake_type, out_type;
    bool chain;
} given;

static const qg_type types[] = {QG_BF16, QG_FP16, QG_F32, QG_F64}; /* in the order of the choices below */

static const option options[] = {
    {"x", "SOURCE", "the activations, [..., K]", .text = &given.x},
    {"w", "SOURCE", "the weights, [N, K]", .text = &given.w},
    {"w-layout", "nk|kn", "kn if W is stored as [K, N] (default nk)", .choice = &given.w_is_kn},
    {"capture", "FILE", "in place of --x and --w: rank every LAYER.x and LAYER.w", .text = &given.capture},
    {"format", "SPEC", "the format of both operands; repeat it to compare", .list = &given.formats},
    {"x-format", "SPEC", "X's own format; W then has --format's, or bf16", .list = &given.x_formats},
    {"w-format", "SPEC", "W's own format; X then has --format's, or bf16", .list = &given.w_formats},
    {"chip", "NAME", "whose arithmetic real has (default: by format); may repeat", .list = &given.chips},
    {"accumulate", "promoted|fast", "FP8 on Hopper and Ada (default promoted)",
     .choice = &given.accumulation},
    {"fake-type", "bf16|fp16|f32|f64", "fake's dequantized operands (default bf16)",
     .choice = &given.fake_type},
    {"out-type", "bf16|fp16|f32", "what fake and real are rounded to (default bf16)",
     .choice = &given.out_type},
    {"chain", NULL, "add a CSV row for each step of the chain", .flag = &given.chain},
    {"explain", "SOURCE", "find what made this Y; formats and chips are then hints", .text = &given.explain},
    {0},
};

/* One pair of formats on one chip. */
typedef struct {
    qg_product_options options;
    char *label; /* the formats */
    char *name;  /* with the chip too, if there are several */
} setting;

static setting *settings;
static size_t setting_count;

static void add_settings(const char *x_spec, const char *w_spec)
{
    qg_product_options chosen = {
        .x_format = run_format(x_spec, X),
        .w_format = run_format(w_spec, W),
        .real.accumulation = (qg_accumulation)given.accumulation,
        .fake_type = types[given.fake_type],
        .out_type = types[given.out_type],
    };
    for (size_t i = 0; i == 0 || i < given.chips.count; i++) {
        if (given.chips.count > 0)
            check(qg_chip_parse(run.context, given.chips.items[i], &chosen.real.chip));
        char *label = strcmp(x_spec, w_spec) == 0 ? format_text("%s", x_spec)
                                                  : format_text("x=%s w=%s", x_spec, w_spec);
        char *name = given.chips.count > 1 ? format_text("%s on %s", label, given.chips.items[i]) : label;
        settings = grow_array(settings, &setting_count, sizeof *settings);
        settings[setting_count - 1] = (setting){chosen, label, name};
    }
}

static void read_settings(void)
{
    for (size_t i = 0; i < given.formats.count; i++) {
        run_format(given.formats.items[i], 0); /* A wrong one is an error even where it is overridden. */
        if (given.x_formats.count + given.w_formats.count == 0)
            add_settings(given.formats.items[i], given.formats.items[i]);
    }
    if (given.x_formats.count + given.w_formats.count == 0)
        return;
    if (given.formats.count == 0)
        text_list_add(&given.formats, "bf16");
    const text_list *xs = given.x_formats.count ? &given.x_formats : &given.formats;
    const text_list *ws = given.w_formats.count ? &given.w_formats : &given.formats;
    for (size_t i = 0; i < xs->count; i++)
        for (size_t j = 0; j < ws->count; j++)
            add_settings(xs->items[i], ws->items[j]);
}

/* Checks all that the headers tell before anything is read, and returns the number of multiply-adds. */
static double check_product(const char *layer, const qg_source_entry *x_entry, const qg_source_entry *w_entry)
{
    const qg_shape *x = &x_entry->shape, *w = &w_entry->shape;
    qg_shape held = *w, y;
    if (w->rank == 2) {
        size_t k = qg_columns(x), k_axis = !given.w_is_kn;
        if (w->sizes[k_axis] != k)
            fail(EXIT_FAILED_RUN,
                 "%s%sshapes do not match: X is %s, so K is %zu, but W is %s, read as %s%s%s",
                 layer ? layer : "", layer ? ": " : "", qg_describe_shape(x).text, k,
                 qg_describe_shape(w).text, given.w_is_kn ? "[K, N]" : "[N, K]",
                 w->sizes[!k_axis] == k ? "; they fit with --w-layout " : "",
                 w->sizes[!k_axis] == k ? (given.w_is_kn ? "nk" : "kn") : "");
        held = qg_matrix_shape(w->sizes[!k_axis], k);
    }
    check_about(layer, qg_product_shape(run.context, x, &held, &y));
    if (given.w_is_kn)
        check_room_to_transpose(w_entry);
    qg_tensor left = {.type = x_entry->type, .shape = *x}, right = {.type = w_entry->type, .shape = held};
    for (size_t i = 0; i < setting_count && !given.explain; i++)
        check_about(layer, qg_check_product_request(run.context, &left, &right, &settings[i].options));
    return (double)qg_count(&y) * (double)qg_columns(x);
}

typedef struct {
    table results;
    table breakdown;   /* what the plot of a single product shows */
    const char *layer; /* NULL unless this is a capture */
    qg_group *group;
} destination;

static void add_rows(destination *to, const setting *chosen, const product_result *product)
{
    const qg_metrics *metrics = product->report->metrics;
    for (qg_comparison i = 0; i < (given.chain ? QG_COMPARISONS : QG_REAL_VS_FAKE + 1); i++) {
        table_row(&to->results);
        if (to->layer)
            table_text(&to->results, "layer", to->layer);
        table_product(&to->results, product, qg_comparison_name(i), &metrics[i]);
        table_text(&to->results, "setting", chosen->name);
        if (to->layer) {
            table_number(&to->results, "real_error", metrics[QG_REAL_VS_REFERENCE].relative_norm);
            table_number(&to->results, "x_error", metrics[QG_STEP_X_QUANTIZED].relative_norm);
            table_number(&to->results, "w_error", metrics[QG_STEP_W_QUANTIZED].relative_norm);
            table_number(&to->results, "adder_error", metrics[QG_STEP_ADDER].relative_norm);
        } else {
            table_text(&to->results, "x", given.x);
            table_text(&to->results, "w", given.w);
        }
    }
}

static void note_counts(const char *operand, const qg_quantize_counts *counts)
{
    run_note("%s:    %zu saturated, %zu flushed to zero, %zu NaN or Inf", operand, counts->saturated,
             counts->flushed, counts->non_finite);
}

static void show_report(table *breakdown, const setting *chosen, const qg_product_report *report)
{
    table rows = {0};
    for (qg_comparison i = 0; i < QG_COMPARISONS; i++) {
        table_row(&rows);
        table_text(&rows, "part", i < QG_STEP_X_QUANTIZED ? "results" : "chain");
        table_text(&rows, "comparison", qg_comparison_name(i));
        table_text(&rows, "step", qg_comparison_description(i));
        table_metrics(&rows, &report->metrics[i]);
        table_row(breakdown);
        table_text(breakdown, "setting", chosen->name);
        table_text(breakdown, "step", qg_comparison_description(i));
        table_number(breakdown, "relative_norm", report->metrics[i].relative_norm);
    }
    run_note("%s", "");
    run_note("== %s", chosen->name);
    note_provenance(&report->provenance);
    note_counts("X", &report->x_counts);
    note_counts("W", &report->w_counts);
    run_note("%s", "");
    run_show(&rows, "comparison max_abs mean_abs max_rel mean_rel rmse cosine sqnr_db gain",
             (row_filter){"part", "results"});
    run_note("%s", "");
    run_show(&rows, "step relative_norm rmse mean_error gain", (row_filter){"part", "chain"});
    table_free(&rows);
}

static void warn_of_non_finite(const char *layer, const setting *chosen, const qg_product_report *report)
{
    size_t real = report->metrics[QG_REAL_VS_REFERENCE].non_finite;
    size_t fake = report->metrics[QG_FAKE_VS_REFERENCE].non_finite;
    if (real + fake > 0)
        warn("%s%s%s: the errors leave out %zu real and %zu fake outputs of %zu for NaN or Inf (X has %zu, W "
             "%zu)",
             layer ? layer : "", layer ? ", " : "", chosen->name, real, fake, qg_count(&report->real.shape),
             report->x_counts.non_finite, report->w_counts.non_finite);
}

/* Frees the operands. */
static void compare(destination *to, qg_tensor x, qg_tensor w, double work)
{
    if (given.w_is_kn)
        transpose(&w);
    qg_tensor reference = {0};
    for (const setting *chosen = settings; chosen < settings + setting_count; chosen++) {
        progress_step(to->layer ? to->layer : chosen->name, work);
        qg_product_report report = {0};
        check_about(to->layer,
                    qg_compare_product(run.context, &x, &w, &chosen->options, &reference, &report));
        product_result product = {chosen->label,    &x,     &w, &reference, given.w_is_kn,
                                  &chosen->options, &report};
        add_rows(to, chosen, &product);
        if (to->group)
            dump_product(to->group, chosen->name, &product);
        if (!to->layer)
            show_report(&to->breakdown, chosen, &report);
        warn_of_non_finite(to->layer, chosen, &report);
        qg_product_report_free(&report);
    }
    qg_tensor_free(&reference);
    qg_tensor_free(&x);
    qg_tensor_free(&w);
}

static const row_filter real_rows = {"comparison", "real_vs_reference"};

static table study_product(void)
{
    run_input x = run_operand(given.x, X), w = run_operand(given.w, W);
    double work = check_product(NULL, x.entry, w.entry);
    run_note("X: %s, %s, from %s", qg_describe_shape(&x.entry->shape).text, x.entry->stored, given.x);
    run_note("W: %s read as %s, %s, from %s", qg_describe_shape(&w.entry->shape).text,
             given.w_is_kn ? "[K, N]" : "[N, K]", w.entry->stored, given.w);
    run_note("Y = X @ W%s; fake has %s operands; fake and real are rounded to %s", given.w_is_kn ? "" : ".T",
             qg_type_name(types[given.fake_type]), qg_type_name(types[given.out_type]));
    destination to = {.group = run.dump};
    progress_begin(work * (double)setting_count);
    compare(&to, run_read(&x), run_read(&w), work);
    if (setting_count > 1) {
        run_note("%s", "");
        run_note("== real against the reference");
        run_show(&to.results, "format chip max_abs mean_abs rmse cosine sqnr_db gain", real_rows);
    }
    run_plot(&(plot){PLOT_DOTS, "The product's error, and each step's own", .position = "step",
                     .value = "relative_norm", .value_label = "relative error (2-norm)", .series = "setting",
                     .log_value = true},
             &to.breakdown);
    table_free(&to.breakdown);
    return to.results;
}

static table explain(void)
{
    if (given.chips.count > 0 && setting_count == 0)
        warn("--chip is a hint only together with a format; trying the usual chips");
    qg_tensor output = load_explained(given.explain);
    run_input x_input = run_operand(given.x, X), w_input = run_operand(given.w, W);
    check_product(NULL, x_input.entry, w_input.entry);
    qg_tensor x = run_read(&x_input), w = run_read(&w_input);
    if (given.w_is_kn)
        transpose(&w);
    qg_product_options *hints = allocated(calloc(setting_count + 1, sizeof *hints));
    for (size_t i = 0; i < setting_count; i++)
        hints[i] = settings[i].options;
    qg_explanation explanation;
    progress_step("trying candidates", 1);
    check(qg_explain_product(run.context, &x, &w, &output, hints, setting_count, &explanation));
    free(hints);
    qg_tensor_free(&x);
    qg_tensor_free(&w);
    qg_tensor_free(&output);
    return report_explanation(&explanation);
}

static double check_layer(const capture *model, size_t layer)
{
    const size_t *entries = model->layers[layer].entries;
    return check_product(model->layers[layer].name, qg_source_entry_at(model->source, entries[X]),
                         qg_source_entry_at(model->source, entries[W]));
}

static table study_capture(void)
{
    capture model = capture_open(given.capture, "xw");
    double work = 0;
    for (size_t i = 0; i < model.count; i++)
        work += check_layer(&model, i);
    progress_begin(work * (double)setting_count);
    destination to = {0};
    for (size_t i = 0; i < model.count; i++) {
        to.layer = model.layers[i].name;
        if (run.dump)
            check(qg_dump_group(run.context, run.dump, to.layer, &to.group));
        double layer_work = check_layer(&model, i);
        compare(&to, capture_read(&model, i, X), capture_read(&model, i, W), layer_work);
    }
    run_plot(&(plot){PLOT_DOTS, "Real against the reference, by layer", real_rows, .position = "layer",
                     .value = "real_error", .value_label = "relative error (2-norm)", .series = "setting",
                     .log_value = true},
             &to.results);
    table_rank(&to.results, "real_error");
    run_note("Layers with the largest error first. Errors are relative 2-norms; W is read as %s.",
             given.w_is_kn ? "[K, N]" : "[N, K]");
    run_show(&to.results,
             "layer m n k format real_error x_error w_error adder_error gain chip engine evidence",
             real_rows);
    capture_close(&model);
    return to.results;
}

int main(int argc, char **argv)
{
    run_start(
        &(program){
            "--x SOURCE --w SOURCE --format SPEC",
            "Computes Y = X @ W.T three ways: in float64 (reference), from dequantized operands (fake),\n"
            "and as a chip's tensor cores do (real). Shows how they differ, and which step is the cause.",
            options, .takes = TAKES_OUT | TAKES_PLOT | TAKES_DEVICE | TAKES_PART},
        argc, argv);
    if (given.capture ? given.x || given.w : !given.x || !given.w)
        fail(EXIT_BAD_USAGE, "give either --x SOURCE and --w SOURCE, or --capture FILE; see --help");
    if (!given.capture && run.parts > 1)
        fail(EXIT_BAD_USAGE, "--part divides the layers of --capture, and there is none");
    if (given.capture && given.explain)
        fail(EXIT_BAD_USAGE, "--explain takes one product: give --x and --w, not --capture");
    read_settings();
    if (setting_count == 0 && !given.explain)
        fail(EXIT_BAD_USAGE, "--format SPEC is required; see --list");
    table results = given.capture ? study_capture() : given.explain ? explain() : study_product();
    return run_finish(&results);
}
