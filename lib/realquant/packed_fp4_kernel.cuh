/* y^T = W X^T by wgmma. W is the operand in registers, expanded from e2m1 codes and bf16 scales; X is bf16 in
 * shared memory. One warp feeds a ring of stages by TMA, and each block walks over several tiles. */
#ifndef QG_REALQUANT_PACKED_FP4_KERNEL_CUH
#define QG_REALQUANT_PACKED_FP4_KERNEL_CUH

#include "gpu/launch.cuh"
#include "gpu/wgmma.cuh"
#include "realquant/scaling.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

/* A stage has two halves, each of STEPS instructions along K. TMA is slow with narrower rows of codes. */
enum {
    WARPGROUP = 128,
    STEP_DEPTH = 16,
    STEPS = 4,
    HALF_DEPTH = STEPS * STEP_DEPTH,
    STAGE_DEPTH = 2 * HALF_DEPTH
};

enum { SHARED_BYTES = 222 * 1024 }; /* for all the stages on a multiprocessor */

struct fp4_job {
    qg_tensor_map x, w;
    const uint4 *w_scales; /* [stages][padded_n]: a bf16 for each step */
    int m, n, padded_n, stages;
    void *y;
    size_t y_stride;
    qg_type y_type;
    float alpha;
};

/* Each of GROUPS warpgroups has all X_ROWS rows of X, and each of its threads THREAD_ROWS rows of W. The
 * instruction takes two. With one it is half empty, but a thin product, whose time goes in expanding, is
 * spread over twice the warps. */
template <int GROUPS_, int THREAD_ROWS_, int X_ROWS_> struct fp4_tiling {
    static constexpr int GROUPS = GROUPS_, THREAD_ROWS = THREAD_ROWS_, X_ROWS = X_ROWS_,
                         W_ROWS = 32 * THREAD_ROWS * GROUPS;
    static constexpr int THREADS = (GROUPS + 1) * WARPGROUP;

    struct alignas(1024) stage {
        nv_bfloat16 x[2][X_ROWS][HALF_DEPTH];
        uint4 codes[W_ROWS][4];
        uint2 scales[W_ROWS][2];
    };
    static constexpr int BLOCKS_AT_ONCE = GROUPS == 1 ? 2 : 1,
                         RING = SHARED_BYTES / BLOCKS_AT_ONCE / sizeof(stage);

    /* TMA is also slow to fill rows past the end with zeros. What stays there reaches no stored result. */
    static __host__ __device__ int x_box_rows(int m)
    {
        return qg_min(m, X_ROWS);
    }

    struct memory {
        stage stages[RING];
        uint64_t filled[RING], emptied[RING];
    };

    struct cursor {
        uint32_t slot = 0, parity = 0;

        __device__ void advance()
        {
            if (++slot == RING) {
                slot = 0;
                parity ^= 1;
            }
        }
    };

    static __host__ __device__ size_t count(size_t m, size_t n)
    {
        return qg_divide_up(m, X_ROWS) * qg_divide_up(n, W_ROWS);
    }

    /* The first rows of X and W. Tiles go by bands of W, so that those in flight share both in the L2 cache.
     */
    static __device__ int2 corner(const fp4_job &job, int tile)
    {
        constexpr int BAND = 4096 / W_ROWS;
        int down = (job.m + X_ROWS - 1) / X_ROWS, across = (job.n + W_ROWS - 1) / W_ROWS;
        int first = tile / (down * BAND) * BAND, width = min(BAND, across - first),
            inside = tile % (down * BAND);
        return {inside / width * X_ROWS, (first + inside % width) * W_ROWS};
    }
};

/* Codes 2 t and 2 t + 8 of a step, then 2 t + 1 and 2 t + 9, times a scale. Pairing neighbours would take
 * more work, and the order within a step changes no bit, so X is stored in this order too.
 *
 * In bf16's last exponent bits and first mantissa bit a code reads as its value times 2^-126, even if
 * subnormal. */
QG_DEVICE uint2 expand_codes(uint2 step, int t, nv_bfloat16 scale)
{
    auto widen = [&](uint32_t spread) {
        uint32_t placed = spread & 0x81C081C0;
        nv_bfloat162 values = __hmul2_rn(*(nv_bfloat162 *)&placed, __float2bfloat162_rn(0x1p126f));
        values = __hmul2_rn(values, __bfloat162bfloat162(scale));
        return *(uint32_t *)&values;
    };
    uint32_t bytes = __byte_perm(step.x, step.y, 0x0400 + 0x0101 * t);
    return {widen((bytes & 0x000F000F) * (1 << 12 | 1 << 6)),
            widen((bytes & 0x00F000F0) * (1 << 8 | 1 << 2))};
}

#if QG_HOPPER_CODE

template <class Tiling> QG_DEVICE void feed_tiles(const fp4_job &job, typename Tiling::memory &memory)
{
    qg_await_earlier_kernels();
    typename Tiling::cursor at;
    for (int tile = blockIdx.x; tile < Tiling::count(job.m, job.n); tile += gridDim.x) {
        int2 corner = Tiling::corner(job, tile);
        for (int s = 0; s < job.stages; s++, at.advance()) {
            auto &stage = memory.stages[at.slot];
            uint32_t filled = qg_shared_address(&memory.filled[at.slot]);
            qg_mbarrier_wait(qg_shared_address(&memory.emptied[at.slot]), at.parity ^ 1);
            qg_mbarrier_arrive_expecting(filled, 2 * Tiling::x_box_rows(job.m) * sizeof stage.x[0][0] +
                                                     sizeof stage.codes + sizeof stage.scales);
            for (int half = 0; half < 2; half++)
                qg_tma_load(qg_shared_address(stage.x[half]), &job.x, filled,
                            (2 * s + half) * sizeof stage.x[0][0], corner.x, 0, 0);
            qg_tma_load(qg_shared_address(stage.codes), &job.w, filled, s * sizeof stage.codes[0], corner.y,
                        0, 0);
            qg_bulk_load(qg_shared_address(stage.scales), job.w_scales + (size_t)s * job.padded_n + corner.y,
                         sizeof stage.scales, filled);
        }
    }
}

QG_DEVICE void store_pair(nv_bfloat16 *to, float a, float b)
{
    *(nv_bfloat162 *)to = __floats2bfloat162_rn(a, b);
}

QG_DEVICE void store_pair(half *to, float a, float b)
{
    *(half2 *)to = __floats2half2_rn(a, b);
}

QG_DEVICE void store_pair(float *to, float a, float b)
{
    *(float2 *)to = {a, b};
}

/* One warpgroup's share of a tile. The instruction gives a thread rows r and r + 8; they are filled from
 * neighbouring rows of W, so that its results are neighbours in y. */
template <class Tiling> struct fp4_multiplier {
    using fragments = uint32_t[STEPS * 4];

    typename Tiling::memory &memory;
    int first_row;
    typename Tiling::cursor at;
    uint32_t previous_slot;
    float sums[Tiling::X_ROWS / 2];

    __device__ void expand(const typename Tiling::stage &stage, int half, fragments &a) const
    {
        int chunk = 2 * half ^ first_row / 2 % 4; /* as TMA swizzles them */
#pragma unroll
        for (int h = 0; h < Tiling::THREAD_ROWS; h++) {
            uint2 scales = stage.scales[first_row + h][half];
            uint4 codes[2] = {stage.codes[first_row + h][chunk], stage.codes[first_row + h][chunk ^ 1]};
#pragma unroll
            for (int step = 0; step < STEPS; step++) {
                uint2 values =
                    expand_codes(((uint2 *)codes)[step], threadIdx.x % 4, ((nv_bfloat16 *)&scales)[step]);
                a[4 * step + h] = values.x;
                a[4 * step + 2 + h] = values.y;
            }
        }
    }

    __device__ void release_previous() const
    {
        if (threadIdx.x % 32 == 0)
            qg_mbarrier_arrive(qg_shared_address(&memory.emptied[previous_slot]));
    }

    /* Starts half a stage's instructions, and waits for those of the half before. */
    __device__ __forceinline__ void run_half(int half, fragments &a, bool first)
    {
        const auto &stage = memory.stages[at.slot];
        expand(stage, half, a);
        uint64_t x = qg_wgmma_descriptor(qg_shared_address(stage.x[half]), 128, 0, 1024);
        qg_pin(a);
        qg_wgmma_fence();
#pragma unroll
        for (int step = 0; step < STEPS; step++)
            qg_wgmma<qg_wgmma_bf16>(sums, &a[4 * step], x + 2 * step, step || !first);
        qg_wgmma_commit();
        qg_wgmma_wait<1>();
    }

    __device__ __forceinline__ void run_tile(int stages)
    {
        fragments even = {}, odd = {};
#pragma unroll 1
        for (int s = 0; s < stages; s++, at.advance()) {
            qg_mbarrier_wait(qg_shared_address(&memory.filled[at.slot]), at.parity);
            run_half(0, even, s == 0);
            if (s)
                release_previous();
            previous_slot = at.slot;
            run_half(1, odd, false);
        }
        qg_wgmma_wait<0>();
        release_previous();
        qg_pin(sums);
    }

    /* Calls write(row, where, result, the next column's result) for each of the thread's rows of y. */
    template <class Value, class Write>
    __device__ __forceinline__ void for_each_pair(const fp4_job &job, Value *y, Write write) const
    {
        auto scaled = [&](int i) { return qg_scale_total(QG_TOTAL_SCALES_JOINED, sums[i], job.alpha, 1); };
#pragma unroll
        for (int i = 0; i < Tiling::X_ROWS / 8; i++, y += 8 * job.y_stride) {
            write(8 * i, y, scaled(4 * i), scaled(4 * i + 2));
            write(8 * i + 1, y + job.y_stride, scaled(4 * i + 1), scaled(4 * i + 3));
        }
    }

    template <class Value> __device__ __forceinline__ void store(const fp4_job &job, int2 corner) const
    {
        int first = corner.x + threadIdx.x % 4 * 2, rows_left = job.m - first, column = corner.y + first_row;
        Value *y = (Value *)job.y + first * job.y_stride + column;
        bool pairs_are_aligned = job.y_stride % 2 == 0 && (uintptr_t)job.y % (2 * sizeof(Value)) == 0;
        bool has_pairs = Tiling::THREAD_ROWS == 2 && column + 1 < job.n;
        if (corner.x + Tiling::X_ROWS > job.m || !has_pairs)
            for_each_pair(job, y, [&](int row, Value *to, float a, float b) {
                if (row < rows_left && column < job.n)
                    to[0] = Value(a);
                if (row < rows_left && has_pairs)
                    to[1] = Value(b);
            });
        else if (pairs_are_aligned)
            for_each_pair(job, y, [](int, Value *to, float a, float b) { store_pair(to, a, b); });
        else
            for_each_pair(job, y, [](int, Value *to, float a, float b) {
                to[0] = Value(a);
                to[1] = Value(b);
            });
    }
};

template <class Tiling> QG_DEVICE void multiply_tiles(const fp4_job &job, typename Tiling::memory &memory)
{
    fp4_multiplier<Tiling> multiplier = {memory, (int)threadIdx.x / 4 * Tiling::THREAD_ROWS};
    for (int tile = blockIdx.x; tile < Tiling::count(job.m, job.n); tile += gridDim.x) {
        multiplier.run_tile(job.stages);
        int2 corner = Tiling::corner(job, tile);
        if (job.y_type == QG_BF16)
            multiplier.template store<nv_bfloat16>(job, corner);
        else if (job.y_type == QG_FP16)
            multiplier.template store<half>(job, corner);
        else
            multiplier.template store<float>(job, corner);
    }
}

#endif

template <class Tiling>
static __global__ void __launch_bounds__(Tiling::THREADS, Tiling::BLOCKS_AT_ONCE)
    multiply_packed_fp4(const __grid_constant__ fp4_job job)
{
#if QG_HOPPER_CODE
    extern __shared__ __align__(1024) uint8_t shared[];
    auto &memory = *(typename Tiling::memory *)shared;
    if (threadIdx.x < Tiling::RING) {
        qg_mbarrier_init(qg_shared_address(&memory.filled[threadIdx.x]), 1);
        qg_mbarrier_init(qg_shared_address(&memory.emptied[threadIdx.x]), Tiling::GROUPS * WARPGROUP / 32);
        qg_fence_async_proxy();
    }
    __syncthreads();
    /* The shuffle shows the compiler that a warp stays together, so it keeps the ring in uniform registers.
     */
    if (__shfl_sync(~0u, threadIdx.x / WARPGROUP, 0) == Tiling::GROUPS) {
        if (Tiling::GROUPS > 1)
            qg_shrink_registers<40>();
        if (threadIdx.x % WARPGROUP == 0)
            feed_tiles<Tiling>(job, memory);
    } else {
        if (Tiling::GROUPS > 1)
            qg_grow_registers<232>();
        multiply_tiles<Tiling>(job, memory);
    }
#else
    __trap();
#endif
}

#endif
