/* How far NVFP4's fake and real products are from float64, and from each other. */
#include <stdlib.h>

#include "harness/harness.h"
#include "harness/product.h"

static const struct size {
    size_t m, n, k;
} sizes[] = {{128, 256, 128}, {256, 1024, 512}, {1024, 4096, 2048}};
static const qg_distribution distributions[] = {QG_NORMAL, QG_UNIFORM};
static const char *const specs[] = {"nvfp4:global=1", "nvfp4:global=auto"};

enum { RUNS_FOR_EACH_SIZE = (COUNT_OF(specs) + 1) * COUNT_OF(distributions) }; /* The 1 is the artefact. */

typedef struct {
    table *results;
    char *name;
    qg_distribution distribution;
    qg_tensor x, w, reference;
    qg_group *group;
    double work;
} product_case;

static void add_row(const product_case *inputs, const product_result *product, const char *comparison,
                    const qg_metrics *metrics)
{
    table_row(inputs->results);
    table_text(inputs->results, "case", inputs->name);
    table_text(inputs->results, "distribution", qg_distribution_name(inputs->distribution));
    table_product(inputs->results, product, comparison, metrics);
}

/* The same product, with the common mistake of dequantizing through a quantized identity matrix. */
static void add_artefact(product_case *inputs, const product_result *proper, qg_group *group)
{
    qg_product_options options = *proper->options;
    options.dequantize_by_identity = true;
    qg_product_report report = {0};
    qg_metrics against_fake;
    progress_step(inputs->name, inputs->work);
    check(qg_compare_product(run.context, &inputs->x, &inputs->w, &options, &inputs->reference, &report));
    check(qg_measure(run.context, &report.fake, &proper->report->fake, &inputs->reference, &against_fake));
    add_row(inputs, proper, "identity_artefact_vs_reference", &report.metrics[QG_FAKE_VS_REFERENCE]);
    add_row(inputs, proper, "identity_artefact_vs_fake", &against_fake);
    if (group)
        check(qg_dump_tensor(run.context, group, "identity_artefact", &report.fake,
                             &(qg_axes){.names = {"m", "n"}}));
    qg_product_report_free(&report);
}

static qg_provenance compare(product_case *inputs, const char *spec, bool with_artefact)
{
    qg_format format = run_format(spec, 0);
    qg_product_options options = qg_default_product_options(&format);
    qg_product_report report = {0};
    progress_step(inputs->name, inputs->work);
    check(qg_compare_product(run.context, &inputs->x, &inputs->w, &options, &inputs->reference, &report));
    product_result product = {spec, &inputs->x, &inputs->w, &inputs->reference, false, &options, &report};
    for (qg_comparison i = 0; i <= QG_REAL_VS_FAKE_UNROUNDED; i++)
        add_row(inputs, &product, qg_comparison_name(i), &report.metrics[i]);
    qg_group *group = inputs->group ? dump_product(inputs->group, spec, &product) : NULL;
    if (with_artefact)
        add_artefact(inputs, &product, group);
    qg_provenance provenance = report.provenance;
    qg_product_report_free(&report);
    return provenance;
}

static double work_of(struct size size)
{
    return (double)(size.m * size.n * size.k);
}

static qg_provenance run_case(table *results, struct size size, qg_distribution distribution)
{
    product_case inputs = {
        .results = results,
        .name = format_text("%zux%zux%zu %s", size.m, size.n, size.k, qg_distribution_name(distribution)),
        .distribution = distribution,
        .x = run_random(distribution, 0, QG_BF16, size.m, size.k),
        .w = run_random(distribution, 1, QG_BF16, size.n, size.k),
        .work = work_of(size),
    };
    if (run.dump)
        check(qg_dump_group(run.context, run.dump, inputs.name, &inputs.group));
    qg_provenance provenance;
    for (size_t i = 0; i < COUNT_OF(specs); i++)
        provenance = compare(&inputs, specs[i], i == 0);
    qg_tensor_free(&inputs.x);
    qg_tensor_free(&inputs.w);
    qg_tensor_free(&inputs.reference);
    free(inputs.name);
    return provenance;
}

int main(int argc, char **argv)
{
    run_start(
        &(program){
            .summary =
                "Compares NVFP4's fake and real products with float64 and with each other, at three\n"
                "sizes, on normal and uniform bf16 inputs, with a global scale of 1 and of 2688 / amax.",
            .takes = TAKES_OUT | TAKES_PLOT | TAKES_QUICK | TAKES_DEVICE},
        argc, argv);
    size_t size_count = COUNT_OF(sizes) - run.quick;
    double work = 0;
    for (size_t i = 0; i < size_count; i++)
        work += work_of(sizes[i]) * RUNS_FOR_EACH_SIZE;
    progress_begin(work);

    table results = {0};
    qg_provenance provenance;
    for (size_t i = 0; i < size_count; i++)
        for (size_t j = 0; j < COUNT_OF(distributions); j++)
            provenance = run_case(&results, sizes[i], distributions[j]);

    run_plot(&(plot){PLOT_DOTS, "NVFP4: fake and real products", .position = "case",
                     .position_label = "M x N x K, inputs", .value = "mean_abs",
                     .value_label = "mean absolute difference", .series = "comparison", .panel = "format",
                     .log_value = true},
             &results);
    run_note("Y = X @ W.T. A case is M x N x K and the inputs; fake has bf16 operands; outputs are bf16.");
    note_provenance(&provenance);
    run_note("%s", "");
    run_show(&results, "case format comparison max_abs mean_abs std_abs max_rel mean_rel gain", ALL_ROWS);
    run_note("%s", "");
    run_note("identity_artefact is a mistake, shown for recognition: fake, with each operand dequantized by");
    run_note(
        "multiplying it with an NVFP4 identity matrix. There 1 becomes 1.03125, so Y is 6.3%% too large.");
    return run_finish(&results);
}
