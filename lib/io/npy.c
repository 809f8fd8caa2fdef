#include "io/npy.h"

#include "io/descriptor.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

/* The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
typedef struct {
    const char *descr; /* empty for a record type */
    bool has_order, has_shape;
} header_fields;

static bool take(char **text, const char *word)
{
    *text += strspn(*text, " \t\r\n");
    bool found = strncmp(*text, word, strlen(word)) == 0;
    *text += found ? strlen(word) : 0;
    return found;
}

static const char *take_string(char **text)
{
    if (!take(text, "'") && !take(text, "\""))
        return NULL;
    char *start = *text, *end = strchr(start, start[-1]);
    if (!end)
        return NULL;
    *end = '\0';
    *text = end + 1;
    return start;
}

/* The rest of a list of a record type's fields. */
static bool skip_list(char **text)
{
    for (size_t depth = 1; depth;) {
        if (take(text, "["))
            depth++;
        else if (take(text, "]"))
            depth--;
        else if (!take_string(text) && *(*text)++ == '\0')
            return false;
    }
    return true;
}

/* Counts every axis, also past the limit. */
static bool take_shape(char **text, qg_shape *shape)
{
    if (!take(text, "("))
        return false;
    for (shape->rank = 0; !take(text, ")"); shape->rank++) {
        if (!isdigit((unsigned char)**text))
            return false;
        shape->sizes[shape->rank % QG_MAX_RANK] = strtoull(*text, text, 10);
        take(text, "L"); /* Python 2 wrote 3L. */
        if (!take(text, ",") && **text != ')')
            return false;
    }
    return true;
}

static bool take_field(char **text, header_fields *fields, qg_item *item)
{
    const char *key = take_string(text);
    if (!key || !take(text, ":"))
        return false;
    if (strcmp(key, "descr") == 0) {
        fields->descr = !take(text, "[") ? take_string(text) : skip_list(text) ? "" : NULL;
        return fields->descr;
    }
    if (strcmp(key, "fortran_order") == 0) {
        item->fortran_order = take(text, "True");
        fields->has_order = item->fortran_order || take(text, "False");
        return fields->has_order;
    }
    fields->has_shape = strcmp(key, "shape") == 0 && take_shape(text, &item->entry.shape);
    return fields->has_shape;
}

static const char *parse_header(char *text, qg_item *item)
{
    header_fields fields = {0};
    if (!take(&text, "{"))
        return NULL;
    while (!take(&text, "}"))
        if (!take_field(&text, &fields, item) || (!take(&text, ",") && *text != '}'))
            return NULL;
    return fields.has_order && fields.has_shape ? fields.descr : NULL;
}

static void interpret_type(qg_source *source, const char *descr, qg_item *item)
{
    static const struct {
        const char *code;
        qg_stored stored;
    } readable[] = {{"f2", QG_STORED_FP16},
                    {"f4", QG_STORED_F32},
                    {"f8", QG_STORED_F64},
                    {"u1", QG_STORED_UINT8},
                    {"i1", QG_STORED_INT8}};
    const char *code = descr + strspn(descr, "<>|=");
    item->big_endian = *descr == '>' && code[0] == 'f';
    for (size_t i = 0; i < QG_LENGTH(readable); i++) {
        if (strcmp(code, readable[i].code) == 0) {
            item->encoding = qg_encoding_of(readable[i].stored);
            return;
        }
    }
    item->encoding = qg_encoding_of(QG_STORED_UNKNOWN);
    size_t size = *code ? strtoull(code + 1, NULL, 10) : 0;
    item->entry.stored = *code == 'i' || *code == 'u'
                             ? qg_source_text(source, "%sint%zu", *code == 'u' ? "u" : "", 8 * size)
                             : qg_source_text(source, "%s", *code ? code : "records");
    if (*code == 'V' || (*code == 'f' && size == 1))
        item->entry.skipped = qg_opaque_advice(size);
    else if (*code == 'f')
        item->entry.skipped =
            "a long double's layout depends on the machine: save array.astype(numpy.float64)";
    else if (*code == 'O')
        item->entry.skipped = "it is a pickle of Python objects, and loading one can run code: save plain "
                              "arrays, with numpy.savez for several";
}

static qg_status check_size(qg_context *context, const char *label, uint64_t size, qg_item *item)
{
    if (qg_check_shape(context, &item->entry.shape) != QG_OK)
        return QG_FAIL(context, QG_BAD_DATA, "'%s' has a shape that is too large", label);
    item->bytes = qg_count(&item->entry.shape) * (size_t)(item->encoding->element.bits / 8);
    uint64_t present = size - item->position;
    if (item->encoding->kind == QG_CODES_OTHER || present == item->bytes)
        return QG_OK;
    return QG_FAIL(context, QG_BAD_DATA,
                   "'%s' is %s: %s values of shape %s take %" PRIu64 " bytes, and it has %" PRIu64, label,
                   present < item->bytes ? "truncated" : "inconsistent, or holds several arrays",
                   item->encoding->name, qg_describe_shape(&item->entry.shape).text, item->bytes, present);
}

qg_status qg_parse_npy(qg_context *context, qg_source *source, const char *label, char *head, uint64_t size,
                       qg_item *item)
{
    if (size < 12)
        return QG_FAIL(context, QG_BAD_DATA, "'%s' is truncated, inside its header", label);
    if (memcmp(head, "\x93NUMPY", 6) != 0 || head[6] < 1 || head[6] > 3)
        return QG_FAIL(context, QG_BAD_DATA, "'%s' is not in version 1, 2 or 3 of the npy format", label);
    uint32_t length = 0;
    size_t length_bytes = head[6] == 1 ? 2 : 4;
    memcpy(&length, head + 8, length_bytes);
    item->position = 8 + length_bytes + length;
    if (item->position > size)
        return QG_FAIL(context, QG_BAD_DATA, "'%s' is truncated, inside its header", label);
    if (item->position > QG_NPY_HEAD)
        return QG_FAIL(context, QG_BAD_DATA, "'%s' has a header longer than %d bytes", label, QG_NPY_HEAD);
    head[item->position] = '\0';
    const char *descr = parse_header(head + 8 + length_bytes, item);
    if (!descr)
        return QG_FAIL(context, QG_BAD_DATA, "'%s' has a damaged npy header", label);
    interpret_type(source, descr, item);
    return qg_skip_if_too_many_axes(item) ? QG_OK : check_size(context, label, size, item);
}

qg_status qg_open_npy(qg_context *context, qg_source *source, const char *name)
{
    const char *path = source->path;
    if (name)
        return QG_FAIL(context, QG_BAD_DATA, "'%s' holds one array, with no name: leave out ':%s'", path,
                       name);
    qg_file_head probed;
    QG_TRY(qg_probe_file(context, source, path, &probed));
    char head[QG_NPY_HEAD + 1];
    QG_TRY(qg_read_range(context, path, 0, qg_min_size(QG_NPY_HEAD, probed.file_size), head));
    qg_item item = {.key = path, .path = path};
    QG_TRY(qg_parse_npy(context, source, path, head, probed.file_size, &item));
    QG_TRY(qg_source_add(context, source, item));
    source->read = qg_read_stored;
    return qg_source_choose(context, source, NULL, NULL);
}
