"""Quantised checkpoints to bfloat16, whole processes, against `cp` of the result. Needs Linux."""

import importlib.util
import json
import shutil
import sys
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
from on_disk import FMTCLI, call, clear_and_warm, peak_of
from safetensors import safe_open
from safetensors.numpy import save_file
from timing import in_turn, markdown

BF16 = ml_dtypes.bfloat16
LAYERS, N, K = 32, 4096, 4096  # 512 Mi weights, which give 1 GiB
GROUP = 128
SCRIPT = (sys.executable, Path(__file__).resolve().with_name("torch_script.py"))
PEERS = {"compressed_tensors": "compressed-tensors' `convert_checkpoint`", "torch": "A PyTorch script"}
INPUT, RESULT, EXPECTED = "model", "result", "expected"


def in_words(codes, order=range(8)):
    """Eight codes of the last axis in each int32."""
    words = sum(codes[..., at::8].astype(np.uint32) << 4 * nibble for nibble, at in enumerate(order))
    return np.ascontiguousarray(words).view(np.int32)


def grouped(random, groups=None):
    """4-bit codes, zero points and scales, and the weight that they make."""
    groups = np.arange(K) // GROUP if groups is None else groups
    codes, zeros = random.integers(0, 16, (N, K), np.int8), random.integers(1, 16, (N, K // GROUP), np.int8)
    scales = random.uniform(0.001, 0.01, zeros.shape).astype(np.float16)
    return codes, zeros, scales, (codes - zeros[:, groups]) * scales.astype(np.float32)[:, groups]


# Each scheme gives its config, the parts of one layer by their suffixes, and that layer's weight.
def fp8(random):
    codes = random.normal(0, 100, (N, K)).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)
    scales = random.uniform(1e-4, 1e-3, (N // GROUP, K // GROUP)).astype(np.float32)
    config = {"quant_method": "fp8", "weight_block_size": [GROUP, GROUP]}
    weight = codes.astype(np.float32) * scales.repeat(GROUP, 0).repeat(GROUP, 1)
    return config, {".weight": codes, ".weight_scale_inv": scales}, weight


def gptq(random, desc_act=False):
    groups = (random.permutation(K) if desc_act else np.arange(K)).astype(np.int32) // GROUP
    codes, zeros, scales, weight = grouped(random, groups)
    config = {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "sym": False, "desc_act": desc_act}
    parts = {".qweight": in_words(codes).T, ".qzeros": in_words(zeros.T - 1), ".scales": scales.T, ".g_idx": groups}
    return config, parts, weight


def awq(random):
    codes, zeros, scales, weight = grouped(random)
    words = partial(in_words, order=(0, 2, 4, 6, 1, 3, 5, 7))
    config = {"quant_method": "awq", "bits": 4, "group_size": GROUP, "zero_point": True, "version": "gemm"}
    return config, {".qweight": words(codes.T), ".qzeros": words(zeros.T), ".scales": scales.T}, weight


def compressed_tensors(random):
    codes, zeros, scales, weight = grouped(random)
    weights = {"num_bits": 4, "type": "int", "symmetric": False, "strategy": "group", "group_size": GROUP}
    config = {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
    }
    parts = {
        ".weight_packed": in_words(codes),
        ".weight_zero_point": in_words(zeros.T).T,
        ".weight_scale": scales,
        ".weight_shape": np.array([N, K]),
    }
    return config, parts, weight


def mxfp4(random):
    codes, scales = random.integers(0, 16, (1, N, K), np.uint8), random.integers(118, 124, (1, N, K // 32), np.uint8)
    weight = np.ldexp(codes.view(ml_dtypes.float4_e2m1fn).astype(np.float32), scales.repeat(32, 2).astype("i4") - 127)
    parts = {"_blocks": in_words(codes).view(np.uint8).reshape(1, N, -1, 16), "_scales": scales}
    return {"quant_method": "mxfp4"}, parts, weight.swapaxes(1, 2)


SCHEMES = {
    "Block FP8": fp8,
    "GPTQ": gptq,
    "GPTQ, act-order": partial(gptq, desc_act=True),
    "AWQ": awq,
    "compressed-tensors, 4 bits": compressed_tensors,
    "MXFP4": mxfp4,
}


def write_model(scheme, folder, layers=LAYERS):
    """Returns the weight that every layer has."""
    config, parts, weight = scheme(np.random.default_rng(0))
    parts = {suffix: np.ascontiguousarray(part) for suffix, part in parts.items()}
    Path(folder).mkdir()
    Path(folder, "config.json").write_text(json.dumps({"dtype": "float16", "quantization_config": config}))
    tensors = {f"layers.{number}.proj{suffix}": part for number in range(layers) for suffix, part in parts.items()}
    save_file(tensors, Path(folder, "model.safetensors"))
    return weight.astype(BF16)


def check(weight):
    with safe_open(Path(RESULT, "model.safetensors"), "np") as file:
        names = file.keys()
        assert len(names) == LAYERS and file.get_tensor(names[-1]).tobytes() == weight.tobytes(), "the result is wrong"


def prepare():
    shutil.rmtree(RESULT, ignore_errors=True)
    clear_and_warm()


def measure(name, rounds):
    weight = write_model(SCHEMES[name], INPUT)
    convert = (FMTCLI, "convert", INPUT, "--cast", "bf16", "-q", "--no-sync", "-o")
    commands = {name: (*convert, RESULT)}
    if SCHEMES[name] is fp8:
        installed = filter(importlib.util.find_spec, PEERS)
        commands |= {f"{name}: {PEERS[peer]}": (*SCRIPT, f"fp8_by_{peer}", INPUT, RESULT) for peer in installed}
    peaks = {}
    for each, command in commands.items():
        prepare()
        _, peaks[each] = peak_of(*command)
        check(weight)
    call(*convert, EXPECTED)
    jobs = {each: partial(call, *command) for each, command in commands.items()}
    copy = partial(call, "cp", "-r", "--reflink=never", EXPECTED, RESULT)
    times = in_turn({"cp": copy, name: jobs.pop(name)}, rounds, prepare) | in_turn(jobs, min(rounds, 2), prepare)
    for folder in (INPUT, RESULT, EXPECTED):
        shutil.rmtree(folder)
    for each, peak in peaks.items():
        yield [each, f"{times[each]:.2f}", f"{times[each] / times['cp']:.2f}", f"{peak:.0f}"]


def run(rounds):
    rows = [row for name in SCHEMES for row in measure(name, rounds)]
    return markdown(["512 Mi weights to bfloat16", "Seconds", "Times `cp` of the result", "Peak MiB"], rows)
