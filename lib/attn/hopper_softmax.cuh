/* attn/softmax.h on a wgmma's registers. A thread has two rows, h = 0 and 1, eight apart; a row's four
 * threads each have two of every eight keys. Value i of a tile belongs to row i / 2 % 2. */
#ifndef QG_ATTN_HOPPER_SOFTMAX_CUH
#define QG_ATTN_HOPPER_SOFTMAX_CUH

#include "attn/hopper_shape.cuh"
#include "attn/softmax.h"

QG_DEVICE int row_in_block(int h)
{
    return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * h;
}

QG_DEVICE int first_column()
{
    return threadIdx.x % 4 * 2;
}

/* Less first_column(). */
QG_DEVICE constexpr int column_of(int i)
{
    return i / 4 * 8 + i % 2;
}

QG_DEVICE int32_t bits_of(float value)
{
    return __float_as_int(value);
}

QG_DEVICE int32_t bits_of(int32_t value)
{
    return value;
}

template <int count> QG_DEVICE float row_max(const float (&x)[count], int h)
{
    float even = x[2 * h], odd = x[2 * h + 1];
#pragma unroll
    for (int i = 4 + 2 * h; i < count; i += 4)
        even = fmaxf(even, x[i]), odd = fmaxf(odd, x[i + 1]);
    return fmaxf(even, odd);
}

/* Hopper takes the maximum of three integers in one instruction, but of only two floats. */
template <class Value, int count>
QG_DEVICE int32_t row_max_of_bits(const Value (&x)[count], int h, int32_t least)
{
    int32_t low = least, high = least;
#pragma unroll
    for (int i = 2 * h; i < count; i += 8) {
        low = __vimax3_s32(low, bits_of(x[i]), bits_of(x[i + 1]));
        high = __vimax3_s32(high, bits_of(x[i + 4]), bits_of(x[i + 5]));
    }
    return max(low, high);
}

/* The recipe, with what the kernel is compiled for as constants. */
template <class S> QG_DEVICE qg_kernel_plan folded_plan(const qg_attention_job &job)
{
    qg_kernel_plan plan = job.plan.kernel;
    plan.max_domain = S::of_logits ? QG_MAX_OF_LOGITS : QG_MAX_OF_SCORES;
    plan.tile_relative = S::relative;
    plan.tile_queries = (uint32_t)plan.tile_queries; /* so that dividing by it is no function call */
    plan.value_bias = S::own_int8 ? 128 : 0;
    plan.sum_order = qg_sum_order_of(S::style);
    plan.v.share = S::own_int8 || S::style == QG_STYLE_SAGE2 ? QG_SHARE_CHANNEL : QG_SHARE_HEAD;
    return plan;
}

/* One tile on its way from scores to P. */
template <class S> struct Tile {
    int index;
    bool plain;
    float k_decode;
    float slope[2], bias[2]; /* a logit is score * slope - bias */
    float x[S::keys / 2];
};

template <class S> struct Softmax {
    using Scores = typename S::Scores::sum[S::keys / 2];
    static constexpr int count = S::keys / 2, words = count * S::p_bytes / 4;
    static constexpr int partials = S::style == QG_STYLE_FA4 ? 2 : 1;

    const qg_attention_job &job;
    RowNotes *notes;
    float q_decode[2], maximum[2], sums[2][partials];
    float top[2], rescale[2], weight[2]; /* the latest tile's */

    QG_METHOD void start(const Task &task)
    {
#pragma unroll
        for (int h = 0; h < 2; h++) {
            uint32_t query = qg_query_at(&job, task.first_row + row_in_block(h));
            if (first_column() == 0)
                notes[row_in_block(h)].query = query;
            q_decode[h] = qg_decode_scale(&job.operands[QG_QUERIES], task.head, query);
            maximum[h] = -INFINITY;
            sums[h][0] = sums[h][partials - 1] = 0;
        }
        __syncwarp();
    }

    QG_METHOD uint32_t query_of(int h) const
    {
        return notes[row_in_block(h)].query;
    }

    QG_METHOD int first_key_of(int index) const
    {
        return index * (int)job.plan.kernel.tile_keys;
    }

    /* It is never 0, so that a hidden score stays -Inf in a group of zeros. */
    QG_METHOD float slope_of(int h, float k_decode) const
    {
        return fmaxf(qg_softmax_factor(&job.plan) * (q_decode[h] * k_decode), 0x1p-149f);
    }

    /* What can be found while the scores are being computed. A thread's keys in a tile share a scale. */
    QG_METHOD void prepare(const Task &task, int index, Tile<S> &tile) const
    {
        tile.index = index;
        tile.plain = task.is_plain(index);
        tile.k_decode = S::integer_scores ? qg_decode_scale(&job.operands[QG_KEYS], task.kv_head,
                                                            first_key_of(index) + first_column())
                                          : task.k_decode;
#pragma unroll
        for (int h = 0; h < 2; h++)
            tile.slope[h] = slope_of(h, tile.k_decode);
        qg_pin(tile.slope);
    }

    QG_METHOD void decode_if_last(Tile<S> &tile) const
    {
        const qg_kernel_plan plan = folded_plan<S>(job);
#pragma unroll
        for (int h = 0; h < 2; h++) {
            bool last = qg_is_last_tile(&job.problem, &plan, query_of(h), first_key_of(tile.index));
            float decode = last ? q_decode[h] * tile.k_decode : 1;
            tile.slope[h] = last ? qg_softmax_factor(&job.plan) : tile.slope[h];
#pragma unroll
            for (int i = 2 * h; i < count; i += 4)
                tile.x[i] *= decode, tile.x[i + 1] *= decode;
        }
    }

    /* From the last column down, as far as any of the warp's rows needs. */
    QG_METHOD void hide_later_keys(Tile<S> &tile) const
    {
        int ends[2];
#pragma unroll
        for (int h = 0; h < 2; h++) {
            int end = (int)qg_visible_keys(&job.problem, query_of(h)).end - first_key_of(tile.index);
            ends[h] = min(end, (int)job.plan.kernel.tile_keys) - first_column();
        }
        int least = __reduce_min_sync(~0u, ends[0]);
#pragma unroll
        for (int i = count - 1; i >= 0; i--) {
            if (i % 16 == 15 && column_of(i) < least)
                break;
            tile.x[i] = column_of(i) < ends[i / 2 % 2] ? tile.x[i] : -INFINITY;
        }
    }

    /* Key 0 too, if it is kept apart. */
    QG_METHOD void hide_earlier_keys(Tile<S> &tile) const
    {
        int begins[2];
#pragma unroll
        for (int h = 0; h < 2; h++) {
            if (S::own_int8 && tile.index == 0 && first_column() == 0)
                notes[row_in_block(h)].first_logit =
                    fmaf(tile.x[2 * h], tile.slope[h], -job.plan.kernel.offset);
            int begin = max((int)qg_visible_keys(&job.problem, query_of(h)).begin, S::own_int8 ? 1 : 0);
            begins[h] = begin - first_key_of(tile.index) - first_column();
        }
        int greatest = __reduce_max_sync(~0u, begins[1]);
#pragma unroll
        for (int i = 0; i < count; i++) {
            if (i % 16 == 0 && column_of(i) >= greatest)
                break;
            tile.x[i] = column_of(i) >= begins[i / 2 % 2] ? tile.x[i] : -INFINITY;
        }
    }

    /* Of this thread's scores; the running maximum may stand in for a lower one. */
    template <bool masked> QG_METHOD void find_largest(const Scores &scores, const float (&x)[count])
    {
        if constexpr (S::integer_scores) {
#pragma unroll
            for (int h = 0; h < 2; h++)
                top[h] = masked ? row_max(x, h) : (float)row_max_of_bits(scores, h, INT32_MIN);
        } else {
            /* Floats order as their bits do, unless all are negative. */
            int32_t upper = row_max_of_bits(x, 0, S::of_logits ? INT32_MIN : bits_of(maximum[0]));
            int32_t lower = row_max_of_bits(x, 1, S::of_logits ? INT32_MIN : bits_of(maximum[1]));
            top[0] = __int_as_float(upper), top[1] = __int_as_float(lower);
            if (__any_sync(~0u, (upper | lower) < 0))
                top[0] = row_max(x, 0), top[1] = row_max(x, 1);
        }
    }

    QG_METHOD float advance_maximum(int h, float slope)
    {
        const qg_kernel_plan plan = folded_plan<S>(job);
        qg_tile_step step = qg_begin_tile(&plan, maximum[h], top[h], slope);
        maximum[h] = step.maximum, rescale[h] = step.rescale, weight[h] = step.weight;
#pragma unroll
        for (float &sum : sums[h])
            sum *= qg_fuses_sum_rescale(&plan) ? 1 : step.rescale;
        return step.bias;
    }

    /* Masks the scores and finds each row's bias. Integer scores have no -Inf, so their plain tiles are
     * compiled apart, without `masked`. */
    template <bool masked> QG_METHOD void measure(const Task &task, const Scores &scores, Tile<S> &tile)
    {
#pragma unroll
        for (int i = 0; i < count; i++)
            tile.x[i] = (float)scores[i];
        if (masked && !tile.plain) {
            if (tile.index < task.plain_begin)
                hide_earlier_keys(tile);
            if (S::style == QG_STYLE_SAGE2 && tile.index >= task.plain_end)
                decode_if_last(tile);
            if (tile.index >= task.plain_end)
                hide_later_keys(tile);
        }
        find_largest<masked>(scores, tile.x);
#pragma unroll
        for (int h = 0; h < 2; h++)
            top[h] = qg_comparable(folded_plan<S>(job).max_domain, job.plan.kernel.offset, top[h],
                                   {tile.slope[h], 1, 0});
#pragma unroll
        for (int lanes = 1; lanes < 4; lanes *= 2) {
            float upper = from_lane_xor(top[0], lanes), lower = from_lane_xor(top[1], lanes);
            top[0] = fmaxf(top[0], upper), top[1] = fmaxf(top[1], lower);
        }
#pragma unroll
        for (int h = 0; h < 2; h++) {
            float bias = S::relative ? top[h] : advance_maximum(h, tile.slope[h]);
            tile.bias[h] = masked && bias == -INFINITY ? 0 : bias;
        }
    }

    template <int first = 0, int end = count> QG_METHOD void exponentiate(Tile<S> &tile)
    {
        const qg_kernel_plan plan = folded_plan<S>(job);
        bool cubic[2];
#pragma unroll
        for (int h = 0; h < 2; h++)
            cubic[h] = S::style == QG_STYLE_FA4 &&
                       qg_takes_cubic(&job.problem, &plan, query_of(h), first_key_of(tile.index));
        float *x = tile.x;
#pragma unroll
        for (int i = first; i < end; i++) {
            int h = i / 2 % 2;
            float logit = fmaf(x[i], tile.slope[h], -tile.bias[h]);
            x[i] = qg_ex2_approx(logit);
            if (S::style == QG_STYLE_FA4)
                x[i] = qg_choose(cubic[h] & qg_is_cubic_column(&job.plan, column_of(i) | first_column()),
                                 qg_ex2_cubic(logit), x[i]);
            if (S::style == QG_STYLE_FA3 && i == 2 * h)
                sums[h][0] = fmaf(sums[h][0], rescale[h], x[i]);
            else if (S::style == QG_STYLE_FA3 || S::style == QG_STYLE_FA4)
                sums[h][i % partials] += x[i];
            else if (S::style == QG_STYLE_SAGE2 && i % 8 == 2 * h + 5)
                sums[h][0] += x[i - 5] + x[i - 4] + x[i - 1] + x[i];
        }
    }

    /* An 8-bit word takes keys from two runs of 8. V's blocks are stored in the same order, so nothing is
     * shuffled. */
    template <qg_held held> QG_DEVICE void pack_weights(const float (&x)[count], uint32_t (&p)[words])
    {
#pragma unroll
        for (int w = 0; w < words; w++) {
            if constexpr (S::p_bytes == 2) {
                p[w] = pack<held, true>(x[2 * w], x[2 * w + 1]);
            } else {
                const float *from = x + w / 2 * 8 + w % 2 * 2;
                p[w] = pack<held>(from[0], from[1], from[4], from[5]);
            }
        }
    }

    /* qg_linear_weight(). Only a huge bias is rounded so coarsely that a code can pass the last. */
    QG_DEVICE void weigh_linearly(Tile<S> &tile, uint32_t (&p)[words])
    {
        bool coarse = __any_sync(~0u, fmaxf(fabsf(tile.bias[0]), fabsf(tile.bias[1])) > 4096);
#pragma unroll
        for (int i = 0; i < count; i++)
            tile.x[i] = fmaf(tile.x[i], QG_E4M3_STEPS * tile.slope[i / 2 % 2],
                             qg_linear_addend(tile.bias[i / 2 % 2]));
        pack_weights<QG_HELD_UINT8>(tile.x, p);
        if (coarse) {
#pragma unroll
            for (uint32_t &word : p)
                word = __vminu4(word, QG_E4M3_MAX_CODE * 0x01010101u);
        }
    }

    QG_METHOD void weigh(Tile<S> &tile, uint32_t (&p)[words])
    {
        if (S::own_e4m3)
            return weigh_linearly(tile, p);
        exponentiate(tile);
        pack_weights<S::p>(tile.x, p);
    }

    QG_METHOD void add_to_sum(int h, float of_tile)
    {
        sums[h][0] = qg_add_tile(sums[h][0], 1, of_tile, weight[h]);
    }

    QG_METHOD qg_row_state finish(int h, float k_decode) const
    {
        const qg_kernel_plan plan = folded_plan<S>(job);
        float all[QG_PARTIAL_SUMS];
#pragma unroll
        for (int i = 0; i < 4 * partials; i++)
            all[i] = !S::relative ? __shfl_sync(~0u, sums[h][i % partials], i / partials, 4)
                     : i == 0     ? sums[h][0]
                                  : 0;
        return {qg_bias_of(&plan, maximum[h], slope_of(h, k_decode)), qg_merge_sums(plan.sum_order, all),
                S::own_int8 ? notes[row_in_block(h)].first_logit : 0};
    }
};

#endif
