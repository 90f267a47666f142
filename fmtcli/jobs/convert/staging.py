"""Writes everything that an output consists of: a file and its sidecar, or shards, their index and companions."""

import os
from dataclasses import replace

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError, some_of, system_errors
from fmtcli.files import naming, sidecar
from fmtcli.files.container import Tensor
from fmtcli.files.output import Output
from fmtcli.index.sizes import show
from fmtcli.jobs.convert.plan import Plan
from fmtcli.jobs.convert.verify import write_checked
from fmtcli.jobs.convert.writing import Writer
from fmtcli.layouts.parameters import flag


def stage(plan: Plan, writer: Writer, output: Output) -> None:
    (_stage_folder if plan.container == "sharded" else _stage_file)(plan, writer, output)


def _stage_file(plan: Plan, writer: Writer, output: Output) -> None:
    file, template = File.create(output.stage(), output.name), writer.existing or plan.source
    written = write_checked(writer, file, plan.container, plan.items, template, plan.request.verify)
    plan.notes.general += written.notes
    plan.warnings.general += written.warnings
    if written.keeps_records:
        return
    tensors = writer.outputs(plan.items)
    has_records = any(tensor.record for tensor in tensors)
    keeps_names = not (plan.options.restore or plan.request.no_record)  # of types that the container cannot name
    if (has_records or (keeps_names and any(each.needs_dtype_name for each in tensors))) and not output.is_stream:
        output.stage_sidecar(sidecar.text_for(file, plan.container, tensors))
    elif plan.container not in naming.HOLD_ONE_TENSOR:
        plan.warnings.general.append(
            "the layout records are lost: they do not fit in an .npz; pipe safetensors instead"
        )
    elif flags := _flags_to_read(tensors[0], plan.container):
        remarks = plan.warnings if has_records or tensors[0].needs_dtype_name else plan.notes
        remarks.general.append(f"{output.name} has no record; to read it, give {flags}")


def _flags_to_read(tensor: Tensor, container: str) -> str:
    given: dict[str, object] = {}
    if record := tensor.record:
        given = {"src": record.layout.name, **record.parameters.given()}
        if record.origin and record.origin is not record.layout:
            given |= {"origin": record.origin.name, "origin_shape": show(record.origin_shape or ())}
    if tensor.needs_dtype_name or (container == "raw" and tensor.dtype.kind != "opaque"):
        given["dtype"] = tensor.dtype.name
    if container == "raw" and "origin_shape" not in given:
        given["shape"] = show(tensor.shape)
    return " ".join(f"{flag(name)} {value}" for name, value in given.items())


def refuse_leftover_weights(plan: Plan, writer: Writer) -> None:
    """A loader might take the index or shards of an earlier checkpoint for the result, if they stayed beside it."""
    if plan.container != "sharded" or not os.path.isdir(plan.output):
        return
    from fmtcli.files.formats import sharded

    template = writer.existing or plan.source
    written = {*sharded.assign(writer.outputs(plan.items), template), sharded.new_index_name(template)}
    with system_errors(f"list {plan.output}"):
        names = sorted(set(os.listdir(plan.output)) - written)
    if left := [name for name in names if name.endswith((".safetensors", naming.INDEX_SUFFIX))]:
        raise FmtError(f"{plan.output} holds other weights ({some_of(left, 3)}); remove them, or name another folder")


def _stage_folder(plan: Plan, writer: Writer, output: Output) -> None:
    from fmtcli.files.formats import sharded

    template = writer.existing or plan.source
    shards = sharded.assign(writer.outputs(plan.items), template)
    if isinstance(template, sharded.Checkpoint):
        for name in template.companions:
            output.stage_copy(os.path.join(template.folder, name))
    planned = {item.after.name: item for item in plan.items}
    items = {shard: [planned[each.name] for each in held if each.name in planned] for shard, held in shards.items()}
    paths = {shard: output.stage(shard) for shard in shards}
    if plan.request.scheduler:
        from fmtcli.jobs.convert.cluster import write_shards

        notes = write_shards(plan, items, paths, writer.advance)
    else:
        notes = []
        for shard, held in shards.items():
            for_shard = replace(writer, existing=writer.existing and replace(writer.existing, tensors=held))
            file, keeps = (
                File.create(paths[shard], os.path.join(output.name, shard)),
                sharded.shard_template(template, shard),
            )
            notes += write_checked(for_shard, file, "safetensors", items[shard], keeps, plan.request.verify).notes
    plan.notes.general += notes
    if name_of_index := sharded.new_index_name(template):
        output.stage_bytes(name_of_index, sharded.index_text(shards, template))
