"""Each container against safetensors. `run` reads files that PyTorch and onnx wrote, and needs both."""

import os
import pickle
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
    copy = ("cp", "--reflink=never", max(FOLDER.iterdir(), key=os.path.getsize), OUTPUT)
    seconds, copying = in_turn(
        {"ours": partial(call, *command), "cp": partial(call, *copy)}, rounds, clear_and_warm
    ).values()
    clear()
    shutil.rmtree(FOLDER)
    return [f"{count / 10:g} GB `{suffix}`", f"{seconds:.1f}", f"{seconds / copying:.2f}", f"{peak:.0f}"]


def run(rounds, with_huge):
    rows = [measure(suffix, 50 if with_huge else 10, rounds) for suffix in SAVERS]
    return markdown(["Input", "Seconds", "Times `cp`", "Peak MiB"], rows)


def run_written(rounds):
    """2 GiB from each written container to its own kind. One tensor has 768 MiB, which MindSpore's format cuts."""
    large = noise((32768, 12288))
    save_file({"large": large, **{f"layers.{n}": noise((4096, 16384), n) for n in range(10)}}, "model.safetensors")

    def command(path):
        return FMTCLI, "convert", path, *TO_NZ, "-o", "out" + Path(path).suffix, "-q", "--no-sync"

    def checked_peak(path):
        _, peak = peak_of(*command(path))
        call(FMTCLI, "convert", "out" + Path(path).suffix, "--tensor", "large", "-o", "out.npy", "--no-sync")
        check(np.load("out.npy", "r"), nz(large))
        return f"{peak:.0f}"

    rows = []
    for suffix in (".pt", ".ckpt", ".pdparams"):
        call(FMTCLI, "convert", "model.safetensors", "-o", path := f"model{suffix}", "--no-sync")
        contenders = {name: partial(call, *command(name)) for name in (path, "model.safetensors")}
        own, usual = in_turn(contenders, rounds, clear_and_warm).values()
        rows.append([f"2 GiB `{suffix}`", f"{own:.2f}", f"{own / usual:.2f}", checked_peak(path)])
        os.remove(path)
    os.remove("model.safetensors")
    with open(path := "old.pdparams", "wb") as file:  # it stores bytes as text, so it is slow, and is timed once
        pickle.dump({"large": large}, file, protocol=2)
    seconds = in_turn({path: partial(call, *command(path))}, 1, clear_and_warm)[path]
    rows.append(["768 MiB `.pdparams` of protocol 2", f"{seconds:.2f}", "", checked_peak(path)])
    os.remove(path)
    clear()
    return markdown(["File", "Seconds", "Times safetensors", "Peak MiB"], rows)
