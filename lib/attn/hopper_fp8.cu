/* FP8 throughout: FlashAttention-3's arithmetic, chained and with vLLM's two levels, and quantgap-e4m3. */
#include "attn/hopper_kernel.cuh"

using E4m3 = Arithmetic<QG_STYLE_FA3, QG_HELD_E4M3, QG_HELD_E4M3, CHAINED>;
using E5m2 = Arithmetic<QG_STYLE_FA3, QG_HELD_E5M2, QG_HELD_E5M2, CHAINED>;
using TwoLevelE4m3 = Arithmetic<QG_STYLE_FA3, QG_HELD_E4M3, QG_HELD_E4M3, PROMOTED>;
using TwoLevelE5m2 = Arithmetic<QG_STYLE_FA3, QG_HELD_E5M2, QG_HELD_E5M2, PROMOTED>;
using Own = Arithmetic<QG_STYLE_OWN_E4M3, QG_HELD_E4M3, QG_HELD_E4M3, PROMOTED>;

const qg_hopper_kernel *qg_hopper_fp8_kernel(size_t index)
{
    // clang-format off
    return kernel_at<Shape<E4m3, 64, 160, 3, OVERLAPPED>,
                     Shape<E4m3, 128, 128, 3, IN_TURN>,
                     Shape<E4m3, 128, 224, 2, OVERLAPPED | EXP_IN_ROTATION | PAIRS>,
                     Shape<E4m3, 256, 128, 2, OVERLAPPED | PAIRS>,
                     Shape<E4m3, 256, 160, 2, IN_TURN>,
                     Shape<E5m2, 64, 160, 3, IN_TURN>,
                     Shape<E5m2, 128, 224, 2, IN_TURN>,
                     Shape<E5m2, 256, 160, 2, IN_TURN>,
                     Shape<TwoLevelE4m3, 64, 128, 3, IN_TURN>,
                     Shape<TwoLevelE4m3, 128, 192, 2, IN_TURN>,
                     Shape<TwoLevelE4m3, 256, 128, 2, IN_TURN>,
                     Shape<TwoLevelE4m3, 256, 160, 2, IN_TURN>,
                     Shape<TwoLevelE5m2, 64, 128, 3, IN_TURN>,
                     Shape<TwoLevelE5m2, 128, 192, 2, IN_TURN>,
                     Shape<TwoLevelE5m2, 256, 160, 2, IN_TURN>,
                     Shape<Own, 64, 192, 3, IN_TURN>,
                     Shape<Own, 128, 256, 2, IN_TURN | PAIRS | ROOMY_LOADER>,
                     Shape<Own, 256, 128, 2, IN_TURN>>(index);
    // clang-format on
}
