"""Values: logical tensors that can give any window of their elements, in any layout.

A value is stored, moved, joined or computed. Moves are pushed down to the stored tensors, so each element is copied
once, however many moves and joins lie on its way.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import field
from functools import cached_property, partial
from itertools import accumulate
from typing import cast

import numpy as np

from fmtcli.dtypes import DType
from fmtcli.engine.arithmetic import Operation
from fmtcli.engine.kernel import Bytes, new_bytes
from fmtcli.engine.legs import relayed_flow, stored_flow
from fmtcli.engine.regions import Region
from fmtcli.engine.stream import Allocate, Flow, load, occupied, overlaid, windows_of
from fmtcli.engine.windows import Part
from fmtcli.files.container import Source
from fmtcli.immutable import immutable
from fmtcli.index.mapping import Box
from fmtcli.index.sizes import Shape, unravel
from fmtcli.index.steps import Embed, Steps, replacing, shape_after, source_of
from fmtcli.layouts.packing import Packing, unpacked
from fmtcli.layouts.table import ND
from fmtcli.tensors.identify import Reading
from fmtcli.tensors.tensor import Tensor


class Value(ABC):
    """It holds no data and no open file. Elements come as bytes, with a whole byte for one of 4 or 2 bits."""

    @property
    @abstractmethod
    def dtype(self) -> DType: ...

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @property
    @abstractmethod
    def inputs(self) -> tuple[Value, ...]: ...

    @abstractmethod
    def flow(self, target: Packing, steps: Steps = ()) -> Flow:
        """Its elements on their way to `target`, after `steps`. A place that gets no element has zero bits."""

    @abstractmethod
    def elements(self, indices: Sequence[Shape]) -> Bytes:
        """A few, found by the formulas on plain integers. This bypasses blocks, windows and the kernel."""

    def moved(self, steps: Steps) -> Value:
        return Moved(self, steps) if steps else self

    def logical(self) -> Flow:
        """Its elements in C order, with no padding."""
        return self.flow(unpacked(ND, self.shape))

    def whole(self) -> Bytes:
        return load(self.logical(), self.dtype.itemsize)

    def finish(self, other_way: str = "") -> None:  # noqa: B027
        """Is called after its last window, to refuse what only the whole shows. `other_way` is further advice."""

    def walk(self) -> Iterator[Value]:
        """Itself, and all that it is made from."""
        yield self
        for each in self.inputs:
            yield from each.walk()


@immutable(eq=False)
class Stored(Value):
    source: Source
    tensor: Tensor  # with the dtype and the shape that it is read as
    packing: Packing
    reading: Reading | None = field(default=None, kw_only=True)  # how that packing was found, by `describe`

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def shape(self) -> Shape:
        return self.packing.origin_shape

    @property
    def inputs(self) -> tuple[Value, ...]:
        return ()

    def region(self) -> Region:
        """This may open a shard or inflate a member, so keep it for as long as it is needed, and no longer."""
        return self.source.region(self.tensor)

    def flow(self, target: Packing, steps: Steps = ()) -> Flow:
        return stored_flow(self.region(), self.packing, steps, target)

    def elements(self, indices: Sequence[Shape]) -> Bytes:
        region = self.region()
        return region.elements([unravel(self.packing.offset(index), region.shape) for index in indices])


@immutable(eq=False)
class Moved(Value):
    value: Value
    steps: Steps

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @cached_property
    def shape(self) -> Shape:
        return shape_after(self.steps, self.value.shape)

    @property
    def inputs(self) -> tuple[Value, ...]:
        return (self.value,)

    def before(self, index: Shape) -> Shape:
        """Where an element was."""
        return cast(Shape, tuple(source_of(self.steps, index, self.value.shape)))

    def flow(self, target: Packing, steps: Steps = ()) -> Flow:
        return self.value.flow(target, self.steps + steps)

    def elements(self, indices: Sequence[Shape]) -> Bytes:
        return self.value.elements([self.before(index) for index in indices])


@immutable(eq=False)
class Joined(Value):
    """Values of one dtype, one after another along an axis."""

    parts: tuple[Value, ...]
    axis: int

    @cached_property
    def _starts(self) -> list[int]:
        """Of each part, and last the size of the whole."""
        return [0, *accumulate(part.shape[self.axis] for part in self.parts)]

    @property
    def dtype(self) -> DType:
        return self.parts[0].dtype

    @property
    def shape(self) -> Shape:
        return replacing(self.parts[0].shape, self.axis, self._starts[-1])

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.parts

    def before(self, index: Shape) -> tuple[Value, Shape]:
        """The part that has an element, and its index there."""
        number = bisect_right(self._starts, index[self.axis]) - 1
        return self.parts[number], replacing(index, self.axis, index[self.axis] - self._starts[number])

    def flow(self, target: Packing, steps: Steps = ()) -> Flow:
        itemsize = self.dtype.itemsize
        if relayed := relayed_flow(self.flow, itemsize, unpacked(ND, self.shape), steps, target):
            return relayed
        embeddings = (Embed(self.axis, start, self._starts[-1]) for start in self._starts)
        return overlaid([part.flow(target, (embed, *steps)) for part, embed in zip(self.parts, embeddings)], itemsize)

    def elements(self, indices: Sequence[Shape]) -> Bytes:
        places: dict[Value, dict[int, Shape]] = {}
        for number, (part, index) in enumerate(map(self.before, indices)):
            places.setdefault(part, {})[number] = index
        found = np.empty((len(indices), self.dtype.itemsize), np.uint8)
        for part, own in places.items():
            found[list(own)] = part.elements(list(own.values())).reshape(len(own), -1)
        return found.reshape(-1)


@immutable(eq=False)
class Computed(Value):
    """An operation on values of one shape, element by element."""

    operation: Operation
    operands: tuple[Value, ...]

    @property
    def dtype(self) -> DType:
        return self.operation.dtype

    @property
    def shape(self) -> Shape:
        return self.operands[0].shape

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.operands

    def flow(self, target: Packing, steps: Steps = ()) -> Flow:
        flows = [operand.flow(target, steps) for operand in self.operands]
        return Flow.of(flows, partial(self._window, flows), self.operation.working_bytes)

    def finish(self, other_way: str = "") -> None:
        self.operation.finish(other_way)

    def _window(self, flows: list[Flow], box: Box, parts: Sequence[Part], name: str, allocate: Allocate) -> Bytes:
        operands = windows_of(flows, box, parts, name)
        first = parts[: len(flows[0].feeds)]
        mask = None if self.operation.keeps_zero_bits else occupied([part.mapping for part in first], box)
        return self.operation.apply(operands, allocate) if mask is None else self.operation.apply_where(mask, operands)

    def elements(self, indices: Sequence[Shape]) -> Bytes:
        return self.operation.apply([operand.elements(indices) for operand in self.operands], new_bytes)


@immutable(eq=False)
class Item:
    """A value with its header: a tensor of an input, or one that is planned for an output."""

    tensor: Tensor
    value: Value
    packing: Packing  # in which `tensor` stores the value
    is_made: bool = False  # by a stage. Else the value is only the stored elements, and `describe` finds their meaning

    @classmethod
    def stored(cls, source: Source, tensor: Tensor) -> Item:
        """A tensor as its bytes lie, whatever they mean."""
        packing = unpacked(ND, tensor.shape)
        return cls(tensor, Stored(source, tensor, packing), packing)
