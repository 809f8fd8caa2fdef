/* A vector of lanes at a time goes down the whole block, so that its sums stay in registers. */
#define QG_VECTORS
#include "core/tally_block.h"

/* The passes stride through this block, so each load also fetches its share of the next, in address order. */
QG_INLINE qg_doubles load(qg_block block, size_t index, size_t loads_before)
{
    __builtin_prefetch(block.data + (QG_TALLY_BLOCK + loads_before * QG_DOUBLES) * block.size);
    return qg_widen(block.data + index * block.size, block.type);
}

QG_INLINE void add_block(qg_tally_lanes *lanes, qg_block values, qg_block baseline, qg_block reference,
                         bool careful)
{
    size_t loads = 0;
    for (size_t lane = 0; lane < QG_TALLY_LANES; lane += QG_DOUBLES) {
        qg_tally tally = qg_get_lanes(lanes, lane);
        for (size_t i = lane; i < QG_TALLY_BLOCK; i += QG_TALLY_LANES, loads++) {
            qg_doubles a = load(values, i, loads), b = load(baseline, i, loads);
            tally = careful ? qg_tally_add_finite(tally, a, b, load(reference, i, loads))
                            : qg_tally_add(tally, a, b, 1 / qg_relative_divisor(b));
        }
        qg_set_lanes(lanes, lane, tally);
    }
}

void QG_FOR_THIS_ISA(qg_tally_block)(qg_tally_lanes *lanes, qg_block values, qg_block baseline,
                                     const qg_block *reference)
{
    if (reference)
        add_block(lanes, values, baseline, *reference, true);
    else
        add_block(lanes, values, baseline, baseline, false);
}
