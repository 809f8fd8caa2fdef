/* Decoding runs of codes and scales. */
#include "quant/rows.h"

#include "core/tensor.h"
#include "quant/kernels.h"

QG_CLONES static void decode_whole_bytes(qg_codec codec, const void *restrict codes, size_t count,
                                         float *restrict values)
{
    const uint8_t *bytes = codes;
    const uint16_t *halves = codes;
    const int32_t *words = codes;
    if (codec.sign_position < 8) {
        for (size_t i = 0; i < count; i++)
            values[i] = qg_decode(&codec, bytes[i]);
    } else if (codec.sign_position < 16) {
        for (size_t i = 0; i < count; i++)
            values[i] = qg_decode(&codec, halves[i]);
    } else {
        for (size_t i = 0; i < count; i++)
            values[i] = qg_decode(&codec, words[i]);
    }
}

void qg_decode_run(const qg_codec *codec, const void *row, size_t first, size_t count, float *values)
{
    size_t storage_bits = (size_t)qg_storage_bits(codec->sign_position + 1);
    if (count && storage_bits > 4) {
        decode_whole_bytes(*codec, (const char *)row + first * (storage_bits / 8), count, values);
        return;
    }
    for (size_t done = 0; done < count; done += QG_RUN) {
        uint8_t bytes[QG_RUN + 1];
        size_t length = qg_min_size(QG_RUN, count - done);
        qg_unpack_nibbles((const uint8_t *)row + (first + done) / 2, 1, length + first % 2, bytes);
        decode_whole_bytes(*codec, bytes + first % 2, length, values + done);
    }
}

void qg_decode_codes(const qg_element *element, const void *codes, size_t count, float *values)
{
    qg_codec codec = qg_make_codec(*element, QG_OVERFLOW_SATURATE);
    qg_decode_run(&codec, codes, 0, count, values);
}

QG_CLONES static void decode_scales(qg_scale_type type, const void *restrict scales, size_t first,
                                    size_t count, float *restrict values)
{
    if (type == QG_SCALE_UE4M3) {
        for (size_t i = 0; i < count; i++)
            values[i] = qg_load_scale(scales, QG_SCALE_UE4M3, first + i);
    } else if (type == QG_SCALE_E8M0) {
        for (size_t i = 0; i < count; i++)
            values[i] = qg_load_scale(scales, QG_SCALE_E8M0, first + i);
    } else {
        for (size_t i = 0; i < count; i++)
            values[i] = type == QG_SCALE_F32 ? ((const float *)scales)[first + i] : 1;
    }
}

void qg_decode_scale_run(qg_scale_type type, const void *scales, size_t first, size_t count, float *values)
{
    decode_scales(type, scales, first, count, values);
}

void qg_decode_scales(qg_scale_type type, const void *scales, size_t count, float *values)
{
    decode_scales(type, scales, 0, count, values);
}

void qg_load_elements(const qg_quantized *quantized, size_t row, size_t first, size_t count, float *values)
{
    qg_codec codec = qg_make_codec(quantized->format.element, QG_OVERFLOW_SATURATE);
    if (count)
        qg_decode_run(&codec, (const char *)quantized->codes + row * quantized->row_bytes, first, count,
                      values);
}

void qg_load_scales(const qg_quantized *quantized, size_t row, size_t first, size_t count, float *values)
{
    decode_scales(quantized->format.scale_type, quantized->scales,
                  row / quantized->block_rows * quantized->scale_columns + first, count, values);
}

static qg_status check_host_quantized(qg_context *context, const qg_quantized *quantized)
{
    if (quantized->memory != QG_HOST_MEMORY)
        return QG_FAIL(context, QG_BAD_ARGUMENT,
                       "this call takes tensors in host memory: use qg_quantized_copy");
    return qg_check_quantized(context, quantized);
}

qg_status qg_unpack_codes(qg_context *context, const qg_quantized *input, void *codes)
{
    QG_TRY(check_host_quantized(context, input));
    size_t rows = qg_rows(&input->shape);
    if (qg_storage_bits(input->format.element.bits) == 4)
        qg_unpack_nibbles(input->codes, rows, qg_columns(&input->shape), codes);
    else if (qg_count(&input->shape))
        memcpy(codes, input->codes, rows * input->row_bytes);
    return QG_OK;
}

qg_status qg_unpack_scales(qg_context *context, const qg_quantized *input, qg_tensor *scales)
{
    QG_TRY(check_host_quantized(context, input));
    QG_TRY(qg_prepare_host_output(context, QG_F32, qg_matrix_shape(input->scale_rows, input->scale_columns),
                                  scales));
    size_t count = qg_count(&scales->shape);
    for (size_t first = 0; first < count; first += QG_RUN) {
        float values[QG_RUN];
        size_t length = qg_min_size(QG_RUN, count - first);
        decode_scales(input->format.scale_type, input->scales, first, length, values);
        qg_store_floats(scales, first, length, values);
    }
    return QG_OK;
}
