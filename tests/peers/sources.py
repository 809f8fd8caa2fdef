"""Reads a SOURCE through the shared library."""

import ctypes
import os

import numpy as np
from binding import TYPES, Library, Tensor

library = Library(os.environ["QG_LIBRARY"])


def load(source):
    tensor, zero = Tensor(), ctypes.c_uint64(0)
    library.call("source_load", os.fsencode(source), zero, zero, tensor)
    array = np.empty(tensor.shape.sizes[: tensor.shape.rank], TYPES[tensor.type])
    ctypes.memmove(array.ctypes.data, tensor.data, array.nbytes)
    library.c.qg_tensor_free(ctypes.byref(tensor))
    return array


def assert_loads(source, expected):
    np.testing.assert_array_equal(
        load(source).astype(np.float64), np.asarray(expected, np.float64), strict=True
    )
