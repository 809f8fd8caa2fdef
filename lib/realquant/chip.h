/* Chips as rows of data. */
#ifndef QG_REALQUANT_CHIP_H
#define QG_REALQUANT_CHIP_H

#include "quantgap/realquant.h"
#include "realquant/adder.h"

struct qg_chip_row {
    const char *name, *description;
    int compute_capability; /* of the GPUs that are this chip */
    size_t fp8_promotion;   /* products between cuBLASLt's additions into float32, or 0 if it makes none */
    struct {
        const qg_adder *adder; /* NULL if the chip lacks the instruction */
        qg_evidence evidence;
    } instructions[QG_INSTRUCTION_COUNT];
};

/* The adder behind one of a parsed chip's instructions, with the chip's keys applied; false if it lacks that
 * instruction. The chip `exact` has them all. */
QG_INTERNAL bool qg_chip_adder(const qg_chip *chip, qg_instruction instruction, qg_adder *adder,
                               qg_evidence *evidence);

#endif
