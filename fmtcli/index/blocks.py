"""Blocks: an index formula cut into pieces that are each a few plain nested loops.

A layout is a formula of `+`, `*`, `//` and `%` on indices. Given integers, it locates one element. Given `Affine`
coordinates, it maps a whole block at once. Where that cannot be done, because the block straddles the edge of a tile,
the block is cut in two and each part is tried again.

Twenty channels in tiles of 8 come out as two whole tiles and a ragged end:

>>> for block in trace((20,), lambda index: (index[0] // 8, index[0] % 8)):
...     print(block.origin, [(loop.count, loop.step) for loop in block.loops])
(0, 0) [(2, (1, 0)), (8, (0, 1))]
(2, 0) [(4, (0, 1))]
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from fmtcli.errors import FmtError
from fmtcli.index.sizes import Shape
from fmtcli.limits import MAX_BLOCKS


class Loop(NamedTuple):
    count: int  # type: ignore[assignment]  # hides tuple.count, which nothing needs
    step: Shape  # how far one turn moves each coordinate


class Block(NamedTuple):
    """The points `origin + turn * step`, summed over the loops, for every turn of each loop."""

    origin: Shape
    loops: tuple[Loop, ...]

    def coordinate(self, axis: int) -> Affine:
        return Affine(self, self.origin[axis], tuple(loop.step[axis] for loop in self.loops))

    def corners(self) -> tuple[Shape, Shape]:
        """The smallest and the largest value of each coordinate."""
        low, high = list(self.origin), list(self.origin)
        for count, step in self.loops:
            for axis, move in enumerate(step):
                if move:
                    (high if move > 0 else low)[axis] += (count - 1) * move
        return tuple(low), tuple(high)

    def _with(self, position: int, skipped: int, *loops: Loop) -> Block:
        """This block, begun `skipped` turns into one loop, which `loops` replace."""
        origin = tuple(start + skipped * move for start, move in zip(self.origin, self.loops[position].step))
        kept = tuple(loop for loop in loops if loop.count > 1)
        return Block(origin, self.loops[:position] + kept + self.loops[position + 1 :])

    def cut(self, position: int, turns: int) -> list[Block]:
        """The first turns of one loop, and the rest."""
        count, step = self.loops[position]
        return [self._with(position, 0, Loop(turns, step)), self._with(position, turns, Loop(count - turns, step))]

    def fold(self, position: int, period: int) -> list[Block]:
        """One loop as whole periods, and the turns left over."""
        count, step = self.loops[position]
        periods, left = divmod(count, period)
        whole = self._with(position, 0, Loop(periods, tuple(period * move for move in step)), Loop(period, step))
        return [whole, self._with(position, count - left, Loop(left, step))] if left else [whole]


class _Straddles(Exception):
    """A formula is not affine over a block. It may be over these pieces."""

    def __init__(self, pieces: list[Block]) -> None:
        self.pieces = pieces


class LeftOut(Exception):
    """A formula has no result for an index, or for any in a block."""


class TooIrregular(FmtError):
    """A formula takes more blocks than were allowed."""


class Affine:
    """A coordinate across one block: its first value, and how far a turn of each loop moves it."""

    __slots__ = ("block", "first", "moves")

    def __init__(self, block: Block, first: int, moves: Shape) -> None:
        self.block, self.first, self.moves = block, first, moves

    def __add__(self, other: Coordinate) -> Affine:
        if isinstance(other, int):
            return Affine(self.block, self.first + other, self.moves)
        return Affine(self.block, self.first + other.first, tuple(map(int.__add__, self.moves, other.moves)))

    __radd__ = __add__

    def __mul__(self, factor: int) -> Affine:
        return Affine(self.block, self.first * factor, tuple(move * factor for move in self.moves))

    def __mod__(self, tile: int) -> Affine:
        # A move backwards stays one, so that a reversed axis is still a single loop within its tile.
        moves = tuple(move % tile if move >= 0 else -(-move % tile) for move in self.moves)
        lane = Affine(self.block, self.first % tile, moves)
        low, high = lane.span()
        if low >= 0 and high < tile:
            return lane
        outer = max((position for position, move in enumerate(moves) if move), key=lambda at: abs(self.moves[at]))
        period = tile // math.gcd(moves[outer], tile)  # after this many turns the lanes repeat
        if self.block.loops[outer].count > period:
            raise _Straddles(self.block.fold(outer, period))
        raise _Straddles(lane.cut_at(tile if high >= tile else 0, outer))

    def __floordiv__(self, tile: int) -> Affine:
        lane = self % tile  # the tile is affine exactly where the lane is
        moves = tuple((move - within) // tile for move, within in zip(self.moves, lane.moves))
        return Affine(self.block, self.first // tile, moves)

    def __ge__(self, bound: int) -> bool:
        low, high = self.span()
        if low < bound <= high:
            raise _Straddles(self.cut_at(bound))
        return low >= bound

    def span(self) -> tuple[int, int]:
        """The smallest and the largest value."""
        low = high = self.first
        for move, loop in zip(self.moves, self.block.loops):
            if move > 0:
                high += move * (loop.count - 1)
            elif move:
                low += move * (loop.count - 1)
        return low, high

    def cut_at(self, bound: int, position: int | None = None) -> list[Block]:
        """Cut a loop (by default the outermost) after the turns that do not cross `bound`, or else after one turn."""
        if position is None:
            position = self.moves.index(max(self.moves, key=abs))
        (low, high), move = self.span(), self.moves[position]
        reach = move * (self.block.loops[position].count - 1)
        room = bound - 1 - (high - reach) if move > 0 else low - reach - bound  # after the first turn
        return self.block.cut(position, max(1, room // abs(move) + 1))


Coordinate = int | Affine
Index = Sequence[Coordinate]


def trace(shape: Shape, formula: Callable[[Index], Index], most: int = MAX_BLOCKS) -> tuple[Block, ...]:
    """Blocks that together visit `formula(index)` once for each index within `shape` that has one."""
    axes = range(len(shape))
    loops = (Loop(shape[axis], tuple(int(other == axis) for other in axes)) for axis in axes if shape[axis] > 1)
    waiting = [] if 0 in shape else [Block((0,) * len(shape), tuple(loops))]
    blocks = []
    while waiting:
        block = waiting.pop()
        try:
            result = formula([block.coordinate(axis) for axis in axes])
        except _Straddles as straddle:
            waiting += reversed(straddle.pieces)
            continue
        except LeftOut:
            continue
        zero = Affine(block, 0, (0,) * len(block.loops))
        coordinates = [zero + coordinate for coordinate in result]
        steps = zip(*(coordinate.moves for coordinate in coordinates))
        origin = tuple(coordinate.first for coordinate in coordinates)
        blocks.append(Block(origin, tuple(Loop(loop.count, step) for loop, step in zip(block.loops, steps))))
        if len(blocks) > most:
            raise TooIrregular(f"this takes over {most:,} irregular pieces; convert to a plain layout first")
    return tuple(blocks)


def clip(blocks: Iterable[Block], axis: int, start: int, stop: int) -> list[Block]:
    """The parts of `blocks` where `start <= coordinate < stop` on one axis."""
    waiting, inside = list(blocks), []
    while waiting:
        block = waiting.pop()
        coordinate = block.coordinate(axis)
        first, last = coordinate.span()
        if start <= first and last < stop:
            inside.append(block)
        elif start <= last and first < stop:
            waiting += coordinate.cut_at(start if first < start else stop)
    return inside


def split(blocks: Iterable[Block], axis: int, inner: int) -> list[Block] | None:
    """The blocks with one coordinate as its quotient and remainder by `inner`, unless that would cut any of them."""
    result = []
    for block in blocks:
        coordinate = block.coordinate(axis)
        try:
            high, low = coordinate // inner, coordinate % inner
        except _Straddles:
            return None
        loops = (
            Loop(count, (*step[:axis], *moves, *step[axis + 1 :]))
            for (count, step), *moves in zip(block.loops, high.moves, low.moves)
        )
        result.append(Block((*block.origin[:axis], high.first, low.first, *block.origin[axis + 1 :]), tuple(loops)))
    return result
