"""fmtcli shape"""

import re
import sys
from typing import Any

import click

from fmtcli.cli import terminal
from fmtcli.cli.options import INFERRING, REPORTING, NegativeNumbers
from fmtcli.errors import FmtError, about
from fmtcli.index.sizes import Shape, show
from fmtcli.tensors.conversion import Conversion
from fmtcli.tensors.dims import parse_shape
from fmtcli.tensors.options import Options
from fmtcli.tensors.shapes import WHEN_INFERRING, ShapeReport, infer, report, with_named_axes
from fmtcli.text import read_typed


def facts(
    conversion: Conversion, report: ShapeReport, assumes_dtype: bool, common_only: bool = False
) -> list[tuple[str, str]]:
    """`common_only` leaves out what differs from one shape to the next."""
    rows = [("dtype", report.dtype + (" (assumed; --dtype changes it)" if assumes_dtype else ""))]
    if report.formula:
        rows.append(("formula", f"{report.dst} is {report.formula}"))
    if report.c0:
        rows.append(("C0", f"{report.c0}, {conversion.c0_source}"))
    if common_only:
        return rows
    packing = conversion.target
    if (report.groups or 1) > 1:
        merged_groups, channel_blocks = packing.quantities.get("G"), packing.quantities.get("C1")
        rows.append(("groups", terminal.groups(report.groups, report.enlarge, merged_groups, channel_blocks)))
    if report.held_shape is not None:
        rows.append(("held as", f"{show(report.held_shape)} {report.holder}"))
    if report.bytes is not None:
        rows.append(("size", terminal.size_and_padding(report.bytes, report.padding_bytes or 0)))
    return [("from", f"{report.origin} {show(report.shape)}"), ("to", f"{report.dst} {show(report.out_shape)}"), *rows]


def _axis_map(axes: tuple[Shape, ...]) -> str:
    return " ".join(f"[{show(each)}]" for each in axes)


def lines(conversion: Conversion, report: ShapeReport) -> list[str]:
    """For --explain."""
    from fmtcli.layouts.descriptions import filled_in, padding_causes

    packing = with_named_axes(conversion)
    causes = [f"{cause}: {factor:.2f} times the size" for cause, factor in padding_causes(packing)]
    sections = {
        "expanded": [show(report.expanded)] if report.expanded != report.shape else [],
        "formula": filled_in(packing),
        "padding": causes or ["unknown" if report.padding_bytes is None else "none"],
        "aligned": ["not a multiple for each axis" if report.aligned is None else show(report.aligned)],
        "src_to_dst": [_axis_map(report.src_to_dst)],
        "dst_to_src": [_axis_map(report.dst_to_src)],
    }
    rows = [
        ("", "" if number else label, line)
        for label, section in sections.items()
        for number, line in enumerate(section)
    ]
    return terminal.columns(rows)


# JSON has these keys only where they have a value.
_OPTIONAL = ("ge_shape", "holder", "held_shape", "formula")


def _typed_shapes() -> list[Shape]:
    shapes = []
    with about("stdin"):
        for number, line in enumerate(read_typed(sys.stdin.buffer).splitlines(), 1):
            text = re.split(r"#(?!\S)", line)[0].strip()  # a comment, which a spreadsheet's #REF! is not
            if text.strip(",;"):
                with about(f"line {number}"):
                    shapes.append(parse_shape(text, unknown_allowed=True))
        if not shapes:
            raise FmtError("there are no shapes in it; give one on each line")
    return shapes


def _shapes(dims: tuple[str, ...]) -> list[Shape]:
    words = [each.strip() for each in dims]
    if len(words) > 1 and all(word.removeprefix("-").isdigit() or word == "?" for word in words):
        raise FmtError(f"'{' '.join(words)}' would be {len(words)} shapes; for one, use commas: {','.join(words)}")
    if any(word.endswith((",", "\N{FULLWIDTH COMMA}")) for word in words[:-1]):
        raise FmtError(f"the shell has cut '{' '.join(words)}' at its spaces; put it in quotes, or leave them out")
    return [
        each
        for word in words
        for each in (_typed_shapes() if word == "-" else [parse_shape(word, unknown_allowed=True)])
    ]


@click.command("shape", cls=NegativeNumbers, options=[*INFERRING, "explain", REPORTING], stand_ins=WHEN_INFERRING)
@click.argument("dims", nargs=-1, required=True)
def command(dims: tuple[str, ...], explain: bool, as_json: bool, quiet: bool, **given: Any) -> None:
    """Print the shape that a tensor has in another layout.

    DIMS is a shape, such as 1,3,224,224 or 1x3x224x224 or "[1, 3, 224, 224]". Write -1 or ? for an unknown size. Give
    `-` to read shapes from stdin, one on each line. Without --dtype, the type is float16.

    \b
    Examples:
      fmtcli shape --origin NCHW --dst NC1HWC0 1,3,224,224
      fmtcli shape --origin ND --dst NZ --dtype int8 -1,4096 4096,11008
      fmtcli shape --origin HWCN --dst FRACTAL_Z:32 --explain 3,3,4,128
      fmtcli shape --origin NCHW --perm 0,2,3,1 1,3,224,224
    """
    parsed = Options.among(given)
    conversions = [infer(shape, parsed) for shape in _shapes(dims)]
    if quiet and not (as_json or explain):
        terminal.result(*(show(each.target.shape) for each in conversions))
        return
    reports = [report(conversion, parsed) for conversion in conversions]
    for conversion, each in zip(conversions, reports):
        if as_json:
            terminal.result_json({key: value for key, value in vars(each).items() if key not in _OPTIONAL or value})
        else:
            terminal.result(show(each.out_shape), *(lines(conversion, each) if explain else ()))
    if not (quiet or as_json):
        assumes_dtype = parsed.dtype is None
        terminal.facts(facts(conversions[0], reports[0], assumes_dtype, common_only=len(reports) > 1))
    notes = () if as_json else (note for each in reports for note in each.notes)
    terminal.remarks(notes, quiet=quiet)
