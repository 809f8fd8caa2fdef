/* How the passes over Q, K and V read them. A thread holds 8 adjacent channels of four tokens: 2 t, 2 t + 1,
 * 2 t + 8 and 2 t + 9 in a run of 16. These are the keys whose weights share a register in the attention
 * kernels. */
#ifndef QG_ATTN_GPU_TOKENS_CUH
#define QG_ATTN_GPU_TOKENS_CUH

#include "attn/gpu_element.cuh"

enum { THREADS = 256, CHANNELS = 8, TOKENS = 4, VALUES = TOKENS * CHANNELS, BLOCK_VALUES = THREADS * VALUES };

struct Place {
    uint32_t head, chunk; /* which of the head's blocks this is */
    uint32_t lane, slot;  /* the lane picks the channels, and the slot the tokens */
    size_t offset;        /* in the source, of those channels of token 0 */

    __device__ explicit Place(const qg_gpu_operand &operand)
    {
        uint32_t lanes = operand.pitch / CHANNELS;
        chunk = quotient(blockIdx.x, operand.over_all_heads);
        head = blockIdx.x - chunk * operand.batches * operand.heads;
        lane = threadIdx.x & (lanes - 1), slot = threadIdx.x >> (__ffs(lanes) - 1);
        uint32_t batch = quotient(head, operand.over_heads);
        offset = qg_token_offset(operand.strides, batch, head - batch * operand.heads, 0) + lane * CHANNELS;
    }

    /* What is done once for a token is done by the lanes that have its number, modulo 4. */
    __device__ uint32_t own_token(const uint32_t (&tokens)[TOKENS]) const
    {
        return lane & 2 ? (lane & 1 ? tokens[3] : tokens[2]) : lane & 1 ? tokens[1] : tokens[0];
    }

    __device__ void list_tokens(uint32_t first, uint32_t (&tokens)[TOKENS]) const
    {
#pragma unroll
        for (int i = 0; i < TOKENS; i++)
            tokens[i] = first + slot / 4 * 16 + slot % 4 * 2 + i / 2 * 8 + i % 2;
    }
};

QG_INLINE uint32_t tokens_of_block(const qg_gpu_operand &operand)
{
    return operand.pitch == 64    ? BLOCK_VALUES / 64
           : operand.pitch == 128 ? BLOCK_VALUES / 128
                                  : BLOCK_VALUES / 256;
}

template <class Function> QG_DEVICE void for_each_value(float (&x)[VALUES], Function function)
{
#pragma unroll
    for (int i = 0; i < VALUES; i++)
        x[i] = function(x[i], i / CHANNELS, i % CHANNELS);
}

QG_DEVICE void round_to_type(qg_type type, float (&x)[VALUES])
{
    if (type == QG_BF16)
        for_each_value(x, [](float value, int, int) { return qg_float(pack<QG_HELD_BF16>(0, value)); });
    else if (type == QG_FP16)
        for_each_value(x, [](float value, int, int) { return (float)(__half)value; });
}

template <class Element>
QG_DEVICE void load_elements(const qg_gpu_operand &operand, size_t offset, uint32_t channel,
                             const uint32_t (&tokens)[TOKENS], uint32_t end, float (&x)[VALUES])
{
    const Element *source = (const Element *)operand.source + offset;
    for_each_value(x, [&](float, int i, int c) {
        return tokens[i] < end && channel + c < operand.dim
                   ? (float)source[tokens[i] * operand.strides.token + c]
                   : 0;
    });
}

/* Rounded to the input type. Tokens from `end` on, and the padding, are zeros. */
QG_DEVICE void load(const qg_gpu_operand &operand, const Place &place, const uint32_t (&tokens)[TOKENS],
                    uint32_t end, float (&x)[VALUES])
{
    uint32_t channel = place.lane * CHANNELS;
    size_t offset = place.offset;
    if (operand.source_type == QG_BF16 && operand.aligned) {
        uint4 words[TOKENS] = {};
#pragma unroll
        for (int i = 0; i < TOKENS; i++)
            if (tokens[i] < end && channel < operand.dim)
                words[i] = __ldg((const uint4 *)((const uint16_t *)operand.source + offset +
                                                 tokens[i] * operand.strides.token));
        for_each_value(x, [&](float, int i, int c) {
            uint32_t word = (&words[i].x)[c / 2];
            return qg_float(c % 2 ? word & 0xFFFF0000 : word << 16);
        });
    } else if (operand.source_type == QG_BF16) {
        load_elements<__nv_bfloat16>(operand, offset, channel, tokens, end, x);
    } else if (operand.source_type == QG_FP16) {
        load_elements<__half>(operand, offset, channel, tokens, end, x);
    } else if (operand.source_type == QG_F32) {
        load_elements<float>(operand, offset, channel, tokens, end, x);
    } else {
        load_elements<double>(operand, offset, channel, tokens, end, x);
    }
    if (operand.input_type != operand.source_type)
        round_to_type(operand.input_type, x);
}

QG_DEVICE void smooth(const qg_gpu_operand &operand, const Place &place, const uint32_t (&tokens)[TOKENS],
                      float (&x)[VALUES])
{
    auto subtract = [&](uint32_t token, int first, int end) {
        const float4 *mean = (const float4 *)qg_mean_of(&operand, place.head, token) + 2 * place.lane;
        const float4 halves[2] = {__ldg(mean), __ldg(mean + 1)};
#pragma unroll
        for (int i = first * CHANNELS; i < end * CHANNELS; i++)
            x[i] -= (&halves[i % CHANNELS / 4].x)[i % 4];
    };
    if (operand.mean_spans == 1) {
        subtract(0, 0, TOKENS);
    } else {
#pragma unroll
        for (int i = 0; i < TOKENS; i++)
            subtract(min(tokens[i], operand.tokens - 1), i, i + 1);
    }
    if (operand.plan.smoothing == QG_SMOOTH_INPUT)
        round_to_type(operand.input_type, x);
    if (tokens[TOKENS - 1] >= operand.tokens)
        for_each_value(x, [&](float value, int i, int) { return tokens[i] < operand.tokens ? value : 0; });
}

QG_DEVICE void load_smoothed_and_rotated(const qg_gpu_operand &operand, const Place &place,
                                         const uint32_t (&tokens)[TOKENS], float (&x)[VALUES])
{
    load(operand, place, tokens, operand.tokens, x);
    if (operand.means)
        smooth(operand, place, tokens, x);
    if (operand.plan.rotated) {
        for_each_value(
            x, [&](float value, int, int c) { return value * rotation_weight(operand, place.lane, c); });
        butterflies(x, operand.width);
    }
}

/* The largest finite magnitude of each of the thread's tokens, or of each of its channels. */
template <int count> QG_DEVICE void find_magnitudes(const float (&x)[VALUES], float (&amax)[count])
{
    auto gather = [&](auto magnitude) {
        float largest = 0;
#pragma unroll
        for (int group = 0; group < count; group++) {
            amax[group] = 0;
#pragma unroll
            for (int i = 0; i < VALUES / count; i++)
                amax[group] = fmaxf(
                    amax[group], magnitude(x[count == TOKENS ? group * CHANNELS + i : i * CHANNELS + group]));
            largest = fmaxf(largest, amax[group]);
        }
        return largest;
    };
    if (gather([](float value) { return fabsf(value); }) == INFINITY)
        gather([](float value) { return qg_float(qg_finite_magnitude_bits(value)); });
}

/* Of Place::own_token(), over all its channels. The first two exchanges each halve the tokens that a lane
 * keeps. */
QG_DEVICE float own_token_amax(const qg_gpu_operand &operand, const float (&x)[VALUES])
{
    float amax[TOKENS];
    find_magnitudes(x, amax);
    auto keep_one = [](float first, float second, int bit) {
        bool upper = threadIdx.x & bit;
        return fmaxf(upper ? second : first, from_lane_xor(upper ? first : second, bit));
    };
    float own = keep_one(keep_one(amax[0], amax[1], 1), keep_one(amax[2], amax[3], 1), 2);
    for (uint32_t lanes = 4; lanes < operand.pitch / CHANNELS; lanes *= 2)
        own = fmaxf(own, from_lane_xor(own, lanes));
    return own;
}

#endif
