"""Ascend operator dumps."""

import json
import shutil
from pathlib import Path

import numpy as np
import oracle
import pytest
from support import DUMPS, assert_same, counting, dump_named

MANIFEST = json.loads((DUMPS / "manifest.json").read_text())


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    return (
        varint(number << 3) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | 2) + varint(len(value)) + value
    )


def write_tensors(*entries):
    """Inputs in ND, each as its type's number, its shape and its payload."""
    header = field(1, b"2.0")
    for number, shape, payload in entries:
        sizes = field(1, b"".join(map(varint, shape)))
        header += field(4, field(1, number) + field(2, 2) + field(3, sizes) + field(5, len(payload)))
    Path("dump").write_bytes(len(header).to_bytes(8, "little") + header + b"".join(entry[2] for entry in entries))


def write_dump(stored, layout, origin_shape, size=None, dtype=2, shape=None):
    """One input, by default of float16, which names no origin layout."""
    shape, logical = (field(1, b"".join(map(varint, each))) for each in (shape or stored.shape, origin_shape))
    entry = field(1, dtype) + field(2, layout) + field(3, shape) + field(5, size or stored.nbytes)
    header = field(1, b"2.0") + field(4, entry + (field(6, logical) if origin_shape else b""))
    Path("dump").write_bytes(len(header).to_bytes(8, "little") + header + stored.tobytes()[:size])


@pytest.mark.parametrize("name", MANIFEST)
def test_each_dump_gives_its_logical_and_its_stored_tensors(cli, name):
    shutil.copy(DUMPS / name, name)
    assert cli("convert --to origin --verify", name).out == f"{name}.origin.npz\n"
    cli("convert -o stored.npz", name)
    with (
        np.load(DUMPS / f"{name}.expected.npz") as expected,
        np.load(f"{name}.origin.npz") as logical,
        np.load("stored.npz") as stored,
    ):
        assert logical.files == [entry["key"] for entry in MANIFEST[name]["entries"] if "put" in entry["key"]]
        for key in logical:
            assert_same(logical[key].view(expected[key].dtype), expected[key])
            assert_same(stored[key].view(expected[key].dtype), expected.get(key + "_stored", expected[key]))
    cli("diff stored.npz", f"{name}.origin.npz")


def test_inspect_shows_the_header(cli):
    listed = cli("inspect --json", dump_named("TransData")).json["tensors"][1]
    assert (
        listed.items() >= {"name": "output0", "layout": "FRACTAL_Z", "groups": 4, "origin_shape": [32, 8, 2, 3]}.items()
    )
    assert all(word in cli("inspect", dump_named("Conv2D")).err for word in ("buffer", "workspace"))


def test_a_dump_to_a_named_order_copies_its_bias(cli):
    cli("convert --to NHWC -o t.npz", dump_named("Conv2D"))
    with np.load("t.npz") as found, np.load(f"{dump_named('Conv2D')}.expected.npz") as expected:
        assert_same(found["output0"], expected["output0"].transpose(0, 2, 3, 1))
        assert_same(found["input2"], expected["input2"])


def test_the_one_origin_that_fits_is_used(cli):
    logical = counting((1, 5, 6, 19))
    write_dump(oracle.pack(logical, "NHWC", "NC1HWC0", c0=8), 3, logical.shape)
    cli("convert dump --to NCHW -o t.npy")
    assert_same(np.load("t.npy"), logical.transpose(0, 3, 1, 2))


def test_several_origins_that_fit_need_a_choice(cli):
    logical = counting((1, 4, 4, 4))
    write_dump(oracle.pack(logical, "NHWC", "NC1HWC0"), 3, logical.shape)
    cli.refuses("convert dump --to origin", saying=["NCHW and NHWC", "--origin"])
    assert "give --origin" in cli("inspect dump").err
    cli("convert dump --to origin --origin NHWC -o t.npy")
    assert_same(np.load("t.npy"), logical)
    cli("diff t.npy dump --a-layout NHWC")


def test_a_missing_logical_shape_must_be_given(cli):
    write_dump(oracle.pack(counting((5, 20)), "ND", "FRACTAL_NZ"), 29, ())
    cli.refuses("convert dump --to origin", saying="--origin-shape")
    cli("convert dump --to origin --origin-shape 5,20 -o t.npy")
    assert_same(np.load("t.npy"), counting((5, 20)))
    cli("diff t.npy dump")


def test_a_stored_shape_that_lacks_the_rank_of_its_layout(cli):
    write_dump(counting((2,)), 4, (1, 1, 1, 1))
    assert "does not have the rank of FRACTAL_Z" in cli("inspect dump").err
    cli.refuses("convert dump --to origin -o out.npy", saying="--ignore-record")


def test_short_payloads_and_variants_are_refused(cli):
    write_dump(counting((4, 4)), 2, (4, 4), size=30)
    cli.refuses("convert dump --to origin", saying="payload has 30 bytes")
    Path("dump").write_bytes(dump_named("Relu").read_bytes()[:-1])
    cli.refuses("convert dump --to origin", saying="truncated")
    Path("dump").write_bytes((8).to_bytes(8, "little") + b"ZZZZ\1\0\0\0")
    cli.refuses("convert dump --to origin", saying="Nano")


@pytest.mark.parametrize("form", ["rows", "one run", "NZ", "NZ of int32"])
def test_a_dump_of_4_bit_elements(cli, form):
    values, int4, int32 = counting((5, 72 if "NZ" in form else 9), "i2").astype("i1") % 16 - 8, 28, 7
    tiles = oracle.pack(values, "ND", "FRACTAL_NZ", c0=64)
    if form == "NZ of int32":
        write_dump(oracle.in_words(tiles, 4, "int32"), 29, (5, 9), dtype=int32)
    elif form == "NZ":
        write_dump(oracle.in_words(tiles, 4), 29, values.shape, dtype=int4, shape=tiles.shape)
    else:
        write_dump(oracle.in_words(values if form == "rows" else values.ravel(), 4), 2, (), dtype=int4, shape=(5, 9))
    cli("convert dump --to origin --cast int8 --verify -o x.npy", *(["--dtype", "int4"] if "int32" in form else []))
    assert_same(np.load("x.npy"), values)


@pytest.mark.parametrize(("number", "shape"), [(0, (4, 4)), (0, (5,)), (13, (4,)), (2, (2**64 - 1, 4))])
def test_a_tensor_of_no_type_or_no_shape_gives_its_bytes(cli, number, shape):
    write_tensors((number, shape, bytes(range(32))))
    assert ("plain bytes" in cli("convert dump -o t.bin --verify").err) == (shape != (4, 4))
    assert Path("t.bin").read_bytes() == bytes(range(32))


def test_a_tensor_of_no_type_can_be_given_one(cli):
    write_tensors((0, (4, 4), counting((4, 4)).tobytes()))
    cli("convert dump --dtype fp16 -o t.npy")
    assert_same(np.load("t.npy"), counting((4, 4)))


def test_a_short_tensor_does_not_condemn_its_dump(cli):
    write_tensors((4, (1, 4, 4, 3), bytes(24)), (2, (2, 2), counting((2, 2)).tobytes()))
    assert "payload has 24 bytes" in cli("inspect dump --stats").err
    cli.refuses("convert dump -o t.npz", saying=["'input0'", "payload has 24 bytes", "--drop"])
    cli.refuses("convert dump --to origin -o t.npz", saying=["'input0'", "payload has 24 bytes", "--drop"])
    cli("convert dump --to origin -o t.npz --drop input0")
    cli("convert dump --tensor input1 -o t.npy")
    assert_same(np.load("t.npy"), counting((2, 2)))
