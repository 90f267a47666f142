"""Where a tensor is wrong, and in which way, finely enough for a picture."""

import threading

import numpy as np

from fmtcli.engine.arithmetic import values_of
from fmtcli.engine.arrays import Array
from fmtcli.engine.figures import Mask
from fmtcli.engine.kernel import Bytes
from fmtcli.immutable import immutable
from fmtcli.index.mapping import Box
from fmtcli.jobs.diff.comparing import MismatchMap, Plane, Spans, cut, scan
from fmtcli.jobs.diff.report import TensorDiff
from fmtcli.jobs.diff.request import Tolerance
from fmtcli.values.value import Value

KINDS = ("NaN or infinity", "zero", "another wrong value")
_CELLS = (160, 160)  # so that each takes a few pixels
_CLOSE_UP = 64  # elements along each axis


@immutable(eq=False)
class Panel:
    spans: Spans  # the part of the tensor
    cell: tuple[int, ...]  # elements, down and across
    counts: Array  # of wrong elements, by kind, row and column


@immutable(eq=False)
class Places:
    found: TensorDiff
    plane: Plane
    panels: list[Panel]  # the whole and, if its cells hide single elements, a close-up of the first mismatch


def places_of(found: TensorDiff, a: Value, b: Value, plane: Plane, tolerance: Tolerance | None, threads: int) -> Places:
    assert found.first_index is not None
    whole = tuple((0, size - 1) for size in a.shape)
    panels = [_panel(a, b, whole, plane, tolerance, threads)]
    if max(panels[0].cell) > 1:
        near = list(whole)
        for axis in (axis for axis in plane.axes if axis is not None):
            start = max(0, found.first_index[axis] // 16 * 16 - 16)
            near[axis] = start, min(start + _CLOSE_UP, a.shape[axis]) - 1
        panels.append(_panel(a, b, tuple(near), plane, tolerance, threads))
    return Places(found, plane, panels)


def _panel(a: Value, b: Value, spans: Spans, plane: Plane, tolerance: Tolerance | None, threads: int) -> Panel:
    a, b, lock = cut(a, spans), cut(b, spans), threading.Lock()
    maps = [MismatchMap(a.shape, plane, _CELLS) for _ in KINDS]

    def add(box: Box, loaded: list[Bytes], wrong: Mask) -> None:
        is_lost = is_zero = np.zeros_like(wrong)
        if a.dtype.has_values:
            values = values_of(loaded[0], a.dtype)
            is_lost, is_zero = wrong & ~np.isfinite(values), wrong & (values == 0)
        with lock:
            for each, mask in zip(maps, (is_lost, is_zero, wrong & ~is_lost & ~is_zero)):
                if mask.any():
                    each.add(box, mask)

    scan(a, b, tolerance, threads, add)
    return Panel(spans, maps[0].cell, np.stack([each.counts for each in maps]))
