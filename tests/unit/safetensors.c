/* safetensors files, shards and model folders. */
#include "tests/support/files.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static const float pair[] = {1, -2};

static void every_float_type_decodes(void **state)
{
    static const double wide[] = {1, -2};
    static const struct {
        const char *dtype;
        const void *data;
        size_t size;
        const char *count;
        float expected[4];
    } cases[] = {
        {"F64", BYTES_OF(wide), "2", {1, -2}},
        {"F32", BYTES_OF(pair), "2", {1, -2}},
        {"BF16", "\x80\x3F\x00\xC0", 4, "2", {1, -2}},
        {"F16", "\x00\x3C\x00\xC0", 4, "2", {1, -2}},
        {"F8_E4M3", "\x7E\x01\x80\xFF", 4, "4", {448, 0x1p-9f, -0.0f, NAN}},
        {"F8_E5M2", "\x7B\x01\xFC\x7D", 4, "4", {57344, 0x1p-16f, -INFINITY, NAN}},
        {"F8_E4M3FNUZ", "\x7F\x01\x80\xC0", 4, "4", {240, 0x1p-10f, NAN, -1}},
        {"F8_E5M2FNUZ", "\x7F\x01\x80\xC0", 4, "4", {57344, 0x1p-17f, NAN, -1}},
        {"F8_E8M0", "\x00\x7F\xFE\xFF", 4, "4", {0x1p-127f, 1, 0x1p127f, NAN}},
        {"F6_E2M3", "\x5F\x80\xFE", 3, "4", {7.5f, 0.125f, -1, -7.5f}},
        {"F6_E3M2", "\x5F\x80\xFE", 3, "4", {28, 0.0625f, -0.5f, -28}},
        {"F4", "\x71\x8D", 2, "4", {0.5f, 6, -3, -0.0f}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        WRITE_TENSORS(cases[i].dtype, {"w", cases[i].dtype, cases[i].count, cases[i].data, cases[i].size});
        assert_loads(*state, cases[i].dtype, cases[i].count, cases[i].expected);
    }
}

static void a_list_is_in_natural_order_and_marks_what_is_skipped(void **state)
{
    WRITE_TENSORS("a.safetensors", {"h.10.w", "F32", "2", BYTES_OF(pair)},
                  {"h.2.w", "BF16", "2,2", BYTES_OF(pair)}, {"ids", "I64", "1", BYTES_OF(pair)},
                  {"new", "F3", "5", BYTES_OF(pair)}, {"none", "F16", "0,3", "", 0});
    assert_lists(*state, "a.safetensors",
                 "h.2.w:bf16:2x2 h.10.w:f32:2 (ids:int64:1) (new:F3:5) none:fp16:0x3");
    assert_loads(*state, "a.safetensors:none", "0x3", NULL);
    assert_refused(*state, "a.safetensors:ids", QG_BAD_DATA,
                   "'ids' (int64) of 'a.safetensors': not floating point");
    assert_refused(*state, "a.safetensors:model.h.10.w", QG_BAD_DATA,
                   "no tensor 'model.h.10.w'; it has 'h.10.w', 'h.2.w'");
}

#define TENSOR(name, shape, offsets)                                                                         \
    "\"" name "\":{\"dtype\":\"F32\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

static void an_inconsistent_file_is_refused_on_opening(void **state)
{
    static const struct {
        const char *header, *words;
    } cases[] = {
        {"{" TENSOR("w", "100000,100000", "0,40000000000") "}", "truncated"},
        {"{" TENSOR("w", "100000,100000", "0,8") "}", "but has 8 bytes"},
        {"{" TENSOR("w", "4611686018427387906", "0,8") "}", "but has 8 bytes"},
        {"{" TENSOR("w", "1", "0,4") "}", "inconsistent"},
        {"{" TENSOR("w", "1", "4,8") "}", "gap"},
        {"{" TENSOR("a", "2", "0,8") "," TENSOR("b", "1", "4,8") "}", "overlaps"},
        {"{" TENSOR("w", "1", "0,4") "," TENSOR("w", "1", "4,8") "}", "duplicate"},
        {"{" TENSOR("w", "-2", "0,8") "}", "valid dtype, shape"},
        {"{" TENSOR("w", "2", "8,0") "}", "valid dtype, shape"},
        {"{" TENSOR("w", "2", "0,8"), "damaged header"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        write_header_and_data("a.safetensors", cases[i].header, BYTES_OF(pair));
        qg_source *source;
        assert_fails(*state, qg_source_open(*state, "a.safetensors", 0, 0, &source), QG_BAD_DATA,
                     cases[i].words);
    }
    write_header_and_data("a.safetensors", "{}", "", 0);
    assert_refused(*state, "a.safetensors", QG_BAD_DATA, "has no tensors");
}

static void offsets_pass_32_bits(void **state)
{
    write_header_and_data(
        "a.safetensors",
        "{" TENSOR("hole", "2147483649", "0,8589934596") "," TENSOR("w", "2", "8589934596,8589934604") "}",
        "", 0);
    int file = open("a.safetensors", O_WRONLY);
    lseek(file, 8589934596, SEEK_END);
    assert_int_equal(write(file, BYTES_OF(pair)), sizeof pair);
    close(file);
    assert_lists(*state, "a.safetensors", "hole:f32:2147483649 w:f32:2");
    assert_loads(*state, "a.safetensors:w", "2", pair);
}

/* A weight's scale is in the other shard, as happens in DeepSeek's checkpoints. */
static void write_sharded_model(void)
{
    assert_int_equal(mkdir("model", 0777), 0);
    WRITE_TENSORS("model/1.safetensors", {"a", "F32", "2", BYTES_OF(pair)},
                  {"b.weight", "F8_E4M3", "1,2", "\xB0\x38", 2});
    WRITE_TENSORS("model/2.safetensors", {"b.weight_scale_inv", "F32", "1,1", pair + 1, 4},
                  {"c", "F32", "2", BYTES_OF(pair)});
    write_text(
        "model/model.safetensors.index.json",
        "{\"metadata\": {}, \"weight_map\": {\"a\": \"1.safetensors\", \"b.weight\": \"1.safetensors\", "
        "\"b.weight_scale_inv\": \"2.safetensors\", \"c\": \"2.safetensors\"}}");
}

static void shards_make_one_source(void **state)
{
    qg_context *context = *state;
    write_sharded_model();
    const char *all = "a:f32:2 b.weight:e4m3 (DeepSeek):1x2 (b.weight_scale_inv:f32:1x1) c:f32:2";
    assert_lists(context, "model", all);
    assert_lists(context, "model/model.safetensors.index.json", all);
    assert_lists(context, "model/1.safetensors", "a:f32:2 b.weight:e4m3 (DeepSeek):1x2");
    assert_loads(context, "model/:b.weight", "1x2", pair);
    assert_loads(context, "model/1.safetensors:b.weight", "1x2", pair);

    qg_source *source;
    assert_ok(context, qg_source_open(context, "model:a", 0, 0, &source));
    assert_true(qg_source_uses_file(source, "model/2.safetensors") &&
                qg_source_uses_file(source, "model/model.safetensors.index.json"));
    assert_int_equal(truncate("model/1.safetensors", 20), 0);
    assert_fails(context, qg_source_read(context, source, 0, &(qg_tensor){0}), QG_BAD_DATA, "truncated");
    qg_source_close(source);
}

static void a_lost_shard_fails_only_what_needs_it(void **state)
{
    write_sharded_model();
    WRITE_TENSORS("model/2.safetensors", {"b.weight_scale_inv", "F32", "1,1", pair + 1, 4});
    assert_refused(*state, "model", QG_BAD_DATA, "lacks 'c'");
    assert_int_equal(remove("model/2.safetensors"), 0);
    assert_loads(*state, "model:a", "2", pair);
    assert_refused(*state, "model", QG_BAD_DATA, "cannot open 'model/2.safetensors'");
    assert_refused(*state, "model/1.safetensors:b.weight", QG_BAD_DATA, "needs 'b.weight_scale_inv'");
}

static void a_folder_without_an_index_needs_one_model(void **state)
{
    assert_refused(*state, ".", QG_BAD_DATA, "no safetensors file");
    write_text("pytorch_model.bin", "\x80\x02");
    assert_refused(*state, ".", QG_BAD_DATA, "pickle");
    WRITE_TENSORS("adapter.safetensors", {"a", "F32", "2", BYTES_OF(pair)});
    assert_lists(*state, ".", "a:f32:2");
    WRITE_TENSORS("other.safetensors", {"b", "F32", "2", BYTES_OF(pair)});
    assert_refused(*state, ".", QG_BAD_DATA, "both 'adapter.safetensors' and 'other.safetensors'");
    WRITE_TENSORS("model.safetensors", {"c", "F32", "2", BYTES_OF(pair)});
    assert_lists(*state, ".", "c:f32:2");
    write_text("config.json", "{\"layers\": 2}");
    assert_refused(*state, "config.json", QG_BAD_DATA, "not a checkpoint's index");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(every_float_type_decodes),
        FOLDER_TEST(a_list_is_in_natural_order_and_marks_what_is_skipped),
        FOLDER_TEST(an_inconsistent_file_is_refused_on_opening),
        FOLDER_TEST(offsets_pass_32_bits),
        FOLDER_TEST(shards_make_one_source),
        FOLDER_TEST(a_lost_shard_fails_only_what_needs_it),
        FOLDER_TEST(a_folder_without_an_index_needs_one_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
