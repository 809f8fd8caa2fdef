#include "quant/short_rows.h"

static void dequantize_runs(qg_isa isa, const qg_dequantize_job *job, size_t first, size_t count,
                            void *values, bool streaming)
{
    const qg_block_kernels *kernels = QG_CHOOSE_FOR_ISA(isa, qg_block_kernels_for);
    const qg_element_kernels *writer = QG_CHOOSE_FOR_ISA(isa, qg_element_kernels_for);
    const qg_grid *grid = &job->grid;
    _Alignas(64) float scales[QG_RUN_ROOM], buffer[QG_RUN_ROOM];
    qg_sink sink = {values, job->value_type, job->decoding.last, streaming};
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): a grid here always has columns. */
    size_t row = first / grid->columns, column = first % grid->columns;
    while (count) {
        size_t length = qg_min_size(qg_min_size(count, QG_RUN), grid->columns - column);
        size_t skipped = column % grid->block_columns,
               blocks = qg_divide_up(skipped + length, grid->block_columns);
        /* The kernels read past the end, and stray subnormals there would slow them. */
        qg_clear_strip(scales + blocks);
        qg_decode_scale_run(job->scale_type, job->scales,
                            row / grid->block_rows * grid->scale_columns + column / grid->block_columns,
                            blocks, scales);
        kernels->block_multipliers(job->decoding, scales, blocks, scales);
        qg_by_element multipliers = kernels->spread(scales, grid->block_columns, skipped, length, buffer);
        writer->decode(&job->codec, (const char *)job->codes + row * grid->row_bytes, column, length,
                       multipliers, &sink);
        sink.values = (char *)sink.values + length * qg_type_size(sink.type);
        count -= length;
        column += length;
        if (column == grid->columns) {
            column = 0;
            row++;
        }
    }
    if (streaming)
        writer->finish_streaming();
}

static void dequantize_short_rows(qg_isa isa, const qg_dequantize_job *job, const qg_short_rows *plan,
                                  size_t first_row, size_t end_row, char *values)
{
    const qg_grid *grid = &job->grid;
    size_t size = qg_type_size(job->value_type);
    _Alignas(64) char codes[QG_RUN * sizeof(int32_t)] = {0}, results[QG_RUN * sizeof(double)];
    qg_dequantize_job padded = *job;
    padded.grid = plan->grid;
    padded.codes = codes;
    for (size_t row = first_row; row < end_row; row += plan->rows) {
        size_t rows = qg_min_size(plan->rows, end_row - row);
        if (job->scales)
            padded.scales = (const char *)job->scales +
                            row / grid->block_rows * grid->scale_columns * qg_scale_size(job->scale_type);
        qg_copy_rows(codes, plan->width * (size_t)grid->storage_bits / 8,
                     (const char *)job->codes + row * grid->row_bytes, grid->row_bytes, rows);
        dequantize_runs(isa, &padded, 0, rows * plan->width, results, false);
        qg_copy_rows(values + (row - first_row) * grid->columns * size, grid->columns * size, results,
                     plan->width * size, rows);
    }
}

void qg_dequantize_range(qg_isa isa, const qg_dequantize_job *job, size_t first, size_t count, void *values,
                         bool streaming)
{
    const qg_grid *grid = &job->grid;
    qg_short_rows plan = qg_plan_short_rows(grid, grid->block_rows >= grid->rows && grid->scale_columns == 1);
    if (!plan.width || count < 2 * grid->columns) {
        dequantize_runs(isa, job, first, count, values, streaming);
        return;
    }
    size_t first_row = qg_divide_up(first, grid->columns), end_row = (first + count) / grid->columns;
    size_t head = first_row * grid->columns - first, tail = end_row * grid->columns - first,
           size = qg_type_size(job->value_type);
    dequantize_runs(isa, job, first, head, values, false);
    dequantize_short_rows(isa, job, &plan, first_row, end_row, (char *)values + head * size);
    dequantize_runs(isa, job, first + tail, count - tail, (char *)values + tail * size, false);
}

void qg_cpu_dequantize(qg_context *context, const qg_dequantize_job *job)
{
    size_t count = job->grid.rows * job->grid.columns, size = qg_type_size(job->value_type);
#pragma omp parallel for num_threads(qg_team_size(context, count / QG_ELEMENTS_FOR_A_THREAD))
    for (size_t first = 0; first < count; first += QG_ELEMENTS_FOR_A_THREAD) {
        qg_dequantize_range(context->isa, job, first, qg_min_size(QG_ELEMENTS_FOR_A_THREAD, count - first),
                            (char *)job->values + first * size, count * size >= QG_STREAMING_BYTES);
    }
}
