#include "quant/variants.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

#define NVFP4 .scale_type = QG_SCALE_UE4M3, .elements = "e2m1"
#define MX(names) .scale_type = QG_SCALE_E8M0, .elements = (names), .factor = QG_FACTOR_RECIPROCAL
#define FLOAT_SCALE(names) .scale_type = QG_SCALE_F32, .elements = (names)
#define FOUR_OVER_SIX .other_rules = QG_RULE_BIT(QG_RULE_FOUR_OVER_SIX)

enum { SOURCE_ONLY = false, RUN = true };

static const struct qg_variant_row defaults[] = {
    [QG_SCALE_NONE] = {.factor = QG_FACTOR_RECIPROCAL},
    [QG_SCALE_F32] = {.zero_scale = 1},
    [QG_SCALE_UE4M3] = {.ideal = QG_IDEAL_PRODUCT,
                        .factor = QG_FACTOR_RECIPROCAL,
                        .vanished_factor = FLT_MAX},
    [QG_SCALE_E8M0] = {.factor = QG_FACTOR_RECIPROCAL},
};

static const struct qg_variant_row rows[] = {
    {{"flashinfer", "nvfp4:like=flashinfer", "its CUDA kernel, with the approximate reciprocal", SOURCE_ONLY},
     NVFP4,
     FOUR_OVER_SIX,
     .ideal = QG_IDEAL_APPROXIMATE,
     .factor = QG_FACTOR_APPROXIMATE,
     .decode = QG_DECODE_PRODUCT,
     .vanished_factor = INFINITY,
     .absolute_error = true,
     .no_headroom = true},
    {{"flashinfer", "mxfp4:like=flashinfer", "rceil with the approximate reciprocal", SOURCE_ONLY},
     MX("e2m1 e4m3"),
     .rule = QG_RULE_RCEIL,
     .ideal = QG_IDEAL_APPROXIMATE,
     .lowest_scale_is_one = true},

    {{"vllm", "nvfp4:like=vllm", "as flashinfer, but a vanished scale gives zero codes", SOURCE_ONLY},
     NVFP4,
     .ideal = QG_IDEAL_APPROXIMATE,
     .factor = QG_FACTOR_APPROXIMATE,
     .decode = QG_DECODE_QUOTIENT},
    {{"vllm", "mxfp4:like=vllm", "the even rule", SOURCE_ONLY}, MX("e2m1"), .rule = QG_RULE_EVEN},
    {{"vllm", "int8:like=vllm", "dynamic, for each row: x * (127 / amax)", SOURCE_ONLY},
     FLOAT_SCALE("int8"),
     .block = "row",
     .factor = QG_FACTOR_FROM_AMAX},
    {{"vllm-emulation", "nvfp4:like=vllm-emulation", "vLLM's Triton emulation: x * (G / s)", SOURCE_ONLY},
     NVFP4,
     .ideal = QG_IDEAL_RECIPROCAL,
     .factor = QG_FACTOR_QUOTIENT,
     .decode = QG_DECODE_QUOTIENT},

    {{"te", "nvfp4:like=te", "TransformerEngine 2.15 and later", SOURCE_ONLY},
     NVFP4,
     FOUR_OVER_SIX,
     .ideal = QG_IDEAL_PRODUCT,
     .factor = QG_FACTOR_RECIPROCAL,
     .vanished_factor = FLT_MAX,
     .absolute_error = true},
    {{"te", "mxfp8:like=te", "rceil of amax * (1 / max)", SOURCE_ONLY},
     MX("e4m3 e5m2"),
     .rule = QG_RULE_RCEIL,
     .ideal = QG_IDEAL_RECIPROCAL},
    {{"te", "e4m3:like=te", "x * (max / amax), a power of two for ROWSxCOLUMNS blocks", SOURCE_ONLY},
     FLOAT_SCALE("e4m3 e5m2"),
     .ideal = QG_IDEAL_INVERSE_OF_FACTOR,
     .factor = QG_FACTOR_FROM_AMAX,
     .power_of_two_blocks = true},
    {{"te-2.8", "nvfp4:like=te-2.8", "TransformerEngine before 2.15: (amax / 6) * G", SOURCE_ONLY},
     NVFP4,
     .factor = QG_FACTOR_RECIPROCAL,
     .vanished_factor = FLT_MAX},
    {{"te-fast", "nvfp4:like=te-fast", "TransformerEngine with fast math: a bf16 multiplier", SOURCE_ONLY},
     NVFP4,
     .ideal = QG_IDEAL_PRODUCT,
     .factor = QG_FACTOR_QUOTIENT_IN_BF16,
     .vanished_factor = FLT_MAX},

    {{"torchao", "nvfp4:like=torchao", "block scales of at least 2^-6", RUN},
     NVFP4,
     .global = QG_GLOBAL_DECODE_FIRST,
     .ideal = QG_IDEAL_TWO_QUOTIENTS,
     .factor = QG_FACTOR_QUOTIENT,
     .decode = QG_DECODE_PRODUCT,
     .least_scale = 0x1p-6f,
     .zero_scale = 0x1p-6f},
    {{"torchao", "mxfp8:like=torchao", "to_mx, with all four rules", RUN},
     MX("e4m3 e5m2 e3m2 e2m3 e2m1"),
     .rule = QG_RULE_FLOOR,
     .ideal = QG_IDEAL_RECIPROCAL,
     .other_rules = QG_RULE_BIT(QG_RULE_RCEIL) | QG_RULE_BIT(QG_RULE_CEIL) | QG_RULE_BIT(QG_RULE_EVEN)},
    {{"torchao", "e4m3:like=torchao", "float8 training: x * (max / amax)", RUN},
     FLOAT_SCALE("e4m3 e5m2"),
     .ideal = QG_IDEAL_INVERSE_OF_FACTOR,
     .factor = QG_FACTOR_FROM_AMAX,
     .least_amax = 1e-12f},
    {{"torchao", "int8:like=torchao", "symmetric over the full range: x * (1 / (amax / 127.5))", RUN},
     FLOAT_SCALE("int8 int4"),
     .factor = QG_FACTOR_RECIPROCAL,
     .full_range = true,
     .least_scale = FLT_MIN,
     .zero_scale = FLT_MIN},

    {{"modelopt", "nvfp4:like=modelopt", "Model Optimizer's export: x / (s * D)", RUN},
     NVFP4,
     .global = QG_GLOBAL_DECODE_FIRST,
     .ideal = QG_IDEAL_ONE_QUOTIENT,
     .decode = QG_DECODE_PRODUCT,
     .zero_sign = QG_ZERO_INPUT_IS_POSITIVE,
     .least_scale = 0x1p-9f,
     .zero_scale = 1},
    {{"modelopt", "mxfp4:like=modelopt", "rceil, with ties toward zero", RUN},
     MX("e2m1"),
     .rule = QG_RULE_RCEIL,
     .rounding = QG_ROUND_TIES_ZERO,
     .zero_sign = QG_ZERO_INPUT_IS_NEGATIVE},
    {{"modelopt", "mxfp8:like=modelopt", "rceil", RUN}, MX("e4m3"), .rule = QG_RULE_RCEIL},
    {{"modelopt", "e4m3:like=modelopt", "its export: x / (amax / 448)", RUN},
     FLOAT_SCALE("e4m3"),
     .zero_scale = 1},
    {{"modelopt", "int8:like=modelopt", "its fake quantizer: x * (127 / amax)", RUN},
     FLOAT_SCALE("int8 int4"),
     .ideal = QG_IDEAL_INVERSE_OF_FACTOR,
     .factor = QG_FACTOR_FROM_AMAX,
     .ignored_amax = 0x1p-24f},

    {{"compressed-tensors", "nvfp4:like=compressed-tensors", "x / (s / G)", RUN},
     NVFP4,
     .global = QG_GLOBAL_RECIPROCAL,
     .factor = QG_FACTOR_DIVIDE_BY_QUOTIENT,
     .decode = QG_DECODE_QUOTIENT,
     .zero_sign = QG_ZERO_INPUT_IS_POSITIVE,
     .zero_scale = 0.125f},
    {{"compressed-tensors", "mxfp4:like=compressed-tensors", "the even rule, with e2m1's threshold", RUN},
     MX("e2m1 e4m3"),
     .rule = QG_RULE_EVEN,
     .even_threshold = 1.75f,
     .zero_sign = QG_ZERO_INPUT_IS_POSITIVE},
    {{"compressed-tensors", "e4m3:like=compressed-tensors", "x / (amax / 448)", RUN},
     FLOAT_SCALE("e4m3"),
     .zero_scale = FLT_EPSILON,
     .zero_sign = QG_ZERO_INPUT_IS_POSITIVE},
    {{"compressed-tensors", "int8:like=compressed-tensors", "over the full range: x / (amax / 127.5)", RUN},
     FLOAT_SCALE("int8 int4"),
     .full_range = true,
     .zero_scale = FLT_EPSILON},

    {{"compressed-tensors-bf16", "nvfp4:like=compressed-tensors-bf16",
      "the same, when it observes the range in bf16", RUN},
     NVFP4,
     .global = QG_GLOBAL_RECIPROCAL,
     .factor = QG_FACTOR_DIVIDE_BY_QUOTIENT,
     .decode = QG_DECODE_QUOTIENT,
     .zero_sign = QG_ZERO_INPUT_IS_POSITIVE,
     .zero_scale = 0.125f,
     .observes_bf16 = true},

    {{"deepgemm", "e4m3:like=deepgemm", "1x128 blocks: x * (1 / s), with amax at least 1e-4", SOURCE_ONLY},
     FLOAT_SCALE("e4m3"),
     .block = "1x128",
     .factor = QG_FACTOR_RECIPROCAL,
     .least_amax = 1e-4f},
    {{"deepgemm", "e4m3:scale=rceil:like=deepgemm", "the same with UE8M0 scales", SOURCE_ONLY},
     MX("e4m3"),
     .block = "1x128",
     .rule = QG_RULE_RCEIL,
     .least_amax = 1e-4f},
    {{"deepgemm", "e2m1:like=deepgemm", "the same for FP4, with ties toward zero", SOURCE_ONLY},
     FLOAT_SCALE("e2m1"),
     .block = "1x128",
     .factor = QG_FACTOR_RECIPROCAL,
     .least_amax = 1e-4f,
     .rounding = QG_ROUND_TIES_ZERO,
     .zero_sign = QG_ZERO_CODE_IS_POSITIVE},
    {{"deepgemm", "mxfp4:like=deepgemm", "the same with UE8M0 scales", SOURCE_ONLY},
     MX("e2m1"),
     .block = "1x128",
     .rule = QG_RULE_RCEIL,
     .least_amax = 1e-4f,
     .rounding = QG_ROUND_TIES_ZERO,
     .zero_sign = QG_ZERO_CODE_IS_POSITIVE},
    {{"deepseek", "e4m3:like=deepseek", "DeepSeek-V3's activations: as deepgemm, but x / s", SOURCE_ONLY},
     FLOAT_SCALE("e4m3"),
     .block = "1x128",
     .least_amax = 1e-4f},

    {{"fouroversix", "nvfp4:like=fouroversix", "its reference code; add scale=4over6 for the method",
      SOURCE_ONLY},
     NVFP4,
     FOUR_OVER_SIX,
     .factor = QG_FACTOR_RECIPROCAL},
    {{"sage3", "nvfp4:like=sage3", "SageAttention3: no global scale", SOURCE_ONLY},
     NVFP4,
     .factor = QG_FACTOR_RECIPROCAL,
     .no_global = true},
};

const qg_variant *qg_format_variant(size_t index)
{
    return index < QG_LENGTH(rows) ? &rows[index].about : NULL;
}

static void append(char *list, size_t size, const char *item)
{
    size_t used = strlen(list);
    snprintf(list + used, size - used, "%s%s", used ? ", " : "", item);
}

qg_status qg_find_variant(qg_context *context, const char *like, const char *element_name,
                          qg_scale_type scale_type, const struct qg_variant_row **row)
{
    *row = &defaults[scale_type];
    if (!like)
        return QG_OK;
    char libraries[256] = "", examples[256] = "";
    for (size_t i = 0; i < QG_LENGTH(rows); i++) {
        if (i == 0 || strcmp(rows[i].about.name, rows[i - 1].about.name) != 0)
            append(libraries, sizeof libraries, rows[i].about.name);
        if (strcmp(like, rows[i].about.name) != 0)
            continue;
        if (rows[i].scale_type == scale_type && strstr(rows[i].elements, element_name)) {
            *row = &rows[i];
            return QG_OK;
        }
        append(examples, sizeof examples, rows[i].about.spec);
    }
    if (!*examples)
        return QG_FAIL(context, QG_BAD_ARGUMENT, "unknown like '%s': choose from %s", like, libraries);
    return QG_FAIL(context, QG_BAD_ARGUMENT, "%s has no variant for this element and scale; it has %s", like,
                   examples);
}
