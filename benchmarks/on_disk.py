"""Whole processes, file to file, against `cp` and `dd`; then small tensors and start-up. Needs Linux."""

import filecmp
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file
from timing import in_turn, markdown

FMTCLI = str(Path(sys.executable).with_name("fmtcli"))
TO_NZ = ("--from", "ND", "--to", "NZ")
COLUMNS = 32768
# A child's peak memory starts from its parent's, so a small process stands between.
PEAK = """
import os, sys
_, status, usage = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""
# What a user would write for small tensors of 16 filters and 16 channels. It checks nothing, and keeps no record.
SCRIPT = """
from safetensors.numpy import load_file, save_file
def packed(w):
    return w.reshape(1, 16, 1, 16, -1).transpose(2, 4, 0, 1, 3).copy().reshape(-1, 1, 16, 16)
save_file({name: packed(w) for name, w in load_file("small.safetensors").items()}, "out.safetensors")
"""


def call(*command):
    # As installed programs run: with their byte code cached, and their output buffered.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, env=environment).stdout


def noise(shape, seed=0):
    return np.random.default_rng(seed).integers(0, 2**16, shape, np.uint16).view(np.float16)


def nz(matrix):
    return matrix.reshape(-1, 16, matrix.shape[1] // 16, 16).transpose(2, 0, 1, 3)


def check(found, expected):
    assert np.array_equal(found.view(np.uint16), expected.view(np.uint16)), "the result is wrong"


def clear():
    for path in Path().glob("out*"):
        path.unlink()
    os.sync()


def peak_of(*command):
    """What a command prints, and its peak memory in MiB."""
    clear()
    *printed, peak = call(sys.executable, "-S", "-c", PEAK, *command).splitlines()
    return b"\n".join(printed), int(peak) / 1024


def clear_and_warm():
    """A virtual machine hands free memory back to its host, and whoever needs it next pays up to 2 s a GiB."""
    clear()
    np.ones(2**31, np.uint8)


def write_matrix(path, rows):
    matrix = np.lib.format.open_memmap(path, "w+", np.float16, (rows, COLUMNS))
    for start in range(0, rows, 4096):
        matrix[start : start + 4096] = noise((4096, COLUMNS), start)


def check_matrix(path, output):
    matrix, packed = np.load(path, "r"), np.load(output, "r")
    for start in range(0, len(matrix), 4096):
        check(packed[:, start // 16 : start // 16 + 256], nz(matrix[start : start + 4096]))


def compare(name, path, options, is_right, rounds):
    output = "out" + Path(path).suffix.replace(".pt", ".safetensors")  # as without -o
    convert = (FMTCLI, "convert", path, *options, "-o", output, "-q")
    _, peak = peak_of(*convert, "--no-sync")
    is_right(output)
    commands = {
        "cp": ("cp", "--reflink=never", path, output),
        "quick": (*convert, "--no-sync"),
        "dd": ("dd", f"if={path}", f"of={output}", "bs=16M", "conv=fsync"),
        "synced": convert,
    }
    times = in_turn({key: partial(call, *command) for key, command in commands.items()}, rounds, clear_and_warm)
    clear()
    cp, quick, dd, synced = times.values()
    return [name, f"{quick:.2f}", f"{quick / cp:.2f}", f"{peak:.0f}", f"{synced:.2f}", f"{synced / dd:.2f}"]


def large_files(rounds, with_huge):
    write_matrix("matrix.npy", 16384)
    yield compare("1 GiB matrix to NZ", "matrix.npy", TO_NZ, partial(check_matrix, "matrix.npy"), rounds)
    call(FMTCLI, "convert", "matrix.npy", *TO_NZ, "-o", "packed.npy")

    def is_the_matrix(output):
        assert filecmp.cmp(output, "matrix.npy", shallow=False)

    back = partial(compare, path="packed.npy", options=("--to", "origin"), is_right=is_the_matrix, rounds=rounds)
    yield back("1 GiB back, by its sidecar")
    os.utime("packed.npy")  # as a copy does, after which the sidecar's checksum of every byte is checked
    yield back("1 GiB back, after a copy")
    os.remove("packed.npy")
    os.remove("matrix.npy")

    shapes = [(2048, 2048)] * 4 + [(4096, 2048), (2048, 4096), (2048,)]
    tensors = {f"layer{number // 7}.{number % 7}": noise(shapes[number % 7], number) for number in range(16 * 7)}

    def has_the_tensors(output):
        with h5py.File(output) if output.endswith(".h5") else safe_open(output, "np") as file:
            for name, tensor in tensors.items():
                check(
                    file[name][...] if output.endswith(".h5") else file.get_tensor(name),
                    nz(tensor) if tensor.ndim == 2 else tensor,
                )

    save_file(tensors, "model.safetensors")
    with h5py.File("model.h5", "w") as file:
        file.update(tensors)
    call(FMTCLI, "convert", "model.safetensors", "-o", "model.pt")
    for path in ("model.safetensors", "model.h5", "model.pt"):
        yield compare(f"1 GiB {Path(path).suffix} of {len(tensors)} tensors", path, TO_NZ, has_the_tensors, rounds)
        os.remove(path)
    if with_huge:
        write_matrix("huge.npy", 163840)
        yield compare("10 GiB matrix to NZ", "huge.npy", TO_NZ, partial(check_matrix, "huge.npy"), 2)
        os.remove("huge.npy")


def resnet_50():
    """Random weights with the names and shapes of ResNet-50's."""
    shapes = {"fc.weight": (1000, 2048), "fc.bias": (1000,)}
    layers, channels = [(64, 3, 7)], 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        layers.append((4 * width, channels, 1))
        for _ in range(blocks):
            layers += [(width, channels, 1), (width, width, 3), (4 * width, width, 1)]
            channels = 4 * width
    for number, (filters, inputs, side) in enumerate(layers):
        shapes[f"conv{number}.weight"] = (filters, inputs, side, side)
        shapes |= {f"bn{number}.{part}": (filters,) for part in ("weight", "bias", "running_mean", "running_var")}
        shapes[f"bn{number}.num_batches_tracked"] = ()
    return {name: np.random.default_rng(0).random(shape, np.float32) for name, shape in shapes.items()}


def small_jobs(rounds):
    def against(module, name, *arguments):
        contenders = {
            "ours": partial(call, FMTCLI, *arguments),
            "import": partial(call, sys.executable, "-c", f"import {module}"),
        }
        times = in_turn(contenders, rounds, clear)
        return [
            name,
            f"{times['ours'] * 1000:.0f}",
            f"`import {module}`",
            f"{times['import'] * 1000:.0f}",
            f"{times['ours'] / times['import']:.2f}",
        ]

    yield against("click", "`shape -q`", "shape", "-q", "--origin", "NCHW", "--dst", "NC1HWC0", "1,3,224,224")
    files = {"ResNet-50's 320 tensors to FRACTAL_Z": resnet_50()}
    files |= {
        f"{count:,} small tensors": {f"t{n}": noise((16, 16, 1, 1), n) for n in range(count)}
        for count in (5000, 10000, 20000)
    }
    for name, tensors in files.items():
        save_file(tensors, "small.safetensors")
        convert = ("convert", "small.safetensors", "--from", "NCHW", "--to", "FZ", "-o", "out.safetensors", "--no-sync")
        clear()
        assert json.loads(call(FMTCLI, *convert, "--verify", "--json"))["verified"]
        yield against("numpy", name, *convert)
    save_file({f"t{n}": noise((16, 16, 1, 1), n) for n in range(40000)}, "small.safetensors")
    contenders = {"ours": partial(call, FMTCLI, *convert, "-q"), "script": partial(call, sys.executable, "-c", SCRIPT)}
    ours, script = in_turn(contenders, min(rounds, 3), clear).values()
    yield ["40,000 small tensors", f"{ours * 1000:.0f}", "a script", f"{script * 1000:.0f}", f"{ours / script:.2f}"]


def run_large(rounds, with_huge):
    heading = ["Job", "Seconds", "Times `cp`", "Peak MiB", "Seconds with sync", "Times `dd conv=fsync`"]
    return markdown(heading, list(large_files(rounds, with_huge)))


def run_small(rounds):
    return markdown(["Job", "ms", "Against", "ms", "Ratio"], list(small_jobs(rounds)))
