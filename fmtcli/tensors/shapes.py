"""What `shape` and `locate` answer. The planner is given a tensor that has a shape and no data."""

from dataclasses import dataclass, field
from typing import cast

from fmtcli.dtypes import DTYPES
from fmtcli.errors import FmtError
from fmtcli.immutable import immutable
from fmtcli.index.blocks import LeftOut
from fmtcli.index.sizes import UNKNOWN, Shape, product, show, unravel
from fmtcli.index.steps import Repeated, Transpose, move, shape_after
from fmtcli.layouts.binding import require_partner
from fmtcli.layouts.descriptions import alignment, axis_maps
from fmtcli.layouts.packing import Packing, bind, resolved_formula, unpacked
from fmtcli.layouts.table import ND
from fmtcli.tensors.conversion import Conversion, plan
from fmtcli.tensors.identify import Reading, check_plain_rank
from fmtcli.tensors.options import Options
from fmtcli.tensors.steps import Logical
from fmtcli.tensors.tensor import Record, held_shape, stored_bytes
from fmtcli.text import StandIn, flag

ASSUMED_DTYPE = DTYPES["float16"]
WHEN_INFERRING: dict[str, StandIn] = {"src": lambda layout: flag("origin", layout)}


def infer(shape: Shape, options: Options) -> Conversion:
    """`shape` is written in `options.origin`. Sizes may be unknown, and a short rank gets its default axes."""
    if options.restore or not (options.dst or options.moves):
        raise FmtError(f"name the destination layout with {flag('dst')}, or give a step such as {flag('perm')}")
    if options.origin is None and options.dst is not None:
        raise FmtError(f"name the layout in which the shape is written with {flag('origin')}, such as NCHW or ND")
    given = options.dst.parameters.joined(options.parameters, "the layout") if options.dst else options.parameters
    origin, destination = options.origin or ND, options.dst.layout if options.dst else None
    require_partner(origin, destination)
    if origin.is_free_word:  # which has no default axes
        check_plain_rank(origin, shape, given.reshape_type, destination)
    packing = unpacked(origin, shape, given.reshape_type)
    used = frozenset(["origin", "dtype", *packing.parameters.given()])
    used |= {"reshape_type"} if given.reshape_type == origin.name else set()
    record = Record.of(packing, given)
    return plan(Reading(options.dtype or ASSUMED_DTYPE, record, True, notes=origin.spelling_notes, used=used), options)


@immutable()
class ShapeReport:
    """What `fmtcli shape --json` prints. None stands for what does not apply or is unknown."""

    origin: str
    dst: str
    dtype: str
    shape: Shape
    expanded: Shape
    out_shape: Shape
    c0: int | None
    m0: int | None
    groups: int | None
    enlarge: int | None
    bytes: int | None
    padding_bytes: int | None
    aligned: Shape | None
    src_to_dst: tuple[Shape, ...]
    dst_to_src: tuple[Shape, ...]
    notes: tuple[str, ...]
    ge_shape: Shape | None
    holder: str | None  # of 4-bit and 2-bit elements
    held_shape: Shape | None  # of those words
    formula: str | None


def _known(size: int | None) -> int | None:
    return None if size == UNKNOWN else size


def _ge_shape(packing: Packing) -> Shape | None:
    """What GE's shape engine says, where it is wrong."""
    if not (packing.layout.ge_shape and packing.shape and packing.parameters.c0):
        return None
    shape = packing.layout.ge_shape(packing.sizes, packing.parameters.c0)
    return None if shape == packing.shape else shape


def _given_axes(logical: Logical) -> Shape:
    """Where each axis was in the shape as given. After other steps than a permutation, axes count as they are now."""
    axes = tuple(range(len(logical.shape)))
    is_permuted = all(isinstance(step, Transpose) for step in logical.steps)
    return shape_after(logical.steps, axes) if is_permuted else axes


def with_named_axes(conversion: Conversion) -> Packing:
    """The target, seen from the axes that the user's steps left. The planner itself reorders a plain target first."""
    target, logical = conversion.target, conversion.logical
    if target.layout.is_plain and conversion.steps != logical.steps:
        return bind(target.layout, logical.origin, logical.shape, logical.parameters)
    return target


def _expanded(conversion: Conversion, packing: Packing) -> Shape:
    source, present = conversion.source.packing, packing.parameters.reshape_type
    if not present or not packing.layout.names_axes or conversion.logical.steps:
        return source.shape
    sizes = dict(zip(present, source.shape))
    return tuple(sizes.get(letter, 1) for letter in packing.origin.name)


def report(conversion: Conversion, options: Options) -> ShapeReport:
    source, dtype, packing = conversion.source.packing, conversion.out_dtype, with_named_axes(conversion)
    given_axes = _given_axes(conversion.logical)
    places = [given_axes.index(axis) for axis in range(len(given_axes))]
    aligned = alignment(packing)
    src_to_dst, dst_to_src = axis_maps(packing)
    notes = options.ignored(conversion.used) + conversion.notes
    if ge_shape := _ge_shape(packing):
        notes += (f"GE's shape engine gives {show(ge_shape)}, which is not what GE's converter writes",)
    holder = conversion.holder
    stored, logical = product(packing.shape), product(packing.origin_shape)
    return ShapeReport(
        origin=source.layout.name,
        dst=packing.layout.name,
        dtype=dtype.name,
        shape=source.shape,
        expanded=_expanded(conversion, packing),
        out_shape=conversion.target.shape,
        c0=packing.parameters.c0,
        m0=packing.parameters.m0,
        groups=packing.parameters.groups,
        enlarge=_known(packing.quantities.get("E")),
        bytes=None if stored == UNKNOWN else dtype.nbytes(stored),
        padding_bytes=None if packing.padding == UNKNOWN else dtype.nbytes(stored) - dtype.nbytes(logical),
        aligned=aligned and tuple(aligned[place] for place in places),
        src_to_dst=tuple(src_to_dst[place] for place in places),
        dst_to_src=tuple(tuple(axis if axis < 0 else given_axes[axis] for axis in held) for held in dst_to_src),
        notes=notes,
        ge_shape=ge_shape,
        holder=holder.name if holder else None,
        held_shape=held_shape(conversion.target.shape, dtype, holder) if holder else None,
        formula=resolved_formula(packing),
    )


@dataclass(frozen=True)
class Location:
    """One place in a packed tensor. `index` is the logical index there, or None for padding."""

    index: Shape | None
    packed_index: Shape
    offset: int  # in elements
    byte_offset: int  # for a sub-byte dtype, of the byte that holds the element
    bit: int | None = field(default=None, repr=False, compare=False)  # the lowest of a 4-bit or 2-bit element there


def find(conversion: Conversion, index: Shape | None, offset: int | None) -> Location:
    """The place of a logical index, or what lies at an offset."""
    source, packing = conversion.source.packing, conversion.target
    if index is not None and offset is None:
        if len(index) != len(source.shape) or not all(0 <= at < size for at, size in zip(index, source.shape)):
            raise FmtError(f"index {show(index)} is outside the shape {show(source.shape)}; indices count from 0")
        try:
            offset = packing.offset(move(conversion.steps, index, source.shape))
        except LeftOut:
            raise FmtError(f"the steps leave out the element at {show(index)}, so it is not stored") from None
        except Repeated:
            raise FmtError(
                f"the steps repeat the element at {show(index)}, so it has no single place; "
                f"ask what lies at a place with {flag('offset')}"
            ) from None
    elif offset is not None and index is None:
        if not 0 <= offset < product(packing.shape):
            raise FmtError(f"offset {offset} is outside the packed tensor's {product(packing.shape)} elements")
        index = unravel(offset, packing.fine_shape)
        for leg in reversed(conversion.route):
            index = None if index is None else leg.mapping.source_of(index)
            if index is not None and leg.take and leg.start:
                index = cast(Shape, leg.take.source_of(index, leg.start.shape))
    else:
        raise FmtError(f"give either {flag('index')} or {flag('offset')}")
    place, dtype, holder = unravel(offset, packing.shape), conversion.out_dtype, conversion.holder
    if holder is None:
        return Location(index, place, offset, offset * dtype.bits // 8)
    row, column = divmod(offset, product(packing.shape[-1:]))
    byte, bit = divmod(column * dtype.bits, 8)
    return Location(index, place, offset, row * stored_bytes(packing.shape[-1:], dtype, holder) + byte, bit)
