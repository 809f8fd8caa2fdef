#include "core/tensor.h"
#include "quant/kernels.h"
#include "quant/rotation.h"

#include <omp.h>
#include <stdlib.h>

/* A piece is whole groups, and at least a run. */
typedef struct {
    size_t size, length;
    int team;
    double *weights; /* [length], then a piece for each thread */
} pieces;

static qg_status make_pieces(qg_context *context, const qg_format *format, size_t count, pieces *made)
{
    qg_rotation rotation = qg_make_rotation(format);
    made->size = rotation.size;
    made->length = qg_max_size(rotation.size, QG_RUN);
    made->team = qg_team_size(context, count / qg_max_size(made->length, QG_ELEMENTS_FOR_A_THREAD));
    made->weights = qg_allocate(context, ((size_t)made->team + 1) * made->length, sizeof(double));
    if (!made->weights)
        return QG_OUT_OF_MEMORY;
    for (size_t i = 0; i < made->length; i++)
        made->weights[i] =
            i < made->size ? qg_rotation_weight(&rotation, (uint32_t)i) : made->weights[i - made->size];
    return QG_OK;
}

static double *piece_of_this_thread(const pieces *all)
{
    return all->weights + ((size_t)omp_get_thread_num() + 1) * all->length;
}

QG_INLINE void butterfly_stage(double *values, size_t count, size_t stride)
{
    for (double *low = values; low < values + count; low += 2 * stride) {
#pragma omp simd
        for (size_t i = 0; i < stride; i++) {
            double sum = low[i] + low[i + stride];
            low[i + stride] = low[i] - low[i + stride];
            low[i] = sum;
        }
    }
}

/* Strides shorter than a vector need to be constants, so that they become shuffles. */
QG_INLINE void butterflies(double *values, size_t count, size_t size)
{
    butterfly_stage(values, count, 1);
    if (size > 2)
        butterfly_stage(values, count, 2);
    if (size > 4)
        butterfly_stage(values, count, 4);
    if (size > 8)
        butterfly_stage(values, count, 8);
    for (size_t stride = 16; stride < size; stride *= 2)
        butterfly_stage(values, count, stride);
}

QG_CLONES static size_t rotate_piece(const pieces *all, double *restrict values, size_t count,
                                     float *restrict rotated)
{
    const double *restrict weights = all->weights;
    size_t finite = 0;
    for (size_t i = 0; i < count; i++) {
        finite += (size_t)qg_is_finite_double(values[i]);
        values[i] = qg_rotation_input(values[i]) * weights[i];
    }
    butterflies(values, count, all->size);
    for (size_t i = 0; i < count; i++)
        rotated[i] = qg_rotation_output(values[i]);
    return count - finite;
}

QG_CLONES static void rotate_piece_back(const pieces *all, double *restrict values, size_t count)
{
    const double *restrict weights = all->weights;
    butterflies(values, count, all->size);
    for (size_t i = 0; i < count; i++)
        values[i] = qg_rotated_back(values[i], weights[i]);
}

qg_status qg_cpu_rotate(qg_context *context, const qg_format *format, const qg_tensor *input,
                        qg_tensor *rotated, size_t *non_finite)
{
    size_t count = qg_count(&input->shape), found = 0;
    pieces all;
    QG_TRY(make_pieces(context, format, count, &all));
#pragma omp parallel for num_threads(all.team) reduction(+ : found)
    for (size_t first = 0; first < count; first += all.length) {
        size_t length = qg_min_size(all.length, count - first);
        double *values = piece_of_this_thread(&all);
        qg_load_doubles(input, first, length, values);
        found += rotate_piece(&all, values, length, (float *)rotated->data + first);
    }
    free(all.weights);
    if (non_finite)
        *non_finite += found;
    return QG_OK;
}

qg_status qg_cpu_dequantize_rotated(qg_context *context, const qg_format *format,
                                    const qg_dequantize_job *job)
{

    size_t count = job->grid.rows * job->grid.columns;
    qg_tensor output = {.data = job->values, .type = job->value_type};
    qg_dequantize_job exact = *job;
    exact.value_type = QG_F64;
    pieces all;
    QG_TRY(make_pieces(context, format, count, &all));
#pragma omp parallel for num_threads(all.team)
    for (size_t first = 0; first < count; first += all.length) {
        size_t length = qg_min_size(all.length, count - first);
        double *values = piece_of_this_thread(&all);
        qg_dequantize_range(context->isa, &exact, first, length, values, false);
        rotate_piece_back(&all, values, length);
        qg_store_doubles(&output, first, length, values);
    }
    free(all.weights);
    return QG_OK;
}
