"""As much of libquantgap as the peer tests need, through ctypes."""

import ctypes as c
from dataclasses import dataclass

import ml_dtypes
import numpy as np

TYPES = [np.dtype(t) for t in (np.float32, np.float64, ml_dtypes.bfloat16, np.float16)]


def fields(kind, names):
    return [(name, kind) for name in names.split()]


class Shape(c.Structure):
    _fields_ = [("rank", c.c_size_t), ("sizes", c.c_size_t * 8)]


class Tensor(c.Structure):
    _fields_ = [
        ("data", c.c_void_p),
        ("type", c.c_int),
        ("shape", Shape),
        ("memory", c.c_int),
        ("release", c.c_void_p),
    ]


class Format(c.Structure):
    _fields_ = [
        ("spec", c.c_char * 160),
        *fields(c.c_int32, "bits exponent_bits mantissa_bits min_exponent specials"),
        ("max", c.c_float),
        ("scale_type", c.c_int),
        *fields(c.c_size_t, "block_rows block_columns rotation"),
        *fields(c.c_uint64, "seed stream"),
        *fields(c.c_int, "scale_rule rounding overflow"),
        *fields(c.c_float, "given_encode given_decode"),
        ("variant", c.c_void_p),
    ]


class Quantized(c.Structure):
    _fields_ = [
        ("format", Format),
        ("shape", Shape),
        ("memory", c.c_int),
        ("codes", c.c_void_p),
        ("row_bytes", c.c_size_t),
        ("scales", c.c_void_p),
        *fields(c.c_size_t, "scale_rows scale_columns block_rows block_columns"),
        *fields(c.c_float, "global_encode global_decode"),
        ("release", c.c_void_p),
    ]


class ScaleGrid(c.Structure):
    _fields_ = [("layout", c.c_int), *fields(c.c_size_t, "batches rows heads columns")]


class Variant(c.Structure):
    _fields_ = [
        *fields(c.c_char_p, "name spec description"),
        ("run_against_library", c.c_bool),
    ]


@dataclass
class Result:
    codes: np.ndarray  # one for each element
    scales: np.ndarray  # float32 values, without the global scale
    global_encode: np.float32
    global_decode: np.float32
    values: np.ndarray


def view(array):
    """A qg_tensor over a contiguous array, which must outlive it."""
    assert array.flags.c_contiguous
    shape = Shape(array.ndim, (c.c_size_t * 8)(*array.shape))
    return Tensor(array.ctypes.data, TYPES.index(array.dtype), shape)


class Library:
    def __init__(self, path):
        self.c = c.CDLL(path)
        self.c.qg_context_create.restype = c.c_void_p
        self.c.qg_last_error.restype = c.c_char_p
        self.c.qg_scale_grid_bytes.restype = c.c_size_t
        self.c.qg_format_variant.restype = c.POINTER(Variant)
        self.context = c.c_void_p(self.c.qg_context_create())

    def call(self, name, *arguments):
        """Calls qg_NAME(context, ...), passing structures by address, and raises its error."""
        passed = [c.byref(a) if isinstance(a, c.Structure) else a for a in arguments]
        if getattr(self.c, f"qg_{name}")(self.context, *passed):
            raise ValueError(self.c.qg_last_error(self.context).decode())

    def quantize(self, array, spec):
        parsed, quantized = Format(), Quantized()
        self.call("format_parse", spec.encode(), parsed)
        self.call("quantize", view(array), parsed, quantized)
        codes = np.empty(array.shape, np.uint8 if parsed.bits <= 8 else np.uint16)
        scales = np.empty((quantized.scale_rows, quantized.scale_columns), np.float32)
        values = np.empty(array.shape, np.float32)
        self.call("unpack_codes", quantized, c.c_void_p(codes.ctypes.data))
        self.call("unpack_scales", quantized, view(scales))
        self.call("dequantize", quantized, view(values))
        encode, decode = (
            np.float32(quantized.global_encode),
            np.float32(quantized.global_decode),
        )
        self.c.qg_quantized_free(c.byref(quantized))
        return Result(codes, scales, encode, decode, values)

    def swizzle_128x4(self, scales):
        grid = ScaleGrid(1, 1, scales.shape[0], 1, scales.shape[1])
        swizzled = np.empty(self.c.qg_scale_grid_bytes(c.byref(grid)), np.uint8)
        self.c.qg_swizzle_scales(
            c.byref(grid),
            c.c_void_p(scales.ctypes.data),
            c.c_void_p(swizzled.ctypes.data),
        )
        return swizzled

    def variants(self):
        found = []
        while variant := self.c.qg_format_variant(c.c_size_t(len(found))):
            found.append(variant.contents)
        return found
