/* One call of real attention on the GPU, as its kernels see it. */
#ifndef QG_ATTN_GPU_JOB_H
#define QG_ATTN_GPU_JOB_H

#include "attn/gpu_operand.h"

/* A row's softmax after its last tile. */
typedef struct {
    float bias, sum, first_logit;
} qg_row_state;

typedef struct {
    qg_attention_problem problem;
    qg_attention_plan plan;
    qg_gpu_operand operands[QG_ROLES];
    void *output, *lse; /* the caller's; `lse` may be NULL */
    qg_type output_type, lse_type;
    /* What a kernel leaves to qg_gpu_finish_rows(). With no `totals`, the kernel writes the output itself. */
    qg_row_state *states; /* [head][row], or NULL */
    float *totals;        /* [head][row][V's pitch]: P V before it is normalized, or NULL */
} qg_attention_job;

/* The chip model on CUDA cores, for any plan, on operands that were encoded to QG_HELD_F32. It fills `states`
 * and `totals`. */
QG_INTERNAL qg_status qg_gpu_model_attention(qg_context *context, const qg_attention_job *job);

/* Writes the output from `totals`, if there are any, and the log-sum-exp, if it is wanted. */
QG_INTERNAL qg_status qg_gpu_finish_rows(qg_context *context, const qg_attention_job *job);

/* Heads are counted through all batches. */
QG_INLINE uint32_t qg_kv_head_of(const qg_attention_job *job, uint32_t head)
{
    return head / job->operands[QG_QUERIES].heads_of_kv_head;
}

QG_INLINE size_t qg_output_offset(const qg_attention_problem *problem, uint32_t head, size_t row)
{
    return qg_token_offset(problem->out, head / (uint32_t)problem->heads, head % (uint32_t)problem->heads,
                           row);
}

QG_INLINE uint32_t qg_query_at(const qg_attention_job *job, uint32_t row)
{
    return qg_token_of_row(&job->operands[QG_QUERIES], row);
}

#endif
