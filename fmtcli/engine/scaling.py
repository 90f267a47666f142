"""The values of quantised weights, (code - zero) * scale, as a region that computes each box when it is read."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fmtcli.dtypes import DTYPES, DType
from fmtcli.engine.arithmetic import cast_bytes, overflow, values_of
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes, View, new_bytes, separate_buffers
from fmtcli.engine.regions import Region, view_of_box
from fmtcli.engine.stream import Flow
from fmtcli.engine.windows import Part, grid
from fmtcli.immutable import immutable
from fmtcli.index.mapping import Box
from fmtcli.index.sizes import Shape

FLOAT32 = DTYPES["float32"]
_PIECE = 64 * 1024  # elements that NumPy computes at a time


def as_float32(memory: Bytes, dtype: DType) -> Array:
    return (memory if dtype == FLOAT32 else cast_bytes(memory, dtype, FLOAT32)).view(np.float32)


@np.errstate(all="ignore")
def scaled(codes: Array, scales: Array, zeros: Array | None, result: DType) -> Bytes:
    """For float32 arrays of one shape."""
    steps = codes if zeros is None else codes - zeros
    values = steps * scales
    if not np.isfinite(values).all():
        lost = np.isfinite(steps) & np.isfinite(scales) & ~np.isfinite(values)
        if lost.any():
            raise overflow(float(steps[lost][0]) * float(scales[lost][0]), result)
    memory: Bytes = values.reshape(-1).view(np.uint8)
    return memory if result == FLOAT32 else cast_bytes(memory, FLOAT32, result)


class Operand(NamedTuple):
    """The codes, the scales or the zero points, on their way to C order."""

    flow: Flow
    dtype: DType

    def parts(self, box: Box) -> list[Part]:
        inside = [(region, mapping.within(box)) for region, mapping in self.flow.feeds]
        return [
            Part(region, each, region.widened(each.source_box, 2048) if each.blocks else None)
            for region, each in inside
        ]

    def read(self, box: Box, name: str) -> Bytes:
        return self.flow.make(box, self.parts(box), name, new_bytes)

    def floats(self, box: Box, name: str) -> Array:
        return as_float32(self.read(box, name), self.dtype).reshape(box.shape)


@immutable(eq=False, kw_only=True)
class ScaledRegion(Region):
    """It has the shape and strides that it would have if it were stored."""

    codes: Operand
    scales: Operand
    zeros: Operand | None
    block: Shape
    groups: Array | None  # of each position of the last axis, if the block does not say
    result: DType

    def run_count(self, box: Box) -> int:
        return sum(part.region.run_count(part.box) for part in self.codes.parts(box) if part.box)

    def widened(self, box: Box, gap: int) -> Box:
        return box

    def _blocks(self, box: Box) -> tuple[Box, list[Array]]:
        """The scales that a box needs, and along each axis, which of those each position has."""
        numbers = [np.arange(at.start, at.stop) // size for at, size in zip(box.slices, self.block)]
        if self.groups is not None:
            numbers[-1] = self.groups[box.slices[-1]]
        start = tuple(int(each.min()) for each in numbers)
        numbers = [each - first for each, first in zip(numbers, start)]
        return Box(start, tuple(int(each.max()) + 1 for each in numbers)), numbers

    def read(self, box: Box, memory: Bytes) -> View:
        blocks, numbers = self._blocks(box)
        with separate_buffers("scaled"):
            codes = self.codes.read(box, "codes").reshape(box.shape)
            scales = self.scales.floats(blocks, "scales")
            zeros = self.zeros.floats(blocks, "zeros") if self.zeros else None
        out = memory.reshape(*box.shape, self.itemsize)
        cell = (*(1,) * (len(box.shape) - 2), max(1, _PIECE // box.shape[-1]), _PIECE)[-len(box.shape) :]
        for piece in grid(Box.whole(box.shape), cell):
            places = np.ix_(*(each[at] for each, at in zip(numbers, piece.slices)))
            values = values_of(codes[piece.slices].ravel(), self.codes.dtype).astype(np.float32).reshape(piece.shape)
            done = scaled(values, scales[places], None if zeros is None else zeros[places], self.result)
            out[piece.slices] = done.reshape(*piece.shape, -1)
        return view_of_box(memory, box, self.itemsize)
