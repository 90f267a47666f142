"""Converting from Python."""

import dataclasses
from pathlib import Path

import ml_dtypes
import numpy as np
import oracle
import pytest
from support import assert_same, counting

import fmtcli

pytestmark = pytest.mark.usefixtures("inputs")


def test_the_python_functions():
    result = fmtcli.convert_file(Path("w.npy"), src="DHWCN", dst="FRACTAL_Z_3D", groups=4)
    assert (result.output, result.tensors[0].src, result.tensors[0].out_shape) == (
        "w.FRACTAL_Z_3D.npy",
        "DHWCN",
        (36, 1, 16, 16),
    )
    assert fmtcli.diff_files("w.npy", result.output).equal
    assert fmtcli.inspect_file(result.output, check_padding=True).padding_is_zero
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.output = ""
    with pytest.raises(ValueError, match="origin") as caught:
        fmtcli.convert(np.zeros((1, 1, 16, 16)), "NZ", "ND")
    assert caught.type is fmtcli.FmtError


@pytest.mark.parametrize(
    "dtype", [">f4", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, bool, "U2", [("a", "u1"), ("b", "f4")]]
)
def test_convert_keeps_any_dtype(dtype):
    array = counting((3, 20), "u1").astype(dtype)
    assert_same(fmtcli.convert(array, "ND", "NZ", c0=16), oracle.pack(array, "ND", "FRACTAL_NZ"))


def test_scalars_and_empty_arrays():
    assert_same(fmtcli.convert(np.float32(3), "ND", "NZ"), np.array(3, "f4"))
    assert fmtcli.convert(np.zeros((0, 3, 4, 5)), "NCHW", "NC1HWC0").shape == (0, 1, 4, 5, 16)


def test_one_group_contradicts_a_layout_that_has_four():
    weight = counting((32, 8, 3, 3))
    assert_same(fmtcli.convert(weight, "NCHW", "FZ:groups=4"), oracle.pack(weight, "NCHW", "FRACTAL_Z", groups=4))
    with pytest.raises(fmtcli.FmtError, match="groups=1 contradicts"):
        fmtcli.convert(weight, "NCHW", "FZ:groups=4", groups=1)
    with pytest.raises(fmtcli.FmtError, match="contradicts"):
        fmtcli.infer_shape(weight.shape, "NCHW", "FZ:groups=4", groups=1)
