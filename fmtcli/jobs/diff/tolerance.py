"""When two elements agree, and which tolerance suits a dtype."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from fmtcli.dtypes import DType
from fmtcli.engine.arithmetic import steps_of
from fmtcli.engine.figures import Mask, measure
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.stream import differing
from fmtcli.immutable import immutable
from fmtcli.text import flag


@immutable()
class Tolerance:
    """An element agrees where |a - b| <= atol + rtol * |b|."""

    atol: float = 0.0
    rtol: float = 0.0

    def at_least(self, other: Tolerance) -> Tolerance:
        return Tolerance(max(self.atol, other.atol), max(self.rtol, other.rtol))

    @property
    def flags(self) -> str:
        return (f"{flag('rtol', f'{self.rtol:g}')} " if self.rtol else "") + f"{flag('atol', f'{self.atol:g}')}"


EXACT = Tolerance()


def rounded_up(number: float) -> float:
    """To one digit.

    >>> rounded_up(0.000977), rounded_up(0.0123), rounded_up(0.01)
    (0.001, 0.02, 0.01)
    """
    digit, power = f"{number:e}".split("e")
    return float(f"{math.ceil(float(digit))}e{power}")


@cache
def rounding(*dtypes: DType) -> Tolerance:
    """Enough for a value that was cast to any of these types: one step between neighbours, also near zero."""
    tolerance = EXACT
    for dtype in dtypes:
        if dtype.has_values and not dtype.is_integer:
            near_zero, near_one = steps_of(dtype)
            least_step = float(f"1e{math.ceil(math.log10(near_zero))}")
            tolerance = tolerance.at_least(Tolerance(least_step, rounded_up(near_one)))
    return tolerance


def harmless(a: DType, b: DType) -> Tolerance:
    """A difference that points to no fault. In the coarsest types, one step can be a factor of 2, which does."""
    tolerance = rounding(a, b)
    return tolerance if tolerance.rtol < 0.5 else EXACT


def suited(a: DType, b: DType) -> Tolerance:
    """For a first comparison of two types. Whole numbers should come through a cast unchanged."""
    return EXACT if a.is_integer or b.is_integer else rounding(a, b)


def wrong_elements(a: Bytes, a_dtype: DType, b: Bytes, b_dtype: DType, tolerance: Tolerance | None) -> Mask:
    """With no tolerance, elements of one type agree bit for bit, and others by value."""
    if a_dtype == b_dtype and (tolerance is None or not a_dtype.has_values):
        return differing(a, b, a_dtype.itemsize)
    wrong = np.empty(a.size // a_dtype.itemsize, bool)
    tolerance = tolerance or EXACT
    measure(a, a_dtype, b, b_dtype, tolerance.atol, tolerance.rtol, wrong)
    return wrong
