#include "quantgap/gaussian.h"

#include <math.h>

static double density(double x)
{
    return exp(-x * x / 2) / sqrt(2 * M_PI);
}

static double upper_tail(double x)
{
    return erfc(x / M_SQRT2) / 2;
}

/* Halfway between a point and the one below it; the first cell starts at 0. */
static double cell_start(const double *points, size_t i, double scale)
{
    return i == 0 ? 0 : scale * (points[i - 1] + points[i]) / 2;
}

/* With g(x) the nearest point before scaling, the error is 1 - 2 scale E[x g] + scale^2 E[g^2]. */
typedef struct {
    double cross, square;
} grid_moments;

static grid_moments moments_at(const double *points, size_t count, double scale)
{
    grid_moments sum = {0};
    for (size_t i = 0; i < count; i++) {
        double from = cell_start(points, i, scale);
        double to = i + 1 < count ? cell_start(points, i + 1, scale) : INFINITY;
        sum.cross += 2 * points[i] * (density(from) - density(to));
        sum.square += 2 * points[i] * points[i] * (upper_tail(from) - upper_tail(to));
    }
    return sum;
}

double qg_gaussian_grid_mse(const double *points, size_t count, double scale)
{
    grid_moments moments = moments_at(points, count, scale);
    return 1 - 2 * scale * moments.cross + scale * scale * moments.square;
}

/* Moving a cell's edge costs nothing to first order, so the slope is 2 (scale E[g^2] - E[x g]). */
static bool error_falls(const double *points, size_t count, double scale)
{
    grid_moments moments = moments_at(points, count, scale);
    return scale * moments.square < moments.cross;
}

double qg_best_gaussian_scale(const double *points, size_t count)
{
    /* A floating-point grid has a local minimum in each octave, so scan before bisecting. */
    enum { STEPS_IN_OCTAVE = 32, OCTAVES = 5, BISECTIONS = 52 };
    double step = exp2(1.0 / STEPS_IN_OCTAVE), scale = 0.5 / points[count - 1], best = scale;
    for (int i = 0; i < STEPS_IN_OCTAVE * OCTAVES; i++) {
        scale *= step;
        if (qg_gaussian_grid_mse(points, count, scale) < qg_gaussian_grid_mse(points, count, best))
            best = scale;
    }
    double low = best / step, high = best * step;
    for (int i = 0; i < BISECTIONS; i++) {
        double middle = (low + high) / 2;
        *(error_falls(points, count, middle) ? &low : &high) = middle;
    }
    return low;
}
