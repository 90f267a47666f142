"""Runs the manual's examples, and puts their real output into its pages: python docs/make_pages.py [PAGE...]

The code blocks of a page run in order, in a fresh folder that holds the samples:

- `console`: each line after a `$` runs, and its output is shown. It must succeed, but `diff` may find a difference.
  If it ends in `# refused`, it must stop with an error.
- `sh` and `python`: each line or block must succeed, and its output is not shown.
- `toml`: the block is saved under the name that its first line gives.

commands.md is made from the commands' own help. The example of a cluster needs the `cluster` extra.
"""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import click

from fmtcli.cli import main
from fmtcli.cli.main import COMMANDS, cli
from fmtcli.tensors.option_table import HEADINGS

ROOT = Path(__file__).resolve().parent.parent
DEVELOPERS_PAGES = ("architecture.md", "performance.md")  # their commands are the tests and the benchmarks
PAGES = [ROOT / "README.md", *(page for page in sorted(ROOT.glob("docs/*.md")) if page.name not in DEVELOPERS_PAGES)]
SETUP = "cp -r examples try && cd try && python make_samples.py"
INSTALLS = "python3 -m venv"  # the README's first two commands begin so, and have a test of their own
BLOCK = re.compile(r"(?ms)^```(\w+)\n(.*?)^```$")
LINE = r"((?:.*\\\n)*.*)\n"  # a backslash continues it


def in_shell(command, folder, variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"} | variables
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, shell=True, cwd=folder, env=environment, text=True, check=False, **streams)
    return done.returncode, done.stdout


def in_this_process(command, folder):
    screen = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with redirect_stdout(screen), redirect_stderr(screen), ExitStack() as stack:
        stack.callback(os.chdir, os.getcwd())
        os.chdir(folder)
        status = main.run(shlex.split(command.replace("\\\n", ""), comments=True)[1:])
    return status, screen.buffer.getvalue().decode()


def run(command, folder, statuses=(0,), **variables):
    """What a user sees. Starting Python takes longer than most of these commands, so a simple one needs no shell."""
    is_simple = command.startswith("fmtcli ") and not re.search(r"[|&;<>$*()\[]", re.sub("'.*?'", "", command))
    with patch.dict(os.environ, COLUMNS="100"):
        status, output = in_this_process(command, folder) if is_simple else in_shell(command, folder, variables)
    if status not in statuses:
        raise RuntimeError(f"exit status {status} of\n{command}\n{output}")
    return output


def make_samples(parent):
    shutil.copytree(ROOT / "examples", Path(parent, "examples"))
    run(SETUP, parent)
    return Path(parent, "try")


def with_real_output(page, folder):
    with ExitStack() as stack:
        variables = {}
        if "$SCHEDULER" in page:
            from distributed import LocalCluster

            cluster = LocalCluster(
                n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
            )
            variables["SCHEDULER"] = stack.enter_context(cluster).scheduler_address

        def session(line):
            statuses = (2,) if line.endswith("# refused") else (0, 1) if line.startswith("fmtcli diff") else (0,)
            return f"$ {line}\n{run(line, folder, statuses, **variables)}"

        def after_running(block):
            language, code = block.groups()
            if language == "console":
                lines = re.findall(rf"(?m)^\$ {LINE}", code)
                return f"```console\n{''.join(map(session, lines))}```"
            if language == "toml":
                Path(folder, re.match(r"# (\S+\.toml)\n", code)[1]).write_text(code, encoding="utf-8")
            elif language == "python":
                run('python -c "$CODE"', folder, CODE=code)
            elif language == "sh" and SETUP not in code and not code.startswith(INSTALLS):
                for line in re.findall(LINE, code):
                    run(line, folder, **variables)
            return block[0]

        return BLOCK.sub(after_running, page)


def command_reference():
    """Each option stands once: under its command, or under the commands that share it."""
    root = click.Context(cli, info_name="fmtcli", **cli.context_settings)
    contexts = [click.Context(cli.get_command(root, name), root, name) for name in COMMANDS]
    owners = defaultdict(list)
    for context in contexts:
        for option in sorted(filter(is_row, context.command.params), key=lambda row: HEADINGS.index(row.heading)):
            owners[option.get_help_record(context)].append(context.info_name)
    groups = defaultdict(list)
    for record, names in owners.items():
        groups[tuple(names)].append(record)

    parts = [
        "# Commands",
        "This page is made from the commands' own help, which also has examples: add `--help` to any command.\n"
        "Options that several commands have are listed once, under [Shared options](#shared-options).",
    ]
    for context in contexts:
        help_text = click.HelpFormatter(width=100)
        help_text.write_usage(context.command_path, " ".join(context.command.collect_usage_pieces(context)))
        help_text.write_paragraph()
        help_text.write_text(re.sub(r"(?m)^    ", "", context.command.help.partition("\b")[0]))
        own = groups.pop((context.info_name,), [])
        parts += [f"## {context.command_path}", text_block(help_text.getvalue() + (f"\n{listed(own)}" if own else ""))]
    parts.append("## Shared options")
    for names in sorted(groups, key=len, reverse=True):
        others = [f"`{name}`" for name in COMMANDS if name not in names]
        takers = ", ".join(f"`{name}`" for name in names)
        if len(others) < len(names):
            takers = "every command" + (f" except {', '.join(others)}" if others else "")
        parts += [f"For {takers}:", text_block(listed(groups[names]))]
    return "\n\n".join(parts) + "\n"


def is_row(parameter):
    return hasattr(parameter, "heading")


def listed(options):
    formatter = click.HelpFormatter(width=100)
    formatter.write_dl(options)
    return formatter.getvalue()


def text_block(text):
    return f"```text\n{text}```"


def current(page, samples, folder):
    """The text that the page should have. `folder` is a new one, for its commands."""
    if page.name == "commands.md":
        return command_reference()
    return with_real_output(page.read_text(encoding="utf-8"), shutil.copytree(samples, folder))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        made = make_samples(scratch)
        for each in map(Path, sys.argv[1:] or PAGES):
            each.write_text(current(each, made, Path(scratch, each.stem)), encoding="utf-8")
            for picture in re.findall(r"!\[.*\]\((.*\.png)\)", each.read_text(encoding="utf-8")):
                shutil.copy(Path(scratch, each.stem, picture), each.parent)
