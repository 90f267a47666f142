"""Converts one model from safetensors, PyTorch's zip and ONNX with external data. Needs torch and onnx.

python benchmarks/containers.py FOLDER [GIGABYTES]

Prints the median time of each, in runs that take turns, and its peak memory. The folder needs four times the size free.
"""

import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SHAPE = (4096, 12288)  # of float16, so 0.1 GB
NAMES = ("model.safetensors", "model.pt", "model.onnx")
ROUNDS = 3


def write_models(folder, count):
    import onnx
    import torch
    from safetensors.torch import save_file

    first = torch.randn(SHAPE).half()
    weights = {f"layers.{number}.weight": first + number for number in range(count)}
    save_file(weights, folder / "model.safetensors")
    torch.save(weights, folder / "model.pt")
    model = onnx.helper.make_model(onnx.helper.make_graph([], "graph", [], []))
    for name in list(weights):
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights.pop(name).numpy(), name))
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="model.onnx_data")


def convert(path):
    """Seconds on the clock, seconds of processor time, and peak memory in MiB."""
    output = path.with_name("out.safetensors")
    command = [sys.executable, "-m", "fmtcli", "convert", path, "--from", "ND", "--to", "NZ", "--no-sync", "-o", output]
    for part in path.parent.glob(path.name + "*"):  # into the page cache
        subprocess.run(["cat", part], stdout=subprocess.DEVNULL, check=True)
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    assert status == 0, command
    output.unlink()
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(parent, gigabytes="5"):
    with tempfile.TemporaryDirectory(dir=parent) as name:
        folder = Path(name)
        # In another process, since a child's peak memory starts from its parent's.
        writer = multiprocessing.Process(target=write_models, args=(folder, round(10 * float(gigabytes))))
        writer.start()
        writer.join()
        rounds = [[convert(folder / model) for model in NAMES] for _ in range(ROUNDS)]
    print("| Input | Seconds | Processor seconds | Peak memory, MiB |\n|---|---|---|---|")
    for model, runs in zip(NAMES, zip(*rounds)):
        clock, processor, memory = zip(*runs)
        print(f"| {model} | {statistics.median(clock):.1f} | {statistics.median(processor):.1f} | {max(memory):.0f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
