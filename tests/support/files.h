/* Tests that make their own files. */
#ifndef QG_TESTS_FILES_H
#define QG_TESTS_FILES_H

#include "tests/support/testing.h"

/* A test whose *state is a fresh context, and whose working folder is new, empty and removed afterwards. */
#define FOLDER_TEST(test) cmocka_unit_test_setup_teardown(test, enter_new_folder, remove_folder)
int enter_new_folder(void **state);
int remove_folder(void **state);

void write_file(const char *path, const void *data, size_t size);
void write_text(const char *path, const char *text);

/* For free(), with a zero after the end. `size` may be NULL. */
char *read_file(const char *path, size_t *size);

/* Hidden ones too. */
size_t count_files(const char *folder);

/* `fields` is what goes between the header's braces. */
void write_npy(const char *path, const char *fields, const void *data, size_t size);

typedef struct {
    const char *name, *dtype, *shape; /* such as "w", "F32", "2,3" */
    const void *data;
    size_t size;
} stored_tensor;

#define BYTES_OF(array) array, sizeof(array)
#define WRITE_TENSORS(path, ...) write_tensors(path, (const stored_tensor[]){__VA_ARGS__, {0}})
void write_tensors(const char *path, const stored_tensor *tensors);

/* A safetensors file with any header. */
void write_header_and_data(const char *path, const char *header, const void *data, size_t size);

/* `shape` is such as "2x3", and `expected` has its values. */
#define assert_loads(context, source, shape, expected)                                                       \
    check_loads(context, source, shape, expected, __FILE__, __LINE__)
void check_loads(qg_context *context, const char *source, const char *shape, const float *expected,
                 const char *file, int line);

#define assert_refused(context, source, status, words)                                                       \
    assert_fails(context, qg_source_load(context, source, 0, 0, &(qg_tensor){0}), status, words)

/* Such as "a:f32:2x3 (b:int64:4)", with skipped entries in brackets. */
#define assert_lists(context, source, expected) check_lists(context, source, expected, __FILE__, __LINE__)
void check_lists(qg_context *context, const char *source, const char *expected, const char *file, int line);

#endif
