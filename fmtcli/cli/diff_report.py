"""Words what `diff` found: as a map, as a summary, and as CSV."""

import csv
import io
import sys
from collections.abc import Iterator

from fmtcli.cli import terminal
from fmtcli.errors import counted
from fmtcli.jobs.diff.comparing import MismatchMap
from fmtcli.jobs.diff.report import DiffResult
from fmtcli.jobs.diff.request import Criteria
from fmtcli.jobs.diff.wording import cosine_text
from fmtcli.text import spelt_messages

_LEGEND = ". none wrong   - under 10%   + under 90%   # more"


def _mark(share: float) -> str:
    """As in the legend."""
    if share < 0.1:
        return "-" if share else "."
    return "+" if share < 0.9 else "#"


def drawn(where: MismatchMap) -> list[str]:
    scales = []
    for direction, axis, cell in zip(("down", "across"), where.axes, where.cell):
        if axis is not None:
            scales.append(f"{direction}: {where.plane.name_of(axis)} ({cell} to a cell)")
    rows = []
    for number, shares in enumerate(where.shares()):
        start = "" if where.axes[0] is None else str(number * where.cell[0])
        rows.append((start, "".join(map(_mark, shares))))
    return ["; ".join(scales), *terminal.columns(rows), _LEGEND]


def what_was_compared(result: DiffResult, criteria: Criteria) -> list[tuple[str, str]]:
    tensors = result.tensors
    elements = counted(sum(each.elements or 0 for each in tensors), "element")
    how = "by value" if criteria.by_value else "bit for bit"
    rows = [("compared", f"{counted(len(tensors), 'tensor')}, {elements}, {how}")]
    if criteria.by_value:
        largest = max(each.max_abs_error or 0.0 for each in tensors)
        least = min((each.cosine for each in tensors if each.cosine is not None), default=None)
        rows.append(("at worst", f"error {largest:.6g}, cosine {cosine_text(least)}"))
    return rows


_COLUMNS = (
    "name equal mismatches elements not_finite cosine rmse relative_l2 max_abs_error max_rel_error max_abs_index "
    "first_index mismatch_box paired_with hint reason"
)


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):  # in brackets, or a spreadsheet would read 1,200 as a number
        return f"[{', '.join(str(_cell(each)) for each in value)}]"
    if not isinstance(value, str):
        return value
    text = terminal.printable(value) if sys.stdout.isatty() else value
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return "'" + text if is_formula else text


def csv_rows(result: DiffResult) -> Iterator[str]:
    columns = _COLUMNS.split()
    yield ",".join(columns)
    for tensor in result.tensors:
        line, fields = io.StringIO(), vars(tensor) | spelt_messages(vars(tensor))
        csv.writer(line).writerow(_cell(fields[name]) for name in columns)
        yield line.getvalue().removesuffix("\r\n")
