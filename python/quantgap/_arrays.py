"""Users' arrays as the library's tensors, and back. PyTorch is never imported for a user who has not."""

import functools
import math
import sys
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Union

import ml_dtypes
import numpy as np
import numpy.typing as npt

from quantgap._library import CData, InputError, call, choose, ffi, lib, owned

if TYPE_CHECKING:
    import torch

ArrayLike: TypeAlias = Union[npt.ArrayLike, "torch.Tensor"]
Array: TypeAlias = Any  # a NumPy array or a PyTorch tensor, as the input was
Device: TypeAlias = Union["torch.device", None]  # None stands for NumPy
TypeName: TypeAlias = Literal["bf16", "fp16", "f32", "f64"]

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
DTYPES: dict[int, np.dtype[Any]] = {
    lib.QG_F32: np.dtype(np.float32),
    lib.QG_F64: np.dtype(np.float64),
    lib.QG_BF16: BFLOAT16,
    lib.QG_FP16: np.dtype(np.float16),
}
TYPES = {dtype: c_type for c_type, dtype in DTYPES.items()}
TYPES_BY_NAME = {"bf16": lib.QG_BF16, "fp16": lib.QG_FP16, "f32": lib.QG_F32, "f64": lib.QG_F64}


def type_named(what: str, name: str) -> int:
    return int(choose(what, name, TYPES_BY_NAME))


def device_of(array: Any) -> Device:
    torch = sys.modules.get("torch")
    return array.device if torch and isinstance(array, torch.Tensor) else None


def numpy_of_torch(tensor: "torch.Tensor") -> npt.NDArray[Any]:
    torch = sys.modules["torch"]
    if tensor.dtype == torch.bfloat16:
        values: npt.NDArray[Any] = tensor.resolve_neg().view(torch.int16).cpu().numpy().view(BFLOAT16)
        return values
    if tensor.dtype.itemsize == 1 and tensor.dtype.is_floating_point:
        if tensor.dtype == getattr(torch, "float4_e2m1fn_x2", None):
            raise InputError(
                "float4_e2m1fn_x2 packs two codes in a byte: give explain() its .view(torch.uint8)"
            )
        tensor = tensor.detach().cpu().float()
    return tensor.numpy(force=True)


@functools.cache
def holding_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The library's type for values of any other type or byte order."""
    for known in TYPES:
        if dtype.type is known.type:
            return known
    if not np.can_cast(dtype, np.float64, "same_kind"):
        raise InputError(f"a tensor must hold real numbers, not {dtype}")
    return np.dtype(np.float32 if dtype.itemsize <= 2 else np.float64)


def numpy_of(values: Any) -> npt.NDArray[Any]:
    if type(values) is np.ndarray:
        return values
    if device_of(values) is not None:
        return numpy_of_torch(values)
    if np.ma.is_masked(values):
        raise InputError("a masked array's hidden values would count: pass its .filled(0) or .compressed()")
    return np.asarray(values)


def view(array: npt.NDArray[Any]) -> CData:
    """A qg_tensor over a plain array, which it keeps alive."""
    if array.ndim > lib.QG_MAX_RANK:
        raise InputError(f"a tensor has {array.ndim} axes, and the limit is {lib.QG_MAX_RANK}")
    data = ffi.from_buffer(array)
    tensor = ffi.new("qg_tensor *", {"data": data, "type": TYPES[array.dtype]})
    tensor.shape = {"rank": array.ndim, "sizes": array.shape}
    return ffi.gc(tensor, lambda _: data)


def new_tensor() -> CData:
    return owned("qg_tensor *", lib.qg_tensor_free)


def transposed(matrix: CData) -> CData:
    result = new_tensor()
    call(lib.qg_tensor_swap_axes, matrix, 0, 1, result)
    return result


def tensor_of(values: ArrayLike) -> CData:
    """A qg_tensor with these values, in their own memory if the library can read that."""
    array = numpy_of(values)
    if array.dtype not in TYPES:
        array = array.astype(holding_dtype(array.dtype))
    flags = array.flags
    if flags.aligned and flags.c_contiguous:
        return view(array)
    if flags.aligned and flags.f_contiguous and array.ndim == 2:
        return transposed(view(array.T))  # several times quicker than NumPy's copy
    return view(array.copy())


def shape_of(shape: CData) -> tuple[int, ...]:
    return tuple(ffi.unpack(shape.sizes, shape.rank))


def take_memory(owner: CData, field: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> npt.NDArray[Any]:
    """Moves a buffer out of a struct and into an array, whose last view then frees it."""
    pointer = getattr(owner, field)
    if not pointer:
        return np.empty(shape, dtype)
    setattr(owner, field, ffi.NULL)
    memory = ffi.buffer(ffi.gc(pointer, owner.release), math.prod(shape) * dtype.itemsize)
    return np.ndarray(shape, dtype, memory)


def on_device(array: npt.NDArray[Any], device: Device) -> Array:
    if device is None:
        return array
    torch = sys.modules["torch"]
    if array.dtype is BFLOAT16:
        tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    else:
        tensor = torch.from_numpy(array)
    return tensor if device == tensor.device else tensor.to(device)


def take(tensor: CData, device: Device) -> Array:
    return on_device(take_memory(tensor, "data", DTYPES[tensor.type], shape_of(tensor.shape)), device)


def take_result(tensor: CData, device: Device) -> Array:
    """As take(), but NumPy gets 16-bit values in float32: its sums in their own type would be wrong."""
    if device is None and tensor.type in (lib.QG_BF16, lib.QG_FP16):
        narrow, tensor = tensor, new_tensor()
        call(lib.qg_tensor_convert, narrow, lib.QG_F32, tensor)
    return take(tensor, device)


def create_tensor(c_type: int, shape: CData) -> CData:
    tensor = new_tensor()
    call(lib.qg_tensor_create, c_type, shape, tensor)
    return tensor
