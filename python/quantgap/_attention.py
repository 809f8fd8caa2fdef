"""Attention three ways."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Literal, TypedDict, Unpack

from quantgap._arrays import (
    Array,
    ArrayLike,
    TypeName,
    device_of,
    new_tensor,
    take_result,
    tensor_of,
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
    parse,
    record_of,
    with_defaults,
)
from quantgap._metrics import Metrics, MetricsByName, Provenance, name_of, provenance_of, report_table
from quantgap._tables import Row, Table, Tabular

LAYOUTS = {"bshd": lib.QG_LAYOUT_BSHD, "bhsd": lib.QG_LAYOUT_BHSD}
SIZES = ("batch", "heads", "kv_heads", "queries", "keys", "dim", "rows")
SIZE_MAX = int(ffi.cast("size_t", -1))


class ProblemOptions(TypedDict, total=False):
    """What attention is computed, whatever the recipe."""

    layout: Literal["bshd", "bhsd"]  # [batch, tokens, heads, dim], or PyTorch's [batch, heads, tokens, dim]
    causal: bool
    window: tuple[int, int] | None  # the keys seen before and after a query's own; -1 for all
    top_left: bool  # the mask starts at the first key, as PyTorch's is_causal does, not ends at the last
    scale: float | None  # by default 1 / sqrt(dim)
    rows: int | None  # compute only this many evenly spaced queries of each head


class AttentionOptions(ProblemOptions, total=False):
    """The options of qg-attn, with its defaults."""

    chip: str | None  # by default this and out_type are the recipe's own
    out_type: Literal["bf16", "fp16", "f32"] | None
    fake_type: TypeName
    seed: int


PROBLEM_DEFAULTS: Row = {
    "layout": "bshd",
    "causal": False,
    "window": None,
    "top_left": False,
    "scale": None,
    "rows": None,
}
DEFAULTS: Row = {**PROBLEM_DEFAULTS, "chip": None, "out_type": None, "fake_type": "bf16", "seed": 0}


@dataclass(slots=True)
class WeightCounts:
    """The softmax weights that the mask let through, and those of them that rounding made zero or cut."""

    visible: int
    underflowed: int
    saturated: int


@dataclass(slots=True, repr=False, eq=False)
class AttentionReport(Tabular):
    """Attention three ways. `metrics` has "real_vs_reference" and the like, then each stage of the kernel."""

    reference: Array
    fake: Array
    real: Array
    lse: Array  # of `real`, [batch, heads, queries]
    metrics: Mapping[str, Metrics]
    head_errors: list[Metrics]  # `real` against the reference
    position_errors: dict[int, Metrics]  # the same for runs of queries, by the first of each
    provenance: Provenance
    weights: WeightCounts
    settings: Row

    def by_head(self) -> Table:
        return errors_by("head", enumerate(self.head_errors))

    def by_position(self) -> Table:
        return errors_by("first_query", self.position_errors.items())

    def table(self) -> Table:
        setting = {**self.settings, **{f"p_{name}": count for name, count in asdict(self.weights).items()}}
        setting["mask"] = mask_text(self.settings)
        notes = [
            "{recipe}, rounded to {out_type}; mask: {mask}",
            "Read as {layout}: batch {batch}, {heads} heads on {kv_heads} KV heads, {keys} keys, dim {dim}",
            "Computed {rows} of {queries} queries, and {stage_rows} for the stages",
            "P: of {p_visible} weights, {p_underflowed} underflowed to zero and {p_saturated} saturated",
        ]
        return report_table(setting, self.metrics, self.provenance, [n.format_map(setting) for n in notes])


def mask_text(settings: Row) -> str:
    words = ["causal"] if settings["causal"] else []
    if settings["window"] is not None:
        words.append("window {},{}".format(*settings["window"]))
    if words and settings["top_left"]:
        words.append("top-left")
    return " ".join(words) or "none"


def problem_options(settings: Row) -> CData:
    window, scale, rows = settings["window"], settings["scale"], settings["rows"]
    if scale is not None and not 0 < scale < math.inf:
        raise InputError(f"scale is a positive number, not {scale}")
    if rows is not None and rows < 1:
        raise InputError(f"rows is at least 1, not {rows}")
    options = ffi.new("qg_attention_options *", {"scale": scale or 0, "rows": rows or 0})
    options.layout = choose("layout", settings["layout"], LAYOUTS)
    options.causal, options.top_left = bool(settings["causal"]), bool(settings["top_left"])
    if window is not None:
        if not isinstance(window, tuple | list) or len(window) != 2 or min(window) < -1:
            raise InputError(f"window is (left, right), each a number of keys or -1 for all, not {window!r}")
        options.windowed = True
        options.window_left, options.window_right = (SIZE_MAX if keys == -1 else keys for keys in window)
    return options


def recipe_of(spec: str, settings: Row) -> CData:
    recipe = parse("qg_recipe *", lib.qg_recipe_parse, spec)
    recipe.seed = settings["seed"]
    if settings["chip"] is not None:
        call(lib.qg_chip_parse, c_text(settings["chip"]), ffi.addressof(recipe, "chip"))
    if settings["out_type"] is not None:
        recipe.out_type = type_named("out_type", settings["out_type"])
    return recipe


def errors_by(place: str, errors: Iterable[tuple[int, Metrics]]) -> Table:
    rows = [{place: where, **metrics.row()} for where, metrics in errors]
    return Table(rows, (place, "max_abs", "rmse", "relative_norm", "cosine", "gain"))


def attention(
    q: ArrayLike, k: ArrayLike, v: ArrayLike, recipe: str, **options: Unpack[AttentionOptions]
) -> AttentionReport:
    """Compares reference, fake and real for a recipe such as "fa3-e4m3" or "sage2", as qg-attn does.

    K and V may have fewer heads than Q. With three axes there is no batch, and with two no heads either.
    """
    settings, device = with_defaults(options, DEFAULTS), device_of(q)
    c_recipe, problem = recipe_of(recipe, settings), problem_options(settings)
    fake_type = type_named("fake_type", settings["fake_type"])
    tensors, sizes = [tensor_of(each) for each in (q, k, v)], ffi.new("qg_attention_sizes *")
    call(lib.qg_size_attention, *(ffi.addressof(each, "shape") for each in tensors), problem, sizes)
    reference, report = new_tensor(), owned("qg_attention_report *", lib.qg_attention_report_free)
    call(lib.qg_compare_attention, *tensors, c_recipe, fake_type, problem, reference, report)
    settings = {"recipe": recipe, **settings, **{name: getattr(sizes, name) for name in SIZES}}
    settings.update(stage_rows=report.stage_rows, out_type=name_of(lib.qg_type_name, c_recipe.out_type))
    position_errors = {
        lib.qg_sampled_query(sizes.queries, sizes.rows, index * report.position_rows): record_of(
            Metrics, struct
        )
        for index, struct in enumerate(report.by_position[0 : report.positions])
    }
    return AttentionReport(
        reference=take_result(reference, device),
        fake=take_result(ffi.addressof(report, "fake"), device),
        real=take_result(ffi.addressof(report, "real"), device),
        lse=take_result(ffi.addressof(report, "lse"), device),
        metrics=MetricsByName(lib.qg_attention_comparison_name, report.metrics),
        head_errors=[record_of(Metrics, report.by_head[head]) for head in range(report.heads)],
        position_errors=position_errors,
        provenance=provenance_of(report.run.provenance),
        weights=record_of(WeightCounts, report.run.weights),
        settings=settings,
    )


def real_attention(
    q: ArrayLike, k: ArrayLike, v: ArrayLike, recipe: str, **options: Unpack[AttentionOptions]
) -> Array:
    """attention(...).real alone, without the float64 work that takes most of that call's time."""
    settings, real = with_defaults(options, DEFAULTS), new_tensor()
    c_recipe, problem = recipe_of(recipe, settings), problem_options(settings)
    call(lib.qg_real_attention, *map(tensor_of, (q, k, v)), c_recipe, problem, real, ffi.NULL, ffi.NULL)
    return take_result(real, device_of(q))
