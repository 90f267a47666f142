"""safetensors files."""

import json
from pathlib import Path

import numpy as np
import oracle
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file
from support import FILES, assert_same, noise, raw_safetensors


@pytest.mark.parametrize("name", ["torch_bf16", "torch_fp8_fp4", "odd_names"])
def test_safetensors_round_trip(cli, name):
    before = raw_safetensors(FILES / f"{name}.safetensors")
    cli("convert --from ND --to NZ -o out.safetensors --verify", FILES / f"{name}.safetensors")
    for key, (dtype, shape, data) in raw_safetensors("out.safetensors").items():
        if len(shape) < 2:
            assert (dtype, shape, data) == before[key]
        elif dtype == "F4":
            plain = np.frombuffer(before[key][2], "u1").reshape(before[key][1][0], -1)
            assert data == oracle.pack(plain, "ND", "FRACTAL_NZ", c0=32).tobytes()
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
