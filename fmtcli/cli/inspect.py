"""fmtcli inspect"""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from fmtcli.cli import options, terminal
from fmtcli.cli.options import READING, REPORTING, STORED, TENSOR, Command
from fmtcli.errors import counted
from fmtcli.folding import fold
from fmtcli.index.sizes import show
from fmtcli.tensors.option_table import WHEN_READING
from fmtcli.tensors.options import Options

if TYPE_CHECKING:
    from fmtcli.jobs.inspect import InspectResult, TensorInfo

_MOST_UNFOLDED = 20
_HEADING = ("tensor", "dtype", "shape", "held as", "layout", "origin", "C0", "groups", "size", "padding")
_STATISTICS = ("min", "max", "mean", "zeros", "not finite")


def _row(tensor: "TensorInfo") -> tuple[str, ...]:
    is_own_origin = tensor.origin_shape is None or (tensor.origin, tensor.origin_shape) == (tensor.layout, tensor.shape)
    return (
        tensor.name,
        tensor.dtype or "unknown",
        "unknown" if tensor.shape is None else show(tensor.shape),
        f"{tensor.holder} {show(tensor.held_shape or ())}" if tensor.holder else "",
        tensor.layout or "",
        "" if is_own_origin else f"{tensor.origin or '?'} {show(tensor.origin_shape or ())}",
        str(tensor.c0 or ""),
        str(tensor.groups) if (tensor.groups or 1) > 1 else "",
        terminal.size(tensor.bytes),
        "" if tensor.padding_bytes is None else terminal.share(tensor.padding_bytes, tensor.bytes),
    )


def _statistics(tensor: "TensorInfo") -> tuple[str, ...]:
    figures = (tensor.min, tensor.max, tensor.mean, tensor.zeros, tensor.not_finite)
    return tuple(map(_figure, figures))


def _figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _table(tensors: "Sequence[TensorInfo]") -> list[tuple[str, ...]]:
    """On a terminal, tensors whose rows are the same share one, and its size is that of each."""
    rows = [_row(each) + _statistics(each) for each in tensors]
    if sys.stdout.isatty() and len(rows) > _MOST_UNFOLDED:
        rows = [(name, *alike[0][1:]) for name, alike in fold(rows, lambda row: row[0], lambda row: row[1:])]
    return [_HEADING + _STATISTICS, *rows]


def _scheme(result: "InspectResult") -> str:
    name = terminal.printable(result.scheme or "")
    if result.block is None:
        return name
    rows, columns = result.block
    return f"{name}, {result.bits} bits, a scale for each block of {rows or 'N'} x {columns or 'K'}"


_OPTIONS = [f"{STORED} {TENSOR} check_padding stats {READING} {REPORTING}"]


@click.command("inspect", cls=Command, options=_OPTIONS, stand_ins=WHEN_READING)
@click.argument("input", metavar="FILE", type=click.Path(readable=False, allow_dash=True))
def command(as_json: bool, quiet: bool, **given: Any) -> int:
    """List the tensors in a file.

    Only the headers are read, unless you give --stats or --check-padding. A layout is shown only if a record, a header
    or --from names it. On a terminal, similar tensors in a long list share one row, such as layers.{0..29}.weight.

    \b
    Examples:
      fmtcli inspect model.safetensors
      fmtcli inspect out.bin --dtype fp16 --stats
      fmtcli inspect w.FRACTAL_Z_3D.npy --check-padding
      fmtcli inspect x.npy --from NZ --origin-shape 100,60 --check-padding
    """
    from fmtcli.jobs.inspect import inspect
    from fmtcli.values.selecting import NameFilter

    parsed, names = Options.among(given), NameFilter(given["tensor"], given["exclude"])
    access = options.access(given)
    result = inspect(given["input"], parsed, names, access, given["check_padding"], given["stats"], given["threads"])
    tensors = result.tensors
    if as_json:
        terminal.result_json(result)
    else:
        terminal.result_table(_table(tensors))
        for tensor in tensors:
            if tensor.nonzero_padding:
                terminal.result(
                    f"{terminal.printable(tensor.name)}: padding is not zero in "
                    f"{counted(tensor.nonzero_padding, 'place')}, the first at offset {tensor.first_nonzero_offset}"
                )
    if not (quiet or as_json):
        known, total = sum(each.layout is not None for each in tensors), sum(each.bytes for each in tensors)
        padding = sum(each.padding_bytes or 0 for each in tensors)
        rows = [(result.container, f"{counted(len(tensors), 'tensor')}, {known or 'none'} with a known layout")]
        rows.append(("size", terminal.size_and_padding(total, padding or None)))
        if result.scheme:
            rows.append(("scheme", _scheme(result)))
        terminal.facts(rows + ([("padding", "all zero")] if result.padding_is_zero else []))
    terminal.remarks(result.notes, result.warnings, quiet=quiet)
    return terminal.DIFFERENT if result.padding_is_zero is False else 0
