/* The CPU's kernel for the sums of tally.h. */
#ifndef QG_CORE_TALLY_BLOCK_H
#define QG_CORE_TALLY_BLOCK_H

#include "core/isa.h"
#include "core/tally.h"

enum { QG_TALLY_BLOCK = 1024 };

/* QG_TALLY_BLOCK elements of `size` bytes. */
typedef struct {
    const char *data;
    qg_type type;
    size_t size;
} qg_block;

/* All lanes' tallies, field by field, which suits any vector width. */
typedef struct {
    _Alignas(64) int64_t words[QG_TALLY_FIELDS][QG_TALLY_LANES];
} qg_tally_lanes;

QG_INLINE qg_tally qg_get_lanes(const qg_tally_lanes *lanes, size_t first)
{
    qg_tally tally;
    for (size_t field = 0; field < QG_TALLY_FIELDS; field++)
        memcpy((char *)&tally + field * sizeof(qg_doubles), &lanes->words[field][first], sizeof(qg_doubles));
    return tally;
}

QG_INLINE void qg_set_lanes(qg_tally_lanes *lanes, size_t first, qg_tally tally)
{
    for (size_t field = 0; field < QG_TALLY_FIELDS; field++)
        memcpy(&lanes->words[field][first], (char *)&tally + field * sizeof(qg_doubles), sizeof(qg_doubles));
}

/* With a reference this is qg_tally_add_finite(); without, the quicker qg_tally_add() against the baseline.
 */
typedef void qg_tally_block_function(qg_tally_lanes *lanes, qg_block values, qg_block baseline,
                                     const qg_block *reference);
QG_DECLARE_FOR_EACH_ISA(qg_tally_block_function, qg_tally_block);

#endif
