#include "io/hdf5_common.h"

#include <stdio.h>

static herr_t note_innermost(unsigned depth, const H5E_error2_t *error, void *user)
{
    qg_hdf5_cause *cause = user;
    if (depth == 0 && error->desc)
        snprintf(cause->text, sizeof cause->text, "%s", error->desc);
    return 0;
}

qg_hdf5_cause qg_hdf5_last_cause(void)
{
    qg_hdf5_cause cause = {"HDF5 gave no reason"};
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, note_innermost, &cause);
    return cause;
}

hid_t qg_hdf5_space(const qg_shape *shape)
{
    hsize_t sizes[QG_MAX_RANK] = {0};
    for (size_t axis = 0; axis < shape->rank; axis++)
        sizes[axis] = shape->sizes[axis];
    return H5Screate_simple((int)shape->rank, sizes, NULL);
}
