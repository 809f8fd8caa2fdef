"""Times calls through the Python package beside the bare C calls, which allocate their outputs too.

Arguments choose the cases that have all of those words.
"""

import sys
import time

import ml_dtypes
import torch

import quantgap as qg
from quantgap._arrays import tensor_of
from quantgap._attention import DEFAULTS, recipe_of
from quantgap._gemm import product_options, product_settings
from quantgap._library import contexts, ffi, lib
from quantgap._quantize import format_of

FORMAT, RECIPE = "nvfp4", "fa3-e4m3"


def bare(function, *arguments, outputs=(), after=()):
    """The C call on ready structs, and the freeing of what it made."""
    made = [(ffi.new(f"{name} *"), getattr(lib, f"{name}_free", None)) for name in outputs]
    everything = (contexts.context, *arguments, *(struct for struct, _ in made), *after)

    def run():
        assert function(*everything) == lib.QG_OK
        for struct, free in made:
            if free:
                free(struct)

    return run


def jobs(x, w):
    """x is [tokens, dim], and w has a few of its rows, so that products and attention stay quick."""
    c_x, c_w, c_format = tensor_of(x), tensor_of(w), format_of(FORMAT, 0, 0)
    product, recipe = product_options(product_settings(FORMAT, {})), recipe_of(RECIPE, DEFAULTS)
    return {
        "quantize": (
            lambda: qg.quantize(x, FORMAT),
            bare(lib.qg_quantize, c_x, c_format, outputs=["qg_quantized"]),
        ),
        "fake_quantize": (
            lambda: qg.fake_quantize(x, FORMAT),
            bare(lib.qg_fake_quantize, c_x, c_format, outputs=["qg_tensor"], after=[ffi.NULL]),
        ),
        "compare": (
            lambda: qg.compare(x, x),
            bare(lib.qg_measure, c_x, c_x, ffi.NULL, outputs=["qg_metrics"]),
        ),
        "gemm": (
            lambda: qg.gemm(x, w, FORMAT),
            bare(lib.qg_compare_product, c_x, c_w, product, outputs=["qg_tensor", "qg_product_report"]),
        ),
        "attention": (
            lambda: qg.attention(w, x, x, RECIPE),
            bare(
                lib.qg_compare_attention,
                *(c_w, c_x, c_x, recipe, lib.QG_BF16, ffi.NULL),
                outputs=["qg_tensor", "qg_attention_report"],
            ),
        ),
    }


def best_seconds(pair, budget=0.3):
    """The two run by turns, so that both meet the same machine."""
    times, end = ([], []), time.perf_counter() + budget
    while len(times[0]) < 7 or time.perf_counter() < end:
        for job, seconds in zip(pair, times, strict=True):
            start = time.perf_counter()
            job()
            seconds.append(time.perf_counter() - start)
    return map(min, times)


def main():
    rows = []
    for shape in ("4x32", "131072x128"):
        values = qg.read(f"normal:{shape}")
        kinds = {
            "NumPy float32": values,
            "NumPy bf16": values.astype(ml_dtypes.bfloat16),
            "PyTorch bf16": torch.from_numpy(values).bfloat16(),
        }
        for kind, x in kinds.items():
            for name, pair in jobs(x, x[:4]).items():
                if not all(word in f"{name} {kind} {shape}" for word in sys.argv[1:]):
                    continue
                python, c = best_seconds(pair)
                times = {"python_us": round(python * 1e6), "c_us": round(c * 1e6), "ratio": python / c}
                rows.append({"call": name, "input": kind, "shape": shape, **times})
    print(
        qg.Table(rows, notes=["Targets: a tiny call under 50 us, and 16M elements at a ratio of 1.1 or less"])
    )


if __name__ == "__main__":
    main()
