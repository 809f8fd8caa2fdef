/* Accuracy against speed, for the recipes that have a kernel on Hopper's tensor cores. */
#include "harness/attention_table.h"

static const attention_method methods[] = {
    {.spec = "fa3-bf16"},  {.spec = "fa3-e4m3"}, {.spec = "fa3-e4m3:rotate=qk"}, {.spec = "vllm-e4m3"},
    {.spec = "lite-int8"}, {.spec = "sage2"},    {.spec = "quantgap-int8"},      {.spec = "quantgap-e4m3"},
};

static const qg_distribution distributions[] = {QG_NORMAL, QG_OUTLIERS};

int main(int argc, char **argv)
{
    run_start(
        &(program){.summary =
                       "Measures the error of Hopper's attention recipes at 16 heads, 16384 tokens and\n"
                       "dim 128, on normal inputs and with outliers; on an H100, their speed too.",
                   .takes = TAKES_PLOT | TAKES_QUICK | TAKES_DEVICE},
        argc, argv);
    size_t heads = run.quick ? 1 : 16, tokens = run.quick ? 1024 : 16384;
    attention_case shape = {1, heads, heads, tokens, tokens, 128, .cpu_rows = 128, .type = QG_BF16};
    size_t cases = COUNT_OF(distributions);
    progress_begin(attention_case_work(&shape, COUNT_OF(methods)) * (double)cases);
    table results = {0};
    for (size_t i = 0; i < cases; i++) {
        shape.distribution = distributions[i];
        run_attention_case(&results, &shape, methods, COUNT_OF(methods));
    }

    run_plot(&(plot){PLOT_DOTS, "Hopper's attention recipes against float64", .position = "method",
                     .value = "relative_norm", .value_label = "relative error (2-norm)",
                     .series = "distribution", .log_value = true},
             &results);
    run_note("Against float64, on bf16 inputs.");
    run_show(&results, "case rows distribution method relative_norm cosine tflops total_speedup", ALL_ROWS);
    show_attention_runs(&results);
    return run_finish(&results);
}
