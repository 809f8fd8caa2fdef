/* Reading a SPEC into a format. */
#include "core/spec.h"
#include "quant/variants.h"

#include <float.h>
#include <stdio.h>

/* A row with no element is one itself, with that element's usual scaling. */
static const struct named_format {
    const char *name, *description, *element, *block;
    qg_scale_type scale_type;
    int32_t integer_exponent;
} formats[] = {
    {.name = "f32", .description = "float32, no scale"},
    {.name = "bf16", .description = "bfloat16, no scale"},
    {.name = "fp16", .description = "IEEE half precision, no scale"},
    {.name = "e4m3", .description = "FP8 up to 448, a float32 scale for the tensor"},
    {.name = "e5m2", .description = "FP8 up to 57344, a float32 scale for the tensor"},
    {.name = "e3m2", .description = "FP6 up to 28, a float32 scale for the tensor"},
    {.name = "e2m3", .description = "FP6 up to 7.5, a float32 scale for the tensor"},
    {.name = "e2m1", .description = "FP4 up to 6, a float32 scale for the tensor; any other eXmY works too"},
    {.name = "int8", .description = "-127 to 127, a float32 scale for the tensor"},
    {.name = "int4", .description = "-7 to 7, a float32 scale for the tensor; int2 to int7 work too"},
    {"nvfp4", "e2m1, an unsigned e4m3 scale for each 16, a float32 global scale", "e2m1", "1x16",
     QG_SCALE_UE4M3, 0},
    {"mxfp8", "e4m3, an e8m0 scale for each 32", "e4m3", "1x32", QG_SCALE_E8M0, 0},
    {"mxfp6", "e2m3, an e8m0 scale for each 32", "e2m3", "1x32", QG_SCALE_E8M0, 0},
    {"mxfp4", "e2m1, an e8m0 scale for each 32", "e2m1", "1x32", QG_SCALE_E8M0, 0},
    {"mxint8", "int8 in steps of 1/64, an e8m0 scale for each 32", "int8", "1x32", QG_SCALE_E8M0, -6},
};

enum { BLOCK, SCALE, GLOBAL, DECODE, ROUND, OVERFLOW, ROTATE, LIKE, SPECIALS, KEY_COUNT };

static const char *const key_names[KEY_COUNT] = {"block",    "scale",  "global", "decode",  "round",
                                                 "overflow", "rotate", "like",   "specials"};

static const char *const key_descriptions[KEY_COUNT] = {
    [BLOCK] = "tensor, row or ROWSxCOLUMNS: the extent of one scale; the last block may be short",
    [SCALE] = "none (a plain cast); floor, rceil, ceil or even (powers of two); 4over6",
    [GLOBAL] = "auto (2688 / amax for nvfp4), or the tensor's encode scale as a number",
    [DECODE] = "the tensor's decode scale as a number, in place of global",
    [ROUND] = "even (default), away or ties-zero (nearest, by tie rule); zero (truncate); stochastic",
    [OVERFLOW] = "saturate (default), or ieee (NaN or Inf, as ml_dtypes)",
    [ROTATE] = "the size of a random Hadamard rotation along the last axis, a power of two",
    [LIKE] = "a library whose exact arithmetic to follow",
    [SPECIALS] = "none, nan or ieee: which codes of an eXmY are not numbers",
};

static const char *const rule_names[] = {
    [QG_RULE_NEAREST] = "none", [QG_RULE_FLOOR] = "floor", [QG_RULE_RCEIL] = "rceil",
    [QG_RULE_CEIL] = "ceil",    [QG_RULE_EVEN] = "even",   [QG_RULE_FOUR_OVER_SIX] = "4over6"};

enum { LARGEST_BLOCK = INT32_MAX, LARGEST_ROTATION = 1 << 16 };

const char *qg_format_name(size_t index)
{
    return index < QG_LENGTH(formats) ? formats[index].name : NULL;
}

const char *qg_format_description(size_t index)
{
    return index < QG_LENGTH(formats) ? formats[index].description : NULL;
}

const char *qg_format_key_name(size_t index)
{
    return index < KEY_COUNT ? key_names[index] : NULL;
}

const char *qg_format_key_description(size_t index)
{
    return index < KEY_COUNT ? key_descriptions[index] : NULL;
}

/* What a spec asks for. A key that it leaves out is NULL. */
typedef struct {
    struct named_format named;
    const char *values[KEY_COUNT];
} request;

/* Leaves `index` alone if the key is absent. */
static qg_status read_choice(qg_context *context, const request *asked, int key, const char *const *names,
                             size_t count, size_t *index)
{
    const char *value = asked->values[key];
    return value ? qg_spec_choice(context, key_names[key], value, names, count, index) : QG_OK;
}

static qg_status adjust_element(qg_context *context, const request *asked, qg_element *element)
{
    static const char *const names[] = {"none", "nan", "ieee"};
    element->min_exponent += asked->named.integer_exponent;
    element->max /= (float)(1 << -asked->named.integer_exponent);
    if (!asked->values[SPECIALS])
        return QG_OK;
    if (asked->named.name[0] != 'e' || asked->values[LIKE])
        return QG_FAIL(context, QG_BAD_ARGUMENT, "specials is for an eXmY without like");
    size_t specials = 0;
    QG_TRY(read_choice(context, asked, SPECIALS, names, QG_LENGTH(names), &specials));
    return qg_make_float_element(context, element->exponent_bits, element->mantissa_bits,
                                 (qg_specials)specials, element);
}

static qg_status read_scale_type(qg_context *context, const request *asked, qg_format *format)
{
    const char *name = asked->named.name;
    qg_scale_type named_type = asked->named.scale_type;
    bool spans_float32 = format->element.exponent_bits == 8;
    bool wants_scale = asked->values[BLOCK] || asked->values[GLOBAL] || asked->values[DECODE];
    if (!asked->values[SCALE]) {
        bool plain = (spans_float32 || strcmp(name, "fp16") == 0) && !wants_scale;
        format->scale_type = named_type ? named_type : plain ? QG_SCALE_NONE : QG_SCALE_F32;
        format->scale_rule = named_type == QG_SCALE_E8M0 ? QG_RULE_FLOOR : QG_RULE_NEAREST;
    } else {
        size_t rule = 0;
        QG_TRY(read_choice(context, asked, SCALE, rule_names, QG_LENGTH(rule_names), &rule));
        format->scale_rule = (qg_scale_rule)rule;
        format->scale_type = rule == QG_RULE_NEAREST         ? QG_SCALE_NONE
                             : rule == QG_RULE_FOUR_OVER_SIX ? QG_SCALE_UE4M3
                                                             : QG_SCALE_E8M0;
    }
    if (format->scale_type == QG_SCALE_UE4M3 && named_type != QG_SCALE_UE4M3)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "scale=4over6 is for nvfp4");
    if (named_type && named_type != format->scale_type)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "%s has scales of its own: use %s:scale=%s", name,
                       asked->named.element, asked->values[SCALE]);
    if (format->scale_type == QG_SCALE_NONE && wants_scale)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "scale=none takes no block, global or decode");
    if (format->scale_type != QG_SCALE_NONE && spans_float32)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "%s has the range of float32, so it takes no scale", name);
    return QG_OK;
}

static qg_status read_variant(qg_context *context, const request *asked, qg_format *format)
{
    const char *like = asked->values[LIKE];
    QG_TRY(qg_find_variant(context, like, asked->named.element, format->scale_type, &format->variant));
    const struct qg_variant_row *row = format->variant;
    if (like && !asked->values[SCALE])
        format->scale_rule = row->rule;
    if (like && !((QG_RULE_BIT(row->rule) | row->other_rules) & QG_RULE_BIT(format->scale_rule)))
        return QG_FAIL(context, QG_BAD_ARGUMENT, "%s has no scale=%s for this format", like,
                       asked->values[SCALE]);
    return QG_OK;
}

static qg_status read_block(qg_context *context, const request *asked, qg_format *format)
{
    const char *block = asked->values[BLOCK] ? asked->values[BLOCK]
                        : asked->named.block ? asked->named.block
                                             : format->variant->block;
    if (!block || strcmp(block, "tensor") == 0)
        return QG_OK;
    format->block_rows = 1;
    if (strcmp(block, "row") == 0)
        return QG_OK;
    char rows[QG_MAX_SPEC];
    snprintf(rows, sizeof rows, "%s", block);
    char *cross = strchr(rows, 'x');
    if (!cross)
        return QG_FAIL(context, QG_BAD_ARGUMENT,
                       "block must be tensor, row or ROWSxCOLUMNS, such as 1x128, not '%s'", block);
    *cross = '\0';
    QG_TRY(qg_spec_integer(context, "a block's rows", rows, 1, LARGEST_BLOCK, &format->block_rows));
    return qg_spec_integer(context, "a block's columns", cross + 1, 1, LARGEST_BLOCK, &format->block_columns);
}

static qg_status read_global(qg_context *context, const request *asked, qg_format *format)
{
    if (asked->values[GLOBAL] && asked->values[DECODE])
        return QG_FAIL(context, QG_BAD_ARGUMENT, "give global or decode, not both");
    int key = asked->values[DECODE] ? DECODE : GLOBAL;
    if (!asked->values[key])
        return QG_OK;
    if (format->scale_type != QG_SCALE_UE4M3 && (format->scale_type != QG_SCALE_F32 || format->block_rows))
        return QG_FAIL(context, QG_BAD_ARGUMENT,
                       "%s is for nvfp4, or for one float32 scale for the whole tensor", key_names[key]);
    if (key == GLOBAL && strcmp(asked->values[key], "auto") == 0)
        return format->variant->no_global
                   ? QG_FAIL(context, QG_BAD_ARGUMENT, "%s has no global=auto", asked->values[LIKE])
                   : QG_OK;
    double number;
    QG_TRY(qg_spec_number(context, key_names[key], asked->values[key], &number));
    if (number < FLT_MIN || number > 1 / FLT_MIN)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "%s must be from 2^-126 to 2^126, not '%s'", key_names[key],
                       asked->values[key]);
    *(key == GLOBAL ? &format->given_encode : &format->given_decode) = (float)number;
    return QG_OK;
}

static qg_status read_rounding(qg_context *context, const request *asked, qg_format *format)
{
    static const char *const roundings[] = {"even", "away", "ties-zero", "zero", "stochastic"};
    static const char *const overflows[] = {"saturate", "ieee"};
    size_t rounding = format->variant->rounding, overflow = QG_OVERFLOW_SATURATE;
    QG_TRY(read_choice(context, asked, ROUND, roundings, QG_LENGTH(roundings), &rounding));
    QG_TRY(read_choice(context, asked, OVERFLOW, overflows, QG_LENGTH(overflows), &overflow));
    format->rounding = (qg_rounding)rounding;
    format->overflow = (qg_overflow)overflow;
    if (format->element.bits == 32 && rounding != QG_ROUND_EVEN)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "f32 has only round=even");
    if (!format->element.exponent_bits && overflow == QG_OVERFLOW_IEEE)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "integers always saturate, so they have no overflow=ieee");
    return QG_OK;
}

static qg_status read_rotation(qg_context *context, const request *asked, qg_format *format)
{
    if (asked->values[ROTATE])
        QG_TRY(qg_spec_integer(context, "rotate", asked->values[ROTATE], 2, LARGEST_ROTATION,
                               &format->rotation));
    if (format->rotation & (format->rotation - 1))
        return QG_FAIL(context, QG_BAD_ARGUMENT, "rotate must be a power of two, not %zu", format->rotation);
    return QG_OK;
}

static qg_status read_keys(qg_context *context, const qg_spec *spec, request *asked, qg_format *format)
{
    for (size_t i = 0; i < spec->count; i++) {
        size_t key;
        QG_TRY(qg_spec_choice(context, "key", spec->pairs[i].key, key_names, KEY_COUNT, &key));
        asked->values[key] = spec->pairs[i].value;
    }
    QG_TRY(adjust_element(context, asked, &format->element));
    QG_TRY(read_scale_type(context, asked, format));
    QG_TRY(read_variant(context, asked, format));
    QG_TRY(read_block(context, asked, format));
    if (format->scale_rule == QG_RULE_FOUR_OVER_SIX && format->block_columns != 16)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "scale=4over6 needs blocks of 16 columns");
    QG_TRY(read_global(context, asked, format));
    QG_TRY(read_rounding(context, asked, format));
    return read_rotation(context, asked, format);
}

qg_status qg_format_parse(qg_context *context, const char *spec, qg_format *format)
{
    qg_spec split;
    QG_TRY(qg_spec_split(context, "format", spec, &split));
    request asked = {.named = {.name = split.name, .element = split.name}};
    for (size_t i = 0; i < QG_LENGTH(formats); i++)
        if (formats[i].element && strcmp(split.name, formats[i].name) == 0)
            asked.named = formats[i];
    qg_format parsed = {0};
    QG_TRY(qg_element_parse(context, asked.named.element, &parsed.element));
    if (read_keys(context, &split, &asked, &parsed) != QG_OK)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "format '%s': %s", spec, qg_last_error(context));
    snprintf(parsed.spec, sizeof parsed.spec, "%s", spec);
    *format = parsed;
    return QG_OK;
}
