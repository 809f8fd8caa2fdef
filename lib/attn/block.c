/* What happens to a block of queries before its first tile and after its last. */
#include "attn/replay.h"
#include "core/tensor.h"

void qg_attach_scales(qg_operand *operand, qg_held held, const qg_product_plan *product, const float *scales,
                      size_t stride)
{
    operand->scale_block = qg_format_of(held).block;
    operand->scales = operand->scale_block && !product->expanded ? scales : NULL;
    operand->scale_stride = stride;
    operand->scale_min_exponent = held == QG_HELD_NVFP4 ? -6 : -127;
}

static void note_mean(qg_query_block *block, size_t lane, const float *mean)
{
    size_t which = 0;
    while (which < block->mean_count && block->means[which] != mean)
        which++;
    block->means[which] = mean;
    block->mean_count = qg_max_size(block->mean_count, which + 1);
    block->mean_of[lane] = (int32_t)which;
}

void qg_start_block(const qg_replay *replay, qg_row_run run, float *values, float *block_scales,
                    qg_query_block *block)
{
    const qg_attention_plan *plan = replay->plan;
    const qg_attention_operand *q = &replay->operands[QG_QUERIES];
    size_t format_block = qg_format_of(q->plan.held).block,
           scale_stride = format_block ? q->pitch / format_block : 0;
    *block = (qg_query_block){.run = run,
                              .keys = qg_keys_of_run(replay->problem, run),
                              .queries = block->queries,
                              .outputs = block->outputs};
    memset(block->outputs, 0, plan->value_width * sizeof *block->outputs);
    for (size_t lane = 0; lane < QG_LANES; lane++) {
        block->lanes.maximum[lane] = -INFINITY;
        block->lanes.decode[lane] = 1;
    }
    for (size_t lane = 0; lane < run.count; lane++) {
        qg_row row = block->rows[lane] = qg_row_at(replay->problem, run, lane);
        qg_key_range keys = qg_visible_keys(replay->problem, row.query);
        block->lanes.begin[lane] = (int32_t)qg_max_size(keys.begin, plan->kernel.first_key_apart);
        block->lanes.end[lane] = (int32_t)keys.end;
        block->lanes.decode[lane] = qg_operand_scale(q, run.batch, row.head, row.query).decode;
        qg_encode_tokens(q, (qg_token_run){run.batch, row.head, row.query, 1}, plan->scores.expanded,
                         values + lane * q->pitch, block_scales + lane * scale_stride);
        if (q->means)
            note_mean(block, lane, qg_operand_mean(q, run.batch, row.head, row.query));
    }
    qg_operand operand = {.values = values,
                          .rows = run.count,
                          .depth = q->width,
                          .row_stride = q->pitch,
                          .depth_stride = 1,
                          .min_exponent = plan->scores.left_min_exponent};
    qg_attach_scales(&operand, q->plan.held, &plan->scores, block_scales, scale_stride);
    qg_panel_fill(block->queries, &operand);
}

/* Smoothing K lowers all of a row's scores by this. */
static double smoothing_shift(const qg_replay *replay, qg_row_run run, qg_row row)
{
    const float *mean = qg_operand_mean(&replay->operands[QG_KEYS], run.batch, run.kv_head, 0);
    if (!mean)
        return 0;
    float query[QG_MAX_HEAD_DIM];
    qg_load_tokens(&replay->operands[QG_QUERIES], (qg_token_run){run.batch, row.head, row.query, 1}, query);
    double shift = 0;
    for (size_t channel = 0; channel < replay->problem->dim; channel++)
        shift += (double)query[channel] * mean[channel];
    return shift * replay->problem->scale;
}

typedef struct {
    float bias, sum, output[QG_MAX_HEAD_DIM];
} row_result;

QG_CLONES static void normalize(const qg_replay *replay, const qg_query_block *block, size_t lane,
                                const float *decodes, row_result *result)
{
    const qg_kernel_plan *kernel = &replay->plan->kernel;
    const qg_attention_operand *v = &replay->operands[QG_VALUES];
    float partials[QG_PARTIAL_SUMS];
    for (size_t i = 0; i < QG_PARTIAL_SUMS; i++)
        partials[i] = block->lanes.sums[i][lane];
    result->sum = qg_merge_sums(kernel->sum_order, partials);
    if (result->sum == 0) {
        memset(result, 0, sizeof *result);
        return;
    }
    float key_decode =
        qg_operand_scale(&replay->operands[QG_KEYS], block->run.batch, block->run.kv_head, 0).decode;
    result->bias = qg_bias_of(kernel, block->lanes.maximum[lane],
                              qg_softmax_factor(replay->plan) * (block->lanes.decode[lane] * key_decode));
    float reciprocal = qg_rcp_approx(result->sum);
    for (size_t channel = 0; channel < v->width; channel++)
        result->output[channel] =
            qg_normalized(kernel, block->outputs[channel][lane], reciprocal, decodes[channel]);
    qg_restore_token(v, block->run.batch, block->run.kv_head, 0, result->output);
}

QG_CLONES static void merge_first_key(const qg_replay *replay, const qg_query_block *block, size_t lane,
                                      row_result *result)
{
    qg_key_range keys = qg_visible_keys(replay->problem, block->rows[lane].query);
    if (keys.begin > 0 || keys.end == 0)
        return;
    float value[QG_MAX_HEAD_DIM];
    qg_load_tokens(&replay->operands[QG_VALUES], (qg_token_run){block->run.batch, block->run.kv_head, 0, 1},
                   value);
    qg_first_key_merge merge =
        qg_merge_first_key(&replay->plan->kernel, result->bias, result->sum, block->first_logit[lane]);
    for (size_t channel = 0; channel < replay->problem->dim; channel++)
        result->output[channel] =
            fmaf(result->output[channel], merge.of_rest, value[channel] * merge.of_first);
    result->bias = merge.bias;
    result->sum = merge.sum;
}

void qg_finish_block(const qg_replay *replay, const qg_query_block *block)
{
    const qg_attention_operand *v = &replay->operands[QG_VALUES];
    qg_row_run run = block->run;
    float decodes[QG_MAX_HEAD_DIM];
    for (size_t channel = 0; channel < v->width; channel++) {
        size_t index = v->plan.share == QG_SHARE_CHANNEL ? channel : 0;
        decodes[channel] =
            v->plan.share == QG_SHARE_TILE ? 1 : qg_operand_scale(v, run.batch, run.kv_head, index).decode;
    }
    for (size_t lane = 0; lane < run.count; lane++) {
        qg_row row = block->rows[lane];
        row_result result;
        normalize(replay, block, lane, decodes, &result);
        if (replay->plan->kernel.first_key_apart)
            merge_first_key(replay, block, lane, &result);
        qg_store_floats(replay->tensors->output, row.output, replay->problem->dim, result.output);
        if (replay->tensors->lse) {
            double lse = qg_log_sum_exp(result.bias, result.sum) + smoothing_shift(replay, run, row);
            qg_store_doubles(replay->tensors->lse, row.lse, 1, &lse);
        }
    }
}
