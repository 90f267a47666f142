"""`fmtcli.convert` and its peers against `ndarray.copy`, allocation counted on every side."""

import itertools
import statistics
from functools import partial

import numpy as np
import peers
from cases import CASES
from timing import in_turn, markdown, timed

import fmtcli

DTYPES = ("float16", "int8", "float32")
HOPELESS_SECONDS = 0.4


def measure(case, dtype, others, rounds):
    """For packing and for unpacking, each contender's time as a multiple of a copy of the larger side."""
    plain = np.random.default_rng(0).integers(1, 100, case.shape, np.int8).astype(dtype)
    recipe = case.recipe(c0=32 if dtype == "int8" else 16)
    packed = recipe.pack(plain, peers.NumPy(1)).reshape(
        fmtcli.infer_shape(case.shape, case.src, case.dst, dtype=dtype, groups=case.groups)
    )
    for packs in (True, False):
        given, expected = (plain, packed) if packs else (packed, plain)
        ours = partial(fmtcli.convert, given, *(case.src, case.dst)[:: 1 if packs else -1], groups=case.groups)
        ours = ours if packs else partial(ours, origin_shape=case.shape)
        jobs = {("fmtcli", threads): partial(ours, threads=threads) for threads in (1, 2)}
        jobs |= {name: job for name, peer in others.items() if (job := peer.job(recipe, given, packs))}
        times = {}
        for name, job in jobs.items():
            times[name], result = timed(job)
            assert result.tobytes() == expected.tobytes(), f"{name} is wrong for {case}"
        # One run is enough for a peer that is a hundred times behind.
        quick = {name: job for name, job in jobs.items() if name[0] == "fmtcli" or times[name] < HOPELESS_SECONDS}
        times |= in_turn({"copy": packed.copy, **quick}, rounds * (1 if packed.nbytes > 2**23 else 20))
        yield "pack" if packs else "unpack", times["copy"], {name: times[name] / times["copy"] for name in jobs}


def run(rounds):
    """The tables, and the main float16 ratios for the chart."""
    others = peers.available()
    names = list(dict.fromkeys(["fmtcli", *(name for name, _ in others)]))
    rows, main = {dtype: [] for dtype in DTYPES}, {}
    for dtype, case in itertools.product(DTYPES, CASES):
        for way, copy, ratios in measure(case, dtype, others, rounds):
            best = min(ratios, key=ratios.get)[0]
            cells = {
                name: "{:.1f} / {:.1f}".format(*(ratios[name, threads] for threads in (1, 2))) for name, _ in ratios
            }
            cells[best] = f"**{cells[best]}**"
            rows[dtype].append([case.name, way, f"{copy * 1000:.2f}", *(cells.get(name, "") for name in names)])
            if dtype == "float16" and not case.variant:
                main[f"{case.name} {way}"] = ratios
    ours = [ratios["fmtcli", 2] for ratios in main.values()]
    text = [
        f"Over the five main float16 shapes in both directions, on two threads, the geometric mean is "
        f"{statistics.geometric_mean(ours):.2f} times a copy, and the worst is {max(ours):.2f}."
    ]
    text += [markdown([dtype, "Way", "Copy, ms", *names], rows[dtype]) for dtype in DTYPES]
    return "\n\n".join(text), main
