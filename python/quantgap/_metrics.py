"""How values differ from a baseline, and where a `real` came from."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass

from quantgap._arrays import ArrayLike, tensor_of
from quantgap._library import CData, call, ffi, lib, record_of, text
from quantgap._tables import Row, Table, Tabular

SHOWN_METRICS = (
    "max_abs",
    "mean_abs",
    "max_rel",
    "mean_rel",
    "rmse",
    "relative_norm",
    "cosine",
    "sqnr_db",
    "gain",
)


@dataclass(slots=True, repr=False)
class Metrics(Tabular):
    """Of error = value - baseline, summed in float64. Pairs with a NaN or Inf count only in `non_finite`."""

    count: int
    non_finite: int
    max_abs: float
    mean_abs: float
    std_abs: float
    mean_error: float
    max_rel: float
    mean_rel: float
    mse: float
    rmse: float
    relative_norm: float
    cosine: float
    sqnr_db: float
    gain: float
    identical: float

    def row(self) -> Row:
        row = asdict(self)
        row["left_out"] = row.pop("non_finite")
        return row

    def table(self) -> Table:
        return Table([self.row()], (*SHOWN_METRICS, "identical", "left_out"))


@dataclass(slots=True)
class Provenance:
    """Whose arithmetic a `real` has, what computed it, and what evidence there is for that."""

    chip: str
    arithmetic: str
    engine: str
    evidence: str
    seconds: float | None  # the kernel's time, on tensor cores only

    def notes(self) -> list[str]:
        return [f"real: {self.chip} ({self.engine}; {self.evidence})", self.arithmetic]


def provenance_of(struct: CData) -> Provenance:
    return Provenance(
        text(struct.chip),
        text(struct.arithmetic),
        name_of(lib.qg_engine_name, struct.engine),
        name_of(lib.qg_evidence_name, struct.evidence),
        struct.seconds if struct.engine == lib.QG_ENGINE_TENSOR_CORES else None,
    )


@functools.cache
def name_of(naming: Callable[[int], CData], value: int) -> str:
    return text(naming(value))


@functools.cache
def comparison_indices(naming: Callable[[int], CData], count: int) -> dict[str, int]:
    return {text(naming(index)): index for index in range(count)}


class MetricsByName(Mapping[str, Metrics]):
    """A report's metrics. They are read on look-up: reading all would take a fifth of a small call's time."""

    def __init__(self, naming: Callable[[int], CData], structs: CData) -> None:
        self._indices = comparison_indices(naming, len(structs))
        self._bytes = bytes(ffi.buffer(structs))

    def __getitem__(self, name: str) -> Metrics:
        structs = ffi.from_buffer("qg_metrics[]", self._bytes)
        return record_of(Metrics, structs[self._indices[name]])

    def __iter__(self) -> Iterator[str]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)

    def __repr__(self) -> str:
        rows = [{"comparison": name, **metrics.row()} for name, metrics in self.items()]
        return repr(Table(rows, ("comparison", *SHOWN_METRICS)))


def report_table(
    setting: Row, metrics: Mapping[str, Metrics], provenance: Provenance, notes: list[str]
) -> Table:
    rows = [
        {**setting, "comparison": name, **each.row(), **asdict(provenance)} for name, each in metrics.items()
    ]
    left_out = ["left_out"] if any(each.non_finite for each in metrics.values()) else []
    return Table(rows, ("comparison", *SHOWN_METRICS, *left_out), notes + provenance.notes())


def compare(values: ArrayLike, baseline: ArrayLike, reference: ArrayLike | None = None) -> Metrics:
    """Measures `values` against `baseline`, which has the same shape.

    Relative errors divide by max(|reference|, 1e-7); the reference is the baseline unless given.
    """
    metrics = ffi.new("qg_metrics *")
    divisor = ffi.NULL if reference is None else tensor_of(reference)
    call(lib.qg_measure, tensor_of(values), tensor_of(baseline), divisor, metrics)
    return record_of(Metrics, metrics)
