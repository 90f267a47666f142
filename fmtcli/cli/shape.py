"""fmtcli shape"""

import re
import sys
from typing import Any

import click

from fmtcli.cli import options, summary, terminal
from fmtcli.cli.command import NegativeNumbers
from fmtcli.errors import FmtError, about
from fmtcli.index.sizes import Shape, show
from fmtcli.tensors.dims import parse_shape
from fmtcli.tensors.inference import infer
from fmtcli.text import read_typed

# JSON has these keys only where they have a value.
_OPTIONAL = ("ge_shape", "holder", "held_shape", "formula", "warnings")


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


@click.command("shape", cls=NegativeNumbers)
@click.argument("dims", nargs=-1, required=True)
@options.inferring
@options.flag("--explain", help="Also print the formula, the causes of padding, the alignment and the axis maps.")
@options.printing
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
    parsed = options.about_tensors(given)
    conversions = [infer(shape, parsed) for shape in _shapes(dims)]
    if quiet and not (as_json or explain):
        terminal.result(*(show(each.target.shape) for each in conversions))
        terminal.remarks((), (warning for each in conversions for warning in each.warnings), quiet=True)
        return
    from fmtcli.cli import explanation
    from fmtcli.tensors.shape_report import report

    reports = [report(conversion, parsed) for conversion in conversions]
    for conversion, each in zip(conversions, reports):
        if as_json:
            terminal.result_json({key: value for key, value in vars(each).items() if key not in _OPTIONAL or value})
        else:
            terminal.result(show(each.out_shape), *(explanation.lines(conversion, each) if explain else ()))
    if not (quiet or as_json):
        assumes_dtype = parsed.dtype is None
        summary.facts(explanation.facts(conversions[0], reports[0], assumes_dtype, common_only=len(reports) > 1))
    notes = () if as_json else (note for each in reports for note in each.notes)
    terminal.remarks(notes, (warning for each in reports for warning in each.warnings), quiet=quiet)
