"""Two short ways for 4-bit and 2-bit elements.

Where each byte of the target takes neighbours along one axis of the source, whole bytes move.

Otherwise, a window of widened elements covers few bytes of the files. So a batch of windows is read and written while
it is still packed, and each of its windows is widened from memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from fmtcli.engine import native, stream, windows
from fmtcli.engine.arrays import Array, rearrange
from fmtcli.engine.kernel import Bytes, View, thread_buffer
from fmtcli.engine.narrow import NarrowRegion, bytes_of
from fmtcli.engine.regions import Region, view_of_box
from fmtcli.engine.stream import Flow
from fmtcli.engine.threads import Task
from fmtcli.engine.windows import Cutter, Feed, Window, grid
from fmtcli.immutable import immutable
from fmtcli.index.blocks import Block, Loop
from fmtcli.index.mapping import Box, IndexMap
from fmtcli.index.sizes import Shape, c_strides
from fmtcli.index.steps import replacing

_LITTLE_BYTES = 1024 * 1024  # may be read at once, whatever the budget
_REGROUPED_PIECE = 1024 * 1024  # bytes; the passes over one piece stay in the cache


def by_whole_bytes(feeds: Sequence[Feed], sink: Region) -> tuple[list[Feed], Region] | None:
    """The same job as one that moves bytes, if its elements are narrow and allow that."""
    if not isinstance(sink, NarrowRegion) or (target := sink.as_bytes()) is None:
        return None
    coarse = feeds_of_bytes(feeds)
    return (coarse, target) if coarse else None


def feeds_of_bytes(feeds: Sequence[Feed]) -> list[Feed] | None:
    """Feeds whose target has the narrow elements of its last axis packed in bytes, if all of these allow that."""
    coarse = [found for found in map(_feed_of_bytes, feeds) if found]
    return coarse if len(coarse) == len(feeds) else None


def _feed_of_bytes(feed: Feed) -> Feed | None:
    region, mapping = feed
    if not isinstance(region, NarrowRegion) or not region.shape:
        return None
    count, last = 8 // region.bits, len(region.shape) - 1
    if moves := _in_bytes(mapping, count, last):
        source = region.as_bytes()
        return Feed(source, moves) if source else None
    for axis in range(last):
        if moves := _in_bytes(mapping, count, axis):
            shape = moves.source_shape
            return Feed(_Regrouped(region.file, 0, shape, 1, c_strides(shape), narrow=region, axis=axis), moves)
    return None


@immutable(eq=False, kw_only=True)
class _Regrouped(Region):
    """Narrow elements in bytes that each hold neighbours along another axis than the last, as a transposition needs."""

    narrow: NarrowRegion
    axis: int

    def _elements(self, box: Box) -> Box:
        count = 8 // self.narrow.bits
        return Box(*(replacing(each, self.axis, each[self.axis] * count) for each in box))

    def run_count(self, box: Box) -> int:
        return self.narrow.run_count(self._elements(box))

    def read(self, box: Box, memory: Bytes) -> View:
        cell = [min(size, max(1, _REGROUPED_PIECE // stride)) for size, stride in zip(box.shape, c_strides(box.shape))]
        start = 0
        for piece in grid(box, tuple(cell)):
            self._read_piece(self._elements(piece), memory[start : start + piece.size])
            start += piece.size
        return view_of_box(memory, box)

    def _read_piece(self, elements: Box, out: Bytes) -> None:
        bits, row = self.narrow.bits, math.prod(elements.shape[self.axis + 1 :])
        first, count, packed = elements.start[-1], elements.shape[-1], self.narrow.as_bytes()
        if native.extension and bits == 4 and packed and first % 2 == count % 2 == 0:
            in_bytes = elements.along(len(self.shape) - 1, first // 2, count // 2)
            packed.read(in_bytes, rows := thread_buffer("regrouped", out.size))
            return native.extension.pair(rows, out, row // 2)
        self.narrow.read(elements, codes := thread_buffer("regrouped", elements.size))
        lanes = codes.reshape(-1, 8 // bits, row).swapaxes(0, 1)
        found, higher = out.reshape(lanes[0].shape), lanes[-1]
        for lane in lanes[-2::-1]:
            np.multiply(higher, 2**bits, out=found)  # NumPy has vectors for this, but not for shifts of bytes
            higher = np.add(found, lane, out=found)


@lru_cache(maxsize=1024)
def _in_bytes(mapping: IndexMap, count: int, source_axis: int) -> IndexMap | None:
    """The mapping for bytes of `count` elements, if each byte of the target takes neighbours along that axis."""
    source, target = mapping.source_shape, mapping.target_shape
    if not (source and target) or source[source_axis] % count or target[-1] % count:
        return None
    packed_axes = (source_axis, len(source) + len(target) - 1)
    along = tuple(int(axis in packed_axes) for axis in range(len(source) + len(target)))

    def divided(vector: Shape) -> Shape:
        return tuple(each // count if is_packed else each for each, is_packed in zip(vector, along))

    blocks = []
    for origin, loops in mapping.blocks:
        runs = [loop for loop in loops if loop.step == along and loop.count % count == 0]
        others = [loop for loop in loops if loop.step != along]
        moves = (origin, *(loop.step for loop in others))
        if not runs or any(move[axis] % count for move in moves for axis in packed_axes):
            return None
        scaled = [Loop(loop.count, divided(loop.step)) for loop in others] + [Loop(runs[0].count // count, along)]
        blocks.append(Block(divided(origin), tuple(loop for loop in scaled if loop.count > 1)))
    shapes = divided(source + target)
    return IndexMap(shapes[: len(source)], shapes[len(source) :], tuple(blocks))


def rearrange_whole_bytes(words: Array, mapping: IndexMap, bits: int, threads: int) -> Bytes | None:
    """The bytes of the target, if the holders are full and the elements of each byte stay together."""
    moves = _in_bytes(mapping, 8 // bits, len(mapping.source_shape) - 1)
    if moves is None or math.prod(moves.source_shape) != words.nbytes:
        return None
    source = bytes_of(words).reshape(moves.source_shape)
    return rearrange(source, moves, moves.target_shape, threads).reshape(-1)


Put = Callable[[Region, Box, list[Bytes]], object]  # writes one window to the region that it is given


@immutable(eq=False, kw_only=True)
class _InMemory(Region):
    """Stands for a region, of which one box is in memory."""

    start: Shape
    array: Array

    @classmethod
    def of(cls, region: Region, box: Box, memory: Bytes, strides: Shape) -> _InMemory:
        array: Array = np.ndarray(box.shape, f"u{region.itemsize}", memory, 0, strides)
        in_c_order = c_strides(region.shape, region.itemsize)
        return cls(region.file, 0, region.shape, region.itemsize, in_c_order, start=box.start, array=array)

    def _part(self, box: Box) -> Array:
        start = tuple(at - first for at, first in zip(box.start, self.start))
        return self.array[Box(start, box.shape).slices]

    def read(self, box: Box, memory: Bytes) -> View:
        memory.view(self.array.dtype).reshape(box.shape)[...] = self._part(box)
        return view_of_box(memory, box, self.itemsize)

    def write(self, box: Box, memory: Bytes) -> None:
        self._part(box)[...] = memory.view(self.array.dtype).reshape(box.shape)


def _fetched(region: NarrowRegion, box: Box) -> NarrowRegion:
    words, _ = region.words_of(box)
    memory = thread_buffer("batch source", words.size * region.words.itemsize)
    strides = region.lines.read(words, memory).strides
    return replace(region, words=_InMemory.of(region.lines, words, memory, strides))


def _move(flow: Flow, source: NarrowRegion, sink: NarrowRegion, batch: Window, put: Put) -> None:
    ((_, mapping, read),) = batch.parts
    feeds = [Feed(_fetched(source, read) if read else source, mapping)]
    words, _ = sink.words_of(batch.box)
    memory = thread_buffer("batch target", words.size * sink.words.itemsize)
    held = replace(sink, words=_InMemory.of(sink.lines, words, memory, c_strides(words.shape, sink.words.itemsize)))
    for window in Cutter(feeds, held, 1, windows.CACHED_BYTES).windows(batch.box):
        stream.pass_on([replace(flow, feeds=feeds)], window, partial(put, held))
    sink.lines.write(words, memory)


def batch_tasks(flow: Flow, sink: Region, put: Put, threads: int) -> Iterator[Task] | None:
    """A task for each batch, if the job has one input, narrow elements in full words, and more than one window."""
    feeds = flow.feeds
    source, budget = feeds[0].region, stream.window_budget(threads)
    if len(feeds) > 1 or not isinstance(source, NarrowRegion) or not isinstance(sink, NarrowRegion):
        return None
    if not (source.is_dense and sink.is_dense) or math.prod(sink.shape) * sink.working_bytes <= budget:
        return None
    shrinking = sink.working_bytes * 8 // max(source.bits, sink.bits)  # from the widened elements to the packed ones
    batches = list(Cutter(feeds, sink, sink.working_bytes, budget * shrinking).windows())
    reads = (part.box.size for batch in batches for part in batch.parts if part.box)
    if max(reads, default=0) * sink.working_bytes > max(2 * budget * shrinking, _LITTLE_BYTES):
        return None  # a scattered source is read in pieces
    return (partial(_move, flow, source, sink, batch, put) for batch in batches)
