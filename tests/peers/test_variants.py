"""Each `like` that says it was run against its library, on bf16 inputs.

A library that computes in its input's type gets the bf16 values as float32, unless the variant says bf16.
Each function here gives the library's (codes, scales, values), with None for what it does not return.
"""

import ml_dtypes
import numpy as np
import pytest
import torch
from compressed_tensors import quantization as ct
from compressed_tensors.compressors.nvfp4.helpers import pack_fp4_to_uint8
from compressed_tensors.quantization.lifecycle import forward as ct_forward
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from modelopt.torch.quantization import qtensor, tensor_quant
from torchao.float8.float8_utils import amax_to_scale, to_fp8_saturated
from torchao.prototype.mx_formats import constants, mx_tensor, nvfp4_tensor
from torchao.prototype.mx_formats.utils import to_blocked
from torchao.quantization import quant_primitives

ROWS, COLUMNS = 128, 512
ELEMENTS = {
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "e3m2": constants.DTYPE_FP6_E3M2,
    "e2m3": constants.DTYPE_FP6_E2M3,
    "e2m1": torch.float4_e2m1fn_x2,
}


def draw(seed):
    """Odd seeds add rows of very different sizes, zero blocks and negative zeros."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(ROWS, COLUMNS, generator=generator) * 1.7 ** (seed - 6)
    if seed % 2:
        x *= 2.0 ** torch.randint(-24, 3, (ROWS, 1), generator=generator)
        x[3, :128] = 0
        x[::5, 7::50] = -0.0
    return x.bfloat16()


def nibbles(packed):
    packed = packed.view(torch.uint8)
    return torch.stack([packed & 15, packed >> 4], -1).reshape(ROWS, COLUMNS)


def e8m0(codes):
    return codes.view(torch.uint8).view(torch.float8_e8m0fnu)


def torchao_nvfp4(x, with_global=True):
    decode = nvfp4_tensor.per_tensor_amax_to_scale(x.abs().max()) if with_global else None
    tensor = nvfp4_tensor.NVFP4Tensor.to_nvfp4(x, per_tensor_scale=decode)
    return nibbles(tensor.qdata), tensor.scale, tensor.dequantize(torch.float32)


def torchao_mx(x, element, rule):
    scales, codes = mx_tensor.to_mx(x, ELEMENTS[element], 32, mx_tensor.ScaleCalculationMode(rule))
    values = mx_tensor.to_dtype(codes, scales, ELEMENTS[element], 32, torch.float32)
    return nibbles(codes) if element == "e2m1" else codes, scales, values


def torchao_float8(x, element, axes):
    encode = amax_to_scale(x.abs().amax(axes, keepdim=True), ELEMENTS[element])
    return (
        to_fp8_saturated(x.float() * encode, ELEMENTS[element]),
        encode.reciprocal(),
        None,
    )


def torchao_integer(x, bits, block):
    limits = torch.int8, -(1 << bits - 1), (1 << bits - 1) - 1
    symmetric = quant_primitives.MappingType.SYMMETRIC
    scales, zeros = quant_primitives.choose_qparams_affine(x.float(), symmetric, block, *limits)
    codes = quant_primitives.quantize_affine(x.float(), block, scales, zeros, *limits)
    values = quant_primitives.dequantize_affine(codes, block, scales, zeros, *limits)
    return codes.view(torch.uint8) & (1 << bits) - 1, scales, values


def modelopt_nvfp4(x):
    tensor, scales, decode = qtensor.NVFP4QTensor.quantize(x, 16)
    values = tensor.dequantize(torch.float32, scale=scales, double_scale=decode, block_sizes={-1: 16})
    return nibbles(tensor._quantized_data), scales, values


def modelopt_mxfp4(x):
    tensor, scales = qtensor.MXFP4QTensor.quantize(x, 32)
    return nibbles(tensor._quantized_data), e8m0(scales), None


def modelopt_mxfp8(x):
    tensor, scales = qtensor.MXFP8QTensor.quantize(x)
    return tensor._quantized_data, e8m0(scales), None


def modelopt_float8(x, blocks):
    tensor, scales = qtensor.FP8QTensor.quantize(x.float(), block_sizes=blocks)
    return tensor._quantized_data, scales, None


def modelopt_integer(x, bits):
    """It returns only values, code / (max / amax), from which the codes follow."""
    amax, top = x.float().abs().amax(1, keepdim=True), (1 << bits - 1) - 1
    values = tensor_quant._tensor_quant(x.float(), amax, bits)
    codes = (values * (top / amax)).nan_to_num().round().to(torch.int8)
    return codes.view(torch.uint8) & (1 << bits) - 1, None, None


def compressed_tensors(x, preset, observed=torch.float32):
    arguments = ct.preset_name_to_scheme(preset, []).weights
    x = x.to(observed)
    width = arguments.group_size or (COLUMNS if arguments.strategy == "channel" else None)
    groups = x.reshape(ROWS, -1, width) if width else x.reshape(1, -1)
    encode = generate_gparam(x.min(), x.max()) if preset == "NVFP4" else None
    scales, zeros = calculate_qparams(groups.amin(-1), groups.amax(-1), arguments, encode)
    elements = ct_forward.quantize(x, scales, zeros, arguments, global_scale=encode)
    values = ct_forward.fake_quantize(x, scales, zeros, arguments, global_scale=encode)
    if arguments.type == "int":
        codes = elements.to(torch.int8).view(torch.uint8) & (1 << arguments.num_bits) - 1
    else:
        codes = (
            nibbles(pack_fp4_to_uint8(elements)) if arguments.num_bits == 4 else elements.to(ELEMENTS["e4m3"])
        )
    return codes, scales, values if observed == torch.float32 else None


CASES = {
    "nvfp4:like=torchao": (torchao_nvfp4,),
    "nvfp4:global=1:like=torchao": (torchao_nvfp4, False),
    "mxfp8:like=torchao": (torchao_mx, "e4m3", "floor"),
    **{
        f"{element}:block=1x32:scale={rule}:like=torchao": (torchao_mx, element, rule)
        for element in ELEMENTS
        for rule in ("floor", "rceil", "ceil", "even")
    },
    "e4m3:like=torchao": (torchao_float8, "e4m3", (0, 1)),
    "e5m2:block=row:like=torchao": (torchao_float8, "e5m2", 1),
    "int8:like=torchao": (torchao_integer, 8, (ROWS, COLUMNS)),
    "int4:block=1x32:like=torchao": (torchao_integer, 4, (1, 32)),
    "nvfp4:like=modelopt": (modelopt_nvfp4,),
    "mxfp4:like=modelopt": (modelopt_mxfp4,),
    "mxfp8:like=modelopt": (modelopt_mxfp8,),
    "e4m3:like=modelopt": (modelopt_float8, None),
    "e4m3:block=128x128:like=modelopt": (modelopt_float8, {-1: 128, -2: 128}),
    "int8:block=row:like=modelopt": (modelopt_integer, 8),
    "int4:block=row:like=modelopt": (modelopt_integer, 4),
    "nvfp4:like=compressed-tensors": (compressed_tensors, "NVFP4"),
    "nvfp4:like=compressed-tensors-bf16": (compressed_tensors, "NVFP4", torch.bfloat16),
    "mxfp4:like=compressed-tensors": (compressed_tensors, "MXFP4"),
    "mxfp8:like=compressed-tensors": (compressed_tensors, "MXFP8"),
    "e4m3:like=compressed-tensors": (compressed_tensors, "FP8"),
    "e4m3:block=row:like=compressed-tensors": (compressed_tensors, "FP8_DYNAMIC"),
    "int8:block=row:like=compressed-tensors": (compressed_tensors, "W8A8"),
    "int4:block=1x128:like=compressed-tensors": (compressed_tensors, "W4A16"),
}


@pytest.mark.parametrize("spec", CASES)
def test_variant(qg, spec):
    library, *arguments = CASES[spec]
    for seed in range(16):
        x = draw(seed)
        got = qg.quantize(x.view(torch.int16).numpy().view(ml_dtypes.bfloat16), spec)
        codes, scales, values = library(x, *arguments)
        if scales is not None:
            np.testing.assert_array_equal(
                got.scales.ravel(),
                scales.float().numpy().ravel(),
                f"scales, seed {seed}",
            )
        np.testing.assert_array_equal(got.codes, codes.view(torch.uint8).numpy(), f"codes, seed {seed}")
        if values is not None:
            np.testing.assert_array_equal(got.values, values.numpy(), f"values, seed {seed}")


def test_listing_is_honest(qg):
    def name_and_library(spec):
        return spec.split(":")[0], spec.split("like=")[1]

    compared = {name_and_library(spec) for spec in CASES}
    for variant in qg.variants():
        assert variant.run_against_library == (name_and_library(variant.spec.decode()) in compared), (
            variant.spec
        )


@pytest.mark.parametrize("shape", [(128, 4), (200, 342), (1, 1)])
def test_scale_layout(qg, shape):
    scales = torch.randint(1, 256, shape, dtype=torch.uint8)
    np.testing.assert_array_equal(qg.swizzle_128x4(scales.numpy()), to_blocked(scales).numpy())
