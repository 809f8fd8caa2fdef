/* The tiled scales that Blackwell's NVFP4 and MXFP8 calls read. Any GPU can lay them out. */
#include "gpu/runtime.h"
#include "realquant/library_route.h"
#include "tests/support/tensors.h"

#include <stdlib.h>

static void check_tiles(qg_context *context, const char *spec, qg_lt_scaling scaling, size_t rows, size_t k)
{
    qg_format format;
    qg_quantized host = {0}, operand = {0};
    qg_tensor values = drawn_tensor(context, QG_LOGNORMAL, 0, QG_F32, qg_matrix_shape(rows, k));
    assert_ok(context, qg_format_parse(context, spec, &format));
    assert_ok(context, qg_quantize(context, &values, &format, &host));
    assert_ok(context, qg_quantized_copy(context, &host, QG_GPU_MEMORY, &operand));
    qg_plan plan;
    assert_ok(context, qg_plan_product(context, &operand, &operand, &(qg_real_options){0}, &plan));

    qg_scale_grid grid = {QG_LAYOUT_128X4, 1, rows, 1, host.scale_columns};
    size_t bytes = qg_scale_grid_bytes(&grid);
    qg_scale_table table = qg_library_scale_table(&(qg_lt_operand){.rows = rows, .scaling = scaling}, k);
    assert_int_equal(table.rows * table.columns, bytes);
    assert_ok(context, qg_gpu_allocate(context, bytes, &table.entries));
    qg_gpu_job job = {.plan = &plan, .x = &operand, .w = &operand};
    assert_ok(context, qg_stage_scales(context, &job, &table, &(qg_scale_table){0}));
    uint8_t *expected = malloc(2 * bytes), *got = expected + bytes;
    qg_swizzle_scales(&grid, host.scales, expected);
    assert_ok(context, qg_gpu_copy(context, got, table.entries, bytes));
    assert_memory_equal(got, expected, bytes);

    free(expected);
    qg_gpu_release(table.entries);
    qg_quantized_free(&operand);
    qg_quantized_free(&host);
    qg_tensor_free(&values);
}

static void tiles_are_the_swizzled_scales(void **state)
{
    static const size_t shapes[][2] = {{1, 16}, {128, 128}, {129, 200}, {300, 1000}};
    skip_without_gpu(*state);
    for (size_t i = 0; i < QG_LENGTH(shapes); i++) {
        check_tiles(*state, "nvfp4", QG_LT_BY_16_UE4M3, shapes[i][0], shapes[i][1]);
        check_tiles(*state, "mxfp8", QG_LT_BY_32_E8M0, shapes[i][0], shapes[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {CONTEXT_TEST(tiles_are_the_swizzled_scales)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
