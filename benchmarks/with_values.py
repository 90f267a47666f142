"""Whole processes that need values or read twice, against the plain conversion of the same file. Needs Linux."""

import importlib.util
import json
import os
import sys
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
from on_disk import FMTCLI, TO_NZ, call, clear, clear_and_warm, nz, peak_of
from safetensors.numpy import load_file, save_file
from timing import in_turn, markdown

TYPES = {"bfloat16": ml_dtypes.bfloat16, "float16": np.float16, "float32": np.float32}
FILE_BYTES = 512 * 2**20
COLUMNS = 16384
ROWS = 1024  # are drawn, and then repeated
TORCH = (sys.executable, Path(__file__).resolve().with_name("torch_script.py"))
INPUT, NEAR, OUTPUT = "in.safetensors", "near.safetensors", "out.safetensors"
CONVERT = (FMTCLI, "convert", INPUT, *TO_NZ, "-o", OUTPUT, "-q", "--no-sync")
RTOL = 0.01


def repeated(rows):
    return np.tile(rows, (FILE_BYTES // rows.nbytes, 1))


def is_converted(rows, dtype):
    def check(_):
        found = load_file(OUTPUT)["w"][:, -ROWS // 16 :]
        assert found.tobytes() == nz(rows.astype(np.float32).astype(TYPES[dtype])).tobytes(), "the result is wrong"

    return check


def comparisons(rows):
    """Against a golden in which most elements are a little off, and some are past the tolerance."""
    errors = np.random.default_rng(1).normal(0, RTOL / 3, rows.shape)
    near = (rows.astype(np.float64) * (1 + errors)).astype(rows.dtype)
    save_file({"w": repeated(near)}, NEAR)
    is_close = np.isclose(rows.astype(np.float64), near.astype(np.float64), rtol=RTOL, atol=0)
    past = np.count_nonzero(~is_close) * (FILE_BYTES // rows.nbytes)

    def counts(expected):
        def check(printed):
            assert json.loads(printed)["tensors"][0]["mismatches"] == expected, "the count is wrong"

        return check

    tolerant = ("--rtol", RTOL, "--max-mismatch", 0.5, "--json")
    yield "`diff` of equal files", (FMTCLI, "diff", INPUT, INPUT, "--json"), counts(0)
    yield "`diff --rtol`, with all figures", (FMTCLI, "diff", INPUT, NEAR, *tolerant), counts(past)
    if importlib.util.find_spec("torch"):
        yield "PyTorch: the same comparison", (*TORCH, "diff", INPUT, NEAR, RTOL), lambda _: None


def jobs(dtype, rows):
    """Each job's name, its command, and a check of what it printed or wrote."""
    yield "ND to NZ", CONVERT, is_converted(rows, dtype)
    for other in (other for other in TYPES if other != dtype):
        yield f"`--cast {other}`", (*CONVERT, "--cast", other), is_converted(rows, other)
    if dtype == "bfloat16":
        if importlib.util.find_spec("torch"):
            yield "PyTorch: cast to float16", (*TORCH, "cast", INPUT, OUTPUT), is_converted(rows, "float16")
        yield "`--verify`", (*CONVERT, "--verify"), is_converted(rows, dtype)
        yield from comparisons(rows)


def measure(dtype, rounds):
    rows = np.random.default_rng(0).normal(0, 0.05, (ROWS, COLUMNS)).astype(TYPES[dtype])
    save_file({"w": repeated(rows)}, INPUT)
    commands, peaks = {}, {}
    for name, command, check in jobs(dtype, rows):
        commands[name] = partial(call, *command)
        printed, peaks[name] = peak_of(*command)
        check(printed)
    times = in_turn(commands, rounds, clear_and_warm)
    for name, seconds in times.items():
        yield [f"{dtype}: {name}", f"{seconds:.2f}", f"{seconds / times['ND to NZ']:.2f}", f"{peaks[name]:.0f}"]


def run(rounds):
    rows = [row for dtype in TYPES for row in measure(dtype, rounds)]
    clear()
    os.remove(INPUT)
    os.remove(NEAR)
    return markdown(["Job on 512 MiB", "Seconds", "Times the conversion", "Peak MiB"], rows)
