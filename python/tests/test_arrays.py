"""Every kind of array gives the result of a plain one, and results own their memory."""

import gc
import pickle
import resource

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import quantgap as qg
from quantgap._arrays import tensor_of
from quantgap._library import ffi

NUMPY_TYPES = [
    *("<f2", ">f2", "<f4", ">f4", "<f8", ">f8", "longdouble", "i1", ">i2", "i8", "u1"),
    *(
        "bfloat16",
        "float8_e4m3fn",
        "float8_e5m2",
        "float8_e4m3fnuz",
        "float6_e2m3fn",
        "float4_e2m1fn",
        "int4",
    ),
    np.dtype(ml_dtypes.bfloat16).newbyteorder(),
]
TORCH_TYPES = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int8"]
VALUES = np.array([[0, 1, 2], [3, 4, 6]], np.float32)  # exact in every type

LAYOUTS = {
    "transposed": lambda a: a.T,
    "strided": lambda a: a[::2, 1::3],
    "reversed": lambda a: a[::-1, ::-1],
    "permuted": lambda a: a.reshape(4, 6, 256).transpose(2, 0, 1),
    "broadcast": lambda a: np.broadcast_to(a[0], (3, 256)),
    "unaligned": lambda a: np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1),
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype),
    "scalar": lambda a: a[0, 0],
    "no rows": lambda a: a[:0],
    "no columns": lambda a: a[:, :0],
    "list": lambda a: a.tolist(),
}


def unchanged(values):
    return qg.fake_quantize(values, "f32")


@pytest.mark.parametrize("dtype", NUMPY_TYPES, ids=str)
def test_numpy_types(dtype):
    native = VALUES.astype(np.dtype(dtype).newbyteorder("="))
    stored = native if np.dtype(dtype).isnative else native.byteswap().view(dtype)
    assert_array_equal(unchanged(stored), VALUES, strict=True)


@pytest.mark.parametrize("name", TORCH_TYPES)
def test_torch_types(name):
    tensor = torch.from_numpy(VALUES).to(getattr(torch, name))
    assert torch.equal(unchanged(tensor), torch.from_numpy(VALUES))
    assert torch.equal(unchanged(tensor.T), torch.from_numpy(VALUES.T))
    assert torch.equal(unchanged(tensor[1, 2]), torch.tensor(6.0))
    assert unchanged(tensor[:0]).shape == (0, 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn])
def test_a_tensor_may_require_grad(dtype):
    weight = torch.nn.Parameter(torch.from_numpy(VALUES).to(dtype))
    assert torch.equal(unchanged(weight), torch.from_numpy(VALUES))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_gpu_tensor_gets_its_result_there(x):
    result = qg.fake_quantize(torch.from_numpy(x).bfloat16().cuda(), "nvfp4")
    assert result.is_cuda
    assert_array_equal(result.cpu(), qg.fake_quantize(x, "nvfp4"))


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(x, layout, dtype):
    array = LAYOUTS[layout](x.astype(dtype))
    plain = np.array(array, np.float32, order="C")
    assert_array_equal(unchanged(array), plain, strict=True)
    assert_array_equal(qg.quantize(array, "nvfp4").values, qg.fake_quantize(plain, "nvfp4"), strict=True)


def test_plain_inputs_are_not_copied(x):
    tensor = torch.from_numpy(x).bfloat16().requires_grad_()
    assert int(ffi.cast("uintptr_t", tensor_of(x).data)) == x.ctypes.data
    assert int(ffi.cast("uintptr_t", tensor_of(tensor).data)) == tensor.data_ptr()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ones(4, complex), "real numbers"),
        (np.array(["1"]), "real numbers"),
        (np.zeros(4, "V2"), "real numbers"),
        (None, "real numbers"),
        (torch.ones(4, dtype=torch.complex64), "real numbers"),
        (torch.zeros(4, dtype=torch.uint8).view(torch.float4_e2m1fn_x2), "two codes"),
        (np.ma.masked_greater(VALUES, 3), "masked"),
        (np.ones((1,) * 9), "9 axes"),
    ],
)
def test_other_things_are_refused(values, message):
    with pytest.raises(qg.InputError, match=message):
        unchanged(values)


def test_numpy_gets_reports_in_float32_and_pytorch_in_the_output_type(x, w):
    real = qg.gemm(x, w, "e4m3").real
    real_tensor = qg.gemm(torch.from_numpy(x), w, "e4m3").real
    assert (real.dtype, real_tensor.dtype) == (np.float32, torch.bfloat16)
    assert_array_equal(real_tensor.float(), real)


def test_views_outlive_their_results(x, w):
    def parts():
        report = qg.gemm(torch.from_numpy(x), w, "nvfp4")
        return [report.reference[1:], report.w.packed[1:], qg.quantize(x, "mxfp4").packed_scales.T]

    views = parts()
    copies = [np.asarray(view).copy() for view in views]
    gc.collect()
    for _ in range(8):
        qg.gemm(-3 * x, w[::-1], "nvfp4")
    for view, copy in zip(views, copies, strict=True):
        assert_array_equal(view, copy)


def test_results_and_failures_leak_nothing():
    def resident_bytes():
        with open("/proc/self/statm") as numbers:
            return int(numbers.read().split()[1]) * resource.getpagesize()

    big = qg.read("normal:16384x64")  # every buffer below has at least half a megabyte

    def work(times):
        for _ in range(times):
            assert qg.quantize(big.T, "nvfp4").values.shape == (64, 16384)
            qg.gemm(big, big[:16], "e4m3")
            qg.real_gemm(big, big[:16], "e4m3")
            qg.attention(big[:4096], big[:4], big[:4], "fa3-bf16")
            with pytest.raises(qg.InputError):
                qg.gemm(big.T, big, "e4m3")

    work(5)
    before = resident_bytes()
    work(60)
    assert resident_bytes() - before < 24 << 20


def test_results_can_be_pickled(x, w):
    report = qg.gemm(x, w, "nvfp4:rotate=16", seed=3)
    copy = pickle.loads(pickle.dumps(report))
    assert repr(copy) == repr(report)
    assert_array_equal(copy.w.values, report.w.values)
