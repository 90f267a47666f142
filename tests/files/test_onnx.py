"""ONNX models, against what the onnx library reads from them."""

import os
import resource
import runpy
import struct
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from models import MODELS, contents, expected_of, external_tensor, proto, save_onnx, varint
from safetensors.numpy import load_file
from support import DATA, A, assert_same, noise, process

from fmtcli.files.encodings import protobuf

WRITTEN = ["dtypes.onnx", "graph.onnx", "external.onnx"]


@pytest.mark.parametrize("name", WRITTEN)
def test_files_read_as_onnx_reads_them(cli, name):
    assert contents(cli, MODELS / name) == expected_of(MODELS / name)


@pytest.mark.filterwarnings("ignore")
def test_files_from_the_installed_onnx(cli):
    pytest.importorskip("onnx", minversion="1.20")
    runpy.run_path(DATA / "make_models.py")["write_onnx"](Path())
    for name in WRITTEN:
        assert contents(cli, name) == expected_of(name)


def test_a_model_is_told_by_its_content_and_goes_to_safetensors(cli):
    Path("model").write_bytes((MODELS / "graph.onnx").read_bytes())
    assert cli("convert model --from NCHW --to NHWC --verify").out == "model.NHWC.safetensors\n"
    assert_same(load_file("model.NHWC.safetensors")["conv.weight"], A.transpose(0, 2, 3, 1))


@pytest.mark.parametrize("is_packed", [True, False])
def test_long_lists_of_numbers(cli, monkeypatch, is_packed):
    monkeypatch.setattr(protobuf, "_PIECE_BYTES", 37)  # so that numbers lie across pieces
    integers = noise((500,), "i8") >> np.arange(500) % 64
    floats = noise((50,), "f4")
    if is_packed:  # in two runs, which protobuf joins
        listed = proto(*((7, b"".join(map(varint, half.tolist()))) for half in np.split(integers, 2)))
        listed_floats = proto(*((4, half.tobytes()) for half in np.split(floats, 2)))
    else:
        listed = proto(*((7, number) for number in integers.tolist()))
        listed_floats = b"".join(b"\x25" + number.tobytes() for number in floats)
    save_onnx(
        "in.onnx",
        (5, proto((1, 500), (2, 7), (8, "i")) + listed),
        (5, proto((1, 50), (2, 1), (8, "f")) + listed_floats),
    )
    cli("convert in.onnx -o out.safetensors")
    assert_same(load_file("out.safetensors")["i"], integers)
    assert_same(load_file("out.safetensors")["f"], floats)


def test_functions_and_branches_that_use_one_name(cli):
    def constant(number):
        return proto((2, "c"), (4, "Constant"), (5, proto((1, "value_int"), (3, number))))

    branches = [
        (5, proto((1, name), (6, proto((1, constant(number)))))) for number, name in enumerate(["then", "else"])
    ]
    by_caller = proto((2, "r"), (4, "Constant"), (5, proto((1, "value"), (21, "alpha"))))
    function = proto((25, proto((1, "F"), (7, constant(2)), (7, by_caller))))
    save_onnx("in.onnx", (1, proto((4, "If"), *branches)), more=function)
    assert "'c_2'" in cli("convert in.onnx -o out.safetensors").err
    assert load_file("out.safetensors") == {"c": 0, "c_2": 1, "F/c": 2}


def test_constants_that_a_call_or_a_default_gives_a_function(cli):
    def node(output, kind, *attributes):
        return proto((2, output), (4, kind), *((5, proto((1, name), value)) for name, value in attributes))

    def scalar(number):
        return 5, proto((2, 7), (7, number))

    inner = [node("c", "Constant", ("value", (21, "w"))), node("s", "Softmax", ("axis", (21, "axis")))]
    functions = proto(
        (25, proto((1, "Outer"), (7, node("i", "Inner", ("w", (21, "v")))))),
        (25, proto((1, "Inner"), *((7, each) for each in inner), (11, proto((1, "w"), scalar(3))))),
    )
    calls = [node("x", "Inner", ("w", scalar(1)), ("axis", (3, 9))), node("y", "Outer", ("v", scalar(2)))]
    save_onnx("in.onnx", *((1, call) for call in calls), more=functions)
    cli("convert in.onnx --strict -o out.safetensors")
    assert load_file("out.safetensors") == {"x/w": 1, "y/v": 2, "Inner/w": 3}


def test_initializers_for_training(cli):
    first, second, third = ((5, proto((2, 7), (7, number), (8, name))) for number, name in enumerate("abc"))
    save_onnx("in.onnx", first, more=proto((20, proto((1, proto(second)), (2, proto(third))))))
    cli("convert in.onnx -o out.safetensors")
    assert load_file("out.safetensors") == {"a": 0, "b": 1, "c": 2}


@pytest.mark.parametrize(
    ("fields", "name", "expected"),
    [
        ([(1, 3), (2, 5), (5, b"\1\2" + varint(-3)), (8, "x")], "x", np.array([1, 2, -3], "i2")),
        ([(1, 2), (2, 7), (7, b"\1\2"), (8, "x")], "x", np.array([1, 2])),  # the fields 1, 7 and 8, as in a model
        ([*((1, size) for size in A.shape), (2, 1), (9, A.tobytes())], "input_0", A),
        ([(1, 0), (2, 1)], "input_0", np.zeros(0, "f4")),
    ],
)
def test_a_single_tensor(cli, fields, name, expected):
    Path("input_0.pb").write_bytes(proto(*fields))
    cli("convert input_0.pb --strict -o out.safetensors")
    assert_same(load_file("out.safetensors")[name], expected)
    np.save("golden.npy", expected)
    cli("diff input_0.pb golden.npy")


@pytest.mark.parametrize(
    ("field", "saying"),
    [
        ((5, proto((1, 1), (2, 8), (6, "word"), (8, "w"))), "holds text"),
        ((5, proto((1, 1), (2, 99), (8, "w"))), "ONNX type 99"),
        ((15, proto((1, proto((8, "w"))), (3, 4))), "sparse"),
        ((5, proto((1, 3), (2, 1), (8, "w"), (9, bytes(8)))), "it has 8 bytes, but float32 3 needs 12"),
        ((5, proto((1, 3), (2, 1), (8, "w"), (4, struct.pack("<2f", 1, 2)))), "it has 8 bytes"),
        ((5, proto((1, 3), (2, 6), (8, "w"), (5, b"\1\2"))), "it has 8 bytes"),
        ((5, proto((1, 2), (2, 6), (8, "w"), (5, b"\1\2\x80"))), "does not end"),
        *(
            ((5, proto((1, 1), (2, kind), (8, "w"), (field, number))), f"lists the number {number}, which")
            for kind, field, number in [
                (3, 5, 128),
                (3, 5, -129),
                (2, 5, -1),
                (9, 5, 2),
                (10, 5, 65536),
                (12, 11, 2**32),
            ]
        ),
        ((5, proto((1, 2**40), (2, 6), (8, "w"))), "too few values"),
        ((5, proto((1, -1), (2, 6), (8, "w"))), "overflows"),
        ((2, "graph"), "no initializers"),
    ],
)
def test_refusals(cli, field, saying):
    save_onnx("in.onnx", field)
    cli.refuses("convert in.onnx -o out.npz", saying=saying)


def test_a_truncated_model(cli):
    Path("in.onnx").write_bytes((MODELS / "graph.onnx").read_bytes()[:900])
    cli.refuses("inspect in.onnx", saying="truncated")


@pytest.fixture
def folder():
    os.makedirs("model/weights")
    Path("model/weights/data").write_bytes(b"abcdef")
    Path("outside").write_bytes(b"secret")
    os.symlink("../outside", "model/link")
    os.symlink("..", "model/up")


def test_external_data_in_a_subfolder(cli, folder):
    save_onnx("model/in.onnx", (5, external_tensor("w", 3, location="./weights/data", offset=2)))
    cli("convert model/in.onnx -o out.bin")
    assert Path("out.bin").read_bytes() == b"cde"
    cli.refuses("convert model/in.onnx --container raw -f -o model/weights/data", saying="is the input")


@pytest.mark.parametrize(
    ("place", "saying"),
    [
        ({"location": "../outside"}, "not a file in its own folder"),
        ({"location": "weights/../../outside"}, "not a file in its own folder"),
        ({"location": "{here}/outside"}, "not a file in its own folder"),
        ({"location": "link"}, "outside the folder"),
        ({"location": "up/outside"}, "outside the folder"),
        ({"location": "a\0b"}, "not a file in its own folder"),
        ({"location": "gone"}, "gone is missing"),
        ({"location": "weights/data", "offset": "4"}, "truncated"),
        ({"location": "weights/data", "offset": "-1"}, "not a number of bytes"),
        ({"location": "weights/data", "length": "4"}, "it has 4 bytes"),
    ],
)
def test_external_data_that_is_refused(cli, folder, place, saying):
    place = {key: value.format(here=os.getcwd()) for key, value in place.items()}
    save_onnx("model/in.onnx", (5, external_tensor("w", 3, **place)))
    cli.refuses("convert model/in.onnx -o out.npy", saying=saying)


def test_external_data_with_a_wide_space_in_its_name(cli):
    Path("模型\u3000数据").write_bytes(b"abc")
    save_onnx("in.onnx", (5, external_tensor("w", 3, location="模型\u3000数据")))
    cli("convert in.onnx -o out.bin")
    assert Path("out.bin").read_bytes() == b"abc"


def test_more_files_and_lists_than_can_be_open():
    tensors = []
    for number in range(200):
        Path(f"data{number}").write_bytes(bytes([number]))
        tensors.append((5, external_tensor(f"far{number}", 1, location=f"data{number}")))
        tensors.append((5, proto((1, 1), (2, 2), (8, f"listed{number}"), (5, number))))
    save_onnx("in.onnx", *tensors)
    few = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (64, 64))
    done = process("convert", "in.onnx", "--verify", "-o", "out.safetensors", preexec_fn=few)
    assert done.returncode == 0, done.stderr
    assert load_file("out.safetensors") == {f"{kind}{at}": at for kind in ("far", "listed") for at in range(200)}


def test_a_model_without_its_data_is_still_listed(cli):
    Path("in.onnx").write_bytes((MODELS / "external.onnx").read_bytes())
    listing = cli("inspect in.onnx")
    assert "conv.weight" in listing.out and "external.onnx_data is missing" in listing.err


def test_a_model_from_a_pipe_reads_no_file():
    Path("external.onnx_data").write_bytes((MODELS / "external.onnx_data").read_bytes())
    done = process("convert", "-", "-o", "out.npz", input=(MODELS / "external.onnx").read_bytes())
    assert done.returncode == 2 and b"has no folder" in done.stderr
