#include "analysis/mistakes.h"

#include "core/context.h"

#include <stdlib.h>

typedef enum {
    NONE,
    SWAPPED_NIBBLES,
    DECODED_WITH_ENCODE_SCALE,
    ENCODED_WITH_DECODE_SCALE,
    INVERTED_SCALES,
    THROUGH_IDENTITY,
    OTHER_LAYOUT,
    READ_BY_ROW,
    READ_BY_COLUMN,
} mistake_kind;

static const struct mistake_row {
    const char *description;
    mistake_kind kind;
    qg_scale_layout written, read;
} mistakes[] = {
    {"", .kind = NONE},
    {"swapped nibbles", .kind = SWAPPED_NIBBLES},
    {"an inverted global scale when decoding (2688 / amax in place of amax / 2688)",
     .kind = DECODED_WITH_ENCODE_SCALE},
    {"an inverted global scale when encoding and decoding", .kind = ENCODED_WITH_DECODE_SCALE},
    {"inverted scales when decoding", .kind = INVERTED_SCALES},
    {"dequantizing through a quantized identity, whose 1 is 1.03125 (a gain of 1.0635 if both operands do)",
     .kind = THROUGH_IDENTITY},
    {"a wrong scale layout (written as 128x4, read as linear)", OTHER_LAYOUT, QG_LAYOUT_128X4,
     QG_LAYOUT_LINEAR},
    {"a wrong scale layout (written as linear, read as 128x4)", OTHER_LAYOUT, QG_LAYOUT_LINEAR,
     QG_LAYOUT_128X4},
    {"a wrong scale layout (written as 8x4, read as linear)", OTHER_LAYOUT, QG_LAYOUT_8X4, QG_LAYOUT_LINEAR},
    {"a wrong scale layout (written as linear, read as 8x4)", OTHER_LAYOUT, QG_LAYOUT_LINEAR, QG_LAYOUT_8X4},
    {"a wrong scale layout (written as 128x4, read as 8x4)", OTHER_LAYOUT, QG_LAYOUT_128X4, QG_LAYOUT_8X4},
    {"a wrong scale layout (written as 8x4, read as 128x4)", OTHER_LAYOUT, QG_LAYOUT_8X4, QG_LAYOUT_128X4},
    {"a wrong scale layout (written by column, read by row)", .kind = READ_BY_ROW},
    {"a wrong scale layout (written by row, read by column)", .kind = READ_BY_COLUMN},
};

/* An identity's 1 is 6 times its block's scale, e4m3(1 / 6). */
static const float nvfp4_one = 6 * 0.171875f;

size_t qg_mistake_count(void)
{
    return QG_LENGTH(mistakes);
}

const char *qg_mistake_description(size_t mistake)
{
    return mistakes[mistake].description;
}

bool qg_mistake_applies(size_t mistake, const qg_quantized *right)
{
    qg_scale_type type = right->format.scale_type;
    switch (mistakes[mistake].kind) {
    case NONE:
        return true;
    case SWAPPED_NIBBLES:
        return right->format.element.bits <= 4;
    case DECODED_WITH_ENCODE_SCALE:
    case ENCODED_WITH_DECODE_SCALE:
        return type == QG_SCALE_UE4M3 && right->global_encode != 1;
    case INVERTED_SCALES:
        return type == QG_SCALE_F32;
    case THROUGH_IDENTITY:
        return type == QG_SCALE_UE4M3;
    case OTHER_LAYOUT:
        return type == QG_SCALE_UE4M3 || type == QG_SCALE_E8M0;
    default:
        return right->scale_rows > 1 && right->scale_columns > 1;
    }
}

bool qg_mistake_is_stored(size_t mistake)
{
    mistake_kind kind = mistakes[mistake].kind;
    return kind == NONE || kind == SWAPPED_NIBBLES || kind == ENCODED_WITH_DECODE_SCALE;
}

static void swap_nibbles(const qg_quantized *wrong)
{
    uint8_t *codes = wrong->codes;
    for (size_t i = 0, count = qg_rows(&wrong->shape) * wrong->row_bytes; i < count; i++)
        codes[i] = (uint8_t)(codes[i] << 4 | codes[i] >> 4);
}

static void invert_scales(const qg_quantized *wrong)
{
    float *scales = wrong->scales;
    for (size_t i = 0; i < wrong->scale_rows * wrong->scale_columns; i++)
        scales[i] = 1 / scales[i];
}

/* A reader that runs past what was written finds zeros. */
static qg_status change_layout(qg_context *context, const struct mistake_row *row, const qg_quantized *wrong)
{
    qg_scale_grid written = {row->written, 1, wrong->scale_rows, 1, wrong->scale_columns}, read = written;
    read.layout = row->read;
    size_t bytes = qg_max_size(qg_scale_grid_bytes(&written), qg_scale_grid_bytes(&read));
    uint8_t *stored = qg_allocate(context, bytes, 1);
    if (!stored)
        return QG_OUT_OF_MEMORY;
    memset(stored, 0, bytes);
    qg_swizzle_scales(&written, wrong->scales, stored);
    qg_unswizzle_scales(&read, stored, wrong->scales);
    free(stored);
    return QG_OK;
}

/* Takes the right scales as a matrix of this many rows. */
static void transpose_scales(const qg_quantized *right, size_t rows, const qg_quantized *wrong)
{
    size_t columns = right->scale_rows * right->scale_columns / rows;
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < columns; column++) {
            size_t from = row * columns + column, to = column * rows + row;
            if (right->format.scale_type == QG_SCALE_F32)
                ((float *)wrong->scales)[to] = ((const float *)right->scales)[from];
            else
                ((uint8_t *)wrong->scales)[to] = ((const uint8_t *)right->scales)[from];
        }
}

qg_status qg_make_mistake(qg_context *context, size_t mistake, const qg_tensor *input,
                          const qg_quantized *right, qg_quantized *wrong)
{
    const struct mistake_row *row = &mistakes[mistake];
    QG_TRY(qg_quantized_copy(context, right, QG_HOST_MEMORY, wrong));
    qg_format inverted = right->format;
    switch (row->kind) {
    case NONE:
        break;
    case SWAPPED_NIBBLES:
        swap_nibbles(wrong);
        break;
    case DECODED_WITH_ENCODE_SCALE:
        wrong->global_encode = right->global_decode;
        wrong->global_decode = right->global_encode;
        break;
    case ENCODED_WITH_DECODE_SCALE:
        inverted.given_encode = right->global_decode;
        inverted.given_decode = right->global_encode;
        return qg_quantize(context, input, &inverted, wrong);
    case INVERTED_SCALES:
        invert_scales(wrong);
        break;
    case THROUGH_IDENTITY:
        wrong->global_encode /= nvfp4_one;
        wrong->global_decode *= nvfp4_one;
        break;
    case OTHER_LAYOUT:
        return change_layout(context, row, wrong);
    case READ_BY_ROW:
    case READ_BY_COLUMN:
        transpose_scales(right, row->kind == READ_BY_ROW ? right->scale_rows : right->scale_columns, wrong);
        break;
    }
    return QG_OK;
}
