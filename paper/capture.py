"""Captures the operands of SmolLM2's layers, as linear.safetensors and attention.safetensors in a folder."""

import sys
from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer

import quantgap

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = Path("/usr/share/common-licenses/GPL-3")  # long, and on every Debian system
LINEAR_TOKENS = 256  # more tokens would not lengthen a linear layer's sums

folder = Path(sys.argv[1])
model = AutoModel.from_pretrained(MODEL, dtype=torch.bfloat16)
tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT.read_text(), return_tensors="pt").input_ids
tokens = tokens[:, : model.config.max_position_embeddings]
quantgap.capture(model, tokens[:, :LINEAR_TOKENS], folder / "linear.safetensors", layers="_proj$")
quantgap.capture(model, tokens, folder / "attention.safetensors", layers="self_attn$")
