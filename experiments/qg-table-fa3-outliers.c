/* Table 3 of the FlashAttention-3 paper: RMSE on inputs with outliers. The paper gives no shape. */
#include "harness/attention_table.h"

#define PUBLISHED(rmse) .figures = {{"real_vs_reference", "rmse", "arXiv 2407.08608, Table 3", rmse}}

/* The paper's baselines are unfused, and sum in float32. Its block scales and rotation are not in the kernel
 * that was released. */
static const attention_method methods[] = {
    {"fa3-fp16:scores=fp16", "FP16 baseline", PUBLISHED(3.2e-4)},
    {"fa3-fp16", "FA3 FP16", PUBLISHED(1.9e-4)},
    {"vllm-e4m3:input=fp16", "FP8 baseline", PUBLISHED(2.4e-2)},
    {"fa3-e4m3:input=fp16:descale=tile:rotate=qk", "FA3 FP8", PUBLISHED(9.1e-3)},
    {"fa3-e4m3:input=fp16:rotate=qk", "no block scales", PUBLISHED(9.3e-3)},
    {"fa3-e4m3:input=fp16:descale=tile", "no rotation", PUBLISHED(2.4e-2)},
};

int main(int argc, char **argv)
{
    run_start(
        &(program){.summary =
                       "Reproduces the FlashAttention-3 paper's Table 3: the RMSE of FP16 and FP8 attention\n"
                       "against float64, where one input in 1000 is an outlier.",
                   .takes = TAKES_OUT | TAKES_PLOT | TAKES_QUICK | TAKES_DEVICE},
        argc, argv);
    size_t heads = run.quick ? 1 : 8;
    attention_case shape = {run.quick ? 1 : 2,
                            heads,
                            heads,
                            8192,
                            8192,
                            128,
                            .cpu_rows = run.quick ? 128 : 2048,
                            .distribution = QG_OUTLIERS,
                            .type = QG_F32};
    table results = {0};
    progress_begin(attention_case_work(&shape, COUNT_OF(methods)));
    run_attention_case(&results, &shape, methods, COUNT_OF(methods));

    run_plot(&(plot){PLOT_DOTS, "FlashAttention-3 on inputs with outliers", .position = "method",
                     .value = "rmse", .value_label = "RMSE against float64", .log_value = true},
             &results);
    run_note("RMSE against float64. The paper does not give its shape; this one fits its six figures best. A "
             "few rows");
    run_note("hold most of the error, so other seeds and samples move a figure by up to 10%%.");
    run_show(&results, "case rows method rmse published difference source", ALL_ROWS);
    show_attention_runs(&results);
    return run_finish(&results);
}
