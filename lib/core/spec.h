/* The grammar that formats, chips and recipes share: NAME[:KEY=VALUE]... */
#ifndef QG_CORE_SPEC_H
#define QG_CORE_SPEC_H

#include "core/context.h"

enum { QG_SPEC_BYTES = 160, QG_SPEC_KEYS = 24 };

/* The pointers lead into `storage`, so do not copy one. */
typedef struct {
    const char *name;
    size_t count;
    struct {
        const char *key, *value;
    } pairs[QG_SPEC_KEYS];
    char storage[QG_SPEC_BYTES];
} qg_spec;

/* `kind` is the word for messages, such as "format". Refuses long text, a pair with no value and a repeated
 * key. */
qg_status qg_spec_split(qg_context *context, const char *kind, const char *text, qg_spec *spec);

/* A decimal integer from `low` to `high`, with nothing around it. */
qg_status qg_spec_integer(qg_context *context, const char *key, const char *value, size_t low, size_t high,
                          size_t *result);

/* A finite number, decimal or hexadecimal, with nothing around it. */
qg_status qg_spec_number(qg_context *context, const char *key, const char *value, double *result);

/* The index of `value` among `count` names, of which NULL ones are skipped. The message lists them. */
qg_status qg_spec_choice(qg_context *context, const char *key, const char *value, const char *const *names,
                         size_t count, size_t *index);

#endif
