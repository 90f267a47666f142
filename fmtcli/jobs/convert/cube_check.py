"""Checks that a packed weight convolves as the plain one does. The packed side is never unpacked."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fmtcli.engine import convolution, values
from fmtcli.engine.regions import Region
from fmtcli.engine.stream import load_box
from fmtcli.engine.windows import feed, grid
from fmtcli.errors import VerificationError
from fmtcli.index.mapping import Box, identity
from fmtcli.index.steps import reorder
from fmtcli.jobs.convert.plan import Item
from fmtcli.jobs.convert.writing import new_elements
from fmtcli.layouts.connecting import unpacking
from fmtcli.layouts.packing import Packing
from fmtcli.layouts.placements import CUBE

_PIECE_ELEMENTS = 2**21  # 16 MiB as float64
_TOLERANCE = 1e-12  # of the largest possible sum; the two sides add in different orders


class _Piece(NamedTuple):
    """Some output channels, which make a convolution of their own."""

    packed: Box
    first: int
    count: int  # type: ignore[assignment]
    groups: int


def _pieces(packing: Packing) -> Iterator[_Piece]:
    fine, filters, enlarge = packing.fine_shape, packing.quantities["No"], packing.quantities["E"]
    merged_groups, row_tiles = fine[0], fine[-3]
    tiles = max(1, _PIECE_ELEMENTS * merged_groups * row_tiles // math.prod(fine))
    rows = row_tiles if enlarge > 1 else min(row_tiles, tiles)  # a diagonal is not cut
    for box in grid(Box.whole(fine), (max(1, tiles // row_tiles), *fine[1:-3], rows, *fine[-2:])):
        first = box.start[0] * enlarge * filters + box.start[-3] * CUBE
        if rows == row_tiles:
            count = min(box.shape[0] * enlarge * filters, packing.sizes["n"] - first)
            yield _Piece(box, first, count, count // filters)
        else:
            yield _Piece(box, first, min(box.shape[-3] * CUBE, filters - box.start[-3] * CUBE), 1)


@np.errstate(all="ignore")
def check_convolution(item: Item, source: Region, written: Region) -> str | None:
    """Returns what was skipped and why, if the check cannot be made."""
    assert item.conversion
    packing, dtype = item.conversion.target, item.output.dtype
    if not dtype.has_values or dtype.kind == "complex":
        cause = "the dtype is unknown" if dtype.kind == "opaque" else f"it has no real arithmetic for {dtype.name}"
        return f"the convolution, as {cause},"
    steps = item.conversion.steps + reorder(packing.letters or "", packing.origin_shape, "NCDHW")
    plain = feed(source, unpacking(item.conversion.source.packing, steps))
    packed = feed(written, identity(packing.fine_shape))
    _, channels, *kernel = shape = plain.mapping.target_shape
    layer = convolution.Layer.unit(3)
    random = np.random.default_rng(0)
    for box, first, count, groups in _pieces(packing):
        weight = values.values_of(
            new_elements(item, [load_box(plain, Box((first, 0, 0, 0, 0), (count, *shape[1:])))]), dtype
        )
        tiles = values.values_of(load_box(packed, box), dtype)
        largest = float(np.abs(weight.astype(np.float64)).max()) * 4 * channels * math.prod(kernel)
        if not math.isfinite(largest):
            return "the convolution, as the values are not finite,"
        sample = random.uniform(-4, 4, (1, groups * channels, *kernel[:-1], kernel[-1] + 1))
        expected = convolution.plain(sample, weight.astype(np.float64).reshape(count, *shape[1:]), groups, layer)
        cube = convolution.CubeWeight.of(tiles.astype(np.float64).reshape(box.shape), packing, count)
        found = convolution.cube(convolution.in_blocks(sample, box.shape[-1]), cube, layer)
        wrong = ~(np.abs(found - expected) <= _TOLERANCE * largest)
        if wrong.any():
            channel = first + int(np.argwhere(wrong)[0][1])
            raise VerificationError(f"output channel {channel} does not convolve as that of the plain weight does")
    return None
