"""Ways to see stored bytes as a logical tensor: as they are said to be, and as a hint supposes them to be."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field
from functools import cached_property
from typing import cast

import numpy as np

from fmtcli.dtypes import DTYPES, DType
from fmtcli.engine.arithmetic import steps_of, values_of
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.regions import Region
from fmtcli.engine.windows import Feed, feed
from fmtcli.immutable import immutable
from fmtcli.index.blocks import Coordinate, Index
from fmtcli.index.mapping import Box, IndexMap
from fmtcli.index.sizes import Shape, c_strides, unravel
from fmtcli.index.steps import Steps, shape_after, source_of
from fmtcli.layouts.mappings import unpacking
from fmtcli.layouts.packing import Packing


@immutable(eq=False)
class View:
    region: Region
    dtype: DType
    packing: Packing
    steps: Steps = ()  # from the packing's origin to the tensor that is compared
    # If set, the region is one axis of any length, read from this element on. Reading goes round at its end.
    shift: int | None = None
    pitch: int | None = None  # beside a shift: the elements from the start of one row to the next
    _known: dict[Shape, Bytes] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def shape(self) -> Shape:
        return shape_after(self.steps, self.packing.origin_shape)

    @cached_property
    def _strides(self) -> Shape:
        fine_shape = self.packing.fine_shape
        return c_strides((*fine_shape[:-1], self.pitch) if self.pitch else fine_shape)

    def _offset(self, index: Index) -> Coordinate:
        place = self.packing.place(source_of(self.steps, index, self.packing.origin_shape))
        offset: Coordinate = sum(at * stride for at, stride in zip(place, self._strides))
        return offset if self.shift is None else (offset + self.shift) % self.region.shape[0]

    def offset(self, index: Shape) -> int:
        """Where an element is stored, counted in elements."""
        return cast(int, self._offset(index))

    def elements(self, indices: Sequence[Shape]) -> Bytes:
        for index in indices:
            if index not in self._known:
                place = unravel(self.offset(index), self.region.shape)
                self._known[index] = np.empty(self.region.itemsize, np.uint8)
                self.region.read(Box(place, (1,) * len(place)), self._known[index])
        return np.concatenate([self._known[index] for index in indices])

    @cached_property
    def feed(self) -> Feed:
        if self.shift is None:
            return feed(self.region, unpacking(self.packing, self.steps))
        mapping = IndexMap.of(self.shape, self.region.shape, self.shape, lambda index: ([self._offset(index)], index))
        return Feed(self.region, mapping)

    @property
    def base(self) -> View:
        """The view whose feed is loaded."""
        return self

    def window(self, loaded: Bytes) -> Bytes:
        """The elements of a window, given what `feed` loaded."""
        return loaded


class Scaled:
    """A view times a factor, rounded as the type `like` would round it."""

    dtype = DTYPES["float64"]

    def __init__(self, base: View, factor: float, like: DType) -> None:
        self.base, self.factor, self.like = base, factor, like

    def elements(self, indices: Sequence[Shape]) -> Bytes:
        return self._times(self.base.elements(indices))

    def window(self, loaded: Bytes) -> Bytes:
        return self._times(loaded)

    def _times(self, memory: Bytes) -> Bytes:
        with np.errstate(all="ignore"):
            exact: Array = values_of(memory, self.base.dtype).astype(np.float64) * self.factor
            if self.like.is_integer:
                return np.rint(exact).view(np.uint8)
            near_zero, near_one = steps_of(self.like)
            step = np.maximum(np.ldexp(near_one / 2, np.frexp(exact)[1]), near_zero)
            return np.asarray(np.rint(exact / step) * step).view(np.uint8)


class Constant:
    """One element everywhere."""

    def __init__(self, base: View, element: Bytes) -> None:
        self.base, self.element, self.dtype = base, element, base.dtype

    def elements(self, indices: Sequence[Shape]) -> Bytes:
        return np.tile(self.element, len(indices))

    def window(self, loaded: Bytes) -> Bytes:
        return np.tile(self.element, loaded.size // self.element.size)


AnyView = View | Scaled | Constant
