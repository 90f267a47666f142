"""Alignment and axis maps, as CANN's shape engine reports them."""

from fmtcli.index.sizes import Shape
from fmtcli.layouts.formula import Digit
from fmtcli.layouts.packing import Packing

ABSENT = -1


def alignment(packing: Packing) -> Shape | None:
    """The tile that splits each logical axis; None where padding is not a matter of rounding each axis up."""
    layout = packing.layout
    is_column = not layout.names_axes and 0 < len(packing.axes) < len(layout.logical_axes)
    if is_column or not layout.placement.pads_evenly(packing.parameters):
        return None
    return tuple(packing.tiles.get(name, 1) for name in packing.axes)


def _held(packing: Packing, fused: tuple[Digit, ...]) -> Shape:
    """The logical axes that one stored axis holds."""
    names: list[str] = []
    for digit in fused:
        names += packing.layout.placement.made_of.get(digit.axis, [digit.axis])
    return tuple(packing.axes.index(name) if name in packing.axes else ABSENT for name in dict.fromkeys(names))


def axis_maps(packing: Packing) -> tuple[tuple[Shape, ...], tuple[Shape, ...]]:
    """For each logical axis the stored axes that hold it, and for each stored axis the logical ones that it holds."""
    rank = len(packing.axes)
    if packing.layout.ge_axis_maps and rank >= 2:
        swapped = tuple((axis,) for axis in (*range(rank - 2), rank - 1, rank - 2))
        return swapped, (*swapped, (ABSENT,), (ABSENT,))
    dst_to_src = tuple(_held(packing, fused) for fused in packing.stored_axes)
    holders = (tuple(stored for stored, held in enumerate(dst_to_src) if axis in held) for axis in range(rank))
    return tuple(stored or (ABSENT,) for stored in holders), dst_to_src
