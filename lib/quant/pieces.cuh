/* How GPU threads share a tensor. Each takes a piece: WIDTH columns of one row that lie in one block. */
#ifndef QG_QUANT_PIECES_CUH
#define QG_QUANT_PIECES_CUH

#include "gpu/runtime.h"
#include "quant/engines.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#ifndef WIDE_PIECE
#define WIDE_PIECE 16
#endif
constexpr int THREADS = 256, WARP = 32, WIDE = WIDE_PIECE;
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
template <typename T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) packet {
    T items[N];
};

/* Those past `count` are 0. */
template <typename T, int N>
__device__ inline packet<T, N> load_packet(const void *base, size_t index, int count)
{
    const T *from = (const T *)base + index;
    if (count == N && (uintptr_t)from % alignof(packet<T, N>) == 0)
        return *(const packet<T, N> *)from;
    packet<T, N> loaded;
#pragma unroll
    for (int i = 0; i < N; i++)
        loaded.items[i] = i < count ? from[i] : T(0);
    return loaded;
}

template <typename T, int N>
__device__ inline void store_packet(void *base, size_t index, int count, const packet<T, N> &stored)
{
    T *to = (T *)base + index;
    if (count == N && (uintptr_t)to % alignof(packet<T, N>) == 0) {
        *(packet<T, N> *)to = stored;
        return;
    }
#pragma unroll
    for (int i = 0; i < N; i++)
        if (i < count)
            to[i] = stored.items[i];
}

/* The last step of dequantizing, for each output type. */
template <int N>
__device__ inline void store_values(void *values, qg_type type, const piece &part, const float (&elements)[N],
                                    float multiplier, float last)
{
    if (type == QG_F32) {
        packet<float, N> floats;
#pragma unroll
        for (int i = 0; i < N; i++)
            floats.items[i] = elements[i] * multiplier * last;
        store_packet(values, part.index, part.count, floats);
    } else if (type == QG_F64) {
#pragma unroll
        for (int i = 0; i < N; i++)
            if (i < part.count)
                ((double *)values)[part.index + i] = (double)elements[i] * multiplier * last;
    } else if (type == QG_BF16) {
        packet<__nv_bfloat16, N> halves;
#pragma unroll
        for (int i = 0; i < N; i++)
            halves.items[i] = __float2bfloat16_rn(qg_value_to_odd(elements[i], multiplier, last));
        store_packet(values, part.index, part.count, halves);
    } else {
        packet<__half, N> halves;
#pragma unroll
        for (int i = 0; i < N; i++)
            halves.items[i] = __float2half_rn(qg_value_to_odd(elements[i], multiplier, last));
        store_packet(values, part.index, part.count, halves);
    }
}

#endif
