/* Resolving a recipe for one problem: its tiles, and the instruction behind each product. */
#include "attn/recipes.h"
#include "attn/scaling.h"
#include "realquant/chip.h"

#include <stdio.h>

static bool is_fp8(qg_held held)
{
    return held == QG_HELD_E4M3 || held == QG_HELD_E5M2;
}

static bool is_integer(qg_held held)
{
    return qg_format_of(held).element.exponent_bits == 0;
}

/* QG_INSTRUCTION_COUNT if no instruction takes this pair as it is, or only the 16-bit one does. */
static qg_instruction narrow_instruction(qg_held left, qg_held right, bool fp16_result)
{
    if (is_fp8(left) && is_fp8(right))
        return fp16_result ? QG_INSTRUCTION_FP8_TO_FP16 : QG_INSTRUCTION_FP8;
    if (fp16_result)
        return QG_INSTRUCTION_COUNT;
    if (is_integer(left) && is_integer(right))
        return QG_INSTRUCTION_INT8;
    if (left != right || !qg_format_of(left).block)
        return QG_INSTRUCTION_COUNT;
    return left == QG_HELD_MXFP8 ? QG_INSTRUCTION_FP8_FAMILY : QG_INSTRUCTION_BLOCK_FP4;
}

static bool widens_exactly(qg_held held, qg_held carrier)
{
    if (held == QG_HELD_MXFP8 || held == QG_HELD_MXFP4)
        return carrier == QG_HELD_BF16;
    return held == carrier || qg_format_of(held).element.bits < 16;
}

/* The pair's own instruction if the chip has it, else the 16-bit one on expanded operands. */
static qg_status plan_product(qg_context *context, const qg_chip *chip, qg_held left, qg_held right,
                              bool fp16_result, qg_product_plan *product, qg_evidence *evidence)
{
    *product = (qg_product_plan){.instruction = narrow_instruction(left, right, fp16_result),
                                 .left_min_exponent = qg_format_of(left).element.min_exponent,
                                 .right_min_exponent = qg_format_of(right).element.min_exponent};
    if (product->instruction != QG_INSTRUCTION_COUNT &&
        qg_chip_adder(chip, product->instruction, &product->adder, evidence) &&
        product->adder.kind != QG_ADDER_EXACT)
        return QG_OK;
    qg_held carrier =
        fp16_result || left == QG_HELD_FP16 || right == QG_HELD_FP16 ? QG_HELD_FP16 : QG_HELD_BF16;
    product->expanded = true;
    product->instruction = fp16_result ? QG_INSTRUCTION_FP16_RESULT : QG_INSTRUCTION_16_BIT;
    product->left_min_exponent = product->right_min_exponent = qg_format_of(carrier).element.min_exponent;
    if (qg_chip_adder(chip, product->instruction, &product->adder, evidence) &&
        (product->adder.kind == QG_ADDER_EXACT ||
         (widens_exactly(left, carrier) && widens_exactly(right, carrier))))
        return QG_OK;
    return QG_FAIL(
        context, QG_UNSUPPORTED,
        "%s cannot multiply %s by %s%s: they do not both fit %s; the only chip that can is 'exact'",
        chip->spec, qg_held_name(left), qg_held_name(right), fp16_result ? " into an fp16 accumulator" : "",
        qg_held_name(carrier));
}

static size_t padded_width(size_t dim, bool rotated)
{
    size_t width = 1;
    while (width < dim)
        width *= 2;
    return rotated ? width : dim;
}

/* FA4 spares its exp2 unit: in the second and third runs of 32 columns, the last few of each period take the
 * cubic. */
static void choose_cubic_columns(const qg_attention_problem *problem, qg_attention_plan *plan)
{
    size_t period = 16, taken = 4, first_run = 1;
    bool unmasked = problem->mask == QG_MASK_NONE && !problem->causal;
    if (problem->dim > 128)
        period = 14, taken = 6, first_run = 0;
    else if (problem->dim > 64 && unmasked && (problem->queries > 256 || problem->heads > problem->kv_heads))
        period = 10;
    else if (problem->dim > 64 && problem->causal && is_fp8(plan->kernel.q.held))
        period = 8;
    for (size_t run = first_run; run < 3 && plan->kernel.cubic != QG_CUBIC_NEVER; run++)
        for (size_t column = 0; column < 32; column++)
            plan->cubic_columns[run] |= (uint32_t)(column / 2 * 2 % period >= period - taken) << column;
}

static qg_evidence weaker(qg_evidence a, qg_evidence b)
{
    return a > b ? a : b;
}

qg_status qg_attention_plan_for(qg_context *context, const qg_kernel_plan *kernel, const qg_chip *chip,
                                uint64_t seed, const qg_attention_problem *problem, qg_attention_plan *plan)
{
    if (chip->promote || chip->split_k)
        return QG_FAIL(context, QG_BAD_ARGUMENT,
                       "chip '%s': in attention the recipe cuts the sums; use its keys accumulate= and tile=",
                       chip->spec);
    if (kernel->tile_keys %
        qg_max_size(1, qg_max_size(qg_format_of(kernel->p).block, qg_format_of(kernel->v.held).block)))
        return QG_FAIL(
            context, QG_BAD_ARGUMENT,
            "a tile of %zu keys would cut P's or V's blocks of 32 in two; set tile= to a multiple of 32",
            kernel->tile_keys);
    *plan = (qg_attention_plan){.kernel = *kernel,
                                .log2_scale = (float)((float)problem->scale * M_LOG2E),
                                .score_depth = padded_width(problem->dim, kernel->q.rotated),
                                .value_width = padded_width(problem->dim, kernel->v.rotated),
                                .seed = seed};
    qg_evidence of_scores, of_values;
    QG_TRY(plan_product(context, chip, kernel->q.held, kernel->k.held, false, &plan->scores, &of_scores));
    QG_TRY(plan_product(context, chip, kernel->p, kernel->v.held, kernel->accumulation == QG_PV_FP16,
                        &plan->values, &of_values));
    /* Neither of these accumulators can take a rescaled float32 O. */
    if (plan->values.adder.kind == QG_ADDER_INTEGER || plan->values.adder.kind == QG_ADDER_EXACT)
        plan->kernel.accumulation = QG_PV_PROMOTED;
    choose_cubic_columns(problem, plan);
    plan->provenance.evidence = weaker(of_scores, of_values);
    memcpy(plan->provenance.chip, chip->spec, sizeof chip->spec);
    return QG_OK;
}

static const char *how_fed(const qg_product_plan *product, qg_held left, qg_held right)
{
    bool widened = qg_format_of(left).element.bits < 16 || qg_format_of(right).element.bits < 16;
    return product->adder.kind == QG_ADDER_EXACT ? " in float64"
           : product->expanded && widened        ? " expanded to 16 bits"
                                                 : "";
}

static void describe(qg_attention_plan *plan)
{
    static const char *const accumulations[] = {"chained in the tensor core", "added by tile in float32",
                                                "summed in fp16, then by tile in float32"};
    const qg_kernel_plan *kernel = &plan->kernel;
    snprintf(plan->provenance.arithmetic, sizeof plan->provenance.arithmetic,
             "%zux%zu tiles, %s; %s Q by %s K%s; %s P by %s V%s, %s", kernel->tile_queries, kernel->tile_keys,
             kernel->first_to_last ? "first to last" : "last to first", qg_held_name(kernel->q.held),
             qg_held_name(kernel->k.held), how_fed(&plan->scores, kernel->q.held, kernel->k.held),
             qg_held_name(kernel->p), qg_held_name(kernel->v.held),
             how_fed(&plan->values, kernel->p, kernel->v.held), accumulations[kernel->accumulation]);
}

qg_status qg_attention_plan_make(qg_context *context, const qg_recipe *recipe,
                                 const qg_attention_problem *problem, qg_attention_plan *plan)
{
    static const size_t class_limits[QG_DIM_CLASSES] = {64, 96, 128, 192, QG_MAX_HEAD_DIM};
    qg_recipe_row row;
    QG_TRY(qg_recipe_read(context, recipe->spec, &row));
    size_t dim_class = 0;
    while (dim_class + 1 < QG_DIM_CLASSES && problem->dim > class_limits[dim_class])
        dim_class++;
    if (!row.kernel.tile_queries)
        row.kernel.tile_queries = row.tiles->queries[dim_class];
    if (!row.kernel.tile_keys)
        row.kernel.tile_keys = row.tiles->keys[problem->mask][dim_class];

    qg_chip chip = recipe->chip;
    if (!chip.row)
        QG_TRY(qg_chip_parse(context, row.chip, &chip));
    QG_TRY(qg_attention_plan_for(context, &row.kernel, &chip, recipe->seed, problem, plan));
    if (problem->dim > row.recorded_dim || strcmp(chip.spec, row.chip) != 0)
        plan->provenance.evidence = weaker(plan->provenance.evidence, QG_EVIDENCE_PUBLISHED);
    describe(plan);
    return QG_OK;
}
