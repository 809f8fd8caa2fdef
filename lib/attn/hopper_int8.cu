/* INT8 Q and K: LiteAttention, SageAttention2 and quantgap-int8. */
#include "attn/hopper_kernel.cuh"

using Lite = Arithmetic<QG_STYLE_FA3, QG_HELD_INT8, QG_HELD_BF16, CHAINED>;
using Sage2 = Arithmetic<QG_STYLE_SAGE2, QG_HELD_INT8, QG_HELD_E4M3, PROMOTED>;
using Own = Arithmetic<QG_STYLE_OWN_INT8, QG_HELD_INT8, QG_HELD_UINT8, PROMOTED>;

const qg_hopper_kernel *qg_hopper_int8_kernel(size_t index)
{
    // clang-format off
    return kernel_at<Shape<Lite, 64, 128, 3, IN_TURN>,
                     Shape<Lite, 64, 192, 3, IN_TURN>,
                     Shape<Lite, 128, 128, 3, IN_TURN>,
                     Shape<Lite, 256, 80, 2, OVERLAPPED>,
                     Shape<Sage2, 64, 128, 3, IN_TURN>,
                     Shape<Sage2, 128, 128, 3, IN_TURN>,
                     Shape<Sage2, 256, 128, 2, IN_TURN>,
                     Shape<Own, 64, 192, 3, IN_TURN>,
                     Shape<Own, 128, 128, 3, IN_TURN>,
                     Shape<Own, 256, 128, 2, IN_TURN>>(index);
    // clang-format on
}
