"""Reads a tensor by its record, or by another program's label. What the user says must agree with that."""

from dataclasses import replace

from fmtcli.dtypes import DType
from fmtcli.errors import FmtError
from fmtcli.index.sizes import Shape, show
from fmtcli.layouts.coinciding import same_offsets
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.letters import as_nchw
from fmtcli.layouts.names import Spec
from fmtcli.layouts.packing import packing_of
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ND
from fmtcli.tensors.identify.reading import IGNORE_RECORD, Claim, Misfit, Reading
from fmtcli.tensors.identify.stored_shapes import Unpacking, fit_stored_shape, whole_shape
from fmtcli.tensors.identify.unrecorded import check_plain_rank, read_plain
from fmtcli.tensors.labels import complete
from fmtcli.tensors.tensor import Label, Record, Tensor


def read_recorded(tensor: Tensor, stored: Record | Label, dtype: DType, given: Parameters, claim: Claim) -> Reading:
    if claim.src and not _agrees_with(stored, claim.src, dtype):
        raise FmtError(
            f"its record says that it is {stored.layout.name}, not {claim.src.layout.name}: was it converted already? "
            "Leave the layout out, --exclude the tensor, or give --ignore-record if the record is wrong"
        )
    if claim.src and claim.src.layout != ND and stored.layout == ND:  # the user names the axes
        named = read_plain(tensor, claim.src.layout, dtype, given.over(stored.parameters), claim)
        if isinstance(stored, Record):
            named = replace(named, record=replace(named.record, history=stored.history))
        return replace(named, is_recorded=True)
    if (word := claim.origin_for_destination) and stored.origin == ND and stored.layout.binds_by_position:
        stored = _with_origin(stored, word, claim)
    known = stored.parameters.only(*stored.layout.parameters).joined(given, "its record", IGNORE_RECORD)
    origin_shape = _checked_origin_shape(tensor, stored, dtype, claim)
    parameters = stored.parameters.over(given.only("reshape_type"))
    if isinstance(stored, Label):
        record = complete(tensor, replace(stored, parameters=parameters), claim.origin, origin_shape)
        packing, c0_source, notes = record.packing, "from the stored shape", record.packing.notes
    else:
        record, c0_source, notes = stored, "from the record", ()
        packing = packing_of(stored.layout, stored.origin, stored.origin_shape, parameters)
    if packing.shape != tensor.shape:
        raise Misfit(f"its shape is {show(tensor.shape)}, which does not fit its header's {packing.described()}")
    record = Record.of(packing, known.over(stored.parameters), record.history)
    return Reading(dtype, record, is_labelled=True, is_recorded=True, c0_source=c0_source, notes=notes)


def _agrees_with(stored: Record | Label, src: Spec, dtype: DType) -> bool:
    """Whether a layout that the user names is the recorded one, perhaps written in another way."""
    layout = src.layout
    if layout == stored.layout:
        return True
    if layout.is_plain != stored.layout.is_plain:
        return False
    if layout.is_plain:
        return ND in (layout, stored.layout) or as_nchw(layout.logical_axes) == as_nchw(stored.layout.logical_axes)
    are_both_ascends = layout.number is not None and stored.layout.number is not None
    if isinstance(stored, Label) or are_both_ascends:
        return False
    try:
        known = Unpacking(layout, stored.origin, src.parameters.over(stored.parameters), dtype, None)
        packing = fit_stored_shape(known, stored.origin_shape, stored.packing.shape).packing
        return packing.shape == stored.packing.shape and same_offsets(packing, stored.packing)
    except FmtError:
        return False


def _with_origin(stored: Record | Label, word: Layout, claim: Claim) -> Record | Label:
    """A matrix that was packed from ND, with the names that the user gives to its axes. No element moves."""
    if stored.origin_shape is not None:
        check_plain_rank(word, stored.origin_shape, None, claim.destination)
    if isinstance(stored, Label):
        return replace(stored, origin=word)
    return replace(stored, packing=packing_of(stored.layout, word, stored.origin_shape, stored.parameters))


def _checked_origin_shape(tensor: Tensor, stored: Record | Label, dtype: DType, claim: Claim) -> Shape | None:
    """The logical shape that the user gives, if any. Neither it nor its axis order may contradict the record."""
    is_packed = not stored.layout.is_plain
    if is_packed and stored.origin and claim.origin not in (None, stored.origin):
        raise FmtError(f"--origin contradicts its record, which says {stored.origin.name}; {IGNORE_RECORD}")
    origin_shape = claim.origin_shape
    if claim.is_whole and is_packed:
        origin = stored.origin or claim.origin or ND
        origin_shape = whole_shape(Unpacking(stored.layout, origin, stored.parameters, dtype, None), tensor.shape)
    if stored.origin_shape is not None and origin_shape not in (None, stored.origin_shape):
        raise FmtError(
            f"--origin-shape contradicts its record, which says {show(stored.origin_shape)}; {IGNORE_RECORD}"
        )
    return origin_shape
