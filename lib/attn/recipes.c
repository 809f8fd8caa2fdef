/* The recipes, as read from each kernel's source. docs/attention.md names the versions. */
#include "attn/recipes.h"

#include "attn/scaling.h"

static const qg_tile_table fa3_16_bit_tiles = {
    {192, 192, 128, 128, 128}, {{192, 144, 176, 112, 80}, {128, 144, 128, 112, 80}, {128, 128, 128, 96, 64}}};
static const qg_tile_table fa3_fp8_tiles = {
    {192, 192, 128, 128, 128},
    {{160, 128, 224, 160, 128}, {160, 128, 224, 160, 128}, {160, 128, 224, 160, 64}}};
static const qg_tile_table vllm_tiles = {
    {192, 192, 128, 128, 128},
    {{128, 128, 192, 160, 128}, {128, 128, 192, 160, 128}, {128, 128, 192, 160, 64}}};
static const qg_tile_table lite_int8_tiles = {
    {192, 192, 192, 128, 128}, {{192, 128, 128, 80, 80}, {128, 128, 128, 80, 80}, {128, 128, 128, 80, 80}}};
static const qg_tile_table own_e4m3_tiles = {
    {192, 128, 128, 128, 128},
    {{192, 256, 256, 128, 128}, {192, 256, 256, 128, 128}, {192, 256, 256, 128, 128}}};
static const qg_tile_table own_int8_tiles = {
    {192, 192, 192, 128, 128},
    {{192, 128, 128, 128, 128}, {192, 128, 128, 128, 128}, {192, 128, 128, 128, 128}}};

#define ALL_IN(format, sharing)                                                                              \
    .q = {.held = (format), .share = (sharing)}, .k = {.held = (format), .share = (sharing)},                \
    .v = {.held = (format), .share = (sharing)}, .p = (format)
#define FA4_LOOP .tile_queries = 128, .tile_keys = 128, .cubic = QG_CUBIC_ALWAYS, .sum_order = QG_SUM_COLUMNS

static const qg_recipe_row recipes[] = {
    {"fa3-bf16", "FlashAttention-3 in bf16", .chip = "h100", .recorded_dim = 256, .tiles = &fa3_16_bit_tiles,
     .kernel = {.input_type = QG_BF16, ALL_IN(QG_HELD_BF16, QG_SHARE_NONE)}},
    {"fa3-fp16", "FlashAttention-3 in fp16", .chip = "h100", .tiles = &fa3_16_bit_tiles,
     .kernel = {.input_type = QG_FP16, ALL_IN(QG_HELD_FP16, QG_SHARE_NONE)}},
    {"fa3-e4m3", "FlashAttention-3 in FP8, with one descale for each KV head", .chip = "h100",
     .recorded_dim = 256, .tiles = &fa3_fp8_tiles,
     .kernel = {.input_type = QG_BF16, ALL_IN(QG_HELD_E4M3, QG_SHARE_HEAD), .offset = 8}},
    {"vllm-e4m3", "vLLM's FlashAttention-3 in FP8, which adds each tile in float32", .chip = "h100",
     .tiles = &vllm_tiles,
     .kernel = {.input_type = QG_BF16,
                ALL_IN(QG_HELD_E4M3, QG_SHARE_HEAD),
                .offset = 8,
                .accumulation = QG_PV_PROMOTED}},
    {"fa4-bf16", "FlashAttention-4 in bf16", .chip = "b200",
     .kernel = {.input_type = QG_BF16, ALL_IN(QG_HELD_BF16, QG_SHARE_NONE), FA4_LOOP, .threshold = 8}},
    {"fa4-e4m3", "FlashAttention-4 in e4m3", .chip = "b200",
     .kernel = {.input_type = QG_BF16, ALL_IN(QG_HELD_E4M3, QG_SHARE_HEAD), FA4_LOOP, .offset = 8}},
    {"fa4-e5m2", "FlashAttention-4 in e5m2", .chip = "b200",
     .kernel = {.input_type = QG_BF16, ALL_IN(QG_HELD_E5M2, QG_SHARE_HEAD), FA4_LOOP, .offset = 8}},
    {"fa4-nvfp4", "FastVideo's FlashAttention-4: NVFP4 Q and K, bf16 P and V", .chip = "b200",
     .kernel =
         {
             .input_type = QG_BF16,
             .q = {.held = QG_HELD_NVFP4, .rule = QG_RULE_FLASHINFER},
             .k = {.held = QG_HELD_NVFP4, .rule = QG_RULE_FLASHINFER},
             .v = {.held = QG_HELD_BF16},
             .p = QG_HELD_BF16,
             FA4_LOOP,
         }},
    {"lite-bf16", "LiteAttention in bf16, without skipping", .chip = "h100", .tiles = &fa3_16_bit_tiles,
     .kernel = {.input_type = QG_BF16, ALL_IN(QG_HELD_BF16, QG_SHARE_NONE)}},
    {"lite-int8", "LiteAttention: INT8 Q and K by tile, bf16 P and V, without skipping", .chip = "h100",
     .tiles = &lite_int8_tiles,
     .kernel =
         {
             .input_type = QG_BF16,
             .q = {.held = QG_HELD_INT8, .share = QG_SHARE_TILE, .rule = QG_RULE_LITE_Q},
             .k = {.held = QG_HELD_INT8,
                   .share = QG_SHARE_TILE,
                   .rule = QG_RULE_LITE_K,
                   .smoothing = QG_SMOOTH_F32},
             .v = {.held = QG_HELD_BF16},
             .p = QG_HELD_BF16,
             .max_domain = QG_MAX_OF_LOGITS,
         }},
    {"sage1", "SageAttention: INT8 Q and K by tile, fp16 P and V with an fp16 accumulator", .chip = "h100",
     .kernel =
         {
             .input_type = QG_BF16,
             .q = {.held = QG_HELD_INT8, .share = QG_SHARE_TILE, .rule = QG_RULE_SAGE1_Q},
             .k = {.held = QG_HELD_INT8,
                   .share = QG_SHARE_TILE,
                   .rule = QG_RULE_SAGE1,
                   .smoothing = QG_SMOOTH_INPUT},
             .v = {.held = QG_HELD_FP16},
             .p = QG_HELD_FP16,
             .tile_queries = 128,
             .tile_keys = 64,
             .first_to_last = true,
             .max_domain = QG_MAX_OF_LOGITS,
             .accumulation = QG_PV_FP16,
         }},
    {"sage2", "SageAttention2 on Hopper: INT8 Q and K by thread, e4m3 P and V", .chip = "h100",
     .recorded_dim = 128,
     .kernel =
         {
             .input_type = QG_BF16,
             .q = {.held = QG_HELD_INT8, .share = QG_SHARE_THREAD, .rule = QG_RULE_SAGE2},
             .k = {.held = QG_HELD_INT8,
                   .share = QG_SHARE_THREAD,
                   .rule = QG_RULE_SAGE2,
                   .smoothing = QG_SMOOTH_INPUT},
             .v = {.held = QG_HELD_E4M3, .share = QG_SHARE_CHANNEL, .rule = QG_RULE_SAGE2_V},
             .p = QG_HELD_E4M3,
             .tile_queries = 64,
             .tile_keys = 128,
             .first_to_last = true,
             .max_domain = QG_MAX_OF_LOGITS,
             .offset = 8.807f,
             .scales_last_tile = true,
             .sum_order = QG_SUM_QUADS,
             .accumulation = QG_PV_PROMOTED,
         }},
    {"sage3", "SageAttention3: NVFP4 throughout, with Q and K smoothed", .chip = "rtx5090",
     .kernel =
         {
             .input_type = QG_BF16,
             .q = {.held = QG_HELD_NVFP4, .smoothing = QG_SMOOTH_INPUT},
             .k = {.held = QG_HELD_NVFP4, .smoothing = QG_SMOOTH_INPUT},
             .v = {.held = QG_HELD_NVFP4},
             .p = QG_HELD_NVFP4,
             .tile_queries = 128,
             .tile_keys = 128,
             .offset = QG_LOG2_2688,
             .accumulation = QG_PV_PROMOTED,
         }},
    {"quantgap-int8", "ours: rotated INT8 Q, K and V, and uint8 P against each tile's maximum",
     .chip = "h100", .recorded_dim = 256, .tiles = &own_int8_tiles,
     .kernel =
         {
             .input_type = QG_BF16,
             .q = {.held = QG_HELD_INT8, .share = QG_SHARE_TOKEN, .rule = QG_RULE_MULTIPLY, .rotated = true},
             .k = {.held = QG_HELD_INT8,
                   .share = QG_SHARE_THREAD,
                   .rule = QG_RULE_MULTIPLY,
                   .smoothing = QG_SMOOTH_F32,
                   .rotated = true},
             .v =
                 {.held = QG_HELD_INT8, .share = QG_SHARE_CHANNEL, .rule = QG_RULE_MULTIPLY, .rotated = true},
             .p = QG_HELD_UINT8,
             .first_to_last = true,
             .max_domain = QG_MAX_OF_LOGITS,
             .offset = QG_LOG2_255,
             .threshold = 8,
             .tile_relative = true,
             .sum_order = QG_SUM_PRODUCT,
             .sums_rounded = true,
             .accumulation = QG_PV_PROMOTED,
             .value_bias = 128,
             .first_key_apart = true,
         }},
    {"quantgap-e4m3",
     "ours: rotated e4m3 Q and K, e4m3 P straight from the logits, and each tile added in float32",
     .chip = "h100", .recorded_dim = 256, .tiles = &own_e4m3_tiles,
     .kernel =
         {
             .input_type = QG_BF16,
             .q = {.held = QG_HELD_E4M3, .share = QG_SHARE_TOKEN, .rule = QG_RULE_MULTIPLY, .rotated = true},
             .k = {.held = QG_HELD_E4M3,
                   .share = QG_SHARE_HEAD,
                   .rule = QG_RULE_MULTIPLY,
                   .smoothing = QG_SMOOTH_F32,
                   .rotated = true},
             .v = {.held = QG_HELD_E4M3, .share = QG_SHARE_HEAD, .rule = QG_RULE_MULTIPLY},
             .p = QG_HELD_E4M3,
             .first_to_last = true,
             .max_domain = QG_MAX_OF_LOGITS,
             .offset = QG_LOG2_448,
             .threshold = 8,
             .tile_relative = true,
             .linear_exp2 = true,
             .sum_order = QG_SUM_PRODUCT,
             .sums_rounded = true,
             .accumulation = QG_PV_PROMOTED,
         }},
};

const qg_recipe_row *qg_recipe_row_at(size_t index)
{
    return index < QG_LENGTH(recipes) ? &recipes[index] : NULL;
}

const char *qg_recipe_name(size_t index)
{
    return index < QG_LENGTH(recipes) ? recipes[index].name : NULL;
}

const char *qg_recipe_description(size_t index)
{
    return index < QG_LENGTH(recipes) ? recipes[index].description : NULL;
}
