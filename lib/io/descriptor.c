#include "io/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum { PIECE = 2 << 20 }; /* A huge page, so that no two threads fault in the same one. */

ssize_t qg_read_at(int descriptor, void *data, size_t size, uint64_t offset)
{
    size_t done = 0;
    while (done < size) {
        ssize_t got = pread(descriptor, (char *)data + done, size - done, (off_t)(offset + done));
        if (got == 0)
            break;
        if (got < 0 && errno != EINTR)
            return -1;
        done += got > 0 ? (size_t)got : 0;
    }
    return (ssize_t)done;
}

int qg_write_all(int descriptor, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t put = write(descriptor, (const char *)data + done, size - done);
        if (put < 0 && errno != EINTR)
            return errno;
        done += put > 0 ? (size_t)put : 0;
    }
    return 0;
}

qg_status qg_read_range(qg_context *context, const char *path, uint64_t offset, size_t size, void *data)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return QG_FAIL(context, QG_IO_ERROR, "cannot open '%s': %s", path, strerror(errno));
    int error = 0;
    size_t total = 0;
#pragma omp parallel for num_threads(qg_team_size(context, size / PIECE)) reduction(max : error) reduction(+ : total)
    for (size_t first = 0; first < size; first += PIECE) {
        ssize_t got =
            qg_read_at(descriptor, (char *)data + first, qg_min_size(PIECE, size - first), offset + first);
        if (got < 0)
            error = errno;
        else
            total += (size_t)got;
    }
    close(descriptor);
    if (error)
        return QG_FAIL(context, QG_IO_ERROR, "cannot read '%s': %s", path, strerror(error));
    if (total < size)
        return QG_FAIL(context, QG_BAD_DATA, "'%s' is truncated", path);
    return QG_OK;
}

int qg_folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}
