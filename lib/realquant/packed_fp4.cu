/* Preparing operands for the packed FP4 kernel, and choosing its tiles. */
#include "realquant/packed_fp4.h"

#include "realquant/gpu_passes.h"
#include "realquant/gpu_source.cuh"
#include "realquant/packed_fp4_kernel.cuh"

namespace
{

enum { MOST_W_ROWS = 128, STAGE_STEPS = 2 * STEPS, WARP_ROWS = 8, WARP_STAGES = 4 };

/* e2m1 with one-byte scales, which bf16 holds exactly, for a power of two of steps; or with none. */
bool expands_in_registers(const qg_feed *feed, const qg_quantized *operand)
{
    const qg_format &format = operand->format;
    size_t block = operand->block_columns;
    return format.element.bits == 4 && format.element.exponent_bits == 2 &&
           (feed->scales != QG_SCALES_EXPANDED ||
            (format.scale_type != QG_SCALE_F32 && block >= STEP_DEPTH && !(block & (block - 1))));
}

/* Such an operand's scales. The general reader would take longer than a thin product does. */
struct step_scales {
    const uint8_t *codes; /* or NULL */
    qg_scale_type type;
    size_t block_rows;
    uint32_t columns, shift;

    step_scales(const qg_feed *feed, const qg_quantized *operand)
        : codes(feed->scales == QG_SCALES_EXPANDED ? (const uint8_t *)operand->scales : NULL),
          type(operand->format.scale_type), block_rows(operand->block_rows), columns(operand->scale_columns),
          shift(codes ? __builtin_ctzll(operand->block_columns / STEP_DEPTH) : 0)
    {
    }

    /* The whole block calls this. */
    __device__ void decode_all(nv_bfloat16 *values) const
    {
        static_assert(QG_PASS_THREADS == UINT8_MAX + 1, "a thread for each code");
        values[threadIdx.x] =
            type == QG_SCALE_UE4M3 ? qg_decode_ue4m3(threadIdx.x) : qg_decode_e8m0(threadIdx.x);
        __syncthreads();
    }

    /* Past the end, where the elements are zeros, the last scale repeats. */
    template <int COUNT>
    __device__ void read(const nv_bfloat16 *values, size_t row, uint32_t first_step,
                         nv_bfloat16 (&scales)[COUNT]) const
    {
        const uint8_t *line = codes + qg_source_rows::block_of(row, block_rows) * columns;
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            scales[i] = codes ? values[line[min((first_step + i) >> shift, columns - 1)]] : nv_bfloat16(1.0f);
    }
};

/* X becomes bf16 in the order of expand_codes(), and W's scales a table. */
struct preparation {
    step_scales x_scales, w_scales;
    bool x_is_packed; /* or else bf16 */
    uint32_t n, padded_n, stages, x_steps;
    size_t x_tasks;
    const void *x;
    uint4 *x_values, *w_table;

    /* Whole blocks of threads. */
    __host__ __device__ size_t table_tasks() const
    {
        return padded_n * qg_round_up(stages, WARP_STAGES);
    }

    __device__ void fill_x(size_t task, const nv_bfloat16 *scale_values) const
    {
        uint2 pairs[4];
        if (x_is_packed) {
            size_t row = qg_source_rows::block_of(task, x_steps);
            uint2 codes = ((const uint2 *)x)[task];
            nv_bfloat16 scale[1];
            x_scales.read(scale_values, row, task - row * x_steps, scale);
            for (int t = 0; t < 4; t++)
                pairs[t] = expand_codes(codes, t, scale[0]);
        } else {
            uint4 halves[2] = {((const uint4 *)x)[2 * task], ((const uint4 *)x)[2 * task + 1]};
            const auto *words = (const uint32_t *)halves;
            for (int t = 0; t < 4; t++)
                pairs[t] = {__byte_perm(words[t], words[4 + t], 0x5410),
                            __byte_perm(words[t], words[4 + t], 0x7632)};
        }
        x_values[2 * task] = {pairs[0].x, pairs[1].x, pairs[2].x, pairs[3].x};
        x_values[2 * task + 1] = {pairs[0].y, pairs[1].y, pairs[2].y, pairs[3].y};
    }

    /* A warp turns a patch over, so that it reads and writes whole sectors. */
    __device__ void fill_table(size_t task, const nv_bfloat16 *scale_values) const
    {
        size_t warp = task / 32, patches_down = padded_n / WARP_ROWS;
        uint32_t band = qg_source_rows::block_of(warp, patches_down);
        uint32_t row = (warp - band * patches_down) * WARP_ROWS + task % WARP_ROWS;
        uint32_t stage = band * WARP_STAGES + task % 32 / WARP_ROWS;
        alignas(uint4) nv_bfloat16 scales[STAGE_STEPS];
        w_scales.read(scale_values, min(row, n - 1), stage * STAGE_STEPS, scales);
        if (stage < stages)
            w_table[(size_t)stage * padded_n + row] = *(uint4 *)scales;
    }
};

__global__ void prepare(const __grid_constant__ preparation job)
{
    __shared__ nv_bfloat16 scale_values[QG_PASS_THREADS];
    size_t table_tasks = job.table_tasks();
    bool fills_table = blockIdx.x < table_tasks / QG_PASS_THREADS;
    (fills_table ? job.w_scales : job.x_scales).decode_all(scale_values);
    size_t task = qg_begin_pass();
    if (fills_table)
        job.fill_table(task, scale_values);
    else if (task - table_tasks < job.x_tasks)
        job.fill_x(task - table_tasks, scale_values);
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
    fp4_job job;
};

template <class Tiling> qg_status launch(qg_context *context, fp4_launch *all)
{
    qg_tiled_array x = tiled(all->x, 2 * HALF_DEPTH, Tiling::x_box_rows(all->job.m)),
                   w = tiled(all->w, STAGE_DEPTH / 2, Tiling::W_ROWS);
    QG_TRY(qg_encode_tensor_map(context, &x, &all->job.x));
    QG_TRY(qg_encode_tensor_map(context, &w, &all->job.w));
    size_t tiles = Tiling::count(all->job.m, all->job.n),
           multiprocessors = qg_gpu_find(context)->multiprocessors;
    /* Blocks that start early crowd onto the first free multiprocessors, unless each needs one to itself. */
    size_t shared_bytes =
        qg_max_size(sizeof(typename Tiling::memory), tiles <= multiprocessors ? SHARED_BYTES : 0);
    return qg_launch(context, "multiplying packed FP4", multiply_packed_fp4<Tiling>,
                     qg_min_size(tiles, multiprocessors * Tiling::BLOCKS_AT_ONCE), Tiling::THREADS,
                     shared_bytes, all->job);
}

struct choice {
    qg_status (*launch)(qg_context *, fp4_launch *);
    size_t (*count)(size_t, size_t);
    int cycles; /* that a multiprocessor spends on one stage of a tile */
};

template <int... SIZES> constexpr choice tiling(int cycles)
{
    return {launch<fp4_tiling<SIZES...>>, fp4_tiling<SIZES...>::count, cycles};
}

const choice &choose_tiling(const qg_plan *plan, size_t multiprocessors)
{
    static constexpr choice choices[] = {tiling<2, 2, 256>(2300), tiling<2, 2, 192>(1800),
                                         tiling<2, 2, 128>(1400), tiling<1, 2, 64>(600),
                                         tiling<1, 1, 64>(430),   tiling<1, 1, 16>(330)};
    auto cycles = [&](const choice &c) {
        return qg_divide_up(c.count(plan->m, plan->n), multiprocessors) * c.cycles;
    };
    const choice *best = choices;
    for (const choice &c : choices)
        best = cycles(c) < cycles(*best) ? &c : best;
    return *best;
}

/* Sets the operands, and the kernel's scales and sizes. */
qg_status prepare_operands(qg_context *context, const qg_gpu_job *job, fp4_launch *all)
{
    const qg_plan *plan = job->plan;
    bool packed = expands_in_registers(&plan->x, job->x);
    size_t depth = qg_round_up(plan->k, 2 * STEP_DEPTH), steps = depth / STEP_DEPTH;
    all->x = {&plan->x, job->x, packed || qg_codes_are_native(plan, &plan->x, job->x), plan->m,
              packed ? depth / 2 : 2 * depth};
    all->w = {&plan->w, job->w, true, plan->n, depth / 2};
    QG_TRY(qg_provide_codes(context, plan, &all->x, &all->w));

    fp4_job &product = all->job;
    product.m = plan->m;
    product.n = plan->n;
    product.padded_n = qg_round_up(plan->n, MOST_W_ROWS);
    product.stages = qg_divide_up(plan->k, STAGE_DEPTH);
    const void *x_codes = all->x.codes;
    all->x.row_bytes = 2 * depth;
    QG_TRY(qg_gpu_scratch(context, plan->m * all->x.row_bytes, &all->x.codes));
    QG_TRY(qg_gpu_scratch(context, sizeof(uint4) * product.stages * product.padded_n,
                          (void **)&product.w_scales));
    preparation prepared = {{&plan->x, job->x},
                            {&plan->w, job->w},
                            packed,
                            (uint32_t)product.n,
                            (uint32_t)product.padded_n,
                            (uint32_t)product.stages,
                            (uint32_t)steps,
                            plan->m * steps,
                            x_codes,
                            (uint4 *)all->x.codes,
                            (uint4 *)product.w_scales};
    return qg_launch_pass(context, "preparing packed FP4", prepare, prepared.table_tasks() + prepared.x_tasks,
                          1, prepared);
}

qg_status run(qg_context *context, const qg_gpu_job *job)
{
    const qg_plan *plan = job->plan;
    fp4_launch all = {};
    QG_TRY(prepare_operands(context, job, &all));
    fp4_job &product = all.job;
    const choice &chosen = choose_tiling(plan, qg_gpu_find(context)->multiprocessors);
    if (!qg_plan_uses(plan, QG_SCALES_LAST) && job->y->type != QG_F64) {
        product.y = job->y->data;
        product.y_stride = plan->n;
        product.y_type = job->y->type;
        product.alpha = job->x->global_decode * job->w->global_decode;
        return chosen.launch(context, &all);
    }
    product.y_stride = product.padded_n;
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
