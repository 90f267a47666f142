"""Checkpoints that are a folder of shards with an index."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import oracle
import pytest
from containers import TO_5HD
from safetensors.numpy import load_file, save_file
from support import FILES, A, assert_same, noise

import fmtcli
from fmtcli.files.formats.checkpoint import writer as folders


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
    monkeypatch.setattr(folders, "_SHARD_BYTES", 100)  # the real limit is gigabytes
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
