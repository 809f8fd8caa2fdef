/* An HDF5 file driver whose writes never fail.
 *
 * When a write fails inside H5Fclose(), as on a full disk, HDF5 keeps a half-closed file and crashes when the
 * process exits. This driver notes the first error for its owner and drops all later writes. */
#ifndef QG_IO_HDF5_SINK_H
#define QG_IO_HDF5_SINK_H

#include <hdf5.h>

typedef struct {
    int descriptor; /* of an empty file, open for reading and writing */
    int error;      /* the first errno */
    hid_t driver;
} qg_sink;

/* A file access list for H5Fcreate(), or a negative value. `sink` must outlive the file. */
hid_t qg_sink_access(qg_sink *sink);

/* After H5Fclose(): lets go of the driver and the descriptor. */
void qg_sink_close(qg_sink *sink);

#endif
