/* The experiments of "Quartet" and "Quartet II". Only the choice of scales is here: lib/quant does all
 * rounding. */
#include "quantgap/gaussian.h"

#include <math.h>
#include <stdlib.h>

#include "core/tensor.h"
#include "quantgap/fakequant.h"

enum { ROW = 128, MX_BLOCK = 32, NV_BLOCK = 16 };

static const double e2m1_points[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};

static const struct method {
    enum { POWER_OF_AMAX, POWER_BELOW_DEVIATION, POWER_NEAR_DEVIATION, E4M3_OF_AMAX } scales;
    bool stochastic, four_over_six, unbiased_scales;
    float amax_at, largest_scale; /* E4M3_OF_AMAX: where a block's amax lands, and the scale of the largest */
} methods[] = {
    [QG_QUARTET_ABSMAX] = {.scales = POWER_OF_AMAX},
    [QG_QUARTET_ABSMAX_STOCHASTIC] = {POWER_OF_AMAX, .stochastic = true},
    [QG_QUARTET_QUEST] = {.scales = POWER_BELOW_DEVIATION},
    [QG_QUARTET_QUEST_NEAREST] = {.scales = POWER_NEAR_DEVIATION},
    [QG_QUARTET_STOCHASTIC] = {E4M3_OF_AMAX, true, false, false, 6 * 16 / 17.0F, 448},
    [QG_QUARTET_STOCHASTIC_4OVER6] = {E4M3_OF_AMAX, true, true, false, 6 * 16 / 17.0F, 256},
    [QG_QUARTET_NEAREST] = {E4M3_OF_AMAX, false, false, false, 6 * 16 / 17.0F / 0.93F, 448},
    [QG_QUARTET_MS_EDEN] = {E4M3_OF_AMAX, false, false, true, 6 * 16 / 17.0F / 0.93F, 256},
};

/* Quantizes tensors of `count` floats, a multiple of ROW. The step of a block is its scale times `global`. */
typedef struct {
    qg_context *context;
    const struct method *method;
    uint64_t seed, next_stream;
    size_t count, block, blocks;
    float global;
    float *scales, *other_scales, *other_values;
} quantizer;

static qg_status create_quantizer(qg_context *context, qg_quartet_method method, size_t count, uint64_t seed,
                                  quantizer *q)
{
    if ((size_t)method >= QG_LENGTH(methods))
        return QG_FAIL(context, QG_BAD_ARGUMENT, "unknown Quartet method %d", (int)method);
    size_t block = methods[method].scales == E4M3_OF_AMAX ? NV_BLOCK : MX_BLOCK, blocks = count / block;
    float *memory = qg_allocate(context, 2 * blocks + count, sizeof *memory);
    if (!memory)
        return QG_OUT_OF_MEMORY;
    *q = (quantizer){context,         &methods[method],   seed, 0, count, block, blocks, 1, memory,
                     memory + blocks, memory + 2 * blocks};
    return QG_OK;
}

static qg_status round_in_place(quantizer *q, const char *spec, bool stochastic, float *values, size_t count)
{
    qg_format format;
    QG_TRY(qg_format_parse(q->context, spec, &format));
    format.rounding = stochastic ? QG_ROUND_STOCHASTIC : QG_ROUND_EVEN;
    format.seed = q->seed;
    format.stream = q->next_stream++;
    qg_tensor view = {.data = values, .type = QG_F32, .shape = qg_matrix_shape(1, count)};
    return qg_fake_quantize(q->context, &view, &format, &view, NULL);
}

static float amax_of(const float *x, size_t count)
{
    int32_t top = 0;
    for (size_t i = 0; i < count; i++)
        top = qg_max(top, qg_bits(x[i]) & INT32_MAX);
    return qg_float(top);
}

static double dot(const float *a, const float *b, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static double deviation_of(const float *x, size_t count)
{
    double mean = 0;
    for (size_t i = 0; i < count; i++)
        mean += x[i] / (double)count;
    return sqrt(dot(x, x, count) / (double)count - mean * mean);
}

static void choose_powers_of_two(quantizer *q, const float *x)
{
    bool by_amax = q->method->scales == POWER_OF_AMAX;
    double best_scale = qg_best_gaussian_scale(e2m1_points, QG_LENGTH(e2m1_points));
    if (q->method->scales == POWER_NEAR_DEVIATION)
        best_scale *= M_SQRT2;
    q->global = by_amax ? 1 / 0.75F : 1;
    for (size_t b = 0; b < q->blocks; b++, x += q->block)
        q->scales[b] =
            ldexpf(1, ilogb(by_amax ? amax_of(x, q->block) / 4 : best_scale * deviation_of(x, q->block)));
}

static qg_status choose_e4m3(quantizer *q, const float *x, float factor, float *scales)
{
    q->global = amax_of(x, q->count) / q->method->largest_scale / q->method->amax_at;
    for (size_t b = 0; b < q->blocks; b++)
        scales[b] = factor * amax_of(x + b * q->block, q->block) / q->method->amax_at / q->global;
    return round_in_place(q, "e4m3:scale=none", false, scales, q->blocks);
}

static qg_status round_values(quantizer *q, const float *x, const float *scales, float *values)
{
    for (size_t b = 0; b < q->blocks; b++)
        for (size_t i = b * q->block; i < (b + 1) * q->block; i++)
            values[i] = x[i] / (scales[b] * q->global);
    QG_TRY(round_in_place(q, "e2m1:scale=none", q->method->stochastic, values, q->count));
    for (size_t b = 0; b < q->blocks; b++)
        for (size_t i = b * q->block; i < (b + 1) * q->block; i++)
            values[i] *= scales[b] * q->global;
    return QG_OK;
}

static qg_status try_four(quantizer *q, const float *x, float *values)
{
    QG_TRY(choose_e4m3(q, x, 1.5F, q->other_scales));
    QG_TRY(round_values(q, x, q->other_scales, q->other_values));
    for (size_t at = 0; at < q->count; at += q->block) {
        const float *six = values + at, *four = q->other_values + at;
        /* The squared errors, less the |x|^2 that they share. */
        if (dot(four, four, q->block) - 2 * dot(four, x + at, q->block) <
            dot(six, six, q->block) - 2 * dot(six, x + at, q->block))
            memcpy(values + at, four, q->block * sizeof *four);
    }
    return QG_OK;
}

static qg_status remove_bias(quantizer *q, const float *x, float *values)
{
    for (size_t at = 0; at < q->count; at += ROW) {
        size_t first = at / q->block, end = (at + ROW) / q->block;
        /* The authors sum in units of each block's scale, which leaves a little of the bias. */
        double wanted = 0, got = 0;
        for (size_t b = first; b < end; b++) {
            double square = (double)q->scales[b] * q->scales[b];
            wanted += dot(x + b * q->block, x + b * q->block, q->block) / square;
            got += dot(x + b * q->block, values + b * q->block, q->block) / square;
        }
        for (size_t b = first; b < end; b++)
            q->other_scales[b] = q->scales[b] * (float)(wanted / got);
    }
    QG_TRY(round_in_place(q, "e4m3:scale=none", true, q->other_scales, q->blocks));
    for (size_t i = 0; i < q->count; i++)
        values[i] *= q->other_scales[i / q->block] / q->scales[i / q->block];
    return QG_OK;
}

static qg_status fake_quantize(quantizer *q, const float *x, float *values)
{
    if (q->method->scales == E4M3_OF_AMAX)
        QG_TRY(choose_e4m3(q, x, 1, q->scales));
    else
        choose_powers_of_two(q, x);
    QG_TRY(round_values(q, x, q->scales, values));
    if (q->method->four_over_six)
        return try_four(q, x, values);
    return q->method->unbiased_scales ? remove_bias(q, x, values) : QG_OK;
}

static qg_status mean_over_rows(qg_context *context, qg_tensor values, qg_tensor input, qg_row_error *error)
{
    size_t rows = qg_rows(&input.shape);
    if (rows == 0)
        return QG_FAIL(context, QG_BAD_DATA, "a mean over rows needs at least one row");
    values.shape = input.shape = qg_matrix_shape(rows, qg_columns(&input.shape));
    qg_metrics *each = qg_allocate(context, rows, sizeof *each);
    if (!each)
        return QG_OUT_OF_MEMORY;
    qg_status status = qg_measure_slices(context, &values, &input, NULL, 0, 1, each);
    *error = (qg_row_error){0};
    for (size_t i = 0; i < rows && status == QG_OK; i++) {
        error->relative_mse += each[i].relative_norm * each[i].relative_norm / (double)rows;
        error->misalignment += (1 - each[i].gain) / (double)rows;
    }
    free(each);
    return status;
}

qg_status qg_measure_rows(qg_context *context, const qg_tensor *input, const qg_format *format,
                          qg_row_error *error)
{
    qg_tensor values = {0};
    qg_status status = qg_fake_quantize(context, input, format, &values, NULL);
    if (status == QG_OK)
        status = mean_over_rows(context, values, *input, error);
    qg_tensor_free(&values);
    return status;
}

static qg_status measure_spread_rows(quantizer *q, double octaves, qg_tensor *x, qg_tensor *values,
                                     qg_row_error *error)
{
    size_t rows = q->count / ROW;
    QG_TRY(qg_random_tensor(q->context, QG_NORMAL, q->seed, 0, QG_F32, qg_matrix_shape(rows, ROW), x));
    QG_TRY(qg_tensor_create(q->context, QG_F32, x->shape, values));
    for (size_t row = 1; row < rows; row++) {
        float deviation = (float)exp2(octaves * (double)row / (double)(rows - 1));
        for (size_t i = row * ROW; i < (row + 1) * ROW; i++)
            ((float *)x->data)[i] *= deviation;
    }
    QG_TRY(fake_quantize(q, x->data, values->data));
    return mean_over_rows(q->context, *values, *x, error);
}

qg_status qg_measure_quartet(qg_context *context, qg_quartet_method method, size_t rows, double octaves,
                             uint64_t seed, qg_row_error *error)
{
    /* Further apart, the smallest rows' E4M3 scales could round to zero. */
    if (!(octaves >= 0 && octaves <= 10))
        return QG_FAIL(context, QG_BAD_ARGUMENT, "rows may be 0 to 10 octaves apart, not %g", octaves);
    qg_shape shape = qg_matrix_shape(rows, ROW);
    QG_TRY(qg_check_shape(context, &shape));
    quantizer q;
    QG_TRY(create_quantizer(context, method, qg_count(&shape), seed, &q));
    qg_tensor x = {0}, values = {0};
    qg_status status = measure_spread_rows(&q, octaves, &x, &values, error);
    qg_tensor_free(&x);
    qg_tensor_free(&values);
    free(q.scales);
    return status;
}

typedef struct {
    qg_tensor inputs[2], values[2], exact, product, mean;
    qg_quantized rotated;
} averaging;

/* Leaves the product of one draw in `product`. The operands stay rotated: the product is the same. */
static qg_status draw_product(quantizer *q, size_t draw, averaging *work)
{
    qg_format rotation; /* Its codes are the rotated floats. */
    QG_TRY(qg_format_parse(q->context, "f32:rotate=128", &rotation));
    rotation.seed = q->seed + draw;
    for (size_t i = 0; i < 2; i++) {
        qg_quantized_free(&work->rotated);
        QG_TRY(qg_quantize(q->context, &work->inputs[i], &rotation, &work->rotated));
        QG_TRY(fake_quantize(q, work->rotated.codes, work->values[i].data));
    }
    return qg_reference_product(q->context, &work->values[0], &work->values[1], &work->product);
}

static qg_status average_products(quantizer *q, qg_shape shape, averaging *work, double *relative_mse,
                                  size_t count)
{
    for (size_t i = 0; i < 2; i++) {
        QG_TRY(qg_random_tensor(q->context, QG_NORMAL, q->seed, i, QG_F32, shape, &work->inputs[i]));
        QG_TRY(qg_tensor_create(q->context, QG_F32, shape, &work->values[i]));
    }
    QG_TRY(qg_reference_product(q->context, &work->inputs[0], &work->inputs[1], &work->exact));
    QG_TRY(qg_tensor_create(q->context, QG_F64, shape, &work->mean));
    double *mean = memset(work->mean.data, 0, q->count * sizeof *mean);
    for (size_t reported = 0, draws = 1, next_report = 1; reported < count; draws++) {
        QG_TRY(draw_product(q, draws, work));
        const double *product = work->product.data;
        for (size_t i = 0; i < q->count; i++)
            mean[i] += (product[i] - mean[i]) / (double)draws;
        if (draws < next_report)
            continue;
        qg_metrics metrics;
        QG_TRY(qg_measure(q->context, &work->mean, &work->exact, NULL, &metrics));
        relative_mse[reported++] = metrics.relative_norm * metrics.relative_norm;
        next_report *= 4;
    }
    return QG_OK;
}

qg_status qg_measure_averaged_product(qg_context *context, qg_quartet_method method, size_t size,
                                      uint64_t seed, double *relative_mse, size_t count)
{
    if (size == 0 || size % ROW != 0)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "the size must be a multiple of %d, not %zu", ROW, size);
    qg_shape shape = qg_matrix_shape(size, size);
    QG_TRY(qg_check_shape(context, &shape));
    quantizer q;
    QG_TRY(create_quantizer(context, method, qg_count(&shape), seed, &q));
    averaging work = {0};
    qg_status status = average_products(&q, shape, &work, relative_mse, count);
    for (size_t i = 0; i < 2; i++) {
        qg_tensor_free(&work.inputs[i]);
        qg_tensor_free(&work.values[i]);
    }
    qg_tensor_free(&work.exact);
    qg_tensor_free(&work.product);
    qg_tensor_free(&work.mean);
    qg_quantized_free(&work.rotated);
    free(q.scales);
    return status;
}
