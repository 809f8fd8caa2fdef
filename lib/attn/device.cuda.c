/* Real attention on the GPU: on tensor cores if a kernel has the recipe's bits, otherwise through the model.
 */
#include "attn/hopper.h"

#include <cuda_runtime_api.h>

static qg_status make_job(qg_context *context, const qg_hopper_kernel *kernel,
                          const qg_attention_tensors *tensors, qg_attention_job *job)
{
    const qg_tensor *inputs[] = {tensors->q, tensors->k, tensors->v};
    qg_held stored[] = {QG_HELD_F32, QG_HELD_F32, QG_HELD_F32};
    if (kernel) {
        stored[QG_QUERIES] = stored[QG_KEYS] = kernel->qk;
        stored[QG_VALUES] = kernel->p == QG_HELD_UINT8 ? QG_HELD_INT8 : kernel->p;
    }
    for (qg_role role = QG_QUERIES; role < QG_ROLES; role++)
        QG_TRY(qg_gpu_operand_make(context, &job->problem, &job->plan, role, inputs[role], stored[role],
                                   &job->operands[role]));
    job->output = tensors->output->data;
    job->output_type = tensors->output->type;
    if (tensors->lse) {
        job->lse = tensors->lse->data;
        job->lse_type = tensors->lse->type;
    }
    size_t rows = qg_count(&job->problem.lse_shape), pitch = job->operands[QG_VALUES].pitch;
    if (!kernel || !qg_hopper_writes_output(job))
        QG_TRY(qg_gpu_scratch(context, rows * pitch * sizeof(float), (void **)&job->totals));
    if (job->totals || job->lse)
        QG_TRY(qg_gpu_scratch(context, rows * sizeof(qg_row_state), (void **)&job->states));
    return QG_OK;
}

static qg_status encode_operands(qg_context *context, const qg_attention_job *job)
{
    for (qg_role role = QG_QUERIES; role < QG_ROLES; role++)
        QG_TRY(qg_gpu_operand_encode(context, &job->operands[role]));
    return QG_OK;
}

static qg_status run_model(qg_context *context, const qg_attention_job *job)
{
    QG_TRY(encode_operands(context, job));
    QG_TRY(qg_gpu_model_attention(context, job));
    return qg_gpu_finish_rows(context, job);
}

/* Events before the passes, between them and the kernel, and at the end. They are NULL if no times are
 * wanted. */
enum { MARKS = 3 };

static qg_status mark(qg_context *context, cudaEvent_t event)
{
    return event ? qg_gpu_check(context, (int)cudaEventRecord(event, NULL), "timing") : QG_OK;
}

static qg_status run_kernel(qg_context *context, const qg_hopper_kernel *kernel, const qg_attention_job *job,
                            const cudaEvent_t marks[MARKS])
{
    qg_hopper_launch launch;
    QG_TRY(qg_hopper_prepare(context, kernel, job, &launch));
    QG_TRY(mark(context, marks[0]));
    QG_TRY(encode_operands(context, job));
    QG_TRY(mark(context, marks[1]));
    QG_TRY(qg_hopper_start(context, kernel, &launch));
    QG_TRY(qg_gpu_finish_rows(context, job));
    return mark(context, marks[2]);
}

static qg_status time_kernel(qg_context *context, const qg_hopper_kernel *kernel, const qg_attention_job *job,
                             cudaEvent_t marks[MARKS], qg_attention_run *run)
{
    for (size_t i = 0; i < MARKS; i++)
        QG_TRY(qg_gpu_check(context, (int)cudaEventCreate(&marks[i]), "timing"));
    QG_TRY(qg_gpu_load_passes(context));
    QG_TRY(run_kernel(context, kernel, job, marks));
    QG_TRY(qg_gpu_wait(context));
    float milliseconds[MARKS - 1];
    for (size_t i = 0; i + 1 < MARKS; i++)
        QG_TRY(qg_gpu_check(context, (int)cudaEventElapsedTime(&milliseconds[i], marks[i], marks[i + 1]),
                            "timing"));
    const qg_gpu_operand *operands = job->operands;
    if (operands[QG_QUERIES].codes || operands[QG_KEYS].codes || operands[QG_VALUES].codes)
        run->quantize_seconds = 1e-3 * milliseconds[0];
    run->provenance.seconds = 1e-3 * milliseconds[1];
    run->provenance.engine = QG_ENGINE_TENSOR_CORES;
    run->provenance.evidence = QG_EVIDENCE_LIVE;
    return QG_OK;
}

qg_status qg_gpu_real_attention(qg_context *context, const qg_attention_problem *problem,
                                const qg_attention_plan *plan, const qg_attention_tensors *tensors,
                                qg_attention_run *run)
{
    const qg_gpu_info *gpu = qg_gpu_find(context);
    if (!gpu)
        return qg_gpu_missing(context);
    if (run)
        run->provenance.engine = QG_ENGINE_GPU_MODEL;
    if (!problem->keys) /* Zeros, in any arithmetic. */
        return qg_gpu_reference_attention(context, problem, tensors);

    const qg_hopper_kernel *kernel = qg_hopper_find_kernel(gpu, problem, plan);
    qg_attention_job job = {.problem = *problem, .plan = *plan};

    cudaEvent_t marks[MARKS] = {0};
    qg_status status = make_job(context, kernel, tensors, &job);
    if (status == QG_OK)
        status = !kernel ? run_model(context, &job)
                 : run   ? time_kernel(context, kernel, &job, marks, run)
                         : run_kernel(context, kernel, &job, marks);
    for (size_t i = 0; i < MARKS && marks[i]; i++)
        cudaEventDestroy(marks[i]);
    qg_gpu_drop_scratch(context);
    return status;
}
