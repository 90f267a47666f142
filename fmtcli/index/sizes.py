"""Shapes, and arithmetic on sizes through which an unknown size flows."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache

from fmtcli.errors import FmtError
from fmtcli.limits import MAX_RANK, MAX_SIZE

Shape = tuple[int, ...]
UNKNOWN = -1


def product(sizes: Iterable[int]) -> int:
    factors = tuple(sizes)
    return UNKNOWN if UNKNOWN in factors else math.prod(factors)


def times(*sizes: int) -> int:
    return product(sizes)


def ceil_div(size: int, tile: int) -> int:
    return UNKNOWN if UNKNOWN in (size, tile) else -(-size // tile)


def round_up(size: int, tile: int) -> int:
    return times(ceil_div(size, tile), tile)


@lru_cache(maxsize=1024)
def c_strides(shape: Shape, itemsize: int = 1) -> Shape:
    """The strides of a C-order array.

    >>> c_strides((2, 3, 4), itemsize=2)
    (24, 8, 2)
    """
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= size
    return tuple(reversed(strides))


def unravel(offset: int, shape: Shape) -> Shape:
    return tuple(offset // stride % size for size, stride in zip(shape, c_strides(shape)))


def sample_indices(shape: Shape, count: int) -> Iterator[Shape]:
    """Indices spread over a shape, the last among them. A step of the golden ratio falls in with no tile size."""
    size = math.prod(shape)
    step = int(size * 0.6180339887) | 1
    while size and math.gcd(step, size) > 1:  # else it would keep to some columns, and repeat itself
        step += 2
    offsets = range(size) if size <= count else ((size - 1 + turn * step) % size for turn in range(count))
    return (unravel(offset, shape) for offset in offsets)


def dot(index: Iterable[int], strides: Iterable[int]) -> int:
    return sum(map(int.__mul__, index, strides))


def show(shape: Iterable[int]) -> str:
    """A shape as users type it: 1,3,224,224."""
    return ",".join(map(str, shape)) or "()"


def check_extent(shape: Shape) -> None:
    if len(shape) > MAX_RANK:
        raise FmtError(f"a shape of {len(shape)} axes is past the limit of {MAX_RANK}")
    if abs(math.prod(filter(None, shape))) > MAX_SIZE:  # an unknown size is -1
        raise FmtError(f"shape {show(shape)} overflows: a size or element count may not pass 2^63 - 1")


def stored_shape(value: object) -> Shape:
    """A shape found in a file, which is checked before anything trusts it."""
    if not isinstance(value, list | tuple) or any(type(size) is not int or size < 0 for size in value):
        raise FmtError(f"{str(value)[:80]} is not a valid shape")
    check_extent(tuple(value))
    return tuple(value)


@lru_cache(maxsize=1024)
def refined_strides(shape: Shape, strides: Shape, fine_shape: Shape) -> Shape:
    """The strides of the same non-empty array when its axes are split into `fine_shape`.

    >>> refined_strides((6, 4), (1, 6), (2, 3, 1, 4))
    (3, 1, 0, 6)
    """
    axes = iter(axis for axis in zip(shape, strides) if axis[0] > 1)
    fine_strides = []
    left, stride = 1, 0
    for size in fine_shape:
        if size > 1 and left == 1:
            left, stride = next(axes)
        left //= size
        fine_strides.append(stride * left if size > 1 else 0)
    return tuple(fine_strides)
