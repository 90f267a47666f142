"""--add-to: checks that the existing output is what the converted tensors can be added to."""

from dataclasses import replace

from fmtcli.engine.values import require_values
from fmtcli.errors import FmtError, some_of
from fmtcli.files.container import Source, Tensor
from fmtcli.files.naming import HOLD_ONE_TENSOR
from fmtcli.index.sizes import show
from fmtcli.jobs.convert.plan import Item, Plan, about_tensor
from fmtcli.layouts.packing import Packing
from fmtcli.layouts.table import ND
from fmtcli.tensors.identify import require_readable, require_sound_record


def _identity(packing: Packing) -> tuple[object, ...]:
    """What decides where elements lie. The order in which the origin was written does not."""
    sizes = packing.sizes if packing.layout.names_axes and not packing.is_as_is else packing.origin_shape
    return packing.layout, replace(packing.parameters, reshape_type=None), sizes


def _described(packing: Packing) -> str:
    used = "".join(f", {name}={value}" for name, value in packing.parameters.given().items())
    return f"{packing.layout.name} (of {packing.origin.name} {show(packing.origin_shape)}{used})"


def _onto(item: Item, there: Tensor, plan: Plan) -> tuple[Item, Tensor]:
    new = item.after
    require_values(new.dtype, "--add-to")
    if new.dtype.kind == "bool":
        raise FmtError("--add-to cannot add bool values")
    if plan.request.ignore_record:
        there = there.without_record()
    require_readable(there)
    if there.dtype.kind == "opaque" and not (there.headerless or new.needs_dtype_name):
        raise FmtError(f"its {there.dtype.bits}-bit type has no name, so it is not {new.dtype.name}; give --cast")
    described = there.described_as(new.dtype, new.shape)
    if described is None:
        found = f"{there.nbytes:,} bytes" if there.headerless else f"{there.dtype.name} {show(there.shape)}"
        raise FmtError(f"it holds {found}, so {new.dtype.name} {show(new.shape)} cannot be added to it")
    target = item.conversion.target if item.conversion else new.record.packing() if new.record else None
    if there.record and target and _identity(there.record.packing()) != _identity(target):
        raise FmtError(f"it is {_described(there.record.packing())}, so {_described(target)} cannot be added to it")
    if there.dtype.kind == "opaque":
        plan.notes.add(new.name, f"the output's bytes are taken to be {new.dtype.name}")
    if there.record and not target:
        plan.notes.add(new.name, f"the input has no record, and is taken to be {there.record.layout.name} already")
    elif target and target.layout is not ND and not there.record:
        plan.notes.add(new.name, f"the output has no record, and is taken to be {target.layout.name}")
    unchanged_axes = tuple(range(len(new.shape)))
    after = replace(described, record=there.record or new.record, axes_before=unchanged_axes)
    return item._replace(after=after), described


def add_to(plan: Plan, existing: Source) -> None:
    """Narrow the plan to the converted tensors, each aimed at the tensor of its name in the existing output."""
    if existing.container != plan.container:
        raise FmtError(f"{plan.output} holds {existing.container}, not {plan.container}; give --container")
    if existing.lost:
        raise FmtError(f"rewriting {plan.output} would lose {existing.lost[0]}")
    items = [item for item in plan.items if item.conversion] or plan.items
    there = {tensor.name: tensor for tensor in existing.tensors}
    # The tensor of a .npy or raw file has no name of its own to match.
    by_position = plan.container in HOLD_ONE_TENSOR or (plan.source.container in HOLD_ONE_TENSOR and len(there) == 1)
    if len(items) < len(plan.items):
        left = [item.before.name for item in plan.items if not item.conversion]
        plan.notes.general.append(f"not converted, so not added: {some_of(left, 3)}")
    plan.items = []
    for item in items:
        found = existing.tensors[0] if by_position else there.get(item.after.name)
        if found is None:
            raise FmtError(f"{plan.output} has no tensor '{item.after.name}' to add to")
        with about_tensor(existing, found):
            aimed, there[found.name] = _onto(item, found, plan)
        plan.items.append(aimed)
    existing.tensors = list(there.values())
    added = {item.after.name for item in plan.items}
    for tensor in existing.tensors:
        with about_tensor(existing, tensor):
            if tensor.name not in added and not plan.request.ignore_record:
                require_sound_record(tensor)
            if tensor.unreadable and existing.container != "hdf5":
                raise FmtError(tensor.unreadable)
