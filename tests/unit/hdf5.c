/* HDF5 files that other programs wrote. */
#include "tests/support/files.h"

#include <hdf5.h>
#include <stdlib.h>
#include <unistd.h>

static const float six[] = {1, 2, 3, 4, 0.5f, -6};

static hid_t new_file(const char *path)
{
    return H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
}

static void add(hid_t file, const char *name, hid_t type, hid_t options, hid_t data_type, const void *data)
{
    hid_t space = H5Screate_simple(2, (hsize_t[]){2, 3}, NULL), links = H5Pcreate(H5P_LINK_CREATE);
    H5Pset_create_intermediate_group(links, true);
    hid_t dataset = H5Dcreate2(file, name, type, space, links, options, H5P_DEFAULT);
    assert_true(H5Dwrite(dataset, data_type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data) >= 0);
    H5Dclose(dataset);
    H5Pclose(links);
    H5Sclose(space);
}

static void add_six(hid_t file, const char *name, hid_t type)
{
    add(file, name, type, H5P_DEFAULT, H5T_NATIVE_FLOAT, six);
}

static hid_t float_type(size_t exponent_bits, size_t mantissa_bits, H5T_order_t order)
{
    size_t bits = 1 + exponent_bits + mantissa_bits;
    hid_t type = H5Tcopy(H5T_IEEE_F32LE);
    H5Tset_fields(type, bits - 1, mantissa_bits, exponent_bits, 0, mantissa_bits);
    H5Tset_precision(type, bits);
    H5Tset_size(type, (bits + 7) / 8);
    H5Tset_ebias(type, ((size_t)1 << (exponent_bits - 1)) - 1);
    H5Tset_order(type, order);
    return type;
}

static hid_t chunked(void)
{
    hid_t options = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_chunk(options, 2, (hsize_t[]){1, 2});
    return options;
}

static void any_float_type_and_storage_reads(void **state)
{
    hid_t file = new_file("a.h5"), gzip = chunked(), e4m3 = float_type(4, 3, H5T_ORDER_LE),
          e2m1 = float_type(2, 1, H5T_ORDER_LE);
    add_six(file, "0", float_type(5, 10, H5T_ORDER_LE));
    add_six(file, "1", float_type(5, 10, H5T_ORDER_BE));
    add_six(file, "2", float_type(8, 7, H5T_ORDER_LE));
    add_six(file, "3", float_type(7, 16, H5T_ORDER_LE));
    add_six(file, "4", H5T_IEEE_F64BE);
    H5Pset_shuffle(gzip);
    H5Pset_deflate(gzip, 4);
    add(file, "5", H5T_IEEE_F32BE, gzip, H5T_NATIVE_FLOAT, six);
    add(file, "6", e2m1, H5P_DEFAULT, e2m1, "\2\4\5\6\1\17");
    add(file, "top", e4m3, H5P_DEFAULT, e4m3, "\x78\x7E\xFE\x38\x38\x38");
    H5Fclose(file);
    assert_lists(*state, "a.h5",
                 "/0:fp16:2x3 /1:fp16:2x3 /2:bf16:2x3 /3:float of 24 bits:2x3 /4:f64:2x3 /5:f32:2x3 "
                 "/6:e2m1:2x3 /top:e4m3:2x3");
    for (char source[] = "a.h5:/0"; source[6] <= '6'; source[6]++)
        assert_loads(*state, source, "2x3", six);
    assert_loads(*state, "a.h5:top", "2x3", ((float[]){256, 448, -448, 1, 1, 1}));
}

static void groups_and_links_lead_to_datasets(void **state)
{
    qg_context *context = *state;
    hid_t other = new_file("other.h5"), creation = H5Pcreate(H5P_FILE_CREATE);
    add_six(other, "w", H5T_NATIVE_FLOAT);
    H5Fclose(other);
    H5Pset_userblock(creation, 1024);
    hid_t file = H5Fcreate("a.mat", H5F_ACC_TRUNC, creation, H5P_DEFAULT);
    add_six(file, "layer/kernel:0", H5T_NATIVE_FLOAT);
    add_six(file, "layer/steps", H5T_NATIVE_INT32);
    H5Lcreate_external("other.h5", "w", file, "outside", H5P_DEFAULT, H5P_DEFAULT);
    H5Lcreate_external("other.h5", "/", file, "shard", H5P_DEFAULT, H5P_DEFAULT);
    H5Lcreate_soft("/nowhere", file, "dangling", H5P_DEFAULT, H5P_DEFAULT);
    H5Fclose(file);
    assert_lists(context, "a.mat",
                 "/layer/kernel:0:f32:2x3 (/layer/steps:int32:2x3) /outside:f32:2x3 (/shard:group:scalar)");
    assert_loads(context, "a.mat:shard", "2x3", six);
    assert_loads(context, "a.mat:layer", "2x3", six);
    assert_loads(context, "a.mat:/layer/kernel:0", "2x3", six);
    assert_refused(context, "a.mat:/layer/kernel", QG_BAD_DATA,
                   "no tensor '/layer/kernel'; it has '/layer/kernel:0'");
    qg_source *source;
    assert_ok(context, qg_source_open(context, "a.mat:outside", 0, 0, &source));
    assert_true(qg_source_uses_file(source, "other.h5"));
    qg_source_close(source);
}

static size_t pass_through(unsigned flags, size_t count, const unsigned values[], size_t size, size_t *room,
                           void **data)
{
    (void)flags, (void)count, (void)values, (void)room, (void)data;
    return size;
}

static void what_cannot_be_read_says_why(void **state)
{
    H5Z_class2_t filter = {H5Z_CLASS_T_VERS, 400, 1, 1, "squeeze", NULL, NULL, pass_through};
    H5Zregister(&filter);
    hid_t file = new_file("a.h5"), filtered = chunked(), opaque = H5Tcreate(H5T_OPAQUE, 2);
    H5Pset_filter(filtered, filter.id, 0, 0, NULL);
    add(file, "filtered", H5T_NATIVE_FLOAT, filtered, H5T_NATIVE_FLOAT, six);
    add(file, "opaque", opaque, H5P_DEFAULT, opaque, six);
    H5Fclose(file);
    H5Zunregister(filter.id);
    assert_refused(*state, "a.h5:filtered", QG_BAD_DATA, "filter 400 (squeeze), which is not installed");
    assert_refused(*state, "a.h5:opaque", QG_BAD_DATA, "ambiguous");
    assert_int_equal(truncate("a.h5", 1000), 0);
    assert_refused(*state, "a.h5", QG_BAD_DATA, "is truncated");
}

static void add_virtual(hid_t file, const char *name, const char *part, const char *dataset)
{
    hid_t options = H5Pcreate(H5P_DATASET_CREATE), space = H5Screate_simple(2, (hsize_t[]){2, 3}, NULL);
    H5Pset_virtual(options, space, part, dataset, space);
    assert_true(
        H5Dclose(H5Dcreate2(file, name, H5T_NATIVE_FLOAT, space, H5P_DEFAULT, options, H5P_DEFAULT)) >= 0);
    H5Sclose(space);
    H5Pclose(options);
}

static void a_virtual_dataset_needs_all_its_parts(void **state)
{
    hid_t part = new_file("part.h5"), file = new_file("a.h5");
    add_six(part, "w", H5T_NATIVE_FLOAT);
    add_virtual(file, "whole", "part.h5", "w");
    add_virtual(file, "moved", "/no/such/folder/part.h5", "w");
    add_virtual(file, "nested", ".", "whole");
    add_virtual(file, "missing", "gone.h5", "w");
    add_virtual(file, "missing_below", ".", "missing");
    add_virtual(file, "renamed", "part.h5", "v");
    add_virtual(file, "loop", ".", "loop");
    H5Fclose(file);
    H5Fclose(part);
    assert_loads(*state, "a.h5:whole", "2x3", six);
    assert_loads(*state, "a.h5:moved", "2x3", six);
    assert_loads(*state, "a.h5:nested", "2x3", six);
    assert_refused(*state, "a.h5:missing", QG_BAD_DATA, "'gone.h5', which is missing");
    assert_refused(*state, "a.h5:missing_below", QG_BAD_DATA, "'gone.h5', which is missing");
    assert_refused(*state, "a.h5:renamed", QG_BAD_DATA, "'part.h5', which has no readable dataset 'v'");
    assert_refused(*state, "a.h5:loop", QG_BAD_DATA, "form a loop");
    assert_int_equal(truncate("part.h5", 500), 0);
    assert_refused(*state, "a.h5:whole", QG_BAD_DATA, "'part.h5', which HDF5 cannot open");
}

static void raw_files_must_be_whole(void **state)
{
    hid_t file = new_file("a.h5"), options = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_external(options, "first.bin", 0, 16);
    H5Pset_external(options, "rest.bin", 4, H5F_UNLIMITED);
    add(file, "w", H5T_NATIVE_FLOAT, options, H5T_NATIVE_FLOAT, six);
    H5Fclose(file);
    assert_loads(*state, "a.h5", "2x3", six);
    assert_int_equal(truncate("rest.bin", 11), 0);
    assert_refused(*state, "a.h5", QG_BAD_DATA, "'rest.bin', which is truncated");
    assert_int_equal(unlink("rest.bin"), 0);
    assert_refused(*state, "a.h5", QG_BAD_DATA, "'rest.bin', which is missing");
}

static herr_t count_error(hid_t stack, void *count)
{
    (void)stack;
    ++*(int *)count;
    return 0;
}

static void the_hosts_error_handler_stays_and_is_never_called(void **state)
{
    qg_context *context = *state;
    static int errors;
    H5Eset_auto2(H5E_DEFAULT, count_error, &errors);
    qg_dump *dump;
    assert_ok(context, qg_dump_create(context, "a.h5", &dump));
    qg_tensor tensor = {.data = (void *)six, .type = QG_F32, .shape = {1, {6}}};
    assert_ok(context, qg_dump_tensor(context, qg_dump_root(dump), "w", &tensor, &(qg_axes){.names = {"w"}}));
    assert_ok(context, qg_dump_finish(context, dump));
    assert_loads(context, "a.h5", "6", six);
    assert_refused(context, "a.h5:gone", QG_BAD_DATA, "no tensor");
    assert_int_equal(truncate("a.h5", 100), 0);
    assert_refused(context, "a.h5", QG_BAD_DATA, "a.h5");
    assert_int_equal(errors, 0);
    assert_int_equal(H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_FILE | H5F_OBJ_GROUP | H5F_OBJ_DATASET), 0);
    H5Fclose(H5I_INVALID_HID);
    assert_int_equal(errors, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(any_float_type_and_storage_reads),
        FOLDER_TEST(groups_and_links_lead_to_datasets),
        FOLDER_TEST(what_cannot_be_read_says_why),
        FOLDER_TEST(a_virtual_dataset_needs_all_its_parts),
        FOLDER_TEST(raw_files_must_be_whole),
        FOLDER_TEST(the_hosts_error_handler_stays_and_is_never_called),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
