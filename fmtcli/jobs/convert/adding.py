"""--add-to: checks that the existing output is what the converted tensors can be added to."""

from dataclasses import replace

from fmtcli.engine.arithmetic import Adding
from fmtcli.errors import FmtError
from fmtcli.files.container import Source
from fmtcli.index.sizes import show
from fmtcli.jobs.convert.plan import Output, Plan
from fmtcli.jobs.convert.planned import Planned
from fmtcli.layouts.packing import Packing
from fmtcli.layouts.table import ND
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag
from fmtcli.values.value import Computed, Stored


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


def _onto(item: Planned, there: Tensor, existing: Source, plan: Plan) -> Planned:
    new, request, log = item.tensor, plan.request, plan.source.log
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
        if record.history.steps and record.history.shape == new.shape:
            raise FmtError(
                "the input has the shape that this tensor had both before and after its conversion; give the options "
                f"of that conversion, or {flag('src', record.layout.name)} if the input is converted already"
            )
        log.note(f"the input has no record, and is taken to be {record.layout.name} already", about=new.name)
    elif target and target.layout != ND and not record:
        log.note(f"the output has no record, and is taken to be {target.layout.name}", about=new.name)
    same_axes = tuple(range(len(new.shape)))
    tensor = replace(described, record=record or new.record, made_from=(there.name,), axes_before=same_axes)
    total = Computed(Adding(new.dtype), (Stored(existing, described, item.packing), item.value))
    return replace(item, tensor=tensor, value=total)


def _kept(tensor: Tensor, existing: Source, plan: Plan) -> Planned:
    if not plan.request.access.ignore_record:
        tensor.require_sound_record()
    if tensor.unreadable and not existing.container.copies_unread_data:
        raise FmtError(tensor.unreadable)
    return replace(Planned.copy_of(existing, replace(tensor, made_from=(tensor.name,))), sources=())


def adding_to(existing: Source, output: Output, plan: Plan) -> Output:
    """What takes the place of the existing output, with each converted tensor added to the tensor of its name."""
    if existing.container != output.container:
        raise FmtError(
            f"{output.path} holds {existing.container.name}, not {output.container.name}; give {flag('container')}"
        )
    if lost := next(iter(existing.lost), existing.structure):
        raise FmtError(f"{flag('add_to')} rewrites {output.path}, which would lose {lost}; add to a converted copy")
    items = output.items
    there = {tensor.name for tensor in existing.tensors}
    added = {item.tensor.name: item for item in items}
    # The tensor of a .npy or raw file has no name of its own to match.
    if len(there) == 1 and (output.container.holds_one_tensor or plan.source.container.holds_one_tensor):
        added = {existing.tensors[0].name: items[0]}
    if missing := [name for name in added if name not in there]:
        raise FmtError(f"{output.path} has no tensor '{missing[0]}' to add to; leave it out with {flag('drop')}")
    rewritten = []
    for tensor in existing.tensors:
        with existing.about(tensor):
            item = added.get(tensor.name)
            rewritten.append(_onto(item, tensor, existing, plan) if item else _kept(tensor, existing, plan))
    return replace(output, items=rewritten, original=existing)
