/* The weights of quantized checkpoints. tests/peers reads files that the producers wrote. */
#include "tests/support/files.h"

#include "core/bits.h"

#include <stdio.h>
#include <stdlib.h>

static const float tenth[] = {0.1f};

static void nvfp4_follows_each_producers_direction(void **state)
{
    uint8_t codes[12];
    memset(codes, 0xD7, sizeof codes); /* 6, then -3 */
    WRITE_TENSORS(
        "a", {"m.weight", "U8", "1,12", BYTES_OF(codes)}, {"m.weight_scale", "F8_E4M3", "1,2", "\x44\x01", 2},
        {"m.weight_scale_2", "F32", "", BYTES_OF(tenth)}, {"m.input_scale", "F32", "", BYTES_OF(tenth)},
        {"c.weight_packed", "U8", "1,12", BYTES_OF(codes)},
        {"c.weight_scale", "F8_E4M3", "1,2", "\x44\x01", 2},
        {"c.weight_global_scale", "F32", "1", BYTES_OF(tenth)});
    float multiplied[24], divided[24];
    for (size_t i = 0; i < 24; i++) {
        float code = i % 2 ? -3 : 6, scale = i < 16 ? 3 : 0x1p-9f;
        multiplied[i] = code * (scale * 0.1f);
        divided[i] = code * (scale / 0.1f);
    }
    assert_loads(*state, "a:m.weight", "1x24", multiplied);
    assert_loads(*state, "a:c.weight", "1x24", divided);
    assert_loads(*state, "a:c.weight_packed", "1x24", divided);
    assert_loads(*state, "a:m.weight_scale_2", "scalar", tenth);
    assert_lists(
        *state, "a",
        "(c.weight_global_scale:f32:1) c.weight:nvfp4 (compressed-tensors):1x24 (c.weight_scale:e4m3:1x2) "
        "(m.input_scale:f32:scalar) m.weight:nvfp4 (ModelOpt):1x24 (m.weight_scale:e4m3:1x2) "
        "(m.weight_scale_2:f32:scalar)");
}

typedef struct {
    size_t planes, rows, columns, block_rows, block_columns;
} fp8_layout;

/* Writes a weight of ones whose scales count up, and gives its values, for free(). */
static float *write_fp8(const char *scale_name, fp8_layout at)
{
    size_t count = at.planes * at.rows * at.columns;
    size_t down = qg_divide_up(at.rows, at.block_rows), across = qg_divide_up(at.columns, at.block_columns);
    uint8_t *codes = memset(malloc(count), 0x38, count);
    float *scales = calloc(count, sizeof *scales), *values = calloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++) {
        size_t row = i / at.columns;
        size_t block = (row / at.rows * down + row % at.rows / at.block_rows) * across +
                       i % at.columns / at.block_columns;
        values[i] = scales[block] = (float)block + 1;
    }
    char shape[64], grid[64];
    snprintf(shape, sizeof shape, "%zu,%zu,%zu", at.planes, at.rows, at.columns);
    snprintf(grid, sizeof grid, "%zu,%zu,%zu", at.planes, down, across);
    size_t skip = at.planes == 1 ? 2 : 0;
    WRITE_TENSORS("a", {"p.weight", "F8_E4M3", shape + skip, codes, count},
                  {scale_name, "F32", grid + skip, scales, at.planes * down * across * sizeof *scales});
    free(codes);
    free(scales);
    return values;
}

static void check_fp8(qg_context *context, const char *scale_name, fp8_layout at)
{
    float *values = write_fp8(scale_name, at);
    qg_shape shape = at.planes == 1 ? qg_matrix_shape(at.rows, at.columns)
                                    : (qg_shape){3, {at.planes, at.rows, at.columns}};
    assert_loads(context, "a", qg_describe_shape(&shape).text, values);
    free(values);
}

static void fp8_blocks_are_128_with_a_short_last_one(void **state)
{
    static const fp8_layout layouts[] = {
        {1, 1000, 130, 128, 128}, {1, 576, 256, 128, 128}, {3, 130, 129, 128, 128}, {1, 5, 250, 1, 128},
        {1, 7, 300, 1, 300},      {1, 300, 300, 300, 300}, {3, 4, 5, 4, 5},         {1, 128, 192, 64, 64}};
    for (size_t i = 0; i < QG_LENGTH(layouts); i++) {
        check_fp8(*state, "p.weight_scale_inv", layouts[i]);
        check_fp8(*state, "p.weight_scale", layouts[i]);
    }
    check_fp8(*state, "p.scale", layouts[0]);
}

static void the_config_decides_the_block(void **state)
{
    qg_context *context = *state;
    free(write_fp8("p.weight_scale_inv", (fp8_layout){1, 150, 150, 50, 50}));
    assert_refused(context, "a", QG_BAD_DATA, "3x3 scales for 150x150 values, which fit no usual block size");
    write_text("config.json", "{\"limit\": [99999999999999999999, Infinity], \"quantization_config\": "
                              "{\"weight_block_size\": [96, 96]}}");
    assert_refused(context, "a", QG_BAD_DATA, "no block size of the model's config");
    check_fp8(context, "p.weight_scale_inv", (fp8_layout){1, 192, 192, 96, 96});
    qg_source *source;
    assert_ok(context, qg_source_open(context, "a", 0, 0, &source));
    assert_true(qg_source_uses_file(source, "config.json"));
    qg_source_close(source);
    write_text(
        "config.json",
        "{\"text_config\": {\"quantization_config\": {\"config_groups\": {\"a\": {"
        "\"weights\": {\"block_structure\": [96, 96]}, \"input_activations\": {\"group_size\": 128}}}}}}");
    check_fp8(context, "p.weight_scale", (fp8_layout){1, 192, 192, 96, 96});
    write_text("hf_quant_config.json", "{\"quantization\": {\"group_size\": 128}}");
    assert_refused(context, "a", QG_BAD_DATA, "more than one block size");
    write_text("config.json", "{");
    assert_refused(context, "a", QG_BAD_DATA, "'config.json' is not valid JSON");
}

static void mx_scales_are_powers_of_two(void **state)
{
    uint8_t fp4[32], fp8[64];
    memset(fp4, 0x22, sizeof fp4);
    memset(fp8, 0x38, sizeof fp8);
    float expected[64];
    for (size_t i = 0; i < 64; i++)
        expected[i] = i < 32 ? 0.25f : 8;
    WRITE_TENSORS(
        "a", {"a.weight_packed", "U8", "1,32", BYTES_OF(fp4)}, {"a.weight_scale", "U8", "1,2", "\x7D\x82", 2},
        {"b.weight", "F8_E4M3", "1,64", BYTES_OF(fp8)}, {"b.weight_scale", "U8", "1,2", "\x7D\x82", 2});
    assert_loads(*state, "a:a.weight", "1x64", expected);
    assert_loads(*state, "a:b.weight", "1x64", expected);
}

static void int8_is_fp4_only_in_deepseeks_layout(void **state)
{
    uint8_t bytes[32];
    memset(bytes, 0xD7, sizeof bytes); /* 6, then -3; as int8, -41 */
    static const float scales[] = {0.25f, 8};
    float fp4[64], int8[16];
    for (size_t i = 0; i < 64; i++)
        fp4[i] = (i % 2 ? -3.0f : 6.0f) * scales[i / 32];
    for (size_t i = 0; i < 16; i++)
        int8[i] = -41 * 8;
    WRITE_TENSORS("a", {"a.weight", "I8", "1,32", BYTES_OF(bytes)},
                  {"a.scale", "F8_E8M0", "1,2", "\x7D\x82", 2}, {"b.weight", "I8", "1,32", BYTES_OF(bytes)},
                  {"b.weight_scale_inv", "F32", "1,2", BYTES_OF(scales)},
                  {"c.weight", "F4", "1,64", BYTES_OF(bytes)}, {"c.scale", "F8_E8M0", "1,2", "\x7D\x82", 2},
                  {"d.weight", "I8", "1,16", bytes, 16}, {"d.weight_scale", "F8_E8M0", "1,1", "\x82", 1},
                  {"e.weight", "I8", "1,32", BYTES_OF(bytes)}, {"e.weight_scale", "U8", "1,2", "\x7D\x82", 2},
                  {"f.weight", "U8", "2,16", BYTES_OF(bytes)}, {"f.scale", "F32", "2,1", BYTES_OF(scales)},
                  {"g.weight", "I8", "1,32", BYTES_OF(bytes)}, {"g.scale", "F32", "", BYTES_OF(tenth)});
    assert_loads(*state, "a:a.weight", "1x64", fp4);
    assert_loads(*state, "a:b.weight", "1x64", fp4);
    assert_loads(*state, "a:c.weight", "1x64", fp4);
    assert_loads(*state, "a:d.weight", "1x16", int8);
    assert_refused(*state, "a:e.weight", QG_BAD_DATA, "no usual block size");
    assert_refused(*state, "a:f.weight", QG_BAD_DATA, "uint8 with 'f.scale' is in no known layout");
    assert_refused(*state, "a:g.weight", QG_BAD_DATA, "int8 with 'g.scale' is in no known layout");
}

static void integers_are_unpacked_and_shifted(void **state)
{
    static const float scales[] = {1, 2, 4, 8};
    static const uint32_t words[] = {0xFEDCBA98, 0x88888888, 0x88888888, 0x88888888,
                                     0x01234567, 0x77777777, 0x77777777, 0x77777777},
                          zero_points[] = {0x78, 0x89};
    static const int64_t sizes[] = {2, 32};
    int32_t groups[32] = {1, 1, 1, 1};
    WRITE_TENSORS("a", {"a.weight", "I8", "2,2", "\x01\xFF\x80\x7F", 4},
                  {"a.weight_scale", "F32", "2,1", scales, 8},
                  {"a.weight_zero_point", "I8", "2,1", "\x01\xFF", 2},
                  {"b.weight", "U8", "1,2", "\xF1\x78", 2}, {"b.weight_scale", "F32", "2,1", scales, 8});
    assert_loads(*state, "a:a.weight", "2x2", ((float[]){0, -2, -254, 256}));
    assert_loads(*state, "a:b.weight", "2x2", ((float[]){1, -8, -2, 14}));
    const stored_tensor packed[] = {{"weight_packed", "I32", "2,4", BYTES_OF(words)},
                                    {"weight_scale", "F32", "2,2", BYTES_OF(scales)},
                                    {"weight_shape", "I64", "2", BYTES_OF(sizes)},
                                    {"weight_zero_point", "I32", "1,2", BYTES_OF(zero_points)},
                                    {"weight_g_idx", "I32", "32", BYTES_OF(groups)},
                                    {0}};
    write_tensors("b", packed);
    assert_loads(*state, "b", "2x32",
                 ((float[64]){-2, 0, 2, 4, 4, 5, 6, 7, [32] = -8, -16, -24, -32, -16, -20, -24, -28}));
    groups[0] = 2;
    write_tensors("b", packed);
    assert_refused(*state, "b", QG_BAD_DATA, "names group 2 of 2");
}

static void a_weight_that_lacks_a_part_is_refused(void **state)
{
    static const uint8_t zeros[16];
    WRITE_TENSORS("a", {"a.weight", "U8", "1,8", zeros, 8}, {"a.weight_scale", "F8_E4M3", "1,1", zeros, 1},
                  {"b.weight", "U8", "1,8", zeros, 8}, {"b.weight_scale_2", "F32", "", zeros, 4},
                  {"c.weight", "F8_E4M3", "2,8", zeros, 16}, {"c.weight_scale", "F32", "3", zeros, 12},
                  {"d.weight_packed", "I32", "2,2", zeros, 16}, {"d.weight_scale", "F32", "2,1", zeros, 8},
                  {"g.weight", "F8_E4M3", "2,8", zeros, 16}, {"f.qweight", "I32", "2,2", zeros, 16},
                  {"e.weight", "F32", "1,1", BYTES_OF(tenth)},
                  {"e.weight_scale", "F32", "", BYTES_OF(tenth)});
    assert_refused(*state, "a", QG_BAD_DATA, "weight_scale_2 is missing");
    assert_refused(*state, "a:b.weight", QG_BAD_DATA, "weight_scale is missing");
    assert_refused(*state, "a:c.weight", QG_BAD_DATA, "f32 of shape 3, does not fit e4m3 of shape 2x8");
    assert_refused(*state, "a:d.weight", QG_BAD_DATA, "weight_shape");
    assert_refused(*state, "a:f.qweight", QG_BAD_DATA, "GPTQ");
    assert_refused(*state, "a:g.weight", QG_BAD_DATA, "has no scale");
    assert_loads(*state, "a:e.weight", "1x1", tenth);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(nvfp4_follows_each_producers_direction),
        FOLDER_TEST(fp8_blocks_are_128_with_a_short_last_one),
        FOLDER_TEST(the_config_decides_the_block),
        FOLDER_TEST(mx_scales_are_powers_of_two),
        FOLDER_TEST(int8_is_fp4_only_in_deepseeks_layout),
        FOLDER_TEST(integers_are_unpacked_and_shifted),
        FOLDER_TEST(a_weight_that_lacks_a_part_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
