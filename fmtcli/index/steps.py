"""Steps that rearrange a logical tensor between unpacking and packing.

Each step is given the shape that it is applied to. It says where an element of its result comes from, and which step
undoes it, if it loses nothing.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import TypeVar, cast

from fmtcli.errors import FmtError
from fmtcli.immutable import immutable
from fmtcli.index.blocks import Coordinate, Index, LeftOut
from fmtcli.index.sizes import Shape, c_strides, product, show
from fmtcli.limits import MAX_STEP_CHARACTERS

_Entry = TypeVar("_Entry")


class Repeated(Exception):
    """An element goes to more than one place."""


def replacing(entries: Sequence[_Entry], axis: int, entry: _Entry) -> tuple[_Entry, ...]:
    return (*entries[:axis], entry, *entries[axis + 1 :])


@immutable()
class Transpose:
    perm: Shape

    def shape_after(self, shape: Shape) -> Shape:
        if sorted(self.perm) != list(range(len(shape))):
            raise FmtError(f"{show(self.perm)} is no permutation of the axes of {show(shape)}")
        return tuple(shape[axis] for axis in self.perm)

    def move(self, index: Index, shape: Shape) -> Index:
        return [index[axis] for axis in self.perm]

    def source_of(self, index: Index, shape: Shape) -> Index:
        return [index[self.perm.index(axis)] for axis in range(len(shape))]

    def inverse(self, shape: Shape) -> Step | None:
        return Transpose(tuple(self.perm.index(axis) for axis in range(len(shape))))


@immutable()
class Reshape:
    shape: Shape

    def shape_after(self, shape: Shape) -> Shape:
        if product(shape) != product(self.shape):
            raise FmtError(f"{show(shape)} cannot be reshaped to {show(self.shape)}")
        return self.shape

    def move(self, index: Index, shape: Shape) -> Index:
        flat: Coordinate = sum(at * stride for at, stride in zip(index, c_strides(shape)))
        return [flat // stride % size for size, stride in zip(self.shape, c_strides(self.shape))]

    def source_of(self, index: Index, shape: Shape) -> Index:
        return Reshape(shape).move(index, self.shape)

    def inverse(self, shape: Shape) -> Step | None:
        return Reshape(shape)


@immutable()
class Take:
    """Takes positions of one axis, in any order, and perhaps more than once. They are held as evenly spaced runs."""

    axis: int
    runs: tuple[range, ...]

    @classmethod
    def of(cls, axis: int, positions: Iterable[int | range]) -> Take:
        """
        >>> Take.of(0, [0, 2, 4, 1, 3, 5]).runs
        (range(0, 6, 2), range(1, 7, 2))
        >>> Take.of(0, [range(4), 7, 7]).runs
        (range(0, 4), range(7, 8), range(7, 8))
        """
        runs: list[range] = []
        for position in positions:
            if isinstance(position, range):
                runs.append(position)
            elif runs and len(runs[-1]) == 1 and position != runs[-1].start:
                spacing = position - runs[-1].start
                runs[-1] = range(runs[-1].start, position + spacing, spacing)
            elif runs and position == runs[-1][-1] + runs[-1].step:
                runs[-1] = range(runs[-1].start, position + runs[-1].step, runs[-1].step)
            else:
                runs.append(range(position, position + 1))
        return cls(axis, tuple(runs))

    @cached_property
    def _starts(self) -> list[int]:
        """Of each run in the result, and last the result's size."""
        return [0, *accumulate(map(len, self.runs))]

    def shape_after(self, shape: Shape) -> Shape:
        return replacing(shape, self.axis, self._starts[-1])

    def move(self, index: Index, shape: Shape) -> Index:
        """For one element only."""
        at = cast(int, index[self.axis])
        places = [start + run.index(at) for start, run in zip(self._starts, self.runs) if at in run]
        if len(places) != 1:
            raise Repeated if places else LeftOut
        return replacing(index, self.axis, places[0])

    def source_of(self, index: Index, shape: Shape) -> Index:
        at = index[self.axis]
        number = bisect_right(self._starts, False, key=lambda start: not at >= start) - 1
        run = self.runs[number]
        return replacing(index, self.axis, at * run.step + (run.start - self._starts[number] * run.step))

    def inverse(self, shape: Shape) -> Step | None:
        if self._starts[-1] != shape[self.axis]:
            return None
        if len(self.runs) == 1:
            return self  # the axis as it is, or reversed
        return self._undoing if shape[self.axis] <= MAX_STEP_CHARACTERS else None  # a record holds no longer one

    @cached_property
    def _undoing(self) -> Take | None:
        positions = [position for run in self.runs for position in run]
        if len(set(positions)) < len(positions):
            return None
        return Take.of(self.axis, sorted(range(len(positions)), key=positions.__getitem__))


@immutable()
class Repeat:
    """Stretches an axis of size 1. Every place along it has the same source, so it traces as a single loop."""

    axis: int
    count: int

    def shape_after(self, shape: Shape) -> Shape:
        return replacing(shape, self.axis, self.count)

    def move(self, index: Index, shape: Shape) -> Index:
        raise Repeated

    def source_of(self, index: Index, shape: Shape) -> Index:
        return replacing(index, self.axis, 0)

    def inverse(self, shape: Shape) -> Step | None:
        return None


@immutable()
class Embed:
    """Makes the tensor one part of a longer one, whose other parts come from other tensors."""

    axis: int
    start: int
    total: int

    def shape_after(self, shape: Shape) -> Shape:
        return replacing(shape, self.axis, self.total)

    def move(self, index: Index, shape: Shape) -> Index:
        return replacing(index, self.axis, index[self.axis] + self.start)

    def source_of(self, index: Index, shape: Shape) -> Index:
        at = index[self.axis]
        if at >= self.start + shape[self.axis] or not at >= self.start:
            raise LeftOut
        return replacing(index, self.axis, at + -self.start)

    def inverse(self, shape: Shape) -> Step | None:
        return None


Step = Transpose | Reshape | Take | Repeat | Embed
Steps = tuple[Step, ...]


def shape_after(steps: Iterable[Step], shape: Shape) -> Shape:
    for step in steps:
        shape = step.shape_after(shape)
    return shape


def move(steps: Steps, index: Index, shape: Shape) -> Index:
    """Where an element goes. Raises `LeftOut` if a step drops it, and `Repeated` if one repeats it."""
    for step in steps:
        index, shape = step.move(index, shape), step.shape_after(shape)
    return index


def source_of(steps: Steps, index: Index, shape: Shape) -> Index:
    """Where an element of the result was in the tensor of `shape`. Raises `LeftOut` if it is another tensor's."""
    if not steps:
        return index
    return steps[0].source_of(source_of(steps[1:], index, steps[0].shape_after(shape)), shape)


def can_be_undone(steps: Steps, shape: Shape) -> bool:
    return all(step.inverse(shape_after(steps[:number], shape)) for number, step in enumerate(steps))


def inverse(steps: Steps, shape: Shape) -> Steps:
    """What undoes `steps`, which were applied to a tensor of `shape` and lost nothing."""
    undo = []
    for step in steps:
        if (back := step.inverse(shape)) is None:
            raise FmtError("a step that leaves elements out or repeats them cannot be undone")
        undo.append(back)
        shape = step.shape_after(shape)
    return tuple(reversed(undo))


def simplified(steps: Steps, shape: Shape) -> Steps:
    """Without steps that cancel or do nothing, so that a record does not grow as a tensor goes to and fro.

    >>> simplified((Transpose((1, 0)), Reshape((3, 2)), Transpose((1, 0))), (2, 3))
    ()
    """
    kept: list[Step] = []
    for step in steps:
        previous = kept[-1] if kept else None
        if isinstance(previous, Transpose) and isinstance(step, Transpose):
            kept[-1] = Transpose(step.shape_after(previous.perm))
        elif isinstance(previous, Reshape) and isinstance(step, Reshape):
            kept[-1] = step
        elif previous and isinstance(step, Take) and step == previous.inverse(shape_after(kept[:-1], shape)):
            kept.pop()
        else:
            kept.append(step)
        if kept and _does_nothing(kept[-1], shape_after(kept[:-1], shape)):
            kept.pop()
    return tuple(kept)


def _does_nothing(step: Step, shape: Shape) -> bool:
    if isinstance(step, Take):
        return step.runs == (range(shape[step.axis]),)
    if isinstance(step, Repeat):
        return step.count == 1
    return step in (Transpose(tuple(range(len(shape)))), Reshape(shape))


def reorder(letters: str, shape: Shape, wanted: str) -> Steps:
    """From one order of named axes to another. Axes that only one of them has must be 1.

    >>> reorder("HWC", (2, 3, 4), "NCHW")
    (Transpose(perm=(2, 0, 1)), Reshape(shape=(1, 4, 2, 3)))
    """
    size = dict(zip(letters, shape))
    perm = sorted(range(len(letters)), key=lambda axis: wanted.find(letters[axis]))
    return simplified((Transpose(tuple(perm)), Reshape(tuple(size.get(letter, 1) for letter in wanted))), shape)
