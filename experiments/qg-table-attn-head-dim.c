/* Wide heads on short sequences: 4 query heads on 1 KV head, in prefill and in decoding. */
#include "harness/attention_table.h"

static const size_t dims[] = {128, 256};

static const struct {
    size_t queries, keys;
} lengths[] = {{1, 1}, {4, 4}, {16, 16}, {64, 64}, {128, 128}, {1, 128}, {1, 4096}};

static const attention_method methods[] = {
    {"fa3-fp16", .fake = OWN_FAKE},      {"fa3-e4m3", .fake = OWN_FAKE},  {"lite-int8", .fake = OWN_FAKE},
    {"sage2", .fake = OWN_FAKE},         {"fa4-nvfp4", .fake = OWN_FAKE}, {"quantgap-int8", .fake = OWN_FAKE},
    {"quantgap-e4m3", .fake = OWN_FAKE},
};

static attention_case case_at(size_t index)
{
    size_t length = index % COUNT_OF(lengths);
    return (attention_case){1,
                            4,
                            1,
                            lengths[length].queries,
                            lengths[length].keys,
                            dims[index / COUNT_OF(lengths)],
                            .causal = true,
                            .type = QG_FP16};
}

int main(int argc, char **argv)
{
    run_start(
        &(program){.summary =
                       "Compares fp16 and quantized attention with float64 at head dimensions 128 and 256,\n"
                       "with 4 query heads on 1 KV head: causal prefill of 1 to 128 tokens, and decoding.",
                   .takes = TAKES_OUT | TAKES_PLOT | TAKES_QUICK | TAKES_DEVICE},
        argc, argv);
    size_t count = COUNT_OF(dims) * COUNT_OF(lengths), first = run.quick ? count / 2 : 0;
    double work = 0;
    for (size_t i = first; i < count; i++) {
        attention_case shape = case_at(i);
        work += attention_case_work(&shape, COUNT_OF(methods));
    }
    progress_begin(work);
    table results = {0};
    for (size_t i = first; i < count; i++) {
        attention_case shape = case_at(i);
        run_attention_case(&results, &shape, methods, COUNT_OF(methods));
    }

    const row_filter against_reference = {"comparison", "real_vs_reference"};
    run_plot(&(plot){PLOT_DOTS, "Wide heads: the largest error against float64", against_reference,
                     .position = "case", .position_label = "batch x tokens x heads x dim", .value = "max_abs",
                     .value_label = "largest absolute error", .series = "method", .log_value = true},
             &results);
    run_note("Against float64, on fp16 inputs. A working fp16 kernel has max_abs under 0.01; left_out counts "
             "NaN and Inf.");
    run_show(&results, "case rows method max_abs mean_abs rmse cosine left_out", against_reference);
    show_attention_runs(&results);
    return run_finish(&results);
}
