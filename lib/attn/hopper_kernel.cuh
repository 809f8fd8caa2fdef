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
    using Scores = typename Softmax<S>::Scores;
    /* A promoted tile's own P V, and its P times a column of ones. */
    struct TileSums {
        typename S::Values::sum values[S::pv_channels / 2];
        typename S::Values::sum weights[4];
    };

    const qg_hopper_launch &launch;
    Shared<S> &shared;
    int warpgroup;
    Softmax<S> softmax;
    uint32_t q_turn, turn; /* P is of the tile before `turn` */
    int tile_index, tiles_left;
    uint32_t p[Softmax<S>::words];
    float o[S::dim / 2];

    QG_METHOD const Task &task() const
    {
        return shared.tasks[q_turn % TASK_SLOTS];
    }

    /* False after the last. A shuffle tells the compiler that a value is the same throughout the warp. */
    QG_METHOD bool await_task()
    {
        shared.q_ring.wait_until_full(q_turn);
        tiles_left = __shfl_sync(~0u, task().tiles, 0);
        tile_index = __shfl_sync(~0u, task().first_tile, 0);
        return tiles_left != 0;
    }

    QG_METHOD void start_task()
    {
        softmax.start(task());
#pragma unroll
        for (float &total : o)
            total = 0;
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

    /* Waits for the scores, with this many later products still running. */
    template <int pending, bool masked> QG_METHOD void measure_scores(Scores &scores, Tile<S> &tile)
    {
        softmax.prepare(task(), tile_index, tile);
        tile_index += launch.job.plan.kernel.first_to_last ? 1 : -1;
        qg_wgmma_wait<pending>();
        qg_pin(scores);
        shared.k_ring.release(turn);
        if (--tiles_left == 0)
            shared.q_ring.release(q_turn);
        softmax.template measure<masked>(task(), scores, tile);
    }

    /* After the first few tiles a row's maximum seldom moves, and multiplying by 1 changes no bit. */
    QG_METHOD void rescale()
    {
        if (__any_sync(~0u, softmax.rescale[0] != 1 || softmax.rescale[1] != 1)) {
#pragma unroll
            for (int i = 0; i < S::dim / 2; i++)
                o[i] *= softmax.rescale[i / 2 % 2];
        }
        qg_pin(o);
    }

    QG_METHOD void make_p(Tile<S> &tile)
    {
        softmax.weigh(tile, p);
        if (!S::promoted)
            rescale();
        qg_pin(p);
        turn++;
    }

    QG_METHOD void await_rotation() const
    {
        qg_named_barrier_sync(1 + warpgroup, 2 * 128);
    }

    QG_METHOD void pass_rotation(int zero = 0) const
    {
        qg_named_barrier_arrive(1 + (warpgroup + 1) % S::warpgroups + zero, 2 * 128);
    }

    /* Left alone, warpgroups fall into step, and all want the exp2 unit at once. The assembler moves
     * arithmetic across barriers, so zeros that it cannot foresee tie the exponentials between the two. The
     * next warpgroup is called early, as it takes time to wake. */
    QG_METHOD void make_p_in_rotation(Tile<S> &tile)
    {
        constexpr int before_the_call = Softmax<S>::count * 2 / 3;
        rescale();
        await_rotation();
        int32_t zero = *(const volatile int *)&task().tiles & INT32_MIN;
#pragma unroll
        for (float &bias : tile.bias)
            bias = __int_as_float(bits_of(bias) ^ zero);
        softmax.template exponentiate<0, before_the_call>(tile);
        pass_rotation(softmax.sums[0][0] + softmax.sums[1][0] < 0);
        softmax.template exponentiate<before_the_call>(tile);
        softmax.template pack_weights<S::p>(tile.x, p);
        qg_pin(p);
        turn++;
    }

    QG_METHOD void start_values(int first_channel, TileSums &of_tile)
    {
        constexpr bool in_slabs = S::p_bytes == 2;
        uint64_t v = in_slabs ? qg_wgmma_descriptor(qg_shared_address(shared.v), 128, 128 * S::keys, 8 * 128)
                              : qg_wgmma_descriptor(qg_shared_address(shared.v), 0, 16 * S::dim, 8 * 16);
        uint64_t ones = qg_wgmma_descriptor(qg_shared_address(shared.ones), 0, 8 * 16, 0);
        v = moved_by(v, (turn - 1) % S::stages * S::v_bytes + first_channel * (in_slabs ? 2 * S::keys : 16));
        if (first_channel == 0)
            shared.v_ring.wait_until_full(turn - 1);
        qg_wgmma_fence();
#pragma unroll
        for (int step = 0; step < Softmax<S>::words / 4; step++) {
            uint64_t keys = moved_by(v, step * (in_slabs ? 16 * 128 : 32 * S::dim));
            if constexpr (S::promoted)
                qg_wgmma<typename S::Values>(of_tile.values, p + 4 * step, keys, step > 0);
            else
                qg_wgmma<typename S::Values>(o, p + 4 * step, keys, true);
            if (S::relative && first_channel == 0)
                qg_wgmma<typename S::Values>(of_tile.weights, p + 4 * step, ones, step > 0);
        }
        qg_wgmma_commit();
    }

    template <int pending> QG_METHOD void await_values(int first_channel)
    {
        qg_wgmma_wait<pending>();
        qg_pin(p);
        qg_pin(o);
        if (first_channel + S::pv_channels == S::dim)
            shared.v_ring.release(turn - 1);
    }

    QG_METHOD void promote(int first_channel, TileSums &of_tile)
    {
        qg_pin(of_tile.values);
#pragma unroll
        for (int i = 0; i < S::pv_channels / 2; i++) {
            float weight = S::relative ? softmax.weight[i / 2 % 2] * (S::own_int8 ? INT8_WEIGHT_UNIT : 1) : 1;
            float &total = o[first_channel / 2 + i];
            total = qg_add_tile(total, 1, __int_as_float(bits_of(of_tile.values[i])), weight);
        }
        if (S::relative && first_channel == 0) {
            qg_pin(of_tile.weights);
            softmax.add_to_sum(0, of_tile.weights[0]);
            softmax.add_to_sum(1, of_tile.weights[2]);
        }
    }

    /* A promoted O is not the accumulator, so it is rescaled while the product runs. */
    QG_METHOD void add_values()
    {
#pragma unroll
        for (int channel = 0; channel < S::dim; channel += S::pv_channels) {
            TileSums of_tile;
            start_values(channel, of_tile);
            /* A P that is relative to its own tile did not wait for the running maximum. */
            if (S::relative && channel == 0)
                softmax.advance_maximum(0, 1), softmax.advance_maximum(1, 1);
            if (S::promoted && channel == 0)
                rescale();
            await_values<0>(channel);
            if (S::promoted)
                promote(channel, of_tile);
        }
    }

    QG_METHOD bool is_compiled_apart() const
    {
        return S::integer_scores && task().is_plain(tile_index);
    }

    template <bool masked> QG_METHOD void weigh_tile()
    {
        Scores scores;
        Tile<S> tile;
        shared.k_ring.wait_until_full(turn);
        start_scores(scores);
        measure_scores<0, masked>(scores, tile);
        S::exp_in_rotation ? make_p_in_rotation(tile) : make_p(tile);
    }

    QG_METHOD void run_in_turn()
    {
        for (; await_task(); q_turn++) {
            start_task();
            do {
                is_compiled_apart() ? weigh_tile<false>() : weigh_tile<true>();
                add_values();
            } while (tiles_left);
            store_task(launch, shared, Task(task()), softmax, o);
        }
    }

    /* The assembler lifts a wait to the top of its basic block. A loop that is never entered starts a new
     * one. */
    QG_METHOD void end_basic_block() const
    {
        asm volatile("{ .reg .pred p; setp.lt.s32 p, %0, 0; "
                     "AGAIN: @!p bra.uni END; nanosleep.u32 1; bra.uni AGAIN; END: }" ::"r"(tiles_left)
                     : "memory");
    }

    /* The exponentials do not wait for the P V of the tile before. */
    QG_METHOD void make_p_in_rotation_beside_values(Tile<S> &tile)
    {
        await_rotation();
        end_basic_block();
        qg_pin(tile.bias);
        softmax.exponentiate(tile);
        qg_pin(tile.x);
        end_basic_block();
        pass_rotation();
        await_values<0>(0);
        softmax.template pack_weights<S::p>(tile.x, p);
        rescale();
        qg_pin(p);
        turn++;
    }

    template <bool masked> QG_METHOD void weigh_tile_beside_values()
    {
        Scores scores;
        Tile<S> tile;
        TileSums unused;
        shared.k_ring.wait_until_full(turn);
        if (S::ping_pong)
            await_rotation();
        start_scores(scores);
        start_values(0, unused);
        if (S::ping_pong)
            pass_rotation();
        measure_scores<1, masked>(scores, tile);
        if (S::exp_in_rotation)
            return make_p_in_rotation_beside_values(tile);
        await_values<0>(0);
        make_p(tile);
    }

    /* A task's first scores are computed while the task before is stored. After the last task they are of
     * stale operands, and unused: a product under a condition would make the assembler wait for each one. */
    QG_METHOD void run_overlapped()
    {
        Scores first_scores;
        await_task();
        shared.k_ring.wait_until_full(turn);
        start_scores(first_scores);
        qg_wgmma_wait<0>();
        while (tiles_left) {
            Tile<S> tile;
            TileSums unused;
            start_task();
            measure_scores<0, true>(first_scores, tile);
            S::exp_in_rotation ? make_p_in_rotation(tile) : make_p(tile);
            while (tiles_left)
                is_compiled_apart() ? weigh_tile_beside_values<false>() : weigh_tile_beside_values<true>();
            start_values(0, unused);
            const Task &finished = task();
            q_turn++;
            if (await_task())
                shared.k_ring.wait_until_full(turn);
            Scores scores;
            start_scores(scores);
            await_values<1>(0);
            store_task(launch, shared, Task(finished), softmax, o);
            qg_wgmma_wait<0>();
            qg_pin(scores);
            memcpy(first_scores, scores, sizeof scores);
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
    if constexpr (S::relative) {
        if (threadIdx.x < QG_LENGTH(shared.ones))
            shared.ones[threadIdx.x] = pack<S::p>(1, 1, 1, 1);
    }
    if (threadIdx.x == 0) {
        shared.q_ring.init(S::warps);
        shared.k_ring.init(S::warps);
        shared.v_ring.init(S::warps);
    }
    qg_fence_async_proxy();
    qg_cluster_sync();
    int warpgroup = __shfl_sync(~0u, threadIdx.x / 128, 0);
    if (warpgroup == S::warpgroups) {
        qg_shrink_registers<S::loader_registers>();
        if (threadIdx.x % 128 == 0)
            Loader<S>{launch, shared}.run();
    } else {
        qg_grow_registers<S::registers>();
        Worker<S> worker = {launch, shared, warpgroup, {launch.job, shared.notes}};
        if ((S::ping_pong || S::exp_in_rotation) && warpgroup == S::warpgroups - 1)
            worker.pass_rotation();
        if constexpr (S::overlapped)
            worker.run_overlapped();
        else
            worker.run_in_turn();
        qg_tma_store_wait<0>();
    }
#else
    __trap();
#endif
}

template <class... Shapes> static const qg_hopper_kernel *kernel_at(size_t index)
{
    static const qg_hopper_kernel kernels[] = {
        {Shapes::style, Shapes::qk, Shapes::p, Shapes::promoted, Shapes::dim, Shapes::keys, Shapes::rows,
         Shapes::threads, sizeof(Shared<Shapes>), Shapes::pairs, (const void *)attend<Shapes>}...};
    return index < QG_LENGTH(kernels) ? &kernels[index] : nullptr;
}

#endif
