"""Watching a model's linear and attention layers while it runs."""

import contextlib
import functools
import math
import re
import threading
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import safetensors.torch
import torch
from transformers import AttentionInterface, PreTrainedModel
from transformers.pytorch_utils import Conv1D

from quantgap._library import FileError, InputError
from quantgap._tables import Table, shape_text

PLAIN_TYPES = (torch.float64, torch.float32, torch.bfloat16, torch.float16)
SCORE_CHANGES = {"softcap": "a soft cap", "position_bias": "a position bias", "s_aux": "attention sinks"}

patching = threading.Lock()  # the attention interface belongs to the whole process


def kept(tensor: torch.Tensor) -> torch.Tensor:
    """A copy on the host, since the model may write over its own."""
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)


def without_padding(inputs: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The batch, or if it is padded, each text alone: padding would count as data, and be attended to."""
    mask, tokens = inputs.get("attention_mask"), inputs.get("input_ids", inputs.get("inputs_embeds"))
    if tokens is not None and not isinstance(tokens, torch.Tensor):
        raise InputError('the inputs must be tensors: call the tokenizer with return_tensors="pt"')
    if mask is None or tokens is None or mask.shape != tokens.shape[:2] or mask.all():
        yield inputs
        return
    for row, is_token in enumerate(mask.bool()):
        alone = dict(inputs)
        for name, value in inputs.items():
            if isinstance(value, torch.Tensor) and value.shape[:1] == mask.shape[:1]:
                follows_mask = value.shape[:2] == mask.shape and not name.startswith("decoder_")
                alone[name] = value[row, is_token][None] if follows_mask else value[row, None]
        yield alone


class Recorder:
    def __init__(self, model: torch.nn.Module, pattern: str) -> None:
        self.model, self.pattern = model, pattern
        self.names = {
            module: name or "model" for name, module in model.named_modules() if re.search(pattern, name)
        }
        self.activations: dict[torch.nn.Module, list[torch.Tensor]] = defaultdict(list)
        self.attention_calls: Counter[torch.nn.Module] = Counter()
        self.saw_attention = False
        self.layers: dict[str, dict[str, torch.Tensor]] = {}
        self.omissions: dict[str, str] = {}  # what the file leaves out, and the first layer that has it

    def run(self, inputs: Mapping[str, Any] | torch.Tensor) -> None:
        device = next(self.model.parameters(), torch.empty(0)).device
        with patching, self.watching(), torch.no_grad():
            if isinstance(inputs, torch.Tensor):
                self.model(inputs.to(device))
            else:
                for batch in without_padding(inputs):
                    self.model(**{k: v.to(device) if torch.is_tensor(v) else v for k, v in batch.items()})
        self.add_linear_layers()
        if not self.layers:
            raise InputError(
                f"the model ran no linear or attention layer whose name matches {self.pattern!r}"
            )
        self.warn_of_omissions()

    def warn_of_omissions(self) -> None:
        for module, name in self.names.items():
            if "expert" in name and any(each.ndim == 3 for each in module.parameters(recurse=False)):
                self.omissions.setdefault("fused experts", name)
        if isinstance(self.model, PreTrainedModel) and not self.saw_attention:
            self.omissions["attention that bypasses transformers' AttentionInterface"] = type(
                self.model
            ).__name__
        for what, place in self.omissions.items():
            warnings.warn(f"the capture leaves out {what}, as in {place}", stacklevel=4)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        choose_attention = AttentionInterface.get_interface

        def choose_watched(*arguments: Any, **keywords: Any) -> Callable[..., Any]:
            return functools.partial(self.on_attention, choose_attention(*arguments, **keywords))

        with contextlib.ExitStack() as undo:
            undo.enter_context(mock.patch.object(AttentionInterface, "get_interface", choose_watched))
            for module in self.model.modules():
                undo.callback(setattr, module, "training", module.training)
            self.model.eval()
            for module in self.names:
                if isinstance(module, torch.nn.Linear | Conv1D):
                    undo.enter_context(module.register_forward_pre_hook(self.on_linear, with_kwargs=True))
            yield

    def on_linear(
        self, module: torch.nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        self.activations[module].append(kept((*arguments, *keywords.values())[0]))

    def on_attention(
        self, attend: Callable[..., Any], module: torch.nn.Module, *arguments: Any, **keywords: Any
    ) -> Any:
        self.saw_attention = True
        if module in self.names:
            self.add_attention(module, *arguments, **keywords)
        return attend(module, *arguments, **keywords)

    def add_attention(
        self,
        module: torch.nn.Module,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        *_: Any,
        **keywords: Any,
    ) -> None:
        self.attention_calls[module] += 1
        calls = self.attention_calls[module]
        name = self.names[module] + (f"#{calls}" if calls > 1 else "")
        q, k, v = (kept(tensor.transpose(1, 2)) for tensor in (query, key, value))
        # The tools scale scores by 1 / sqrt(dim), so Q carries whatever else the model's scale has.
        scale = keywords.get("scaling")
        if scale is not None and not math.isclose(factor := scale * math.sqrt(q.shape[-1]), 1, rel_tol=1e-6):
            q = q.float() * factor
        v = torch.nn.functional.pad(
            v, (0, max(k.shape[-1] - v.shape[-1], 0))
        )  # as kernels need for latent attention
        self.layers[name] = {"q": q, "k": k, "v": v}
        causal = keywords.get("is_causal")
        if getattr(module, "is_causal", False) if causal is None else causal:
            self.layers[name]["causal"] = torch.tensor(True)
        for keyword, what in SCORE_CHANGES.items():
            if keywords.get(keyword) is not None:
                self.omissions.setdefault(f"{what} on the scores", name)
        if (window := keywords.get("sliding_window")) and window < k.shape[1]:
            self.omissions.setdefault(f"a sliding window of {window} keys", name)

    def add_linear_layers(self) -> None:
        storages = set()
        for module, calls in self.activations.items():
            name, weight = self.names[module], module.weight
            assert isinstance(weight, torch.Tensor)
            if weight.dtype not in PLAIN_TYPES or weight.is_meta or type(weight.data) is not torch.Tensor:
                self.omissions.setdefault("layers whose weights are quantized or offloaded", name)
                continue
            w = (weight.T if isinstance(module, Conv1D) else weight).detach().cpu().contiguous()
            if w.untyped_storage().data_ptr() in storages:  # safetensors refuses tied tensors
                w = w.clone()
            storages.add(w.untyped_storage().data_ptr())
            x = calls[0] if len(calls) == 1 else torch.cat([each.reshape(-1, w.shape[1]) for each in calls])
            self.layers.setdefault(name, {}).update(x=x, w=w)

    def save(self, path: str) -> None:
        tensors = {
            f"{layer}.{part}": tensor
            for layer, parts in self.layers.items()
            for part, tensor in parts.items()
        }
        try:
            safetensors.torch.save_file(tensors, path)
        except safetensors.SafetensorError as error:
            raise FileError(f"cannot write the capture: {error}") from error

    def table(self) -> Table:
        rows = [
            {
                "layer": layer,
                "kind": "linear"
                if "w" in parts
                else "causal attention"
                if "causal" in parts
                else "attention",
                "tensors": ", ".join(
                    f"{part} {shape_text(parts[part].shape)}" for part in parts if part != "causal"
                ),
            }
            for layer, parts in self.layers.items()
        ]
        return Table(rows)
