/* Whole transfers on file descriptors, and the pieces of a path. */
#ifndef QG_IO_DESCRIPTOR_H
#define QG_IO_DESCRIPTOR_H

#include "core/context.h"

#include <sys/types.h>

/* The bytes read, which are fewer than `size` only at the end of the file; or -1, with errno set. */
ssize_t qg_read_at(int descriptor, void *data, size_t size, uint64_t offset);

/* At the descriptor's position, so pipes work too. Returns 0 or an errno. */
int qg_write_all(int descriptor, const void *data, size_t size);

/* Exactly `size` bytes of a file, on all the context's threads. */
qg_status qg_read_range(qg_context *context, const char *path, uint64_t offset, size_t size, void *data);

/* How much of a path is its folder, with the last slash; 0 if it has none. */
int qg_folder_length(const char *path);

#endif
