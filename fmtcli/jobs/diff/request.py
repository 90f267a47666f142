"""What a user asks of a comparison, and when two tensors count as equal."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from fmtcli.engine.figures import Figures
from fmtcli.errors import FmtError
from fmtcli.files.opening import Access
from fmtcli.immutable import immutable
from fmtcli.jobs.diff.tolerance import EXACT, Tolerance
from fmtcli.limits import MAX_LISTED
from fmtcli.tensors.options import Options
from fmtcli.text import flag, whole_number
from fmtcli.values.selecting import NameFilter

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
        if figures is None or self.min_cosine is None:
            return self.allows(mismatches, elements)
        if figures.cosine is None or figures.cosine < self.min_cosine:
            return False
        # The cosine leaves out NaN and infinity, so it cannot vouch for them.
        return self.allows(mismatches if self.counts_mismatches else figures.not_finite, elements)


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
    wants_maps: bool = False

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
        wants_maps,
    )


def _pairs_values(word: object) -> bool:
    way = "names" if word is None else str(word).strip().lower()
    if way not in ("names", "name", "values", "value"):
        raise FmtError(f"{flag('pair')} must be 'names' or 'values', not '{word}'")
    return way.startswith("value")


def _parse_top(number: object) -> int:
    return _LISTED if number is None else whole_number(flag("top"), number, least=0, most=MAX_LISTED)
