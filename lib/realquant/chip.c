#include "realquant/chip.h"

#include "core/spec.h"
#include "realquant/step.h"

#include <stdio.h>

/* kind, block, bits, result_bits, floor, fp16_result */
static const qg_adder ampere_16_bit = {QG_ADDER_ALIGNED, 8, 24, 23, -132, false};
static const qg_adder ampere_fp16_result = {QG_ADDER_ALIGNED, 8, 24, 10, -20, true};
static const qg_adder ada_fp8 = {QG_ADDER_ALIGNED, 16, 13, 13, -132, false};
static const qg_adder ada_fp8_to_fp16 = {QG_ADDER_ALIGNED, 16, 13, 10, -20, true};
static const qg_adder hopper_16_bit = {QG_ADDER_ALIGNED, 16, 25, 23, -133, false};
static const qg_adder hopper_fp16_result = {QG_ADDER_ALIGNED, 16, 25, 10, -21, true};
static const qg_adder hopper_fp8 = {QG_ADDER_ALIGNED, 32, 13, 13, -133, false};
static const qg_adder hopper_fp8_to_fp16 = {QG_ADDER_ALIGNED, 32, 13, 10, -21, true};
static const qg_adder blackwell_fp8 = {QG_ADDER_ALIGNED, 32, 25, 23, -133, false};
static const qg_adder blackwell_fp8_to_fp16 = {QG_ADDER_ALIGNED, 32, 25, 10, -21, true};
static const qg_adder blackwell_fp4 = {QG_ADDER_GROUPED, 64, 35, 23, -139, false};
static const qg_adder int32_sums = {.kind = QG_ADDER_INTEGER, .block = 32};
static const qg_adder float64_sums = {.kind = QG_ADDER_EXACT, .block = 1};

static const struct qg_chip_row chips[] = {
    {"h100",
     "Hopper: H100, H200, H800",
     90,
     128,
     {
         [QG_INSTRUCTION_16_BIT] = {&hopper_16_bit, QG_EVIDENCE_RECORDINGS},
         [QG_INSTRUCTION_FP8] = {&hopper_fp8, QG_EVIDENCE_RECORDINGS},
         [QG_INSTRUCTION_INT8] = {&int32_sums, QG_EVIDENCE_RECORDINGS},
         [QG_INSTRUCTION_FP16_RESULT] = {&hopper_fp16_result, QG_EVIDENCE_PUBLISHED},
         [QG_INSTRUCTION_FP8_TO_FP16] = {&hopper_fp8_to_fp16, QG_EVIDENCE_PUBLISHED},
     }},
    {"b200",
     "Blackwell for data centres: B200",
     100,
     0,
     {
         [QG_INSTRUCTION_16_BIT] = {&hopper_16_bit, QG_EVIDENCE_RECORDINGS},
         [QG_INSTRUCTION_FP8] = {&blackwell_fp8, QG_EVIDENCE_RECORDINGS},
         [QG_INSTRUCTION_FP8_FAMILY] = {&blackwell_fp8, QG_EVIDENCE_RECORDINGS},
         [QG_INSTRUCTION_BLOCK_FP4] = {&blackwell_fp4, QG_EVIDENCE_RECORDINGS},
         [QG_INSTRUCTION_INT8] = {&int32_sums, QG_EVIDENCE_RECORDINGS},
         [QG_INSTRUCTION_FP16_RESULT] = {&hopper_fp16_result, QG_EVIDENCE_PUBLISHED},
         [QG_INSTRUCTION_FP8_TO_FP16] = {&blackwell_fp8_to_fp16, QG_EVIDENCE_PUBLISHED},
     }},
    {"rtx5090",
     "Blackwell for desktops: the RTX 50 series",
     120,
     0,
     {
         [QG_INSTRUCTION_16_BIT] = {&hopper_16_bit, QG_EVIDENCE_PUBLISHED},
         [QG_INSTRUCTION_FP8] = {&blackwell_fp8, QG_EVIDENCE_RECORDINGS},
         [QG_INSTRUCTION_FP8_FAMILY] = {&blackwell_fp8, QG_EVIDENCE_PUBLISHED},
         [QG_INSTRUCTION_BLOCK_FP4] = {&blackwell_fp4, QG_EVIDENCE_RECORDINGS},
         [QG_INSTRUCTION_INT8] = {&int32_sums, QG_EVIDENCE_PUBLISHED},
         [QG_INSTRUCTION_FP16_RESULT] = {&hopper_fp16_result, QG_EVIDENCE_PUBLISHED},
         [QG_INSTRUCTION_FP8_TO_FP16] = {&blackwell_fp8_to_fp16, QG_EVIDENCE_PUBLISHED},
     }},
    {"ada",
     "Ada: the RTX 40 series, L4, L40S",
     89,
     128,
     {
         [QG_INSTRUCTION_16_BIT] = {&ampere_16_bit, QG_EVIDENCE_RECORDINGS},
         [QG_INSTRUCTION_FP8] = {&ada_fp8, QG_EVIDENCE_RECORDINGS},
         [QG_INSTRUCTION_INT8] = {&int32_sums, QG_EVIDENCE_PUBLISHED},
         [QG_INSTRUCTION_FP16_RESULT] = {&ampere_fp16_result, QG_EVIDENCE_PUBLISHED},
         [QG_INSTRUCTION_FP8_TO_FP16] = {&ada_fp8_to_fp16, QG_EVIDENCE_PUBLISHED},
     }},
    {"a100",
     "Ampere: A100",
     80,
     0,
     {
         [QG_INSTRUCTION_16_BIT] = {&ampere_16_bit, QG_EVIDENCE_RECORDINGS},
         [QG_INSTRUCTION_INT8] = {&int32_sums, QG_EVIDENCE_PUBLISHED},
         [QG_INSTRUCTION_FP16_RESULT] = {&ampere_fp16_result, QG_EVIDENCE_PUBLISHED},
     }},
    {.name = "exact", .description = "no chip: float64 sums"},
};

/* A step's sum must stay exact in a double: the grouped adder's terms reach 2^13 times its largest exponent.
 */
enum { MOST_BITS = 37, FEWEST_IN_BLOCK = 4, MOST_SPLITS = 1024 };

const char *qg_chip_name(size_t index)
{
    return index < QG_LENGTH(chips) ? chips[index].name : NULL;
}

const char *qg_chip_description(size_t index)
{
    return index < QG_LENGTH(chips) ? chips[index].description : NULL;
}

static bool is_exact(const struct qg_chip_row *row)
{
    return row->compute_capability == 0;
}

static qg_status apply_key(qg_context *context, const char *key, const char *value, qg_chip *chip)
{
    enum { BITS, RESULT_BITS, BLOCK, PROMOTE, SPLIT_K };
    static const char *const keys[] = {"bits", "result", "block", "promote", "splitk"};
    static const size_t ranges[][2] = {
        {1, MOST_BITS}, {1, 23}, {FEWEST_IN_BLOCK, QG_MAX_STEP_TERMS}, {1, INT32_MAX}, {1, MOST_SPLITS}};
    size_t which, number;
    QG_TRY(qg_spec_choice(context, "chip key", key, keys, QG_LENGTH(keys), &which));
    QG_TRY(qg_spec_integer(context, key, value, ranges[which][0], ranges[which][1], &number));
    if (which == BLOCK && (number & (number - 1)))
        return QG_FAIL(context, QG_BAD_ARGUMENT, "a chip's block must be 4, 8, 16 or 32, not %zu", number);
    if (which == BITS)
        chip->bits = (int32_t)number;
    else if (which == RESULT_BITS)
        chip->result_bits = (int32_t)number;
    else if (which == BLOCK)
        chip->block = (int32_t)number;
    else if (which == PROMOTE)
        chip->promote = number;
    else
        chip->split_k = number;
    return QG_OK;
}

qg_status qg_chip_parse(qg_context *context, const char *text, qg_chip *chip)
{
    const char *names[QG_LENGTH(chips)];
    for (size_t i = 0; i < QG_LENGTH(chips); i++)
        names[i] = chips[i].name;
    qg_spec spec;
    size_t index;
    QG_TRY(qg_spec_split(context, "chip", text, &spec));
    QG_TRY(qg_spec_choice(context, "chip", spec.name, names, QG_LENGTH(names), &index));

    qg_chip parsed = {.row = &chips[index]};
    snprintf(parsed.spec, sizeof parsed.spec, "%s", text);
    if (is_exact(parsed.row) && spec.count)
        return QG_FAIL(context, QG_BAD_ARGUMENT,
                       "the chip 'exact' has no adder to change, so it takes no keys");
    for (size_t i = 0; i < spec.count; i++)
        QG_TRY(apply_key(context, spec.pairs[i].key, spec.pairs[i].value, &parsed));
    *chip = parsed;
    return QG_OK;
}

static qg_adder with_keys(qg_adder adder, const qg_chip *chip)
{
    if (adder.kind == QG_ADDER_INTEGER)
        return adder;
    if (chip->bits) {
        /* On every chip the result keeps what alignment does, as far as float32 can. */
        adder.bits = chip->bits;
        if (!adder.fp16_result)
            adder.result_bits = qg_min(chip->bits, 23);
    }
    if (chip->result_bits && !adder.fp16_result)
        adder.result_bits = chip->result_bits;
    if (chip->block && adder.kind == QG_ADDER_ALIGNED)
        adder.block = chip->block;
    return adder;
}

bool qg_chip_adder(const qg_chip *chip, qg_instruction instruction, qg_adder *adder, qg_evidence *evidence)
{
    *evidence = QG_EVIDENCE_NONE;
    if (is_exact(chip->row)) {
        *adder = float64_sums;
        return true;
    }
    const qg_adder *own = chip->row->instructions[instruction].adder;
    if (!own)
        return false;
    *adder = with_keys(*own, chip);
    if (adder->bits == own->bits && adder->result_bits == own->result_bits && adder->block == own->block)
        *evidence = chip->row->instructions[instruction].evidence;
    return true;
}
