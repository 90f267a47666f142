"""The running figures and statistics, against NumPy in float64."""

from unittest.mock import patch

import ml_dtypes
import numpy as np
import pytest

from fmtcli.dtypes import DTYPES
from fmtcli.engine import stream
from fmtcli.engine.figures import measure, statistics
from fmtcli.engine.regions import File, Region
from fmtcli.engine.windows import feed
from fmtcli.index.mapping import identity

TYPES = ["float16", ml_dtypes.bfloat16, "float32", "float64", ml_dtypes.float8_e5m2, "int8", "int32", "int64"]


def measured(a, b, atol=0.0, rtol=0.0):
    wrong = np.empty(a.size, bool)
    a_dtype, b_dtype = DTYPES[a.dtype.name], DTYPES[b.dtype.name]
    return measure(a.view(np.uint8), a_dtype, b.view(np.uint8), b_dtype, atol, rtol, wrong), wrong


@pytest.mark.parametrize("has_nan", [False, True])
@pytest.mark.parametrize("b_type", ["float16", "float32", "int64"])
@pytest.mark.parametrize("a_type", TYPES)
def test_the_figures_are_numpys(a_type, b_type, has_nan):
    random = np.random.default_rng(0)
    b = random.normal(0, 20, 100_003).astype(b_type)
    a = (b + random.normal(0, 1, b.size)).astype(a_type)
    for each, place in ((a, 40_000), (b, 70_001)):
        if has_nan and each.dtype.kind != "i":
            each[place : place + 2] = np.nan, np.inf
    figures, wrong = measured(a, b, atol=0.5, rtol=0.01)

    x, y = a.astype(np.float64), b.astype(np.float64)
    assert np.array_equal(wrong, ~np.isclose(x, y, atol=0.5, rtol=0.01, equal_nan=True))
    (places,) = np.nonzero(np.isfinite(x) & np.isfinite(y))
    x, y, norm = x[places], y[places], np.linalg.norm
    error = np.abs(x - y)
    assert (figures.finite, figures.not_finite) == (places.size, a.size - places.size)
    assert figures.cosine == pytest.approx(x @ y / (norm(x) * norm(y)), rel=1e-12)
    assert figures.rmse == pytest.approx(np.sqrt(np.mean(error**2)), rel=1e-12)
    assert figures.relative_l2 == pytest.approx(norm(error) / norm(y), rel=1e-12)
    assert (figures.max_abs_error, figures.max_abs_offset) == (error.max(), places[error.argmax()])
    assert figures.max_rel_error == (error[y != 0] / np.abs(y[y != 0])).max()


@pytest.mark.parametrize(
    ("a", "b", "cosine", "relative_l2"), [(0, 0, 1, 0), (1, 0, None, None), (0, 1, None, 1), (0.1, 0.1, 1, 0)]
)
def test_a_side_that_is_zero_or_the_same(a, b, cosine, relative_l2):
    figures, _ = measured(np.full(3, a, "f4"), np.full(3, b, "f4"))
    assert (figures.cosine, figures.relative_l2) == (cosine, relative_l2)


@pytest.mark.skipif(np.finfo(np.longdouble).maxexp <= 1024, reason="long double is float64 here")
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_squares_neither_overflow_nor_vanish(scale):
    figures, _ = measured(np.array([3.0, 4.0]) * scale, np.array([4.0, 3.0]) * scale)
    assert (figures.cosine, figures.rmse / scale, figures.relative_l2) == pytest.approx((24 / 25, 1, 2**0.5 / 5))


@pytest.mark.parametrize(
    ("a", "b", "rtol"),
    [
        (np.nan, 1e308, 2),
        (np.inf, 1e308, 2),
        (1e308, np.inf, 2),
        (-np.inf, np.inf, 2),
        (1.7e308, -1.7e308, 1.5),
        (complex(np.nan, 1), complex(np.nan, 2), 0),
        (complex(np.inf, 0), complex(np.nan, 0), 2),
        (2**62 + 1, 2**62, 0),
    ],
)
def test_no_tolerance_overflows_into_agreement(a, b, rtol):
    assert measured(np.array([a]), np.array([b]), rtol=rtol)[1].all()


def statistics_of(array):
    array.tofile("x.bin")
    region = Region.dense(File.open("x.bin"), 0, array.shape, array.itemsize)
    with patch.object(stream, "WINDOW_BYTES", 4096):
        return statistics(stream.Flow([feed(region, identity(array.shape))]), DTYPES[array.dtype.name], threads=2)


@pytest.mark.parametrize("dtype", [*TYPES, "bool"])
def test_the_statistics_are_numpys(dtype):
    array = np.random.default_rng(0).normal(1, 20, (70, 90)).round().astype(dtype)
    if array.dtype.kind not in "ib":
        array[3, :3] = np.nan, -np.inf, -0.0
    found, wide = statistics_of(array), array.astype(np.float64)
    finite = wide[np.isfinite(wide)]
    assert found.extremes == (finite.min(), finite.max())
    assert found.mean == pytest.approx(finite.mean(), rel=1e-12)
    assert (found.zeros, found.not_finite) == ((wide == 0).sum(), wide.size - finite.size)


def test_statistics_at_the_edges():
    assert statistics_of(np.int64([2**62 + 1, -(2**62) - 1])).extremes == (-(2**62) - 1, 2**62 + 1)
    nothing = statistics_of(np.float32([np.nan]))
    assert (nothing.extremes, nothing.mean, nothing.not_finite) == ((), None, 1)
    assert statistics_of(np.complex64([0, 1j])).zeros == 1
