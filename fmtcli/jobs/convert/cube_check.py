"""Checks that a packed weight convolves as the plain one does. The packed side is never unpacked.

The input is as large as the kernel, so each output channel is one sum. Both sides add to those sums a window at a time.
"""

import math
import threading

import numpy as np

from fmtcli.engine import values
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.regions import Region
from fmtcli.engine.stream import window_tasks
from fmtcli.engine.threads import run_tasks
from fmtcli.engine.windows import Feed, feed
from fmtcli.errors import VerificationError
from fmtcli.index.mapping import Box, identity
from fmtcli.jobs.convert.plan import Item
from fmtcli.jobs.convert.writing import new_elements

_MOST_ROWS = 2**20  # of the packed weight; each has a sum in memory
_WORKING_BYTES = 64  # for each element of a window: its value as float64, the input there, and their products
_TOLERANCE = 1e-10  # of the sum of all terms' sizes; the two sides add in different orders


def _noise(numbers: Array) -> Array:
    """From 1 to 3, and different for each whole number. It is a formula, so that no input is held in memory."""
    return 2 + np.sin(numbers + 0.5)


def _indices(box: Box) -> list[Array]:
    return [np.arange(start, start + size) for start, size in zip(box.start, box.shape)]


def _in_space(depths: Array, heights: Array, widths: Array) -> Array:
    """The input at a channel and a position is the noise of that channel, times this."""
    return _noise(depths[:, None, None] * math.e + heights[:, None] * math.sqrt(2) + widths)


def _floats(item: Item, memory: Bytes) -> Array:
    return values.values_of(memory, item.output.dtype).astype(np.float64)


def _plain_sums(item: Item, plain: list[Feed], groups: int, threads: int) -> tuple[Array, Array]:
    """For each output channel of an NCDHW weight, its result and the sum of the sizes of its terms."""
    filters, channels = plain[0].mapping.target_shape[:2]
    sums, sizes, adding = np.zeros(filters), np.zeros(filters), threading.Lock()

    @np.errstate(all="ignore")
    def add(box: Box, loaded: list[Bytes]) -> None:
        n, c, *position = _indices(box)
        weight = _floats(item, new_elements(item, loaded)).reshape(len(n), len(c), -1)
        seen_groups, group_of = np.unique(n // (filters // groups), return_inverse=True)
        seen = _noise(seen_groups[:, None] * channels + c)[group_of]
        terms = np.einsum("ncp,p,nc->n", weight, _in_space(*position).reshape(-1), seen)
        size = np.abs(weight, out=weight).sum(axis=(1, 2))
        with adding:
            sums[n] += terms
            sizes[n] += size

    run_tasks(window_tasks(plain, add, threads, working_bytes=_WORKING_BYTES, joined=len(plain)), threads)
    return sums, sizes


def _cube_sums(item: Item, packed: Feed, threads: int) -> Array:
    """As the cube unit works: each merged group takes the next blocks of the input, and multiplies whole tiles."""
    merged_groups, *_, blocks, _, _, row_tiles, rows, c0 = shape = packed.mapping.target_shape
    sums, adding = np.zeros((merged_groups, row_tiles, rows)), threading.Lock()

    @np.errstate(all="ignore")
    def add(box: Box, loaded: list[Bytes]) -> None:
        if len(shape) == 7:  # FRACTAL_Z has no depth
            box = Box((box.start[0], 0, *box.start[1:]), (box.shape[0], 1, *box.shape[1:]))
        g, d, c1, h, w, _, _, lanes = _indices(box)
        seen = _noise((g[:, None, None] * blocks + c1[:, None]) * c0 + lanes)
        tiles = _floats(item, loaded[0]).reshape(box.shape)
        terms = np.einsum("gdchwnr,dhw->gnr", np.einsum("gdchwnrl,gcl->gdchwnr", tiles, seen), _in_space(d, h, w))
        with adding:
            sums[box.slices[0], box.slices[5], box.slices[6]] += terms

    run_tasks(window_tasks([packed], add, threads, working_bytes=_WORKING_BYTES), threads)
    return sums.reshape(merged_groups, -1)


@np.errstate(all="ignore")
def check_convolution(item: Item, plain: list[Feed], written: Region, threads: int) -> str | None:
    """`plain` feeds the weight as NCDHW. Returns what was skipped and why, if the check cannot be made."""
    assert item.conversion
    packing, dtype = item.conversion.target, item.output.dtype
    if not dtype.has_values or dtype.kind == "complex":
        cause = "the dtype is unknown" if dtype.kind == "opaque" else f"it has no real arithmetic for {dtype.name}"
        return f"the convolution, as {cause},"
    if not dtype.has_zero_of_zero_bits:
        return f"the convolution, as the zero bits of padding are not 0 in {dtype.name},"
    if packing.fine_shape[0] * math.prod(packing.fine_shape[-3:-1]) > _MOST_ROWS:
        return f"the convolution, as the packed weight has more than {_MOST_ROWS:,} rows,"
    expected, sizes = _plain_sums(item, plain, packing.parameters.groups or 1, threads)
    if not (np.isfinite(expected).all() and np.isfinite(sizes).all()):
        return "the convolution, as the values are not finite,"
    by_merged_group = _cube_sums(item, feed(written, identity(packing.fine_shape)), threads)
    found = by_merged_group[:, : packing.extents["n"]].reshape(-1)[: len(expected)]
    wrong = ~(np.abs(found - expected) <= _TOLERANCE * sizes)
    if wrong.any():
        raise VerificationError(f"output channel {wrong.argmax()} does not convolve as that of the plain weight does")
    return None
