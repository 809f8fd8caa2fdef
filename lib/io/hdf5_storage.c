#include "io/hdf5_storage.h"

#include <limits.h>
#include <sys/stat.h>

enum { DEEPEST_NESTING = 16 }; /* HDF5 crashes on a virtual dataset that leads back to itself. */

typedef struct {
    qg_source *source;
    qg_item *item;
} inspection;

static void check_dataset(const inspection *look, hid_t dataset, int depth);

static void check_filters(const inspection *look, hid_t options)
{
    for (int i = 0; i < H5Pget_nfilters(options); i++) {
        char name[40] = "";
        H5Z_filter_t filter =
            H5Pget_filter2(options, (unsigned)i, NULL, NULL, NULL, sizeof name - 1, name, NULL);
        if (H5Zfilter_avail(filter) <= 0)
            look->item->fault = qg_source_text(
                look->source,
                "'%s' of '%s' needs HDF5 filter %d (%s), which is not installed: set "
                "HDF5_PLUGIN_PATH to a folder with its plugin, or save with compression='gzip'",
                look->item->key, look->item->path, filter, *name ? name : "unnamed");
    }
}

static void blame(const inspection *look, const char *part, const char *reason)
{
    look->item->fault = qg_source_text(look->source, "'%s' of '%s' is partly in '%s', which %s",
                                       look->item->key, look->item->path, part, reason);
}

static hsize_t stored_bytes(hid_t dataset)
{
    hid_t type = H5Dget_type(dataset), space = H5Dget_space(dataset);
    hsize_t bytes = (hsize_t)H5Sget_simple_extent_npoints(space) * H5Tget_size(type);
    H5Sclose(space);
    H5Tclose(type);
    return bytes;
}

/* Their names start from the working folder, unless HDF5_EXTFILE_PREFIX gives another. */
static void check_raw_files(const inspection *look, hid_t dataset, hid_t options)
{
    char prefix[PATH_MAX] = "", name[PATH_MAX] = "";
    hid_t access = H5Dget_access_plist(dataset);
    H5Pget_efile_prefix(access, prefix, sizeof prefix);
    H5Pclose(access);
    hsize_t left = stored_bytes(dataset);
    for (int i = 0; i < H5Pget_external_count(options) && left; i++) {
        off_t offset = 0;
        hsize_t room = 0;
        H5Pget_external(options, (unsigned)i, sizeof name - 1, name, &offset, &room);
        const char *path =
            *prefix && *name != '/' ? qg_source_text(look->source, "%s/%s", prefix, name) : name;
        hsize_t used = qg_min_size(room, left);
        left -= used;
        struct stat about;
        if (stat(path, &about) != 0)
            blame(look, path, "is missing");
        else if (qg_source_use(look->source, path) && (hsize_t)about.st_size < (hsize_t)offset + used)
            blame(look, path, "is truncated");
    }
}

/* In HDF5's order: an absolute path; then its last part, or a relative path, beside `home` and in the working
 * folder. NULL if there is no such file. */
static const char *find_part(qg_source *source, const char *home, const char *name)
{
    if (strcmp(name, ".") == 0)
        return home;
    if (*name == '/') {
        if (qg_source_use(source, name))
            return name;
        name = strrchr(name, '/') + 1;
    }
    const char *beside = qg_source_beside(source, home, name);
    return qg_source_use(source, beside) ? beside : qg_source_use(source, name) ? name : NULL;
}

static void check_part(const inspection *look, const char *path, const char *name, int depth)
{
    hid_t file = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT), dataset = H5Dopen2(file, name, H5P_DEFAULT);
    if (file < 0)
        blame(look, path, "HDF5 cannot open");
    else if (dataset < 0)
        blame(look, path, qg_source_text(look->source, "has no readable dataset '%s'", name));
    else if (depth == DEEPEST_NESTING)
        blame(look, path, "has virtual datasets that form a loop, or are nested too deeply");
    else
        check_dataset(look, dataset, depth + 1);
    H5Dclose(dataset);
    H5Fclose(file);
}

static void check_virtual_parts(const inspection *look, const char *home, hid_t options, int depth)
{
    size_t parts = 0;
    H5Pget_virtual_count(options, &parts);
    for (size_t i = 0; i < parts && !look->item->fault; i++) {
        char file[PATH_MAX] = "", name[PATH_MAX] = "";
        H5Pget_virtual_filename(options, i, file, sizeof file);
        H5Pget_virtual_dsetname(options, i, name, sizeof name);
        if (strchr(file, '%') || strchr(name, '%'))
            continue; /* A numbered series: the dataset ends where the series does. */
        const char *path = find_part(look->source, home, file);
        if (path)
            check_part(look, path, name, depth);
        else
            blame(look, file, "is missing");
    }
}

static void check_dataset(const inspection *look, hid_t dataset, int depth)
{
    char home[PATH_MAX] = "";
    H5Fget_name(dataset, home, sizeof home);
    qg_source_use(look->source, home);
    hid_t options = H5Dget_create_plist(dataset);
    check_filters(look, options);
    if (H5Pget_external_count(options) > 0)
        check_raw_files(look, dataset, options);
    if (H5Pget_layout(options) == H5D_VIRTUAL)
        check_virtual_parts(look, home, options, depth);
    H5Pclose(options);
}

void qg_check_hdf5_storage(qg_source *source, hid_t dataset, qg_item *item)
{
    check_dataset(&(inspection){source, item}, dataset, 0);
}
