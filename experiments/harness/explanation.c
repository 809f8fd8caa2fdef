#include "explanation.h"

#include "harness.h"

enum { UNUSED_STREAM = 100 }; /* A generated output is unrelated to any operand. */

qg_tensor load_explained(const char *text)
{
    if (run.dump || run.parts > 1)
        fail(EXIT_BAD_USAGE, "--explain does not go with %s", run.dump ? "--out" : "--part");
    return run_load_codes(text, UNUSED_STREAM);
}

static void say(const char *sentence)
{
    if (*sentence)
        (run.csv ? warn : run_note)("%s", sentence);
}

/* Rank 0 is the candidate that the verdict is about, measured on the whole output. */
static void add_candidate(table *results, size_t rank, const char *verdict, const qg_candidate *candidate)
{
    table_row(results);
    table_count(results, "rank", rank);
    table_text(results, "measured_on", rank == 0 ? "all" : "sample");
    table_text(results, "verdict", verdict);
    table_text(results, "result", candidate->result);
    table_text(results, "settings", candidate->settings);
    table_text(results, "mistake", candidate->mistake);
    table_metrics(results, &candidate->error);
    table_fixed(results, "identical", candidate->identical, 6);
}

table report_explanation(const qg_explanation *explanation)
{
    const row_filter ranked = {"measured_on", "sample"};
    table results = {0};
    add_candidate(&results, 0, qg_verdict_name(explanation->verdict), &explanation->best);
    for (size_t i = 0; i < explanation->count; i++)
        add_candidate(&results, i + 1, NULL, &explanation->ranking[i]);
    say(explanation->summary);
    say(explanation->where);
    run_note("%s", "");
    run_note("The nearest of %zu candidates, on a sample of %zu values:", explanation->tried,
             explanation->sampled);
    run_show(&results, "rank identical sqnr_db gain result settings mistake", ranked);
    run_plot(&(plot){PLOT_DOTS, "The candidates nearest to the output", ranked, .position = "settings",
                     .value = "identical", .value_label = "share of identical values", .series = "result"},
             &results);
    return results;
}
