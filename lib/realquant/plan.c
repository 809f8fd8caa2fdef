/* Choosing the instruction for a pair of formats, and where their scales apply. */
#include "realquant/plan.h"

#include "realquant/step.h"

enum { MX_BLOCK = 32, SPLIT_TILE = 128 };

static bool is_float(const qg_format *format, int32_t exponent_bits, int32_t mantissa_bits,
                     qg_specials specials)
{
    const qg_element *element = &format->element;
    return element->exponent_bits == exponent_bits && element->mantissa_bits == mantissa_bits &&
           element->specials == specials;
}

static bool is_bf16(const qg_format *format)
{
    return is_float(format, 8, 7, QG_SPECIALS_IEEE);
}

static bool is_fp16(const qg_format *format)
{
    return is_float(format, 5, 10, QG_SPECIALS_IEEE);
}

static bool is_fp8(const qg_format *format)
{
    return is_float(format, 4, 3, QG_SPECIALS_NAN) || is_float(format, 5, 2, QG_SPECIALS_IEEE);
}

static bool is_e2m1(const qg_format *format)
{
    return is_float(format, 2, 1, QG_SPECIALS_NONE);
}

static bool is_fp8_family(const qg_format *format)
{
    return is_fp8(format) || is_e2m1(format) || is_float(format, 3, 2, QG_SPECIALS_NONE) ||
           is_float(format, 2, 3, QG_SPECIALS_NONE);
}

static bool is_int8_family(const qg_format *format)
{
    return format->element.exponent_bits == 0 && format->element.bits <= 8;
}

static bool scales_change_along_k(const qg_format *format)
{
    return format->scale_type != QG_SCALE_NONE && format->block_columns != QG_WHOLE_AXIS;
}

/* Scales that an instruction can take, repeated if their blocks are longer than its own. */
static bool has_instruction_scales(const qg_format *format, qg_scale_type type)
{
    return scales_change_along_k(format) && format->scale_type == type &&
           format->block_columns % (type == QG_SCALE_UE4M3 ? QG_GROUP : MX_BLOCK) == 0;
}

static bool both_have_instruction_scales(const qg_format *x, const qg_format *w, qg_scale_type type)
{
    return has_instruction_scales(x, type) && has_instruction_scales(w, type);
}

static bool is_mx(const qg_format *format)
{
    return has_instruction_scales(format, QG_SCALE_E8M0) && format->block_columns == MX_BLOCK;
}

static bool widens_exactly(const qg_format *format, qg_type carrier)
{
    const qg_element *element = &format->element;
    bool integer = element->exponent_bits == 0;
    int32_t fraction_bits = integer ? element->bits - 2 : element->mantissa_bits;
    int32_t least_step = element->min_exponent - (integer ? 0 : element->mantissa_bits);
    return carrier == QG_FP16 ? fraction_bits <= 10 && least_step >= -24 && element->max <= 65504
                              : fraction_bits <= 7 && least_step >= -133;
}

/* The instruction made for these operands on a chip that has it, or QG_INSTRUCTION_COUNT if no chip has one.
 */
static qg_instruction native_instruction(const qg_format *x, const qg_format *w)
{
    if ((is_bf16(x) && is_bf16(w)) || (is_fp16(x) && is_fp16(w)))
        return QG_INSTRUCTION_16_BIT;
    if (is_int8_family(x) && is_int8_family(w))
        return QG_INSTRUCTION_INT8;
    if (is_e2m1(x) && is_e2m1(w) &&
        (both_have_instruction_scales(x, w, QG_SCALE_UE4M3) ||
         both_have_instruction_scales(x, w, QG_SCALE_E8M0)))
        return QG_INSTRUCTION_BLOCK_FP4;
    if (!is_fp8_family(x) || !is_fp8_family(w) || x->scale_type == QG_SCALE_UE4M3 ||
        w->scale_type == QG_SCALE_UE4M3)
        return QG_INSTRUCTION_COUNT;
    return is_fp8(x) && is_fp8(w) && !is_mx(x) && !is_mx(w) ? QG_INSTRUCTION_FP8 : QG_INSTRUCTION_FP8_FAMILY;
}

static const char *default_chip(qg_instruction native)
{
    if (native == QG_INSTRUCTION_COUNT)
        return "exact";
    return native == QG_INSTRUCTION_BLOCK_FP4 || native == QG_INSTRUCTION_FP8_FAMILY ? "b200" : "h100";
}

static bool try_instruction(qg_plan *plan, qg_instruction instruction)
{
    plan->instruction = instruction;
    return qg_chip_adder(&plan->chip, instruction, &plan->adder, &plan->evidence);
}

/* The operands' own instruction, else the FP8 one block by block, else 16 bits as unpacking kernels do it. */
static bool choose_instruction(const qg_format *x, const qg_format *w, qg_plan *plan)
{
    qg_instruction native = native_instruction(x, w);
    plan->carrier = is_fp16(x) || is_fp16(w) ? QG_FP16 : QG_BF16;
    if (native == QG_INSTRUCTION_FP8 && both_have_instruction_scales(x, w, QG_SCALE_E8M0) &&
        try_instruction(plan, QG_INSTRUCTION_FP8_FAMILY))
        return true;
    if (native != QG_INSTRUCTION_COUNT && try_instruction(plan, native))
        return true;
    if (is_fp8(x) && is_fp8(w) && try_instruction(plan, QG_INSTRUCTION_FP8))
        return true;
    return try_instruction(plan, QG_INSTRUCTION_16_BIT) &&
           (plan->adder.kind == QG_ADDER_EXACT ||
            (widens_exactly(x, plan->carrier) && widens_exactly(w, plan->carrier)));
}

static qg_scale_use choose_scale_use(const qg_plan *plan, const qg_format *format, const qg_format *other)
{
    if (!scales_change_along_k(format))
        return format->scale_type == QG_SCALE_NONE ? QG_SCALES_NONE : QG_SCALES_LAST;
    if (plan->adder.kind == QG_ADDER_EXACT || plan->instruction == QG_INSTRUCTION_BLOCK_FP4)
        return QG_SCALES_IN_INSTRUCTION;
    if (plan->instruction == QG_INSTRUCTION_16_BIT)
        return QG_SCALES_EXPANDED;
    /* The other operand's blocks must not cut an instruction's run of 32 in two. */
    bool steps_stay_whole = !scales_change_along_k(other) || other->block_columns % MX_BLOCK == 0;
    if (plan->instruction == QG_INSTRUCTION_FP8_FAMILY && has_instruction_scales(format, QG_SCALE_E8M0) &&
        steps_stay_whole)
        return QG_SCALES_IN_INSTRUCTION;
    return QG_SCALES_PER_BLOCK;
}

static qg_feed choose_feed(const qg_plan *plan, const qg_format *format, const qg_format *other)
{
    qg_feed feed = {choose_scale_use(plan, format, other), format->element.min_exponent, 1};
    if (plan->instruction == QG_INSTRUCTION_16_BIT)
        feed.min_exponent = plan->carrier == QG_FP16 ? -14 : -126;
    if (plan->adder.kind == QG_ADDER_INTEGER)
        feed.unit = ldexpf(1, -format->element.min_exponent);
    return feed;
}

static qg_status choose_cuts(qg_context *context, qg_accumulation accumulation, qg_plan *plan)
{
    plan->split = plan->promote = SIZE_MAX;
    if (plan->adder.kind == QG_ADDER_INTEGER || plan->adder.kind == QG_ADDER_EXACT)
        return QG_OK;
    size_t usual = plan->instruction == QG_INSTRUCTION_FP8 ? plan->chip.row->fp8_promotion : 0;
    if (usual && accumulation == QG_ACCUMULATE_PROMOTED)
        plan->promote = usual;
    if (plan->chip.promote) {
        size_t step =
            (size_t)qg_max(plan->adder.block, qg_plan_uses(plan, QG_SCALES_IN_INSTRUCTION) ? MX_BLOCK : 1);
        if (plan->chip.promote % step)
            return QG_FAIL(context, QG_BAD_ARGUMENT,
                           "promote=%zu must be a multiple of this instruction's %zu products",
                           plan->chip.promote, step);
        plan->promote = plan->chip.promote;
        if (plan->promote != usual)
            plan->evidence = QG_EVIDENCE_NONE;
    }
    if (plan->chip.split_k > 1 && plan->k > SPLIT_TILE) {
        plan->split = SPLIT_TILE * qg_divide_up(qg_divide_up(plan->k, SPLIT_TILE), plan->chip.split_k);
        if (plan->evidence == QG_EVIDENCE_RECORDINGS)
            plan->evidence = QG_EVIDENCE_PUBLISHED;
    }
    return QG_OK;
}

static qg_status check_operands(qg_context *context, const qg_quantized *x, const qg_quantized *w)
{
    if (x->shape.rank < 1 || w->shape.rank != 2 || qg_columns(&x->shape) != qg_columns(&w->shape))
        return QG_FAIL(context, QG_BAD_DATA,
                       "shapes do not match: X is %s and W is %s, but X must be [..., K] and W [N, K]",
                       qg_describe_shape(&x->shape).text, qg_describe_shape(&w->shape).text);
    if (qg_columns(&x->shape) == 0)
        return QG_FAIL(context, QG_BAD_DATA, "there is nothing to multiply: X is %s, so K is 0",
                       qg_describe_shape(&x->shape).text);
    if (x->format.rotation != w->format.rotation || (x->format.rotation && x->format.seed != w->format.seed))
        return QG_FAIL(
            context, QG_BAD_ARGUMENT,
            "a rotation cancels in a product only if both operands have it: give '%s' and '%s' the same "
            "rotate= and seed",
            x->format.spec, w->format.spec);
    return QG_OK;
}

static bool scale_changes_by_row(const qg_feed *feed, const qg_format *format)
{
    return feed->scales == QG_SCALES_LAST && format->block_rows != QG_WHOLE_AXIS;
}

static qg_total_order choose_total_order(const qg_plan *plan, const qg_format *x, const qg_format *w)
{
    /* Nothing follows cuBLASLt's block modes, and only plain multiplications by 1 keep a -0. */
    return qg_plan_uses(plan, QG_SCALES_PER_BLOCK) || scale_changes_by_row(&plan->x, x) ||
                   scale_changes_by_row(&plan->w, w)
               ? QG_TOTAL_SCALES_W_THEN_X
               : QG_TOTAL_SCALES_JOINED;
}

qg_status qg_plan_product(qg_context *context, const qg_quantized *x, const qg_quantized *w,
                          const qg_real_options *options, qg_plan *plan)
{
    QG_TRY(check_operands(context, x, w));
    const qg_format *x_format = &x->format, *w_format = &w->format;
    *plan = (qg_plan){
        .m = qg_rows(&x->shape), .n = qg_rows(&w->shape), .k = qg_columns(&x->shape), .chip = options->chip};
    if (!plan->chip.row)
        QG_TRY(qg_chip_parse(context, default_chip(native_instruction(x_format, w_format)), &plan->chip));
    /* Every chip has both 16-bit types, so what one cannot widen into them none can. */
    if (!choose_instruction(x_format, w_format, plan))
        return QG_FAIL(
            context, QG_UNSUPPORTED,
            "%s cannot multiply '%s' by '%s': it has no such instruction, and they do not both fit %s; "
            "the only chip that can is 'exact'",
            plan->chip.row->name, x_format->spec, w_format->spec, qg_type_name(plan->carrier));

    plan->x = choose_feed(plan, x_format, w_format);
    plan->w = choose_feed(plan, w_format, x_format);
    plan->integer_step = 1 / (plan->x.unit * plan->w.unit);
    plan->short_range =
        (plan->instruction == QG_INSTRUCTION_FP8 || plan->instruction == QG_INSTRUCTION_FP8_FAMILY) &&
        !qg_plan_uses(plan, QG_SCALES_IN_INSTRUCTION) && !options->initial;
    plan->block_order = qg_choose_block_order(x_format, w_format);
    plan->total_order = choose_total_order(plan, x_format, w_format);
    QG_TRY(choose_cuts(context, options->accumulation, plan));
    plan->designed = plan->evidence == QG_EVIDENCE_NONE;
    return QG_OK;
}
