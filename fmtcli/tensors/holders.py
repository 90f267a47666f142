"""Holders: the integers whose words hold 4-bit and 2-bit elements, along the last stored axis and lowest bits first."""

import math

from fmtcli.dtypes import DTYPES, UINT8, DType, parse_dtype
from fmtcli.errors import FmtError
from fmtcli.index.sizes import UNKNOWN, Shape, ceil_div, product

HOLDERS = (UINT8, DTYPES["int8"], DTYPES["int32"])  # those that can be asked for; any integers can be read


def parse_holder(value: object) -> DType:
    holder = parse_dtype(value)
    if holder not in HOLDERS:
        raise FmtError(f"--holder must be uint8, int8 or int32, not {holder.name}")
    return holder


def can_hold(stored: DType, elements: DType) -> bool:
    return elements.is_narrow and stored.kind in ("int", "uint") and not stored.is_sub_byte


def held_shape(shape: Shape, dtype: DType, holder: DType) -> Shape:
    """The shape of the words that hold a stored shape. Each row begins a word.

    >>> held_shape((17, 33), DTYPES["int4"], UINT8)
    (17, 17)
    """
    return (*shape[:-1], ceil_div(shape[-1], holder.bits // dtype.bits)) if shape else ()


def full_shape(held: Shape, dtype: DType, holder: DType) -> Shape:
    """The shape of all the elements that some words have room for."""
    return (*held[:-1], math.prod(held[-1:]) * (holder.bits // dtype.bits))


def stored_bytes(shape: Shape, dtype: DType, holder: DType | None) -> int:
    """Without a holder, elements narrower than a byte follow one another across the ends of rows."""
    count = product(held_shape(shape, dtype, holder) if holder else shape)
    return UNKNOWN if count == UNKNOWN else (holder or dtype).nbytes(count)


def holder_by_size(size: int, shape: Shape, dtype: DType, likeliest: DType | None = None) -> DType | None:
    """For bytes with no header, the holder that gives their size; None stands for one run. If none does, the usual."""
    if not dtype.is_narrow:
        return None
    usual = likeliest or UINT8
    for holder in (usual, None, *HOLDERS):
        if stored_bytes(shape, dtype, holder) == size:
            return holder
    return usual
