/* DIST:SHAPE[:TYPE] */
#include "core/spec.h"
#include "io/catalog.h"

typedef struct {
    qg_distribution distribution;
    uint64_t seed, stream;
} generator;

bool qg_is_distribution(const char *text, size_t length)
{
    const char *name;
    for (size_t i = 0; (name = qg_distribution_name(i)); i++)
        if (strlen(name) == length && strncmp(name, text, length) == 0)
            return true;
    return false;
}

static qg_status generate(qg_context *context, const qg_source *source, const qg_item *item,
                          qg_tensor *tensor)
{
    const generator *wanted = source->state;
    return qg_random_tensor(context, wanted->distribution, wanted->seed, wanted->stream, item->entry.type,
                            item->entry.shape, tensor);
}

static qg_status parse_shape(qg_context *context, char *text, qg_shape *shape)
{
    for (; text; shape->rank++) {
        if (shape->rank == QG_MAX_RANK)
            return QG_FAIL(context, QG_BAD_ARGUMENT, "a shape has at most %d axes", QG_MAX_RANK);
        const char *size = strsep(&text, "x");
        if (qg_spec_integer(context, "size", size, 0, SIZE_MAX, &shape->sizes[shape->rank]) != QG_OK)
            return QG_FAIL(context, QG_BAD_ARGUMENT, "'%s' is not a size; a shape is like 1024x2048", size);
    }
    return qg_check_shape(context, shape);
}

static qg_status parse(qg_context *context, char *text, qg_distribution *distribution, qg_item *item)
{
    static const qg_stored stored_as[] = {[QG_F32] = QG_STORED_F32,
                                          [QG_F64] = QG_STORED_F64,
                                          [QG_BF16] = QG_STORED_BF16,
                                          [QG_FP16] = QG_STORED_FP16};
    const char *name = strsep(&text, ":");
    char *shape = strsep(&text, ":");
    if (!shape)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "expected a file, or DIST:SHAPE such as normal:1024x2048");
    if (qg_distribution_parse(context, name, distribution) != QG_OK)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "no such file, and %s", qg_last_error(context));
    QG_TRY(parse_shape(context, shape, &item->entry.shape));
    qg_type type = QG_BF16;
    if (text)
        QG_TRY(qg_type_parse(context, text, &type));
    item->encoding = qg_encoding_of(stored_as[type]);
    return QG_OK;
}

qg_status qg_open_generated(qg_context *context, qg_source *source, uint64_t seed, uint64_t stream)
{
    size_t size = strlen(source->path) + 1;
    char *text = qg_source_keep(source, size);
    generator *wanted = qg_source_keep(source, sizeof *wanted);
    if (!text || !wanted)
        return QG_OUT_OF_MEMORY;
    *wanted = (generator){.seed = seed, .stream = stream};
    source->state = wanted;
    source->read = generate;
    qg_item item = {.key = source->path, .path = source->path};
    qg_status status = parse(context, memcpy(text, source->path, size), &wanted->distribution, &item);
    if (status != QG_OK)
        return QG_FAIL(context, status, "source '%s': %s", source->path, qg_last_error(context));
    QG_TRY(qg_source_add(context, source, item));
    return qg_source_choose(context, source, NULL, NULL);
}
