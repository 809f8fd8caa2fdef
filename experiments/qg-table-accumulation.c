/* The error of a chip's adder alone, against the length of the sum. */
#include <string.h>

#include "harness/harness.h"
#include "harness/product.h"

/* Those of one format stand together, and share their operands. */
static const struct adder {
    const char *format, *chip;
    qg_accumulation accumulation;
    size_t promote; /* products between additions into float32, or 0 for never */
    const char *name;
} adders[] = {
    {"e4m3", "h100", QG_ACCUMULATE_FAST, 0, "e4m3 h100 fast"},
    {"e4m3", "h100:promote=2048", QG_ACCUMULATE_PROMOTED, 2048, "e4m3 h100 promote=2048"},
    {"e4m3", "h100:promote=512", QG_ACCUMULATE_PROMOTED, 512, "e4m3 h100 promote=512"},
    {"e4m3", "h100", QG_ACCUMULATE_PROMOTED, 128, "e4m3 h100 promoted"},
    {"e4m3", "h100:promote=32", QG_ACCUMULATE_PROMOTED, 32, "e4m3 h100 promote=32"},
    {"e4m3", "ada", QG_ACCUMULATE_FAST, 0, "e4m3 ada fast"},
    {"e4m3", "ada", QG_ACCUMULATE_PROMOTED, 128, "e4m3 ada promoted"},
    {"e4m3", "b200", QG_ACCUMULATE_PROMOTED, 0, "e4m3 b200"},
    {"e4m3", "rtx5090", QG_ACCUMULATE_PROMOTED, 0, "e4m3 rtx5090"},
    {"bf16", "h100", QG_ACCUMULATE_PROMOTED, 0, "bf16 h100"},
    {"bf16", "a100", QG_ACCUMULATE_PROMOTED, 0, "bf16 a100"},
    {"nvfp4", "b200", QG_ACCUMULATE_PROMOTED, 0, "nvfp4 b200"},
};

static const qg_distribution distributions[] = {QG_NORMAL, QG_OUTLIERS, QG_HALFNORMAL, QG_POSITIVE};

static const struct length {
    size_t k;
    const char *heading;
} lengths[] = {{64, "K=64"},     {256, "K=256"},     {1024, "K=1024"},
               {4096, "K=4096"}, {16384, "K=16384"}, {65536, "K=65536"}};

static const char deepseek_v3[] = "arXiv 2412.19437, section 3.3.2";

enum { ADDERS = COUNT_OF(adders), QUICK_LENGTHS = 4, SIDE = 128, QUICK_SIDE = 48 };

static void measure_format(const qg_tensor *x, const qg_tensor *w, const struct adder *first, size_t count,
                           qg_adder_report *reports)
{
    qg_real_options options[ADDERS] = {0};
    for (size_t i = 0; i < count; i++) {
        check(qg_chip_parse(run.context, first[i].chip, &options[i].chip));
        options[i].accumulation = first[i].accumulation;
    }
    qg_format format = run_format(first->format, 0);
    qg_quantized quantized_x = {0}, quantized_w = {0};
    check(qg_quantize(run.context, x, &format, &quantized_x));
    check(qg_quantize(run.context, w, &format, &quantized_w));
    check(qg_measure_adders(run.context, &quantized_x, &quantized_w, options, count, reports));
    qg_quantized_free(&quantized_x);
    qg_quantized_free(&quantized_w);
}

static void measure(qg_distribution distribution, size_t side, size_t k, qg_adder_report reports[ADDERS])
{
    progress_step(qg_distribution_name(distribution), (double)k);
    qg_tensor x = run_random(distribution, 0, QG_BF16, side, k),
              w = run_random(distribution, 1, QG_BF16, side, k);
    for (size_t first = 0, end = 0; first < ADDERS; first = end) {
        while (end < ADDERS && strcmp(adders[end].format, adders[first].format) == 0)
            end++;
        measure_format(&x, &w, &adders[first], end - first, &reports[first]);
    }
    qg_tensor_free(&x);
    qg_tensor_free(&w);
}

static void add_row(table *results, const struct adder *adder, qg_distribution distribution, size_t side,
                    size_t k, const qg_adder_report *report)
{
    table_row(results);
    table_text(results, "adder", adder->name);
    table_text(results, "format", adder->format);
    table_text(results, "chip", report->provenance.chip);
    table_text(results, "accumulate", accumulation_name(adder->accumulation));
    table_count(results, "promote", adder->promote);
    table_text(results, "distribution", qg_distribution_name(distribution));
    table_count(results, "m", side);
    table_count(results, "n", side);
    table_count(results, "k", k);
    table_text(results, "comparison", qg_comparison_name(QG_STEP_ADDER));
    table_metrics(results, &report->error);
    table_provenance(results, &report->provenance);
    bool published = adder == &adders[0] && distribution == QG_POSITIVE && k == 4096;
    table_published(results, report->error.max_rel, 2e-2, published ? deepseek_v3 : NULL);
}

/* `summary` is for people: one row for each adder, with a column for each length. */
static void study(table *results, table *summary, qg_distribution distribution, size_t length_count)
{
    size_t side = run.quick ? QUICK_SIDE : SIDE;
    qg_adder_report reports[COUNT_OF(lengths)][ADDERS] = {0};
    for (size_t i = 0; i < length_count; i++)
        measure(distribution, side, lengths[i].k, reports[i]);
    for (size_t adder = 0; adder < ADDERS; adder++) {
        table_row(summary);
        table_text(summary, "distribution", qg_distribution_name(distribution));
        table_text(summary, "adder", adders[adder].name);
        for (size_t i = 0; i < length_count; i++) {
            add_row(results, &adders[adder], distribution, side, lengths[i].k, &reports[i][adder]);
            table_number(summary, lengths[i].heading, reports[i][adder].error.relative_norm);
        }
        const qg_adder_report *longest = &reports[length_count - 1][adder];
        table_fixed(summary, "last_gain", longest->error.gain, 6);
        table_text(summary, "engine", qg_engine_name(longest->provenance.engine));
        table_text(summary, "evidence", qg_evidence_name(longest->provenance.evidence));
    }
}

int main(int argc, char **argv)
{
    run_start(
        &(program){
            .summary =
                "Measures the error of each chip's adder against K, by promotion interval and by the\n"
                "inputs' distribution: real, in float32, against the exact product of the same operands.",
            .takes = TAKES_PLOT | TAKES_QUICK | TAKES_DEVICE},
        argc, argv);
    size_t length_count = run.quick ? QUICK_LENGTHS : COUNT_OF(lengths), work = 0;
    for (size_t i = 0; i < length_count; i++)
        work += lengths[i].k * COUNT_OF(distributions);
    progress_begin((double)work);

    table results = {0}, summary = {0};
    for (size_t i = 0; i < COUNT_OF(distributions); i++)
        study(&results, &summary, distributions[i], length_count);

    run_plot(&(plot){PLOT_LINES, "The adder's error against the length of the sum", .position = "k",
                     .position_label = "K", .value = "relative_norm",
                     .value_label = "relative error (2-norm)", .series = "adder", .panel = "distribution",
                     .log_position = true, .log_value = true},
             &results);
    run_note(
        "The relative 2-norm of real, in float32, against the exact product of the same quantized operands.");
    run_note("Promoted is cuBLASLt's default: the adder's sum goes into float32 after every 128 products.");
    run_note("%s", "");
    run_show(&summary, NULL, ALL_ROWS);
    run_note("%s", "");
    run_note(
        "DeepSeek-V3 reports a largest relative error near 2%% at K = 4096. It does not state the inputs,");
    run_note("which decide the figure, so only the order of magnitude compares:");
    run_show(&results, "distribution adder k max_rel published difference source",
             (row_filter){"source", deepseek_v3});
    table_free(&summary);
    return run_finish(&results);
}
