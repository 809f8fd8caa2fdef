#include "realquant/feeder.h"

#include "quant/rows.h"
#include "realquant/step.h"

/* Keeps the rows of a slab from falling into the same cache sets. */
enum { ROW_PADDING = 16 };

static size_t slab_floats(const qg_feeder *feeder)
{
    return feeder->max_rows * (feeder->max_depth + ROW_PADDING);
}

static size_t panel_bytes(const qg_feeder *feeder)
{
    return qg_panel_bytes(feeder->isa, &feeder->plan->adder, feeder->plan->short_range, feeder->side,
                          feeder->max_rows, feeder->max_depth);
}

size_t qg_feeder_bytes(const qg_feeder *feeder)
{
    size_t floats = 2 * slab_floats(feeder) + feeder->max_depth + feeder->max_rows;
    return panel_bytes(feeder) + qg_round_up(floats * sizeof(float), 64);
}

void qg_feeder_place(qg_feeder *feeder, void *memory)
{
    feeder->panel =
        qg_panel_place(memory, feeder->isa, &feeder->plan->adder, feeder->plan->short_range, feeder->side);
    feeder->values = (float *)memory + panel_bytes(feeder) / sizeof(float);
    feeder->scales = feeder->values + slab_floats(feeder);
    feeder->stored_scales = feeder->scales + slab_floats(feeder);
    feeder->row_scales = feeder->stored_scales + feeder->max_depth;
}

/* Writes one scale for each `span` of columns [k, k + depth). The span divides k and the operand's blocks. */
QG_INLINE void spread_scales(const qg_feeder *feeder, size_t row, size_t k, size_t depth, size_t span,
                             float *scales)
{
    size_t block = feeder->operand->block_columns, first = k / block,
           blocks = (k + depth - 1) / block + 1 - first;
    if (block == span) {
        qg_load_scales(feeder->operand, row, first, blocks, scales);
        return;
    }
    qg_load_scales(feeder->operand, row, first, blocks, feeder->stored_scales);
    for (size_t i = 0, begin = 0; i < blocks; i++) {
        size_t end = qg_divide_up(qg_min_size((first + i + 1) * block - k, depth), span);
        float scale = feeder->stored_scales[i];
        if (end - begin == QG_GROUP) /* NVFP4's blocks, which as a constant length take one store */
            for (size_t j = 0; j < QG_GROUP; j++)
                scales[begin + j] = scale;
        else
            for (size_t j = begin; j < end; j++)
                scales[j] = scale;
        begin = end;
    }
}

QG_CLONES static void expand_row(const qg_feeder *feeder, size_t row, size_t k, size_t depth,
                                 float *restrict values)
{
    spread_scales(feeder, row, k, depth, 1, feeder->scales);
    const float *scales = feeder->scales;
    if (feeder->plan->carrier == QG_FP16)
        for (size_t i = 0; i < depth; i++)
            values[i] = qg_expand(QG_FP16, values[i], scales[i]);
    else
        for (size_t i = 0; i < depth; i++)
            values[i] = qg_expand(QG_BF16, values[i], scales[i]);
}

QG_CLONES static void multiply_row(float *values, size_t depth, float factor)
{
    for (size_t i = 0; i < depth; i++)
        values[i] *= factor;
}

static size_t instruction_scale_block(const qg_feeder *feeder)
{
    if (feeder->plan->adder.kind == QG_ADDER_EXACT)
        return 1;
    return feeder->operand->format.scale_type == QG_SCALE_UE4M3 ? QG_GROUP : 2 * QG_GROUP;
}

void qg_feeder_fill(qg_feeder *feeder, size_t k, size_t depth)
{
    const qg_feed *feed = feeder->feed;
    qg_operand slab = {.values = feeder->values,
                       .rows = feeder->rows,
                       .depth = depth,
                       .row_stride = qg_round_up(depth, ROW_PADDING) | ROW_PADDING,
                       .depth_stride = 1,
                       .min_exponent = feed->min_exponent};
    if (feed->scales == QG_SCALES_IN_INSTRUCTION) {
        slab.scales = feeder->scales;
        slab.scale_block = instruction_scale_block(feeder);
        slab.scale_stride = qg_divide_up(depth, slab.scale_block);
        slab.scale_min_exponent = feeder->operand->format.scale_type == QG_SCALE_UE4M3 ? -6 : -127;
    }
    for (size_t i = 0; i < feeder->rows; i++) {
        size_t row = feeder->first_row + i;
        float *values = feeder->values + i * slab.row_stride;
        qg_load_elements(feeder->operand, row, k, depth, values);
        if (feed->unit != 1)
            multiply_row(values, depth, feed->unit);
        if (feed->scales == QG_SCALES_EXPANDED)
            expand_row(feeder, row, k, depth, values);
        if (slab.scales)
            spread_scales(feeder, row, k, depth, slab.scale_block, feeder->scales + i * slab.scale_stride);
    }
    qg_panel_fill(feeder->panel, &slab);
}

void qg_feeder_find_scales(qg_feeder *feeder, qg_scale_use use, size_t k)
{
    const qg_quantized *operand = feeder->operand;
    size_t column = k / operand->block_columns;
    for (size_t i = 0; i < feeder->rows; i++) {
        float scale = 1;
        if (feeder->feed->scales == use)
            qg_load_scales(operand, feeder->first_row + i, column, 1, &scale);
        feeder->row_scales[i] = use == QG_SCALES_LAST ? scale * operand->global_decode : scale;
    }
}
