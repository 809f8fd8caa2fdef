#include "realquant/gpu_passes.h"

#include "gpu/launch.cuh"
#include "realquant/gpu_source.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace
{

enum { PIECE = sizeof(uint4), THREAD_PIECES = 4, WARP_PIECES = 32 * THREAD_PIECES };

/* The piece of a staged row that starts at byte `first`. It reads whole aligned words, but only those that
 * hold a code. */
__device__ uint4 copied_piece(const uint8_t *codes, size_t row_bits, uint32_t short_block, size_t first)
{
    int bits = 8 * PIECE;
    if (short_block) {
        int inside = first % QG_LIBRARY_BLOCK;
        first = first / QG_LIBRARY_BLOCK * short_block + inside;
        bits = min(bits, 8 * ((int)short_block - inside));
    }
    bits = max(0ll, min((long long)bits, (long long)(row_bits - 8 * first)));
    int skipped = (uintptr_t)(codes + first) % 4 * 8;
    const auto *from = (const uint32_t *)(codes + first - skipped / 8);
    uint32_t words[5], piece[4];
#pragma unroll
    for (int i = 0; i < 5; i++)
        words[i] = bits && 32 * i < skipped + bits ? from[i] : 0;
#pragma unroll
    for (int i = 0; i < 4; i++)
        piece[i] = __funnelshift_r(words[i], words[i + 1], skipped) &
                   __funnelshift_lc(~0u, 0, max(bits - 32 * i, 0));
    return {piece[0], piece[1], piece[2], piece[3]};
}

/* These two fill that piece of a row, and leave what is past its end. */
__device__ void widen_integers(const qg_source_rows &source, size_t row, size_t first, uint8_t *piece)
{
#pragma unroll
    for (int i = 0; i < PIECE; i++)
        if (first + i < source.depth)
            piece[i] = (uint8_t)(int)(source.element(row, first + i) * source.feed.unit);
}

/* The hardware's conversion rounds as qg_expand() does. */
template <class Carrier>
__device__ void expand_values(const qg_source_rows &source, size_t row, size_t first, uint8_t *piece)
{
    constexpr int COUNT = PIECE / sizeof(Carrier);
    size_t k = first / sizeof(Carrier);
    bool one_scale = source.feed.scales != QG_SCALES_EXPANDED || source.block_columns % COUNT == 0;
    float scale = 1;
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        if (k + i >= source.depth)
            break;
        if (i == 0 || !one_scale)
            scale = source.scale(QG_SCALES_EXPANDED, row, k + i);
        ((Carrier *)piece)[i] = Carrier(source.element(row, k + i) * scale);
    }
}

/* A warp takes a run of WARP_PIECES in one row. */
struct staging_job {
    qg_source_rows source;
    enum { COPY, TO_INT8, TO_BF16, TO_FP16 } kind;
    size_t short_block, rows, pieces_in_row;
    uint4 *staged;

    __host__ __device__ size_t runs_in_row() const
    {
        return qg_divide_up(pieces_in_row, WARP_PIECES);
    }

    __device__ void copy(size_t row, size_t first) const
    {
        size_t row_bits = row < source.rows ? source.depth * source.storage_bits : 0;
        uint4 pieces[THREAD_PIECES];
#pragma unroll
        for (int i = 0; i < THREAD_PIECES; i++)
            pieces[i] = copied_piece(source.codes + row * source.row_bytes, row_bits, short_block,
                                     (first + 32 * i) * PIECE);
#pragma unroll
        for (int i = 0; i < THREAD_PIECES; i++)
            if (first + 32 * i < pieces_in_row)
                staged[row * pieces_in_row + first + 32 * i] = pieces[i];
    }

    __device__ void convert(size_t row, size_t first) const
    {
#pragma unroll 1
        for (size_t i = first; i < qg_min_size(first + WARP_PIECES, pieces_in_row); i += 32) {
            uint4 piece = {};
            if (kind == TO_INT8)
                widen_integers(source, row, i * PIECE, (uint8_t *)&piece);
            else if (kind == TO_BF16)
                expand_values<nv_bfloat16>(source, row, i * PIECE, (uint8_t *)&piece);
            else
                expand_values<half>(source, row, i * PIECE, (uint8_t *)&piece);
            staged[row * pieces_in_row + i] = piece;
        }
    }

    __device__ __forceinline__ void run(size_t task) const
    {
        size_t warp = task / 32;
        if (warp >= rows * runs_in_row())
            return;
        size_t row = qg_source_rows::block_of(warp, runs_in_row());
        size_t first = (warp - row * runs_in_row()) * WARP_PIECES + task % 32;
        if (kind == COPY || row >= source.rows)
            copy(row, first);
        else
            convert(row, first);
    }
};

/* These passes take both operands in one launch, since a launch takes longer than a small pass. */
__global__ void stage_codes(const __grid_constant__ staging_job x, const __grid_constant__ staging_job w)
{
    size_t task = qg_begin_pass();
    if (blockIdx.y)
        w.run(task);
    else
        x.run(task);
}

/* Leaves a job of no rows if the operand's own codes will do. */
qg_status plan_staging(qg_context *context, const qg_plan *plan, qg_staged_codes *staged, staging_job *job)
{
    const qg_quantized *operand = staged->operand;
    staged->codes = operand->codes;
    if (staged->as_stored && staged->rows == qg_rows(&operand->shape) &&
        (uintptr_t)operand->codes % PIECE == 0 &&
        8 * staged->row_bytes == plan->k * qg_storage_bits(operand->format.element.bits))
        return QG_OK;
    QG_TRY(qg_gpu_scratch(context, staged->rows * staged->row_bytes, &staged->codes));
    auto kind = staged->as_stored                          ? job->COPY
                : plan->instruction == QG_INSTRUCTION_INT8 ? job->TO_INT8
                : plan->carrier == QG_BF16                 ? job->TO_BF16
                                                           : job->TO_FP16;
    *job = {qg_read_rows(plan, staged->feed, operand),
            kind,
            staged->short_block,
            staged->rows,
            staged->row_bytes / PIECE,
            (uint4 *)staged->codes};
    return QG_OK;
}

struct table_job {
    qg_source_rows source;
    qg_scale_table table;

    __host__ __device__ size_t entries() const
    {
        return table.entries ? table.rows * table.columns : 0;
    }

    __device__ void fill(size_t entry) const
    {
        size_t i, j;
        if (table.order == QG_BY_ROWS) {
            i = entry / table.columns;
            j = entry % table.columns;
        } else if (table.order == QG_BY_COLUMNS) {
            i = entry % table.rows;
            j = entry / table.rows;
        } else {
            size_t tile = entry / 512, across = table.columns / 4;
            i = tile / across * 128 + entry / 4 % 4 * 32 + entry / 16 % 32;
            j = tile % across * 4 + entry % 4;
        }
        size_t row = i * table.row_step, k = j * table.depth_step;
        bool inside = row < source.rows && k < source.depth;
        if (table.order == QG_BY_TILES)
            ((uint8_t *)table.entries)[entry] =
                inside ? ((const uint8_t *)source.scales)[source.scale_index(row, k)] : 0;
        else
            ((float *)table.entries)[entry] = !inside                       ? 0
                                              : table.use == QG_SCALES_LAST ? source.last_scale(row)
                                                                            : source.scale(table.use, row, k);
    }
};

__global__ void stage_scales(const __grid_constant__ table_job x, const __grid_constant__ table_job w)
{
    const table_job &job = blockIdx.y ? w : x;
    if (size_t entry = qg_begin_pass(); entry < job.entries())
        job.fill(entry);
}

enum { RUN = 4, FINISH_ROWS = 4 }; /* one thread's columns and rows */

template <class Value> struct alignas(sizeof(Value) * RUN > 16 ? 16 : sizeof(Value) * RUN) run_of {
    Value values[RUN];
};

struct finish_job {
    qg_source_rows x, w;
    qg_total_order order;
    float integer_step;
    qg_totals totals;
    void *y;
    qg_type type;

    __device__ float scaled(float total, float x_scale, float w_scale) const
    {
        return qg_scale_total(order, total, x_scale, w_scale);
    }

    __device__ float scaled(int32_t total, float x_scale, float w_scale) const
    {
        return qg_scale_total(order, (float)total * integer_step, x_scale, w_scale);
    }

    __device__ float scaled(double total, float x_scale, float w_scale) const
    {
        return qg_scale_exact_total(total, x_scale, w_scale);
    }

    template <class Value> __device__ void store(size_t row, size_t column, const float *results) const
    {
        run_of<Value> run;
        for (int i = 0; i < RUN; i++)
            run.values[i] = Value(results[i]);
        Value *to = (Value *)y + row * w.rows + column;
        if (column + RUN <= w.rows && (uintptr_t)to % alignof(run_of<Value>) == 0) {
            *(run_of<Value> *)to = run;
            return;
        }
        for (int i = 0; i < RUN; i++)
            if (column + i < w.rows)
                to[i] = run.values[i];
    }
};

template <class Total>
__global__ void finish_totals(const __grid_constant__ finish_job job, size_t runs_in_row)
{
    size_t task = qg_begin_pass(), band = qg_source_rows::block_of(task, runs_in_row);
    size_t first_row = band * FINISH_ROWS, column = (task - band * runs_in_row) * RUN;
    run_of<Total> totals[FINISH_ROWS];
#pragma unroll
    for (int i = 0; i < FINISH_ROWS; i++)
        if (first_row + i < job.x.rows)
            totals[i] = *(const run_of<Total> *)((const Total *)job.totals.data +
                                                 (first_row + i) * job.totals.stride + column);
    float w_scales[RUN];
#pragma unroll
    for (int j = 0; j < RUN; j++)
        w_scales[j] = job.w.last_scale(qg_min_size(column + j, job.w.rows - 1));
#pragma unroll
    for (int i = 0; i < FINISH_ROWS; i++) {
        size_t row = first_row + i;
        if (row >= job.x.rows)
            break;
        float x_scale = job.x.last_scale(row), results[RUN];
        for (int j = 0; j < RUN; j++)
            results[j] = job.scaled(totals[i].values[j], x_scale, w_scales[j]);
        if (job.type == QG_BF16)
            job.store<nv_bfloat16>(row, column, results);
        else if (job.type == QG_FP16)
            job.store<half>(row, column, results);
        else if (job.type == QG_F32)
            job.store<float>(row, column, results);
        else
            job.store<double>(row, column, results);
    }
}

} // namespace

bool qg_codes_are_native(const qg_plan *plan, const qg_feed *feed, const qg_quantized *operand)
{
    const qg_element &element = operand->format.element;
    if (plan->instruction == QG_INSTRUCTION_16_BIT)
        return feed->scales != QG_SCALES_EXPANDED && element.bits == 16;
    return plan->instruction != QG_INSTRUCTION_INT8 || element.bits == 8;
}

qg_status qg_provide_codes(qg_context *context, const qg_plan *plan, qg_staged_codes *x, qg_staged_codes *w)
{
    staging_job x_job = {}, w_job = {};
    QG_TRY(plan_staging(context, plan, x, &x_job));
    QG_TRY(plan_staging(context, plan, w, &w_job));
    size_t warps = qg_max_size(x_job.rows * x_job.runs_in_row(), w_job.rows * w_job.runs_in_row());
    return warps ? qg_launch_pass(context, "staging operands", stage_codes, 32 * warps, 2, x_job, w_job)
                 : QG_OK;
}

qg_status qg_stage_scales(qg_context *context, const qg_gpu_job *job, const qg_scale_table *x,
                          const qg_scale_table *w)
{
    const qg_plan *plan = job->plan;
    table_job x_job = {qg_read_rows(plan, &plan->x, job->x), *x};
    table_job w_job = {qg_read_rows(plan, &plan->w, job->w), *w};
    size_t entries = qg_max_size(x_job.entries(), w_job.entries());
    return entries ? qg_launch_pass(context, "staging scales", stage_scales, entries, 2, x_job, w_job)
                   : QG_OK;
}

qg_status qg_finish_totals(qg_context *context, const qg_gpu_job *job, const qg_totals *totals)
{
    const qg_plan *plan = job->plan;
    finish_job finish = {qg_read_rows(plan, &plan->x, job->x),
                         qg_read_rows(plan, &plan->w, job->w),
                         plan->total_order,
                         plan->integer_step,
                         *totals,
                         job->y->data,
                         job->y->type};
    auto kernel = totals->kind == QG_FLOAT_TOTALS     ? finish_totals<float>
                  : totals->kind == QG_INTEGER_TOTALS ? finish_totals<int32_t>
                                                      : finish_totals<double>;
    size_t runs_in_row = qg_divide_up(plan->n, RUN);
    return qg_launch_pass(context, "scaling a product", kernel,
                          runs_in_row * qg_divide_up(plan->m, FINISH_ROWS), 1, finish, runs_in_row);
}
