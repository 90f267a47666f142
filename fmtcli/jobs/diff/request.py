"""What a user asks of a comparison, and when two elements or tensors count as equal."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from fmtcli.dtypes import DType
from fmtcli.engine.arithmetic import steps_of
from fmtcli.engine.figures import Figures, Mask, measure
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.stream import differing
from fmtcli.errors import FmtError
from fmtcli.files.opening import Access
from fmtcli.immutable import immutable
from fmtcli.limits import MAX_LISTED
from fmtcli.tensors.options import Options
from fmtcli.text import flag, whole_number
from fmtcli.values.selecting import NameFilter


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
_FEW = 16  # fewer than one element in so many are quicker to pick out than to pass over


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
    if a_dtype == b_dtype:
        wrong = differing(a, b, a_dtype.itemsize)
        if tolerance is None or not a_dtype.has_values:
            return wrong
        if np.count_nonzero(wrong) * _FEW < wrong.size:  # only those need arithmetic
            places, element = np.flatnonzero(wrong), f"V{a_dtype.itemsize}"
            a, b = (each.view(element)[places].view(np.uint8) for each in (a, b))
            wrong[places] = _beyond(a, a_dtype, b, b_dtype, tolerance)
            return wrong
    return _beyond(a, a_dtype, b, b_dtype, tolerance or EXACT)


def _beyond(a: Bytes, a_dtype: DType, b: Bytes, b_dtype: DType, tolerance: Tolerance) -> Mask:
    wrong = np.empty(a.size // a_dtype.itemsize, bool)
    measure(a, a_dtype, b, b_dtype, tolerance.atol, tolerance.rtol, wrong)
    return wrong


_LISTED = 5  # mismatches of each tensor, by default


@immutable()
class Criteria:
    """What the user asks of each tensor. None stands for an option that was not given."""

    tolerance: Tolerance | None = None
    max_mismatch: float | None = None
    min_cosine: float | None = None

    @classmethod
    def parse(
        cls, atol: float | None, rtol: float | None, max_mismatch: float | None, min_cosine: float | None
    ) -> Criteria:
        for name, value in {flag("atol"): atol, flag("rtol"): rtol, flag("max_mismatch"): max_mismatch}.items():
            if value is not None and not (isinstance(value, Real) and 0 <= value < math.inf):
                raise FmtError(f"{name} must be a number of at least 0, not {value!r}")
        if (max_mismatch or 0) >= 1:
            raise FmtError(
                f"{flag('max_mismatch')} must be a share below 1, such as 0.001 for 0.1%, not {max_mismatch:g}"
            )
        if min_cosine is not None and not (isinstance(min_cosine, Real) and -1 <= min_cosine <= 1):
            raise FmtError(f"{flag('min_cosine')} must be a number from -1 to 1, such as 0.999, not {min_cosine!r}")
        tolerance = None if atol is None and rtol is None else Tolerance(float(atol or 0), float(rtol or 0))
        return cls(tolerance, max_mismatch, min_cosine)

    @property
    def by_value(self) -> bool:
        return self != Criteria()

    @property
    def element_tolerance(self) -> Tolerance | None:
        """What each element is held to. None compares bits."""
        return (self.tolerance or EXACT) if self.by_value else None

    @property
    def counts_mismatches(self) -> bool:
        """Whether mismatches count towards the verdict. --min-cosine alone judges by that figure."""
        return self.min_cosine is None or self.tolerance is not None or self.max_mismatch is not None

    def allows(self, mismatches: int, elements: int) -> bool:
        return not mismatches or mismatches / elements <= (self.max_mismatch or 0)

    def are_met(self, mismatches: int, elements: int, figures: Figures | None) -> bool:
        if figures and figures.not_finite:  # no figure covers them, and no share excuses them
            return False
        if figures and self.min_cosine is not None and (figures.cosine is None or figures.cosine < self.min_cosine):
            return False
        return self.allows(mismatches, elements) or (figures is not None and not self.counts_mismatches)


@immutable()
class Request:
    options: Options  # those for both sides
    own: Mapping[str, Options]  # for "A" and for "B": its layout as `src`, and its dtype
    criteria: Criteria
    names: NameFilter
    access: Access
    pairs_values: bool
    top: int  # how many mismatches of each tensor are listed
    threads: int | None
    rules: object  # for A, as they were given
    wants_maps: bool = False
    wants_picture: bool = False

    def options_of(self, label: str) -> Options:
        own = self.own[label]
        return self.options.but("src", own.src).but("dtype", own.dtype or self.options.dtype)


def diff_request(given: Mapping[str, Any], access: Access, wants_maps: bool = False) -> Request:
    """From the arguments of the command, or of a Python function."""
    return Request(
        Options.among(given),
        {side.upper(): Options.parse(src=given[f"{side}_layout"], dtype=given[f"{side}_dtype"]) for side in "ab"},
        Criteria.parse(given["atol"], given["rtol"], given["max_mismatch"], given["min_cosine"]),
        NameFilter.of(given["tensor"], given["exclude"]),
        access,
        _pairs_values(given["pair"]),
        _parse_top(given["top"]),
        given["threads"],
        given.get("rules") or None,
        wants_maps,
        given.get("picture") is not None,
    )


def _pairs_values(word: object) -> bool:
    way = "names" if word is None else str(word).strip().lower()
    if way not in ("names", "name", "values", "value"):
        raise FmtError(f"{flag('pair')} must be 'names' or 'values', not '{word}'")
    return way.startswith("value")


def _parse_top(number: object) -> int:
    return _LISTED if number is None else whole_number(flag("top"), number, least=0, most=MAX_LISTED)
