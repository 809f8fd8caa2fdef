/* How two operands run on a chip. The CPU model, the GPU model and the tensor cores all follow one plan.
 *
 * K is cut into parts of `split` (split-K), a part into blocks wherever a QG_SCALES_PER_BLOCK scale changes,
 * and a block into chains of `promote`, counted from the block's start. A chain runs the adder from +0; the
 * very first starts from the initial accumulator, if there is one. Then, in float32 and in order:
 *
 * - a block is the sum of its chains, or the integer adder's one chain in float32, times integer_step;
 * - a part is qg_add_block() over its blocks, from +0, with 1 for an operand that has no scale per block;
 * - the total is the sum of the parts;
 * - y is qg_scale_total() with each operand's QG_SCALES_LAST scale, or 1, times its global_decode.
 *
 * The exact adder has one chain, in float64, and ends with qg_scale_exact_total(). */
#ifndef QG_REALQUANT_PLAN_H
#define QG_REALQUANT_PLAN_H

#include "core/context.h"
#include "realquant/chip.h"
#include "realquant/scaling.h"

/* What becomes of an operand's scales. */
typedef enum {
    QG_SCALES_NONE,
    QG_SCALES_LAST,           /* they do not change along K, and multiply the total */
    QG_SCALES_PER_BLOCK,      /* they multiply each block's result */
    QG_SCALES_IN_INSTRUCTION, /* the adder takes them */
    QG_SCALES_EXPANDED,       /* element * scale is rounded to the carrier before the adder: qg_expand() */
} qg_scale_use;

typedef struct {
    qg_scale_use scales;
    int32_t min_exponent; /* of the format that the instruction receives */
    float unit;           /* each element is multiplied by this, to make an integer format's steps whole */
} qg_feed;

typedef struct {
    size_t m, n, k;
    qg_chip chip;  /* never the zeroed default */
    bool designed; /* no hardware computes this: exact sums, or keys changed the adder or its promotion */
    qg_evidence evidence;
    qg_instruction instruction;
    qg_adder adder;
    qg_type
        carrier; /* for QG_INSTRUCTION_16_BIT: QG_BF16 or QG_FP16, into which other elements widen exactly */
    bool short_range; /* both operands are FP8, FP6 or FP4 with no scales in the instruction, and c starts at
                         0 */
    qg_feed x, w;
    size_t split, promote; /* lengths along K; SIZE_MAX where there is no such cut */
    float integer_step;    /* 1 / (x.unit * w.unit) */
    qg_block_order block_order;
    qg_total_order total_order;
} qg_plan;

/* Checks shapes and formats, and chooses the chip if `options` names none. Reads no codes or scales. */
QG_INTERNAL qg_status qg_plan_product(qg_context *context, const qg_quantized *x, const qg_quantized *w,
                                      const qg_real_options *options, qg_plan *plan);

/* Fills in the chip, the arithmetic and the model's evidence; the engine is the CPU model. */
void qg_describe_plan(const qg_plan *plan, const qg_format *x, const qg_format *w, qg_provenance *provenance);

QG_INLINE bool qg_plan_uses(const qg_plan *plan, qg_scale_use use)
{
    return plan->x.scales == use || plan->w.scales == use;
}

/* The first multiple of `period` after `start`, or `limit` if that comes sooner. */
QG_INLINE size_t qg_next_cut(size_t start, size_t period, size_t limit)
{
    return start + qg_min_size(period - start % period, limit - start);
}

/* The length along K of an operand's blocks, for qg_next_cut(). */
QG_INLINE size_t qg_block_period(const qg_feed *feed, const qg_quantized *operand)
{
    return feed->scales == QG_SCALES_PER_BLOCK ? operand->block_columns : SIZE_MAX;
}

#endif
