/* Reading a recipe's SPEC: a row of the table, changed by keys. */
#include "attn/recipes.h"
#include "attn/scaling.h"
#include "core/spec.h"

#include <stdio.h>

enum { MOST_RECIPES = 32, MOST_TILE = 1024, MOST_OFFSET = 32, TILE_STEP = 16 };

static const char *const held_names[QG_HELD_COUNT] = {"f32",  "bf16",  "fp16",  "e4m3",  "e5m2", "int8",
                                                      "int4", "uint8", "nvfp4", "mxfp8", "mxfp4"};

const char *qg_held_name(qg_held held)
{
    return held_names[held];
}

#define CHOOSE(names, index) qg_spec_choice(context, key, value, names, QG_LENGTH(names), index)

typedef qg_status key_function(qg_context *context, const char *key, const char *value,
                               qg_kernel_plan *kernel);

static qg_status set_type(qg_context *context, const char *key, const char *value, qg_kernel_plan *kernel)
{
    static const char *const names[] = {[QG_F32] = "f32", [QG_BF16] = "bf16", [QG_FP16] = "fp16"};
    size_t type;
    QG_TRY(CHOOSE(names, &type));
    *(strcmp(key, "input") == 0 ? &kernel->input_type : &kernel->score_type) = (qg_type)type;
    /* Scores are rounded before the operands' scales are applied. */
    if (kernel->score_type == QG_FP16 &&
        (kernel->q.share != QG_SHARE_NONE || kernel->k.share != QG_SHARE_NONE))
        return QG_FAIL(
            context, QG_BAD_ARGUMENT,
            "scores=fp16 cannot hold the products of scaled Q and K; use bf16, or add qkscale=none");
    return QG_OK;
}

static bool takes_scale(qg_held held)
{
    qg_held_format format = qg_format_of(held);
    return format.element.bits <= 8 && !format.block;
}

/* An operand keeps its scales if its new format takes any, and gets one for each head if it had none. */
static void change_format(qg_operand_plan *operand, qg_held held)
{
    if (held == operand->held)
        return;
    if (!takes_scale(held) || operand->share == QG_SHARE_NONE) {
        operand->share = takes_scale(held) ? QG_SHARE_HEAD : QG_SHARE_NONE;
        operand->rule = QG_RULE_DIVIDE;
    }
    operand->held = held;
}

/* Against a lagging maximum, P would pass the offset that fills its format. */
static void leave_room_for_p(qg_kernel_plan *kernel)
{
    if (kernel->offset != 0 && !kernel->tile_relative)
        kernel->threshold = 0;
}

/* P gets the offset that fills its new format. */
static void change_p_format(qg_kernel_plan *kernel, qg_held held)
{
    static const float offsets[QG_HELD_COUNT] = {[QG_HELD_E4M3] = 8,
                                                 [QG_HELD_E5M2] = 8,
                                                 [QG_HELD_INT8] = 6.9886847f,
                                                 [QG_HELD_INT4] = 2.807355f,
                                                 [QG_HELD_UINT8] = QG_LOG2_255,
                                                 [QG_HELD_NVFP4] = QG_LOG2_2688};
    if (held == kernel->p)
        return;
    kernel->p = held;
    kernel->offset = offsets[held];
    leave_room_for_p(kernel);
}

/* The key's letters say which operands it changes. */
static qg_status set_format(qg_context *context, const char *key, const char *value, qg_kernel_plan *kernel)
{
    size_t held;
    QG_TRY(qg_spec_choice(context, "operand format", value, held_names, QG_HELD_COUNT, &held));
    if (held == QG_HELD_UINT8 && strcmp(key, "p") != 0)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "%s=uint8: only P has no sign; use int8", key);
    if (strchr(key, 'q'))
        change_format(&kernel->q, (qg_held)held);
    if (strchr(key, 'k'))
        change_format(&kernel->k, (qg_held)held);
    if (strchr(key, 'v'))
        change_format(&kernel->v, (qg_held)held);
    if (strchr(key, 'p'))
        change_p_format(kernel, (qg_held)held);
    return QG_OK;
}

/* Returns whether the operand's format has a float32 scale to share. */
static bool change_share(qg_operand_plan *operand, qg_share share)
{
    if (!takes_scale(operand->held))
        return false;
    operand->share = share;
    if (share == QG_SHARE_NONE)
        operand->rule = QG_RULE_DIVIDE;
    return true;
}

static qg_status require_scaled(qg_context *context, const char *key, bool any)
{
    return any ? QG_OK
               : QG_FAIL(context, QG_BAD_ARGUMENT,
                         "%s changes nothing here: only e4m3, e5m2, int8 and int4 operands have such scales",
                         key);
}

static qg_status set_descale(qg_context *context, const char *key, const char *value, qg_kernel_plan *kernel)
{
    enum { IN_BF16 = QG_SHARE_TILE + 1 };
    static const char *const names[] = {"none", "head", "tile", [IN_BF16] = "bf16"};
    size_t choice;
    QG_TRY(CHOOSE(names, &choice));
    qg_operand_plan *operands[] = {&kernel->q, &kernel->k, &kernel->v};
    bool any = false;
    for (size_t i = 0; i < QG_LENGTH(operands); i++) {
        if (choice != IN_BF16) {
            any |= change_share(operands[i], (qg_share)choice);
        } else if (takes_scale(operands[i]->held)) {
            operands[i]->rule = QG_RULE_DIVIDE_BF16;
            any = true;
        }
    }
    return require_scaled(context, key, any);
}

static qg_status set_qk_scale(qg_context *context, const char *key, const char *value, qg_kernel_plan *kernel)
{
    static const char *const names[] = {"none", "head", "tile", "token", "thread"};
    size_t share;
    QG_TRY(CHOOSE(names, &share));
    bool q_scaled = change_share(&kernel->q, (qg_share)share),
         k_scaled = change_share(&kernel->k, (qg_share)share);
    return require_scaled(context, key, q_scaled || k_scaled);
}

static qg_status set_v_scale(qg_context *context, const char *key, const char *value, qg_kernel_plan *kernel)
{
    static const char *const names[] = {"none", "head", "tile", [QG_SHARE_CHANNEL] = "channel"};
    size_t share;
    QG_TRY(CHOOSE(names, &share));
    return require_scaled(context, key, change_share(&kernel->v, (qg_share)share));
}

static qg_status set_tile(qg_context *context, const char *key, const char *value, qg_kernel_plan *kernel)
{
    char first[QG_SPEC_BYTES];
    snprintf(first, sizeof first, "%s", value);
    char *cross = strchr(first, 'x');
    if (cross) {
        *cross = '\0';
        QG_TRY(qg_spec_integer(context, "a tile's queries", first, 1, MOST_TILE, &kernel->tile_queries));
    }
    QG_TRY(qg_spec_integer(context, "a tile's keys", cross ? cross + 1 : first, TILE_STEP, MOST_TILE,
                           &kernel->tile_keys));
    if (kernel->tile_keys % TILE_STEP)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "%s=%s: the keys must be a multiple of %d", key, value,
                       TILE_STEP);
    return QG_OK;
}

static qg_status set_exponent(qg_context *context, const char *key, const char *value, qg_kernel_plan *kernel)
{
    bool is_offset = strcmp(key, "offset") == 0;
    int least = is_offset ? -MOST_OFFSET : 0;
    double number;
    QG_TRY(qg_spec_number(context, key, value, &number));
    if (number < least || number > MOST_OFFSET)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "%s is a power of two's exponent, from %d to %d, not %s",
                       key, least, MOST_OFFSET, value);
    *(is_offset ? &kernel->offset : &kernel->threshold) = (float)number;
    return QG_OK;
}

static void change_smoothing(qg_operand_plan *operand, bool wanted)
{
    if (!wanted || operand->smoothing == QG_SMOOTH_NONE)
        operand->smoothing = wanted ? QG_SMOOTH_F32 : QG_SMOOTH_NONE;
}

static qg_status set_smoothing(qg_context *context, const char *key, const char *value,
                               qg_kernel_plan *kernel)
{
    static const char *const names[] = {"none", "q", "k", "qk", "v", "qv", "kv", "qkv"};
    size_t bits;
    QG_TRY(CHOOSE(names, &bits));
    change_smoothing(&kernel->q, bits & 1);
    change_smoothing(&kernel->k, bits & 2);
    change_smoothing(&kernel->v, bits & 4);
    return QG_OK;
}

static qg_status set_rotation(qg_context *context, const char *key, const char *value, qg_kernel_plan *kernel)
{
    static const char *const names[] = {"none", "qk", "v", "qkv"};
    size_t bits;
    QG_TRY(CHOOSE(names, &bits));
    kernel->q.rotated = kernel->k.rotated = bits & 1;
    kernel->v.rotated = bits & 2;
    return QG_OK;
}

static qg_status set_accumulation(qg_context *context, const char *key, const char *value,
                                  qg_kernel_plan *kernel)
{
    static const char *const names[] = {"chained", "promoted", "fp16"};
    size_t choice;
    QG_TRY(CHOOSE(names, &choice));
    kernel->accumulation = (qg_pv_accumulation)choice;
    return QG_OK;
}

static qg_status set_cubic(qg_context *context, const char *key, const char *value, qg_kernel_plan *kernel)
{
    static const char *const names[] = {"none", "all", "unmasked"};
    size_t choice;
    QG_TRY(CHOOSE(names, &choice));
    kernel->cubic = (qg_cubic_use)choice;
    return QG_OK;
}

/* Keys with two values: the one for false, then the one for true. */
static qg_status set_switch(qg_context *context, const char *key, const char *value, qg_kernel_plan *kernel)
{
    const struct {
        const char *key, *names[2];
        bool *field;
    } switches[] = {{"order", {"backward", "forward"}, &kernel->first_to_last},
                    {"max", {"running", "tile"}, &kernel->tile_relative},
                    {"exp", {"hardware", "linear"}, &kernel->linear_exp2},
                    {"sum", {"unrounded", "rounded"}, &kernel->sums_rounded},
                    {"sink", {"tiled", "apart"}, &kernel->first_key_apart}};
    size_t which = 0, choice;
    while (which + 1 < QG_LENGTH(switches) && strcmp(key, switches[which].key) != 0)
        which++;
    QG_TRY(CHOOSE(switches[which].names, &choice));
    *switches[which].field = choice;
    return QG_OK;
}

static qg_status set_maximum(qg_context *context, const char *key, const char *value, qg_kernel_plan *kernel)
{
    QG_TRY(set_switch(context, key, value, kernel));
    leave_room_for_p(kernel);
    return QG_OK;
}

static qg_status set_exp2(qg_context *context, const char *key, const char *value, qg_kernel_plan *kernel)
{
    QG_TRY(set_switch(context, key, value, kernel));
    if (kernel->linear_exp2 && kernel->p != QG_HELD_E4M3)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "exp=linear makes e4m3 codes, and P is %s; add p=e4m3",
                       qg_held_name(kernel->p));
    return QG_OK;
}

/* Keys take effect in this order, whatever the SPEC's, so that a narrow key wins over a broad one. */
static const struct {
    const char *name;
    key_function *apply;
    const char *description;
} keys[] = {
    {"input", set_type, "bf16, fp16 or f32: what the inputs are first rounded to"},
    {"max", set_maximum, "running or tile: the row maximum that P is taken against"},
    {"qk", set_format, "the format of Q and K: f32, bf16, fp16, e4m3, e5m2, int8, int4, nvfp4, mxfp8, mxfp4"},
    {"pv", set_format, "the format of P and V"},
    {"q", set_format, "the format of Q alone"},
    {"k", set_format, "the format of K alone"},
    {"p", set_format, "the format of P alone, which may also be uint8"},
    {"v", set_format, "the format of V alone"},
    {"descale", set_descale, "none (a plain cast), head, tile, or bf16 (scale and division in bf16)"},
    {"qkscale", set_qk_scale, "none, head, tile, token or thread: what shares a scale in Q and K"},
    {"vscale", set_v_scale, "none, head, tile or channel: what shares a scale in V"},
    {"smooth", set_smoothing, "none, or those of qkv that lose their channel means"},
    {"rotate", set_rotation, "none, qk, v or qkv: a random Hadamard rotation of the channels"},
    {"tile", set_tile, "KEYS or QUERIESxKEYS"},
    {"order", set_switch, "forward or backward: the order of the key tiles"},
    {"scores", set_type, "f32, bf16 or fp16: what scores are rounded to, before and after the softmax scale"},
    {"offset", set_exponent, "the largest P is 2^offset"},
    {"threshold", set_exponent, "the running maximum lags by up to this many powers of two"},
    {"poly", set_cubic, "none, all or unmasked: the tiles where some columns take FA4's cubic exp2"},
    {"exp", set_exp2, "hardware or linear: an e4m3 P's code straight from the logit"},
    {"sum", set_switch, "unrounded or rounded: which P the row sum adds"},
    {"accumulate", set_accumulation, "chained, promoted (each tile added in float32) or fp16"},
    {"sink", set_switch, "tiled, or apart: key 0 is merged last, with its V unquantized"},
};

const char *qg_recipe_key_name(size_t index)
{
    return index < QG_LENGTH(keys) ? keys[index].name : NULL;
}

const char *qg_recipe_key_description(size_t index)
{
    return index < QG_LENGTH(keys) ? keys[index].description : NULL;
}

static qg_status apply_keys(qg_context *context, const qg_spec *spec, qg_kernel_plan *kernel)
{
    const char *names[QG_LENGTH(keys)], *values[QG_LENGTH(keys)] = {0};
    for (size_t i = 0; i < QG_LENGTH(keys); i++)
        names[i] = keys[i].name;
    for (size_t i = 0, which; i < spec->count; i++) {
        QG_TRY(qg_spec_choice(context, "recipe key", spec->pairs[i].key, names, QG_LENGTH(names), &which));
        values[which] = spec->pairs[i].value;
    }
    for (size_t i = 0; i < QG_LENGTH(keys); i++)
        if (values[i])
            QG_TRY(keys[i].apply(context, names[i], values[i], kernel));
    return QG_OK;
}

/* What one choice forces on the others. */
static void settle(qg_kernel_plan *kernel)
{
    bool weighted_tiles = kernel->tile_relative || kernel->v.share == QG_SHARE_TILE;
    if (kernel->tile_relative || (kernel->k.share != QG_SHARE_NONE && kernel->k.share != QG_SHARE_HEAD))
        kernel->max_domain = QG_MAX_OF_LOGITS;
    if (weighted_tiles && kernel->accumulation == QG_PV_CHAINED)
        kernel->accumulation = QG_PV_PROMOTED;
    kernel->linear_exp2 &= kernel->p == QG_HELD_E4M3;
    /* A column of ones has no block scales. */
    if (kernel->sum_order == QG_SUM_PRODUCT && (!kernel->sums_rounded || qg_format_of(kernel->p).block))
        kernel->sum_order = QG_SUM_PAIRS;
    /* The bias cancels only against the very weights that multiplied it. */
    if (kernel->v.held != QG_HELD_INT8 || kernel->p != QG_HELD_UINT8 || !kernel->sums_rounded ||
        kernel->v.share != QG_SHARE_CHANNEL)
        kernel->value_bias = 0;
}

qg_status qg_recipe_read(qg_context *context, const char *text, qg_recipe_row *recipe)
{
    const char *names[MOST_RECIPES];
    for (size_t i = 0; i < MOST_RECIPES; i++)
        names[i] = qg_recipe_name(i);
    qg_spec spec;
    size_t index;
    QG_TRY(qg_spec_split(context, "recipe", text, &spec));
    QG_TRY(qg_spec_choice(context, "recipe", spec.name, names, MOST_RECIPES, &index));
    *recipe = *qg_recipe_row_at(index);
    QG_TRY(apply_keys(context, &spec, &recipe->kernel));
    settle(&recipe->kernel);
    if (spec.count)
        recipe->recorded_dim = 0;
    return QG_OK;
}

qg_status qg_recipe_parse(qg_context *context, const char *spec, qg_recipe *recipe)
{
    qg_recipe_row row;
    QG_TRY(qg_recipe_read(context, spec, &row));
    /* FlashAttention's FP8 kernels never see the 16-bit inputs, and always give bf16. */
    bool is_fp8 = row.kernel.q.held == QG_HELD_E4M3 || row.kernel.q.held == QG_HELD_E5M2;
    *recipe = (qg_recipe){.out_type = is_fp8 ? QG_BF16 : row.kernel.input_type};
    snprintf(recipe->spec, sizeof recipe->spec, "%s", spec);
    return QG_OK;
}
