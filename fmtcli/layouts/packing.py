"""A packing: a layout bound to one logical shape."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from fmtcli.errors import FmtError, about
from fmtcli.index.blocks import Index
from fmtcli.index.sizes import UNKNOWN, Shape, c_strides, ceil_div, check_extent, product, show
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.placements import Point, Sizes
from fmtcli.layouts.table import DEFAULT_RESHAPE_TYPES, ND


@dataclass(frozen=True)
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
    stored_axes: tuple[tuple[str, ...], ...]
    notes: tuple[str, ...] = field(default=(), compare=False)

    @cached_property
    def sizes(self) -> Sizes:
        """Of the logical axes. One that the origin lacks is 1."""
        return dict.fromkeys(self.layout.logical_axes, 1) | dict(zip(self.axes, self.origin_shape))

    @cached_property
    def quantities(self) -> Sizes:
        return {} if self.is_unpacked else self.layout.placement.quantities(self.sizes, self.parameters)

    @cached_property
    def tiles(self) -> Sizes:
        return {} if self.is_unpacked else self.layout.tile_sizes(self.parameters)

    @cached_property
    def extents(self) -> Sizes:
        """Of every coordinate: logical, placed, tile and lane."""
        if self.is_unpacked:
            return self.sizes
        extent = self.sizes | self.layout.placement.extents(self.sizes, self.quantities)
        for name, tile in self.tiles.items():
            extent[name + "1"], extent[name + "0"] = ceil_div(extent[name], tile), tile
        return extent

    @cached_property
    def shape(self) -> Shape:
        return tuple(product(self.extents[name] for name in fused) for fused in self.stored_axes)

    @cached_property
    def fine_shape(self) -> Shape:
        """The stored shape with fused axes taken apart. The engine works in it, as boxes stay boxes there."""
        return tuple(self.extents[name] for fused in self.stored_axes for name in fused)

    @cached_property
    def is_unpacked(self) -> bool:
        """Whether the tensor is stored just as its origin is."""
        return self.stored_axes == tuple((name,) for name in self.axes)

    @property
    def padding(self) -> int:
        """In elements."""
        stored, logical = product(self.shape), product(self.origin_shape)
        return UNKNOWN if UNKNOWN in (stored, logical) else stored - logical

    @property
    def letters(self) -> str | None:
        """The names of the logical axes, such as "NCHW", where they are known."""
        if self.layout.names_axes and set(self.axes) <= set("ncdhw"):
            return "".join(self.axes).upper()
        if self.origin.names_axes and len(self.origin_shape) == len(self.origin.logical_axes):
            return self.origin.name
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
            raise FmtError(f"{name} has a shape only, as {self.layout.shape_only}; `fmtcli shape` gives that shape")
        if c0 and self.parameters.c0 != c0:
            raise FmtError(f"where {name} puts elements is known only for C0 = {c0}, not {self.parameters.c0}")

    def place(self, index: Index) -> Index:
        """The index in `fine_shape` of a logical index."""
        if self.is_unpacked:
            return index
        at: Point = dict.fromkeys(self.layout.logical_axes, 0)
        at.update(zip(self.axes, index))
        at.update(self.layout.placement.place(at, self.sizes, self.quantities))
        for name, tile in self.tiles.items():
            at[name + "1"], at[name + "0"] = at[name] // tile, at[name] % tile
        return [at[name] for fused in self.stored_axes for name in fused]

    def offset(self, index: Index) -> int:
        """The place of one element, counted in elements from the start."""
        offset = sum(at * stride for at, stride in zip(self.place(index), c_strides(self.fine_shape)))
        assert isinstance(offset, int)
        return offset


def _batch_axes(count: int) -> tuple[str, ...]:
    return tuple(f"#{axis}" for axis in range(count))


def _refuse_long_rank(layout: Layout, shape: Shape) -> None:
    if layout.names_axes and len(shape) > len(layout.logical_axes):
        raise FmtError(wrong_rank(layout, shape) + "; check the layout")


def wrong_rank(layout: Layout, shape: Shape) -> str:
    return f"{layout.name} has {len(layout.logical_axes)} axes, but shape {show(shape)} has rank {len(shape)}"


@lru_cache(maxsize=4096)
def unpacked(layout: Layout, shape: Shape, reshape_type: str | None = None) -> Packing:
    """A tensor stored in its own plain layout. A short rank stays short."""
    _refuse_long_rank(layout, shape)
    present = None
    if reshape_type and layout.names_axes and 0 < len(shape) < len(layout.logical_axes):
        present = _checked_reshape_type(layout, shape, reshape_type)
    axes = _batch_axes(len(shape))
    return Packing(layout, layout, shape, Parameters(reshape_type=present), axes, tuple((name,) for name in axes))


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
        return Packing(layout, origin, shape, used, axes, tuple((name,) for name in axes))

    if layout.names_axes:
        letters, notes = _named_axes(layout, origin, shape, parameters)
        axes, stored_axes = tuple(letters.lower()), layout.stored_axes
        present = letters if origin != ND and letters != origin.name else None
    else:
        batch, notes = _batch_axes(len(shape) - len(layout.logical_axes)), _check_rank(layout, shape)
        axes, stored_axes = (
            (*batch, *layout.logical_axes)[: len(shape)],
            (*((name,) for name in batch), *layout.stored_axes),
        )
        present = unpacked(origin, shape, parameters.reshape_type).parameters.reshape_type
    packing = Packing(layout, origin, shape, Parameters(reshape_type=present).over(used), axes, stored_axes, notes)
    with about(f"{origin.name} {show(shape)} to {layout.name}"):
        _check_sizes(layout, packing.sizes)
        check_extent(packing.shape)
    return packing


def packing_of(layout: Layout, origin: Layout, shape: Shape, parameters: Parameters) -> Packing:
    """The packing that a record or a header describes."""
    if layout == origin:
        return unpacked(layout, shape, parameters.reshape_type)
    return bind(layout, origin, shape, parameters)


def _check_rank(layout: Layout, shape: Shape) -> tuple[str, ...]:
    least, most = layout.ranks
    if not least <= len(shape) <= (most or len(shape)):
        wanted = f"{least} or {most}" if most else f"{least} or more"
        raise FmtError(f"{layout.name} needs rank {wanted}, but shape {show(shape)} has rank {len(shape)}")
    if len(shape) < len(layout.logical_axes):
        return (f"a 1-D tensor goes to {layout.name} as a column [n, 1]; give it the shape 1,n for a row",)
    return ()


def _check_sizes(layout: Layout, sizes: Sizes) -> None:
    if layout.names_axes and "d" not in layout.logical_axes and sizes.get("d", 1) != 1:
        raise FmtError(f"{layout.name} has no D axis, so D must be 1, not {sizes['d']}; choose a layout with D")
    for axis, most in layout.at_most.items():
        if sizes[axis] > most:
            raise FmtError(
                f"{layout.name} requires {size_requirement(axis, most)}, not {sizes[axis]}; check the axis order"
            )


def size_requirement(axis: str, most: int) -> str:
    return f"{axis.upper()} {'=' if most == 1 else '<='} {most}"


def _named_axes(layout: Layout, origin: Layout, shape: Shape, given: Parameters) -> tuple[str, tuple[str, ...]]:
    """The letter of each axis of `shape`, and a note if that was assumed."""
    if origin == ND:
        if len(shape) == 4:
            return "NCHW", ("4-D ND is read as NCHW",)
        if len(shape) == 2 and layout.matrix_axes:
            if (given.groups or 1) > 1:
                raise FmtError(f"2-D ND goes to {layout.name} without groups; name all four axes, or drop --groups")
            letters = layout.matrix_axes.upper()
            return letters, (f"2-D ND is read as [{', '.join(letters)}], the transpose of a PyTorch Linear weight",)
        raise FmtError(
            f"{layout.name} needs named axes, which ND of rank {len(shape)} lacks; name them with a layout such as "
            + ("NCDHW" if "d" in layout.logical_axes else "NCHW")
        )
    if len(shape) == len(origin.logical_axes):
        return origin.name, ()
    if given.reshape_type is not None:
        return _checked_reshape_type(origin, shape, given.reshape_type), ()
    defaults = ("C", *DEFAULT_RESHAPE_TYPES.get(origin.name, ()))
    if len(shape) > len(defaults):
        raise FmtError(wrong_rank(origin, shape) + "; say which axes are present with --reshape-type")
    letters = defaults[len(shape) - 1]
    return letters, (f"rank {len(shape)} of {origin.name} is read with the default reshape type {letters}",)


def _checked_reshape_type(origin: Layout, shape: Shape, reshape_type: str) -> str:
    if reshape_type != "".join(letter for letter in origin.name if letter in reshape_type):
        raise FmtError(f"reshape type '{reshape_type}' must be letters of {origin.name}, in that order")
    if len(reshape_type) != len(shape):
        raise FmtError(
            f"reshape type '{reshape_type}' names {len(reshape_type)} axes, "
            f"but shape {show(shape)} has rank {len(shape)}"
        )
    return reshape_type
