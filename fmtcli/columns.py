"""Plain text for reports: users' text made safe to print, aligned columns, and shares."""

import unicodedata
from collections.abc import Sequence

_WIDEST_ALIGNED = 60  # one very long name should not push every line out


def printable(text: str) -> str:
    r"""With escape, control and direction characters made visible.

    >>> printable("w[0]\x1b[31m\n")
    'w[0]\\x1b[31m\\n'
    """
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def width_of(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in text)


def without_empty_columns(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """The first row is the heading."""
    kept = [column for column in range(len(rows[0])) if any(row[column] for row in rows[1:])] or [0]
    return [[row[column] for column in kept] for row in rows]


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Rows as aligned lines. Nothing is cut or wrapped, so that each can be found with grep."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [min(_WIDEST_ALIGNED, max(map(width_of, column))) for column in zip(*cells)]
    return [
        "  ".join(cell + " " * (width - width_of(cell)) for cell, width in zip(row, widths)).rstrip() for row in cells
    ]


def share(part: float, whole: float) -> str:
    """A percentage that is 0% or 100% only when it is exactly so."""
    if part in (0, whole):
        return "100%" if part else "0%"
    return "<0.1%" if part < whole / 1000 else f"{min(99.9, 100 * part / whole):.1f}%"
