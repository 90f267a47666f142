"""Where one element is stored, and which element is stored at one place."""

from dataclasses import dataclass, field
from typing import cast

from fmtcli.errors import FmtError
from fmtcli.index.blocks import LeftOut
from fmtcli.index.sizes import Shape, product, show, unravel
from fmtcli.index.steps import move
from fmtcli.tensors.conversion import Conversion
from fmtcli.tensors.holders import stored_bytes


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
    source, packing, mapping = conversion.source.packing, conversion.target, conversion.mapping
    if index is not None and offset is None:
        if len(index) != len(source.shape) or not all(0 <= at < size for at, size in zip(index, source.shape)):
            raise FmtError(f"index {show(index)} is outside the shape {show(source.shape)}; indices count from 0")
        try:
            offset = packing.offset(move(conversion.steps, index, source.shape))
        except LeftOut:
            raise FmtError(f"the steps leave out the element at {show(index)}, so it is not stored") from None
    elif offset is not None and index is None:
        if not 0 <= offset < product(packing.shape):
            raise FmtError(f"offset {offset} is outside the packed tensor's {product(packing.shape)} elements")
        index = mapping.source_of(unravel(offset, packing.fine_shape))
        if index is not None and conversion.gathered:
            index = cast(Shape, conversion.gathered.source_of(index, source.shape))
    else:
        raise FmtError("give either --index or --offset")
    place, dtype, holder = unravel(offset, packing.shape), conversion.out_dtype, conversion.holder
    if holder is None:
        return Location(index, place, offset, offset * dtype.bits // 8)
    row, column = divmod(offset, product(packing.shape[-1:]))
    byte, bit = divmod(column * dtype.bits, 8)
    return Location(index, place, offset, row * stored_bytes(packing.shape[-1:], dtype, holder) + byte, bit)
