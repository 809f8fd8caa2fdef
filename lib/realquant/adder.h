/* A tensor core's adder as data. docs/chips.md gives the rules in full. */
#ifndef QG_REALQUANT_ADDER_H
#define QG_REALQUANT_ADDER_H

#include "core/bits.h"

#include <stdbool.h>

typedef enum {
    QG_ADDER_ALIGNED, /* each product is cut at `bits` below the step's largest exponent */
    QG_ADDER_GROUPED, /* FP4: exact sums of 16 products are cut, at `bits` below the largest scale exponent */
    QG_ADDER_INTEGER, /* exact, modulo 2^32 */
    QG_ADDER_EXACT,   /* float64 sums in order of K: no chip's */
} qg_adder_kind;

typedef struct {
    qg_adder_kind kind;
    int32_t block;       /* products in one step */
    int32_t bits;        /* fraction bits kept in alignment */
    int32_t result_bits; /* fraction bits kept in a float32 result, which is cut toward zero */
    int32_t floor;       /* the least exponent that a step aligns to */
    bool fp16_result;    /* the result is instead rounded to fp16, to nearest even */
} qg_adder;

/* The families of tensor-core instruction. */
typedef enum {
    QG_INSTRUCTION_16_BIT,     /* bf16 by bf16, or fp16 by fp16 */
    QG_INSTRUCTION_FP8,        /* e4m3 and e5m2, mixed freely */
    QG_INSTRUCTION_FP8_FAMILY, /* FP8, FP6 and FP4 mixed freely, with or without an e8m0 scale for each 32 */
    QG_INSTRUCTION_BLOCK_FP4,  /* e2m1 with a ue4m3 scale for each 16, or an e8m0 scale for each 32 */
    QG_INSTRUCTION_INT8,
    QG_INSTRUCTION_FP16_RESULT, /* fp16 by fp16 into an fp16 accumulator */
    QG_INSTRUCTION_FP8_TO_FP16, /* FP8 into an fp16 accumulator */
    QG_INSTRUCTION_COUNT,
} qg_instruction;

#endif
