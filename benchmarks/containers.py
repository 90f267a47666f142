"""One model from safetensors, PyTorch's zip and ONNX with external data. Needs torch and onnx."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
from on_disk import FMTCLI, TO_NZ, call, check, clear, clear_and_warm, noise, nz, peak_of
from safetensors import safe_open
from safetensors.numpy import save_file
from timing import in_turn, markdown

SHAPE = (4096, 12288)  # of float16, so 0.1 GB
FOLDER, OUTPUT = Path("model"), "out.safetensors"


def save_pytorch(weights, path):
    import torch

    torch.save({name: torch.from_numpy(weight) for name, weight in weights.items()}, path)


def save_onnx(weights, path):
    import onnx

    model = onnx.helper.make_model(onnx.helper.make_graph([], "graph", [], []))
    for name, weight in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, path, save_as_external_data=True)


SAVERS = {".safetensors": save_file, ".pt": save_pytorch, ".onnx": save_onnx}


def measure(suffix, count, rounds):
    """One model at a time, since the page cache would not hold all three."""
    FOLDER.mkdir()
    path, weight = FOLDER / f"model{suffix}", noise(SHAPE)
    SAVERS[suffix]({f"layers.{number}.weight": np.copy(weight) for number in range(count)}, path)
    command = (FMTCLI, "convert", path, *TO_NZ, "-o", OUTPUT, "-q", "--no-sync")
    _, peak = peak_of(*command)
    with safe_open(OUTPUT, "np") as file:
        check(file.get_tensor(f"layers.{count - 1}.weight"), nz(weight))
    seconds = in_turn({suffix: partial(call, *command)}, rounds, clear_and_warm)[suffix]
    clear()
    shutil.rmtree(FOLDER)
    return [f"{count / 10:g} GB `{suffix}`", f"{seconds:.1f}", f"{peak:.0f}"]


def run(rounds, with_huge):
    rows = [measure(suffix, 50 if with_huge else 10, rounds) for suffix in SAVERS]
    return markdown(["Input", "Seconds", "Peak MiB"], rows)
