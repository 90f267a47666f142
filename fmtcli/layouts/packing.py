"""A packing: a layout bound to one logical shape."""

from __future__ import annotations

from dataclasses import field, replace
from functools import cached_property, lru_cache

from fmtcli.errors import FmtError, about
from fmtcli.immutable import immutable
from fmtcli.index.blocks import Index
from fmtcli.index.sizes import UNKNOWN, Shape, c_strides, ceil_div, check_extent, product, show
from fmtcli.layouts.binding import bind_axes, checked_reshape_type, wrong_rank
from fmtcli.layouts.formula import Digit, Formula, Term, check_values
from fmtcli.layouts.layout import Layout, as_nchw, is_nchw
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.placements import Point, Sizes
from fmtcli.layouts.table import ND
from fmtcli.text import command


@immutable()
class Packing:
    """Where each element of a logical tensor is stored.

    >>> from fmtcli.layouts.names import find_layout
    >>> packing = bind(find_layout("FRACTAL_Z"), find_layout("NCHW"), (20, 3, 3, 2), Parameters(c0=16))
    >>> packing.shape, packing.fine_shape
    ((6, 2, 16, 16), (1, 1, 3, 2, 2, 16, 16))
    >>> packing.place((17, 2, 1, 1))
    [0, 0, 1, 1, 1, 1, 2]
    """

    layout: Layout
    origin: Layout
    origin_shape: Shape
    parameters: Parameters  # those that the layout uses, and the reshape type
    axes: tuple[str, ...]  # the coordinate that each axis of the origin supplies
    stored_axes: tuple[tuple[Digit, ...], ...]
    names: str | None = None  # of the last axes, where the layout takes them by name
    notes: tuple[str, ...] = field(default=(), compare=False)

    @cached_property
    def sizes(self) -> Sizes:
        """Of the logical axes. One that the origin lacks is 1."""
        return dict.fromkeys(self.layout.logical_axes, 1) | dict(zip(self.axes, self.origin_shape))

    @cached_property
    def quantities(self) -> Sizes:
        return {} if self.is_unpacked else self.layout.placement.quantities(self.sizes, self.parameters)

    @cached_property
    def digits(self) -> tuple[Digit, ...]:
        """One for each axis of the fine shape."""
        return tuple(digit for fused in self.stored_axes for digit in fused)

    @cached_property
    def tiles(self) -> Sizes:
        """For each coordinate that is cut into tiles, the multiple to which it is padded."""
        is_cut = {digit.axis for digit in self.digits if digit.modulus is not None}
        return {digit.axis: digit.divisor for digit in self.digits if digit.modulus is None and digit.axis in is_cut}

    @cached_property
    def extents(self) -> Sizes:
        """Of every coordinate, logical or placed, before it is padded."""
        if self.is_unpacked:
            return self.sizes
        return self.sizes | self.layout.placement.extents(self.sizes, self.quantities)

    def _size(self, digit: Digit) -> int:
        return digit.modulus or ceil_div(self.extents[digit.axis], digit.divisor)

    @cached_property
    def shape(self) -> Shape:
        return tuple(product(map(self._size, fused)) for fused in self.stored_axes)

    @cached_property
    def fine_shape(self) -> Shape:
        """The stored shape with fused axes taken apart. The engine works in it, as boxes stay boxes there."""
        return tuple(map(self._size, self.digits))

    @cached_property
    def is_unpacked(self) -> bool:
        """Whether the tensor is stored just as its origin is."""
        return self.stored_axes == _whole(self.axes)

    @property
    def padding(self) -> int:
        """In elements."""
        stored, logical = product(self.shape), product(self.origin_shape)
        return UNKNOWN if UNKNOWN in (stored, logical) else stored - logical

    @property
    def letters(self) -> str | None:
        """The names of the logical axes, such as "NCHW", where they are known."""
        if self.origin == ND and self.names and is_nchw(as_nchw(self.layout.logical_axes)):
            return as_nchw(self.names).upper() if len(self.names) == len(self.axes) else None
        if self.origin.names_axes and len(self.origin_shape) == len(self.origin.logical_axes):
            return as_nchw(self.origin.name).upper()
        return self.parameters.reshape_type

    def described(self) -> str:
        """For messages."""
        if self.layout == self.origin:
            return f"{self.layout.name} {show(self.shape)}"
        used = "".join(f", {name}={value}" for name, value in self.parameters.given().items())
        return f"{self.origin.name} {show(self.origin_shape)} in {self.layout.name} ({show(self.shape)}{used})"

    def require_placement(self) -> None:
        """Refuse to move or locate elements where only the shape is known."""
        name, c0 = self.layout.name, self.layout.placed_for_c0
        if self.layout.shape_only:
            raise FmtError(f"{name} has a shape only, as {self.layout.shape_only}; {command('shape')} gives that shape")
        if c0 and self.parameters.c0 != c0:
            raise FmtError(f"where {name} puts elements is known only for C0 = {c0}, not {self.parameters.c0}")

    def place(self, index: Index) -> Index:
        """The index in `fine_shape` of a logical index."""
        if self.is_unpacked:
            return index
        at: Point = dict.fromkeys(self.layout.logical_axes, 0)
        at.update(zip(self.axes, index))
        at.update(self.layout.placement.place(at, self.sizes, self.quantities))
        fine = []
        for axis, divisor, modulus in self.digits:
            coordinate = at[axis] if divisor == 1 else at[axis] // divisor
            fine.append(coordinate if modulus is None else coordinate % modulus)
        return fine

    def offset(self, index: Index) -> int:
        """The place of one element, counted in elements from the start."""
        offset = sum(at * stride for at, stride in zip(self.place(index), c_strides(self.fine_shape)))
        assert isinstance(offset, int)
        return offset


def _batch_axes(count: int) -> tuple[str, ...]:
    return tuple(f"#{axis}" for axis in range(count))


def _whole(axes: tuple[str, ...]) -> tuple[tuple[Digit, ...], ...]:
    return tuple((Digit(axis),) for axis in axes)


def _refuse_long_rank(layout: Layout, shape: Shape) -> None:
    if layout.names_axes and not layout.is_free_word and len(shape) > len(layout.logical_axes):
        raise FmtError(wrong_rank(layout, shape) + "; check the layout")


@lru_cache(maxsize=4096)
def unpacked(layout: Layout, shape: Shape, reshape_type: str | None = None) -> Packing:
    """A tensor stored in its own plain layout. A short rank stays short."""
    _refuse_long_rank(layout, shape)
    present = None
    if reshape_type and layout.names_axes and 0 < len(shape) < len(layout.logical_axes):
        present = checked_reshape_type(layout, shape, reshape_type)
    axes = _batch_axes(len(shape))
    return Packing(layout, layout, shape, Parameters(reshape_type=present), axes, _whole(axes))


@lru_cache(maxsize=4096)
def bind(layout: Layout, origin: Layout, shape: Shape, parameters: Parameters) -> Packing:
    """Pack a tensor whose `shape` is written in the plain layout `origin`, or say why it cannot be."""
    _refuse_long_rank(origin, shape)
    used = parameters.only(*layout.parameters)
    if "groups" in layout.parameters:
        used = used.over(Parameters(groups=1))
    if not shape or (layout.is_plain and ND in (layout, origin)):
        _refuse_long_rank(layout, shape)
        axes = _batch_axes(len(shape))
        return Packing(layout, origin, shape, used, axes, _whole(axes))

    binding = bind_axes(layout, origin, shape, parameters)
    letters, names, notes = binding.axes, binding.names, binding.notes
    batch = _batch_axes(len(shape) - len(letters))
    if layout.names_axes:
        present = names if origin != ND and names != origin.name else None
    else:
        present = unpacked(origin, shape, parameters.reshape_type).parameters.reshape_type
    used = Parameters(reshape_type=present).over(used)
    stored_axes = _whole(batch) + layout.formula.digits(used.given())
    packing = Packing(layout, origin, shape, used, (*batch, *letters), stored_axes, names, notes)
    with about(f"{origin.name} {show(shape)} to {layout.name}"):
        if layout.typed_as and layout.formula.parameters:
            check_values(layout.formula, used.given())
        _check_sizes(layout, packing.sizes)
        check_extent(packing.shape)
    caution = layout.caution(packing.sizes) if layout.caution else None
    return replace(packing, notes=(*notes, caution)) if caution else packing


def packing_of(layout: Layout, origin: Layout, shape: Shape, parameters: Parameters) -> Packing:
    """The packing that a record or a header describes."""
    if layout == origin:
        return unpacked(layout, shape, parameters.reshape_type)
    return bind(layout, origin, shape, parameters)


def _check_sizes(layout: Layout, sizes: Sizes) -> None:
    if "d" not in layout.logical_axes and sizes.get("d", 1) != 1:
        raise FmtError(f"{layout.name} has no D axis, so D must be 1, not {sizes['d']}; choose a layout with D")
    for axis, most in layout.at_most.items():
        if sizes[axis] > most:
            raise FmtError(
                f"{layout.name} requires {size_requirement(axis, most)}, not {sizes[axis]}; check the axis order"
            )


def size_requirement(axis: str, most: int) -> str:
    return f"{axis.upper()} {'=' if most == 1 else '<='} {most}"


def resolved_formula(packing: Packing) -> str | None:
    """The formula with this tensor's numbers, to be pasted. None where the name is Ascend's, or says as much."""
    layout = packing.layout
    if layout.number is not None or layout.is_plain or not packing.origin_shape:
        return None
    own = {}
    if layout.binds_by_position and set(layout.logical_axes) & set(packing.origin.logical_axes):
        own = dict(zip(reversed(layout.logical_axes), reversed(packing.origin.logical_axes)))  # typed, it binds by name
    digits = layout.formula.digits(packing.parameters.given())
    axes = tuple(
        tuple(Term(own.get(axis, axis), divisor, modulus) for axis, divisor, modulus in fused) for fused in digits
    )
    text = str(Formula(axes, layout.formula.has_batch))
    return None if text == layout.name else text
