"""Writes the members of a planned output, under temporary names."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from fmtcli import interrupts
from fmtcli.engine.bundles import Bundles, can_bundle
from fmtcli.engine.checksums import Summing
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.regions import File, Region
from fmtcli.engine.shortcuts import batch_tasks, by_whole_bytes
from fmtcli.engine.stream import Flow, window_budget, window_tasks
from fmtcli.engine.threads import Task, run_tasks
from fmtcli.engine.windows import Feed
from fmtcli.errors import FmtError
from fmtcli.files import sidecar
from fmtcli.files.container import Container, Member, Written, elements_in
from fmtcli.files.output import Staging
from fmtcli.immutable import immutable
from fmtcli.index.mapping import Box, identity
from fmtcli.index.sizes import show
from fmtcli.index.steps import Steps
from fmtcli.jobs.convert.plan import Output, Plan
from fmtcli.jobs.convert.planned import Planned
from fmtcli.layouts.mappings import last_leg
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag
from fmtcli.values.value import Moved, Stored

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
            if output.container.holds_one_tensor and output.tensors[0].needs_entry:
                file = Summing(file)  # for the sidecar's CRC, which would else read it all again
            written = self.write_tensors(file, output, member)
            self.plan.source.log.take(written.log)
            if not written.keeps_records:
                self._write_sidecar(file, output, staging)

    def write_tensors(self, file: File, output: Output, member: Member) -> Written:
        """And verify them, if that is asked."""
        own = [_as_written(output.by_name[each.name], member.as_written(each)) for each in member.tensors]
        items = {item.tensor.name: item for item in own}

        def tasks(places: Iterable[tuple[Tensor, Region]]) -> Iterator[Task]:
            bundles, most = Bundles(), min(_SMALL_TENSOR_BYTES, window_budget(self.threads))
            for tensor, held in places:
                interrupts.check()
                item = items[tensor.name]
                if tensor.nbytes >= _SMALL_TENSOR_BYTES:
                    yield from (partial(self._run, item, task) for task in self._tasks(item, held))
                elif 0 < tensor.nbytes < most and _bundle(item, held, bundles, most):
                    self.advance(tensor.nbytes)
                elif tensor.nbytes:
                    for task in self._tasks(item, held):
                        self._run(item, task)
            bundles.flush()

        def fill(places: Iterable[tuple[Tensor, Region]]) -> None:
            run_tasks(tasks(places), self.threads)

        with file.syncing() if self.syncs else nullcontext():
            headers = [item.tensor.held for item in own]
            written = output.container.writing.write(file, headers, member.original or output.original, fill)
        for item in own:
            if not isinstance(item.value, Stored):
                self._run(item, partial(self._finish, item))
        if self.plan.request.verify:
            from fmtcli.jobs.convert.verify import verify_file  # its exact fractions are slow to import

            verify_file(file, output.container, own, written, self.threads, self.advance)
        return written

    def _run(self, item: Planned, task: Task) -> None:
        try:
            task()
        except FmtError:  # a `with` for every task is a tenth of a small tensor's time
            with self.plan.source.about(item.sources[0] if item.sources else item.tensor):
                raise

    def _finish(self, item: Planned) -> None:
        other_way = f"spare it with {flag('exclude')}" if len(self.plan.source.tensors) > 1 else ""
        if self.plan.request.cast_all:  # which --exclude does not limit
            other_way = "give it a rule with a `cast` of its own"
        for value in item.value.walk():
            value.finish(other_way)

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
            staging.write_sidecar(sidecar.text_for(file, output.container.name, tensors, self.threads))
        elif needs_sidecar and not output.container.holds_one_tensor:
            advice = f"pipe safetensors instead, or give {flag('no_record')}"
            raise FmtError(f"the layout records do not fit in an .npz, and a pipe has no room for a sidecar; {advice}")
        elif output.container.holds_one_tensor and (flags := _flags_to_read(tensors[0], output.container)):
            tell = log.warn if has_records or tensors[0].needs_dtype_name else log.note
            tell(f"{staging.name} has no record; to read it, give {flags}")


def member_path(output: str, member: Member) -> str:
    return os.path.join(output, member.name) if member.name else output


def _as_written(item: Planned, tensor: Tensor) -> Planned:
    return item if tensor is item.tensor else replace(item, tensor=tensor)


def _is_copied(item: Planned) -> bool:
    return isinstance(item.value, Stored) and not item.conversion and item.value.tensor.holder == item.tensor.holder


def _bundle(item: Planned, held: Region, bundles: Bundles, most: int) -> bool:
    """Whether it could join a bundle: one copy moves whole bytes of a stored tensor that has fewer than `most`."""
    value, steps = item.value, Steps(())
    while isinstance(value, Moved):
        steps, value = value.steps + steps, value.value
    if not isinstance(value, Stored) or not 0 < value.tensor.nbytes < most or not can_bundle(held):
        return False
    if value.dtype.is_sub_byte or value.tensor.holder or item.tensor.holder:
        return False
    leg = None if _is_copied(item) else last_leg(value.packing, steps, item.packing)
    if (leg and leg.start) or not can_bundle(source := value.region()) or source.itemsize != held.itemsize:
        return False
    bundles.add(source, leg.mapping if leg else None, held)
    return True


def _ends(item: Planned, held: Region) -> tuple[Flow, Region]:
    """What to read and where to write. 4-bit and 2-bit elements are widened only if their bytes must change."""
    value = item.value
    if isinstance(value, Stored) and _is_copied(item):
        region = value.source.held_region(value.tensor.held)
        return Flow([Feed(region, identity(region.shape))]), held.refined(region.shape)
    flow = value.flow(item.packing)
    sink = elements_in(held, item.tensor).refined(flow.shape)
    if flow.is_copy and (coarse := by_whole_bytes(flow.feeds, sink)):
        flow, sink = Flow(coarse[0]), coarse[1]
    flow = flow.unmerged(sink)
    return flow, sink.refined(flow.shape)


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
