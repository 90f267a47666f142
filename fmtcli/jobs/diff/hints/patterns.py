"""Hints from what the wrong elements have in common. One pass finds it, and each hint states only what that saw."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Iterator, Sequence

import numpy as np

from fmtcli.engine.arithmetic import values_of
from fmtcli.engine.arrays import Array
from fmtcli.engine.figures import Mask
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.stream import differing
from fmtcli.index.mapping import Box
from fmtcli.index.sizes import Shape, c_strides, dot, show
from fmtcli.jobs.diff.comparing import Spans, cut, hits_along_axes, index_at, scan, slices
from fmtcli.jobs.diff.hints.explanation import Explanation, Remembered, sample_of
from fmtcli.jobs.diff.request import Tolerance
from fmtcli.values.value import Value

_FOLD = 2**12 * 3**2 * 5 * 7  # a longer axis is folded to this length, which keeps the periods that divide it
_LONGEST_PERIOD = 2**16
_LEAST_REPEATS = 3
_LEAST_EVIDENCE = 12.0  # minus the logarithm of the odds that chance gives a period
_MOSTLY = 0.9
_TILE_GRID = 16
_LEAST_TILE, _MOST_TILES_PROBED, _MOST_TILES_TRIED, _TILE_PROBES = 16, 1024, 2, 3


def _equals(window: Bytes, element: Bytes) -> Mask:
    if element.size in (1, 2, 4, 8):
        return window.view(f"u{element.size}") == element.view(f"u{element.size}")[0]  # type: ignore[no-any-return]
    return ~differing(window, np.tile(element, window.size // element.size), element.size)


class _Filling:
    """Follows whether one side has the same element at every wrong place."""

    def __init__(self, label: str, value: Value) -> None:
        self.label, self.dtype = label, value.dtype
        self.element: Bytes | None = None
        self.holds = value.dtype.has_values
        self.everywhere = self.in_runs = 0  # the places that have it, and the wrong ones whose neighbour has it too

    def add(self, window: Bytes, wrong: Mask) -> None:
        if not self.holds:
            return
        if self.element is None:
            self.element = window.reshape(wrong.size, -1)[wrong.argmax()].copy()
        has_it = _equals(window, self.element)
        self.holds = not (wrong > has_it).any()
        self.everywhere += int(np.count_nonzero(has_it))
        self.in_runs += int(np.count_nonzero(wrong[1:] & has_it[:-1]))


class _Line:
    """The indices of one axis at which some element is wrong."""

    def __init__(self, size: int) -> None:
        self.hits, self.first, self.last = np.zeros(min(size, _FOLD), bool), size, -1

    def add(self, start: int, is_hit: Mask) -> None:
        self.first = min(self.first, start + int(is_hit.argmax()))
        self.last = max(self.last, start + is_hit.size - 1 - int(is_hit[::-1].argmax()))
        while is_hit.size:
            place = self.hits[start % _FOLD :][: is_hit.size]
            place |= is_hit[: place.size]
            start, is_hit = start + place.size, is_hit[place.size :]

    def period(self) -> tuple[int, Array] | None:
        """The shortest, and the remainders that the wrong indices leave."""
        span = self.last + 1 - self.first
        hits = np.roll(self.hits, -self.first)[:span]
        if hits.mean() > _MOSTLY:
            return None
        starts = np.flatnonzero(hits[1:] > hits[:-1])[:_TILE_GRID] + 1  # a period leads from one run to another
        for period in map(int, starts[starts <= min(_LONGEST_PERIOD, (hits.size - 1) // (_LEAST_REPEATS - 1))]):
            seen = np.pad(hits, (0, -hits.size % period)).reshape(-1, period).any(axis=0)
            survives_folding = span <= _FOLD or _FOLD % period == 0
            if survives_folding and not seen.all() and hits[np.resize(seen, hits.size)].mean() >= _MOSTLY:
                return period, np.flatnonzero(np.roll(seen, self.first))
        return None

    def run_at(self, index: int) -> tuple[int, int]:
        """The first and the last of the wrong indices in a row around one."""
        if self.last >= _FOLD:
            return self.first, self.last
        right = np.flatnonzero(~self.hits)
        return int(right[right < index].max(initial=-1)) + 1, int(right[right > index].min(initial=self.hits.size)) - 1


class Survey:
    """Where two values differ, and what they hold there."""

    def __init__(self, a: Value, b: Value, tolerance: Tolerance | None, threads: int) -> None:
        self.a, self.b, self.wrong, self.first = a, b, 0, a.shape
        self.lines, self.fillings = [_Line(size) for size in a.shape], (_Filling("A", a), _Filling("B", b))
        self.flat = _Line(math.prod(a.shape)) if len(a.shape) > 1 else None  # all elements, in C order
        self._lock = threading.Lock()
        scan(a, b, tolerance, threads, self._add)

    def _add(self, box: Box, loaded: Sequence[Bytes], wrong: Mask) -> None:
        hits, count = hits_along_axes(box, wrong), int(np.count_nonzero(wrong))
        strides = c_strides(self.a.shape)
        with self._lock:
            self.wrong += count
            self.first = min(self.first, index_at(box, int(wrong.argmax())))
            for line, start, is_hit in zip(self.lines, box.start, hits):
                line.add(start, is_hit)
            for filling, window in zip(self.fillings, loaded):
                filling.add(window, wrong)
            if self.flat and dot((size - 1 for size in box.shape), strides) == box.size - 1:
                self.flat.add(dot(box.start, strides), wrong)
            else:  # the window is not one stretch of it
                self.flat = None

    @property
    def spans(self) -> Spans:
        return tuple((line.first, line.last) for line in self.lines)


def _size(spans: Spans) -> int:
    return math.prod(last + 1 - first for first, last in spans)


def one_value(survey: Survey) -> str | None:
    """A part was never written, or was filled. A clamp leaves one value too, but not in boxes or long runs."""
    for filling in survey.fillings:
        if not filling.holds or filling.element is None:
            continue
        value = values_of(filling.element, filling.dtype)[0]
        if filling.everywhere == math.prod(survey.a.shape):
            return f"{filling.label} is all {str(value) if value else 'zero'}"
        if survey.wrong == 1 and (filling.label == "B" or (value and not np.isnan(value))):
            continue  # any one element has one value
        words = f"every wrong element of {filling.label} is {str(value) if value else '0 (zero)'}"
        words += f", in {slices(survey.spans)}"
        is_solid = max(survey.wrong / _size(survey.spans), filling.in_runs / survey.wrong) >= _MOSTLY
        return words + ("; this part was probably not written" if is_solid and filling.label == "A" else "")
    return None


def period(survey: Survey) -> str | None:
    """A lane, a tail or a core goes wrong in every round. Of several periods, the one that rules out most is named."""
    found = [(f"along axis {axis}", *each) for axis, line in enumerate(survey.lines) if (each := line.period())]
    # Any box repeats with the length of a row.
    if survey.flat and (each := survey.flat.period()) and each[0] not in c_strides(survey.a.shape):
        found.append(("in C order", *each))
    if not found:
        return None
    where, length, remainders = min(found, key=lambda each: each[2].size / each[1])
    choices = math.log(length) * min(remainders.size, length - remainders.size, _TILE_GRID)
    if survey.wrong * math.log(length / remainders.size) < _LEAST_EVIDENCE + choices:
        return None
    first, last = remainders[0], remainders[-1]
    is_run = last - first + 1 == remainders.size > 2
    places = f"{first} to {last}" if is_run else show(remainders[:8].tolist()) + ",..." * (remainders.size > 8)
    return f"the wrong elements repeat with a period of {length} {where}, at the index {places} of each period"


def wrong_tiles(survey: Survey) -> Iterator[Spans]:
    """The first wrong box, and then its first half along each axis, as two neighbours may have changed places."""
    whole = tuple(line.run_at(at) for line, at in zip(survey.lines, survey.first))
    halves = (
        (*whole[:axis], (first, (first + last) // 2), *whole[axis + 1 :])
        for axis, (first, last) in enumerate(whole)
        if (last - first) % 2
    )
    return (tile for tile in (whole, *halves) if _LEAST_TILE <= _size(tile) <= math.prod(survey.a.shape) // 2)


def _other_starts(tile: Spans, shape: Shape) -> list[Shape]:
    """The nearest places a whole number of such tiles, or of fractals, away."""
    room = [size - (last + 1 - first) for (first, last), size in zip(tile, shape)]
    most = max(2, round(_MOST_TILES_PROBED ** (1 / max(1, sum(map(bool, room))))))
    along = []
    for (first, last), latest in zip(tile, room):
        near = (
            first + way * steps * unit
            for unit in (last + 1 - first, _TILE_GRID)
            for steps in range(most)
            for way in (-1, 1)
        )
        along.append(list(dict.fromkeys(start for start in near if 0 <= start <= latest))[:most])
    return list(itertools.islice(itertools.product(*along), 1, 2 * _MOST_TILES_PROBED))


def other_tiles(a: Value, b: Value, tile: Spans) -> Iterator[Explanation]:
    """An address was wrong for one tile. A few of its elements choose among the tiles of B."""
    own, starts = Remembered(cut(a, tile)), _other_starts(tile, a.shape)
    if not (starts and a.dtype.has_values and b.dtype.has_values):
        return
    sample = sample_of(own.shape)
    values = values_of(own.elements(sample), a.dtype).astype(np.complex128)
    distances = np.zeros(len(starts))
    for probe in np.flatnonzero(np.isfinite(values) & (values != 0))[:_TILE_PROBES]:
        theirs = b.elements([tuple(map(sum, zip(start, sample[probe]))) for start in starts])
        distances += np.abs(values_of(theirs, b.dtype) - values[probe])
    for nearest in np.argsort(distances, kind="stable")[:_MOST_TILES_TRIED]:
        other = tuple((start, start + size - 1) for start, size in zip(starts[nearest], own.shape))
        words = f"A{slices(tile)} equals another tile of B, {slices(other)}"
        yield Explanation.stating(own, Remembered(cut(b, other)), words, trusted=own)
