"""Orders the loops of a strided copy for the cache. Integers only.

A copy that follows either side's order uses one element of each cache line on the other side. So a tile grows from one
element until it covers long runs on both. The constants were measured with `benchmarks/run.py`.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fmtcli.index.sizes import Shape, round_up

VECTOR_BYTES = 16  # as in c/copy.c
WIDEST_ELEMENT = 64 * 1024  # a longer run is cut, so that threads can share it
PLANE_BYTES = 2048  # enough to repay a turn of the outer loops, and little enough to be fetched ahead
PLANE_SOURCE_RUN = 256  # bytes
PLANE_TARGET_RUN = 64
TILE_TARGET_RUN = 512  # around the plane; from these lengths, memory streams at full speed
TILE_SOURCE_RUN = 4096
SMALL_TILE_BYTES = 4096  # stays in the L1 cache, in whatever order it is visited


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

    def grow_to(self, position: int, size: int) -> Loop:
        """The loop repeats the tile as it was, to cover the tile as it now is."""
        axis, before = self.axes[position], self.shape[position]
        self.shape[position] = size
        return Loop(size - before, before, axis.source, axis.target)

    def grow(self, position: int, wanted: int) -> Loop:
        """Grow to about this size on one axis."""
        whole, size = self.axes[position].size, self.shape[position]
        wanted = 1 << max(wanted, 1).bit_length() - 1  # a power of two is whole vectors and whole cache lines
        if wanted > size:
            size = round_up(wanted, size)
            size = whole if size > whole or _wastes(whole, size) else size
        return self.grow_to(position, size)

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
        return [self.grow_to(position, self.axes[position].size) for position in self.target_order]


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

    across = next((position for position in tile.source_order if position in free[1:]), None)
    if across is not None and (element >= VECTOR_BYTES or _fills_vectors(axes[free[0]], axes[across], element)):
        loops = _natural_plane(tile, free[0], across, element)
    else:
        loops = _longest_plane(tile, element)
    around = loops[2:] + tile.lengthen(tile.target_order, TILE_TARGET_RUN)
    around += tile.lengthen(tile.source_order, TILE_SOURCE_RUN) + tile.complete()
    return [*(loop for loop in reversed(around) if loop.last), loops[1], loops[0]], element


def _fills_vectors(rows: Axis, columns: Axis, element: int) -> bool:
    """Whether C can transpose these two axes in squares of vectors."""
    transposes = rows.target == columns.source == element and VECTOR_BYTES % element == 0
    return transposes and max(rows.size, columns.size) * element >= VECTOR_BYTES


def _natural_plane(tile: _Tile, down: int, across: int, element: int) -> list[Loop]:
    """Loops over the innermost axis of the target, and over that of the source."""
    area, width = PLANE_BYTES // element, max(PLANE_SOURCE_RUN // element, 1)
    rows = tile.grow(down, max(PLANE_TARGET_RUN // element, area // min(width, tile.axes[across].size)))
    return [rows, tile.grow(across, max(width, area // rows.turns))]


def _longest_plane(tile: _Tile, element: int) -> list[Loop]:
    """The loops of a small tile, with the longest two innermost. Elements that move singly need few long loops."""
    shape = even_tile(tile.axes, tile.itemsize, max(SMALL_TILE_BYTES, 2 * element))
    loops = [tile.grow_to(position, shape[position]) for position in tile.target_order if tile.shape[position] == 1]
    return sorted([*loops, ONCE, ONCE], key=lambda loop: -loop.turns)


def even_tile(axes: Sequence[Axis], itemsize: int, volume: int) -> Shape:
    """A tile of about `volume` bytes, whose runs are as long on one side as on the other."""
    tile, run = _Tile(axes, itemsize), itemsize
    while run < volume:
        run *= 2
        for order in (tile.target_order, tile.source_order):
            if math.prod(tile.shape) * itemsize < volume:
                tile.lengthen(order, run)
    return tuple(tile.shape)
