"""Plain output: results on stdout, and one-line messages on stderr. Users' text stays text."""

import os
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from fmtcli import interrupts
from fmtcli.errors import system_errors
from fmtcli.text import spelt, spelt_messages

DIFFERENT = 1  # the exit status of a comparison or check that found a difference
_JSON_KEYS = {"src": "from", "dst": "to"}
_WIDEST_ALIGNED = 60  # one very long name should not push every line out


def printable(text: str) -> str:
    r"""With escape, control and direction characters made visible.

    >>> printable("w[0]\x1b[31m\n")
    'w[0]\\x1b[31m\\n'
    """
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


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
    """A script will open this, so bytes that are not UTF-8 go out as they came."""
    shown = "".join(each if "\udc80" <= each <= "\udcff" else printable(each) for each in path)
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


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in text)


def without_empty_columns(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """The first row is the heading."""
    kept = [column for column in range(len(rows[0])) if any(row[column] for row in rows[1:])] or [0]
    return [[row[column] for column in kept] for row in rows]


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Rows as aligned lines. Nothing is cut or wrapped, so that each can be found with grep."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [min(_WIDEST_ALIGNED, max(map(_width, column))) for column in zip(*cells)]
    return [
        "  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(row, widths)).rstrip() for row in cells
    ]


def too_wide(rows: Sequence[Sequence[str]], width: int) -> bool:
    return max(map(_width, columns(rows))) > width


def stacked(rows: Sequence[Sequence[str]], width: int) -> list[str]:
    """For a table that is too wide: a name that leaves no room for its row has a line to itself, and is never cut."""
    room = width - max(map(_width, columns([("", *row[1:]) for row in rows])))
    fits = [_width(printable(row[0])) <= room and any(row[1:]) for row in rows]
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


def share(part: float, whole: float) -> str:
    """A percentage that is 0% or 100% only when it is exactly so."""
    if part in (0, whole):
        return "100%" if part else "0%"
    return "<0.1%" if part < whole / 1000 else f"{min(99.9, 100 * part / whole):.1f}%"
