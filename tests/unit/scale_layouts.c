#include "tests/support/testing.h"

#include "core/bits.h"

#include <stdlib.h>

static size_t offset_by_formula(const qg_scale_grid *grid, size_t r, size_t c)
{
    size_t tiles = (grid->columns + 3) / 4;
    if (grid->layout == QG_LAYOUT_128X4)
        return 512 * (r / 128 * tiles + c / 4) + 16 * (r % 32) + 4 * (r % 128 / 32) + c % 4;
    return grid->layout == QG_LAYOUT_8X4 ? 32 * (r / 8 * tiles + c / 4) + 4 * (r % 8) + c % 4
                                         : r * grid->columns + c;
}

/* No scale is zero. */
static uint8_t *drawn_scales(const qg_scale_grid *grid)
{
    size_t count = grid->batches * grid->rows * grid->heads * grid->columns;
    uint8_t *scales = malloc(count + 1);
    uint64_t random = count;
    for (size_t i = 0; i < count; i++)
        scales[i] = (uint8_t)(1 + next_random(&random) % 126);
    return scales;
}

/* Stale bytes in the padding have put NaN into real rows: vllm-project/vllm#38148, sgl-project/sglang#9346.
 */
static void check_grid(const qg_scale_grid *grid)
{
    size_t bytes = qg_scale_grid_bytes(grid), matrix = grid->rows * grid->columns,
           count = grid->batches * matrix;
    uint8_t *linear = drawn_scales(grid), *swizzled = malloc(bytes + 1), *back = malloc(count + 1);
    memset(swizzled, 0x7F, bytes);
    qg_swizzle_scales(grid, linear, swizzled);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(swizzled[i / matrix * (bytes / grid->batches) +
                                  offset_by_formula(grid, i % matrix / grid->columns, i % grid->columns)],
                         linear[i]);
    assert_int_equal(qg_unswizzle_scales(grid, swizzled, back), 0);
    size_t padding = 0;
    for (size_t i = 0; i < bytes; i++) {
        padding += swizzled[i] == 0;
        swizzled[i] = swizzled[i] ? swizzled[i] : 0x7F;
    }
    assert_int_equal(padding, bytes - count);
    assert_int_equal(qg_unswizzle_scales(grid, swizzled, back), padding);
    assert_memory_equal(back, linear, count);
    free(linear);
    free(swizzled);
    free(back);
}

static void layouts_go_both_ways_with_zero_padding(void **state)
{
    (void)state;
    static const size_t shapes[][2] = {{0, 4}, {3, 0}, {1, 1}, {7, 5}, {32, 342}, {128, 8}, {257, 7}};
    for (qg_scale_layout layout = QG_LAYOUT_LINEAR; layout <= QG_LAYOUT_8X4; layout++)
        for (size_t i = 0; i < QG_LENGTH(shapes); i++)
            check_grid(&(qg_scale_grid){layout, 2, shapes[i][0], 1, shapes[i][1]});
    assert_int_equal(qg_scale_grid_bytes(&(qg_scale_grid){QG_LAYOUT_128X4, 1, 129, 1, 342}), 256 * 344);
    assert_int_equal(qg_scale_grid_bytes(&(qg_scale_grid){QG_LAYOUT_8X4, 1, 9, 1, 5}), 16 * 8);
}

static void attention_view_finds_each_scale(void **state)
{
    (void)state;
    const qg_scale_grid grid = {QG_LAYOUT_128X4, .batches = 2, .rows = 200, .heads = 3, .columns = 8};
    const size_t sizes[] = {32, 4, 2, 4, 2, 3, 2};
    qg_scale_view view = qg_attention_scale_view(&grid);
    assert_memory_equal(view.sizes, sizes, sizeof sizes);
    assert_int_equal(view.strides[3], 1);
    uint8_t *linear = drawn_scales(&grid), *swizzled = malloc(qg_scale_grid_bytes(&grid));
    qg_swizzle_scales(&grid, linear, swizzled);
    for (size_t i = 0; i < 2 * 200 * 3 * 8; i++) {
        size_t column = i % 8, head = i / 8 % 3, token = i / 24 % 200, batch = i / 4800, offset = 0;
        const size_t index[] = {token % 32, token / 32 % 4, token / 128, column % 4, column / 4, head, batch};
        for (size_t axis = 0; axis < 7; axis++)
            offset += index[axis] * view.strides[axis];
        assert_int_equal(swizzled[offset], linear[i]);
    }
    free(linear);
    free(swizzled);
}

static void nibbles_pack_low_half_first(void **state)
{
    (void)state;
    const uint8_t codes[] = {1, 2, 3, 4, 5, 6}, expected[] = {0x21, 0x03, 0x54, 0x06};
    uint8_t packed[4], back[6];
    qg_pack_nibbles(codes, 2, 3, packed);
    assert_memory_equal(packed, expected, sizeof expected);
    qg_unpack_nibbles(packed, 2, 3, back);
    assert_memory_equal(back, codes, sizeof codes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(layouts_go_both_ways_with_zero_padding),
                                       cmocka_unit_test(attention_view_finds_each_scale),
                                       cmocka_unit_test(nibbles_pack_low_half_first)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
