"""Applies a mapping to arrays in memory."""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from fmtcli.engine.kernel import CopyPlan, View, new_bytes, plan_copy
from fmtcli.engine.threads import Task, run_tasks
from fmtcli.engine.tiles import Axis
from fmtcli.index.mapping import IndexMap
from fmtcli.index.sizes import Shape, c_strides, dot, refined_strides

Array = NDArray[Any]

BYTES_PER_THREAD = 1024 * 1024  # of elements moved; below this, starting a thread costs more than it saves
SHARES_PER_THREAD = 8  # several, so that one slow core does not hold up the others


@lru_cache(maxsize=256)
def _plans(mapping: IndexMap, itemsize: int, source: Shape, target: Shape) -> list[tuple[CopyPlan, int, int]]:
    """For each block under these strides, the kernel's plan and the offset on each side."""
    rank = len(mapping.source_shape)
    plans = []
    for origin, loops in mapping.blocks:
        axes = tuple(Axis(count, dot(step[:rank], source), dot(step[rank:], target)) for count, step in loops)
        plans.append((plan_copy(axes, itemsize), dot(origin[:rank], source), dot(origin[rank:], target)))
    return plans


def copies(mapping: IndexMap, itemsize: int, source: View, target: View, shares: int = 1) -> Iterator[Task]:
    """The mapping as calls of the kernel, at most `shares` for each block."""
    for plan, from_offset, to_offset in _plans(mapping, itemsize, source.strides, target.strides):
        sides = (source.memory, source.offset + from_offset, target.memory, target.offset + to_offset)
        share = -(-plan.pieces // shares)
        for first in range(0, plan.pieces, share):
            yield partial(plan.run, *sides, first, min(first + share, plan.pieces))


def view_of(array: Array, fine_shape: Shape) -> View:
    """Any non-empty array, however strided, as the span of bytes that it lies in."""
    if array.flags.c_contiguous:
        return View(array.reshape(-1).view(np.uint8), 0, c_strides(fine_shape, array.itemsize))
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides)]
    lowest = tuple(slice(-1, None) if reach < 0 else slice(1) for reach in reaches)
    first_bytes = array[(*lowest, ...)].reshape(1).view(np.uint8)
    memory = as_strided(first_bytes, (sum(map(abs, reaches)) + array.itemsize,), (1,))
    offset = -sum(reach for reach in reaches if reach < 0)
    return View(memory, offset, refined_strides(array.shape, array.strides, fine_shape))


def rearrange(array: Array, mapping: IndexMap, shape: Shape, threads: int) -> Array:
    """A new C-order array of `shape`, with zero bytes wherever the mapping puts nothing."""
    itemsize = array.itemsize
    memory = new_bytes(math.prod(shape) * itemsize, zeroed=not mapping.fills_target)
    if mapping.blocks and itemsize:
        source = view_of(array, mapping.source_shape)
        target = View(memory, 0, c_strides(mapping.target_shape, itemsize))
        threads = min(threads, mapping.moved * itemsize // BYTES_PER_THREAD)
        if threads > 1:
            run_tasks(copies(mapping, itemsize, source, target, threads * SHARES_PER_THREAD), threads)
        else:
            for copy in copies(mapping, itemsize, source, target):
                copy()
    return np.ndarray(shape, array.dtype, memory)
