/* The one tiled loop that replays every recipe over the chip models. */
#include "attn/replay.h"

#include "attn/cpu.h"

#include <omp.h>
#include <stdlib.h>

enum { MOST_ROWS = 32 * QG_LANES };

/* One thread's. */
typedef struct {
    qg_query_block *blocks;
    qg_panel *keys, *values, *weights, *ones;
    float *memory; /* of all that follows */
    float *tokens, *plain_keys, *key_decodes, *mean_scores, *block_scales, *turned_scales;
    qg_lanes *scores, *products; /* with room for doubles */
    const float *scored_mean;    /* the mean of Q that mean_scores are of, or NULL */
    qg_weight_counts counts;
} workspace;

static qg_status create_panel(qg_context *context, const qg_product_plan *product, qg_side side, size_t rows,
                              size_t depth, qg_panel **panel)
{
    return qg_panel_create(context, &product->adder, product->instruction == QG_INSTRUCTION_FP8, side, rows,
                           depth, panel);
}

static float *take(float **memory, size_t count)
{
    *memory += count;
    return *memory - count;
}

static qg_status create_workspace(qg_context *context, const qg_replay *replay, size_t blocks,
                                  workspace *work)
{
    const qg_attention_plan *plan = replay->plan;
    size_t keys = qg_min_size(plan->kernel.tile_keys, qg_round_up(replay->problem->keys, QG_WIDEST_BLOCK));
    size_t width = plan->value_width, depth = plan->score_depth;
    size_t pitch = qg_max_size(replay->operands[QG_KEYS].pitch, replay->operands[QG_VALUES].pitch);
    size_t tokens = qg_max_size(keys, QG_LANES) * pitch;
    size_t scales = qg_max_size(keys, QG_LANES) * qg_max_size(pitch, QG_LANES) / QG_NARROWEST_BLOCK;
    scales = qg_round_up(scales, QG_LANES);
    size_t total = 2 * tokens + 2 * keys + 2 * scales + (2 * keys + (2 + blocks) * width) * QG_LANES;
    work->blocks = qg_allocate(context, blocks, sizeof *work->blocks);
    if (!work->blocks)
        return QG_OUT_OF_MEMORY;
    memset(work->blocks, 0, blocks * sizeof *work->blocks);
    float *memory = work->memory = qg_allocate(context, total, sizeof(float));
    if (!memory)
        return QG_OUT_OF_MEMORY;
    work->tokens = take(&memory, tokens);
    work->plain_keys = take(&memory, tokens);
    work->key_decodes = take(&memory, keys);
    work->mean_scores = take(&memory, keys);
    work->block_scales = take(&memory, scales);
    work->turned_scales = take(&memory, scales);
    work->scores = (qg_lanes *)take(&memory, 2 * keys * QG_LANES);
    work->products = (qg_lanes *)take(&memory, 2 * width * QG_LANES);
    /* No product writes the unused lanes. */
    memset(work->scores, 0, 2 * (keys + width) * sizeof(qg_lanes));
    for (size_t i = 0; i < blocks; i++) {
        work->blocks[i].outputs = (qg_lanes *)take(&memory, width * QG_LANES);
        QG_TRY(create_panel(context, &plan->scores, QG_RIGHT, QG_LANES, depth, &work->blocks[i].queries));
    }
    QG_TRY(create_panel(context, &plan->scores, QG_LEFT, keys, depth, &work->keys));
    QG_TRY(create_panel(context, &plan->values, QG_LEFT, width, keys, &work->values));
    QG_TRY(create_panel(context, &plan->values, QG_LEFT, 1, keys, &work->ones));
    return create_panel(context, &plan->values, QG_RIGHT, QG_LANES, keys, &work->weights);
}

static void destroy_workspace(size_t blocks, workspace *work)
{
    for (size_t i = 0; i < blocks && work->blocks; i++)
        qg_panel_destroy(work->blocks[i].queries);
    qg_panel_destroy(work->keys);
    qg_panel_destroy(work->values);
    qg_panel_destroy(work->weights);
    qg_panel_destroy(work->ones);
    free(work->blocks);
    free(work->memory);
}

static void encode_keys(const qg_replay *replay, qg_token_run tile, workspace *work)
{
    const qg_attention_operand *k = &replay->operands[QG_KEYS];
    const qg_product_plan *product = &replay->plan->scores;
    qg_encode_tokens(k, tile, product->expanded, work->tokens, work->block_scales);
    qg_operand operand = {.values = work->tokens,
                          .rows = tile.count,
                          .depth = k->width,
                          .row_stride = k->pitch,
                          .depth_stride = 1,
                          .min_exponent = product->right_min_exponent};
    qg_attach_scales(&operand, k->plan.held, product, work->block_scales,
                     k->pitch / qg_max_size(qg_format_of(k->plan.held).block, 1));
    qg_panel_fill(work->keys, &operand);
    for (size_t i = 0; i < tile.count; i++)
        work->key_decodes[i] = qg_operand_scale(k, tile.batch, tile.head, tile.first + i).decode;
    if (replay->operands[QG_QUERIES].means) {
        qg_load_tokens(k, tile, work->plain_keys);
        qg_smooth_tokens(k, tile, work->plain_keys);
        work->scored_mean = NULL;
    }
}

/* V and P lie [key][row], and so do their block scales, which a panel wants the other way round. */
static void fill_from_columns(const qg_product_plan *product, qg_held held, qg_operand operand,
                              workspace *work, qg_panel *panel)
{
    size_t blocks = qg_divide_up(operand.depth, qg_max_size(qg_format_of(held).block, 1));
    qg_attach_scales(&operand, held, product, work->turned_scales, blocks);
    for (size_t block = 0; operand.scales && block < blocks; block++)
        for (size_t row = 0; row < operand.rows; row++)
            work->turned_scales[row * blocks + block] =
                work->block_scales[block * operand.depth_stride + row];
    qg_panel_fill(panel, &operand);
}

static void encode_values(const qg_replay *replay, qg_token_run tile, workspace *work)
{
    const qg_attention_operand *v = &replay->operands[QG_VALUES];
    const qg_product_plan *product = &replay->plan->values;
    float bias = replay->plan->kernel.value_bias;
    qg_encode_tokens(v, tile, product->expanded, work->tokens, work->block_scales);
    for (size_t i = 0; bias != 0 && i < tile.count * v->pitch; i++)
        work->tokens[i] += bias;
    qg_operand operand = {.values = work->tokens,
                          .rows = v->width,
                          .depth = tile.count,
                          .row_stride = 1,
                          .depth_stride = v->pitch,
                          .min_exponent = product->right_min_exponent};
    fill_from_columns(product, v->plan.held, operand, work, work->values);
    if (replay->plan->kernel.sum_order != QG_SUM_PRODUCT)
        return;
    for (size_t i = 0; i < tile.count; i++)
        work->tokens[i] = 1;
    operand.rows = operand.depth_stride = 1;
    qg_panel_fill(work->ones, &operand);
}

QG_CLONES static void store_scores(qg_type type, float scale, size_t count, float *scores)
{
    for (size_t i = 0; i < count && type == QG_BF16; i++)
        scores[i] = qg_stored_score(QG_BF16, scores[i], scale);
    for (size_t i = 0; i < count && type == QG_FP16; i++)
        scores[i] = qg_stored_score(QG_FP16, scores[i], scale);
}

/* Neighbouring blocks mostly have the same mean, so the last one's scores are kept. */
QG_CLONES static void find_mean_scores(const qg_replay *replay, size_t keys, const float *mean,
                                       workspace *work)
{
    const qg_attention_operand *k = &replay->operands[QG_KEYS];
    for (size_t key = 0; key < keys && mean != work->scored_mean; key++)
        work->mean_scores[key] =
            qg_mean_score(&replay->plan->kernel, mean, work->plain_keys + key * k->pitch, k->dim);
    work->scored_mean = mean;
}

/* To the rows that have this mean. Unless `scaled`, a constant, no lane needs a division. */
QG_INLINE void add_scores_of_mean(bool scaled, const qg_query_block *block, size_t mean, size_t keys,
                                  float fold, const workspace *work)
{
    for (size_t key = 0; key < keys; key++) {
        float *scores = work->scores[key], mean_score = work->mean_scores[key];
        float key_decode = work->key_decodes[key];
#pragma omp simd
        for (size_t lane = 0; lane < QG_LANES; lane++) {
            float decode = scaled ? block->lanes.decode[lane] * key_decode : 1, score = scores[lane];
            float sum = qg_add_mean_score(score, mean_score, decode, fold);
            scores[lane] = block->mean_of[lane] == (int32_t)mean ? sum : score;
        }
    }
}

QG_CLONES static void add_mean_scores(const qg_replay *replay, size_t keys, const qg_query_block *block,
                                      workspace *work)
{
    float fold = replay->plan->log2_scale / qg_softmax_factor(replay->plan);
    for (size_t i = 0; i < block->mean_count; i++) {
        find_mean_scores(replay, keys, block->means[i], work);
        if (replay->operands[QG_QUERIES].scales || replay->operands[QG_KEYS].scales)
            add_scores_of_mean(true, block, i, keys, fold, work);
        else
            add_scores_of_mean(false, block, i, keys, fold, work);
    }
}

/* The few things that depend on where the tile lies for each query. */
static void place_tile(const qg_replay *replay, size_t first_key, const workspace *work,
                       qg_query_block *block)
{
    const qg_kernel_plan *kernel = &replay->plan->kernel;
    qg_query_lanes *lanes = &block->lanes;
    /* A later query's last tile is no earlier. */
    bool is_last = kernel->scales_last_tile;
    for (size_t lane = 0; lane < block->run.count; lane++) {
        size_t query = block->rows[lane].query;
        is_last = is_last && qg_is_last_tile(replay->problem, kernel, query, first_key);
        lanes->decodes_first[lane] = is_last;
        lanes->takes_cubic[lane] = qg_takes_cubic(replay->problem, kernel, query, first_key);
        if (kernel->first_key_apart && first_key == 0) {
            qg_score_scale scale = {lanes->decode[lane] * work->key_decodes[0],
                                    qg_softmax_factor(replay->plan), 0};
            block->first_logit[lane] = qg_logit(work->scores[0][lane], scale, -kernel->offset);
        }
    }
}

static void attend_tile(const qg_replay *replay, qg_token_run keys, workspace *work, qg_query_block *block)
{
    const qg_attention_plan *plan = replay->plan;
    qg_panel_multiply(work->keys, block->queries, false, work->scores, QG_LANES);
    replay->steps->narrow(plan->scores.adder.kind, keys.count, work->scores);
    store_scores(plan->kernel.score_type, (float)replay->problem->scale, keys.count * QG_LANES,
                 (float *)work->scores);
    if (block->mean_count)
        add_mean_scores(replay, keys.count, block, work);
    place_tile(replay, keys.first, work, block);
    qg_tile tile = {
        plan,        keys.first, keys.count, work->key_decodes, work->scores, (qg_lanes *)work->block_scales,
        work->counts};
    replay->steps->weigh(&tile, &block->lanes);
    work->counts = tile.counts;

    qg_operand weights = {.values = (float *)work->scores,
                          .rows = block->run.count,
                          .depth = keys.count,
                          .row_stride = 1,
                          .depth_stride = QG_LANES,
                          .min_exponent = plan->values.left_min_exponent};
    fill_from_columns(&plan->values, plan->kernel.p, weights, work, work->weights);
    if (plan->kernel.sum_order == QG_SUM_PRODUCT) {
        qg_panel_multiply(work->ones, work->weights, false, work->products, QG_LANES);
        replay->steps->narrow(plan->values.adder.kind, 1, work->products);
        replay->steps->accumulate(&block->lanes, 1, block->lanes.sums, work->products, 1);
    }
    if (plan->kernel.accumulation == QG_PV_CHAINED) {
        replay->steps->accumulate(&block->lanes, plan->value_width, block->outputs, NULL, 1);
        qg_panel_multiply(work->values, work->weights, true, block->outputs, QG_LANES);
        return;
    }
    const qg_attention_operand *v = &replay->operands[QG_VALUES];
    float decode =
        v->plan.share == QG_SHARE_TILE ? qg_operand_scale(v, keys.batch, keys.head, keys.first).decode : 1;
    qg_panel_multiply(work->values, work->weights, false, work->products, QG_LANES);
    replay->steps->narrow(plan->values.adder.kind, plan->value_width, work->products);
    replay->steps->accumulate(&block->lanes, plan->value_width, block->outputs, work->products, decode);
}

static void attend(const qg_replay *replay, qg_row_run run, workspace *work)
{
    const qg_kernel_plan *kernel = &replay->plan->kernel;
    size_t blocks = qg_divide_up(run.count, QG_LANES), tile_keys = kernel->tile_keys;
    for (size_t i = 0; i < blocks; i++) {
        qg_row_run part = {run.batch, run.kv_head, run.first + i * QG_LANES,
                           qg_min_size(QG_LANES, run.count - i * QG_LANES)};
        qg_start_block(replay, part, work->tokens, work->block_scales, &work->blocks[i]);
    }
    qg_key_range range = qg_keys_of_run(replay->problem, run);
    size_t first_tile = range.begin / tile_keys, end_tile = qg_divide_up(range.end, tile_keys);
    for (size_t step = first_tile; step < end_tile; step++) {
        size_t first = (kernel->first_to_last ? step : end_tile - 1 - (step - first_tile)) * tile_keys;
        qg_token_run tile = {run.batch, run.kv_head, first,
                             qg_min_size(tile_keys, replay->problem->keys - first)};
        encode_keys(replay, tile, work);
        encode_values(replay, tile, work);
        for (qg_query_block *block = work->blocks; block < work->blocks + blocks; block++) {
            if (block->keys.begin < first + tile.count && first < block->keys.end)
                attend_tile(replay, tile, work, block);
        }
    }
    for (size_t i = 0; i < blocks; i++)
        qg_finish_block(replay, &work->blocks[i]);
}

static qg_status run_team(qg_context *context, const qg_replay *replay, qg_weight_counts *counts)
{
    size_t blocks = qg_run_length(replay->problem, context->threads, QG_LANES, MOST_ROWS) / QG_LANES,
           runs = qg_count_runs(replay->problem, blocks * QG_LANES);
    int team = qg_team_size(context, runs);
    workspace *workspaces = qg_allocate(context, (size_t)team, sizeof *workspaces);
    if (!workspaces)
        return QG_OUT_OF_MEMORY;
    memset(workspaces, 0, (size_t)team * sizeof *workspaces);
    qg_status status = QG_OK;
    for (int i = 0; i < team && status == QG_OK; i++)
        status = create_workspace(context, replay, blocks, &workspaces[i]);
    if (status == QG_OK) {
#pragma omp parallel for schedule(dynamic) num_threads(team)
        for (size_t i = 0; i < runs; i++) {
            qg_report_progress(context, i, runs);
            attend(replay, qg_run_at(replay->problem, blocks * QG_LANES, i),
                   &workspaces[omp_get_thread_num()]);
        }
        qg_report_progress(context, runs, runs);
    }
    for (int i = 0; i < team; i++) {
        counts->visible += workspaces[i].counts.visible;
        counts->underflowed += workspaces[i].counts.underflowed;
        counts->saturated += workspaces[i].counts.saturated;
        destroy_workspace(blocks, &workspaces[i]);
    }
    free(workspaces);
    return status;
}

qg_status qg_cpu_real_attention(qg_context *context, const qg_attention_problem *problem,
                                const qg_attention_plan *plan, const qg_attention_tensors *tensors,
                                qg_weight_counts *counts)
{
    qg_replay replay = {problem, plan, tensors, QG_CHOOSE_FOR_ISA(context->isa, qg_tile_steps), {{0}}};
    qg_status status = qg_prepare_operands(context, problem, plan, tensors, replay.operands);
    if (status == QG_OK)
        status = run_team(context, &replay, counts);
    qg_release_operands(replay.operands);
    return status;
}
