"""The `fmtcli` command: finds the subcommand, and turns every way of ending into an exit status."""

import errno
import io
import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

import click

from fmtcli import interrupts, log
from fmtcli.cli import terminal
from fmtcli.errors import FmtError, VerificationError, suggestion
from fmtcli.version import __version__

COMMANDS = ("convert", "shape", "locate", "layouts", "inspect", "show", "diff", "conv")
ERROR = 2


class LazyGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with interrupts.closed_pipe_as_signal():  # --help is printed from here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        with interrupts.closed_pipe_as_signal():
            return super().invoke(ctx)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            command: click.Command = import_module(f"fmtcli.cli.{cmd_name}").command
            return command
        if not ctx.resilient_parsing and not cmd_name.startswith("-"):
            ctx.fail(f"unknown command '{cmd_name}'{suggestion(cmd_name, COMMANDS)}")
        return None


def _show_version(ctx: click.Context, _: click.Parameter, is_given: bool) -> None:
    if is_given:
        from fmtcli.engine import native

        terminal.result(f"fmtcli {__version__}")
        terminal.remarks(native.absence_notes(), quiet=False)
        ctx.exit()


@click.group(
    cls=LazyGroup,
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and exit.",
)
@click.pass_context
def cli(ctx: click.Context) -> None:
    """Convert weights between tensor layouts, and infer their shapes.

    \b
    Examples:
      fmtcli convert w.npy --from DHWCN --to FRACTAL_Z_3D --groups 4
      fmtcli shape --origin NCHW --dst NC1HWC0 1,3,224,224

    The exit status is 0 on success, 1 when a comparison or check finds a difference, and 2 on any error.
    """
    if ctx.invoked_subcommand != "conv":  # idle OpenBLAS threads spin after NumPy's import, on cores that copying needs
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if ctx.invoked_subcommand is None:
        terminal.result(ctx.get_help())


def _described(error: OSError) -> str:
    if error.errno == errno.EBADF:
        return "this command needs stdin or stdout, which is closed"
    return error.strerror if error.strerror and not error.filename else str(error)


def run(arguments: list[str], owns_process: bool = False) -> int:
    """Run one command line, and return its exit status. Commands find `owns_process` as their context's object."""
    interrupts.settle(False)
    try:
        with log.shown_by(lambda text: terminal.remarks((), [text], quiet=True)):
            status: int | None = cli.main(arguments, "fmtcli", standalone_mode=False, obj=owns_process)
        return status or 0
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        terminal.error(
            error.format_message().rstrip(".") + (f"; see `{context.command_path} --help`" if context else "")
        )
    except FmtError as error:
        terminal.error(str(error))
        return terminal.DIFFERENT if isinstance(error, VerificationError) else ERROR
    except MemoryError:
        terminal.error("out of memory")
    except OSError as error:
        terminal.error(_described(error))
    except Exception as error:
        if os.environ.get("FMTCLI_TRACEBACK"):
            raise
        terminal.error(f"internal error, {type(error).__name__}: {error}; set FMTCLI_TRACEBACK=1 to see where")
    return ERROR


def _occupy_closed_streams() -> None:
    """Else a file would get the number of a closed stream. Opened the wrong way round, it still fails."""
    for name, mode, flags in (("stdin", "r", os.O_WRONLY), ("stdout", "w", os.O_RDONLY), ("stderr", "w", os.O_RDONLY)):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, flags), mode))


def main() -> NoReturn:
    _occupy_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    interrupts.install()
    try:
        status = run(sys.argv[1:], owns_process=True)
        interrupts.ignore()
    except interrupts.Interrupted as stop:
        status = 128 + stop.signal_number
    if status < ERROR:
        with suppress(OSError):  # the status is settled
            sys.stdout.flush()
            sys.stderr.flush()
    # All is cleaned up. The usual way out would take a twentieth of a short command's time, Python would complain of a
    # closed pipe, and some versions of the HDF5 library would crash on a file that they could not close.
    os._exit(status)
