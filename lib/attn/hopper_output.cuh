/* From a task's accumulators to global memory. The common cases of attn/gpu_finish.cu are done here, in
 * registers. */
#ifndef QG_ATTN_HOPPER_OUTPUT_CUH
#define QG_ATTN_HOPPER_OUTPUT_CUH

#include "attn/hopper_softmax.cuh"

/* quantgap-int8 reads a tile's unsigned sum as a float without converting it. That float is the sum times
 * 2^-149, and multiplied by the tile's weight times 2^118 it leaves O exactly 2^31 times too small. */
constexpr float INT8_WEIGHT_UNIT = 0x1p118f, INT8_TOTAL_UNIT = 0x1p31f;

/* O lies in the registers as the scores do: value i is of row i / 2 % 2 and channel column_of(i) +
 * first_column(). */
template <class S> using Totals = float[S::dim / 2];

/* Two floats for each of the thread's two channels from value i on. */
template <class S, class Pair> QG_DEVICE float4 of_channels(const Pair *pairs, const Task &task, int i)
{
    return __ldg((const float4 *)(pairs + (size_t)task.kv_head * S::dim + first_column()) + column_of(i) / 2);
}

template <class S>
QG_DEVICE void normalize(const qg_attention_job &job, const Task &task, const qg_row_state (&states)[2],
                         Totals<S> &o)
{
    const qg_kernel_plan plan = folded_plan<S>(job);
    float reciprocals[2];
#pragma unroll
    for (int h = 0; h < 2; h++)
        reciprocals[h] = qg_rcp_approx(states[h].sum) * (S::own_int8 ? INT8_TOTAL_UNIT : 1);
#pragma unroll
    for (int first = 0; first < S::dim / 2; first += 4) {
        float4 scales = plan.v.share == QG_SHARE_CHANNEL
                            ? of_channels<S>(job.operands[QG_VALUES].scales, task, first)
                            : float4{0, task.v_decode, 0, task.v_decode};
#pragma unroll
        for (int i = first; i < first + 4; i++)
            o[i] = qg_normalized(&plan, o[i], reciprocals[i / 2 % 2], i % 2 ? scales.w : scales.y);
    }
    /* Among huge logits a row's sum can vanish while its totals do not. restore() has zeros of its own. */
    if (!S::own_int8 && __any_sync(~0u, states[0].sum == 0 || states[1].sum == 0)) {
#pragma unroll
        for (int i = 0; i < S::dim / 2; i++)
            o[i] = states[i / 2 % 2].sum != 0 ? o[i] : 0;
    }
}

/* Undoes V's rotation, and adds key 0 to the rows that see it. */
template <class S>
QG_DEVICE void restore(const qg_attention_job &job, const Task &task, const Softmax<S> &softmax,
                       const qg_row_state (&states)[2], Totals<S> &o)
{
    butterflies_within(o, 1);
    butterflies_across(o, 1);
    butterflies_across(o, 2);
#pragma unroll
    for (int span = 4; span < S::dim / 2; span *= 2)
        butterflies_within(o, span);
    bool merges[2];
    qg_first_key_merge merge[2];
#pragma unroll
    for (int h = 0; h < 2; h++) {
        qg_key_range keys = qg_visible_keys(&job.problem, softmax.query_of(h));
        merges[h] = keys.begin == 0 && keys.end > 0;
        merge[h] = qg_merge_first_key(&job.plan.kernel, states[h].bias, states[h].sum, states[h].first_logit);
    }
#pragma unroll
    for (int first = 0; first < S::dim / 2; first += 4) {
        float4 both = of_channels<S>(job.operands[QG_VALUES].restoring, task, first);
#pragma unroll
        for (int i = first; i < first + 4; i++) {
            int h = i / 2 % 2;
            o[i] = states[h].sum != 0 ? o[i] * (i % 2 ? both.z : both.x) : 0;
            if (merges[h])
                o[i] = fmaf(o[i], merge[h].of_rest, (i % 2 ? both.w : both.y) * merge[h].of_first);
        }
    }
}

/* Each of a row's four threads ends with the words that had its number in all of them. */
QG_DEVICE void transpose_in_row(uint32_t (&words)[4])
{
#pragma unroll
    for (int bit = 1; bit < 4; bit *= 2) {
        bool upper = threadIdx.x & bit;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (!(i & bit)) {
                uint32_t received = from_lane_xor(upper ? words[i] : words[i + bit], bit);
                words[i] = upper ? received : words[i];
                words[i + bit] = upper ? words[i + bit] : received;
            }
        }
    }
}

/* A thread stores 8 adjacent channels of each 32. */
template <class S, qg_held type>
QG_DEVICE void store_output(const qg_attention_job &job, const Task &task, const Totals<S> &o)
{
    int own = threadIdx.x % 4 * 8;
#pragma unroll
    for (int h = 0; h < 2; h++) {
        uint16_t *to =
            (uint16_t *)job.output + task.output_offset + row_in_block(h) * job.problem.out.token + own;
        int channels =
            task.first_row + row_in_block(h) < (uint32_t)job.problem.rows ? (int)job.problem.dim - own : 0;
#pragma unroll
        for (int first = 0; first < S::dim; first += 32) {
            uint32_t words[4];
#pragma unroll
            for (int i = 0; i < 4; i++)
                words[i] = pack<type>(o[first / 2 + 4 * i + 2 * h], o[first / 2 + 4 * i + 2 * h + 1]);
            transpose_in_row(words);
            if (first < channels)
                *(uint4 *)(to + first) = {words[0], words[1], words[2], words[3]};
        }
    }
}

/* Through the warp's slabs, 64 channels at a time, so that it need not wait for global memory. */
template <class S, qg_held type>
QG_DEVICE void stage_output(const qg_hopper_launch &launch, Shared<S> &shared, const Task &task,
                            const Totals<S> &o)
{
    const qg_gpu_operand &q = launch.job.operands[QG_QUERIES];
    uint32_t warp = threadIdx.x / 32, lane = threadIdx.x % 32, batch = quotient(task.head, q.over_heads);
#pragma unroll
    for (int first = 0; first < S::dim; first += 64) {
        uint32_t slab = qg_shared_address(shared.output) +
                        (warp * S::output_slabs + first / 64 % S::output_slabs) * S::slab_bytes;
        if (lane == 0)
            qg_tma_store_wait<S::output_slabs - 1>();
        __syncwarp();
#pragma unroll
        for (int run = 0; run < 4; run++) {
            const float *from = o + first / 2 + 8 * run;
            qg_store_matrices(slab + lane % 16 * 128 + ((2 * run + lane / 16) ^ lane % 8) * 16,
                              {pack<type>(from[0], from[1]), pack<type>(from[2], from[3]),
                               pack<type>(from[4], from[5]), pack<type>(from[6], from[7])});
        }
        qg_fence_async_proxy();
        __syncwarp();
        if (lane == 0)
            qg_tma_store(&launch.output_map, slab, 2 * first, task.first_row + warp * QG_WARP_ROWS,
                         task.head - batch * q.heads, batch);
    }
}

template <class S, qg_held type>
QG_DEVICE void write_output(const qg_hopper_launch &launch, Shared<S> &shared, const Task &task,
                            const Totals<S> &o)
{
    if constexpr (S::output_slabs > 0)
        stage_output<S, type>(launch, shared, task, o);
    else
        store_output<S, type>(launch.job, task, o);
}

/* For qg_gpu_finish_rows(). */
template <class S>
QG_DEVICE void store_unfinished(const qg_attention_job &job, const Task &task,
                                const qg_row_state (&states)[2], const Totals<S> &o)
{
    constexpr float unit = S::own_int8 ? INT8_TOTAL_UNIT : 1;
#pragma unroll
    for (int h = 0; h < 2; h++) {
        size_t row = task.first_row + row_in_block(h), index = task.head * job.problem.rows + row;
        if (row < job.problem.rows && first_column() == 0)
            job.states[index] = states[h];
        if (row < job.problem.rows && job.totals) {
#pragma unroll
            for (int i = 2 * h; i < S::dim / 2; i += 4)
                *(float2 *)(job.totals + index * S::dim + first_column() + column_of(i)) = {o[i] * unit,
                                                                                            o[i + 1] * unit};
        }
    }
}

template <class S>
QG_DEVICE void store_task(const qg_hopper_launch &launch, Shared<S> &shared, const Task &task,
                          const Softmax<S> &softmax, Totals<S> &o)
{
    const qg_attention_job &job = launch.job;
    __syncwarp(); /* for the rows' notes */
    const qg_row_state states[2] = {softmax.finish(0, task.k_decode), softmax.finish(1, task.k_decode)};
    if (job.states)
        store_unfinished<S>(job, task, states, o);
    if (!job.totals) {
        normalize<S>(job, task, states, o);
        if (S::own_int8)
            restore(job, task, softmax, states, o);
        if (job.output_type == QG_BF16)
            write_output<S, QG_HELD_BF16>(launch, shared, task, o);
        else
            write_output<S, QG_HELD_FP16>(launch, shared, task, o);
    }
    __syncwarp();
}

#endif
