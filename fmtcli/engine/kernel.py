"""The copy kernel: the one place where elements move.

NumPy walks a copy in the destination's order, so a transposition reads a new cache line for each element and has lost
that line by the time it needs the next element in it. The kernel simplifies the loops, then hands NumPy tiles that
stay in the cache. The constants were measured with `benchmarks/run.py`.
"""

from __future__ import annotations

import itertools
import math
import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmtcli.index.sizes import Shape

Bytes = NDArray[np.uint8]

WIDEST_ELEMENT = 512  # a run that is contiguous on both sides moves as one element, up to where a loop is as fast
TILE_BYTES = 256 * 1024  # source, scratch and destination of a tile fit a 1 MiB L2 cache together
STRAIGHT_TILE_BYTES = 2 * 1024 * 1024  # long runs need no cache; they are cut only to share them among threads
WIDE_ELEMENT = 16  # from here a copy waits on memory, not on the processor, so long runs in the source matter most...
WIDE_RUN = 16  # ...once the destination's run has this many elements
SHORT_AXIS = 4  # NumPy pays for each innermost loop, so one this short is turned in Python instead
CACHE_LINE = 64
CACHE_WAY = 4096  # addresses this far apart compete for one set of the L1 cache...
CROWDED_SET = 12  # ...which holds 8 to 12 lines; for a few more, the misses cost less than scratch would
DEAR_ELEMENT = 4  # scratch costs by the byte and a miss by the element, so from this width scratch pays only...
FEW_SETS = 4  # ...where the walk stays in this few sets, and so crowds the L2 cache too


class Axis(NamedTuple):
    size: int
    source: int  # strides, in bytes
    target: int


class View(NamedTuple):
    """An array as its memory, the offset of its first element, and strides in bytes."""

    memory: Bytes
    offset: int
    strides: Shape


@dataclass(frozen=True)
class CopyPlan:
    element: np.dtype[Any]
    shape: Shape  # in the destination's order
    source_strides: Shape
    target_strides: Shape
    tiles: tuple[tuple[slice, ...], ...]
    lanes: int  # how many turns of the innermost axis Python makes; 0 leaves it to NumPy
    scratch_strides: Shape | None  # set where tiles pass through scratch memory


def _simplified(axes: Iterable[Axis], itemsize: int) -> tuple[list[Axis], int]:
    """The fewest axes and the widest element that make the same copy.

    >>> _simplified([Axis(4, 64, 32), Axis(2, 32, 128), Axis(16, 2, 2)], 2)
    ([Axis(size=2, source=32, target=128), Axis(size=4, source=64, target=32)], 32)
    """
    fused: list[Axis] = []
    for axis in sorted((axis for axis in axes if axis.size > 1), key=lambda axis: -axis.target):
        if fused and fused[-1][1:] == (axis.size * axis.source, axis.size * axis.target):
            axis = axis._replace(size=fused.pop().size * axis.size)
        fused.append(axis)
    if fused and fused[-1][1:] == (itemsize, itemsize) and fused[-1].size * itemsize <= WIDEST_ELEMENT:
        itemsize *= fused.pop().size
    return fused or [Axis(1, itemsize, itemsize)], itemsize


def _source_order(axes: list[Axis]) -> list[int]:
    return sorted(range(len(axes)), key=lambda position: abs(axes[position].source))


def _tile_shape(axes: list[Axis], itemsize: int, budget: int) -> list[int]:
    """Grow a tile from one element, always on the side where its run is shorter, until it fills the budget."""
    tile = [1] * len(axes)

    def run(order: Iterable[int]) -> tuple[int, int]:
        """The elements that one side visits in a row, and the axis that would add more."""
        length = 1
        for position in order:
            length *= tile[position]
            if tile[position] < axes[position].size:
                return length, position
        return length, -1

    while 2 * math.prod(tile) * itemsize <= budget:
        target_run, source_run = run(reversed(range(len(axes)))), run(_source_order(axes))
        is_enough = itemsize >= WIDE_ELEMENT and target_run[0] >= WIDE_RUN
        _, position = source_run if is_enough or source_run[0] < target_run[0] else target_run
        if position < 0:
            break
        tile[position] = min(axes[position].size, 2 * tile[position])
    # Even tiles: a sliver at the end of an axis would cost as many calls as a whole tile.
    return [-(-axis.size // -(-axis.size // size)) for axis, size in zip(axes, tile)]


def _thrashes(turns: int, stride: int, itemsize: int) -> bool:
    """Whether a walk with this stride crowds the cache's sets enough to repay a pass through scratch memory."""
    lines = {turn * stride // CACHE_LINE for turn in range(min(turns, 512))}
    sets = Counter(line % (CACHE_WAY // CACHE_LINE) for line in lines)
    return max(sets.values()) > CROWDED_SET and (itemsize < DEAR_ELEMENT or len(sets) <= FEW_SETS)


def _scratch_strides(axes: list[Axis], tile: list[int], itemsize: int, walked: int) -> Shape:
    """The source's order, with the walked axis an odd number of cache lines apart, which visits every set."""
    strides = [0] * len(axes)
    extent = itemsize
    for position in _source_order(axes):
        strides[position] = (-(-extent // CACHE_LINE) | 1) * CACHE_LINE if position == walked else extent
        extent = strides[position] * tile[position]
    return tuple(strides)


@lru_cache(maxsize=512)
def plan_copy(loops: tuple[Axis, ...], itemsize: int) -> CopyPlan:
    axes, itemsize = _simplified(loops, itemsize)
    lanes = axes[-1].size if len(axes) > 1 and axes[-1].size <= SHORT_AXIS else 0
    walked = len(axes) - (2 if lanes else 1)
    is_straight = abs(axes[-1].source) == itemsize and not lanes
    tile = _tile_shape(axes, itemsize, STRAIGHT_TILE_BYTES if is_straight else TILE_BYTES)
    staged = not is_straight and itemsize < WIDE_ELEMENT and _thrashes(tile[walked], axes[walked].source, itemsize)
    cuts = ([slice(start, start + size) for start in range(0, axis.size, size)] for axis, size in zip(axes, tile))
    shape, source_strides, target_strides = zip(*axes)
    return CopyPlan(
        np.dtype(f"u{itemsize}" if itemsize in (1, 2, 4, 8) else f"V{itemsize}"),
        shape,
        source_strides,
        target_strides,
        tuple(itertools.product(*cuts)),
        lanes,
        _scratch_strides(axes, tile, itemsize, walked) if staged else None,
    )


def run_copy(plan: CopyPlan, source: Bytes, source_offset: int, target: Bytes, target_offset: int, part: slice) -> None:
    """Copy `plan.tiles[part]`. The views are built by `np.ndarray`, which checks them against their memory's bounds."""
    from_array = np.ndarray(plan.shape, plan.element, source, source_offset, plan.source_strides)
    to_array = np.ndarray(plan.shape, plan.element, target, target_offset, plan.target_strides)
    scratch = None
    for tile in plan.tiles[part]:
        piece, destination = from_array[tile], to_array[tile]
        if plan.scratch_strides:
            if scratch is None or scratch.shape != piece.shape:
                memory = thread_buffer("scratch", max(map(int.__mul__, piece.shape, plan.scratch_strides)))
                scratch = np.ndarray(piece.shape, plan.element, memory, 0, plan.scratch_strides)
            scratch[...] = piece
            piece = scratch
        if plan.lanes:
            for lane in range(piece.shape[-1]):
                destination[..., lane] = piece[..., lane]
        else:
            destination[...] = piece


_buffers = threading.local()


def thread_buffer(name: str, size: int) -> Bytes:
    """Memory that a thread reuses, since fresh pages cost as much as the copy itself."""
    held: dict[str, Bytes] = _buffers.__dict__
    if name not in held or held[name].size < size:
        held.pop(name, None)
        held[name] = np.empty(size, np.uint8)
    return held[name][:size]


def release_buffers() -> None:
    _buffers.__dict__.clear()
