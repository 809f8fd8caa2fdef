/* The datasets of an HDF5 file as a source. */
#include "io/hdf5_common.h"
#include "io/hdf5_storage.h"

#include <hdf5_hl.h>

typedef struct {
    qg_context *context;
    qg_source *source;
    hid_t file;
    bool is_dump;
    const char *prefix; /* of the group being listed, with its last slash */
    qg_status status;
} listing;

/* Types that are read as their bits. For the narrow ones that matters: HDF5's conversion would turn their
 * largest values into Inf. */
static const struct {
    size_t size, exponent_bits, mantissa_bits;
    qg_stored stored;
} layouts[] = {{8, 11, 52, QG_STORED_F64}, {4, 8, 23, QG_STORED_F32}, {2, 8, 7, QG_STORED_BF16},
               {2, 5, 10, QG_STORED_FP16}, {1, 4, 3, QG_STORED_E4M3}, {1, 5, 2, QG_STORED_E5M2},
               {1, 3, 2, QG_STORED_E3M2},  {1, 2, 3, QG_STORED_E2M3}, {1, 2, 1, QG_STORED_E2M1}};

/* NULL for any other float type. */
static const qg_encoding *plain_encoding(hid_t type)
{
    size_t sign_at, exponent_at, exponent_bits, mantissa_at, mantissa_bits;
    if (H5Tget_fields(type, &sign_at, &exponent_at, &exponent_bits, &mantissa_at, &mantissa_bits) < 0 ||
        mantissa_at != 0 || exponent_at != mantissa_bits || sign_at != mantissa_bits + exponent_bits ||
        H5Tget_order(type) > H5T_ORDER_BE || H5Tget_norm(type) != H5T_NORM_IMPLIED)
        return NULL;
    for (size_t i = 0; i < QG_LENGTH(layouts); i++)
        if (H5Tget_size(type) == layouts[i].size && exponent_bits == layouts[i].exponent_bits &&
            mantissa_bits == layouts[i].mantissa_bits &&
            H5Tget_ebias(type) == ((size_t)1 << (exponent_bits - 1)) - 1)
            return qg_encoding_of(layouts[i].stored);
    return NULL;
}

static void describe_type(qg_source *source, hid_t type, qg_item *item)
{
    H5T_class_t kind = H5Tget_class(type);
    size_t size = H5Tget_size(type);
    item->encoding = kind == H5T_FLOAT ? plain_encoding(type) : qg_encoding_of(QG_STORED_UNKNOWN);
    if (!item->encoding) {
        item->encoding = qg_encoding_of(QG_STORED_F64);
        item->entry.stored = qg_source_text(source, "float of %zu bits", H5Tget_precision(type));
    } else if (kind == H5T_FLOAT) {
        item->big_endian = size > 1 && H5Tget_order(type) == H5T_ORDER_BE;
    } else if (kind == H5T_INTEGER && size == 1) {
        item->encoding = qg_encoding_of(H5Tget_sign(type) == H5T_SGN_NONE ? QG_STORED_UINT8 : QG_STORED_INT8);
    } else if (kind == H5T_INTEGER) {
        item->entry.stored =
            qg_source_text(source, "%sint%zu", H5Tget_sign(type) == H5T_SGN_NONE ? "u" : "", 8 * size);
    } else if (kind == H5T_OPAQUE) {
        item->entry.stored = qg_source_text(source, "V%zu", size);
        item->entry.skipped = qg_opaque_advice(size);
    } else {
        item->entry.stored = kind == H5T_STRING ? "text" : kind == H5T_ENUM ? "enum" : "records";
    }
}

static void describe_shape(qg_context *context, hid_t space, qg_item *item)
{
    hsize_t sizes[H5S_MAX_RANK];
    qg_shape *shape = &item->entry.shape;
    shape->rank = (size_t)qg_max(H5Sget_simple_extent_dims(space, sizes, NULL), 0);
    for (size_t axis = 0; axis < qg_min_size(shape->rank, QG_MAX_RANK); axis++)
        shape->sizes[axis] = sizes[axis];
    if (H5Sget_simple_extent_type(space) == H5S_NULL)
        *shape = (qg_shape){.rank = 1};
    if (!qg_skip_if_too_many_axes(item) && qg_check_shape(context, shape) != QG_OK) {
        *shape = (qg_shape){.rank = 1};
        item->entry.skipped = "too large to address";
    }
    item->bytes = qg_count(shape) * qg_divide_up((size_t)item->encoding->element.bits, 8);
}

static qg_status add_dataset(const listing *list, hid_t dataset, const char *key)
{
    qg_source *source = list->source;
    qg_item item = {.key = key, .path = source->path};
    hid_t type = H5Dget_type(dataset), space = H5Dget_space(dataset);
    describe_type(source, type, &item);
    describe_shape(list->context, space, &item);
    if (qg_source_wants(source, item.encoding) && !item.entry.skipped) {
        qg_check_hdf5_storage(source, dataset, &item);
        const char *last = strrchr(key, '/');
        item.is_auxiliary = list->is_dump && last && strcmp(last, "/scales") == 0;
        item.entry.skipped = item.is_auxiliary ? "part of the quantization" : NULL;
    }
    H5Sclose(space);
    H5Tclose(type);
    return qg_source_add(list->context, source, item);
}

/* HDF5 does not descend through such a link, and its datasets must not go missing unmentioned. */
static qg_status add_linked_group(const listing *list, const char *key)
{
    qg_item item = {
        .entry = {.stored = "group", .skipped = "a link to a group: name it to read its datasets"},
        .key = key,
        .path = list->source->path,
        .encoding = qg_encoding_of(QG_STORED_UNKNOWN)};
    return qg_source_add(list->context, list->source, item);
}

/* `name` is of the file's object that did not open. */
static qg_status refuse_object(const listing *list, const char *name)
{
    qg_hdf5_cause cause = qg_hdf5_last_cause();
    if (strstr(cause.text, "bad version number"))
        return QG_FAIL(list->context, QG_BAD_DATA,
                       "'%s%s' of '%s' needs a newer HDF5 than " H5_PACKAGE_VERSION
                       ": save it without libver='latest'",
                       list->prefix, name, list->source->path);
    return QG_FAIL(list->context, QG_BAD_DATA, "'%s' is damaged, at '%s%s': %s", list->source->path,
                   list->prefix, name, cause.text);
}

/* A link that leads nowhere is left out, but an object of this file must open. */
static herr_t visit_link(hid_t group, const char *name, const H5L_info_t *link, void *user)
{
    listing *list = user;
    hid_t object = H5Oopen(group, name, H5P_DEFAULT);
    if (object < 0 && link->type == H5L_TYPE_HARD)
        list->status = refuse_object(list, name);
    if (H5Iget_type(object) == H5I_GROUP && link->type != H5L_TYPE_HARD)
        list->status = add_linked_group(list, qg_source_text(list->source, "%s%s", list->prefix, name));
    if (H5Iget_type(object) == H5I_DATASET && H5DSis_scale(object) <= 0)
        list->status = add_dataset(list, object, qg_source_text(list->source, "%s%s", list->prefix, name));
    H5Oclose(object);
    return list->status != QG_OK;
}

static qg_status list_object(listing *list, hid_t object, const char *path)
{
    if (H5Iget_type(object) == H5I_DATASET)
        return add_dataset(list, object, path);
    list->prefix = qg_source_text(list->source, "%s%s", path, path[strlen(path) - 1] == '/' ? "" : "/");
    if (H5Lvisit(object, H5_INDEX_NAME, H5_ITER_NATIVE, visit_link, list) < 0)
        return QG_FAIL(list->context, QG_BAD_DATA, "cannot list '%s' of '%s': %s", path, list->source->path,
                       qg_hdf5_last_cause().text);
    QG_TRY(list->status);
    return qg_source_sort(list->context, list->source);
}

static qg_status refuse_file(qg_context *context, const char *path)
{
    qg_hdf5_cause cause = qg_hdf5_last_cause();
    if (strstr(cause.text, "truncated"))
        return QG_FAIL(context, QG_BAD_DATA, "'%s' is truncated: HDF5 says \"%s\"", path, cause.text);
    if (strstr(cause.text, "unable to lock"))
        return QG_FAIL(
            context, QG_IO_ERROR,
            "cannot lock '%s': close it in the program that writes it, or set HDF5_USE_FILE_LOCKING=FALSE",
            path);
    return QG_FAIL(context, QG_BAD_DATA, "HDF5 cannot open '%s': %s", path, cause.text);
}

static qg_status list_file(listing *list, const char *name)
{
    qg_source *source = list->source;
    list->file = H5Fopen(source->path, H5F_ACC_RDONLY, H5P_DEFAULT);
    if (list->file < 0)
        return refuse_file(list->context, source->path);
    list->is_dump = H5Aexists(list->file, "quantgap_version") > 0;
    const char *path = qg_source_text(source, "/%s", name ? name + (*name == '/') : "");
    hid_t object = H5Oopen(list->file, path, H5P_DEFAULT);
    if (object < 0) {
        QG_TRY(list_object(list, list->file, "/"));
        return qg_source_lacks(list->context, source, path);
    }
    bool is_dataset = H5Iget_type(object) == H5I_DATASET;
    qg_status status = list_object(list, object, path);
    H5Oclose(object);
    QG_TRY(status);
    if (name && !source->item_count)
        return QG_FAIL(list->context, QG_BAD_DATA, "the group '%s' of '%s' has no datasets", path,
                       source->path);
    return qg_source_choose(list->context, source, is_dataset ? path : NULL, NULL);
}

static qg_status read_dataset(qg_context *context, hid_t file, const qg_item *item, void *data)
{
    hid_t dataset = H5Dopen2(file, item->key, H5P_DEFAULT), type = H5Dget_type(dataset);
    hid_t space = qg_hdf5_space(&item->entry.shape);
    bool is_converted = item->encoding->type == QG_F64 && !plain_encoding(type);
    qg_status status = QG_OK;
    if (item->bytes &&
        H5Dread(dataset, is_converted ? H5T_NATIVE_DOUBLE : type, space, H5S_ALL, H5P_DEFAULT, data) < 0)
        status = QG_FAIL(context, QG_BAD_DATA, "cannot read '%s' of '%s': %s", item->key, item->path,
                         qg_hdf5_last_cause().text);
    H5Sclose(space);
    H5Tclose(type);
    H5Dclose(dataset);
    return status;
}

static qg_status fetch(qg_context *context, const qg_source *source, const qg_item *item, void *data)
{
    qg_status status;
    QG_QUIETLY(status = read_dataset(context, ((const listing *)source->state)->file, item, data));
    return status;
}

static qg_status read_item(qg_context *context, const qg_source *source, const qg_item *item,
                           qg_tensor *tensor)
{
    return qg_read_through(context, source, item, fetch, tensor);
}

static void close_file(void *state)
{
    QG_QUIETLY(H5Fclose(((const listing *)state)->file));
}

qg_status qg_open_hdf5(qg_context *context, qg_source *source, const char *name)
{
    listing *list = qg_source_keep(source, sizeof *list);
    if (!list)
        return QG_OUT_OF_MEMORY;
    *list = (listing){.context = context, .source = source};
    source->state = list;
    source->read = read_item;
    source->close = close_file;
    qg_status status;
    QG_QUIETLY(status = list_file(list, name));
    return status;
}
