/* Small pieces that the attention kernels share: typed loads and stores, the hardware's conversions, and the
 * rotation's butterflies. */
#ifndef QG_ATTN_GPU_ELEMENT_CUH
#define QG_ATTN_GPU_ELEMENT_CUH

#include "attn/gpu_operand.h"
#include "gpu/pipeline.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

QG_DEVICE double load_value(const void *data, qg_type type, size_t index)
{
    return type == QG_BF16   ? (float)((const __nv_bfloat16 *)data)[index]
           : type == QG_FP16 ? (float)((const __half *)data)[index]
           : type == QG_F32  ? ((const float *)data)[index]
                             : ((const double *)data)[index];
}

/* Rounds once, to nearest even. */
QG_DEVICE void store_value(void *data, qg_type type, size_t index, double value)
{
    if (type == QG_BF16)
        ((__nv_bfloat16 *)data)[index] = (__nv_bfloat16)value;
    else if (type == QG_FP16)
        ((__half *)data)[index] = (__half)value;
    else if (type == QG_F32)
        ((float *)data)[index] = (float)value;
    else
        ((double *)data)[index] = value;
}

/* One value of the source as the recipe receives it, or 0 in the padding. */
QG_DEVICE float load_input(const qg_gpu_operand &operand, uint32_t head, uint32_t token, uint32_t channel)
{
    if (channel >= operand.dim)
        return 0;
    double value =
        load_value(operand.source, operand.source_type, qg_source_offset(&operand, head, token) + channel);
    return qg_round_to_type(operand.input_type, (float)value);
}

/* Nearest even; the first value goes lowest. Only fp16 can be asked to saturate. */
template <qg_held held, bool saturating = false> QG_DEVICE uint32_t pack(float a, float b)
{
    uint32_t word;
    if (held == QG_HELD_BF16)
        asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(a), "f"(b));
    else if (saturating)
        asm("cvt.rn.satfinite.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(a), "f"(b));
    else
        asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(a), "f"(b));
    return word;
}

/* The same, always saturating. An int8 can reach -128. Only Hopper's kernels take these types. */
template <qg_held held> QG_DEVICE uint32_t pack(float a, float b, float c, float d)
{
    uint32_t word = 0;
#if QG_HOPPER_CODE
#define PACK_FLOATS(type)                                                                                    \
    asm("{ .reg .b16 l, h; cvt.rn.satfinite." type "x2.f32 l, %2, %1; cvt.rn.satfinite." type                \
        "x2.f32 h, %4, %3; mov.b32 %0, {l, h}; }"                                                            \
        : "=r"(word)                                                                                         \
        : "f"(a), "f"(b), "f"(c), "f"(d))
#define PACK_INTEGERS(type)                                                                                  \
    asm("{ .reg .b32 h; cvt.pack.sat." type ".s32.b32 h, %4, %3, 0; cvt.pack.sat." type                      \
        ".s32.b32 %0, %2, %1, h; }"                                                                          \
        : "=r"(word)                                                                                         \
        : "r"(__float2int_rn(a)), "r"(__float2int_rn(b)), "r"(__float2int_rn(c)), "r"(__float2int_rn(d)))
    if (held == QG_HELD_E4M3)
        PACK_FLOATS("e4m3");
    else if (held == QG_HELD_E5M2)
        PACK_FLOATS("e5m2");
    else if (held == QG_HELD_INT8)
        PACK_INTEGERS("s8");
    else
        PACK_INTEGERS("u8");
#else
    __trap();
#endif
    return word;
}

/* value / divisor, given (2^64 - 1) / divisor. */
QG_DEVICE uint32_t quotient(uint32_t value, uint64_t over_divisor)
{
    return __umul64hi(value + 1, over_divisor);
}

template <class Value> QG_DEVICE Value from_lane_xor(Value value, int lanes)
{
    return __shfl_xor_sync(~0u, value, lanes);
}

/* One stage of the rotation, between values that are `span` apart in this thread. */
template <int count> QG_DEVICE void butterflies_within(float (&values)[count], int span)
{
#pragma unroll
    for (int i = 0; i < count; i++) {
        if (!(i & span)) {
            float low = values[i], high = values[i + span];
            values[i] = low + high;
            values[i + span] = low - high;
        }
    }
}

/* One stage between threads that are `lanes` apart. */
template <int count> QG_DEVICE void butterflies_across(float (&values)[count], int lanes)
{
    float sign = threadIdx.x & lanes ? -1.0f : 1.0f;
#pragma unroll
    for (int i = 0; i < count; i++)
        values[i] = fmaf(values[i], sign, from_lane_xor(values[i], lanes));
}

/* All the stages, when each run of 8 values is adjacent channels and the next thread has the next 8. */
template <int count> QG_DEVICE void butterflies(float (&values)[count], uint32_t width)
{
#pragma unroll
    for (int span = 1; span < 8; span *= 2)
        if (span < width)
            butterflies_within(values, span);
    for (int lanes = 1; 8 * lanes < width; lanes *= 2)
        butterflies_across(values, lanes);
}

QG_DEVICE float rotation_weight(const qg_gpu_operand &operand, uint32_t run_of_8, uint32_t place)
{
    return operand.rotation_signs[run_of_8] >> place & 1 ? -operand.rotation_weight : operand.rotation_weight;
}

#endif
