"""Runs the benchmarks and prints their tables: python benchmarks/run.py [PART...] [--update-docs]"""

import argparse
import os
import re
import tempfile
from pathlib import Path

import chart
import in_memory
import on_disk
import sub_byte
import with_values

from fmtcli.engine import native

DOCS = Path(__file__).resolve().parent.parent / "docs"
PARTS = ("memory", "files", "values", "nibbles", "small")


def measure(part, arguments):
    if part == "files":
        return on_disk.run_large(arguments.rounds or 5, not arguments.skip_huge)
    if part == "values":
        return with_values.run(arguments.rounds or 5)
    if part == "nibbles":
        return sub_byte.run(arguments.rounds or 5)
    if part == "small":
        return on_disk.run_small(arguments.rounds or 15)
    text, main = in_memory.run(arguments.rounds or 11)
    if arguments.update_docs:
        chart.draw(main, DOCS / "performance.svg")
    return text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--rounds", type=int, help="timed runs of each contender")
    parser.add_argument(
        "--skip-huge", action="store_true", help="leave out the 10 GiB tensor, which needs 21 GiB of disk"
    )
    parser.add_argument(
        "--update-docs", action="store_true", help="rewrite the tables and chart of docs/performance.md"
    )
    arguments = parser.parse_args()
    if not set(arguments.parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    for note in native.absence_notes():
        parser.error(note)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for part in arguments.parts or PARTS:
            text = measure(part, arguments)
            print(text, end="\n\n", flush=True)
            if arguments.update_docs:
                page = DOCS / "performance.md"
                before, after = re.split(f"(?s)<!-- {part} -->.*?<!-- end -->", page.read_text())
                page.write_text(f"{before}<!-- {part} -->\n{text}\n<!-- end -->{after}")


if __name__ == "__main__":
    main()
