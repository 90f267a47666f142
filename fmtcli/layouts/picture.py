"""Draws a small tensor as a layout stores it."""

import itertools
import math

from fmtcli.layouts.packing import Packing
from fmtcli.layouts.sizes import show

PADDING = "."
_GAP = "  "


def _tile(title: str, rows: list[list[str]], cell_width: int) -> list[str]:
    """A framed grid. A long run of rows that are all padding is counted, not drawn."""
    lines = []
    for is_padding, run in itertools.groupby(rows, key=lambda row: set(row) == {PADDING}):
        drawn = [" ".join(cell.rjust(cell_width) for cell in row) for row in run]
        lines += [drawn[0], f"x {len(drawn)} rows"] if is_padding and len(drawn) > 3 else drawn
    width = max(map(len, lines))
    rule = "+" + "-" * (width + 2) + "+"
    framed = [title, rule, *(f"| {line.center(width)} |" for line in lines), rule]
    return [line.ljust(max(len(title), len(rule))) for line in framed]


def draw(packing: Packing, width: int) -> list[str]:
    """The stored tensor as tiles of its last two axes, in memory order. Elements count from 1 in the origin's order."""
    cells = [PADDING] * math.prod(packing.shape)
    for number, index in enumerate(itertools.product(*map(range, packing.origin_shape)), 1):
        cells[packing.offset(index)] = str(number)
    *outer, height, lanes = packing.shape if len(packing.shape) > 1 else (1, *packing.shape)
    rows = (cells[start : start + lanes] for start in range(0, len(cells), lanes))
    cell_width = max(map(len, cells))
    tiles = [
        _tile(f"[{show(index)}]" if index else "", list(itertools.islice(rows, height)), cell_width)
        for index in itertools.product(*map(range, outer))
    ]
    across = max(1, (width + len(_GAP)) // (len(tiles[0][0]) + len(_GAP)))
    lines: list[str] = []
    for start in range(0, len(tiles), across):
        side_by_side = itertools.zip_longest(*tiles[start : start + across], fillvalue=" " * len(tiles[0][0]))
        lines += (_GAP.join(parts).rstrip() for parts in side_by_side)
    return lines
