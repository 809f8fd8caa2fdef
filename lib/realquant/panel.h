/* The chip model on the CPU, a tile at a time: pack two operands into panels, then multiply them.
 * Products and attention both stand on this. Only creating a panel allocates, and nothing here starts
 * threads. */
#ifndef QG_REALQUANT_PANEL_H
#define QG_REALQUANT_PANEL_H

#include "core/context.h"
#include "realquant/adder.h"

/* In c[m][n] += left[m][:] . right[n][:]. The left side is the cheaper one to fill. */
typedef enum { QG_LEFT, QG_RIGHT } qg_side;

/* `rows` vectors of `depth` elements as the instruction receives them. */
typedef struct {
    /* Element k of a row is values[row * row_stride + k * depth_stride]: a value of the element format,
     * unscaled. The integer adder takes whole numbers from -128 to 255. */
    const float *values;
    size_t rows, depth, row_stride, depth_stride;
    int32_t min_exponent; /* of the element format's smallest normal value */
    /* The scales that the instruction itself applies, or NULL: scales[row * scale_stride + k / scale_block].
     * They are ue4m3 or e8m0 values, and scale_block is 16 or 32. The aligned adder takes only e8m0, for
     * each 32. */
    const float *scales;
    size_t scale_stride, scale_block;
    int32_t scale_min_exponent; /* -6 for ue4m3, -127 for e8m0 */
} qg_operand;

typedef struct qg_panel qg_panel;

/* Room for an operand of up to max_rows by max_depth. `short_range` promises unscaled FP8, FP6 or FP4 values
 * on both sides and no finite c above 2^100, which lets a narrow adder work in float32 lanes. Panels that are
 * multiplied together must have the same adder and short_range. */
qg_status qg_panel_create(qg_context *context, const qg_adder *adder, bool short_range, qg_side side,
                          size_t max_rows, size_t max_depth, qg_panel **panel);
void qg_panel_destroy(qg_panel *panel);

/* The same in the caller's memory, which starts on a cache line, and is not destroyed. The size is whole
 * lines. */
size_t qg_panel_bytes(qg_isa isa, const qg_adder *adder, bool short_range, qg_side side, size_t max_rows,
                      size_t max_depth);
qg_panel *qg_panel_place(void *memory, qg_isa isa, const qg_adder *adder, bool short_range, qg_side side);

/* Replaces the contents. Threads may share a filled panel. */
void qg_panel_fill(qg_panel *panel, const qg_operand *operand);

/* Runs the adder along the panels' depth, in increasing order, into c[left rows][right rows], whose rows are
 * c_stride apart. It starts from +0, or from c if `accumulate`. A short last step is padded with zeros.
 * The integer adder reads and writes c as int32_t, the exact adder as double, and the others as float. */
void qg_panel_multiply(const qg_panel *left, const qg_panel *right, bool accumulate, void *c,
                       size_t c_stride);

#endif
