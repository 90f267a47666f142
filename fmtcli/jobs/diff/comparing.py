"""Compares two tensors element by element, a window at a time."""

import math
import threading
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fmtcli.dtypes import DType
from fmtcli.engine import values
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.stream import differing, window_tasks
from fmtcli.engine.threads import run_tasks
from fmtcli.engine.windows import Feed
from fmtcli.errors import FmtError
from fmtcli.index.mapping import Box
from fmtcli.index.sizes import Shape, unravel
from fmtcli.jobs.diff.mismatch_map import MismatchMap

FIRST_KEPT = 5
_WORKING_BYTES = 32  # where every element differs, NumPy holds its values, errors and position at once


class Tolerance(NamedTuple):
    """An element agrees where |a - b| <= atol + rtol * |b|."""

    atol: float = 0.0
    rtol: float = 0.0
    share: float = 0.0  # of the elements that need not


def parse_tolerance(atol: float | None, rtol: float | None, max_mismatch: float | None) -> Tolerance | None:
    """None, which compares bits, unless one of the three is given."""
    given = {"--atol": atol, "--rtol": rtol, "--max-mismatch": max_mismatch}
    for name, value in given.items():
        if value is not None and not 0 <= value < math.inf:
            raise FmtError(f"{name} must be a number of at least 0, not {value}")
    if (max_mismatch or 0) >= 1:
        raise FmtError(f"--max-mismatch is a share below 1, such as 0.001, not {max_mismatch:g}")
    return None if set(given.values()) == {None} else Tolerance(atol or 0.0, rtol or 0.0, max_mismatch or 0.0)


class Verdict(NamedTuple):
    """On some elements."""

    wrong: Array  # their positions
    absolute: Array  # errors, of all whose values differ; infinite where only one is a finite number
    relative: Array


def _integer_distance(a: Array, b: Array) -> Array:
    """float64 cannot tell large neighbours apart, so the halves of each number are subtracted separately."""
    wide = [each.astype(np.uint64 if each.dtype.kind == "u" else np.int64) for each in (a, b)]
    high, low = (
        [(each // 2**32).astype(np.float64) for each in wide],
        [(each % 2**32).astype(np.float64) for each in wide],
    )
    return np.abs((high[0] - high[1]) * 2**32 + (low[0] - low[1]))


def _distance(a: Array, b: Array) -> Array:
    """0 between NaNs, and infinite only where a side is not finite."""
    has_long_integers = any(each.dtype.kind in "iu" and each.itemsize == 8 for each in (a, b))
    wide = np.result_type(a, b, np.longdouble if has_long_integers else np.float64)
    a, b = a.astype(wide), b.astype(wide)
    error: Array = np.minimum(np.abs(a - b), np.finfo(np.float64).max).astype(np.float64, copy=False)
    error[~(np.isfinite(a) & np.isfinite(b))] = np.inf
    error[(a == b) | (np.isnan(a) & np.isnan(b))] = 0.0
    return error


class Judge(NamedTuple):
    a_dtype: DType
    b_dtype: DType
    tolerance: Tolerance | None  # None compares bits

    def __call__(self, a: Bytes, b: Bytes) -> Verdict:
        none = np.empty(0)
        positions = None
        if self.a_dtype == self.b_dtype:  # equal bits need no arithmetic
            positions = np.flatnonzero(differing(a, b, self.a_dtype.itemsize))
            if not positions.size or not self.a_dtype.has_values:
                return Verdict(positions, none, none)
            a, b = (each.view(f"V{self.a_dtype.itemsize}")[positions].view(np.uint8) for each in (a, b))
        x, y = values.values_of(a, self.a_dtype), values.values_of(b, self.b_dtype)
        with np.errstate(all="ignore"):
            are_integers = self.a_dtype.is_integer and self.b_dtype.is_integer
            error = _integer_distance(x, y) if are_integers else _distance(x, y)
            size = np.abs(y.astype(np.result_type(y, np.float64)))
            wrong = np.arange(error.size)
            if self.tolerance:
                allowed = self.tolerance.atol + self.tolerance.rtol * np.where(np.isfinite(size), size, 0.0)
                wrong = np.flatnonzero(error > allowed)
            return Verdict(wrong if positions is None else positions[wrong], error, error / size)


@dataclass
class Tally:
    mismatches: int = 0
    not_finite: int = 0  # where one side is NaN or infinite and the other is not the same
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    first: list[Shape] = field(default_factory=list)


def _largest(errors: Array, so_far: float | None) -> float | None:
    finite = errors[np.isfinite(errors)]
    return max(float(finite.max()), so_far or 0.0) if finite.size else so_far


def compare(a: Feed, b: Feed, judge: Judge, threads: int, where: MismatchMap | None = None) -> Tally:
    tally, lock = Tally(), threading.Lock()

    def count(box: Box, loaded: list[Bytes]) -> None:
        wrong, absolute, relative = judge(*loaded)
        first = [tuple(map(int.__add__, box.start, unravel(int(at), box.shape))) for at in wrong[:FIRST_KEPT]]
        with lock:
            tally.mismatches += wrong.size
            tally.not_finite += int(np.count_nonzero(np.isinf(absolute)))
            tally.max_abs_error = _largest(absolute, tally.max_abs_error)
            tally.max_rel_error = _largest(relative, tally.max_rel_error)
            tally.first = sorted(tally.first + first)[:FIRST_KEPT]
            if where and wrong.size:
                where.add(box, wrong)

    run_tasks(window_tasks([a, b], count, threads, working_bytes=_WORKING_BYTES), threads)
    return tally
