/* The safetensors format: a length, a JSON header, then the tensors' bytes with no gaps. */
#include "io/safetensors.h"

#include "io/descriptor.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

enum { LENGTH_BYTES = 8, LONGEST_HEADER = 100000000 }; /* the format's own limit */

static bool read_shape(const json_t *sizes, qg_shape *shape)
{
    shape->rank = json_array_size(sizes);
    for (size_t axis = 0; axis < shape->rank; axis++) {
        const json_t *size = json_array_get(sizes, axis);
        if (!json_is_integer(size) || json_integer_value(size) < 0)
            return false;
        shape->sizes[axis % QG_MAX_RANK] = (size_t)json_integer_value(size);
    }
    return json_is_array(sizes);
}

static bool fills_its_bytes(qg_context *context, const qg_item *item)
{
    if (qg_check_shape(context, &item->entry.shape) != QG_OK)
        return false;
    size_t count = qg_count(&item->entry.shape), bits = (size_t)item->encoding->element.bits;
    return count % 8 * bits % 8 == 0 && count / 8 * bits + count % 8 * bits / 8 == item->bytes;
}

static qg_status list_tensor(qg_context *context, qg_source *source, qg_item item, json_t *about)
{
    const char *dtype;
    json_t *sizes;
    json_int_t begin, end;
    if (json_unpack(about, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &sizes, "data_offsets", &begin,
                    &end) != 0 ||
        begin < 0 || end < begin || !read_shape(sizes, &item.entry.shape))
        return QG_FAIL(context, QG_BAD_DATA,
                       "'%s' is inconsistent: '%s' needs a valid dtype, shape and data_offsets", item.path,
                       item.key);
    item.position += (uint64_t)begin;
    item.bytes = (uint64_t)(end - begin);
    item.encoding = qg_encoding_for_dtype(dtype);
    bool is_known = item.encoding->element.bits;
    if (!is_known) {
        item.entry.stored = qg_source_text(source, "%s", dtype);
        item.entry.skipped = "an unknown dtype";
    }
    if (qg_skip_if_too_many_axes(&item))
        item.encoding = qg_encoding_of(QG_STORED_UNKNOWN);
    else if (is_known && !fills_its_bytes(context, &item))
        return QG_FAIL(context, QG_BAD_DATA,
                       "'%s' is inconsistent: '%s' is %s of shape %s, but has %" PRIu64 " bytes", item.path,
                       item.key, dtype, qg_describe_shape(&item.entry.shape).text, item.bytes);
    return qg_source_add(context, source, item);
}

static int compare_places(const void *a, const void *b)
{
    const qg_item *first = a, *second = b;
    if (first->position != second->position)
        return first->position < second->position ? -1 : 1;
    return (first->bytes > second->bytes) - (first->bytes < second->bytes);
}

static qg_status check_coverage(qg_context *context, qg_source *source, size_t first, const char *path,
                                uint64_t end, uint64_t file_size)
{
    if (source->item_count > first)
        qsort(source->items + first, source->item_count - first, sizeof *source->items, compare_places);
    for (size_t i = first; i < source->item_count; i++) {
        const qg_item *item = &source->items[i];
        if (item->position != end)
            return QG_FAIL(context, QG_BAD_DATA, "'%s' is inconsistent: '%s' %s", path, item->key,
                           item->position < end ? "overlaps another tensor" : "comes after a gap");
        end += item->bytes;
    }
    if (end != file_size)
        return QG_FAIL(context, QG_BAD_DATA,
                       "'%s' is %s: its header describes %" PRIu64 " bytes, and it has %" PRIu64, path,
                       end > file_size ? "truncated" : "inconsistent", end, file_size);
    return QG_OK;
}

static qg_status list_header(qg_context *context, qg_source *source, const char *path, json_t *header,
                             uint64_t data_start)
{
    const char *key;
    json_t *about;
    json_object_foreach(header, key, about)
    {
        if (strcmp(key, "__metadata__") != 0)
            QG_TRY(list_tensor(context, source, (qg_item){.key = key, .path = path, .position = data_start},
                               about));
    }
    return QG_OK;
}

static qg_status load_header(qg_context *context, const char *path, size_t length, json_t **header)
{
    char *text = qg_allocate(context, length, 1);
    qg_status status = text ? qg_read_range(context, path, LENGTH_BYTES, length, text) : QG_OUT_OF_MEMORY;
    json_error_t error;
    if (status == QG_OK &&
        !(*header = json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error)))
        status = QG_FAIL(context, QG_BAD_DATA, "'%s' has a damaged header: %s", path, error.text);
    free(text);
    return status;
}

qg_status qg_list_safetensors(qg_context *context, qg_source *source, const char *path)
{
    qg_file_head head;
    QG_TRY(qg_probe_file(context, source, path, &head));
    uint64_t length;
    memcpy(&length, head.bytes, sizeof length);
    if (length > LONGEST_HEADER || (head.file_size > LENGTH_BYTES && head.bytes[LENGTH_BYTES] != '{'))
        return QG_FAIL(context, QG_BAD_DATA, "'%s' is not a safetensors file: it starts with no valid header",
                       path);
    if (LENGTH_BYTES + length > head.file_size)
        return QG_FAIL(context, QG_BAD_DATA, "'%s' is truncated, inside its header", path);
    json_t *header = NULL;
    QG_TRY(load_header(context, path, length, &header));
    size_t first = source->item_count;
    qg_status status = list_header(context, source, path, header, LENGTH_BYTES + length);
    json_decref(header);
    if (status == QG_OK)
        status = check_coverage(context, source, first, path, LENGTH_BYTES + length, head.file_size);
    if (status != QG_OK)
        source->item_count = first;
    return status;
}
