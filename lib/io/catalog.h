/* A source inside the library: the list of tensors that each kind of file fills in. */
#ifndef QG_IO_CATALOG_H
#define QG_IO_CATALOG_H

#include "core/tensor.h"
#include "io/encoding.h"
#include "quantgap/io.h"

typedef struct {
    qg_source_entry entry;
    const char *key; /* the name in the file, which a packed weight's entry.name is not */
    const char *path;
    const qg_encoding *encoding;
    uint64_t member;          /* its number in an archive */
    uint64_t position, bytes; /* of its values, in the file or the member */
    bool big_endian, fortran_order;
    bool is_auxiliary; /* skipped in a list, but readable by name */
    const char *fault; /* a whole message: asking for this item, alone or with others, fails with it */
    const struct qg_scaled_weight *scaled;
} qg_item;

struct qg_source {
    const char *path; /* the FILE of FILE:NAME */
    bool takes_codes; /* see qg_source_open_codes() */
    qg_status (*read)(qg_context *context, const qg_source *source, const qg_item *item, qg_tensor *tensor);
    void *state; /* the reader's own */
    void (*close)(void *state);

    qg_item *items;
    size_t item_count, item_capacity;
    const qg_item **chosen;
    size_t chosen_count;

    struct qg_kept *kept;
    struct qg_used_file *files;
    bool out_of_memory; /* qg_source_open() checks this, so that those who keep text need not */
};

/* Zeroed memory, or NULL; and formatted text, which is never NULL. Both last until the source closes. */
void *qg_source_keep(qg_source *source, size_t size);
const char *qg_source_text(qg_source *source, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* `name` in the folder that holds `path`, unless it is absolute. */
const char *qg_source_beside(qg_source *source, const char *path, const char *name);

/* Records a file for qg_source_uses_file(). False if there is none. */
bool qg_source_use(qg_source *source, const char *path);

/* Otherwise an item of this encoding is skipped. */
bool qg_source_wants(const qg_source *source, const qg_encoding *encoding);

/* Appends a copy with a copy of its key, and fills in what its entry lacks from the key and the encoding. */
qg_status qg_source_add(qg_context *context, qg_source *source, qg_item item);

/* For a shape whose rank counts more axes than it holds: marks the item, and makes the shape valid. */
bool qg_skip_if_too_many_axes(qg_item *item);

/* Puts the items in order, which qg_source_find() needs. Refuses a key that two have. */
qg_status qg_source_sort(qg_context *context, qg_source *source);
qg_item *qg_source_find(const qg_source *source, const char *key);

/* Chooses the item called `name`; or for NULL those of the file `only_path`, which is NULL for all. */
qg_status qg_source_choose(qg_context *context, qg_source *source, const char *name, const char *only_path);

/* Fails with a message that offers the names most like the missing one. */
qg_status qg_source_lacks(qg_context *context, const qg_source *source, const char *name);

/* The readers list source->path and choose. `name` is the NAME of FILE:NAME, or NULL. */
qg_status qg_open_hdf5(qg_context *context, qg_source *source, const char *name);
qg_status qg_open_npy(qg_context *context, qg_source *source, const char *name);
qg_status qg_open_npz(qg_context *context, qg_source *source, const char *name);
qg_status qg_open_safetensors(qg_context *context, qg_source *source, const char *name);
qg_status qg_open_index(qg_context *context, qg_source *source, const char *name);
qg_status qg_open_generated(qg_context *context, qg_source *source, uint64_t seed, uint64_t stream);

/* Whether the first `length` characters name a distribution. */
bool qg_is_distribution(const char *text, size_t length);

typedef struct {
    uint64_t file_size;
    char bytes[32]; /* padded with zeros, of which there is at least one */
} qg_file_head;

/* Records the use of a file and looks at its start. Refuses what is missing, empty or a Git LFS pointer. */
qg_status qg_probe_file(qg_context *context, qg_source *source, const char *path, qg_file_head *head);

/* Fails, saying how to turn the file into safetensors. */
qg_status qg_refuse_pickle(qg_context *context, const char *path);

/* Reads an item whose bytes lie as they are at item->position. */
qg_status qg_read_stored(qg_context *context, const qg_source *source, const qg_item *item,
                         qg_tensor *tensor);

/* Makes `tensor` from an item's bytes, which `fetch` must put at `data`. */
typedef qg_status qg_fetch_function(qg_context *context, const qg_source *source, const qg_item *item,
                                    void *data);
qg_status qg_read_through(qg_context *context, const qg_source *source, const qg_item *item,
                          qg_fetch_function *fetch, qg_tensor *tensor);

#endif
