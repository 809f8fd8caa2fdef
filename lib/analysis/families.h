/* The formats that an explanation tries, before libraries' variants of them. */
#ifndef QG_ANALYSIS_FAMILIES_H
#define QG_ANALYSIS_FAMILIES_H

#include "quantgap/quant.h"

enum { QG_MAX_OPERANDS = 2 };

/* One format for each operand. */
typedef struct {
    qg_format formats[QG_MAX_OPERANDS];
} qg_family;

typedef struct {
    qg_family *items; /* for free() */
    size_t count;
} qg_families;

/* Appends a family, unless one with the same specs is there. */
qg_status qg_add_family(qg_context *context, const qg_format *first, const qg_format *second,
                        qg_families *families);

/* Appends the usual ones for one operand or two, the plainest first. */
qg_status qg_add_usual_families(qg_context *context, size_t operands, qg_families *families);

/* Variant 0 is the family itself. The others follow a library in each scaled format; false if it has no such.
 */
size_t qg_variant_count(void);
bool qg_family_variant(qg_context *context, const qg_family *family, size_t variant, qg_family *result);

#endif
