"""fmtcli diff"""

import sys
from typing import TYPE_CHECKING, Any

import click

from fmtcli.cli import options, summary, terminal
from fmtcli.errors import counted
from fmtcli.index.sizes import show
from fmtcli.layouts.names import parse_layout

if TYPE_CHECKING:
    from fmtcli.jobs.diff.mismatch_map import MismatchMap
    from fmtcli.jobs.diff.run import TensorDiff

_MOST_IN_DETAIL = 5  # tensors; the others get a line each
_LEGEND = ". none wrong   - under 10%   + under 90%   # more"


def _headline(tensor: "TensorDiff") -> str:
    if tensor.mismatches is None or tensor.elements is None:
        return f"{tensor.name}: {tensor.reason}"
    allowed = ", which is allowed" if tensor.equal else ""
    share = terminal.share(tensor.mismatches, tensor.elements)
    return f"{tensor.name}: {tensor.mismatches:,} of {counted(tensor.elements, 'element')} differ ({share}){allowed}"


def _details(tensor: "TensorDiff") -> list[str]:
    lines = []
    if tensor.max_abs_error is not None:
        relative = "" if tensor.max_rel_error is None else f", {tensor.max_rel_error:.6g} relative to B"
        lines.append(f"largest error: {tensor.max_abs_error:.6g}{relative}")
    if tensor.not_finite:
        lines.append(f"NaN or infinity against another value: {counted(tensor.not_finite, 'element')}")
    rows = [
        (show(each.index), show(each.a_index), each.a, show(each.b_index), each.b) for each in tensor.first_mismatches
    ]
    return lines + (terminal.columns([("index", "in A at", "A", "in B at", "B"), *rows]) if rows else [])


def _drawn(where: "MismatchMap") -> list[str]:
    down, across = (
        None if axis is None else f"{where.letters[axis] if where.letters else f'axis {axis}'} ({cell} to a cell)"
        for axis, cell in zip(where.axes, where.cell)
    )
    rows = ["".join(".-+#"[(each > 0) + (each >= 0.1) + (each >= 0.9)] for each in row) for row in where.shares()]
    lines = terminal.columns([(str(number * where.cell[0]) if down else "", row) for number, row in enumerate(rows)])
    return [(f"down: {down}; " if down else "") + f"across: {across}", *lines, _LEGEND]


@click.command("diff")
@click.argument("a", type=click.Path(readable=False, allow_dash=True))
@click.argument("b", type=click.Path(readable=False, allow_dash=True))
@options.layout_option("--a-layout", help="A's layout. Not needed where it has a record.")
@options.layout_option("--b-layout", help="B's layout.")
@click.option("--atol", type=float, metavar="X", help="Compare values, and allow |a - b| up to atol + rtol * |b|.")
@click.option("--rtol", type=float, metavar="X", help="The relative part of that.")
@click.option("--max-mismatch", type=float, metavar="SHARE", help="Compare values, and allow this share to differ.")
@options.origin
@options.tensor
@options.reading
@options.printing
def command(as_json: bool, quiet: bool, **given: Any) -> int:
    """Compare two files by logical position, whatever their layouts.

    Padding is ignored. The comparison is bit for bit unless a tolerance is given. When many elements differ, other
    readings of the same bytes are tried, and one that matches is named. Exits 1 on a difference.

    \b
    Examples:
      fmtcli diff w.npy w.FRACTAL_Z_3D.npy
      fmtcli diff golden.npy out.bin --a-layout NCHW --b-layout NC1HWC0 \\
        --dtype fp16 --atol 1e-3 --rtol 1e-3
      fmtcli diff golden.npy Conv2D.conv1.6.1.1700000000000000 --tensor output0
    """
    from fmtcli.jobs.diff.comparing import parse_tolerance
    from fmtcli.jobs.diff.run import Comparison
    from fmtcli.jobs.names import NameFilter

    comparison = Comparison(
        options.about_tensors(given),
        None if given["a_layout"] is None else parse_layout(given["a_layout"]),
        None if given["b_layout"] is None else parse_layout(given["b_layout"]),
        parse_tolerance(given["atol"], given["rtol"], given["max_mismatch"]),
        NameFilter(given["tensor"], given["exclude"]),
        options.access(given),
        given["threads"],
    )
    comparison.maps = {} if sys.stderr.isatty() and not (quiet or as_json) else None
    result = comparison.run(given["a"], given["b"])
    different = [tensor for tensor in result.tensors if not tensor.equal]
    if as_json:
        terminal.result_json(result)
    else:
        for number, tensor in enumerate(each for each in result.tensors if not each.equal or each.mismatches):
            in_detail = number < _MOST_IN_DETAIL
            lines = (_details(tensor) if in_detail else []) + ([f"hint: {tensor.hint}"] if tensor.hint else [])
            terminal.result(terminal.printable(_headline(tensor)), *(f"  {line}" for line in lines))
            if in_detail and comparison.maps and tensor.name in comparison.maps:
                summary.facts([("", line) for line in _drawn(comparison.maps[tensor.name])])
        if result.equal or len(result.tensors) > 1:
            terminal.result(
                "equal" if result.equal else f"{len(different):,} of {len(result.tensors):,} tensors differ"
            )
    if result.equal and not (quiet or as_json):
        elements = counted(sum(each.elements or 0 for each in result.tensors), "element")
        largest = max(each.max_abs_error or 0.0 for each in result.tensors)
        how = f"by value; the largest error is {largest:.6g}" if comparison.tolerance else "bit for bit"
        summary.facts([("compared", f"{counted(len(result.tensors), 'tensor')}, {elements}, {how}")])
    terminal.remarks(result.notes, result.warnings, quiet=quiet)
    return 0 if result.equal else terminal.DIFFERENT
