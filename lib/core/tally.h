/* The sums behind qg_metrics, for C and CUDA alike.
 *
 * Every device adds in one order. The pairs are cut into chunks. Pair i of a chunk goes to lane i mod 32, and
 * a lane adds its pairs in index order. All lanes, chunk after chunk, are then the leaves of one binary tree
 * that merges neighbours. An empty tally changes nothing, so the tree may be padded and cut at any power of
 * two. */
#ifndef QG_CORE_TALLY_H
#define QG_CORE_TALLY_H

#include "core/doubles.h"

enum { QG_TALLY_LANES = 32, QG_TALLY_CHUNK = 8192 };

/* Of one lane, or of a vector of neighbouring ones. */
typedef struct {
    qg_doubles error, absolute, relative;                           /* sums */
    qg_doubles error_squared, value_squared, baseline_squared, dot; /* sums of products */
    qg_doubles max_absolute, max_relative;
    qg_longs different, left_out;
} qg_tally;

enum { QG_TALLY_FIELDS = sizeof(qg_tally) / sizeof(qg_doubles) };

QG_INLINE qg_doubles qg_relative_divisor(qg_doubles reference)
{
    const qg_doubles zero = {0};
    return qg_larger(qg_magnitude(reference), zero + 1e-7);
}

/* `weight` is 1 / qg_relative_divisor(), correctly rounded. Zeros change nothing. A NaN or Inf in the pair
 * leaves `absolute` not finite. */
QG_INLINE qg_tally qg_tally_add(qg_tally tally, qg_doubles value, qg_doubles baseline, qg_doubles weight)
{
    tally.value_squared = qg_fused(value, value, tally.value_squared);
    tally.baseline_squared = qg_fused(baseline, baseline, tally.baseline_squared);
    tally.dot = qg_fused(value, baseline, tally.dot);
    qg_doubles error = value - baseline;
    tally.error += error;
    tally.error_squared = qg_fused(error, error, tally.error_squared);
    qg_doubles absolute = qg_magnitude(error);
    tally.absolute += absolute;
    tally.max_absolute = qg_larger(tally.max_absolute, absolute);
    tally.different += (absolute != 0) & 1;
    qg_doubles relative = absolute * weight;
    tally.relative += relative;
    tally.max_relative = qg_larger(tally.max_relative, relative);
    return tally;
}

/* The same, but leaves out a pair unless all three are finite. */
QG_INLINE qg_tally qg_tally_add_finite(qg_tally tally, qg_doubles value, qg_doubles baseline,
                                       qg_doubles reference)
{
    qg_longs keep = -((qg_magnitude(value - baseline) + qg_magnitude(reference) < (double)INFINITY) & 1);
    tally.left_out += keep + 1;
    return qg_tally_add(tally, qg_masked(value, keep), qg_masked(baseline, keep),
                        1 / qg_relative_divisor(qg_masked(reference, keep)));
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
