"""What low precision does to a matrix product or to attention, and why.

Functions take NumPy arrays or PyTorch tensors, and give arrays of the kind of their first operand.
"""

from quantgap._attention import AttentionOptions, AttentionReport, WeightCounts, attention, real_attention
from quantgap._capture import capture
from quantgap._explain import Candidate, Explanation, explain
from quantgap._files import Group, load, read
from quantgap._gemm import GemmOptions, GemmReport, gemm, real_gemm
from quantgap._library import (
    Error,
    FileError,
    InputError,
    OutOfMemoryError,
    library_version,
    set_device,
    set_threads,
)
from quantgap._lists import chips, formats, recipes
from quantgap._metrics import Metrics, Provenance, compare
from quantgap._quantize import QuantizeCounts, Quantized, fake_quantize, format_error, quantize
from quantgap._tables import Table

__version__ = library_version()

__all__ = [
    "AttentionOptions",
    "AttentionReport",
    "Candidate",
    "Error",
    "Explanation",
    "FileError",
    "GemmOptions",
    "GemmReport",
    "Group",
    "InputError",
    "Metrics",
    "OutOfMemoryError",
    "Provenance",
    "QuantizeCounts",
    "Quantized",
    "Table",
    "WeightCounts",
    "attention",
    "capture",
    "chips",
    "compare",
    "explain",
    "fake_quantize",
    "format_error",
    "formats",
    "gemm",
    "load",
    "quantize",
    "read",
    "real_attention",
    "real_gemm",
    "recipes",
    "set_device",
    "set_threads",
]
