/* The error of a chip's adder in attention against the number of keys, beside the error that fake shows. */
#include "harness/attention_table.h"

enum { QUERIES = 64, DIM = 128, FEWEST_KEYS = 128, MOST_KEYS = 131072, QUICK_KEYS = 2048, GROWTH = 4 };

static const char *const specs[] = {"fa3-bf16", "fa3-e4m3",  "vllm-e4m3",    "sage2",
                                    "fa4-e4m3", "fa4-nvfp4", "quantgap-int8"};

/* Of V. With one sign, the sum over the keys grows with their number, and not with its root. */
static const qg_distribution distributions[] = {QG_NORMAL, QG_POSITIVE};

static void study(table *results, qg_distribution distribution, size_t keys)
{
    attention_inputs inputs = {.q = run_random(QG_NORMAL, 0, QG_BF16, QUERIES, DIM),
                               .k = run_random(QG_NORMAL, 1, QG_BF16, keys, DIM),
                               .v = run_random(distribution, 2, QG_BF16, keys, DIM)};
    check(qg_size_attention(run.context, &inputs.q.shape, &inputs.k.shape, &inputs.v.shape, &inputs.options,
                            &inputs.sizes));
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        progress_step(specs[i], (double)keys);
        qg_recipe recipe = run_recipe(specs[i], NULL);
        qg_attention_report report;
        check(qg_compare_attention(run.context, &inputs.q, &inputs.k, &inputs.v, &recipe, QG_BF16,
                                   &inputs.options, &inputs.reference, &report));
        for (qg_attention_comparison j = 0; j <= QG_ATTENTION_REAL_VS_FAKE; j++) {
            table_row(results);
            table_text(results, "v", qg_distribution_name(distribution));
            table_attention(results, &inputs, &recipe, &report.run, qg_attention_comparison_name(j),
                            &report.metrics[j]);
            table_stages(results, &report);
        }
        qg_attention_report_free(&report);
    }
    free_attention_inputs(&inputs);
}

int main(int argc, char **argv)
{
    run_start(&(program){.summary =
                             "Measures each stage of attention's error against the number of keys, for\n"
                             "64 normal queries of dim 128, with V normal and with V from 0 to 1.",
                         .takes = TAKES_PLOT | TAKES_QUICK | TAKES_DEVICE},
              argc, argv);
    use_gpu_for_every_size();
    size_t most_keys = run.quick ? QUICK_KEYS : MOST_KEYS, work = 0;
    for (size_t keys = FEWEST_KEYS; keys <= most_keys; keys *= GROWTH)
        work += keys * COUNT_OF(specs) * COUNT_OF(distributions);
    progress_begin((double)work);
    table results = {0};
    for (size_t i = 0; i < COUNT_OF(distributions); i++)
        for (size_t keys = FEWEST_KEYS; keys <= most_keys; keys *= GROWTH)
            study(&results, distributions[i], keys);

    const row_filter against_reference = {"comparison", "real_vs_reference"};
    run_plot(&(plot){PLOT_LINES, "The adder's error in attention, by V's distribution", against_reference,
                     .position = "keys", .position_label = "keys", .value = "adder_error",
                     .value_label = "relative error (2-norm)", .series = "recipe", .panel = "v",
                     .log_position = true, .log_value = true},
             &results);
    run_note("Relative 2-norms: real against float64, then each stage against the one before.");
    run_show(&results,
             "v keys recipe real_error qk_error p_error v_error adder_error gain chip engine evidence",
             against_reference);
    return run_finish(&results);
}
