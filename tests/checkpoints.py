"""The sample checkpoints, and a reader of each scheme in plain NumPy that shares nothing with fmtcli."""

import json
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file
from support import DATA, assert_same, raw_safetensors

SAMPLES = DATA / "quantised"
NAMES = sorted(path.name for path in SAMPLES.iterdir() if path.is_dir())
LLAMAS = [name for name in NAMES if name not in ("fp8_ragged_sharded", "mxfp4")]
BLOCK = "model.layers.0."
Q, K, V, O = (f"{BLOCK}self_attn.{letter}_proj" for letter in "qkvo")  # noqa: E741
UP, DOWN = f"{BLOCK}mlp.up_proj", f"{BLOCK}mlp.down_proj"
DESCRIPTION = "quant_model_description.json"
_TYPES = {
    **{"F32": "f4", "F16": "f2", "I8": "i1", "U8": "u1", "I32": "i4", "I64": "i8", "BF16": ml_dtypes.bfloat16},
    **{"F8_E4M3": ml_dtypes.float8_e4m3fn, "F8_E8M0": ml_dtypes.float8_e8m0fnu},
}


def tensors_in(folder):
    found = {name: each for path in Path(folder).glob("*.safetensors") for name, each in raw_safetensors(path).items()}
    return {name: np.frombuffer(data, _TYPES[kind]).reshape(shape) for name, (kind, shape, data) in found.items()}


def document(folder, name="config.json"):
    return json.loads(Path(folder, name).read_text())


def settings_of(folder):
    return document(folder)["quantization_config"]


def expected(name):
    with np.load(SAMPLES / f"{name}.expected.npz") as arrays:
        return dict(arrays)


def assert_weights(found, wanted, sample=""):
    """A static scale comes from a division."""
    for name, weight in wanted.items():
        np.testing.assert_allclose(found[name], weight, rtol=3e-7 * ("static" in sample), atol=0, err_msg=name)


def assert_same_tensors(found, wanted):
    found, wanted = tensors_in(found), tensors_in(wanted)
    assert found.keys() == wanted.keys()
    for name in wanted:
        assert_same(found[name], wanted[name])


def copy_of(name, tensors=None, settings=None, to="in"):
    """A sample with other tensors or settings. None removes a tensor."""
    shutil.copytree(SAMPLES / name, to)
    if tensors:
        merged = {key: each for key, each in (tensors_in(to) | tensors).items() if each is not None}
        for path in Path(to).glob("*.safetensors*"):
            path.unlink()
        save_file({key: np.ascontiguousarray(each) for key, each in merged.items()}, f"{to}/model.safetensors")
    if settings:
        Path(to, "quantize_config.json").unlink(missing_ok=True)
        config = document(to) | {"quantization_config": document(to).get("quantization_config", {}) | settings}
        Path(to, "config.json").write_text(json.dumps(config))
    return to


def _codes(words, bits, axis):
    """Low bits first."""
    unsigned = np.moveaxis(words.view(f"u{words.itemsize}"), axis, -1).astype(np.int64)
    codes = unsigned[..., None] >> np.arange(0, 8 * words.itemsize, bits) & 2**bits - 1
    return np.moveaxis(codes.reshape(*unsigned.shape[:-1], -1), -1, axis).astype(np.float32)


def _spread(scales, shape, rows=1, columns=None):
    wide = scales.astype(np.float32).repeat(rows, -2).repeat(columns or shape[-1], -1)
    return wide[..., : shape[-2], : shape[-1]]


def _gptq(part, settings):
    bits, zeros = settings["bits"], part("qzeros").view("u4")
    if settings.get("checkpoint_format", "gptq") == "gptq":
        zeros = zeros + np.uint32(0x11111111 if bits == 4 else 0x01010101)
    groups = part("g_idx")[..., None]
    zeros, scales = (np.take_along_axis(each, groups, -2) for each in (_codes(zeros, bits, -1), part("scales")))
    return ((_codes(part("qweight"), bits, -2) - zeros) * scales.astype(np.float32)).swapaxes(-1, -2)


def _awq(part, settings):
    def in_order(words):
        nibbles = _codes(words, 4, -1).reshape(*words.shape, 8)[..., [0, 4, 1, 5, 2, 6, 3, 7]]
        return nibbles.reshape(*words.shape[:-1], -1).swapaxes(-1, -2)

    codes, size = in_order(part("qweight")), max(0, settings["group_size"])
    zeros, scales = (
        _spread(each, codes.shape, 1, size) for each in (in_order(part("qzeros")), part("scales").swapaxes(-1, -2))
    )
    return (codes - zeros) * scales


def _compressed(part, settings):
    weights = next(iter(settings["config_groups"].values()))["weights"]
    bits, size = weights["num_bits"], weights["group_size"]
    if part("weight_packed") is None:
        codes, zeros = part("weight").astype(np.float32), 0 if weights["symmetric"] else part("weight_zero_point")
    else:
        codes, zeros = _codes(part("weight_packed"), bits, -1)[..., : part("weight_shape")[-1]], 2 ** (bits - 1)
        assert codes.shape == tuple(part("weight_shape"))
        if not weights["symmetric"]:
            zeros = _spread(_codes(part("weight_zero_point"), bits, -2), codes.shape, 1, size)
    return (codes - zeros) * _spread(part("weight_scale"), codes.shape, 1, size)


def _fp8(part, settings):
    codes = part("weight").astype(np.float32)
    return codes * _spread(part("weight_scale_inv"), codes.shape, *settings["weight_block_size"])


def _modelslim(part, kind):
    codes = (
        (_codes(part("weight"), 4, -2) + 8) % 16 - 8 if kind == "W4A8_DYNAMIC" else part("weight").astype(np.float32)
    )
    if kind != "W8A8":
        return (codes - part("weight_offset") * (kind == "W8A16")) * part("weight_scale")
    scales = part("deq_scale")
    return (
        codes
        * ((scales.astype("u4").view("f4") if scales.dtype == np.int64 else scales) / part("input_scale"))[..., None]
    )


def weights_in(folder):
    """The values of each quantised layer, as a loader that trusts the folder's config finds them."""
    tensors = tensors_in(folder)

    def parts_of(name):
        return lambda part: tensors.get(name.removesuffix("weight") + part)

    if Path(folder, DESCRIPTION).exists():
        kinds = document(folder, DESCRIPTION)
        assert "quantization_config" not in document(folder)
        assert {name for name in kinds if "." in name} == tensors.keys()
        names = [name for name in tensors if name.endswith(".weight") and kinds[name] != "FLOAT"]
        return {name: _modelslim(parts_of(name), kinds[name]) for name in names}
    settings = settings_of(folder)
    read = {"gptq": _gptq, "awq": _awq, "compressed-tensors": _compressed, "fp8": _fp8}[settings["quant_method"]]
    names = {name.rpartition(".")[0] + ".weight" for name in tensors if "scale" in name.rpartition(".")[2]}
    return {name: read(parts_of(name), settings) for name in names}
