/* FlashAttention-3's arithmetic in FP8, chained and with vLLM's two levels. */
#include "attn/hopper_kernel.cuh"

using E4m3 = Arithmetic<QG_STYLE_FA3, QG_HELD_E4M3, QG_HELD_E4M3, CHAINED>;
using TwoLevelE4m3 = Arithmetic<QG_STYLE_FA3, QG_HELD_E4M3, QG_HELD_E4M3, PROMOTED>;
using OwnE4m3 = Arithmetic<QG_STYLE_OWN_E4M3, QG_HELD_E4M3, QG_HELD_E4M3, PROMOTED>;
using E5m2 = Arithmetic<QG_STYLE_FA3, QG_HELD_E5M2, QG_HELD_E5M2, CHAINED>;
using TwoLevelE5m2 = Arithmetic<QG_STYLE_FA3, QG_HELD_E5M2, QG_HELD_E5M2, PROMOTED>;

const qg_hopper_kernel *qg_hopper_fp8_kernel(size_t index)
{
    return kernel_at<Shape<E4m3, 64, 160, 3, 0>, Shape<E4m3, 128, 128, 3, IN_TURN>,
                     Shape<E4m3, 128, 224, 2, 0>, Shape<E4m3, 256, 128, 2, 0>,
                     Shape<E4m3, 256, 160, 2, IN_TURN>, Shape<TwoLevelE4m3, 64, 128, 3, IN_TURN>,
                     Shape<TwoLevelE4m3, 128, 192, 2, IN_TURN>, Shape<TwoLevelE4m3, 256, 128, 2, IN_TURN>,
                     Shape<TwoLevelE4m3, 256, 160, 2, IN_TURN>, Shape<OwnE4m3, 64, 128, 3, IN_TURN>,
                     Shape<OwnE4m3, 128, 128, 3, IN_TURN>, Shape<OwnE4m3, 256, 128, 2, IN_TURN>,
                     Shape<E5m2, 64, 160, 3, IN_TURN>, Shape<E5m2, 128, 224, 2, IN_TURN>,
                     Shape<E5m2, 256, 160, 2, IN_TURN>, Shape<TwoLevelE5m2, 64, 160, 3, IN_TURN>,
                     Shape<TwoLevelE5m2, 128, 224, 2, IN_TURN>, Shape<TwoLevelE5m2, 256, 160, 2, IN_TURN>>(
        index);
}
