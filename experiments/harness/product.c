#include "product.h"

#include "harness.h"

const char *accumulation_name(qg_accumulation accumulation)
{
    return accumulation == QG_ACCUMULATE_FAST ? "fast" : "promoted";
}

void table_product(table *results, const product_result *product, const char *comparison,
                   const qg_metrics *metrics)
{
    const qg_product_options *options = product->options;
    const qg_product_report *report = product->report;
    table_text(results, "format", product->label);
    table_text(results, "chip", report->provenance.chip);
    table_text(results, "comparison", comparison);
    table_metrics(results, metrics);
    table_count(results, "m", qg_rows(&product->x->shape));
    table_count(results, "n", qg_rows(&product->w->shape));
    table_count(results, "k", qg_columns(&product->w->shape));
    table_text(results, "w_layout", product->w_was_kn ? "kn" : "nk");
    table_text(results, "x_format", options->x_format.spec);
    table_text(results, "w_format", options->w_format.spec);
    table_text(results, "accumulate", accumulation_name(options->real.accumulation));
    table_text(results, "fake_type", qg_type_name(options->fake_type));
    table_text(results, "out_type", qg_type_name(options->out_type));
    table_count(results, "x_non_finite", report->x_counts.non_finite);
    table_count(results, "x_saturated", report->x_counts.saturated);
    table_count(results, "x_flushed", report->x_counts.flushed);
    table_count(results, "w_non_finite", report->w_counts.non_finite);
    table_count(results, "w_saturated", report->w_counts.saturated);
    table_count(results, "w_flushed", report->w_counts.flushed);
    table_provenance(results, &report->provenance);
}

/* [..., m, last] */
static qg_axes batched_axes(size_t rank, const char *last)
{
    qg_axes axes = {.names = {"batch", "batch_1", "batch_2", "batch_3", "batch_4", "batch_5"}};
    if (rank >= 2)
        axes.names[rank - 2] = "m";
    if (rank >= 1)
        axes.names[rank - 1] = last;
    return axes;
}

static void dump_operand(qg_group *parent, const char *name, const qg_tensor *input,
                         const qg_quantized *quantized, qg_axes axes)
{
    qg_group *group;
    check(qg_dump_group(run.context, parent, name, &group));
    check(qg_dump_tensor(run.context, group, "input", input, &axes));
    check(qg_dump_quantized(run.context, group, quantized, &axes));
}

qg_group *dump_product(qg_group *parent, const char *name, const product_result *product)
{
    const qg_product_options *options = product->options;
    const qg_product_report *report = product->report;
    qg_group *group;
    check(qg_dump_group(run.context, parent, name, &group));
    const char *const attributes[][2] = {
        {"format", product->label},
        {"x_format", options->x_format.spec},
        {"w_format", options->w_format.spec},
        {"w_layout", product->w_was_kn ? "kn" : "nk"},
        {"accumulate", accumulation_name(options->real.accumulation)},
        {"fake_type", qg_type_name(options->fake_type)},
        {"out_type", qg_type_name(options->out_type)},
    };
    for (size_t i = 0; i < COUNT_OF(attributes); i++)
        check(qg_dump_text(run.context, group, attributes[i][0], attributes[i][1]));
    dump_provenance(group, &report->provenance);

    size_t rank = product->x->shape.rank;
    qg_axes y_axes = batched_axes(rank, "n");
    check(qg_dump_tensor(run.context, group, "reference", product->reference, &y_axes));
    check(qg_dump_tensor(run.context, group, "fake", &report->fake, &y_axes));
    check(qg_dump_tensor(run.context, group, "real", &report->real, &y_axes));
    dump_operand(group, "x", product->x, &report->x, batched_axes(rank, "k"));
    dump_operand(group, "w", product->w, &report->w, (qg_axes){{"n", "k"}, {0, product->w_was_kn}});
    return group;
}
