"""fmtcli layouts"""

import shutil
import textwrap
from collections.abc import Iterable
from typing import Any

import click

from fmtcli.cli import options, terminal
from fmtcli.cli.options import REPORTING, TENSOR, Command
from fmtcli.cli.picture import PADDING, draw, example_for, example_packing, is_legible
from fmtcli.index.sizes import show
from fmtcli.layouts import descriptions as formulas
from fmtcli.layouts.binding import require_partner
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.letters import are_positions, is_nchw
from fmtcli.layouts.names import Spec, parse_layout
from fmtcli.layouts.table import ASCEND, FRACTAL_ORDERS, LAYOUTS, OTHER_STACKS, PACKED, PLAIN
from fmtcli.layouts.tiling import refuse_unused_groups
from fmtcli.tensors.option_table import of_convert
from fmtcli.tensors.options import Options
from fmtcli.text import flag, spelt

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
        "These layouts need named axes: a plain order such as NCHW, or 4-D ND, which is read as NCHW. "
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
