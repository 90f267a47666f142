"""The README's figures, taken from the tables of docs/performance.md."""

import re
import textwrap


def column(page, part, heading, rows=""):
    """From the first table of a part, the last number of each cell whose row matches `rows`."""
    table = re.search(f"(?s)<!-- {part} -->\n(.*?)\n(?:\n|<!--)", page)[1]
    headings, _, *lines = (line.strip("| ").split(" | ") for line in table.splitlines())
    cells = (line[headings.index(heading)] for line in lines if re.search(rows, " ".join(line)))
    return [float(cell.split()[-1]) for cell in cells]


def span(ratios):
    return " to ".join(dict.fromkeys(f"{ratio:.1f}" for ratio in (min(ratios), max(ratios))))


def text(page):
    in_memory = span(column(page, "memory", "fmtcli"))
    on_files = span(column(page, "files", "`--no-sync`, times `cp`", "^1 GiB"))
    casts = span(column(page, "values", "Times the conversion", "--cast"))
    peak = max(column(page, "files", "Peak MiB"))
    return textwrap.fill(
        f"On two cores, a conversion in memory takes {in_memory} times as long as `ndarray.copy`, depending on the "
        f"dtype (geometric means over five shapes). A 1 GiB file takes {on_files} times as long as `cp`, with "
        f"`--no-sync`. With a cast among float32, float16 and bfloat16, a conversion takes {casts} times as long as "
        f"without the cast. Memory does not grow with the file: these files need at most {peak:.0f} MiB.",
        120,
    )
