/* FlashAttention-4's softmax on Hopper's adders. FP4 and MXFP8 Q and K come expanded to bf16. */
#include "attn/hopper_kernel.cuh"

template <qg_held qk, qg_held p> static const qg_hopper_kernel *kernel_in(size_t index)
{
    using Fa4 = Arithmetic<QG_STYLE_FA4, qk, p, CHAINED>;
    return kernel_at<Shape<Fa4, 64, 128, 3, IN_TURN>, Shape<Fa4, 128, 128, 2, IN_TURN>,
                     Shape<Fa4, 256, 128, 2, IN_TURN>>(index);
}

const qg_hopper_kernel *qg_hopper_fa4_kernel(size_t index)
{
    const qg_hopper_kernel *(*const types[])(size_t) = {
        kernel_in<QG_HELD_BF16, QG_HELD_BF16>, kernel_in<QG_HELD_BF16, QG_HELD_E4M3>,
        kernel_in<QG_HELD_E4M3, QG_HELD_E4M3>, kernel_in<QG_HELD_E5M2, QG_HELD_E5M2>};
    return types[index % QG_LENGTH(types)](index / QG_LENGTH(types));
}
