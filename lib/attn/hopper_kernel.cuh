/* Forward attention on Hopper's tensor cores. One block stays on each multiprocessor. Its loader takes tasks
 * and feeds rings of Q, K and V; each of its working warpgroups takes 64 of a task's rows through all the
 * tiles of keys. While one warpgroup is in the softmax, the others have the tensor cores. */
#ifndef QG_ATTN_HOPPER_KERNEL_CUH
#define QG_ATTN_HOPPER_KERNEL_CUH

#include "attn/hopper_loader.cuh"
#include "attn/hopper_output.cuh"

/* On the lower word alone, which spares a carry. */
QG_DEVICE uint64_t moved_by(uint64_t descriptor, uint32_t bytes)
{
    return (descriptor & 0xFFFFFFFF00000000) | ((uint32_t)descriptor + bytes / 16);
}

template <class S> struct Worker {
    using Scores = typename S::Scores::sum[S::keys / 2];
    struct TileSums {
        typename S::Values::sum values[S::pv_channels / 2]; /* if promoted */
        float weights[4];                                   /* P times a column of ones */
    };

    const qg_attention_job &job;
    Shared<S> &shared;
    int warpgroup;
    Softmax<S> softmax;
    uint32_t turn, q_turn;
    int tiles_left;
    uint32_t p[Softmax<S>::words];
    float o[S::dim / 2];

    QG_METHOD const Task &task() const
    {
        return shared.tasks[q_turn % 4];
    }

    QG_METHOD void release_scores_operands()
    {
        shared.k_ring.release(turn);
        if (--tiles_left == 0)
            shared.q_ring.release(q_turn);
    }

    QG_METHOD void start_scores(Scores &scores)
    {
        uint64_t q = qg_wgmma_descriptor(qg_shared_address(shared.q), S::swizzle, 16, 8 * S::swizzle);
        uint64_t k = qg_wgmma_descriptor(qg_shared_address(shared.k), S::swizzle, 16, 8 * S::swizzle);
        q = moved_by(q, q_turn % S::q_stages * S::q_bytes + warpgroup * 64 * S::swizzle);
        k = moved_by(k, turn % S::stages * S::k_bytes);
        qg_wgmma_fence();
#pragma unroll
        for (int byte = 0; byte < S::row_bytes; byte += 32) {
            int within = byte % S::swizzle, slab = byte - within;
            qg_wgmma<typename S::Scores>(scores, moved_by(q, slab * S::rows + within),
                                         moved_by(k, slab * S::keys + within), byte > 0);
        }
        qg_wgmma_commit();
    }

    /* Of the tile whose P is ready, which is the one before `turn`. */
    QG_METHOD void start_values(int first_channel, TileSums &of_tile)
    {
        constexpr bool in_slabs = S::p_bytes == 2;
        uint64_t v = in_slabs ? qg_wgmma_descriptor(qg_shared_address(shared.v), 128, 128 * S::keys, 8 * 128)
                              : qg_wgmma_descriptor(qg_shared_address(shared.v), 0, 16 * S::dim, 8 * 16);
        v = moved_by(v, (turn - 1) % S::stages * S::v_bytes + first_channel * (in_slabs ? 2 * S::keys : 16));
        qg_wgmma_fence();
#pragma unroll
        for (int step = 0; step < Softmax<S>::words / 4; step++) {
            uint64_t keys = moved_by(v, step * (in_slabs ? 16 * 128 : 32 * S::dim));
            if constexpr (S::promoted)
                qg_wgmma<typename S::Values>(of_tile.values, p + 4 * step, keys, step > 0);
            else
                qg_wgmma<typename S::Values>(o, p + 4 * step, keys, true);
            if (S::own_e4m3 && first_channel == 0)
                qg_wgmma<qg_wgmma_e4m3>(of_tile.weights, p + 4 * step,
                                        qg_wgmma_descriptor(qg_shared_address(shared.ones), 0, 8 * 16, 0),
                                        step > 0);
        }
        qg_wgmma_commit();
    }

    QG_METHOD void finish_values(int first_channel, TileSums &of_tile, const float (&weights)[2])
    {
        qg_wgmma_wait<0>();
        qg_pin(p);
        if constexpr (S::promoted) {
            qg_pin(of_tile.values);
#pragma unroll
            for (int i = 0; i < S::pv_channels / 2; i++) {
                float &total = o[first_channel / 2 + i];
                total = qg_add_tile(total, 1, __int_as_float(bits_of(of_tile.values[i])), weights[i / 2 % 2]);
            }
        } else {
            qg_pin(o);
        }
        if (S::own_e4m3 && first_channel == 0) {
            qg_pin(of_tile.weights);
#pragma unroll
            for (int h = 0; h < 2; h++)
                softmax.sums[h][0] = qg_add_tile(softmax.sums[h][0], 1, of_tile.weights[2 * h], weights[h]);
        }
    }

    /* After the first few tiles a row's maximum seldom moves, and multiplying by 1 changes no bit. */
    QG_METHOD void rescale()
    {
        if (!S::lazy ||
            __any_sync(~0u, softmax.rescale[0] != 1 || softmax.rescale[1] != 1 || softmax.may_overflow)) {
#pragma unroll
            for (int i = 0; i < S::dim / 2; i++)
                o[i] *= softmax.rescale[i / 2 % 2];
            if (S::own_e4m3)
                softmax.rescale_and_saturate(p);
        }
        qg_pin(o);
        qg_pin(p);
    }

    QG_METHOD float weight_of_tile(int h) const
    {
        return S::relative ? softmax.weight[h] * (S::own_int8 ? INT8_WEIGHT_UNIT : 1) : 1;
    }

    /* All of a thread's keys in a tile share a scale. */
    QG_METHOD float key_decode(int tile) const
    {
        return S::integer_scores ? qg_decode_scale(&job.operands[QG_KEYS], task().kv_head,
                                                   softmax.first_key_of(tile) + first_column())
                                 : task().k_decode;
    }

    template <bool masked> QG_METHOD void weigh_tile(int tile)
    {
        float k_decode = key_decode(tile);
        Scores scores;
        shared.k_ring.wait_until_full(turn);
        start_scores(scores);
        qg_wgmma_wait<0>();
        qg_pin(scores);
        release_scores_operands();
        turn++;
        softmax.template weigh<masked>(task(), tile, k_decode, scores, p, [] {});
        rescale();
    }

    QG_METHOD void add_values()
    {
        const float weights[2] = {weight_of_tile(0), weight_of_tile(1)};
        shared.v_ring.wait_until_full(turn - 1);
#pragma unroll
        for (int channel = 0; channel < S::dim; channel += S::pv_channels) {
            TileSums of_tile;
            start_values(channel, of_tile);
            finish_values(channel, of_tile, weights);
        }
        shared.v_ring.release(turn - 1);
    }

    template <bool masked> QG_METHOD void weigh_tile_while_adding_values(int tile)
    {
        const float k_decode = key_decode(tile), weights[2] = {weight_of_tile(0), weight_of_tile(1)};
        Scores scores;
        TileSums of_tile;
        shared.k_ring.wait_until_full(turn);
        if (S::turns)
            qg_named_barrier_sync(1 + warpgroup, 256);
        start_scores(scores);
        shared.v_ring.wait_until_full(turn - 1);
        start_values(0, of_tile);
        if (S::turns)
            qg_named_barrier_arrive(1 + (warpgroup + 1) % S::warpgroups, 256);
        qg_wgmma_wait<1>();
        qg_pin(scores);
        release_scores_operands();
        softmax.template weigh<masked>(task(), tile, k_decode, scores, p, [&] {
            /* This wait is already over, but its branch stops the assembler from hoisting the next one. */
            if (S::overlap > 0)
                shared.v_ring.wait_until_full(turn - 1);
            finish_values(0, of_tile, weights);
            shared.v_ring.release(turn - 1);
        });
        rescale();
        turn++;
    }

    QG_METHOD bool is_compiled_apart(int tile) const
    {
        return S::integer_scores && tile >= task().plain_begin && tile < task().plain_end;
    }

    /* All but the last tile's P V. */
    QG_METHOD void run_tiles(int tile)
    {
        int step = job.plan.kernel.first_to_last ? 1 : -1;
        if constexpr (S::overlap == IN_TURN) {
            for (;; tile += step) {
                is_compiled_apart(tile) ? weigh_tile<false>(tile) : weigh_tile<true>(tile);
                if (tiles_left == 0)
                    return;
                add_values();
            }
        } else {
            weigh_tile<true>(tile);
            while (tiles_left) {
                tile += step;
                is_compiled_apart(tile) ? weigh_tile_while_adding_values<false>(tile)
                                        : weigh_tile_while_adding_values<true>(tile);
            }
        }
    }

    QG_METHOD void run()
    {
        if (S::turns && warpgroup == S::warpgroups - 1)
            qg_named_barrier_arrive(1, 256);
        for (;; q_turn++) {
            shared.q_ring.wait_until_full(q_turn);
            /* A shuffle tells the compiler that a value is the same throughout the warp. */
            tiles_left = __shfl_sync(~0u, task().tiles, 0);
            if (tiles_left == 0)
                return;
            softmax.start(task());
#pragma unroll
            for (float &total : o)
                total = 0;
            run_tiles(__shfl_sync(~0u, task().first_tile, 0));
            add_values();
            store_task(job, Task(task()), softmax, o);
        }
    }
};

template <class S>
static __global__ __launch_bounds__(S::threads,
                                    1) void attend(const __grid_constant__ qg_hopper_launch launch)
{
#if QG_HOPPER_CODE
    extern __shared__ __align__(1024) uint8_t memory[];
    Shared<S> &shared = *(Shared<S> *)memory;
    if (S::own_e4m3 && threadIdx.x < QG_LENGTH(shared.ones))
        shared.ones[threadIdx.x] = pack<QG_HELD_E4M3>(1, 1, 1, 1);
    if (threadIdx.x == 0) {
        shared.q_ring.init(4 * S::warpgroups);
        shared.k_ring.init(4 * S::warpgroups);
        shared.v_ring.init(4 * S::warpgroups);
    }
    qg_fence_async_proxy();
    __syncthreads();
    int warpgroup = __shfl_sync(~0u, threadIdx.x / 128, 0);
    if (warpgroup == S::warpgroups) {
        qg_shrink_registers<S::loader_registers>();
        if (threadIdx.x % 128 == 0)
            load_tasks(launch, shared);
    } else {
        qg_grow_registers<S::registers>();
        Worker<S> worker = {launch.job, shared, warpgroup, {launch.job, shared.notes}};
        worker.run();
    }
#else
    __trap();
#endif
}

template <class... Shapes> static const qg_hopper_kernel *kernel_at(size_t index)
{
    static const qg_hopper_kernel kernels[] = {{Shapes::style, Shapes::qk, Shapes::p, Shapes::promoted,
                                                Shapes::dim, Shapes::keys, Shapes::rows, Shapes::threads,
                                                sizeof(Shared<Shapes>), (const void *)attend<Shapes>}...};
    return index < QG_LENGTH(kernels) ? &kernels[index] : nullptr;
}

#endif
