"""convert --cast and --dtype."""

import ml_dtypes
import numpy as np
import oracle
import pytest
from support import assert_same, counting

import fmtcli


def test_types_among_many_tensors(cli):
    def dtypes(line, saying=""):
        result = cli(f"convert {line} -o out.h5 --force --json").json
        assert saying in " ".join(result["notes"] + result["warnings"])
        return [tensor["out_dtype"] for tensor in result["tensors"]]

    matrix = counting((2, 3), "f2")
    np.savez("unnamed.npz", a=matrix.astype(ml_dtypes.bfloat16), b=matrix)
    assert dtypes("unnamed.npz --dtype bf16 --from ND --to NZ") == ["bfloat16", "float16"]
    np.savez("m.npz", a=matrix.view("u2"), b=matrix, c=matrix.astype("c8"))
    assert dtypes("m.npz --dtype bf16", "are read as bfloat16") == ["bfloat16", "float16", "complex64"]
    assert dtypes("m.npz --cast fp32") == ["uint16", "float32", "complex64"]
    assert dtypes("m.npz --cast fp32 --perm 1,0 --exclude c")[0] == "uint16"
    assert dtypes("m.npz --cast fp32 --tensor a")[0] == "float32"


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        (np.float32([1 + 2**-11, 1 + 3 * 2**-11, np.inf, 65519]), "fp16", np.float16([1, 1 + 2**-9, np.inf, 65504])),
        (np.float64([1 + 2**-8, 1 + 2**-8 + 2**-40]), "bf16", np.array([1, 1 + 2**-7], ml_dtypes.bfloat16)),
        (np.float32([-0.0, 127, -128]), "int8", np.int8([0, 127, -128])),
        (np.float64([-(2**63), 2**63 - 1024]), "int64", np.int64([-(2**63), 2**63 - 1024])),
        (np.float32([1e-9, 1]), "fp16", np.float16([0, 1])),
    ],
)
def test_cast_rounds_once_to_nearest_even(cli, values, dtype, expected):
    np.save("v.npy", values)
    cli(f"convert v.npy --cast {dtype} -o out.npy")
    assert np.load("out.npy").tobytes() == expected.tobytes()
    assert fmtcli.inspect_file("out.npy").tensors[0].dtype == expected.dtype.name


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (65520.0, "fp16"),
        (128.0, "int8"),
        (2.0**63, "int64"),
        (2**63, "int64"),
        (np.nan, "int32"),
        (-1, "uint8"),
        (500.0, "e4m3fn"),
    ],
)
def test_cast_refuses_overflow(cli, value, dtype):
    np.save("v.npy", np.array([0, value]))
    cli.refuses(f"convert v.npy --cast {dtype}", saying="overflow")


@pytest.mark.parametrize("source", ["f2", "f4", "f8"])
@pytest.mark.parametrize("dtype", ["int8", "uint64", "int4"])
def test_floats_must_be_whole_to_become_integers(cli, source, dtype):
    values = np.ones(70_000, source)
    values[-1] = 2.5
    np.save("v.npy", values)
    cli.refuses(f"convert v.npy --cast {dtype}", saying=["2.5 is not a whole number", "round the values first"])
    np.save("v.npy", values.round())
    cli(f"convert v.npy --cast {dtype} -o out.npy --verify")


def test_c0_follows_the_cast(cli):
    np.save("v.npy", counting((2, 33), "f4"))
    cli("convert v.npy --from ND --to NZ --cast int8 -o out.npy --verify")
    assert_same(np.load("out.npy"), oracle.pack(counting((2, 33), "i1"), "ND", "FRACTAL_NZ", c0=32))


@pytest.mark.parametrize("value", [complex(np.nan, 1e300), complex(1e300, np.inf)])
def test_one_part_of_a_complex_value_does_not_hide_the_overflow_of_the_other(cli, value):
    np.save("w.npy", np.array([1j, value]))
    cli.refuses("convert w.npy --cast complex64", saying="1e+300 would overflow")
    np.save("w.npy", np.array([complex(np.nan, 3e38)], "c8"))
    np.save("sum.npy", np.array([3e38j], "c8"))
    cli.refuses("convert w.npy -o sum.npy --add-to", saying="would overflow")
    np.save("w.npy", np.array([complex(np.nan, 1 / 3), 2 - 1j]))
    cli("convert w.npy --cast complex64 -o narrow.npy --verify")
    assert np.load("narrow.npy").tobytes() == np.load("w.npy").astype("c8").tobytes()
