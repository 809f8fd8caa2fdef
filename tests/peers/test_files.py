"""Files that NumPy, h5py, safetensors and PyTorch write, and dumps as h5py and xarray read them."""

import os
import subprocess

import h5py
import ml_dtypes
import numpy as np
import pytest
import torch
import xarray
from safetensors.torch import save_file
from sources import assert_loads, load

VALUES = np.random.default_rng(0).standard_normal((3, 50, 7))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8"])
def test_numpy_and_h5py(tmp_path, dtype, order):
    array = VALUES.astype(dtype, order=order)
    for version in (1, 2, 3):
        with open(tmp_path / "a.npy", "wb") as file:
            np.lib.format.write_array(file, array, version=(version, 0))
        assert_loads(tmp_path / "a.npy", array)
    for save in (np.savez, np.savez_compressed):
        save(tmp_path / "a.npz", w=array, steps=np.arange(3), note="text")
        assert_loads(tmp_path / "a.npz", array)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["plain"] = array
        file.create_dataset("group/packed", data=array, chunks=(2, 16, 4), compression="gzip", shuffle=True)
    assert_loads(tmp_path / "a.h5:plain", array)
    assert_loads(tmp_path / "a.h5:/group", array)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"])
def test_ml_dtypes_arrays_are_ambiguous(tmp_path, name):
    np.save(tmp_path / "a.npy", VALUES.astype(getattr(ml_dtypes, name)))
    with pytest.raises(ValueError, match="ambiguous"):
        load(tmp_path / "a.npy")


def test_long_double_and_a_filter_of_h5py(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["long"] = VALUES.astype(np.longdouble)
        file.create_dataset("lzf", data=np.zeros(1000), compression="lzf")
    assert_loads(tmp_path / "a.h5:long", VALUES)
    with pytest.raises(ValueError, match=r"filter 32000 \(lzf\)"):
        load(tmp_path / "a.h5:lzf")


@pytest.mark.parametrize("as_zip", [True, False])
def test_torch_save_is_a_pickle(tmp_path, as_zip):
    torch.save({"w": torch.ones(3)}, tmp_path / "a.pt", _use_new_zipfile_serialization=as_zip)
    with pytest.raises(ValueError, match="pickle"):
        load(tmp_path / "a.pt")


@pytest.mark.parametrize("name", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"])
def test_every_fp8_code(tmp_path, name):
    tensor = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{name}")).reshape(4, 64)
    save_file({"w": tensor}, tmp_path / "a.safetensors")
    assert_loads(tmp_path / "a.safetensors", tensor.float().numpy())


def test_every_pair_of_fp4_codes(tmp_path):
    packed = np.arange(256, dtype=np.uint8).reshape(4, 64)
    save_file({"w": torch.from_numpy(packed).view(torch.float4_e2m1fn_x2)}, tmp_path / "a.safetensors")
    codes = np.stack([packed & 15, packed >> 4], axis=-1).reshape(4, 128)
    assert_loads(tmp_path / "a.safetensors", codes.view(ml_dtypes.float4_e2m1fn))


@pytest.mark.parametrize("engine", ["h5netcdf", "netcdf4"])
def test_xarray_opens_a_dump(tmp_path, engine):
    name = "=a/b, `c` 层"
    save_file({name: torch.from_numpy(VALUES).float()}, tmp_path / "a.safetensors")
    tool = os.path.join(os.environ["QG_BIN"], "qg-quantize")
    subprocess.run(
        [tool, "a.safetensors", "--format", "e4m3:block=1x4", "--out", "a.h5"], cwd=tmp_path, check=True
    )
    with xarray.open_datatree(tmp_path / "a.h5", engine=engine) as tree:
        assert tree.attrs["format_version"] == 1
        assert any(node.attrs.get("name") == name for node in tree.subtree)
        (group,) = [node for node in tree.subtree if "codes" in node.data_vars]
        assert group["values"].dims == group["codes"].dims
        assert not any(axis.startswith("phony") for axis in group.dims)
        elements = group["codes"].to_numpy().view(ml_dtypes.float8_e4m3fn).astype(np.float32)
        scales = np.repeat(group["scales"].to_numpy(), 4, axis=-1)[..., :7]
        np.testing.assert_array_equal(group["values"], elements * scales)
        assert_loads(f"{tmp_path}/a.h5:{group.path}", elements * scales)
