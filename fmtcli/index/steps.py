"""Steps that rearrange a logical tensor between unpacking and packing. Each can be undone."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

from fmtcli.errors import FmtError
from fmtcli.index.blocks import Coordinate, Index
from fmtcli.index.sizes import Shape, c_strides, product, show


@dataclass(frozen=True)
class Transpose:
    perm: Shape

    def shape_after(self, shape: Shape) -> Shape:
        if sorted(self.perm) != list(range(len(shape))):
            raise FmtError(f"{show(self.perm)} is no permutation of the axes of {show(shape)}")
        return tuple(shape[axis] for axis in self.perm)

    def move(self, index: Index, shape: Shape) -> Index:
        return [index[axis] for axis in self.perm]

    def inverse(self, shape: Shape) -> Step:
        return Transpose(tuple(self.perm.index(axis) for axis in range(len(shape))))


@dataclass(frozen=True)
class Reshape:
    shape: Shape

    def shape_after(self, shape: Shape) -> Shape:
        if product(shape) != product(self.shape):
            raise FmtError(f"{show(shape)} cannot be reshaped to {show(self.shape)}")
        return self.shape

    def move(self, index: Index, shape: Shape) -> Index:
        flat: Coordinate = sum(at * stride for at, stride in zip(index, c_strides(shape)))
        return [flat // stride % size for size, stride in zip(self.shape, c_strides(self.shape))]

    def inverse(self, shape: Shape) -> Step:
        return Reshape(shape)


Step = Transpose | Reshape
Steps = tuple[Step, ...]


def shape_after(steps: Iterable[Step], shape: Shape) -> Shape:
    for step in steps:
        shape = step.shape_after(shape)
    return shape


def move(steps: Steps, index: Index, shape: Shape) -> Index:
    for step in steps:
        index, shape = step.move(index, shape), step.shape_after(shape)
    return index


def moved_index(steps: Steps, index: Shape, shape: Shape) -> Shape:
    """`move` for one element."""
    return cast(Shape, tuple(move(steps, index, shape)))


def inverse(steps: Steps, shape: Shape) -> Steps:
    """What undoes `steps`, which were applied to a tensor of `shape`."""
    undo = []
    for step in steps:
        undo.append(step.inverse(shape))
        shape = step.shape_after(shape)
    return tuple(reversed(undo))


def simplified(steps: Steps, shape: Shape) -> Steps:
    """Without steps that cancel or do nothing, so that a record does not grow as a tensor goes to and fro.

    >>> simplified((Transpose((1, 0)), Reshape((3, 2)), Transpose((1, 0))), (2, 3))
    ()
    """
    kept: list[Step] = []
    for step in steps:
        if kept and type(kept[-1]) is type(step):
            previous = kept.pop()
            if isinstance(previous, Transpose) and isinstance(step, Transpose):
                step = Transpose(step.shape_after(previous.perm))
        before = shape_after(kept, shape)
        if step not in (Transpose(tuple(range(len(before)))), Reshape(before)):
            kept.append(step)
    return tuple(kept)


def reorder(letters: str, shape: Shape, wanted: str) -> Steps:
    """From one order of named axes to another. Axes that only one of them has must be 1.

    >>> reorder("HWC", (2, 3, 4), "NCHW")
    (Transpose(perm=(2, 0, 1)), Reshape(shape=(1, 4, 2, 3)))
    """
    size = dict(zip(letters, shape))
    perm = sorted(range(len(letters)), key=lambda axis: wanted.find(letters[axis]))
    return simplified((Transpose(tuple(perm)), Reshape(tuple(size.get(letter, 1) for letter in wanted))), shape)
