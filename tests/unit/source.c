/* The text of a SOURCE, generated tensors, NumPy's files, and files that are none of ours. */
#include "tests/support/files.h"

#include <hdf5_hl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zip.h>

#define FIELDS(descr, order, shape) "'descr': " descr ", 'fortran_order': " order ", 'shape': " shape ", "

static const float six[] = {1, 2, 3, 4, 5, -6};

static void write_six(const char *path)
{
    write_npy(path, FIELDS("'<f4'", "False", "(2, 3)"), BYTES_OF(six));
}

static void generated_tensors_follow_seed_stream_and_type(void **state)
{
    qg_context *context = *state;
    write_text("uniform", "a file of this name hides nothing");
    qg_tensor got, expected = {0};
    assert_ok(context, qg_source_load(context, "uniform:3x5:f32", 7, 2, &got));
    assert_ok(context, qg_random_tensor(context, QG_UNIFORM, 7, 2, QG_F32, qg_matrix_shape(3, 5), &expected));
    assert_same_floats("uniform", got.data, expected.data, 15);
    qg_tensor_free(&got);
    qg_tensor_free(&expected);
    assert_lists(context, "normal:2x0x4", "normal:2x0x4:bf16:2x0x4");
    assert_loads(context, "normal:0x4", "0x4", NULL);
}

static void bad_text_is_a_usage_error(void **state)
{
    assert_refused(*state, "", QG_BAD_ARGUMENT, "DIST:SHAPE");
    assert_refused(*state, "normal", QG_BAD_ARGUMENT, "DIST:SHAPE");
    assert_refused(*state, "gauss:4x4", QG_BAD_ARGUMENT, "lognormal");
    assert_refused(*state, "normal:4x", QG_BAD_ARGUMENT, "1024x2048");
    assert_refused(*state, "normal:-4", QG_BAD_ARGUMENT, "'-4' is not a size");
    assert_refused(*state, "normal:4.5", QG_BAD_ARGUMENT, "'4.5' is not a size");
    assert_refused(*state, "normal:4:int8", QG_BAD_ARGUMENT, "unknown type 'int8'");
    assert_refused(*state, "normal:1x1x1x1x1x1x1x1x1", QG_BAD_ARGUMENT, "at most 8 axes");
    assert_refused(*state, "normal:4294967296x4294967296", QG_OUT_OF_MEMORY, "too large");
    assert_refused(*state, "normal:100000000x100000000", QG_OUT_OF_MEMORY, "GiB");
    assert_refused(*state, "./run:1/gone.h5:/x", QG_IO_ERROR, "cannot open './run:1/gone.h5': No such file");
}

static void paths_and_names_may_hold_colons(void **state)
{
    qg_context *context = *state;
    assert_int_equal(mkdir("12:30", 0777), 0);
    WRITE_TENSORS("12:30/a:b", {"dense/kernel:0", "F32", "6", BYTES_OF(six)}, {"other", "F32", "1", six, 4});
    assert_loads(context, "12:30/a:b:dense/kernel:0", "6", six);
    write_six("normal:2x3");
    assert_loads(context, "normal:2x3", "2x3", six);

    qg_source *source;
    assert_int_equal(symlink("12:30/a:b", "alias"), 0);
    assert_ok(context, qg_source_open(context, "12:30/a:b:other", 0, 0, &source));
    assert_true(qg_source_uses_file(source, "alias"));
    assert_false(qg_source_uses_file(source, "normal:2x3") || qg_source_uses_file(source, "gone"));
    assert_fails(context, qg_source_read(context, source, 1, &(qg_tensor){0}), QG_BAD_ARGUMENT, "no entry 1");
    qg_source_close(source);
}

static void other_files_are_named_for_what_they_are(void **state)
{
    write_text("lfs.safetensors", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n");
    assert_refused(*state, "lfs.safetensors:w", QG_BAD_DATA, "git lfs pull");
    write_text("old.pt", "\x80\x02\x8a\x0al\xfc\x9c");
    assert_refused(*state, "old.pt", QG_BAD_DATA, "pickle");
    write_text("page.h5", "<html>404</html>");
    assert_refused(*state, "page.h5", QG_BAD_DATA, "not an HDF5, safetensors, npy or npz file");
    write_text("empty.npy", "");
    assert_refused(*state, "empty.npy", QG_BAD_DATA, "is empty");
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_refused(*state, "pipe", QG_IO_ERROR, "not a regular file");
}

static void npy_has_any_float_type_byte_order_and_axis_order(void **state)
{
    qg_context *context = *state;
    write_npy("half.npy", FIELDS("'>f2'", "False", "(2,)"), "\x3C\0\x40\0", 4);
    assert_loads(context, "half.npy", "2", six);
    write_npy("single.npy", "\"shape\":(2L,),\"fortran_order\":True,\"descr\":\">f4\"",
              "\x3F\x80\0\0\x40\0\0\0", 8);
    assert_loads(context, "single.npy", "2", six);
    write_npy("double.npy", FIELDS("'>f8'", "False", "()"), "\x3F\xF0\0\0\0\0\0\0", 8);
    assert_loads(context, "double.npy", "scalar", six);
    assert_lists(context, "double.npy", "double.npy:f64:scalar");

    float fortran[120], expected[120];
    for (size_t i = 0; i < 120; i++)
        expected[i] = fortran[i / 60 + i / 20 % 3 * 2 + i / 5 % 4 * 6 + i % 5 * 24] = (float)i;
    write_npy("fortran.npy", FIELDS("'<f4'", "True", "(2, 3, 4, 5)"), BYTES_OF(fortran));
    assert_loads(context, "fortran.npy", "2x3x4x5", expected);
}

static void a_large_file_reads_the_same_on_any_threads(void **state)
{
    enum { COUNT = 1300001 };
    float *values = calloc(COUNT, sizeof *values);
    for (size_t i = 0; i < COUNT; i++)
        values[i] = (float)i;
    write_npy("large.npy", FIELDS("'<f4'", "False", "(1300001,)"), values, COUNT * sizeof *values);
    for (size_t threads = 1; threads <= 3; threads += 2) {
        assert_ok(*state, qg_set_threads(*state, threads));
        assert_loads(*state, "large.npy", "1300001", values);
    }
    free(values);
}

static void unusable_npy_says_why(void **state)
{
    static const struct {
        const char *fields, *words;
    } cases[] = {
        {FIELDS("'<V2'", "False", "(12,)"), "bfloat16: save array.astype"},
        {FIELDS("'|V1'", "False", "(24,)"), "ambiguous"},
        {FIELDS("'<f1'", "False", "(24,)"), "ambiguous"},
        {FIELDS("'|O'", "False", "()"), "pickle"},
        {FIELDS("'<f16'", "False", "(1,)"), "long double"},
        {FIELDS("'<i8'", "False", "(3,)"), "(int64): not floating point"},
        {FIELDS("[('a]', '<f4', (2,)), ('b', [('c', '<f4')])]", "False", "(2,)"), "(records)"},
        {FIELDS("'<f4'", "False", "(100000, 100000, 100000)"), "truncated"},
        {FIELDS("'<f4'", "False", "(4611686018427387910, 4)"), "too large"},
        {FIELDS("'<f4'", "False", "(5,)"), "inconsistent"},
        {FIELDS("'<f4'", "False", "(1, 1, 1, 1, 1, 1, 1, 1, 6)"), "more than 8 axes"},
        {FIELDS("'<f4'", "False", "(-6,)"), "damaged"},
        {"'descr': '<f4', 'shape': (6,)", "damaged"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        write_npy("a.npy", cases[i].fields, BYTES_OF(six));
        assert_refused(*state, "a.npy", QG_BAD_DATA, cases[i].words);
    }
    write_six("a.npy");
    assert_refused(*state, "a.npy:x", QG_BAD_DATA, "leave out ':x'");
}

static void check_codes(qg_context *context, const char *text, const float expected[2])
{
    assert_refused(context, text, QG_BAD_DATA, "not floating point");
    qg_source *source;
    qg_tensor tensor;
    assert_ok(context, qg_source_open_codes(context, text, 0, 0, &source));
    assert_ok(context, qg_source_read(context, source, 0, &tensor));
    assert_same_floats(text, tensor.data, expected, 2);
    qg_tensor_free(&tensor);
    qg_source_close(source);
}

static void bytes_are_read_only_as_codes(void **state)
{
    write_npy("a.npy", FIELDS("'|u1'", "False", "(2,)"), "\1\xFF", 2);
    check_codes(*state, "a.npy", (float[]){1, 255});
    WRITE_TENSORS("a.safetensors", {"w", "I8", "2", "\1\xFF", 2});
    check_codes(*state, "a.safetensors:w", (float[]){1, -1});
    hid_t file = H5Fcreate("a.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    H5LTmake_dataset(file, "codes", 1, (hsize_t[]){2}, H5T_NATIVE_UINT8, "\2\x80");
    H5Fclose(file);
    check_codes(*state, "a.h5", (float[]){2, 128});
}

static void add_to_zip(const char *path, const char *file, const char *name, zip_int32_t method)
{
    zip_t *archive = zip_open(path, ZIP_CREATE, NULL);
    zip_int64_t index = zip_file_add(archive, name, zip_source_file(archive, file, 0, -1), 0);
    assert_int_equal(zip_set_file_compression(archive, (zip_uint64_t)index, method, 0), 0);
    assert_int_equal(zip_close(archive), 0);
}

static void npz_is_stored_or_compressed(void **state)
{
    qg_context *context = *state;
    write_six("six.npy");
    write_npy("steps.npy", FIELDS("'<i8'", "False", "(3,)"), BYTES_OF(six));
    add_to_zip("a.npz", "six.npy", "w10.npy", ZIP_CM_STORE);
    add_to_zip("a.npz", "steps.npy", "steps.npy", ZIP_CM_STORE);
    assert_loads(context, "a.npz", "2x3", six);
    add_to_zip("a.npz", "six.npy", "w2.npy", ZIP_CM_DEFLATE);
    assert_lists(context, "a.npz", "(steps:int64:3) w2:f32:2x3 w10:f32:2x3");
    assert_loads(context, "a.npz:w2", "2x3", six);
    assert_refused(context, "a.npz", QG_BAD_DATA, "has 2 tensors: name one");
    assert_int_equal(truncate("a.npz", 200), 0);
    assert_refused(context, "a.npz", QG_BAD_DATA, "truncated");
    add_to_zip("model.pt", "six.npy", "model/data.pkl", ZIP_CM_STORE);
    assert_refused(context, "model.pt", QG_BAD_DATA, "pickle");
}

static void a_changed_byte_in_npz_fails_its_checksum(void **state)
{
    static const float zeros[10000];
    write_npy("zeros.npy", FIELDS("'<f4'", "False", "(10000,)"), BYTES_OF(zeros));
    add_to_zip("a.npz", "zeros.npy", "w.npy", ZIP_CM_STORE);
    size_t size;
    char *archive = read_file("a.npz", &size);
    archive[30000] = 1;
    write_file("a.npz", archive, size);
    free(archive);
    assert_refused(*state, "a.npz", QG_BAD_DATA, "CRC");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(generated_tensors_follow_seed_stream_and_type),
        FOLDER_TEST(bad_text_is_a_usage_error),
        FOLDER_TEST(paths_and_names_may_hold_colons),
        FOLDER_TEST(other_files_are_named_for_what_they_are),
        FOLDER_TEST(npy_has_any_float_type_byte_order_and_axis_order),
        FOLDER_TEST(a_large_file_reads_the_same_on_any_threads),
        FOLDER_TEST(unusable_npy_says_why),
        FOLDER_TEST(bytes_are_read_only_as_codes),
        FOLDER_TEST(npz_is_stored_or_compressed),
        FOLDER_TEST(a_changed_byte_in_npz_fails_its_checksum),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
