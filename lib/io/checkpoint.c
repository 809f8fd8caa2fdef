/* A model in safetensors: one file, or shards and their index. */
#include "io/descriptor.h"
#include "io/safetensors.h"

#include <jansson.h>

static qg_status read_tensor(qg_context *context, const qg_source *source, const qg_item *item,
                             qg_tensor *tensor)
{
    return (item->scaled ? qg_read_scaled_weight : qg_read_stored)(context, source, item, tensor);
}

/* `faults` maps each shard that has been tried to null, or to why it cannot be read. */
static void list_shard(qg_context *context, qg_source *source, const char *shard, json_t *faults)
{
    if (json_object_get(faults, shard))
        return;
    qg_status status = qg_list_safetensors(context, source, qg_source_beside(source, source->path, shard));
    json_t *fault = status == QG_OK ? json_null() : json_string_nocheck(qg_last_error(context));
    source->out_of_memory |= json_object_set_new_nocheck(faults, shard, fault) != 0;
}

/* A shard that is missing or damaged matters only if one of its tensors is wanted, so each gets a stand-in
 * with the fault. */
static qg_status add_stand_ins(qg_context *context, qg_source *source, json_t *shard_of, const json_t *faults)
{
    qg_source listed = *source;
    const char *key;
    json_t *shard;
    json_object_foreach(shard_of, key, shard)
    {
        listed.items = source->items; /* Only those that were there before are in order. */
        if (qg_source_find(&listed, key))
            continue;
        const char *fault = json_string_value(json_object_get(faults, json_string_value(shard)));
        qg_item item = {.key = key, .encoding = qg_encoding_of(QG_STORED_UNKNOWN)};
        item.path = qg_source_beside(source, source->path, json_string_value(shard));
        item.fault =
            fault ? qg_source_text(source, "%s", fault)
                  : qg_source_text(source, "'%s' lacks '%s', which its index puts there", item.path, key);
        QG_TRY(qg_source_add(context, source, item));
    }
    return QG_OK;
}

/* `listed` is a shard that the source has already, or NULL. */
static qg_status list_shards(qg_context *context, qg_source *source, json_t *shard_of, const char *listed)
{
    json_t *faults = json_object();
    if (listed)
        json_object_set_new_nocheck(faults, listed, json_null());
    const char *key;
    json_t *shard;
    json_object_foreach(shard_of, key, shard)
    {
        list_shard(context, source, json_string_value(shard), faults);
    }
    qg_status status = qg_source_sort(context, source);
    if (status == QG_OK)
        status = add_stand_ins(context, source, shard_of, faults);
    json_decref(faults);
    return status;
}

/* Gives the index's map from tensors to shards, for json_decref(). */
static qg_status load_index(qg_context *context, const char *path, json_t **shard_of)
{
    json_error_t error;
    json_t *index = json_load_file(path, 0, &error);
    if (!index)
        return QG_FAIL(context, QG_BAD_DATA, "'%s' is not valid JSON: line %d: %s", path, error.line,
                       error.text);
    *shard_of = json_incref(json_object_get(index, "weight_map"));
    json_decref(index);
    bool is_valid = json_is_object(*shard_of);
    const char *key;
    json_t *shard;
    json_object_foreach(*shard_of, key, shard)
    {
        is_valid &= json_is_string(shard);
    }
    if (is_valid)
        return QG_OK;
    json_decref(*shard_of);
    return QG_FAIL(context, QG_BAD_DATA,
                   "'%s' is not a checkpoint's index: it has no weight_map of file names", path);
}

static qg_status join_and_choose(qg_context *context, qg_source *source, const char *name,
                                 const char *only_path)
{
    QG_TRY(qg_source_sort(context, source));
    qg_join_scaled_weights(context, source);
    source->read = read_tensor;
    return qg_source_choose(context, source, name, only_path);
}

qg_status qg_open_index(qg_context *context, qg_source *source, const char *name)
{
    json_t *shard_of;
    QG_TRY(load_index(context, source->path, &shard_of));
    qg_status status = list_shards(context, source, shard_of, NULL);
    json_decref(shard_of);
    QG_TRY(status);
    return join_and_choose(context, source, name, NULL);
}

/* A weight's scales may be in another shard, and without them it would read as bare codes. */
static qg_status list_sibling_shards(qg_context *context, qg_source *source)
{
    const qg_item *narrow = NULL;
    for (size_t i = 0; i < source->item_count; i++) {
        const qg_item *item = &source->items[i];
        if (item->encoding->kind != QG_CODES_NATIVE && item->encoding->element.bits <= 32)
            narrow = item;
    }
    const char *index = qg_source_beside(source, source->path, "model.safetensors.index.json");
    if (!narrow || !qg_source_use(source, index))
        return QG_OK;
    json_t *shard_of;
    QG_TRY(load_index(context, index, &shard_of));
    const char *own_name = source->path + qg_folder_length(source->path);
    const char *indexed = json_string_value(json_object_get(shard_of, narrow->key));
    qg_status status =
        indexed && strcmp(indexed, own_name) == 0 ? list_shards(context, source, shard_of, own_name) : QG_OK;
    json_decref(shard_of);
    return status;
}

qg_status qg_open_safetensors(qg_context *context, qg_source *source, const char *name)
{
    QG_TRY(qg_list_safetensors(context, source, source->path));
    QG_TRY(list_sibling_shards(context, source));
    return join_and_choose(context, source, name, source->path);
}
