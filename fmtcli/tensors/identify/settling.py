"""Settles the element type and the holder of a stored tensor, and hands its layout to the reader that fits."""

from contextlib import suppress
from dataclasses import replace

from fmtcli.dtypes import DType
from fmtcli.errors import FmtError
from fmtcli.index.sizes import show
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.names import Spec
from fmtcli.layouts.packing import Packing
from fmtcli.layouts.table import ND
from fmtcli.tensors.holders import can_hold, full_shape, holder_by_size, stored_bytes
from fmtcli.tensors.identify.reading import IGNORE_RECORD, Claim, Misfit, Reading
from fmtcli.tensors.identify.recorded import read_recorded
from fmtcli.tensors.identify.unrecorded import read_packed, read_plain
from fmtcli.tensors.labels import for_elements
from fmtcli.tensors.tensor import Label, Record, Tensor


def identify(tensor: Tensor, claim: Claim) -> Reading:
    listed = tensor
    if claim.dtype and can_hold(tensor.dtype, claim.dtype):
        tensor = _held_in(tensor, claim.dtype, claim)
    dtype = _named_dtype(tensor, claim.dtype)
    if claim.shape is not None and not tensor.headerless and claim.shape not in (tensor.shape, tensor.held.shape):
        raise FmtError(
            f"--shape is the shape as stored, which is {show(tensor.shape)} and not {show(claim.shape)}; "
            "the logical shape of a packed tensor is given with --origin-shape"
        )
    if claim.src and not claim.src.layout.takes(dtype):
        raise FmtError(
            f"{claim.src.layout.name} holds 4-bit elements, not {dtype.name}; give --dtype uint4, "
            "or --dtype uint4b8 if the weights were quantised symmetrically"
        )
    reading, holder = _read(tensor, dtype, claim), tensor.holder
    if notes := spelling_notes(claim.src.layout if claim.src else None, claim.origin):
        reading = reading.remarking(notes)
    if tensor.headerless:
        holder = holder_by_size(tensor.nbytes, reading.packing.shape, dtype, reading.packing.layout.holder)
    needed = stored_bytes(reading.packing.shape, dtype, holder)
    if tensor.headerless and needed != tensor.nbytes:
        raise Misfit(
            f"it has {tensor.nbytes:,} bytes, but {dtype.name} {reading.packing.described()} needs {needed:,}; "
            "check the dtype, the shape and the layout's parameters"
        )
    reading = replace(reading, holder=holder, used=_used(tensor, claim, reading.packing))
    return _remarking_on_dtype(reading, listed.dtype)


def _read(tensor: Tensor, dtype: DType, claim: Claim) -> Reading:
    given = claim.src.parameters.joined(claim.parameters, "the layout") if claim.src else claim.parameters
    if (word := claim.origin_for_destination) and _is_said_to_be_nd(tensor, claim):
        claim = claim._replace(src=Spec(word))
    if tensor.record:
        return read_recorded(tensor, tensor.record, dtype, given, claim)
    if claim.src and not claim.src.layout.is_plain:
        return read_packed(tensor, claim.src.layout, dtype, given, claim)
    return read_plain(tensor, claim.src.layout if claim.src else ND, dtype, given, claim)


def _is_said_to_be_nd(tensor: Tensor, claim: Claim) -> bool:
    said = claim.src or tensor.record
    return said is not None and said.layout == ND


def _held_in(words: Tensor, dtype: DType, claim: Claim) -> Tensor:
    """The elements that a tensor of integers holds. Its rows fill their words, unless the options give shorter ones."""
    holder = words.dtype
    if isinstance(words.record, Record):
        raise FmtError(f"--dtype {dtype.name} contradicts its record, which says {holder.name}; {IGNORE_RECORD}")
    full = replace(words, dtype=dtype, shape=full_shape(words.shape, dtype, holder), holder=holder)
    if words.record:
        return replace(full, record=for_elements(words.record, full))
    # --shape may count the elements or the words. What does not settle the shape is checked against it later.
    statings = [claim, claim._replace(shape=None)]
    if claim.src and claim.src.layout.is_plain and claim.origin is None:
        # --origin-shape may be in the order of either side. The words' leading axes tell which.
        statings += [claim._replace(origin=order) for order in (claim.src.layout, claim.destination)]
    for stating in statings:
        with suppress(FmtError):
            stated = replace(full, shape=_read(replace(full, headerless=True), dtype, stating).packing.shape)
            if stated.held.shape == words.shape:
                return stated
    return full


def spelling_notes(*layouts: Layout | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(note for layout in layouts if layout for note in layout.spelling_notes))


def _used(tensor: Tensor, claim: Claim, packing: Packing) -> frozenset[str]:
    always_checked = ("src", "origin_shape", "shape", "dtype")
    used = {name for name in always_checked if getattr(claim, name) is not None}
    used.update(packing.parameters.given(), packing.layout.parameters)
    if claim.is_whole:
        used.add("origin_shape")
    if claim.soc and packing.layout.takes_tile_sizes and not tensor.record:
        used.add("soc")
    is_checked = claim.origin_shape is not None or isinstance(tensor.record, Label) or not packing.layout.is_plain
    if is_checked or claim.origin == packing.origin:
        used.add("origin")
    return frozenset(used)


def _named_dtype(tensor: Tensor, given: DType | None) -> DType:
    stored = tensor.dtype
    if given is None and tensor.headerless:
        raise FmtError("raw bytes do not say what their type is; give --dtype")
    if given is None or given == stored or tensor.headerless:
        return given or stored
    if given.is_narrow and stored.kind == "opaque":
        raise FmtError(
            f"its type has no name, so each byte may hold one {given.name} value or several; save single values "
            f"as int8 or float32 and give --cast {given.name}, or save packed bytes as uint8"
        )
    if given.bits != stored.bits:
        if given == tensor.holder:
            advice = "to read the integers that hold its elements, give --ignore-record"
        elif stored.has_values and given.has_values:
            advice = "in convert, --cast changes values"
        else:
            advice = "leave the option out"
        raise FmtError(
            f"it holds {stored.name}, which --dtype {given.name} cannot rename, as the widths differ; {advice}"
        )
    if isinstance(tensor.record, Record) and stored.kind != "opaque":
        raise FmtError(f"--dtype {given.name} contradicts its record, which says {stored.name}; {IGNORE_RECORD}")
    return given


def _remarking_on_dtype(reading: Reading, stored: DType) -> Reading:
    if reading.dtype == stored or stored.kind == "opaque":
        return reading
    if can_hold(stored, reading.dtype):
        count, name = stored.bits // reading.dtype.bits, reading.dtype.name
        return reading.remarking([f"each {stored.name} is read as a holder of {count} {name} values"])
    if stored.is_integer:
        return reading.remarking([f"its {stored.name} bytes are read as {reading.dtype.name}"])
    warning = f"its {stored.name} bytes are relabelled as {reading.dtype.name}, and their values are not converted"
    return reading.remarking(warnings=[warning])
