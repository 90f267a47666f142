"""What `diff` found, as CSV."""

import csv
import io
import sys
from collections.abc import Iterator

from fmtcli.cli import terminal
from fmtcli.jobs.diff.report import DiffResult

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
        line = io.StringIO()
        csv.writer(line).writerow(_cell(getattr(tensor, name)) for name in columns)
        yield line.getvalue().removesuffix("\r\n")
