"""Counts mismatches in a coarse grid over two axes, so that a bad last tile or one bad group shows at a glance."""

import math

import numpy as np

from fmtcli.engine.arrays import Array
from fmtcli.index.mapping import Box
from fmtcli.index.sizes import Shape
from fmtcli.layouts.packing import Packing

_MOST_CELLS = (16, 64)  # down and across


def _telling_axes(shape: Shape, letters: str | None, packings: tuple[Packing, ...]) -> list[int]:
    """Up to two axes along which a packing's faults show: the tiled ones, else the longest."""
    tiled: set[int] = set()
    for packing in packings:
        for axis in (packing.axes.index(name) for name in packing.tiles if name in packing.axes):
            tiled.add(letters.find(packing.letters[axis]) if letters and packing.letters else axis)
    long_axes = (axis for axis, size in enumerate(shape) if size > 1)
    return sorted(sorted(long_axes, key=lambda axis: (axis in tiled, shape[axis]))[-2:])


class MismatchMap:
    def __init__(self, shape: Shape, letters: str | None, *packings: Packing) -> None:
        """For a logical tensor of at least two elements, which is stored in these packings."""
        self.shape, self.letters = shape, letters
        self.axes = (None, *_telling_axes(shape, letters, packings))[-2:]  # down, if there is a second, and across
        self.sizes = tuple(1 if axis is None else shape[axis] for axis in self.axes)
        # Powers of two, so that cells end where tiles do.
        self.cell = tuple(1 << (-(-size // most) - 1).bit_length() for size, most in zip(self.sizes, _MOST_CELLS))
        self.counts = np.zeros([-(-size // cell) for size, cell in zip(self.sizes, self.cell)], np.int64)

    def add(self, box: Box, wrong: Array) -> None:
        """`wrong` is a flat mask over a box of the tensor."""
        others = tuple(axis for axis in range(len(box.shape)) if axis not in self.axes)
        counts = wrong.reshape(box.shape)
        counts = np.atleast_2d(counts.sum(axis=others, dtype=np.uint32) if others else counts)
        cells = []
        for way in (1, 0):
            axis, cell = self.axes[way], self.cell[way]
            start = 0 if axis is None else box.start[axis]
            edges = np.arange(-(start % cell), counts.shape[way], cell).clip(0)
            counts = np.add.reduceat(counts, edges, axis=way, dtype=np.uint32)
            cells.append(slice(start // cell, start // cell + edges.size))
        self.counts[cells[1], cells[0]] += counts

    def shares(self) -> list[list[float]]:
        """Of each cell's elements, the share that is wrong."""
        down, across = (np.diff([*range(0, size, cell), size]) for size, cell in zip(self.sizes, self.cell))
        behind = math.prod(self.shape) // math.prod(self.sizes)
        return (self.counts / (np.outer(down, across) * behind)).tolist()  # type: ignore[no-any-return]
