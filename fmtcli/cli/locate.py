"""fmtcli locate"""

from typing import Any

import click

from fmtcli.cli import terminal
from fmtcli.cli.options import INFERRING, REPORTING, NegativeNumbers
from fmtcli.index.sizes import show
from fmtcli.tensors.dims import parse_numbers, parse_shape
from fmtcli.tensors.options import Options
from fmtcli.tensors.shapes import WHEN_INFERRING, find, infer


@click.command("locate", cls=NegativeNumbers, options=[*INFERRING, "index offset", REPORTING], stand_ins=WHEN_INFERRING)
@click.argument("dims")
def command(dims: str, index: str | None, offset: int | None, as_json: bool, quiet: bool, **given: Any) -> None:
    """Find where an element is stored, or which element is at an offset.

    \b
    Examples:
      fmtcli locate --origin NCHW --dst FRACTAL_Z 32,20,3,3 --index 3,17,0,0
      fmtcli locate --origin ND --dst NZ 100,60 --offset 0x700
    """
    parsed = Options.among(given)
    conversion = infer(parse_shape(dims), parsed)
    location = find(conversion, None if index is None else parse_numbers(index, "index"), offset)
    place = [
        ("packed index", show(location.packed_index)),
        ("offset", str(location.offset)),
        ("byte offset", str(location.byte_offset)),
    ]
    if location.bit is not None:
        place.append(("bits", f"{location.bit} to {location.bit + conversion.out_dtype.bits - 1}"))
    if as_json:
        terminal.result_json({key: value for key, value in vars(location).items() if (key, value) != ("bit", None)})
    elif index is not None:
        terminal.result(*terminal.columns(place))
    else:
        terminal.result("padding" if location.index is None else show(location.index))
    packing = conversion.target
    context = f"{packing.layout.name} {show(packing.shape)} of {conversion.out_dtype.name}"
    context += " (assumed)" if parsed.dtype is None else ""
    context += f", C0 = {packing.parameters.c0}" if packing.parameters.c0 else ""
    context += f"; packed index {place[0][1]}" if index is None else ""
    notes = [] if as_json else [f"in {context}"]
    terminal.remarks((*notes, *parsed.ignored(conversion.used), *conversion.notes), quiet=quiet)
