"""What every command does beyond click's own."""

import re
from collections import Counter

import click

from fmtcli import live_warnings
from fmtcli.cli.headings import write_options
from fmtcli.errors import FmtError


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
                live_warnings.warn(warning)
        return rest


class NegativeNumbers(Command):
    """Lets `-1,3,224,224` be an argument. A leading space hides it from click, and the parsers ignore that space."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_numbers = re.compile(r"-[\d.][^a-df-wyzA-DF-WYZ]*").fullmatch
        return super().parse_args(ctx, [" " + each if is_numbers(each) else each for each in args])
