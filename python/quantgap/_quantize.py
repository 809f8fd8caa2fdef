"""Tensors in a format."""

import functools
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from quantgap._arrays import (
    Array,
    ArrayLike,
    Device,
    TypeName,
    create_tensor,
    device_of,
    new_tensor,
    on_device,
    shape_of,
    take,
    take_memory,
    tensor_of,
    type_named,
)
from quantgap._library import CData, InputError, call, ffi, lib, owned, parse, record_of, text
from quantgap._metrics import Metrics
from quantgap._tables import Table, Tabular, shape_text

BYTE = np.dtype(np.uint8)
FLOAT = np.dtype(np.float32)


@dataclass(slots=True)
class QuantizeCounts:
    """Values that were too large for their block, that became zero, and that were NaN or Inf."""

    saturated: int
    flushed: int
    non_finite: int

    def __str__(self) -> str:
        return f"{self.saturated} saturated, {self.flushed} flushed to zero, {self.non_finite} NaN or Inf"


@functools.lru_cache(maxsize=256)
def format_of(spec: str, seed: int, stream: int) -> CData:
    """Shared between calls, so never changed."""
    parsed = parse("qg_format *", lib.qg_format_parse, spec)
    parsed.seed, parsed.stream = seed, stream
    return parsed


class Quantized(Tabular):
    """A tensor as codes and scales: value = element(code) * scale of its block * global_decode."""

    __slots__ = ("_codes", "_device", "_format", "_scales", "global_decode", "global_encode", "shape")

    def __init__(self, struct: CData, device: Device) -> None:
        """Takes over the buffers of a qg_quantized."""
        c_format = struct.format
        self.shape = shape_of(struct.shape)
        self.global_encode: float = struct.global_encode
        self.global_decode: float = struct.global_decode
        self._format = (text(c_format.spec), c_format.seed, c_format.stream)
        self._device = device
        self._codes = take_memory(struct, "codes", BYTE, (*self.shape[:-1], struct.row_bytes))
        grid = (struct.scale_rows, struct.scale_columns) if struct.scales else (0, 0)
        self._scales = take_memory(
            struct, "scales", FLOAT if c_format.scale_type == lib.QG_SCALE_F32 else BYTE, grid
        )

    def _view(self) -> CData:
        parts = {
            "codes": ffi.from_buffer(self._codes),
            "code_bytes": self._codes.nbytes,
            "scales": ffi.from_buffer(self._scales),
            "scale_bytes": self._scales.nbytes,
            "global_encode": self.global_encode,
            "global_decode": self.global_decode,
        }
        shape, view = {"rank": len(self.shape), "sizes": self.shape}, ffi.new("qg_quantized *")
        call(
            lib.qg_quantized_view,
            format_of(*self._format),
            shape,
            ffi.new("qg_quantized_parts *", parts),
            view,
        )
        return view

    @property
    def format(self) -> str:
        return self._format[0]

    @property
    def block(self) -> tuple[int, int]:
        """The rows and columns that one scale covers, where all axes but the last count as rows."""
        view = self._view()
        return view.block_rows, view.block_columns

    @property
    def bits_per_element(self) -> float:
        """Codes and scales together."""
        view = self._view()
        return float(lib.qg_bits_per_element(ffi.addressof(view, "format"), ffi.addressof(view, "shape")))

    @property
    def packed(self) -> Array:
        """The codes in bytes, as in a kernel: codes of up to 4 bits share one, the even column low."""
        return on_device(self._codes.view(), self._device)

    @property
    def packed_scales(self) -> Array:
        """The block scales as stored, row-major: float32, or one-byte codes. Empty if the format has none."""
        return on_device(self._scales.view(), self._device)

    @property
    def codes(self) -> Array:
        """One code for each element, in the input's shape; uint8 for elements of up to 8 bits."""
        view = self._view()
        size = lib.qg_code_size(ffi.addressof(view, "format", "element"))
        codes: npt.NDArray[Any] = np.empty(self.shape, f"u{size}")
        call(lib.qg_unpack_codes, view, ffi.from_buffer(codes))
        return on_device(codes, self._device)

    @property
    def scales(self) -> Array:
        """The block scales in float32, [row blocks, column blocks], without the global scale."""
        scales = new_tensor()
        call(lib.qg_unpack_scales, self._view(), scales)
        return take(scales, self._device)

    @property
    def values(self) -> Array:
        """The dequantized values in float32."""
        return self.dequantize()

    def dequantize(self, out_type: TypeName = "f32") -> Array:
        """The values, each rounded once to `out_type`."""
        view = self._view()
        values = create_tensor(type_named("out_type", out_type), view.shape)
        call(lib.qg_dequantize, view, values)
        return take(values, self._device)

    def table(self) -> Table:
        row = {
            "format": self.format,
            "shape": shape_text(self.shape),
            "block": shape_text(self.block),
            "bits": self.bits_per_element,
            "global_encode": self.global_encode,
            "global_decode": self.global_decode,
        }
        return Table([row])


def quantize(x: ArrayLike, format: str, *, seed: int = 0) -> Quantized:
    """Quantizes `x` to a SPEC such as "nvfp4" or "e4m3:block=1x128". Blocks run along the last axis.

    `seed` decides a rotation's signs and stochastic rounding.
    """
    quantized = owned("qg_quantized *", lib.qg_quantized_free)
    call(lib.qg_quantize, tensor_of(x), format_of(format, seed, 0), quantized)
    return Quantized(quantized, device_of(x))


def fake_quantize(x: ArrayLike, format: str, *, out_type: TypeName = "f32", seed: int = 0) -> Array:
    """The bits of quantize(x, format).dequantize(out_type), in one pass. It carries no gradient."""
    c_format, tensor = format_of(format, seed, 0), tensor_of(x)
    values = create_tensor(type_named("out_type", out_type), tensor.shape)
    call(lib.qg_fake_quantize, tensor, c_format, values, ffi.NULL)
    return take(values, device_of(x))


def format_error(x: ArrayLike, *formats: str, seed: int = 0) -> Table:
    """The error of each format on `x`, one row for each, as qg-quantize reports it."""
    if not formats:
        raise InputError("give at least one format, such as 'nvfp4'")
    tensor, report = tensor_of(x), ffi.new("qg_format_report *")
    rows = []
    for spec in formats:
        call(lib.qg_measure_format, tensor, format_of(spec, seed, 0), report)
        error, counts = record_of(Metrics, report.error), record_of(QuantizeCounts, report.counts)
        rows.append({"format": spec, "bits": report.bits_per_element, **error.row(), **asdict(counts)})
    shown = ("format", "bits", "mse", "sqnr_db", "max_abs", "gain", "saturated", "flushed", "non_finite")
    return Table(rows, shown)
