"""The values of quantised weights, (code - zero) * scale, as a region that computes each box when it is read."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from fmtcli.dtypes import DTYPES, DType
from fmtcli.engine import native
from fmtcli.engine.arithmetic import Underflow, cast_bytes, refusal, values_of
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes, View, separate_buffers, thread_buffer
from fmtcli.engine.narrow import spread
from fmtcli.engine.regions import Region, view_of_box
from fmtcli.engine.shortcuts import feeds_of_bytes
from fmtcli.engine.stream import Flow
from fmtcli.engine.windows import PYTHON_BYTES, Feeds, grid
from fmtcli.immutable import immutable
from fmtcli.index.mapping import Box
from fmtcli.index.sizes import Shape, c_strides, ceil_div

FLOAT32 = DTYPES["float32"]
# The codes that C knows, each with the size of its largest value.
_FORMS = {
    "float8_e4m3fn": (native.Form(8, 3, 7), 448),
    "float4_e2m1": (native.Form(4, 1, 1), 6),
    "int8": (native.Form(8, 0, 128, flipped=128), 128),
    "uint8": (native.Form(8, 0, 0), 255),
    "int4": (native.Form(4, 0, 8, flipped=8), 8),
    "uint4": (native.Form(4, 0, 0), 15),
    "uint4b8": (native.Form(4, 0, 8), 8),
}
_SAFE_SIZE = {"float16": 65504.0, "bfloat16": 3e38, "float32": 3e38}  # no result up to this overflows
_FEW_SCALES = 512 * 1024  # up to this many are read once for the whole tensor
_PIECE = 64 * 1024  # elements that NumPy computes at a time


def as_float32(memory: Bytes, dtype: DType) -> Array:
    return (memory if dtype == FLOAT32 else cast_bytes(memory, dtype, FLOAT32)).view(np.float32)


@np.errstate(all="ignore")
def scaled(codes: Array, scales: Array, zeros: Array, result: DType) -> Bytes:
    """For float32 arrays of one shape."""
    steps = codes - zeros
    values = steps * scales
    if not np.isfinite(values).all():
        lost = np.isfinite(steps) & np.isfinite(scales) & ~np.isfinite(values)
        if lost.any():
            raise refusal(float(steps[lost][0]) * float(scales[lost][0]), result)
    memory: Bytes = values.reshape(-1).view(np.uint8)
    return memory if result == FLOAT32 else cast_bytes(memory, FLOAT32, result)


class Operand:
    """The codes, the scales or the zero points, on their way to C order. Narrow ones move as bytes where they can."""

    def __init__(self, flow: Flow, dtype: DType) -> None:
        packed = feeds_of_bytes(flow.feeds) if dtype.is_narrow and flow.is_copy else None
        self.flow, self.dtype, self.shape = Flow(packed) if packed else flow, dtype, flow.shape
        self._in_a_byte = 8 // dtype.bits if packed else 1
        self._feeds = Feeds(self.flow.feeds)

    def _bytes_of(self, box: Box) -> tuple[Box, int]:
        """Those that cover a box, and how many elements come before it in each row."""
        first, skipped = divmod(box.start[-1], self._in_a_byte)
        return box.along(len(box.shape) - 1, first, ceil_div(skipped + box.shape[-1], self._in_a_byte)), skipped

    def cost(self, box: Box) -> float:
        return self._feeds.cost(self._bytes_of(box)[0])

    def read(self, box: Box, name: str) -> Bytes:
        held, skipped = self._bytes_of(box)
        memory = self.flow.make(held, self._feeds.parts(held), name, partial(thread_buffer, f"{name} result"))
        if self._in_a_byte == 1:
            return memory
        spread(memory, codes := thread_buffer(f"{name} spread", memory.size * self._in_a_byte), self.dtype.bits)
        return codes.reshape(*box.shape[:-1], -1)[..., skipped : skipped + box.shape[-1]].ravel()

    def floats(self, box: Box, name: str) -> Array:
        """In memory of their own."""
        memory = self.read(box, name)
        return as_float32(memory.copy() if self.dtype == FLOAT32 else memory, self.dtype).reshape(box.shape)


@immutable(eq=False)
class _Blocks:
    """The scales and the zero points of a box of blocks, as float32."""

    scales: Array
    zeros: Array

    @cached_property
    def largest(self) -> tuple[float, float]:
        return float(np.abs(self.scales).max()), float(np.abs(self.zeros).max())


@immutable(eq=False)
class _Window:
    """A box of codes in memory, with the scales and the zero points that it needs."""

    codes: Bytes
    dtype: DType
    blocks: _Blocks
    places: list[Array]  # along each axis, where the scale of each position is

    def compute(self, memory: Bytes, result: DType) -> None:
        if not self._compute_in_c(memory, result):
            out = memory.reshape(*self.codes.shape, result.itemsize)
            for piece, values in self._pieces(result):
                out[piece.slices] = values.reshape(*piece.shape, -1)

    def has_nonzero(self) -> bool:
        return any(values.view(np.float32).any() for _, values in self._pieces(FLOAT32))

    def _compute_in_c(self, memory: Bytes, result: DType) -> bool:
        """False if a result could be NaN or overflow, which NumPy alone judges."""
        if not native.extension or self.dtype.name not in _FORMS:
            return False
        form, largest = _FORMS[self.dtype.name]
        scale, zero = self.blocks.largest
        if not (largest + zero) * scale <= _SAFE_SIZE[result.name]:
            return False
        *leading, groups = self.places
        rows = sum(at * stride for at, stride in zip(np.ix_(*leading), c_strides(self.blocks.scales.shape)))
        indices = (np.asarray(each, np.uint32) for each in (rows, groups))
        scales, zeros, rows, groups = (
            each.reshape(-1).view(np.uint8) for each in (self.blocks.scales, self.blocks.zeros, *indices)
        )
        return native.extension.scale(self.codes, form, scales, zeros, rows, groups, memory, native.FLOATS[result.name])

    def _pieces(self, result: DType) -> Iterator[tuple[Box, Bytes]]:
        shape = self.codes.shape
        cell = (*(1,) * len(shape), max(1, _PIECE // shape[-1]), _PIECE)[-len(shape) :]
        for piece in grid(Box.whole(shape), cell):
            *leading, groups = (each[at] for each, at in zip(self.places, piece.slices))
            scales, zeros = (
                each[np.ix_(*leading)].take(groups, -1) for each in (self.blocks.scales, self.blocks.zeros)
            )
            codes = values_of(self.codes[piece.slices].ravel(), self.dtype).astype(np.float32, copy=False)
            yield piece, scaled(codes.reshape(piece.shape), scales, zeros, result)


@immutable(eq=False, kw_only=True)
class ScaledRegion(Region):
    """It has the shape and strides that it would have if it were stored."""

    codes: Operand
    scales: Operand
    zeros: Operand | None
    block: Shape
    groups: Array | None  # of each position of the last axis, if the block does not say
    result: DType
    underflow: Underflow

    def read_cost(self, box: Box) -> float:
        return PYTHON_BYTES + box.size * self.itemsize + self.codes.cost(box)

    @property
    def depth(self) -> int:
        return 1 + max(region.depth for region, _ in self.codes.flow.feeds)

    def widened(self, box: Box, gap: int) -> Box:
        return box

    def _read_blocks(self, box: Box) -> _Blocks:
        scales = self.scales.floats(box, "scales")
        return _Blocks(scales, self.zeros.floats(box, "zeros") if self.zeros else np.zeros_like(scales))

    @cached_property
    def _all_blocks(self) -> _Blocks:
        return self._read_blocks(Box.whole(self.scales.shape))

    def _blocks(self, box: Box) -> tuple[_Blocks, list[Array]]:
        """Those that a box needs, and along each axis, which of them each position has."""
        places = [np.arange(at.start, at.stop) // size for at, size in zip(box.slices, self.block)]
        if self.groups is not None:
            places[-1] = self.groups[box.slices[-1]]
        if math.prod(self.scales.shape) <= _FEW_SCALES:
            return self._all_blocks, places
        start = tuple(int(each.min()) for each in places)
        places = [each - first for each, first in zip(places, start)]
        return self._read_blocks(Box(start, tuple(int(each.max()) + 1 for each in places))), places

    def read(self, box: Box, memory: Bytes) -> View:
        with separate_buffers("scaled"):
            window = _Window(self.codes.read(box, "codes").reshape(box.shape), self.codes.dtype, *self._blocks(box))
        window.compute(memory, self.result)
        self.underflow.watch(memory, window.has_nonzero)
        return view_of_box(memory, box, self.itemsize)
