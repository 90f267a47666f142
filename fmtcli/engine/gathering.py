"""Reads a region with one axis in the order of a long list, such as a permutation of its rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, lru_cache, partial

import numpy as np

from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import CACHE_LINE, Bytes, View, element_type, separate_buffers, thread_buffer
from fmtcli.engine.narrow import NarrowRegion
from fmtcli.engine.regions import Region, view_of_box
from fmtcli.engine.stream import Flow, Intermediate
from fmtcli.engine.windows import PYTHON_BYTES, Feed, cells_to_read, cost_in_pieces, most_read
from fmtcli.immutable import immutable
from fmtcli.index.blocks import Block, Loop
from fmtcli.index.mapping import Box, IndexMap
from fmtcli.index.sizes import c_strides, dot
from fmtcli.index.steps import Take, replacing

_PICKED_BYTES = 256 * 1024  # at a time, where NumPy makes a copy of them on the way
_POSITION_BYTES = 32  # what each read spends on a position, as the bytes that could be moved in that time


def is_stored(region: Region) -> bool:
    """Only then can its axes be split or merged."""
    return type(region) is Region or (type(region) is NarrowRegion and is_stored(region.words))


def positions_of(take: Take) -> Array:
    return np.fromiter(itertools.chain.from_iterable(take.runs), np.intp)


def gathered(region: Region, axis: int, positions: Array) -> Region:
    if isinstance(region, _Gathered) and region.axis == axis:
        return gathered(region.whole, axis, region.positions[positions])
    shape = replacing(region.shape, axis, len(positions))
    strides = c_strides(shape, region.itemsize)
    return _Gathered(region.file, 0, shape, region.itemsize, strides, whole=region, axis=axis, positions=positions)


@immutable(eq=False, kw_only=True)
class _Gathered(Region):
    """It reads the wanted positions each by itself, or else the spans that they lie in, whichever costs less."""

    whole: Region
    axis: int
    positions: Array

    @property
    def working_bytes(self) -> int:
        return self.whole.working_bytes

    @property
    def depth(self) -> int:
        return self.whole.depth + 1

    def rebuilt(self, change: Callable[[Region], Region]) -> Region:
        return gathered(self.whole.rebuilt(change), self.axis, self.positions)

    @cached_property
    def _sorted(self) -> Callable[[int, int], tuple[Array, Array]]:
        """For a stretch of the list, which many windows share: its places by rising position, and those positions."""
        positions = self.positions

        @lru_cache(maxsize=8)
        def in_order(start: int, count: int) -> tuple[Array, Array]:
            wanted = positions[start : start + count]
            rising = wanted[places := np.argsort(wanted)]
            return places, rising.compress(np.append(True, rising[1:] != rising[:-1]))

        return in_order

    def _uncut(self, box: Box) -> int | None:
        """Filling some places of an inner axis takes ten times as long as filling all."""
        return self.axis if math.prod(box.shape[self.axis + 1 :]) * self.itemsize < CACHE_LINE else None

    def _route(self, box: Box) -> tuple[float, Region, Iterable[Box], Array]:
        """The cost, what to read, its boxes, and for each position of `box`, the position there."""
        axis, wanted = self.axis, self.positions[box.slices[self.axis]]
        _, distinct = self._sorted(box.start[axis], box.shape[axis])
        low, count = int(distinct[0]), len(distinct)
        span = box.along(axis, low, int(distinct[-1]) - low + 1)
        cost = cost_in_pieces(self.whole, span, most_read(box.size * self.itemsize), self._uncut(box))
        route: tuple[float, Region, Iterable[Box], Array] = cost, self.whole, [span], wanted
        if count == span.shape[axis]:
            return route
        gaps = np.flatnonzero(np.diff(distinct) * (cost / span.shape[axis]) > 2 * PYTHON_BYTES)
        if len(gaps):
            starts = distinct[np.append(0, gaps + 1)]
            sizes = distinct[np.append(gaps, -1)] - starts + 1
            cost = len(sizes) * (self.whole.read_cost(box.along(axis, low, int(sizes.mean()))) + PYTHON_BYTES)
            if cost < route[0]:
                route = cost, self.whole, map(partial(box.along, axis), map(int, starts), map(int, sizes)), wanted
        listed, every = _listed(self.whole, axis, distinct), box.along(axis, 0, count)
        if listed and (cost := listed.read_cost(every)) < route[0]:
            route = cost, listed, [every], np.searchsorted(distinct, wanted)
        return route

    def read_cost(self, box: Box) -> float:
        return PYTHON_BYTES + _POSITION_BYTES * box.shape[self.axis] + box.size * self.itemsize + self._route(box)[0]

    def read(self, box: Box, memory: Bytes) -> View:
        axis, element = self.axis, element_type(self.itemsize)
        result = memory.view(element).reshape(box.shape)
        _, region, spans, wanted = self._route(box)
        places, _ = self._sorted(box.start[axis], box.shape[axis])
        in_order = wanted[places]
        uncut = self._uncut(box)
        cells = (cell for span in spans for cell in cells_to_read(region, span, most_read(memory.size), uncut))
        with separate_buffers("gathered"):
            for cell in cells:
                low = cell.start[axis]
                first, stop = np.searchsorted(in_order, (low, low + cell.shape[axis]))
                if first == stop:
                    continue
                view = region.read(cell, thread_buffer("span", cell.size * self.itemsize))
                found = np.ndarray(
                    cell.shape, element, view.memory, view.offset + dot(cell.start, view.strides), view.strides
                )
                out = result[replacing(cell.inside(box).slices, axis, slice(None))]
                if stop - first == len(wanted):
                    _pick(found, wanted - low, axis, out)
                else:
                    _pick(found, in_order[first:stop] - low, axis, out, places[first:stop])
        return view_of_box(memory, box, self.itemsize)


def _pick(found: Array, taken: Array, axis: int, out: Array, places: Array | None = None) -> None:
    """Put some positions of an axis in all the places of `out` along it, or in some."""
    if places is None and out.flags.c_contiguous:
        np.take(found, taken, axis, out=out, mode="clip")  # the default mode would copy `out`
        return
    shape = replacing(out.shape, axis, len(taken))
    count = max(1, _PICKED_BYTES * shape[0] // (math.prod(shape) * out.itemsize))
    for start in range(0, shape[0], count):
        some = slice(start, start + count)
        if axis == 0:
            out[some if places is None else places[some]] = found[taken[some]]
        else:
            out[some].swapaxes(0, axis)[slice(None) if places is None else places] = (
                found[some].take(taken, axis).swapaxes(0, axis)
            )


def _listed(region: Region, axis: int, positions: Array) -> Region | None:
    """Some rising positions of an axis, as a region that reads them all in one go, if there is such a way."""
    shape = replacing(region.shape, axis, len(positions))
    strides = c_strides(shape, region.itemsize)
    if isinstance(region, _Gathered):
        if region.axis == axis:
            return gathered(region, axis, positions)
        whole = _listed(region.whole, axis, positions)
        return whole and gathered(whole, region.axis, region.positions)
    if isinstance(region, NarrowRegion):
        words = _listed(region.lines, axis, positions) if axis < len(region.lines.shape) - 1 else None
        return words and replace(region, shape=shape, strides=strides, words=words)
    if isinstance(region, Intermediate) and region.flow.is_copy:
        feeds = [_listed_feed(each, axis, positions) for each in region.flow.feeds if _reaches(each, axis, positions)]
        found = [each for each in feeds if each]
        return Intermediate.of(Flow(found), region.itemsize) if found and len(found) == len(feeds) else None
    if is_stored(region) and region.is_c_order:
        return _Rows(
            region.file, 0, shape, region.itemsize, strides, region.swap, whole=region, axis=axis, positions=positions
        )
    return None


def _reaches(feed: Feed, axis: int, positions: Array) -> bool:
    if not feed.mapping.blocks:
        return False
    span = feed.mapping.target_box.slices[axis]
    first, stop = np.searchsorted(positions, (span.start, span.stop))
    return bool(first < stop)


def _listed_feed(feed: Feed, axis: int, positions: Array) -> Feed | None:
    """It can be listed if that axis of its target is a stretch of one axis of its source, as after a concat."""
    region, mapping = feed
    rank, box = len(mapping.source_shape), mapping.target_box
    moves = (loop.step for loop in mapping.blocks[0].loops if loop.step[rank + axis] == 1)
    along = next((step for step in moves if sum(map(abs, step)) == 2 and 1 in step[:rank]), None)
    if along is None:
        return None
    own, start, count = along.index(1), box.start[axis], box.shape[axis]
    first, stop = map(int, np.searchsorted(positions, (start, start + count)))
    blocks = []
    for origin, loops in mapping.blocks:
        others = [loop for loop in loops if loop != Loop(count, along)]
        is_alone = len(others) < len(loops) and not any(step[own] or step[rank + axis] for _, step in others)
        if not is_alone or origin[own] != mapping.source_box.start[own]:
            return None
        others += [Loop(stop - first, along)] * (stop - first > 1)
        blocks.append(Block(replacing(replacing(origin, own, 0), rank + axis, first), tuple(others)))
    listed = _listed(region, own, positions[first:stop] + (mapping.source_box.start[own] - start))
    if listed is None:
        return None
    return Feed(listed, IndexMap(listed.shape, replacing(mapping.target_shape, axis, len(positions)), blocks))


@immutable(eq=False, kw_only=True)
class _Rows(Region):
    """Some positions of one axis of a stored region in C order. Each takes at least one system call."""

    whole: Region
    axis: int
    positions: Array

    def run_count(self, box: Box) -> int:
        return math.prod(box.shape[: self.axis + 1]) * self.whole.run_count(self._slice(box))

    def _slice(self, box: Box) -> Box:
        """The first that the box has of the axes after the listed one, at position 0."""
        return Box(replacing(box.start, self.axis, 0), (1,) * (self.axis + 1) + box.shape[self.axis + 1 :])

    def runs(self, box: Box) -> tuple[list[int], int]:
        inner, length = self.whole.runs(self._slice(box))
        turns = [*map(np.arange, box.shape[: self.axis]), self.positions[box.slices[self.axis]]]
        outer = sum(turn * stride for turn, stride in zip(np.ix_(*turns), self.whole.strides))
        return np.add.outer(outer, inner).reshape(-1).tolist(), length
