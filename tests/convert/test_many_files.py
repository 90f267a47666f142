"""--out-dir."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import oracle
import pytest
from safetensors.numpy import load_file, save_file
from support import DUMPS, FILES, assert_same, counting, dump_named

import fmtcli

X, PACKED = counting((3, 20)), oracle.pack(counting((3, 20)), "ND", "FRACTAL_NZ")
LINE = "convert --from ND --to NZ --out-dir out"


@pytest.fixture(autouse=True)
def inputs(in_empty_folder):
    os.mkdir("in")
    np.save("in/a.npy", X)
    np.savez("in/b.npz", w=X)
    save_file({"w": X}, "in/c.safetensors")


@pytest.mark.parametrize("given", ["in", "in/a.npy in/b.npz in/c.safetensors"])
def test_each_file_keeps_its_name(cli, given):
    Path("in/notes.txt").write_text("no tensor")
    outcome = cli(f"{LINE} {given}")
    assert outcome.out.split() == ["out/a.npy", "out/b.npz", "out/c.safetensors"]
    assert ("notes.txt" in outcome.err) == (given == "in")
    for found in (np.load("out/a.npy"), np.load("out/b.npz")["w"], load_file("out/c.safetensors")["w"]):
        assert_same(found, PACKED)
    cli("convert out --to origin --out-dir back")
    assert_same(np.load("back/a.npy"), X)


def test_a_folder_of_dumps_and_a_checkpoint(cli):
    os.mkdir("run")
    dump = shutil.copy(dump_named("TransData"), "run")
    shutil.copytree(FILES / "sharded", "model")
    cli("convert run --to origin --out-dir out")
    name = os.path.basename(dump)
    with np.load(f"out/{name}.npz") as found, np.load(DUMPS / f"{name}.expected.npz") as expected:
        assert_same(found["output0"], expected["output0"])
    cli("convert model in/a.npy --cast fp32 --out-dir out")
    assert sorted(os.listdir("out/model")) == sorted(os.listdir("model"))


def test_json_has_a_line_for_each_file_and_a_dry_run_writes_nothing(cli):
    lines = cli(f"{LINE} in --json --dry-run --container h5").out.splitlines()
    assert [json.loads(line)["output"] for line in lines] == ["out/a.h5", "out/b.h5", "out/c.h5"]
    assert not os.path.exists("out") and not any(json.loads(line)["warnings"] for line in lines)


def test_every_refusal_comes_before_the_first_file_is_written(cli):
    cli.refuses(f"{LINE} in absent.npy", saying="absent.npy")
    cli.refuses(f"{LINE} in in/a.npy", saying="would be written to out/a.npy")
    cli.refuses(f"{LINE} in -", saying="pipe")
    cli.refuses(f"{LINE} in -o x.npy", saying="give one of them")
    cli.refuses("convert in/a.npy in/b.npz --perm 1,0", saying="--out-dir")
    cli.refuses("convert in --perm 1,0 --out-dir in -f", saying="never changed; name another folder")
    os.mkdir("out")
    Path("out/c.safetensors").touch()
    cli.refuses(f"{LINE} in", saying="out/c.safetensors exists")


def test_an_output_never_replaces_another_input(cli):
    np.savez("in/a.npz", w=X)
    shutil.copy("in/a.npy", "a.npy")
    cli.refuses("convert a.npy in/a.npz --perm 1,0 --container npz --out-dir in -f", saying="never changed")


def test_a_failure_in_the_data_keeps_the_files_before_it(cli):
    np.savez("in/b.npz", w=np.array([1e9], "f4"))
    outcome = cli("convert in --cast fp16 --out-dir out", status=2)
    assert outcome.out == "out/a.npy\n" and "in/b.npz" in outcome.err and os.listdir("out") == ["a.npy"]


def test_a_shell_loop_into_one_folder_is_pointed_to_out_dir(cli):
    cli("convert in/a.npy -o out/")
    cli.refuses("convert in/b.npz -o out/", saying="--out-dir")
    assert "other tensors ('a'), which are lost" in cli("convert in/b.npz -o out/ -f").err
    assert "warning" not in cli("convert in/b.npz -o out/ -f").err


def test_python():
    results = fmtcli.convert_files([Path("in/a.npy"), "in/b.npz"], "out", "ND", "NZ")
    assert [result.output for result in results] == ["out/a.npy", "out/b.npz"]
    with pytest.raises(fmtcli.FmtError, match="hidden_size acts on no tensor"):
        fmtcli.convert_files("in", "other", "ND", "NZ", hidden_size=4)
    assert_same(np.load("out/a.npy"), PACKED)
    with pytest.raises(TypeError):
        fmtcli.convert_files("in", "out", colour="red")
