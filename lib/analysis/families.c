#include "analysis/families.h"

#include "core/context.h"

#include <stdio.h>
#include <stdlib.h>

/* Every named format is tried as it is, and with each of these that suits its scales. */
static const struct {
    qg_scale_type scale_type;
    const char *keys;
} usual_keys[] = {
    {QG_SCALE_F32, ":scale=none"},    {QG_SCALE_F32, ":block=row"},      {QG_SCALE_F32, ":block=1x128"},
    {QG_SCALE_F32, ":block=128x128"}, {QG_SCALE_F32, ":block=1x32"},     {QG_SCALE_UE4M3, ":global=1"},
    {QG_SCALE_UE4M3, ":block=16x16"}, {QG_SCALE_UE4M3, ":scale=4over6"}, {QG_SCALE_UE4M3, ":round=away"},
    {QG_SCALE_UE4M3, ":round=zero"},  {QG_SCALE_E8M0, ":scale=rceil"},   {QG_SCALE_E8M0, ":scale=even"},
    {QG_SCALE_E8M0, ":scale=ceil"},   {QG_SCALE_E8M0, ":round=away"},
};

static const char *const other_formats[] = {
    "e4m3:scale=none:overflow=ieee", "e5m2:scale=none:overflow=ieee",
    "e4m3:scale=rceil:block=1x128",  "e4m3:scale=rceil:block=128x128",
    "e5m2:scale=floor:block=1x32",   "e5m2:scale=rceil:block=1x32",
    "e3m2:scale=floor:block=1x32",   "int8:round=away",
    "int8:block=row:round=away",     "int8:block=1x32:round=away",
    "mxfp4:scale=rceil:block=1x128",
};

/* These come first: an input that one of them holds exactly is held by many scaled formats too. */
static const char *const plain_casts[][QG_MAX_OPERANDS] = {
    {NULL, "bf16"},
    {NULL, "fp16"},
    {NULL, "e4m3:scale=none"},
    {NULL, "e5m2:scale=none"},
    {"e5m2:scale=none", "e4m3:scale=none"},
    {"e4m3:scale=none", "e5m2:scale=none"},
};

/* Besides one format for both, and bf16 activations with any weights. */
static const char *const mixed_pairs[][QG_MAX_OPERANDS] = {

    {"e5m2", "e4m3"},
    {"e4m3", "e5m2"},
    {"e4m3:block=row", "e4m3"},
    {"e4m3", "e4m3:block=row"},
    {"int8:block=row", "int8"},
    {"int8", "int8:block=row"},
    {"e4m3:block=1x128", "e4m3:block=128x128"},
    {"e4m3:scale=rceil:block=1x128", "e4m3:scale=rceil:block=128x128"},
    {"nvfp4", "nvfp4:block=16x16"},
    {"mxfp8", "mxfp4"},
    {"mxfp8:scale=rceil", "mxfp4:scale=rceil"},
    {"fp16", "int4:block=1x128"},
    {"fp16", "int8:block=row"},
};

qg_status qg_add_family(qg_context *context, const qg_format *first, const qg_format *second,
                        qg_families *families)
{
    for (const qg_family *known = families->items; known < families->items + families->count; known++)
        if (strcmp(known->formats[0].spec, first->spec) == 0 &&
            strcmp(known->formats[1].spec, second->spec) == 0)
            return QG_OK;
    qg_family *grown = reallocarray(families->items, families->count + 1, sizeof *grown);
    if (!grown)
        return QG_FAIL(context, QG_OUT_OF_MEMORY, "not enough memory for the formats");
    grown[families->count++] = (qg_family){{*first, *second}};
    families->items = grown;
    return QG_OK;
}

/* With no `first`, both take `second`. */
static qg_status add_specs(qg_context *context, const char *first, const char *second, qg_families *families)
{
    qg_family family;
    QG_TRY(qg_format_parse(context, first ? first : second, &family.formats[0]));
    QG_TRY(qg_format_parse(context, second, &family.formats[1]));
    return qg_add_family(context, &family.formats[0], &family.formats[1], families);
}

static qg_status add_each_format(qg_context *context, const char *first, qg_families *families)
{
    for (size_t i = 0; qg_format_name(i); i++) {
        qg_format named;
        QG_TRY(qg_format_parse(context, qg_format_name(i), &named));
        QG_TRY(add_specs(context, first, named.spec, families));
        for (size_t j = 0; j < QG_LENGTH(usual_keys); j++) {
            char spec[QG_MAX_SPEC];
            snprintf(spec, sizeof spec, "%s%s", qg_format_name(i), usual_keys[j].keys);
            if (usual_keys[j].scale_type == named.scale_type)
                QG_TRY(add_specs(context, first, spec, families));
        }
    }
    for (size_t i = 0; i < QG_LENGTH(other_formats); i++)
        QG_TRY(add_specs(context, first, other_formats[i], families));
    return QG_OK;
}

qg_status qg_add_usual_families(qg_context *context, size_t operands, qg_families *families)
{
    for (size_t i = 0; i < QG_LENGTH(plain_casts); i++)
        if (operands > 1 || !plain_casts[i][0])
            QG_TRY(add_specs(context, plain_casts[i][0], plain_casts[i][1], families));
    QG_TRY(add_each_format(context, NULL, families));
    if (operands == 1)
        return QG_OK;
    for (size_t i = 0; i < QG_LENGTH(mixed_pairs); i++)
        QG_TRY(add_specs(context, mixed_pairs[i][0], mixed_pairs[i][1], families));
    return add_each_format(context, "bf16", families);
}

size_t qg_variant_count(void)
{
    size_t count = 0;
    while (qg_format_variant(count))
        count++;
    return count + 1;
}

static bool follow_library(qg_context *context, const char *library, qg_format *format)
{
    char spec[2 * QG_MAX_SPEC];
    snprintf(spec, sizeof spec, "%s:like=%s", format->spec, library);
    uint64_t seed = format->seed, stream = format->stream;
    bool exists = qg_format_parse(context, spec, format) == QG_OK;
    format->seed = seed;
    format->stream = stream;
    return exists;
}

bool qg_family_variant(qg_context *context, const qg_family *family, size_t variant, qg_family *result)
{
    *result = *family;
    if (variant == 0)
        return true;
    const char *library = qg_format_variant(variant - 1)->name;
    for (size_t earlier = 0; earlier < variant - 1; earlier++)
        if (strcmp(qg_format_variant(earlier)->name, library) == 0)
            return false;
    bool any = false;
    for (size_t i = 0; i < QG_MAX_OPERANDS; i++) {
        if (result->formats[i].scale_type == QG_SCALE_NONE)
            continue;
        if (!follow_library(context, library, &result->formats[i]))
            return false;
        any = true;
    }
    return any;
}
