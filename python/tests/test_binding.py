"""The package keeps up with the headers."""

import dataclasses
import importlib.metadata

import pytest

import quantgap as qg
from quantgap import _arrays, _attention, _gemm, _library


@pytest.mark.parametrize(
    ("record", "struct"),
    [
        (qg.Metrics, "qg_metrics"),
        (qg.QuantizeCounts, "qg_quantize_counts"),
        (qg.WeightCounts, "qg_weight_counts"),
        (qg.Provenance, "qg_provenance"),
        (qg.Candidate, "qg_candidate"),
    ],
)
def test_a_record_has_its_structs_fields(record, struct):
    c_names = {name for name, _ in _library.ffi.typeof(struct).fields}
    assert {field.name for field in dataclasses.fields(record)} == c_names


@pytest.mark.parametrize(
    ("values", "enum"),
    [
        (_arrays.DTYPES.keys(), "qg_type"),
        (_arrays.TYPES_BY_NAME.values(), "qg_type"),
        (_library.DEVICES.values(), "qg_device"),
        (_gemm.ACCUMULATIONS.values(), "qg_accumulation"),
        (_attention.LAYOUTS.values(), "qg_attention_layout"),
    ],
)
def test_every_value_of_an_enum_has_a_name(values, enum):
    assert set(values) == set(_library.ffi.typeof(enum).elements)


def test_every_typed_option_has_a_default():
    assert qg.GemmOptions.__annotations__.keys() == _gemm.DEFAULTS.keys()
    assert qg.AttentionOptions.__annotations__.keys() == _attention.DEFAULTS.keys()


def test_the_version_is_the_librarys():
    assert qg.__version__ == importlib.metadata.version("quantgap")
