/* Finding the means and scales of Q, K and V. */
#include "attn/operand.h"

#include <stdalign.h>
#include <stdlib.h>

enum { CHUNK_TOKENS = 32 };

typedef struct {
    alignas(64) float values[CHUNK_TOKENS * QG_MAX_HEAD_DIM];
} chunk;

QG_CLONES static void add_tokens(const float *values, size_t count, size_t pitch, double *sums)
{
    for (size_t i = 0; i < count; i++)
#pragma omp simd
        for (size_t channel = 0; channel < pitch; channel++)
            sums[channel] += values[i * pitch + channel];
}

static void find_means(const qg_attention_operand *operand, size_t batch, size_t head)
{
    float *mean = operand->means + (batch * operand->heads + head) * operand->mean_spans * operand->pitch;
    for (size_t start = 0; start < operand->tokens; start += operand->mean_span, mean += operand->pitch) {
        double sums[QG_MAX_HEAD_DIM] = {0};
        size_t end = qg_min_size(start + operand->mean_span, operand->tokens);
        for (size_t first = start; first < end; first += CHUNK_TOKENS) {
            chunk buffer;
            qg_token_run run = {batch, head, first, qg_min_size(CHUNK_TOKENS, end - first)};
            qg_load_tokens(operand, run, buffer.values);
            add_tokens(buffer.values, run.count, operand->pitch, sums);
        }
        for (size_t channel = 0; channel < operand->pitch; channel++)
            mean[channel] = qg_smoothing_mean(operand->plan.smoothing, operand->input_type,
                                              sums[channel] / (double)operand->mean_span);
    }
}

/* While an amax is being gathered, it stands in its group's `decode`. */
static void raise_amax(qg_group_scale *group, float amax)
{
    group->decode = amax > group->decode ? amax : group->decode;
}

static size_t leader_of(const qg_attention_operand *operand, size_t token)
{
    return qg_scale_leader(operand->plan.share, operand->role == QG_QUERIES, operand->tile, token);
}

QG_CLONES static void gather_amax(const qg_attention_operand *operand, qg_token_run run, const float *values,
                                  qg_group_scale *groups, int32_t *of_channels)
{
    size_t pitch = operand->pitch;
    bool by_token = operand->plan.share != QG_SHARE_CHANNEL && operand->plan.share != QG_SHARE_HEAD;
    for (size_t i = 0; i < run.count; i++, values += pitch) {
        if (by_token) {
            raise_amax(&groups[leader_of(operand, run.first + i)],
                       qg_float(qg_finite_amax_bits(values, pitch)));
            continue;
        }
#pragma omp simd
        for (size_t channel = 0; channel < pitch; channel++)
            of_channels[channel] = qg_max(of_channels[channel], qg_finite_magnitude_bits(values[channel]));
    }
}

static qg_group_scale *groups_of(const qg_attention_operand *operand, size_t head_index)
{
    return operand->scales + head_index * operand->scales_of_head;
}

static void find_amax(const qg_attention_operand *operand, size_t batch, size_t head)
{
    qg_group_scale *groups = groups_of(operand, batch * operand->heads + head);
    int32_t of_channels[QG_MAX_HEAD_DIM] = {0};
    memset(groups, 0, operand->scales_of_head * sizeof *groups);
    for (size_t first = 0; first < operand->tokens; first += CHUNK_TOKENS) {
        chunk buffer;
        qg_token_run run = {batch, head, first, qg_min_size(CHUNK_TOKENS, operand->tokens - first)};
        qg_load_tokens(operand, run, buffer.values);
        qg_smooth_tokens(operand, run, buffer.values);
        qg_rotate_tokens(operand, run.count, buffer.values);
        gather_amax(operand, run, buffer.values, groups, of_channels);
    }
    for (size_t channel = 0; channel < operand->width; channel++)
        raise_amax(&groups[operand->plan.share == QG_SHARE_CHANNEL ? channel : 0],
                   qg_float(of_channels[channel]));
}

/* Query heads that share a KV head share their scale too. */
static void join_heads(const qg_attention_operand *operand, size_t head_count, size_t group)
{
    for (size_t head = 0; head < head_count; head++)
        raise_amax(groups_of(operand, head / group * group), groups_of(operand, head)->decode);
    for (size_t head = 0; head < head_count; head++)
        *groups_of(operand, head) = *groups_of(operand, head / group * group);
}

/* A leader comes before its followers. */
static void make_scales(const qg_attention_operand *operand, qg_group_scale *groups)
{
    for (size_t i = 0; i < operand->scales_of_head; i++) {
        size_t leader = operand->plan.share == QG_SHARE_CHANNEL ? i : leader_of(operand, i);
        groups[i] = leader == i ? qg_make_group_scale(&operand->plan, groups[i].decode, operand->log2_scale)
                                : groups[leader];
    }
}

static qg_status prepare(qg_context *context, const qg_attention_problem *problem,
                         qg_attention_operand *operand)
{
    size_t head_count = problem->batches * operand->heads;
    bool smoothed = operand->plan.smoothing != QG_SMOOTH_NONE, scaled = operand->plan.share != QG_SHARE_NONE;
    if (!operand->tokens || !(smoothed || scaled))
        return QG_OK;
    operand->mean_span = operand->role == QG_QUERIES ? operand->tile : operand->tokens;
    operand->mean_spans = qg_divide_up(operand->tokens, operand->mean_span);
    operand->scales_of_head = operand->plan.share == QG_SHARE_CHANNEL ? operand->width : operand->tokens;
    if (smoothed)
        operand->means =
            qg_allocate(context, head_count * operand->mean_spans, operand->pitch * sizeof(float));
    if (scaled)
        operand->scales = qg_allocate(context, head_count * operand->scales_of_head, sizeof(qg_group_scale));
    if ((smoothed && !operand->means) || (scaled && !operand->scales))
        return QG_OUT_OF_MEMORY;

#pragma omp parallel for schedule(dynamic) num_threads(qg_team_size(context, head_count))
    for (size_t i = 0; i < head_count; i++) {
        if (smoothed)
            find_means(operand, i / operand->heads, i % operand->heads);
        if (scaled)
            find_amax(operand, i / operand->heads, i % operand->heads);
    }
    if (operand->plan.share == QG_SHARE_HEAD)
        join_heads(operand, head_count, operand->heads / problem->kv_heads);
    for (size_t i = 0; i < head_count && scaled; i++)
        make_scales(operand, groups_of(operand, i));
    return QG_OK;
}

qg_attention_operand qg_describe_operand(const qg_attention_problem *problem, const qg_attention_plan *plan,
                                         qg_role role, const qg_tensor *tensor)
{
    const qg_kernel_plan *kernel = &plan->kernel;
    const qg_operand_plan *plans[] = {&kernel->q, &kernel->k, &kernel->v};
    bool is_q = role == QG_QUERIES;
    size_t width = role == QG_VALUES ? plan->value_width : plan->score_depth;
    qg_attention_operand operand = {
        .tensor = tensor,
        .role = role,
        .plan = *plans[role],
        .input_type = plans[role]->held == QG_HELD_F32 ? QG_F32 : kernel->input_type,
        .strides = is_q ? problem->q : problem->kv,
        .heads = is_q ? problem->heads : problem->kv_heads,
        .tokens = is_q ? problem->queries : problem->keys,
        .dim = problem->dim,
        .tile = is_q ? kernel->tile_queries : kernel->tile_keys,
        .width = width,
        .pitch = qg_round_up(width, QG_WIDEST_BLOCK),
        .log2_scale = plan->log2_scale,
    };
    for (size_t channel = 0; channel < width && plans[role]->rotated; channel++)
        operand.rotation_weights[channel] = qg_channel_weight(plan->seed, width, channel);
    return operand;
}

qg_status qg_prepare_operands(qg_context *context, const qg_attention_problem *problem,
                              const qg_attention_plan *plan, const qg_attention_tensors *tensors,
                              qg_attention_operand operands[QG_ROLES])
{
    const qg_tensor *inputs[] = {tensors->q, tensors->k, tensors->v};
    for (qg_role role = QG_QUERIES; role < QG_ROLES; role++)
        operands[role] = qg_describe_operand(problem, plan, role, inputs[role]);
    for (qg_role role = QG_QUERIES; role < QG_ROLES; role++)
        QG_TRY(prepare(context, problem, &operands[role]));
    return QG_OK;
}

void qg_release_operands(qg_attention_operand operands[QG_ROLES])
{
    for (qg_role role = QG_QUERIES; role < QG_ROLES; role++) {
        free(operands[role].means);
        free(operands[role].scales);
    }
}
