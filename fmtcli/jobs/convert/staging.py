"""Writes everything that an output consists of: a file and its sidecar, or shards, their index and companions."""

import math
import os
from collections import Counter
from contextlib import suppress

from fmtcli.engine.arithmetic import rounding_warning
from fmtcli.engine.regions import File
from fmtcli.errors import FmtError, some_of, system_errors
from fmtcli.files import sidecar
from fmtcli.files.container import Container, Written
from fmtcli.files.formats.checkpoint import stale_dtype_note
from fmtcli.files.opening import Access, open_source
from fmtcli.files.output import Output
from fmtcli.files.paths import is_safetensors_index
from fmtcli.index.sizes import show
from fmtcli.jobs.convert.plan import Plan
from fmtcli.jobs.convert.verify import write_checked
from fmtcli.jobs.convert.write import Writer
from fmtcli.log import Log
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag


def stage(plan: Plan, writer: Writer, output: Output, log: Log) -> None:
    if plan.container.is_folder:
        files = _stage_folder(plan, writer, output, log)
    else:
        files = [_stage_file(plan, writer, output, log)]
    rounded: Counter[str] = Counter()
    for written in files:
        log.take(written.log)
        rounded.update(written.rounded)
    if rounded:
        log.warn(rounding_warning(rounded.total(), some_of(sorted(rounded), 3)))


def _stage_file(plan: Plan, writer: Writer, output: Output, log: Log) -> Written:
    file, tensors = File.create(output.stage(), output.name), plan.outputs
    written = write_checked(writer, file, plan.container, plan.items, plan.original, plan.request.verify)
    if written.keeps_records:
        return written
    has_records = any(tensor.needs_entry for tensor in tensors)
    has_holders = any(tensor.holder for tensor in tensors)  # which would pass for plain integers
    wants_dtype_names = not plan.request.no_record and (has_holders or not plan.request.options.restore)
    needs_sidecar = has_records or (wants_dtype_names and any(tensor.needs_dtype_name for tensor in tensors))
    if needs_sidecar and not output.is_stream:
        output.stage_sidecar(sidecar.text_for(file, plan.container.name, tensors))
    elif not plan.container.holds_one_tensor:
        log.warn("the layout records are lost: they do not fit in an .npz; pipe safetensors instead")
    elif flags := _flags_to_read(tensors[0], plan.container):
        tell = log.warn if has_records or tensors[0].needs_dtype_name else log.note
        tell(f"{output.name} has no record; to read it, give {flags}")
    return written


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


def check_earlier_checkpoint(plan: Plan, log: Log) -> None:
    """A shell loop with `-o out/` does not gather files in a folder: each run replaces the checkpoint there."""
    if plan.existing or not (plan.container.is_folder and os.path.isdir(plan.output)):
        return
    try:
        with open_source(plan.output, Access()) as earlier:
            held = {tensor.name for tensor in earlier.tensors}
    except FmtError:
        return  # it holds no checkpoint
    lost = sorted(held - {name for tensor in plan.outputs for name in (tensor.name, *tensor.made_from)})
    if not lost:
        return
    found = f"{plan.output} holds a checkpoint with other tensors ({some_of(lost, 3)})"
    if not plan.request.force:
        raise FmtError(
            f"{found}; to gather converted files in a folder, give {flag('out_dir')} in place of {flag('output')}"
        )
    log.warn(f"{found}, which are lost; {flag('out_dir')} gathers converted files in a folder")


def refuse_leftover_weights(plan: Plan) -> None:
    """A loader might take the index or shards of an earlier checkpoint for the result, if they stayed beside it."""
    if not (plan.container.is_folder and os.path.isdir(plan.output)):
        return
    from fmtcli.files.formats import checkpoint

    written = {
        *checkpoint.assign(plan.outputs, plan.original),
        plan.index_name or checkpoint.new_index_name(plan.original),
    }
    names = []
    with system_errors(f"list {plan.output}"), suppress(PermissionError):  # a folder can be open to writing alone
        names = sorted(set(os.listdir(plan.output)) - written)
    if left := [name for name in names if name.endswith(".safetensors") or is_safetensors_index(name)]:
        raise FmtError(f"{plan.output} holds other weights ({some_of(left, 3)}); remove them, or name another folder")


def _stage_folder(plan: Plan, writer: Writer, output: Output, log: Log) -> list[Written]:
    from fmtcli.files.formats import checkpoint

    original = plan.original
    shards = checkpoint.assign(plan.outputs, original)
    if isinstance(original, checkpoint.Checkpoint):
        for name in original.companions:
            output.stage_copy(os.path.join(original.folder, name), name)
        casts = {(item.stored_dtype.name, item.output.dtype.name) for item in plan.items if item.casts}
        if note := stale_dtype_note(original.folder, original.companions, casts):
            log.note(note)
    planned = {item.output.name: item for item in plan.items}
    items = {shard: [planned[tensor.name] for tensor in held] for shard, held in shards.items()}
    staged = {shard: output.stage(shard) for shard in shards}
    if plan.request.scheduler:
        from fmtcli.jobs.convert.cluster import write_shards

        files = write_shards(plan, items, staged, writer.advance)
    else:
        files = []
        for shard, held in items.items():
            file = File.create(staged[shard], os.path.join(output.name, shard))
            keeps = checkpoint.original_shard(original, shard)
            files.append(write_checked(writer, file, plan.container, held, keeps, plan.request.verify))
    if index_name := plan.index_name or checkpoint.new_index_name(original):
        output.stage_bytes(index_name, checkpoint.index_text(shards, original))
    return files
