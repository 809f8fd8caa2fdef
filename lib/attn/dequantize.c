/* Q, K and V as `fake` sees them: quantized by a recipe, and turned back. */
#include "attn/cpu.h"
#include "attn/operand.h"
#include "core/tensor.h"

#include <stdalign.h>

/* A whole number of V's blocks. */
enum { CHUNK_TOKENS = 32 };

QG_CLONES static void decode_token(const qg_attention_operand *operand, qg_token_run run, size_t token,
                                   float *values)
{
    size_t width = operand->width;
    if (operand->plan.share == QG_SHARE_CHANNEL) {
        const qg_group_scale *scales = operand->scales + (run.batch * operand->heads + run.head) * width;
#pragma omp simd
        for (size_t channel = 0; channel < width; channel++)
            values[channel] *= scales[channel].decode;
    } else if (operand->scales) {
        float decode = qg_operand_scale(operand, run.batch, run.head, token).decode;
        if (qg_folds_softmax_scale(operand->plan.rule))
            decode /= operand->log2_scale;
#pragma omp simd
        for (size_t channel = 0; channel < width; channel++)
            values[channel] *= decode;
    }
}

static void dequantize_chunk(const qg_attention_operand *operand, bool keeps_first, qg_token_run run,
                             const qg_tensor *output)
{
    alignas(64) float values[CHUNK_TOKENS * QG_MAX_HEAD_DIM],
        block_scales[CHUNK_TOKENS * QG_MAX_HEAD_DIM / QG_NARROWEST_BLOCK];
    qg_encode_tokens(operand, run, true, values, block_scales);
    for (size_t i = 0; i < run.count; i++) {
        size_t token = run.first + i;
        float *row = values + i * operand->pitch;
        decode_token(operand, run, token, row);
        qg_restore_token(operand, run.batch, run.head, token, row);
        if (keeps_first && token == 0)
            qg_load_tokens(operand, (qg_token_run){run.batch, run.head, 0, 1}, row);
        qg_store_floats(output, qg_token_offset(operand->strides, run.batch, run.head, token), operand->dim,
                        row);
    }
}

static qg_status dequantize(qg_context *context, const qg_attention_operand *operand, size_t batches,
                            bool keeps_first, qg_type type, qg_tensor *output)
{
    QG_TRY(qg_tensor_create(context, type, operand->tensor->shape, output));
    size_t chunks = qg_divide_up(operand->tokens, CHUNK_TOKENS), heads = operand->heads;
    size_t tasks = batches * chunks * heads;
#pragma omp parallel for schedule(static) num_threads(qg_team_size(context, tasks))
    for (size_t i = 0; i < tasks; i++) {
        size_t first = i / heads % chunks * CHUNK_TOKENS;
        qg_token_run run = {i / heads / chunks, i % heads, first,
                            qg_min_size(CHUNK_TOKENS, operand->tokens - first)};
        dequantize_chunk(operand, keeps_first, run, output);
    }
    return QG_OK;
}

qg_status qg_dequantize_operands(qg_context *context, const qg_attention_problem *problem,
                                 const qg_attention_plan *plan, const qg_attention_tensors *tensors,
                                 qg_type type, qg_tensor outputs[3])
{
    qg_attention_operand operands[QG_ROLES];
    qg_status status = qg_prepare_operands(context, problem, plan, tensors, operands);
    for (qg_role role = QG_QUERIES; role < QG_ROLES && status == QG_OK; role++)
        status = dequantize(context, &operands[role], problem->batches,
                            role == QG_VALUES && plan->kernel.first_key_apart, type, &outputs[role]);
    qg_release_operands(operands);
    return status;
}
