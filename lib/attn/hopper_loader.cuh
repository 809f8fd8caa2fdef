/* The one thread of a block that takes tasks and has their Q, K and V copied into shared memory. */
#ifndef QG_ATTN_HOPPER_LOADER_CUH
#define QG_ATTN_HOPPER_LOADER_CUH

#include "attn/hopper_shape.cuh"

template <class S> QG_DEVICE void choose_tiles(const qg_attention_job &job, Task &task)
{
    const qg_attention_problem &problem = job.problem;
    uint32_t tile = job.plan.kernel.tile_keys;
    qg_key_range top = qg_visible_keys(&problem, qg_query_at(&job, task.first_row));
    qg_key_range bottom = qg_visible_keys(&problem, qg_query_at(&job, task.first_row + S::rows - 1));
    /* Rows that see nothing still get one tile, so that every task runs the same way. */
    int begin = min((uint32_t)top.begin, (uint32_t)problem.keys - 1) / tile;
    int end = max(((uint32_t)bottom.end + tile - 1) / tile, begin + 1);
    task.first_tile = job.plan.kernel.first_to_last ? begin : end - 1;
    task.tiles = end - begin;
    /* Neither the tile with key 0 apart is plain, nor one that may be Sage2's last for some row. */
    task.plain_begin = max(((uint32_t)bottom.begin + tile - 1) / tile, S::own_int8 ? 1 : 0);
    task.plain_end =
        tile == S::keys ? ((uint32_t)top.end - (S::style == QG_STYLE_SAGE2 && top.end)) / tile : 0;
}

template <class S> QG_DEVICE Task make_task(const qg_hopper_launch &launch, uint32_t index)
{
    const qg_gpu_operand &q = launch.job.operands[QG_QUERIES];
    uint32_t first_head = index / launch.tasks_of_head / launch.section_heads * launch.section_heads;
    uint32_t heads = min(launch.section_heads, q.batches * q.heads - first_head);
    uint32_t place = index - first_head * launch.tasks_of_head;
    Task task;
    task.head = first_head + place % heads;
    task.kv_head = qg_kv_head_of(&launch.job, task.head);
    task.first_row = (launch.tasks_of_head - 1 - place / heads) * S::rows;
    task.k_decode = qg_decode_scale(&launch.job.operands[QG_KEYS], task.kv_head, 0);
    task.v_decode = qg_decode_scale(&launch.job.operands[QG_VALUES], task.kv_head, 0);
    task.output_offset = qg_output_offset(&launch.job.problem, task.head, task.first_row);
    choose_tiles<S>(launch.job, task);
    return task;
}

template <int rows, int row_bytes>
QG_DEVICE void load_rows(const qg_hopper_launch &launch, qg_role role, uint32_t head, int token, uint8_t *to,
                         uint32_t barrier)
{
    uint32_t heads = launch.job.operands[role == QG_QUERIES ? QG_QUERIES : QG_KEYS].heads;
#pragma unroll
    for (int byte = 0; byte < row_bytes; byte += 128)
        qg_tma_load(qg_shared_address(to + byte * rows), &launch.maps[role], barrier, byte, token,
                    head % heads, head / heads);
}

template <class S>
QG_DEVICE void load_values(const qg_hopper_launch &launch, Shared<S> &shared, uint32_t kv_head, int key,
                           uint32_t turn)
{
    const qg_gpu_operand &v = launch.job.operands[QG_VALUES];
    shared.v_ring.wait_until_empty(turn);
    uint8_t *to = shared.v[turn % S::stages];
    uint32_t barrier = shared.v_ring.announce(turn, S::v_bytes);
    if (S::p_bytes == 2)
        load_rows<S::keys, 2 * S::dim>(launch, QG_VALUES, kv_head, key, to, barrier);
    else
        qg_bulk_load(qg_shared_address(to),
                     (const uint8_t *)v.codes + ((size_t)kv_head * v.rows + key) * S::dim, S::v_bytes,
                     barrier);
}

template <class S>
QG_DEVICE void load_keys(const qg_hopper_launch &launch, Shared<S> &shared, uint32_t kv_head, int key,
                         uint32_t turn)
{
    shared.k_ring.wait_until_empty(turn);
    load_rows<S::keys, S::row_bytes>(launch, QG_KEYS, kv_head, key, shared.k[turn % S::stages],
                                     shared.k_ring.announce(turn, S::k_bytes));
}

template <class S> QG_DEVICE void prefetch_queries(const qg_hopper_launch &launch, const Task &task)
{
    uint32_t heads = launch.job.operands[QG_QUERIES].heads;
#pragma unroll
    for (int byte = 0; byte < S::row_bytes; byte += 128)
        qg_tma_prefetch(&launch.maps[QG_QUERIES], byte, task.first_row, task.head % heads, task.head / heads);
}

template <class S> QG_DEVICE void load_tasks(const qg_hopper_launch &launch, Shared<S> &shared)
{
    int tile_keys = launch.job.plan.kernel.tile_keys,
        step = launch.job.plan.kernel.first_to_last ? tile_keys : -tile_keys;
    uint32_t turn = 0, q_turn = 0;
    for (uint32_t index = blockIdx.x; index < launch.tasks;
         index = gridDim.x + atomicAdd(launch.tasks_taken, 1)) {
        const Task task = shared.tasks[q_turn % 4] = make_task<S>(launch, index);
        if (S::q_stages == 1)
            prefetch_queries<S>(launch, task);
        int key = task.first_tile * tile_keys;
        /* K's buffer is free sooner than Q's. */
        load_keys(launch, shared, task.kv_head, key, turn);
        shared.q_ring.wait_until_empty(q_turn);

        load_rows<S::rows, S::row_bytes>(launch, QG_QUERIES, task.head, task.first_row,
                                         shared.q[q_turn % S::q_stages],
                                         shared.q_ring.announce(q_turn, S::q_bytes));
        q_turn++;
#pragma unroll 1
        for (int left = task.tiles - 1; left > 0; left--) {
            load_values(launch, shared, task.kv_head, key, turn++);
            load_keys(launch, shared, task.kv_head, key += step, turn);
        }
        load_values(launch, shared, task.kv_head, key, turn++);
    }
    shared.q_ring.wait_until_empty(q_turn);
    shared.tasks[q_turn % 4].tiles = 0;
    shared.q_ring.announce(q_turn, 0);
}

#endif
