#include "harness.h"

void table_metrics(table *results, const qg_metrics *metrics)
{
    table_number(results, "max_abs", metrics->max_abs);
    table_number(results, "mean_abs", metrics->mean_abs);
    table_number(results, "std_abs", metrics->std_abs);
    table_number(results, "mean_error", metrics->mean_error);
    table_number(results, "max_rel", metrics->max_rel);
    table_number(results, "mean_rel", metrics->mean_rel);
    table_number(results, "mse", metrics->mse);
    table_number(results, "rmse", metrics->rmse);
    table_number(results, "relative_norm", metrics->relative_norm);
    table_fixed(results, "cosine", metrics->cosine, 6);
    table_fixed(results, "sqnr_db", metrics->sqnr_db, 2);
    table_fixed(results, "gain", metrics->gain, 6);
    table_fixed(results, "identical", metrics->identical, 6);
    table_count(results, "left_out", metrics->non_finite);
}

void table_provenance(table *results, const qg_provenance *provenance)
{
    table_text(results, "chip", provenance->chip);
    table_text(results, "engine", qg_engine_name(provenance->engine));
    table_text(results, "evidence", qg_evidence_name(provenance->evidence));
    table_text(results, "arithmetic", provenance->arithmetic);
    table_text(results, "seconds", NULL);
    if (provenance->engine == QG_ENGINE_TENSOR_CORES)
        table_number(results, "seconds", provenance->seconds);
}

void dump_provenance(qg_group *group, const qg_provenance *provenance)
{
    check(qg_dump_text(run.context, group, "chip", provenance->chip));
    check(qg_dump_text(run.context, group, "engine", qg_engine_name(provenance->engine)));
    check(qg_dump_text(run.context, group, "evidence", qg_evidence_name(provenance->evidence)));
    check(qg_dump_text(run.context, group, "arithmetic", provenance->arithmetic));
}

void note_provenance(const qg_provenance *provenance)
{
    run_note("real: %s (%s; %s)", provenance->chip, qg_engine_name(provenance->engine),
             qg_evidence_name(provenance->evidence));
    run_note("      %s", provenance->arithmetic);
    if (provenance->engine == QG_ENGINE_TENSOR_CORES)
        run_note("      %.3f ms", provenance->seconds * 1e3);
}

void table_published(table *results, double ours, double published, const char *source)
{
    table_text(results, "published", NULL);
    table_text(results, "difference", NULL);
    table_text(results, "source", source);
    if (source)
        table_number(results, "published", published);
    if (source && published != 0)
        table_fixed(results, "difference", ours / published - 1, 4);
}
