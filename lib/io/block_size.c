/* What one scale of a checkpoint covers. Shapes alone do not say: 1000 rows with 8 scales are blocks of 128
 * with a short last one, not blocks of 125. */
#include "io/descriptor.h"
#include "io/safetensors.h"

#include <jansson.h>
#include <stdlib.h>

enum { NVFP4_BLOCK = 16, MX_BLOCK = 32, FP8_BLOCK = 128 };

static void state(qg_stated_blocks *stated, double rows, double columns)
{
    if (rows < 1 || columns < 1 || rows > INT32_MAX || columns > INT32_MAX)
        return;
    qg_extent block = {(size_t)rows, (size_t)columns};
    for (size_t i = 0; i < stated->count; i++)
        if (memcmp(&stated->blocks[i], &block, sizeof block) == 0)
            return;
    if (stated->count < QG_LENGTH(stated->blocks))
        stated->blocks[stated->count++] = block;
}

/* Producers nest these keys differently, so this looks everywhere under a key that speaks of quantization. */
static void collect_blocks(qg_stated_blocks *stated, json_t *object, bool is_inside)
{
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value)
    {
        double rows, columns, size = json_number_value(value);
        bool is_pair = strcmp(key, "weight_block_size") == 0 || strcmp(key, "block_structure") == 0;
        if (is_inside && is_pair && json_unpack(value, "[FF!]", &rows, &columns) == 0) {
            state(stated, rows, columns);
        } else if (is_inside && strcmp(key, "group_size") == 0) {
            state(stated, 1, size);
            state(stated, size, size); /* ModelOpt's FP8 blocks */
        } else if (!strstr(key, "activations") && !strstr(key, "kv_cache")) {
            collect_blocks(stated, value,
                           is_inside || strstr(key, "quantization") || strstr(key, "compression"));
        }
    }
}

/* Python writes Infinity and NaN into real configs, though JSON has neither. No block size is one. */
static void replace_with_number(char *text, size_t size, const char *word)
{
    for (char *at; (at = memmem(text, size, word, strlen(word)));)
        memset(at, '1', strlen(word));
}

static qg_status load_config(qg_context *context, qg_source *source, const char *name,
                             qg_stated_blocks *stated)
{
    const char *path = qg_source_beside(source, source->path, name);
    if (!qg_source_use(source, path))
        return QG_OK;
    qg_file_head head;
    QG_TRY(qg_probe_file(context, source, path, &head));
    char *text = qg_allocate(context, head.file_size, 1);
    qg_status status = text ? qg_read_range(context, path, 0, head.file_size, text) : QG_OUT_OF_MEMORY;
    if (status == QG_OK) {
        replace_with_number(text, head.file_size, "Infinity");
        replace_with_number(text, head.file_size, "NaN");
        json_error_t error;
        json_t *config = json_loadb(text, head.file_size, JSON_DECODE_INT_AS_REAL, &error);
        if (!config)
            status = QG_FAIL(context, QG_BAD_DATA, "'%s' is not valid JSON: line %d: %s", path, error.line,
                             error.text);
        collect_blocks(stated, config, false);
        json_decref(config);
    }
    free(text);
    return status;
}

static bool try_block(qg_scaled_weight *weight, size_t rows, size_t columns)
{
    if (qg_divide_up(weight->matrix.rows, rows) != weight->grid.rows ||
        qg_divide_up(weight->matrix.columns, columns) != weight->grid.columns)
        return false;
    weight->block =
        (qg_extent){qg_min_size(rows, weight->matrix.rows), qg_min_size(columns, weight->matrix.columns)};
    return true;
}

static size_t count_fitting(const qg_stated_blocks *stated, qg_scaled_weight *weight)
{
    size_t fitting = 0;
    for (size_t i = 0; i < stated->count; i++) {
        qg_extent before = weight->block;
        if (try_block(weight, stated->blocks[i].rows, stated->blocks[i].columns))
            fitting += !fitting || memcmp(&before, &weight->block, sizeof before) != 0;
    }
    return fitting;
}

/* A power of two that divides the row exactly, as runs or as squares. */
static bool try_exact_block(qg_scaled_weight *weight)
{
    size_t size = weight->matrix.columns / weight->grid.columns;
    return size && size * weight->grid.columns == weight->matrix.columns && (size & (size - 1)) == 0 &&
           (try_block(weight, 1, size) || try_block(weight, size, size));
}

static bool try_convention(qg_scaled_weight *weight, bool is_any_stated)
{
    if (weight->scale_encoding == qg_encoding_of(QG_STORED_E4M3) && try_block(weight, 1, NVFP4_BLOCK))
        return true;
    if (weight->scale_encoding->kind == QG_CODES_E8M0 && try_block(weight, 1, MX_BLOCK))
        return true;
    bool is_float = qg_is_floating(weight->element), is_fp8 = is_float && weight->element->element.bits == 8;
    size_t rows = weight->matrix.rows, columns = weight->matrix.columns;
    if ((is_fp8 || !is_float) &&
        (try_block(weight, 1, columns) || try_block(weight, rows, columns) || try_block(weight, rows, 1)))
        return true;
    /* Integers with other runs than MX's under its scales are more likely packed FP4. */
    if (is_any_stated || (!is_float && weight->scale_encoding->kind == QG_CODES_E8M0))
        return false;
    return (is_fp8 && (try_block(weight, FP8_BLOCK, FP8_BLOCK) || try_block(weight, 1, FP8_BLOCK))) ||
           try_exact_block(weight);
}

qg_status qg_find_block(qg_context *context, qg_source *source, qg_stated_blocks *stated,
                        qg_scaled_weight *weight)
{
    if (!stated->is_loaded) {
        QG_TRY(load_config(context, source, "config.json", stated));
        QG_TRY(load_config(context, source, "hf_quant_config.json", stated));
        stated->is_loaded = true;
    }
    size_t fitting = count_fitting(stated, weight);
    if (fitting == 1 || (fitting == 0 && try_convention(weight, stated->count > 0)))
        return QG_OK;
    return QG_FAIL(context, QG_BAD_DATA, "it has %zux%zu scales for %zux%zu values, %s", weight->grid.rows,
                   weight->grid.columns, weight->matrix.rows, weight->matrix.columns,
                   fitting ? "which fit more than one block size of the model's config"
                   : stated->count
                       ? "which fit no block size of the model's config"
                       : "which fit no usual block size: put the model's config.json beside the file");
}
