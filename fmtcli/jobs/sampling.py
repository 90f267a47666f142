"""Single elements, found by a layout's formula on plain integers. This bypasses blocks, windows and the kernel."""

import math
from collections.abc import Iterator

import numpy as np

from fmtcli.engine.kernel import Bytes
from fmtcli.engine.regions import Region
from fmtcli.index.blocks import Index
from fmtcli.index.mapping import Box
from fmtcli.index.sizes import Shape, unravel
from fmtcli.layouts.packing import Packing


def sample_indices(shape: Shape, count: int) -> Iterator[Shape]:
    """Indices spread over a shape, the last among them. A step of the golden ratio falls in with no tile size."""
    size = math.prod(shape)
    step = int(size * 0.6180339887) | 1
    while size and math.gcd(step, size) > 1:  # else it would keep to some columns, and repeat itself
        step += 2
    offsets = range(size) if size <= count else ((size - 1 + turn * step) % size for turn in range(count))
    return (unravel(offset, shape) for offset in offsets)


def element_at(region: Region, packing: Packing, index: Index) -> Bytes:
    place = unravel(packing.offset(index), region.shape)
    element = np.empty(region.itemsize, np.uint8)
    region.read(Box(place, (1,) * len(place)), element)
    return element
