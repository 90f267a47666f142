"""Writes the planned tensors to one file."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from fmtcli import interrupts
from fmtcli.engine import values
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.regions import File, Region
from fmtcli.engine.stream import window_tasks
from fmtcli.engine.threads import Task, run_tasks
from fmtcli.engine.windows import Feed, feed
from fmtcli.files.container import Source, Tensor, Written
from fmtcli.files.opening import container_module
from fmtcli.index.mapping import Box, identity
from fmtcli.jobs.convert.plan import Item, about_tensor

Advance = Callable[[int], object]  # is told of each number of bytes done
_SMALL_TENSOR_BYTES = 64 * 1024  # mostly Python's work, so threads that shared these would only fight for the GIL


def new_elements(item: Item, loaded: list[Bytes]) -> Bytes:
    """What to write, from the source's elements and, for --add-to, those that were there."""
    data = loaded[0]
    if item.casts:
        data = values.cast(values.values_of(data, item.before.dtype), item.after.dtype)
    return values.add(loaded[1], data, item.after.dtype) if len(loaded) > 1 else data


@dataclass
class Writer:
    source: Source
    threads: int
    syncs: bool = False
    advance: Advance = lambda _: None
    existing: Source | None = None  # what --add-to adds to

    def outputs(self, items: list[Item]) -> list[Tensor]:
        """The planned tensors, and those of the existing output that nothing is added to."""
        tensors = (*(self.existing.tensors if self.existing else ()), *(item.after for item in items))
        return list({tensor.name: tensor for tensor in tensors}.values())

    def write(self, file: File, container: str, items: list[Item], template: Source) -> Written:
        planned = {item.after.name: item for item in items}

        def tasks(places: Iterable[tuple[Tensor, Region]]) -> Iterator[Task]:
            for tensor, sink in places:
                interrupts.check()
                for task in self._tasks(tensor, planned.get(tensor.name), sink) if tensor.nbytes else ():
                    if tensor.nbytes < _SMALL_TENSOR_BYTES:
                        task()
                    else:
                        yield task

        def fill(places: Iterable[tuple[Tensor, Region]]) -> None:
            run_tasks(tasks(places), self.threads)

        with file.syncing() if self.syncs else nullcontext():
            return container_module(container).write(file, self.outputs(items), template, fill)

    def _tasks(self, tensor: Tensor, item: Item | None, sink: Region) -> Iterator[Task]:
        feeds: list[Feed] = []
        if item:
            region = self.source.region(item.before)
            feeds.append(feed(region, item.conversion.mapping if item.conversion else identity(region.shape)))
            sink = sink.refined(feeds[0].mapping.target_shape)
        if self.existing:
            feeds.append(feed(self.existing.region(tensor), identity(sink.shape)))
        item = item or Item(tensor, tensor)
        working_bytes = values.WORKING_BYTES if len(feeds) > 1 or item.casts else 0
        return window_tasks(feeds, partial(self._put, item, sink), self.threads, sink, working_bytes)

    def _put(self, item: Item, sink: Region, box: Box, loaded: list[Bytes]) -> None:
        with about_tensor(self.source, item.before):
            data = new_elements(item, loaded)
        sink.write(box, data)
        self.advance(data.size)

    def check_inputs_unchanged(self) -> None:
        self.source.check_unchanged()
        if self.existing:
            self.existing.check_unchanged()
