"""Everything that `convert` is told."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import field
from typing import Any

from fmtcli.errors import FmtError
from fmtcli.files.opening import Access
from fmtcli.immutable import immutable
from fmtcli.jobs.convert.rules import GivenRules, parse_given
from fmtcli.limits import MAX_RANKS
from fmtcli.tensors.options import OPTIONS, Options
from fmtcli.tensors.steps import Cast
from fmtcli.text import flag, whole_number
from fmtcli.values.selecting import NameFilter, as_patterns


@immutable(eq=False)
class Request:
    input: str
    output: str | None
    options: Options  # the command's own, which a rule may override
    access: Access = field(default_factory=Access)
    container: str | None = None
    names: NameFilter = field(default_factory=NameFilter)
    drop: Sequence[str] = ()
    only: Sequence[str] = ()
    rules: GivenRules = ()
    ranks: int | None = None  # of the output
    cast_all: Cast | None = None
    scheme: str | None = None
    strict: bool = False
    no_record: bool = False
    force: bool = False
    add_to: bool = False
    verify: bool = False
    dry_run: bool = False
    threads: int | None = None
    no_sync: bool = False
    scheduler: str | None = None
    is_one_of_many: bool = False  # so a pattern or an option may do its work in another file
    found_in: tuple[str, ...] = ()  # the folder that the user named, if the input is one of its files

    def __post_init__(self) -> None:
        if "" in (self.input, self.output, *self.rules):
            raise FmtError("a path is empty; is a shell variable unset?")


def _parse_cast_all(value: object) -> Cast:
    cast = Cast.parse(value)
    if cast.dtype.kind != "float":
        raise FmtError(
            f"{flag('cast_all')} casts floats to another float type, not to {cast.dtype.name}; "
            f"use {flag('cast')} for that"
        )
    return cast


def make_request(
    input: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    tensor: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    drop: str | Iterable[str] | None = None,
    only: str | Iterable[str] | None = None,
    rules: object = None,
    ranks: object = None,
    cast_all: object = None,
    input_container: str | None = None,
    ignore_record: bool = False,
    may_fork: bool = False,
    **others: Any,
) -> Request:
    """From arguments as users give them. `others` are options about tensors, and the plain fields of `Request`."""
    return Request(
        os.fsdecode(input),
        None if output is None else os.fsdecode(output),
        Options.among(others),
        Access(input_container, ignore_record, may_fork),
        names=NameFilter.of(tensor, exclude),
        drop=as_patterns(drop),
        only=as_patterns(only),
        rules=parse_given(rules),
        ranks=None if ranks is None else whole_number(flag("ranks"), ranks, most=MAX_RANKS),
        cast_all=None if cast_all is None else _parse_cast_all(cast_all),
        **{name: value for name, value in others.items() if name not in OPTIONS},
    )
