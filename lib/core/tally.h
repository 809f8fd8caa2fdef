/* The sums behind qg_metrics, for C and CUDA alike.
 *
 * Every device adds in one order. The pairs are cut into chunks. Pair i of a chunk goes to lane i mod 32, and
 * a lane adds its pairs in index order. All lanes, chunk after chunk, are then the leaves of one binary tree
 * that merges neighbours. An empty tally changes nothing, so the tree may be padded and cut at any power of
 * two. */
#ifndef QG_CORE_TALLY_H
#define QG_CORE_TALLY_H

#include "core/bits.h"

#include <math.h>

enum { QG_TALLY_LANES = 32, QG_TALLY_CHUNK = 8192 };

typedef struct {
    double error, absolute, relative;                           /* sums */
    double error_squared, value_squared, baseline_squared, dot; /* sums of products */
    double max_absolute, max_relative;
    int64_t different, left_out;
} qg_tally;

/* 1 if all three are finite, else 0. */
QG_INLINE int64_t qg_measurable(double value, double baseline, double reference)
{
    return fabs(value - baseline) + fabs(reference) < (double)INFINITY;
}

/* Unlike fmax, one instruction. */
QG_INLINE double qg_larger(double a, double b)
{
    return a > b ? a : b;
}

/* Takes a measurable pair. Zeros change nothing. */
QG_INLINE qg_tally qg_tally_add(qg_tally tally, double value, double baseline, double reference)
{
    double error = value - baseline, absolute = fabs(error);
    /* A GPU's division takes a slow path for a zero numerator; its reciprocal has none here. */
    double relative = absolute * (1 / qg_larger(fabs(reference), 1e-7));
    tally.error += error;
    tally.absolute += absolute;
    tally.relative += relative;
    tally.error_squared = fma(error, error, tally.error_squared);
    tally.value_squared = fma(value, value, tally.value_squared);
    tally.baseline_squared = fma(baseline, baseline, tally.baseline_squared);
    tally.dot = fma(value, baseline, tally.dot);
    tally.max_absolute = qg_larger(absolute, tally.max_absolute);
    tally.max_relative = qg_larger(relative, tally.max_relative);
    tally.different += error != 0;
    return tally;
}

QG_INLINE qg_tally qg_tally_merge(qg_tally a, qg_tally b)
{
    a.error += b.error;
    a.absolute += b.absolute;
    a.relative += b.relative;
    a.error_squared += b.error_squared;
    a.value_squared += b.value_squared;
    a.baseline_squared += b.baseline_squared;
    a.dot += b.dot;
    a.max_absolute = qg_larger(a.max_absolute, b.max_absolute);
    a.max_relative = qg_larger(a.max_relative, b.max_relative);
    a.different += b.different;
    a.left_out += b.left_out;
    return a;
}

/* The root of the tree over `count` tallies, at least one. It overwrites them. */
QG_INLINE qg_tally qg_tally_fold(qg_tally *tallies, size_t count)
{
    for (size_t gap = 1; gap < count; gap *= 2)
        for (size_t i = 0; i + gap < count; i += 2 * gap)
            tallies[i] = qg_tally_merge(tallies[i], tallies[i + gap]);
    return tallies[0];
}

#endif
