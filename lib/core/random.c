/* Random tensors. Every step is an IEEE float32 operation, as libm's last bits differ between machines. */
#include "core/random.h"

#include "core/spec.h"
#include "core/tensor.h"

#include <math.h>

/* RUN is part of the definition: the two halves of a run of normals share their radii and angles. */
enum { RUN = 1024, RUNS_PER_THREAD = 16 };

static const char *const names[] = {
    [QG_NORMAL] = "normal",        [QG_UNIFORM] = "uniform", [QG_POSITIVE] = "positive",
    [QG_OUTLIERS] = "outliers",    [QG_STUDENT] = "student", [QG_LOGNORMAL] = "lognormal",
    [QG_HALFNORMAL] = "halfnormal"};

static const float ln2 = 0.693147181f;

const char *qg_distribution_name(size_t index)
{
    return index < QG_LENGTH(names) ? names[index] : NULL;
}

qg_status qg_distribution_parse(qg_context *context, const char *name, qg_distribution *distribution)
{
    size_t index;
    QG_TRY(qg_spec_choice(context, "distribution", name, names, QG_LENGTH(names), &index));
    *distribution = (qg_distribution)index;
    return QG_OK;
}

/* Strictly between 0 and 1, and as fine as 2^-31 near 0, which lets a normal reach 6.5. */
QG_INLINE float open_unit(uint32_t bits)
{
    return (float)(int32_t)(bits >> 1 | 1) * 0x1.fffffep-32f;
}

/* Of a positive normal number: the series of 2 atanh, on a significand between sqrt(1/2) and sqrt(2). */
QG_INLINE float logarithm(float value)
{
    int32_t exponent = (qg_bits(value) - qg_bits(0.707106781f)) >> 23;
    float significand = qg_float(qg_bits(value) - exponent * (1 << 23));
    float t = (significand - 1) / (significand + 1), s = t * t;
    return (float)exponent * ln2 + t * (2 + s * (2.0f / 3 + s * (2.0f / 5 + s * (2.0f / 7))));
}

/* For |value| < 8, to a few parts in 10^7. */
QG_INLINE float exponential(float value)
{
    int32_t exponent = (int32_t)(value * (1 / ln2) + 16.5f) - 16;
    float r = value - (float)exponent * ln2;
    float tail = 1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720)));
    return qg_float(qg_bits(1 + r * (1 + r * (0.5f + r * tail))) + exponent * (1 << 23));
}

/* Box and Muller's method. The angle spans a quarter turn, where short series do; two spare bits choose among
 * the four quarters. */
QG_INLINE void draw_normals(const qg_random_key keys[2], size_t first, float *restrict values)
{
    qg_random_key radius_key = keys[0], angle_key = keys[1];
#pragma omp simd
    for (int32_t i = 0; i < RUN / 2; i++) {
        uint32_t bits = qg_random_bits(angle_key, first, (uint32_t)i);
        float length = sqrtf(-2 * logarithm(open_unit(qg_random_bits(radius_key, first, (uint32_t)i))));
        float radius = qg_float(qg_bits(length) | (int32_t)(bits << 31));
        float angle = (float)(int32_t)(bits | 3) * (0.785398163f * 0x1p-31f), s = angle * angle;
        int32_t sine = qg_bits(angle * (1 - s * (1.0f / 6 - s * (1.0f / 120 - s * (1.0f / 5040)))));
        int32_t cosine = qg_bits(1 - s * (0.5f - s * (1.0f / 24 - s * (1.0f / 720 - s * (1.0f / 40320)))));
        int32_t exchange = qg_select((int32_t)(bits >> 1 & 1), sine ^ cosine, 0);
        values[i] = radius * qg_float(cosine ^ exchange);
        values[i + RUN / 2] = radius * qg_float(sine ^ exchange);
    }
}

QG_INLINE void add_outliers(const qg_random_key keys[3], size_t first, float *restrict values)
{
    float extra[RUN];
    draw_normals(keys, first, extra);
    for (uint32_t i = 0; i < RUN; i++) {
        int32_t chosen = qg_random_bits(keys[2], first, i) < UINT32_MAX / 1000;
        values[i] += qg_float(qg_select(chosen, qg_bits(10 * extra[i]), 0));
    }
}

/* -2 log(u v) is chi-squared with 4 degrees of freedom. */
QG_INLINE void make_student(const qg_random_key keys[2], size_t first, float *restrict values)
{
    for (uint32_t i = 0; i < RUN; i++) {
        float u = open_unit(qg_random_bits(keys[0], first, i)),
              v = open_unit(qg_random_bits(keys[1], first, i));
        values[i] /= sqrtf(-0.5f * logarithm(u * v));
    }
}

enum { KEYS = 5 };

QG_CLONES static void draw_run(qg_distribution distribution, const qg_random_key keys[KEYS], size_t first,
                               float *restrict values)
{
    if (distribution != QG_UNIFORM && distribution != QG_POSITIVE)
        draw_normals(keys, first, values);
    switch (distribution) {
    case QG_NORMAL:
        break;
    case QG_UNIFORM:
        for (uint32_t i = 0; i < RUN; i++)
            values[i] = (float)((int32_t)qg_random_bits(keys[0], first, i) >> 7 | 1) * 0x1p-24f;
        break;
    case QG_POSITIVE:
        for (uint32_t i = 0; i < RUN; i++)
            values[i] = open_unit(qg_random_bits(keys[0], first, i));
        break;
    case QG_OUTLIERS:
        add_outliers(keys + 2, first, values);
        break;
    case QG_STUDENT:
        make_student(keys + 2, first, values);
        break;
    case QG_LOGNORMAL:
        for (uint32_t i = 0; i < RUN; i++)
            values[i] = exponential(values[i]);
        break;
    case QG_HALFNORMAL:
        for (uint32_t i = 0; i < RUN; i++)
            values[i] = fabsf(values[i]);
        break;
    }
}

qg_status qg_random_tensor(qg_context *context, qg_distribution distribution, uint64_t seed, uint64_t stream,
                           qg_type type, qg_shape shape, qg_tensor *output)
{
    if (!qg_distribution_name((size_t)distribution))
        return QG_FAIL(context, QG_BAD_ARGUMENT, "%d is not a distribution", (int)distribution);
    QG_TRY(qg_prepare_host_output(context, type, shape, output));
    /* Seeds of their own, or stochastic rounding with the same seed and stream would depend on the values. */
    qg_random_key keys[KEYS];
    for (uint64_t i = 0; i < KEYS; i++)
        keys[i] = qg_random_key_for(qg_scramble(~seed) + i, stream);
    size_t count = qg_count(&shape);
#pragma omp parallel for num_threads(qg_team_size(context, count / RUN / RUNS_PER_THREAD))
    for (size_t first = 0; first < count; first += RUN) {
        _Alignas(64) float values[RUN];
        bool in_place = output->type == QG_F32 && count - first >= RUN;
        draw_run(distribution, keys, first, in_place ? (float *)output->data + first : values);
        if (!in_place)
            qg_store_floats(output, first, qg_min_size(RUN, count - first), values);
    }
    return QG_OK;
}
