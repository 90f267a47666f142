"""What holds for every container, with files as their usual producers write them."""

import io
import itertools
import os
from pathlib import Path

import numpy as np
import pytest
from containers import EXTENSIONS, PACKED, TO_5HD, loaded, saved
from safetensors.numpy import save_file
from support import DATA, FILES, A, assert_same, counting, noise, process, raw_safetensors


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


@pytest.mark.parametrize("extension", ["ckpt", "pdparams", "pt"])
def test_a_stored_record_in_a_frameworks_file(cli, extension):
    cli("convert --to origin -o back.npy", DATA / "records-v2" / f"w.{extension}")
    assert_same(np.load("back.npy"), counting((2, 3, 4, 5)))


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


def test_what_a_destination_cannot_hold_is_named(cli):
    with np.load(FILES / "compressed.npz") as arrays:
        unfit = [name for name in arrays if arrays[name].dtype.kind == "U" or arrays[name].dtype == "c16"]
    line = (TO_5HD, FILES / "compressed.npz", "-o", "out.safetensors")
    cli.refuses(*line, saying=[*unfit, "--drop"])
    cli(*line, *(f"--drop={name}" for name in unfit))
    assert raw_safetensors("out.safetensors").keys().isdisjoint(unfit)


def test_metadata_that_is_left_out_is_named_unless_it_is_the_format(cli):
    save_file({"x": A}, "in.safetensors", {"format": "pt", "licence": "MIT"})
    assert "does not keep metadata ('licence')" in cli("convert in.safetensors -o t.npz").err
    cli("convert --strict -o u.npz", FILES / "torch_bf16.safetensors")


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
        ("missing_shard", "model-00002-of-00002.safetensors is missing"),
    ],
)
def test_broken_files(cli, name, message):
    cli.refuses(TO_5HD, FILES / "broken" / name, "-o", "out.npz", saying=[name, message])


def test_a_tensors_name_never_becomes_a_path(cli):
    save_file({"../../escape": noise((2, 2))}, "in.safetensors")
    os.mkdir("deep")
    for output in ("deep/o.npy", "deep/shards/"):
        cli("convert in.safetensors --from ND --to NZ -o", output)
    assert not list(Path().resolve().parent.rglob("escape*"))
