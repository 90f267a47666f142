"""Casts among floats, file to file, against `cp` of the larger side. Needs Linux."""

import os
from functools import partial

import ml_dtypes
import numpy as np
from on_disk import FMTCLI, call, clear, clear_and_warm, peak_of
from safetensors.numpy import save_file
from timing import in_turn, markdown

LARGER_BYTES = 2**30
COLUMNS = 16384
ROWS = 256  # are drawn, and then repeated
INPUT, OUTPUT, KEPT = "in.safetensors", "out.safetensors", "kept.safetensors"
PAIRS = (  # one for each pair of widths, and for each way to round
    ("float8_e4m3fn", "float8_e5m2"),
    ("float8_e4m3fn", "bfloat16"),
    ("float8_e4m3fn", "float32"),
    ("bfloat16", "float8_e4m3fn"),
    ("bfloat16", "float16"),
    ("float16", "bfloat16"),
    ("float16", "float32"),
    ("float32", "float8_e4m3fn"),
    ("float32", "float16"),
)


def measure(source, target, rounds):
    source_type, target_type = (np.dtype(getattr(ml_dtypes, name, name)) for name in (source, target))
    rows = np.random.default_rng(0).normal(0, 1, (ROWS, COLUMNS)).astype(source_type)
    repeats = LARGER_BYTES // rows.size // max(source_type.itemsize, target_type.itemsize)
    save_file({"w": np.tile(rows, (repeats, 1))}, INPUT)
    convert = (FMTCLI, "convert", INPUT, "--cast", target, "-o", OUTPUT, "-q", "--no-sync")
    _, peak = peak_of(*convert)
    expected = rows.astype(np.float32).astype(target_type).tobytes()
    assert np.memmap(OUTPUT, mode="r")[-len(expected) :].tobytes() == expected, "the result is wrong"
    os.rename(OUTPUT, KEPT)
    copy = ("cp", "--reflink=never", max(INPUT, KEPT, key=os.path.getsize), OUTPUT)
    times = in_turn({"cp": partial(call, *copy), "cast": partial(call, *convert)}, rounds, clear_and_warm)
    clear()
    os.remove(INPUT)
    os.remove(KEPT)
    return [f"{source} to {target}", f"{times['cast']:.2f}", f"{times['cast'] / times['cp']:.2f}", f"{peak:.0f}"]


def run(rounds):
    rows = [measure(*pair, rounds) for pair in PAIRS]
    return markdown(["Cast, with 1 GiB on the larger side", "Seconds", "Times `cp` of that side", "Peak MiB"], rows)
