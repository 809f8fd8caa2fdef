#include "quant/kernels.h"

void qg_dequantize_range(qg_isa isa, const qg_dequantize_job *job, size_t first, size_t count, void *values,
                         bool streaming)
{
    const qg_block_kernels *kernels = QG_CHOOSE_FOR_ISA(isa, qg_block_kernels_for);
    const qg_element_kernels *writer = QG_CHOOSE_FOR_ISA(isa, qg_element_kernels_for);
    const qg_grid *grid = &job->grid;
    _Alignas(64) float scales[QG_RUN_ROOM], buffer[QG_RUN_ROOM];
    qg_sink sink = {values, job->value_type, job->decoding.last, streaming};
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

void qg_cpu_dequantize(qg_context *context, const qg_dequantize_job *job)
{

    size_t count = job->grid.rows * job->grid.columns, size = qg_type_size(job->value_type);
#pragma omp parallel for num_threads(qg_team_size(context, count / QG_ELEMENTS_FOR_A_THREAD))
    for (size_t first = 0; first < count; first += QG_ELEMENTS_FOR_A_THREAD) {
        qg_dequantize_range(context->isa, job, first, qg_min_size(QG_ELEMENTS_FOR_A_THREAD, count - first),
                            (char *)job->values + first * size, count * size >= QG_STREAMING_BYTES);
    }
}
