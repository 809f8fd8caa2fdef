#include "io/hdf5_sink.h"

#include "io/descriptor.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    H5FD_t base;
    qg_sink *sink;
    haddr_t allocated, written;
} sink_file;

static H5FD_t *open_file(const char *name, unsigned flags, hid_t access, haddr_t limit)
{
    (void)name, (void)flags, (void)limit;
    qg_sink *const *sink = H5Pget_driver_info(access);
    sink_file *file = sink ? calloc(1, sizeof *file) : NULL;
    if (file)
        file->sink = *sink;
    return (H5FD_t *)file;
}

static herr_t close_file(H5FD_t *file)
{
    free(file);
    return 0;
}

static herr_t list_features(const H5FD_t *file, unsigned long *features)
{
    (void)file;
    *features = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_ACCUMULATE_METADATA | H5FD_FEAT_AGGREGATE_SMALLDATA;
    return 0;
}

static haddr_t get_allocated(const H5FD_t *file, H5FD_mem_t kind)
{
    (void)kind;
    return ((const sink_file *)file)->allocated;
}

static herr_t set_allocated(H5FD_t *file, H5FD_mem_t kind, haddr_t end)
{
    (void)kind;
    ((sink_file *)file)->allocated = end;
    return 0;
}

static haddr_t get_written(const H5FD_t *file, H5FD_mem_t kind)
{
    (void)kind;
    return ((const sink_file *)file)->written;
}

static herr_t read_bytes(H5FD_t *file, H5FD_mem_t kind, hid_t transfer, haddr_t address, size_t size,
                         void *data)
{
    (void)kind, (void)transfer;
    memset(data, 0, size); /* HDF5 expects zeros past the end. */
    return qg_read_at(((sink_file *)file)->sink->descriptor, data, size, address) < 0 ? -1 : 0;
}

static herr_t write_bytes(H5FD_t *base, H5FD_mem_t kind, hid_t transfer, haddr_t address, size_t size,
                          const void *data)
{
    (void)kind, (void)transfer;
    sink_file *file = (sink_file *)base;
    qg_sink *sink = file->sink;
    if (!sink->error)
        sink->error = lseek(sink->descriptor, (off_t)address, SEEK_SET) < 0
                          ? errno
                          : qg_write_all(sink->descriptor, data, size);
    file->written = qg_max_size(file->written, address + size);
    return 0;
}

static herr_t fit_to_allocated(H5FD_t *base, hid_t transfer, hbool_t closing)
{
    (void)transfer, (void)closing;
    sink_file *file = (sink_file *)base;
    if (!file->sink->error && ftruncate(file->sink->descriptor, (off_t)file->allocated) != 0)
        file->sink->error = errno;
    file->written = file->allocated;
    return 0;
}

static const H5FD_class_t driver = {
#ifdef H5FD_CLASS_VERSION
    .version = H5FD_CLASS_VERSION,
    .value = 511, /* HDF5 leaves 256 to 511 to unregistered drivers. */
#endif
    .name = "quantgap",
    .maxaddr = INT64_MAX,
    .fc_degree = H5F_CLOSE_STRONG,
    .fapl_size = sizeof(qg_sink *),
    .open = open_file,
    .close = close_file,
    .query = list_features,
    .get_eoa = get_allocated,
    .set_eoa = set_allocated,
    .get_eof = get_written,
    .read = read_bytes,
    .write = write_bytes,
    .truncate = fit_to_allocated,
    .fl_map = H5FD_FLMAP_DICHOTOMY,
};

hid_t qg_sink_access(qg_sink *sink)
{
    sink->driver = H5FDregister(&driver);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    if (H5Pset_driver(access, sink->driver, &sink) >= 0)
        return access;
    H5Pclose(access);
    return H5I_INVALID_HID;
}

void qg_sink_close(qg_sink *sink)
{
    H5FDunregister(sink->driver);
    if (close(sink->descriptor) != 0 && !sink->error)
        sink->error = errno;
}
