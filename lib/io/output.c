/* Files that appear whole or not at all. */
#include "io/descriptor.h"
#include "quantgap/io.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

struct qg_output {
    char target[PATH_MAX], temporary[PATH_MAX];
    bool is_stream; /* a device or a pipe, which a rename would destroy */
};

/* Unlike realpath(), this also finds where a link points when nothing is there yet. */
static int follow_links(char path[PATH_MAX])
{
    char link[PATH_MAX];
    for (ssize_t length; (length = readlink(path, link, sizeof link)) > 0;) {
        int kept = link[0] == '/' ? 0 : qg_folder_length(path);
        if (kept + length >= PATH_MAX)
            return ENAMETOOLONG;
        memcpy(path + kept, link, (size_t)length);
        path[kept + length] = '\0';
    }
    return 0;
}

/* Not mkstemp(), whose files ignore the umask. `older` is the file that this one will replace, or NULL. */
static int create_temporary(qg_output *output, const char *folder, int folder_length,
                            const struct stat *older)
{
    uint64_t tag;
    if (getentropy(&tag, sizeof tag) != 0)
        return errno;
    if (snprintf(output->temporary, PATH_MAX, "%.*s%s.quantgap-%016" PRIx64 ".tmp", folder_length, folder,
                 output->is_stream ? "/" : "", tag) >= PATH_MAX)
        return ENAMETOOLONG;
    int descriptor = open(output->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                          older || output->is_stream ? 0600 : 0666);
    if (descriptor < 0)
        return errno;
    if (older)
        fchmod(descriptor, (older->st_mode & 0777) | S_IWUSR);
    close(descriptor);
    return 0;
}

/* Returns 0 or an errno. */
static int begin(qg_output *output, const char *path)
{
    if (!*path)
        return ENOENT;
    if (snprintf(output->target, PATH_MAX, "%s", path) >= PATH_MAX)
        return ENAMETOOLONG;
    struct stat older;
    bool exists = stat(path, &older) == 0;
    if (exists ? access(path, W_OK) != 0 : errno != ENOENT)
        return errno;
    if (exists && (S_ISCHR(older.st_mode) || S_ISFIFO(older.st_mode))) {
        const char *folder = getenv("TMPDIR");
        if (!folder || !*folder)
            folder = P_tmpdir;
        output->is_stream = true;
        return create_temporary(output, folder, (int)strlen(folder), NULL);
    }
    if (exists && !S_ISREG(older.st_mode))
        return S_ISDIR(older.st_mode) ? EISDIR : ENOTSUP;
    int error = follow_links(output->target);
    return error ? error
                 : create_temporary(output, output->target, qg_folder_length(output->target),
                                    exists ? &older : NULL);
}

qg_status qg_output_begin(qg_context *context, const char *path, qg_output **output)
{
    *output = calloc(1, sizeof **output);
    int error = *output ? begin(*output, path) : ENOMEM;
    if (!error)
        return QG_OK;
    free(*output);
    *output = NULL;
    return QG_FAIL(context, QG_IO_ERROR, "cannot write '%s': %s", path, strerror(error));
}

const char *qg_output_temporary(const qg_output *output)
{
    return output->temporary;
}

static int send_to_stream(const qg_output *output)
{
    int from = open(output->temporary, O_RDONLY | O_CLOEXEC);
    if (from < 0)
        return errno;
    unlink(output->temporary); /* Now, because a pipe that closes may end the process. */
    int to = open(output->target, O_WRONLY | O_NOCTTY | O_CLOEXEC);
    int error = to < 0 ? errno : 0;
    char buffer[1 << 16];
    for (uint64_t offset = 0; !error; offset += sizeof buffer) {
        ssize_t got = qg_read_at(from, buffer, sizeof buffer, offset);
        if (got == 0)
            break;
        error = got < 0 ? errno : qg_write_all(to, buffer, (size_t)got);
    }
    close(from);
    if (to >= 0)
        close(to);
    return error;
}

qg_status qg_output_commit(qg_context *context, qg_output *output)
{
    int error = 0;
    if (output->is_stream)
        error = send_to_stream(output);
    else if (rename(output->temporary, output->target) != 0)
        error = errno;
    if (error)
        qg_set_error(context, "cannot write '%s': %s", output->target, strerror(error));
    qg_output_discard(output);
    return error ? QG_IO_ERROR : QG_OK;
}

void qg_output_discard(qg_output *output)
{
    if (output)
        unlink(output->temporary);
    free(output);
}
