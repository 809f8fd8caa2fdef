/* The order in which scales meet the adder's results, as cuBLASLt has it on an H100. For C and CUDA. */
#ifndef QG_REALQUANT_SCALING_H
#define QG_REALQUANT_SCALING_H

#include "core/half.h"
#include "quantgap/quant.h"

#include <math.h>

typedef enum {
    QG_BLOCK_SCALES_JOINED,  /* either operand's blocks span several rows, as 128x128 do */
    QG_BLOCK_SCALES_X_THEN_W /* both have a scale for each row, as 1x128 do */
} qg_block_order;

typedef enum {
    QG_TOTAL_SCALES_JOINED,  /* one scale for each tensor */
    QG_TOTAL_SCALES_W_THEN_X /* either operand's scale changes from row to row */
} qg_total_order;

QG_INLINE qg_block_order qg_choose_block_order(const qg_format *x, const qg_format *w)
{
    return x->block_rows == 1 && w->block_rows == 1 ? QG_BLOCK_SCALES_X_THEN_W : QG_BLOCK_SCALES_JOINED;
}

QG_INLINE float qg_add_block(qg_block_order order, float part, float block, float x_scale, float w_scale)
{
    return order == QG_BLOCK_SCALES_JOINED ? fmaf(block, x_scale * w_scale, part)
                                           : fmaf(block * x_scale, w_scale, part);
}

QG_INLINE float qg_scale_total(qg_total_order order, float total, float x_scale, float w_scale)
{
    return order == QG_TOTAL_SCALES_JOINED ? fmaf(total, x_scale * w_scale, 0.0f) : total * w_scale * x_scale;
}

QG_INLINE float qg_scale_exact_total(double total, float x_scale, float w_scale)
{
    return (float)(total * ((double)x_scale * w_scale));
}

/* An element times its block's scale, as a kernel that unpacks to 16 bits gives it to the instruction. */
QG_INLINE float qg_expand(qg_type carrier, float element, float scale)
{
    float value = element * scale;
    return carrier == QG_FP16 ? qg_from_fp16(qg_to_fp16(value)) : qg_from_bf16(qg_to_bf16(value));
}

#endif
