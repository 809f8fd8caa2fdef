#include "core/tensor.h"
#include "quant/kernels.h"
#include "quant/rotation.h"
#include "quant/rotator.h"

#include <omp.h>
#include <stdlib.h>

static const qg_rotation_kernels *kernels_for(qg_isa isa)
{
    return QG_CHOOSE_FOR_ISA(isa, qg_rotation_kernels_for);
}

static void fill_weights(const qg_format *format, size_t length, double *weights)
{
    qg_rotation rotation = qg_make_rotation(format);
    for (size_t i = 0; i < length; i++)
        weights[i] =
            i < rotation.size ? qg_rotation_weight(&rotation, (uint32_t)i) : weights[i - rotation.size];
}

/* Through `scratch`, which ends up holding the values of whole groups. */
static void dequantize_groups(qg_isa isa, const qg_dequantize_job *job, size_t first, size_t count,
                              size_t size, const double *weights, double *scratch)
{
    qg_dequantize_job exact = *job;
    exact.value_type = QG_F64;
    qg_dequantize_range(isa, &exact, first, count, scratch, false);
    kernels_for(isa)->rotate_back(scratch, count, size, weights);
}

void qg_make_rotator(qg_isa isa, const qg_format *format, qg_rotator *rotator)
{
    rotator->isa = isa;
    rotator->size = format->rotation;
    if (rotator->size)
        fill_weights(format, QG_RUN, rotator->weights);
}

/* Up to a run of whole groups, of which `wanted` values after the first `skipped` begin a range. */
typedef struct {
    size_t first, count, skipped, wanted;
} cover;

static cover cover_start(size_t first, size_t count, size_t size)
{
    size_t skipped = first & (size - 1), wanted = qg_min_size(count, QG_RUN - skipped);
    return (cover){first - skipped, (skipped + wanted + size - 1) & -size, skipped, wanted};
}

static size_t count_non_finite(const qg_tensor *input, size_t first, size_t count, double *scratch)
{
    size_t found = 0;
    qg_load_doubles(input, first, count, scratch);
    for (size_t i = 0; i < count; i++)
        found += !qg_is_finite_double(scratch[i]);
    return found;
}

size_t qg_rotate_range(const qg_rotator *rotator, const qg_tensor *input, size_t first, size_t count,
                       float *rotated)
{
    _Alignas(64) double scratch[QG_RUN];
    _Alignas(64) float spare[QG_RUN];
    size_t non_finite = 0;
    for (size_t done = 0; done < count;) {
        cover groups = cover_start(first + done, count - done, rotator->size);
        bool all_wanted = groups.wanted == groups.count;
        if (!kernels_for(rotator->isa)
                 ->rotate(input, groups.first, groups.count, rotator->size, rotator->weights, scratch,
                          all_wanted ? rotated + done : spare))
            non_finite += count_non_finite(input, first + done, groups.wanted, scratch);
        if (!all_wanted)
            memcpy(rotated + done, spare + groups.skipped, groups.wanted * sizeof *rotated);
        done += groups.wanted;
    }
    return non_finite;
}

int32_t qg_rotated_amax(const qg_rotator *rotator, const qg_tensor *input, size_t first, size_t count)
{
    const qg_block_kernels *kernels = QG_CHOOSE_FOR_ISA(rotator->isa, qg_block_kernels_for);
    _Alignas(64) float rotated[QG_RUN];
    int32_t amax = 0;
    for (size_t done = 0; done < count; done += QG_RUN) {
        size_t length = qg_min_size(QG_RUN, count - done);
        qg_rotate_range(rotator, input, first + done, length, rotated);
        amax = qg_max(amax, kernels->amax(rotated, QG_F32, length));
    }
    return amax;
}

void qg_dequantize_rotated_range(const qg_rotator *rotator, const qg_dequantize_job *job, size_t first,
                                 size_t count, void *values)
{
    _Alignas(64) double scratch[QG_RUN];
    qg_tensor output = {.data = values, .type = job->value_type};
    for (size_t done = 0; done < count;) {
        cover groups = cover_start(first + done, count - done, rotator->size);
        dequantize_groups(rotator->isa, job, groups.first, groups.count, rotator->size, rotator->weights,
                          scratch);
        qg_store_doubles(&output, done, groups.wanted, scratch + groups.skipped);
        done += groups.wanted;
    }
}

/* A whole tensor goes in pieces, each of whole groups and at least a run. */
typedef struct {
    size_t length;
    int team;
    double *weights; /* [length], then a piece for each thread */
} pieces;

static qg_status make_pieces(qg_context *context, const qg_format *format, size_t count, pieces *made)
{
    made->length = qg_max_size(format->rotation, QG_RUN);
    made->team = qg_team_size(context, count / qg_max_size(made->length, QG_ELEMENTS_FOR_A_THREAD));
    made->weights = qg_allocate(context, ((size_t)made->team + 1) * made->length, sizeof(double));
    if (!made->weights)
        return QG_OUT_OF_MEMORY;
    fill_weights(format, made->length, made->weights);
    return QG_OK;
}

static double *piece_of_this_thread(const pieces *all)
{
    return all->weights + ((size_t)omp_get_thread_num() + 1) * all->length;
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
        double *scratch = piece_of_this_thread(&all);
        if (!kernels_for(context->isa)
                 ->rotate(input, first, length, format->rotation, all.weights, scratch,
                          (float *)rotated->data + first))
            found += count_non_finite(input, first, length, scratch);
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
    pieces all;
    QG_TRY(make_pieces(context, format, count, &all));
#pragma omp parallel for num_threads(all.team)
    for (size_t first = 0; first < count; first += all.length) {
        size_t length = qg_min_size(all.length, count - first);
        double *values = piece_of_this_thread(&all);
        dequantize_groups(context->isa, job, first, length, format->rotation, all.weights, values);
        qg_store_doubles(&output, first, length, values);
    }
    free(all.weights);
    return QG_OK;
}
