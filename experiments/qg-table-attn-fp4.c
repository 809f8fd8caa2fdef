/* NVFP4 attention: FastVideo's accuracy test, and the precision table of flash-attention-fp4. */
#include "harness/attention_table.h"

#define BASELINE "real_vs_fa4_bf16"

enum { PAIRS = 5, VIDEO_TOKENS = 32760, TEXT_TOKENS = 512 };

static const char source[] = "hao-ai-lab/flash-attention-fp4, flash_attn/cute/README.md at b9746361";

/* The formats of Q and K, then of P and V. */
static const attention_method pairs[PAIRS] = {
    {"fa4-nvfp4", .label = "NVFP4+BF16"},
    {"fa4-nvfp4:pv=e4m3", .label = "NVFP4+FP8"},
    {"fa4-nvfp4:qk=mxfp8:pv=e4m3", .label = "MXFP8+FP8"},
    {"fa4-nvfp4:pv=nvfp4", .label = "NVFP4+NVFP4"},
    {"fa4-nvfp4:pv=mxfp8", .label = "NVFP4+MXFP8"},
};

static const struct published_row {
    size_t batch, tokens, heads, dim;
    struct {
        double cosine, max_abs, mean_abs;
    } cells[PAIRS]; /* zeros where the source has none */
} published[] = {
    {1,
     256,
     16,
     128,
     {{.9910, .1562, .0106},
      {.9904, .1475, .0109},
      {.9986, .0605, .0042},
      {.9817, .1758, .0152},
      {.9900, .1680, .0111}}},
    {1,
     1024,
     16,
     128,
     {{.9908, .1846, .0055},
      {.9901, .2119, .0057},
      {.9986, .0459, .0022},
      {.9818, .1504, .0078},
      {.9899, .1025, .0057}}},
    {1,
     2048,
     12,
     128,
     {{.9905, .0518, .0039},
      {.9899, .0591, .0041},
      {.9985, .0234, .0016},
      {.9814, .0605, .0055},
      {.9898, .0596, .0041}}},
    {4,
     4096,
     16,
     128,
     {{.9906, .0445, .0028},
      {.9899, .0432, .0029},
      {.9985, .0215, .0011},
      {.9820, .0669, .0039},
      {.9900, .0522, .0029}}},
    {1,
     32768,
     12,
     128,
     {{.9903, .0175, .0010},
      {.9896, .0194, .0010},
      {.9985, .0042, .0004},
      {.9812, .0159, .0014},
      {.9896, .0150, .0010}}},
    {1, 32768, 24, 64, {{.9899, .0215, .0010}, {.9892, .0223, .0011}}},
};

typedef struct {
    attention_case shape;
    attention_method methods[PAIRS];
    size_t count;
} listed_case;

static listed_case make_case(size_t batch, size_t heads, size_t queries, size_t keys, size_t dim)
{
    return (listed_case){.shape = {batch, heads, heads, queries, keys, dim,
                                   .cpu_rows = keys <= 2048 ? 256 : 64, .type = QG_BF16,
                                   .baseline = "fa4-bf16", .baseline_comparison = BASELINE}};
}

static listed_case video_case(size_t keys)
{
    listed_case made = make_case(1, run.quick ? 1 : 12, VIDEO_TOKENS, keys, 128);
    made.methods[made.count++] = (attention_method){"fa4-nvfp4", "FastVideo NVFP4", .fake = OWN_FAKE};
    return made;
}

static listed_case published_case(const struct published_row *row)
{
    listed_case made = make_case(row->batch, row->heads, row->tokens, row->tokens, row->dim);
    for (; made.count < PAIRS && row->cells[made.count].cosine != 0; made.count++) {
        attention_method *method = &made.methods[made.count];
        *method = pairs[made.count];
        method->figures[0] =
            (published_figure){BASELINE, "mean_abs", source, row->cells[made.count].mean_abs};
        method->figures[1] = (published_figure){BASELINE, "cosine", source, row->cells[made.count].cosine};
        method->figures[2] = (published_figure){BASELINE, "max_abs", source, row->cells[made.count].max_abs};
    }
    return made;
}

int main(int argc, char **argv)
{
    run_start(
        &(program){
            .summary =
                "Compares FP4 attention with FlashAttention-4 in bf16, on normal inputs: FastVideo's\n"
                "self- and cross-attention at 32760 tokens, and flash-attention-fp4's published table.",
            .takes = TAKES_OUT | TAKES_PLOT | TAKES_QUICK | TAKES_DEVICE},
        argc, argv);
    listed_case cases[2 + COUNT_OF(published)] = {video_case(VIDEO_TOKENS), video_case(TEXT_TOKENS)};
    size_t count = run.quick ? 3 : COUNT_OF(cases);
    double work = 0;
    for (size_t i = 0; i < count; i++) {
        if (i >= 2)
            cases[i] = published_case(&published[i - 2]);
        work += attention_case_work(&cases[i].shape, cases[i].count);
    }
    progress_begin(work);
    table results = {0};
    for (size_t i = 0; i < count; i++)
        run_attention_case(&results, &cases[i].shape, cases[i].methods, cases[i].count);

    const row_filter against_bf16 = {"comparison", BASELINE};
    run_plot(&(plot){PLOT_DOTS, "FP4 attention against FlashAttention-4 in bf16", against_bf16,
                     .position = "case", .position_label = "batch x tokens x heads x dim",
                     .value = "mean_abs", .value_label = "mean absolute error", .series = "method",
                     .log_value = true},
             &results);
    run_note("Against FlashAttention-4 in bf16. FastVideo's test asks for a cosine above 0.95.");
    run_note("Published: %s.", source);
    run_note(
        "`difference` is of mean_abs, which that table gives to four decimals; max_abs grows with the rows.");
    run_show(&results,
             "case rows method cosine published_cosine max_abs published_max_abs mean_abs published_mean_abs "
             "difference",
             against_bf16);
    show_attention_runs(&results);
    return run_finish(&results);
}
