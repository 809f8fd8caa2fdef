/* qg-quantize: the error of formats on tensors, from one to a whole checkpoint. */
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness/explanation.h"
#include "harness/harness.h"

static struct {
    text_list sources, formats, patterns;
    size_t is_kn;
    const char *explain;
} given;

static const option options[] = {
    {"format", "SPEC", "the format; repeat it to compare", .list = &given.formats},
    {"layout", "nk|kn", "kn runs blocks down the columns, for [K, N] weights (default nk)",
     .choice = &given.is_kn},
    {"only", "PATTERN", "take only tensors whose names match, such as '*.weight'; may repeat",
     .list = &given.patterns},
    {"explain", "SOURCE", "find what made this from the tensor; --format is then a hint",
     .text = &given.explain},
    {0},
};

typedef struct {
    table results;
    double work;
    bool names_need_source;
} study;

/* `number` counts the tensors of all sources, whatever --part is. */
typedef void tensor_visitor(study *all, const char *text, qg_source *source, size_t index, size_t number);

static bool is_wanted(const qg_source_entry *entry)
{
    for (size_t i = 0; i < given.patterns.count; i++)
        if (fnmatch(given.patterns.items[i], entry->name, 0) == 0)
            return true;
    return given.patterns.count == 0;
}

/* One source is open at a time, however many there are. */
static void visit_tensors(study *all, tensor_visitor *visit, bool mention_skipped)
{
    size_t number = 0;
    for (size_t i = 0; i < given.sources.count; i++) {
        qg_source *source = run_open(given.sources.items[i], i);
        const qg_source_entry *first_skipped = NULL;
        size_t skipped = 0;
        for (size_t index = 0; index < qg_source_count(source); index++) {
            const qg_source_entry *entry = qg_source_entry_at(source, index);
            if (!is_wanted(entry))
                continue;
            if (entry->skipped && skipped++ == 0)
                first_skipped = entry;
            if (!entry->skipped && run_has_item(number++))
                visit(all, given.sources.items[i], source, index, number - 1);
        }
        if (first_skipped && mention_skipped)
            warn("%s: leaving out %zu of %zu tensors, such as '%s' (%s)", given.sources.items[i], skipped,
                 qg_source_count(source), first_skipped->name, first_skipped->skipped);
        qg_source_close(source);
    }
    if (number == 0)
        fail(EXIT_FAILED_RUN, "--only matches no floating-point tensor");
}

static bool is_transposed(const qg_shape *shape)
{
    return given.is_kn && shape->rank >= 2;
}

/* What would fail hours into a checkpoint fails here, before any tensor is read. */
static void survey(study *all, const char *text, qg_source *source, size_t index, size_t number)
{
    const qg_source_entry *entry = qg_source_entry_at(source, index);
    qg_tensor planned = {.type = entry->type, .shape = entry->shape};
    if (is_transposed(&entry->shape)) {
        check_room_to_transpose(entry);
        planned.shape.sizes[entry->shape.rank - 1] = entry->shape.sizes[entry->shape.rank - 2];
        planned.shape.sizes[entry->shape.rank - 2] = entry->shape.sizes[entry->shape.rank - 1];
    }
    for (size_t i = 0; i < given.formats.count; i++) {
        qg_format format = run_format(given.formats.items[i], number);
        check_about(entry->name, qg_check_format_request(run.context, &planned, &format));
    }
    all->work += (double)qg_count(&entry->shape) * (double)given.formats.count;
    all->names_need_source |= given.sources.count > 1 && strcmp(entry->name, text) != 0;
}

static void add_row(table *results, const char *text, const qg_source_entry *entry, const char *spec,
                    const qg_format_report *report)
{
    table_row(results);
    table_text(results, "tensor", entry->name);
    table_text(results, "format", spec);
    table_text(results, "shape", qg_describe_shape(&entry->shape).text);
    table_text(results, "type", entry->stored);
    table_count(results, "elements", qg_count(&entry->shape));
    table_fixed(results, "bits", report->bits_per_element, 3);
    table_metrics(results, &report->error);
    table_count(results, "saturated", report->counts.saturated);
    table_count(results, "flushed", report->counts.flushed);
    table_count(results, "non_finite", report->counts.non_finite);
    table_text(results, "layout", given.is_kn ? "kn" : "nk");
    table_text(results, "source", text);
}

static void dump_format(qg_group *parent, const char *spec, const qg_tensor *tensor, const qg_format *format,
                        const qg_axes *axes)
{
    qg_group *group;
    qg_quantized quantized = {0};
    check(qg_dump_group(run.context, parent, spec, &group));
    check(qg_quantize(run.context, tensor, format, &quantized));
    check(qg_dump_quantized(run.context, group, &quantized, axes));
    qg_quantized_free(&quantized);
}

static void measure(study *all, const char *text, qg_source *source, size_t index, size_t number)
{
    const qg_source_entry *entry = qg_source_entry_at(source, index);
    qg_tensor tensor;
    check(qg_source_read(run.context, source, index, &tensor));
    qg_axes axes = {0};
    if (is_transposed(&tensor.shape)) {
        transpose(&tensor);
        axes = (qg_axes){.swap = {tensor.shape.rank - 2, tensor.shape.rank - 1}};
    }
    qg_group *group = NULL;
    if (run.dump) {
        check(qg_dump_group(run.context, run.dump, entry->name, &group));
        check(qg_dump_text(run.context, group, "source", text));
        check(qg_dump_tensor(run.context, group, "input", &tensor, &axes));
    }
    for (size_t i = 0; i < given.formats.count; i++) {
        const char *spec = given.formats.items[i];
        qg_format format = run_format(spec, number);
        qg_format_report report;
        progress_step(entry->name, (double)qg_count(&tensor.shape));
        check_about(entry->name, qg_measure_format(run.context, &tensor, &format, &report));
        add_row(&all->results, text, entry, spec, &report);
        if (report.error.non_finite > report.counts.non_finite)
            warn("%s, %s: the errors leave out %zu finite values that became NaN or Inf", entry->name, spec,
                 report.error.non_finite - report.counts.non_finite);
        if (group)
            dump_format(group, spec, &tensor, &format, &axes);
    }
    qg_tensor_free(&tensor);
}

/* NaN, where no value stayed finite, is the lowest. */
static bool is_lower(double a, double b)
{
    return !isnan(b) && !(a >= b);
}

/* Each tensor has one row for each format, in order. */
static void note_worst(const table *results)
{
    run_note("%s", "");
    for (size_t format = 0; format < given.formats.count; format++) {
        size_t worst = format;
        for (size_t row = format; row < results->row_count; row += given.formats.count)
            if (is_lower(table_cell(results, row, "sqnr_db").number,
                         table_cell(results, worst, "sqnr_db").number))
                worst = row;
        run_note("Lowest SQNR in %s: %.2f dB, for %s", given.formats.items[format],
                 table_cell(results, worst, "sqnr_db").number, table_cell(results, worst, "tensor").text);
    }
}

static table study_formats(void)
{
    study all = {0};
    visit_tensors(&all, survey, true);
    progress_begin(all.work);
    visit_tensors(&all, measure, false);
    run_plot(&(plot){PLOT_DOTS, "Quantization error by tensor", .position = "tensor", .value = "sqnr_db",
                     .value_label = "SQNR (dB): higher is better", .series = "format"},
             &all.results);
#define SHOWN "tensor shape format bits mse sqnr_db max_abs gain saturated flushed non_finite"
    run_show(&all.results, all.names_need_source ? "source " SHOWN : SHOWN, ALL_ROWS);
    if (all.results.row_count > given.formats.count)
        note_worst(&all.results);
    return all.results;
}

static table explain(void)
{
    if (given.sources.count > 1)
        fail(EXIT_BAD_USAGE, "--explain takes one SOURCE: the tensor that was quantized");
    qg_tensor output = load_explained(given.explain), input = run_load(given.sources.items[0], 0);
    if (is_transposed(&input.shape) && is_transposed(&output.shape)) {
        transpose(&input);
        transpose(&output);
    }
    qg_format *hints = allocated(calloc(given.formats.count + 1, sizeof *hints));
    for (size_t i = 0; i < given.formats.count; i++)
        hints[i] = run_format(given.formats.items[i], 0);
    qg_explanation explanation;
    progress_step("trying candidates", 1);
    check(qg_explain_quantizer(run.context, &input, &output, hints, given.formats.count, &explanation));
    free(hints);
    qg_tensor_free(&input);
    qg_tensor_free(&output);
    return report_explanation(&explanation);
}

int main(int argc, char **argv)
{
    run_start(
        &(program){
            "SOURCE... --format SPEC",
            "Measures the error of formats on tensors. A file or a model's folder with no tensor named\n"
            "gives all of its tensors, which are read one at a time.",
            options, &given.sources, TAKES_OUT | TAKES_PLOT | TAKES_DEVICE | TAKES_PART},
        argc, argv);
    if (given.sources.count == 0)
        fail(EXIT_BAD_USAGE, "give at least one SOURCE, such as normal:1024x1024; see --help");
    if (given.formats.count == 0 && !given.explain)
        fail(EXIT_BAD_USAGE, "--format SPEC is required; see --list");
    for (size_t i = 0; i < given.formats.count; i++)
        run_format(given.formats.items[i], 0); /* so that a wrong one fails before the work */
    table results = given.explain ? explain() : study_formats();
    return run_finish(&results);
}
