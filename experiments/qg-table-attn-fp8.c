/* FlashAttention-4's FP8 benchmark shapes, with the kernel's error apart from that of the inputs'
 * quantization. */
#include "harness/attention_table.h"

enum { TOKENS = 16384, WIDTH = 2048, SHORTEST = 512 };

/* The benchmark casts its inputs straight to FP8. The first setting is today's. */
static const attention_method methods[] = {
    {"fa4-e4m3:descale=none", "e4m3 (8, 0)", .fake = OWN_FAKE},
    {"fa4-e4m3:descale=none:offset=8:threshold=4", "e4m3 (8, 4)", .fake = PREVIOUS_FAKE},
    {"fa4-e4m3:descale=none:offset=4:threshold=4", "e4m3 (4, 4)", .fake = PREVIOUS_FAKE},
    {"fa4-e5m2:descale=none", "e5m2 (8, 0)", .fake = OWN_FAKE},
    {"fa4-e5m2:descale=none:offset=8:threshold=4", "e5m2 (8, 4)", .fake = PREVIOUS_FAKE},
    {"fa4-e5m2:descale=none:offset=4:threshold=4", "e5m2 (4, 4)", .fake = PREVIOUS_FAKE},
};

static size_t list_cases(attention_case *cases)
{
    size_t count = 0;
    for (size_t dim = 64; dim <= 128; dim *= 2)
        for (int causal = 0; causal < 2; causal++)
            for (size_t length = SHORTEST; length <= (run.quick ? 2 * SHORTEST : TOKENS); length *= 2) {
                size_t batch = run.quick ? 1 : TOKENS / length, heads = run.quick ? 2 : WIDTH / dim;
                cases[count++] = (attention_case){batch,          heads, heads,          length,
                                                  length,         dim,   .cpu_rows = 16, .causal = causal,
                                                  .type = QG_BF16};
            }
    return count;
}

/* Rows come in threes: the whole error, the inputs' part and the kernel's. */
static void show_parts(const table *results)
{
    table parts = {0};
    for (size_t row = 0; row + 2 < results->row_count; row += 3) {
        table_row(&parts);
        table_text(&parts, "case", table_cell(results, row, "case").text);
        table_count(&parts, "rows", (size_t)table_cell(results, row, "rows").number);
        table_text(&parts, "method", table_cell(results, row, "method").text);
        table_number(&parts, "max_abs", table_cell(results, row, "max_abs").number);
        table_number(&parts, "total", table_cell(results, row, "rmse").number);
        table_number(&parts, "inputs", table_cell(results, row + 1, "rmse").number);
        table_number(&parts, "kernel", table_cell(results, row + 2, "rmse").number);
        table_fixed(&parts, "cosine", table_cell(results, row, "cosine").number, 6);
        if (table_cell(results, row, "p_saturated").kind != CELL_EMPTY) {
            table_number(&parts, "p_underflowed", table_cell(results, row, "p_underflowed").number);
            table_number(&parts, "p_saturated", table_cell(results, row, "p_saturated").number);
        }
    }
    run_note(
        "A method is a format and FA4's (P offset, rescale threshold). Three RMSEs: total is real against");
    run_note("float64, inputs is fake against float64, and kernel is real against fake.");
    run_show(&parts, NULL, ALL_ROWS);
    table_free(&parts);
}

int main(int argc, char **argv)
{
    run_start(
        &(program){.summary =
                       "Runs FlashAttention-4 in e4m3 and e5m2 over its benchmark's 24 shapes, with each\n"
                       "P offset and rescale threshold that it has shipped, on normal inputs.",
                   .takes = TAKES_OUT | TAKES_PLOT | TAKES_QUICK | TAKES_DEVICE},
        argc, argv);
    attention_case cases[24];
    size_t count = list_cases(cases);
    double work = 0;
    for (size_t i = 0; i < count; i++)
        work += attention_case_work(&cases[i], COUNT_OF(methods));
    progress_begin(work);
    table results = {0};
    for (size_t i = 0; i < count; i++)
        run_attention_case(&results, &cases[i], methods, COUNT_OF(methods));

    run_plot(&(plot){PLOT_DOTS,
                     "FlashAttention-4 in FP8: the kernel's own error",
                     {"comparison", "real_vs_fake"},
                     .position = "case",
                     .position_label = "batch x tokens x heads x dim",
                     .value = "relative_norm",
                     .value_label = "real against fake (relative 2-norm)",
                     .series = "method",
                     .log_value = true},
             &results);
    show_parts(&results);
    show_attention_runs(&results);
    return run_finish(&results);
}
