"""Messages name options by markers, and each command and function has the options that its messages advise.

conftest.py holds every test to that. The cases here provoke the messages that the jobs share.
"""

import ast
import inspect
import json
import os
import re
import shlex
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, counting

import fmtcli
from fmtcli.cli.main import COMMANDS, run
from fmtcli.cli.main import cli as group
from fmtcli.tensors.option_table import TABLE
from fmtcli.text import flag

IMAGE = counting((1, 3, 4, 4))


def command_named(name):
    return group.get_command(None, name)


def markers(function):
    """The first argument of each call of that function in the package."""
    for path in (ROOT / "fmtcli").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) == function:
                yield node.args[0]


def test_every_marker_names_a_row():
    arguments = list(markers("flag"))
    whole = {each.value for each in arguments if isinstance(each, ast.Constant)}
    assert len(whole) > 30 and whole <= TABLE.keys()
    # Others are put together, as in flag(f"{role}_shape").
    built = [each for each in arguments if isinstance(each, ast.JoinedStr | ast.BinOp)]
    parts = {part.value for each in built for part in ast.walk(each) if isinstance(part, ast.Constant)}
    assert not [part for part in parts if not any(part in keyword for keyword in TABLE)]
    assert {each.value for each in markers("command")} <= set(COMMANDS)


def test_every_row_is_an_option_and_every_keyword_is_a_row():
    assert {keyword for name in COMMANDS for keyword in command_named(name).dialect.keywords} == TABLE.keys()
    functions = [each for name in fmtcli.__all__ if inspect.isfunction(each := getattr(fmtcli, name))]
    parameters = [parameter for each in functions for parameter in inspect.signature(each).parameters.values()]
    assert {each.name for each in parameters if each.kind == each.KEYWORD_ONLY} <= TABLE.keys()


def test_an_option_that_a_command_lacks_is_noticed(missing_options):
    assert (
        command_named("shape").dialect.spell(f"give {flag('force')} {flag('dst', 'a b')}") == "give --force --to 'a b'"
    )
    assert missing_options == ["force"]
    missing_options.clear()


@pytest.fixture
def files():
    np.save("x.npy", IMAGE)
    np.save("f32.npy", IMAGE.astype("f4"))
    np.save("bytes.npy", IMAGE.astype("u1"))
    np.save("bare.npy", fmtcli.convert(IMAGE, "NCHW", "NC1HWC0"))
    np.savez("many.npz", a=IMAGE, b=IMAGE)
    fmtcli.convert_file("x.npy", "packed.npy", "NCHW", "NC1HWC0")
    fmtcli.convert_file("x.npy", "stale.npy", "NCHW", "NC1HWC0")
    np.save("stale.npy", IMAGE)
    for name in ("raw.bin", "raw.npy", "raw.onnx", "raw.om", "raw.safetensors"):
        IMAGE.tofile(name)
    os.mkdir("folder")
    for name in ("a", "b"):
        fmtcli.convert_file("x.npy", f"folder/{name}.safetensors")


TROUBLES = [
    *((name, {}) for name in ("raw.bin", "raw.npy", "raw.onnx", "raw.om", "stale.npy", "many.npz", "folder", "x.npy")),
    ("many.npz", {"tensor": "c"}),
    ("many.npz", {"tensor": "c*"}),
    ("raw.bin", {"dtype": "fp16"}),
    ("raw.bin", {"dtype": "fp16", "src": "NCHW"}),
    ("raw.bin", {"dtype": "fp16", "src": "NZ", "origin_shape": "whole"}),
    ("bare.npy", {"src": "NC1HWC0"}),
    ("bare.npy", {"src": "NC1HWC0", "origin_shape": "1,3,5,5", "origin": "NCHW"}),
    ("bare.npy", {"src": "NC1HWC0", "origin_shape": "3,4", "origin": "NCHW"}),
    ("bare.npy", {"src": "NC1HWC0", "origin_shape": "1,3,4,4,1", "origin": "ND"}),
    ("bare.npy", {"src": "NCHW"}),
    ("bytes.npy", {"src": "GPTQ", "origin_shape": "8,8"}),
    ("f32.npy", {"dtype": "fp16"}),
    ("f32.npy", {"dtype": "int4"}),
    ("packed.npy", {"src": "NZ"}),
    ("packed.npy", {"origin_shape": "1,2,4,4"}),
    ("packed.npy", {"dtype": "bf16"}),
    ("packed.npy", {"c0": 8}),
    ("x.npy", {"src": "NCHW", "origin_shape": "1,2,4,4"}),
    ("x.npy", {"shape": "4,12"}),
    ("x.npy", {"src": "NCHW", "groups": 2, "soc": "Ascend910B", "hidden_size": 4}),
]
LINES = {
    "convert": "convert {} --to NHWC -o out.npz --force",
    "inspect": "inspect {} --stats --check-padding",
    "show": "show {}",
    "diff": "diff {} x.npy",
    "conv": "conv {} x.npy -o out.npz --force",
}
OWN_WORDS = {"src": ("a_layout", "input_layout"), "origin_shape": ("input_shape",), "tensor": ("input_tensor",)}


def as_taken(given, keywords):
    """Those of the options that a job has, under its own keywords."""
    return {
        keyword: value
        for name, value in given.items()
        for keyword in (name, *OWN_WORDS.get(name, ()))
        if keyword in keywords
    }


@pytest.mark.parametrize("name", LINES)
def test_a_command_has_the_flags_that_it_prints(cli, files, name):
    command, printed = command_named(name), ""
    for path, given in TROUBLES:
        options = as_taken(given, command.dialect.keywords).items()
        outcome = cli.attempt(LINES[name].format(path), *(f"--{TABLE[k].flags.split()[0][2:]}={v}" for k, v in options))
        printed += outcome.out + outcome.err
    advised = set(re.findall(r"(?<!convert`'s )--[a-z][a-z0-9-]+", printed))
    assert len(advised) > 4 and advised <= {each for option in command.params for each in option.opts}


CALLS = {
    "convert_file": lambda path, **given: fmtcli.convert_file(path, "out.npz", dst="NHWC", force=True, **given),
    "convert_files": lambda path, **given: fmtcli.convert_files(path, "out", dst="NHWC", force=True, **given),
    "inspect_file": lambda path, **given: fmtcli.inspect_file(path, stats=True, check_padding=True, **given),
    "load": fmtcli.load,
    "diff_files": lambda path, **given: fmtcli.diff_files(path, "x.npy", **given),
    "diff_arrays": lambda path, **given: fmtcli.diff_arrays(np.load(path), IMAGE, **given),
    "convert": lambda path, src="ND", **given: fmtcli.convert(np.load(path), src, "NHWC", **given),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_function_speaks_of_keywords(files, name):
    keywords = inspect.signature(getattr(fmtcli, name.replace("convert_files", "convert_file"))).parameters
    said = []
    for path, given in TROUBLES:
        if name in ("convert", "diff_arrays") and (path.startswith("raw") or not path.endswith(".npy")):
            continue
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                said.append(repr(CALLS[name](path, **as_taken(given, keywords))))
            except fmtcli.FmtError as error:
                said.append(repr(error))
        said += (repr(each.message) for each in caught)
    assert "origin_shape" in "".join(said) and not [each for each in said if re.search(r"--[a-z]|ufdd", each)]


@pytest.mark.parametrize(
    "given",
    [
        {"origin": "ND", "dst": "NC1HWC0"},
        {"origin": "NCHW", "dst": "NC1HWC0", "soc": "Ascend910B", "hidden_size": 4},
        {"origin": "NCHW", "dst": "origin"},
        {"origin": "NCHW"},
        {"origin": "ND", "dst": "FZ", "groups": 2},
        {"origin": "ND", "dst": "FRACTAL_ZN_RNN"},
        {"origin": "ND", "dst": "GPTQ"},
        {"origin": "ND", "perm": "0,1,2"},
        {"origin": "ND", "depthwise": "torch"},
        {"origin": "ND", "steps": "[:2]", "holder": "int32"},
    ],
)
def test_the_messages_about_shapes(cli, given):
    options = [f"{TABLE[keyword].flags.split()[0]}={value}" for keyword, value in given.items()]
    assert cli.attempt("shape 8,8", *options).err and cli.attempt("locate 8,8 --offset 0", *options).err
    with warnings.catch_warnings(), suppress(fmtcli.FmtError):
        warnings.simplefilter("ignore")
        fmtcli.locate((8, 8), offset=0, **given)
        fmtcli.infer_shape((8, 8), **{keyword: value for keyword, value in given.items() if keyword != "holder"})


@pytest.mark.parametrize("extension", ["npy", "om"])
def test_the_advice_for_raw_data_works_without_input_container(cli, files, extension):
    lines = ["diff {} x.npy", "conv {} x.npy -o y.npy --dtype fp16 --input-shape 1,3,4,4"]
    for line in lines:
        cli.refuses(line.format(f"raw.{extension}"), saying="give it a name that ends in .bin")
    os.rename(f"raw.{extension}", "renamed.bin")
    for line in lines:
        cli(line.format("renamed.bin"))


def test_conv_advises_its_own_option_for_a_shape(cli, files):
    line = "conv bare.npy x.npy -o y.npy --input-layout NC1HWC0 --input-shape"
    cli.refuses(line, "1,3,5,5", saying="--input-shape")
    cli(line, "1,3,4,4")


def test_a_path_that_looks_like_an_option_is_reported_as_it_is(cli):
    path = "run --to v2.npy"
    cli.refuses(f"inspect {shlex.quote(path)}", saying=path)
    with pytest.raises(fmtcli.FmtError, match=path):
        fmtcli.inspect_file(path)
    with Path(path).open("wb") as file:
        np.savez(file, w=IMAGE)
    assert path in fmtcli.inspect_file(path).notes[0] and path in cli("inspect --json", path).json["notes"][0]


def test_a_name_that_looks_like_a_marker_stays_a_name(capsys):
    name = flag("dst")
    np.savez("m.npz", **{name: IMAGE, "b": IMAGE})
    assert fmtcli.inspect_file("m.npz").tensors[0].name == name
    assert run(["inspect", "m.npz", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["tensors"][0]["name"] == name
    for arguments in (["inspect", "m.npz"], ["diff", "m.npz", "m.npz", "--csv"]):
        assert run(arguments) == 0 and "--to" not in capsys.readouterr().out
