"""Each chip's float instructions against Microsoft's MMA-Sim, through qg-gemm's dumps."""

import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from mmasim import nv_ptx

M, N, K = 16, 24, 192
TORCH_TYPES = {
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
}
FAMILY = ["e4m3", "e5m2", "e3m2", "e2m3", "e2m1"]
MX_SPECS = {"e4m3": "mxfp8", "e2m1": "mxfp4"} | {
    name: f"{name}:block=1x32:scale=floor" for name in ("e5m2", "e3m2", "e2m3")
}
MMA_CHIPS = {"a100": "Ampere", "ada": "Ada Lovelace", "rtx5090": "RTX Blackwell"}

# Exponents of the inputs: ordinary, widely spread, and where bf16's or MX's sums underflow and overflow.
RANGES = [(-2, 2), (-12, 9), (-74, -62), (56, 64)]


def instruction(chip, a, b):
    k = 16 if a.endswith("16") else 32
    if chip == "h100":
        return nv_ptx.WGMMA("Hopper", f"m64n8k{k}.f32.{a}.{b}")
    if chip == "b200":
        return nv_ptx.TCGen05MMA("Blackwell", f"m64n8k{k}.kind::{'f16' if k == 16 else 'f8f6f4'}.f32.{a}.{b}")
    kind = "kind::f8f6f4." if chip == "rtx5090" and k == 32 else ""
    return nv_ptx.MMA(MMA_CHIPS[chip], f"m16n8k{k}.{kind}f32.{a}.{b}.f32")


def scaled_instruction(chip, k, kind, a, b, scale):
    if chip == "b200":
        return nv_ptx.TCGen05MMABlockScale("Blackwell", f"m128n8k{k}.kind::{kind}.f32.{a}.{b}.{scale}")
    return nv_ptx.MMABlockScale("RTX Blackwell", f"m16n8k{k}.kind::{kind}.f32.{a}.{b}.f32.{scale}")


def run_quantgap(folder, chip, x_spec, w_spec, exponents):
    """Returns `real`, and each operand's codes and scales."""
    generator = np.random.default_rng(exponents[1] + 100)
    for name, rows in (("x", M), ("w", N)):
        powers = np.repeat(generator.integers(*exponents, (rows, K // 8)), 8, axis=1)
        kept = generator.random((rows, K)) < np.linspace(0.05, 1.5, rows)[:, None]
        np.save(
            folder / name, np.ldexp(generator.standard_normal((rows, K)) * kept, powers).astype(np.float32)
        )
    options = f"--x x.npy --w w.npy --x-format {x_spec} --w-format {w_spec} --chip {chip} --out y.h5"
    fixed = "--accumulate fast --out-type f32 --device cpu"
    tool = Path(os.environ["QG_BIN"], "qg-gemm")
    subprocess.run([tool, *options.split(), *fixed.split()], cwd=folder, check=True, capture_output=True)
    with h5py.File(folder / "y.h5") as dump:
        (group,) = dump.values()
        return group["real"][:], [(group[side]["codes"][:], group[side]["scales"][:]) for side in "xw"]


def as_register(codes, element):
    """The bits that the instruction reads: e2m1 sits in bits 5 to 2 of its byte."""
    if element in TORCH_TYPES:
        return torch.from_numpy(codes).view(TORCH_TYPES[element])
    return torch.from_numpy(codes << 2 if element == "e2m1" else codes)


def assert_same_bits(real, simulated):
    expected = simulated.numpy()
    assert np.array_equal(np.isnan(real), np.isnan(expected))
    assert np.array_equal(real.view(np.int32)[~np.isnan(real)], expected.view(np.int32)[~np.isnan(real)])


def chain_scaled(operation, a, b, a_scales, b_scales, steps):
    c = torch.zeros(M, N)
    for a_part, b_part, alpha, beta in zip(
        *(t.chunk(steps, 1) for t in (a, b, a_scales, b_scales)), strict=True
    ):
        c = operation(a_part, b_part.T, c, alpha, beta.T)
    return c


UNSCALED = (
    [(chip, t, t) for chip in ("a100", "ada", "h100", "b200", "rtx5090") for t in ("bf16", "f16")]
    + [(chip, a, b) for chip in ("ada", "h100") for a in FAMILY[:2] for b in FAMILY[:2]]
    + [(chip, a, b) for chip in ("b200", "rtx5090") for a in FAMILY for b in FAMILY]
)


@pytest.mark.parametrize(("chip", "a", "b"), UNSCALED)
def test_unscaled(tmp_path, chip, a, b):
    specs = [f"{'fp16' if name == 'f16' else name}:scale=none" for name in (a, b)]
    for exponents in RANGES if a == "bf16" else RANGES[:2]:
        real, ((x, _), (w, _)) = run_quantgap(tmp_path, chip, *specs, exponents)
        assert_same_bits(
            real, instruction(chip, a, b)(as_register(x, a), as_register(w, b).T, torch.zeros(M, N))
        )


@pytest.mark.parametrize("chip", ["b200", "rtx5090"])
@pytest.mark.parametrize(("a", "b"), [(a, b) for a in FAMILY for b in FAMILY if (a, b) != ("e2m1", "e2m1")])
def test_mx(tmp_path, chip, a, b):
    operation = scaled_instruction(chip, 32, "mxf8f6f4.block32", a, b, "ue8m0")
    for exponents in RANGES:
        real, ((x, x_scales), (w, w_scales)) = run_quantgap(
            tmp_path, chip, MX_SPECS[a], MX_SPECS[b], exponents
        )
        scales = [torch.from_numpy(s).to(torch.float8_e8m0fnu) for s in (x_scales, w_scales)]
        assert_same_bits(
            real, chain_scaled(operation, as_register(x, a), as_register(w, b), *scales, K // 32)
        )


@pytest.mark.parametrize("chip", ["b200", "rtx5090"])
@pytest.mark.parametrize(
    ("spec", "kind", "scale", "scale_type"),
    [
        ("nvfp4:global=1", "mxf4nvf4.block16", "ue4m3", torch.float8_e4m3fn),
        ("mxfp4", "mxf4.block32", "ue8m0", torch.float8_e8m0fnu),
    ],
)
def test_block_scaled_fp4(tmp_path, chip, spec, kind, scale, scale_type):
    operation = scaled_instruction(chip, 64, kind, "e2m1", "e2m1", scale)
    for exponents in RANGES:
        real, operands = run_quantgap(tmp_path, chip, spec, spec, exponents)
        packed = [torch.from_numpy(codes[:, ::2] | codes[:, 1::2] << 4) for codes, _ in operands]
        scales = [torch.from_numpy(scales).to(scale_type) for _, scales in operands]
        assert_same_bits(real, chain_scaled(operation, *packed, *scales, K // 64))
