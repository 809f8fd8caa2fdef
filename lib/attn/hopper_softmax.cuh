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

template <class S> struct Softmax {
    using Score = typename S::Scores::sum;
    static constexpr int count = S::keys / 2, words = count * S::p_bytes / 4;
    static constexpr int partials = S::style == QG_STYLE_FA4 ? 2 : 1;

    const qg_attention_job &job;
    RowNotes *notes;

    float q_decode[2];
    float maximum[2], sums[2][partials];
    float rescale[2], weight[2]; /* the latest tile's */
    bool may_overflow; /* so large a logit is rounded coarsely enough to push a linear code past the last */

    /* What turns a score into a logit. It is never 0, so that a hidden score stays -Inf in a group of zeros.
     */
    QG_METHOD float slope_of(int h, float k_decode) const
    {
        return fmaxf(qg_softmax_factor(&job.plan) * (q_decode[h] * k_decode), 0x1p-149f);
    }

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

    QG_METHOD int first_key_of(int tile) const
    {
        return tile * (int)job.plan.kernel.tile_keys;
    }

    /* Sage2's last tile, and key 0 if it is kept apart. */
    QG_METHOD void treat_edges(const Task &task, int tile, float k_decode, float (&x)[count],
                               float (&slope)[2])
    {
        const qg_kernel_plan plan = folded_plan<S>(job);
#pragma unroll
        for (int h = 0; h < 2; h++) {
            if (S::own_int8 && tile == 0 && first_column() == 0)
                notes[row_in_block(h)].first_logit = fmaf(x[2 * h], slope[h], -job.plan.kernel.offset);
            if (S::style != QG_STYLE_SAGE2)
                continue;
            bool last = tile >= task.plain_end &&
                        qg_is_last_tile(&job.problem, &plan, query_of(h), first_key_of(tile));
            float decode = last ? q_decode[h] * k_decode : 1;
            slope[h] = last ? qg_softmax_factor(&job.plan) : slope[h];
#pragma unroll
            for (int i = 2 * h; i < count; i += 4)
                x[i] *= decode, x[i + 1] *= decode;
        }
    }

    QG_METHOD void hide_keys(const Task &task, int tile, float (&x)[count]) const
    {
        int first = first_key_of(tile), bounds[2];
        if (tile >= task.plain_end) {
#pragma unroll
            for (int h = 0; h < 2; h++)
                bounds[h] = min((int)qg_visible_keys(&job.problem, query_of(h)).end - first,
                                (int)job.plan.kernel.tile_keys) -
                            first_column();
            int least = S::grouped_mask ? __reduce_min_sync(~0u, bounds[0]) : 0;
#pragma unroll
            for (int i = count - 1; i >= 0; i--) {
                if (i % 16 == 15 && column_of(i) < least)
                    break;
                x[i] = column_of(i) < bounds[i / 2 % 2] ? x[i] : -INFINITY;
            }
        }
        if (tile < task.plain_begin) {
#pragma unroll
            for (int h = 0; h < 2; h++)
                bounds[h] = max((int)qg_visible_keys(&job.problem, query_of(h)).begin, S::own_int8 ? 1 : 0) -
                            first - first_column();
#pragma unroll
            for (int i = 0; i < count; i++)
                x[i] = column_of(i) >= bounds[i / 2 % 2] ? x[i] : -INFINITY;
        }
    }

    /* Of this thread's scores; for floats, the running maximum may stand in for a lower one. */
    template <bool masked>
    QG_METHOD void find_largest(const Score (&scores)[count], const float (&x)[count], float (&top)[2]) const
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

    template <bool masked>
    QG_METHOD void begin_tile(float (&top)[2], const float (&slope)[2], float (&bias)[2])
    {
        const qg_kernel_plan plan = folded_plan<S>(job);
        may_overflow = false;
#pragma unroll
        for (int h = 0; h < 2; h++)
            top[h] = qg_comparable(plan.max_domain, plan.offset, top[h], {slope[h], 1, 0});
#pragma unroll
        for (int lanes = 1; lanes < 4; lanes *= 2) {
            float upper = from_lane_xor(top[0], lanes), lower = from_lane_xor(top[1], lanes);
            top[0] = fmaxf(top[0], upper), top[1] = fmaxf(top[1], lower);
        }
#pragma unroll
        for (int h = 0; h < 2; h++) {
            qg_tile_step step = qg_begin_tile(&plan, maximum[h], top[h], slope[h]);
            maximum[h] = step.maximum, rescale[h] = step.rescale, weight[h] = step.weight;
            bias[h] = masked && step.maximum == -INFINITY ? 0 : step.bias;
#pragma unroll
            for (float &sum : sums[h])
                sum *= S::style == QG_STYLE_FA3 || S::own_e4m3 ? 1 : step.rescale; /* those do it later */
            may_overflow |= S::own_e4m3 && fabsf(bias[h]) > 4096;
        }
    }

    /* 16 keys from value `first` on. */
    QG_METHOD void exponentiate(int first, const float (&slope)[2], const float (&bias)[2],
                                const bool (&cubic)[2], float (&x)[count])
    {
#pragma unroll
        for (int i = first; i < first + 8; i++) {
            int h = i / 2 % 2;
            if (S::own_e4m3) {
                x[i] = fmaf(x[i], QG_E4M3_STEPS * slope[h], qg_linear_addend(bias[h]));
                continue;
            }
            float logit = fmaf(x[i], slope[h], -bias[h]);
            x[i] = qg_ex2_approx(logit);
            if (S::style == QG_STYLE_FA4) {
                bool takes_cubic = cubic[h] & qg_is_cubic_column(&job.plan, column_of(i) | first_column());
                x[i] = qg_choose(takes_cubic, qg_ex2_cubic(logit), x[i]);
            }
            if (S::style == QG_STYLE_FA3 && i == 2 * h)
                sums[h][0] = fmaf(sums[h][0], rescale[h], x[i]);
            else if (S::style == QG_STYLE_FA3 || S::style == QG_STYLE_FA4)
                sums[h][i % partials] += x[i];
        }
#pragma unroll
        for (int h = 0, i = first; h < 2 && S::style == QG_STYLE_SAGE2; h++, i += 2)
            sums[h][0] += x[i] + x[i + 1] + x[i + 4] + x[i + 5];
    }

    /* An 8-bit word takes keys from two runs of 8. V's blocks are stored in the same order, so nothing is
     * shuffled. */
    QG_METHOD void round_weights(const float (&x)[count], uint32_t (&p)[words])
    {
        uint32_t totals[2] = {};
#pragma unroll
        for (int w = 0; w < words; w++) {
            if constexpr (S::p_bytes == 2) {
                p[w] = pack<S::p>(x[2 * w], x[2 * w + 1]);
            } else {
                const float *from = x + w / 2 * 8 + w % 2 * 2;
                p[w] = pack < S::own_e4m3 ? QG_HELD_UINT8 : S::p > (from[0], from[1], from[4], from[5]);
                totals[w % 2] = __dp4a(p[w], 0x01010101u, totals[w % 2]);
            }
        }
#pragma unroll
        for (int h = 0; h < 2 && S::own_int8; h++)
            sums[h][0] = qg_add_tile(sums[h][0], 1, (float)(int32_t)totals[h], weight[h]);
    }

    /* From a tile's scores to P. It writes `p` only after it has called `await_p`. Integer scores have no
     * -Inf, so their plain tiles are compiled apart, without `masked`. */
    template <bool masked, class Await>
    QG_METHOD void weigh(const Task &task, int tile, float k_decode, const Score (&scores)[count],
                         uint32_t (&p)[words], Await await_p)
    {
        const qg_kernel_plan plan = folded_plan<S>(job);
        float x[count], slope[2], top[2], bias[2];
        bool cubic[2];
#pragma unroll
        for (int i = 0; i < count; i++)
            x[i] = (float)scores[i];
#pragma unroll
        for (int h = 0; h < 2; h++) {
            slope[h] = slope_of(h, k_decode);
            cubic[h] = S::style == QG_STYLE_FA4 &&
                       qg_takes_cubic(&job.problem, &plan, query_of(h), first_key_of(tile));
        }
        if (masked) {
            treat_edges(task, tile, k_decode, x, slope);
            hide_keys(task, tile, x);
        }
        find_largest<masked>(scores, x, top);
        begin_tile<masked>(top, slope, bias);
#pragma unroll
        for (int key = 0; key < S::keys; key += 16) {
            if (key == S::overlap)
                await_p();
            exponentiate(key / 2, slope, bias, cubic, x);
#pragma unroll
            for (int i = 0; i < 8 && key < S::overlap;
                 i++) /* or the compiler would sink these below the wait */
                asm volatile("" : "+f"(x[key / 2 + i]));
        }
        if (S::overlap == S::keys)
            await_p();
        round_weights(x, p);
    }

    /* What linear codes need only when a maximum has moved, or `may_overflow`. */
    QG_METHOD void rescale_and_saturate(uint32_t (&p)[words])
    {
        sums[0][0] *= rescale[0], sums[1][0] *= rescale[1];
        if (__any_sync(~0u, may_overflow)) {
#pragma unroll
            for (uint32_t &word : p)
                word = __vminu4(word, QG_E4M3_MAX_CODE * 0x01010101u);
        }
    }

    QG_METHOD qg_row_state finish(int h, float k_decode) const
    {
        const qg_kernel_plan plan = folded_plan<S>(job);
        float all[QG_PARTIAL_SUMS];
#pragma unroll
        for (int i = 0; i < 4 * partials; i++)
            all[i] = !S::own_e4m3 ? __shfl_sync(~0u, sums[h][i % partials], i / partials, 4)
                     : i == 0     ? sums[h][0]
                                  : 0;
        return {qg_bias_of(&plan, maximum[h], slope_of(h, k_decode)), qg_merge_sums(plan.sum_order, all),
                S::own_int8 ? notes[row_in_block(h)].first_logit : 0};
    }
};

#endif
