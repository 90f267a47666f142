"""Comparison and hints take any value, and each side is described as its own file."""

from unittest.mock import patch

import ml_dtypes
import numpy as np
import pytest

import fmtcli
from fmtcli.dtypes import DTYPES
from fmtcli.engine.arithmetic import Casting
from fmtcli.files.container import Source
from fmtcli.index.steps import Take
from fmtcli.values.describing import Described
from fmtcli.values.value import Computed, Joined

X = np.random.default_rng(0).integers(1, 1000, (20, 30)).astype("float16")


@pytest.fixture
def halves_joined_and_cast():
    """Makes each float16 side a value that has no single region or packing."""

    def value(described):
        stored = described.stored
        if stored.dtype.name != "float16":
            return stored
        halves = tuple(stored.moved((Take(0, (rows,)),)) for rows in (range(10), range(10, 20)))
        return Computed(Casting(stored.dtype, DTYPES["float32"]), (Joined(halves, 0),))

    with patch.object(Described, "value", property(value)):
        yield


@pytest.mark.usefixtures("halves_joined_and_cast")
def test_a_computed_side_is_compared_and_listed_by_logical_index():
    golden = X.astype("float32")
    golden[17, 29] += 1
    (found,) = fmtcli.diff_arrays(fmtcli.convert(X, "ND", "NZ"), golden, a_layout="NZ", atol=0).tensors
    assert (found.mismatches, found.max_abs_error) == (1, 1)
    assert found.first_mismatches[0].a_index == (17, 29)


@pytest.mark.usefixtures("halves_joined_and_cast")
@pytest.mark.parametrize(
    ("other", "hint"),
    [
        (X * 2, "A is 2 times B"),
        (X * 0, "A is all zero"),
        (X[::-1], "A is B with axis 0 reversed"),
        (X.T.reshape(X.shape), "A equals B if read as ND, with the last two axes swapped"),
    ],
)
def test_hints_beside_a_computed_side(other, hint):
    assert fmtcli.diff_arrays(other.astype("float32"), X, atol=0).tensors[0].hint.startswith(hint)


def test_a_side_is_opened_once_however_many_hints_are_tried():
    with patch.object(Source, "region", autospec=True, side_effect=Source.region) as opening:
        assert not fmtcli.diff_arrays(X, np.random.default_rng(1).permuted(X))
    assert opening.call_count == 2


def test_dtype_does_not_set_apart_two_tensors_of_one_type():
    """Alone, B's file would have its integers taken for bfloat16, and A's would not."""
    weight, ids = X.astype(ml_dtypes.bfloat16), np.arange(5, dtype="uint16")
    assert fmtcli.diff_arrays({"w": weight.view("V2"), "ids": ids}, {"w": weight, "ids": ids}, dtype="bf16")


def test_dtype_that_contradicts_the_record_of_a_lone_side_is_refused():
    np.save("w.npy", X)
    np.save("bits.npy", X.view("uint16"))
    fmtcli.convert_file("w.npy", "nz.safetensors", src="ND", dst="NZ")
    with pytest.raises(fmtcli.FmtError, match="contradicts its record"):
        fmtcli.diff_files("bits.npy", "nz.safetensors", dtype="bf16")
