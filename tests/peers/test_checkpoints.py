"""Quantized checkpoints that their producers write, against the producers' own values."""

from types import SimpleNamespace

import modelopt.torch.quantization as mtq
import pytest
import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationConfig,
    apply_quantization_config,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.lifecycle.forward import fake_quantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.quantization import qtensor
from safetensors.torch import load_file, save_file
from sources import assert_loads, load
from transformers import FineGrainedFP8Config, LlamaConfig, LlamaForCausalLM
from transformers.integrations.finegrained_fp8 import Fp8Quantize

LAYER = "model.layers.0.mlp.up_proj"


def small_model():
    torch.manual_seed(0)
    config = LlamaConfig(
        hidden_size=256,
        intermediate_size=384,
        num_hidden_layers=1,
        num_attention_heads=2,
        vocab_size=32,
        architectures=["LlamaForCausalLM"],
    )
    return LlamaForCausalLM(config)


def calibrate(layer):
    """What llm-compressor's min-max observer does."""
    args, weight = layer.quantization_scheme.weights, layer.weight.detach()
    rows, columns = args.block_structure or (1, args.group_size or weight.shape[1])
    if args.strategy == "tensor":
        rows = weight.shape[0]
    padded = torch.nn.functional.pad(weight, (0, -weight.shape[1] % columns, 0, -weight.shape[0] % rows))
    blocks = padded.unflatten(1, (-1, columns)).unflatten(0, (-1, rows))
    global_scale = None
    if hasattr(layer, "weight_global_scale"):
        global_scale = layer.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
    scale, zero_point = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), args, global_scale)
    layer.weight_scale.data = scale.reshape(layer.weight_scale.shape)
    layer.weight_zero_point.data = zero_point.reshape(layer.weight_zero_point.shape)
    return fake_quantize(
        weight, layer.weight_scale.data, layer.weight_zero_point.data, args, global_scale=global_scale
    )


@pytest.mark.parametrize(
    "preset",
    [
        "NVFP4",
        "MXFP4",
        "MXFP6A16",
        "MXFP8",
        "FP8",
        "FP8_DYNAMIC",
        "FP8_BLOCK",
        "W8A8",
        "W4A16_ASYM",
        *(f"W{bits}A16" for bits in range(2, 9)),
    ],
)
def test_compressed_tensors(tmp_path, preset):
    torch.manual_seed(0)
    model = torch.nn.ModuleDict({"layer": torch.nn.Linear(256, 1000)})
    apply_quantization_config(
        model, QuantizationConfig(config_groups={"all": preset_name_to_scheme(preset, ["Linear"])})
    )
    expected = calibrate(model["layer"])
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    assert_loads(f"{tmp_path}:layer.weight", expected)
    compressor.update_config(tmp_path)
    assert_loads(f"{tmp_path}:layer.weight", expected)


def export_with_modelopt(folder, config):
    """Gives the weight before the export, and its tensors after it."""
    model = mtq.quantize(small_model(), getattr(mtq, config), lambda model: model(torch.arange(8)[None]))
    weight = model.get_submodule(LAYER).weight.detach().clone()
    export_hf_checkpoint(model, export_dir=folder)
    stored = {
        key.removeprefix(f"{LAYER}."): value for key, value in load_file(folder / "model.safetensors").items()
    }
    return weight, stored


@pytest.mark.parametrize(
    ("config", "kind", "block"),
    [
        ("NVFP4_DEFAULT_CFG", "NVFP4QTensor", {-1: 16}),
        ("MXFP4_DEFAULT_CFG", "MXFP4QTensor", {-1: 32}),
        ("MXFP8_DEFAULT_CFG", "MXFP8QTensor", {-1: 32}),
        ("FP8_DEFAULT_CFG", "FP8QTensor", None),
        ("FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG", "FP8QTensor", {-1: 128, -2: 128}),
    ],
)
def test_modelopt_floats(tmp_path, config, kind, block):
    weight, stored = export_with_modelopt(tmp_path, config)
    scale = stored["weight_scale"].squeeze()
    if kind == "MXFP4QTensor":
        scale = scale.reshape(-1, 1)
    codes = getattr(qtensor, kind)(weight.shape, torch.float32, stored["weight"])
    expected = codes.dequantize(scale=scale, double_scale=stored.get("weight_scale_2"), block_sizes=block)
    assert_loads(f"{tmp_path}:{LAYER}.weight", expected)


@pytest.mark.parametrize("config", ["INT4_BLOCKWISE_WEIGHT_ONLY_CFG", "INT8_WEIGHT_ONLY_CFG"])
def test_modelopt_integers(tmp_path, config):
    weight, stored = export_with_modelopt(tmp_path, config)
    scale = stored["weight_scale"].reshape(len(weight), -1)
    scale = scale.repeat_interleave(weight.shape[1] // scale.shape[1], dim=1)
    assert_loads(f"{tmp_path}:{LAYER}.weight", (weight / scale).round() * scale)


@pytest.mark.parametrize("scale_format", ["float", "ue8m0"])
def test_deepseek_layout_from_transformers_in_shards(tmp_path, scale_format):
    model = small_model()
    model.config.quantization_config = FineGrainedFP8Config(scale_fmt=scale_format)
    key, weight = f"{LAYER}.weight", model.get_submodule(LAYER).weight.detach()
    stored = Fp8Quantize(SimpleNamespace(quantization_config=model.config.quantization_config)).convert(
        {key: [weight]}
    )
    model.save_pretrained(tmp_path, state_dict=dict(stored), max_shard_size=1000)
    shards = list(tmp_path.glob("*.safetensors"))
    assert len(shards) == 2
    scale = stored[f"{key}_scale_inv"].float().repeat_interleave(128, 0).repeat_interleave(128, 1)
    assert_loads(tmp_path, stored[key].float() * scale)
    (shard,) = [path for path in shards if key in load_file(path)]
    assert_loads(shard, load(tmp_path))
