"""Streams tensors through memory a window at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from fmtcli.engine.arrays import copies
from fmtcli.engine.kernel import Bytes, View, thread_buffer
from fmtcli.engine.regions import Region, view_of_box
from fmtcli.engine.threads import Task, run_tasks, thread_count
from fmtcli.engine.windows import Cutter, Feed, Part, Window, feed
from fmtcli.index.mapping import Box, IndexMap, identity
from fmtcli.index.sizes import c_strides, dot, unravel
from fmtcli.layouts.mappings import connect
from fmtcli.layouts.packing import Packing

WINDOW_BYTES = 32 * 1024 * 1024  # a large transposition still reads and writes 16 KiB or more in each call
ALL_WINDOWS_BYTES = 64 * 1024 * 1024  # over all threads and feeds; reading takes as much again
MOST_THREADS = 8  # more only queue for the output file, with smaller windows

Consumer = Callable[[Box, list[Bytes]], object]


def stream_threads(wanted: int | None) -> int:
    return min(thread_count(wanted), MOST_THREADS)


def window_budget(count: int) -> int:
    """The most bytes for each of `count` windows that are in memory at once."""
    return min(WINDOW_BYTES, ALL_WINDOWS_BYTES // count)


def spare_buffer(size: int) -> Bytes:
    """Where this thread reads a window's source. That is over when the consumer runs, which may then use it too."""
    return thread_buffer("source", size)


def _load(feeds: Sequence[Feed], parts: Sequence[Part], box: Box, buffer_name: str) -> Bytes:
    """The elements that some feeds together put in a box of the target, in C order, with zeros for padding."""
    memory = thread_buffer(buffer_name, box.size * feeds[0].region.itemsize)
    if sum(part.mapping.moved for part in parts) < box.size:
        memory.fill(0)
    for (region, _), (mapping, read) in zip(feeds, parts):
        if read is not None:
            _load_part(region, mapping, read, box, memory)
    return memory


def _load_part(region: Region, mapping: IndexMap, read: Box, box: Box, memory: Bytes) -> None:
    if read == box and region.is_c_order and mapping.keeps_indices and mapping.moved == box.size:
        region.read(box, memory)
        return
    source = region.read(read, spare_buffer(read.size * region.itemsize))
    for copy in copies(mapping, region.itemsize, source, view_of_box(memory, box, region.itemsize)):
        copy()


def pass_on(feeds: Sequence[Feed], joined: int, window: Window, consume: Consumer) -> None:
    groups = [slice(joined), *(slice(number, number + 1) for number in range(joined, len(feeds)))]
    loaded = [
        _load(feeds[each], window.parts[each], window.box, f"feed {number}") for number, each in enumerate(groups)
    ]
    consume(window.box, loaded)


def window_tasks(
    feeds: Sequence[Feed],
    consume: Consumer,
    threads: int,
    sink: Region | None = None,
    working_bytes: int = 0,
    joined: int = 1,
) -> Iterator[Task]:
    """A task for each window of the feeds' common target, which hands `consume` what each feed holds there.

    `sink` is where the consumer will write, and `working_bytes` the memory that it needs for each element. The
    first `joined` feeds are parts of one tensor, and reach the consumer as one.
    """
    itemsize = max(working_bytes, *(region.working_bytes for region, _ in feeds))
    budget = window_budget(threads * (len(feeds) - joined + 1))
    for window in Cutter(feeds, sink, itemsize, budget).windows():
        yield partial(pass_on, feeds, joined, window, consume)


def load(*parts: Feed) -> Bytes:
    """The whole target of a feed, or of the feeds that are its parts, in memory."""
    shape, itemsize = parts[0].mapping.target_shape, parts[0].region.itemsize
    whole = np.empty((*shape, itemsize), np.uint8)

    def keep(box: Box, loaded: list[Bytes]) -> None:
        whole[box.slices] = loaded[0].reshape(*box.shape, itemsize)

    run_tasks(window_tasks(parts, keep, 1, joined=len(parts)), 1)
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

    run_tasks(window_tasks([elements, Feed(elements.region, identity(shape))], compare, threads), threads)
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
