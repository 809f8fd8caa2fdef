/* From the text of a SOURCE to the reader for it. Files are told apart by content, not by extension. */
#include "io/catalog.h"
#include "io/descriptor.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { SMALLEST_USER_BLOCK = 512 };

static const char hdf5_signature[] = "\x89HDF\r\n\x1a\n";

qg_status qg_refuse_pickle(qg_context *context, const char *path)
{
    return QG_FAIL(
        context, QG_BAD_DATA,
        "'%s' is a Python pickle, as torch.save writes, and loading one can run code: convert it with "
        "safetensors.torch.save_file(torch.load(FILE, weights_only=True), 'out.safetensors')",
        path);
}

static bool starts_with(const char *head, const char *magic)
{
    return strncmp(head, magic, strlen(magic)) == 0;
}

qg_status qg_probe_file(qg_context *context, qg_source *source, const char *path, qg_file_head *head)
{
    struct stat about;
    if (stat(path, &about) != 0)
        return QG_FAIL(context, QG_IO_ERROR, "cannot open '%s': %s", path, strerror(errno));
    if (!qg_source_use(source, path))
        return QG_FAIL(context, QG_IO_ERROR, "cannot read '%s': it is not a regular file", path);
    *head = (qg_file_head){.file_size = (uint64_t)about.st_size};
    if (!head->file_size)
        return QG_FAIL(context, QG_BAD_DATA, "'%s' is empty", path);
    QG_TRY(
        qg_read_range(context, path, 0, qg_min_size(sizeof head->bytes - 1, head->file_size), head->bytes));
    if (starts_with(head->bytes, "version https://git-lfs"))
        return QG_FAIL(context, QG_BAD_DATA,
                       "'%s' is a Git LFS pointer, not the data: run 'git lfs pull' in its repository", path);
    return QG_OK;
}

/* HDF5 lets a block of anything come first, as MATLAB's files have. */
static bool has_user_block(qg_context *context, const char *path)
{
    char head[sizeof hdf5_signature] = "";
    for (uint64_t offset = SMALLEST_USER_BLOCK;
         qg_read_range(context, path, offset, sizeof head - 1, head) == QG_OK; offset *= 2)
        if (starts_with(head, hdf5_signature))
            return true;
    return false;
}

static qg_status open_file(qg_context *context, qg_source *source, const char *name)
{
    const char *path = source->path;
    qg_file_head probed;
    QG_TRY(qg_probe_file(context, source, path, &probed));
    const char *head = probed.bytes;
    if (starts_with(head, hdf5_signature))
        return qg_open_hdf5(context, source, name);
    if (starts_with(head, "\x93NUMPY"))
        return qg_open_npy(context, source, name);
    if (starts_with(head, "PK\3\4") || starts_with(head, "PK\5\6"))
        return qg_open_npz(context, source, name);
    if (head[8] == '{' && head[7] == 0)
        return qg_open_safetensors(context, source, name);
    if (head[0] == '\x80' && head[1] >= 2 && head[1] <= 5)
        return qg_refuse_pickle(context, path);
    if (fnmatch("*.json", path, 0) == 0)
        return qg_open_index(context, source, name);
    if (has_user_block(context, path))
        return qg_open_hdf5(context, source, name);
    if (fnmatch("*.safetensors", path, 0) == 0)
        return qg_open_safetensors(context, source, name); /* It can say best what is wrong. */
    return QG_FAIL(context, QG_BAD_DATA, "'%s' is not an HDF5, safetensors, npy or npz file", path);
}

/* In order of preference. A pickle comes last, to be refused with advice. */
static const char *const model_files[] = {"model.safetensors.index.json", "model.safetensors",
                                          "*.safetensors.index.json", "*.safetensors", "pytorch_model*.bin"};

static qg_status find_model_file(qg_context *context, qg_source *source, struct dirent **listing, int count)
{
    for (size_t rank = 0; rank < QG_LENGTH(model_files); rank++) {
        const char *found = NULL;
        for (int i = 0; i < count; i++) {
            const char *file = listing[i]->d_name;
            if (fnmatch(model_files[rank], file, FNM_PERIOD) != 0)
                continue;
            if (found && rank + 1 < QG_LENGTH(model_files))
                return QG_FAIL(
                    context, QG_BAD_DATA,
                    "the folder '%s' has both '%s' and '%s', and no index that joins them: name the files",
                    source->path, found, file);
            found = file;
        }
        if (found) {
            bool has_slash = source->path[qg_folder_length(source->path)] == '\0';
            source->path = qg_source_text(source, "%s%s%s", source->path, has_slash ? "" : "/", found);
            return QG_OK;
        }
    }
    return QG_FAIL(context, QG_BAD_DATA, "the folder '%s' has no safetensors file", source->path);
}

static qg_status enter_folder(qg_context *context, qg_source *source)
{
    struct dirent **listing;
    int count = scandir(source->path, &listing, NULL, versionsort);
    if (count < 0)
        return errno == ENOTDIR
                   ? QG_OK
                   : QG_FAIL(context, QG_IO_ERROR, "cannot open '%s': %s", source->path, strerror(errno));
    qg_status status = find_model_file(context, source, listing, count);
    for (int i = 0; i < count; i++)
        free(listing[i]);
    free(listing);
    return status;
}

/* The longest start of `text` that exists and ends at a colon or the end, or 0. A file or folder that happens
 * to be called "normal" does not hide that distribution. */
static size_t existing_length(char *text)
{
    for (size_t length = strlen(text); length > 0; length--) {
        char next = text[length];
        if (next && (next != ':' || qg_is_distribution(text, length)))
            continue;
        struct stat about;
        text[length] = '\0';
        bool exists = lstat(text, &about) == 0;
        text[length] = next;
        if (exists)
            return length;
    }
    return 0;
}

static qg_status open_text(qg_context *context, qg_source *source, const char *text, uint64_t seed,
                           uint64_t stream)
{
    char *path = qg_source_keep(source, strlen(text) + 1);
    if (!path)
        return QG_OUT_OF_MEMORY;
    source->path = memcpy(path, text, strlen(text) + 1);
    size_t length = existing_length(path);
    if (!length) {
        size_t word = strcspn(text, ":./");
        if (text[word] == ':' ? !strchr(text, '.') || qg_is_distribution(text, word)
                              : !*text || qg_is_distribution(text, strlen(text)))
            return qg_open_generated(context, source, seed, stream);
        /* For the message, the missing file's name ends at the first colon after an extension. */
        length = strcspn(text + 1, ".") + 1;
        length += strcspn(text + length, ":");
    }
    const char *name = text[length] && text[length + 1] ? text + length + 1 : NULL;
    path[length] = '\0';
    QG_TRY(enter_folder(context, source));
    return open_file(context, source, name);
}

static qg_status open_source(qg_context *context, const char *text, uint64_t seed, uint64_t stream,
                             bool takes_codes, qg_source **source)
{
    *source = calloc(1, sizeof **source);
    if (*source)
        (*source)->takes_codes = takes_codes;
    qg_status status = *source ? open_text(context, *source, text, seed, stream) : QG_OUT_OF_MEMORY;
    if (!*source || (*source)->out_of_memory)
        status = QG_FAIL(context, QG_OUT_OF_MEMORY, "not enough memory to open '%s'", text);
    if (status != QG_OK) {
        qg_source_close(*source);
        *source = NULL;
    }
    return status;
}

qg_status qg_source_open(qg_context *context, const char *text, uint64_t seed, uint64_t stream,
                         qg_source **source)
{
    return open_source(context, text, seed, stream, false, source);
}

qg_status qg_source_open_codes(qg_context *context, const char *text, uint64_t seed, uint64_t stream,
                               qg_source **source)
{
    return open_source(context, text, seed, stream, true, source);
}

qg_status qg_source_load(qg_context *context, const char *text, uint64_t seed, uint64_t stream,
                         qg_tensor *tensor)
{
    *tensor = (qg_tensor){0};
    qg_source *source;
    QG_TRY(qg_source_open(context, text, seed, stream, &source));
    size_t index;
    qg_status status = qg_source_single(context, source, &index);
    if (status == QG_OK)
        status = qg_source_read(context, source, index, tensor);
    qg_source_close(source);
    return status;
}
