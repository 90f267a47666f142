"""`fmtcli.convert` and its peers against `ndarray.copy`, allocation counted on every side."""

import itertools
import statistics
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import peers
from cases import CASES, Case
from timing import in_turn, markdown

import fmtcli
from fmtcli.engine import arrays, kernel, native

DTYPES = ("int8", "float16", "float32")
THREADS = (1, 2)
OURS, OURS_IN_NUMPY = "fmtcli", "No extension"
BEHIND = 1.05  # a row this much slower than a peer on as many threads is named...
LEAST_SECONDS = 1e-4  # ...unless it is so short that it times Python


class Row(NamedTuple):
    dtype: str
    case: Case
    way: str
    copy: float  # seconds
    ratios: dict  # by contender and number of threads

    @property
    def name(self):
        return f"{self.case.name} {self.way}"


@contextmanager
def without_extension():
    def forget_plans():
        kernel.plan_copy.cache_clear()
        arrays._plans.cache_clear()

    with patch.object(native, "extension", None):
        forget_plans()
        yield
    forget_plans()


def check(jobs, expected):
    for name, job in jobs.items():
        assert job().tobytes() == expected.tobytes(), f"{name} is wrong"


def measure(case, dtype, others, rounds):
    """For packing and for unpacking, each contender's time as a multiple of a copy of the larger side."""
    plain = np.random.default_rng(0).integers(1, 100, case.shape, np.int8).astype(dtype)
    recipe = case.recipe(c0=32 if dtype == "int8" else 16)
    packed = recipe.pack(plain, peers.NumPy(1)).reshape(
        fmtcli.infer_shape(case.shape, case.src, case.dst, dtype=dtype, groups=case.groups)
    )
    rounds *= 1 if packed.nbytes > 2**23 else 20
    for packs in (True, False):
        given, expected = (plain, packed) if packs else (packed, plain)
        ours = partial(fmtcli.convert, given, *(case.src, case.dst)[:: 1 if packs else -1], groups=case.groups)
        ours = ours if packs else partial(ours, origin_shape=case.shape)
        jobs = {(OURS, threads): partial(ours, threads=threads) for threads in THREADS}
        jobs |= {name: job for name, peer in others.items() if (job := peer.job(recipe, given, packs))}
        check(jobs, expected)
        times = in_turn({"copy": packed.copy, **jobs}, rounds)
        with without_extension():
            jobs = {(OURS_IN_NUMPY, threads): partial(ours, threads=threads) for threads in THREADS}
            check(jobs, expected)
            times |= in_turn(jobs, rounds)
        copy = times.pop("copy")
        yield Row(dtype, case, "pack" if packs else "unpack", copy, {name: each / copy for name, each in times.items()})


def cell(ratios, name, digits=1):
    return " / ".join(f"{ratios[name, threads]:.{digits}f}" for threads in THREADS) if (name, 1) in ratios else ""


def means(rows, names):
    lines = []
    for dtype in DTYPES:
        main = [row.ratios for row in rows if row.dtype == dtype and not row.case.variant]
        mean = {key: statistics.geometric_mean(ratios[key] for ratios in main) for key in main[0]}
        lines.append([dtype, *(cell(mean, name, digits=2) for name in names)])
    return markdown(["Geometric mean of the five main shapes, both ways", *names], lines)


def losses(rows):
    lines = []
    for row, threads in itertools.product(rows, THREADS):
        ours = row.ratios[OURS, threads]
        rivals = (key for key in row.ratios if key[1] == threads and key[0] not in (OURS, OURS_IN_NUMPY))
        best = min(rivals, key=row.ratios.get)
        if ours > BEHIND * row.ratios[best] and ours * row.copy >= LEAST_SECONDS:
            lines.append([f"{row.dtype} {row.name}", str(threads), best[0], f"{ours / row.ratios[best] - 1:.0%}"])
    if not lines:
        return "Thread for thread, no job of 0.1 ms or more is over 5% behind a peer."
    heading = ["Jobs of 0.1 ms or more that are over 5% behind a peer", "Threads", "Peer", "By"]
    return markdown(heading, lines)


def details(rows, dtype, names):
    lines = []
    for row in (row for row in rows if row.dtype == dtype):
        best = min(row.ratios, key=row.ratios.get)[0]
        cells = (f"**{cell(row.ratios, name)}**" if name == best else cell(row.ratios, name) for name in names)
        lines.append([row.case.name, row.way, f"{row.copy * 1000:.2f}", *cells])
    return markdown([dtype, "Way", "Copy, ms", *names], lines)


def run(rounds):
    """The tables, and the main float16 ratios for the chart."""
    others = peers.available()
    names = list(dict.fromkeys([OURS, OURS_IN_NUMPY, *(name for name, _ in others)]))
    rows = [row for dtype, case in itertools.product(DTYPES, CASES) for row in measure(case, dtype, others, rounds)]
    tables = [means(rows, names), losses(rows), *(details(rows, dtype, names) for dtype in DTYPES)]
    main = {row.name: row.ratios for row in rows if row.dtype == "float16" and not row.case.variant}
    return "\n\n".join(tables), main
