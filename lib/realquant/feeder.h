/* Bringing slabs of a quantized operand to the adder, as the plan's feed says. One for each side and thread.
 */
#ifndef QG_REALQUANT_FEEDER_H
#define QG_REALQUANT_FEEDER_H

#include "realquant/panel.h"
#include "realquant/plan.h"

typedef struct {
    const qg_plan *plan;
    const qg_feed *feed;
    const qg_quantized *operand;
    size_t first_row, rows; /* set by the caller for each tile */
    qg_panel *panel;
    float *values, *scales, *stored_scales;
    float *row_scales; /* [rows], from qg_feeder_find_scales() */
} qg_feeder;

/* Free it even if this fails. */
qg_status qg_feeder_create(qg_context *context, const qg_plan *plan, const qg_feed *feed,
                           const qg_quantized *operand, qg_side side, size_t max_rows, size_t max_depth,
                           qg_feeder *feeder);
void qg_feeder_free(qg_feeder *feeder);

/* Fills the panel with columns [k, k + depth) of the tile's rows. */
void qg_feeder_fill(qg_feeder *feeder, size_t k, size_t depth);

/* Sets row_scales to each row's scale at column k if the plan uses scales this way, and otherwise to 1.
 * QG_SCALES_LAST takes in the global scale. */
void qg_feeder_find_scales(qg_feeder *feeder, qg_scale_use use, size_t k);

#endif
