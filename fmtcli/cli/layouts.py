"""fmtcli layouts"""

import shutil
import textwrap
from typing import Any

import click

from fmtcli.cli import options, terminal
from fmtcli.cli.picture import PADDING, draw, example_packing
from fmtcli.index.sizes import show
from fmtcli.layouts import describing as formulas
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.names import Spec, parse_layout
from fmtcli.layouts.table import LAYOUTS, PACKED, PLAIN
from fmtcli.layouts.tiling import refuse_unused_groups
from fmtcli.tensors.options import Options
from fmtcli.text import flag


def _wrapped(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(text, width, initial_indent=indent, subsequent_indent=indent + ("  " if indent else ""))


def _title(layout: Layout) -> str:
    number = "" if layout.number is None else f" ({layout.number})"
    return layout.name + number + (f", also {', '.join(layout.aliases)}" if layout.aliases else "")


def _details(layout: Layout) -> list[str]:
    requires = formulas.requirements(layout)
    return [f"shape [{formulas.shape_formula(layout)}]", *([f"requires {'; '.join(requires)}"] if requires else [])]


def _listing(width: int) -> list[str]:
    lines = ["Plain layouts", *(f"  {_title(layout)}" for layout in LAYOUTS if layout.is_plain)]
    lines += [f"  and any other order of the letters {PLAIN[0].name} or NCDHW", "", "Packed layouts"]
    for layout in PACKED:
        lines += _wrapped(f"{_title(layout)}: {layout.use}", width, "  ")
        lines += (line for detail in _details(layout) for line in _wrapped(detail, width, "      "))
    named = ", ".join(layout.name for layout in PACKED if layout.names_axes)
    unnamed = ", ".join(layout.name for layout in PACKED if not layout.names_axes and not layout.shape_only)
    shape_only = ", ".join(layout.name for layout in PACKED if layout.shape_only)
    pairs = (
        "Each converts to every other, both ways and packed to packed, where the tensor meets what both require.",
        f"These need named axes, so a plain order or 4-D ND (read as NCHW), with D = 1 unless they have a D: {named}.",
        f"These take the last axes of any tensor: {unnamed}.",
        f"{shape_only} has a shape only.",
    )
    return [*lines, "", "Which pairs convert", *(line for pair in pairs for line in _wrapped(pair, width, "  "))]


def _picture(spec: Spec, given: Options, width: int) -> list[str]:
    layout, example = spec.layout, spec.layout.example
    if example is None:
        return _wrapped(f"There is no picture, as {layout.shape_only}.", width)
    packing = example_packing(layout, example, spec.parameters.joined(given.parameters, "the layout"), given)
    used = "".join(f", {name}={value}" for name, value in packing.parameters.given().items())
    caption = (
        f"{example.origin} {show(packing.origin_shape)}{used} is stored as {show(packing.shape)}. Its elements are "
        f"numbered from 1, and '{PADDING}' is padding. Memory runs along each row, then down, then to the next tile."
    )
    return [*_wrapped(caption, width), "", *draw(packing, width)]


def _page(spec: Spec, given: Options, width: int) -> list[str]:
    layout = spec.layout
    placement = layout.placement
    details = [*_details(layout), *(f"where {line}" for line in placement.definitions)]
    details += [f"element [{formulas.index_formula(layout)}]", *(f"where {line}" for line in placement.index_formulas)]
    lines = _wrapped(f"{_title(layout)}: {layout.use}", width)
    lines += (line for detail in details for line in _wrapped(detail, width, "  "))
    return [*lines, "", *_picture(spec, given, width)]


@click.command("layouts")
@click.argument("layout", required=False, shell_complete=options.completing())
@options.tensor
@options.printing
def command(layout: str | None, as_json: bool, quiet: bool, **given: Any) -> None:
    """List the layouts, or draw one.

    A picture has small tiles, unless options say otherwise.

    \b
    Examples:
      fmtcli layouts
      fmtcli layouts FRACTAL_NZ
      fmtcli layouts FRACTAL_Z:groups=2
    """
    spec = None if layout is None else parse_layout(layout)
    chosen = options.about_tensors(given)
    if spec:
        refuse_unused_groups(chosen.parameters.over(spec.parameters), spec.layout)
        sizing = ("soc", "dtype") if "c0" in spec.layout.parameters else ()
        notes = chosen.ignored({*spec.layout.parameters, *sizing})
    else:
        notes = tuple(f"{flag(name)} is ignored: name a layout to draw" for name in chosen.names)
    width = min(max(shutil.get_terminal_size().columns, 40), 120)
    if as_json:
        terminal.result_json({"layouts": [formulas.describe(each) for each in ([spec.layout] if spec else LAYOUTS)]})
    else:
        terminal.result(*(_page(spec, chosen, width) if spec else _listing(width)))
    terminal.remarks(notes, quiet=quiet)
