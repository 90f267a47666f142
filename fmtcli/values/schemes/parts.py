"""A part of a layer has one element for each block of the weight. So a step on the weight implies one on the part."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from fmtcli.engine.gathering import positions_of
from fmtcli.errors import FmtError
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, ceil_div, show
from fmtcli.index.steps import Repeat, Reshape, Step, Take, Transpose, replacing
from fmtcli.values.schemes.words import bytes_in
from fmtcli.values.value import Joined, Value

Block = tuple[int | None, ...]  # a size for each axis of the weight; None is the whole axis, however long


def block_in(shape: Shape, rows: int | None, columns: int | None) -> Block:
    """Each matrix of a stack has its own blocks."""
    return (*(1 for _ in shape[2:]), rows, columns)


def grid_of(shape: Shape, block: Block) -> Shape:
    """
    >>> grid_of((3, 160, 200), (1, 128, None))
    (3, 2, 1)
    """
    return tuple(ceil_div(size, edge) if edge else 1 for size, edge in zip(shape, block))


def shown(block: Block) -> str:
    return " x ".join(str(edge or "all") for edge in block)


@immutable(eq=False)
class Part:
    name: str  # for messages
    value: Value  # with an axis for each of the weight's; steps leave any further axis alone
    block: Block
    needs_every_input: bool = False  # such as a sum over K, which says nothing of a piece

    def _with(self, step: Step | None, block: Block) -> Part:
        return replace(self, value=self.value.moved((step,) if step else ()), block=block)

    def moved(self, step: Step, shape: Shape) -> Part:
        """`shape` is the weight's, before the step."""
        block, further = self.block, self.value.shape[len(shape) :]
        if isinstance(step, Transpose):
            perm = (*step.perm, *range(len(shape), len(self.value.shape)))
            return self._with(Transpose(perm), tuple(block[axis] for axis in step.perm))
        if isinstance(step, Reshape):
            if (reshaped := _reshaped(block, shape, step.shape)) is None:
                raise self._broken()
            return self._with(Reshape(grid_of(step.shape, reshaped) + further), reshaped)
        if isinstance(step, Repeat):
            is_one = None in block and math.prod(self.value.shape[: len(shape) - 1]) == 1  # for all rows
            return self._with(None if is_one else step, replacing(block, step.axis, None if is_one else 1))
        assert isinstance(step, Take)
        edge, size = block[step.axis], shape[step.axis]
        if edge == 1:
            return self._with(step, block)
        if self.needs_every_input and not step.inverse(shape):
            raise FmtError(f"its {self.name} is for all inputs together, so it cannot be cut along K")
        if edge is None or max(size, step.shape_after(shape)[step.axis]) <= edge:
            return self
        if (blocks := _blocks_taken(step, size, edge)) is None:
            raise self._broken()
        return self._with(blocks, block)

    def _broken(self) -> FmtError:
        return FmtError(f"a step would cut through the blocks that share its {self.name}, or mix two of them")

    def in_blocks(self, block: Block, shape: Shape) -> Value:
        """Its value, if a scheme with these blocks can hold it."""
        value = self.value
        for axis, (own, wanted, size) in enumerate(zip(self.block, block, shape)):
            if own is None and size > 1 and axis < len(shape) - 2 and not self.needs_every_input:
                value = value.moved((Repeat(axis, size),))  # each matrix of a stack gets a copy
            elif min(own or size, size) != min(wanted or size, size):
                raise FmtError(f"its {self.name} has blocks of {shown(self.block)}, where {shown(block)} are needed")
        return value


def joined(parts: Sequence[Part], sizes: Sequence[int], axis: int) -> Part:
    """`sizes` are those of the weights along the axis."""
    first, edge = parts[0], parts[0].block[axis]
    if any((part.block, part.value.dtype) != (first.block, first.value.dtype) for part in parts):
        raise FmtError(f"the layers to be joined differ in the blocks or the type of their {first.name}")
    if first.needs_every_input and edge != 1:
        raise FmtError(f"its {first.name} is for all inputs together, so it cannot be joined along K")
    if edge and not any(size % edge for size in sizes[:-1]):
        return replace(first, value=Joined(tuple(part.value for part in parts), axis))
    if edge and sum(sizes) > edge:
        raise FmtError(
            f"joining sizes of {show(tuple(sizes))} would mix the blocks of {edge} that share a {first.name}"
        )
    require_equal(parts)
    return first


def require_equal(parts: Sequence[Part]) -> None:
    first = bytes_in(parts[0].value)
    if not all(np.array_equal(first, bytes_in(part.value)) for part in parts[1:]):
        raise FmtError(f"the layers to be joined differ in their {parts[0].name}, of which the result has only one")


@lru_cache(maxsize=256)
def _blocks_taken(take: Take, size: int, edge: int) -> Take | None:
    """If each block of the result is one whole block of the weight, in any order."""
    positions = positions_of(take)
    old = positions[::edge] // edge
    for number, block in enumerate(old.tolist()):
        found = np.sort(positions[number * edge : (number + 1) * edge])
        if not np.array_equal(found, np.arange(block * edge, min(size, (block + 1) * edge))):
            return None
    return Take.of(take.axis, old.tolist())


def regrouped(before: Shape, after: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes that a reshape turns into one another. Axes of size 1 are in none.

    >>> list(regrouped((6, 1, 5), (2, 3, 5)))
    [([0], [0, 1]), ([2], [2])]
    """
    old, new = ([axis for axis, size in enumerate(shape) if size > 1] for shape in (before, after))
    while old:
        olds, news = [old.pop(0)], [new.pop(0)]
        while (left := math.prod(before[axis] for axis in olds)) != (right := math.prod(after[axis] for axis in news)):
            (olds if left < right else news).append((old if left < right else new).pop(0))
        yield olds, news


@lru_cache(maxsize=1024)
def _reshaped(block: Block, before: Shape, after: Shape) -> Block | None:
    """The same blocks in the new shape, if they are still boxes there."""
    if not any(block[-2:]) and math.prod(grid_of(before, block)) == 1:  # one for the tensor, or for each new matrix
        return tuple(1 if size == 1 and axis < len(after) - 2 else None for axis, size in enumerate(after))
    result: list[int | None] = [1] * len(after)
    for olds, news in regrouped(before, after):
        if len(olds) == len(news) == 1 or all(block[axis] is None for axis in olds):
            edges = [block[olds[0]]] * len(news)
        elif (run := _merged([(before[axis], block[axis]) for axis in olds])) is None or not (
            edges := _split(run, [after[axis] for axis in news])
        ):
            return None
        for axis, edge in zip(news, edges):
            result[axis] = edge
    return tuple(result)


def _merged(axes: list[tuple[int, int | None]]) -> int | None:
    """The length of a block on one axis made of these, each with its size and the block's, if it is one run there."""
    run, is_cut = 1, False
    for number, (size, edge) in reversed(list(enumerate(axes))):
        edge = min(edge or size, size)
        if (is_cut and edge > 1) or (number and size % edge):
            return None
        run, is_cut = run * edge, is_cut or edge < size
    return run


def _split(run: int, sizes: list[int]) -> list[int | None]:
    """The block on each of the axes that one is split into, or nothing if a run of that length is no box."""
    edges: list[int | None] = []
    for size in reversed(sizes[1:]):
        if run % size and size % run:
            return []
        edges.append(min(run, size))
        run = ceil_div(run, size)
    return [run, *reversed(edges)]
