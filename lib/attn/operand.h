/* Q, K and V on the CPU. Preparing one finds its means and scales; any run of tokens can then be encoded,
 * from any thread, so no quantized copy is ever stored. */
#ifndef QG_ATTN_OPERAND_H
#define QG_ATTN_OPERAND_H

#include "attn/device.h"
#include "attn/scaling.h"

/* Of the block formats. */
enum { QG_NARROWEST_BLOCK = 16, QG_WIDEST_BLOCK = 32 };

typedef struct {
    const qg_tensor *tensor;
    qg_role role;
    qg_operand_plan plan;
    qg_type input_type;
    qg_strides strides;
    size_t heads, tokens, dim, tile;
    size_t width; /* channels after any rotation's padding */
    size_t
        pitch; /* floats between tokens in every buffer here: the width, padded with zeros to whole blocks */
    float log2_scale;
    float rotation_weights[QG_MAX_HEAD_DIM];
    float *means; /* [batch * head][span of tokens][pitch], or NULL */
    size_t mean_span, mean_spans;
    qg_group_scale *scales; /* [batch * head][token, or channel], or NULL */
    size_t scales_of_head;
} qg_attention_operand;

/* All but its means and scales. */
qg_attention_operand qg_describe_operand(const qg_attention_problem *problem, const qg_attention_plan *plan,
                                         qg_role role, const qg_tensor *tensor);

/* Fills all three. Release them whether or not this succeeds. */
qg_status qg_prepare_operands(qg_context *context, const qg_attention_problem *problem,
                              const qg_attention_plan *plan, const qg_attention_tensors *tensors,
                              qg_attention_operand operands[QG_ROLES]);
void qg_release_operands(qg_attention_operand operands[QG_ROLES]);

/* Consecutive tokens of one head. */
typedef struct {
    size_t batch, head, first, count;
} qg_token_run;

/* The mean that smoothing takes from this token, or NULL. */
const float *qg_operand_mean(const qg_attention_operand *operand, size_t batch, size_t head, size_t token);

/* `index` is a token, or a channel if scales are by channel. */
qg_group_scale qg_operand_scale(const qg_attention_operand *operand, size_t batch, size_t head, size_t index);

/* The steps to a code, each on values[count][pitch]: rounding to the input type, smoothing, rotating. */
void qg_load_tokens(const qg_attention_operand *operand, qg_token_run run, float *values);
void qg_smooth_tokens(const qg_attention_operand *operand, qg_token_run run, float *values);
void qg_rotate_tokens(const qg_attention_operand *operand, size_t count, float *values);

/* All of those, then scaling and rounding. A block format's own scales go to `block_scales`: [count][pitch /
 * block] for Q and K, and [count / block][pitch] for V, whose run must start a block. With `expand`, the
 * codes are multiplied by them. */
void qg_encode_tokens(const qg_attention_operand *operand, qg_token_run run, bool expand, float *values,
                      float *block_scales);

/* Rounds values[depth][pitch] to a block format, with blocks along the depth, as V and P have them. */
void qg_encode_columns(qg_held held, bool is_weights, bool expand, size_t depth, size_t pitch, float *values,
                       float *block_scales);

/* Undoes the rotation and smoothing of one token's decoded values. */
void qg_restore_token(const qg_attention_operand *operand, size_t batch, size_t head, size_t token,
                      float *values);

QG_INLINE int32_t qg_finite_amax_bits(const float *values, size_t count)
{
    int32_t amax = 0;
#pragma omp simd reduction(max : amax)
    for (size_t i = 0; i < count; i++)
        amax = qg_max(amax, qg_finite_magnitude_bits(values[i]));
    return amax;
}

#endif
