/* `real`: the product of quantized operands with the bits that a chip gives. */
#ifndef QUANTGAP_REALQUANT_H
#define QUANTGAP_REALQUANT_H

#include "quantgap/core.h"
#include "quantgap/quant.h"

/* A chip, and any changes that its keys make to its adder. A zeroed one means the operands' default chip. */
typedef struct {
    char spec[QG_MAX_SPEC];
    const struct qg_chip_row *row;
    int32_t bits;        /* fraction bits kept when products are aligned, or 0 for the chip's own */
    int32_t result_bits; /* fraction bits kept in the running sum, or 0 */
    int32_t block;       /* products added in one step, or 0 */
    size_t promote;      /* products between additions into float32, or 0 */
    size_t split_k;      /* parts that K is cut into, or 0 for one */
} qg_chip;

/* Reads NAME[:KEY=VALUE]..., such as "h100:bits=16:promote=64". */
QG_API qg_status qg_chip_parse(qg_context *context, const char *spec, qg_chip *chip);

/* The known chips, from index 0; NULL after the last. */
QG_API const char *qg_chip_name(size_t index);
QG_API const char *qg_chip_description(size_t index);

/* FP8 on Hopper and Ada: cuBLASLt's fast accumulation off or on. */
typedef enum { QG_ACCUMULATE_PROMOTED, QG_ACCUMULATE_FAST } qg_accumulation;

typedef struct {
    qg_chip chip;
    qg_accumulation accumulation;
    const qg_tensor
        *initial; /* NULL, or float32 [..., N]: the accumulator's first value, before any late scale */
} qg_real_options;

typedef enum { QG_ENGINE_CPU_MODEL, QG_ENGINE_GPU_MODEL, QG_ENGINE_TENSOR_CORES } qg_engine;

typedef enum {
    QG_EVIDENCE_LIVE,       /* the chip itself computed it */
    QG_EVIDENCE_RECORDINGS, /* a model that matches recordings of the chip */
    QG_EVIDENCE_PUBLISHED,  /* a model that follows a published description */
    QG_EVIDENCE_NONE,       /* no chip works this way: exact sums, or a designed adder */
} qg_evidence;

QG_API const char *qg_engine_name(qg_engine engine);
QG_API const char *qg_evidence_name(qg_evidence evidence);

/* Where a `real` came from. */
typedef struct {
    char chip[QG_MAX_SPEC];
    char arithmetic[256]; /* in words: the instruction, how operands reach it, and where scales apply */
    qg_engine engine;
    qg_evidence evidence;
    double seconds; /* on tensor cores, the kernel's time; otherwise 0 */
} qg_provenance;

/* y[..., N] = x[..., K] @ w[N, K].T. Into float32, which is what the call allocates, this is the chip's
 * result before output rounding; into bf16 or fp16 it is that result rounded to nearest even. The bits depend
 * on neither the device nor the thread count; all NaNs count as the same. `options` and `provenance` may be
 * NULL. */
QG_API qg_status qg_real_product(qg_context *context, const qg_quantized *x, const qg_quantized *w,
                                 const qg_real_options *options, qg_tensor *y, qg_provenance *provenance);

#endif
