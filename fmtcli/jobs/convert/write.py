"""Writes the planned tensors to one file."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np

from fmtcli import interrupts
from fmtcli.engine import arithmetic
from fmtcli.engine.arrays import Array
from fmtcli.engine.batches import Put, batch_tasks
from fmtcli.engine.gathering import gathered_feed
from fmtcli.engine.kernel import Bytes, new_bytes
from fmtcli.engine.regions import File, Region
from fmtcli.engine.stream import occupied, spare_buffer, window_tasks
from fmtcli.engine.threads import Task, run_tasks
from fmtcli.engine.whole_bytes import by_whole_bytes
from fmtcli.engine.windows import Feed, feed
from fmtcli.files.container import Container, Source, Written, elements_in
from fmtcli.index.mapping import Box, identity
from fmtcli.jobs.convert.plan import Item
from fmtcli.tensors.tensor import Tensor

Advance = Callable[[int], object]  # is told of each number of bytes done
_SMALL_TENSOR_BYTES = 64 * 1024  # mostly Python's work, so threads that shared these would only fight for the GIL


def new_elements(item: Item, loaded: list[Bytes], allocate: Callable[[int], Bytes] = new_bytes) -> Bytes:
    """What to write, from the source's elements and, for --add-to, those that were there."""
    data = loaded[0]
    if item.casts:
        data = arithmetic.cast_bytes(data, item.stored_dtype, item.output.dtype, allocate)
    return arithmetic.add(loaded[1], data, item.output.dtype) if len(loaded) > 1 else data


def _adds(item: Item) -> bool:
    return bool(item.inputs and item.added_to)


def _may_round(item: Item) -> bool:
    return item.output.dtype.is_integer and not item.stored_dtype.is_integer


def _spares_padding(item: Item) -> bool:
    """Whether there is padding that arithmetic must keep off, as zero bits are not the value 0 on one side."""
    if not (item.casts or _adds(item)):
        return False
    keeps_zeros = item.stored_dtype.has_zero_of_zero_bits and item.output.dtype.has_zero_of_zero_bits
    has_padding = item.conversion is not None and item.conversion.target.padding > 0
    return has_padding and not keeps_zeros


def _elements_mask(item: Item, box: Box) -> Array | None:
    """Which places of a window hold elements, if that matters."""
    if not _spares_padding(item):
        return None
    return occupied([conversion.mapping for _, conversion in item.inputs if conversion], box)


def _new_window(item: Item, box: Box, loaded: list[Bytes]) -> Bytes:
    mask = _elements_mask(item, box)
    if mask is None:
        return new_elements(item, loaded, spare_buffer)
    elements = new_elements(item, [_by_place(each, box)[mask].view(np.uint8) for each in loaded], spare_buffer)
    window = loaded[1] if item.added_to else np.zeros(box.size * item.output.dtype.itemsize, np.uint8)
    places = _by_place(window, box)
    places[mask] = elements.view(places.dtype)
    return window


def _count_rounded(item: Item, box: Box, stored: Bytes) -> int:
    if (mask := _elements_mask(item, box)) is not None:
        stored = _by_place(stored, box)[mask].view(np.uint8)
    return arithmetic.count_rounded(arithmetic.values_of(stored, item.stored_dtype), item.output.dtype)


def _by_place(memory: Bytes, box: Box) -> Array:
    return memory.view(f"u{memory.size // box.size}")


@dataclass(frozen=True)
class Writer:
    source: Source
    existing: Source | None  # what --add-to adds to
    threads: int
    syncs: bool
    advance: Advance = lambda _: None

    def write(self, file: File, container: Container, items: Sequence[Item], original: Source) -> Written:
        planned = {item.output.name: item for item in items}
        rounded: list[tuple[str, int]] = []  # threads append to it

        def put(item: Item, sink: Region, box: Box, loaded: list[Bytes]) -> None:
            with self.source.about(item.inputs[0].tensor if item.inputs else item.output):
                data = _new_window(item, box, loaded)
            if _may_round(item):
                rounded.append((item.output.name, _count_rounded(item, box, loaded[0])))
            sink.write(box, data)
            self.advance(item.output.nbytes * box.size // math.prod(sink.shape))

        def tasks(places: Iterable[tuple[Tensor, Region]]) -> Iterator[Task]:
            for tensor, held in places:
                interrupts.check()
                if not tensor.nbytes:
                    continue
                item = planned[tensor.name]
                for task in self._tasks(item, held, partial(put, item)):
                    if tensor.nbytes < _SMALL_TENSOR_BYTES:
                        task()
                    else:
                        yield task

        def fill(places: Iterable[tuple[Tensor, Region]]) -> None:
            run_tasks(tasks(places), self.threads)

        with file.syncing() if self.syncs else nullcontext():
            written = container.writing.write(file, [item.output.held for item in items], original, fill)
        for name, count in rounded:
            if count:
                written.rounded[name] += count
        return written

    def _tasks(self, item: Item, held: Region, put: Put) -> Iterator[Task]:
        feeds, sink = self._ends(item, held)
        if batches := batch_tasks(feeds, sink, put, self.threads):
            return batches
        makes_temporaries = _adds(item) or _may_round(item) or _spares_padding(item)
        working_bytes = arithmetic.WORKING_BYTES if makes_temporaries else sink.working_bytes
        return window_tasks(feeds, partial(put, sink), self.threads, sink, working_bytes, max(1, len(item.inputs)))

    def _ends(self, item: Item, held: Region) -> tuple[list[Feed], Region]:
        """What to read and where to write. 4-bit and 2-bit elements are widened only if their bytes must change."""
        if not (item.conversion or item.added_to) and item.inputs[0].tensor.holder == item.output.holder:
            region = self.source.held_region(item.inputs[0].tensor.held)
            return [Feed(region, identity(region.shape))], held.refined(region.shape)
        feeds = self._feeds(item)
        sink = elements_in(held, item.output).refined(feeds[0].mapping.target_shape)
        keeps_values = not (item.casts or _adds(item))
        return (keeps_values and by_whole_bytes(feeds, sink)) or (feeds, sink)

    def _feeds(self, item: Item) -> list[Feed]:
        feeds = []
        for tensor, conversion in item.inputs:
            region = self.source.region(tensor)
            if conversion:
                feeds.append(gathered_feed(region, conversion.gathered, conversion.mapping))
            else:
                feeds.append(feed(region, identity(region.shape)))
        if self.existing and item.added_to:
            region = self.existing.region(item.added_to)
            feeds.append(feed(region, identity(feeds[0].mapping.target_shape if feeds else region.shape)))
        return feeds

    def check_inputs_unchanged(self) -> None:
        self.source.check_unchanged()
        if self.existing:
            self.existing.check_unchanged()
