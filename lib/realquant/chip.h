/* Looking up what a chip can do. */
#ifndef QG_REALQUANT_CHIP_H
#define QG_REALQUANT_CHIP_H

#include "quantgap/realquant.h"
#include "realquant/adder.h"

/* The adder behind one of a parsed chip's instructions, with the chip's keys applied; false if it lacks that
 * instruction. The chip `exact` has them all. */
QG_INTERNAL bool qg_chip_adder(const qg_chip *chip, qg_instruction instruction, qg_adder *adder,
                               qg_evidence *evidence);

#endif
