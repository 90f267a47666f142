"""Streams tensors through memory a window at a time."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import accumulate, pairwise

import numpy as np

from fmtcli.engine import windows
from fmtcli.engine.arrays import copies
from fmtcli.engine.kernel import Bytes, View, release_buffers, separate_buffers, thread_buffer
from fmtcli.engine.regions import File, Region, view_of_box
from fmtcli.engine.spools import tensor_spool
from fmtcli.engine.threads import Task, run_tasks, thread_count, to_completion
from fmtcli.engine.windows import PYTHON_BYTES, Cutter, Feed, Feeds, Part, Window, feed, most_read, unmerged_feed
from fmtcli.immutable import immutable
from fmtcli.index.mapping import Box, IndexMap, identity, unmerged_target
from fmtcli.index.sizes import Shape, c_strides, dot, unravel
from fmtcli.layouts.mappings import connect
from fmtcli.layouts.packing import Packing

WINDOW_BYTES = 32 * 1024 * 1024  # a large transposition still reads and writes 16 KiB or more in each call
ALL_WINDOWS_BYTES = 64 * 1024 * 1024  # over all threads and feeds; reading takes as much again
MOST_THREADS = 8  # more only queue for the output file, with smaller windows
_SPILL_COST = 3  # of writing a byte to a temporary file, as the bytes that could be moved in that time
_SPILL_GAIN = 1.5  # with less to gain, an intermediate is rather made again

Consumer = Callable[[Box, list[Bytes]], object]
Allocate = Callable[[int], Bytes]


def stream_threads(wanted: int | None) -> int:
    return min(thread_count(wanted), MOST_THREADS)


def window_budget(count: float) -> int:
    """The most bytes for each of `count` windows that are in memory at once."""
    return min(WINDOW_BYTES, int(ALL_WINDOWS_BYTES / count))


def _spare_buffer(size: int) -> Bytes:
    """Where this thread reads a window's source. Once the last is read, a result may take its place in the cache."""
    return thread_buffer("source", size)


_run_start = lru_cache(maxsize=64)(IndexMap.run_start)  # many small tensors share a mapping


def copy_parts(parts: Sequence[Part], box: Box, memory: Bytes) -> None:
    """Fill a box of the target, in C order, with the elements that some feeds put there, and zeros for padding."""
    itemsize, parts = parts[0].region.itemsize, [part for part in parts if part.box]
    if sum(part.mapping.moved for part in parts) < box.size:
        memory.fill(0)
    for part in parts:
        region = part.region
        for mapping, read in part.pieces(most_read(memory.size)):
            if (start := _run_start(mapping, read, box)) is not None and region.is_c_order:
                region.read(read, memory[start * itemsize : (start + read.size) * itemsize])
            else:
                source = region.read(read, _spare_buffer(read.size * itemsize))
                for copy in copies(mapping, itemsize, source, view_of_box(memory, box, itemsize)):
                    copy()


def _copied(box: Box, parts: Sequence[Part], name: str, _: Allocate) -> Bytes:
    copy_parts(parts, box, memory := thread_buffer(name, box.size * parts[0].region.itemsize))
    return memory


@immutable(eq=False)
class Flow:
    """One tensor's elements on their way to a target: what is read, and how a window is made of that."""

    feeds: Sequence[Feed]
    # Is given a box of the target, each feed's part in it, a name for its buffers, and where a result may go.
    make: Callable[[Box, Sequence[Part], str, Allocate], Bytes] = _copied
    working_bytes: int = 0  # for each element, if that is more than reading takes
    buffers: int = 1  # of a window's size, that it holds at once

    @classmethod
    def of(
        cls,
        flows: Sequence[Flow],
        make: Callable[[Box, Sequence[Part], str, Allocate], Bytes],
        working_bytes: int,
        in_turn: bool = False,
    ) -> Flow:
        """One that makes its windows of those of others, which it holds all at once, or else in turn."""
        buffers = [flow.buffers for flow in flows]
        working_bytes = max(working_bytes, *(flow.working_bytes for flow in flows))
        feeds = [each for flow in flows for each in flow.feeds]
        return cls(feeds, make, working_bytes, max(buffers) + 2 if in_turn else sum(buffers))

    @property
    def is_copy(self) -> bool:
        return self.make is _copied

    @property
    def shape(self) -> Shape:
        return self.feeds[0].mapping.target_shape

    def unmerged(self, sink: Region) -> Flow:
        """With a finer shape for the same places, if the steps merged axes. Windows are then boxes on both sides."""
        if math.prod(self.shape) <= windows.CACHED_BYTES // 4:
            return self
        mappings = unmerged_target([mapping for _, mapping in self.feeds])
        if not sink.splits_freely(mappings[0].target_shape):
            return self
        return replace(self, feeds=[Feed(region, mapping) for (region, _), mapping in zip(self.feeds, mappings)])


def overlaid(flows: Sequence[Flow], itemsize: int) -> Flow:
    """One flow of several, each of which has zero bits where the others have their elements."""
    if all(flow.is_copy for flow in flows):
        return Flow([each for flow in flows for each in flow.feeds])

    def make(box: Box, parts: Sequence[Part], name: str, _: Allocate) -> Bytes:
        window = thread_buffer(name, box.size * itemsize)
        window.fill(0)
        places = window.reshape(*box.shape, itemsize)
        for flow, own in zip(flows, shares(flows, parts)):
            if boxes := [part.mapping.target_box for part in own if part.box]:
                inner = Box.around(boxes)
                made = flow.make(inner, own, f"{name} part", partial(thread_buffer, f"{name} result"))
                places[inner.inside(box).slices] |= made.reshape(*inner.shape, itemsize)
        return window

    return Flow.of(flows, make, itemsize, in_turn=True)


def shares(flows: Sequence[Flow], parts: Sequence[Part]) -> Iterator[Sequence[Part]]:
    """Each flow's own parts of a window."""
    ends = [0, *accumulate(len(flow.feeds) for flow in flows)]
    return (parts[start:end] for start, end in pairwise(ends))


def windows_of(flows: Sequence[Flow], box: Box, parts: Sequence[Part], name: str, last: bool = False) -> list[Bytes]:
    """What each flow has in a box. `last` says that no other window is read while these are in use."""
    made = []
    for number, (flow, own) in enumerate(zip(flows, shares(flows, parts)), 1):
        allocate = _spare_buffer if last and number == len(flows) else partial(thread_buffer, f"{name}.{number} result")
        made.append(flow.make(box, own, f"{name}.{number}", allocate))
    return made


@immutable(eq=False, kw_only=True)
class Intermediate(Region):
    """The target of a flow. It has the shape and strides that it would have if it were stored."""

    flow: Flow

    @classmethod
    def of(cls, flow: Flow, itemsize: int) -> Intermediate:
        return cls(flow.feeds[0].region.file, 0, flow.shape, itemsize, c_strides(flow.shape, itemsize), flow=flow)

    @cached_property
    def _feeds(self) -> Feeds:
        return Feeds(self.flow.feeds)

    @property
    def working_bytes(self) -> int:
        return max(self.itemsize, self.flow.working_bytes, *(region.working_bytes for region, _ in self.flow.feeds))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    @property
    def depth(self) -> int:
        own = 1 if self.flow.is_copy else 2 * self.flow.buffers + 1
        return own + max(region.depth for region, _ in self.flow.feeds)

    def widened(self, box: Box, gap: int) -> Box:
        return box

    def read_cost(self, box: Box) -> float:
        return PYTHON_BYTES + box.size * self.itemsize + self._feeds.cost(box)

    def read(self, box: Box, memory: Bytes) -> View:
        with separate_buffers("intermediate"):
            if self.flow.is_copy:
                copy_parts(self._feeds.parts(box), box, memory)
            else:
                memory[:] = self.flow.make(box, self._feeds.parts(box), "flow", partial(thread_buffer, "result"))
        return view_of_box(memory, box, self.itemsize)


_last = threading.local()


def pass_on(flows: Sequence[Flow], window: Window, consume: Consumer, depth: int = 0) -> None:
    if depth != getattr(_last, "depth", 0):  # another depth shares the memory out among other buffers
        release_buffers()
        _last.depth = depth
    consume(window.box, windows_of(flows, window.box, window.parts, "flow", last=True))


def window_tasks(
    flows: Sequence[Flow], consume: Consumer, threads: int, sink: Region | None = None, working_bytes: int = 0
) -> Iterator[Task]:
    """A task for each window of the flows' common target, which hands `consume` what each flow has there.

    `sink` is where the consumer will write, and `working_bytes` the memory that it needs for each element.
    """

    def cutter_of(feeds: Sequence[Feed]) -> Cutter:
        needs = (working_bytes, *(flow.working_bytes for flow in flows), *(each.region.working_bytes for each in feeds))
        buffers = sum(flow.buffers for flow in flows) + _depth(feeds) / 2  # a flow's own come in pairs
        return Cutter(feeds, sink, max(needs), window_budget(threads * buffers))

    cutter = cutter_of([each for flow in flows for each in flow.feeds])
    if depth := _depth(cutter.feeds.feeds):
        cutter = yield from _spilling(cutter, cutter_of, threads)
        depth = _depth(cutter.feeds.feeds)
    for window in cutter.windows():
        yield partial(pass_on, flows, window, consume, depth)


def _depth(feeds: Sequence[Feed]) -> int:
    return max(each.region.depth for each in feeds)


def _spilling(
    cutter: Cutter, cutter_of: Callable[[Sequence[Feed]], Cutter], threads: int
) -> Generator[Task, None, Cutter]:
    """Where each window needs elements from all over an intermediate, that would be made again for every window.

    Then these tasks make it once, in a temporary file, and the cutter that is returned reads it from there.
    """
    feeds, spills = cutter.feeds.feeds, dict[Intermediate, Region]()

    def as_stored(region: Region, file_for: Callable[[int], File]) -> Region:
        if not isinstance(region, Intermediate) or region.nbytes <= cutter.budget:
            return region
        spills[region] = Region.dense(file_for(region.nbytes), 0, region.shape, region.itemsize)
        return spills[region]

    def stored_in(file_for: Callable[[int], File]) -> list[Feed]:
        regions = (each.region.rebuilt(partial(as_stored, file_for=file_for)) for each in feeds)
        return [
            unmerged_feed(new, mapping) if new in spills.values() else Feed(new, mapping)
            for new, (_, mapping) in zip(regions, feeds)
        ]

    trial = stored_in(lambda _: feeds[0].region.file)
    once = sum(each.read_cost(Box.whole(each.shape)) + _SPILL_COST * each.nbytes for each in spills)
    if not spills or cutter.cost <= _SPILL_GAIN * (once + cutter_of(trial).cost):
        return cutter
    feeds = stored_in(tensor_spool)
    for intermediate, spill in spills.items():
        flow = intermediate.flow.unmerged(spill)
        sink = spill.refined(flow.shape)
        yield from to_completion(window_tasks([flow], partial(_write, sink), threads, sink))
    return cutter_of(feeds)


def _write(sink: Region, box: Box, loaded: list[Bytes]) -> None:
    sink.write(box, loaded[0])


def load(flow: Flow, itemsize: int) -> Bytes:
    """The whole target in memory."""
    whole = np.empty((*flow.shape, itemsize), np.uint8)

    def keep(box: Box, loaded: list[Bytes]) -> None:
        whole[box.slices] = loaded[0].reshape(*box.shape, itemsize)

    run_tasks(window_tasks([flow], keep, 1), 1)
    return whole.reshape(-1)


def nonzero_padding(region: Region, packing: Packing, threads: int) -> tuple[int, int | None]:
    """How many places of padding are not zero, and the offset of the first."""
    elements = feed(region, connect(packing, (), packing))  # mapped onto itself, it loads with clean padding
    shape, itemsize = elements.mapping.target_shape, elements.region.itemsize
    if elements.mapping.moved == math.prod(shape):
        return 0, None
    found: list[tuple[int, int]] = []

    def compare(box: Box, loaded: list[Bytes]) -> None:
        dirty = differing(loaded[0], loaded[1], itemsize)
        if dirty.any():
            first = (start + at for start, at in zip(box.start, unravel(int(dirty.argmax()), box.shape)))
            found.append((int(np.count_nonzero(dirty)), dot(first, c_strides(shape))))

    flows = [Flow([elements]), Flow([Feed(elements.region, identity(shape))])]
    run_tasks(window_tasks(flows, compare, threads), threads)
    return sum(count for count, _ in found), min((first for _, first in found), default=None)


def differing(left: Bytes, right: Bytes, itemsize: int) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
    """For each element, whether any bit differs."""
    word = math.gcd(itemsize, 8)
    words = (left.view(f"u{word}") != right.view(f"u{word}")).reshape(-1, itemsize // word)
    return words[:, 0] if itemsize == word else words.any(axis=1)  # type: ignore[no-any-return]


def occupied(mappings: Sequence[IndexMap], box: Box) -> np.ndarray[tuple[int], np.dtype[np.bool_]] | None:
    """For each place in a box of the target, whether an element goes there. None if the box has no padding."""
    parts = [mapping.within(box) for mapping in mappings]
    if sum(part.moved for part in parts) == box.size:
        return None
    mask = np.zeros(box.size, np.uint8)
    for part in parts:
        ones = View(np.ones(1, np.uint8), 0, (0,) * len(part.source_shape))
        for copy in copies(part, 1, ones, view_of_box(mask, box)):
            copy()
    return mask.view(np.bool_)
