"""Running figures of one tensor's values, and of how far apart two tensors are.

Figures of windows add up to those of the whole. They cover the elements that are finite on both sides.
"""

import math
import sys
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fmtcli.dtypes import DType
from fmtcli.engine import native
from fmtcli.engine.arithmetic import values_of
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.stream import Flow, window_tasks
from fmtcli.engine.threads import run_tasks
from fmtcli.immutable import immutable
from fmtcli.index.mapping import Box

Mask = NDArray[np.bool_]
Sum = float | np.floating[Any]  # a long double where float64 would overflow or vanish

_PIECE = 32 * 1024  # elements; their float64 copies stay in the cache
_NATIVE_PIECE = 128 * 1024  # enough to repay the call; one NaN sends the whole piece to NumPy
_SAFE_SUMS = (1e-280, 1e280)  # between these, no square that matters has left the range of float64


@immutable()
class Figures:
    """B is the golden. Offsets count elements from the start of what was measured."""

    finite: int = 0  # elements that are finite on both sides
    not_finite: int = 0  # elements where a side is NaN or infinite, and the other is not the same
    ab: Sum = 0.0
    aa: Sum = 0.0
    bb: Sum = 0.0
    squared_error: Sum = 0.0
    max_abs_error: float = -1.0  # below any error, until there is a finite element
    max_abs_offset: int = 0  # of the first element that has that error
    max_rel_error: float = 0.0  # over the elements where B is not zero

    def joined(self, other: "Figures") -> "Figures":
        worst = min(self, other, key=lambda each: (-each.max_abs_error, each.max_abs_offset))
        return Figures(
            self.finite + other.finite,
            self.not_finite + other.not_finite,
            self.ab + other.ab,
            self.aa + other.aa,
            self.bb + other.bb,
            self.squared_error + other.squared_error,
            worst.max_abs_error,
            worst.max_abs_offset,
            max(self.max_rel_error, other.max_rel_error),
        )

    @property
    def cosine(self) -> float | None:
        if not (self.aa and self.bb):
            return None if self.aa or self.bb else 1.0
        if not self.squared_error:
            return 1.0  # which rounding would miss, and `--min-cosine 1` with it
        return _ratio(self.ab, np.sqrt(self.aa) * np.sqrt(self.bb), most=1.0)

    @property
    def rmse(self) -> float | None:
        return _ratio(np.sqrt(self.squared_error), math.sqrt(self.finite)) if self.finite else None

    @property
    def relative_l2(self) -> float | None:
        if not self.bb:
            return None if self.aa else 0.0
        return _ratio(np.sqrt(self.squared_error), np.sqrt(self.bb))


def _ratio(above: Sum, below: Sum, most: float = sys.float_info.max) -> float | None:
    with np.errstate(all="ignore"):
        ratio = np.clip(above / below, -most, most)
    return None if np.isnan(ratio) else float(ratio)


def measure(a: Bytes, a_dtype: DType, b: Bytes, b_dtype: DType, atol: float, rtol: float, wrong: Mask) -> Figures:
    """The figures of two flat windows. `wrong` is set to whether |a - b| > atol + rtol * |b|, for each element.

    NaN agrees with NaN, and an infinity with itself. Neither agrees with anything else, whatever the tolerance.
    """
    is_native = native.extension is not None and a_dtype.name in native.FLOATS and b_dtype.name in native.FLOATS
    step = _NATIVE_PIECE if is_native else _PIECE
    total = Figures()
    for start in range(0, wrong.size, step):
        x = a[start * a_dtype.itemsize : (start + step) * a_dtype.itemsize]
        y = b[start * b_dtype.itemsize : (start + step) * b_dtype.itemsize]
        mask = wrong[start : start + step]
        piece = _measure_in_c(x, a_dtype, y, b_dtype, atol, rtol, mask) if is_native else None
        if piece is None:
            piece = measure_values(values_of(x, a_dtype), values_of(y, b_dtype), atol, rtol, mask)
        total = total.joined(replace(piece, max_abs_offset=start + piece.max_abs_offset))
    return total


def _measure_in_c(
    a: Bytes, a_dtype: DType, b: Bytes, b_dtype: DType, atol: float, rtol: float, wrong: Mask
) -> Figures | None:
    """None if an element is not finite. The squares of these types cannot leave the range of float64."""
    assert native.extension
    found = native.extension.measure(a, native.FLOATS[a_dtype.name], b, native.FLOATS[b_dtype.name], atol, rtol, wrong)
    figures = Figures(wrong.size, 0, *found)
    return figures if math.isfinite(figures.aa + figures.bb) else None


def measure_values(a: Array, b: Array, atol: float, rtol: float, wrong: Mask) -> Figures:
    """`measure`, for flat arrays of any numbers that are small enough to copy."""
    with np.errstate(all="ignore"):
        if a.size and _fits_float64(a) and _fits_float64(b):
            figures = _sweep(a.astype(np.float64), b.astype(np.float64), atol, rtol, wrong)
            if _is_in_range(figures, a, b):
                return figures
        return _sweep_with_care(a, b, atol, rtol, wrong)


def _fits_float64(values: Array) -> bool:
    return values.dtype.kind == "f" or (values.dtype.kind != "c" and values.itemsize < 8)


def _is_in_range(figures: Figures, a: Array, b: Array) -> bool:
    """False too if an element was not finite, as a sum is then not finite either."""
    least, most = _SAFE_SUMS
    if not figures.aa + figures.bb < most:
        return False
    has_lost_error = figures.squared_error < least and figures.max_abs_error > 0
    return not (has_lost_error or (figures.aa < least and a.any()) or (figures.bb < least and b.any()))


def _sweep(a: Array, b: Array, atol: float, rtol: float, wrong: Mask) -> Figures:
    """The hot loop, for finite float64 values. It overwrites them."""
    ab, aa, bb = _dot(a, b), _dot(a, a), _dot(b, b)
    error = np.abs(np.subtract(a, b, out=a), out=a)
    size = np.abs(b, out=b)
    np.greater(error, atol + rtol * size if rtol else atol, out=wrong)
    worst = int(error.argmax())
    return Figures(a.size, 0, ab, aa, bb, _dot(error, error), float(error[worst]), worst, _most_relative(error, size))


def _dot(left: Array, right: Array) -> float:
    return float(np.einsum("i,i", left, right))  # np.dot would wake the threads of BLAS, which then spin


def _most_relative(error: Array, size: Array) -> float:
    ratios = error / size
    most = ratios.max()
    if not np.isfinite(most):
        most = ratios[size != 0].max(initial=0.0)
    return float(min(most, sys.float_info.max))


def _sweep_with_care(a: Array, b: Array, atol: float, rtol: float, wrong: Mask) -> Figures:
    """For NaN and infinity, complex numbers, 64-bit integers, and values at the ends of float64's range."""
    is_finite = np.isfinite(a) & np.isfinite(b)
    wrong[:] = ~is_finite & ~(_same(a.real, b.real) & _same(a.imag, b.imag))
    not_finite, places = int(np.count_nonzero(wrong)), np.flatnonzero(is_finite)
    if not places.size:
        return Figures(not_finite=not_finite)
    a, b = a[places], b[places]
    wide = np.result_type(a, b, np.longdouble if max(a.real.itemsize, b.real.itemsize) >= 8 else np.float64)
    x, y = a.astype(wide), b.astype(wide)
    error = _integer_distance(a, b) if a.dtype.kind in "iu" and b.dtype.kind in "iu" else np.abs(x - y)
    size = np.abs(y)
    wrong[places] = (error > atol + rtol * size) | np.isinf(error)
    sums = ((left.conj() * right).real.sum() for left, right in ((x, y), (x, x), (y, y), (error, error)))
    ab, aa, bb, squared_error = sums
    worst = int(error.argmax())
    largest, relative = float(min(error[worst], sys.float_info.max)), _most_relative(error, size)
    return Figures(places.size, not_finite, ab, aa, bb, squared_error, largest, int(places[worst]), relative)


def _same(a: Array, b: Array) -> Array:
    return (a == b) | (np.isnan(a) & np.isnan(b))  # type: ignore[no-any-return]


def _integer_distance(a: Array, b: Array) -> Array:
    """float64 cannot tell large neighbours apart, so the halves of each number are subtracted separately."""
    (a_high, a_low), (b_high, b_low) = (
        np.array(np.divmod(each.astype(np.uint64 if each.dtype.kind == "u" else np.int64), 2**32), np.float64)
        for each in (a, b)
    )
    return np.abs((a_high - b_high) * 2**32 + (a_low - b_low))  # type: ignore[no-any-return]


_SUMMED_PIECE = 128 * 1024  # elements; their copies stay in the cache


@immutable()
class Statistics:
    """The extremes and the mean are of the finite elements. Complex numbers have none."""

    zeros: int = 0
    not_finite: int = 0
    extremes: tuple[float, ...] = ()  # the least and the most, which stay exact for integers
    total: Sum = 0.0
    summed: int = 0

    def joined(self, other: "Statistics") -> "Statistics":
        extremes = self.extremes + other.extremes
        return Statistics(
            self.zeros + other.zeros,
            self.not_finite + other.not_finite,
            (min(extremes), max(extremes)) if extremes else (),
            np.longdouble(self.total) + other.total,
            self.summed + other.summed,
        )

    @property
    def mean(self) -> float | None:
        return float(self.total / self.summed) if self.summed and np.isfinite(self.total) else None


def _of_values(values: Array) -> Statistics:
    if values.dtype == np.float16:
        values = values.astype(np.float32)  # NumPy would convert it anew for each operation
    elif values.dtype == np.bool_:
        values = values.astype(np.uint8)
    zeros, is_finite = int(np.count_nonzero(values == 0)), np.isfinite(values)
    finite = values if is_finite.all() else values[is_finite]
    if values.dtype.kind == "c" or not finite.size:
        return Statistics(zeros, values.size - finite.size)
    total = finite.sum(dtype=np.float64)
    if not np.isfinite(total):
        total = finite.sum(dtype=np.longdouble)
    return Statistics(zeros, values.size - finite.size, (finite.min().item(), finite.max().item()), total, finite.size)


def statistics(elements: Flow, dtype: DType, threads: int) -> Statistics:
    found: dict[Box, Statistics] = {}
    step = _SUMMED_PIECE * dtype.itemsize

    def measure(box: Box, loaded: list[Bytes]) -> None:
        window = Statistics()
        with np.errstate(all="ignore"):
            for start in range(0, loaded[0].size, step):
                window = window.joined(_of_values(values_of(loaded[0][start : start + step], dtype)))
        found[box] = window

    run_tasks(window_tasks([elements], measure, threads), threads)
    total = Statistics()
    for box in sorted(found):  # so that the sum does not depend on which thread came first
        total = total.joined(found[box])
    return total
