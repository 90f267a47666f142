"""The time that `diff` takes to find a hint, against that of the comparison alone."""

import os
from functools import partial
from unittest.mock import patch

import numpy as np
from timing import in_turn, markdown

import fmtcli
from fmtcli.jobs.diff.hints.diagnosis import Diagnosis

FILE_BYTES = 256 * 2**20
COLUMNS = 8192


def changed(where, change):
    def plant(golden):
        output = golden.copy()
        output[where] = change(golden)
        return output

    return plant


TILE = np.s_[1024:1280, 512:768]
# Each fault, and words that its hint must have.
FAULTS = {
    "A factor of 2": (lambda x: x * 2, "2 times"),
    "A factor of 1/3": (lambda x: x / 3, "times"),
    "A shift": (lambda x: np.roll(x, 8), "shifted"),
    "FRACTAL_NZ read as plain": (lambda x: fmtcli.convert(x, "ND", "NZ", c0=16), "FRACTAL_NZ"),
    "A tile not written": (changed(TILE, lambda _: 0), "not written"),
    "Nothing written": (np.zeros_like, "all zero"),
    "A tile from another place": (changed(TILE, lambda x: x[512:768, 256:512]), "another tile"),
    "Every 16th column": (changed(np.s_[:, 15::16], lambda x: x[:, 15::16] + 1), "period of 16"),
    "No cause": (lambda x: x[::-1] + 1, None),
}


def hint():
    return fmtcli.diff_files("output.bin", "golden.npy").tensors[0].hint


def comparison():
    with patch.object(Diagnosis, "of_mismatches", return_value=None):
        hint()


def run(rounds):
    cells = {name: [] for name in FAULTS}
    for dtype in ("float16", "float32"):
        shape = (FILE_BYTES // np.dtype(dtype).itemsize // COLUMNS, COLUMNS)
        golden = np.random.default_rng(0).standard_normal(shape, np.float32).astype(dtype)
        np.save("golden.npy", golden)
        for name, (plant, words) in FAULTS.items():
            plant(golden).tofile("output.bin")
            times = in_turn({"alone": comparison, "both": partial(check, words)}, rounds)
            cells[name] += [f"{times['alone']:.2f} s", f"{max(0, times['both'] / times['alone'] - 1):.1f}x"]
    for name in ("golden.npy", "output.bin"):
        os.remove(name)
    heading = [
        f"Fault, in {FILE_BYTES >> 20} MiB",
        "float16: comparing",
        "finding the hint",
        "float32: comparing",
        "finding the hint",
    ]
    return markdown(heading, [[name, *row] for name, row in cells.items()])


def check(words):
    found = hint()
    assert words in found if words else found is None, found
