"""A mapping: which element of a source array goes to which place in a target array."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

from fmtcli.immutable import immutable
from fmtcli.index.blocks import Block, Index, Loop, clip, split, trace
from fmtcli.index.sizes import Shape, c_strides, dot
from fmtcli.limits import MAX_BLOCKS


class Box(NamedTuple):
    """A rectangular part of an array."""

    start: Shape
    shape: Shape

    @classmethod
    def whole(cls, shape: Shape) -> Box:
        return cls((0,) * len(shape), shape)

    @classmethod
    def around(cls, boxes: Sequence[Box]) -> Box:
        start = tuple(map(min, zip(*(box.start for box in boxes))))
        stop = map(max, zip(*(map(int.__add__, box.start, box.shape) for box in boxes)))
        return cls(start, tuple(map(int.__sub__, stop, start)))

    def inside(self, outer: Box) -> Box:
        """Counted from the start of another."""
        return Box(tuple(map(int.__sub__, self.start, outer.start)), self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(start, start + size) for start, size in zip(self.start, self.shape))

    def along(self, axis: int, start: int, size: int) -> Box:
        """With another extent on one axis."""
        before, after = slice(axis), slice(axis + 1, None)
        return Box((*self.start[before], start, *self.start[after]), (*self.shape[before], size, *self.shape[after]))


@immutable(eq=False)
class IndexMap:
    """Each block's coordinates are the source's followed by the target's. What no block reaches is padding."""

    source_shape: Shape
    target_shape: Shape
    blocks: Sequence[Block]

    @classmethod
    def of(
        cls,
        shape: Shape,
        source_shape: Shape,
        target_shape: Shape,
        formula: Callable[[Index], tuple[Index, Index]],
        most: int = MAX_BLOCKS,
    ) -> IndexMap:
        """The mapping whose `formula` gives each logical index within `shape` its source and target index."""

        def both(index: Index) -> Index:
            source, target = formula(index)
            return (*source, *target)

        return cls(source_shape, target_shape, trace(shape, both, most))

    @cached_property
    def moved(self) -> int:
        """How many elements."""
        return sum(math.prod(loop.count for loop in block.loops) for block in self.blocks)

    @cached_property
    def fills_target(self) -> bool:
        return self.moved == math.prod(self.target_shape)

    @cached_property
    def keeps_indices(self) -> bool:
        """Whether every element has the same index on both sides."""
        return self.source_shape == self.target_shape and all(
            self.same_axis(axis, axis) for axis in range(len(self.source_shape))
        )

    def same_axis(self, source_axis: int, target_axis: int) -> bool:
        """Whether an axis of the target is an axis of the source, unchanged."""
        other = len(self.source_shape) + target_axis
        return self.source_shape[source_axis] == self.target_shape[target_axis] and all(
            vector[source_axis] == vector[other]
            for origin, loops in self.blocks
            for vector in (origin, *(loop.step for loop in loops))
        )

    def stacked(self, count: int) -> IndexMap:
        """For that many arrays, one after another along a new first axis."""
        rank = len(self.source_shape)

        def led_by(first: int, vector: Shape) -> Shape:
            return first, *vector[:rank], first, *vector[rank:]

        outer = Loop(count, led_by(1, (0,) * (rank + len(self.target_shape))))
        blocks = [
            Block(led_by(0, origin), (outer, *(Loop(size, led_by(0, step)) for size, step in loops)))
            for origin, loops in self.blocks
        ]
        return IndexMap((count, *self.source_shape), (count, *self.target_shape), blocks)

    def within(self, box: Box) -> IndexMap:
        """The part that lands in a box of the target."""
        return self._clipped(box, self.target_shape, len(self.source_shape))

    def out_of(self, box: Box) -> IndexMap:
        """The part that comes from a box of the source."""
        return self._clipped(box, self.source_shape, 0)

    def _clipped(self, box: Box, shape: Shape, first_axis: int) -> IndexMap:
        blocks = self.blocks
        for axis, (start, extent, size) in enumerate(zip(box.start, box.shape, shape), first_axis):
            if extent < size:
                blocks = clip(blocks, axis, start, start + extent)
        return self if blocks is self.blocks else IndexMap(self.source_shape, self.target_shape, blocks)

    @cached_property
    def _bounds(self) -> Box:
        lows, highs = zip(*(block.corners() for block in self.blocks))
        start, last = tuple(map(min, zip(*lows))), map(max, zip(*highs))
        return Box(start, tuple(high - low + 1 for low, high in zip(start, last)))

    @cached_property
    def source_box(self) -> Box:
        """The smallest box of the source that holds every element moved. There must be one."""
        rank = len(self.source_shape)
        return Box(self._bounds.start[:rank], self._bounds.shape[:rank])

    @cached_property
    def target_box(self) -> Box:
        """The same for the target."""
        rank = len(self.source_shape)
        return Box(self._bounds.start[rank:], self._bounds.shape[rank:])

    def run_start(self, source: Box, target: Box) -> int | None:
        """Where `source` starts among the elements of `target`, if all of it goes there as one run, in C order."""
        if self.moved != source.size:
            return None
        strides = (*(-stride for stride in c_strides(source.shape)), *c_strides(target.shape))
        if any(dot(loop.step, strides) for block in self.blocks for loop in block.loops):
            return None
        shifts = {dot(block.origin, strides) for block in self.blocks}
        return shifts.pop() - dot(source.start + target.start, strides) if len(shifts) == 1 else None

    def seams(self, axis: int) -> Iterator[int]:
        """Sizes by which a coordinate is really two: the other side has them in another order, or leaves gaps."""
        rank, shape = len(self.source_shape), self.source_shape + self.target_shape
        other = slice(rank, None) if axis < rank else slice(rank)
        strides = c_strides(shape[other])
        largest = max(self.blocks, key=lambda block: math.prod(loop.count for loop in block.loops))
        loops = (
            (abs(step[axis]), count, abs(dot(step[other], strides))) for count, step in largest.loops if step[axis]
        )
        for (move, count, apart), (next_move, _, next_apart) in pairwise([(1, 1, 0), *sorted(loops)]):
            if next_move > 1 and shape[axis] % next_move == 0 and (next_move > move * count or next_apart < apart):
                yield next_move

    def split(self, axis: int, inner: int) -> IndexMap | None:
        """With one coordinate as two, of which the second has this size, if that takes no more blocks."""
        if (blocks := split(self.blocks, axis, inner)) is None:
            return None
        shape, rank = self.source_shape + self.target_shape, len(self.source_shape)
        shape, rank = (*shape[:axis], shape[axis] // inner, inner, *shape[axis + 1 :]), rank + (axis < rank)
        return IndexMap(shape[:rank], shape[rank:], blocks)

    def source_of(self, target_index: Shape) -> Shape | None:
        """The source index of one place in the target, or None for padding."""
        found = self.within(Box(target_index, (1,) * len(target_index))).blocks
        return found[0].origin[: len(self.source_shape)] if found else None


@lru_cache(maxsize=1024)
def identity(shape: Shape) -> IndexMap:
    return IndexMap.of(shape, shape, shape, lambda index: (index, index))


def unmerged_source(mapping: IndexMap) -> IndexMap:
    """With the axes of the source split at their seams, so that a box of the target comes from a box."""
    for axis in reversed(range(len(mapping.source_shape)) if mapping.blocks else ()):
        for inner in sorted(mapping.seams(axis), reverse=True):
            if finer := mapping.split(axis, inner) if mapping.source_shape[axis] % inner == 0 else None:
                mapping, axis = finer, axis + 1
    return mapping


def unmerged_target(mappings: Sequence[IndexMap]) -> Sequence[IndexMap]:
    """The same for the common target of some mappings.

    >>> flat = IndexMap.of((3, 5), (3, 5), (15,), lambda index: (index, [index[1] * 3 + index[0]]))
    >>> unmerged_target([flat])[0].target_shape
    (5, 3)
    """
    largest = max(mappings, key=lambda mapping: mapping.moved)
    for axis in reversed(range(len(largest.target_shape)) if largest.blocks else ()):
        for inner in sorted(largest.seams(len(largest.source_shape) + axis), reverse=True):
            if mappings[0].target_shape[axis] % inner == 0:
                finer = [each for old in mappings if (each := old.split(len(old.source_shape) + axis, inner))]
                if len(finer) == len(mappings):
                    mappings, axis = finer, axis + 1
    return mappings
