"""A quantised weight as one value."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fmtcli.dtypes import DType
from fmtcli.engine.arithmetic import Underflow, values_of
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes, separate_buffers
from fmtcli.engine.legs import stored_flow
from fmtcli.engine.scaling import Operand, ScaledRegion, as_float32, scaled
from fmtcli.engine.stream import Flow
from fmtcli.errors import FmtError
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, c_strides
from fmtcli.index.steps import Steps
from fmtcli.layouts.packing import Packing, unpacked
from fmtcli.layouts.table import ND
from fmtcli.values.value import Value


@immutable(eq=False)
class Scaled(Value):
    """(code - zero) * scale, computed in float32 and rounded once."""

    codes: Value  # of at most 8 bits
    scales: Value  # one for each block, with as many axes as the codes
    zeros: Value | None  # of the scales' shape
    block: Shape  # a size for each axis; the last block of an axis may be short
    group_of: Value | None  # the block of each position of the last axis, in place of that axis's size in `block`
    result: DType

    @property
    def dtype(self) -> DType:
        return self.result

    @property
    def shape(self) -> Shape:
        return self.codes.shape

    @property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(each for each in (self.codes, self.scales, self.zeros, self.group_of) if each)

    @cached_property
    def _underflow(self) -> Underflow:
        return Underflow(self.result)

    def finish(self, other_way: str = "") -> None:
        """As that of an `Operation`."""
        self._underflow.refuse(other_way)

    def _groups(self) -> Array | None:
        if self.group_of is None:
            return None
        with separate_buffers("groups"):  # reading it whole ends by releasing the thread's buffers
            stored = self.group_of.whole()
        groups, count = values_of(stored, self.group_of.dtype), self.scales.shape[-1]
        outside = (groups < 0) | (groups >= count)
        if outside.any():
            at = int(outside.argmax())
            raise FmtError(f"g_idx puts input {at} in group {groups[at]}, but the scales have groups 0 to {count - 1}")
        return groups.astype(np.intp)

    def flow(self, target: Packing, steps: Steps = ()) -> Flow:
        codes, itemsize = _operand(self.codes), self.result.itemsize
        region = ScaledRegion(
            codes.flow.feeds[0].region.file,
            0,
            self.shape,
            itemsize,
            c_strides(self.shape, itemsize),
            codes=codes,
            scales=_operand(self.scales),
            zeros=_operand(self.zeros) if self.zeros else None,
            block=tuple(map(min, self.block, self.shape)),  # a config may state any size
            groups=self._groups(),
            result=self.result,
            underflow=self._underflow,
        )
        return stored_flow(region, unpacked(ND, self.shape), steps, target)

    def blocks_of(self, indices: Sequence[Shape]) -> list[Shape]:
        """Where the scale of each element is."""
        blocks = [tuple(at // size for at, size in zip(index, self.block)) for index in indices]
        groups = self._groups()
        return blocks if groups is None else [(*at[:-1], int(groups[index[-1]])) for at, index in zip(blocks, indices)]

    def elements(self, indices: Sequence[Shape]) -> Bytes:
        blocks = self.blocks_of(indices)
        zeros = _floats(self.zeros, blocks) if self.zeros else np.zeros(len(blocks), np.float32)
        return scaled(_floats(self.codes, indices), _floats(self.scales, blocks), zeros, self.result)


def _operand(value: Value) -> Operand:
    return Operand(value.logical(), value.dtype)


def _floats(value: Value, indices: Sequence[Shape]) -> Array:
    return as_float32(value.elements(indices), value.dtype)
