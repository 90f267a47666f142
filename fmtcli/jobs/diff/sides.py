"""The two sides of a comparison. `describe` reads each, and the other side lends it what the options leave open."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from fmtcli.dtypes import DType, opaque
from fmtcli.engine.regions import Region
from fmtcli.errors import FmtError
from fmtcli.files.container import Source
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape
from fmtcli.jobs.diff.request import Request
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.names import Spec
from fmtcli.layouts.packing import Packing, unpacked
from fmtcli.layouts.parameters import TENSOR_PARAMETERS
from fmtcli.layouts.table import ND
from fmtcli.tensors.identify import Claim, Misfit, Reading, in_order
from fmtcli.tensors.options import Options
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag
from fmtcli.values.describing import Described, Scope, describe
from fmtcli.values.value import Item, Stored, Value


@immutable(eq=False)
class _KeptOpen(Stored):
    """A comparison and its hints read a tensor many times, and opening it may inflate a member of an archive."""

    opened: Region

    def region(self) -> Region:
        return self.opened


class SideFile:
    """A file of A or of B, with the options that are for it. `chosen` are its tensors that take part."""

    def __init__(self, label: str, source: Source, chosen: Sequence[Tensor], request: Request) -> None:
        self.label, self.source, self.options = label, source, request.options_of(label)
        self.has_own_dtype = request.own[label].dtype is not None
        self.scope = Scope.of(chosen, self.options, (), request.access.ignore_record)
        self.links = source.links_out()

    def side(self, tensor: Tensor, is_alone: bool) -> Side:
        """Every option is meant for a tensor that `is_alone`, and for raw bytes, which have no rank to go by."""
        scope = replace(self.scope, named=frozenset([tensor.name])) if is_alone or tensor.headerless else self.scope
        link = self.links.get(tensor.name)
        return Side(self.label, self.source, scope.believed(tensor), self.options, scope, self.has_own_dtype, link)


@dataclass
class Side:
    """One tensor of a pair. `read_both` or `read_alone` gives it either `described` or `misfit`."""

    label: str  # "A" or "B"
    source: Source
    tensor: Tensor
    options: Options
    scope: Scope
    has_own_dtype: bool  # else the dtype in its options is the one for both sides
    link: str | None  # where it leads, if it is only a link to another file
    lent_dtype: DType | None = None
    raw_shape: Shape | None = None
    claim: Claim = field(default_factory=Claim)  # its options, with what it has borrowed
    described: Described | None = None
    misfit: str | None = None  # why its size does not fit what it is said to be

    @cached_property
    def item(self) -> Item:
        return Item.stored(self.source, self.tensor)

    @cached_property
    def said(self) -> Options:
        """Those of its options that `describe` finds to be for this tensor."""
        return describe(self.item, self.options, self.scope).options

    @property
    def layout(self) -> Spec | None:
        return self.said.src

    @property
    def dtype(self) -> DType:
        return self.said.dtype or self.lent_dtype or self.tensor.dtype

    @property
    def reading(self) -> Reading | None:
        return self.described.reading if self.described else None

    @property
    def packing(self) -> Packing:
        assert self.described
        return self.described.reading.packing

    @cached_property
    def value(self) -> Value:
        """Its file stays open for as long as this side is kept."""
        assert self.described
        value = self.described.value
        if isinstance(value, Stored):
            return _KeptOpen(value.source, value.tensor, value.packing, value.region(), reading=value.reading)
        return value

    def as_bytes(self) -> Value:
        """For elements of 1 or 6 bits, whose region is one run of bytes."""
        region = self.source.region(self.tensor)
        tensor = replace(self.tensor, dtype=opaque(1), shape=region.shape)
        return _KeptOpen(self.source, tensor, unpacked(ND, region.shape), region)

    @property
    def used(self) -> set[str]:
        """The options of the command that have described it."""
        used = set(self.reading.used if self.reading else self.said.names) - {"dtype", "origin_shape"}  # may be lent
        if "origin_shape" in self.said.values and (self.is_packed or self.needs_shape):
            used.add("origin_shape")
        if self.layout:
            used.add(f"{self.label.lower()}_layout")
        if self.said.dtype:
            used.add(f"{self.label.lower()}_dtype" if self.has_own_dtype else "dtype")
        return used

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
            return not self.said.is_whole
        return self.tensor.headerless and self.raw_shape is None


def read_both(a: Side, b: Side) -> None:
    """The side that can be read by itself comes first, and lends to the other."""
    _share_dtype(a, b)
    _lend_dtype(a, b)
    _lend_dtype(b, a)
    _share_shape(a, b)
    first, second = (b, a) if a.needs_shape or a.lacks_origin else (a, b)
    _read(first, second)
    if first.misfit and second.needs_shape and second.said.origin_shape is None:
        raise FmtError(f"{first.label} does not fit its layout: {first.misfit}")
    _read(second, first)


def read_alone(side: Side) -> None:
    """For a side whose partner is still to be found, and so can lend it nothing."""
    if not (side.has_own_dtype or side.tensor.name in side.scope.typed):
        side.options = side.options.without("dtype")
    side.raw_shape = side.options.shape if side.tensor.headerless else None
    _read(side, side)


def _share_dtype(a: Side, b: Side) -> None:
    """--dtype is given for two files, and may be for only one of them. It is taken from the other's options."""
    sharing = [side for side in (a, b) if side.options.dtype and not side.has_own_dtype]
    nameless = [side for side in sharing if side.has_unknown_dtype]
    takers = [side for side in nameless or sharing if _is_typed(side)]
    if len(sharing) == 2 and len(takers) < 2:
        if takers and not nameless and a.tensor.dtype == b.tensor.dtype:
            # It must not set apart two tensors of one type. For a named one that cannot take it, `describe` says why.
            takers = sharing if a.scope.named else []
        elif not takers and len(a.source.tensors) == 1:
            takers = [a]  # likewise
    for side in sharing:
        if not any(side is taker for taker in takers):
            side.options = side.options.without("dtype")


def _is_typed(side: Side) -> bool:
    """A named tensor of the right width counts too, so that a record which contradicts --dtype is refused."""
    is_as_wide = side.options.dtype is not None and side.options.dtype.bits == side.tensor.dtype.bits
    return side.tensor.name in side.scope.typed or (side.scope.names(side.tensor) and is_as_wide)


def _lend_dtype(lender: Side, side: Side) -> None:
    """A side whose type has no name takes the other's. Two raw sides that nothing describes are bytes."""
    if not side.has_unknown_dtype or side.said.dtype:
        return
    dtype = lender.said.dtype or lender.tensor.dtype
    if side.tensor.headerless or (dtype.bits == side.tensor.dtype.bits and dtype != side.tensor.dtype):
        side.lent_dtype = dtype


def _share_shape(a: Side, b: Side) -> None:
    """--shape is for plain raw bytes, if there are any. Two raw sides that nothing describes are flat."""
    raw = [side for side in (a, b) if side.tensor.headerless]
    plain = [side for side in raw if not side.is_packed]
    if a.options.shape is not None:
        is_reordered = len(plain) == 2 and a.layout and b.layout and a.layout != b.layout
        for side in [a] if is_reordered else (plain or raw):  # in another order, B gets its shape from A
            side.raw_shape = side.options.shape
    elif len(plain) == 2 and a.options.origin_shape is None and not any(map(_names_axes, plain)):
        for side in plain:
            side.raw_shape = (side.tensor.nbytes * 8 // side.dtype.bits,)


def _names_axes(side: Side) -> bool:
    return side.layout is not None and side.layout.layout.names_axes


def _read(side: Side, other: Side) -> None:
    completed = partial(_completed, side, other)
    with side.source.about(side.tensor):
        side.tensor.require_sound_record()
        _refuse_other_width(side)
        _refuse_no_bytes(side, other)
        side.claim = completed(side.tensor, side.said.claim)
        described = describe(side.item, side.options, side.scope, completed)
        if isinstance(described.fault, Misfit):
            side.misfit = str(described.fault)
        elif described.fault:
            raise FmtError(str(described.fault))
        else:
            side.described = described


def _refuse_other_width(side: Side) -> None:
    """`describe` would advise a cast, where `diff` needs a tolerance."""
    stored, said = side.tensor.dtype, side.said.dtype if side.has_own_dtype else None
    if said and stored.has_values and not said.is_sub_byte and not stored.is_sub_byte and said.bits != stored.bits:
        raise FmtError(
            f"it holds {stored.name}, and {side.dtype_flag} cannot rename that to {said.name}; "
            f"to compare two dtypes by value, give {flag('atol')} or {flag('rtol')} instead"
        )


def _refuse_no_bytes(side: Side, other: Side) -> None:
    """A program that failed often leaves an empty file, and two of those would be equal."""
    shapes = (side.options.shape, side.options.origin_shape, None if other.tensor.headerless else other.tensor.shape)
    if side.tensor.headerless and not side.tensor.nbytes and not any(0 in shape for shape in shapes if shape):
        raise FmtError(f"the file is empty; if its tensor has no elements, give {flag('shape', '0')}")


def _completed(side: Side, other: Side, tensor: Tensor, claim: Claim) -> Claim:
    """A `Completion`: without the shared options that are the other side's, and with what that side lends."""
    is_whole = claim.is_whole and side.is_packed and not tensor.record
    claim = replace(
        claim, dtype=claim.dtype or side.lent_dtype, shape=side.raw_shape, is_whole=is_whole, is_compared=True
    )
    if side.layout and side.layout.layout.is_plain and side.layout.layout.typed_as:
        claim = replace(claim, destination=_partner(other))
    if not side.is_packed and not side.needs_shape and not tensor.headerless:
        claim = replace(claim, origin=claim.origin if side.lacks_origin else None, origin_shape=None)
    elif side.is_packed and tensor.record and other.is_packed and not other.tensor.record:  # tile sizes are the other's
        claim = replace(claim, parameters=claim.parameters.only(*TENSOR_PARAMETERS))
    if other.reading and (side.needs_shape or side.lacks_origin):
        claim = _borrowed(claim, side, other.reading)
    if side.is_packed and claim.origin and claim.origin.is_free_word:  # as KN is for NZ, if the other side is GPTQ
        claim = replace(claim, destination=_partner(other))
    if tensor.headerless and claim.origin_shape is None and claim.shape is None:
        raise FmtError(f"raw bytes have no shape; give {flag('origin_shape')}")
    return claim


def _partner(side: Side) -> Layout | None:
    """The layout whose letters make a typed word such as MK, on the other side, a layout."""
    record = side.tensor.record
    if record:
        return record.origin if record.origin and record.origin != ND else record.layout
    return side.layout.layout if side.layout else None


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
