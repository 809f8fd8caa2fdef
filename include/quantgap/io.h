/* Reading tensors from a SOURCE, writing files that appear whole or not at all, and HDF5 dumps.
 *
 * Unless HDF5 was built thread-safe, only one thread of a process may use it at a time. */
#ifndef QUANTGAP_IO_H
#define QUANTGAP_IO_H

#include "quantgap/quant.h"

/* A SOURCE is FILE, FILE:NAME or DIST:SHAPE[:TYPE]. FILE is HDF5, safetensors, npy, npz, a
 * model.safetensors.index.json or a model's folder; both FILE and NAME may hold colons. Without a NAME, or
 * with that of an HDF5 group, the source has every tensor there. */
typedef struct qg_source qg_source;

typedef struct {
    const char *name; /* its name in the file; the SOURCE itself for an npy file or a generated tensor */
    qg_shape shape;
    qg_type type;        /* what reading gives: the stored type, or float32 if that is not a qg_type */
    const char *stored;  /* such as "bf16", "e4m3", "int64" or "nvfp4 (ModelOpt)" */
    const char *skipped; /* NULL for data to analyse; else why not, such as "not floating point" */
} qg_source_entry;

/* Reads and checks headers, but no values. `seed` and `stream` matter only to a generated tensor. Text that
 * is no SOURCE is QG_BAD_ARGUMENT; a missing file is QG_IO_ERROR. On failure *source is NULL. */
QG_API qg_status qg_source_open(qg_context *context, const char *text, uint64_t seed, uint64_t stream,
                                qg_source **source);

/* The same for a quantizer's output: tensors of uint8 and int8 are not skipped, and read as float32. */
QG_API qg_status qg_source_open_codes(qg_context *context, const char *text, uint64_t seed, uint64_t stream,
                                      qg_source **source);

QG_API void qg_source_close(qg_source *source); /* accepts NULL */

/* Entries are in natural order of name (layer 2 before layer 10), and live as long as the source. At least
 * one is not skipped. */
QG_API size_t qg_source_count(const qg_source *source);
QG_API const qg_source_entry *qg_source_entry_at(const qg_source *source, size_t index);

/* The index of the only entry that is not skipped. If there are several, the message names some. */
QG_API qg_status qg_source_single(qg_context *context, const qg_source *source, size_t *index);

/* Allocates `tensor` in host memory, whatever it held, and fills it. A weight of a quantized checkpoint comes
 * dequantized. On failure the tensor is zeroed. */
QG_API qg_status qg_source_read(qg_context *context, qg_source *source, size_t index, qg_tensor *tensor);

/* Open, single, read and close in one call. */
QG_API qg_status qg_source_load(qg_context *context, const char *text, uint64_t seed, uint64_t stream,
                                qg_tensor *tensor);

/* Whether `path` is, by any name or link, a file that the source reads: a shard, an index or a config too. */
QG_API bool qg_source_uses_file(const qg_source *source, const char *path);

/* A file that is written under a temporary name and takes its place only when complete. A symbolic link stays
 * and its target is replaced; a device or a pipe stays and is sent the finished bytes; a folder or a
 * read-only file is refused. Ignore SIGXFSZ, so that a file size limit is an error and not the end of the
 * process. */
typedef struct qg_output qg_output;

/* Creates the empty temporary file, so a path that cannot be written fails here. On failure *output is NULL.
 */
QG_API qg_status qg_output_begin(qg_context *context, const char *path, qg_output **output);

/* The file to write. A signal handler may unlink() a copy of this name. */
QG_API const char *qg_output_temporary(const qg_output *output);

/* Each of these frees the output and leaves no temporary file. */
QG_API qg_status qg_output_commit(qg_context *context, qg_output *output);
QG_API void qg_output_discard(qg_output *output); /* accepts NULL */

/* An HDF5 file of results that h5py, xarray and qg_source_open() read. It is written through a qg_output.
 * After a failure, discard it: finishing would fail too. */
typedef struct qg_dump qg_dump;
typedef struct qg_group qg_group; /* owned by its dump */

enum { QG_DUMP_VERSION = 1 };

/* The root gets the attributes `format_version` and `quantgap_version`. On failure *dump is NULL. */
QG_API qg_status qg_dump_create(qg_context *context, const char *path, qg_dump **dump);
QG_API const char *qg_dump_temporary(const qg_dump *dump); /* as qg_output_temporary() */
QG_API qg_group *qg_dump_root(qg_dump *dump);

/* Each of these frees the dump and its groups. */
QG_API qg_status qg_dump_finish(qg_context *context, qg_dump *dump);
QG_API void qg_dump_discard(qg_dump *dump); /* accepts NULL */

/* Always makes a new group. `name` is any text, and is kept in the attribute `name`. The group's path drops a
 * leading '/'; '_' replaces any other and control characters, a long name is cut, and a repeated one gets
 * "_2", "_3", ... */
QG_API qg_status qg_dump_group(qg_context *context, qg_group *parent, const char *name, qg_group **group);

/* Attributes. Setting one again replaces it. "scale_factor" and "add_offset", which xarray would apply to the
 * values, are refused. */
QG_API qg_status qg_dump_text(qg_context *context, qg_group *group, const char *key, const char *value);
QG_API qg_status qg_dump_number(qg_context *context, qg_group *group, const char *key, double value);
QG_API qg_status qg_dump_count(qg_context *context, qg_group *group, const char *key, uint64_t value);

/* A W that was given as [K, N] and is held as [N, K] has {.names = {"n", "k"}, .swap = {0, 1}}. */
typedef struct {
    /* Of the tensor as held; NULL gives "axis0", "axis1", ... Tensors of a group share an axis of the same
     * name and size; with another size it gets "_2", "_3", ... */
    const char *names[QG_MAX_RANK];
    size_t swap[2]; /* these axes are exchanged in the file, unless they are the same */
} qg_axes;

/* A host tensor as a dataset: float64 stays so, and all else becomes float32. `axes` may be NULL. */
QG_API qg_status qg_dump_tensor(qg_context *context, qg_group *group, const char *name,
                                const qg_tensor *tensor, const qg_axes *axes);

/* Puts `values`, `codes` and `scales` of a tensor in host memory straight into `group`, with attributes for
 * its format, block and global scale. `axes` may be NULL. */
QG_API qg_status qg_dump_quantized(qg_context *context, qg_group *group, const qg_quantized *quantized,
                                   const qg_axes *axes);

#endif
