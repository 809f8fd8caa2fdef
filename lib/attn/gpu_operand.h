/* Q, K and V on the GPU: the passes that smooth, rotate and quantize them, in the order of attn/operand.h. */
#ifndef QG_ATTN_GPU_OPERAND_H
#define QG_ATTN_GPU_OPERAND_H

#include "attn/device.h"
#include "attn/scaling.h"
#include "gpu/runtime.h"

/* Keys of zero weight that a kernel may read past the end of V's blocks: the widest tile. */
enum { QG_SPARE_KEYS = 256 };

/* What one channel of the output needs when V is rotated and key 0 is kept apart. */
typedef struct {
    float rotation_weight, first_value;
} qg_channel_restoring;

/* Heads are counted through all batches. Every pointer is to GPU memory. */
typedef struct {
    const void *source;
    qg_type source_type, input_type;
    qg_strides strides;
    bool aligned; /* each token of the source starts on 16 bytes */
    qg_role role;
    qg_operand_plan plan;
    qg_codec codec;
    uint32_t format_block;
    uint32_t batches, heads, tokens, dim, tile;
    uint32_t heads_of_kv_head;
    uint32_t width;                      /* channels after any rotation's padding */
    uint32_t pitch;                      /* channels in every array here: 64, 128 or 256 */
    uint64_t over_heads, over_all_heads; /* 2^64 - 1 over `heads`, and over that times `batches` */
    float log2_scale, code_bias;
    float rotation_weight; /* and a bit for each channel whose weight is negative: */
    uint8_t rotation_signs[QG_MAX_HEAD_DIM / 8];

    float *means; /* [head][span of tokens][pitch], or NULL */
    double *part_sums;
    uint32_t mean_span, mean_spans;
    qg_group_scale *scales; /* [head][token, or channel, or just one], or NULL */
    int32_t *amax;
    uint32_t scales_of_head;
    qg_channel_restoring *restoring; /* [head][pitch], or NULL */

    /* [head][rows][pitch] codes of the type `stored`, times their block scales if they have any; or NULL if
     * the source serves as it is. With QG_HELD_F32 they are scaled but not yet rounded. An 8-bit V is
     * [head][rows / 16][pitch][16 keys], in the order that a wgmma's registers give P. */
    void *codes;
    qg_held stored;
    uint32_t rows;     /* Q's sampled rows, K's tokens, or V's with any padding */
    uint32_t *sampled; /* the token of each of Q's rows, or NULL if all are computed */
} qg_gpu_operand;

/* Describes an operand and takes scratch memory for it. `stored` is a type that holds its codes exactly. */
QG_INTERNAL qg_status qg_gpu_operand_make(qg_context *context, const qg_attention_problem *problem,
                                          const qg_attention_plan *plan, qg_role role,
                                          const qg_tensor *tensor, qg_held stored, qg_gpu_operand *operand);

/* Queues the passes that fill its means, scales and codes. */
QG_INTERNAL qg_status qg_gpu_operand_encode(qg_context *context, const qg_gpu_operand *operand);

/* CUDA loads a kernel when it is first used. This does so for those passes, before they are timed. */
QG_INTERNAL qg_status qg_gpu_load_passes(qg_context *context);

enum { QG_MEAN_PART = 512 }; /* tokens that one block adds up */

/* The channels that every kernel here is compiled for. */
QG_INLINE uint32_t qg_padded_dim(size_t dim)
{
    return dim <= 64 ? 64 : dim <= 128 ? 128 : QG_MAX_HEAD_DIM;
}

QG_INLINE size_t qg_stored_bytes(qg_held stored)
{
    return stored == QG_HELD_F32 ? 4 : stored == QG_HELD_BF16 || stored == QG_HELD_FP16 ? 2 : 1;
}

QG_INLINE bool qg_is_in_key_blocks(const qg_gpu_operand *operand)
{
    return operand->role == QG_VALUES && qg_stored_bytes(operand->stored) == 1;
}

/* After encoding. A row past the last stands for the last. */
QG_INLINE uint32_t qg_token_of_row(const qg_gpu_operand *operand, uint32_t row)
{
    row = row < operand->rows ? row : operand->rows - 1;
    return operand->sampled ? operand->sampled[row] : row;
}

QG_INLINE size_t qg_source_offset(const qg_gpu_operand *operand, uint32_t head, uint32_t token)
{
    return qg_token_offset(operand->strides, head / operand->heads, head % operand->heads, token);
}

/* `index` is a token, or a channel if scales are by channel; past the last it stands for the last. */
QG_INLINE size_t qg_scale_index(const qg_gpu_operand *operand, uint32_t head, uint32_t index)
{
    uint32_t count = operand->scales_of_head;
    return (size_t)head * count + (index < count ? index : count - 1);
}

QG_INLINE float qg_decode_scale(const qg_gpu_operand *operand, uint32_t head, uint32_t index)
{
    return operand->scales ? operand->scales[qg_scale_index(operand, head, index)].decode : 1.0f;
}

QG_INLINE const float *qg_mean_of(const qg_gpu_operand *operand, uint32_t head, uint32_t token)
{
    size_t span = operand->mean_spans > 1 ? token / operand->mean_span : 0;
    return operand->means + ((size_t)head * operand->mean_spans + span) * operand->pitch;
}

#endif
