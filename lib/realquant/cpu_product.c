/* Each thread takes tiles of the result, and walks K for each in the order that plan.h lays down. */
#include "realquant/cpu_product.h"

#include "core/tensor.h"
#include "realquant/feeder.h"

#include <omp.h>
#include <stdlib.h>

enum {
    STRIP = 64,      /* right rows that fill every kernel's lanes */
    MOST_TILE = 256, /* packing costs about a tenth at this size, and a tile's sums still fit the L2 cache */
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

static size_t tile_size(const worker *w)
{
    return w->left.rows * w->job->tile_columns;
}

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

QG_CLONES static void add_into(float *restrict sums, const float *terms, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] += terms[i];
}

QG_CLONES static void integers_to_floats(float *sums, size_t count, float step)
{
    for (size_t i = 0; i < count; i++)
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
        add_into(sums, w->chain, tile_size(w));
    }
    if (plan->adder.kind == QG_ADDER_INTEGER)
        integers_to_floats(sums, tile_size(w), plan->integer_step);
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
    if (left_period == SIZE_MAX && right_period == SIZE_MAX) {
        run_block(w, begin, end, sums);
        return;
    }
    memset(sums, 0, tile_size(w) * sizeof *sums);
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
        add_into(w->total, w->part, tile_size(w));
    }
    store_tile(w);
}

/* The least multiple of `step` that covers `length` in as many pieces as `most` does. */
static size_t even_piece(size_t length, size_t most, size_t step)
{
    return qg_round_up(qg_divide_up(length, qg_divide_up(length, most)), step);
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

    /* A short left side is cheap to pack again, and narrow tiles leave room for long runs of each right row.
     */
    size_t most_rows = MOST_TILE, most_columns = job->left_rows <= STRIP / 4 ? STRIP : MOST_TILE;
    for (;;) {
        job->tile_rows = even_piece(job->left_rows, most_rows, 4);
        job->tile_columns = even_piece(job->right_rows, most_columns, STRIP);
        size_t tiles = count_tiles(job);
        if (8 * tiles >= 7 * qg_round_up(tiles, threads) || most_rows <= STRIP / 4)
            break;
        if (most_columns > STRIP && most_columns >= most_rows)
            most_columns /= 2;
        else
            most_rows /= 2;
    }
    bool packs_small = plan->adder.kind == QG_ADDER_INTEGER || plan->adder.kind == QG_ADDER_GROUPED;
    size_t depth = (packs_small ? 4 : 1) * SLAB_FLOATS / (job->tile_rows + job->tile_columns);
    size_t step = depth < 128 ? 64 : 128;
    job->slab_depth = qg_min_size(depth / step * step, qg_round_up(plan->k, step));
}

static qg_status create_worker(qg_context *context, const tiling *job, const qg_quantized *x,
                               const qg_quantized *w, worker *made)
{
    const qg_plan *plan = job->plan;
    size_t level = job->tile_rows * job->tile_columns;
    made->job = job;
    made->total = qg_allocate(context, 4 * level, sizeof(float));
    if (!made->total)
        return QG_OUT_OF_MEMORY;
    if (job->right_rows % job->tile_columns) /* Whole-tile passes also cover the columns past the last. */
        memset(made->total, 0, 4 * level * sizeof(float));
    made->part = made->total + level;
    made->block = made->part + level;
    made->chain = made->block + level;
    QG_TRY(qg_feeder_create(context, plan, job->swapped ? &plan->w : &plan->x, job->swapped ? w : x, QG_LEFT,
                            job->tile_rows, job->slab_depth, &made->left));
    return qg_feeder_create(context, plan, job->swapped ? &plan->x : &plan->w, job->swapped ? x : w, QG_RIGHT,
                            job->tile_columns, job->slab_depth, &made->right);
}

static void run_tiles(const qg_context *context, const tiling *job, worker *workers, int team)
{
    size_t tiles = count_tiles(job), across = qg_divide_up(job->right_rows, job->tile_columns);
#pragma omp parallel for schedule(dynamic) num_threads(team)
    for (size_t tile = 0; tile < tiles; tile++) {
        worker w = workers[omp_get_thread_num()];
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
    tiling job = {.plan = plan, .initial = initial, .y = y};
    choose_tiles(&job, (size_t)qg_team_size(context, (size_t)fmin(work / WORK_PER_THREAD, QG_MAX_THREADS)));
    int team = qg_team_size(context, (size_t)fmin(work / WORK_PER_THREAD, (double)count_tiles(&job)));

    worker *workers = qg_allocate(context, (size_t)team, sizeof *workers);
    if (!workers)
        return QG_OUT_OF_MEMORY;
    memset(workers, 0, (size_t)team * sizeof *workers);
    qg_status status = QG_OK;
    for (int i = 0; i < team && status == QG_OK; i++)
        status = create_worker(context, &job, x, w, &workers[i]);
    if (status == QG_OK)
        run_tiles(context, &job, workers, team);
    for (int i = 0; i < team; i++) {
        qg_feeder_free(&workers[i].left);
        qg_feeder_free(&workers[i].right);
        free(workers[i].total);
    }
    free(workers);
    return status;
}
