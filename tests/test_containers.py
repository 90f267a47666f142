"""Files as their usual producers write them."""

import io
import itertools
import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import oracle
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import FILES, A, assert_same, noise, process, raw_safetensors

import fmtcli
from fmtcli.files.formats import sharded

PACKED = oracle.pack(A, "NCHW", "NC1HWC0")
TO_5HD = "convert --from NCHW --to NC1HWC0"
EXTENSIONS = ("npy", "bin", "npz", "h5", "safetensors")


def saved(extension):
    path = f"x.{extension}"
    if extension == "h5":
        with h5py.File(path, "w") as file:
            file["x"] = A
    else:
        {
            "npy": lambda: np.save(path, A),
            "bin": lambda: A.tofile(path),
            "npz": lambda: np.savez(path, x=A),
            "safetensors": lambda: save_file({"x": A}, path),
        }[extension]()
    return path, ["--dtype", "fp32", "--shape", "2,3,4,5"] if extension == "bin" else []


def loaded(path):
    """The one tensor in a file, by the format's own library."""
    if path.endswith(".h5"):
        with h5py.File(path) as file:
            return next(iter(file.values()))[...]
    if path.endswith(".bin"):
        return np.fromfile(path, "<f4").reshape(PACKED.shape)
    found = load_file(path) if path.endswith(".safetensors") else np.load(io.BytesIO(Path(path).read_bytes()))
    return found if path.endswith(".npy") else next(iter(found.values()))


@pytest.mark.parametrize(("first", "second"), list(itertools.product(EXTENSIONS, repeat=2)))
def test_any_container_to_any(cli, first, second):
    path, options = saved(first)
    cli(TO_5HD, path, *options, "-o", f"out.{second}", "--verify")
    assert_same(loaded(f"out.{second}"), PACKED)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_real_pipes(extension):
    path, options = saved(extension)
    done = process(*TO_5HD.split(), "-", *options, input=Path(path).read_bytes())
    Path(f"out.{extension}").write_bytes(done.stdout)
    assert_same(loaded(f"out.{extension}"), PACKED)
    flags = done.stderr.decode().partition("to read it, give ")[2].split()
    assert bool(flags) == (extension in ("npy", "bin"))
    back = process("convert", "-", "--to", "origin", "--container", "npy", *flags, input=done.stdout)
    assert_same(np.load(io.BytesIO(back.stdout)), A)


@pytest.mark.parametrize("name", ["c_order", "fortran", "big_endian", "version2", "version3"])
@pytest.mark.parametrize("output", ["out.npy", "out.safetensors"])
def test_npy_variants_give_the_same_result(cli, name, output):
    cli(TO_5HD, FILES / f"{name}.npy", "-o", output)
    assert_same(loaded(output), PACKED)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_big_endian_complex_numbers_keep_their_parts_in_order(cli, dtype):
    numbers = (A - 2j * A).astype(dtype)
    np.save("in.npy", numbers.astype(">" + dtype))
    cli(TO_5HD, "in.npy", "-o", "out.npy")
    assert_same(np.load("out.npy"), oracle.pack(numbers, "NCHW", "NC1HWC0"))


@pytest.mark.parametrize(("name", "width"), [("bf16", 2), ("fp8_e4m3fn", 1), ("fp8_e5m2", 1), ("special_bits", 4)])
def test_every_bit_is_kept(cli, name, width):
    bits = np.frombuffer((FILES / f"{name}.npy").read_bytes()[-120 * width :], f"u{width}").reshape(A.shape)
    cli(TO_5HD, FILES / f"{name}.npy", "-o", "out.npy")
    assert_same(np.load("out.npy").view(bits.dtype), oracle.pack(bits, "NCHW", "NC1HWC0", c0=32 if width == 1 else 16))


def test_an_unnamed_type_is_never_guessed(cli):
    cli.refuses(TO_5HD, FILES / "bf16.npy", "-o", "out.safetensors", saying="--dtype")
    cli(TO_5HD, FILES / "bf16.npy", "--dtype", "bf16", "-o", "named.npy")
    assert "give --dtype bfloat16" in cli("convert named.npy --to origin -o first.npy -q").err
    cli("convert named.npy --to origin -o out.safetensors")
    assert raw_safetensors("out.safetensors")["named"] == ("BF16", A.shape, (FILES / "bf16.npy").read_bytes()[-240:])


def test_scalar_empty_and_structured(cli):
    for name, shape in (("scalar", ()), ("empty", (0, 1, 4, 5, 16))):
        for extension in ("npy", "h5", "safetensors", "npz"):
            cli(TO_5HD, FILES / f"{name}.npy", "-o", f"{name}.{extension}", "--verify")
            assert loaded(f"{name}.{extension}").shape == shape
    cli("convert --perm 1,0 -o t.h5", FILES / "structured.npy")
    cli("convert t.h5 -o t.npy")
    assert_same(np.load("t.npy"), np.load(FILES / "structured.npy").T)


def test_raw_input_must_be_described_exactly(cli):
    raw = FILES / "raw_f32_2x3x4x5.bin"
    cli.refuses(TO_5HD, raw, "-o", "o.npy", saying="--dtype")
    cli.refuses(TO_5HD, raw, "-o", "o.npy", "--dtype", "fp32", saying="--shape")
    cli.refuses(TO_5HD, raw, "-o", "o.npy", "--dtype", "fp32", "--shape", "2,3,4,4", saying=["480 bytes", "384"])
    PACKED.tofile("packed.bin")
    cli("convert packed.bin --from 5HD --to NCHW --dtype fp32 --origin-shape 2,3,4,5 -o o.npy")
    assert_same(np.load("o.npy"), A)


@pytest.mark.parametrize("name", ["stored.npz", "compressed.npz", "broken/really_npz.npy"])
def test_npz_keeps_names_and_types(cli, name):
    outcome = cli(TO_5HD, FILES / name, "-o", "out.npz")
    assert ("is read as npz" in outcome.err) == name.endswith(".npy")
    with np.load(FILES / name) as before, np.load("out.npz") as after:
        assert before.files == after.files
        for key in before:
            array = before[key]
            c0 = 32 if array.itemsize == 1 else 16
            assert_same(after[key], oracle.pack(array, "NCHW", "NC1HWC0", c0=c0) if array.ndim == 4 else array)


def test_what_a_destination_cannot_hold_is_named(cli):
    with np.load(FILES / "compressed.npz") as arrays:
        unfit = [name for name in arrays if arrays[name].dtype.kind == "U" or arrays[name].dtype == "c16"]
    line = (TO_5HD, FILES / "compressed.npz", "-o", "out.safetensors")
    cli.refuses(*line, saying=[*unfit, "--drop"])
    assert "left out" in cli(*line, *(f"--drop={name}" for name in unfit)).err
    assert "does not keep metadata ('format')" in cli("convert -q -o t.npz", FILES / "torch_bf16.safetensors").err


def test_a_zip_directory_that_hides_a_member_is_refused(cli):
    np.savez("in.npz", first=A, second=A)
    content = bytearray(Path("in.npz").read_bytes())
    comment_length = content.index(b"PK\1\2") + 32
    content[comment_length] = 255  # the first entry's comment now covers the second entry
    Path("in.npz").write_bytes(content)
    cli.refuses(TO_5HD, "in.npz", saying="damaged")


def test_records_too_long_for_a_zip_comment_go_to_a_sidecar(cli):
    np.savez("many.npz", **{f"{'layer.' * 20}{number}": A[0, 0] for number in range(300)})
    cli("convert many.npz --from ND --to NZ -o out.npz")
    assert Path("out.npz.fmtcli.json").exists()
    cli("diff many.npz out.npz")


@pytest.mark.parametrize("name", ["torch_bf16", "torch_fp8_fp4", "odd_names"])
def test_safetensors_round_trip(cli, name):
    before = raw_safetensors(FILES / f"{name}.safetensors")
    cli("convert --from ND --to NZ -o out.safetensors --verify", FILES / f"{name}.safetensors")
    for key, (dtype, shape, data) in raw_safetensors("out.safetensors").items():
        if len(shape) < 2 or dtype == "F4":
            assert (dtype, shape, data) == before[key]
        elif data:
            width = len(data) // np.prod(shape)
            plain = np.frombuffer(before[key][2], f"u{width}").reshape(before[key][1])
            assert (dtype, data) == (before[key][0], oracle.pack(plain, "ND", "FRACTAL_NZ", c0=shape[-1]).tobytes())
    with safe_open("out.safetensors", "np") as file:
        assert file.metadata()["format"] == "pt"
    cli("convert out.safetensors --to origin -o back.safetensors")
    assert raw_safetensors("back.safetensors") == before
    cli("diff out.safetensors", FILES / f"{name}.safetensors")


@pytest.mark.parametrize("name", ["b", "bb", "bbb"])  # headers of different lengths
def test_each_tensor_of_a_safetensors_file_is_aligned_to_its_type(cli, name):
    arrays = {"a": noise((3,), "u1"), name: noise((3,), "f2"), "c": noise((3,), "f8"), "d": noise((3,), "f4")}
    np.savez("in.npz", **arrays)
    cli("convert in.npz -o out.safetensors")
    content = Path("out.safetensors").read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    for key, array in arrays.items():
        assert (start + header[key]["data_offsets"][0]) % array.itemsize == 0, key
        assert_same(load_file("out.safetensors")[key], array)


def test_odd_names_are_neither_lost_nor_changed(cli):
    odd = FILES / "odd_names.safetensors"
    cli(TO_5HD, odd, "-o", "out.npz")
    with np.load("out.npz") as arrays:
        assert set(arrays.files) == set(raw_safetensors(odd))
    cli.refuses(TO_5HD, odd, "-o", "out.h5", saying=["//", "would change this name"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("truncated.npy", "needs 608 bytes, and it has 508"),
        ("truncated.safetensors", "truncated"),
        ("truncated.h5", "truncated"),
        ("truncated.npz", "damaged"),
        ("zero_bytes.npy", "empty"),
        ("huge_shape.npy", "truncated"),
        ("lfs_pointer.safetensors", "git lfs pull"),
        ("object.npy", "never unpickles"),
        ("pytorch_model.bin", "PyTorch archive"),
        ("missing_shard", "model-00002-of-00002.safetensors is missing"),
    ],
)
def test_broken_files(cli, name, message):
    cli.refuses(TO_5HD, FILES / "broken" / name, "-o", "out.npz", saying=[name, message])


@pytest.fixture
def checkpoint():
    shutil.copytree(FILES / "sharded", "model")
    Path("model/config.json").write_text("{}")
    return Path("model/model.safetensors.index.json")


@pytest.mark.parametrize("path", ["model", "model/model.safetensors.index.json"])
def test_a_checkpoint_keeps_its_assignment_and_its_companions(cli, checkpoint, path):
    assert cli(f"convert {path} --from NCHW --to FZ --verify").out == "model.FRACTAL_Z\n"
    assert sorted(os.listdir("model.FRACTAL_Z")) == sorted(os.listdir("model"))
    old, new = (json.loads(Path(folder, checkpoint.name).read_text()) for folder in ("model", "model.FRACTAL_Z"))
    assert old["weight_map"] == new["weight_map"]
    total = 0
    for name, shard in old["weight_map"].items():
        before, after = (load_file(f"{folder}/{shard}")[name] for folder in ("model", "model.FRACTAL_Z"))
        assert_same(after, oracle.pack(before, "NCHW", "FRACTAL_Z") if before.ndim == 4 else before)
        total += after.nbytes
    assert new["metadata"]["total_size"] == total


def test_one_file_is_cut_into_shards_of_a_limited_size(cli, monkeypatch):
    monkeypatch.setattr(sharded, "_SHARD_BYTES", 100)  # the real limit is gigabytes
    sizes = {"a": 150, "b": 60, "c": 40, "d": 1, "e": 99, "f": 1}
    arrays = {name: noise((size,), "u1", name.encode()) for name, size in sizes.items()}
    np.savez("in.npz", **arrays)
    cli("convert in.npz -o out/")
    weight_map = json.loads(Path("out/model.safetensors.index.json").read_text())["weight_map"]
    numbers = {"a": 1, "b": 2, "c": 2, "d": 3, "e": 3, "f": 4}
    assert weight_map == {name: f"model-{number:05}-of-00004.safetensors" for name, number in numbers.items()}
    for name, shard in weight_map.items():
        assert_same(load_file(f"out/{shard}")[name], arrays[name])


def test_a_checkpoint_to_one_file_and_back(cli, checkpoint):
    assert "config.json" in cli("convert model --from ND --to NZ -o one.h5").err
    cli("convert one.h5 --to origin -o again/")
    assert fmtcli.diff_files("model", "again").equal


@pytest.mark.parametrize("shard", ["../outside.safetensors", "{absolute}", "link.safetensors"])
def test_an_index_cannot_lead_outside_its_folder(cli, checkpoint, shard):
    save_file({"w": A}, "outside.safetensors")
    os.symlink("../outside.safetensors", "model/link.safetensors")
    checkpoint.write_text(
        json.dumps({"weight_map": {"w": shard.format(absolute=os.path.abspath("outside.safetensors"))}})
    )
    cli.refuses(TO_5HD, "model", saying="folder")


def test_a_tensors_name_never_becomes_a_path(cli):
    save_file({"../../escape": noise((2, 2))}, "in.safetensors")
    os.mkdir("deep")
    for output in ("deep/o.npy", "deep/shards/"):
        cli("convert in.safetensors --from ND --to NZ -o", output)
    assert not list(Path().resolve().parent.rglob("escape*"))


def test_inspect_claims_a_layout_only_from_a_record(cli):
    (plain,) = cli("inspect --json", FILES / "c_order.npy").json["tensors"]
    assert (
        plain.items()
        >= {"name": "c_order", "dtype": "float32", "shape": [2, 3, 4, 5], "layout": None, "c0": None}.items()
    )
    cli("convert --from NCHW --to FZ --groups 2 -o p.h5", FILES / "c_order.npy")
    wanted = {"layout": "FRACTAL_Z", "origin": "NCHW", "origin_shape": [2, 3, 4, 5], "c0": 16, "groups": 2}
    assert cli("inspect --json p.h5").json["tensors"][0].items() >= wanted.items()
    cli.refuses("inspect --check-padding", FILES / "c_order.npy", saying="no layout record")


def test_check_padding_finds_the_first_dirty_place(cli):
    cli(TO_5HD, FILES / "c_order.npy", "-o", "p.h5")
    cli("inspect p.h5 --check-padding")
    with h5py.File("p.h5", "r+") as file:
        file["c_order"][0, 0, 0, 1, 3] = -0.0
        np.save("p.npy", file["c_order"])
    for line in ("p.h5", "p.npy --from 5HD --origin NCHW --origin-shape 2,3,4,5"):
        assert "1 place, the first at offset 19" in cli(f"inspect --check-padding {line}", status=1).out
