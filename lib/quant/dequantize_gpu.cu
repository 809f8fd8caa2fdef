/* Codes and scales to values, on a GPU. */
#include "quant/pieces.cuh"

template <typename T, int WIDTH>
__device__ inline void decode_whole_codes(const qg_codec &codec, const void *row, const piece &part,
                                          float (&elements)[WIDTH])
{
    auto codes = load_packet<T, WIDTH>(row, part.column, part.count);
#pragma unroll
    for (int i = 0; i < WIDTH; i++)
        elements[i] = qg_decode(&codec, codes.items[i]);
}

template <int WIDTH>
__global__ void __launch_bounds__(THREADS)
    dequantize_pieces(const __grid_constant__ qg_dequantize_job job, size_t pieces_per_row)
{
    piece part = find_piece<WIDTH>(job.grid, pieces_per_row);

    const uint8_t *row = (const uint8_t *)job.codes + part.row * job.grid.row_bytes;
    float scale = part.count ? qg_load_scale(job.scales, job.scale_type, find_block(job.grid, part)) : 1;
    float elements[WIDTH];
    if constexpr (WIDTH == 1) {
        elements[0] =
            qg_decode(&job.codec, part.count ? qg_load_code(row, job.grid.storage_bits, part.column) : 0);
    } else if (job.grid.storage_bits == 4) {
        auto pairs = load_packet<uint8_t, WIDTH / 2>(row, part.column / 2, (part.count + 1) / 2);
#pragma unroll
        for (int i = 0; i < WIDTH; i++)
            elements[i] = qg_decode(&job.codec, pairs.items[i / 2] >> i % 2 * 4);
    } else if (job.grid.storage_bits == 8) {
        decode_whole_codes<uint8_t>(job.codec, row, part, elements);
    } else if (job.grid.storage_bits == 16) {
        decode_whole_codes<uint16_t>(job.codec, row, part, elements);
    } else {
        decode_whole_codes<int32_t>(job.codec, row, part, elements);
    }
    store_values(job.values, job.value_type, part, elements, qg_block_multiplier(job.decoding, scale),
                 job.decoding.last);
}

qg_status qg_gpu_dequantize(qg_context *context, const qg_dequantize_job *job)
{
    bool wide = has_wide_pieces(job->grid);
    size_t pieces_per_row = qg_divide_up(job->grid.columns, wide ? WIDE : 1);
    auto kernel = wide ? dequantize_pieces<WIDE> : dequantize_pieces<1>;
    kernel<<<thread_blocks_for(job->grid.rows * pieces_per_row), THREADS>>>(*job, pieces_per_row);
    return check_launch(context);
}
