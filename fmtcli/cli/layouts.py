"""fmtcli layouts: lists the layouts, or draws a small tensor as one stores it."""

import itertools
import math
import shutil
import textwrap
from collections.abc import Iterable
from typing import Any

import click

from fmtcli.cli import options, terminal
from fmtcli.cli.options import REPORTING, TENSOR, Command
from fmtcli.dtypes import DTYPES
from fmtcli.errors import FmtError
from fmtcli.index.sizes import round_up, show
from fmtcli.layouts import descriptions as formulas
from fmtcli.layouts.binding import require_partner
from fmtcli.layouts.formula import check_values
from fmtcli.layouts.layout import Example, Layout, are_positions, in_customary_order, is_nchw
from fmtcli.layouts.names import Spec, parse_layout
from fmtcli.layouts.packing import Packing, bind
from fmtcli.layouts.parameters import TENSOR_PARAMETERS, Parameters
from fmtcli.layouts.table import ASCEND, FRACTAL_ORDERS, LAYOUTS, ND, OTHER_STACKS, PACKED, PLAIN, plain_layout
from fmtcli.layouts.tiling import choose_tiles, refuse_unused_groups
from fmtcli.tensors.option_table import of_convert
from fmtcli.tensors.options import Options
from fmtcli.text import flag, spelt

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


_OTHER_LAYOUTS = (
    "A formula lists the stored axes, with the digits of each index: n,c/16,h,w,c%16.",
    "A tag of oneDNN or TVM is a formula too: nChw16c, OIhw4i16o4i.",
    "A word such as MK or BSHD is a plain layout, where the other side has its letters.",
)


def _wrapped(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(text, width, initial_indent=indent, subsequent_indent=indent + ("  " if indent else ""))


def _title(layout: Layout) -> str:
    number = "" if layout.number is None else f" ({layout.number})"
    return layout.name + number + (f", also {', '.join(layout.aliases)}" if layout.aliases else "")


def _details(layout: Layout) -> list[str]:
    requires = formulas.requirements(layout)
    return [f"shape [{formulas.shape_formula(layout)}]", *([f"requires {'; '.join(requires)}"] if requires else [])]


def _section(heading: str, layouts: Iterable[Layout], width: int) -> list[str]:
    lines = ["", *_wrapped(heading, width)]
    for layout in layouts:
        lines += _wrapped(f"{_title(layout)}: {layout.use}", width, "  ")
        lines += (line for detail in _details(layout) for line in _wrapped(detail, width, "      "))
    return lines


def _paragraphs(heading: str, paragraphs: Iterable[str], width: int) -> list[str]:
    return ["", heading, *(line for paragraph in paragraphs for line in _wrapped(paragraph, width, "  "))]


def _pairs() -> tuple[str, ...]:
    named = ", ".join(layout.name for layout in PACKED if is_nchw(layout.logical_axes))
    unnamed = ", ".join(layout.name for layout in PACKED if not layout.names_axes and not layout.shape_only)
    shape_only = ", ".join(layout.name for layout in PACKED if layout.shape_only)
    return (
        "Each layout converts to every other, also from packed to packed, if the tensor meets what both require.",
        "These layouts need named axes: a plain order such as NCHW. "
        f"D must be 1 unless the layout has a D axis: {named}.",
        f"These layouts take the last axes of any tensor: {unnamed}.",
        f"{shape_only} has a shape only, and its data cannot be converted.",
    )


def _listing(width: int) -> list[str]:
    return [
        "Plain layouts",
        *(f"  {_title(layout)}" for layout in LAYOUTS if layout.is_plain),
        f"  and any other order of the letters {PLAIN[0].name} or NCDHW",
        *_section("Packed layouts", ASCEND, width),
        *_section("Ascend's fractal orders, in which letter case matters", FRACTAL_ORDERS, width),
        *_section("Layouts of other stacks", OTHER_STACKS, width),
        *_paragraphs("Any other layout", _OTHER_LAYOUTS, width),
        *_paragraphs("Which pairs convert", _pairs(), width),
    ]


def _picture(spec: Spec, given: Options, width: int) -> list[str]:
    layout, parameters = spec.layout, spec.parameters.joined(given.parameters, "the layout")
    if layout.shape_only:
        return _wrapped(f"There is no picture, as {layout.shape_only}.", width)
    example = layout.example or example_for(layout, parameters)
    packing = example_packing(layout, example, parameters, given)
    if layout.typed_as and not is_legible(packing):
        return _wrapped("There is no picture, as the tiles are too large; `fmtcli locate` finds any element.", width)
    used = "".join(f", {name}={value}" for name, value in packing.parameters.given().items())
    caption = (
        f"{packing.origin.name} {show(packing.origin_shape)}{used} is stored as {show(packing.shape)}. "
        f"Its elements are numbered from 1, and '{PADDING}' is padding. "
        "Memory runs along each row, then down, then to the next tile."
    )
    return [*_wrapped(caption, width), "", *draw(packing, width)]


def _page(spec: Spec, given: Options, width: int) -> list[str]:
    layout = spec.layout
    placement = layout.placement
    details = [*_details(layout), *(f"where {line}" for line in placement.definitions)]
    details += [f"element [{formulas.index_formula(layout)}]", *(f"where {line}" for line in placement.index_formulas)]
    if layout.number is None and (layout.is_free_word or not layout.is_plain):
        details += map(spelt, formulas.explanation(layout))
    lines = _wrapped(f"{_title(layout)}: {layout.use}", width)
    lines += (line for detail in details for line in _wrapped(detail, width, "  "))
    return [*lines, "", *_picture(spec, given, width)]


@click.command("layouts", cls=Command, options=[TENSOR, REPORTING], stand_ins=of_convert("src", "origin"))
@click.argument("layout", required=False, shell_complete=options.completing())
def command(layout: str | None, as_json: bool, quiet: bool, **given: Any) -> None:
    """List the layouts, or draw one. It may be a formula or a tag.

    A picture has small tiles, unless options say otherwise.

    \b
    Examples:
      fmtcli layouts
      fmtcli layouts FRACTAL_NZ
      fmtcli layouts FRACTAL_Z:groups=2
      fmtcli layouts OIhw2i4o2i
      fmtcli layouts k/4,m,k%4
    """
    spec = None if layout is None else parse_layout(layout)
    chosen = Options.among(given)
    if spec:
        typed = spec.layout.typed_as
        if typed and typed.isalpha() and not are_positions(typed):  # any other word is likelier a mistyped name
            require_partner(spec.layout, None)
        refuse_unused_groups(chosen.parameters.over(spec.parameters), spec.layout)
        sizing = ("soc", "dtype") if "c0" in spec.layout.parameters else ()
        notes = spec.layout.spelling_notes + chosen.ignored({*spec.layout.parameters, *sizing})
    else:
        notes = tuple(f"{flag(name)} is ignored: name a layout to draw" for name in chosen.names)
    width = min(max(shutil.get_terminal_size().columns, 40), 120)
    if as_json:
        terminal.result_json({"layouts": [formulas.describe(each) for each in ([spec.layout] if spec else LAYOUTS)]})
    else:
        terminal.result(*(_page(spec, chosen, width) if spec else _listing(width)))
    terminal.remarks(notes, quiet=quiet)
