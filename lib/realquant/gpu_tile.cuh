/* What the adders on CUDA cores are written against.
 *
 * An adder packs each row's share of a step, length(adder) products, into words(adder) 32-bit words, once. A
 * thread then runs that step for ROWS x COLUMNS results, from the words of their rows in shared memory. */
#ifndef QG_REALQUANT_GPU_TILE_CUH
#define QG_REALQUANT_GPU_TILE_CUH

#include "realquant/gpu_source.cuh"

#define FOR_EACH_RESULT(i, j)                                                                                \
    _Pragma("unroll") for (int i = 0; i < ROWS; i++) _Pragma("unroll") for (int j = 0; j < COLUMNS<ROWS>; j++)

enum { THREADS_DOWN = 8, THREADS_ACROSS = 16, QUAD = 4 };

/* A thread's rows and columns come in runs, so that a warp's loads are wide and meet no bank twice. A thin
 * product has so few results that each thread gets only one short run each way. */
template <int ROWS> constexpr int RUN = ROWS < QUAD ? ROWS : QUAD;
template <int ROWS> constexpr int COLUMNS = ROWS < QUAD ? ROWS : 2 * QUAD;

/* One row's share of one step, and where its words go. Past `count` the row reads as zeros. */
struct packing {
    const qg_source_rows &source;
    size_t row, first;
    int count;
    float zero; /* -0 in X and +0 in W: their product changes no sum, not even -0 */
    uint32_t *words;
    size_t stride;

    __device__ float value(int i) const
    {
        return i < count ? source.fed(row, first + i) : zero;
    }

    __device__ float scale(int i) const
    {
        return i < count ? source.scale(QG_SCALES_IN_INSTRUCTION, row, first + i) : 1;
    }

    __device__ uint32_t &word(int i) const
    {
        return words[i * stride];
    }

    /* Four values from `i` on, each times `factor`, as signed bytes. */
    __device__ uint32_t bytes(int i, float factor) const
    {
        uint32_t packed = 0;
        for (int byte = 0; byte < 4; byte++)
            packed |= ((int)(value(i + byte) * factor) & 0xFFu) << 8 * byte;
        return packed;
    }
};

/* One word of each of a thread's rows of X and of W. */
template <int ROWS> struct thread_words {
    uint32_t x[ROWS], w[COLUMNS<ROWS>];
};

/* A thread's view of a step in shared memory, where each word has a line: the tile's rows of X, then of W. */
template <int ROWS> struct step_words {
    static constexpr int X_ROWS = ROWS * THREADS_DOWN, W_ROWS = COLUMNS<ROWS> * THREADS_ACROSS,
                         LINE = X_ROWS + W_ROWS;
    struct alignas(RUN<ROWS> * sizeof(uint32_t)) run {
        uint32_t words[RUN<ROWS>];
    };
    const uint32_t *x, *w;

    __device__ thread_words<ROWS> operator[](int word) const
    {
        thread_words<ROWS> loaded;
#pragma unroll
        for (int i = 0; i < ROWS; i += RUN<ROWS>)
            *(run *)&loaded.x[i] = *(const run *)&x[word * LINE + i * THREADS_DOWN];
#pragma unroll
        for (int j = 0; j < COLUMNS<ROWS>; j += RUN<ROWS>)
            *(run *)&loaded.w[j] = *(const run *)&w[word * LINE + j * THREADS_ACROSS];
        return loaded;
    }
};

/* Calls `body` for 0 to count - 1, where count is a positive multiple of UNROLL. Saying so spares the
 * compiler the ways around the loop, on which it would copy every sum. */
template <int UNROLL, class Body> static __device__ __forceinline__ void repeat(int count, Body body)
{
    int first = 0;
#pragma unroll 1
    do {
#pragma unroll
        for (int i = 0; i < UNROLL; i++)
            body(first + i);
        first += UNROLL;
    } while (first < count);
}

#endif
