"""fmtcli diff"""

import sys
from typing import TYPE_CHECKING, Any

import click

from fmtcli.cli import options, summary, terminal
from fmtcli.cli.headings import Command
from fmtcli.errors import FmtError

if TYPE_CHECKING:
    from fmtcli.jobs.diff.request import Request


def _request(given: dict[str, Any], wants_maps: bool) -> "Request":
    from fmtcli.jobs.diff.criteria import Criteria
    from fmtcli.jobs.diff.request import Request, Said, parse_pair, parse_top
    from fmtcli.jobs.names import NameFilter

    return Request(
        options.about_tensors(given),
        Said.parse(given["a_layout"], given["a_dtype"]),
        Said.parse(given["b_layout"], given["b_dtype"]),
        Criteria.parse(given["atol"], given["rtol"], given["max_mismatch"], given["min_cosine"]),
        NameFilter(given["tensor"], given["exclude"]),
        options.access(given),
        parse_pair(given["pair"]),
        parse_top(given["top"]),
        given["threads"],
        wants_maps,
    )


@click.command("diff", cls=Command)
@click.argument("a", type=click.Path(readable=False, allow_dash=True))
@click.argument("b", type=click.Path(readable=False, allow_dash=True))
@options.layout_option("--a-layout", help="A's layout. Not needed where it has a record.")
@options.layout_option("--b-layout", help="B's layout.")
@click.option("--a-dtype", metavar="DTYPE", help="What A's bytes are, where the sides differ.")
@click.option("--b-dtype", metavar="DTYPE", help="What B's bytes are.")
@click.option("--shape", metavar="DIMS", help="The shape of raw input. Without it, two raw files are compared flat.")
@click.option("--atol", type=float, metavar="X", help="Compare values, and allow |a - b| up to atol + rtol * |b|.")
@click.option("--rtol", type=float, metavar="X", help="The relative part of that.")
@click.option("--max-mismatch", type=float, metavar="SHARE", help="Compare values, and allow this share to differ.")
@click.option("--min-cosine", type=float, metavar="X", help="Compare values, and require this cosine similarity.")
@click.option("--pair", metavar="BY", help="Pair tensors by their `names` (the default) or their `values`.")
@click.option("--top", metavar="N", help="List this many mismatches of a tensor. Default: 5.")
@options.flag("--map", "with_map", help="Draw where the mismatches lie, also off a terminal.")
@options.flag("--csv", "as_csv", help="Print a row of figures for each tensor.")
@options.origin
@options.tensor
@options.reading
@options.printing
def command(as_json: bool, as_csv: bool, with_map: bool, quiet: bool, **given: Any) -> int:
    """Compare two files or folders by logical position. B is the golden.

    Layouts do not matter, and padding is ignored. The comparison is bit for bit unless a tolerance is given. When many
    elements differ, likely causes are tried, such as another layout, a factor or a shift, and one that fits is named.
    Exits 1 on a difference.

    \b
    Examples:
      fmtcli diff w.npy w.FRACTAL_Z_3D.npy
      fmtcli diff output.bin golden.bin --dtype fp16 --atol 1e-3
      fmtcli diff out.bin golden.npy --a-layout NC1HWC0 --b-layout NCHW \\
        --dtype fp16 --atol 1e-3 --rtol 1e-3
      fmtcli diff dumps/new dumps/good --min-cosine 0.999
      fmtcli diff source.npz model.om --pair values --rtol 1e-3 --atol 1e-7
    """
    from fmtcli.cli import diff_report as report
    from fmtcli.cli.diff_csv import csv_rows
    from fmtcli.jobs.diff.run import diff_paths

    if as_json and as_csv:
        raise FmtError("--json and --csv cannot both go to stdout; give one of them")
    is_text = not (as_json or as_csv)
    request = _request(given, wants_maps=with_map or (is_text and not quiet and sys.stderr.isatty()))
    findings = diff_paths(given["a"], given["b"], request)
    result, criteria = findings.result, request.criteria
    if as_json:
        terminal.result_json(result)
    else:
        terminal.result(*(csv_rows(result) if as_csv else report.partners(result)))
    told = report.worth_telling(findings, criteria)
    detailed = report.in_detail(told, is_asked_for=with_map or given["top"] is not None)
    mapped = {each.name for each in detailed} & findings.maps.keys()
    for name, lines in report.entries(told, detailed, criteria, may_fold=not findings.is_in_time_order):
        if is_text:
            terminal.result(*lines)
        if name in mapped:
            title = [] if is_text else [name]
            summary.facts([("", line) for line in (*title, *report.drawn(findings.maps[name]))])
    if is_text and result.equal:
        terminal.result("equal")
        if not quiet:
            summary.facts(report.what_was_compared(result, criteria))
    elif is_text and len(result.tensors) > 1:
        terminal.result(f"{sum(not each.equal for each in result.tensors):,} of {len(result.tensors):,} tensors differ")
    terminal.remarks(result.notes, result.warnings, quiet=quiet)
    return 0 if result.equal else terminal.DIFFERENT
