"""What people see: in a terminal of 80 columns, without colour, and in a log."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
from contextlib import suppress
from importlib import import_module

import click
import numpy as np
import pytest
from support import COMMAND, ENVIRONMENT, FILES, counting, process, raw_safetensors

import fmtcli
from fmtcli.cli.main import COMMANDS

ODD = FILES / "odd_names.safetensors"
STYLES = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")


def in_terminal(*arguments, **variables):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    environment = {name: value for name, value in ENVIRONMENT.items() if name not in ("COLUMNS", "NO_COLOR")}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([*COMMAND, *map(str, arguments)], env=environment | {"TERM": "xterm"} | variables, **streams):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how Linux says that the other side has closed
            while piece := os.read(ours, 65536):
                shown += piece
    os.close(ours)
    return shown.decode().replace("\r\n", "\n")


def test_names_are_text_in_a_terminal_and_in_a_log():
    line = ("convert", ODD, "--from", "NCHW", "--to", "NHWC", "-o", "out.safetensors", "--force")
    for shown in (in_terminal(*line), process(*line).stderr.decode(), process("inspect", ODD).stdout.decode()):
        for name in raw_safetensors(ODD):
            assert name.replace("\x1b", "\\x1b") in shown
    assert b"\x1b" not in process(*line, "--tensor", "absent\x1b[31m", env=ENVIRONMENT | {"FORCE_COLOR": "1"}).stderr


def test_names_survive_json_and_an_ascii_terminal(cli):
    assert {tensor["name"] for tensor in cli("inspect --json", ODD).json["tensors"]} == set(raw_safetensors(ODD))
    done = process("inspect", ODD, env=ENVIRONMENT | {"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0 and b"\\u" in done.stdout


def test_a_chinese_character_is_two_columns_wide(cli):
    np.savez("m.npz", **{"卷积层权重": counting((2,)), "ten_letter": counting((2,))})
    chinese, latin = (line for line in cli("inspect m.npz").out.splitlines() if "float16" in line)
    assert chinese == latin.replace("ten_letter", "卷积层权重")


def test_a_table_fits_80_columns_and_no_color_means_no_colour():
    line = ("convert", FILES / "keras2_model.h5", "--from=HWCN", "--to=FZ", "--tensor=*/conv/*", "-fo", "o.h5")
    coloured, plain = in_terminal(*line), in_terminal(*line, NO_COLOR="1")
    assert "\x1b[36m" in coloured and "\x1b[36m" not in plain
    assert max(map(len, STYLES.sub("", plain).splitlines())) <= 80
    assert max(map(len, STYLES.sub("", in_terminal("inspect", "o.h5")).splitlines())) <= 80


def test_long_work_shows_a_bar_only_on_a_terminal():
    with open("zeros.bin", "wb") as file:
        file.truncate(2**27)
    line = (
        "convert",
        "zeros.bin",
        "--dtype",
        "int8",
        "--shape",
        "8192,16384",
        "--from",
        "ND",
        "--to",
        "NZ",
        "--force",
        "--no-sync",
    )
    assert "converting" in in_terminal(*line) and b"converting" not in process(*line).stderr


def test_binary_data_is_not_poured_on_a_terminal():
    assert "not written to a terminal" in in_terminal("convert", FILES / "c_order.npy", "--perm", "reverse", "-o", "-")


def test_the_map_shows_a_bad_last_tile():
    matrix = counting((32, 40))
    np.save("a.npy", matrix)
    packed = fmtcli.convert(matrix, "ND", "NZ")
    packed[-1, -1] = 0
    np.save("b.npy", packed)
    rows = re.findall(r"[.#]{40}", in_terminal("diff", "a.npy", "b.npy", "--b-layout", "NZ"))
    assert rows == ["." * 40] * 8 + ["." * 32 + "#" * 8] * 8


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_has_examples_and_fits_80_columns(cli, command):
    text = cli(command, "--help").out
    assert f"fmtcli {command}" in text.partition("Examples:")[2] and max(map(len, text.splitlines())) <= 80


def test_version_and_a_misspelt_command(cli):
    assert process("--version").stdout.decode() == f"fmtcli {fmtcli.__version__}\n"
    cli.refuses("covnert", saying="did you mean convert")


def test_the_shell_completes_layout_names():
    asking = {
        "_FMTCLI_COMPLETE": "bash_complete",
        "COMP_WORDS": "fmtcli convert w.npy --to fractal_z_3",
        "COMP_CWORD": "4",
    }
    assert process(env=ENVIRONMENT | asking).stdout.split() == [b"plain,FRACTAL_Z_3D", b"plain,FRACTAL_Z_3D_TRANSPOSE"]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_each_option_once_and_the_common_ones_first(cli, name):
    shown = cli(f"{name} --help").out.partition("\nCommon options:\n")[2]
    listed = re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", shown)
    options = [each for each in import_module(f"fmtcli.cli.{name}").command.params if isinstance(each, click.Option)]
    expected = [next(flag for flag in each.opts if flag.startswith("--")) for each in options]
    assert sorted(listed) == sorted([*expected, "--help"])


def test_a_byte_of_a_file_name_is_escaped_in_a_terminal_but_not_for_a_script():
    np.save("x.npy", counting((2, 3)))
    line = ("convert", "x.npy", "--perm", "1,0", "-q", "-f", "-o", os.fsdecode(b"a\x9b31m.npy"))
    assert in_terminal(*line) == "a\\udc9b31m.npy\n"
    assert process(*line).stdout == b"a\x9b31m.npy\n"
