"""What each of two stored tensors is, and how B's logical axes become A's."""

import itertools
from dataclasses import dataclass, field, replace
from functools import cached_property

from fmtcli.dtypes import DType
from fmtcli.engine.regions import Region
from fmtcli.errors import FmtError
from fmtcli.files.container import Source
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, show
from fmtcli.index.steps import Steps, inverse, reorder, simplified
from fmtcli.jobs.diff.views import View
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.names import Spec
from fmtcli.layouts.packing import Packing, unpacked
from fmtcli.layouts.parameters import TENSOR_PARAMETERS
from fmtcli.layouts.table import ND
from fmtcli.tensors.identify import Claim, Misfit, Reading, identify, in_order
from fmtcli.tensors.tensor import Tensor, can_hold, full_shape
from fmtcli.text import flag


@dataclass
class Side:
    label: str  # "A" or "B"
    source: Source
    tensor: Tensor
    layout: Spec | None  # as the user gave it
    own_dtype: DType | None = None  # likewise
    claim: Claim = field(default_factory=Claim)  # what it is read as
    reading: Reading | None = None
    misfit: str | None = None  # why it has no reading

    @property
    def dtype(self) -> DType:
        return self.claim.dtype or self.tensor.dtype

    @property
    def packing(self) -> Packing:
        assert self.reading
        return self.reading.packing

    @cached_property
    def region(self) -> Region:
        """Raw bytes that fit no reading are one long axis, which any other reading can split."""
        if self.reading:
            return self.source.region(self.reading.applied_to(self.tensor))
        stored, dtype = self.tensor, self.dtype
        if stored.headerless:
            return self.source.region(replace(stored, dtype=dtype, shape=(stored.nbytes * 8 // dtype.bits,)))
        if can_hold(stored.dtype, dtype):
            stored = replace(stored, holder=stored.dtype, shape=full_shape(stored.shape, dtype, stored.dtype))
        return self.source.region(replace(stored, dtype=dtype))

    def view(self, steps: Steps = ()) -> View:
        return View(self.region, self.dtype, self.packing, steps)

    @property
    def dtype_flag(self) -> str:
        return flag(f"{self.label.lower()}_dtype")

    @property
    def layout_flag(self) -> str:
        return flag(f"{self.label.lower()}_layout")

    @property
    def has_unknown_dtype(self) -> bool:
        return self.tensor.dtype.kind == "opaque"

    @property
    def is_packed(self) -> bool:
        described = self.tensor.record or self.layout
        return described is not None and not described.layout.is_plain

    @property
    def says_nothing(self) -> bool:
        return not (self.tensor.record or self.layout)

    @property
    def lacks_origin(self) -> bool:
        """A dump's header may give a shape, and not the order of its axes."""
        return self.tensor.record is not None and self.tensor.record.origin is None

    @property
    def needs_shape(self) -> bool:
        record = self.tensor.record
        if record:
            return record.origin_shape is None
        if self.is_packed:
            return not self.claim.is_whole
        return self.tensor.headerless and self.claim.shape is None


def can_name(dtype: DType, tensor: Tensor) -> bool:
    """Whether a tensor's bytes could be elements of this type."""
    is_holder = can_hold(tensor.dtype, dtype) and not tensor.own_record
    return tensor.headerless or dtype.bits == tensor.dtype.bits or is_holder


def _settle_dtypes(a: Side, b: Side, given: DType | None) -> None:
    """--dtype is for the sides that do not name their own. If both do, it relabels those of its width."""
    for side in (a, b):
        side.claim = Claim(dtype=side.own_dtype)
    free = [side for side in (a, b) if not side.own_dtype]
    unknown = [side for side in free if side.has_unknown_dtype]
    relabelled = unknown or [side for side in free if given and can_name(given, side.tensor)]
    for side in relabelled:
        other = b if side is a else a
        dtype = given or other.own_dtype
        if dtype is None and not other.tensor.headerless:
            dtype = other.tensor.dtype
        if dtype and can_name(dtype, side.tensor):
            side.claim = Claim(dtype=dtype)
    if given and not any(side.claim.dtype for side in (a, b)) and len(a.source.tensors) == 1:
        a.claim = Claim(dtype=given)  # which reading refuses, with the reason


def _settle_shapes(a: Side, b: Side, given: Claim) -> None:
    """--shape is for plain raw bytes, if there are any. Two raw sides that nothing describes are flat."""
    raw = [side for side in (a, b) if side.tensor.headerless]
    plain = [side for side in raw if not side.is_packed]
    for side in (a, b):
        side.claim = replace(side.claim, is_whole=given.is_whole and side.is_packed and not side.tensor.record)
    if given.shape is not None:
        is_reordered = len(plain) == 2 and a.layout and b.layout and a.layout != b.layout
        described = [a] if is_reordered else (plain or raw)  # in another order, B gets its shape from A
        for side in described:
            side.claim = replace(side.claim, shape=given.shape)
    elif len(plain) == 2 and given.origin_shape is None and not any(map(_names_axes, plain)):
        for side in plain:
            side.claim = replace(side.claim, shape=(side.tensor.nbytes * 8 // side.dtype.bits,))


def _names_axes(side: Side) -> bool:
    return side.layout is not None and side.layout.layout.names_axes


def _partner(side: Side) -> Layout | None:
    """The layout whose letters make a typed word such as MK, on the other side, a layout."""
    record = side.tensor.record
    if record:
        return record.origin if record.origin and record.origin != ND else record.layout
    return side.layout.layout if side.layout else None


def _claim_for(side: Side, given: Claim, other: Side) -> Claim:
    """Those of the command's options that describe this side."""
    own = replace(given, src=side.layout, dtype=side.claim.dtype, shape=side.claim.shape, is_whole=side.claim.is_whole)
    if side.layout and side.layout.layout.is_plain and side.layout.layout.typed_as:
        own = replace(own, destination=_partner(other))
    record = side.tensor.record
    if not side.is_packed and not side.needs_shape and not side.tensor.headerless:
        own = replace(own, origin=given.origin if side.lacks_origin else None, origin_shape=None)
    elif side.is_packed and record and other.is_packed and not other.tensor.record:  # tile sizes are the other's
        own = replace(own, parameters=own.parameters.only(*TENSOR_PARAMETERS))
    if other.reading and (side.needs_shape or side.lacks_origin):
        own = _borrowed(own, side, other.reading)
    if side.is_packed and own.origin and own.origin.is_free_word:  # as KN is for NZ, if the other side is GPTQ
        own = replace(own, destination=_partner(other))
    return own


def _read(side: Side, given: Claim, other: Side) -> None:
    side.claim = _claim_for(side, given, other)
    with side.source.about(side.tensor):
        side.tensor.require_sound_record()
        stored, said = side.tensor.dtype, side.own_dtype
        if said and stored.has_values and not said.is_sub_byte and not stored.is_sub_byte and said.bits != stored.bits:
            raise FmtError(
                f"it holds {stored.name}, and {side.dtype_flag} cannot rename that to {said.name}; "
                f"to compare two dtypes by value, give {flag('atol')} or {flag('rtol')} instead"
            )
        if side.tensor.headerless and side.claim.origin_shape is None and side.claim.shape is None:
            raise FmtError(f"raw bytes have no shape; give {flag('origin_shape')}")
        try:
            side.reading = identify(side.tensor, side.claim)
        except Misfit as misfit:
            side.misfit = str(misfit)


def _borrowed(given: Claim, side: Side, other: Reading) -> Claim:
    """One side's logical shape, and what is known of the tensor itself, serve the other."""
    origin, shape = other.packing.origin, other.packing.origin_shape
    if side.tensor.record:  # a dump, which lacks the shape or its order
        is_same = side.tensor.record.origin_shape in (None, shape) and origin != ND
        return replace(
            given,
            origin=given.origin or (origin if is_same else None),
            origin_shape=given.origin_shape or (shape if side.needs_shape else None),
        )
    wanted = origin  # the axis order in which this side needs the shape
    if side.is_packed:
        wanted = given.origin or origin
    elif side.layout:
        wanted = side.layout.layout
    inline = side.layout.parameters.given() if side.layout else {}
    known = other.record.parameters.only(*(name for name in TENSOR_PARAMETERS if name not in inline))
    if other.assumes_ungrouped:
        known = known.without("groups")
    return replace(
        given,
        origin=wanted if side.is_packed or given.origin_shape is None else given.origin,
        origin_shape=in_order(shape, origin, wanted) if given.origin_shape is None else given.origin_shape,
        parameters=given.parameters.over(known),
    )


def read_both(a: Side, b: Side, given: Claim) -> None:
    """Give each side its reading or, where its size does not fit what it is said to be, the reason."""
    _settle_dtypes(a, b, given.dtype)
    _settle_shapes(a, b, given)
    must_borrow = a.needs_shape or a.lacks_origin
    first, second = (b, a) if must_borrow else (a, b)
    _read(first, given, second)
    if first.misfit and second.needs_shape and given.origin_shape is None:
        raise FmtError(f"{first.label} does not fit its layout: {first.misfit}")
    _read(second, given, first)


def read_alone(side: Side, given: Claim) -> None:
    """Likewise for a side whose partner is still to be found, and so can lend it nothing."""
    fits = given.dtype and (side.has_unknown_dtype or given.dtype.is_narrow) and can_name(given.dtype, side.tensor)
    shape = given.shape if side.tensor.headerless else None
    side.claim = Claim(dtype=side.own_dtype or (given.dtype if fits else None), shape=shape, is_whole=given.is_whole)
    _read(side, given, side)


@immutable()
class _Form:
    """One way to see a side's logical tensor."""

    letters: str | None
    shape: Shape
    steps: Steps  # from its origin
    note: str | None = None


def _forms(side: Side, other: Side) -> list[_Form]:
    """As it is now and, where that could be meant, as it first was. The likelier comes first."""
    assert side.reading
    packing, first = side.packing, side.reading.record.history
    now = _Form(packing.letters, packing.origin_shape, ())
    letters = unpacked(first.layout, first.shape).letters
    note = f"{side.label} is compared as it was before its conversions, as {first.layout.name}"
    before = _Form(letters, first.shape, inverse(first.steps, first.shape), note)
    if first.steps and other.says_nothing:  # it is most likely what this side was converted from
        return [before, now]
    # Without names on the axes, undoing a --perm would hide a transpose that is wrong.
    return [now, before] if first.steps and letters and other.packing.letters else [now]


def _are_kin(letters: str, others: str) -> bool:
    """Whether two words name the same axes, so that those are matched by name and not by position."""
    return set(letters) == set(others) or set(letters + others) <= set("NCDHW")


def _between(b: _Form, a: _Form) -> Steps | None:
    if not (a.letters and b.letters and _are_kin(a.letters, b.letters)):
        return () if a.shape == b.shape else None
    a_sizes, b_sizes = (
        {letter: size for letter, size in zip(form.letters or "", form.shape) if size != 1} for form in (a, b)
    )
    return reorder(b.letters, b.shape, a.letters) if a_sizes == b_sizes else None


@immutable()
class Alignment:
    steps: Steps  # from B's origin to A's
    notes: tuple[str, ...]


def alignments(a: Side, b: Side) -> list[Alignment]:
    """The ways in which the logical shapes fit. There can be two only if a side says nothing of its axes."""
    found: dict[Steps, Alignment] = {}
    for a_form, b_form in itertools.product(_forms(a, b), _forms(b, a)):
        if (between := _between(b_form, a_form)) is not None:
            way = b_form.steps + between + inverse(a_form.steps, a.packing.origin_shape)
            steps = simplified(way, b.packing.origin_shape)
            found.setdefault(steps, Alignment(steps, tuple(filter(None, (a_form.note, b_form.note)))))
    return list(found.values())[: 2 if a.says_nothing or b.says_nothing else 1]


def logical_shape(side: Side) -> str:
    return " ".join(filter(None, (side.packing.letters, show(side.packing.origin_shape))))
