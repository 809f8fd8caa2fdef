#include "attn/gpu_operand.h"

#include "attn/operand.h"

enum { KEY_BLOCK = 16 };

static void describe_rotation(const float *weights, qg_gpu_operand *operand)
{
    operand->rotation_weight = fabsf(weights[0]);
    for (uint32_t channel = 0; channel < operand->width; channel++)
        operand->rotation_signs[channel / 8] |= (uint8_t)((weights[channel] < 0) << channel % 8);
}

static bool serves_as_it_is(const qg_gpu_operand *operand)
{
    qg_type type = operand->stored == QG_HELD_BF16 ? QG_BF16 : QG_FP16;
    return qg_stored_bytes(operand->stored) == 2 && operand->plan.held == operand->stored &&
           operand->source_type == type && (operand->input_type == type || operand->input_type == QG_F32) &&
           operand->aligned && !operand->sampled && operand->plan.smoothing == QG_SMOOTH_NONE &&
           !operand->plan.rotated;
}

static qg_status take_memory(qg_context *context, qg_gpu_operand *operand)
{
    size_t heads = (size_t)operand->batches * operand->heads;
    if (operand->plan.smoothing != QG_SMOOTH_NONE) {
        size_t means = heads * operand->mean_spans * operand->pitch;
        size_t parts = qg_divide_up(operand->mean_span, QG_MEAN_PART);
        QG_TRY(qg_gpu_scratch(context, means * sizeof(float), (void **)&operand->means));
        QG_TRY(qg_gpu_scratch(context, means * parts * sizeof(double), (void **)&operand->part_sums));
    }
    if (operand->plan.share != QG_SHARE_NONE) {
        size_t scales = heads * operand->scales_of_head;
        QG_TRY(qg_gpu_scratch(context, scales * sizeof(qg_group_scale), (void **)&operand->scales));
        QG_TRY(qg_gpu_scratch(context, scales * sizeof(int32_t), (void **)&operand->amax));
    }
    if (operand->rows < operand->tokens)
        QG_TRY(qg_gpu_scratch(context, operand->rows * sizeof(uint32_t), (void **)&operand->sampled));
    if (serves_as_it_is(operand))
        return QG_OK;
    size_t bytes = heads * operand->rows * operand->pitch * qg_stored_bytes(operand->stored);
    return qg_gpu_scratch(context, bytes, &operand->codes);
}

qg_status qg_gpu_operand_make(qg_context *context, const qg_attention_problem *problem,
                              const qg_attention_plan *plan, qg_role role, const qg_tensor *tensor,
                              qg_held stored, qg_gpu_operand *operand)
{
    qg_attention_operand on_cpu = qg_describe_operand(problem, plan, role, tensor);
    uint32_t pitch = qg_padded_dim(problem->dim);
    qg_share share = on_cpu.plan.share;
    size_t mean_span = role == QG_QUERIES ? on_cpu.tile : on_cpu.tokens;
    *operand = (qg_gpu_operand){
        .source = tensor->data,
        .source_type = tensor->type,
        .input_type = on_cpu.input_type,
        .strides = on_cpu.strides,
        .aligned = (uintptr_t)tensor->data % 16 == 0 && problem->dim % 8 == 0,
        .role = role,
        .plan = on_cpu.plan,
        .codec = qg_codec_of(on_cpu.plan.held),
        .format_block = (uint32_t)qg_format_of(on_cpu.plan.held).block,
        .batches = (uint32_t)problem->batches,
        .heads = (uint32_t)on_cpu.heads,
        .tokens = (uint32_t)on_cpu.tokens,
        .dim = (uint32_t)on_cpu.dim,
        .tile = (uint32_t)on_cpu.tile,
        .heads_of_kv_head = (uint32_t)(on_cpu.heads / problem->kv_heads),
        .width = (uint32_t)on_cpu.width,
        .pitch = pitch,
        .over_heads = UINT64_MAX / on_cpu.heads,
        .over_all_heads = UINT64_MAX / (problem->batches * on_cpu.heads),
        .log2_scale = plan->log2_scale,
        .code_bias = role == QG_VALUES ? plan->kernel.value_bias : 0,
        .mean_span = (uint32_t)mean_span,
        .mean_spans = (uint32_t)qg_divide_up(on_cpu.tokens, mean_span),
        .scales_of_head = share == QG_SHARE_CHANNEL ? pitch
                          : share == QG_SHARE_HEAD  ? 1
                                                    : (uint32_t)on_cpu.tokens,
        .stored = stored,
        .rows = (uint32_t)(role == QG_QUERIES ? problem->rows : problem->keys),
    };
    if (qg_is_in_key_blocks(operand))
        operand->rows = (uint32_t)qg_round_up(problem->keys, KEY_BLOCK) + QG_SPARE_KEYS;
    describe_rotation(on_cpu.rotation_weights, operand);
    if (role == QG_VALUES && operand->plan.rotated && plan->kernel.first_key_apart)
        QG_TRY(qg_gpu_scratch(context, problem->batches * on_cpu.heads * pitch * sizeof *operand->restoring,
                              (void **)&operand->restoring));
    return take_memory(context, operand);
}
