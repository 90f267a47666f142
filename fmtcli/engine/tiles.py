"""Orders the loops of a strided copy for the cache. Integers only.

A copy that follows either side's order uses one element of each cache line on the other side. So a tile grows from one
element until it covers long runs on both. The constants were measured with `benchmarks/run.py`.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fmtcli.index.sizes import Shape, round_up

WIDEST_ELEMENT = 64 * 1024  # a longer run is cut, so that threads can share it
PLANE_BYTES = 2048  # enough to repay a turn of the outer loops, and little enough to be fetched ahead
PLANE_SOURCE_RUN = 256  # bytes
PLANE_TARGET_RUN = 64
TILE_RUN = 512  # around the plane; from this length, memory streams at full speed
NUMPY_TILE_BYTES = 128 * 1024  # repays a call from Python, and fits the L2 cache


class Axis(NamedTuple):
    size: int
    source: int  # strides, in bytes; the source's may be zero or negative
    target: int


class Loop(NamedTuple):
    """Visits the indices 0, step, 2 * step and so on. It ends on `last`, so its last two turns may overlap."""

    last: int
    step: int
    source: int
    target: int

    @property
    def turns(self) -> int:
        return -(-self.last // self.step) + 1


ONCE = Loop(0, 1, 0, 0)


def fused(axes: Iterable[Axis]) -> list[Axis]:
    """The fewest axes that make the same copy, in the target's order.

    >>> fused([Axis(4, 64, 32), Axis(2, 256, 128), Axis(1, 8, 8), Axis(16, 2, 2)])
    [Axis(size=8, source=64, target=32), Axis(size=16, source=2, target=2)]
    """
    result: list[Axis] = []
    for axis in sorted((axis for axis in axes if axis.size > 1), key=lambda axis: -axis.target):
        if result and result[-1][1:] == (axis.size * axis.source, axis.size * axis.target):
            axis = axis._replace(size=result.pop().size * axis.size)
        result.append(axis)
    return result


class _Tile:
    """A box that grows from one element. Axes are named by position, and each order lists the innermost first."""

    def __init__(self, axes: Sequence[Axis], itemsize: int) -> None:
        self.axes, self.itemsize = axes, itemsize
        self.shape = [1] * len(axes)
        self.target_order = list(reversed(range(len(axes))))
        self.source_order = sorted(self.target_order, key=lambda position: abs(axes[position].source) or math.inf)

    def grow(self, position: int, wanted: int) -> Loop:
        """Grow to about this size on one axis. The loop repeats the tile as it was, to cover the tile as it is."""
        axis, before = self.axes[position], self.shape[position]
        wanted = 1 << max(wanted, 1).bit_length() - 1  # a power of two is whole vectors and whole cache lines
        if wanted > before:
            self.shape[position] = axis.size if _wastes(axis.size, wanted) else min(round_up(wanted, before), axis.size)
        return Loop(self.shape[position] - before, before, axis.source, axis.target)

    def lengthen(self, order: list[int], run_bytes: int) -> list[Loop]:
        """Grow until one side's runs are about this long."""
        loops, run = [], self.itemsize
        for position in order:
            loops.append(self.grow(position, run_bytes // run))
            if self.shape[position] < self.axes[position].size:
                break
            run *= self.shape[position]
        return loops

    def complete(self) -> list[Loop]:
        return [self.grow(position, 2 * self.axes[position].size) for position in self.target_order]


def _wastes(size: int, part: int) -> bool:
    """Whether parts that cover an axis would overlap by more than an eighth of it."""
    return 8 * (-size % part) > size


def nest(axes: Sequence[Axis], itemsize: int) -> tuple[list[Loop], int]:
    """For the C extension: loops, outermost first, of which the last two make a plane; and the bytes in an element.

    >>> loops, itemsize = nest([Axis(9, 2, 32), Axis(16, 18, 2)], 2)
    >>> [loop.turns for loop in loops], itemsize
    ([9, 16], 2)
    """
    tile = _Tile(axes, itemsize)
    free, element = list(tile.target_order), itemsize
    if axes and axes[-1][1:] == (itemsize, itemsize):  # a run on both sides moves as one element
        count = axes[-1].size
        pieces = -(-count * itemsize // WIDEST_ELEMENT)
        tile.shape[free.pop(0)] = -(-count // pieces)
        element *= tile.shape[-1]

    rows = columns = ONCE
    if free:
        across = next((position for position in tile.source_order if position in free[1:]), None)
        width = 1 if across is None else min(axes[across].size, max(PLANE_SOURCE_RUN // element, 1))
        rows = tile.grow(free[0], max(PLANE_TARGET_RUN // element, PLANE_BYTES // element // width))
        if across is not None:
            columns = tile.grow(across, max(PLANE_SOURCE_RUN // element, PLANE_BYTES // element // rows.turns))
    around = tile.lengthen(tile.target_order, TILE_RUN) + tile.lengthen(tile.source_order, TILE_RUN) + tile.complete()
    return [*(loop for loop in reversed(around) if loop.last), columns, rows], element


def numpy_tile(axes: Sequence[Axis], itemsize: int) -> Shape:
    """For NumPy, which runs its own loops inside a tile."""
    tile, run = _Tile(axes, itemsize), itemsize
    while run < NUMPY_TILE_BYTES:
        run *= 2
        for order in (tile.target_order, tile.source_order):
            if math.prod(tile.shape) * itemsize < NUMPY_TILE_BYTES:
                tile.lengthen(order, run)
    return tuple(tile.shape)
