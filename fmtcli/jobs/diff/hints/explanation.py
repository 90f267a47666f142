"""The form of an explanation, and what one is made of: a suspect, and other ways to read its bytes."""

from collections.abc import Callable, Sequence
from dataclasses import field
from functools import cached_property, lru_cache
from typing import cast

import numpy as np

from fmtcli.dtypes import DType
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.legs import stored_flow
from fmtcli.engine.regions import Region
from fmtcli.engine.stream import Flow
from fmtcli.engine.windows import Feed
from fmtcli.immutable import immutable
from fmtcli.index.blocks import Coordinate, Index
from fmtcli.index.mapping import IndexMap
from fmtcli.index.sizes import Shape, c_strides, sample_indices, unravel
from fmtcli.index.steps import Steps, shape_after, source_of
from fmtcli.jobs.diff.request import Tolerance
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.packing import Packing
from fmtcli.layouts.parameters import Parameters
from fmtcli.values.value import Moved, Value

_SAMPLED = 256


@lru_cache(maxsize=16)
def sample_of(shape: Shape) -> Sequence[Shape]:
    return list(sample_indices(shape, _SAMPLED))


@immutable(eq=False)
class Remembered(Moved):
    """A search asks for the same few elements again and again. Each is read once."""

    steps: Steps = ()
    _known: dict[Shape, Bytes] = field(default_factory=dict, init=False)

    def elements(self, indices: Sequence[Shape]) -> Bytes:
        if new := [index for index in indices if index not in self._known]:
            self._known.update(zip(new, super().elements(new).reshape(len(new), -1)))
        return np.concatenate([self._known[index] for index in indices])


@immutable(eq=False)
class Reread(Value):
    """A suspect's bytes, as a hint supposes them to be."""

    region: Region
    read_as: DType
    packing: Packing
    # If set, the region is one axis of any length, read from this element on. Reading goes round at its end.
    shift: int | None = None
    pitch: int | None = None  # beside a shift: the elements from the start of one row to the next
    pitched_axes: int = 1  # how many of the last axes make such a row

    @property
    def dtype(self) -> DType:
        return self.read_as

    @property
    def shape(self) -> Shape:
        return self.packing.origin_shape

    @property
    def inputs(self) -> tuple[Value, ...]:
        return ()

    @cached_property
    def _strides(self) -> Shape:
        fine_shape = self.packing.fine_shape
        if self.pitch is None:
            return c_strides(fine_shape)
        return c_strides(fine_shape[: -self.pitched_axes], self.pitch) + c_strides(fine_shape[-self.pitched_axes :])

    def offset(self, index: Index) -> Coordinate:
        """Where an element is stored, counted in elements."""
        offset: Coordinate = sum(at * stride for at, stride in zip(self.packing.place(index), self._strides))
        return offset if self.shift is None else (offset + self.shift) % self.region.shape[0]

    def flow(self, target: Packing, steps: Steps = ()) -> Flow:
        if self.shift is None:
            return stored_flow(self.region, self.packing, steps, target)

        def places(index: Index) -> tuple[Index, Index]:
            return [self.offset(source_of(steps, index, self.shape))], target.place(index)

        mapping = IndexMap.of(shape_after(steps, self.shape), self.region.shape, target.fine_shape, places)
        return Flow([Feed(self.region, mapping)])

    def elements(self, indices: Sequence[Shape]) -> Bytes:
        return self.region.elements([unravel(cast(int, self.offset(index)), self.region.shape) for index in indices])


@immutable()
class Explanation:
    """A claim that two values agree."""

    a: Value
    b: Value
    trusted: Value  # the side whose values set the scale of noise
    words: str  # if all elements do
    partly: str  # if most do; "{share}" stands for how many
    advice: str = ""
    aside: Callable[[], str] = str  # more words, which take time to find
    slack: Tolerance | None = None  # the least tolerance under which the claim makes sense
    is_reading: bool = False  # it only takes a side's bytes for something else
    b_dtype: DType | None = None  # whose rounding counts as noise, if `b` is computed in another type

    @classmethod
    def stating(cls, a: Value, b: Value, words: str, trusted: Value) -> "Explanation":
        return cls(a, b, trusted, words, words + " ({share} agree)")


@immutable()
class Believed:
    """What a side was said to be."""

    layout: Layout
    origin: Layout
    shape: Shape
    parameters: Parameters


@immutable()
class Suspect:
    """A side whose bytes may have been misread, with the other side, which is trusted."""

    label: str  # "A" or "B"
    trusted: Value
    region: Region  # as it is stored
    dtype: DType
    believed: Believed
    steps: Steps = ()  # from the believed origin to the tensor that is compared
    raw_bytes: Region | None = None  # if it has no header, so that its elements may have any width
    stated_shape: Shape | None = None  # the logical shape that it was given, if that is not the believed one

    @property
    def other_label(self) -> str:
        return "A" if self.label == "B" else "B"

    def beside(self, reread: Value) -> tuple[Value, Value]:
        """A and B, if the suspect's believed origin is read so."""
        value = Remembered(reread, self.steps)
        return (self.trusted, value) if self.label == "B" else (value, self.trusted)

    def if_read(self, reread: Value, how: str) -> Explanation:
        words = f"{self.label} equals {self.other_label} if read {how}"
        partly = f"{{share}} agree if {self.label} is read {how}"
        return Explanation(*self.beside(reread), self.trusted, words, partly, is_reading=True)
