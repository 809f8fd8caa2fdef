"""Dumps and other files, and how results print."""

import gc
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_array_equal

import quantgap as qg


@pytest.fixture
def dump_path(tool, tmp_path):
    path = tmp_path / "a dump.h5"
    tool("qg-gemm", "--x", "outliers:24x256", "--w", "normal:40x256", "--format", "mxfp4", "--out", path)
    return path


def test_a_dump_has_its_groups_and_attributes(dump_path, x):
    dump = qg.load(dump_path)
    assert (list(dump), dump.attrs["format_version"]) == (["mxfp4"], 1)
    assert set(dump["mxfp4"]) == {"reference", "fake", "real", "x", "w"}
    assert "/mxfp4/x/scales" in dump
    assert "mxfp4/real/x" not in dump
    assert "mxfp4/x/codes" in list(dump.to_pandas()["tensor"])
    group = dump["mxfp4"]
    del dump
    gc.collect()
    assert group.attrs["chip"] == "b200"
    assert_array_equal(group["x"]["scales"], qg.quantize(x, "mxfp4").scales, strict=True)
    assert_array_equal(qg.read(f"{dump_path}:/mxfp4/x/input"), x, strict=True)
    with pytest.raises(KeyError, match="nvfp4"):
        group["nvfp4"]


def test_a_later_version_is_refused(dump_path):
    with h5py.File(dump_path, "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(qg.InputError, match="version 99"):
        qg.load(dump_path)


def test_a_missing_or_cut_file_gets_the_librarys_message(dump_path):
    with pytest.raises(OSError, match=r"absent\.h5"):
        qg.load(dump_path.with_name("absent.h5"))
    dump_path.write_bytes(dump_path.read_bytes()[:5000])
    with pytest.raises(qg.InputError, match="truncated"):
        qg.load(dump_path)


def test_other_hdf5_files(tmp_path, x):
    with h5py.File(tmp_path / "mine.h5", "w") as file:
        file["layer/x"] = x.astype(">f4")
    tensors = qg.load(tmp_path / "mine.h5")
    assert_array_equal(tensors["layer/x"], x, strict=True)
    assert_array_equal(tensors["/layer/x"], x, strict=True)


def test_names_stay_text(tmp_path):
    name = "<script>$a$ & \x1b[2J\n"
    safetensors.torch.save_file({name: torch.ones(2, 3).bfloat16()}, tmp_path / "odd.safetensors")
    tensors = qg.load(tmp_path / "odd.safetensors")
    assert_array_equal(tensors[name], np.ones((2, 3), np.float32), strict=True)
    assert "&lt;script&gt;$a$ &amp; ?[2J?" in tensors._repr_html_()
    assert repr(tensors).splitlines()[1].split() == ["<script>$a$", "&", "?[2J?", "2x3", "bf16"]
    assert list(tensors.to_pandas()["tensor"]) == [name]


def test_a_table_is_aligned_and_its_frame_is_whole():
    rows = [{"name": "a", "gain": 1.0, "hidden": 1}, {"name": "longer", "gain": -0.5, "hidden": 2}]
    table = qg.Table(rows, ("name", "gain"), ["<note>"])
    assert repr(table) == "<note>\nname         gain\na        1.000000\nlonger  -0.500000"
    assert "&lt;note&gt;" in table._repr_html_()
    assert table.to_pandas().to_dict("records") == rows


def test_reports_say_where_real_came_from(x, w):
    for report in (qg.gemm(x, w, "e4m3"), qg.attention(x, w, w, "fa3-e4m3")):
        for shown in (repr(report), report._repr_html_()):
            assert f"real: h100 ({report.provenance.engine}; {report.provenance.evidence})" in shown
            assert "real_vs_fake" in shown


def test_the_manuals_example_runs(fresh_python):
    manual = Path(__file__).parents[2] / "docs" / "python.md"
    example = manual.read_text().split("```python\n")[1].split("```")[0]
    assert "--accumulate fast" in fresh_python(example)
