"""--add-to: checks that the existing output is what the converted tensors can be added to."""

from dataclasses import replace

from fmtcli.errors import FmtError, some_of
from fmtcli.files.container import Source
from fmtcli.index.sizes import show
from fmtcli.jobs.convert.plan import Item, Plan
from fmtcli.jobs.convert.request import Request
from fmtcli.layouts.packing import Packing
from fmtcli.layouts.table import ND
from fmtcli.log import Log
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag


def _identity(packing: Packing) -> tuple[object, ...]:
    """The layout with its sizes. Where it takes axes by name, the order in which the origin had them does not count."""
    sizes = packing.sizes if packing.names and not packing.is_unpacked else packing.origin_shape
    parameters = replace(packing.parameters, reshape_type=None)
    return packing.layout, parameters, packing.shape if packing.layout.is_plain else sizes


def _have_axes_alike(first: Packing, second: Packing) -> bool:
    """A layout such as FRACTAL_NZ takes axes by position, so NHWC and NCHW differ in it even where sizes agree."""
    ours, theirs = (dict(zip(packing.axes, packing.letters or "")) for packing in (first, second))
    return all(ours[axis] == theirs[axis] for axis in ours.keys() & theirs.keys())


def _can_be_summed(first: Packing, second: Packing) -> bool:
    return _identity(first) == _identity(second) and _have_axes_alike(first, second)


def _onto(item: Item, there: Tensor, request: Request, log: Log) -> Item:
    new = item.output
    new.dtype.require_values(flag("add_to"))
    if new.dtype.kind == "bool":
        raise FmtError(f"{flag('add_to')} cannot add bool values")
    if request.access.ignore_record:
        there = there.without_record()
    there.require_readable()
    if there.dtype.kind == "opaque" and not (there.headerless or new.needs_dtype_name):
        raise FmtError(
            f"its {there.dtype.bits}-bit type has no name, so it is not {new.dtype.name}; give {flag('cast')}"
        )
    described = there.described_as(new.dtype, new.shape, there.holder if there.dtype.is_narrow else new.holder)
    if described is None:
        found = f"{there.nbytes:,} bytes" if there.headerless else f"{there.dtype.name} {show(there.shape)}"
        raise FmtError(f"it holds {found}, so {new.dtype.name} {show(new.shape)} cannot be added to it")
    target = item.conversion.target if item.conversion else None
    if target is None and new.own_record:
        target = new.own_record.packing
    record = there.own_record
    if record and target and not _can_be_summed(record.packing, target):
        raise FmtError(f"it is {record.packing.described()}, so {target.described()} cannot be added to it")
    if there.dtype != new.dtype:
        log.note(f"the output's bytes are taken to be {new.dtype.name}", about=new.name)
    if record and not target:
        log.note(f"the input has no record, and is taken to be {record.layout.name} already", about=new.name)
    elif target and target.layout != ND and not record:
        log.note(f"the output has no record, and is taken to be {target.layout.name}", about=new.name)
    same_axes = tuple(range(len(new.shape)))
    output = replace(described, record=record or new.record, made_from=(there.name,), axes_before=same_axes)
    return Item(output, item.inputs, added_to=described)


def _kept(tensor: Tensor, plan: Plan) -> Item:
    if not plan.request.access.ignore_record:
        tensor.require_sound_record()
    if tensor.unreadable and not plan.container.copies_unread_data:
        raise FmtError(tensor.unreadable)
    return Item(replace(tensor, made_from=(tensor.name,)), (), added_to=tensor)


def adding_to(existing: Source, plan: Plan, log: Log) -> Plan:
    """The plan that rewrites the existing output, with each converted tensor added to the tensor of its name."""
    if existing.container != plan.container:
        raise FmtError(
            f"{plan.output} holds {existing.container.name}, not {plan.container.name}; give {flag('container')}"
        )
    if existing.lost:
        raise FmtError(
            f"{flag('add_to')} rewrites {plan.output}, which would lose {existing.lost[0]}; add to a converted copy"
        )
    items = [item for item in plan.items if item.conversion] or plan.items
    if len(items) < len(plan.items):
        left = [item.output.name for item in plan.items if not item.conversion]
        log.note(f"these tensors are not converted, so they are not added: {some_of(left, 3)}")
    there = {tensor.name for tensor in existing.tensors}
    added = {item.output.name: item for item in items}
    # The tensor of a .npy or raw file has no name of its own to match.
    if len(there) == 1 and (plan.container.holds_one_tensor or plan.source.container.holds_one_tensor):
        added = {existing.tensors[0].name: items[0]}
    if missing := [name for name in added if name not in there]:
        raise FmtError(f"{plan.output} has no tensor '{missing[0]}' to add to")
    rewritten = []
    for tensor in existing.tensors:
        with existing.about(tensor):
            item = added.get(tensor.name)
            rewritten.append(_onto(item, tensor, plan.request, log) if item else _kept(tensor, plan))
    return replace(plan, items=tuple(rewritten), existing=existing)
