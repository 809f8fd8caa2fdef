#include "io/catalog.h"

#include "io/descriptor.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { NAMES_OFFERED = 5 };

struct qg_kept {
    struct qg_kept *older;
    max_align_t data[];
};

struct qg_used_file {
    struct qg_used_file *older;
    dev_t device;
    ino_t inode;
};

void *qg_source_keep(qg_source *source, size_t size)
{
    struct qg_kept *kept = calloc(1, sizeof *kept + size);
    if (!kept) {
        source->out_of_memory = true;
        return NULL;
    }
    kept->older = source->kept;
    source->kept = kept;
    return kept->data;
}

const char *qg_source_text(qg_source *source, const char *format, ...)
{
    va_list measuring, printing;
    va_start(measuring, format);
    va_copy(printing, measuring);
    size_t size = (size_t)qg_max(vsnprintf(NULL, 0, format, measuring), 0) + 1;
    char *text = qg_source_keep(source, size);
    if (text)
        vsnprintf(text, size, format, printing);
    va_end(printing);
    va_end(measuring);
    return text ? text : "";
}

const char *qg_source_beside(qg_source *source, const char *path, const char *name)
{
    return qg_source_text(source, "%.*s%s", *name == '/' ? 0 : qg_folder_length(path), path, name);
}

static bool is_used(const qg_source *source, const struct stat *about)
{
    for (const struct qg_used_file *file = source->files; file; file = file->older)
        if (file->device == about->st_dev && file->inode == about->st_ino)
            return true;
    return false;
}

bool qg_source_use(qg_source *source, const char *path)
{
    struct stat about;
    if (stat(path, &about) != 0 || !S_ISREG(about.st_mode))
        return false;
    struct qg_used_file *file = is_used(source, &about) ? NULL : qg_source_keep(source, sizeof *file);
    if (file) {
        *file = (struct qg_used_file){source->files, about.st_dev, about.st_ino};
        source->files = file;
    }
    return true;
}

bool qg_source_uses_file(const qg_source *source, const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && is_used(source, &about);
}

bool qg_source_wants(const qg_source *source, const qg_encoding *encoding)
{
    return source->takes_codes ? encoding->kind != QG_CODES_OTHER : qg_is_floating(encoding);
}

qg_status qg_source_add(qg_context *context, qg_source *source, qg_item item)
{
    if (source->item_count == source->item_capacity) {
        size_t capacity = 2 * source->item_capacity + 16;
        qg_item *items = reallocarray(source->items, capacity, sizeof *items);
        if (!items)
            return QG_FAIL(context, QG_OUT_OF_MEMORY, "not enough memory to list '%s'", source->path);
        source->items = items;
        source->item_capacity = capacity;
    }
    item.entry.name = item.key = qg_source_text(source, "%s", item.key);
    item.entry.type = item.encoding->type;
    if (!item.entry.stored)
        item.entry.stored = item.encoding->name;
    if (!item.entry.skipped && !qg_source_wants(source, item.encoding))
        item.entry.skipped = "not floating point";
    source->items[source->item_count++] = item;
    return QG_OK;
}

bool qg_skip_if_too_many_axes(qg_item *item)
{
    _Static_assert(QG_MAX_RANK == 8, "the message states the limit");
    if (item->entry.shape.rank <= QG_MAX_RANK)
        return false;
    item->entry.shape = (qg_shape){.rank = 1};
    item->entry.skipped = "it has more than 8 axes";
    return true;
}

static int compare_keys(const void *a, const void *b)
{
    return strverscmp(((const qg_item *)a)->key, ((const qg_item *)b)->key);
}

qg_status qg_source_sort(qg_context *context, qg_source *source)
{
    qg_item *items = source->items;
    if (items)
        qsort(items, source->item_count, sizeof *items, compare_keys);
    for (size_t i = 1; items && i < source->item_count; i++)
        if (strcmp(items[i - 1].key, items[i].key) == 0)
            return QG_FAIL(context, QG_BAD_DATA, "two tensors are called '%s', in '%s' and in '%s'",
                           items[i].key, items[i - 1].path, items[i].path);
    return QG_OK;
}

qg_item *qg_source_find(const qg_source *source, const char *key)
{
    qg_item wanted = {.key = key};
    return source->items ? bsearch(&wanted, source->items, source->item_count, sizeof wanted, compare_keys)
                         : NULL;
}

/* The characters shared at the start and at the end, so that both a typo and a missing prefix rank high. */
static size_t likeness(const char *a, const char *b)
{
    size_t a_length = strlen(a), b_length = strlen(b), shorter = qg_min_size(a_length, b_length);
    size_t head = 0, tail = 0;
    while (head < shorter && a[head] == b[head])
        head++;
    while (head + tail < shorter && a[a_length - 1 - tail] == b[b_length - 1 - tail])
        tail++;
    return head + tail;
}

typedef struct {
    const char *names[NAMES_OFFERED + 1]; /* best first; the last is scratch */
    size_t scores[NAMES_OFFERED + 1], seen;
    char text[640];
} offer;

static void consider(offer *list, const char *name, size_t score)
{
    size_t place = qg_min_size(list->seen++, NAMES_OFFERED);
    for (; place > 0 && list->scores[place - 1] < score; place--) {
        list->names[place] = list->names[place - 1];
        list->scores[place] = list->scores[place - 1];
    }
    list->names[place] = name;
    list->scores[place] = score;
}

static const char *describe(offer *list)
{
    size_t used = 0;
    for (size_t i = 0; i < qg_min_size(list->seen, NAMES_OFFERED); i++)
        used += (size_t)sprintf(list->text + used, "%s'%.110s'", i ? ", " : "", list->names[i]);
    if (list->seen > NAMES_OFFERED)
        sprintf(list->text + used, " and %zu more", list->seen - NAMES_OFFERED);
    return list->seen ? list->text : "no floating-point tensors";
}

qg_status qg_source_lacks(qg_context *context, const qg_source *source, const char *name)
{
    offer list = {0};
    for (size_t i = 0; i < source->item_count; i++) {
        const qg_source_entry *entry = &source->items[i].entry;
        if (!entry->skipped || source->items[i].fault)
            consider(&list, entry->name, likeness(entry->name, name));
    }
    return QG_FAIL(context, QG_BAD_DATA, "'%s' has no tensor '%s'; it has %s", source->path, name,
                   describe(&list));
}

qg_status qg_source_single(qg_context *context, const qg_source *source, size_t *index)
{
    offer list = {0};
    for (size_t i = 0; i < source->chosen_count; i++) {
        if (!source->chosen[i]->entry.skipped) {
            consider(&list, source->chosen[i]->entry.name, 0);
            *index = i;
        }
    }
    if (list.seen == 1)
        return QG_OK;
    return QG_FAIL(context, QG_BAD_DATA, "'%s' has %zu tensors: name one, as FILE:NAME, from %s",
                   source->path, list.seen, describe(&list));
}

static qg_status refuse_skipped(qg_context *context, const qg_item *item)
{
    if (strcmp(item->key, item->path) == 0)
        return QG_FAIL(context, QG_BAD_DATA, "cannot use '%s' (%s): %s", item->path, item->entry.stored,
                       item->entry.skipped);
    return QG_FAIL(context, QG_BAD_DATA, "cannot use '%s' (%s) of '%s': %s", item->key, item->entry.stored,
                   item->path, item->entry.skipped);
}

static qg_status check_choice(qg_context *context, const qg_source *source)
{
    bool any_usable = false;
    for (size_t i = 0; i < source->chosen_count; i++) {
        if (source->chosen[i]->fault)
            return QG_FAIL(context, QG_BAD_DATA, "%s", source->chosen[i]->fault);
        any_usable |= !source->chosen[i]->entry.skipped;
    }
    if (!source->chosen_count)
        return QG_FAIL(context, QG_BAD_DATA, "'%s' has no tensors", source->path);
    return any_usable ? QG_OK : refuse_skipped(context, source->chosen[0]);
}

qg_status qg_source_choose(qg_context *context, qg_source *source, const char *name, const char *only_path)
{
    source->chosen = qg_allocate(context, source->item_count, sizeof(const qg_item *));
    if (!source->chosen)
        return QG_OUT_OF_MEMORY;
    for (size_t i = 0; i < source->item_count; i++) {
        qg_item *item = &source->items[i];
        if (only_path && strcmp(item->path, only_path) != 0)
            continue;
        if (name && strcmp(item->key, name) != 0 && strcmp(item->entry.name, name) != 0)
            continue;
        if (name && item->is_auxiliary)
            item->entry.skipped = NULL;
        source->chosen[source->chosen_count++] = item;
    }
    if (name && !source->chosen_count)
        return qg_source_lacks(context, source, name);
    return check_choice(context, source);
}

size_t qg_source_count(const qg_source *source)
{
    return source->chosen_count;
}

const qg_source_entry *qg_source_entry_at(const qg_source *source, size_t index)
{
    return index < source->chosen_count ? &source->chosen[index]->entry : NULL;
}

qg_status qg_source_read(qg_context *context, qg_source *source, size_t index, qg_tensor *tensor)
{
    *tensor = (qg_tensor){0};
    if (index >= source->chosen_count)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "'%s' has no entry %zu", source->path, index);
    const qg_item *item = source->chosen[index];
    if (item->entry.skipped && !item->is_auxiliary)
        return refuse_skipped(context, item);
    qg_status status = source->read(context, source, item, tensor);
    if (status != QG_OK)
        qg_tensor_free(tensor);
    return status;
}

void qg_source_close(qg_source *source)
{
    if (!source)
        return;
    if (source->close)
        source->close(source->state);
    while (source->kept) {
        struct qg_kept *kept = source->kept;
        source->kept = kept->older;
        free(kept);
    }
    free(source->chosen);
    free(source->items);
    free(source);
}
