"""Captures of small models with random weights, held against what the models computed."""

import os

import pytest
import safetensors.torch
import torch
import transformers
from torch.testing import assert_close

import quantgap as qg

TOKENS = torch.arange(1, 41).reshape(2, 20)


def llama(**settings):
    config = transformers.LlamaConfig(
        vocab_size=64,
        hidden_size=128,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,
        **settings,
    )
    return transformers.LlamaForCausalLM(config)


def gpt2(**settings):
    sizes = {"vocab_size": 64, "n_embd": 64, "n_layer": 2, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, initializer_range=0.2, **settings))


def bert():
    sizes = {"vocab_size": 64, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.BertModel(
        transformers.BertConfig(**sizes, intermediate_size=96, initializer_range=0.2)
    )


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "capture.safetensors"


def captured(model, inputs, path, **options):
    qg.capture(model, inputs, path, **options)
    return {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}


@pytest.mark.parametrize(
    ("make", "layer", "next_layer", "causal"),
    [
        (llama, "model.layers.1.self_attn", "model.layers.1.self_attn.o_proj", True),
        (
            lambda: llama(attn_implementation="eager"),
            "model.layers.1.self_attn",
            "model.layers.1.self_attn.o_proj",
            True,
        ),
        (
            lambda: gpt2(scale_attn_by_inverse_layer_idx=True),
            "transformer.h.1.attn",
            "transformer.h.1.attn.c_proj",
            True,
        ),
        (bert, "encoder.layer.0.attention.self", "encoder.layer.0.attention.output.dense", False),
    ],
)
def test_attention_of_the_capture_is_the_models(path, make, layer, next_layer, causal):
    tensors = captured(make(), {"input_ids": TOKENS}, path)
    assert (f"{layer}.causal" in tensors) == causal
    report = qg.attention(*(tensors[f"{layer}.{part}"] for part in "qkv"), "fa3-bf16", causal=causal)
    assert_close(report.reference.flatten(2).float(), tensors[f"{next_layer}.x"], rtol=0, atol=1e-4)


def test_grouped_heads_and_types_are_kept(path):
    tensors = captured(llama().bfloat16(), TOKENS, path, layers=r"0\.self_attn$")
    assert {name[-1]: (*tensor.shape, tensor.dtype) for name, tensor in tensors.items() if tensor.ndim} == {
        "q": (2, 20, 4, 32, torch.bfloat16),
        "k": (2, 20, 2, 32, torch.bfloat16),
        "v": (2, 20, 2, 32, torch.bfloat16),
    }


@pytest.mark.parametrize(("make", "layer"), [(llama, "lm_head"), (gpt2, "transformer.h.1.mlp.c_fc")])
def test_x_times_w_is_the_layers_output(path, make, layer):
    model, outputs = make(), []
    model.get_submodule(layer).register_forward_hook(lambda _, __, output: outputs.append(output))
    tensors = captured(model, TOKENS, path)
    assert_close(tensors[f"{layer}.x"] @ tensors[f"{layer}.w"].T, outputs[0], rtol=0, atol=1e-4)


def test_repeated_and_tied_layers(path):
    first, second = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)
    second.weight = first.weight
    inputs = torch.randn(3, 8)
    tensors = captured(torch.nn.Sequential(first, second, first), inputs, path)
    assert_close(tensors["0.x"], torch.cat([inputs, second(first(inputs))]))
    assert torch.equal(tensors["1.w"], tensors["0.w"])


def test_padding_is_left_out(path):
    model, mask = llama(), torch.ones_like(TOKENS)
    mask[1, :8] = 0
    padded = captured(model, {"input_ids": TOKENS, "attention_mask": mask}, path)
    alone = captured(model, TOKENS[1:, 8:], path)
    assert torch.equal(padded["lm_head.x"][20:], alone["lm_head.x"][0])
    assert torch.equal(padded["model.layers.1.self_attn#2.k"], alone["model.layers.1.self_attn.k"])


def test_a_narrow_v_is_padded(path):
    sizes = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "q_lora_rank": 32, "kv_lora_rank": 32}
    tensors = captured(
        transformers.DeepseekV3Model(transformers.DeepseekV3Config(**sizes, **heads)), TOKENS, path
    )
    report = qg.attention(*(tensors[f"layers.0.self_attn.{part}"] for part in "qkv"), "fa3-bf16", causal=True)
    assert_close(report.reference[..., :128].flatten(2).float(), tensors["layers.0.self_attn.o_proj.x"])


def test_what_the_tools_cannot_replay_is_named(path):
    sizes = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    config = transformers.MixtralConfig(
        **sizes, num_attention_heads=2, num_key_value_heads=1, sliding_window=8
    )
    with (
        pytest.warns(UserWarning, match="fused experts"),
        pytest.warns(UserWarning, match="window of 8 keys"),
    ):
        qg.capture(transformers.MixtralModel(config), TOKENS, path)


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_and_an_older_file_are_left_alone(path, fails):
    model = gpt2().train()
    model.transformer.h[0].eval()

    def state():
        modules = [(m.training, len(m._forward_pre_hooks)) for m in model.modules()]
        weights = [(p.data_ptr(), p.requires_grad, p.sum().item()) for p in model.parameters()]
        interface = transformers.AttentionInterface.get_interface
        return modules, weights, interface, model.config.to_dict(), torch.get_rng_state().tolist()

    before = state()
    path.write_text("older")
    path.chmod(0o640)
    if fails:
        with pytest.raises(IndexError):
            qg.capture(model, TOKENS + 1000, path)
    else:
        qg.capture(model, TOKENS, path)
    assert state() == before
    assert (path.read_bytes() == b"older") == fails
    assert (os.listdir(path.parent), path.stat().st_mode & 0o777) == ([path.name], 0o640)


def test_bad_requests(path):
    with pytest.raises(qg.InputError, match="matches 'absent'"):
        qg.capture(gpt2(), TOKENS, path, layers="absent")
    with pytest.raises(qg.FileError, match="No such file"):
        qg.capture(gpt2(), TOKENS, path / "inner.safetensors")
    with pytest.raises(qg.InputError, match="return_tensors"):
        qg.capture(gpt2(), {"input_ids": [1, 2], "attention_mask": [1, 1]}, path)
    assert not path.exists()


def test_the_tools_rank_the_layers(tool, path):
    layers = qg.capture(llama(), TOKENS, path).to_pandas().groupby("kind")["layer"].apply(set)
    products = tool("qg-gemm", "--capture", path, "--format", "nvfp4")
    attentions = tool("qg-attn", "--capture", path, "--recipe", "fa3-e4m3")
    assert {row["layer"] for row in products} == layers["linear"]
    assert {(row["layer"], row["mask"]) for row in attentions} == {
        (n, "causal") for n in layers["causal attention"]
    }
