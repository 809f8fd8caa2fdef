/* Sharing the float64 loop among threads. */
#include "attn/reference.h"

#include "attn/cpu.h"

#include <omp.h>
#include <stdlib.h>

qg_status qg_cpu_reference_attention(qg_context *context, const qg_attention_problem *problem,
                                     const qg_attention_tensors *tensors)
{
    const qg_reference_loop *loop = QG_CHOOSE_FOR_ISA(context->isa, qg_reference_loop_for);
    size_t length =
        qg_run_length(problem, context->threads, QG_FEWEST_REFERENCE_ROWS, QG_MOST_REFERENCE_ROWS);
    size_t runs = qg_count_runs(problem, length);
    int team = qg_team_size(context, runs);
    char *workspaces = qg_allocate(context, (size_t)team, loop->workspace_bytes);
    if (!workspaces)
        return QG_OUT_OF_MEMORY;
#pragma omp parallel for schedule(dynamic) num_threads(team)
    for (size_t i = 0; i < runs; i++) {
        qg_report_progress(context, i, runs);
        loop->attend(problem, tensors, qg_run_at(problem, length, i),
                     workspaces + (size_t)omp_get_thread_num() * loop->workspace_bytes);
    }
    qg_report_progress(context, runs, runs);
    free(workspaces);
    return QG_OK;
}
