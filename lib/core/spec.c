#include "core/spec.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

qg_status qg_spec_split(qg_context *context, const char *kind, const char *text, qg_spec *spec)
{
    size_t length = strlen(text);
    if (length >= sizeof spec->storage)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "%s '%.24s...' is longer than %zu characters", kind, text,
                       sizeof spec->storage - 1);
    char *rest = memcpy(spec->storage, text, length + 1);
    spec->name = strsep(&rest, ":");
    for (spec->count = 0; rest; spec->count++) {
        char *value = strsep(&rest, ":");
        const char *key = strsep(&value, "=");
        if (!value || !*key || !*value)
            return QG_FAIL(context, QG_BAD_ARGUMENT, "%s '%s': expected KEY=VALUE after each ':'", kind,
                           text);
        if (spec->count == QG_SPEC_KEYS)
            return QG_FAIL(context, QG_BAD_ARGUMENT, "%s '%s' has more than %d keys", kind, text,
                           QG_SPEC_KEYS);
        for (size_t i = 0; i < spec->count; i++)
            if (strcmp(spec->pairs[i].key, key) == 0)
                return QG_FAIL(context, QG_BAD_ARGUMENT, "%s '%s' gives '%s' twice", kind, text, key);
        spec->pairs[spec->count].key = key;
        spec->pairs[spec->count].value = value;
    }
    return QG_OK;
}

qg_status qg_spec_integer(qg_context *context, const char *key, const char *value, size_t low, size_t high,
                          size_t *result)
{
    char *end;
    errno = 0;
    unsigned long long number = strtoull(value, &end, 10);
    if (!isdigit((unsigned char)*value) || *end || errno || number < low || number > high)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "%s must be a whole number from %zu to %zu, not '%s'", key,
                       low, high, value);
    *result = (size_t)number;
    return QG_OK;
}

qg_status qg_spec_number(qg_context *context, const char *key, const char *value, double *result)
{
    char *end;
    *result = strtod(value, &end);
    if (end == value || isspace((unsigned char)*value) || *end || !isfinite(*result))
        return QG_FAIL(context, QG_BAD_ARGUMENT, "%s must be a finite number, not '%s'", key, value);
    return QG_OK;
}

qg_status qg_spec_choice(qg_context *context, const char *key, const char *value, const char *const *names,
                         size_t count, size_t *index)
{
    char known[512] = "";
    for (size_t i = 0; i < count; i++) {
        if (!names[i])
            continue;
        if (strcmp(value, names[i]) == 0) {
            *index = i;
            return QG_OK;
        }
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "", names[i]);
    }
    return QG_FAIL(context, QG_BAD_ARGUMENT, "unknown %s '%s': choose from %s", key, value, known);
}
