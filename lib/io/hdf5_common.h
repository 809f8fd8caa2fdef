/* What reading and writing HDF5 share. */
#ifndef QG_IO_HDF5_COMMON_H
#define QG_IO_HDF5_COMMON_H

#include "quantgap/core.h"

#include <hdf5.h>

/* Runs a statement without HDF5's printing of errors, then gives the host program its own setting back. */
#define QG_QUIETLY(statement)                                                                                \
    do {                                                                                                     \
        H5E_BEGIN_TRY                                                                                        \
        {                                                                                                    \
            statement;                                                                                       \
        }                                                                                                    \
        H5E_END_TRY;                                                                                         \
    } while (0)

typedef struct {
    char text[256];
} qg_hdf5_cause;

/* The innermost reason for the latest failure. Any other call to HDF5 forgets it. */
qg_hdf5_cause qg_hdf5_last_cause(void);

/* For H5Sclose(). */
hid_t qg_hdf5_space(const qg_shape *shape);

#endif
