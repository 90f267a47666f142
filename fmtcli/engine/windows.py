"""Cuts a job into windows, which are boxes of the target that fit in memory, and their sources into pieces that do."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from fmtcli import interrupts
from fmtcli.engine.arrays import Array
from fmtcli.engine.regions import READ_CALL_BYTES, WRITE_CALL_BYTES, Region
from fmtcli.index.mapping import Box, IndexMap, unmerged_source
from fmtcli.index.sizes import Shape

# A window this small stays in the cache between its read and its write, which is worth a few more calls.
CACHED_BYTES = 4 * 1024 * 1024
CACHED_WORTH = 1.1
PYTHON_BYTES = 256 * 1024  # what Python spends on a read of its own, as the bytes that could be moved in that time
_RAGGED_BLOCKS = 4  # which any window may have at the edges of its tiles
_FEW_FEEDS = 4  # more are first sorted out by their boxes


class Feed(NamedTuple):
    """A stored tensor, and how its elements reach the target."""

    region: Region
    mapping: IndexMap


def feed(region: Region, mapping: IndexMap) -> Feed:
    return Feed(region.refined(mapping.source_shape), mapping)


def unmerged_feed(region: Region, mapping: IndexMap) -> Feed:
    """For a stored region whose axes the steps may have split."""
    if math.prod(region.shape) > CACHED_BYTES // 4:
        finer = unmerged_source(mapping)
        mapping = finer if region.splits_freely(finer.source_shape) else mapping
    return feed(region, mapping)


class Part(NamedTuple):
    """One feed's share of a window."""

    region: Region
    mapping: IndexMap
    box: Box | None  # holds all its elements in the source, and may be of any size; None if it has no elements

    @property
    def cost(self) -> float:
        if self.box is None:
            return 0
        cost = cost_in_pieces(self.region, self.box, most_read(self.mapping.moved * self.region.itemsize))
        if len(self.mapping.blocks) > 1 and self.box.size > 4 * self.mapping.moved:  # pieces will skip the gaps
            shapes = self.mapping.source_shape, self.mapping.target_shape
            boxes = (IndexMap(*shapes, [block]).source_box for block in self.mapping.blocks)
            cost = min(cost, sum(self.region.read_cost(_widened(self.region, box)) + PYTHON_BYTES for box in boxes))
        return cost + PYTHON_BYTES * max(0, len(self.mapping.blocks) - _RAGGED_BLOCKS)

    def pieces(self, most_bytes: int) -> Iterator[tuple[IndexMap, Box]]:
        """Boxes to read, each with the elements that come from it."""
        region, mapping, box = self
        if box is None:
            return
        if box.size * region.itemsize <= most_bytes:
            yield mapping, box
            return
        for cell in cells_to_read(region, box, most_bytes):
            if (inside := mapping.out_of(cell)).blocks:
                widened = _widened(region, inside.source_box)
                yield inside, widened if widened.size <= cell.size else cell


def _widened(region: Region, box: Box) -> Box:
    return region.widened(box, min(READ_CALL_BYTES, 2 * CACHED_BYTES) // 8)


def most_read(window_bytes: int) -> int:
    """The bytes of source that are read at once for a window. Ragged edges make a source a little the larger."""
    return max(window_bytes * 9 // 8, CACHED_BYTES)


def cost_in_pieces(region: Region, box: Box, most_bytes: int, uncut: int | None = None) -> float:
    """Of reading a box that may not fit in memory. Each piece of an intermediate may cost as much as all of it."""
    count = -(-box.size * region.itemsize // most_bytes)
    axes = [axis for axis, size in enumerate(box.shape) if size >= count and axis != uncut]
    if count == 1 or not (region.depth and axes):
        return region.read_cost(box)
    pieces = (box.along(axis, box.start[axis], box.shape[axis] // count) for axis in axes)
    return min(region.read_cost(piece) * box.size / piece.size for piece in pieces)


def cells_to_read(region: Region, box: Box, most_bytes: int, uncut: int | None = None) -> Iterator[Box]:
    """A box in cells that fit in memory, and are cheap to read. The axis `uncut` stays whole if it can."""
    cell = box
    grain = tuple(
        size if axis == uncut and size * region.itemsize <= most_bytes else 1 for axis, size in enumerate(box.shape)
    )
    while cell.size > 1 and cell.size * region.itemsize > most_bytes:
        cell = min(_halves(cell, grain), key=lambda half: region.read_cost(half) / half.size)
    for each in grid(box, cell.shape):
        interrupts.check()
        yield each


class Feeds:
    """Feeds with one target. Finds the parts of a window, without clipping the many feeds that lie elsewhere."""

    def __init__(self, feeds: Sequence[Feed]) -> None:
        self.feeds = feeds
        self._costs: dict[Box, float] = {}

    @cached_property
    def _absent(self) -> list[Part]:
        return [Part(region, IndexMap(each.source_shape, each.target_shape, ()), None) for region, each in self.feeds]

    @cached_property
    def corners(self) -> tuple[Array, Array]:
        """Where each feed's box of the target starts, and where it stops."""
        nowhere = Box.whole((0,) * len(self.feeds[0].mapping.target_shape))
        boxes = np.array([each.target_box if each.blocks else nowhere for _, each in self.feeds], np.int64)
        return boxes[:, 0], boxes[:, 0] + boxes[:, 1]

    def near(self, box: Box) -> Sequence[int]:
        if len(self.feeds) <= _FEW_FEEDS:
            return range(len(self.feeds))
        starts, stops = self.corners
        meets = (starts < np.add(box.start, box.shape)) & (stops > box.start)
        return [int(number) for number in np.flatnonzero(meets.all(axis=1))]

    def part(self, number: int, box: Box) -> Part:
        region, mapping = self.feeds[number]
        inside = mapping.within(box)
        return Part(region, inside, _widened(region, inside.source_box) if inside.blocks else None)

    def parts(self, box: Box) -> list[Part]:
        """One for each feed."""
        if len(self.feeds) == 1:
            return [self.part(0, box)]
        parts = self._absent.copy()
        for number in self.near(box):
            parts[number] = self.part(number, box)
        return parts

    def cost(self, box: Box) -> float:
        """Of reading all that goes to a box of the target. Where many feeds do, a few stand for all."""
        if box not in self._costs:
            near = self.near(box)
            sample = near[len(near) // (2 * _FEW_FEEDS) :: len(near) // _FEW_FEEDS or 1]
            costs = [part.cost + PYTHON_BYTES for number in sample if (part := self.part(number, box)).box]
            self._costs[box] = sum(costs) * len(near) / len(sample) - PYTHON_BYTES if costs else 0
        return self._costs[box]


class Window(NamedTuple):
    box: Box
    parts: Sequence[Part]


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
        self.feeds, self.sink, self.itemsize, self.budget = Feeds(feeds), sink, itemsize, budget
        self.shape = feeds[0].mapping.target_shape
        self.grain = sink.grain if sink else (1,) * len(self.shape)

    def windows(self, within: Box | None = None) -> Iterator[Window]:
        whole = within or Box.whole(self.shape)
        for section in self._sections(whole) if whole.size else ():
            first = self._first(section)
            cells = [section] if first == section else list(grid(section, first.shape))
            if self.sink and len(cells) > 1 and self.sink.run_count(first) > 1:
                # A header shifts each run past the end of its pages, and Linux would give that overhang a small page.
                # If the next run is there first, it has large ones, and the writes take a fifth less time.
                cells.reverse()
            for cell in cells:
                yield Window(cell, self.feeds.parts(cell))

    @property
    def cost(self) -> float:
        """Of the whole job, as the bytes that could be moved in that time."""
        whole = Box.whole(self.shape)
        return whole.size and whole.size * self._cost(self._first(whole))

    def _sections(self, box: Box) -> Iterator[Box]:
        """A box cut where feeds start, if it is still written in long runs. Each section then has few feeds."""
        if len(self.feeds.feeds) > 1 and box.size * self.itemsize > CACHED_BYTES:
            starts = self.feeds.corners[0][list(self.feeds.near(box))]
            for axis, (start, size) in enumerate(zip(box.start, box.shape)):
                least = size * CACHED_BYTES // (4 * box.size * self.itemsize) + 1
                cuts = [start]
                for at in sorted(set(starts[:, axis].tolist())):
                    if cuts[-1] + least <= at <= start + size - least and at % self.grain[axis] == 0:
                        cuts.append(at)
                sections = [box.along(axis, at, end - at) for at, end in itertools.pairwise([*cuts, start + size])]
                if len(sections) > 1 and all(map(self._stands_alone, sections)):
                    for section in sections:
                        yield from self._sections(section)
                    return
        yield box

    def _stands_alone(self, box: Box) -> bool:
        """Whether it is written in long runs, and shares no feed's reads with other sections."""
        if self.sink and self.sink.run_count(box) * (CACHED_BYTES // 16) > box.size * self.itemsize:
            return False
        starts, stops = self.feeds.corners
        near = np.array(self.feeds.near(box), np.intp)
        reach_out = ((starts[near] < box.start) | (stops[near] > np.add(box.start, box.shape))).any(axis=1)
        return sum(self.feeds.part(number, box).cost for number in near[reach_out]) <= 2 * box.size * self.itemsize

    def _first(self, whole: Box) -> Box:
        """The first window, which settles the shape of all."""
        box = whole
        while box.size * self.itemsize > self.budget and self._can_cut(box):
            box = min(_halves(box, self.grain), key=self._cost)
        if box.size * self.itemsize > CACHED_BYTES:
            affordable = CACHED_WORTH * self._cost(box)
            while box.size * self.itemsize > CACHED_BYTES and self._can_cut(box):
                cost, half = min(((self._cost(half), half) for half in _halves(box, self.grain)), key=itemgetter(0))
                if cost > affordable:
                    break
                box = half
        return box

    def _can_cut(self, box: Box) -> bool:
        return any(size > least for size, least in zip(box.shape, self.grain))

    def _cost(self, box: Box) -> float:
        """For each element, in windows like this one."""
        interrupts.check()
        return (self.feeds.cost(box) + (self.sink.run_count(box) * WRITE_CALL_BYTES if self.sink else 0)) / box.size


def _halves(box: Box, grain: Shape) -> Iterator[Box]:
    """The box cut short on each axis in turn, at a power of two, which is where tiles end."""
    for axis, size in enumerate(box.shape):
        if size > grain[axis]:
            yield box.along(axis, box.start[axis], 1 << (size - 1).bit_length() - 1)
