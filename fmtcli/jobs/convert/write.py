"""Writes the members of a planned output, under temporary names."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial

from fmtcli import interrupts
from fmtcli.engine.arithmetic import Casting, rounding_warning
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.regions import File, Region
from fmtcli.engine.shortcuts import batch_tasks, by_whole_bytes
from fmtcli.engine.stream import Flow, window_tasks
from fmtcli.engine.threads import Task, run_tasks
from fmtcli.engine.windows import Feed
from fmtcli.errors import some_of
from fmtcli.files import sidecar
from fmtcli.files.container import Container, Member, Written, elements_in
from fmtcli.files.output import Staging
from fmtcli.immutable import immutable
from fmtcli.index.mapping import Box, identity
from fmtcli.index.sizes import show
from fmtcli.jobs.convert.plan import Output, Plan
from fmtcli.jobs.convert.stage import Planned
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag
from fmtcli.values.value import Computed, Stored

Advance = Callable[[int], object]  # is told of each number of bytes done

_SMALL_TENSOR_BYTES = 64 * 1024  # mostly Python's work, so threads that shared these would only fight for the GIL


@immutable()
class Writer:
    plan: Plan
    threads: int
    syncs: bool
    advance: Advance = lambda _: None

    def write_member(self, output: Output, member: Member, staging: Staging) -> None:
        if member.copy_of is not None:
            staging.copy(member.copy_of, member.name)
        elif member.text is not None:
            staging.write(member.name, member.text)
        else:
            file = File.create(staging.place(member.name), member_path(staging.name, member))
            written = self.write_tensors(file, output, member)
            self.plan.source.log.take(written.log)
            if not written.keeps_records:
                self._write_sidecar(file, output, staging)

    def write_tensors(self, file: File, output: Output, member: Member) -> Written:
        """And verify them, if that is asked."""
        items = {tensor.name: output.by_name[tensor.name] for tensor in member.tensors}

        def tasks(places: Iterable[tuple[Tensor, Region]]) -> Iterator[Task]:
            for tensor, held in places:
                interrupts.check()
                for task in self._tasks(items[tensor.name], held) if tensor.nbytes else ():
                    if tensor.nbytes < _SMALL_TENSOR_BYTES:
                        self._run(items[tensor.name], task)
                    else:
                        yield partial(self._run, items[tensor.name], task)

        def fill(places: Iterable[tuple[Tensor, Region]]) -> None:
            run_tasks(tasks(places), self.threads)

        with file.syncing() if self.syncs else nullcontext():
            headers = [tensor.held for tensor in member.tensors]
            written = output.container.writing.write(file, headers, member.original or output.original, fill)
        written.log.warn(*_rounding_warnings(list(items.values())))
        if self.plan.request.verify:
            from fmtcli.jobs.convert.verify import verify_file  # its exact fractions are slow to import

            verify_file(file, output.container, list(items.values()), written, self.threads, self.advance)
        return written

    def _run(self, item: Planned, task: Task) -> None:
        with self.plan.source.about(item.sources[0] if item.sources else item.tensor):
            task()

    def _tasks(self, item: Planned, held: Region) -> Iterator[Task]:
        flow, sink = _ends(item, held)

        def put(region: Region, box: Box, loaded: list[Bytes]) -> None:
            region.write(box, loaded[0])
            self.advance(item.tensor.nbytes * box.size // math.prod(sink.shape))

        batches = batch_tasks(flow, sink, put, self.threads)
        return batches or window_tasks([flow], partial(put, sink), self.threads, sink, sink.working_bytes)

    def _write_sidecar(self, file: File, output: Output, staging: Staging) -> None:
        request, log, tensors = self.plan.request, self.plan.source.log, output.tensors
        has_records = any(tensor.needs_entry for tensor in tensors)
        has_holders = any(tensor.holder for tensor in tensors)  # which would pass for plain integers
        wants_dtype_names = not request.no_record and (has_holders or not request.options.restore)
        needs_sidecar = has_records or (wants_dtype_names and any(tensor.needs_dtype_name for tensor in tensors))
        if needs_sidecar and not staging.is_stream:
            staging.write_sidecar(sidecar.text_for(file, output.container.name, tensors))
        elif not output.container.holds_one_tensor:
            log.warn("the layout records are lost: they do not fit in an .npz; pipe safetensors instead")
        elif flags := _flags_to_read(tensors[0], output.container):
            tell = log.warn if has_records or tensors[0].needs_dtype_name else log.note
            tell(f"{staging.name} has no record; to read it, give {flags}")


def member_path(output: str, member: Member) -> str:
    return os.path.join(output, member.name) if member.name else output


def _ends(item: Planned, held: Region) -> tuple[Flow, Region]:
    """What to read and where to write. 4-bit and 2-bit elements are widened only if their bytes must change."""
    value = item.value
    if isinstance(value, Stored) and not item.conversion and value.tensor.holder == item.tensor.holder:
        region = value.source.held_region(value.tensor.held)
        return Flow([Feed(region, identity(region.shape))]), held.refined(region.shape)
    flow = value.flow(item.packing)
    sink = elements_in(held, item.tensor).refined(flow.shape)
    if flow.is_copy and (coarse := by_whole_bytes(flow.feeds, sink)):
        return Flow(coarse[0]), coarse[1]
    return flow, sink


def _rounding_warnings(items: Sequence[Planned]) -> Iterator[str]:
    rounded = {
        item.tensor.name: count
        for item in items
        for value in item.value.walk()
        if isinstance(value, Computed)
        and isinstance(value.operation, Casting)
        and (count := sum(value.operation.rounded))
    }
    if rounded:
        yield rounding_warning(sum(rounded.values()), some_of(sorted(rounded), 3))


def _flags_to_read(tensor: Tensor, container: Container) -> str:
    given: dict[str, object] = {}
    if record := tensor.own_record:
        given = {"src": record.layout.name, **record.parameters.given()}
        if record.origin != record.layout:
            given |= {"origin": record.origin.name, "origin_shape": show(record.origin_shape)}
    if tensor.needs_dtype_name or (container.is_headerless and tensor.dtype.kind != "opaque"):
        given["dtype"] = tensor.dtype.name
    has_short_rows = tensor.nbytes * 8 > math.prod(tensor.shape) * tensor.dtype.bits
    if (container.is_headerless or has_short_rows) and "origin_shape" not in given:
        given["shape"] = show(tensor.shape)
    return " ".join(flag(name, value) for name, value in given.items())
