"""The values of the 4-bit and 2-bit types and of float8_e8m0, against ml_dtypes."""

import ml_dtypes
import numpy as np
import oracle
import pytest
from support import assert_same, noise

import fmtcli

RANGES = {"int4": (-8, 7), "uint4": (0, 15), "uint4b8": (-8, 7), "int2": (-2, 1), "uint2": (0, 3)}
HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16)


@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "uint2", "float4_e2m1fn"])
def test_each_code_has_its_value(name):
    bits = 2 if name.endswith("int2") else 4
    codes = np.arange(2**bits, dtype=np.uint8)
    values = codes.view(getattr(ml_dtypes, name)).astype(np.float32)
    assert_same(fmtcli.convert(oracle.in_words(codes, bits), "ND", dtype=name, cast="float32"), values)
    assert_same(fmtcli.convert(values, "ND", cast=name), oracle.in_words(codes, bits))


def test_uint4b8_is_the_code_minus_8():
    words = oracle.in_words(np.arange(16), 4)
    assert_same(fmtcli.convert(words, "ND", dtype="uint4b8", cast="int8"), np.arange(-8, 8, dtype=np.int8))
    assert_same(fmtcli.convert(np.arange(-8, 8), "ND", cast="uint4b8"), words)


def test_every_float16_rounds_to_float4_as_ml_dtypes_does():
    values = HALVES[np.abs(HALVES.astype(np.float32)) < 7]
    expected = values.astype(np.float32).astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    assert_same(fmtcli.convert(values, "ND", cast="float4_e2m1"), oracle.in_words(expected, 4))


def test_float64_is_rounded_once():
    assert fmtcli.convert(np.array([0.25 + 1e-12, 0.75 - 1e-12]), "ND", cast="float4_e2m1").tolist() == [0x11]


def test_e8m0():
    scales = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e8m0fnu)
    values = fmtcli.convert(scales, "ND", cast="float64")
    assert values[:255].tolist() == [2.0 ** (code - 127) for code in range(255)] and np.isnan(values[255])
    assert_same(fmtcli.convert(values, "ND", cast="e8m0"), scales)
    positive = HALVES[1:0x7C00].astype(np.float32)
    # The nearest power, and the larger one at a tie. Releases of ml_dtypes differ there, so it is no oracle.
    halfway = (values[:254] + values[1:255]) / 2
    nearest = scales[np.searchsorted(halfway, positive, side="right")]
    assert_same(fmtcli.convert(positive, "ND", cast="e8m0"), nearest)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_a_64_bit_integer_is_rounded_once_to_e8m0(dtype):
    tie = 3 * 2**60
    assert fmtcli.convert(np.array([tie - 1, tie], dtype), "ND", cast="e8m0").view("u1").tolist() == [188, 189]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, value) for name, (least, most) in RANGES.items() for value in (least - 1, most + 1, 256, np.nan)),
        ("int4", 8.0),
        ("int4", 2**63 - 1),
        *(("float4_e2m1", value) for value in (7.0, -7.0, np.inf, np.nan)),
        *(("float8_e8m0", value) for value in (0.0, -1.0, np.inf, 1.5 * 2.0**127)),
    ],
)
def test_a_value_that_does_not_fit_is_refused_and_nothing_is_written(cli, name, value):
    np.save("x.npy", np.array([[1, 1, 1], [1, value, 1]]))
    cli.refuses(f"convert x.npy --from ND --to NZ --cast {name}", saying=[f"{value} does not fit {name}"])


@pytest.mark.parametrize("name", ["float4_e1m2", "hifloat4"])
def test_types_without_values_are_moved(cli, name):
    codes = noise((6, 10), "u1") % 16
    np.save("x.npy", oracle.in_words(codes, 4))
    cli(f"convert x.npy --dtype {name} --perm 1,0 --verify -o t.npy")
    assert_same(np.load("t.npy"), oracle.in_words(codes.T, 4))
    cli.refuses("convert t.npy --cast float16", saying=f"no arithmetic for {name}")


@pytest.mark.parametrize(
    ("source", "target", "codes", "results"),
    [
        ("uint4b8", "uint4", [8, 9, 15], [0, 1, 7]),  # whose padding would be -8, and be refused
        ("uint4b8", "int8", [0, 8, 15], [-8, 0, 7]),
        ("int4", "uint4b8", [0, 8, 7], [8, 0, 15]),
        ("uint8", "float8_e8m0", [1, 2, 128], [127, 128, 134]),  # which has no 0
        ("float8_e8m0", "uint8", [127, 128, 134], [1, 2, 128]),
    ],
)
def test_padding_is_zero_bits_whatever_their_value(cli, source, target, codes, results):
    def stored(array, name):
        return oracle.in_words(array, 4) if "int4" in name else array

    plain = stored(np.array([codes] * 3, np.uint8), source)
    expected = stored(oracle.pack(np.array([results] * 3).astype(np.uint8), "ND", "FRACTAL_NZ", c0=8), target)
    found = fmtcli.convert(plain, "ND", "NZ:c0=8", dtype=source, cast=target, origin_shape=(3, 3))
    assert found.tobytes() == expected.tobytes()
    np.save("x.npy", plain)
    packing = f"convert x.npy --dtype {source} --shape 3,3 --from ND --to NZ:c0=8 --verify"
    assert "warning" not in cli(f"{packing} --cast {target} -o at_once.bin").err
    cli(f"{packing} -o packed.npy")
    cli(f"convert packed.npy --cast {target} --verify -o in_place.bin")
    for path in ("at_once.bin", "in_place.bin"):
        assert np.fromfile(path, np.uint8).tobytes() == expected.tobytes()


def test_an_array_of_ml_dtypes_keeps_a_byte_for_each_element_unless_more_is_asked():
    values = (noise((3, 5), "u1") % 16).view(ml_dtypes.int4)
    assert_same(fmtcli.convert(values, "ND", perm=(1, 0)), values.T)
    assert_same(fmtcli.convert(values, "ND", holder="int32"), oracle.in_words(values.view("u1"), 4, "int32"))
    assert_same(fmtcli.convert(values, "ND", cast="int8"), values.astype(np.int8))
