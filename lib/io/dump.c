/* A dump's life, its groups and their attributes. */
#include "io/dump.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

enum { LONGEST_NAME = 200 };

hid_t qg_dump_note(qg_dump *dump, hid_t result)
{
    if (result < 0 && !*dump->failure.text)
        dump->failure = qg_hdf5_last_cause();
    return result;
}

qg_status qg_dump_status(qg_context *context, const qg_dump *dump)
{
    if (!dump->sink.error && !*dump->failure.text)
        return QG_OK;
    return QG_FAIL(context, QG_IO_ERROR, "cannot write '%s': %s", dump->path,
                   dump->sink.error ? strerror(dump->sink.error) : dump->failure.text);
}

/* Python's readers refuse a whole file over one name that is not UTF-8. Jansson has the validator. */
static void force_utf8(char *text)
{
    json_t *valid = json_string(text);
    for (char *c = text; !valid && *c; c++)
        if ((unsigned char)*c >= 0x80)
            *c = '_';
    json_decref(valid);
}

qg_link_name qg_dump_link_name(const char *text, size_t attempt)
{
    text += strspn(text, "/"); /* so that a dataset /w of another file becomes the group /w */
    if (text[strspn(text, ".")] == '\0')
        text = "_";
    size_t length = strnlen(text, LONGEST_NAME);
    while (length > LONGEST_NAME - 3 && (text[length] & 0xC0) == 0x80) /* not inside a character */
        length--;
    qg_link_name name = {""};
    for (size_t i = 0; i < length; i++)
        name.text[i] =
            (char)(text[i] == '/' || (unsigned char)text[i] < ' ' || text[i] == 0x7F ? '_' : text[i]);
    force_utf8(name.text);
    if (attempt > 1)
        snprintf(name.text + length, sizeof name.text - length, "_%zu", attempt);
    return name;
}

qg_link_name qg_dump_free_name(hid_t group, const char *text)
{
    for (size_t attempt = 1;; attempt++) {
        qg_link_name name = qg_dump_link_name(text, attempt);
        if (H5Lexists(group, name.text, H5P_DEFAULT) <= 0)
            return name;
    }
}

static void write_attribute(qg_group *group, const char *key, hid_t type, const void *value)
{
    qg_dump *dump = group->dump;
    hid_t object = qg_dump_note(dump, H5Gopen2(dump->file, group->path, H5P_DEFAULT));
    if (H5Aexists(object, key) > 0)
        qg_dump_note(dump, H5Adelete(object, key));
    hid_t scalar = H5Screate(H5S_SCALAR);
    hid_t attribute = qg_dump_note(dump, H5Acreate2(object, key, type, scalar, H5P_DEFAULT, H5P_DEFAULT));
    qg_dump_note(dump, H5Awrite(attribute, type, value));
    H5Aclose(attribute);
    H5Sclose(scalar);
    H5Gclose(object);
}

static qg_status set_attribute(qg_context *context, qg_group *group, const char *key, hid_t type,
                               const void *value)
{
    if (strcmp(key, "scale_factor") == 0 || strcmp(key, "add_offset") == 0)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "no attribute may be called '%s': xarray would apply it",
                       key);
    QG_TRY(qg_dump_status(context, group->dump));
    QG_QUIETLY(write_attribute(group, qg_dump_link_name(key, 1).text, type, value));
    return qg_dump_status(context, group->dump);
}

qg_status qg_dump_text(qg_context *context, qg_group *group, const char *key, const char *value)
{
    size_t size = strlen(value) + 1;
    char *copy = qg_allocate(context, size, 1);
    if (!copy)
        return QG_OUT_OF_MEMORY;
    force_utf8(memcpy(copy, value, size));
    qg_status status = set_attribute(context, group, key, group->dump->text_type, &copy);
    free(copy);
    return status;
}

qg_status qg_dump_number(qg_context *context, qg_group *group, const char *key, double value)
{
    return set_attribute(context, group, key, H5T_NATIVE_DOUBLE, &value);
}

qg_status qg_dump_count(qg_context *context, qg_group *group, const char *key, uint64_t value)
{
    return set_attribute(context, group, key, H5T_NATIVE_UINT64, &value);
}

static qg_group *remember_group(qg_context *context, qg_dump *dump, qg_group *parent, const char *name)
{
    const char *above = parent ? parent->path : "";
    size_t size = strlen(above) + strlen(name) + 2;
    qg_group *group = qg_allocate(context, 1, sizeof *group + size);
    if (group) {
        *group = (qg_group){.dump = dump, .parent = parent, .older = dump->newest};
        snprintf(group->path, size, "%s%s/", above, name);
        dump->newest = group;
    }
    return group;
}

static qg_link_name create_group(qg_group *parent, const char *text)
{
    qg_dump *dump = parent->dump;
    hid_t above = qg_dump_note(dump, H5Gopen2(dump->file, parent->path, H5P_DEFAULT));
    qg_link_name name = qg_dump_free_name(above, text);
    H5Gclose(qg_dump_note(
        dump, H5Gcreate2(above, name.text, dump->link_options, dump->group_options, H5P_DEFAULT)));
    H5Gclose(above);
    return name;
}

qg_status qg_dump_group(qg_context *context, qg_group *parent, const char *name, qg_group **group)
{
    *group = NULL;
    QG_TRY(qg_dump_status(context, parent->dump));
    qg_link_name link;
    QG_QUIETLY(link = create_group(parent, name));
    *group = remember_group(context, parent->dump, parent, link.text);
    return *group ? qg_dump_text(context, *group, "name", name) : QG_OUT_OF_MEMORY;
}

/* Readers list members in the order written; and with no times stored, the same run gives the same bytes. */
static hid_t group_options(hid_t kind)
{
    hid_t options = H5Pcreate(kind);
    H5Pset_link_creation_order(options, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED);
    H5Pset_obj_track_times(options, false);
    return options;
}

static void create_file(qg_dump *dump)
{
    dump->group_options = group_options(H5P_GROUP_CREATE);
    dump->dataset_options = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_obj_track_times(dump->dataset_options, false);
    dump->link_options = H5Pcreate(H5P_LINK_CREATE);
    H5Pset_char_encoding(dump->link_options, H5T_CSET_UTF8);
    dump->text_type = H5Tcopy(H5T_C_S1);
    H5Tset_size(dump->text_type, H5T_VARIABLE);
    H5Tset_cset(dump->text_type, H5T_CSET_UTF8);

    hid_t creation = group_options(H5P_FILE_CREATE), access = qg_sink_access(&dump->sink);
    qg_dump_note(dump, H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18));
    dump->file = qg_dump_note(dump, H5Fcreate(qg_dump_temporary(dump), H5F_ACC_TRUNC, creation, access));
    H5Pclose(access);
    H5Pclose(creation);
}

static void close_file(qg_dump *dump)
{
    qg_dump_note(dump, H5Fclose(dump->file));
    H5Tclose(dump->text_type);
    H5Pclose(dump->link_options);
    H5Pclose(dump->dataset_options);
    H5Pclose(dump->group_options);
    qg_sink_close(&dump->sink);
    dump->sink.descriptor = -1;
}

static qg_status start(qg_context *context, qg_dump *dump)
{
    QG_TRY(qg_output_begin(context, dump->path, &dump->output));
    dump->sink.descriptor = open(qg_dump_temporary(dump), O_RDWR | O_CLOEXEC);
    if (dump->sink.descriptor < 0)
        return QG_FAIL(context, QG_IO_ERROR, "cannot write '%s': %s", dump->path, strerror(errno));
    QG_QUIETLY(create_file(dump));
    dump->root = remember_group(context, dump, NULL, "");
    if (!dump->root)
        return QG_OUT_OF_MEMORY;
    QG_TRY(qg_dump_count(context, dump->root, "format_version", QG_DUMP_VERSION));
    return qg_dump_text(context, dump->root, "quantgap_version", qg_version());
}

qg_status qg_dump_create(qg_context *context, const char *path, qg_dump **dump)
{
    size_t size = strlen(path) + 1;
    *dump = qg_allocate(context, 1, sizeof **dump + size);
    if (!*dump)
        return QG_OUT_OF_MEMORY;
    **dump = (qg_dump){.sink.descriptor = -1};
    memcpy((*dump)->path, path, size);
    qg_status status = start(context, *dump);
    if (status != QG_OK) {
        qg_dump_discard(*dump);
        *dump = NULL;
    }
    return status;
}

const char *qg_dump_temporary(const qg_dump *dump)
{
    return qg_output_temporary(dump->output);
}

qg_group *qg_dump_root(qg_dump *dump)
{
    return dump->root;
}

qg_status qg_dump_finish(qg_context *context, qg_dump *dump)
{
    QG_QUIETLY(close_file(dump));
    qg_status status = qg_dump_status(context, dump);
    if (status == QG_OK) {
        status = qg_output_commit(context, dump->output);
        dump->output = NULL;
    }
    qg_dump_discard(dump);
    return status;
}

void qg_dump_discard(qg_dump *dump)
{
    if (!dump)
        return;
    if (dump->sink.descriptor >= 0)
        QG_QUIETLY(close_file(dump));
    qg_output_discard(dump->output);
    while (dump->newest) {
        qg_group *group = dump->newest;
        dump->newest = group->older;
        free(group);
    }
    free(dump);
}
