/* What the files that write a dump share. Call these inside QG_QUIETLY. */
#ifndef QG_IO_DUMP_H
#define QG_IO_DUMP_H

#include "core/context.h"
#include "io/hdf5_common.h"
#include "io/hdf5_sink.h"
#include "quantgap/io.h"

/* A group is opened for each call: HDF5 holds every open object's header in memory. */
struct qg_group {
    qg_dump *dump;
    qg_group *parent, *older;
    char path[]; /* ends with a slash */
};

struct qg_dump {
    qg_output *output;
    qg_sink sink;
    hid_t file;
    hid_t link_options, group_options, dataset_options, text_type;
    qg_hdf5_cause failure; /* empty until HDF5 fails */
    qg_group *root, *newest;
    char path[];
};

/* Notes the cause if `result` is an HDF5 failure, and passes it on. Calls that are then given a bad
 * identifier just fail too, so a run of them needs one qg_dump_status() at its end. */
hid_t qg_dump_note(qg_dump *dump, hid_t result);
qg_status qg_dump_status(qg_context *context, const qg_dump *dump);

typedef struct {
    char text[232]; /* netCDF's limit is 256 */
} qg_link_name;

/* Any text as a valid name in a group; from the second `attempt` on, with that number added. */
qg_link_name qg_dump_link_name(const char *text, size_t attempt);

/* The first such name that is not taken. */
qg_link_name qg_dump_free_name(hid_t group, const char *text);

#endif
