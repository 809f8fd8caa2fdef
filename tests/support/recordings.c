#include "tests/support/recordings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *recording_path(const char *name)
{
    const char *folder = getenv("QG_RECORDINGS");
    char *path;
    assert_true(asprintf(&path, "%s/%s", folder ? folder : "../shared/recordings", name) > 0);
    return path;
}

hid_t open_recording(const char *name)
{
    char *path = recording_path(name);
    hid_t file = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
    if (file < 0)
        fail_msg("cannot open %s", path);
    free(path);
    return file;
}

void *read_dataset(hid_t group, const char *name, hid_t type, qg_shape *shape)
{
    hid_t dataset = H5Dopen2(group, name, H5P_DEFAULT);
    assert_true(dataset >= 0);
    hid_t space = H5Dget_space(dataset);
    hsize_t sizes[H5S_MAX_RANK];
    qg_shape found = {.rank = (size_t)H5Sget_simple_extent_dims(space, sizes, NULL)};
    assert_true(found.rank <= QG_MAX_RANK);
    for (size_t axis = 0; axis < found.rank; axis++)
        found.sizes[axis] = sizes[axis];
    void *data = calloc(qg_count(&found) + 1, H5Tget_size(type));
    assert_true(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data) >= 0);
    H5Sclose(space);
    H5Dclose(dataset);
    if (shape)
        *shape = found;
    return data;
}

qg_tensor read_tensor(hid_t group, const char *name)
{
    qg_tensor tensor = {.type = QG_F32, .release = free};
    tensor.data = read_dataset(group, name, H5T_NATIVE_FLOAT, &tensor.shape);
    return tensor;
}

char *read_text_attribute(hid_t group, const char *name)
{
    hid_t attribute = H5Aopen(group, name, H5P_DEFAULT), type = H5Aget_type(attribute);
    char *stored = NULL;
    assert_true(H5Tis_variable_str(type) > 0 && H5Aread(attribute, type, &stored) >= 0);
    char *text = strdup(stored ? stored : "");
    H5free_memory(stored);
    H5Tclose(type);
    H5Aclose(attribute);
    return text;
}

double read_number_attribute(hid_t group, const char *name)
{
    hid_t attribute = H5Aopen(group, name, H5P_DEFAULT);
    double number = 0;
    assert_true(H5Aread(attribute, H5T_NATIVE_DOUBLE, &number) >= 0);
    H5Aclose(attribute);
    return number;
}

size_t for_each_group(hid_t parent, void (*check)(void *user, hid_t group, const char *name), void *user)
{
    H5G_info_t info;
    assert_true(H5Gget_info(parent, &info) >= 0);
    size_t groups = 0;
    for (hsize_t i = 0; i < info.nlinks; i++) {
        char name[256];
        H5Lget_name_by_idx(parent, ".", H5_INDEX_NAME, H5_ITER_INC, i, name, sizeof name, H5P_DEFAULT);
        hid_t object = H5Oopen(parent, name, H5P_DEFAULT);
        if (H5Iget_type(object) == H5I_GROUP) {
            check(user, object, name);
            groups++;
        }
        H5Oclose(object);
    }
    return groups;
}
