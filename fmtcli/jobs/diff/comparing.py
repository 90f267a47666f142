"""Compares two tensors element by element, a window at a time."""

import math
import threading
from dataclasses import dataclass, field

import numpy as np

from fmtcli.engine.figures import Figures, Mask, measure
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.stream import differing, window_tasks
from fmtcli.engine.threads import run_tasks
from fmtcli.index.mapping import Box
from fmtcli.index.sizes import Shape, c_strides, dot, unravel
from fmtcli.jobs.diff.mismatch_map import MismatchMap
from fmtcli.jobs.diff.tolerance import EXACT, Tolerance
from fmtcli.jobs.diff.views import View

Spans = tuple[tuple[int, int], ...]
_WORKING_BYTES = 4  # for an element: its place in two masks, and in the sums of a map
_SCANNED = 2**16  # elements of a mask at a time, so that their positions take little memory


@dataclass
class Tally:
    mismatches: int = 0
    first: list[Shape] = field(default_factory=list)
    spans: Spans | None = None  # for each axis, the first and the last index of a mismatch
    figures: Figures | None = None


class _Differs(Exception):
    """Ends a pass at the first window that differs."""


def _is_identical(a: View, b: View, threads: int) -> bool:
    def check(box: Box, loaded: list[Bytes]) -> None:
        word = f"u{math.gcd(loaded[0].size, 8)}"
        if not np.array_equal(loaded[0].view(word), loaded[1].view(word)):
            raise _Differs

    try:
        run_tasks(window_tasks([a.feed, b.feed], check, threads), threads)
    except _Differs:
        return False
    return True


def compare(
    a: View, b: View, tolerance: Tolerance | None, listed: int, threads: int, where: MismatchMap | None = None
) -> Tally:
    """With no tolerance, bits are compared. The first `listed` mismatches are kept."""
    has_values = a.dtype.has_values and b.dtype.has_values
    if a.dtype == b.dtype and _is_identical(a, b, threads):  # which needs no arithmetic
        has_figures = has_values and tolerance is not None
        return Tally(figures=Figures(finite=math.prod(a.shape), max_abs_error=0.0) if has_figures else None)
    tally, lock = Tally(), threading.Lock()
    figures: dict[Box, Figures] = {}

    def count(box: Box, loaded: list[Bytes]) -> None:
        left, right = loaded
        wrong = np.empty(box.size, bool)
        if has_values:
            found = measure(left, a.dtype, right, b.dtype, *(tolerance or EXACT), wrong)
            worst = _index_at(box, found.max_abs_offset)
            figures[box] = found._replace(max_abs_offset=dot(worst, c_strides(a.shape)))
        if tolerance is None or not has_values:
            wrong = differing(left, right, a.region.itemsize)
        if mismatches := int(np.count_nonzero(wrong)):
            first, spans = [_index_at(box, at) for at in _first_offsets(wrong, listed)], _spans(box, wrong)
            with lock:
                tally.mismatches += mismatches
                tally.first = sorted(tally.first + first)[:listed]
                tally.spans = tuple((min(*one, *two), max(*one, *two)) for one, two in zip(spans, tally.spans or spans))
                if where:
                    where.add(box, wrong)

    run_tasks(window_tasks([a.feed, b.feed], count, threads, working_bytes=_WORKING_BYTES), threads)
    if has_values:
        tally.figures = Figures()
        for box in sorted(figures):  # so that the sums do not depend on which thread came first
            tally.figures = tally.figures.joined(figures[box])
    return tally


def _index_at(box: Box, offset: int) -> Shape:
    return tuple(start + at for start, at in zip(box.start, unravel(offset, box.shape)))


def _first_offsets(wrong: Mask, most: int) -> list[int]:
    found: list[int] = []
    for start in range(int(wrong.argmax()), wrong.size, _SCANNED):
        found += (start + np.flatnonzero(wrong[start : start + _SCANNED])[: most - len(found)]).tolist()
        if len(found) == most:
            break
    return found


def _spans(box: Box, wrong: Mask) -> Spans:
    """Each axis is folded away once it is measured, so the mask shrinks as it goes."""
    spans = []
    for start, size in zip(box.start, box.shape):
        rows = wrong.reshape(size, -1)
        is_hit = np.logical_or.reduce(rows, axis=1)
        spans.append((start + int(is_hit.argmax()), start + size - 1 - int(is_hit[::-1].argmax())))
        wrong = np.logical_or.reduce(rows)
    return tuple(spans)
