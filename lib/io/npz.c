/* NumPy's npz: a zip archive of npy files. */
#include "io/npy.h"

#include <fnmatch.h>
#include <zip.h>

enum { DEFLATE_BEST_RATIO = 1032 };

/* Skips `skipped` bytes of a member, at most a header's, and reads `size`. The checksum is tested only when a
 * read reaches the end, hence the byte after. */
static qg_status read_member(qg_context *context, const qg_source *source, uint64_t index, size_t skipped,
                             size_t size, void *data)
{
    zip_t *archive = source->state;
    zip_file_t *member = zip_fopen_index(archive, index, 0);
    if (!member)
        return QG_FAIL(context, QG_BAD_DATA, "cannot read '%s': %s", source->path, zip_strerror(archive));
    char scratch[QG_NPY_HEAD];
    qg_status status = QG_OK;
    if (zip_fread(member, scratch, skipped) != (zip_int64_t)skipped ||
        zip_fread(member, data, size) != (zip_int64_t)size || zip_fread(member, scratch, 1) < 0)
        status = QG_FAIL(context, QG_BAD_DATA, "'%s' is damaged, in '%s': %s", source->path,
                         zip_get_name(archive, index, 0),
                         zip_error_code_zip(zip_file_get_error(member)) ? zip_file_strerror(member)
                                                                        : "it ends early");
    zip_fclose(member);
    return status;
}

static qg_status fetch(qg_context *context, const qg_source *source, const qg_item *item, void *data)
{
    return read_member(context, source, item->member, item->position, item->bytes, data);
}

static qg_status read_array(qg_context *context, const qg_source *source, const qg_item *item,
                            qg_tensor *tensor)
{
    return qg_read_through(context, source, item, fetch, tensor);
}

static qg_status list_member(qg_context *context, qg_source *source, uint64_t index, uint64_t file_size)
{
    zip_stat_t about;
    if (zip_stat_index(source->state, index, 0, &about) != 0)
        return QG_FAIL(context, QG_BAD_DATA, "cannot read '%s': %s", source->path,
                       zip_strerror(source->state));
    if (fnmatch("*data.pkl", about.name, 0) == 0)
        return qg_refuse_pickle(context, source->path);
    if (fnmatch("*.npy", about.name, 0) != 0 || fnmatch("__MACOSX/*", about.name, 0) == 0)
        return QG_OK;
    if (about.comp_size > file_size || (about.comp_method == ZIP_CM_STORE && about.size != about.comp_size) ||
        (about.comp_method == ZIP_CM_DEFLATE && about.size / DEFLATE_BEST_RATIO > about.comp_size))
        return QG_FAIL(context, QG_BAD_DATA, "'%s' is inconsistent: '%s' is larger than the archive can hold",
                       source->path, about.name);
    char head[QG_NPY_HEAD + 1];
    QG_TRY(read_member(context, source, index, 0, qg_min_size(QG_NPY_HEAD, about.size), head));
    const char *key = qg_source_text(source, "%.*s", (int)(strlen(about.name) - strlen(".npy")), about.name);
    qg_item item = {.key = key, .path = source->path, .member = index};
    QG_TRY(qg_parse_npy(context, source, qg_source_text(source, "%s:%s", source->path, key), head, about.size,
                        &item));
    return qg_source_add(context, source, item);
}

static void close_archive(void *archive)
{
    zip_discard(archive);
}

qg_status qg_open_npz(qg_context *context, qg_source *source, const char *name)
{
    qg_file_head probed;
    QG_TRY(qg_probe_file(context, source, source->path, &probed));
    source->state = zip_open(source->path, ZIP_RDONLY, NULL);
    if (!source->state)
        return QG_FAIL(context, QG_BAD_DATA, "'%s' is a truncated or damaged zip archive", source->path);
    source->close = close_archive;
    source->read = read_array;
    for (zip_int64_t index = 0; index < zip_get_num_entries(source->state, 0); index++)
        QG_TRY(list_member(context, source, (uint64_t)index, probed.file_size));
    QG_TRY(qg_source_sort(context, source));
    return qg_source_choose(context, source, name, NULL);
}
