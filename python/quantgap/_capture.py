"""Saving what a model's layers compute with, for qg-gemm --capture and qg-attn --capture."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Union

from quantgap._files import writing
from quantgap._tables import Table

if TYPE_CHECKING:
    import torch


def capture(
    model: "torch.nn.Module",
    inputs: Union[Mapping[str, Any], "torch.Tensor"],
    path: str | os.PathLike[str],
    *,
    layers: str = "",
) -> Table:
    """Runs a Hugging Face model once, and saves its layers' operands as a safetensors file.

    A linear layer gives LAYER.x and LAYER.w ([N, K]); an attention layer gives LAYER.q, LAYER.k and LAYER.v
    ([batch, tokens, heads, dim]). `inputs` is what the tokenizer returned, or the model's first argument.
    `layers` is a regular expression to search for in the layers' names. The model runs in evaluation mode and
    is left as it was. Returns the list of layers.
    """
    from quantgap._recorder import Recorder  # needs PyTorch and transformers

    with writing(path) as temporary:
        recorder = Recorder(model, layers)
        recorder.run(inputs)
        recorder.save(temporary)
    return recorder.table()
