"""Reads a SOURCE through the shared library."""

import ctypes
import os

import ml_dtypes
import numpy as np

TYPES = [np.float32, np.float64, ml_dtypes.bfloat16, np.float16]


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("type", ctypes.c_int),
        ("rank", ctypes.c_size_t),
        ("sizes", ctypes.c_size_t * 8),
        ("memory", ctypes.c_int),
        ("release", ctypes.c_void_p),
    )


library = ctypes.CDLL(os.environ["QG_LIBRARY"])
library.qg_context_create.restype = ctypes.c_void_p
library.qg_last_error.restype = ctypes.c_char_p
context = ctypes.c_void_p(library.qg_context_create())


def load(source):
    tensor, zero = Tensor(), ctypes.c_uint64(0)
    if library.qg_source_load(context, os.fsencode(source), zero, zero, ctypes.byref(tensor)):
        raise ValueError(library.qg_last_error(context).decode())
    array = np.empty(tensor.sizes[: tensor.rank], TYPES[tensor.type])
    ctypes.memmove(array.ctypes.data, tensor.data, array.nbytes)
    library.qg_tensor_free(ctypes.byref(tensor))
    return array


def assert_loads(source, expected):
    np.testing.assert_array_equal(
        load(source).astype(np.float64), np.asarray(expected, np.float64), strict=True
    )
