"""The summary on stderr. A terminal gets it from rich; a log or a pipe gets the same words, plain and unwrapped."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from fmtcli.cli import terminal
from fmtcli.errors import counted

if TYPE_CHECKING:
    from rich.console import Console

Rows = Sequence[Sequence[str]]
_LONG_WORK_BYTES = 128 * 1024 * 1024


def _console() -> "Console":
    from rich.console import Console

    console = Console(stderr=True, highlight=False)
    console.width = console.width or 80  # COLUMNS=0 would print nothing
    return console


def _print(rows: Rows, has_heading: bool) -> None:
    if not sys.stderr.isatty():
        terminal.write(sys.stderr, terminal.columns(rows))
        return
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(
        box=box.SIMPLE_HEAD if has_heading else None, show_header=has_heading, show_edge=False, pad_edge=False
    )
    for number, heading in enumerate(rows[0]):
        table.add_column(heading if has_heading else "", style="" if number else "cyan", overflow="fold")
    table.padding = (0, 0) if has_heading else (0, 1)
    for row in rows[has_heading:]:
        table.add_row(*(Text(terminal.printable(cell)) for cell in row))  # Text, so that `w[i]` is not markup
    with terminal.writing(sys.stderr):
        _console().print(table)


def facts(rows: Rows) -> None:
    """Labels with their values."""
    _print(rows, has_heading=False)


def table(rows: Rows) -> None:
    """The first row is the heading."""
    rows = terminal.without_empty_columns(rows)
    if sys.stderr.isatty() and terminal.too_wide(rows, width := _console().width):
        terminal.write(sys.stderr, terminal.stacked(rows, width))  # rich would break names in mid-word
    else:
        _print(rows, has_heading=True)


@contextmanager
def progress_bar(wanted: bool) -> Iterator[Callable[[int], Callable[[int], object]]]:
    """Yields a function that takes the bytes to do, and returns one to call with those done."""
    with ExitStack() as stack:

        def start(total: int) -> Callable[[int], object]:
            if not wanted or total < _LONG_WORK_BYTES or not sys.stderr.isatty():
                return lambda _: None
            from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

            parts = ("converting", BarColumn(), DownloadColumn(binary_units=True), TimeRemainingColumn())
            bar = Progress(*parts, console=_console(), transient=True, redirect_stdout=False, redirect_stderr=False)
            task = bar.add_task("", total=total)
            stack.callback(terminal.writing(sys.stderr)(bar.stop))
            terminal.writing(sys.stderr)(bar.start)()
            return lambda done: bar.advance(task, done)

        yield start


def groups(count: int | None, enlarge: int | None, merged: int | None, blocks: int | None) -> str:
    if not (enlarge and merged and blocks) or min(merged, blocks) < 0:
        return str(count)
    return f"{count}; enlarge factor {enlarge}, {counted(merged, 'merged group')}, {counted(blocks, 'channel block')}"


def size_and_padding(total: int, padding: int | None) -> str:
    size = f"{total:,} bytes" + (f" ({terminal.size(total)})" if total >= 2**20 else "")
    if padding:
        return f"{size}, of which {padding:,} ({terminal.share(padding, total)}) are padding"
    return size if padding is None else f"{size}, no padding"
