"""Applies a mapping to arrays in memory."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from fmtcli.engine.kernel import Axis, View, plan_copy, run_copy
from fmtcli.engine.threads import Task, run_tasks
from fmtcli.layouts.mapping import Mapping
from fmtcli.layouts.sizes import Shape, c_strides, dot, refined_strides

Array = NDArray[Any]

BYTES_PER_THREAD = 1024 * 1024  # below this, starting a thread costs more than it saves
SHARES_PER_THREAD = 4  # a few, so that one slow core does not hold up the others


def copies(mapping: Mapping, itemsize: int, source: View, target: View, shares: int = 1) -> Iterator[Task]:
    """The mapping as calls of the kernel, at most `shares` for each block."""
    rank = len(mapping.source_shape)
    for origin, loops in mapping.blocks:
        axes = (Axis(count, dot(step, source.strides), dot(step[rank:], target.strides)) for count, step in loops)
        plan = plan_copy(tuple(axes), itemsize)
        source_offset = source.offset + dot(origin, source.strides)
        target_offset = target.offset + dot(origin[rank:], target.strides)
        share = -(-len(plan.tiles) // shares)
        for start in range(0, len(plan.tiles), share):
            part = slice(start, start + share)
            yield partial(run_copy, plan, source.memory, source_offset, target.memory, target_offset, part)


def view_of(array: Array, fine_shape: Shape) -> View:
    """Any non-empty array, however strided, as the span of bytes that it lies in."""
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides)]
    lowest = tuple(slice(-1, None) if reach < 0 else slice(1) for reach in reaches)
    first_bytes = array[(*lowest, ...)].reshape(1).view(np.uint8)
    memory = as_strided(first_bytes, (sum(map(abs, reaches)) + array.itemsize,), (1,))
    offset = -sum(reach for reach in reaches if reach < 0)
    return View(memory, offset, refined_strides(array.shape, array.strides, fine_shape))


def rearrange(array: Array, mapping: Mapping, shape: Shape, threads: int) -> Array:
    """A new C-order array of `shape`, with zero bytes wherever the mapping puts nothing."""
    itemsize = array.itemsize
    memory = (np.empty if mapping.fills_target else np.zeros)(math.prod(shape) * itemsize, np.uint8)
    if mapping.blocks and itemsize:
        source = view_of(array, mapping.source_shape)
        target = View(memory, 0, c_strides(mapping.target_shape, itemsize))
        threads = max(1, min(threads, memory.size // BYTES_PER_THREAD))
        run_tasks(copies(mapping, itemsize, source, target, threads * SHARES_PER_THREAD), threads)
    return np.ndarray(shape, array.dtype, memory)
