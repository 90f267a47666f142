"""Checkpoints as Hugging Face's hub and its cache keep them."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from models import MODELS
from safetensors.numpy import load_file, save_file
from support import snapshot

TO_NZ = "convert --from ND --to NZ"
SNAPSHOT = "hub/models--owner--tiny/snapshots/0123abc"
VARIANT = "model.safetensors.index.fp16.json"


def cached(*paths):
    """Move files into a cache: a snapshot links to its repository's blobs, and those to the shared store."""
    for folder in (SNAPSHOT, "hub/models--owner--tiny/blobs", "hub/blobs/ab"):
        os.makedirs(folder)
    Path("hub/blobs/.huggingface-shared-blobs").touch()
    for number, path in enumerate(paths):
        shutil.copy(path, f"hub/blobs/ab/ab{number}")
        os.symlink(f"../../blobs/ab/ab{number}", f"hub/models--owner--tiny/blobs/{number}")
        os.symlink(f"../../blobs/{number}", f"{SNAPSHOT}/{os.path.basename(path)}")


def sharded(index, stem, dtype):
    os.makedirs("in", exist_ok=True)
    weight_map = {f"w{number}": f"{stem}-0000{number}-of-00002.safetensors" for number in (1, 2)}
    for name, shard in weight_map.items():
        save_file({name: np.ones((16, 32), dtype)}, f"in/{shard}")
    Path("in", index).write_text(json.dumps({"weight_map": weight_map}))
    return sorted([index, *weight_map.values()])


@pytest.fixture
def model():
    os.mkdir("in")
    save_file({"w": np.ones((16, 16), "f4")}, "in/model.safetensors")
    Path("in/config.json").write_text('{"torch_dtype": "float32"}')


@pytest.mark.parametrize(
    ("path", "output"),
    [(SNAPSHOT, "tiny.FRACTAL_NZ"), (f"{SNAPSHOT}/model.safetensors", "model.FRACTAL_NZ.safetensors")],
)
def test_a_snapshot_converts_into_the_current_folder(cli, model, path, output):
    cached("in/model.safetensors", "in/config.json")
    before = snapshot("hub")
    assert cli(TO_NZ, path).out == output + "\n"
    assert snapshot("hub") == before
    assert os.path.isfile(output) or sorted(os.listdir(output)) == ["config.json", "model.safetensors"]


def test_only_a_marked_store_is_trusted(cli, model):
    cached("in/model.safetensors")
    os.remove("hub/blobs/.huggingface-shared-blobs")
    cli.refuses(TO_NZ, SNAPSHOT, saying="outside the folder")


def test_external_data_in_a_snapshot(cli):
    cached(MODELS / "external.onnx", MODELS / "external.onnx_data")
    cli(f"diff {SNAPSHOT}/external.onnx", MODELS / "graph.onnx")


@pytest.mark.parametrize("path", ["in", f"in/{VARIANT}"])
def test_a_variant_keeps_its_names(cli, path):
    names = sharded(VARIANT, "model.fp16", "f2")
    cli(TO_NZ, path, "-o", "out/")
    assert sorted(os.listdir("out")) == names


def test_the_ordinary_weights_come_before_a_variant(cli):
    sharded(VARIANT, "model.fp16", "f2")
    names = sharded("model.safetensors.index.json", "model", "f4")
    assert "model.fp16-00001" in cli(TO_NZ, "in", "-o", "out/").err
    assert sorted(os.listdir("out")) == names


def test_weights_in_other_formats_are_not_companions(cli, model):
    for extension in ("ot", "tflite", "onnx_data", "npz", "keras", "om", "pdparams", "nemo", "PT"):
        Path(f"in/other.{extension}").touch()
    cli(TO_NZ, "in", "-o", "out/")
    assert sorted(os.listdir("out")) == ["config.json", "model.safetensors"]


@pytest.mark.parametrize("exists", [False, True])
def test_a_file_that_a_quantisation_description_points_to_is_a_companion(cli, model, exists):
    os.mkdir("in/optional")
    if exists:
        os.mkdir("out")
    for name in ("quarot", "other"):
        save_file({"rotation": np.eye(16)}, f"in/optional/{name}.safetensors")
    description = {"optional": {"quarot": {"rotation_map": {"global_rotation": "optional/quarot.safetensors"}}}}
    Path("in/quant_model_description.json").write_text(json.dumps(description))
    cli.refuses(TO_NZ, "in", "-o", "out/", saying=["optional/other.safetensors", "--drop"])
    cli(TO_NZ, "in", "-o", "out/", "--drop", "optional/other.safetensors")
    assert os.listdir("out/optional") == ["quarot.safetensors"]
    assert (load_file("out/optional/quarot.safetensors")["rotation"] == np.eye(16)).all()


def test_a_diffusers_folder_in_pytorch_format_is_one_checkpoint(cli):
    os.mkdir("in")
    shutil.copy(MODELS / "module.pth", "in/diffusion_pytorch_model.bin")
    Path("in/config.json").write_text("{}")
    cli("convert in --out-dir out")
    assert sorted(os.listdir("out/in")) == ["config.json", "diffusion_pytorch_model.safetensors"]
