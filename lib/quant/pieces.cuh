/* How GPU threads share a tensor. Each takes a piece: WIDTH columns of one row that lie in one block. */
#ifndef QG_QUANT_PIECES_CUH
#define QG_QUANT_PIECES_CUH

#include "gpu/runtime.h"
#include "quant/engines.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

constexpr int THREADS = 256, WARP = 32, WIDE = 16;
constexpr unsigned WHOLE_WARP = 0xFFFFFFFFu;

static inline bool has_wide_pieces(const qg_grid &grid)
{
    return grid.block_columns % WIDE == 0 || grid.scale_columns == 1;
}

static inline unsigned thread_blocks_for(size_t threads)
{
    return (unsigned)qg_divide_up(threads, THREADS);
}

static inline qg_status check_launch(qg_context *context)
{
    return qg_gpu_check(context, (int)cudaGetLastError(), "starting a quantizer kernel");
}

__device__ inline size_t thread_index()
{
    return (size_t)blockIdx.x * THREADS + threadIdx.x;
}

struct piece {
    size_t row, column, index;
    int count; /* short at the end of a row, and 0 past it */
};

template <int WIDTH> __device__ inline piece find_piece(const qg_grid &grid, size_t pieces_per_row)
{
    size_t row = grid.rows == 1 ? 0 : thread_index() / pieces_per_row;
    size_t column = (thread_index() - row * pieces_per_row) * WIDTH;
    int count = row < grid.rows && column < grid.columns ? (int)qg_min_size(WIDTH, grid.columns - column) : 0;
    return {row, column, row * grid.columns + column, count};
}

__device__ inline size_t find_block(const qg_grid &grid, const piece &part)
{
    size_t band = grid.block_rows == 1 ? part.row : part.row / grid.block_rows;
    size_t width = grid.block_columns;
    return band * grid.scale_columns +
           (width & (width - 1) ? part.column / width : part.column >> (__ffsll((long long)width) - 1));
}

/* N values that move in as few instructions as their size allows. */
template <typename T, int N> struct packet {
    T items[N];
};

template <size_t BYTES>
using word_for = std::conditional_t<
    BYTES >= 16, uint4,
    std::conditional_t<
        BYTES == 8, uint2,
        std::conditional_t<BYTES == 4, uint32_t, std::conditional_t<BYTES == 2, uint16_t, uint8_t>>>>;

/* Those past `count` are 0. The intrinsics keep the compiler from merging the two ways into the slower. */
template <typename T, int N>
__device__ inline packet<T, N> load_packet(const void *base, size_t index, int count)
{
    using word = word_for<sizeof(T) * N>;
    const T *from = (const T *)base + index;
    packet<T, N> loaded;
    if (count == N && (uintptr_t)from % sizeof(word) == 0) {
        word words[sizeof loaded / sizeof(word)];
#pragma unroll
        for (size_t i = 0; i < QG_LENGTH(words); i++)
            words[i] = __ldca((const word *)from + i);
        memcpy(&loaded, words, sizeof loaded);
    } else {
#pragma unroll
        for (int i = 0; i < N; i++)
            loaded.items[i] = i < count ? from[i] : T(0);
    }
    return loaded;
}

constexpr size_t STAGED_BYTES = 64;

/* Room for STAGED_BYTES from each lane, and a gap that keeps lanes on different banks. */
__device__ inline void *warp_stage()
{
    __shared__ uint4 stages[THREADS / WARP][WARP * (STAGED_BYTES / sizeof(uint4) + 1)];
    return stages[threadIdx.x / WARP];
}

/* Stores each lane's first `count` units, after an exchange that gives neighbouring units to neighbouring
 * lanes. */
template <typename Unit, int N>
__device__ inline void store_by_warp(Unit *to, int count, const Unit (&units)[N])
{
    constexpr int ROUND = sizeof units < STAGED_BYTES ? N : STAGED_BYTES / sizeof(Unit);
    Unit *stage = (Unit *)warp_stage();
    int lane = threadIdx.x % WARP;
#pragma unroll
    for (int first = 0; first < N; first += ROUND) {
        __syncwarp();
#pragma unroll
        for (int i = 0; i < ROUND; i++)
            stage[lane * (ROUND + 1) + i] = units[first + i];
        __syncwarp();
#pragma unroll 4
        for (int slot = lane; slot < WARP * ROUND; slot += WARP) {
            int owner = slot / ROUND, place = first + slot % ROUND;
            Unit *start = (Unit *)__shfl_sync(WHOLE_WARP, (uintptr_t)to, owner);
            if (place < __shfl_sync(WHOLE_WARP, count, owner))
                __stcg(start + place, stage[slot + owner]);
        }
    }
}

/* Every lane of a warp must call this. Up to two words go quickest straight from their lane. */
template <typename T, int N>
__device__ inline void store_packet(void *base, size_t index, int count, const packet<T, N> &stored)
{
    using word = word_for<sizeof stored>;
    constexpr int WORDS = sizeof stored / sizeof(word);
    T *to = (T *)base + index;
    word words[WORDS];
    memcpy(words, &stored, sizeof stored);
    if (N > 1 && __any_sync(WHOLE_WARP, count && (count < N || (uintptr_t)to % sizeof(word)))) {
        store_by_warp(to, count, stored.items);
    } else if (WORDS > 2) {
        store_by_warp((word *)to, count ? WORDS : 0, words);
    } else if (count) {
#pragma unroll
        for (int i = 0; i < WORDS; i++)
            __stcg((word *)to + i, words[i]);
    }
}

template <int N> __device__ inline packet<uint16_t, N> round_to_halves(qg_type type, const float (&values)[N])
{
    uint32_t pairs[(N + 1) / 2];
#pragma unroll
    for (int i = 0; i < N; i += 2) {
        float2 both = make_float2(values[i], values[(i + 1) % N]);
        if (type == QG_BF16) {
            __nv_bfloat162 pair = __float22bfloat162_rn(both);
            memcpy(&pairs[i / 2], &pair, sizeof pair);
        } else {
            __half2 pair = __float22half2_rn(both);
            memcpy(&pairs[i / 2], &pair, sizeof pair);
        }
    }
    packet<uint16_t, N> halves;
    memcpy(&halves, pairs, sizeof halves);
    return halves;
}

/* The last step of dequantizing, for each output type. */
template <int N>
__device__ inline void store_values(void *values, qg_type type, const piece &part, const float (&elements)[N],
                                    float multiplier, float last)
{
    packet<float, N> floats;
    if (type == QG_F32) {
#pragma unroll
        for (int i = 0; i < N; i++)
            floats.items[i] = elements[i] * multiplier * last;
        store_packet(values, part.index, part.count, floats);
    } else if (type == QG_F64) {
        packet<double, N> doubles;
#pragma unroll
        for (int i = 0; i < N; i++)
            doubles.items[i] = (double)elements[i] * multiplier * last;
        store_packet(values, part.index, part.count, doubles);
    } else {
#pragma unroll
        for (int i = 0; i < N; i++)
            floats.items[i] = qg_value_to_odd(elements[i], multiplier, last);
        if (type == QG_BF16)
            store_packet(values, part.index, part.count, round_to_halves(QG_BF16, floats.items));
        else
            store_packet(values, part.index, part.count, round_to_halves(QG_FP16, floats.items));
    }
}

#endif
