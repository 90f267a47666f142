"""The example's GPTQ checkpoint goes to int4 NZ by the example's rules, and every value comes back."""

import runpy

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import ROOT, assert_same, raw_safetensors

SCRIPT = runpy.run_path(str(ROOT / "examples" / "make_gptq.py"))


def values_in_nz(words, rows, columns):
    """With NumPy alone: the signed nibbles of [K1, M1, 16, 8] words, as a matrix."""
    nibbles = np.stack([words << 28 - 4 * place >> 28 for place in range(8)], axis=-1).astype(np.int8)
    return nibbles.reshape(len(words), -1, 64).transpose(1, 0, 2).reshape(16 * words.shape[1], -1)[:rows, :columns]


def check_repacking(cli, model):
    """Returns how many projections and values were checked."""
    SCRIPT["main"](model, "gptq.safetensors")
    rules = ROOT / "examples" / "rules" / "gptq_to_nz.toml"
    assert "warning" not in cli("convert gptq.safetensors -o nz.safetensors --verify --rules", rules).err
    cli("convert nz.safetensors --to origin --cast int8 -o values.safetensors")
    cli("convert nz.safetensors --to GPTQ --cast uint4b8 -o back.safetensors")
    assert raw_safetensors("back.safetensors") == raw_safetensors("gptq.safetensors")
    cli("diff nz.safetensors back.safetensors --atol 0")
    cli("diff gptq.safetensors nz.safetensors --tensor '*.qweight' --a-layout GPTQ --a-dtype uint4b8 --atol 0")
    packed, unpacked = load_file("nz.safetensors"), load_file("values.safetensors")
    weights = {name: each for name, each in load_file(model).items() if name.endswith("_proj.weight")}
    for name, weight in weights.items():
        values, name = SCRIPT["quantised"](weight)[0], name.replace(".weight", ".qweight")
        assert_same(values_in_nz(packed[name], *values.shape), values)
        assert_same(unpacked[name], values)
    return len(weights), sum(weight.size for weight in weights.values())


def test_a_small_model_with_ragged_tiles(cli):
    shapes = {"0.q_proj.weight": (72, 64), "0.down_proj.weight": (8, 192), "norm.weight": (64,), "embed": (9, 64)}
    random = np.random.default_rng(0)
    save_file({name: random.normal(size=shape).astype(ml_dtypes.bfloat16) for name, shape in shapes.items()}, "m.st")
    assert check_repacking(cli, "m.st") == (2, 6144)


def test_the_advice_leads_from_a_first_try_to_the_weights_alone(cli):
    tensors = SCRIPT["gptq_tensors"](np.random.default_rng(0).normal(size=(16, 64)))
    np.savez("m.npz", **{f"proj.{name}": tensor for name, tensor in tensors.items()})
    line = "convert m.npz -f -o nz.npz --from GPTQ --origin KN --dtype uint4b8 --to NZ"
    cli.refuses(line, saying="--origin-shape whole to keep any padding, which gives 64,16")
    assert "warning" not in cli(f"{line} --origin-shape whole").err
    assert_same(np.load("nz.npz")["proj.qzeros"], tensors["qzeros"])


@pytest.mark.models
def test_smollm2(cli):
    from huggingface_hub import hf_hub_download

    model = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
    assert check_repacking(cli, model) == (210, 106_168_320)
