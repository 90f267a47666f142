"""fmtcli show"""

import shutil
import sys
from typing import TYPE_CHECKING, Any

import click

from fmtcli.cli import options, terminal
from fmtcli.cli.options import READING, REPORTING, STORED, TENSOR, NegativeNumbers
from fmtcli.index.sizes import show
from fmtcli.tensors.option_table import WHEN_READING
from fmtcli.tensors.options import Options

if TYPE_CHECKING:
    from fmtcli.jobs.show import Shown


def _lines(shown: "Shown") -> list[str]:
    import numpy as np

    from fmtcli.jobs.show import EDGE

    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 80
    threshold = 0 if shown.is_shortened else sys.maxsize
    text = np.array2string(shown.elements, width, floatmode="unique", threshold=threshold, edgeitems=EDGE)
    return [terminal.printable(line) for line in text.split("\n")]


def _plain(value: Any) -> Any:
    """What JSON has no number for, such as NaN, becomes text."""
    if isinstance(value, list):
        return [_plain(each) for each in value]
    is_finite = isinstance(value, float) and abs(value) <= sys.float_info.max
    return value if is_finite or isinstance(value, int | str) else str(value)


def _entry(shown: "Shown") -> dict[str, Any]:
    return {
        "name": shown.name,
        "dtype": shown.dtype.name,
        "shape": shown.shape,
        "values": _plain(shown.elements.tolist()),
    }


def _described(shown: "Shown") -> str:
    whole = " ".join(filter(None, (shown.dtype.name, shown.letters, show(shown.whole_shape))))
    if shown.shape == shown.whole_shape:
        return whole
    return f"{whole}; the index selects " + (f"the shape {show(shown.shape)}" if shown.shape else "one element")


@click.command("show", cls=NegativeNumbers, options=[STORED, TENSOR, READING, REPORTING], stand_ins=WHEN_READING)
@click.argument("input", metavar="FILE", type=click.Path(readable=False, allow_dash=True))
@click.argument("index", required=False, default="")
def command(as_json: bool, quiet: bool, index: str, **given: Any) -> int:
    """Print a tensor's values in logical order, whatever its layout.

    INDEX selects a part of the tensor. Write it as in NumPy, with numbers, slices, `...` or one list. If the file holds
    many tensors, choose one with --tensor. Long output is shortened, except with --json. Only the values that are
    printed are read.

    \b
    Examples:
      fmtcli show w.FRACTAL_Z.npy '[3, :4]'
      fmtcli show model.safetensors --tensor lm_head.weight '[-1]'
      fmtcli show out.bin --dtype fp16 --from NZ --origin-shape 200,300
    """
    from fmtcli.jobs.show import chosen_tensors, parse_index, part
    from fmtcli.log import Log
    from fmtcli.values.selecting import NameFilter

    selection, names, log = parse_index(index), NameFilter(given["tensor"], given["exclude"]), Log()
    with chosen_tensors(given["input"], Options.among(given), names, options.access(given), log) as chosen:
        parts = [part(opened, selection, may_shorten=not as_json) for opened in chosen]
    many = len(parts) > 1
    notes, warnings = log.notes(many), log.warnings(many)
    if as_json:
        terminal.result_json({"tensors": list(map(_entry, parts)), "notes": notes, "warnings": warnings})
    else:
        for shown in parts:
            terminal.result(*([f"{terminal.printable(shown.name)}:"] if many else []), *_lines(shown))
        if not quiet:
            terminal.facts([(shown.name, _described(shown)) for shown in parts])
    terminal.remarks(notes, warnings, quiet=quiet)
    return 0
