"""Writes the planned tensors to one file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from fmtcli import interrupts
from fmtcli.engine import values
from fmtcli.engine.kernel import Bytes, new_bytes, thread_buffer
from fmtcli.engine.regions import File, Region
from fmtcli.engine.stream import window_tasks
from fmtcli.engine.threads import Task, run_tasks
from fmtcli.engine.windows import Feed, feed
from fmtcli.files.container import Container, Source, Written
from fmtcli.index.mapping import Box, identity
from fmtcli.jobs.convert.plan import Item
from fmtcli.jobs.remarks import about_tensor
from fmtcli.tensors.tensor import Tensor

Advance = Callable[[int], object]  # is told of each number of bytes done
_SMALL_TENSOR_BYTES = 64 * 1024  # mostly Python's work, so threads that shared these would only fight for the GIL


def new_elements(item: Item, loaded: list[Bytes], allocate: Callable[[int], Bytes] = new_bytes) -> Bytes:
    """What to write, from the source's elements and, for --add-to, those that were there."""
    data = loaded[0]
    if item.casts:
        data = values.cast_bytes(data, item.stored_dtype, item.output.dtype, allocate)
    return values.add(loaded[1], data, item.output.dtype) if len(loaded) > 1 else data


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
            with about_tensor(self.source, item.inputs[0].tensor if item.inputs else item.output):
                data = new_elements(item, loaded, partial(thread_buffer, "cast"))
            if item.casts and item.output.dtype.is_integer:
                stored = values.values_of(loaded[0], item.stored_dtype)
                rounded.append((item.output.name, values.count_rounded(stored, item.output.dtype)))
            sink.write(box, data)
            self.advance(data.size)

        def tasks(places: Iterable[tuple[Tensor, Region]]) -> Iterator[Task]:
            for tensor, sink in places:
                interrupts.check()
                if not tensor.nbytes:
                    continue
                item = planned[tensor.name]
                feeds = self._feeds(item)
                sink = sink.refined(feeds[0].mapping.target_shape)
                is_arithmetic = (item.inputs and item.added_to) or (item.casts and item.output.dtype.is_integer)
                working_bytes = values.WORKING_BYTES if is_arithmetic else sink.itemsize
                joined = max(1, len(item.inputs))
                for task in window_tasks(feeds, partial(put, item, sink), self.threads, sink, working_bytes, joined):
                    if tensor.nbytes < _SMALL_TENSOR_BYTES:
                        task()
                    else:
                        yield task

        def fill(places: Iterable[tuple[Tensor, Region]]) -> None:
            run_tasks(tasks(places), self.threads)

        with file.syncing() if self.syncs else nullcontext():
            written = container.writing.write(file, [item.output for item in items], original, fill)
        for name, count in rounded:
            if count:
                written.rounded[name] += count
        return written

    def _feeds(self, item: Item) -> list[Feed]:
        feeds = []
        for tensor, conversion in item.inputs:
            region = self.source.region(tensor)
            feeds.append(feed(region, conversion.mapping if conversion else identity(region.shape)))
        if self.existing and item.added_to:
            region = self.existing.region(item.added_to)
            feeds.append(feed(region, identity(feeds[0].mapping.target_shape if feeds else region.shape)))
        return feeds

    def check_inputs_unchanged(self) -> None:
        self.source.check_unchanged()
        if self.existing:
            self.existing.check_unchanged()
