"""Options that several commands share. Values stay text here: the parsers that check them also serve Python."""

import re
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from fmtcli import log, text
from fmtcli.errors import FmtError
from fmtcli.layouts.table import LAYOUTS
from fmtcli.tensors.options import OPTIONS, Options
from fmtcli.tensors.steps import TRANSFORMS, Transform

_COMMON = "Common options"  # also takes every option that the table does not name
_HEADINGS = {
    _COMMON: "--from --to --output --a-layout --b-layout --atol --rtol --groups --dtype --force",
    "Describing an input that has no record": (
        "--origin-shape --origin --shape --a-dtype --b-dtype --input-layout --input-shape --weight-layout "
        "--weight-shape --input-container --ignore-record"
    ),
    "Choosing tensors": "--tensor --exclude --rules --only --drop --pair --input-tensor --weight-tensor",
    "Steps": " ".join([*(text.as_flag(transform.option) for transform in TRANSFORMS), "--cast-all"]),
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


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_options(self.get_params(ctx), ctx, formatter)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, met = self.make_parser(ctx).parse_args(list(args))
        rest = super().parse_args(ctx, args)
        # click keeps an option's last value in silence, where `--perm A --perm B` looks like two steps.
        for option, count in Counter(() if ctx.resilient_parsing else met).items():
            if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                warning = f"{option.opts[0]} is given {count} times, and only the last value is used"
                if ctx.params.get("strict"):
                    raise FmtError(f"--strict stops at a warning: {warning}")
                log.warn_now(warning)
        return rest


class NegativeNumbers(Command):
    """Lets `-1,3,224,224` be an argument. A leading space hides it from click, and the parsers ignore that space."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_numbers = re.compile(r"-[\d.][^a-df-wyzA-DF-WYZ]*").fullmatch
        return super().parse_args(ctx, [" " + each if is_numbers(each) else each for each in args])


if TYPE_CHECKING:
    from fmtcli.files.opening import Access

Decorator = Callable[[Any], Any]


def completing(*words: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Shell completion of layout names, and of these words."""

    def complete(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        names = (*(layout.name for layout in LAYOUTS), *words)
        return [name for name in names if name.upper().startswith(typed.upper())]

    return complete


def layout_option(*names: str, help: str, also: tuple[str, ...] = ()) -> Decorator:
    return click.option(*names, metavar="LAYOUT", help=help, shell_complete=completing(*also))


def flag(*names: str, help: str) -> Decorator:
    return click.option(*names, is_flag=True, help=help)


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _step(transform: type[Transform]) -> Decorator:
    return click.option(
        text.as_flag(transform.option),
        transform.option,
        metavar=transform.metavar,
        help=transform.help,
        multiple=transform.may_repeat,
    )


def about_tensors(given: dict[str, Any]) -> Options:
    """Those of a command's arguments that describe tensors or change them."""
    return Options.parse(**{name: value for name, value in given.items() if name in OPTIONS})


def may_fork() -> bool:
    """Only if the process is the command's own, as `main.run` is told."""
    return bool(click.get_current_context().obj)


def access(given: dict[str, Any]) -> "Access":
    from fmtcli.files.opening import Access

    return Access(given.get("input_container"), given["ignore_record"], may_fork())


tensor = together(
    click.option("--groups", metavar="N", help="The number of groups of the convolution."),
    click.option(
        "--c0",
        metavar="N",
        help="The width of a tile. Default: 16 for most types, 32 for 1-byte types, 64 for 4-bit types.",
    ),
    click.option("--m0", metavar="N", help="The height of an NZ tile, or m0 in a formula. Default: 16."),
    click.option(
        "--soc", metavar="CHIP", help="Use the C0 and M0 of this chip. Give its name or its CANN platform .ini file."
    ),
    click.option(
        "--dtype", metavar="DTYPE", help="The type of the elements, such as fp16 or bf16. The bytes are not changed."
    ),
    click.option("--input-size", metavar="N", help="The input size of a recurrent layer."),
    click.option("--hidden-size", metavar="N", help="The hidden size of a recurrent layer."),
    click.option("--state-size", metavar="N", help="The state size of a recurrent layer. Default: the hidden size."),
    click.option(
        "--reshape-type",
        metavar="AXES",
        help="Which axes a shape has, if it has fewer than its layout. For example, CH.",
    ),
)
printing = together(
    flag("--json", "as_json", help="Print JSON on stdout, in place of the result and the summary."),
    flag("-q", "--quiet", help="Print only results, warnings and errors."),
)
origin = together(
    layout_option("--origin", help="The plain layout in which --origin-shape is written."),
    click.option(
        "--origin-shape", metavar="DIMS", help="The logical shape of a packed tensor that has no record, or `whole`."
    ),
)
stored = together(
    layout_option("--from", "src", help="The layout of the input. An input with a record does not need this."),
    origin,
    click.option("--shape", metavar="DIMS", help="The stored shape of a raw input."),
    click.option("--input-container", metavar="KIND", help="Read the input as this kind of file, such as raw."),
)
holder = click.option(
    "--holder", metavar="DTYPE", help="The integers that hold 4-bit or 2-bit elements: uint8, int8 or int32."
)
ignore_record = flag("--ignore-record", help="Ignore the layout records, and use only the options.")
reading = together(
    click.option("--tensor", multiple=True, metavar="GLOB", help="Work only on these tensors. May be repeated."),
    click.option("--exclude", multiple=True, metavar="GLOB", help="Do not work on these tensors. May be repeated."),
    ignore_record,
    click.option(
        "--threads", type=int, metavar="N", help="The number of threads. Default: the number of usable cores."
    ),
)
steps = together(*(_step(transform) for transform in TRANSFORMS if transform.moves))
inferring = together(
    layout_option("--origin", "--from", "origin", help="The plain layout in which DIMS is written."),
    layout_option("--dst", "--to", "dst", help="The layout that you want."),
    steps,
    tensor,
    holder,
)
writing = together(
    *(_step(transform) for transform in TRANSFORMS if not transform.moves),
    click.option(
        "--container",
        metavar="KIND",
        help="The kind of output: npy, npz, h5, safetensors, raw or sharded. Default: from the output's name.",
    ),
    flag("-f", "--force", help="Replace an existing output."),
)
