/* Writing dumps. They are checked with plain HDF5 calls, and read back as sources. */
#include "tests/support/files.h"
#include "tests/support/recordings.h"
#include "tests/support/tensors.h"

#include "core/context.h"

#include <hdf5_hl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static const float six[] = {1, 2, 3, 4, 5, 6};
static const qg_tensor matrix = {.data = (void *)six, .type = QG_F32, .shape = {2, {2, 3}}};

/* [N, K] = [2, 6]: e2m1 holds each block of 4 exactly. */
static const float weight[] = {6, -3, 1, 0, 12, 2, 1.5f, 0.125f, -0.25f, 1, -48, 4};

static qg_status put_quantized(qg_context *context, qg_group *group, const char *spec, qg_shape shape,
                               const qg_axes *axes)
{
    qg_format format;
    qg_quantized quantized = {0};
    assert_ok(context, qg_format_parse(context, spec, &format));
    assert_ok(context, qg_quantize(context, &(qg_tensor){.data = (void *)weight, .shape = shape}, &format,
                                   &quantized));
    qg_status status = qg_dump_quantized(context, group, &quantized, axes);
    qg_quantized_free(&quantized);
    return status;
}

static qg_status fill_example(qg_context *context, qg_group *root)
{
    qg_group *product, *w;
    qg_tensor reference = {.data = (double[]){0.1, 2}, .type = QG_F64, .shape = {2, {1, 2}}};
    qg_tensor real = {.data = (uint16_t[]){0x3F80, 0x4000}, .type = QG_BF16, .shape = {2, {1, 2}}};
    qg_axes axes = {.names = {"m", "n"}};
    QG_TRY(qg_dump_group(context, root, "e2m1:block=1x4", &product));
    QG_TRY(qg_dump_text(context, product, "chip", "exact"));
    QG_TRY(qg_dump_count(context, product, "seed", 7));
    QG_TRY(qg_dump_number(context, product, "rmse", 0.25));
    QG_TRY(qg_dump_tensor(context, product, "reference", &reference, &axes));
    QG_TRY(qg_dump_tensor(context, product, "real", &real, &axes));
    QG_TRY(qg_dump_group(context, product, "w", &w));
    return put_quantized(context, w, "e2m1:block=1x4", qg_matrix_shape(2, 6), &(qg_axes){{"n", "k"}, {0, 1}});
}

static qg_status write_example(qg_context *context, const char *path)
{
    qg_dump *dump;
    QG_TRY(qg_dump_create(context, path, &dump));
    qg_status status = fill_example(context, qg_dump_root(dump));
    if (status == QG_OK)
        return qg_dump_finish(context, dump);
    qg_dump_discard(dump);
    return status;
}

static void assert_text(hid_t file, const char *path, const char *key, const char *expected)
{
    hid_t group = H5Gopen2(file, path, H5P_DEFAULT);
    char *text = read_text_attribute(group, key);
    assert_string_equal(text, expected);
    free(text);
    H5Gclose(group);
}

static void assert_axis(hid_t group, const char *name, unsigned index, const char *axis_name)
{
    hid_t dataset = H5Dopen2(group, name, H5P_DEFAULT), axis = H5Dopen2(group, axis_name, H5P_DEFAULT);
    assert_true(H5DSis_attached(dataset, axis, index) > 0);
    H5Dclose(axis);
    H5Dclose(dataset);
}

static void check_example(qg_context *context, const char *path)
{
    assert_lists(
        context, path,
        "/e2m1:block=1x4/real:f32:1x2 /e2m1:block=1x4/reference:f64:1x2 (/e2m1:block=1x4/w/codes:uint8:6x2) "
        "(/e2m1:block=1x4/w/scales:f32:2x2) /e2m1:block=1x4/w/values:f32:6x2");
    char source[128];
    snprintf(source, sizeof source, "%s:/e2m1:block=1x4/real", path);
    assert_loads(context, source, "1x2", six);
    snprintf(source, sizeof source, "%s:/e2m1:block=1x4/w", path);
    assert_loads(context, source, "6x2", ((float[]){6, 1.5f, -3, 0.125f, 1, -0.25f, 0, 1, 12, -48, 2, 4}));
    snprintf(source, sizeof source, "%s:/e2m1:block=1x4/w/scales", path);
    assert_loads(context, source, "2x2", ((float[]){1, 0.25f, 2, 8}));

    hid_t file = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT),
          product = H5Gopen2(file, "e2m1:block=1x4", H5P_DEFAULT);
    assert_true(read_number_attribute(file, "format_version") == 1 &&
                read_number_attribute(product, "seed") == 7 &&
                read_number_attribute(product, "rmse") == 0.25);
    assert_text(product, ".", "chip", "exact");
    assert_text(product, "w", "block", "4x1");
    assert_text(product, "w", "format", "e2m1:block=1x4");
    double *reference = read_dataset(product, "reference", H5T_NATIVE_DOUBLE, NULL);
    uint8_t *codes = read_dataset(product, "w/codes", H5T_NATIVE_UINT8, NULL);
    assert_true(reference[0] == 0.1);
    assert_memory_equal(codes, ((uint8_t[]){7, 7, 13, 1, 2, 10, 0, 6, 7, 15, 2, 1}), 12);
    assert_axis(product, "real", 0, "m");
    assert_axis(product, "reference", 1, "n");
    assert_axis(product, "w/codes", 0, "w/k");
    assert_axis(product, "w/scales", 0, "w/k_block");
    assert_axis(product, "w/scales", 1, "w/n");
    free(reference);
    free(codes);
    H5Gclose(product);
    H5Fclose(file);
}

static void a_dump_holds_everything_in_the_inputs_order(void **state)
{
    assert_ok(*state, write_example(*state, "a.h5"));
    check_example(*state, "a.h5");
}

static void a_version_1_dump_still_opens_whole(void **state)
{
    check_example(*state, "tests/data/dump-v1.h5");
}

static void scales_take_the_tensors_axes(void **state)
{
    static const struct {
        const char *spec;
        qg_shape shape;
        const char *grid;
        float scales[6];
    } cases[] = {
        {"e2m1", {3, {2, 3, 2}}, "1x1x1", {8}},
        {"e2m1:block=row", {3, {2, 1, 6}}, "2x1x1", {2, 8}},
        {"e2m1:block=3x2", {3, {2, 3, 2}}, "2x1x1", {2, 8}},
        {"e2m1:block=4x2", {3, {2, 3, 2}}, "2x3x1", {2, 2, 2, 2, 8, 8}},
        {"e2m1:block=4x2", {2, {6, 2}}, "2x1", {2, 8}},
        {"e2m1", {0, {0}}, "scalar", {1}},
        {"bf16", {1, {12}}, "1", {1}},
        {"nvfp4", {2, {0, 32}}, "0x2", {0}},
    };
    qg_context *context = *state;
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        qg_dump *dump;
        assert_ok(context, qg_dump_create(context, "a.h5", &dump));
        assert_ok(context, put_quantized(context, qg_dump_root(dump), cases[i].spec, cases[i].shape, NULL));
        assert_ok(context, qg_dump_finish(context, dump));
        assert_loads(context, "a.h5:scales", cases[i].grid, cases[i].scales);
    }
}

static void assert_dumped(qg_context *context, hid_t file, const char *name, const qg_tensor *held,
                          const size_t swap[2])
{
    qg_tensor swapped = {0};
    if (swap[0] != swap[1])
        assert_ok(context, qg_tensor_swap_axes(context, held, swap[0], swap[1], &swapped));
    float *stored = read_dataset(file, name, H5T_NATIVE_FLOAT, NULL);
    assert_true(memcmp(stored, swapped.data ? swapped.data : held->data,
                       qg_count(&held->shape) * sizeof *stored) == 0);
    free(stored);
    qg_tensor_free(&swapped);
}

static void tensors_of_several_bands_arrive_whole(void **state)
{
    static const struct {
        qg_shape shape;
        qg_axes axes;
    } cases[] = {
        {{2, {2, 530001}}, {.swap = {0, 0}}},      {{2, {701, 803}}, {.swap = {0, 0}}},
        {{2, {701, 803}}, {.swap = {0, 1}}},       {{3, {2, 2101, 259}}, {.swap = {2, 1}}},
        {{4, {1, 37, 301, 49}}, {.swap = {1, 2}}}, {{4, {5, 11, 97, 101}}, {.swap = {0, 3}}},
    };
    qg_context *context = *state;
    qg_format format;
    assert_ok(context, qg_format_parse(context, "nvfp4", &format));
    for (size_t i = 0; i < QG_LENGTH(cases); i++) {
        qg_tensor input = drawn_tensor(context, QG_NORMAL, i, QG_F32, cases[i].shape), values = {0};
        qg_quantized quantized = {0};
        qg_dump *dump;
        assert_ok(context, qg_quantize(context, &input, &format, &quantized));
        assert_ok(context, qg_dump_create(context, "a.h5", &dump));
        assert_ok(context, qg_dump_tensor(context, qg_dump_root(dump), "input", &input, &cases[i].axes));
        assert_ok(context, qg_dump_quantized(context, qg_dump_root(dump), &quantized, &cases[i].axes));
        assert_ok(context, qg_dump_finish(context, dump));

        hid_t file = H5Fopen("a.h5", H5F_ACC_RDONLY, H5P_DEFAULT);
        assert_dumped(context, file, "input", &input, cases[i].axes.swap);
        assert_ok(context, qg_dequantize(context, &quantized, &values));
        assert_dumped(context, file, "values", &values, cases[i].axes.swap);
        const uint8_t *codes = input.data;
        assert_ok(context, qg_unpack_codes(context, &quantized, input.data));
        for (size_t j = 0, count = qg_count(&values.shape); j < count; j++)
            ((float *)values.data)[j] = codes[j];
        assert_dumped(context, file, "codes", &values, cases[i].axes.swap);
        H5Fclose(file);
        qg_quantized_free(&quantized);
        qg_tensor_free(&values);
        qg_tensor_free(&input);
    }
}

static void any_text_names_a_new_group(void **state)
{
    qg_context *context = *state;
    char long_name[400] = "x", cut_name[400] = "x";
    for (size_t i = 0; i < 150; i++)
        memcpy(long_name + 1 + 2 * i, "é", 3);
    memcpy(cut_name, long_name, 199);
    const char *const names[][2] = {{"a/b", "a_b"},
                                    {"a_b", "a_b_2"},
                                    {"a\nb", "a_b_3"},
                                    {"/c/d", "c_d"},
                                    {"", "_"},
                                    {".", "__2"},
                                    {"..", "__3"},
                                    {"=`ls`,\"层\"", "=`ls`,\"层\""},
                                    {long_name, cut_name}};
    qg_dump *dump;
    qg_group *group;
    assert_ok(context, qg_dump_create(context, "a.h5", &dump));
    for (size_t i = 0; i < sizeof names / sizeof names[0]; i++)
        assert_ok(context, qg_dump_group(context, qg_dump_root(dump), names[i][0], &group));
    assert_ok(context, qg_dump_group(context, qg_dump_root(dump), "caf\xE9", &group));
    assert_ok(context, qg_dump_text(context, group, "note", "first"));
    assert_ok(context, qg_dump_text(context, group, "note", "second"));
    assert_fails(context, qg_dump_number(context, group, "scale_factor", 2), QG_BAD_ARGUMENT, "xarray");
    assert_ok(context, qg_dump_finish(context, dump));
    hid_t file = H5Fopen("a.h5", H5F_ACC_RDONLY, H5P_DEFAULT);
    for (size_t i = 0; i < sizeof names / sizeof names[0]; i++)
        assert_text(file, names[i][1], "name", names[i][0]);
    assert_text(file, "caf_", "note", "second");
    H5Fclose(file);
}

static void an_axis_name_has_one_size_down_the_tree(void **state)
{
    qg_context *context = *state;
    qg_dump *dump;
    qg_group *inner;
    assert_ok(context, qg_dump_create(context, "a.h5", &dump));
    qg_group *root = qg_dump_root(dump);
    assert_ok(context, qg_dump_tensor(context, root, "a", &matrix, &(qg_axes){.names = {"i", "i"}}));
    assert_ok(context, qg_dump_group(context, root, "inner", &inner));
    assert_ok(context, qg_dump_tensor(context, inner, "b", &matrix, &(qg_axes){.names = {"j", "i"}}));
    assert_fails(context, qg_dump_tensor(context, root, "c", &matrix, &(qg_axes){.swap = {0, 2}}),
                 QG_BAD_ARGUMENT, "cannot exchange");
    assert_ok(context, qg_dump_finish(context, dump));
    hid_t file = H5Fopen("a.h5", H5F_ACC_RDONLY, H5P_DEFAULT);
    assert_axis(file, "a", 0, "i");
    assert_axis(file, "a", 1, "i_2");
    assert_axis(file, "inner/b", 1, "inner/i_2");
    H5Fclose(file);
}

/* A crash in HDF5's exit handler would fail this program too. */
static void a_disk_that_fills_at_any_point_leaves_the_older_file(void **state)
{
    qg_context *context = *state;
    assert_ok(context, write_example(context, "a.h5"));
    size_t size, size_after;
    char *older = read_file("a.h5", &size);
    signal(SIGXFSZ, SIG_IGN);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    for (size_t missing = 1; missing <= size; missing += 499) {
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){size - missing, usual.rlim_max});
        qg_status status = write_example(context, "a.h5");
        setrlimit(RLIMIT_FSIZE, &usual);
        assert_fails(context, status, QG_IO_ERROR, "cannot write 'a.h5': File too large");
    }
    assert_int_equal(count_files("."), 1);
    assert_int_equal(H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_ALL), 0);
    assert_ok(context, write_example(context, "b.h5"));
    for (char path[] = "a.h5"; *path <= 'b'; ++*path) {
        char *after = read_file(path, &size_after);
        assert_int_equal(size_after, size);
        assert_memory_equal(after, older, size);
        free(after);
    }
    free(older);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_dump_holds_everything_in_the_inputs_order),
        CONTEXT_TEST(a_version_1_dump_still_opens_whole),
        FOLDER_TEST(scales_take_the_tensors_axes),
        FOLDER_TEST(tensors_of_several_bands_arrive_whole),
        FOLDER_TEST(any_text_names_a_new_group),
        FOLDER_TEST(an_axis_name_has_one_size_down_the_tree),
        FOLDER_TEST(a_disk_that_fills_at_any_point_leaves_the_older_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
