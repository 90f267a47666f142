"""Two short ways for 4-bit and 2-bit elements. Where those of each byte stay together, the bytes move as they are.

A window of widened elements covers few bytes of the files. So a batch of windows is read and written while it is still
packed, and each of its windows is widened from memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from fmtcli.engine import stream, windows
from fmtcli.engine.arrays import Array, rearrange
from fmtcli.engine.kernel import Bytes, View, thread_buffer
from fmtcli.engine.narrow import NarrowRegion, bytes_of
from fmtcli.engine.regions import Region, view_of_box
from fmtcli.engine.stream import Flow
from fmtcli.engine.threads import Task
from fmtcli.engine.windows import Cutter, Feed, Window
from fmtcli.immutable import immutable
from fmtcli.index.blocks import Block, Loop
from fmtcli.index.mapping import Box, IndexMap
from fmtcli.index.sizes import Shape, c_strides


def by_whole_bytes(feeds: Sequence[Feed], sink: Region) -> tuple[list[Feed], Region] | None:
    """The same job as one that moves bytes, if its elements are narrow and those of each byte stay together."""
    if not isinstance(sink, NarrowRegion) or (target := sink.as_bytes()) is None:
        return None
    coarse = []
    for region, mapping in feeds:
        source = region.as_bytes() if isinstance(region, NarrowRegion) else None
        if source is None or (moves := _in_bytes(mapping, 8 // sink.bits)) is None:
            return None
        coarse.append(Feed(source, moves))
    return coarse, target


@lru_cache(maxsize=1024)
def _in_bytes(mapping: IndexMap, count: int) -> IndexMap | None:
    """The mapping for bytes of `count` elements, if each byte of the target is a whole byte of the source."""
    source, target = mapping.source_shape, mapping.target_shape
    if not (source and target) or source[-1] % count or target[-1] % count:
        return None
    last_axes = (len(source) - 1, len(source) + len(target) - 1)
    along = tuple(int(axis in last_axes) for axis in range(len(source) + len(target)))

    def divided(vector: Shape) -> Shape:
        return tuple(each // count if is_last else each for each, is_last in zip(vector, along))

    blocks = []
    for origin, loops in mapping.blocks:
        runs = [loop for loop in loops if loop.step == along and loop.count % count == 0]
        others = [loop for loop in loops if loop.step != along]
        moves = (origin, *(loop.step for loop in others))
        if not runs or any(move[axis] % count for move in moves for axis in last_axes):
            return None
        scaled = [Loop(loop.count, divided(loop.step)) for loop in others] + [Loop(runs[0].count // count, along)]
        blocks.append(Block(divided(origin), tuple(loop for loop in scaled if loop.count > 1)))
    shapes = divided(source + target)
    return IndexMap(shapes[: len(source)], shapes[len(source) :], tuple(blocks))


def rearrange_whole_bytes(words: Array, mapping: IndexMap, bits: int, threads: int) -> Bytes | None:
    """The bytes of the target, if the holders are full and the elements of each byte stay together."""
    moves = _in_bytes(mapping, 8 // bits)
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
    batches = Cutter(feeds, sink, sink.working_bytes, budget * shrinking).windows()
    return (partial(_move, flow, source, sink, batch, put) for batch in batches)
