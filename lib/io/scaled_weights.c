/* Recognizing the weights of quantized checkpoints by the tensors around them. */
#include "io/descriptor.h"
#include "io/safetensors.h"

#include <fnmatch.h>
#include <stdio.h>

/* A weight is STEM + weight, and its companions are STEM + their suffixes. */
typedef struct {
    const char *weight, *scale, *global;
    bool global_divides;
    const char *producer;
} naming;

static const naming namings[] = {
    {"weight_packed", "weight_scale", "weight_global_scale", true, "compressed-tensors"},
    {"weight", "weight_scale", "weight_scale_2", false,
     NULL}, /* ModelOpt; for 8 bits, compressed-tensors too */
    {"", "_weight_scale", "_weight_scale_2", false, "ModelOpt"}, /* fused experts */
    {"", "_scale_inv", NULL, false, "DeepSeek"},                 /* a multiplier, despite its name */
    {".weight", ".scale", NULL, false, "DeepSeek"},
};

/* What else a quantized checkpoint holds that is not the model's own. */
static const char *const auxiliary_patterns[] = {"*input_scale",  "*input_global_scale", "*input_scale_ub",
                                                 "*output_scale", "*activation_scale",   "*pre_quant_scale",
                                                 "*.[qkv]_scale", "*.kv_scale",          "*_zero_point",
                                                 "*.scales",      "*weight_scale*"};

typedef struct {
    qg_context *context;
    qg_source *source;
    qg_stated_blocks stated;
    qg_item *item;
    const naming *names;
    qg_scaled_weight weight;
    qg_shape shape; /* of the values */
} joining;

static bool is(const qg_item *item, qg_stored stored)
{
    return item->encoding == qg_encoding_of(stored);
}

static int stem_length(const joining *join)
{
    return (int)(strlen(join->item->key) - strlen(join->names->weight));
}

static qg_item *companion(const joining *join, const char *suffix)
{
    char key[1024];
    if (!suffix ||
        snprintf(key, sizeof key, "%.*s%s", stem_length(join), join->item->key, suffix) >= (int)sizeof key)
        return NULL;
    return qg_source_find(join->source, key);
}

static void set_aside(qg_item *item)
{
    if (item && qg_is_floating(item->encoding)) {
        item->is_auxiliary = true;
        item->entry.skipped = "part of the quantization";
    }
}

static qg_status take_companion(joining *join, const char *suffix, const qg_item **taken)
{
    qg_item *item = companion(join, suffix);
    set_aside(item);
    *taken = item;
    return item && item->fault
               ? QG_FAIL(join->context, QG_BAD_DATA, "it needs '%s', but %s", item->key, item->fault)
               : QG_OK;
}

static qg_status refuse_companion(const joining *join, const qg_item *item)
{
    return QG_FAIL(join->context, QG_BAD_DATA, "'%s', %s of shape %s, does not fit %s of shape %s", item->key,
                   item->entry.stored, qg_describe_shape(&item->entry.shape).text, join->weight.element->name,
                   qg_describe_shape(&join->shape).text);
}

/* compressed-tensors fills int32 words with integers, and stores the true shape beside them. */
static qg_status unpack_words(joining *join)
{
    const qg_item *sizes;
    QG_TRY(take_companion(join, "weight_shape", &sizes));
    size_t rank = join->shape.rank;
    if (!sizes || !(is(sizes, QG_STORED_INT64) || is(sizes, QG_STORED_INT32)) ||
        qg_count(&sizes->entry.shape) != rank)
        return QG_FAIL(join->context, QG_BAD_DATA, "it is packed in int32, and has no valid weight_shape");
    size_t columns = 0, size = sizes->bytes / rank, words = qg_columns(&join->shape), fitting = 0;
    QG_TRY(qg_read_range(join->context, sizes->path, sizes->position + sizes->bytes - size, size, &columns));
    for (qg_stored stored = QG_STORED_EXCESS2; stored <= QG_STORED_EXCESS8; stored++) {
        if (columns <= 16 * words && qg_words_for(columns, qg_encoding_of(stored)) == words) {
            join->weight.element = qg_encoding_of(stored);
            fitting++;
        }
    }
    join->shape.sizes[rank - 1] = columns;
    return fitting == 1
               ? QG_OK
               : QG_FAIL(join->context, QG_BAD_DATA,
                         "%zu columns in %zu words do not tell the width of its integers", columns, words);
}

/* Bytes hold two e2m1 of a row; or four e2m3 in three; or, from ModelOpt's AWQ, one int4 of each of two rows.
 */
static qg_status unpack_bytes(joining *join)
{
    qg_scaled_weight *weight = &join->weight;
    const qg_shape *scales = &weight->scale->entry.shape;
    size_t *columns = &join->shape.sizes[join->shape.rank - 1];
    bool is_mx = weight->scale_encoding->kind == QG_CODES_E8M0;
    if (weight->scale_encoding->kind == QG_CODES_NATIVE && qg_rows(scales) == 2 * qg_rows(&join->shape)) {
        weight->element = qg_encoding_of(QG_STORED_INT4);
        weight->rows_share_bytes = true;
        weight->global = NULL; /* W4A8 has one, for the conversion to FP8 inside its kernel. */
        join->shape.sizes[join->shape.rank - 2] *= 2;
    } else if (is_mx && *columns == 24 * qg_columns(scales) && join->names->global_divides) {
        weight->element = qg_encoding_of(QG_STORED_E2M3);
        *columns = *columns / 3 * 4;
    } else {
        weight->element = qg_encoding_of(QG_STORED_E2M1);
        *columns *= 2;
    }
    return QG_OK;
}

static bool is_deepseeks(const joining *join)
{
    return join->names->producer && strcmp(join->names->producer, "DeepSeek") == 0;
}

/* DeepSeek-V4 stores FP4 as int8, with a scale for each 32 values of a row. Its convert.py accepts any type
 * of scale, so only their number tells this from real int8. */
static bool is_fp4_in_int8(const joining *join)
{
    const qg_shape *scales = &join->weight.scale->entry.shape;
    return is_deepseeks(join) && is(join->item, QG_STORED_INT8) && qg_rows(scales) == qg_rows(&join->shape) &&
           join->weight.row_bytes == 16 * qg_columns(scales);
}

static qg_status find_element(joining *join)
{
    const qg_item *item = join->item;
    qg_scaled_weight *weight = &join->weight;
    weight->row_bytes = item->bytes / qg_rows(&join->shape);
    weight->element = item->encoding;
    weight->scale_encoding = weight->scale->encoding;
    if (is(weight->scale, QG_STORED_UINT8))
        weight->scale_encoding = qg_encoding_of(weight->global ? QG_STORED_E4M3 : QG_STORED_E8M0);
    if (!qg_is_floating(weight->scale_encoding))
        return refuse_companion(join, weight->scale);
    /* Others use so plain a name too, for integers with zero points and packings of their own. */
    if (strcmp(join->names->scale, ".scale") == 0 && !qg_is_floating(item->encoding) && !is_fp4_in_int8(join))
        return QG_FAIL(join->context, QG_BAD_DATA,
                       "%s with '%s' is in no known layout: save the weight dequantized", item->entry.stored,
                       weight->scale->key);
    if (is(item, QG_STORED_INT32))
        return unpack_words(join);
    if (is(item, QG_STORED_UINT8) || is_fp4_in_int8(join))
        return unpack_bytes(join);
    if (qg_columns(&join->shape) * (size_t)item->encoding->element.bits % 8)
        return QG_FAIL(join->context, QG_BAD_DATA, "its rows do not start on a byte");
    return QG_OK;
}

static bool starts_alike(const qg_shape *a, const qg_shape *b, size_t axes)
{
    return a->rank >= axes && memcmp(a->sizes, b->sizes, axes * sizeof a->sizes[0]) == 0;
}

/* Sees the weight as a stack of matrices, and its scales as a grid over each. */
static qg_status find_grid(joining *join)
{
    qg_scaled_weight *weight = &join->weight;
    const qg_shape *shape = &join->shape, *scales = &weight->scale->entry.shape;
    size_t rank = shape->rank, count = qg_count(scales);
    weight->matrix = (qg_extent){shape->sizes[rank - 2], shape->sizes[rank - 1]};
    weight->planes = qg_rows(shape) / weight->matrix.rows;
    bool needs_blocks = qg_is_floating(weight->element) && weight->element->element.bits < 8;
    if (!needs_blocks && (count == 1 || (count == shape->sizes[0] && starts_alike(scales, shape, 1)))) {
        /* One scale for all, or one for each row, expert or output channel. */
        weight->planes = 1;
        weight->matrix.rows = qg_rows(shape);
        weight->grid = (qg_extent){count, 1};
        weight->block = (qg_extent){weight->matrix.rows / count, weight->matrix.columns};
        return QG_OK;
    }
    if (scales->rank == rank && starts_alike(scales, shape, rank - 2)) {
        weight->grid = (qg_extent){scales->sizes[rank - 2], scales->sizes[rank - 1]};
    } else if (scales->rank == rank - 1 && starts_alike(scales, shape, rank - 1)) {
        weight->grid = (qg_extent){weight->matrix.rows, 1};
    } else if (rank == 2 && scales->rank == 4 && scales->sizes[1] == 1 && scales->sizes[3] == 1) {
        weight->grid = (qg_extent){scales->sizes[0], scales->sizes[2]}; /* ModelOpt's FP8 blocks */
    } else {
        return refuse_companion(join, weight->scale);
    }
    return qg_find_block(join->context, join->source, &join->stated, weight);
}

static bool zero_point_fits(const qg_scaled_weight *weight)
{
    const qg_item *zero = weight->zero_point;
    size_t count = qg_count(&zero->entry.shape);
    if (!is(zero, QG_STORED_INT32))
        return zero->encoding->kind != QG_CODES_OTHER && count == qg_count(&weight->scale->entry.shape);
    size_t words = qg_words_for(weight->grid.rows, weight->element);
    return weight->element->kind == QG_CODES_EXCESS && count == weight->planes * words * weight->grid.columns;
}

static qg_status check_companions(const joining *join)
{
    const qg_scaled_weight *weight = &join->weight;
    const qg_item *global = weight->global, *groups = weight->column_groups;
    if (global && (global->encoding->kind != QG_CODES_NATIVE ||
                   (qg_count(&global->entry.shape) != 1 && qg_count(&global->entry.shape) != weight->planes)))
        return refuse_companion(join, global);
    if (!global && !weight->global_divides && join->names->global &&
        weight->element == qg_encoding_of(QG_STORED_E2M1) && is(weight->scale, QG_STORED_E4M3))
        return QG_FAIL(join->context, QG_BAD_DATA, "it is NVFP4, and its %s is missing", join->names->global);
    if (weight->zero_point && !zero_point_fits(weight))
        return refuse_companion(join, weight->zero_point);
    if (groups && (!is(groups, QG_STORED_INT32) || qg_count(&groups->entry.shape) != weight->matrix.columns))
        return refuse_companion(join, groups);
    return QG_OK;
}

static const char *describe(const joining *join)
{
    const qg_scaled_weight *weight = &join->weight;
    const char *producer = join->names->producer;
    if (!producer)
        producer = is(join->item, QG_STORED_UINT8) ? "ModelOpt" : "scaled";
    if (weight->element == qg_encoding_of(QG_STORED_E2M1) && weight->scale_encoding->kind != QG_CODES_NATIVE)
        return qg_source_text(join->source, "%sfp4 (%s)",
                              weight->scale_encoding->kind == QG_CODES_E8M0 ? "mx" : "nv", producer);
    return qg_source_text(join->source, "%s (%s)", weight->element->name, producer);
}

static qg_status join_weight(joining *join)
{
    qg_item *item = join->item;
    qg_scaled_weight *weight = &join->weight;
    *weight = (qg_scaled_weight){.global_divides = join->names->global_divides, .element = item->encoding};
    join->shape = item->entry.shape;
    if (strcmp(join->names->weight, "weight_packed") == 0)
        item->entry.name = qg_source_text(join->source, "%.*sweight", stem_length(join), item->key);
    QG_TRY(take_companion(join, join->names->scale, &weight->scale));
    QG_TRY(take_companion(join, join->names->global, &weight->global));
    QG_TRY(take_companion(join, "weight_zero_point", &weight->zero_point));
    QG_TRY(take_companion(join, "weight_g_idx", &weight->column_groups));
    if (companion(join, "weight_codebook"))
        return QG_FAIL(join->context, QG_BAD_DATA, "codebooks are not supported");
    if (!weight->scale)
        return QG_FAIL(join->context, QG_BAD_DATA, "its %s is missing", join->names->scale);
    if (join->shape.rank < 2 || !qg_count(&join->shape) || !qg_count(&weight->scale->entry.shape))
        return refuse_companion(join, weight->scale);
    QG_TRY(find_element(join));
    QG_TRY(find_grid(join));
    QG_TRY(check_companions(join));
    qg_scaled_weight *kept = qg_source_keep(join->source, sizeof *kept);
    if (kept)
        *kept = *weight;
    item->scaled = kept;
    item->entry = (qg_source_entry){item->entry.name, join->shape, QG_F32, describe(join), NULL};
    return QG_OK;
}

static bool holds_codes(const qg_item *item)
{
    qg_code_kind kind = item->encoding->kind;
    return kind == QG_CODES_FLOAT || kind == QG_CODES_FNUZ || kind == QG_CODES_SIGNED ||
           is(item, QG_STORED_UINT8) || is(item, QG_STORED_INT32);
}

/* A global scale is enough to know a weight by, so that a lost block scale is noticed. */
static bool find_naming(joining *join)
{
    const char *key = join->item->key;
    for (join->names = namings; join->names < namings + QG_LENGTH(namings); join->names++) {
        if (strlen(key) >= strlen(join->names->weight) &&
            strcmp(key + stem_length(join), join->names->weight) == 0 &&
            (companion(join, join->names->scale) || companion(join, join->names->global)))
            return true;
    }
    return false;
}

/* In a quantized checkpoint, bare codes would pass for a weight that is hundreds of times too large. */
static void review_leftover(qg_source *source, qg_item *item)
{
    for (size_t i = 0; i < QG_LENGTH(auxiliary_patterns); i++)
        if (fnmatch(auxiliary_patterns[i], item->key, 0) == 0)
            set_aside(item);
    if (holds_codes(item) && qg_is_floating(item->encoding) && !item->scaled && !item->fault &&
        fnmatch("*.weight", item->key, 0) == 0)
        item->fault = qg_source_text(source,
                                     "'%s' of '%s' has no scale, unlike the other quantized weights: if that "
                                     "is in another shard, put the model's index beside them",
                                     item->key, item->path);
}

void qg_join_scaled_weights(qg_context *context, qg_source *source)
{
    joining join = {.context = context, .source = source};
    bool is_quantized = false;
    for (size_t i = 0; i < source->item_count; i++) {
        qg_item *item = join.item = &source->items[i];
        if (holds_codes(item) && fnmatch("*.qweight", item->key, 0) == 0) {
            item->entry.skipped = "the packings of GPTQ and AWQ are not supported";
            is_quantized = true;
        }
        if (!holds_codes(item) || !find_naming(&join))
            continue;
        is_quantized = true;
        if (join_weight(&join) != QG_OK)
            item->fault = qg_source_text(source, "cannot dequantize '%s' of '%s': %s", item->key, item->path,
                                         qg_last_error(context));
    }
    for (size_t i = 0; is_quantized && i < source->item_count; i++)
        review_leftover(source, &source->items[i]);
}
