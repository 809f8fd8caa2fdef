/* FlashAttention-3's arithmetic in bf16 and fp16. */
#include "attn/hopper_kernel.cuh"

template <qg_held held> static const qg_hopper_kernel *kernel_in(size_t index)
{
    using Fa3 = Arithmetic<QG_STYLE_FA3, held, held, CHAINED>;
    // clang-format off
    return kernel_at<Shape<Fa3, 64, 128, 3, OVERLAPPED | PING_PONG>,
                     Shape<Fa3, 64, 192, 3, IN_TURN | EXP_IN_ROTATION | PAIRS>,
                     Shape<Fa3, 128, 128, 2, OVERLAPPED | PING_PONG | ROOMY_LOADER>,
                     Shape<Fa3, 128, 144, 2, OVERLAPPED | PING_PONG | PAIRS | ROOMY_LOADER>,
                     Shape<Fa3, 128, 176, 2, OVERLAPPED | PING_PONG | PAIRS | ROOMY_LOADER>,
                     Shape<Fa3, 256, 80, 2, OVERLAPPED | PAIRS | ROOMY_LOADER>,
                     Shape<Fa3, 256, 128, 2, IN_TURN>>(index);
    // clang-format on
}

const qg_hopper_kernel *qg_hopper_16_bit_kernel(size_t index)
{
    return index % 2 ? kernel_in<QG_HELD_FP16>(index / 2) : kernel_in<QG_HELD_BF16>(index / 2);
}
