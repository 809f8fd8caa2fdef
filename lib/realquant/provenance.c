/* Saying in words where a `real` came from. */
#include "realquant/plan.h"

#include <stdarg.h>
#include <stdio.h>

const char *qg_engine_name(qg_engine engine)
{
    static const char *const names[] = {[QG_ENGINE_CPU_MODEL] = "model on the CPU",
                                        [QG_ENGINE_GPU_MODEL] = "model on CUDA cores",
                                        [QG_ENGINE_TENSOR_CORES] = "tensor cores"};
    return names[engine];
}

const char *qg_evidence_name(qg_evidence evidence)
{
    static const char *const names[] = {[QG_EVIDENCE_LIVE] = "measured live",
                                        [QG_EVIDENCE_RECORDINGS] = "matched to recordings",
                                        [QG_EVIDENCE_PUBLISHED] = "from a published description",
                                        [QG_EVIDENCE_NONE] = "no chip computes this"};
    return names[evidence];
}

__attribute__((format(printf, 2, 3))) static void say(qg_provenance *provenance, const char *format, ...)
{
    size_t used = strlen(provenance->arithmetic);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(provenance->arithmetic + used, sizeof provenance->arithmetic - used, format, arguments);
    va_end(arguments);
}

static void describe_instruction(const qg_plan *plan, qg_provenance *provenance)
{
    static const char *const names[QG_INSTRUCTION_COUNT] = {[QG_INSTRUCTION_FP8] = "FP8",
                                                            [QG_INSTRUCTION_FP8_FAMILY] = "FP8-family",
                                                            [QG_INSTRUCTION_BLOCK_FP4] = "block-scaled FP4",
                                                            [QG_INSTRUCTION_INT8] = "INT8"};
    const char *name = names[plan->instruction];
    say(provenance, "%s instruction", name ? name : qg_type_name(plan->carrier));
    if (plan->adder.kind == QG_ADDER_INTEGER)
        say(provenance, " (exact int32 sums)");
    else
        say(provenance, " (%d products a step, %d bits)", plan->adder.block, plan->adder.bits);
    if (plan->promote != SIZE_MAX)
        say(provenance, ", promoted every %zu", plan->promote);
    else if (plan->instruction == QG_INSTRUCTION_FP8 && plan->chip.row->fp8_promotion)
        say(provenance, ", fast accumulation");
    if (plan->split != SIZE_MAX)
        say(provenance, ", K split in %zu", qg_divide_up(plan->k, plan->split));
}

static void describe_feed(const qg_plan *plan, const char *name, const qg_feed *feed, const qg_format *format,
                          qg_provenance *provenance)
{
    const char *carrier = qg_type_name(plan->carrier);
    if (feed->scales == QG_SCALES_EXPANDED && format->scale_type == QG_SCALE_F32)
        say(provenance, "; %s dequantized and rounded to %s", name, carrier);
    else if (feed->scales == QG_SCALES_EXPANDED ||
             (plan->instruction == QG_INSTRUCTION_16_BIT && format->element.bits < 16))
        say(provenance, "; %s expanded to %s", name, carrier);
    else if (feed->scales == QG_SCALES_PER_BLOCK)
        say(provenance, "; %s scaled in float32 after each %zu", name, format->block_columns);
}

void qg_describe_plan(const qg_plan *plan, const qg_format *x, const qg_format *w, qg_provenance *provenance)
{
    *provenance = (qg_provenance){.engine = QG_ENGINE_CPU_MODEL, .evidence = plan->evidence};
    memcpy(provenance->chip, plan->chip.spec, sizeof provenance->chip);
    if (plan->adder.kind == QG_ADDER_EXACT) {
        say(provenance, "float64 sums");
        return;
    }
    describe_instruction(plan, provenance);
    describe_feed(plan, "X", &plan->x, x, provenance);
    describe_feed(plan, "W", &plan->w, w, provenance);
}
