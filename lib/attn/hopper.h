/* Attention on Hopper's tensor cores: the kernels that exist, and choosing and launching one. */
#ifndef QG_ATTN_HOPPER_H
#define QG_ATTN_HOPPER_H

#include "attn/gpu_job.h"
#include "gpu/tensor_map.h"

/* The parts of a recipe's softmax that a kernel is compiled for. Offset, threshold, order of tiles and masks
 * are read at run time. The maximum is of logits if Q and K are integers or the style is one of our own. */
typedef enum {
    QG_STYLE_FA3,      /* four partial sums; LiteAttention too */
    QG_STYLE_FA4,      /* eight partial sums, and a cubic for some columns */
    QG_STYLE_SAGE2,    /* sums by 16 keys, the last tile decoded first, and a scale for each channel of V */
    QG_STYLE_OWN_INT8, /* quantgap-int8: uint8 P against each tile's maximum, rotated V, and key 0 apart */
    QG_STYLE_OWN_E4M3, /* quantgap-e4m3: likewise relative, with codes linear in the logits */
} qg_hopper_style;

QG_INLINE qg_sum_order qg_sum_order_of(qg_hopper_style style)
{
    return style == QG_STYLE_FA3     ? QG_SUM_PAIRS
           : style == QG_STYLE_FA4   ? QG_SUM_COLUMNS
           : style == QG_STYLE_SAGE2 ? QG_SUM_QUADS
                                     : QG_SUM_PRODUCT;
}

typedef struct {
    qg_hopper_style style;
    qg_held qk, p; /* as the instructions take them; V is like P */
    bool promoted;
    uint32_t dim, keys; /* it also runs a narrower tile, by masking */
    uint32_t rows, threads, shared_bytes;
    bool pairs; /* it can run in clusters of two */
    const void *function;
} qg_hopper_kernel;

/* Each file of kernels lists its own from index 0, and gives NULL after the last. */
QG_INTERNAL const qg_hopper_kernel *qg_hopper_16_bit_kernel(size_t index);
QG_INTERNAL const qg_hopper_kernel *qg_hopper_fp8_kernel(size_t index);
QG_INTERNAL const qg_hopper_kernel *qg_hopper_fa4_kernel(size_t index);
QG_INTERNAL const qg_hopper_kernel *qg_hopper_int8_kernel(size_t index);

/* All of those, likewise. */
const qg_hopper_kernel *qg_hopper_kernel_at(size_t index);

enum { QG_WARP_ROWS = 16 };

/* A kernel's one parameter. A task is `rows` queries of one head. */
typedef struct {
    qg_tensor_map maps[QG_ROLES]; /* over [batch][head][token][bytes]; an 8-bit V has none */
    qg_tensor_map output_map;
    qg_attention_job job;
    uint32_t tasks, tasks_of_head;
    /* The tasks of a section of heads are dealt out together, longest first. The last section may be larger.
     */
    uint32_t section_heads, last_section;
    uint32_t *tasks_taken; /* beyond each block's first; pairs have no counter */
    /* 2 if blocks work in pairs, on adjacent tasks. Each then loads half of every tile, for both. */
    uint32_t cluster;
} qg_hopper_launch;

/* The kernel that has this plan's bits on this GPU, or NULL. */
const qg_hopper_kernel *qg_hopper_find_kernel(const qg_gpu_info *gpu, const qg_attention_problem *problem,
                                              const qg_attention_plan *plan);

/* Whether a kernel can write this output itself, or must leave `totals`. */
bool qg_hopper_writes_output(const qg_attention_job *job);

/* Everything that can be done before the operands are encoded. */
qg_status qg_hopper_prepare(qg_context *context, const qg_hopper_kernel *kernel, const qg_attention_job *job,
                            qg_hopper_launch *launch);

qg_status qg_hopper_start(qg_context *context, const qg_hopper_kernel *kernel, qg_hopper_launch *launch);

#endif
