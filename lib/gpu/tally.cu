/* Error sums in the order of core/tally.h: a warp takes a chunk, and each of its threads a lane. */
#include "gpu/measure.h"
#include "gpu/runtime.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

constexpr int WARPS = 8, THREADS = WARPS * QG_TALLY_LANES, BLOCKS_PER_SM = 4;
constexpr int DEPTH = 8, STEP = DEPTH * QG_TALLY_LANES, PREFETCH_STEPS = 2;
static_assert(QG_TALLY_CHUNK % STEP == 0, "a chunk is whole steps");

struct source {
    const void *data;
    qg_type type;
};

static __device__ double load(source from, size_t index)
{
    size_t size = from.type == QG_F64 ? 8 : from.type == QG_F32 ? 4 : 2;
    const char *address = static_cast<const char *>(from.data) + index * size;
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address + STEP * size));
    return qg_widen(address, from.type);
}

/* Any types, any values, and a chunk that the tensors' end may cut short. */
static __device__ qg_tally tally_lane(source values, source baseline, source reference, size_t first,
                                      size_t end)
{
    qg_tally tally = {};
    for (size_t i = first; i < end; i += QG_TALLY_LANES)
        tally = qg_tally_add_finite(tally, load(values, i), load(baseline, i), load(reference, i));
    return tally;
}

/* Division without its branches. The last step rounds correctly unless all 53 bits of the divisor are ones
 * (Markstein's theorem), as they are in neither a float32 nor 1e-7. */
static __device__ __forceinline__ double reciprocal(double divisor)
{
    double guess;
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(guess) : "d"(divisor));
    double shortfall = fma(-divisor, guess, 1.0);
    guess = fma(guess, fma(shortfall, shortfall, shortfall), guess);
    return fma(guess, fma(-divisor, guess, 1.0), guess);
}

/* A whole chunk of types up to float32, with the baseline as the reference. A NaN or Inf spoils the sums. */
template <typename Value, typename Baseline>
static __device__ __forceinline__ qg_tally tally_lane_quickly(const Value *values, const Baseline *baseline)
{
    const int ahead = PREFETCH_STEPS * STEP + threadIdx.x % QG_TALLY_LANES * (DEPTH - 1);
    qg_tally tally = {};
#pragma unroll 1
    for (int step = 0; step < QG_TALLY_CHUNK / STEP; step++, values += STEP, baseline += STEP) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(values + ahead));
        asm volatile("prefetch.global.L2 [%0];" ::"l"(baseline + ahead));
        float a[DEPTH], b[DEPTH];
#pragma unroll
        for (int row = 0; row < DEPTH; row++) {
            a[row] = __ldg(values + row * QG_TALLY_LANES);
            b[row] = __ldg(baseline + row * QG_TALLY_LANES);
        }
#pragma unroll
        for (int row = 0; row < DEPTH; row++)
            tally = qg_tally_add(tally, a[row], b[row], reciprocal(qg_relative_divisor(b[row])));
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

static __device__ void fold_block(qg_tally tally, qg_tally *root)
{
    __shared__ qg_tally warps[WARPS];
    tally = fold_warp(tally, QG_TALLY_LANES);
    if (threadIdx.x % QG_TALLY_LANES == 0)
        warps[threadIdx.x / QG_TALLY_LANES] = tally;
    __syncthreads();
    if (threadIdx.x < QG_TALLY_LANES)
        tally = fold_warp(warps[threadIdx.x % WARPS], WARPS);
    if (threadIdx.x == 0)
        *root = tally;
}

/* Without `quick`, the types mean nothing. */
template <typename Value, typename Baseline>
static __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    tally_chunks(source values, source baseline, source reference, bool quick, size_t count, qg_tally *roots)
{
    size_t block = gridDim.x - 1 - blockIdx.x; /* A short last chunk is slow, so it starts first. */
    size_t start = (block * WARPS + threadIdx.x / QG_TALLY_LANES) * QG_TALLY_CHUNK;
    size_t first = start + threadIdx.x % QG_TALLY_LANES, end = qg_min_size(start + QG_TALLY_CHUNK, count);
    quick &= start + QG_TALLY_CHUNK <= count;
    qg_tally tally;
    if (quick)
        tally = tally_lane_quickly(static_cast<const Value *>(values.data) + first,
                                   static_cast<const Baseline *>(baseline.data) + first);
    if (!quick || !isfinite(tally.absolute))
        tally = tally_lane(values, baseline, reference, first, end);
    fold_block(tally, roots + block);
}

template <typename Value> static auto kernel_for(qg_type baseline)
{
    return baseline == QG_BF16   ? tally_chunks<Value, __nv_bfloat16>
           : baseline == QG_FP16 ? tally_chunks<Value, __half>
                                 : tally_chunks<Value, float>;
}

static __global__ void __launch_bounds__(THREADS)
    fold_tallies(const qg_tally *tallies, size_t count, qg_tally *roots)
{
    size_t index = size_t(blockIdx.x) * THREADS + threadIdx.x;
    fold_block(index < count ? tallies[index] : qg_tally{}, roots + blockIdx.x);
}

static void launch_chunks(const qg_measured *tensors, size_t blocks, qg_tally *roots)
{
    const qg_tensor *a = tensors->values, *b = tensors->baseline,
                    *reference = tensors->reference ? tensors->reference : b;
    auto kernel = a->type == QG_BF16   ? kernel_for<__nv_bfloat16>(b->type)
                  : a->type == QG_FP16 ? kernel_for<__half>(b->type)
                                       : kernel_for<float>(b->type);
    bool quick = !tensors->reference && a->type != QG_F64 && b->type != QG_F64;
    kernel<<<blocks, THREADS>>>({a->data, a->type}, {b->data, b->type}, {reference->data, reference->type},
                                quick, qg_count(&a->shape), roots);
}

qg_status qg_gpu_tally(qg_context *context, const qg_measured *tensors, qg_tally *tally)
{
    constexpr size_t FOLDED_ON_HOST = 32;
    size_t count = qg_divide_up(qg_count(&tensors->values->shape), WARPS * QG_TALLY_CHUNK);
    void *memory;
    QG_TRY(qg_gpu_allocate(context, 2 * count * sizeof(qg_tally), &memory));
    qg_tally *level = static_cast<qg_tally *>(memory), roots[FOLDED_ON_HOST];
    launch_chunks(tensors, count, level);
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
