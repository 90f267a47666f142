"""Makes a command from rows of the table of options. Values stay text here: their parsers also serve Python."""

import re
import shlex
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import click

from fmtcli.errors import FmtError
from fmtcli.layouts.table import LAYOUTS
from fmtcli.tensors.option_table import COMMON, HEADINGS, PRINTING, TABLE
from fmtcli.text import Dialect, StandIn, flag

if TYPE_CHECKING:
    from fmtcli.files.opening import Access


def completing(*words: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Shell completion of layout names, and of these words."""

    def complete(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        names = (*(layout.name for layout in LAYOUTS), *words)
        return [name for name in names if name.upper().startswith(typed.upper())]

    return complete


class Row(click.Option):
    """An option of the table. The arguments after the keyword are what one command has otherwise."""

    def __init__(self, keyword: str, flags: str = "", heading: str = "", **changes: Any) -> None:
        row = TABLE[keyword]
        self.heading = heading or row.heading
        settings: dict[str, Any] = {"help": row.help, "metavar": row.metavar, "multiple": row.may_repeat}
        if row.metavar is None:
            settings["is_flag"] = True
        elif row.metavar == "LAYOUT":
            settings["shell_complete"] = completing()
        else:
            settings["type"] = click.Path(readable=False) if row.metavar == "PATH" else row.number
        if row.metavar and not row.may_repeat:  # click would keep the last value in silence
            settings |= {"multiple": True, "callback": _only_value}
        super().__init__([*(flags or row.flags).split(), keyword], **settings | changes)


def _only_value(ctx: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
    """One value may be given again, also in another spelling."""
    for other in () if ctx.resilient_parsing else values[1:]:
        parse = TABLE[option.name or ""].parse
        if other != values[0] and not (parse and parse(other) == parse(values[0])):
            first, second = str(values[0]).strip(), str(other).strip()
            raise FmtError(f"{option.opts[0]} is given as '{first}' and as '{second}'; give only one of them")
    return values[0] if values else None


class Flags(Dialect):
    def option(self, keyword: str, value: str | None) -> str:
        word = TABLE[keyword].flags.split()[0] if keyword in TABLE else keyword
        return word if value is None else f"{word} {shlex.quote(value)}"

    def command(self, name: str) -> str:
        return f"`fmtcli {name}`"


class Command(click.Command):
    def __init__(
        self, name: str, *, options: list[str | Row], stand_ins: Mapping[str, StandIn] | None = None, **settings: Any
    ) -> None:
        """`options` are rows, and keywords with spaces between them. Under each heading, --help keeps their order."""
        super().__init__(name, **settings)
        for each in options:
            self.params += map(Row, each.split()) if isinstance(each, str) else [each]
        self.dialect = Flags([each.name or "" for each in self.params if isinstance(each, Row)], stand_ins or {})

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        for heading in HEADINGS:
            under = [each for each in options if getattr(each, "heading", PRINTING) == heading]  # --help is no row
            if lines := [line for each in under if (line := each.get_help_record(ctx))]:
                with formatter.section(heading):
                    formatter.write_dl(lines)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with self.dialect.spoken():
            try:
                _, _, met = self.make_parser(ctx).parse_args(list(args))
            except click.NoSuchOption as error:
                self._refuse_other_name(error.option_name)
                raise
            rest = super().parse_args(ctx, args)
            order = [each.name for each in met if each.name in ("perm", "steps")]
            if "perm" in order and "steps" in order[order.index("perm") :] and not ctx.resilient_parsing:
                raise FmtError(
                    f"{flag('perm')} runs after every {flag('steps')}, but is typed before one; "
                    "type it last, or write it as a step"
                )
        return rest

    def _refuse_other_name(self, typed: str) -> None:
        """Python's keyword for an option, or the flag that another command has for it."""
        for row in TABLE.values():
            is_meant = typed in row.flags.split() or typed[2:].replace("-", "_") == row.keyword
            if is_meant and row.keyword in (*self.dialect.keywords, *self.dialect.stand_ins):
                own = self.dialect.spell(flag(row.keyword))
                if own.startswith("--"):  # a stand-in may be other advice
                    raise FmtError(f"{self.name} has no option {typed}; give {own}")

    def invoke(self, ctx: click.Context) -> Any:
        with self.dialect.spoken():
            return super().invoke(ctx)


class NegativeNumbers(Command):
    """Lets `-1,3,224,224` be an argument. A leading space hides it from click, and the parsers ignore that space."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_numbers = re.compile(r"-[\d.][^a-df-wyzA-DF-WYZ]*").fullmatch
        return super().parse_args(ctx, [" " + each if is_numbers(each) else each for each in args])


def may_fork() -> bool:
    """Only if the process is the command's own, as `main.run` is told."""
    return bool(click.get_current_context().obj)


def access(given: dict[str, Any]) -> "Access":
    from fmtcli.files.opening import Access

    return Access(given.get("input_container"), given["ignore_record"], may_fork())


# Options that go together in several commands.
TENSOR = "groups dtype c0 m0 soc reshape_type input_size hidden_size state_size"
STORED = "src origin_shape origin shape input_container"
READING = "tensor exclude ignore_record threads"
MOVES = "steps perm depthwise"
REPORTING = "as_json quiet"
INFERRING: list[str | Row] = [
    Row("origin", "--origin --from", COMMON, help="The plain layout in which DIMS is written."),
    Row("dst", "--dst --to", help="The layout that you want."),
    f"{MOVES} {TENSOR} holder",
]
