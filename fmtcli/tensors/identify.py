"""Settles what a stored tensor is, from its header, its record and what the user claims. Nothing is guessed."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import field, replace

from fmtcli.dtypes import DTYPES, UINT8, DType
from fmtcli.errors import FmtError
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, show
from fmtcli.index.steps import reorder
from fmtcli.layouts.binding import are_partners, require_partner, takes_leading_axes, wrong_rank
from fmtcli.layouts.layout import Layout, as_nchw, name_same_axes
from fmtcli.layouts.mappings import same_offsets
from fmtcli.layouts.names import Spec, with_codes_of
from fmtcli.layouts.packing import Packing, bind, packing_of, unpacked
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ND, PLAIN, plain_layout
from fmtcli.layouts.tiling import Chip
from fmtcli.tensors.stored_shapes import (
    Assumed,
    Unpacking,
    fit_stored_shape,
    is_merged_from,
    whole_shape,
)
from fmtcli.tensors.tensor import History, Label, Record, Tensor, can_hold, full_shape, holder_by_size, stored_bytes
from fmtcli.text import flag


def complete(tensor: Tensor, label: Label, origin: Layout | None, origin_shape: Shape | None) -> Record:
    """`origin` and `origin_shape` are what the user gives."""
    shape = origin_shape if label.origin_shape is None else label.origin_shape
    if shape is None:
        raise FmtError(f"its header does not give its logical shape; give {flag('origin_shape')}")
    origin = label.origin or _chosen_origin(_fitting_origins(tensor, label, shape), origin, shape)
    packing = packing_of(label.layout, origin, shape, label.parameters)
    if not label.layout.is_plain or label.layout == origin:
        return Record.of(packing, label.parameters)
    # A plain tensor whose origin is another order reads as itself, with that order as its history.
    steps = reorder(packing.letters, shape, label.layout.name) if packing.letters else ()
    return Record.of(unpacked(label.layout, packing.shape), label.parameters, History(origin, shape, steps))


def _chosen_origin(fitting: list[Layout], given: Layout | None, shape: Shape) -> Layout:
    if len(fitting) == 1:
        return fitting[0]
    if given:
        return given
    verdict = f"{' and '.join(origin.name for origin in fitting)} all fit" if fitting else "none of the usual ones fits"
    raise FmtError(f"its header does not name the axis order of {show(shape)}, and {verdict}; give {flag('origin')}")


def _fitting_origins(tensor: Tensor, label: Label, shape: Shape) -> list[Layout]:
    """The orders that give the stored shape. Those that name the axes alike count once."""
    if not label.layout.names_axes:
        return [ND]
    fitting: dict[tuple[str, ...], Layout] = {}
    for origin in PLAIN:
        if len(origin.logical_axes) == len(label.layout.logical_axes) or origin.fits_rank(len(shape)):
            try:
                packing = bind(label.layout, origin, shape, label.parameters)
            except FmtError:
                continue
            if packing.shape == tensor.shape:
                fitting.setdefault(packing.axes, origin)
    return list(fitting.values())


def for_elements(label: Label, elements: Tensor) -> Label:
    """A label that counts holders, as one that counts the 4-bit or 2-bit elements in them."""
    layout, shape, holder = label.layout, label.origin_shape, elements.holder
    assert holder
    if layout.is_plain and label.origin == layout:
        return replace(label, origin_shape=elements.shape)
    if layout.name != "FRACTAL_NZ" or (shape is not None and len(shape) < 2):
        raise FmtError(
            f"its header's {layout.name} counts {holder.name}, not {elements.dtype.name}; "
            f"give {flag('ignore_record')}, and describe the tensor with options"
        )
    parameters = replace(label.parameters, c0=elements.shape[-1])
    return replace(label, parameters=parameters, origin_shape=shape and full_shape(shape, elements.dtype, holder))


IGNORE_RECORD = f"leave the option out, or give {flag('ignore_record')}"


class Unsuited(FmtError):
    """The options are for another kind of tensor. In a file of many, this one is left as it is."""

    def __init__(self, message: str, lack: str = "") -> None:
        super().__init__(message)
        self.lack = lack  # completes "the tensor does not have ..."

    @classmethod
    def lacking(cls, lack: str) -> "Unsuited":
        return cls(f"it does not have {lack}", lack)

    @classmethod
    def of_rank(cls, layout: Layout) -> "Unsuited":
        return cls.lacking(f"a rank that fits {layout.name}")


class Misfit(FmtError):
    """The stored tensor cannot be what it is said to be."""


@immutable()
class Claim:
    """What a user says that one stored tensor is. Each command decides which of its options go in it."""

    src: Spec | None = None
    origin: Layout | None = None
    origin_shape: Shape | None = None
    shape: Shape | None = None
    dtype: DType | None = None
    soc: Chip | None = None
    parameters: Parameters = field(default_factory=Parameters)
    destination: Layout | None = None  # without `origin`, `origin_shape` may be written in this layout's order
    is_whole: bool = False  # in place of `origin_shape`: the logical shape is all that is stored, padding included
    is_compared: bool = False  # the other side will show a wrong C0, so a doubtful one is only noted

    @property
    def origin_for_destination(self) -> Layout | None:
        """The origin, if it is a word such as KN whose letters the destination has. It can name the axes of ND."""
        if self.origin is None or self.destination is None or not self.origin.is_free_word:
            return None
        return self.origin if are_partners(self.origin, self.destination) else None


@immutable()
class Reading:
    """What a stored tensor is."""

    dtype: DType
    record: Record
    is_labelled: bool  # whether a record or the user gave its layout; if not, it reads as ND
    is_recorded: bool = False
    c0_source: str | None = None
    notes: tuple[str, ...] = ()
    is_vendors: bool = False  # a dump's or a model's own header gave its layout
    assumed: Assumed | None = field(default=None, compare=False)  # where only options describe a packed tensor
    assumes_ungrouped: bool = False  # nothing said whether it has groups, and its shape cannot
    used: frozenset[str] = frozenset()  # the options that settled it, or were checked against it
    holder: DType | None = None
    merged_shape: Shape | None = None  # the header's, where it has the packing's axes merged

    @property
    def packing(self) -> Packing:
        return self.record.packing

    def applied_to(self, tensor: Tensor) -> Tensor:
        shape = self.merged_shape or self.packing.shape
        if (tensor.dtype, tensor.shape, tensor.headerless) == (self.dtype, shape, False):
            return tensor
        return replace(tensor, dtype=self.dtype, shape=shape, holder=self.holder, headerless=False)

    def remarking(self, notes: Iterable[str]) -> "Reading":
        return replace(self, notes=(*notes, *self.notes))


def in_order(shape: Shape, origin: Layout, wanted: Layout) -> Shape:
    """A shape written in one plain order, in another of the same letters. Where they differ, it stays as it is."""
    letters = as_nchw(origin.logical_axes)
    if not (wanted.is_plain and name_same_axes(letters, wanted.logical_axes) and len(shape) == len(letters)):
        return shape
    return tuple(shape[letters.index(letter)] for letter in as_nchw(wanted.logical_axes))


def check_plain_rank(layout: Layout, shape: Shape, reshape_type: str | None, other: Layout | None) -> None:
    """Data moves by a short rank's default axes only if the user names them, as it is more often a wrong layout."""
    if layout.names_axes and len(shape) > len(layout.logical_axes) and not takes_leading_axes(layout, other):
        raise Misfit(wrong_rank(layout, shape) + "; check the layout")
    if layout.names_axes and 0 < len(shape) < len(layout.logical_axes) and not reshape_type:
        raise Misfit(
            f"shape {show(shape)} does not have a rank that fits {layout.name}; "
            f"check the layout, or name the axes with {flag('reshape_type')}"
        )


def read_plain(tensor: Tensor, layout: Layout, dtype: DType, given: Parameters, claim: Claim) -> Reading:
    require_partner(layout, claim.destination)
    require_partner(claim.origin, layout)
    stated: list[Shape] = []
    if claim.origin_shape is not None:
        orders = [claim.origin] if claim.origin else [layout, claim.destination or layout]
        stated = [in_order(claim.origin_shape, order, layout) for order in orders]
    shape = claim.shape if tensor.headerless else tensor.shape
    if shape is None:
        if len(set(stated)) != 1:
            raise FmtError(f"raw bytes have no shape; give {flag('shape')}, the shape as stored")
        shape = stated[0]
    if stated and shape not in stated:
        raise Misfit(
            f"its shape is {show(shape)}, but {flag('origin_shape')} makes it {show(stated[0])}; "
            f"check {flag('origin_shape')}, or leave the option out"
        )
    check_plain_rank(layout, shape, given.reshape_type, claim.destination)
    return Reading(dtype, Record.of(unpacked(layout, shape, given.reshape_type), given), claim.src is not None)


def read_packed(tensor: Tensor, layout: Layout, dtype: DType, given: Parameters, claim: Claim) -> Reading:
    stored = claim.shape if tensor.headerless else tensor.shape
    origin = claim.origin
    if origin is None:
        origin = claim.destination if claim.destination and claim.destination.is_plain else ND
    if not claim.origin_for_destination:
        require_partner(origin, layout)
    known = Unpacking(layout, origin, given, dtype, claim.soc)
    only_permutes = layout.formula.only_permutes and not layout.placement.made_of
    if claim.is_whole or (only_permutes and claim.origin_shape is None):
        origin_shape = whole_shape(known, stored)
    elif claim.origin_shape is None:
        raise _lacks_origin_shape(known, stored)
    else:
        origin_shape = claim.origin_shape
    fit = fit_stored_shape(known, origin_shape, stored)
    packing, tiling = fit.packing, fit.tiling
    notes = tiling.notes + packing.notes
    if stored is not None and stored != packing.shape:
        if stored == origin_shape or not is_merged_from(stored, packing.shape):
            raise _misfit(stored, packing, dtype)
        notes += (f"its shape {show(stored)} is read as {show(packing.shape)}, which has the same elements in order",)
    shares_c0 = claim.destination is not None and claim.destination.takes_tile_sizes
    return Reading(
        dtype,
        Record.of(packing, given),
        is_labelled=True,
        c0_source=tiling.c0_source,
        notes=notes,
        assumed=Assumed(known, fit, stored, shares_c0),
        assumes_ungrouped="groups" in layout.parameters and given.groups is None,
        merged_shape=None if tensor.headerless or stored == packing.shape else stored,
    )


def _objections_to_tiles(assumed: Assumed) -> tuple[str, ...]:
    given = assumed.known.given
    contradictions = (
        f"its stored shape shows {name.upper()} = {size}, not {getattr(given, name)}; check the layout, or leave "
        f"{name.upper()} out"
        for name, size in assumed.fit.shown.given().items()
        if getattr(given, name) not in (None, size)
    )
    return tuple(filter(None, (*contradictions, assumed.fit.tiling.objection, assumed.objection)))


def _refuse_signed_codes(layout: Layout, dtype: DType) -> None:
    if dtype.name in ("int2", "int8"):
        raise FmtError(f"{layout.name} checkpoints hold no signed codes; give {flag('dtype', 'u' + dtype.name)}")
    if dtype.name == "int4":
        raise FmtError(
            f"{layout.name} checkpoints hold codes from 0 to 15, and int4 would read those from 8 as negative; "
            f"give {flag('dtype', 'uint4')} for the codes, or {flag('dtype', 'uint4b8')} for the codes minus 8; "
            f"if they are signed after all, give the layout as its formula: {flag('src', layout.formula)}"
        )


def _lacks_origin_shape(known: Unpacking, stored: Shape | None) -> FmtError:
    layout = known.layout
    what = "may be padded" if layout.formula.has_tile or layout.placement.made_of else "fuses axes"
    said = f"{layout.name} {what}, so unpacking it needs the logical shape; give {flag('origin_shape')}"
    try:
        whole = whole_shape(known, stored)
    except FmtError:
        return FmtError(said)
    return FmtError(
        f"{said} with the sizes, or {flag('origin_shape', 'whole')} to keep any padding, which gives {show(whole)}"
    )


def _misfit(stored: Shape, packing: Packing, dtype: DType) -> Misfit:
    said = f"its shape is {show(stored)}, which does not fit {packing.described()}"
    if len(stored) > 1 and is_merged_from(stored, packing.origin_shape) and not packing.padding:
        return Misfit(f"{said}; it is more likely plain, so check the layout; if it is packed, save it as a 1-D array")
    groups = f" and {flag('groups')}" if "groups" in packing.layout.parameters else ""
    advice = f"check {flag('origin_shape')}, the axis order that it is written in ({flag('origin')}){groups}"
    if can_hold(dtype, DTYPES["int4"]) and math.prod(stored) < math.prod(packing.origin_shape):
        advice += f"; if its integers hold 4-bit or 2-bit elements, name their type, as in {flag('dtype', 'int4')}"
    return Misfit(f"{said}; {advice}")


def read_recorded(tensor: Tensor, stored: Record | Label, dtype: DType, given: Parameters, claim: Claim) -> Reading:
    if claim.src and not _agrees_with(stored, claim.src, dtype):
        raise FmtError(
            f"its record says that it is {stored.layout.name}, not {claim.src.layout.name}: was it converted already? "
            f"Leave the layout out, {flag('exclude')} the tensor, "
            f"or give {flag('ignore_record')} if the record is wrong"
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
    return Reading(dtype, record, True, True, c0_source, notes, is_vendors=isinstance(stored, Label))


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
        raise FmtError(f"{flag('origin')} contradicts its record, which says {stored.origin.name}; {IGNORE_RECORD}")
    origin_shape = claim.origin_shape
    if claim.is_whole and is_packed:
        origin = stored.origin or claim.origin or ND
        origin_shape = whole_shape(Unpacking(stored.layout, origin, stored.parameters, dtype, None), tensor.shape)
    if stored.origin_shape is not None and origin_shape not in (None, stored.origin_shape):
        raise FmtError(
            f"{flag('origin_shape')} contradicts its record, which says {show(stored.origin_shape)}; {IGNORE_RECORD}"
        )
    return origin_shape


def identify(tensor: Tensor, claim: Claim) -> Reading:
    listed, words = tensor, claim.src and claim.src.layout.holder
    if claim.src and claim.dtype and words and not tensor.record:
        _refuse_signed_codes(claim.src.layout, claim.dtype)
        claim = replace(claim, src=replace(claim.src, layout=with_codes_of(claim.src.layout, claim.dtype.bits)))
    if claim.dtype and (can_hold(tensor.dtype, claim.dtype) or (tensor.dtype, claim.dtype) == (words, UINT8)):
        tensor = _held_in(tensor, claim.dtype, claim)
    dtype = _named_dtype(tensor, claim.dtype)
    if claim.shape is not None and not tensor.headerless and claim.shape not in (tensor.shape, tensor.held.shape):
        raise FmtError(
            f"{flag('shape')} is the shape as stored, which is {show(tensor.shape)} and not {show(claim.shape)}; "
            f"the logical shape of a packed tensor is given with {flag('origin_shape')}"
        )
    if claim.src and not claim.src.layout.takes(dtype):
        raise Unsuited(
            f"{claim.src.layout.name} holds 4-bit elements, not {dtype.name}; give {flag('dtype', 'uint4')}, "
            f"or {flag('dtype', 'uint4b8')} if the weights were quantised symmetrically",
            f"the 4-bit elements of {claim.src.layout.name}; give {flag('dtype')}",
        )
    try:
        reading = _read_whole(tensor, dtype, claim)
    except Misfit as misfit:
        raise _with_usual_order(misfit, tensor, dtype, claim) from None
    notes = spelling_notes(claim.src.layout if claim.src else None, claim.origin)
    if reading.assumed:
        objections = _objections_to_tiles(reading.assumed)
        if objections and not claim.is_compared:
            raise FmtError(objections[0])
        notes += () if reading.assumed.fit.tiling.objection else objections  # the tiling has its own note
    return _remarking_on_dtype(reading.remarking(notes), listed.dtype)


def _with_usual_order(misfit: Misfit, tensor: Tensor, dtype: DType, claim: Claim) -> Misfit:
    """People write a shape in NCHW's order, whatever the destination is."""
    order = {4: "NCHW", 5: "NCDHW"}.get(len(claim.origin_shape or ()))
    if order and claim.src and not (claim.origin or claim.src.layout.is_plain):
        with suppress(FmtError):
            _read_whole(tensor, dtype, replace(claim, origin=plain_layout(order)))
            return Misfit(f"{misfit}; it fits if that shape is in {order}'s order: give {flag('origin', order)}")
    return misfit


def _read_whole(tensor: Tensor, dtype: DType, claim: Claim) -> Reading:
    """A reading that accounts for every byte."""
    reading, holder = _read(tensor, dtype, claim), tensor.holder
    if tensor.headerless:
        holder = holder_by_size(tensor.nbytes, reading.packing.shape, dtype, reading.packing.layout.holder)
    needed = stored_bytes(reading.packing.shape, dtype, holder)
    if tensor.headerless and needed != tensor.nbytes:
        raise Misfit(
            f"it has {tensor.nbytes:,} bytes, but {dtype.name} {reading.packing.described()} needs {needed:,}; "
            "check the dtype, the shape and the layout's parameters"
        )
    return replace(reading, holder=holder, used=_used(tensor, claim, reading.packing))


def _read(tensor: Tensor, dtype: DType, claim: Claim) -> Reading:
    given = claim.src.parameters.joined(claim.parameters, "the layout") if claim.src else claim.parameters
    if (word := claim.origin_for_destination) and _is_said_to_be_nd(tensor, claim):
        claim = replace(claim, src=Spec(word))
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
        raise FmtError(f"{flag('dtype', dtype.name)} contradicts its record, which says {holder.name}; {IGNORE_RECORD}")
    full = replace(words, dtype=dtype, shape=full_shape(words.shape, dtype, holder), holder=holder)
    if words.record:
        return replace(full, record=for_elements(words.record, full))
    # --shape may count the elements or the words. What does not settle the shape is checked against it later.
    statings = [claim, replace(claim, shape=None)]
    if claim.src and claim.src.layout.is_plain and claim.origin is None:
        # --origin-shape may be in the order of either side. The words' leading axes tell which.
        statings += [replace(claim, origin=order) for order in (claim.src.layout, claim.destination)]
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
    if claim.parameters.reshape_type == packing.origin.name:  # all axes are present
        used.add("reshape_type")
    if claim.soc and packing.layout.takes_tile_sizes and not tensor.record:
        used.add("soc")
    is_checked = claim.origin_shape is not None or isinstance(tensor.record, Label) or not packing.layout.is_plain
    if is_checked or claim.origin == packing.origin:
        used.add("origin")
    return frozenset(used)


def _named_dtype(tensor: Tensor, given: DType | None) -> DType:
    stored = tensor.dtype
    if given is None and tensor.headerless:
        raise FmtError(f"raw bytes do not say what their type is; give {flag('dtype')}")
    if given is None or given == stored or tensor.headerless:
        return given or stored
    if given.is_narrow and stored.kind == "opaque":
        raise FmtError(
            f"its type has no name, so each byte may hold one {given.name} value or several; save single values "
            f"as int8 or float32 and give {flag('cast', given.name)}, or save packed bytes as uint8"
        )
    if given.bits != stored.bits:
        if given == tensor.holder:
            advice = f"to read the integers that hold its elements, give {flag('ignore_record')}"
        elif stored.has_values and given.has_values:
            advice = f"{flag('cast')} changes values"
        else:
            advice = "leave the option out"
        raise FmtError(
            f"it holds {stored.name}, which {flag('dtype', given.name)} cannot rename, as the widths differ; {advice}"
        )
    if isinstance(tensor.record, Record) and stored.kind != "opaque":
        raise FmtError(f"{flag('dtype', given.name)} contradicts its record, which says {stored.name}; {IGNORE_RECORD}")
    wants_bits = given.kind == "uint"  # as Ascend's dequantisation scales do
    if stored.kind in ("float", "complex") and not (wants_bits or tensor.is_distrusted):
        raise FmtError(
            f"it holds {stored.name}, and {flag('dtype', given.name)} would rename its bits without converting them; "
            f"to convert its values, give {flag('cast', given.name)}, "
            f"or if its bits are {given.name} already, give {flag('ignore_record')}"
        )
    return given


def _remarking_on_dtype(reading: Reading, stored: DType) -> Reading:
    if reading.dtype == stored or stored.kind == "opaque":
        return reading
    if reading.holder == stored:
        count, name = stored.bits // reading.dtype.bits, reading.dtype.name
        return reading.remarking([f"each {stored.name} is read as a holder of {count} {name} values"])
    return reading.remarking([f"its {stored.name} bytes are read as {reading.dtype.name}"])
