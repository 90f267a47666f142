"""Draws a small tensor as a layout stores it."""

import itertools
import math

from fmtcli.dtypes import DTYPES
from fmtcli.errors import FmtError
from fmtcli.index.sizes import round_up, show
from fmtcli.layouts.formula import check_values
from fmtcli.layouts.layout import Example, Layout
from fmtcli.layouts.letters import in_customary_order
from fmtcli.layouts.packing import Packing, bind
from fmtcli.layouts.parameters import TENSOR_PARAMETERS, Parameters
from fmtcli.layouts.table import ND, plain_layout
from fmtcli.layouts.tiling import choose_tiles
from fmtcli.tensors.options import Options

PADDING = "."
_GAP = "  "
_FRAME = len("|  |")
_MOST_CELLS = 100_000
_COMFORTABLE_CELLS = 128
_MOST_LEGIBLE_CELLS, _MOST_LEGIBLE_COLUMNS = 4096, 256


def example_for(layout: Layout, given: Parameters) -> Example:
    """For a typed formula: small tiles where it leaves them open, and a ragged end to each axis that has tiles."""
    tiles = Parameters(c0=4, m0=3)
    try:
        check_values(layout.formula, given.over(tiles).given())
    except FmtError:  # its numbers were written for real tiles
        tiles = Parameters(c0=16, m0=16)
    digits = [digit for fused in layout.formula.digits(given.over(tiles).given()) for digit in fused]
    padded_to = {digit.axis: digit.divisor for digit in digits if digit.modulus is None}
    axes = in_customary_order(layout.logical_axes)
    sizes = {axis: max(1, padded_to[axis] - 1) for axis in axes}
    cells = math.prod(padded_to.values())
    for axis in sorted(axes, key=lambda axis: padded_to[axis] == 1):
        if 2 * cells <= _COMFORTABLE_CELLS:  # room for a second tile, or a second element
            sizes[axis], cells = padded_to[axis] + 1, 2 * cells
    return Example(axes, tuple(sizes.values()), tiles)


def example_packing(layout: Layout, example: Example, given: Parameters, options: Options) -> Packing:
    """The layout's example under the user's parameters. A dtype or a chip asks for its real tiles."""
    usual = example.parameters.only("m0") if layout.fixed_c0 else example.parameters
    usual = usual.only(*TENSOR_PARAMETERS) if options.dtype or options.soc else usual
    parameters = choose_tiles(layout, given.over(usual), options.dtype or DTYPES["float16"], options.soc).parameters
    groups, shape = given.groups or 1, example.shape
    if groups > 1:  # the examples that take groups have N first
        shape = (round_up(shape[0], groups), *shape[1:])
    packing = bind(layout, ND if example.origin == ND.name else plain_layout(example.origin), shape, parameters)
    packing.require_placement()
    return packing


def is_legible(packing: Packing) -> bool:
    return math.prod(packing.shape) <= _MOST_LEGIBLE_CELLS and packing.shape[-1] <= _MOST_LEGIBLE_COLUMNS


def _row(cells: list[str], cell_width: int, width: int) -> list[str]:
    """A row that is wider than the screen goes on in the next line, after a backslash."""
    texts = [cell.rjust(cell_width) for cell in cells]
    if len(texts) * (cell_width + 1) + _FRAME <= width + 1:
        return [" ".join(texts)]
    fitting = max(1, (width - _FRAME - 1) // (cell_width + 1))
    count = 1 << (fitting.bit_length() - 1)  # a power of two, as tiles mostly are
    *broken, last = (" ".join(texts[start : start + count]) for start in range(0, len(texts), count))
    return [*(line + " \\" for line in broken), last.ljust(count * (cell_width + 1) + 1)]


def _tile(title: str, rows: list[list[str]], cell_width: int, most_width: int) -> list[str]:
    """A framed grid. A long run of rows that are all padding is counted, not drawn."""
    lines: list[str] = []
    for is_padding, run in itertools.groupby(rows, key=lambda row: set(row) == {PADDING}):
        drawn = [_row(row, cell_width, most_width) for row in run]
        if is_padding and len(drawn) > 3:
            lines += [*drawn[0], f"x {len(drawn)} rows"]
        else:
            lines += itertools.chain(*drawn)
    width = max(map(len, lines))
    rule = "+" + "-" * (width + 2) + "+"
    framed = [rule, *(f"| {line.center(width)} |" for line in lines), rule]
    if title:
        framed.insert(0, title)
    return [line.ljust(max(len(title), len(rule))) for line in framed]


def draw(packing: Packing, width: int) -> list[str]:
    """The stored tensor as tiles of its last two axes, in memory order. Elements count from 1 in the origin's order."""
    if math.prod(packing.shape) > _MOST_CELLS:
        raise FmtError(f"the picture would have more than {_MOST_CELLS:,} cells; give fewer groups or smaller tiles")
    cells = [PADDING] * math.prod(packing.shape)
    for number, index in enumerate(itertools.product(*map(range, packing.origin_shape)), 1):
        cells[packing.offset(index)] = str(number)
    *outer, height, lanes = packing.shape if len(packing.shape) > 1 else (1, *packing.shape)
    rows = (cells[start : start + lanes] for start in range(0, len(cells), lanes))
    cell_width = max(map(len, cells))
    tiles = [
        _tile(f"[{show(index)}]" if index else "", list(itertools.islice(rows, height)), cell_width, width)
        for index in itertools.product(*map(range, outer))
    ]
    across = max(1, (width + len(_GAP)) // (len(tiles[0][0]) + len(_GAP)))
    lines: list[str] = []
    for start in range(0, len(tiles), across):
        side_by_side = itertools.zip_longest(*tiles[start : start + across], fillvalue=" " * len(tiles[0][0]))
        lines += (_GAP.join(parts).rstrip() for parts in side_by_side)
    return lines
