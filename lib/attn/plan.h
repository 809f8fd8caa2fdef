/* A recipe as data, resolved for one problem. The CPU loop and the GPU kernels both read this;
 * attn/scaling.h and attn/softmax.h hold the arithmetic that the fields select. */
#ifndef QG_ATTN_PLAN_H
#define QG_ATTN_PLAN_H

#include "attn/problem.h"
#include "realquant/adder.h"

typedef enum { QG_QUERIES, QG_KEYS, QG_VALUES, QG_ROLES } qg_role;

/* What an operand of either product is held in. */
typedef enum {
    QG_HELD_F32, /* as given: not even rounded to the kernel's input type */
    QG_HELD_BF16,
    QG_HELD_FP16,
    QG_HELD_E4M3,
    QG_HELD_E5M2,
    QG_HELD_INT8,  /* -127 to 127 */
    QG_HELD_INT4,  /* -7 to 7 */
    QG_HELD_UINT8, /* P only */
    QG_HELD_NVFP4, /* e2m1 with a ue4m3 scale for each 16 along the product's depth, and no global scale */
    QG_HELD_MXFP8, /* e4m3 with an e8m0 scale for each 32 along the depth */
    QG_HELD_MXFP4,
    QG_HELD_COUNT,
} qg_held;

/* Which values share a float32 scale. */
typedef enum {
    QG_SHARE_NONE,    /* a plain cast, or the format's own block scales */
    QG_SHARE_HEAD,    /* a (batch, KV head); for Q, that takes in all its query heads */
    QG_SHARE_TILE,    /* the tokens of one kernel tile */
    QG_SHARE_TOKEN,   /* Q and K only */
    QG_SHARE_THREAD,  /* Q and K only: the tokens whose scores one thread of a wgmma holds */
    QG_SHARE_CHANNEL, /* V only: one channel over all tokens */
} qg_share;

/* Whose order of operations turns an amax into a scale, and a value into a code. */
typedef enum {
    QG_RULE_DIVIDE,      /* x / (amax * (1 / max)) */
    QG_RULE_DIVIDE_BF16, /* the same with the scale and the quotient rounded to bf16 */
    QG_RULE_MULTIPLY,    /* x * (max / amax) */
    QG_RULE_LITE_Q,      /* the softmax scale goes into the stored scale */
    QG_RULE_LITE_K,
    QG_RULE_SAGE1_Q, /* the softmax scale goes into the values */
    QG_RULE_SAGE1,
    QG_RULE_SAGE2,
    QG_RULE_SAGE2_V,
    QG_RULE_FLASHINFER, /* NVFP4 blocks with the hardware's reciprocal; other rules divide exactly there */
} qg_encode_rule;

typedef enum {
    QG_SMOOTH_NONE,
    QG_SMOOTH_F32,   /* subtract each channel's mean over the tokens (for Q, over each query tile) */
    QG_SMOOTH_INPUT, /* the same, with the mean and the difference rounded to the input type */
} qg_smoothing;

/* An operand is rounded to the input type, smoothed, rotated, scaled and rounded, in that order. */
typedef struct {
    qg_held held;
    qg_share share;
    qg_encode_rule rule;
    qg_smoothing smoothing;
    bool rotated; /* Q and K together, or V: a random Hadamard matrix over the channels */
} qg_operand_plan;

typedef enum {
    QG_MAX_OF_SCORES, /* FlashAttention: the running maximum is of raw scores, so K has at most one scale */
    QG_MAX_OF_LOGITS, /* it is of scaled scores less the offset, so each key may have its own */
} qg_max_domain;

typedef enum {
    QG_SUM_PAIRS,   /* FA3: four partial sums, by column % 8 / 2 */
    QG_SUM_COLUMNS, /* FA4: eight, by column % 8 */
    QG_SUM_QUADS,   /* Sage2: as FA3, but each partial first adds its four values of 16 columns */
    QG_SUM_PRODUCT, /* one sum, of each tile's rounded P times a column of ones on the tensor core */
} qg_sum_order;

typedef enum {
    QG_PV_CHAINED,  /* O is rescaled, and is the tensor core's accumulator */
    QG_PV_PROMOTED, /* each tile's product starts from zero, and is added to O in float32 */
    QG_PV_FP16,     /* the same, with an fp16 accumulator inside the tile */
} qg_pv_accumulation;

typedef enum { QG_CUBIC_NEVER, QG_CUBIC_ALWAYS, QG_CUBIC_UNMASKED } qg_cubic_use;

/* What a recipe's row gives and its keys change. */
typedef struct {
    qg_type input_type;
    qg_operand_plan q, k, v;
    qg_held p;
    qg_type score_type;             /* see qg_stored_score() */
    size_t tile_queries, tile_keys; /* tiles are aligned to token 0; tile_keys is a multiple of 16 */
    bool first_to_last;
    qg_max_domain max_domain;
    float offset;          /* the largest P is 2^offset */
    float threshold;       /* the running maximum moves only when it grows by more than this, in log2 units */
    bool tile_relative;    /* P is taken against its own tile's row maximum, not the running one */
    bool scales_last_tile; /* Sage2: the last tile of a query tile is dequantized before the softmax scale */
    qg_cubic_use cubic;    /* FA4: the tiles in which some columns take exp2 from a cubic */
    bool linear_exp2;      /* P is e4m3, and its code is the logit itself: qg_linear_weight() */
    qg_sum_order sum_order;
    bool sums_rounded; /* the row sum is of P after rounding */
    qg_pv_accumulation accumulation;
    float value_bias;     /* added to V's codes, to make them unsigned, and taken off the normalized output */
    bool first_key_apart; /* key 0, often a sink, is left out of the tiles and merged last, with V unquantized
                           */
} qg_kernel_plan;

/* How one of the two products reaches the chip. */
typedef struct {
    qg_instruction instruction;
    qg_adder adder;
    /* The operands go to the 16-bit instruction, or to exact sums, times their block scales if they have any.
     */
    bool expanded;
    int32_t left_min_exponent, right_min_exponent; /* of Q and K, or P and V, as the instruction gets them */
} qg_product_plan;

typedef struct {
    qg_kernel_plan kernel;
    qg_product_plan scores, values; /* Q K^T and P V */
    float log2_scale;               /* float32 of the softmax scale times log2(e) */
    /* With a rotation, the power of two that the head dimension is padded to with zeros; otherwise dim. */
    size_t score_depth, value_width;
    uint32_t cubic_columns[4]; /* bit j: column j % 128 of a tile takes the cubic */
    uint64_t seed;
    qg_provenance provenance; /* as the CPU model would report it */
} qg_attention_plan;

QG_INTERNAL qg_status qg_attention_plan_make(qg_context *context, const qg_recipe *recipe,
                                             const qg_attention_problem *problem, qg_attention_plan *plan);

/* The same for a kernel of the caller's own; the provenance has only the chip and its adders' evidence. */
qg_status qg_attention_plan_for(qg_context *context, const qg_kernel_plan *kernel, const qg_chip *chip,
                                uint64_t seed, const qg_attention_problem *problem, qg_attention_plan *plan);

#endif
