/* The adders on CUDA cores. The float ones have the bits of qg_step(), and cut and add a term with one
 * multiply-add.
 *
 * A step keeps its running sum beside an offset of 1.5 times a power of two, chosen so that the last place of
 * the whole is the adder's cut. Rounding down then adds floor(p), where the cut toward zero is wanted. So one
 * factor is first nudged away from zero, by too little to carry p across a cut. Now floor(p) is the cut of a
 * positive p, and exactly one place less than the cut of a negative p; the count of those makes up for it. */
#ifndef QG_REALQUANT_GPU_ADDERS_CUH
#define QG_REALQUANT_GPU_ADDERS_CUH

#include "realquant/gpu_tile.cuh"
#include "realquant/step.h"

/* The aligned adders' words: the values; the exponents, two to a word; a mask of the positive values; and one
 * of the negative. */
struct aligned_words {
    static __host__ __device__ int length(const qg_adder &adder)
    {
        return adder.block;
    }

    static __host__ __device__ int words(const qg_adder &adder)
    {
        return adder.block + adder.block / 2 + 2;
    }

    /* `encode` gives a value's word and its 16-bit exponent. */
    template <class Encode>
    static __device__ void pack_with(const qg_adder &adder, const packing &row, Encode encode)
    {
        uint32_t positive = 0, negative = 0;
        for (int pair = 0; pair < adder.block / 2; pair++) {
            uint32_t exponents = 0;
            for (int i = 2 * pair; i < 2 * pair + 2; i++) {
                float value = row.value(i);
                int2 term = encode(value, row.scale(i));
                row.word(i) = term.x;
                exponents |= (term.y & 0xFFFFu) << i % 2 * 16;
                positive |= (uint32_t)(value > 0) << i;
                negative |= (uint32_t)(value < 0) << i;
            }
            row.word(adder.block + pair) = exponents;
        }
        row.word(words(adder) - 2) = positive;
        row.word(words(adder) - 1) = negative;
    }

    /* Raises the high half of each top to the largest exponent of a product. The low half is spoiled. */
    template <int ROWS>
    static __device__ void raise_tops(const qg_adder &adder, step_words<ROWS> step,
                                      int32_t (&tops)[ROWS][COLUMNS<ROWS>])
    {
        repeat<2>(adder.block / 2, [&](int pair) {
            thread_words<ROWS> exponents = step[adder.block + pair];
            FOR_EACH_RESULT (i, j)
                tops[i][j] = __viaddmax_s16x2(exponents.x[i], exponents.w[j], tops[i][j]);
        });
        FOR_EACH_RESULT (i, j)
            tops[i][j] = qg_max(tops[i][j], (uint32_t)tops[i][j] << 16);
    }

    /* Calls use(i, j, the number of negative products). */
    template <int ROWS, class Use>
    static __device__ void count_negatives(const qg_adder &adder, step_words<ROWS> step, Use use)
    {
        thread_words<ROWS> positive = step[words(adder) - 2], negative = step[words(adder) - 1];
        FOR_EACH_RESULT (i, j)
            use(i, j, __popc((positive.x[i] & negative.w[j]) | (negative.x[i] & positive.w[j])));
    }
};

/* What qg_step_result() keeps of a float's bits. */
static __device__ float cut_result(const qg_adder &adder, float sum)
{
    return qg_float(qg_bits(sum) & -(1 << (23 - adder.result_bits)));
}

/* With FP8, FP6 or FP4 values and at most this many bits, a step's sum fits beside its offset in a float. */
enum { MOST_NARROW_BITS = 15 };

template <int ROWS_> struct narrow_adder : aligned_words {
    using sum = float;
    static constexpr int ROWS = ROWS_;
    static constexpr float NUDGE = 1 + 0x1p-23f;
    /* No finite value or sum comes near this exponent. It keeps the offset finite beside Inf and NaN. */
    static constexpr int32_t CEILING = 48;

    /* Two exponents add up to the high half of a float. */
    static __device__ void pack(const qg_adder &adder, const packing &row)
    {
        pack_with(adder, row, [&](float value, float) {
            int32_t exponent = qg_stored_exponent(value, row.source.feed.min_exponent);
            return make_int2(qg_bits(value * NUDGE),
                             qg_min(qg_max(exponent, -180), CEILING) * 128 + 127 * 64);
        });
    }

    static __device__ void run(const qg_adder &adder, step_words<ROWS> step, float (&c)[ROWS][COLUMNS<ROWS>])
    {
        int32_t tops[ROWS][COLUMNS<ROWS>];
        FOR_EACH_RESULT (i, j)
            tops[i][j] = qg_bits(fminf(fabsf(c[i][j]), qg_power_of_two(2 * CEILING))) & QG_INFINITY_BITS;
        raise_tops(adder, step, tops);
        int32_t to_offset = (23 - adder.bits) * (1 << 23) + (1 << 22);
        count_negatives(adder, step, [&](int i, int j, int negatives) {
            tops[i][j] = (tops[i][j] & QG_INFINITY_BITS) + to_offset;
            int32_t start = tops[i][j] + negatives + ((uint32_t)qg_bits(c[i][j]) >> 31);
            c[i][j] = __fmaf_rd(c[i][j], NUDGE, qg_float(start));
        });
        repeat<4>(adder.block, [&](int k) {
            thread_words<ROWS> values = step[k];
            FOR_EACH_RESULT (i, j)
                c[i][j] = __fmaf_rd(qg_float(values.x[i]), qg_float(values.w[j]), c[i][j]);
        });
        FOR_EACH_RESULT (i, j)
            c[i][j] = cut_result(adder, c[i][j] - qg_float(tops[i][j]));
    }
};

/* Values of up to 21 bits are stored as the high word of a double. */
static __device__ double from_high_word(uint32_t word)
{
    return __hiloint2double(word, 0);
}

/* One step's sum in a double. The offset's low word counts in places of the cut. */
struct wide_sum {
    static constexpr double NUDGE = 1 + 0x1p-52;
    double whole;
    uint32_t offset;

    /* What a step aligns to if no term is larger than c. */
    static __device__ int32_t least_top(const qg_adder &adder, float c)
    {
        return qg_max(qg_stored_exponent(c, -126), adder.floor);
    }

    __device__ void open(const qg_adder &adder, int32_t top, float c, int places)
    {
        offset = top * (1 << 20) + ((1023 + 52 - adder.bits) * (1 << 20) + (1 << 19));
        whole = __fma_rd(c, NUDGE, __hiloint2double(offset, places + (c < 0)));
    }

    /* qg_step_result(), by the conversion toward zero. */
    __device__ float close(const qg_adder &adder, int places) const
    {
        double total = whole - __hiloint2double(offset, places);
        return fmaf(cut_result(adder, __double2float_rz(total)), fabs(total) >= 0x1p128 ? 2 : 1, 0);
    }
};

/* Any aligned adder with a float32 result. */
struct wide_adder : aligned_words {
    using sum = float;
    static constexpr int ROWS = 4;

    static __device__ void pack(const qg_adder &adder, const packing &row)
    {
        pack_with(adder, row, [&](float value, float scale) {
            return make_int2(__double2hiint((double)value * scale),
                             qg_stored_exponent(value, row.source.feed.min_exponent) +
                                 qg_stored_exponent(scale, -127));
        });
    }

    static __device__ void run(const qg_adder &adder, step_words<ROWS> step, float (&c)[ROWS][COLUMNS<ROWS>])
    {
        int32_t tops[ROWS][COLUMNS<ROWS>];
        FOR_EACH_RESULT (i, j)
            tops[i][j] = wide_sum::least_top(adder, c[i][j]) * (1 << 16) + 0x8000;
        raise_tops(adder, step, tops);
        wide_sum sums[ROWS][COLUMNS<ROWS>];
        count_negatives(adder, step, [&](int i, int j, int negatives) {
            sums[i][j].open(adder, tops[i][j] >> 16, c[i][j], negatives);
        });
        repeat<4>(adder.block, [&](int k) {
            thread_words<ROWS> values = step[k];
            FOR_EACH_RESULT (i, j)
                sums[i][j].whole = __fma_rd(from_high_word(values.x[i]) * wide_sum::NUDGE,
                                            from_high_word(values.w[j]), sums[i][j].whole);
        });
        FOR_EACH_RESULT (i, j)
            c[i][j] = sums[i][j].close(adder, 0);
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

    static __device__ void pack(const qg_adder &, const packing &row)
    {
        int32_t min_exponent = row.source.scale_type == QG_SCALE_UE4M3 ? -6 : -127;
        for (int group = 0; group < GROUPS; group++) {
            float scale = row.scale(group * QG_GROUP);
            uint32_t nonzero = 0;
            for (int i = 0; i < SCALE; i++) {
                uint32_t bytes = row.bytes(group * QG_GROUP + 4 * i, scale == 0 ? 0 : 2);
                row.word(group * GROUP_WORDS + i) = bytes;
                nonzero |= __vsetne4(bytes, 0) << i;
            }
            row.word(group * GROUP_WORDS + SCALE) = __double2hiint(0.5 * scale);
            row.word(group * GROUP_WORDS + LIVE) =
                qg_stored_exponent(scale, min_exponent) * (1 << 17) + ((nonzero | nonzero >> 12) & 0xFFFF);
        }
    }

    /* A dot product starts from 2^31, so that as the low word of 2^52 it needs no conversion, which is slow.
     * To spare registers, the terms that are not negative are counted in the unused low bits of `offset`. */
    static __device__ void add_group(step_words<ROWS> step, int first, wide_sum (&sums)[ROWS][COLUMNS<ROWS>])
    {
        int32_t dots[ROWS][COLUMNS<ROWS>];
#pragma unroll
        for (int word = 0; word < SCALE; word++) {
            thread_words<ROWS> bytes = step[first + word];
            FOR_EACH_RESULT (i, j)
                dots[i][j] = __dp4a((int32_t)bytes.x[i], (int32_t)bytes.w[j], word ? dots[i][j] : INT32_MIN);
        }
        thread_words<ROWS> scales = step[first + SCALE];
        FOR_EACH_RESULT (i, j) {
            double x_scale = from_high_word(scales.x[i]),
                   w_scale = from_high_word(scales.w[j]) * wide_sum::NUDGE;
            double term =
                fma(__hiloint2double(0x43300000, dots[i][j]), x_scale, -(0x1p52 + 0x1p31) * x_scale);
            sums[i][j].whole = __fma_rd(term, w_scale, sums[i][j].whole);
            sums[i][j].offset += (uint32_t)dots[i][j] >> 31;
        }
    }

    static __device__ void run(const qg_adder &adder, step_words<ROWS> step, float (&c)[ROWS][COLUMNS<ROWS>])
    {
        int32_t tops[ROWS][COLUMNS<ROWS>];
        FOR_EACH_RESULT (i, j)
            tops[i][j] = wide_sum::least_top(adder, c[i][j]) * (1 << 17);
        repeat<1>(GROUPS, [&](int group) {
            thread_words<ROWS> live = step[group * GROUP_WORDS + LIVE];
            FOR_EACH_RESULT (i, j)
                if (live.x[i] & live.w[j] & 0xFFFF)
                    tops[i][j] = __viaddmax_s32(live.x[i], live.w[j], tops[i][j]);
        });
        wide_sum sums[ROWS][COLUMNS<ROWS>];
        FOR_EACH_RESULT (i, j)
            sums[i][j].open(adder, tops[i][j] >> 17, c[i][j], GROUPS);
        repeat<1>(GROUPS, [&](int group) { add_group(step, group * GROUP_WORDS, sums); });
        FOR_EACH_RESULT (i, j) {
            int not_negative = sums[i][j].offset % (2 * GROUPS);
            sums[i][j].offset -= not_negative;
            c[i][j] = sums[i][j].close(adder, not_negative);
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

    static __device__ void pack(const qg_adder &, const packing &row)
    {
        for (int i = 0; i < WORDS; i++)
            row.word(i) = row.bytes(4 * i, 1);
    }

    static __device__ void run(const qg_adder &, step_words<ROWS> step, int32_t (&c)[ROWS][COLUMNS<ROWS>])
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

    static __device__ void pack(const qg_adder &, const packing &row)
    {
        for (int i = 0; i < TERMS; i++) {
            double value = (double)row.value(i) * row.scale(i);
            row.word(2 * i) = __double2hiint(value);
            row.word(2 * i + 1) = __double2loint(value);
        }
    }

    static __device__ void run(const qg_adder &, step_words<ROWS> step, double (&c)[ROWS][COLUMNS<ROWS>])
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
