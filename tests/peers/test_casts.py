"""Plain casts against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

TYPES = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e3m4": ml_dtypes.float8_e3m4,
    "e4m3:specials=ieee": ml_dtypes.float8_e4m3,
    "bf16": ml_dtypes.bfloat16,
    "fp16": np.float16,
}


@pytest.mark.parametrize("name", TYPES)
def test_cast(qg, name):
    """Every float32 with 11 mantissa bits, which covers all codes and midpoints, and its two neighbours."""
    points = np.arange(1 << 20, dtype=np.uint32) << 12
    x = np.concatenate([points - 1, points, points + 1]).view(np.float32)
    got = qg.quantize(x, f"{name}:scale=none:overflow=ieee")
    with np.errstate(all="ignore"):
        expected = x.astype(TYPES[name])
    # Where the format has no NaN, ml_dtypes gives a zero, and quantgap the largest value as a GPU does.
    number = ~np.isnan(x)
    np.testing.assert_array_equal(got.codes[number], expected.view(got.codes.dtype)[number])
    compared = number | np.isnan(expected.astype(np.float32))
    np.testing.assert_array_equal(got.values[compared], expected.astype(np.float32)[compared])
