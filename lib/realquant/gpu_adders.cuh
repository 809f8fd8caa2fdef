/* The adders on CUDA cores. Each has the bits of qg_step(), and cuts terms as offset_sum.h explains.
 *
 * An adder packs each row's share of a step into words(adder) 32-bit words, once. A thread then runs that
 * step for ROWS x COLUMNS results, from the words of their rows in shared memory. */
#ifndef QG_REALQUANT_GPU_ADDERS_CUH
#define QG_REALQUANT_GPU_ADDERS_CUH

#include "realquant/gpu_source.cuh"
#include "realquant/step.h"

#define FOR_EACH_RESULT(i, j)                                                                                \
    _Pragma("unroll") for (int i = 0; i < ROWS; i++) _Pragma("unroll") for (int j = 0; j < COLUMNS; j++)

enum { THREADS_DOWN = 8, THREADS_ACROSS = 16, COLUMNS = 8, QUAD = 4 };
constexpr uint32_t SIGN = 0x80000000;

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
    uint32_t x[ROWS], w[COLUMNS];
};

/* A thread's view of a step in shared memory, where each word has a line: the tile's rows of X, then of W.
 * Its rows come in quads, so that a warp's loads are wide and meet no bank twice. */
template <int ROWS> struct step_words {
    static constexpr int X_ROWS = ROWS * THREADS_DOWN, W_ROWS = COLUMNS * THREADS_ACROSS,
                         LINE = X_ROWS + W_ROWS;
    const uint32_t *x, *w;

    __device__ thread_words<ROWS> operator[](int word) const
    {
        thread_words<ROWS> loaded;
#pragma unroll
        for (int i = 0; i < ROWS; i += QUAD)
            *(uint4 *)&loaded.x[i] = *(const uint4 *)&x[word * LINE + i * THREADS_DOWN];
#pragma unroll
        for (int j = 0; j < COLUMNS; j += QUAD)
            *(uint4 *)&loaded.w[j] = *(const uint4 *)&w[word * LINE + j * THREADS_ACROSS];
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

/* Left alone, the compiler would regroup these bit operations into two for each product. */
template <int TABLE> static __device__ __forceinline__ uint32_t logic(uint32_t a, uint32_t b, uint32_t c)
{
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, %4;" : "=r"(result) : "r"(a), "r"(b), "r"(c), "n"(TABLE));
    return result;
}
enum { A_XOR_B_XOR_C = 0x96, A_AND_B_OR_C = 0xEA, A_WITH_B_WHERE_C = 0xD8 };

/* The aligned adders' words: the magnitudes, whose sign bits say where the sign changes; the exponents, two
 * to a word; and the last sign. `encode` gives a term's bits and its 16-bit exponent. */
template <class Encode> static __device__ void pack_aligned(int block, const packing &row, Encode encode)
{
    uint32_t sign = 0;
    for (int i = 0; i < block; i += 2) {
        uint32_t exponents = 0;
        for (int half = 0; half < 2; half++) {
            int2 term = encode(row.value(i + half), row.scale(i + half));
            row.word(i + half) = term.x ^ sign;
            sign = term.x & SIGN;
            exponents |= (term.y & 0xFFFFu) << 16 * half;
        }
        row.word(block + i / 2) = exponents;
    }
    row.word(block + block / 2) = sign;
}

/* Each half of a top becomes the larger of itself and the exponents of every second product. */
template <int ROWS>
static __device__ __forceinline__ void raise_tops(int block, step_words<ROWS> step,
                                                  uint32_t (&tops)[ROWS][COLUMNS])
{
    repeat<2>(block / 2, [&](int pair) {
        thread_words<ROWS> exponents = step[block + pair];
        FOR_EACH_RESULT (i, j)
            tops[i][j] = __viaddmax_s16x2(exponents.x[i], exponents.w[j], tops[i][j]);
    });
}

/* Finite FP8, FP6 or FP4 values and at most 15 bits: a step's sum fits beside its offset in a float. */
struct narrow_adder {
    using sum = float;
    static constexpr int ROWS = 8, MOST_BITS = 15;

    static __host__ __device__ int length(const qg_adder &adder)
    {
        return adder.block;
    }

    static __host__ __device__ int words(const qg_adder &adder)
    {
        return adder.block + adder.block / 2 + 1;
    }

    /* Two exponents add up to the high half of a float, biased by 128 and not 127. */
    static __device__ bool pack(const qg_adder &adder, const packing &row)
    {
        bool finite = true;
        pack_aligned(adder.block, row, [&](float value, float) {
            finite &= isfinite(value);
            int32_t exponent = qg_stored_exponent(value, row.source.feed.min_exponent);
            return make_int2(qg_bits(value), qg_max(exponent + 64, -120) * 128);
        });
        return finite;
    }

    /* Half of the sign changes go to the multiplier, since the logic unit alone would be the limit. With an
     * odd flag on each side, their product is the sign change plus 1, and run() takes those ones off. */
    static constexpr __device__ bool multiplies_flags(int j)
    {
        return j % 2;
    }

    static __device__ __forceinline__ void add_products(int block, step_words<ROWS> step,
                                                        float (&sums)[ROWS][COLUMNS])
    {
        repeat<4>(block, [&](int k) {
            thread_words<ROWS> terms = step[k];
            FOR_EACH_RESULT (i, j) {
                uint32_t x_flag = logic<A_AND_B_OR_C>(terms.x[i], SIGN, 1);
                uint32_t w_flag = logic<A_AND_B_OR_C>(terms.w[j], SIGN, 1);
                uint32_t sum = qg_bits(sums[i][j]);
                sum = multiplies_flags(j) ? x_flag * w_flag + sum : logic<A_XOR_B_XOR_C>(x_flag, w_flag, sum);
                sums[i][j] =
                    __fmaf_rd(fabsf(qg_float(terms.x[i])), fabsf(qg_float(terms.w[j])), qg_float(sum));
            }
        });
    }

    static __device__ __forceinline__ void run(const qg_adder &adder, step_words<ROWS> step,
                                               float (&c)[ROWS][COLUMNS])
    {
        constexpr int32_t EXPONENT = QG_INFINITY_BITS, HALF = 1 << 22, ONE = 1 << 23;
        uint32_t tops[ROWS][COLUMNS];
        FOR_EACH_RESULT (i, j)
            tops[i][j] = (qg_bits(c[i][j]) & EXPONENT) + ONE;
        raise_tops(adder.block, step, tops);
        int32_t to_offset = (22 - adder.bits) * ONE + HALF;
        FOR_EACH_RESULT (i, j) {
            float offset = qg_float((qg_max(tops[i][j], tops[i][j] << 16) & EXPONENT) + to_offset);
            c[i][j] = fabsf(__fadd_rd(fabsf(c[i][j]), copysignf(offset, c[i][j])));
        }
        add_products(adder.block, step, c);
        int32_t kept = -(1 << (23 - adder.result_bits));
        FOR_EACH_RESULT (i, j) {
            int32_t fraction = multiplies_flags(j) ? HALF + adder.block : HALF;
            float offset = qg_float(logic<A_AND_B_OR_C>(qg_bits(c[i][j]), EXPONENT, fraction));
            c[i][j] = qg_float(qg_bits(fabsf(c[i][j]) - offset) & kept);
        }
    }
};

/* Terms of up to 21 bits are stored as the high word of a double. */
static __device__ __forceinline__ double from_high_word(uint32_t word)
{
    return __hiloint2double(word, 0);
}

static __device__ __forceinline__ double flip(double value, uint32_t sign, uint32_t other_sign = 0)
{
    return __hiloint2double(logic<A_XOR_B_XOR_C>(__double2hiint(value), sign, other_sign),
                            __double2loint(value));
}

/* One step's sum in a double. Its sign is that of the offset in it. */
struct wide_sum {
    double whole;
    uint32_t offset;

    __device__ __forceinline__ void open(const qg_adder &adder, int32_t top, float c)
    {
        offset = top * (1 << 20) + ((1023 + 52 - adder.bits) * (1 << 20) + (1 << 19));
        whole = flip(__dadd_rd(from_high_word(offset), fabs((double)c)), qg_bits(c) & SIGN);
    }

    __device__ __forceinline__ double total() const
    {
        return whole - from_high_word(offset | (__double2hiint(whole) & SIGN));
    }

    /* qg_step_result(), by the conversion toward zero. */
    static __device__ __forceinline__ float keep(const qg_adder &adder, double total)
    {
        float cut = qg_float(qg_bits(__double2float_rz(total)) & -(1 << (23 - adder.result_bits)));
        return __fmaf_rn(cut, fabs(total) >= 0x1p128 ? 2 : 1, 0);
    }
};

/* What a step aligns to if no term is larger than c. */
static __device__ __forceinline__ int32_t least_top(const qg_adder &adder, float c)
{
    return c == 0 ? adder.floor : qg_max((qg_bits(c) >> 23 & 0xFF) - 127, -126);
}

/* Any aligned adder with a float32 result. */
struct wide_adder {
    using sum = float;
    static constexpr int ROWS = 4;

    static __host__ __device__ int length(const qg_adder &adder)
    {
        return adder.block;
    }

    static __host__ __device__ int words(const qg_adder &adder)
    {
        return narrow_adder::words(adder);
    }

    static __device__ bool pack(const qg_adder &adder, const packing &row)
    {
        pack_aligned(adder.block, row, [&](float value, float scale) {
            return make_int2(__double2hiint((double)value * scale),
                             qg_stored_exponent(value, row.source.feed.min_exponent) +
                                 qg_stored_exponent(scale, -127));
        });
        return true;
    }

    static __device__ __forceinline__ void run(const qg_adder &adder, step_words<ROWS> step,
                                               float (&c)[ROWS][COLUMNS])
    {
        uint32_t tops[ROWS][COLUMNS];
        FOR_EACH_RESULT (i, j)
            tops[i][j] = least_top(adder, c[i][j]) * (1 << 16) + 0x8000;
        raise_tops(adder.block, step, tops);
        wide_sum sums[ROWS][COLUMNS];
        FOR_EACH_RESULT (i, j)
            sums[i][j].open(adder, qg_max(tops[i][j], tops[i][j] << 16) >> 16, c[i][j]);
        repeat<4>(adder.block, [&](int k) {
            thread_words<ROWS> terms = step[k];
            FOR_EACH_RESULT (i, j)
                sums[i][j].whole =
                    __fma_rd(fabs(from_high_word(terms.x[i])), fabs(from_high_word(terms.w[j])),
                             flip(sums[i][j].whole, terms.x[i] & SIGN, terms.w[j] & SIGN));
        });
        thread_words<ROWS> last_signs = step[words(adder) - 1];
        FOR_EACH_RESULT (i, j) {
            sums[i][j].whole = flip(sums[i][j].whole, last_signs.x[i], last_signs.w[j]);
            c[i][j] = wide_sum::keep(adder, sums[i][j].total());
        }
    }
};

/* Twice an e2m1 value is a small integer, so a group's sum is four byte dot products. */
struct grouped_adder {
    using sum = float;
    static constexpr int ROWS = 4, GROUPS = 4;
    /* A group's words: its values, half its scale, and its scale's exponent above a mask of nonzero values.
     */
    enum { SCALE = QG_GROUP / 4, LIVE, GROUP_WORDS };

    static __host__ __device__ int length(const qg_adder &)
    {
        return GROUPS * QG_GROUP;
    }

    static __host__ __device__ int words(const qg_adder &)
    {
        return GROUPS * GROUP_WORDS;
    }

    static __device__ bool pack(const qg_adder &, const packing &row)
    {
        int32_t min_exponent = row.source.scale_type == QG_SCALE_UE4M3 ? -6 : -127;
        for (int group = 0; group < GROUPS; group++) {
            uint32_t nonzero = 0;
            for (int i = 0; i < SCALE; i++) {
                uint32_t bytes = row.bytes(group * QG_GROUP + 4 * i, 2);
                row.word(group * GROUP_WORDS + i) = bytes;
                nonzero |= __vsetne4(bytes, 0) << i;
            }
            float scale = row.scale(group * QG_GROUP);
            row.word(group * GROUP_WORDS + SCALE) = __double2hiint(0.5 * scale);
            row.word(group * GROUP_WORDS + LIVE) =
                qg_stored_exponent(scale, min_exponent) * (1 << 17) + ((nonzero | nonzero >> 12) & 0xFFFF);
        }
        return true;
    }

    static __device__ __forceinline__ void add_group(step_words<ROWS> step, int first,
                                                     wide_sum (&sums)[ROWS][COLUMNS])
    {
        int32_t dots[ROWS][COLUMNS] = {};
#pragma unroll
        for (int word = 0; word < SCALE; word++) {
            thread_words<ROWS> bytes = step[first + word];
            FOR_EACH_RESULT (i, j)
                dots[i][j] = __dp4a((int32_t)bytes.x[i], (int32_t)bytes.w[j], dots[i][j]);
        }
        thread_words<ROWS> scales = step[first + SCALE];
        FOR_EACH_RESULT (i, j) {
            /* Under this high word the low word counts in ones, which spares a slow conversion. */
            double x_scale = from_high_word(scales.x[i]);
            double term = fma(__hiloint2double(0x43300000, abs(dots[i][j])), x_scale, -0x1p52 * x_scale);
            double whole = sums[i][j].whole;
            whole = __hiloint2double(logic<A_WITH_B_WHERE_C>(__double2hiint(whole), dots[i][j], SIGN),
                                     __double2loint(whole));
            sums[i][j].whole = __fma_rd(term, from_high_word(scales.w[j]), whole);
        }
    }

    static __device__ __forceinline__ void run(const qg_adder &adder, step_words<ROWS> step,
                                               float (&c)[ROWS][COLUMNS])
    {
        int32_t tops[ROWS][COLUMNS];
        FOR_EACH_RESULT (i, j)
            tops[i][j] = least_top(adder, c[i][j]) * (1 << 17);
#pragma unroll 1
        for (int group = 0; group < GROUPS; group++) {
            thread_words<ROWS> live = step[group * GROUP_WORDS + LIVE];
            FOR_EACH_RESULT (i, j)
                if (live.x[i] & live.w[j] & 0xFFFF)
                    tops[i][j] = __viaddmax_s32(live.x[i], live.w[j], tops[i][j]);
        }
        /* Here the whole is always offset + s, or its negative. That would lose an infinite c's sign. */
        wide_sum sums[ROWS][COLUMNS];
        FOR_EACH_RESULT (i, j) {
            sums[i][j].open(adder, tops[i][j] >> 17, c[i][j]);
            sums[i][j].whole = sums[i][j].total() + from_high_word(sums[i][j].offset);
        }
#pragma unroll 1
        for (int group = 0; group < GROUPS; group++)
            add_group(step, group * GROUP_WORDS, sums);
        FOR_EACH_RESULT (i, j) {
            double total = fabs(sums[i][j].whole) - from_high_word(sums[i][j].offset);
            c[i][j] = isinf(total) ? c[i][j] : wide_sum::keep(adder, total);
        }
    }
};

struct integer_adder {
    using sum = int32_t;
    static constexpr int ROWS = 8, WORDS = 8;

    static __host__ __device__ int length(const qg_adder &)
    {
        return 4 * WORDS;
    }

    static __host__ __device__ int words(const qg_adder &)
    {
        return WORDS;
    }

    static __device__ bool pack(const qg_adder &, const packing &row)
    {
        for (int i = 0; i < WORDS; i++)
            row.word(i) = row.bytes(4 * i, 1);
        return true;
    }

    static __device__ __forceinline__ void run(const qg_adder &, step_words<ROWS> step,
                                               int32_t (&c)[ROWS][COLUMNS])
    {
#pragma unroll
        for (int word = 0; word < WORDS; word++) {
            thread_words<ROWS> bytes = step[word];
            FOR_EACH_RESULT (i, j)
                c[i][j] = __dp4a((int32_t)bytes.x[i], (int32_t)bytes.w[j], c[i][j]);
        }
    }
};

struct exact_adder {
    using sum = double;
    static constexpr int ROWS = 4, TERMS = 8;

    static __host__ __device__ int length(const qg_adder &)
    {
        return TERMS;
    }

    static __host__ __device__ int words(const qg_adder &)
    {
        return 2 * TERMS;
    }

    static __device__ bool pack(const qg_adder &, const packing &row)
    {
        for (int i = 0; i < TERMS; i++) {
            double value = (double)row.value(i) * row.scale(i);
            row.word(2 * i) = __double2hiint(value);
            row.word(2 * i + 1) = __double2loint(value);
        }
        return true;
    }

    static __device__ __forceinline__ void run(const qg_adder &, step_words<ROWS> step,
                                               double (&c)[ROWS][COLUMNS])
    {
#pragma unroll 2
        for (int k = 0; k < TERMS; k++) {
            thread_words<ROWS> high = step[2 * k], low = step[2 * k + 1];
            FOR_EACH_RESULT (i, j)
                c[i][j] += __hiloint2double(high.x[i], low.x[i]) * __hiloint2double(high.w[j], low.w[j]);
        }
    }
};

#endif
