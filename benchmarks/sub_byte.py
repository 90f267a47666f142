"""4-bit elements, file to file, against the same file converted as bytes."""

import os
from functools import partial

import numpy as np
from on_disk import FMTCLI, TO_NZ, call, clear, clear_and_warm, peak_of
from timing import in_turn, markdown

SHAPE = (16384, 32768)  # of bytes: 512 MiB
CORNER = 256  # the results are checked here, and at the far corner
AS_INT4 = ("bytes.npy", "--dtype", "int4")
FROM_GPTQ = ("words.npy", "--from", "GPTQ", "--origin", "KN", "--origin-shape", "whole", "--dtype", "uint4b8")


def nibbles(words):
    packed = np.ascontiguousarray(words).view(np.uint8)
    return np.stack([packed & 15, packed >> 4], axis=-1).reshape(*packed.shape[:-1], -1)


def corners(matrix, rows, columns):
    return matrix[:rows, :columns], matrix[-rows:, -columns:]


def nz_corners(tiles):
    across, down = CORNER // 64, CORNER // 16
    return (nibbles(each).transpose(1, 2, 0, 3).reshape(CORNER, CORNER) for each in corners(tiles, across, down))


def plain_corners(words):
    return map(nibbles, corners(words, CORNER, CORNER // 2))


def gptq_corners(words):
    return (nibbles(each.T).T ^ 8 for each in corners(words, CORNER // 8, CORNER))


def transposed_corners(words):
    return (each.T for each in plain_corners(words))


# Each job's arguments, and how to find the same codes in its input and in its output.
JOBS = {
    "int4, plain to NZ": ((*AS_INT4, *TO_NZ), plain_corners, nz_corners),
    "int4, transposed": ((*AS_INT4, "--perm", "1,0"), plain_corners, transposed_corners),
    "GPTQ to int4 NZ": ((*FROM_GPTQ, "--cast", "int4", "--to", "NZ"), gptq_corners, nz_corners),
}


def command(arguments):
    return (FMTCLI, "convert", *arguments, "-o", "out.npy", "-q", "--no-sync")


def checked_peak(arguments, in_input, in_output):
    _, peak = peak_of(*command(arguments))
    pairs = zip(in_input(np.load(arguments[0], "r")), in_output(np.load("out.npy", "r")))
    assert all(np.array_equal(*pair) for pair in pairs), "the result is wrong"
    return peak


def run(rounds):
    data = np.random.default_rng(0).integers(0, 256, SHAPE, np.uint8)
    np.save("bytes.npy", data)
    np.save("words.npy", data.view(np.int32).reshape(SHAPE[0] // 4, -1))
    del data
    peaks = {name: checked_peak(*job) for name, job in JOBS.items()}
    commands = {"bytes": ("bytes.npy", *TO_NZ)} | {name: arguments for name, (arguments, *_) in JOBS.items()}
    times = in_turn({name: partial(call, *command(each)) for name, each in commands.items()}, rounds, clear_and_warm)
    clear()
    os.remove("bytes.npy")
    os.remove("words.npy")
    rows = [[name, f"{times[name]:.2f}", f"{times[name] / times['bytes']:.2f}", f"{peaks[name]:.0f}"] for name in JOBS]
    baseline = ["uint8, plain to NZ", f"{times['bytes']:.2f}", "1", ""]
    return markdown(["Job on 512 MiB", "Seconds", "Times that of bytes", "Peak MiB"], [baseline, *rows])
