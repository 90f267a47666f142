"""Options that the planner could follow, but that would hardly give the tensor that the user means."""

from dataclasses import replace

from fmtcli.errors import FmtError
from fmtcli.index.sizes import UNKNOWN, show
from fmtcli.index.steps import shape_after, simplified
from fmtcli.layouts.layout import Layout, as_nchw, is_nchw
from fmtcli.layouts.mappings import unpacking
from fmtcli.layouts.names import Spec
from fmtcli.layouts.packing import Packing, unpacked
from fmtcli.layouts.table import ND
from fmtcli.tensors.identify import Reading
from fmtcli.tensors.options import Options
from fmtcli.tensors.steps import Depthwise, Logical, Permutation
from fmtcli.text import flag


def refuse_unnamed_axes(source: Reading, logical: Logical, layout: Layout) -> None:
    """The vendor's tools take ND of four axes for NCHW. That is kept only where they wrote the tensor."""
    rank, letters = len(logical.shape), as_nchw(layout.logical_axes)
    needs_names = is_nchw(letters) and not layout.formula.has_batch
    if logical.origin != ND or rank not in (4, 5) or not needs_names or source.is_vendors or source.packing.names:
        return
    usual, other = ("NCHW", "NHWC") if rank == 4 else ("NCDHW", "NDHWC")
    option = "src" if source.packing.layout.is_plain else "origin"
    advice = f"give their order, as in {flag(option, usual)} or {flag(option, other)}"
    if (source.is_recorded and option == "origin") or len(source.packing.origin_shape) != rank:
        named = " ".join(usual.lower())
        advice = f"name them in their order with a step, as in {flag('steps', f'{named} -> {named}')}"
    raise FmtError(f"{layout.name} takes its axes by name, and those of ND {show(logical.shape)} have none; {advice}")


def checked_repeat(source: Reading, logical: Logical, layout: Layout) -> tuple[str, ...]:
    """Steps that the record ends with were most likely run on their own result. Or they are the way back."""
    record = source.record
    steps = simplified(logical.steps, record.origin_shape)
    if not steps or record.history.steps[-len(steps) :] != steps:
        return ()
    is_packed_again = not record.layout.is_plain and layout == record.layout
    first_shape = shape_after(record.history.steps[: -len(steps)], record.history.shape)
    if not is_packed_again and not simplified(steps + steps, first_shape):
        return ("its record ends with the same steps, which these undo",)
    raise FmtError(
        "its record ends with the same steps: was it converted already? "
        f"Undo them with {flag('dst', 'origin')}, or give {flag('ignore_record')} to apply them twice"
    )


def refuse_idle_perm(logical: Logical, options: Options) -> None:
    perm, origin, rank = options.transform(Permutation), logical.origin, len(logical.shape)
    if not (perm and options.dst) or options.transform(Depthwise) or perm.keeps_order(rank):
        return
    layout = options.dst.layout
    is_named = origin.names_axes and (rank == len(origin.logical_axes) or logical.parameters.reshape_type)
    if is_named and layout.names_axes and not layout.formula.has_batch and layout != origin:
        raise FmtError(
            f"{flag('perm')} changes nothing, as the names move with the axes, and {layout.name} takes the axes by "
            f"name; leave it out, and give the order that the axes have with {flag('src')}"
        )


def with_fitting_groups(source: Reading, logical: Logical, options: Options) -> Logical:
    """The source's groups hold for the result only if the steps leave N and C alone."""
    groups, dst = logical.parameters.groups or 1, options.dst or Spec(ND)
    is_stated = dst.parameters.groups or (options.parameters.groups and not source.packing.parameters.groups)
    if groups == 1 or is_stated or options.transform(Depthwise) or _keeps_channels(source.packing, logical):
        return logical
    if "groups" not in dst.layout.parameters:
        note = f"the steps change N or C, so its record no longer says that it has {groups} groups"
        return replace(logical, parameters=logical.parameters.without("groups"), notes=(*logical.notes, note))
    advice = f"give the result's groups, as in {flag('dst', f'{dst.layout.name}:groups=N')}"
    if options.parameters.groups:
        advice += f", and the source's as in {flag('src', f'{source.packing.layout.name}:groups={groups}')}"
    raise FmtError(f"the steps change N or C of a weight that has {groups} groups; {advice}")


def _keeps_channels(source: Packing, logical: Logical) -> bool:
    if not simplified(logical.steps, source.origin_shape):
        return True
    before = source.letters or ""
    after = unpacked(logical.origin, logical.shape, logical.parameters.reshape_type).letters
    if after is None and len(logical.shape) == len(before):  # no step has named them otherwise
        after = before
    if not (after and {"N", "C"} <= set(before) & set(after)) or UNKNOWN in source.origin_shape:
        return False
    mapping = unpacking(unpacked(ND, source.origin_shape), logical.steps)
    return all(mapping.same_axis(before.index(letter), after.index(letter)) for letter in "NC")
