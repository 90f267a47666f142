"""Public checkpoints, against plain NumPy. They are downloaded, so run these with `pytest -m models`."""

import runpy
from pathlib import Path

import h5py
import numpy as np
import pytest
from safetensors.numpy import load_file
from support import ROOT, assert_same, raw_safetensors

pytestmark = pytest.mark.models


def downloaded(model):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(model, "model.safetensors")


def fractal_z(weight):
    n, c, h, w = weight.shape
    padded = np.pad(weight, [(0, -n % 16), (0, -c % 16), (0, 0), (0, 0)])
    return padded.reshape(len(padded), -1, 16, h * w).transpose(1, 3, 0, 2).reshape(-1, len(padded) // 16, 16, 16)


def test_resnet_50_to_fractal_z_and_back(cli):
    path = downloaded("timm/resnet50.a1_in1k")
    cli("convert --from NCHW --to FRACTAL_Z -o packed.safetensors --verify", path)
    before, after = load_file(path), load_file("packed.safetensors")
    for name, tensor in before.items():
        assert_same(after[name], fractal_z(tensor) if tensor.ndim == 4 else tensor)
    cli("convert packed.safetensors --to origin -o back.safetensors")
    assert raw_safetensors("back.safetensors") == raw_safetensors(path)


def test_resnet_50s_convolutions_as_one_hdf5_file(cli):
    weights = {name: each for name, each in load_file(downloaded("timm/resnet50.a1_in1k")).items() if each.ndim == 4}
    assert len(weights) == 53
    with h5py.File("convs.h5", "w") as file:
        file.update(weights)
    cli("convert convs.h5 --from NCHW --to FRACTAL_Z")
    cli("convert convs.FRACTAL_Z.h5 --to NCHW -o back.h5")
    with h5py.File("convs.FRACTAL_Z.h5") as packed, h5py.File("back.h5") as back:
        for name, weight in weights.items():
            assert_same(packed[name][...], fractal_z(weight))
            assert_same(back[name][...], weight)


def test_smollm2s_projections_to_nz_and_back(cli):
    path = downloaded("HuggingFaceTB/SmolLM2-135M-Instruct")
    cli("convert --from ND --to NZ --tensor '*_proj.weight' -o packed.safetensors", path)
    before, after = raw_safetensors(path), raw_safetensors("packed.safetensors")
    assert sum(name.endswith("_proj.weight") for name in before) == 210
    for name, (dtype, shape, data) in before.items():
        if name.endswith("_proj.weight"):
            tiles = np.frombuffer(data, "u2").reshape(shape[0] // 16, 16, -1, 16).transpose(2, 0, 1, 3)
            shape, data = tiles.shape, tiles.tobytes()
        assert after[name] == (dtype, shape, data) and dtype == "BF16"
    cli("convert packed.safetensors --to origin -o back.safetensors")
    assert raw_safetensors("back.safetensors") == before


def test_smollm2_fused_cut_for_three_ranks_and_packed(cli):
    path = downloaded("HuggingFaceTB/SmolLM2-135M-Instruct")
    rules = (ROOT / "examples/rules/llama_to_ranks.toml").read_text().replace("heads = 12", "heads = 9")
    Path("r.toml").write_text(rules.replace("heads = 2", "heads = 3"))
    cli("convert -o 'rank{rank}.safetensors' --ranks 3 --rules r.toml --from ND --to NZ --strict --verify", path)
    expected = {
        name: np.frombuffer(data, "u2").reshape(shape) for name, (_, shape, data) in raw_safetensors(path).items()
    }
    tiled = lambda matrix: matrix.reshape(len(matrix) // 16, 16, -1, 16).transpose(2, 0, 1, 3)  # noqa: E731
    expected["model.embed_tokens.weight"] = tiled(np.split(expected["model.embed_tokens.weight"], 3)[1])
    for layer in range(30):
        for module, parts, joined, axis in [
            ("self_attn", "q k v", "qkv", 0),
            ("mlp", "gate up", "gate_up", 0),
            ("self_attn", "o", "o", 1),
            ("mlp", "down", "down", 1),
        ]:
            name = f"model.layers.{layer}.{module}.{{}}_proj.weight"
            matrix = np.vstack([np.split(expected.pop(name.format(part)), 3, axis)[1] for part in parts.split()])
            expected[name.format(joined)] = tiled(matrix)
    assert raw_safetensors("rank1.safetensors") == {
        name: ("BF16", each.shape, each.tobytes()) for name, each in expected.items()
    }


def test_a_keras_model_gives_the_same_outputs_in_pytorch():
    pytest.importorskip("torch")
    runpy.run_path(str(ROOT / "examples" / "keras_port.py"))  # which asserts that they agree to 1e-5
