"""Strided views of a file, as PyTorch saves them. They may have gaps, repeats and overlaps."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fmtcli import interrupts
from fmtcli.engine.regions import Region
from fmtcli.engine.spools import tensor_spool
from fmtcli.index.sizes import Shape, c_strides

_PIECE_BYTES = 8 * 1024 * 1024


def reach(shape: Shape, strides: Shape, itemsize: int) -> int:
    """From the first byte of a view to the end of its last element.

    >>> reach((2, 3), (40, 4), 4), reach((0, 3), (40, 4), 4)
    (52, 0)
    """
    return itemsize + sum((size - 1) * stride for size, stride in zip(shape, strides)) if all(shape) else 0


def dense(view: Region) -> Region:
    """The same elements as a region that the engine can read, given one whose strides may be any that are not negative.

    A view whose axes are only in another order, as after a transposition, stays where it is. Any other is gathered in a
    temporary file, in the order that it lies in, so that both files are passed through once.
    """
    outermost_first = view.order[::-1]
    shape = tuple(view.shape[axis] for axis in outermost_first)
    strides = tuple(view.strides[axis] for axis in outermost_first)
    packed = c_strides(shape, view.itemsize)
    by_axis = dict(zip(outermost_first, packed))
    region = replace(view, strides=tuple(by_axis.get(axis, 0) for axis in range(len(view.shape))))
    if strides == packed or 0 in view.shape:
        return region
    spool, done = tensor_spool(math.prod(shape) * view.itemsize), 0
    for piece in _pieces(view, view.offset, shape, strides):
        interrupts.check()
        spool.write(piece, done)
        done += len(piece)
    return replace(region, file=spool, offset=0)


def _pieces(view: Region, offset: int, shape: Shape, strides: Shape) -> Iterator[bytes]:
    """The elements in C order."""
    span = reach(shape, strides, view.itemsize)
    if max(span, math.prod(shape) * view.itemsize) <= _PIECE_BYTES:
        memory = np.empty(span, np.uint8)
        view.file.read_runs(memory, [offset], span)
        yield np.ndarray(shape, f"V{view.itemsize}", memory, strides=strides).tobytes()
    elif shape[0] == 1:
        yield from _pieces(view, offset, shape[1:], strides[1:])
    else:
        half = shape[0] // 2
        yield from _pieces(view, offset, (half, *shape[1:]), strides)
        yield from _pieces(view, offset + half * strides[0], (shape[0] - half, *shape[1:]), strides)
