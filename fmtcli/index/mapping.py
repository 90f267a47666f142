"""A mapping: which element of a source array goes to which place in a target array."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from fmtcli.immutable import immutable
from fmtcli.index.blocks import Block, Index, clip, trace
from fmtcli.index.sizes import Shape


class Box(NamedTuple):
    """A rectangular part of an array."""

    start: Shape
    shape: Shape

    @classmethod
    def whole(cls, shape: Shape) -> Box:
        return cls((0,) * len(shape), shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(start, start + size) for start, size in zip(self.start, self.shape))


@immutable(eq=False)
class IndexMap:
    """Each block's coordinates are the source's followed by the target's. What no block reaches is padding."""

    source_shape: Shape
    target_shape: Shape
    blocks: Sequence[Block]

    @classmethod
    def of(
        cls, shape: Shape, source_shape: Shape, target_shape: Shape, formula: Callable[[Index], tuple[Index, Index]]
    ) -> IndexMap:
        """The mapping whose `formula` gives each logical index within `shape` its source and target index."""

        def both(index: Index) -> Index:
            source, target = formula(index)
            return (*source, *target)

        return cls(source_shape, target_shape, trace(shape, both))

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

    def within(self, box: Box) -> IndexMap:
        """The part that lands in a box of the target."""
        blocks = self.blocks
        for axis, (start, extent, size) in enumerate(zip(box.start, box.shape, self.target_shape)):
            if extent < size:
                blocks = clip(blocks, len(self.source_shape) + axis, start, start + extent)
        return self if blocks is self.blocks else IndexMap(self.source_shape, self.target_shape, blocks)

    @cached_property
    def source_box(self) -> Box:
        """The smallest box of the source that holds every element moved. There must be one."""
        rank = len(self.source_shape)
        lows, highs = zip(*(block.corners() for block in self.blocks))
        start, last = tuple(map(min, zip(*lows)))[:rank], map(max, zip(*highs))
        return Box(start, tuple(high - low + 1 for low, high in zip(start, last)))

    def source_of(self, target_index: Shape) -> Shape | None:
        """The source index of one place in the target, or None for padding."""
        found = self.within(Box(target_index, (1,) * len(target_index))).blocks
        return found[0].origin[: len(self.source_shape)] if found else None


@lru_cache(maxsize=1024)
def identity(shape: Shape) -> IndexMap:
    return IndexMap.of(shape, shape, shape, lambda index: (index, index))
