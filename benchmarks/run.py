"""Runs the benchmarks and prints their tables: python benchmarks/run.py [PART...] [--update-docs]"""

import argparse
import os
import tempfile
from pathlib import Path

import casts
import chart
import containers
import hints
import in_memory
import on_disk
import pages
import quantised
import schemes
import sub_byte
import sweep
import whole_models
import with_steps
import with_values

from fmtcli.engine import native

ROOT = Path(__file__).resolve().parent.parent
PAGE, README = ROOT / "docs" / "performance.md", ROOT / "README.md"


def in_memory_with_chart(arguments):
    text, main = in_memory.run(arguments.rounds or 11)
    if arguments.update_docs:
        chart.draw(main, PAGE.with_suffix(".svg"))
    return text


PARTS = {
    "memory": in_memory_with_chart,
    "files": lambda arguments: on_disk.run_large(arguments.rounds or 5, not arguments.skip_huge),
    "values": lambda arguments: with_values.run(arguments.rounds or 5),
    "steps": lambda arguments: with_steps.run(arguments.rounds or 5),
    "chains": lambda arguments: sweep.run(arguments.rounds or 2),
    "nibbles": lambda arguments: sub_byte.run(arguments.rounds or 5),
    "casts": lambda arguments: casts.run(arguments.rounds or 3),
    "quantised": lambda arguments: quantised.run(arguments.rounds or 5),
    "schemes": lambda arguments: schemes.run(arguments.rounds or 5),
    "hints": lambda arguments: hints.run(arguments.rounds or 2),
    "models": lambda arguments: containers.run(arguments.rounds or 2, not arguments.skip_huge),
    "frameworks": lambda arguments: containers.run_written(arguments.rounds or 3),
    "ranks": lambda arguments: whole_models.run(arguments.rounds or 3),
    "small": lambda arguments: on_disk.run_small(arguments.rounds or 7),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--rounds", type=int, help="timed runs of each contender")
    parser.add_argument(
        "--skip-huge", action="store_true", help="use no file over 1 GiB; a full run needs 21 GiB of disk"
    )
    parser.add_argument(
        "--update-docs", action="store_true", help="rewrite docs/performance.md and the README's figures"
    )
    arguments = parser.parse_args()
    if not set(arguments.parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    for note in native.absence_notes():
        parser.error(note)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for part in arguments.parts or PARTS:
            text = PARTS[part](arguments)
            print(text, end="\n\n", flush=True)
            if arguments.update_docs:
                page = pages.with_figures(PAGE.read_text("utf-8"), part, text)
                PAGE.write_text(page, "utf-8")
                README.write_text(pages.with_headlines(README.read_text("utf-8"), page), "utf-8")


if __name__ == "__main__":
    main()
