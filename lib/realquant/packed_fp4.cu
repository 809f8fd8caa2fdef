/* Preparing operands for the packed FP4 kernel, and choosing its tiles. */
#include "realquant/packed_fp4.h"

#include "realquant/gpu_passes.h"
#include "realquant/gpu_source.cuh"
#include "realquant/packed_fp4_kernel.cuh"

namespace
{

enum { MOST_W_ROWS = 256, WORD_CODES = 8, WARP_ROWS = 8, WARP_STAGES = 4 };

struct preparation {
    qg_source_rows x, w;
    uint4 *x_values; /* [x.rows][x_words] */
    uint4 *w_scales;
    uint32_t x_words, padded_n, stages;
    size_t x_tasks;

    __host__ __device__ size_t scale_tasks() const
    {
        return padded_n * qg_round_up(stages, WARP_STAGES);
    }

    __device__ void expand_x(size_t task) const
    {
        size_t row = qg_source_rows::block_of(task, x_words), k = (task - row * x_words) * WORD_CODES;
        uint32_t word = ((const uint32_t *)x.codes)[task];
        nv_bfloat162 scale = __float2bfloat162_rn(x.scale(QG_SCALES_EXPANDED, row, k));
        x_values[task] = {expand_byte(word, 0, scale), expand_byte(word, 1, scale),
                          expand_byte(word, 2, scale), expand_byte(word, 3, scale)};
    }

    /* A warp turns a patch over, so that it reads and writes whole sectors. Past the end, where the codes
     * are zeros, the last scale repeats. */
    __device__ void widen_w_scales(size_t task) const
    {
        size_t warp = task / 32, patches_down = padded_n / WARP_ROWS,
               band = qg_source_rows::block_of(warp, patches_down);
        size_t row = (warp - band * patches_down) * WARP_ROWS + task % WARP_ROWS;
        size_t stage = band * WARP_STAGES + task % 32 / WARP_ROWS;
        if (stage >= stages)
            return;
        alignas(uint4) nv_bfloat16 scales[2 * STEPS];
#pragma unroll
        for (int step = 0; step < 2 * STEPS; step++) {
            size_t k = qg_min_size(stage * STAGE_DEPTH + step * STEP_DEPTH, w.depth - 1);
            scales[step] = w.scale(QG_SCALES_EXPANDED, qg_min_size(row, w.rows - 1), k);
        }
        w_scales[stage * padded_n + row] = *(uint4 *)scales;
    }
};

__global__ void prepare(const __grid_constant__ preparation job)
{
    size_t task = qg_begin_pass(), scale_tasks = job.scale_tasks();
    if (task < scale_tasks)
        job.widen_w_scales(task);
    else if (task - scale_tasks < job.x_tasks)
        job.expand_x(task - scale_tasks);
}

/* e2m1 with scales that bf16 holds exactly, and that change only between steps. */
bool expands_in_registers(const qg_feed *feed, const qg_quantized *operand)
{
    const qg_format &format = operand->format;
    return format.element.bits == 4 && format.element.exponent_bits == 2 &&
           (feed->scales != QG_SCALES_EXPANDED ||
            (format.scale_type != QG_SCALE_F32 && operand->block_columns % STEP_DEPTH == 0));
}

qg_tiled_array tiled(const qg_staged_codes &staged, size_t box_bytes, size_t box_rows)
{
    size_t bytes = staged.rows * staged.row_bytes;
    return {staged.codes,
            {staged.row_bytes, staged.rows, 1, 1},
            {staged.row_bytes, bytes, bytes},
            box_bytes,
            box_rows};
}

struct fp4_launch {
    qg_staged_codes x, w;
    preparation prepared;
    fp4_job job;
};

template <class Tiling> qg_status launch(qg_context *context, fp4_launch *all)
{
    qg_tiled_array x = tiled(all->x, 2 * HALF_DEPTH, Tiling::x_box_rows(all->job.m)),
                   w = tiled(all->w, STAGE_DEPTH / 2, Tiling::W_ROWS);
    QG_TRY(qg_encode_tensor_map(context, &x, &all->job.x));
    QG_TRY(qg_encode_tensor_map(context, &w, &all->job.w));
    size_t resident = qg_gpu_find(context)->multiprocessors * Tiling::BLOCKS_AT_ONCE;
    return qg_launch(context, "multiplying packed FP4", multiply_packed_fp4<Tiling>,
                     qg_min_size(Tiling::count(all->job.m, all->job.n), resident), Tiling::THREADS,
                     sizeof(typename Tiling::memory), all->job);
}

struct choice {
    qg_status (*launch)(qg_context *, fp4_launch *);
    size_t (*count)(size_t, size_t);
    int cycles; /* that a multiprocessor spends on one stage of a tile */
};

template <int GROUPS, int SLICES, int X_ROWS> constexpr choice tiling(int cycles)
{
    return {launch<fp4_tiling<GROUPS, SLICES, X_ROWS>>, fp4_tiling<GROUPS, SLICES, X_ROWS>::count, cycles};
}

const choice &choose_tiling(const qg_plan *plan, size_t multiprocessors)
{
    static constexpr choice choices[] = {tiling<2, 1, 256>(1080), tiling<2, 1, 192>(830),
                                         tiling<2, 1, 128>(600), tiling<1, 1, 64>(240)};
    auto cycles = [&](const choice &c) {
        return qg_divide_up(c.count(plan->m, plan->n), multiprocessors) * c.cycles;
    };
    const choice *best = choices;
    for (const choice &c : choices)
        best = cycles(c) < cycles(*best) ? &c : best;
    return *best;
}

qg_status provide_x(qg_context *context, const qg_gpu_job *job, fp4_launch *all)
{
    const qg_plan *plan = job->plan;
    all->x = {&plan->x, job->x, qg_codes_are_native(plan, &plan->x, job->x), plan->m,
              qg_round_up(2 * plan->k, 16)};
    if (!expands_in_registers(&plan->x, job->x) || plan->k % WORD_CODES || (uintptr_t)job->x->codes % 4)
        return qg_provide_codes(context, plan, &all->x);
    QG_TRY(qg_gpu_scratch(context, plan->m * all->x.row_bytes, &all->x.codes));
    all->prepared.x_values = (uint4 *)all->x.codes;
    all->prepared.x_words = plan->k / WORD_CODES;
    all->prepared.x_tasks = plan->m * all->prepared.x_words;
    return QG_OK;
}

qg_status run(qg_context *context, const qg_gpu_job *job)
{
    const qg_plan *plan = job->plan;
    fp4_launch all = {};
    preparation &prepared = all.prepared;
    prepared.x = qg_read_rows(plan, &plan->x, job->x);
    prepared.w = qg_read_rows(plan, &plan->w, job->w);
    prepared.padded_n = qg_round_up(plan->n, MOST_W_ROWS);
    prepared.stages = qg_divide_up(plan->k, STAGE_DEPTH);
    QG_TRY(provide_x(context, job, &all));
    all.w = {&plan->w, job->w, true, plan->n, qg_round_up(job->w->row_bytes, 16)};
    QG_TRY(qg_provide_codes(context, plan, &all.w));
    QG_TRY(qg_gpu_scratch(context, sizeof(uint4) * prepared.stages * prepared.padded_n,
                          (void **)&prepared.w_scales));
    QG_TRY(qg_launch_pass(context, "preparing packed FP4", prepare, prepared.scale_tasks() + prepared.x_tasks,
                          1, prepared));

    fp4_job &product = all.job;
    product = {{},
               {},
               prepared.w_scales,
               (int)plan->m,
               (int)plan->n,
               (int)prepared.padded_n,
               (int)prepared.stages,
               job->y->data,
               plan->n,
               job->y->type,
               job->x->global_decode * job->w->global_decode};
    const choice &chosen = choose_tiling(plan, qg_gpu_find(context)->multiprocessors);
    if (!qg_plan_uses(plan, QG_SCALES_LAST) && job->y->type != QG_F64)
        return chosen.launch(context, &all);
    product.y_stride = prepared.padded_n;
    product.y_type = QG_F32;
    product.alpha = 1;
    QG_TRY(qg_gpu_scratch(context, plan->m * product.y_stride * sizeof(float), &product.y));
    QG_TRY(chosen.launch(context, &all));
    qg_totals totals = {QG_FLOAT_TOTALS, product.y, product.y_stride};
    return qg_finish_totals(context, job, &totals);
}

} // namespace

bool qg_packed_fp4_fits(qg_context *context, const qg_gpu_job *job)
{
    const qg_plan *plan = job->plan;
    bool fits_int = qg_max_size(qg_max_size(plan->m, plan->n), plan->k) < 1 << 29;
    return qg_gpu_find(context)->compute_capability == 90 && plan->instruction == QG_INSTRUCTION_16_BIT &&
           plan->carrier == QG_BF16 && expands_in_registers(&plan->w, job->w) && fits_int &&
           qg_built_for_hopper();
}

qg_status qg_run_packed_fp4(qg_context *context, const qg_gpu_job *job)
{
    qg_status status = run(context, job);
    qg_gpu_drop_scratch(context);
    return status;
}
