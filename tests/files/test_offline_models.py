"""Ascend offline models and ATB tensors."""

import hashlib
import json
import zipfile
from pathlib import Path

import numpy as np
import oracle
import pytest
from models import MODELS, om_constant, om_op, save_om
from safetensors.numpy import load_file
from support import VENDOR_DATA, assert_same, noise

REAL = VENDOR_DATA / "samples/om/real_autoencoder.om"  # other people's data, so not in the project
PAIR = noise((2,), "f2")


@pytest.mark.parametrize("name", ["v1_narrow.om", "v2_narrow.om", "v2_wide.om", "v2_wide_multi.om", "atb_nz.bin"])
def test_samples_unpack(cli, name):
    assert "warning: '" not in cli("convert --to origin --verify -o out.safetensors", MODELS / name).err
    found = load_file("out.safetensors")
    with np.load((MODELS / name).with_suffix(".expected.npz")) as expected:
        assert set(found) == set(expected)
        for key in expected:
            assert_same(found[key], expected[key])
    cli("inspect --check-padding", MODELS / name)


@pytest.mark.skipif(not REAL.exists(), reason="FMTCLI_VENDOR_DATA lacks the real compiled model")
def test_a_real_model(cli):
    expected = json.loads(REAL.with_suffix(".expected.json").read_text())
    listed = cli("inspect --json", REAL).json["tensors"]
    assert [entry["name"] for entry in listed] == [entry["name"] for entry in expected]
    cli("convert -o stored.safetensors", REAL)
    cli("convert --to origin -o origin.safetensors", REAL)
    for found, entry in zip(listed, expected):
        assert [found["dtype"], found["shape"], found["groups"] or 1] == [
            entry["dtype"],
            entry["shape"],
            entry["groups"],
        ]
        if entry["shape"] != entry["origin_shape"]:
            assert all(found[key] == entry[key] for key in ("layout", "origin", "origin_shape"))
        for form in ("stored", "origin"):
            data = load_file(f"{form}.safetensors")[entry["name"]]
            assert hashlib.sha256(data.tobytes()).hexdigest() == entry[f"{form}_sha256"]
    unpacked = [array.tobytes() for array in load_file("origin.safetensors").values()]
    with np.load(REAL.with_suffix(".source.npz")) as source:
        assert all(weight.astype("f2").tobytes() in unpacked for weight in source.values())


def test_a_copy_keeps_the_layouts(cli):
    cli("convert -o copy.safetensors", MODELS / "v2_wide.om")
    cli("diff copy.safetensors", MODELS / "v2_wide.expected.npz")


def test_a_named_order_takes_the_kernels_and_leaves_the_matrices(cli):
    cli("convert --to NHWC -o out.safetensors", MODELS / "v2_wide.om")
    with np.load(MODELS / "v2_wide.expected.npz") as expected:
        assert_same(load_file("out.safetensors")["block/Conv.in1"], expected["block/Conv.in1"].transpose(0, 2, 3, 1))
    cli("diff out.safetensors", MODELS / "v2_wide.om")


def test_names(cli):
    constants = [om_constant(name, [2], PAIR.tobytes()) for name in ("a", "b:x", "/unused", "c", "d")]
    fused = om_op(
        "/conv/relu", "Conv2D", ["", "b:x:0", "c:-1"], _datadump_original_op_names=["relu", "", "/c", "/conv", "z"]
    )
    again = om_op("conv", "Add", ["a:0", "d:0", "b:x:0"])
    save_om("in.om", fused, *constants, again)
    names = [tensor["name"] for tensor in cli("inspect in.om --json").json["tensors"]]
    assert names == ["conv.in0", "conv.in1", "unused", "c", "conv.in1_2"]
    cli("convert in.om --tensor b:x -o out.npy")  # by the constant's own name
    assert_same(np.load("out.npy"), PAIR)


def test_c0_and_the_reshape_type_come_from_the_description(cli):
    vector = noise((5,), "f2")
    packed = oracle.pack(vector.reshape(1, 1, 5, 1), "NCHW", "NC1HWC0", c0=8)
    described = {"format_for_int": 3 | 4 << 24, "origin_format_for_int": 0, "origin_shape": [5]}
    save_om("in.om", om_constant("w", packed.shape, packed.tobytes(), _reshape_type_mask=4 << 56 | 0b1011, **described))
    cli("convert in.om --to origin -o out.npy")
    assert_same(np.load("out.npy"), vector)


def test_a_missing_origin_shape_can_be_given(cli):
    matrix = noise((3, 20), "f2")
    packed = oracle.pack(matrix, "ND", "FRACTAL_NZ")
    save_om("in.om", om_constant("w", packed.shape, packed.tobytes(), layout="FRACTAL_NZ"))
    cli.refuses("convert in.om --to origin -o out.npy", saying="--origin-shape")
    cli("convert in.om --to origin --origin-shape 3,20 -o out.npy")
    assert_same(np.load("out.npy"), matrix)


@pytest.mark.parametrize(
    ("settings", "user", "dtype", "saying"),
    [
        ({}, "MatMulV2Compress", "u1", "compressed"),
        ({"more": [(19, 2)]}, "Add", "u1", "compressed"),
        ({"dtype": 13}, "Add", "u1", "data type number 13"),
        ({"dtype": 1}, "Add", "u1", "needs 8"),
        ({"layout": "FRACTAL_NEW"}, "Add", "f2", "unknown layout"),
        (
            {"layout": "FRACTAL_Z", "origin_format": "NCHW", "origin_shape": [1, 1, 1, 1]},
            "Add",
            "f2",
            "layout is not known",
        ),
    ],
)
def test_what_cannot_be_described_is_neither_restored_nor_called_equal(cli, settings, user, dtype, saying):
    save_om("in.om", om_constant("w", [2], PAIR.tobytes(), **settings), om_op("op", user, ["x:0", "w:0"]))
    assert saying in cli("inspect in.om").err
    for line in ("convert in.om -o out.npy", "convert in.om --to origin", "diff in.om in.om"):
        cli.refuses(line, saying=saying)
    cli("convert in.om --ignore-record -o out.npy")
    assert_same(np.load("out.npy"), PAIR.view(dtype))


def test_external_weights_are_named_and_never_opened(cli):
    Path("weight").write_bytes(PAIR.tobytes())
    save_om("in.om", om_op("far", "FileConstant", location="weight"), om_constant("w", [2], PAIR.tobytes()))
    cli.refuses("convert in.om -o out.safetensors", saying=["'far'", "another file", "--drop"])
    assert cli.attempt("diff in.om in.om").status
    cli("diff in.om in.om --exclude far")
    cli("convert in.om -o out.safetensors --drop far --strict")
    assert list(load_file("out.safetensors")) == ["w"]


@pytest.mark.parametrize("place", [[(11, 4)], [(11, 4), (18, 6)], []])
def test_data_that_is_nowhere(cli, place):
    save_om("in.om", om_constant("w", [2], more=place), weights=bytes(8))
    cli.refuses("inspect in.om", saying="neither in the graph nor")


@pytest.mark.parametrize(
    ("at", "byte", "saying"),
    [(80, 1, "encrypted"), (82, 3, "flow"), (11, 0x30, "version"), (78, 1, "truncated"), (256, 1, "partition table")],
)
def test_headers_that_are_refused(cli, at, byte, saying):
    content = bytearray((MODELS / "v1_narrow.om").read_bytes())
    content[at] = byte
    Path("in.om").write_bytes(content)
    cli.refuses("inspect in.om", saying=saying)


def test_om2_is_named(cli):
    with zipfile.ZipFile("in.om", "w") as archive:
        archive.writestr("manifest.json", "{}")
    cli.refuses("inspect in.om", saying="OM2")


def save_atb(payload, **header):
    lines = ["$Version=1.0", *(f"{key}={value}" for key, value in header.items()), "$End=1", ""]
    Path("in.bin").write_bytes("\n".join(lines).encode() + payload)


@pytest.mark.parametrize(
    ("dtype", "number", "shape", "dims"),
    [("i1", 2, (2, 16, 64), "2,2,16,32"), ("f2", 1, (5, 20), "5,20"), ("i1", 2, (2, 5, 40), "2,5,40")],
)
def test_atb_nz(cli, dtype, number, shape, dims):
    matrix = noise(shape, dtype)
    save_atb(
        oracle.pack(matrix, "ND", "FRACTAL_NZ", c0=32 // matrix.itemsize).tobytes(), format=29, dtype=number, dims=dims
    )
    assert cli("convert in.bin --to origin").out == "in.origin.safetensors\n"
    assert_same(load_file("in.origin.safetensors")["data"], matrix)


def test_atb_padding_can_be_cut_off_as_the_note_says(cli):
    note = cli("inspect", MODELS / "atb_nz.bin").err
    options = note.partition("give ")[2].replace("SHAPE", "1,30,40")
    cli(f"convert {options} --to ND -o out.npy", MODELS / "atb_nz.bin")
    assert_same(np.load("out.npy"), np.load(MODELS / "atb_nz.expected.npz")["data"][:, :30, :40])


@pytest.mark.parametrize(("number", "dtype", "count"), [(16, "complex64", 1), (36, "float8_e4m3fn", 8)])
def test_atb_newer_types(cli, number, dtype, count):
    save_atb(bytes(8), format=2, dtype=number, dims=count)
    assert cli("inspect in.bin --json").json["tensors"][0]["dtype"] == dtype


def test_a_compressed_weight_among_others_can_be_copied_as_it_is(cli):
    constants = om_constant("v", [2], PAIR.tobytes()), om_constant("w", [2], PAIR.tobytes(), more=[(19, 2)])
    save_om("in.om", *constants)
    cli.refuses("convert in.om --to origin -o out.npz", saying="compressed")
    cli("convert in.om --to origin -o out.npz --exclude w")
    assert_same(np.load("out.npz")["w"], PAIR.view("u1"))


def test_atb_data_among_other_objects(cli):
    save_atb(b"xx" + PAIR.tobytes(), format=2, dtype=1, dims=2, **{"$Object.Length": 6, "$Object.data": "2,4"})
    cli.refuses("convert in.bin -o out.npz", saying=["other_objects", "--drop"])
    cli("convert in.bin -o out.npy --drop other_objects")
    assert_same(np.load("out.npy"), PAIR)


@pytest.mark.parametrize(
    ("changes", "saying"),
    [
        ({"data": "other.bin"}, "'other.bin'"),
        ({"dims": "3"}, "does not fit"),
        ({"dims": "-2"}, "dims is missing or not valid"),
        ({"dtype": 13}, "data type number 13"),
        ({"$Object.Length": 5}, "truncated"),
        ({"$Object.data": "2,4"}, "past the end"),
    ],
)
def test_atb_refusals(cli, changes, saying):
    save_atb(PAIR.tobytes(), **{"format": 2, "dtype": 1, "dims": 2, **changes})
    cli.refuses("inspect in.bin", saying=saying)


def test_the_advice_for_a_constant_that_cannot_be_described(cli):
    odd, usual = om_constant("odd", [2], PAIR.tobytes(), dtype=13), om_constant("w", [2], PAIR.tobytes())
    save_om("in.om", odd, usual)
    cli.refuses("convert in.om -o out.npz", saying=["'odd'", "--drop", "--no-record"])
    cli("convert in.om -o out.npz --drop odd")
    cli("convert in.om -o bytes.npz --no-record")
    assert list(np.load("out.npz")) == ["w"] and np.load("bytes.npz")["odd"].tobytes() == PAIR.tobytes()
    cli.refuses("diff in.om in.om", saying=["'odd'", "--exclude"])
    cli("diff in.om in.om --exclude odd")
