"""Joins two packings into one mapping, so that no pair of layouts has code of its own."""

from functools import lru_cache

from fmtcli.index.mapping import IndexMap
from fmtcli.index.sizes import c_strides, dot, product
from fmtcli.index.steps import Steps, Take, hoisted_list, shape_after, source_of
from fmtcli.layouts.packing import Packing, unpacked
from fmtcli.layouts.table import ND


@lru_cache(maxsize=4096)
def connect(source: Packing, steps: Steps, target: Packing) -> IndexMap:
    """From one stored form straight to another: unpack, rearrange and pack as a single copy."""
    source.require_placement()
    target.require_placement()
    shape = source.origin_shape
    return IndexMap.of(
        shape_after(steps, shape),  # traced from the result, since the steps may keep only a little of the source
        source.fine_shape,
        target.fine_shape,
        lambda index: (source.place(source_of(steps, index, shape)), target.place(index)),
    )


def after_gathering(source: Packing, steps: Steps, target: Packing) -> tuple[Take | None, IndexMap]:
    """The positions to gather from the stored tensor first, if that is quicker, and the mapping from there."""
    take, rest = hoisted_list(steps)
    if take is None or not source.is_unpacked:
        return None, connect(source, steps, target)
    return take, connect(unpacked(ND, take.shape_after(source.shape)), rest, target)


def unpacking(source: Packing, steps: Steps = ()) -> IndexMap:
    """From a stored form to its logical tensor, after `steps`."""
    return connect(source, steps, unpacked(ND, shape_after(steps, source.origin_shape)))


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
