"""Sorts a command's options under headings in --help. An option has the same heading in every command."""

import click

from fmtcli.tensors.transforms import TRANSFORMS
from fmtcli.text import flag

_COMMON = "Common options"  # also takes every option that the table does not name
_HEADINGS = {
    _COMMON: "--from --to --output --a-layout --b-layout --atol --rtol --groups --dtype --force",
    "Describing an input that has no record": (
        "--origin-shape --origin --shape --a-dtype --b-dtype --input-layout --input-shape --weight-layout "
        "--weight-shape --input-container --ignore-record"
    ),
    "Choosing tensors": "--tensor --exclude --rules --only --drop --pair --input-tensor --weight-tensor",
    "Steps": " ".join([*(flag(transform.option) for transform in TRANSFORMS), "--cast-all"]),
    "Parameters of layouts": "--c0 --m0 --soc --holder --reshape-type --input-size --hidden-size --state-size",
    "Checking": "--dry-run --verify --strict",
    "Writing": "--out-dir --container --add-to --no-record --no-sync",
    "Running": "--threads --scheduler",
    "Printing": "--top --map --csv --json --quiet --help",
}
_PLACES = [(name, heading) for heading, names in _HEADINGS.items() for name in names.split()]


def _place(option: click.Parameter) -> tuple[int, str]:
    """The position of its first flag in the table, and the heading there."""
    for position, (name, heading) in enumerate(_PLACES):
        if name in option.opts:
            return position, heading
    return len(_PLACES), _COMMON


def write_options(parameters: list[click.Parameter], ctx: click.Context, formatter: click.HelpFormatter) -> None:
    rows: dict[str, list[tuple[str, str]]] = {heading: [] for heading in _HEADINGS}
    for option in sorted(parameters, key=_place):
        if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
            rows[_place(option)[1]].append(row)
    for heading in filter(rows.get, rows):
        with formatter.section(heading):
            formatter.write_dl(rows[heading])
