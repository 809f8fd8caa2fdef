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
    uint32_t section = min(index / launch.tasks_of_head / launch.section_heads, launch.last_section);
    uint32_t first_head = section * launch.section_heads;
    uint32_t heads = section < launch.last_section ? launch.section_heads : q.batches * q.heads - first_head;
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

/* Calls copy(byte, head, batch) for each slab of a row. */
template <int row_bytes, class Copy>
QG_DEVICE void for_each_slab(const qg_gpu_operand &operand, uint32_t head, Copy copy)
{
    uint32_t batch = quotient(head, operand.over_heads);
#pragma unroll 1
    for (int byte = 0; byte < row_bytes; byte += 128)
        copy(byte, head - batch * operand.heads, batch);
}

template <class S> struct Loader {
    const qg_hopper_launch &launch;
    Shared<S> &shared;
    uint32_t turn, q_turn;

    QG_METHOD bool is_paired() const
    {
        return S::pairs && launch.cluster == 2;
    }

    /* Gives the barrier for the copies. */
    QG_METHOD uint32_t make_room(Ring<S::stages> &ring, uint32_t bytes)
    {
        ring.wait_until_empty(turn);
        uint32_t barrier = ring.announce(turn, bytes);
        if (is_paired())
            ring.meet_partner(turn);
        return barrier;
    }

    template <int row_bytes>
    QG_METHOD void load_rows(qg_role role, uint32_t kv_head, int key, const uint8_t *tile, uint32_t barrier)
    {
        int skipped = is_paired() ? blockIdx.x % 2 * S::keys / 2 : 0;
        for_each_slab<row_bytes>(launch.job.operands[QG_KEYS], kv_head, [&](int byte, int head, int batch) {
            uint32_t to = qg_shared_address(tile) + byte * S::keys + skipped * min(row_bytes, 128);
            if (is_paired())
                qg_tma_load_to_pair(to, &launch.maps[role], barrier, byte, key + skipped, head, batch);
            else
                qg_tma_load(to, &launch.maps[role], barrier, byte, key, head, batch);
        });
    }

    QG_METHOD void load_keys(uint32_t kv_head, int key)
    {
        load_rows<S::row_bytes>(QG_KEYS, kv_head, key, shared.k[turn % S::stages],
                                make_room(shared.k_ring, S::k_bytes));
    }

    QG_METHOD void load_values(uint32_t kv_head, int key)
    {
        const qg_gpu_operand &v = launch.job.operands[QG_VALUES];
        const uint8_t *tile = shared.v[turn % S::stages],
                      *blocks = (const uint8_t *)v.codes + ((size_t)kv_head * v.rows + key) * S::dim;
        uint32_t barrier = make_room(shared.v_ring, S::v_bytes), skipped = blockIdx.x % 2 * S::v_bytes / 2;
        if (S::p_bytes == 2)
            load_rows<2 * S::dim>(QG_VALUES, kv_head, key, tile, barrier);
        else if (is_paired())
            qg_bulk_load_to_pair(qg_shared_address(tile) + skipped, blocks + skipped, S::v_bytes / 2,
                                 barrier);
        else
            qg_bulk_load(qg_shared_address(tile), blocks, S::v_bytes, barrier);
        turn++;
    }

    QG_METHOD void prefetch_queries(const Task &task) const
    {
        for_each_slab<S::row_bytes>(
            launch.job.operands[QG_QUERIES], task.head, [&](int byte, int head, int batch) {
                qg_tma_prefetch(&launch.maps[QG_QUERIES], byte, task.first_row, head, batch);
            });
    }

    QG_METHOD void load_queries(const Task &task)
    {
        shared.q_ring.wait_until_empty(q_turn);
        uint32_t barrier = shared.q_ring.announce(q_turn, S::q_bytes),
                 to = qg_shared_address(shared.q[q_turn++ % S::q_stages]);
        for_each_slab<S::row_bytes>(launch.job.operands[QG_QUERIES], task.head,
                                    [&](int byte, int head, int batch) {
                                        qg_tma_load(to + byte * S::rows, &launch.maps[QG_QUERIES], barrier,
                                                    byte, task.first_row, head, batch);
                                    });
    }

    QG_METHOD void load_task(uint32_t index)
    {
        const Task task = shared.tasks[q_turn % TASK_SLOTS] = make_task<S>(launch, index);
        int tile_keys = launch.job.plan.kernel.tile_keys, key = task.first_tile * tile_keys;
        if (S::q_stages == 1)
            prefetch_queries(task);
        load_keys(task.kv_head, key); /* K's buffer is free sooner than Q's */
        load_queries(task);
#pragma unroll 1
        for (int left = task.tiles - 1; left > 0; left--) {
            load_values(task.kv_head, key);
            key += launch.job.plan.kernel.first_to_last ? tile_keys : -tile_keys;
            load_keys(task.kv_head, key);
        }
        load_values(task.kv_head, key);
    }

    /* Pairs have equal tasks, and must stay together, so they need no counter. */
    QG_METHOD void run()
    {
        for (uint32_t index = blockIdx.x; index < launch.tasks;
             index = gridDim.x + (is_paired() ? index : atomicAdd(launch.tasks_taken, 1)))
            load_task(index);
        shared.q_ring.wait_until_empty(q_turn);
        shared.tasks[q_turn % TASK_SLOTS].tiles = 0;
        shared.q_ring.announce(q_turn, 0);
    }
};

#endif
