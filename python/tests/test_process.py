"""Threads, forks, and the other libraries in a process."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_array_equal

import quantgap as qg

FORKING = """
import multiprocessing, quantgap as qg
qg.set_threads(3)
x = qg.read("normal:512x1024")

def work(_):
    return qg.gemm(qg.read("normal:512x1024"), x[:64], "e4m3")

expected = work(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    reports = pool.map_async(work, range(2)).get(120)
print(all((each.real == expected.real).all() for each in [*reports, work(0)]))
"""

# With so long a switch interval, the main thread gets the GIL only if the worker gives it up.
RELEASING = """
import sys, threading, quantgap as qg
x, stop, calls = qg.read("normal:1024x1024"), [], []

def work():
    while not stop and len(calls) < 1000:
        calls.append(qg.compare(x, x))

sys.setswitchinterval(1000)
threading.Thread(target=work).start()
stop.append(True)
print(len(calls) < 1000)
"""

IMPORTING = """
import hashlib, importlib, sys
for name in sys.argv[2:]:
    importlib.import_module(name)
import h5py, quantgap as qg, torch
x = qg.read("normal:256x512")
with h5py.File(sys.argv[1], "w") as file:
    file["x"] = x
report = qg.gemm(qg.read(sys.argv[1]), x, "e4m3")
assert abs(report.reference - x.astype(float) @ x.T).max() < 1e-9
tensor = torch.from_numpy(x).double()
assert abs(report.reference - (tensor @ tensor.T).numpy()).max() < 1e-9
print(hashlib.sha256(report.real.tobytes() + report.reference.tobytes()).hexdigest())
"""


def test_threads_get_their_own_results_and_errors():
    def work(number):
        x = qg.read("normal:300x512", seed=number)
        with pytest.raises(qg.InputError, match=f"'unknown{number}'"):
            qg.quantize(x, f"unknown{number}")
        return qg.gemm(x, x, "e4m3")

    with ThreadPoolExecutor(4) as pool:
        for number, report in enumerate(pool.map(work, range(12))):
            alone = work(number)
            assert_array_equal(report.real, alone.real)
            assert_array_equal(report.reference, alone.reference)


def test_other_threads_run_during_a_call(fresh_python):
    assert fresh_python(RELEASING) == "True\n"


def test_a_forked_child_can_use_threads(fresh_python):
    assert fresh_python(FORKING) == "True\n"


def test_the_order_of_imports_does_not_matter(fresh_python, tmp_path):
    order = ["quantgap", "h5py", "torch"]
    assert fresh_python(IMPORTING, tmp_path / "x.h5", *order) == fresh_python(
        IMPORTING, tmp_path / "x.h5", *order[::-1]
    )


def test_optional_packages_are_not_imported(fresh_python):
    code = "import sys, quantgap; repr(quantgap.gemm([[1]], [[2]], 'bf16')); print(*sys.modules)"
    assert {"quantgap", "torch", "pandas"} & set(fresh_python(code).split()) == {"quantgap"}
