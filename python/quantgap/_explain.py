"""Finding the format, chip and settings, or the mistake, behind an output from elsewhere."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Unpack, overload

from quantgap._arrays import ArrayLike, tensor_of
from quantgap._attention import DEFAULTS, PROBLEM_DEFAULTS, ProblemOptions, problem_options, recipe_of
from quantgap._gemm import GemmOptions, product_options, product_settings, weights_of
from quantgap._library import CData, call, ffi, lib, record_of, text, with_defaults
from quantgap._metrics import Metrics
from quantgap._quantize import format_of
from quantgap._tables import Table, Tabular


@dataclass(slots=True)
class Candidate:
    """One way in which the output may have been made."""

    result: str  # what the output is taken for, such as "real", "fake" or "packed codes"
    settings: str  # as the tools' options
    mistake: str  # a phrase, or empty
    identical: float  # the share of values
    error: Metrics  # the output against this candidate


@dataclass(slots=True, repr=False)
class Explanation(Tabular):
    """`best` is measured on the whole output, and `ranking` on a sample of `sampled` values."""

    verdict: str  # "exact", "close", "gain" or "none"
    summary: str
    where: str  # where the differences from `best` gather
    best: Candidate
    ranking: list[Candidate]
    tried: int
    sampled: int

    def table(self) -> Table:
        rows = [
            {
                "result": each.result,
                "settings": each.settings,
                "mistake": each.mistake,
                **each.error.row(),
                "identical": each.identical,
            }
            for each in self.ranking
        ]
        sample = f"The nearest of {self.tried} candidates, on a sample of {self.sampled} values:"
        notes = [note for note in (self.summary, self.where, sample) if note]
        return Table(rows, ("identical", "relative_norm", "gain", "result", "settings", "mistake"), notes)


def candidate_of(struct: CData) -> Candidate:
    words = text(struct.result) if struct.result else "", text(struct.settings), text(struct.mistake)
    return Candidate(*words, struct.identical, record_of(Metrics, struct.error))


def search(
    function: Callable[..., int], arguments: list[CData], hint_type: str, hints: list[CData]
) -> Explanation:
    found = ffi.new("qg_explanation *")
    call(function, *arguments, ffi.new(f"{hint_type}[]", [hint[0] for hint in hints]), len(hints), found)
    return Explanation(
        verdict=text(lib.qg_verdict_name(found.verdict)),
        summary=text(found.summary),
        where=text(found.where),
        best=candidate_of(found.best),
        ranking=[candidate_of(found.ranking[index]) for index in range(found.count)],
        tried=found.tried,
        sampled=found.sampled,
    )


@overload
def explain(
    output: ArrayLike, x: ArrayLike, /, *, hints: Sequence[str] = (), seed: int = 0
) -> Explanation: ...


@overload
def explain(
    output: ArrayLike,
    x: ArrayLike,
    w: ArrayLike,
    /,
    *,
    hints: Sequence[str | GemmOptions] = (),
    w_layout: Literal["nk", "kn"] = "nk",
    seed: int = 0,
) -> Explanation: ...


@overload
def explain(
    output: ArrayLike,
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    /,
    *,
    hints: Sequence[str] = (),
    seed: int = 0,
    **options: Unpack[ProblemOptions],
) -> Explanation: ...


def explain(
    output: ArrayLike, /, *inputs: ArrayLike, hints: Sequence[Any] = (), seed: int = 0, **options: Any
) -> Explanation:
    """Says what made `output` from the inputs: a quantizer from x, a product from x and w, or attention.

    A quantizer's output is its values, or its codes, packed codes or scales as uint8. `hints` are formats or
    recipes to try before the usual ones; for a product, a hint may also be a dict of gemm()'s options.
    """
    hints = [hints] if isinstance(hints, str | dict) else hints
    match inputs:
        case (x,):
            with_defaults(options, {})
            formats = [format_of(hint, seed, 0) for hint in hints]
            return search(lib.qg_explain_quantizer, [tensor_of(x), tensor_of(output)], "qg_format", formats)
        case (x, w):
            layout = with_defaults(options, {"w_layout": "nk"})["w_layout"]
            tensors = [tensor_of(x), weights_of(w, layout), tensor_of(output)]
            products = [product_hint(hint, seed) for hint in hints]
            return search(lib.qg_explain_product, tensors, "qg_product_options", products)
        case (_, _, _):
            problem = problem_options(with_defaults(options, PROBLEM_DEFAULTS))
            recipes = [recipe_of(hint, {**DEFAULTS, "seed": seed}) for hint in hints]
            return search(
                lib.qg_explain_attention, [*map(tensor_of, (*inputs, output)), problem], "qg_recipe", recipes
            )
    raise TypeError("explain() takes the output, then x; or x and w; or q, k and v")


def product_hint(hint: str | GemmOptions, seed: int) -> CData:
    if isinstance(hint, str):
        return product_options(product_settings(hint, {"seed": seed}))
    return product_options(product_settings(None, {"seed": seed, **hint}))
