"""Casts among float16, bfloat16 and float32, against a search for the nearest value."""

import itertools
from unittest.mock import patch

import ml_dtypes
import numpy as np
import pytest

from fmtcli.dtypes import DTYPES
from fmtcli.engine import arithmetic, native
from fmtcli.engine.kernel import new_bytes
from fmtcli.engine.small_floats import SMALL_FLOATS
from fmtcli.errors import FmtError

TYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "float32": np.float32}
PAIRS = list(itertools.permutations(TYPES, 2))
pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered")  # of signalling NaNs


def patterns(name):
    """Every 16-bit pattern. For float32, each upper half with the lower halves that lie on and beside a tie."""
    every = np.arange(2**16, dtype=np.uint32)
    if name != "float32":
        return every.astype(np.uint16).view(TYPES[name])
    lower = np.add.outer(np.arange(0, 2**16, 2**12), [-1, 0, 1]).ravel() % 2**16
    return np.add.outer(every << 16, lower.astype(np.uint32)).ravel().view(np.float32)


def nearest(given, name):
    """The bits of the nearest value, the even one at a tie; and whether that is finite."""
    if name == "float32":
        return given.astype(np.float32).view(np.uint32), np.ones(given.size, bool)
    ladder = patterns(name)[: 2**15].astype(np.float64)
    ladder = ladder[np.isfinite(ladder)]
    ladder = np.append(ladder, 2 * ladder[-1] - ladder[-2])  # where infinity stands, for rounding
    ties, size = (ladder[:-1] + ladder[1:]) / 2, np.abs(given.astype(np.float64))
    down, up = np.searchsorted(ties, size, "left"), np.searchsorted(ties, size, "right")
    bits = np.where(down % 2, up, down)
    return (bits + 2**15 * np.signbit(given)).astype(np.uint16), bits < ladder.size - 1


def cast(given, name):
    return arithmetic.cast_bytes(given.view(np.uint8), DTYPES[given.dtype.name], DTYPES[name])


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_every_finite_pattern_rounds_to_the_nearest_or_is_refused(source, target):
    given = patterns(source)
    given = given[np.isfinite(given)]
    expected, fits = nearest(given, target)
    assert cast(given[fits], target).tobytes() == expected[fits].tobytes()
    too_large = np.sort(np.abs(given[~fits]))
    for value in (*too_large[:1], *-too_large[:1], *too_large[-1:]):
        among_others = np.zeros(3000, given.dtype)
        among_others[2050] = value
        with pytest.raises(FmtError, match=f"would overflow {target}"):
            cast(among_others, target)


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_each_nan_and_infinity_stays_one_with_the_same_bits_on_both_paths(source, target):
    given = patterns(source)
    given = np.concatenate([np.ones(200, given.dtype), given[~np.isfinite(given)], np.ones(200, given.dtype)])
    with patch.object(arithmetic, "_PIECE", 1):
        found = cast(given, target)
    with patch.object(native, "extension", None):
        assert found.tobytes() == cast(given, target).tobytes()
    assert np.array_equal(found.view(TYPES[target]).astype("f4"), given.astype("f4"), equal_nan=True)


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_elements_may_start_at_any_address(source, target):
    given = np.arange(-100, 100).astype(TYPES[source])
    shifted = np.frombuffer(b"x" + given.tobytes(), np.uint8)[1:]
    found = arithmetic.cast_bytes(
        shifted, DTYPES[source], DTYPES[target], lambda size: np.empty(size + 1, np.uint8)[1:]
    )
    assert found.tobytes() == np.arange(-100, 100).astype(TYPES[target]).tobytes()


SMALL = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0", "float4_e2m1"]
INTEGERS = ["int4", "uint4b8", "int8", "uint8", "int16"]


@pytest.mark.skipif(native.extension is None, reason="only C uses tables")
@pytest.mark.parametrize("source", [*SMALL, *INTEGERS, *TYPES])
def test_a_table_gives_and_refuses_what_numpy_does(source):
    source = DTYPES[source]
    given = patterns(source.name) if source.name in TYPES else np.arange(2**source.bits).astype(f"u{source.itemsize}")
    given = given.view(f"u{source.itemsize}")
    if source.name == "float32":
        given = given.reshape(2**16, -1)[:, [0, 1, 2, 25]].ravel()  # on a bfloat16, on either side of it, and between
    for target in (DTYPES[name] for name in (*SMALL, *INTEGERS, *TYPES) if name != source.name):
        expected, fits = arithmetic._attempt(arithmetic.values_of(given.view(np.uint8), source), target)
        many = np.resize(given[fits], max(2**16, fits.sum()))
        found = arithmetic.cast_bytes(many.view(np.uint8), source, target)
        assert found.tobytes() == np.resize(expected[fits].view(f"u{target.itemsize}"), many.size).tobytes()
        for unfit in given[~fits][:: max(1, (~fits).sum() // 3)]:
            many[-1] = unfit
            with pytest.raises(FmtError, match=target.name):
                arithmetic.cast_bytes(many[-(2**16) :].view(np.uint8), source, target)


@pytest.mark.parametrize(
    ("source", "target"), [("f4", "float16"), ("f8", "float8_e4m3fnuz"), ("f4", "float4_e2m1"), ("c16", "complex64")]
)
def test_a_tensor_may_not_become_all_zero(source, target):
    def finish(*windows):
        casting = arithmetic.Casting(DTYPES[np.dtype(source).name], DTYPES[target])
        for last in windows:
            casting.apply([np.array([0] * 2000 + [last], source).view(np.uint8)], new_bytes)
        casting.finish()

    tiny = -1e-30 if source == "f4" else -1e-60
    finish(0, -0.0)
    finish(tiny, 1, tiny)
    with pytest.raises(FmtError, match=f"all would become 0 in {target}"):
        finish(0, tiny, 0)


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_small_floats_have_the_bits_that_ml_dtypes_gives_them(name):
    dtype = DTYPES[name]
    theirs = arithmetic.numpy_type(dtype)
    codes = np.arange(2**dtype.bits).astype(f"u{dtype.itemsize}")
    found, expected = arithmetic.values_of(codes.view(np.uint8), dtype), codes.view(theirs).astype(np.float32)
    assert found.tobytes() == expected.tobytes()
    limits = ml_dtypes.finfo(theirs)
    assert arithmetic.steps_of(dtype) == (float(limits.smallest_subnormal), float(limits.eps))

    given = patterns("float32").reshape(2**16, -1)[:, [0, 1, 2, 24, 25, 26]].ravel()
    rounded = given.astype(theirs)
    found, fits = SMALL_FLOATS[name].encode(given)
    assert found[fits].tobytes() == rounded[fits].tobytes()
    kept = np.isnan(given) | np.isfinite(rounded) | (np.isinf(given) & np.isinf(rounded))
    assert np.array_equal(fits, np.abs(given) < 7 if name == "float4_e2m1" else kept)  # which ml_dtypes saturates
