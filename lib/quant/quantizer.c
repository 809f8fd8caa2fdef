/* Working a format and its variant's row out into the quantizer's constants. */
#include "quant/quantizer.h"

#include <float.h>

/* A float32 scale is rounded, so a block's largest value may come out this many places above the element's.
 */
enum { SCALE_ROUNDING_PLACES = 4 };

static bool is_one_block(const qg_quantized *layout)
{
    return layout->format.scale_type != QG_SCALE_UE4M3 && layout->scale_rows * layout->scale_columns == 1;
}

static bool has_given_scale(const qg_format *format)
{
    return format->given_encode != 0 || format->given_decode != 0;
}

bool qg_needs_tensor_amax(const qg_quantized *layout)
{
    const qg_format *format = &layout->format;
    if (format->scale_type == QG_SCALE_NONE || has_given_scale(format) || format->variant->no_global)
        return false;
    return format->scale_type == QG_SCALE_UE4M3 || is_one_block(layout);
}

qg_grid qg_make_grid(const qg_quantized *layout)
{
    qg_grid grid = {qg_rows(&layout->shape),
                    qg_columns(&layout->shape),
                    layout->block_rows,
                    layout->block_columns,
                    layout->scale_columns,
                    layout->row_bytes,
                    qg_storage_bits(layout->format.element.bits)};
    bool any_width = layout->format.scale_rule != QG_RULE_FOUR_OVER_SIX;
    if (any_width)
        grid.block_columns = qg_min_size(grid.block_columns, qg_max_size(grid.columns, 1));
    /* A block as wide as the tensor is one stretch of it, however tall. */
    bool stretches = any_width && grid.scale_columns == 1 && layout->memory == QG_HOST_MEMORY;
    bool whole_bytes = grid.storage_bits > 4 || grid.columns % 2 == 0;
    bool whole_blocks =
        (grid.block_rows == 1 || stretches) && grid.scale_columns * grid.block_columns == grid.columns;
    /* A GPU's threads take 16 columns at a time, which must not cross from one row's block into the next. */
    if (layout->memory == QG_GPU_MEMORY && grid.block_columns % 16)
        whole_blocks = false;
    if (!whole_bytes || !(whole_blocks || is_one_block(layout)))
        return grid;
    grid.columns *= grid.rows;
    grid.row_bytes *= grid.rows;
    grid.scale_columns *= layout->scale_rows;
    grid.block_columns =
        whole_blocks ? grid.block_columns * qg_min_size(grid.block_rows, grid.rows) : grid.columns;
    grid.rows = grid.block_rows = 1;
    return grid;
}

static qg_decoding decoding_for(const qg_format *format, float encode, float decode, qg_type value_type)
{
    qg_decode_form form = value_type == QG_F64 ? QG_DECODE_ONCE : format->variant->decode;
    return (qg_decoding){form == QG_DECODE_PRODUCT ? decode : 1, form == QG_DECODE_QUOTIENT ? encode : 1,
                         form == QG_DECODE_ONCE ? decode : 1};
}

qg_decoding qg_make_decoding(const qg_quantized *quantized, qg_type value_type)
{
    return decoding_for(&quantized->format, quantized->global_encode, quantized->global_decode, value_type);
}

static void choose_global_scale(const qg_format *format, float amax, qg_scaling *scaling)
{
    const struct qg_variant_row *row = format->variant;
    float range = format->scale_rule == QG_RULE_FOUR_OVER_SIX && !row->no_headroom ? 6 * 256 : 6 * 448;
    float encode = format->given_encode, decode = format->given_decode;
    if (!has_given_scale(format)) {
        if (amax == 0)
            encode = 1;
        else if (row->global == QG_GLOBAL_ENCODE_FIRST || amax < range * FLT_MIN)
            encode = fminf(range / amax, row->factor == QG_FACTOR_APPROXIMATE ? 1 / FLT_MIN : FLT_MAX);
        else if (row->global == QG_GLOBAL_RECIPROCAL)
            encode =
                row->observes_bf16 ? qg_through_bf16(qg_through_bf16(1 / amax) * range) : 1 / amax * range;
        else
            decode = amax / range;
    }
    scaling->encode = encode != 0 ? encode : 1 / decode;
    scaling->decode = decode != 0 ? decode : 1 / encode;
}

static void choose_ideal_scale(qg_ideal_form form, qg_scaling *scaling)
{
    float max = scaling->max, encode = scaling->encode, decode = scaling->decode;
    const float terms[][4] = {
        [QG_IDEAL_QUOTIENT] = {1, max, encode, 1},
        [QG_IDEAL_PRODUCT] = {encode * (1 / max), 1, 1, 1},
        [QG_IDEAL_RECIPROCAL] = {1 / max, 1, encode, 1},
        [QG_IDEAL_APPROXIMATE] = {qg_rcp_approx(max), 1, encode, 1},
        [QG_IDEAL_TWO_QUOTIENTS] = {1, max, 1, decode},
        [QG_IDEAL_ONE_QUOTIENT] = {1, max * decode, 1, 1},
        [QG_IDEAL_INVERSE_OF_FACTOR] = {1, max, 1, 1},
    };
    scaling->first_multiplier = terms[form][0];
    scaling->first_divisor = terms[form][1];
    scaling->second_multiplier = terms[form][2];
    scaling->second_divisor = terms[form][3];
    scaling->scale_inverts_factor = form == QG_IDEAL_INVERSE_OF_FACTOR;
}

/* rceil rounds amax / max up. The other rules take amax's own exponent, plus one past a threshold. */
static void choose_exponent_rule(const qg_format *format, qg_scaling *scaling)
{
    const int32_t mantissa_mask = (1 << 23) - 1;
    const qg_element *element = &format->element;
    scaling->exponent_carry = format->scale_rule == QG_RULE_FLOOR ? 0 : mantissa_mask;
    if (format->scale_rule == QG_RULE_RCEIL)
        return;
    scaling->first_multiplier = scaling->first_divisor = 1;
    scaling->exponent_offset = ilogbf(element->max);
    if (format->scale_rule == QG_RULE_EVEN) {
        int32_t top_binade_bits = element->mantissa_bits - (element->exponent_bits == 0);
        float threshold = format->variant->even_threshold;
        scaling->exponent_carry =
            threshold != 0 ? qg_bits(2.0f) - qg_bits(threshold) : 1 << (22 - top_binade_bits);
    }
}

static qg_scaling make_scaling(const qg_format *format, float amax)
{
    const struct qg_variant_row *row = format->variant;
    qg_scaling scaling = {
        .type = format->scale_type,
        .factor_form = row->factor,
        .observes_bf16 = row->observes_bf16,
        .max = format->element.max + (row->full_range ? 0.5f : 0),
        .encode = 1,
        .decode = 1,
        .least_amax = qg_bits(row->least_amax),
        /* The smallest float32 also stands for every smaller float64, so it must not set a scale. */
        .ignored_amax = qg_bits(fmaxf(row->ignored_amax, FLT_TRUE_MIN)),
        .least_scale = qg_bits(row->least_scale),
        .zero_scale = qg_bits(row->zero_scale),
        .vanished_scale = row->lowest_scale_is_one ? qg_bits(qg_decode_e8m0(0)) : 0,
        .vanished_factor = qg_bits(row->lowest_scale_is_one ? 1 : row->vanished_factor),
        .greatest_factor = qg_bits(fmaxf(row->vanished_factor, FLT_MAX)),
        .factor_mask = row->power_of_two_blocks && format->block_columns ? QG_INFINITY_BITS : INT32_MAX,
    };
    if (format->scale_type == QG_SCALE_UE4M3)
        choose_global_scale(format, amax, &scaling);
    scaling.approximate_decode = qg_rcp_approx(scaling.encode);
    scaling.greatest_scale = qg_bits(FLT_MAX / scaling.max);
    scaling.greatest_scale -= isinf(qg_float(scaling.greatest_scale) * scaling.max) != 0;
    choose_ideal_scale(row->ideal, &scaling);
    if (format->scale_type == QG_SCALE_E8M0)
        choose_exponent_rule(format, &scaling);
    return scaling;
}

static void choose_uniform_scale(const qg_format *format, int32_t amax, qg_quantizer *quantizer)
{
    const qg_scaling *scaling = &quantizer->scaling;
    quantizer->uniform = true;
    if (format->scale_type == QG_SCALE_NONE || format->given_encode != 0) {
        quantizer->divides = false;
        quantizer->uniform_factor = format->given_encode != 0 ? format->given_encode : 1;
        quantizer->uniform_scale = 1 / quantizer->uniform_factor;
    } else if (format->given_decode != 0) {
        quantizer->divides = scaling->factor_form != QG_FACTOR_RECIPROCAL;
        quantizer->uniform_scale = format->given_decode;
        quantizer->uniform_factor = quantizer->divides ? format->given_decode : 1 / format->given_decode;
    } else {
        quantizer->uniform_scale = qg_block_scale(scaling, scaling->type, amax, 1);
        quantizer->uniform_factor =
            qg_block_factor(scaling, scaling->factor_form, amax, quantizer->uniform_scale);
    }
}

static qg_method choose_method(const qg_format *format)
{
    const qg_element *element = &format->element;
    bool saturates = format->overflow == QG_OVERFLOW_SATURATE || element->specials == QG_SPECIALS_NONE;
    if (format->rounding != QG_ROUND_EVEN || !saturates || format->variant->zero_sign != QG_ZERO_KEEPS_SIGN)
        return QG_METHOD_GENERAL;
    if (element->exponent_bits == 0)
        return QG_METHOD_INTEGER;
    return element->exponent_bits < 8 && element->mantissa_bits > 0 ? QG_METHOD_FLOAT : QG_METHOD_GENERAL;
}

/* A magnitude rounds to the zero code up to half the smallest step. */
static int32_t signless_bits(const qg_format *format)
{
    if (format->variant->zero_sign == QG_ZERO_CODE_IS_POSITIVE && format->rounding == QG_ROUND_TIES_ZERO)
        return qg_bits(ldexpf(0.5f, format->element.min_exponent - format->element.mantissa_bits));
    return format->variant->zero_sign == QG_ZERO_KEEPS_SIGN ? -1 : 0;
}

qg_quantizer qg_make_quantizer(const qg_quantized *layout, int32_t amax, qg_type input_type,
                               qg_type value_type)
{
    const qg_format *format = &layout->format;
    const struct qg_variant_row *row = format->variant;
    bool inexact_scale = format->scale_type == QG_SCALE_F32 || format->scale_type == QG_SCALE_UE4M3;
    qg_quantizer quantizer = {
        .grid = qg_make_grid(layout),
        .codec = qg_make_codec(format->element, format->overflow),
        .scaling = make_scaling(format, qg_float(amax)),
        .method = choose_method(format),
        .divides = row->factor == QG_FACTOR_DIVIDE || row->factor == QG_FACTOR_DIVIDE_BY_QUOTIENT,
        .stochastic = format->rounding == QG_ROUND_STOCHASTIC,
        .signless_bits = signless_bits(format),
        .zero_sign = row->zero_sign == QG_ZERO_INPUT_IS_NEGATIVE ? INT32_MIN : 0,
        .unsaturated_bits = qg_bits(format->element.max) + (inexact_scale ? SCALE_ROUNDING_PLACES : 0),
        .clipped_bits = input_type == QG_F64 || format->rotation ? qg_bits(FLT_MAX) : -1,
        .keeps_float32 = format->element.bits == 32,
        .four_over_six = format->scale_rule == QG_RULE_FOUR_OVER_SIX,
        .absolute_error = row->absolute_error,
    };
    const qg_scaling *scaling = &quantizer.scaling;
    quantizer.decoding = decoding_for(format, scaling->encode, scaling->decode, value_type);
    quantizer.error_unit = qg_float(qg_bits(scaling->encode) & QG_INFINITY_BITS);
    quantizer.codec.negative_extra =
        quantizer.codec.is_integer &&
        (row->full_range || format->scale_type == QG_SCALE_NONE || has_given_scale(format));
    if (format->rounding == QG_ROUND_ZERO)
        quantizer.codec.finite_limit = quantizer.codec.max_code;
    if (quantizer.stochastic)
        quantizer.key = qg_random_key_for(format->seed, QG_ROUNDING_STREAMS + format->stream);
    else
        quantizer.nudge = qg_make_nudge(format->rounding);
    if (is_one_block(layout))
        choose_uniform_scale(format, amax, &quantizer);
    return quantizer;
}
