/* Nibble packing, and the orders in which kernels store scales. */
#include "core/context.h"
#include "quantgap/quant.h"

enum { TILE_COLUMNS = 4, TILE_BYTES = 512 };

QG_CLONES static void pack_row(const uint8_t *restrict codes, size_t columns, uint8_t *restrict packed)
{
    for (size_t i = 0; i < columns / 2; i++)
        packed[i] = (uint8_t)((codes[2 * i] & 0xF) | codes[2 * i + 1] << 4);
    if (columns % 2)
        packed[columns / 2] = codes[columns - 1] & 0xF;
}

QG_CLONES static void unpack_row(const uint8_t *restrict packed, size_t columns, uint8_t *restrict codes)
{
    for (size_t i = 0; i < columns / 2; i++) {
        codes[2 * i] = packed[i] & 0xF;
        codes[2 * i + 1] = packed[i] >> 4;
    }
    if (columns % 2)
        codes[columns - 1] = packed[columns / 2] & 0xF;
}

void qg_pack_nibbles(const uint8_t *codes, size_t rows, size_t columns, uint8_t *packed)
{
    for (size_t row = 0; row < rows && columns; row++)
        pack_row(codes + row * columns, columns, packed + row * qg_divide_up(columns, 2));
}

void qg_unpack_nibbles(const uint8_t *packed, size_t rows, size_t columns, uint8_t *codes)
{
    for (size_t row = 0; row < rows && columns; row++)
        unpack_row(packed + row * qg_divide_up(columns, 2), columns, codes + row * columns);
}

static size_t tile_rows(const qg_scale_grid *grid)
{
    return grid->layout == QG_LAYOUT_128X4 ? 128 : 8;
}

static size_t matrix_bytes(const qg_scale_grid *grid)
{
    return qg_round_up(grid->rows, tile_rows(grid)) * qg_round_up(grid->columns, TILE_COLUMNS);
}

size_t qg_scale_grid_bytes(const qg_scale_grid *grid)
{
    return grid->batches * grid->heads *
           (grid->layout == QG_LAYOUT_LINEAR ? grid->rows * grid->columns : matrix_bytes(grid));
}

/* Where a row of the linear order starts. Its later groups of four columns follow a tile apart. */
static size_t row_offset(const qg_scale_grid *grid, size_t linear_row)
{
    size_t head = linear_row % grid->heads, row = linear_row / grid->heads % grid->rows;
    size_t batch = linear_row / grid->heads / grid->rows, inside = row % tile_rows(grid);
    size_t place = grid->layout == QG_LAYOUT_128X4 ? inside % 32 * 4 + inside / 32 : inside;
    return (batch * grid->heads + head) * matrix_bytes(grid) +
           (row - inside) * qg_round_up(grid->columns, TILE_COLUMNS) + place * TILE_COLUMNS;
}

static void move_scales(const qg_scale_grid *grid, const uint8_t *from, uint8_t *to, bool to_tiles)
{
    size_t rows = grid->batches * grid->rows * grid->heads, height = tile_rows(grid);
    for (size_t row = 0; row < rows; row++) {
        size_t start = row_offset(grid, row);
        for (size_t column = 0; column < grid->columns; column += TILE_COLUMNS) {
            size_t linear = row * grid->columns + column, tiled = start + column * height;
            size_t source = to_tiles ? linear : tiled, target = to_tiles ? tiled : linear;
            if (grid->layout == QG_LAYOUT_LINEAR)
                source = target = linear;
            if (column + TILE_COLUMNS <= grid->columns)
                memcpy(to + target, from + source, TILE_COLUMNS);
            else
                memcpy(to + target, from + source, grid->columns - column);
        }
    }
}

void qg_swizzle_scales(const qg_scale_grid *grid, const uint8_t *linear, uint8_t *swizzled)
{
    if (qg_scale_grid_bytes(grid))
        memset(swizzled, 0, qg_scale_grid_bytes(grid));
    move_scales(grid, linear, swizzled, true);
}

QG_CLONES static size_t count_nonzero(const uint8_t *bytes, size_t count)
{
    size_t nonzero = 0;
    for (size_t i = 0; i < count; i++)
        nonzero += bytes[i] != 0;
    return nonzero;
}

size_t qg_unswizzle_scales(const qg_scale_grid *grid, const uint8_t *swizzled, uint8_t *linear)
{
    move_scales(grid, swizzled, linear, false);
    return count_nonzero(swizzled, qg_scale_grid_bytes(grid)) -
           count_nonzero(linear, grid->batches * grid->rows * grid->heads * grid->columns);
}

qg_scale_view qg_attention_scale_view(const qg_scale_grid *grid)
{
    size_t rest_m = qg_divide_up(grid->rows, 128), rest_k = qg_divide_up(grid->columns, TILE_COLUMNS);
    size_t head_bytes = rest_m * rest_k * TILE_BYTES;
    return (qg_scale_view){{32, 4, rest_m, 4, rest_k, grid->heads, grid->batches},
                           {16, 4, rest_k * TILE_BYTES, 1, TILE_BYTES, head_bytes, grid->heads * head_bytes}};
}
