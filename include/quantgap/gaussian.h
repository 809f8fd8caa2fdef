/* Quantizers on Gaussian data: the best grids, found analytically, and the experiments of the Quartet papers.
 */
#ifndef QUANTGAP_GAUSSIAN_H
#define QUANTGAP_GAUSSIAN_H

#include "quantgap/quant.h"

/* The expected squared error of rounding N(0, 1) to the nearest of +-scale * points[i]. There is at least one
 * point; they ascend from 0 or more, and the last is positive, as is `scale`. */
QG_API double qg_gaussian_grid_mse(const double *points, size_t count, double scale);

/* The scale at which that is smallest, among those that put the last point between 1/2 and 16. */
QG_API double qg_best_gaussian_scale(const double *points, size_t count);

/* Means over the rows of a matrix, each row measured against its own norm. */
typedef struct {
    double relative_mse; /* |q - x|^2 / |x|^2 */
    double misalignment; /* 1 - <q, x> / <x, x> */
} qg_row_error;

/* Of a format on a host tensor with at least one row. */
QG_API qg_status qg_measure_rows(qg_context *context, const qg_tensor *input, const qg_format *format,
                                 qg_row_error *error);

/* E2M1 quantizers that choose their scales in ways that no format does. */
typedef enum {
    /* Quartet: a power of two for each 32 values. */
    QG_QUARTET_ABSMAX,            /* 2^(floor(log2 amax) - 2) / 0.75 */
    QG_QUARTET_ABSMAX_STOCHASTIC, /* the same, with stochastic rounding */
    QG_QUARTET_QUEST,             /* the best scale for the block's standard deviation, rounded down */
    QG_QUARTET_QUEST_NEAREST,     /* the same, with its logarithm rounded to nearest */
    /* Quartet II: NVFP4 scales that put a block's amax at 6 * 16/17, so that rounding the scale never clips.
     */
    QG_QUARTET_STOCHASTIC,
    QG_QUARTET_STOCHASTIC_4OVER6, /* the better of that and a scale 1.5 times as large */
    QG_QUARTET_NEAREST,           /* with amax 1 / 0.93 times further out */
    QG_QUARTET_MS_EDEN,           /* the same, then scales rounded stochastically to undo each 128's bias */
} qg_quartet_method;

/* On `rows` rows of 128 Gaussians, whose standard deviations rise geometrically from 1 to 2^octaves. The
 * papers rotate such rows first, which leaves their distribution as it is. */
QG_API qg_status qg_measure_quartet(qg_context *context, qg_quartet_method method, size_t rows,
                                    double octaves, uint64_t seed, qg_row_error *error);

/* The product of two Gaussian matrices of size x size, a multiple of 128, averaged over draws that each
 * rotate and quantize both afresh. relative_mse[i] is the error after 4^i draws: without bias it falls as
 * 4^-i. */
QG_API qg_status qg_measure_averaged_product(qg_context *context, qg_quartet_method method, size_t size,
                                             uint64_t seed, double *relative_mse, size_t count);

#endif
