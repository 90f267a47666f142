"""SmolLM2 is quantised by the owners' code and brought back, and the owners' code reads what fmtcli writes.

AutoAWQ and GPTQModel cannot be imported without a GPU's packages, so single functions of theirs are run. Install both
with `pip install --no-deps autoawq gptqmodel`.
"""

import ast
import importlib.util
import json
import math
import shutil
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from checkpoints import SAMPLES, assert_weights, document, expected, settings_of

import fmtcli

pytestmark = pytest.mark.models
torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
GROUP = 64
TOKENS = torch.tensor([[1, 5, 9, 30, 7, 41, 2, 19]])
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def function_of(package, path, name, **names):
    """One function or method of an installed package, with the global names that it needs."""
    spec = importlib.util.find_spec(package) or pytest.skip(f"{package} is not installed")
    tree = ast.parse(Path(spec.origin).with_name(path.partition("/")[0]).joinpath(path.partition("/")[2]).read_text())
    node = next(each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef) and each.name == name)
    node.decorator_list, names = [], {"torch": torch, "t": torch, "nn": torch.nn, "np": np, "math": math, **names}
    exec(compile(ast.Module([node], []), path, "exec"), names)
    return names[name]


def model_in(folder, dtype="auto"):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, output_loading_info=True)
    assert not any(report.values()), report
    return model


def logits(model):
    with torch.no_grad():
        return model.float()(TOKENS).logits


def projections(model):
    return {name: each for name, each in model.named_modules() if name.endswith("_proj")}


def tensors_in(folder):
    from safetensors.torch import load_file

    return {name: each for path in Path(folder).glob("*.safetensors") for name, each in load_file(path).items()}


def save(model, layers, settings):
    """With the parts in `layers` in place of each projection's weight."""
    from safetensors.torch import save_file

    tensors = {
        name: each for name, each in model.state_dict().items() if not name.endswith(("_proj.weight", "lm_head.weight"))
    }
    tensors |= {f"{name}.{part}": each.contiguous() for name, parts in layers.items() for part, each in parts.items()}
    model.config.save_pretrained("in")
    Path("in/config.json").write_text(json.dumps(document("in") | {"quantization_config": settings}))
    save_file(tensors, "in/model.safetensors", {"format": "pt"})


def assert_same_logits(model, weights, cast):
    """Of fmtcli's float model, and of one with the owner's own dequantised weights."""
    fmtcli.convert_file("in", "floats/", cast=cast, no_sync=True)
    found = model_in("floats")
    assert weights.keys() == projections(model).keys()
    for name, layer in projections(model).items():
        layer.weight.data = weights[name].to(found.dtype).contiguous()
    assert torch.equal(logits(found), logits(model))


@pytest.fixture(autouse=True)
def without_the_large_files():
    yield
    for folder in Path().iterdir():
        shutil.rmtree(folder)


def read_by_autoawq(folder):
    helpers = {
        name: function_of("awq", "utils/packing_utils.py", name, AWQ_REVERSE_ORDER=[0, 4, 1, 5, 2, 6, 3, 7])
        for name in ("unpack_awq", "reverse_awq_order")
    }
    dequantise = function_of("awq", "utils/packing_utils.py", "dequantize_gemm", **helpers)
    stored, size = tensors_in(folder), settings_of(folder)["group_size"]
    layers = [name.removesuffix(".qweight") for name in stored if name.endswith(".qweight")]
    return {
        name: dequantise(
            stored[f"{name}.qweight"], stored[f"{name}.qzeros"], stored[f"{name}.scales"].float(), 4, size
        ).T
        for name in layers
    }


class GptqLayer(SimpleNamespace):
    """What GPTQModel's methods need of their object."""

    def __init__(self, bits, **parts):
        shifts = torch.arange(0, 32, bits, dtype=torch.int32)[None]
        super().__init__(bits=bits, maxq=2**bits - 1, pack_factor=32 // bits, pack_dtype_bits=32, planar=False, **parts)
        self.pack_np_math_dtype, self.pack_np_dtype, self.dequant_dtype = np.uint32, np.int32, torch.int16
        self.wf_unsqueeze_zero, self.wf_unsqueeze_neg_one = shifts[None], shifts[..., None]
        self.register_buffer, self._init_wf_unsqueeze_buffers = self.__setattr__, Mock()
        self.qzero_format = Mock()


def of_gptqmodel(name, path="nn_modules/qlinear/__init__.py"):
    names = {"_torch_right_shift": torch.bitwise_right_shift, "transformers": transformers, "log": Mock()}
    names |= {"BaseQuantLinear": GptqLayer, "_ConvNd": torch.nn.Conv2d}
    return function_of("gptqmodel", path, name, THREADPOOLCTL=SimpleNamespace(threadpool_limits=nullcontext), **names)


def read_by_gptqmodel(folder):
    stored, settings, weights = tensors_in(folder), settings_of(folder), {}
    dequantise, from_codes = map(of_gptqmodel, ("dequantize_weight", "_dequantize_from_codes"))
    to_v2 = of_gptqmodel("convert_gptq_v1_to_v2_format_module", "utils/model.py")
    for name in (name.removesuffix(".qweight") for name in stored if name.endswith(".qweight")):
        layer = GptqLayer(
            settings["bits"],
            **{part: stored[f"{name}.{part}"].clone() for part in ("qweight", "qzeros", "scales", "g_idx")},
        )
        layer.scales, layer.in_features, layer._dequantize_from_codes = (
            layer.scales.float(),
            len(layer.g_idx),
            from_codes.__get__(layer),
        )
        if settings["checkpoint_format"] == "gptq":
            to_v2(layer, settings["bits"], torch.int32)
        weights[name] = dequantise(layer).T
    return weights


def read_by_transformers(folder, dtype="auto"):
    """compressed-tensors unpacks the weights at the first forward pass."""
    pytest.importorskip("compressed_tensors")
    model = model_in(folder, dtype)
    with torch.no_grad():
        model(TOKENS)
    return {name: layer.weight.data for name, layer in projections(model).items()}


def rounded_by_autoawq(weight):
    rounding = function_of("awq", "quantize/quantizer.py", "pseudo_quantize_tensor")
    return rounding(SimpleNamespace(group_size=GROUP, zero_point=True, w_bit=4), weight)


@pytest.mark.parametrize("preset", ["W4A16_ASYM", "W8A8", "FP8_DYNAMIC"])
def test_smollm2_by_compressed_tensors(preset):
    library = pytest.importorskip("compressed_tensors")
    from compressed_tensors import quantization
    from compressed_tensors.quantization.utils import calculate_qparams

    model, scheme = model_in(SMOL), quantization.preset_name_to_scheme(preset, ["Linear"])
    scheme.weights.group_size = scheme.weights.group_size and GROUP
    quantization.apply_quantization_config(
        model, quantization.QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    )
    for layer in projections(model).values():
        groups = layer.weight.data.unflatten(1, (-1, scheme.weights.group_size or layer.in_features))
        scales, zeros = calculate_qparams(groups.amin(2), groups.amax(2), scheme.weights)
        layer.weight_scale.data, layer.quantization_status = scales, quantization.QuantizationStatus.FROZEN
        if not scheme.weights.symmetric:
            layer.weight_zero_point.data = zeros
    compressor = library.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained("in")
    compressor.update_config("in")
    assert_same_logits(model_in(SMOL), read_by_transformers("in"), "bf16")


def test_smollm2_in_block_fp8_by_transformers_and_compressed_tensors():
    pytest.importorskip("compressed_tensors")
    from compressed_tensors.entrypoints.convert import FP8BlockDequantizer, convert_checkpoint
    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    model, settings = model_in(SMOL), {"quant_method": "fp8", "weight_block_size": [GROUP, GROUP]}
    quantiser = Fp8Quantize(
        SimpleNamespace(quantization_config=transformers.FineGrainedFP8Config(weight_block_size=(GROUP, GROUP)))
    )
    layers = {name: quantiser._quantize_one("p.weight", each.weight.data) for name, each in projections(model).items()}
    save(model, {name: {part[2:]: each for part, each in parts.items()} for name, parts in layers.items()}, settings)
    convert_checkpoint("in", "owners", FP8BlockDequantizer(targets=["re:.*_proj$"], weight_block_size=(GROUP, GROUP)))
    owners = tensors_in("owners")
    assert_same_logits(model, {name: owners[f"{name}.weight"] for name in layers}, "bf16")


def test_smollm2_by_autoawq_comes_back_and_is_read_in_every_other_scheme():
    model, layers = model_in(SMOL, torch.float16), {}
    pack = function_of("awq", "modules/linear/gemm.py", "from_linear", get_best_device=lambda: "cpu")
    for name, layer in projections(model).items():
        layer.weight.data, scales, zeros = rounded_by_autoawq(layer.weight.data)
        empty = SimpleNamespace(w_bit=4, in_features=layer.in_features)
        packed = pack(
            Mock(return_value=empty), layer, 4, GROUP, scales=scales.T.contiguous(), zeros=zeros.T.contiguous()
        )
        layers[name] = {part: getattr(packed, part) for part in ("qweight", "qzeros", "scales")}
    save(model, layers, {"quant_method": "awq", "bits": 4, "group_size": GROUP, "zero_point": True, "version": "gemm"})
    owners = read_by_autoawq("in")
    assert_same_logits(model, owners, "fp16")
    for scheme, read in (("gptq-v2", read_by_gptqmodel), ("compressed-tensors", read_by_transformers)):
        fmtcli.convert_file("in", f"{scheme}/", scheme=scheme, no_sync=True)
        found = read(scheme)
        assert all(torch.equal(found[name], weight.to(found[name].dtype)) for name, weight in owners.items())


def test_smollm2_by_gptqmodel_with_shuffled_groups():
    model, layers, pack = model_in(SMOL, torch.float16), {}, of_gptqmodel("pack_original")
    for name, layer in projections(model).items():
        order = torch.randperm(layer.in_features, generator=torch.Generator().manual_seed(0))
        _, scales, zeros = rounded_by_autoawq(layer.weight.data[:, order].contiguous())
        pack(packed := GptqLayer(4), layer, scales, zeros, (order.argsort() // GROUP).int())
        layers[name] = {part: getattr(packed, part) for part in ("qweight", "qzeros", "scales", "g_idx")}
    settings = {"bits": 4, "group_size": GROUP, "sym": False, "desc_act": True, "checkpoint_format": "gptq_v2"}
    save(model, layers, {"quant_method": "gptq", **settings})
    assert_same_logits(model, read_by_gptqmodel("in"), "fp16")


READERS = {"gptq": read_by_gptqmodel, "gptq-v2": read_by_gptqmodel, "awq": read_by_autoawq}


@pytest.mark.parametrize(
    ("name", "scheme"),
    [
        *(
            (name, "compressed-tensors")
            for name in ("gptq_sym", "gptq_int8", "awq", "ms_w8a8_dynamic", "ms_w8a16_asym")
        ),
        *((name, "awq") for name in ("gptq_sym", "gptq_v1_zero0_gptqmodel", "ct_w4a16_sym", "ct_w4a16_asym")),
        *((name, "gptq-v2") for name in ("awq", "gptq_asym_actorder", "gptq_int8", "ct_w4a16_asym")),
        ("ct_w4a16_sym", "gptq"),
    ],
)
def test_the_owners_read_a_restated_sample(name, scheme):
    fmtcli.convert_file(SAMPLES / name, "out/", scheme=scheme)
    found = READERS[scheme]("out") if scheme in READERS else read_by_transformers("out", torch.float32)
    assert_weights({f"{layer}.weight": each.numpy() for layer, each in found.items()}, expected(name))
