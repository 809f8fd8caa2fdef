#include "explanation.h"

#include "harness.h"

qg_tensor load_explained(const char *text)
{
    if (run.dump || run.parts > 1)
        fail(EXIT_BAD_USAGE, "--explain does not go with %s", run.dump ? "--out" : "--part");
    return run_load(text, 2);
}

static void say(const char *sentence)
{
    if (*sentence)
        (run.csv ? warn : run_note)("%s", sentence);
}

table report_explanation(const qg_explanation *explanation)
{
    table results = {0};
    for (size_t i = 0; i < explanation->count; i++) {
        const qg_candidate *candidate = &explanation->ranking[i];
        table_row(&results);
        table_count(&results, "rank", i + 1);
        table_text(&results, "verdict", i == 0 ? qg_verdict_name(explanation->verdict) : NULL);
        table_text(&results, "result", candidate->result);
        table_text(&results, "settings", candidate->settings);
        table_text(&results, "mistake", candidate->mistake);
        table_metrics(&results, &candidate->error);
        table_fixed(&results, "identical", candidate->identical, 4);
    }
    say(explanation->summary);
    say(explanation->where);
    run_note("%s", "");
    run_note("The nearest of %zu candidates, on a sample of %zu values:", explanation->tried,
             explanation->sampled);
    run_show(&results, "rank identical sqnr_db gain result settings mistake", ALL_ROWS);
    run_plot(&(plot){PLOT_DOTS, "The candidates nearest to the output", .position = "settings",
                     .value = "identical", .value_label = "share of identical values", .series = "result"},
             &results);
    return results;
}
