"""Cuts a job into windows: boxes of the target that fit in memory together with their boxes of the source."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fmtcli.engine.regions import Region
from fmtcli.index.mapping import Box, IndexMap
from fmtcli.index.sizes import Shape

# What one system call costs, as the bytes that could be moved in that time. Writes also queue for the file's lock.
READ_CALL_BYTES = 16 * 1024
WRITE_CALL_BYTES = 64 * 1024
# A window this small stays in the cache between its read and its write, which is worth a few more calls.
CACHED_BYTES = 4 * 1024 * 1024
CACHED_WORTH = 1.1


class Feed(NamedTuple):
    """A stored tensor, and how its elements reach the target."""

    region: Region
    mapping: IndexMap


def feed(region: Region, mapping: IndexMap) -> Feed:
    return Feed(region.refined(mapping.source_shape), mapping)


class Part(NamedTuple):
    """One feed's share of a window."""

    region: Region
    mapping: IndexMap
    box: Box | None  # what to read; None where the window is all padding


class Window(NamedTuple):
    box: Box
    parts: tuple[Part, ...]


def grid(box: Box, cell: Shape) -> Iterator[Box]:
    """A box in cells of one shape, smaller at the far edges."""
    spans = (
        [(at, min(step, start + size - at)) for at in range(start, start + size, step)]
        for start, size, step in zip(box.start, box.shape, cell)
    )
    for corner in itertools.product(*spans):
        yield Box(tuple(at for at, _ in corner), tuple(size for _, size in corner))


class Cutter:
    """Chooses windows that take few system calls.

    Cutting in the target's order would not do: for a large ND to NZ, it reads 32 bytes at a time.
    """

    def __init__(self, feeds: Sequence[Feed], sink: Region | None, itemsize: int, budget: int) -> None:
        """`itemsize` is the most bytes that the job holds for an element, and `budget` the most for a box."""
        self.feeds, self.sink, self.itemsize, self.budget = feeds, sink, itemsize, budget
        self.grain = sink.grain if sink else (1,) * len(feeds[0].mapping.target_shape)

    def windows(self, within: Box | None = None) -> Iterator[Window]:
        whole = within or Box.whole(self.feeds[0].mapping.target_shape)
        if whole.size == 0:
            return
        window = self._fitted(self._window(whole), whole)
        if window.box.size * self.itemsize > CACHED_BYTES:
            affordable = CACHED_WORTH * self._cost(window, whole)
            while window.box.size * self.itemsize > CACHED_BYTES and self._can_cut(window.box):
                half = self._halved(window, whole)
                if self._cost(half, whole) > affordable:
                    break
                window = half
        yield from self._covering(whole, window)

    def _covering(self, box: Box, first: Window) -> Iterator[Window]:
        """The first cell settles the shape of all. One that still does not fit, say across two groups, is cut again."""
        if first.box == box:
            yield first
            return
        if self._needed_bytes(first) < self.budget // 64:
            # It is so small only because it lies across a jump in the source, which the rest of the box need not have.
            first = self._halved(self._window(box), box)
        cells = list(grid(box, first.box.shape))
        if self.sink and self.sink.run_count(first.box) > 1:
            # A header shifts each run past the end of its pages, and Linux would give that overhang a small page. If
            # the next run is there first, it has large ones, and the writes take a fifth less time.
            cells.reverse()
        for cell in cells:
            yield from self._covering(cell, self._fitted(self._window(cell), cell))

    def _fitted(self, window: Window, whole: Box) -> Window:
        while not self._fits(window):
            halves = [self._window(box) for box in _halves(window.box, self.grain)]
            if window.box.size * self.itemsize <= self.budget:
                # Only the read is too large. If rows come from all over the source, fewer rows would not help.
                halves = [half for half in halves if self._read_bytes(half) < 0.9 * self._read_bytes(window)] or halves
            window = min(halves, key=lambda half: self._cost(half, whole))
        return window

    def _read_bytes(self, window: Window) -> int:
        return max((box.size * region.working_bytes for region, box in self._reads(window)), default=0)

    def _needed_bytes(self, window: Window) -> int:
        return max(window.box.size * self.itemsize, self._read_bytes(window))

    def _can_cut(self, box: Box) -> bool:
        return any(size > least for size, least in zip(box.shape, self.grain))

    def _halved(self, window: Window, whole: Box) -> Window:
        return min(map(self._window, _halves(window.box, self.grain)), key=lambda half: self._cost(half, whole))

    def _window(self, box: Box) -> Window:
        gap = min(READ_CALL_BYTES, self.budget) // 8
        parts = []
        for region, mapping in self.feeds:
            inside = mapping.within(box)
            parts.append(Part(region, inside, region.widened(inside.source_box, gap) if inside.blocks else None))
        return Window(box, tuple(parts))

    def _reads(self, window: Window) -> list[tuple[Region, Box]]:
        return [(part.region, part.box) for part in window.parts if part.box]

    def _fits(self, window: Window) -> bool:
        return self._needed_bytes(window) <= self.budget or not self._can_cut(window.box)

    def _cost(self, window: Window, whole: Box) -> float:
        """Of covering `whole` with windows like this one."""
        cost = sum(
            box.size * region.itemsize + region.run_count(box) * READ_CALL_BYTES for region, box in self._reads(window)
        )
        if self.sink:
            cost += self.sink.run_count(window.box) * WRITE_CALL_BYTES
        return cost * math.prod(size / part for size, part in zip(whole.shape, window.box.shape))


def _halves(box: Box, grain: Shape) -> Iterator[Box]:
    """The box cut short on each axis in turn, at a power of two, which is where tiles end."""
    for axis, size in enumerate(box.shape):
        if size > grain[axis]:
            yield Box(box.start, (*box.shape[:axis], 1 << (size - 1).bit_length() - 1, *box.shape[axis + 1 :]))
