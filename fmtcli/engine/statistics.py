"""Running statistics of one tensor's values. Those of windows add up to those of the whole."""

from typing import NamedTuple

import numpy as np

from fmtcli.dtypes import DType
from fmtcli.engine.arrays import Array
from fmtcli.engine.figures import Sum
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.stream import window_tasks
from fmtcli.engine.threads import run_tasks
from fmtcli.engine.values import values_of
from fmtcli.engine.windows import Feed
from fmtcli.index.mapping import Box

_PIECE = 128 * 1024  # elements; their copies stay in the cache


class Statistics(NamedTuple):
    """The extremes and the mean are of the finite elements. Complex numbers have none."""

    zeros: int = 0
    not_finite: int = 0
    extremes: tuple[float, ...] = ()  # the least and the most, which stay exact for integers
    total: Sum = 0.0
    summed: int = 0

    def joined(self, other: "Statistics") -> "Statistics":
        extremes = self.extremes + other.extremes
        return Statistics(
            self.zeros + other.zeros,
            self.not_finite + other.not_finite,
            (min(extremes), max(extremes)) if extremes else (),
            np.longdouble(self.total) + other.total,
            self.summed + other.summed,
        )

    @property
    def mean(self) -> float | None:
        return float(self.total / self.summed) if self.summed and np.isfinite(self.total) else None


def _of_values(values: Array) -> Statistics:
    if values.dtype == np.float16:
        values = values.astype(np.float32)  # NumPy would convert it anew for each operation
    elif values.dtype == np.bool_:
        values = values.astype(np.uint8)
    zeros, is_finite = int(np.count_nonzero(values == 0)), np.isfinite(values)
    finite = values if is_finite.all() else values[is_finite]
    if values.dtype.kind == "c" or not finite.size:
        return Statistics(zeros, values.size - finite.size)
    total = finite.sum(dtype=np.float64)
    if not np.isfinite(total):
        total = finite.sum(dtype=np.longdouble)
    return Statistics(zeros, values.size - finite.size, (finite.min().item(), finite.max().item()), total, finite.size)


def statistics(elements: Feed, dtype: DType, threads: int) -> Statistics:
    found: dict[Box, Statistics] = {}
    step = _PIECE * dtype.itemsize

    def measure(box: Box, loaded: list[Bytes]) -> None:
        window = Statistics()
        with np.errstate(all="ignore"):
            for start in range(0, loaded[0].size, step):
                window = window.joined(_of_values(values_of(loaded[0][start : start + step], dtype)))
        found[box] = window

    run_tasks(window_tasks([elements], measure, threads), threads)
    total = Statistics()
    for box in sorted(found):  # so that the sum does not depend on which thread came first
        total = total.joined(found[box])
    return total
