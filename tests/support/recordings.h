/* Reading hardware recordings with plain HDF5 calls, so that a fault in lib/io cannot hide one elsewhere. */
#ifndef QG_TESTS_RECORDINGS_H
#define QG_TESTS_RECORDINGS_H

#include "tests/support/testing.h"

#include <hdf5.h>

/* A file in the folder QG_RECORDINGS. The caller frees the path, or closes the file. */
char *recording_path(const char *name);
hid_t open_recording(const char *name);

/* A whole dataset as `type`, for free(). `shape` may be NULL. */
void *read_dataset(hid_t group, const char *name, hid_t type, qg_shape *shape);

/* The same, as a float32 tensor. */
qg_tensor read_tensor(hid_t group, const char *name);

/* An attribute of `group`. The caller frees the text. */
char *read_text_attribute(hid_t group, const char *name);
double read_number_attribute(hid_t group, const char *name);

/* Calls `check` on each group directly inside `parent`, and returns how many there were. */
size_t for_each_group(hid_t parent, void (*check)(void *user, hid_t group, const char *name), void *user);

#endif
