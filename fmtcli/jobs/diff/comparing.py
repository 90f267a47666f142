"""One pass over two tensors, a window at a time: the verdict, the figures, and where the mismatches lie."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from fmtcli.dtypes import DType
from fmtcli.engine.arithmetic import values_of
from fmtcli.engine.arrays import Array
from fmtcli.engine.figures import Figures, Mask, measure
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.stream import differing, window_tasks
from fmtcli.engine.threads import run_tasks
from fmtcli.immutable import immutable
from fmtcli.index.mapping import Box
from fmtcli.index.sizes import Shape, c_strides, dot, unravel
from fmtcli.index.steps import Take
from fmtcli.jobs.diff.report import Mismatch, TensorDiff
from fmtcli.jobs.diff.request import EXACT, Request, Tolerance, wrong_elements
from fmtcli.layouts.packing import Packing
from fmtcli.values.value import Moved, Stored, Value

_MOST_CELLS = (16, 64)  # of a map, down and across
_WORKING_BYTES = 4  # for an element: its place in two masks, and in the sums of a map
_SCANNED = 2**16  # elements of a mask at a time, so that their positions take little memory

Spans = tuple[tuple[int, int], ...]


@immutable(eq=False)
class Plane:
    """Up to two axes along which a packing's faults show: the tiled ones, else the longest."""

    axes: tuple[int | None, ...]  # down, if there is a second, and across
    letters: str | None
    tiles: dict[int, int]  # their size along each tiled axis

    @classmethod
    def of(cls, shape: Shape, letters: str | None, *packings: Packing) -> "Plane":
        """For a logical tensor of at least two elements, which is stored in these packings."""
        tiles: dict[int, int] = {}
        for packing in packings:
            for axis, name in enumerate(packing.axes):
                if name in packing.tiles:
                    own = letters.find(packing.letters[axis]) if letters and packing.letters else axis
                    tiles.setdefault(own, packing.tiles[name])
        long_axes = (axis for axis, size in enumerate(shape) if size > 1)
        telling = sorted(sorted(long_axes, key=lambda axis: (axis in tiles, shape[axis]))[-2:])
        return cls((None, *telling)[-2:], letters, tiles)

    def name_of(self, axis: int) -> str:
        return self.letters[axis] if self.letters else f"axis {axis}"


class MismatchMap:
    """Counts the mismatches in a coarse grid over two axes."""

    def __init__(self, shape: Shape, plane: Plane, most_cells: tuple[int, int] = _MOST_CELLS) -> None:
        self.shape, self.plane, self.axes = shape, plane, plane.axes
        self.sizes = tuple(1 if axis is None else shape[axis] for axis in self.axes)
        # Powers of two, so that cells end where tiles do.
        self.cell = tuple(1 << (-(-size // most) - 1).bit_length() for size, most in zip(self.sizes, most_cells))
        self.counts = np.zeros([-(-size // cell) for size, cell in zip(self.sizes, self.cell)], np.int64)

    def add(self, box: Box, wrong: Array) -> None:
        """`wrong` is a flat mask over a box of the tensor."""
        others = tuple(axis for axis in range(len(box.shape)) if axis not in self.axes)
        counts = wrong.reshape(box.shape)
        counts = np.atleast_2d(counts.sum(axis=others, dtype=np.uint32) if others else counts)
        cells = []
        for way in (1, 0):
            axis, cell = self.axes[way], self.cell[way]
            start = 0 if axis is None else box.start[axis]
            edges = np.arange(-(start % cell), counts.shape[way], cell).clip(0)
            counts = np.add.reduceat(counts, edges, axis=way, dtype=np.uint32)
            cells.append(slice(start // cell, start // cell + edges.size))
        self.counts[cells[1], cells[0]] += counts

    def shares(self) -> list[list[float]]:
        """Of each cell's elements, the share that is wrong."""
        down, across = (np.diff([*range(0, size, cell), size]) for size, cell in zip(self.sizes, self.cell))
        behind = math.prod(self.shape) // math.prod(self.sizes)
        return (self.counts / (np.outer(down, across) * behind)).tolist()  # type: ignore[no-any-return]


@dataclass
class Tally:
    mismatches: int = 0
    first: list[Shape] = field(default_factory=list)
    spans: Spans | None = None  # for each axis, the first and the last index of a mismatch
    figures: Figures | None = None


class _Differs(Exception):
    """Ends a pass at the first window that differs."""


def _is_identical(a: Value, b: Value, threads: int) -> bool:
    def check(box: Box, loaded: list[Bytes]) -> None:
        word = f"u{math.gcd(loaded[0].size, 8)}"
        if not np.array_equal(loaded[0].view(word), loaded[1].view(word)):
            raise _Differs

    try:
        run_tasks(window_tasks([a.logical(), b.logical()], check, threads), threads)
    except _Differs:
        return False
    return True


def compare(
    a: Value, b: Value, tolerance: Tolerance | None, listed: int, threads: int, where: MismatchMap | None = None
) -> Tally:
    """With no tolerance, bits are compared. The first `listed` mismatches are kept."""
    has_values = a.dtype.has_values and b.dtype.has_values
    if a.dtype == b.dtype and _is_identical(a, b, threads):  # which needs no arithmetic
        has_figures = has_values and tolerance is not None
        return Tally(figures=Figures(finite=math.prod(a.shape), max_abs_error=0.0) if has_figures else None)
    tally, lock, limit = Tally(), threading.Lock(), tolerance or EXACT
    figures: dict[Box, Figures] = {}

    def count(box: Box, loaded: list[Bytes]) -> None:
        left, right = loaded
        wrong = np.empty(box.size, bool)
        if has_values:
            found = measure(left, a.dtype, right, b.dtype, limit.atol, limit.rtol, wrong)
            worst = index_at(box, found.max_abs_offset)
            figures[box] = replace(found, max_abs_offset=dot(worst, c_strides(a.shape)))
        if tolerance is None or not has_values:
            wrong = differing(left, right, a.dtype.itemsize)
        if mismatches := int(np.count_nonzero(wrong)):
            first, spans = [index_at(box, at) for at in _first_offsets(wrong, listed)], _spans(box, wrong)
            with lock:
                tally.mismatches += mismatches
                tally.first = sorted(tally.first + first)[:listed]
                tally.spans = tuple((min(*one, *two), max(*one, *two)) for one, two in zip(spans, tally.spans or spans))
                if where:
                    where.add(box, wrong)

    run_tasks(window_tasks([a.logical(), b.logical()], count, threads, working_bytes=_WORKING_BYTES), threads)
    if has_values:
        tally.figures = Figures()
        for box in sorted(figures):  # so that the sums do not depend on which thread came first
            tally.figures = tally.figures.joined(figures[box])
    return tally


def index_at(box: Box, offset: int) -> Shape:
    return tuple(start + at for start, at in zip(box.start, unravel(offset, box.shape)))


def _first_offsets(wrong: Mask, most: int) -> list[int]:
    found: list[int] = []
    for start in range(int(wrong.argmax()), wrong.size, _SCANNED):
        found += (start + np.flatnonzero(wrong[start : start + _SCANNED])[: most - len(found)]).tolist()
        if len(found) == most:
            break
    return found


def hits_along_axes(box: Box, wrong: Mask) -> list[Mask]:
    """For each index of each axis, whether it has a wrong element. The mask shrinks as each axis is folded away."""
    hits = []
    for size in box.shape:
        rows = wrong.reshape(size, -1)
        hits.append(np.logical_or.reduce(rows, axis=1) if rows.shape[1] > 1 else wrong)
        wrong = np.logical_or.reduce(rows)
    return hits


def _spans(box: Box, wrong: Mask) -> Spans:
    return tuple(
        (start + int(is_hit.argmax()), start + is_hit.size - 1 - int(is_hit[::-1].argmax()))
        for start, is_hit in zip(box.start, hits_along_axes(box, wrong))
    )


def slices(spans: Spans) -> str:
    return f"[{', '.join(f'{first}:{last + 1}' for first, last in spans)}]"


def cut(value: Value, spans: Spans) -> Value:
    return value.moved(tuple(Take(axis, (range(first, last + 1),)) for axis, (first, last) in enumerate(spans)))


def scan(
    a: Value, b: Value, tolerance: Tolerance | None, threads: int, visit: Callable[[Box, list[Bytes], Mask], None]
) -> None:
    """A pass with no figures. Each window that has wrong elements is visited, on any thread, with their flat mask."""

    def check(box: Box, loaded: list[Bytes]) -> None:
        wrong = wrong_elements(loaded[0], a.dtype, loaded[1], b.dtype, tolerance)
        if wrong.any():
            visit(box, loaded, wrong)

    run_tasks(window_tasks([a.logical(), b.logical()], check, threads, working_bytes=_WORKING_BYTES), threads)


def measured(
    name: str, a: Value, b: Value, request: Request, threads: int, where: MismatchMap | None = None
) -> TensorDiff:
    """The entry has no hint yet."""
    elements, criteria = math.prod(a.shape), request.criteria
    tally = compare(a, b, criteria.element_tolerance, max(request.top, 1), threads, where)
    found = TensorDiff(
        name,
        equal=criteria.are_met(tally.mismatches, elements, tally.figures),
        mismatches=tally.mismatches,
        elements=elements,
        first_index=tally.first[0] if tally.first else None,
        first_mismatches=_mismatches(a, b, tally.first[: request.top]),
        mismatch_box=tally.spans,
    )
    return _with_figures(found, tally.figures, a.shape) if a.dtype.has_values else found


def _with_figures(found: TensorDiff, figures: Figures | None, shape: Shape) -> TensorDiff:
    if figures is None or not found.elements:  # the same bits
        found = replace(found, max_abs_error=0.0, max_rel_error=0.0)
    if figures is None:
        return found
    found = replace(found, not_finite=figures.not_finite, cosine=figures.cosine, relative_l2=figures.relative_l2)
    if not figures.finite:
        return found
    is_only_against_zero = figures.max_abs_error > 0 and not figures.max_rel_error
    return replace(
        found,
        rmse=figures.rmse,
        max_abs_error=figures.max_abs_error,
        max_rel_error=None if is_only_against_zero else figures.max_rel_error,
        max_abs_index=unravel(figures.max_abs_offset, shape),
    )


def _mismatches(a: Value, b: Value, indices: list[Shape]) -> tuple[Mismatch, ...]:
    if not indices:
        return ()
    in_a, in_b = (value.elements(indices).reshape(len(indices), -1) for value in (a, b))
    return tuple(
        Mismatch(index, _as_stored(a, index), _as_stored(b, index), _shown(left, a.dtype), _shown(right, b.dtype))
        for index, left, right in zip(indices, in_a, in_b)
    )


def _as_stored(value: Value, index: Shape) -> Shape:
    """The index of an element in its file. One that is joined or computed has only its logical index."""
    if isinstance(value, Moved):
        return _as_stored(value.value, value.before(index))
    return unravel(value.packing.offset(index), value.packing.shape) if isinstance(value, Stored) else index


def _shown(element: Bytes, dtype: DType) -> str:
    bits = f"0x{element[::-1].tobytes().hex()}"
    return f"{values_of(element, dtype)[0]!s} ({bits})" if dtype.has_values else bits
