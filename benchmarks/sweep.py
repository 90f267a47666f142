"""Seeded random chains of steps, lists, joins, layouts, casts and 4-bit types, against plain conversions."""

import math
import os
import random
import signal
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from on_disk import FMTCLI, PEAK, call
from safetensors.numpy import load_file, save_file
from timing import markdown, timed

import fmtcli

MIB = 2**20
CHAINS, WORST, SIZE = 200, 10, 64 * MIB
LONGEST_LIST = 200_000
BYTES = {"uint4": 0.5, "int8": 1, "float16": 2, "float32": 4}
CASTS = {"uint4": "uint8", "int8": "float16", "float16": "float32", "float32": "float16"}
FACTORS = (2, 3, 7, 8, 29, 64)
OUTPUT = "out.safetensors"


@dataclass
class Chain:
    """What is drawn from its seed is the same at every size."""

    dtype: str
    source: str
    target: str
    cast: str | None
    axis: int
    parts: list  # the shape of each tensor that is joined
    kinds: list = field(default_factory=list)
    steps: list = field(default_factory=list)
    in_numpy: list = field(default_factory=list)

    def __str__(self):
        joined = [f"join {len(self.parts)} on axis {self.axis}"] * (len(self.parts) > 1)
        cast = [f"cast to {self.cast}"] * bool(self.cast)
        return ", ".join([f"{self.dtype} {self.source}", *joined, *self.kinds, *cast, f"to {self.target}"])

    def rules(self):
        names = [f"p{number}" for number in range(len(self.parts))]
        taken = f'concat = {names}\naxis = {self.axis}\nrename = "p0"' if len(names) > 1 else 'match = "p0"'
        cast = f'cast = "{self.cast}"' if self.cast else ""
        return f'[[rule]]\n{taken}\nsteps = {self.steps}\nto = "{self.target}"\n{cast}\n'


def divisor_near(size, wanted):
    small = [each for each in range(1, math.isqrt(size) + 1) if size % each == 0]
    return min(small + [size // each for each in small], key=lambda each: abs(math.log(each / wanted)))


def draw_step(rng, rows, columns):
    """Its kind, what a user types, what NumPy does, and the shape after it."""
    kind = rng.choice(["transpose", "list", "list", "swap", "swap", "mix", "reshape", "flatten", "slice", "repeat"])
    axis, factor, stretch, seed = rng.randrange(2), rng.choice(FACTORS), rng.uniform(0.3, 3), rng.getrandbits(32)
    is_outer, size = rng.random() < 0.5, (rows, columns)[axis]
    side = ("rows", "columns")[axis]
    part = divisor_near(size, factor)
    part = part if is_outer else size // part
    if kind == "list" and size <= LONGEST_LIST:
        numbers = np.random.default_rng(seed)
        order = numbers.permutation(size) if stretch > 1 else numbers.integers(0, size, size)
        typed = f"[{':, ' * axis}{order.tolist()}]".replace(" ", "")
        return f"list of {side}", [typed], lambda x: x.take(order, axis), (rows, columns)
    if kind == "swap":
        split = (part, -1, columns) if axis == 0 else (rows, part, -1)
        typed = ("(a b) c -> (b a) c", "c (a b) -> c (b a)")[axis] + f", a={part}"
        return f"interleave {side}", [typed], lambda x: x.reshape(split).swapaxes(axis, axis + 1), (rows, columns)
    if kind == "mix":
        a, c = divisor_near(rows, factor), divisor_near(columns, factor * stretch)
        typed = f"(a b) (c d) -> (d a) (b c), a={a}, c={c}"
        shape = (columns // c * a, rows // a * c)
        return "mix axes", [typed], lambda x: x.reshape(a, rows // a, c, -1).transpose(3, 0, 1, 2), shape
    if kind == "reshape":
        a = divisor_near(rows * columns, rows * stretch)
        return "reshape", ["a b -> (a b)", f"(a b) -> a b, a={a}"], lambda x: x, (a, rows * columns // a)
    if kind == "flatten":
        a = divisor_near(rows * columns, columns * stretch)
        typed = ["a b -> (b a)", f"(a b) -> a b, a={a}"]
        return "transpose and reshape", typed, np.transpose, (a, rows * columns // a)
    if kind == "slice":
        return "slice and reverse", ["[3:, ::-1]"], lambda x: x[3:, ::-1], (rows - 3, columns)
    if kind == "repeat":
        typed = [("[::2]", "[:, ::2]")[axis], ("a b -> (a r) b", "a b -> a (b r)")[axis] + ", r=2"]
        shape = (rows + rows % 2, columns) if axis == 0 else (rows, columns + columns % 2)
        return f"repeat {side}", typed, lambda x: x.take(np.arange(shape[axis]) & ~1, axis), shape
    return "transpose", ["a b -> b a"], np.transpose, (columns, rows)


def draw(seed, size):
    rng = random.Random(seed)
    dtype, count, axis = rng.choice(list(BYTES)), rng.choice([1, 1, 1, 2, 3, 40]), rng.randrange(2)
    elements, tallness = size / BYTES[dtype], rng.choice([1 / 16, 1 / 2, 1, 3, 40])
    whole = math.sqrt(elements * tallness), math.sqrt(elements / tallness)
    units = [rng.choice([1, 6, 29, 56, 64]), rng.choice([1, 6, 29, 56, 64])]
    shape = [
        (round(each / (count if at == axis else 1) / unit) | 1) * unit
        for at, (each, unit) in enumerate(zip(whole, units))
    ]
    layouts = ["ND", "ND", "FRACTAL_NZ", "FRACTAL_ZZ"]
    source, target = rng.choice(layouts), rng.choice(layouts)
    source = "GPTQ" if (dtype, source) == ("uint4", "FRACTAL_ZZ") else source
    cast = CASTS[dtype] if rng.random() < 0.25 else None
    chain = Chain(dtype, source, target, cast, axis, [tuple(shape)] * count)
    shape[axis] *= count
    for _ in range(rng.randint(1, 4)):
        kind, typed, function, shape = draw_step(rng, *shape)
        chain.kinds.append(kind)
        chain.steps += typed
        chain.in_numpy.append((function, shape))
    return chain


def prepare(chain):
    """Writes its input and rules, and gives its tensors and its command."""
    dtype = "uint8" if chain.dtype == "uint4" else chain.dtype
    pattern = np.random.default_rng(0).integers(0, 16, 1_000_003, np.uint8).astype(dtype)
    parts = [np.resize(np.roll(pattern, 999 * number), shape) for number, shape in enumerate(chain.parts)]
    save_file({f"p{number}": part for number, part in enumerate(parts)}, "in.safetensors")
    is_packed = chain.source != "ND" or dtype != chain.dtype
    if is_packed:
        cast = chain.dtype if dtype != chain.dtype else None
        origin = "KN" if chain.source == "GPTQ" else "ND"
        fmtcli.convert_file("in.safetensors", "packed.safetensors", origin, chain.source, cast=cast, no_sync=True)
        os.replace("packed.safetensors", "in.safetensors")
    Path("rules.toml").write_text(chain.rules())
    source = () if is_packed else ("--from", "ND")
    return parts, (
        FMTCLI,
        "convert",
        "in.safetensors",
        *source,
        "--rules",
        "rules.toml",
        "-o",
        OUTPUT,
        "-q",
        "--no-sync",
    )


def check(chain, parts):
    expected = np.concatenate(parts, chain.axis)
    for function, shape in chain.in_numpy:
        expected = function(expected).reshape(shape)
    cast = "uint8" if chain.dtype == "uint4" else None
    fmtcli.convert_file(OUTPUT, "back.safetensors", None, "ND", cast=cast, no_sync=True)
    assert np.array_equal(load_file("back.safetensors")["p0"], expected), f"the result of {chain} is wrong"
    os.remove("back.safetensors")


def measure(command, rounds):
    """The least seconds, and the peak MiB."""
    found = []
    for _ in range(rounds):
        Path(OUTPUT).unlink(missing_ok=True)
        seconds, printed = timed(lambda: call(sys.executable, "-S", "-c", PEAK, *command))
        found.append((seconds, int(printed.split()[-1]) / 1024))
    return min(found)


def plain_seconds(size, rounds):
    save_file({"p0": np.ones((size // 16384, 8192), np.float16)}, "in.safetensors")
    command = (FMTCLI, "convert", "in.safetensors", "--from", "ND", "--to", "NZ", "-o", OUTPUT, "-q", "--no-sync")
    return measure(command, rounds)[0]


def seconds_to_stop(command, after):
    Path(OUTPUT).unlink()
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        time.sleep(after)
        process.send_signal(signal.SIGINT)
        return timed(process.wait)[0]


def run(rounds):
    plain, found = plain_seconds(SIZE, 5), {}
    for seed in range(CHAINS):
        parts, command = prepare(chain := draw(seed, SIZE))
        found[seed] = measure(command, 1)
        if found[seed][0] > 3 * plain:
            found[seed] = measure(command, rounds)
        if seed % 10 == 0:
            check(chain, parts)
    rows = []
    for seed in sorted(found, key=found.get, reverse=True)[:WORST]:
        _, command = prepare(chain := draw(seed, 10 * SIZE))
        (seconds, peak), (large, large_peak) = found[seed], measure(command, rounds)
        figures = f"{seconds / plain:.1f}", f"{large / seconds:.1f}", f"{max(peak, large_peak):.0f}"
        rows.append([str(chain), *figures, f"{seconds_to_stop(command, large / 2):.2f}"])
    for name in ("in.safetensors", OUTPUT):
        Path(name).unlink(missing_ok=True)
    ratios = [seconds / plain for seconds, _ in found.values()]
    summary = (
        f"A plain conversion of {SIZE // MIB} MiB takes {plain:.2f} s. The median of {CHAINS} chains takes "
        f"{statistics.median(ratios):.1f} times that, and their highest peak is "
        f"{max(peak for _, peak in found.values()):.0f} MiB. These are the slowest:"
    )
    heading = ["Chain", "Times plain", "At ten times the size, times as long", "Peak MiB", "Ctrl-C, s"]
    return f"{summary}\n\n{markdown(heading, rows)}"
