"""Whether two packings put every element at the same offset, whatever their names and stored shapes."""

from fmtcli.index.sizes import c_strides, dot, product
from fmtcli.layouts.connecting import connect
from fmtcli.layouts.packing import Packing


def same_offsets(first: Packing, second: Packing) -> bool:
    """For two packings of one origin shape. It is exact, and takes as long as planning a copy between them."""
    if product(first.shape) != product(second.shape):
        return False
    rank = len(first.fine_shape)
    strides = c_strides(first.fine_shape), c_strides(second.fine_shape)
    return all(
        dot(vector[:rank], strides[0]) == dot(vector[rank:], strides[1])
        for origin, loops in connect(first, (), second).blocks
        for vector in (origin, *(loop.step for loop in loops))
    )
