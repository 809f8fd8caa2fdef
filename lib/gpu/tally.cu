/* Error sums in the order of core/tally.h: a warp takes a chunk, and each of its threads a lane. */
#include "gpu/measure.h"
#include "gpu/runtime.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#ifndef V_DEPTH
#define V_DEPTH 8
#define V_BLOCKS 3
#define V_AHEAD 4
#endif
constexpr int WARPS = 8, THREADS = WARPS * QG_TALLY_LANES;
constexpr int DEPTH = V_DEPTH, STEP = DEPTH * QG_TALLY_LANES, PREFETCH_STEPS = V_AHEAD;
static_assert(QG_TALLY_CHUNK % STEP == 0, "a chunk is whole steps");

struct source {
    const void *data;
    qg_type type;
};

/* One lane's pairs of the step at `start`. Past `count`, which a WHOLE step does not reach, they are zeros.
 */
template <bool WHOLE, typename T>
__device__ __forceinline__ void load_as(const void *data, size_t start, size_t count, double (&values)[DEPTH])
{
    const int lane = threadIdx.x % QG_TALLY_LANES;
    const T *step = static_cast<const T *>(data) + start;
    if (WHOLE && PREFETCH_STEPS)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(step + PREFETCH_STEPS * STEP + lane * DEPTH));
#pragma unroll
    for (int row = 0; row < DEPTH; row++) {
        int i = row * QG_TALLY_LANES + lane;
        if constexpr (sizeof(T) == sizeof(double))
            values[row] = WHOLE || start + i < count ? __ldg(step + i) : 0;
        else
            values[row] = WHOLE || start + i < count ? static_cast<float>(__ldg(step + i)) : 0;
    }
}

template <bool WHOLE>
__device__ __forceinline__ void load(source from, size_t start, size_t count, double (&values)[DEPTH])
{
    if (from.type == QG_BF16)
        load_as<WHOLE, __nv_bfloat16>(from.data, start, count, values);
    else if (from.type == QG_F32)
        load_as<WHOLE, float>(from.data, start, count, values);
    else if (from.type == QG_FP16)
        load_as<WHOLE, __half>(from.data, start, count, values);
    else
        load_as<WHOLE, double>(from.data, start, count, values);
}

/* Unless CAREFUL, the baseline is the reference, the tensors go on past the chunk, and a pair that is not
 * measurable spoils the sums. */
template <bool CAREFUL>
__device__ __forceinline__ qg_tally tally_lane(source values, source baseline, source reference, size_t first,
                                               size_t count)
{
    qg_tally tally = {};
#pragma unroll 1
    for (size_t start = first; start < first + QG_TALLY_CHUNK && (!CAREFUL || start < count); start += STEP) {
        double a[DEPTH], b[DEPTH], r[DEPTH];
        load<!CAREFUL>(values, start, count, a);
        load<!CAREFUL>(baseline, start, count, b);
        if (CAREFUL)
            load<false>(reference, start, count, r);
#pragma unroll
        for (int row = 0; row < DEPTH; row++)
            tally = CAREFUL ? qg_tally_add_finite(tally, a[row], b[row], r[row])
                            : qg_tally_add(tally, a[row], b[row], b[row]);
    }
    return tally;
}

/* Every thread gets the root of the tree over the first `lanes` threads of its warp. */
static __device__ qg_tally fold_warp(qg_tally tally, int lanes)
{
#pragma unroll 1
    for (int gap = 1; gap < lanes; gap *= 2) {
        double words[QG_TALLY_FIELDS];
        memcpy(words, &tally, sizeof tally);
#pragma unroll
        for (double &word : words)
            word = __shfl_xor_sync(~0u, word, gap);
        qg_tally other;
        memcpy(&other, words, sizeof other);
        tally = qg_tally_merge(tally, other);
    }
    return tally;
}

static __device__ void fold_block(qg_tally tally, qg_tally *roots /* [blocks] */)
{
    __shared__ qg_tally warps[WARPS];
    tally = fold_warp(tally, QG_TALLY_LANES);
    if (threadIdx.x % QG_TALLY_LANES == 0)
        warps[threadIdx.x / QG_TALLY_LANES] = tally;
    __syncthreads();
    if (threadIdx.x < QG_TALLY_LANES)
        tally = fold_warp(warps[threadIdx.x % WARPS], WARPS);
    if (threadIdx.x == 0)
        roots[blockIdx.x] = tally;
}

static __global__ void __launch_bounds__(THREADS, V_BLOCKS)
    tally_chunks(source values, source baseline, source reference, size_t count, qg_tally *roots)
{
    size_t first = (size_t(blockIdx.x) * WARPS + threadIdx.x / QG_TALLY_LANES) * QG_TALLY_CHUNK;
    bool plain =
        reference.data == baseline.data && reference.type == baseline.type && first + QG_TALLY_CHUNK <= count;
    qg_tally tally;
    if (plain)
        tally = tally_lane<false>(values, baseline, reference, first, count);
    if (!plain || !isfinite(tally.absolute))
        tally = tally_lane<true>(values, baseline, reference, first, count);
    fold_block(tally, roots);
}

static __global__ void __launch_bounds__(THREADS)
    fold_tallies(const qg_tally *tallies, size_t count, qg_tally *roots)
{
    size_t index = size_t(blockIdx.x) * THREADS + threadIdx.x;
    fold_block(index < count ? tallies[index] : qg_tally{}, roots);
}

static source source_of(const qg_tensor *tensor)
{
    return {tensor->data, tensor->type};
}

qg_status qg_gpu_tally(qg_context *context, const qg_measured *tensors, qg_tally *tally)
{
    constexpr size_t FOLDED_ON_HOST = 32;
    size_t pairs = qg_count(&tensors->values->shape), count = qg_divide_up(pairs, WARPS * QG_TALLY_CHUNK);
    void *memory;
    QG_TRY(qg_gpu_allocate(context, 2 * count * sizeof(qg_tally), &memory));
    qg_tally *level = static_cast<qg_tally *>(memory), roots[FOLDED_ON_HOST];
    tally_chunks<<<count, THREADS>>>(source_of(tensors->values), source_of(tensors->baseline),
                                     source_of(tensors->reference ? tensors->reference : tensors->baseline),
                                     pairs, level);
    while (count > FOLDED_ON_HOST) {
        size_t blocks = qg_divide_up(count, THREADS);
        fold_tallies<<<blocks, THREADS>>>(level, count, level + count);
        level += count;
        count = blocks;
    }
    qg_status status = qg_gpu_check(context, cudaGetLastError(), "measuring errors");
    if (status == QG_OK)
        status = qg_gpu_copy(context, roots, level, count * sizeof(qg_tally));
    if (status == QG_OK)
        *tally = qg_tally_fold(roots, count);
    qg_gpu_release(memory);
    return status;
}
