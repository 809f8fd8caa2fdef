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
    qg_isa isa;
    qg_side side;
    size_t max_rows, max_depth;

    size_t first_row, rows; /* of the current tile */
    qg_panel *panel;
    float *values, *scales, *stored_scales;
    float *row_scales; /* [rows], from qg_feeder_find_scales() */
} qg_feeder;

/* For a feeder whose first fields are set: the whole cache lines that it needs, and giving them to it. */
size_t qg_feeder_bytes(const qg_feeder *feeder);
void qg_feeder_place(qg_feeder *feeder, void *memory);

/* Fills the panel with columns [k, k + depth) of the tile's rows. */
void qg_feeder_fill(qg_feeder *feeder, size_t k, size_t depth);

/* Sets row_scales to each row's scale at column k if the plan uses scales this way, and otherwise to 1.
 * QG_SCALES_LAST takes in the global scale. */
void qg_feeder_find_scales(qg_feeder *feeder, qg_scale_use use, size_t k);

#endif
