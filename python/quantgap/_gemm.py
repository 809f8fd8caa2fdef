"""Y = X @ W.T three ways."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Literal, TypedDict, Unpack

from quantgap._arrays import (
    Array,
    ArrayLike,
    TypeName,
    create_tensor,
    device_of,
    new_tensor,
    take_result,
    tensor_of,
    transposed,
    type_named,
)
from quantgap._library import (
    CData,
    InputError,
    c_text,
    call,
    choose,
    ffi,
    lib,
    owned,
    record_of,
    with_defaults,
)
from quantgap._metrics import Metrics, MetricsByName, Provenance, provenance_of, report_table
from quantgap._quantize import QuantizeCounts, Quantized, format_of
from quantgap._tables import Row, Table, Tabular, shape_text

ACCUMULATIONS = {"promoted": lib.QG_ACCUMULATE_PROMOTED, "fast": lib.QG_ACCUMULATE_FAST}


class GemmOptions(TypedDict, total=False):
    """The options of qg-gemm, with its defaults."""

    x_format: str | None  # an operand with no format of its own has `format`, or else bf16
    w_format: str | None
    chip: str | None  # by default, the formats decide
    accumulate: Literal["promoted", "fast"]
    fake_type: TypeName
    out_type: Literal["bf16", "fp16", "f32"]
    w_layout: Literal["nk", "kn"]
    seed: int


DEFAULTS: Row = {
    "x_format": None,
    "w_format": None,
    "chip": None,
    "accumulate": "promoted",
    "fake_type": "bf16",
    "out_type": "bf16",
    "w_layout": "nk",
    "seed": 0,
}


@dataclass(slots=True, repr=False, eq=False)
class GemmReport(Tabular):
    """A product three ways. `metrics` has "real_vs_reference" and the like, then each step of the chain."""

    reference: Array
    fake: Array
    real: Array
    metrics: Mapping[str, Metrics]
    provenance: Provenance
    x: Quantized
    w: Quantized  # [N, K], whatever w_layout was
    x_counts: QuantizeCounts
    w_counts: QuantizeCounts
    settings: Row

    def table(self) -> Table:
        x, w = self.x.format, self.w.format
        n, k = self.w.shape
        setting = {
            "format": x if x == w else f"x={x} w={w}",
            **self.settings,
            "m": math.prod(self.x.shape[:-1]),
            "n": n,
            "k": k,
            **{f"x_{name}": count for name, count in asdict(self.x_counts).items()},
            **{f"w_{name}": count for name, count in asdict(self.w_counts).items()},
        }
        notes = [
            f"X: {shape_text(self.x.shape)} in {x}; {self.x_counts}",
            f"W: N = {n} by K = {k} in {w}; {self.w_counts}",
            f"fake has {setting['fake_type']} operands; fake and real are rounded to {setting['out_type']}",
        ]
        return report_table(setting, self.metrics, self.provenance, notes)


def product_settings(format: str | None, options: GemmOptions) -> Row:
    settings = with_defaults(options, DEFAULTS)
    if not (format or settings["x_format"] or settings["w_format"]):
        raise InputError("give a format, such as 'nvfp4', or an x_format or a w_format")
    for operand in ("x_format", "w_format"):
        settings[operand] = settings[operand] or format or "bf16"
    return settings


def product_options(settings: Row) -> CData:
    options = ffi.new("qg_product_options *")
    options.x_format = format_of(settings["x_format"], settings["seed"], 0)[0]
    options.w_format = format_of(settings["w_format"], settings["seed"], 1)[0]
    if settings["chip"] is not None:
        call(lib.qg_chip_parse, c_text(settings["chip"]), ffi.addressof(options, "real", "chip"))
    options.real.accumulation = choose("accumulate", settings["accumulate"], ACCUMULATIONS)
    options.fake_type = type_named("fake_type", settings["fake_type"])
    options.out_type = type_named("out_type", settings["out_type"])
    return options


def weights_of(w: ArrayLike, layout: str) -> CData:
    """W as [N, K]."""
    is_kn, tensor = choose("w_layout", layout, {"nk": False, "kn": True}), tensor_of(w)
    return transposed(tensor) if is_kn and tensor.shape.rank == 2 else tensor


def gemm(x: ArrayLike, w: ArrayLike, format: str | None = None, **options: Unpack[GemmOptions]) -> GemmReport:
    """Compares reference, fake and real for x [..., K] @ w [N, K].T, as qg-gemm does."""
    settings, device = product_settings(format, options), device_of(x)
    c_options = product_options(settings)
    reference, report = new_tensor(), owned("qg_product_report *", lib.qg_product_report_free)
    call(
        lib.qg_compare_product,
        tensor_of(x),
        weights_of(w, settings["w_layout"]),
        c_options,
        reference,
        report,
    )
    return GemmReport(
        reference=take_result(reference, device),
        fake=take_result(ffi.addressof(report, "fake"), device),
        real=take_result(ffi.addressof(report, "real"), device),
        metrics=MetricsByName(lib.qg_comparison_name, report.metrics),
        provenance=provenance_of(report.provenance),
        x=Quantized(report.x, device),
        w=Quantized(report.w, device),
        x_counts=record_of(QuantizeCounts, report.x_counts),
        w_counts=record_of(QuantizeCounts, report.w_counts),
        settings=settings,
    )


def real_gemm(x: ArrayLike, w: ArrayLike, format: str | None = None, **options: Unpack[GemmOptions]) -> Array:
    """gemm(...).real alone, without the float64 products that take most of that call's time."""
    settings = product_settings(format, options)
    c_options, shape = product_options(settings), ffi.new("qg_shape *")
    tensors = tensor_of(x), weights_of(w, settings["w_layout"])
    call(lib.qg_product_shape, *(ffi.addressof(tensor, "shape") for tensor in tensors), shape)
    real = create_tensor(c_options.out_type, shape[0])
    operands = [owned("qg_quantized *", lib.qg_quantized_free) for _ in tensors]
    for tensor, name, operand in zip(tensors, ("x_format", "w_format"), operands, strict=True):
        call(lib.qg_quantize, tensor, ffi.addressof(c_options, name), operand)
    call(lib.qg_real_product, *operands, ffi.addressof(c_options, "real"), real, ffi.NULL)
    return take_result(real, device_of(x))
