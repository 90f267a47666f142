"""The copy kernel: the one place where elements move. `tiles` orders the loops, and C or else NumPy runs them."""

from __future__ import annotations

import itertools
import math
import struct
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmtcli.engine import native
from fmtcli.engine.tiles import Axis, even_tile, fused, nest
from fmtcli.index.sizes import Shape, round_up

Bytes = NDArray[np.uint8]

CACHE_LINE = 64
PAGE = 4096
HUGE_PAGE = 2 * 1024 * 1024
LEAST_ALIGNED = 1024 * 1024
THIN_BYTES = 4
TURNED_BYTES = 1024 * 1024
NUMPY_TILE_BYTES = 128 * 1024  # repays a call from Python, and fits the L2 cache
WIDEST_NUMPY_ELEMENT = 512  # a run that is contiguous on both sides moves as one element, up to where a loop is as fast


class View(NamedTuple):
    """An array as its memory, the offset of its first element, and strides in bytes."""

    memory: Bytes
    offset: int
    strides: Shape


class CopyPlan(NamedTuple):
    """`run(source, source_offset, target, target_offset, first, stop)` copies some of the pieces."""

    pieces: int
    run: Callable[[Bytes, int, Bytes, int, int, int], None]


@lru_cache(maxsize=512)
def plan_copy(axes: tuple[Axis, ...], itemsize: int) -> CopyPlan:
    if native.extension is None:
        return _plan_for_numpy(fused(axes), itemsize)
    if thin := _plan_for_thin_columns(fused(axes), itemsize):
        return thin
    loops, itemsize = nest(fused(axes), itemsize)
    packed = struct.pack(f"{4 * len(loops)}n", *itertools.chain(*loops))
    return CopyPlan(math.prod(loop.turns for loop in loops[:-2]), partial(native.extension.copy, packed, itemsize))


def _plan_for_thin_columns(axes: list[Axis], itemsize: int) -> CopyPlan | None:
    """For a transposition that also shuffles the source's columns a few at a time, as AWQ's words need.

    So few columns fill no vector. Each piece is transposed as it lies, and then its long rows go to their places.
    """
    if len(axes) < 3 or axes[-1].target != itemsize:
        return None
    down, (*inner, outer) = axes[-1], sorted(axes[:-1], key=lambda axis: axis.source)
    row, group = down.size * itemsize, math.prod(axis.size for axis in inner)
    lie_together = [axis.source for axis in (*inner, outer)] == [itemsize, *(a.size * a.source for a in inner)]
    step = TURNED_BYTES // (row * group)
    if not lie_together or inner[0].size * itemsize > THIN_BYTES:
        return None
    if min(row, min(step, outer.size) * group) < CACHE_LINE:
        return None

    def run(source: Bytes, source_offset: int, target: Bytes, target_offset: int, first: int, stop: int) -> None:
        for start in range(first * step, stop * step, step):
            columns = (*inner, outer._replace(size=min(step, outer.size - start)))
            count = group * columns[-1].size
            turned = thread_buffer("turned", count * row)
            turn = plan_copy((Axis(count, itemsize, row), down), itemsize)
            turn.run(source, source_offset + start * outer.source, turned, 0, 0, turn.pieces)
            rows = (axis._replace(source=axis.source * down.size) for axis in columns)
            place = plan_copy((*rows, down._replace(source=itemsize)), itemsize)
            place.run(turned, 0, target, target_offset + start * outer.target, 0, place.pieces)

    return CopyPlan(-(-outer.size // step), run)


def element_type(itemsize: int) -> np.dtype[Any]:
    """The type as which NumPy moves elements of this size fastest, without changing a bit."""
    return np.dtype(f"u{itemsize}" if itemsize in (1, 2, 4, 8) else f"V{itemsize}")


def _plan_for_numpy(axes: list[Axis], itemsize: int) -> CopyPlan:
    if axes and axes[-1][1:] == (itemsize, itemsize) and axes[-1].size * itemsize <= WIDEST_NUMPY_ELEMENT:
        itemsize *= axes.pop().size
    axes = axes or [Axis(1, itemsize, itemsize)]
    element = element_type(itemsize)
    shape, source_strides, target_strides = zip(*axes)
    tiles = list(itertools.product(*map(_cuts, shape, even_tile(axes, itemsize, NUMPY_TILE_BYTES))))

    def run(source: Bytes, source_offset: int, target: Bytes, target_offset: int, first: int, stop: int) -> None:
        # `np.ndarray` checks each view against its memory's bounds.
        from_array = np.ndarray(shape, element, source, source_offset, source_strides)
        to_array = np.ndarray(shape, element, target, target_offset, target_strides)
        for tile in tiles[first:stop]:
            to_array[tile] = from_array[tile]

    return CopyPlan(len(tiles), run)


def _cuts(size: int, step: int) -> Iterable[slice]:
    return (slice(start, start + step) for start in range(0, size, step))


def new_bytes(size: int, zeroed: bool = False) -> Bytes:
    """Much memory starts on a page. No vector then straddles two cache lines, and a short header cannot put a file's
    data just ahead of it within a page, where some AMD processors copy at a third of their speed. Very much starts
    on a huge page, as its two ends would else take hundreds of page faults, a tenth of a conversion."""
    new = np.zeros if zeroed else np.empty
    if size < LEAST_ALIGNED:
        return new(size, np.uint8)
    boundary = PAGE if size < 8 * HUGE_PAGE else HUGE_PAGE
    memory = new(round_up(size, boundary) + boundary, np.uint8)
    return memory[-memory.ctypes.data % boundary :][:size]


class _Held(dict[str, Bytes]):
    def __init__(self) -> None:
        self.inner: dict[str, _Held] = {}


class _Buffers(threading.local):
    def __init__(self) -> None:
        self.held = _Held()


_buffers = _Buffers()


def thread_buffer(name: str, size: int) -> Bytes:
    """Memory that a thread reuses, since fresh pages cost as much as the copy itself."""
    held = _buffers.held
    if name not in held or held[name].size < size:
        held.pop(name, None)
        held[name] = new_bytes(size)
    return held[name][:size]


@contextmanager
def separate_buffers(name: str) -> Iterator[None]:
    """For a window that is read in the midst of making another, and would else take that one's buffers."""
    outer = _buffers.held
    _buffers.held = outer.inner.setdefault(name, _Held())
    try:
        yield
    finally:
        _buffers.held = outer


def release_buffers() -> None:
    _buffers.held = _Held()
