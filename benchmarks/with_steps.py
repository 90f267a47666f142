"""Jobs with steps, file to file, against one that only packs the same bytes."""

import os
from functools import partial
from pathlib import Path

import numpy as np
from on_disk import FMTCLI, TO_NZ, call, check, clear, clear_and_warm, noise, nz, peak_of
from safetensors.numpy import load_file, save_file
from timing import in_turn, markdown

SHAPE = (8192, 16384)  # of float16; two of these make 512 MiB
INPUT, OUTPUT = "in.safetensors", "out.safetensors"
BASELINE = "None"


def each(step, same):
    """The keys of a rule that gives both tensors one step, and what NumPy makes of them."""
    return f'match = "*"\nsteps = ["{step}"]', lambda a, b: {"a": same(a), "b": same(b)}


def swapped(*split):
    """With the second and third of these axes exchanged."""
    return lambda matrix: matrix.reshape(split).swapaxes(1, 2).reshape(SHAPE)


JOBS = {
    BASELINE: ('match = "*"', lambda a, b: {"a": a, "b": b}),
    "Concat of two tensors": ('concat = ["a", "b"]\nrename = "ab"', lambda a, b: {"ab": np.concatenate([a, b])}),
    "Split of each tensor in two": (
        'match = "{name}"\nsplit = ["{name}0", "{name}1"]\nsizes = [1, 1]',
        lambda a, b: dict(zip(("a0", "a1", "b0", "b1"), np.split(a, 2) + np.split(b, 2))),
    ),
    "RoPE reorder of the rows": each("(h d two) i -> (h two d) i, d=64, two=2", swapped(-1, 64, 2, SHAPE[1])),
    "Slice, `[16:, 16:]`": each("[16:, 16:]", lambda matrix: matrix[16:, 16:]),
    "Transposition": each("o i -> i o", np.transpose),
    "Last axis interleaved": each("o (two i) -> o (i two), two=2", swapped(SHAPE[0], 2, -1)),
    "Last axis reversed": each("[:, ::-1]", np.fliplr),
}


def run(rounds):
    tensors = {"a": noise(SHAPE, 0), "b": noise(SHAPE, 1)}
    save_file(tensors, INPUT)
    commands, peaks = {}, {}
    for number, (name, (keys, same)) in enumerate(JOBS.items()):
        Path(rules := f"{number}.toml").write_text(f"[[rule]]\n{keys}\n")
        command = (FMTCLI, "convert", INPUT, *TO_NZ, "--rules", rules, "-o", OUTPUT, "-q", "--no-sync")
        commands[name] = partial(call, *command)
        _, peaks[name] = peak_of(*command)
        found = load_file(OUTPUT)
        for key, expected in same(**tensors).items():
            check(found[key], nz(expected))
    times = in_turn(commands, rounds, clear_and_warm)
    clear()
    os.remove(INPUT)
    rows = [[name, f"{times[name]:.2f}", f"{times[name] / times[BASELINE]:.2f}", f"{peaks[name]:.0f}"] for name in JOBS]
    return markdown(["Step before packing", "Seconds", "Times packing alone", "Peak MiB"], rows)
