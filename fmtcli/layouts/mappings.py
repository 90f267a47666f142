"""Joins two packings into one mapping, so that no pair of layouts has code of its own."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, pairwise
from operator import mul

from fmtcli.immutable import immutable
from fmtcli.index.blocks import TooIrregular
from fmtcli.index.mapping import IndexMap
from fmtcli.index.sizes import Shape, c_strides, dot, product
from fmtcli.index.steps import Embed, Reshape, Steps, Take, Transpose, shape_after, source_of
from fmtcli.layouts.packing import Packing, unpacked
from fmtcli.layouts.table import ND
from fmtcli.limits import MAX_BLOCKS

FEW_BLOCKS = 64  # Python spends more on a larger number than a second copy takes
_MOST_GATHERED = 2**21  # positions. A longer list is of slices, which are better traced than counted out


@lru_cache(maxsize=4096)
def connect(source: Packing, steps: Steps, target: Packing, most_blocks: int = MAX_BLOCKS) -> IndexMap:
    """From one stored form straight to another: unpack, rearrange and pack as a single copy."""
    source.require_placement()
    target.require_placement()
    shape = source.origin_shape
    return IndexMap.of(
        shape_after(steps, shape),  # traced from the result, since the steps may keep only a little of the source
        source.fine_shape,
        target.fine_shape,
        lambda index: (source.place(source_of(steps, index, shape)), target.place(index)),
        most_blocks,
    )


@immutable(eq=False)
class Leg:
    """A copy on the way from a source to a target. Most conversions are a single one.

    A long list, or a reshape that cuts across the axes before it, would take a block for every row. So the leg starts
    there, from a plain intermediate, which is never in memory whole unless the source is.
    """

    mapping: IndexMap
    start: Packing | None = None  # the intermediate, if the leg does not start at the source
    before: Steps = ()  # from the source to there
    take: Take | None = None  # is gathered from the intermediate before the mapping applies


@lru_cache(maxsize=4096)
def last_leg(source: Packing, steps: Steps, target: Packing) -> Leg:
    """The longest that takes few blocks."""
    if not steps or 0 in source.origin_shape:
        return Leg(connect(source, steps, target))
    with suppress(TooIrregular):
        return Leg(connect(source, steps, target, FEW_BLOCKS))
    starts = [start for start in _starts(steps, source.origin_shape) if start[0] != steps or not target.is_unpacked]
    for number, (before, take, after) in enumerate(starts, 1):
        start = unpacked(ND, shape_after(before, source.origin_shape))
        taken = unpacked(ND, take.shape_after(start.shape)) if take else start
        try:
            most_blocks = FEW_BLOCKS if number < len(starts) else MAX_BLOCKS
            return Leg(connect(taken, after, target, most_blocks), start, before, take)
        except TooIrregular:
            if number == len(starts):
                raise
    return Leg(connect(source, steps, target))


def _starts(steps: Steps, shape: Shape) -> Iterator[tuple[Steps, Take | None, Steps]]:
    """Where a leg may start, earliest first: the steps before, a list to gather, and the steps after."""
    for number, step in enumerate(steps):
        before, after = steps[:number], steps[number:]
        if isinstance(step, Reshape) and (common := _common_shape(shape, step.shape)) != shape:
            before += (Reshape(common),)
        yield before, None, after
        shape = step.shape_after(shape)
        if isinstance(step, Take) and shape[step.axis] <= _MOST_GATHERED:
            turn = before[-1] if before else None
            if isinstance(turn, Transpose) and step.axis == len(shape) - 1:  # whole rows are gathered faster
                yield before[:-1], Take(turn.perm[-1], step.runs), (turn, *after[1:])
            yield before, step, after[1:]
        if isinstance(step, Embed):
            return  # a later intermediate would have zeros in the places of the other parts
    yield steps, None, ()


def _common_shape(first: Shape, second: Shape) -> Shape:
    """The finest shape that both give by merging axes. Between it and either of them, a box is a few blocks.

    >>> _common_shape((5, 6, 4), (5, 3, 8))
    (5, 24)
    """
    ends = sorted({1, *accumulate(first, mul)} & {1, *accumulate(second, mul)})
    return tuple(end // start for start, end in pairwise(ends))


def legs(source: Packing, steps: Steps, target: Packing) -> tuple[Leg, ...]:
    """All of them, from the source on."""
    leg = last_leg(source, steps, target)
    return (*legs(source, leg.before, leg.start), leg) if leg.start else (leg,)


def source_axis(route: tuple[Leg, ...], target_axis: int) -> int | None:
    """The axis of the source's fine shape that reaches this one of the target's unchanged, if there is one."""
    *earlier, leg = route
    axes = range(len(leg.mapping.source_shape))
    axis = next((axis for axis in axes if leg.mapping.same_axis(axis, target_axis)), None)
    if axis is None or (leg.take and leg.take.axis == axis):
        return None
    return source_axis(tuple(earlier), axis) if earlier else axis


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
