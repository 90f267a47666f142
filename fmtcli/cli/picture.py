"""Draws a small tensor as a layout stores it."""

import itertools
import math

from fmtcli.dtypes import DTYPES
from fmtcli.errors import FmtError
from fmtcli.index.sizes import round_up, show
from fmtcli.layouts.layout import Example, Layout
from fmtcli.layouts.names import parse_origin
from fmtcli.layouts.packing import Packing, bind
from fmtcli.layouts.parameters import TENSOR_PARAMETERS, Parameters
from fmtcli.layouts.tiling import choose_tiles
from fmtcli.tensors.options import Options

PADDING = "."
_GAP = "  "
_MOST_CELLS = 100_000


def example_packing(layout: Layout, example: Example, given: Parameters, options: Options) -> Packing:
    """The layout's example under the user's parameters. A dtype or a chip asks for its real tiles."""
    usual = example.parameters.only("m0") if layout.fixed_c0 else example.parameters
    usual = usual.only(*TENSOR_PARAMETERS) if options.dtype or options.soc else usual
    parameters = choose_tiles(layout, given.over(usual), options.dtype or DTYPES["float16"], options.soc).parameters
    groups, shape = given.groups or 1, example.shape
    if groups > 1:  # the examples that take groups have N first
        shape = (round_up(shape[0], groups), *shape[1:])
    packing = bind(layout, parse_origin(example.origin), shape, parameters)
    packing.require_placement()
    if math.prod(packing.shape) > _MOST_CELLS:
        raise FmtError(f"the picture would have more than {_MOST_CELLS:,} cells; give fewer groups or smaller tiles")
    return packing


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
