/* Each thread takes tiles of the result, and walks K for each in the order that plan.h lays down. */
#include "realquant/cpu_product.h"

#include "core/tensor.h"
#include "realquant/feeder.h"

#include <omp.h>
#include <stdlib.h>

enum {
    STRIP = 64, /* right rows that fill every kernel's lanes */
    TILE = 256, /* packing costs about a tenth at this size, and the sums still fit the L2 cache */
    /* Adders that outrun their packing get twice TILE, and even_piece() may add half as much again. */
    MOST_TILE = 3 * TILE,
    SLAB_FLOATS = 1 << 15, /* elements of both operands that are packed at a time, for the aligned adder */
    WORK_PER_THREAD = 1 << 20,
};

typedef struct {
    const qg_plan *plan;
    const qg_tensor *initial, *y;
    bool swapped; /* W is on the left, so tiles are transposed */
    size_t left_rows, right_rows, tile_rows, tile_columns, slab_depth;
} tiling;

/* The four levels of sums are each [left.rows][job->tile_columns]. The exact adder's doubles take two levels'
 * room. */
typedef struct {
    const tiling *job;
    qg_feeder left, right;
    float *total, *part, *block, *chain;
} worker;

static size_t index_in_y(const worker *w, size_t i, size_t j)
{
    size_t left = w->left.first_row + i, right = w->right.first_row + j, n = w->job->plan->n;
    return w->job->swapped ? right * n + left : left * n + right;
}

static int32_t nearest_int32(float value)
{
    return isnan(value) ? 0 : (int32_t)fmin(fmax(rintf(value), INT32_MIN), INT32_MAX);
}

static void load_initial(const worker *w, void *sums)
{
    const float *initial = w->job->initial->data;
    qg_adder_kind kind = w->job->plan->adder.kind;
    for (size_t i = 0; i < w->left.rows; i++) {
        for (size_t j = 0; j < w->right.rows; j++) {
            float value = initial[index_in_y(w, i, j)];
            size_t at = i * w->job->tile_columns + j;
            if (kind == QG_ADDER_EXACT)
                ((double *)sums)[at] = value;
            else
                ((float *)sums)[at] = kind == QG_ADDER_INTEGER ? qg_float(nearest_int32(value)) : value;
        }
    }
}

static void run_chain(worker *w, size_t begin, size_t end, void *sums)
{
    bool accumulate = begin == 0 && w->job->initial;
    if (accumulate)
        load_initial(w, sums);
    for (size_t k = begin; k < end; k += w->job->slab_depth) {
        size_t depth = qg_min_size(w->job->slab_depth, end - k);
        qg_feeder_fill(&w->left, k, depth);
        qg_feeder_fill(&w->right, k, depth);
        qg_panel_multiply(w->left.panel, w->right.panel, accumulate || k > begin, sums, w->job->tile_columns);
    }
}

QG_CLONES static void add_into(const worker *w, float *restrict sums, const float *terms)
{
    size_t columns = w->right.rows, stride = w->job->tile_columns;
    for (size_t row = 0, end = w->left.rows * stride; row < end; row += stride)
        for (size_t i = row; i < row + columns; i++)
            sums[i] += terms[i];
}

QG_CLONES static void integers_to_floats(const worker *w, float *sums)
{
    size_t columns = w->right.rows, stride = w->job->tile_columns;
    float step = w->job->plan->integer_step;
    for (size_t row = 0, end = w->left.rows * stride; row < end; row += stride)
        for (size_t i = row; i < row + columns; i++)
            sums[i] = (float)qg_bits(sums[i]) * step;
}

static void run_block(worker *w, size_t begin, size_t end, float *sums)
{
    const qg_plan *plan = w->job->plan;
    size_t k = begin + qg_min_size(plan->promote, end - begin);
    run_chain(w, begin, k, sums);
    for (size_t next; k < end; k = next) {
        next = k + qg_min_size(plan->promote, end - k);
        run_chain(w, k, next, w->chain);
        add_into(w, sums, w->chain);
    }
    if (plan->adder.kind == QG_ADDER_INTEGER)
        integers_to_floats(w, sums);
}

QG_CLONES static void add_scaled_block(const worker *w, float *restrict sums)
{
    qg_block_order order = w->job->plan->block_order;
    bool swapped = w->job->swapped;
    size_t columns = w->right.rows, stride = w->job->tile_columns;
    const float *right = w->right.row_scales;
    for (size_t i = 0; i < w->left.rows; i++) {
        float left = w->left.row_scales[i], *row = sums + i * stride;
        const float *block = w->block + i * stride;
#pragma omp simd
        for (size_t j = 0; j < columns; j++)
            row[j] = swapped ? qg_add_block(order, row[j], block[j], right[j], left)
                             : qg_add_block(order, row[j], block[j], left, right[j]);
    }
}

static void run_part(worker *w, size_t begin, size_t end, float *sums)
{
    size_t left_period = qg_block_period(w->left.feed, w->left.operand);
    size_t right_period = qg_block_period(w->right.feed, w->right.operand);
    if (!qg_plan_uses(w->job->plan, QG_SCALES_PER_BLOCK)) {
        run_block(w, begin, end, sums);
        return;
    }
    memset(sums, 0, w->left.rows * w->job->tile_columns * sizeof *sums);
    for (size_t k = begin, next; k < end; k = next) {
        next = qg_next_cut(k, left_period, qg_next_cut(k, right_period, end));
        run_block(w, k, next, w->block);
        qg_feeder_find_scales(&w->left, QG_SCALES_PER_BLOCK, k);
        qg_feeder_find_scales(&w->right, QG_SCALES_PER_BLOCK, k);
        add_scaled_block(w, sums);
    }
}

QG_CLONES static void scale_row(const worker *w, size_t i, float *restrict row)
{
    qg_total_order order = w->job->plan->total_order;
    bool swapped = w->job->swapped;
    size_t columns = w->right.rows, first = i * w->job->tile_columns;
    const float left = w->left.row_scales[i], *right = w->right.row_scales, *total = w->total + first;
    if (w->job->plan->adder.kind == QG_ADDER_EXACT) {
        const double *exact_total = (const double *)(const void *)w->total + first;
        for (size_t j = 0; j < columns; j++)
            row[j] = qg_scale_exact_total(exact_total[j], left, right[j]);
        return;
    }
#pragma omp simd
    for (size_t j = 0; j < columns; j++)
        row[j] = swapped ? qg_scale_total(order, total[j], right[j], left)
                         : qg_scale_total(order, total[j], left, right[j]);
}

static void store_tile(worker *w)
{
    qg_feeder_find_scales(&w->left, QG_SCALES_LAST, 0);
    qg_feeder_find_scales(&w->right, QG_SCALES_LAST, 0);
    size_t run = w->job->swapped ? 1 : w->right.rows;
    for (size_t i = 0; i < w->left.rows; i++) {
        float row[MOST_TILE];
        scale_row(w, i, row);
        for (size_t j = 0; j < w->right.rows; j += run)
            qg_store_floats(w->job->y, index_in_y(w, i, j), run, row + j);
    }
}

static void run_tile(worker *w)
{
    const qg_plan *plan = w->job->plan;
    size_t k = qg_min_size(plan->split, plan->k);
    run_part(w, 0, k, w->total);
    for (size_t next; k < plan->k; k = next) {
        next = qg_next_cut(k, plan->split, plan->k);
        run_part(w, k, next, w->part);
        add_into(w, w->total, w->part);
    }
    store_tile(w);
}

/* The multiple of `step` that cuts `length` into even pieces of about `wanted`. */
static size_t even_piece(size_t length, size_t wanted, size_t step)
{
    size_t pieces = qg_max_size(1, (length + wanted / 2) / wanted);
    return qg_round_up(qg_divide_up(length, pieces), step);
}

static size_t count_tiles(const tiling *job)
{
    return qg_divide_up(job->left_rows, job->tile_rows) * qg_divide_up(job->right_rows, job->tile_columns);
}

static void choose_tiles(tiling *job, size_t threads)
{
    const qg_plan *plan = job->plan;
    /* A right side of a few rows would leave most lanes idle. The adders are symmetric. */
    job->swapped = plan->n < STRIP && plan->m > 2 * plan->n;
    job->left_rows = job->swapped ? plan->n : plan->m;
    job->right_rows = job->swapped ? plan->m : plan->n;

    bool packs_small = plan->adder.kind == QG_ADDER_INTEGER || plan->adder.kind == QG_ADDER_GROUPED;
    bool one_chain = plan->promote == SIZE_MAX && !qg_plan_uses(plan, QG_SCALES_PER_BLOCK);
    size_t rows = packs_small && one_chain ? 2 * TILE : TILE;
    /* A short left side is cheap to pack again, and narrow tiles leave room for long runs along K. */
    size_t columns = job->left_rows <= STRIP / 4 ? STRIP : rows;
    for (;;) {
        job->tile_rows = even_piece(job->left_rows, rows, 4);
        job->tile_columns = even_piece(job->right_rows, columns, STRIP);
        size_t tiles = count_tiles(job);
        if (8 * tiles >= 7 * qg_round_up(tiles, threads) || rows <= STRIP / 4)
            break;
        if (columns > STRIP && columns >= rows)
            columns /= 2;
        else
            rows /= 2;
    }
    size_t depth =
        qg_max_size(64, (packs_small ? 8 : 1) * SLAB_FLOATS / (job->tile_rows + job->tile_columns));
    size_t step = depth < 128 ? 64 : 128;
    job->slab_depth = qg_min_size(depth / step * step, qg_round_up(plan->k, step));
}

static size_t level_floats(const tiling *job)
{
    return job->tile_rows * job->tile_columns;
}

static size_t worker_bytes(const worker *w)
{
    return qg_feeder_bytes(&w->left) + qg_feeder_bytes(&w->right) + 4 * level_floats(w->job) * sizeof(float);
}

static void place_worker(worker *w, char *memory)
{
    qg_feeder_place(&w->left, memory);
    memory += qg_feeder_bytes(&w->left);
    qg_feeder_place(&w->right, memory);
    w->total = (float *)(memory + qg_feeder_bytes(&w->right));
    w->part = w->total + level_floats(w->job);
    w->block = w->part + level_floats(w->job);
    w->chain = w->block + level_floats(w->job);
}

static void run_tiles(const qg_context *context, worker w, char *memory)
{
    const tiling *job = w.job;
    size_t tiles = count_tiles(job), across = qg_divide_up(job->right_rows, job->tile_columns);
    place_worker(&w, memory);
#pragma omp for schedule(dynamic)
    for (size_t tile = 0; tile < tiles; tile++) {
        w.left.first_row = tile / across * job->tile_rows;
        w.left.rows = qg_min_size(job->tile_rows, job->left_rows - w.left.first_row);
        w.right.first_row = tile % across * job->tile_columns;
        w.right.rows = qg_min_size(job->tile_columns, job->right_rows - w.right.first_row);
        run_tile(&w);
        qg_report_progress(context, tile + 1, tiles);
    }
}

qg_status qg_cpu_product(qg_context *context, const qg_plan *plan, const qg_quantized *x,
                         const qg_quantized *w, const qg_tensor *initial, const qg_tensor *y)
{
    /* Packing a row costs about as much as multiplying it by a few others. */
    double work = ((double)plan->m + 8) * ((double)plan->n + 8) * (double)plan->k;
    size_t threads = (size_t)qg_team_size(context, (size_t)fmin(work / WORK_PER_THREAD, QG_MAX_THREADS));
    tiling job = {.plan = plan, .initial = initial, .y = y};
    choose_tiles(&job, threads);
    threads = qg_min_size(threads, count_tiles(&job));

    worker pattern = {
        .job = &job,
        .left = {plan, job.swapped ? &plan->w : &plan->x, job.swapped ? w : x, context->isa, QG_LEFT,
                 job.tile_rows, .max_depth = job.slab_depth},
        .right = {plan, job.swapped ? &plan->x : &plan->w, job.swapped ? x : w, context->isa, QG_RIGHT,
                  job.tile_columns, .max_depth = job.slab_depth},
    };
    /* In one piece, which malloc keeps for the next call: faulting it in again would outlast a small product.
     */
    char *memory = qg_allocate(context, threads, worker_bytes(&pattern));
    if (!memory)
        return QG_OUT_OF_MEMORY;
#pragma omp parallel num_threads((int)threads)
    run_tiles(context, pattern, memory + (size_t)omp_get_thread_num() * worker_bytes(&pattern));
    free(memory);
    return QG_OK;
}
