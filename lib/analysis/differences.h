/* Which values of two host tensors of one shape differ, and where they lie. Equal values are identical, and
 * so are two NaNs. */
#ifndef QG_ANALYSIS_DIFFERENCES_H
#define QG_ANALYSIS_DIFFERENCES_H

#include "core/context.h"

typedef struct {
    size_t different, first; /* `first` is a flat index */
    size_t nonzero;          /* pairs that are not both zero */
} qg_differences;

qg_differences qg_count_differences(const qg_tensor *a, const qg_tensor *b);

/* Says in one line along which axes the differences gather, weighing them by their squares if `by_size`.
 * `axis_names` is NULL, or a plural for each axis. */
qg_status qg_locate_differences(qg_context *context, const qg_tensor *a, const qg_tensor *b, bool by_size,
                                const char *const *axis_names, char *text, size_t size);

/* Appends to a string, cutting what does not fit. */
void qg_append(char *text, size_t size, const char *format, ...) __attribute__((format(printf, 3, 4)));

#endif
