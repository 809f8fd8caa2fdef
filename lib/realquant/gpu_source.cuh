/* A quantized operand as kernels read it. */
#ifndef QG_REALQUANT_GPU_SOURCE_CUH
#define QG_REALQUANT_GPU_SOURCE_CUH

#include "quant/element.h"
#include "realquant/plan.h"

struct qg_source_rows {
    const uint8_t *codes;
    const void *scales;
    size_t rows, depth, row_bytes, scale_columns, block_rows, block_columns;
    qg_codec codec;
    int32_t storage_bits;
    qg_scale_type scale_type;
    float global_decode;
    qg_feed feed;
    qg_type carrier;

    /* A division would cost more than the rest of a load, and most blocks are a power of two long. */
    static __device__ size_t block_of(size_t index, size_t length)
    {
        return length & (length - 1) ? index / length : index >> __popcll(length - 1);
    }

    __device__ float element(size_t row, size_t k) const
    {
        return qg_decode(&codec, qg_load_code(codes + row * row_bytes, storage_bits, k));
    }

    __device__ size_t scale_index(size_t row, size_t k) const
    {
        return block_of(row, block_rows) * scale_columns +
               (scale_columns > 1 ? block_of(k, block_columns) : 0);
    }

    /* The scale over an element if this is how the plan uses the scales, or else 1. */
    __device__ float scale(qg_scale_use use, size_t row, size_t k) const
    {
        return feed.scales == use ? qg_load_scale(scales, scale_type, scale_index(row, k)) : 1;
    }

    __device__ float last_scale(size_t row) const
    {
        return scale(QG_SCALES_LAST, row, 0) * global_decode;
    }

    /* What the instruction receives. */
    __device__ float fed(size_t row, size_t k) const
    {
        if (feed.scales == QG_SCALES_EXPANDED)
            return qg_expand(carrier, element(row, k), scale(QG_SCALES_EXPANDED, row, k));
        return element(row, k) * feed.unit;
    }
};

static inline qg_source_rows qg_read_rows(const qg_plan *plan, const qg_feed *feed,
                                          const qg_quantized *operand)
{
    const qg_format &format = operand->format;
    return {(const uint8_t *)operand->codes,
            operand->scales,
            qg_rows(&operand->shape),
            plan->k,
            operand->row_bytes,
            operand->scale_columns,
            operand->block_rows,
            operand->block_columns,
            qg_make_codec(format.element, format.overflow),
            qg_storage_bits(format.element.bits),
            format.scale_type,
            operand->global_decode,
            *feed,
            plan->carrier};
}

#endif
