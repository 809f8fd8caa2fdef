"""Each function gives what the tools, or another library, give."""

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import quantgap as qg

X, W = "outliers:24x256", "normal:40x256"
Q, KV = "normal:2x48x4x64", "normal:2x80x2x64"


def flags(options):
    for name, value in options.items():
        yield "--" + name.replace("_", "-")
        if value is not True:
            yield ",".join(map(str, value)) if isinstance(value, tuple) else value


def assert_same_rows(result, csv_rows):
    """Every column that both have is the same."""
    frame = result.to_pandas()
    assert len(frame) == len(csv_rows)
    for ours, theirs in zip(frame.to_dict("records"), csv_rows, strict=True):
        shared = (ours.keys() & theirs.keys()) - {"seconds", "scale"}
        assert shared >= {"mse", "sqnr_db", "gain", "left_out"}
        for name in shared:
            if isinstance(ours[name], str):
                assert ours[name] == theirs[name], name
            elif not (name == "rows" and "stage_rows" in ours):
                assert ours[name] == pytest.approx(float(theirs[name]), rel=1e-8), name


@pytest.fixture
def qkv():
    return [qg.read(source, stream=stream) for stream, source in enumerate((Q, KV, KV))]


def test_a_cast_is_that_of_ml_dtypes(x):
    cast, quantized = x.astype(ml_dtypes.float8_e4m3fn), qg.quantize(x, "e4m3:scale=none")
    assert_array_equal(quantized.codes, cast.view(np.uint8), strict=True)
    assert_array_equal(quantized.values, cast.astype(np.float32), strict=True)


def test_the_parts_of_a_quantized_tensor_make_its_values(x):
    quantized = qg.quantize(x, "nvfp4")
    codes = quantized.codes
    assert (quantized.shape, quantized.block) == (x.shape, (1, 16))
    assert_array_equal(quantized.packed, codes[:, ::2] | codes[:, 1::2] << 4)
    assert_array_equal(quantized.packed_scales.view(ml_dtypes.float8_e4m3fn).astype("f4"), quantized.scales)
    elements = codes.view(ml_dtypes.float4_e2m1fn).astype(np.float64)
    values = elements * quantized.scales.repeat(16, axis=1) * quantized.global_decode
    assert_array_equal(quantized.dequantize("f64"), values, strict=True)


@pytest.mark.parametrize("name", [row["name"] for row in qg.formats().rows if row["name"].islower()])
@pytest.mark.parametrize("out_type", ["f32", "bf16"])
def test_fake_quantize_is_quantize_then_dequantize(x, name, out_type):
    ragged = x[:, :75]
    expected = qg.quantize(ragged, name).dequantize(out_type)
    assert_array_equal(qg.fake_quantize(ragged, name, out_type=out_type), expected, strict=True)


def test_format_error_is_the_tools(tool):
    specs = ["mxfp4", "int8:block=row:round=stochastic"]
    rows = tool("qg-quantize", X, "--format", specs[0], "--format", specs[1], "--seed", 5)
    assert_same_rows(qg.format_error(qg.read(X, seed=5), *specs, seed=5), rows)


def test_compare():
    metrics = qg.compare([1.0, 5.0, np.nan], [1.0, 2.0, 3.0], reference=[1.0, 6.0, 1.0])
    assert (metrics.count, metrics.non_finite, metrics.max_abs, metrics.max_rel) == (2, 1, 3, 0.5)
    assert (metrics.mse, metrics.gain, metrics.identical) == (4.5, 2.2, 0.5)


@pytest.mark.parametrize(
    "options",
    [
        {"format": "nvfp4"},
        {"format": "e4m3", "accumulate": "fast", "out_type": "f32", "fake_type": "fp16", "chip": "ada"},
        {"w_format": "int4:block=1x64"},
        {"format": "mxfp4:round=stochastic:rotate=32", "x_format": "mxfp8:rotate=32", "seed": 7},
        {"format": "mxfp4", "w_layout": "kn"},
    ],
    ids=str,
)
def test_gemm_is_the_tools(tool, tmp_path, options):
    w_source, seed = "normal:256x40" if "w_layout" in options else W, options.get("seed", 0)
    rows = tool("qg-gemm", "--x", X, "--w", w_source, *flags(options), "--chain", "--out", tmp_path / "y.h5")
    x, w = qg.read(X, seed=seed), qg.read(w_source, seed=seed, stream=1)
    report, (dumped,) = qg.gemm(x, w, **options), qg.load(tmp_path / "y.h5").values()
    assert_same_rows(report, rows)
    for name in ("reference", "fake", "real"):
        assert_array_equal(getattr(report, name), dumped[name], strict=True)
    assert_array_equal(report.x.codes, dumped["x/codes"], strict=True)
    assert_array_equal(qg.real_gemm(x, w, **options), report.real, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {"recipe": "fa3-e4m3", "causal": True},
        {"recipe": "sage2", "window": (16, -1), "top_left": True, "scale": 0.2, "rows": 10},
        {"recipe": "fa4-e4m3", "chip": "h100", "out_type": "f32", "fake_type": "f32"},
    ],
    ids=str,
)
def test_attention_is_the_tools(tool, tmp_path, qkv, options):
    rows = tool(
        "qg-attn", "--q", Q, "--k", KV, "--v", KV, *flags(options), "--chain", "--out", tmp_path / "o.h5"
    )
    report, (dumped,) = qg.attention(*qkv, **options), qg.load(tmp_path / "o.h5").values()
    assert_same_rows(report, rows)
    for name in ("reference", "fake", "real", "lse"):
        assert_array_equal(getattr(report, name), dumped[name], strict=True)
    assert_array_equal(report.by_head().to_pandas()["rmse"], dumped["rmse_by_head"])
    assert_array_equal(report.by_position().to_pandas()["first_query"], dumped["first_query"])
    assert_array_equal(qg.real_attention(*qkv, **options), report.real, strict=True)


def test_the_reference_is_pytorchs_attention(qkv):
    q, k, v = (torch.from_numpy(each).double().transpose(1, 2) for each in qkv)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    report = qg.attention(q, k, v, "fa3-bf16", layout="bhsd", causal=True, top_left=True)
    assert_allclose(report.reference, expected, rtol=0, atol=1e-13)


def test_explain_a_quantizer(x):
    found = qg.explain(qg.quantize(x, "mxfp4:scale=rceil").packed, x)
    assert (found.verdict, found.best.result) == ("exact", "packed codes")
    assert "rceil" in found.best.settings
    unusual = qg.fake_quantize(x, "int5:block=3x7")
    assert qg.explain(unusual, x).verdict == "none"
    assert qg.explain(unusual, x, hints=["int5:block=3x7"]).verdict == "exact"


def test_explain_a_product(x, w):
    y = qg.real_gemm(x, w, "e4m3", accumulate="fast", out_type="f32")
    assert "--accumulate fast" in qg.explain(y, x, w.T, w_layout="kn").best.settings
    assert qg.explain(1.25 * y, x, w).verdict == "gain"
    assert qg.explain(qg.read("normal:24x40"), x, w).verdict == "none"
    hint = {"x_format": "int5:block=row", "w_format": "int3:block=1x64"}
    assert qg.explain(qg.real_gemm(x, w, **hint), x, w, hints=[hint]).verdict == "exact"


def test_explain_attention(qkv):
    found = qg.explain(qg.real_attention(*qkv, "sage2", causal=True), *qkv, causal=True, hints=["fa3-bf16"])
    assert (found.verdict, found.best.identical) == ("exact", 1)
    assert "sage2" in found.best.settings
    assert len(found.to_pandas()) == len(found.ranking) > 1


@pytest.mark.parametrize(
    ("request_", "error", "message"),
    [
        (lambda x: qg.quantize(x, "nvfp5"), qg.InputError, "nvfp5"),
        (lambda x: qg.quantize(x, "e4m3\0:block=row"), qg.InputError, "null character"),
        (lambda x: qg.fake_quantize(x, "e4m3", out_type="float"), qg.InputError, "out_type is one of"),
        (lambda x: qg.compare(x, x.T), qg.InputError, "256x24"),
        (lambda x: qg.gemm(x, x.T, "e4m3"), qg.InputError, "256x24"),
        (lambda x: qg.gemm(x, x), qg.InputError, "give a format"),
        (lambda x: qg.gemm(x, x, "e4m3", chip="h900"), qg.InputError, "h900"),
        (lambda x: qg.gemm(x, x, "e4m3", acumulate="fast"), TypeError, "'acumulate' is not an option"),
        (lambda x: qg.attention(x, x, x, "fa3-bf16", scale=0), qg.InputError, "positive"),
        (lambda x: qg.attention(x, x, x, "fa3-bf16", rows=0), qg.InputError, "at least 1"),
        (lambda x: qg.attention(x, x, x, "fa3-bf16", window=4), qg.InputError, "left, right"),
        (lambda x: qg.explain(x, x, causal=True), TypeError, "'causal' is not an option"),
        (lambda x: qg.explain(x), TypeError, "takes the output"),
        (lambda x: qg.read("normal:1000000x1000000"), MemoryError, "GiB"),
        (lambda x: qg.set_threads(5000), qg.InputError, "limit"),
        (lambda x: qg.set_threads(-1), qg.InputError, "-1"),
        (lambda x: qg.set_device("tpu"), qg.InputError, "auto, cpu, gpu"),
    ],
)
def test_a_bad_request_names_its_cause(x, request_, error, message):
    with pytest.raises(error, match=message):
        request_(x)
    assert qg.compare(x, x).identical == 1
