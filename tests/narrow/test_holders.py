"""Holders in each container, and 4-bit elements in each command."""

import json
from pathlib import Path

import h5py
import numpy as np
import oracle
import pytest
from containers import EXTENSIONS, loaded
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import DATA, FILES, assert_same, noise, raw_safetensors

import fmtcli

VALUES = noise((17, 33), "i1") >> 4
IN_NZ = oracle.pack(VALUES, "ND", "FRACTAL_NZ", c0=64)


@pytest.fixture(autouse=True)
def values_file(in_empty_folder):
    np.save("q.npy", VALUES)


def assert_holds(path, codes, holder="uint8"):
    expected = oracle.in_words(codes, 4, holder)
    assert_same(np.fromfile(path, holder).reshape(expected.shape) if path.endswith(".bin") else loaded(path), expected)


@pytest.mark.parametrize("holder", ["uint8", "int8", "int32"])
@pytest.mark.parametrize("extension", EXTENSIONS)
def test_the_record_keeps_the_type_the_holder_and_the_shape(cli, extension, holder):
    cli(f"convert q.npy --from ND --to NZ --cast int4 --holder {holder} --verify -o nz.{extension}")
    assert_holds(f"nz.{extension}", IN_NZ, holder)
    cli(f"convert nz.{extension} --to origin --verify -o plain.{extension}")
    assert_holds(f"plain.{extension}", VALUES, holder)
    cli(f"convert plain.{extension} --verify -o copy.{extension}")
    cli(f"convert copy.{extension} --cast int8 --verify -o back.npy")
    assert_same(np.load("back.npy"), VALUES)


def test_a_folder_of_shards(cli):
    cli("convert q.npy --from ND --to NZ --cast int4 --container sharded --verify -o model")
    assert json.loads(Path("model/model.safetensors.index.json").read_text())["metadata"]["total_size"] == 1024
    cli("convert model --holder int32 --verify -o wide")
    assert_holds("wide/model-00001-of-00001.safetensors", IN_NZ, "int32")


@pytest.mark.parametrize("storage", [{}, {"chunks": (4, 2), "compression": "gzip", "maxshape": (None, None)}])
@pytest.mark.parametrize("order", "<>")
def test_hdf5_datasets_of_holders(cli, storage, order):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("q", data=oracle.in_words(VALUES, 4, "int32").astype(order + "i4"), **storage)
    cli("convert x.h5 --dtype int4 --shape 17,33 --verify -o named.h5")
    for options, codes, holder in [
        ("--perm 1,0", VALUES.T, "int32"),
        ("--holder uint8", VALUES, "uint8"),
        ("--cast uint4b8", VALUES + 8, "int32"),
    ]:
        cli(f"convert named.h5 {options} --verify -f -o out.h5")
        assert_same(loaded("out.h5").astype(holder), oracle.in_words(codes, 4, holder))
    cli("convert named.h5 --cast int32 --verify -o values.h5")
    assert np.array_equal(loaded("values.h5"), VALUES)


@pytest.mark.parametrize(
    "stored", [oracle.in_words(VALUES.ravel(), 4), oracle.in_words(VALUES, 4), oracle.in_words(VALUES, 4, "int32")]
)
def test_raw_bytes_are_known_by_their_size(cli, stored):
    stored.tofile("x.bin")
    cli("convert x.bin --dtype int4 --shape 17,33 --cast int8 --verify -o back.npy")
    assert_same(np.load("back.npy"), VALUES)
    cli.refuses("convert x.bin --dtype int4 --shape 18,33 --cast int8", saying="needs 306")


def test_a_raw_file_with_a_version_1_record_is_one_run_of_bytes(cli):
    cli("convert --cast int8 --verify -o back.npy", DATA / "records-v1" / "int4.bin")
    assert_same(np.load("back.npy"), VALUES)
    cli("convert --verify -o held.npy", DATA / "records-v1" / "int4.bin")
    assert_holds("held.npy", VALUES)


@pytest.mark.parametrize("name", ["int4.npy", "gptq.safetensors"])
def test_stored_records_of_holders_open_whole(cli, name):
    cli("convert --to origin --cast int8 -o back.npy", DATA / "records-v2" / name)
    assert_same(np.load("back.npy"), VALUES)


def test_float4_is_safetensors_own_f4_where_its_rows_fill_bytes(cli):
    words = noise((5, 3), "u1")
    codes = np.stack([words & 15, words >> 4], axis=-1).reshape(5, 6)
    np.save("p.npy", words)
    cli("convert p.npy --dtype float4_e2m1fn_x2 --verify -o f4.safetensors")
    assert raw_safetensors("f4.safetensors") == {"p": ("F4", (5, 6), words.tobytes())}
    assert "no room for a row" in cli("convert f4.safetensors --perm 1,0 --verify -o odd.safetensors").err
    assert_holds("odd.safetensors", codes.T)
    cli("convert odd.safetensors --to origin -o back.safetensors")
    assert raw_safetensors("back.safetensors") == raw_safetensors("f4.safetensors")
    cli("convert f4.safetensors --holder uint8 -o held.safetensors")
    cli("convert held.safetensors -o copy.safetensors")
    assert_holds("copy.safetensors", codes)


def test_a_file_with_f4_among_others_goes_to_any_container(cli):
    cli("convert --verify -o all.npz", FILES / "torch_fp8_fp4.safetensors")
    cli("convert all.npz --verify -o all.h5")
    cli("convert all.h5 --verify -o back.safetensors")
    assert raw_safetensors("back.safetensors") == raw_safetensors(FILES / "torch_fp8_fp4.safetensors")


def test_among_many_tensors_dtype_names_the_usual_holders(cli):
    others = {"ids": np.arange(6).reshape(2, 3), "scale": noise((17, 1), "f2")}
    save_file({"q": oracle.in_words(VALUES, 4), **others}, "m.safetensors")
    cli("convert m.safetensors --dtype int4 --holder int32 -o out.safetensors")
    found = load_file("out.safetensors")
    assert_same(found["q"], oracle.in_words(VALUES, 4, "int32"))
    for name, tensor in others.items():
        assert_same(found[name], tensor)


def test_without_a_record_there_are_only_holders_and_the_advice_reads_them(cli):
    cli("convert q.npy --cast int4 --no-record -o bare.safetensors")
    assert b"fmtcli" not in Path("bare.safetensors").read_bytes()
    advice = cli("convert q.npy --cast int4 --no-record -o bare.npy").err
    assert "give --dtype int4 --shape 17,33" in advice
    cli("convert bare.npy --dtype int4 --shape 17,33 --cast int8 -o back.npy")
    assert_same(np.load("back.npy"), VALUES)


def test_ignore_record_shows_the_holders(cli):
    cli("convert q.npy --cast int4 -o q4.safetensors")
    cli.refuses("convert q4.safetensors --dtype uint8 --perm 1,0", saying="give --ignore-record")
    cli("convert q4.safetensors --ignore-record --perm 1,0 -o bytes.npy")
    assert_same(np.load("bytes.npy"), oracle.in_words(VALUES, 4).T)


def test_a_record_goes_stale_when_its_holders_change_or_are_renamed(cli):
    cli("convert q.npy --cast int4 -o q4.safetensors")
    with safe_open("q4.safetensors", "np") as file:
        words, metadata = file.get_tensor("q"), file.metadata()
    for tensors in ({"q": words.view("i1")}, {"q": words[1:]}, {"renamed": words}):
        save_file(tensors, "changed.safetensors", metadata)
        cli.refuses("convert changed.safetensors --cast int8", saying="stale")


@pytest.mark.parametrize(("name", "bias"), [("int4", 0), ("uint4b8", 8)])
def test_add_to(cli, name, bias):
    np.save("half.npy", VALUES // 2)
    packing = f"convert half.npy --from ND --to NZ --cast {name} -o sum.safetensors"
    cli(f"{packing} --holder int32")
    cli(f"{packing} --add-to --verify")
    assert_holds("sum.safetensors", oracle.pack(VALUES // 2 * 2 + bias, "ND", "FRACTAL_NZ", c0=64), "int32")
    cli.refuses(f"{packing} --add-to", saying=f"does not fit {name}")


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), ()])
@pytest.mark.parametrize("extension", EXTENSIONS)
def test_empty_tensors_and_scalars(cli, shape, extension):
    np.save("x.npy", values := np.full(shape, -3, np.int8))
    cli(f"convert x.npy --cast int4 --holder int32 --verify -o held.{extension}")
    cli(f"convert held.{extension} --cast int8 --verify -o back.npy")
    assert_same(np.load("back.npy"), values)
    assert fmtcli.convert(values, "ND", cast="int4").tobytes() == (b"" if shape else b"\x0d")


@pytest.mark.parametrize("origin_shape", ["2,4,5,3", "2,3,4,5"])
def test_origin_shape_gives_short_rows_in_the_order_of_either_plain_side(cli, origin_shape):
    codes = noise((2, 4, 5, 3), "u1") % 16
    np.save("x.npy", oracle.in_words(codes, 4))
    cli(f"convert x.npy --from NHWC --to NCHW --dtype uint4 --origin-shape {origin_shape} -o y.npy")
    assert_same(np.load("y.npy"), oracle.in_words(codes.transpose(0, 3, 1, 2), 4))


def test_refusals(cli):
    np.save("floats.npy", VALUES.astype("f4"))
    np.save("nameless.npy", VALUES.view("V1"))
    cli.refuses("convert q.npy --cast int4 --holder float32", saying="uint8, int8 or int32")
    cli.refuses("convert floats.npy --dtype int4 --perm 1,0", saying="--cast changes values")
    cli.refuses("convert nameless.npy --dtype int4 --perm 1,0", saying="one int4 value or several")
    cli.refuses("convert q.npy --dtype int4 --shape 17,64 --perm 1,0", saying="17,66 and not 17,64")
    cli.refuses("convert q.npy --from ND --to NZ --holder int32", saying="--holder acts on no tensor")
