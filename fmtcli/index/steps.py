"""Steps that rearrange a logical tensor between unpacking and packing. Each can be undone."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import cast

from fmtcli.errors import FmtError
from fmtcli.index.blocks import Coordinate, Index
from fmtcli.index.mapping import Mapping
from fmtcli.index.sizes import Shape, c_strides, show
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.packing import Packing, as_is
from fmtcli.layouts.table import ND, plain_layout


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
        if math.prod(shape) != math.prod(self.shape):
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
        if step not in (Transpose(tuple(range(len(before := shape_after(kept, shape))))), Reshape(before)):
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


@lru_cache(maxsize=4096)
def connect(source: Packing, steps: Steps, target: Packing) -> Mapping:
    """From one stored form straight to another: unpack, rearrange and pack as a single copy."""
    source.require_placement()
    target.require_placement()
    shape = source.origin_shape
    return Mapping.of(
        shape,
        source.fine_shape,
        target.fine_shape,
        lambda index: (source.place(index), target.place(move(steps, index, shape))),
    )


def unpacking(source: Packing, steps: Steps = ()) -> Mapping:
    """From a stored form to its logical tensor, after `steps`."""
    return connect(source, steps, as_is(ND, shape_after(steps, source.origin_shape)))


@dataclass(frozen=True)
class Permuted:
    """The result of `--perm`."""

    step: Transpose
    origin: Layout
    reshape_type: str | None
    notes: tuple[str, ...] = ()


REVERSE: Shape = ()
_CHANNEL_MOVES = ((0, 2, 3, 1), (0, 3, 1, 2))  # NCHW to NHWC, and back


def permute(perm: Shape, origin: Layout, shape: Shape, reshape_type: str | None = None) -> Permuted:
    """Check a user's permutation, and carry the layout's letters through it."""
    rank = len(shape)
    perm = tuple(reversed(range(rank))) if perm == REVERSE else perm
    for position, axis in enumerate(perm):
        if not 0 <= axis < len(perm):
            raise FmtError(f"axis {axis} of --perm {show(perm)} is out of range; axes count from 0 to {len(perm) - 1}")
        if axis in perm[:position]:
            raise FmtError(f"axis {axis} is repeated in --perm {show(perm)}; give each axis once")
    if rank == 3 and perm in _CHANNEL_MOVES and len(origin.takes) in (0, 4):
        label = origin if origin is ND else plain_layout("".join(origin.name[axis] for axis in perm))
        note = f"--perm {show(perm)} is applied to a rank-3 tensor as 0,2,1, as in MindSpore"
        return Permuted(Transpose((0, 2, 1)), label, None, (note,))
    if len(perm) != rank:
        raise FmtError(f"--perm {show(perm)} has {len(perm)} axes, but shape {show(shape)} has rank {rank}")
    if origin is ND or not shape:
        return Permuted(Transpose(perm), origin, None)
    present = origin.name if rank == len(origin.takes) else reshape_type
    if not present:
        raise FmtError(
            f"{origin.name} has {len(origin.takes)} axes, but shape {show(shape)} has rank {rank}; "
            "say which are present with --reshape-type, or use ND"
        )
    permuted = "".join(present[axis] for axis in perm)
    fill = iter(permuted)  # absent axes keep their places
    label = plain_layout("".join(next(fill) if letter in present else letter for letter in origin.name))
    return Permuted(Transpose(perm), label, permuted if rank < len(origin.takes) else None)
