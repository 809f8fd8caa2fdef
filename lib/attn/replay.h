/* The parts of the CPU's replay of a kernel. A thread takes a run of rows through every tile of keys: it
 * encodes the tile once, and multiplies it with each block of queries in the run. */
#ifndef QG_ATTN_REPLAY_H
#define QG_ATTN_REPLAY_H

#include "attn/operand.h"
#include "attn/rows.h"
#include "attn/tile.h"
#include "realquant/panel.h"

/* Shared by all threads. */
typedef struct {
    const qg_attention_problem *problem;
    const qg_attention_plan *plan;
    const qg_attention_tensors *tensors;
    const qg_tile_functions *steps;
    qg_attention_operand operands[QG_ROLES];
} qg_replay;

/* Up to QG_LANES rows. */
typedef struct {
    qg_query_lanes lanes;
    qg_lanes first_logit; /* key 0's, if it is kept apart */
    qg_row_run run;
    qg_row rows[QG_LANES];
    qg_key_range keys;
    /* If Q is smoothed: the different means among the rows, and which each has. */
    const float *means[QG_LANES];
    size_t mean_count;
    int32_t mean_of[QG_LANES];
    qg_panel *queries;
    qg_lanes *outputs; /* [value_width] */
} qg_query_block;

/* Encodes the run's queries and clears its sums. Each buffer has room for QG_LANES tokens. */
void qg_start_block(const qg_replay *replay, qg_row_run run, float *values, float *block_scales,
                    qg_query_block *block);

/* Normalizes the outputs, and stores them and the log-sum-exp. */
void qg_finish_block(const qg_replay *replay, const qg_query_block *block);

/* Gives `operand` a block format's scales, laid out [row][stride], unless the product takes them expanded. */
void qg_attach_scales(qg_operand *operand, qg_held held, const qg_product_plan *product, const float *scales,
                      size_t stride);

#endif
