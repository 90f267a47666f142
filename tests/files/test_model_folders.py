"""A model's folder comes out whole: the weights that a loader takes, its subfolders, and a config that fits."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from models import MODELS
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import assert_same

CAST = "convert m --cast fp16 -o out/"


def put(path, content):
    """A number makes a file of weights with that value, and anything else is written as JSON."""
    path = Path("m", path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, int):
        save_file({"w": np.full((2, 3), content, "f4")}, path)
    else:
        path.write_text(json.dumps(content))


def files(folder="out"):
    return {str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file()}


def config(path="out/config.json"):
    return json.loads(Path(path).read_text())


def test_the_weights_are_those_that_transformers_loads(cli):
    order = ["mine.safetensors", "model.safetensors", "model.safetensors.index.json"]
    order += ["pytorch_model.bin", "pytorch_model.bin.index.json"]
    put("config.json", {"transformers_weights": "mine.safetensors"})
    put("adapter_model.safetensors", 8)
    put("model.fp16.safetensors", 9)
    for number, name in enumerate(order):
        shard = f"part-{number}-of-5.safetensors" if "index" in name else name
        put(shard, number)
        if shard != name:
            put(name, {"weight_map": {"w": shard}})
    for number, name in enumerate(order):
        cli("convert m -o out.npy --force --strict")
        assert np.load("out.npy")[0, 0] == number
        os.remove(f"m/{name}")
        put("config.json", {})


def test_named_weights_that_are_missing_are_refused(cli):
    put("config.json", {"transformers_weights": "../mine.safetensors"})
    put("model.safetensors", 1)
    cli.refuses(CAST, saying="transformers_weights")


def test_the_config_names_the_weights_as_they_are_written(cli):
    put("config.json", {"transformers_weights": "mine.bin"})
    shutil.copy(MODELS / "module.pth", "m/mine.bin")
    cli("convert m -o out/")
    assert files() == {"config.json", config()["transformers_weights"]} == {"config.json", "mine.safetensors"}


def test_other_copies_are_left_and_all_else_is_kept(cli):
    kept = {"config.json", "1_Pooling/config.json", "docs/a/b.txt", "model.safetensors", "value_head.safetensors"}
    copies = [f"{name}/model.safetensors" for name in ("original", "onnx", "checkpoint-5", ".cache", "docs/metal")]
    copies += ["bert.ckpt.data-00000-of-00001", "bert.ckpt.index", "bert.ckpt.meta", "checkpoint", "tf_model.h5"]
    copies += ["tf/saved_model.pb", "tf/variables/v.data-00000-of-00001", "tf/variables/v.index", "optimizer.pt"]
    for name in (*kept, *copies):
        put(name, {} if name.endswith(".json") else 1)
    said = cli(CAST, "--strict").err
    assert "other copies" in said and "value_head" in said
    assert files() == kept


def test_the_parts_of_a_sentence_transformer_are_converted(cli):
    put("modules.json", [{"path": ""}, {"path": "1_Pooling"}, {"path": "2_Dense"}, {"path": "3_Normalize"}])
    for name in ("config.json", "1_Pooling/config.json", "2_Dense/config.json"):
        put(name, {})
    put("model.safetensors", 1)
    put("2_Dense/model.safetensors", 2)
    cli(CAST, "--verify", "--strict")
    assert files() == files("m")
    for name, value in (("model", 1), ("2_Dense/model", 2)):
        assert_same(load_file(f"out/{name}.safetensors")["w"], np.full((2, 3), value, "f2"))
    cli("convert m -o all.npz")
    assert set(np.load("all.npz")) == {"w", "2_Dense/w"}
    cli("convert m -o less/ --drop 2_Dense/*")
    assert files("less") == {name for name in files() if "Dense" not in name}
    put("2_Dense/model.safetensors", 3)
    assert "2_Dense/w" in cli("diff m out", status=1).out


def test_each_part_of_a_pipeline_keeps_its_shards_its_index_and_its_config(cli):
    put("model_index.json", {"_class_name": "P", "unet": ["d", "U"], "vae": ["d", "V"], "scheduler": ["d", "S"]})
    put("scheduler/scheduler_config.json", {})
    put("whole-pruned.safetensors", 1)
    put("unet/config.json", {"torch_dtype": "float32"})
    put("unet/a.safetensors", 2)
    index = "unet/diffusion_pytorch_model.safetensors.index.json"
    put(index, {"weight_map": {"w": "a.safetensors"}})
    put("vae/config.json", {"torch_dtype": "float32"})
    shutil.copy(MODELS / "module.pth", "m/vae/diffusion_pytorch_model.bin")
    cli("convert m --tensor unet/* --cast fp16 --from ND --to NZ --verify -o out/")
    assert files() == {name.replace(".bin", ".safetensors") for name in files("m") if "/" in name or "index" in name}
    assert config(f"out/{index}") == {"weight_map": {"w": "a.safetensors"}, "metadata": {"total_size": 512}}
    assert [config(f"out/{part}/config.json")["torch_dtype"] for part in ("unet", "vae")] == ["float16", "float32"]
    cli("diff m out --atol 0")
    cli("convert out/unet --to origin -o back.npy")
    assert_same(np.load("back.npy"), np.full((2, 3), 2, "f2"))


@pytest.mark.parametrize("output", ["out/", "out.safetensors"])
def test_weights_in_any_other_subfolder_are_refused(cli, output):
    put("model.safetensors", 1)
    put("head/deep/model.safetensors", 2)
    put("head/config.json", {})
    cli.refuses(f"convert m --cast fp16 -o {output}", saying=["head/deep/model.safetensors", "--drop"])
    cli(f"convert m --cast fp16 -o {output} --drop head/* --strict")
    assert not os.path.exists("out/head")


def test_a_companion_that_lies_elsewhere_is_neither_copied_nor_lost(cli):
    put("model.safetensors", 1)
    put("../elsewhere.json", {})
    os.symlink("../elsewhere.json", "m/tokenizer.json")
    cli.refuses(CAST, saying=["tokenizer.json", "cp -rL"])
    shutil.copytree("m", "whole")
    cli("convert whole --cast fp16 -o out/")
    assert files() == {"model.safetensors", "tokenizer.json"}


@pytest.mark.parametrize(
    ("options", "whole", "vision"),
    [
        ("--cast bf16", "bfloat16", "bfloat16"),
        ("--cast bf16 --exclude vision", "bfloat16", "float16"),
        ("--cast bf16 --tensor vision", "float32", "float16"),  # a loader would round most of the weights
        ("--cast float8_e4m3fn", "float32", "float16"),  # no model can be built in that type
        ("--from ND --to NZ", "float32", "float16"),
    ],
)
def test_a_cast_goes_into_the_config(cli, options, whole, vision):
    def fields(whole, vision):
        nested = {"text_config": {"torch_dtype": whole}, "vision_config": {"dtype": vision}}
        return {"dtype": whole, **nested, "quantization_config": {"dtype": "float32"}, "name": "float32"}

    put("config.json", fields("float32", "float16"))
    save_file({"text": np.ones((64, 64), "f4"), "vision": np.ones((2, 2), "f2")}, "m/model.safetensors")
    cli(f"convert m {options} -o out/")
    assert config() == fields(whole, vision)


def test_pytorch_weights_in_one_file_say_so(cli):
    put("config.json", {})
    shutil.copy(MODELS / "module.pth", "m/pytorch_model.bin")
    cli("convert m -o out.safetensors")
    assert safe_open("out.safetensors", "np").metadata() == {"format": "pt"}


@pytest.mark.parametrize("choice", ["--drop 'adapter*'", "--only w"])
def test_another_tensor_file_can_be_left_out(cli, choice):
    put("config.json", {})
    put("model.safetensors", 1)
    put("adapter_model.safetensors", 8)
    cli(f"{CAST} {choice}")
    assert files() == {"config.json", "model.safetensors"}
