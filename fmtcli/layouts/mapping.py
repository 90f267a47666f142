"""A mapping: which element of a source array goes to which place in a target array."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from fmtcli.layouts.blocks import Block, Index, clip, trace
from fmtcli.layouts.sizes import Shape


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


@dataclass(frozen=True, eq=False)
class Mapping:
    """Each block's coordinates are the source's followed by the target's. What no block reaches is padding."""

    source_shape: Shape
    target_shape: Shape
    blocks: Sequence[Block]

    @classmethod
    def of(
        cls, shape: Shape, source_shape: Shape, target_shape: Shape, formula: Callable[[Index], tuple[Index, Index]]
    ) -> Mapping:
        """The mapping whose `formula` gives each logical index within `shape` its source and target index."""

        def both(index: Index) -> Index:
            source, target = formula(index)
            return (*source, *target)

        return cls(source_shape, target_shape, trace(shape, both))

    def within(self, box: Box) -> Mapping:
        """The part that lands in a box of the target."""
        blocks = self.blocks
        for axis, (start, extent, size) in enumerate(zip(box.start, box.shape, self.target_shape)):
            if extent < size:
                blocks = clip(blocks, len(self.source_shape) + axis, start, start + extent)
        return Mapping(self.source_shape, self.target_shape, blocks)

    def source_box(self) -> Box:
        """The smallest box of the source that holds every element moved. There must be one."""
        rank = len(self.source_shape)
        start = tuple(map(min, zip(*(block.origin[:rank] for block in self.blocks))))
        last = map(max, zip(*(block.last()[:rank] for block in self.blocks)))
        return Box(start, tuple(high - low + 1 for low, high in zip(start, last)))

    def source_of(self, target_index: Shape) -> Shape | None:
        """The source index of one place in the target, or None for padding."""
        found = self.within(Box(target_index, (1,) * len(target_index))).blocks
        return found[0].origin[: len(self.source_shape)] if found else None


@lru_cache(maxsize=1024)
def identity(shape: Shape) -> Mapping:
    return Mapping.of(shape, shape, shape, lambda index: (index, index))
