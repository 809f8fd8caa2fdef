#include "tests/support/files.h"

#include <dirent.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char *new_folder, *first_folder;

int enter_new_folder(void **state)
{
    const char *parent = getenv("TMPDIR");
    first_folder = getcwd(NULL, 0);
    return asprintf(&new_folder, "%s/quantgap-test-XXXXXX", parent ? parent : P_tmpdir) < 0 ||
           !mkdtemp(new_folder) || chdir(new_folder) != 0 || create_context(state);
}

static int remove_one(const char *path, const struct stat *about, int kind, struct FTW *walk)
{
    (void)about, (void)kind, (void)walk;
    return remove(path);
}

int remove_folder(void **state)
{
    int failed = chdir(first_folder) != 0 || nftw(new_folder, remove_one, 8, FTW_DEPTH | FTW_PHYS) != 0;
    free(new_folder);
    free(first_folder);
    return destroy_context(state) || failed;
}

static void write_parts(const char *path, const void *prefix, size_t prefix_size, const char *header,
                        const void *data, size_t size)
{
    remove(path); /* Truncating makes some file systems wait for the disk. */
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    fwrite(prefix, 1, prefix_size, file);
    fputs(header, file);
    fwrite(data, 1, size, file);
    assert_int_equal(fclose(file), 0);
}

void write_file(const char *path, const void *data, size_t size)
{
    write_parts(path, "", 0, "", data, size);
}

void write_text(const char *path, const char *text)
{
    write_file(path, text, strlen(text));
}

char *read_file(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    fseek(file, 0, SEEK_END);
    size_t length = (size_t)ftell(file);
    char *data = calloc(1, length + 1);
    rewind(file);
    assert_int_equal(fread(data, 1, length, file), length);
    fclose(file);
    if (size)
        *size = length;
    return data;
}

size_t count_files(const char *folder)
{
    size_t count = 0;
    DIR *listing = opendir(folder);
    while (listing && readdir(listing))
        count++;
    assert_true(listing && closedir(listing) == 0);
    return count - 2;
}

void write_npy(const char *path, const char *fields, const void *data, size_t size)
{
    char header[256], prefix[10] = "\x93NUMPY\1";
    prefix[8] = (char)snprintf(header, sizeof header, "{%s}  \n", fields);
    write_parts(path, prefix, sizeof prefix, header, data, size);
}

void write_header_and_data(const char *path, const char *header, const void *data, size_t size)
{
    uint64_t length = strlen(header);
    write_parts(path, &length, sizeof length, header, data, size);
}

void write_tensors(const char *path, const stored_tensor *tensors)
{
    char *header, *data;
    size_t header_size, size;
    FILE *text = open_memstream(&header, &header_size), *bytes = open_memstream(&data, &size);
    fputs("{\"__metadata__\":{\"format\":\"pt\"}", text);
    for (size_t at = 0; tensors->name; at += tensors->size, tensors++) {
        fprintf(text, ",\"%s\":{\"dtype\":\"%s\",\"shape\":[%s],\"data_offsets\":[%zu,%zu]}", tensors->name,
                tensors->dtype, tensors->shape, at, at + tensors->size);
        fwrite(tensors->data, 1, tensors->size, bytes);
    }
    fputs("}  ", text);
    fclose(text);
    fclose(bytes);
    write_header_and_data(path, header, data, size);
    free(header);
    free(data);
}

void check_loads(qg_context *context, const char *source, const char *shape, const float *expected,
                 const char *file, int line)
{
    qg_tensor tensor, floats = {0};
    check_status(context, qg_source_load(context, source, 0, 0, &tensor), QG_OK, "", file, line);
    _assert_string_equal(qg_describe_shape(&tensor.shape).text, shape, file, line);
    assert_ok(context, qg_tensor_convert(context, &tensor, QG_F32, &floats));
    check_same_floats(source, floats.data, expected, qg_count(&floats.shape), file, line);
    qg_tensor_free(&floats);
    qg_tensor_free(&tensor);
}

void check_lists(qg_context *context, const char *source, const char *expected, const char *file, int line)
{
    qg_source *opened;
    check_status(context, qg_source_open(context, source, 0, 0, &opened), QG_OK, "", file, line);
    char text[2048] = "";
    for (size_t i = 0; i < qg_source_count(opened); i++) {
        const qg_source_entry *entry = qg_source_entry_at(opened, i);
        size_t used = strlen(text);
        snprintf(text + used, sizeof text - used, entry->skipped ? "%s(%s:%s:%s)" : "%s%s:%s:%s",
                 i ? " " : "", entry->name, entry->stored, qg_describe_shape(&entry->shape).text);
    }
    qg_source_close(opened);
    _assert_string_equal(text, expected, file, line);
}
