"""Results on stdout; messages and the summary on stderr. Users' text stays text.

A terminal gets the summary from rich. A log or a pipe gets the same words, plain and unwrapped.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, TextIO

from fmtcli import interrupts
from fmtcli.columns import columns as columns
from fmtcli.columns import printable as printable
from fmtcli.columns import share as share
from fmtcli.columns import width_of
from fmtcli.columns import without_empty_columns as without_empty_columns
from fmtcli.errors import counted, system_errors
from fmtcli.text import spelt, spelt_messages

DIFFERENT = 1  # the exit status of a comparison or check that found a difference
_JSON_KEYS = {"src": "from", "dst": "to"}


@contextmanager
def writing(stream: TextIO) -> Iterator[None]:
    """A failure to write results is an error, unless the output is published. That of stderr changes no status."""
    try:
        yield
    except OSError as failure:
        if stream is sys.stderr:
            return
        if not interrupts.is_settled():
            with interrupts.closed_pipe_as_signal(), system_errors("write to stdout"):
                raise
        if not isinstance(failure, BrokenPipeError):
            remarks((), [f"the output is written, but stdout failed: {failure.strerror}"], quiet=True)


def write(stream: TextIO, lines: Iterable[str]) -> None:
    with writing(stream):
        stream.write("".join(line + "\n" for line in lines))
        stream.flush()


def result(*lines: str) -> None:
    write(sys.stdout, lines)


def result_path(path: str) -> None:
    """A script will open this, so bytes that are not UTF-8 go out as they came. A terminal might obey them."""
    shown = "".join(each if "\udc80" <= each <= "\udcff" else printable(each) for each in path)
    if sys.stdout.isatty():
        shown = printable(path)
    with writing(sys.stdout):
        sys.stdout.buffer.write(os.fsencode(shown) + b"\n")
        sys.stdout.flush()


def result_json(document: Any, renames: bool = False) -> None:
    """`renames` gives the fields `src` and `dst` their names on the command line."""
    import json

    def fields(instance: object) -> dict[str, Any]:
        given = instance if isinstance(instance, dict) else vars(instance)
        items = (given | spelt_messages(given)).items()
        return {_JSON_KEYS.get(key, key) if renames else key: value for key, value in items}

    result(json.dumps(fields(document), default=fields, allow_nan=False))


def error(message: str) -> None:
    write(sys.stderr, [f"error: {printable(spelt(message))}"])


def remarks(notes: Iterable[str], warnings: Iterable[str] = (), *, quiet: bool) -> None:
    lines = [f"note: {note}" for note in notes if not quiet] + [f"warning: {warning}" for warning in warnings]
    write(sys.stderr, (printable(spelt(line)) for line in dict.fromkeys(lines)))


def too_wide(rows: Sequence[Sequence[str]], width: int) -> bool:
    return max(map(width_of, columns(rows))) > width


def stacked(rows: Sequence[Sequence[str]], width: int) -> list[str]:
    """For a table that is too wide: a name that leaves no room for its row has a line to itself, and is never cut."""
    room = width - max(map(width_of, columns([("", *row[1:]) for row in rows])))
    fits = [width_of(printable(row[0])) <= room and any(row[1:]) for row in rows]
    details = columns([(row[0] if fit else "", *row[1:]) for row, fit in zip(rows, fits)])
    lines: list[str] = []
    for row, fit, detail in zip(rows, fits, details):
        lines += [detail] if fit else filter(None, (printable(row[0]), detail))
    return lines


def result_table(rows: Sequence[Sequence[str]]) -> None:
    """A heading and a row for each name."""
    import shutil

    rows, width = without_empty_columns(rows), shutil.get_terminal_size().columns
    result(*(stacked(rows, width) if sys.stdout.isatty() and too_wide(rows, width) else columns(rows)))


def size(count: int) -> str:
    """
    >>> size(960), size(27648), size(5 * 2**30)
    ('960 B', '27.0 KiB', '5.0 GiB')
    """
    power = min(max(count.bit_length() - 1, 0) // 10, 6)
    return f"{count / 1024**power:.1f} {' KMGTPE'[power]}iB" if power else f"{count} B"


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
        write(sys.stderr, columns(rows))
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
        table.add_row(*(Text(printable(cell)) for cell in row))  # Text, so that `w[i]` is not markup
    with writing(sys.stderr):
        _console().print(table)


def facts(rows: Rows) -> None:
    """Labels with their values."""
    _print(rows, has_heading=False)


def table(rows: Rows) -> None:
    """The first row is the heading."""
    rows = without_empty_columns(rows)
    if sys.stderr.isatty() and too_wide(rows, width := _console().width):
        write(sys.stderr, stacked(rows, width))  # rich would break names in mid-word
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
            stack.callback(writing(sys.stderr)(bar.stop))
            writing(sys.stderr)(bar.start)()
            return lambda done: bar.advance(task, done)

        yield start


def groups(count: int | None, enlarge: int | None, merged: int | None, blocks: int | None) -> str:
    if not (enlarge and merged and blocks) or min(merged, blocks) < 0:
        return str(count)
    return f"{count}; enlarge factor {enlarge}, {counted(merged, 'merged group')}, {counted(blocks, 'channel block')}"


def size_and_padding(total: int, padding: int | None) -> str:
    words = f"{total:,} bytes" + (f" ({size(total)})" if total >= 2**20 else "")
    if padding:
        return f"{words}, of which {padding:,} ({share(padding, total)}) are padding"
    return words if padding is None else f"{words}, no padding"
