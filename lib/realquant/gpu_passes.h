/* The memory-bound passes before and after a product on the GPU. All pointers are to GPU memory. */
#ifndef QG_REALQUANT_GPU_PASSES_H
#define QG_REALQUANT_GPU_PASSES_H

#include "realquant/gpu_product.h"

enum { QG_LIBRARY_BLOCK = 128 }; /* the one length of FP8 block that cuBLASLt scales on Hopper */

/* An operand as the plan's instruction takes it, in rows that are a multiple of 16 bytes, padded with zeros.
 */
typedef struct {
    const qg_feed *feed;
    const qg_quantized *operand;
    bool as_stored; /* the codes are only padded, and not converted to the instruction's type */
    size_t rows, row_bytes;
    void *codes;
    size_t short_block; /* if not 0, each run of this many stored bytes is padded to QG_LIBRARY_BLOCK */
} qg_staged_codes;

/* Whether the operand's codes are already those of the instruction. */
QG_INTERNAL bool qg_codes_are_native(const qg_plan *plan, const qg_feed *feed, const qg_quantized *operand);

/* Sets the `codes` of each: to the operand's own if they will do, or else to a copy in scratch memory. */
QG_INTERNAL qg_status qg_provide_codes(qg_context *context, const qg_plan *plan, qg_staged_codes *x,
                                       qg_staged_codes *w);

/* Tiles hold one-byte codes as QG_LAYOUT_128X4 does, and the other orders floats. */
typedef enum { QG_BY_ROWS, QG_BY_COLUMNS, QG_BY_TILES } qg_table_order;

/* A table of the scales that the plan uses in one way; QG_SCALES_LAST includes the global scale. Entry
 * (i, j) is the scale over row i * row_step and column j * depth_step, or 0 outside the operand. */
typedef struct {
    qg_scale_use use;
    size_t rows, columns, row_step, depth_step;
    qg_table_order order;
    void *entries; /* NULL leaves this table out */
} qg_scale_table;

QG_INTERNAL qg_status qg_stage_scales(qg_context *context, const qg_gpu_job *job, const qg_scale_table *x,
                                      const qg_scale_table *w);

typedef enum { QG_FLOAT_TOTALS, QG_INTEGER_TOTALS, QG_EXACT_TOTALS } qg_total_kind;

/* Totals that still lack their last scales. Rows start on multiples of 16 bytes, and hold a multiple of 4. */
typedef struct {
    qg_total_kind kind;
    const void *data;
    size_t stride;
} qg_totals;

/* Scales the totals, and rounds them into y. */
QG_INTERNAL qg_status qg_finish_totals(qg_context *context, const qg_gpu_job *job, const qg_totals *totals);

#endif
