/* The chip models on CUDA cores. The host lists the plan's steps, a pass packs both operands for them, and a
 * tiled kernel runs them, adding up chains, blocks and parts as plan.h lays down. */
#include "gpu/launch.cuh"
#include "realquant/gpu_adders.cuh"
#include "realquant/gpu_passes.h"

#include <cuda_pipeline_primitives.h>
#include <stdlib.h>
#include <type_traits>

namespace
{

enum { THREADS = THREADS_DOWN * THREADS_ACROSS };

/* Of each row, in one copy to shared memory. A thin tile's step is over sooner than a copy. */
template <int ROWS> constexpr int STAGE_WORDS = ROWS < QUAD ? 200 : 56;

/* A warp packs this many steps of adjacent rows, so that it reads whole lines and writes whole sectors. */
enum { PACKED_STEPS = 4 };

/* The largest unit that ends with a step. */
enum ending : uint8_t { ENDS_NOTHING, ENDS_CHAIN, ENDS_BLOCK, ENDS_PART };

struct plan_step {
    size_t first, x_block, w_block;
    int32_t count;
    ending ends;
    bool in_later_chain; /* of its block */
};

/* Returns the number of steps, and writes them unless `steps` is NULL. */
size_t list_steps(const qg_gpu_job *job, size_t length, plan_step *steps)
{
    const qg_plan *plan = job->plan;
    size_t x_period = qg_block_period(&plan->x, job->x), w_period = qg_block_period(&plan->w, job->w);
    size_t count = 0;
    for (size_t k = 0, part_end = 0, block_start = 0, block_end = 0, chain_end = 0; k < plan->k; count++) {
        if (k == part_end)
            part_end = qg_next_cut(k, plan->split, plan->k);
        if (k == block_end) {
            block_start = k;
            block_end = qg_next_cut(k, x_period, qg_next_cut(k, w_period, part_end));
        }
        if (k == chain_end)
            chain_end = k + qg_min_size(plan->promote, block_end - k);
        size_t end = qg_min_size(k + length, chain_end);
        if (steps)
            steps[count] = {k,
                            k / x_period,
                            k / w_period,
                            (int32_t)(end - k),
                            ending((end == chain_end) + (end == block_end) + (end == part_end)),
                            k - block_start >= plan->promote};
        k = end;
    }
    return count;
}

/* An operand packed as [step][word][padded_rows]. */
struct packed_operand {
    qg_source_rows source;
    size_t padded_rows;
    uint32_t *words;
    const float *block_scales; /* [blocks][padded_rows] */

    __device__ const float *scales_of(size_t block) const
    {
        return block_scales + block * padded_rows;
    }
};

struct model_job {
    packed_operand x, w;
    qg_adder adder;
    qg_block_order block_order;
    float integer_step;
    const plan_step *steps;
    size_t step_count;
    const float *initial; /* [x rows][w rows], or NULL */
    void *totals;         /* [x padded_rows][w padded_rows] */
};

template <class Adder> __global__ void pack_steps(const __grid_constant__ model_job job)
{
    const packed_operand &operand = blockIdx.y ? job.w : job.x;
    size_t task = qg_begin_pass(), row = task / PACKED_STEPS % operand.padded_rows;
    size_t step = task / PACKED_STEPS / operand.padded_rows * PACKED_STEPS + task % PACKED_STEPS;
    if (step >= job.step_count)
        return;
    packing share = {operand.source,
                     row,
                     job.steps[step].first,
                     row < operand.source.rows ? job.steps[step].count : 0,
                     blockIdx.y ? 0.0f : -0.0f,
                     operand.words + step * Adder::words(job.adder) * operand.padded_rows + row,
                     operand.padded_rows};
    Adder::pack(job.adder, share);
}

/* Where a thread's results lie in the padded product. */
struct place {
    size_t first_row, first_column;

    __device__ size_t row(int i) const
    {
        return first_row + i / QUAD * QUAD * THREADS_DOWN + i % QUAD;
    }

    __device__ size_t column(int j) const
    {
        return first_column + j / QUAD * QUAD * THREADS_ACROSS + j % QUAD;
    }
};

/* The sums above the chain, for one thread. */
template <int ROWS> struct alignas(16) outer_sums {
    float block[ROWS][COLUMNS<ROWS>], part[ROWS][COLUMNS<ROWS>], total[ROWS][COLUMNS<ROWS>];

    /* They are seldom touched, so hiding their address keeps them in memory, out of the registers. */
    __device__ __forceinline__ outer_sums *cleared()
    {
        outer_sums *hidden = this;
        asm("" : "+l"(hidden));
        hidden = (outer_sums *)__builtin_assume_aligned(hidden, 16);
        FOR_EACH_RESULT (i, j) {
            hidden->part[i][j] = 0;
            hidden->total[i][j] = -0.0f;
        }
        return hidden;
    }

    __device__ __forceinline__ void add_chain(const model_job &job, place at, plan_step step,
                                              float (&sums)[ROWS][COLUMNS<ROWS>])
    {
        if (step.in_later_chain)
            FOR_EACH_RESULT (i, j)
                sums[i][j] += block[i][j];
        if (step.ends == ENDS_CHAIN) {
            FOR_EACH_RESULT (i, j)
                block[i][j] = sums[i][j];
            return;
        }
        const float *x_scales = job.x.scales_of(step.x_block), *w_scales = job.w.scales_of(step.w_block);
        FOR_EACH_RESULT (i, j)
            part[i][j] = qg_add_block(job.block_order, part[i][j], sums[i][j], __ldg(x_scales + at.row(i)),
                                      __ldg(w_scales + at.column(j)));
        if (step.ends == ENDS_PART) {
            FOR_EACH_RESULT (i, j) {
                total[i][j] += part[i][j];
                part[i][j] = 0;
            }
        }
    }
};

/* Starts copying `count` lines of a tile's words to shared memory. */
template <int ROWS>
__device__ void start_loading(const model_job &job, place tile, size_t first_line, int count, uint32_t *stage)
{
    using words = step_words<ROWS>;
    constexpr int QUADS = words::LINE / QUAD, LINES_AT_ONCE = THREADS / QUADS;
    int in_line = threadIdx.x % QUADS * QUAD, line = threadIdx.x / QUADS;
    bool of_x = in_line < words::X_ROWS;
    size_t stride = of_x ? job.x.padded_rows : job.w.padded_rows;
    const uint32_t *from =
        (of_x ? job.x.words + tile.first_row : job.w.words + tile.first_column - words::X_ROWS) +
        (first_line + line) * stride + in_line;
    if (line < LINES_AT_ONCE)
        for (; line < count; line += LINES_AT_ONCE, from += LINES_AT_ONCE * stride)
            __pipeline_memcpy_async(stage + line * words::LINE + in_line, from, sizeof(uint4));
    __pipeline_commit();
}

template <class Sum> __device__ Sum initial_sum(const model_job &job, size_t row, size_t column)
{
    if (!job.initial || row >= job.x.source.rows || column >= job.w.source.rows)
        return 0;
    float value = job.initial[row * job.w.source.rows + column];
    return std::is_integral_v<Sum> ? (Sum)__float2int_rn(value) : (Sum)value;
}

template <class Adder>
__global__ void __launch_bounds__(THREADS, 2) run_steps(const __grid_constant__ model_job job)
{
    using Sum = typename Adder::sum;
    constexpr int ROWS = Adder::ROWS;
    constexpr bool EXACT = std::is_same_v<Sum, double>;
    using words = step_words<ROWS>;
    extern __shared__ uint4 shared[];
    auto *stages = (uint32_t(*)[STAGE_WORDS<ROWS> * words::LINE]) shared;

    size_t tiles_down = job.x.padded_rows / words::X_ROWS;
    place tile = {blockIdx.x % tiles_down * words::X_ROWS, blockIdx.x / tiles_down * words::W_ROWS};
    int down = threadIdx.x / THREADS_ACROSS * RUN<ROWS>, across = threadIdx.x % THREADS_ACROSS * RUN<ROWS>;
    place at = {tile.first_row + down, tile.first_column + across};
    int step_lines = Adder::words(job.adder), stage_steps = STAGE_WORDS<ROWS> / step_lines;
    auto steps_from = [&](size_t first) { return (int)qg_min_size(stage_steps, job.step_count - first); };
    start_loading<ROWS>(job, tile, 0, steps_from(0) * step_lines, stages[0]);

    Sum c[ROWS][COLUMNS<ROWS>];
    FOR_EACH_RESULT (i, j)
        c[i][j] = initial_sum<Sum>(job, at.row(i), at.column(j));
    outer_sums<ROWS> storage, *outer = storage.cleared();

    for (size_t first = 0, stage = 0; first < job.step_count; first += stage_steps, stage ^= 1) {
        __pipeline_wait_prior(0);
        __syncthreads();
        if (size_t next = first + stage_steps; next < job.step_count)
            start_loading<ROWS>(job, tile, next * step_lines, steps_from(next) * step_lines,
                                stages[stage ^ 1]);
        for (int s = 0; s < steps_from(first); s++) {
            ending ends = job.steps[first + s].ends;
            const uint32_t *lines = stages[stage] + s * step_lines * words::LINE;
            Adder::run(job.adder, {lines + down, lines + words::X_ROWS + across}, c);
            if (!EXACT && ends != ENDS_NOTHING) {
                float chain[ROWS][COLUMNS<ROWS>];
                FOR_EACH_RESULT (i, j) {
                    chain[i][j] = (float)c[i][j] * (std::is_integral_v<Sum> ? job.integer_step : 1);
                    c[i][j] = 0;
                }
                outer->add_chain(job, at, job.steps[first + s], chain);
            }
        }
    }
    using Total = std::conditional_t<EXACT, double, float>;
    FOR_EACH_RESULT (i, j)
        ((Total *)job.totals)[at.row(i) * job.w.padded_rows + at.column(j)] =
            EXACT ? c[i][j] : outer->total[i][j];
}

qg_status upload_steps(qg_context *context, const qg_gpu_job *job, size_t length, model_job *model)
{
    model->step_count = list_steps(job, length, NULL);
    size_t bytes = model->step_count * sizeof(plan_step);
    QG_TRY(qg_gpu_scratch(context, bytes, (void **)&model->steps));
    auto *steps = (plan_step *)qg_allocate(context, model->step_count, sizeof(plan_step));
    if (!steps)
        return QG_OUT_OF_MEMORY;
    list_steps(job, length, steps);
    qg_status status = qg_gpu_copy(context, (void *)model->steps, steps, bytes);
    free(steps);
    return status;
}

/* An operand without them has one block, with scales of 1. */
qg_status stage_block_scales(qg_context *context, const qg_gpu_job *job, model_job *model)
{
    size_t k = job->plan->k;
    size_t periods[] = {qg_block_period(&job->plan->x, job->x), qg_block_period(&job->plan->w, job->w)};
    packed_operand *operands[] = {&model->x, &model->w};
    qg_scale_table tables[2];
    for (int i = 0; i < 2; i++) {
        size_t rows = operands[i]->padded_rows, blocks = qg_divide_up(k, periods[i]);
        tables[i] = {QG_SCALES_PER_BLOCK, rows, blocks, 1, qg_min_size(periods[i], k), QG_BY_COLUMNS};
        QG_TRY(qg_gpu_scratch(context, rows * blocks * sizeof(float), &tables[i].entries));
        operands[i]->block_scales = (const float *)tables[i].entries;
    }
    return qg_stage_scales(context, job, &tables[0], &tables[1]);
}

template <class Adder> qg_status pack_operands(qg_context *context, model_job *model)
{
    size_t row_bytes = model->step_count * Adder::words(model->adder) * sizeof(uint32_t);
    for (packed_operand *operand : {&model->x, &model->w})
        QG_TRY(qg_gpu_scratch(context, operand->padded_rows * row_bytes, (void **)&operand->words));
    size_t shares = qg_round_up(model->step_count, PACKED_STEPS) *
                    qg_max_size(model->x.padded_rows, model->w.padded_rows);
    return qg_launch_pass(context, "packing operands", pack_steps<Adder>, shares, 2, *model);
}

template <class Adder> qg_status run_model(qg_context *context, const qg_gpu_job *job)
{
    using words = step_words<Adder::ROWS>;
    const qg_plan *plan = job->plan;
    model_job model = {{qg_read_rows(plan, &plan->x, job->x), qg_round_up(plan->m, words::X_ROWS)},
                       {qg_read_rows(plan, &plan->w, job->w), qg_round_up(plan->n, words::W_ROWS)},
                       plan->adder,
                       plan->block_order,
                       plan->integer_step};
    model.initial = job->initial ? (const float *)job->initial->data : NULL;
    QG_TRY(upload_steps(context, job, Adder::length(plan->adder), &model));
    QG_TRY(pack_operands<Adder>(context, &model));
    QG_TRY(stage_block_scales(context, job, &model));

    size_t results = model.x.padded_rows * model.w.padded_rows;
    QG_TRY(qg_gpu_scratch(context, results * sizeof(typename Adder::sum), &model.totals));
    constexpr int SHARED_BYTES = 2 * STAGE_WORDS<Adder::ROWS> * words::LINE * sizeof(uint32_t);
    /* Not by qg_launch(): a few blocks that start early would crowd onto the first free multiprocessors. */
    cudaFuncSetAttribute(run_steps<Adder>, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES);
    run_steps<Adder><<<results / (words::X_ROWS * words::W_ROWS), THREADS, SHARED_BYTES>>>(model);
    QG_TRY(qg_gpu_check(context, cudaGetLastError(), "running a chip model"));
    qg_totals totals = {plan->adder.kind == QG_ADDER_EXACT ? QG_EXACT_TOTALS : QG_FLOAT_TOTALS, model.totals,
                        model.w.padded_rows};
    return qg_finish_totals(context, job, &totals);
}

template <int ROWS> size_t count_tiles(const qg_plan *plan)
{
    return qg_divide_up(plan->m, step_words<ROWS>::X_ROWS) * qg_divide_up(plan->n, step_words<ROWS>::W_ROWS);
}

} // namespace

qg_status qg_run_gpu_model(qg_context *context, const qg_gpu_job *job)
{
    const qg_adder &adder = job->plan->adder;
    bool narrow = job->plan->short_range && adder.bits <= MOST_NARROW_BITS;
    size_t multiprocessors = qg_gpu_find(context)->multiprocessors;
    auto run = adder.kind == QG_ADDER_EXACT                      ? run_model<exact_adder>
               : adder.kind == QG_ADDER_INTEGER                  ? run_model<integer_adder>
               : adder.kind == QG_ADDER_GROUPED                  ? run_model<grouped_adder>
               : !narrow                                         ? run_model<wide_adder>
               : count_tiles<4>(job->plan) < multiprocessors     ? run_model<narrow_adder<2>>
               : count_tiles<8>(job->plan) < 2 * multiprocessors ? run_model<narrow_adder<4>>
                                                                 : run_model<narrow_adder<8>>;
    qg_status status = run(context, job);
    qg_gpu_drop_scratch(context);
    return status;
}
