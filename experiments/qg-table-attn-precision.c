/* LiteAttention's precision script: bf16, FP8 and INT8 attention against FlashAttention-3 in bf16. */
#include "harness/attention_table.h"

#define BASELINE "real_vs_fa3_bf16"
#define ON_H100(rmse, cosine)                                                                                \
    .figures = {{BASELINE, "rmse", "the real kernel on an H100", rmse},                                      \
                {BASELINE, "cosine", "the real kernel on an H100", cosine}}

static const attention_method methods[] = {
    {"fa3-bf16", .label = "FA3 bf16"},
    {"lite-bf16", .label = "LiteAttention bf16"},
    {"fa3-e4m3:descale=none", "FP8, no descale", ON_H100(6.97e-4, 0.99855)},
    {"fa3-e4m3:descale=bf16", "FP8, bf16 descale", .fake = OWN_FAKE},
    {"lite-int8", "LiteAttention INT8", .fake = OWN_FAKE},
    {"fa3-e4m3", "FP8, float32 descale", ON_H100(6.94e-4, 0.99856)},
    {"sage2", "SageAttention2", ON_H100(5.01e-4, 0.99925)},
    {"quantgap-int8", .label = "quantgap INT8"},
    {"quantgap-e4m3", .label = "quantgap FP8"},
};

int main(int argc, char **argv)
{
    run_start(&(program){.summary =
                             "Compares bf16, FP8 and INT8 attention with FlashAttention-3 in bf16 and with\n"
                             "float64, at batch 2, 32 heads, 16403 tokens and dim 128, on normal inputs.",
                         .takes = TAKES_OUT | TAKES_PLOT | TAKES_QUICK | TAKES_DEVICE},
              argc, argv);
    size_t heads = run.quick ? 1 : 32;
    attention_case shape = {run.quick ? 1 : 2,
                            heads,
                            heads,
                            16403,
                            16403,
                            128,
                            .cpu_rows = 64,
                            .type = QG_BF16,
                            .baseline = "fa3-bf16",
                            .baseline_comparison = BASELINE};
    table results = {0};
    progress_begin(attention_case_work(&shape, COUNT_OF(methods)));
    run_attention_case(&results, &shape, methods, COUNT_OF(methods));

    run_plot(&(plot){PLOT_DOTS, "Attention's error at 16403 tokens", .position = "method", .value = "rmse",
                     .value_label = "RMSE", .series = "comparison", .log_value = true},
             &results);
    run_note("Against FlashAttention-3 in bf16. The published columns are the real kernels' on an H100.");
    run_show(&results,
             "case rows method max_abs mean_abs max_rel mean_rel rmse cosine published_rmse difference "
             "published_cosine",
             (row_filter){"comparison", BASELINE});
    run_note("%s", "");
    run_note("Against float64.");
    run_show(&results, "case rows method max_abs mean_abs max_rel mean_rel rmse cosine",
             (row_filter){"comparison", "real_vs_reference"});
    show_attention_runs(&results);
    return run_finish(&results);
}
