#include "tests/support/attention_cases.h"

#include "core/bits.h"
#include "tests/support/tensors.h"

#include <inttypes.h>
#include <stdio.h>

const attention_setting plain_setting = {"plain", 1, 2, 1, 19, 470, {0}, NORMAL_INPUTS, QG_BF16};
const attention_setting causal_setting = {"causal",       1,      2, 1, 70, 290, {.causal = true},
                                          OUTLIER_INPUTS, QG_BF16};
const attention_setting window_setting = {
    "window",
    2,
    2,
    2,
    420,
    530,
    {QG_LAYOUT_BHSD, .windowed = true, .window_left = 250, .window_right = 37, .scale = 0.03},
    SHIFTED_INPUTS,
    QG_FP16};

const char *kernel_recipe(size_t index)
{
    static const char *const recipes[] = {"fa3-bf16",
                                          "fa3-fp16",
                                          "fa3-e4m3",
                                          "fa3-e4m3:tile=128",
                                          "vllm-e4m3",
                                          "fa3-e4m3:qk=e5m2:pv=e5m2",
                                          "vllm-e4m3:qk=e5m2:pv=e5m2",
                                          "fa4-e4m3",
                                          "fa4-e5m2",
                                          "fa4-nvfp4",
                                          "fa4-nvfp4:pv=e4m3",
                                          "lite-int8",
                                          "sage2",
                                          "quantgap-int8",
                                          "quantgap-e4m3"};
    return index < QG_LENGTH(recipes) ? recipes[index] : NULL;
}

static qg_tensor draw_operand(qg_context *context, const attention_case *which, uint64_t operand)
{
    static const double shifts[] = {1, -1, 2};
    const attention_setting *setting = which->setting;
    size_t tokens = operand ? setting->keys : setting->queries,
           heads = operand ? setting->kv_heads : setting->heads;
    bool heads_first = setting->options.layout == QG_LAYOUT_BHSD, zeros = setting->inputs == ZERO_Q + operand;
    qg_shape shape = {
        4, {setting->batches, heads_first ? heads : tokens, heads_first ? tokens : heads, which->dim}};
    qg_tensor tensor = drawn_tensor(context, setting->inputs == OUTLIER_INPUTS ? QG_OUTLIERS : QG_NORMAL,
                                    3 * which->seed + operand, setting->input_type, shape);
    double factor = zeros                            ? 0
                    : setting->inputs == HUGE_INPUTS ? 4096
                                                     : 1,
           shift = setting->inputs == SHIFTED_INPUTS ? shifts[operand] : 0;
    for (size_t i = 0; (factor != 1 || shift != 0) && i < qg_count(&shape); i++)
        set_value(&tensor, i, value_at(&tensor, i) * factor + shift);
    return tensor;
}

attention_inputs draw_attention_inputs(qg_context *context, const attention_case *which)
{
    return (attention_inputs){draw_operand(context, which, 0), draw_operand(context, which, 1),
                              draw_operand(context, which, 2)};
}

qg_recipe recipe_of_case(qg_context *context, const attention_case *which)
{
    qg_recipe recipe;
    assert_ok(context, qg_recipe_parse(context, which->recipe, &recipe));
    if (which->chip)
        assert_ok(context, qg_chip_parse(context, which->chip, &recipe.chip));
    recipe.seed = which->seed;
    return recipe;
}

attention_result run_attention_case(qg_context *context, const attention_case *which,
                                    const attention_inputs *inputs, bool unrounded)
{
    const qg_attention_options *options = &which->setting->options;
    attention_result result = {0};
    if (!which->recipe) {
        assert_ok(context, qg_reference_attention(context, &inputs->q, &inputs->k, &inputs->v, options,
                                                  &result.output, &result.lse));
        return result;
    }
    qg_recipe recipe = recipe_of_case(context, which);
    if (unrounded)
        recipe.out_type = QG_F32;
    assert_ok(context, qg_real_attention(context, &inputs->q, &inputs->k, &inputs->v, &recipe, options,
                                         &result.output, &result.lse, &result.run));
    return result;
}

static uint64_t digest_of_output(qg_context *context, const attention_case *which,
                                 const attention_inputs *inputs, bool unrounded)
{
    attention_result result = run_attention_case(context, which, inputs, unrounded);
    uint64_t digest = 0xCBF29CE484222325;
    for (size_t i = 0; i < qg_count(&result.output.shape) * qg_type_size(result.output.type); i++)
        digest = (digest ^ ((const uint8_t *)result.output.data)[i]) * 0x100000001B3;
    free_tensors(&result.output, &result.lse);
    return digest;
}

bool make_recorded_line(qg_context *context, size_t index, char line[RECORDED_LINE_BYTES])
{
    enum { DIMS = 3, SETTINGS = 2 };
    attention_case which = {kernel_recipe(index / SETTINGS / DIMS), "h100",
                            (size_t)64 << index / SETTINGS % DIMS,
                            index % SETTINGS ? &causal_setting : &plain_setting, 0};
    if (!which.recipe)
        return false;
    attention_inputs inputs = draw_attention_inputs(context, &which);
    snprintf(line, RECORDED_LINE_BYTES, "%s,%zu,%s,%016" PRIx64 ",%016" PRIx64 "\n", which.recipe, which.dim,
             which.setting->name, digest_of_output(context, &which, &inputs, false),
             digest_of_output(context, &which, &inputs, true));
    free_tensors(&inputs.q, &inputs.k, &inputs.v);
    return true;
}
