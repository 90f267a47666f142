"""Explanations that are not layouts. Each function proposes what is worth checking, and checks nothing."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from fmtcli.dtypes import DTYPES, DType
from fmtcli.engine.arithmetic import Operation, numpy_type, values_of
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.narrow import NarrowRegion
from fmtcli.engine.regions import File, Region
from fmtcli.engine.stream import Allocate
from fmtcli.errors import counted
from fmtcli.index.mapping import Box
from fmtcli.index.sizes import round_up, show
from fmtcli.index.steps import Take, source_of
from fmtcli.jobs.diff.hints.explanation import Explanation, Remembered, Reread, Suspect, sample_of
from fmtcli.jobs.diff.request import rounding
from fmtcli.layouts.packing import Packing
from fmtcli.text import flag
from fmtcli.values.value import Computed, Value

_PIECE = 64 * 1024  # elements; their wider copies stay in the cache
_MOST_MIRRORED_AXES = 5
_FARTHEST_SHIFT = 2**15  # elements
_SHIFT_PROBES = 16
_PITCH_UNITS = tuple(2**power for power in range(11))  # elements
_USUAL_DTYPES = "float16 bfloat16 float32 float64 float8_e4m3fn float8_e5m2 int8 uint8 int16 int32 int64"
_NARROW_DTYPES = "int4 uint4 uint4b8 float4_e2m1 int2 uint2"


class _Scaling(Operation):
    """Times a factor, rounded as the type `like` would round it."""

    keeps_zero_bits = False

    def __init__(self, source: DType, factor: float, like: DType) -> None:
        self.source, self.factor, self.is_whole = source, factor, like.is_integer
        self.dtype = like if like.kind == "float" else DTYPES["float64"]
        self.table = None  # the result for each pattern of bits, which is ten times as quick as arithmetic
        if source.bits <= 16:
            self.table = self._scaled(np.arange(2**source.bits, dtype=f"<u{source.itemsize}").view(np.uint8))

    def _scaled(self, elements: Bytes) -> Array:
        with np.errstate(all="ignore"):
            exact = np.multiply(values_of(elements, self.source), self.factor, dtype=np.float64)
            rounded = np.rint(exact) if self.is_whole else exact.astype(numpy_type(self.dtype), copy=False)
        return np.asarray(rounded).view(f"V{self.dtype.itemsize}")

    def apply(self, operands: Sequence[Bytes], allocate: Allocate) -> Bytes:
        rows = operands[0].reshape(-1, self.source.itemsize)
        result = allocate(len(rows) * self.dtype.itemsize)
        for start in range(0, len(rows), _PIECE):
            piece = rows[start : start + _PIECE].reshape(-1)
            out = result.view(f"V{self.dtype.itemsize}")[start : start + _PIECE]
            if self.table is None:
                out[:] = self._scaled(piece)
            else:
                np.take(self.table, piece.view(f"<u{self.source.itemsize}"), out=out, mode="wrap")
        return result


class _SwappedHalves(File):
    """Reads a file with the two halves of each byte swapped."""

    def __init__(self, file: File) -> None:
        self.file, self.name, self.path = file, file.name, None

    def read_runs(self, memory: Bytes, offsets: list[int], length: int) -> None:
        self.file.read_runs(memory, offsets, length)
        high = memory >> 4
        memory *= 16
        memory |= high


def _sampled_values(value: Value) -> Array:
    return values_of(value.elements(sample_of(value.shape)), value.dtype).astype(np.float64)


def _is_real(value: Value) -> bool:
    return value.dtype.has_values and value.dtype.kind != "complex"


def factors(a: Value, b: Value) -> Iterator[Explanation]:
    """A scale was forgotten or applied twice."""
    if not (_is_real(a) and _is_real(b)):
        return
    x, y = _sampled_values(a), _sampled_values(b)
    usable = np.flatnonzero(np.isfinite(x) & np.isfinite(y) & (y != 0))
    if usable.size < 2:
        return
    largest = usable[np.argsort(np.abs(y[usable]))[usable.size // 2 :]]  # noise disturbs their ratios least
    ratios = x[largest] / y[largest]
    middle = float(np.median(ratios))
    doubt = 8 * np.median(np.abs(ratios - middle)) / math.sqrt(ratios.size)  # four standard errors of a median
    roundings = (float(f"{middle:.{digits}g}") for digits in range(1, 17))
    factor = next((each for each in roundings if abs(each - middle) <= doubt), middle)
    if math.isfinite(factor) and factor not in (0, 1):
        scaled = Computed(_Scaling(b.dtype, factor, like=a.dtype), (b,))
        yield replace(Explanation.stating(a, scaled, f"A is {factor:.7g} times B", trusted=a), b_dtype=b.dtype)


def mirrors(a: Value, b: Value) -> Iterator[Explanation]:
    """A convolution took the place of a correlation, or channels are in the other order."""
    long_axes = [axis for axis, size in enumerate(a.shape) if size > 1][-_MOST_MIRRORED_AXES:]
    for count in range(1, len(long_axes) + 1):
        for axes in itertools.combinations(long_axes, count):
            index = ", ".join("::-1" if axis in axes else ":" for axis in range(axes[-1] + 1))
            words = (
                f"A is B with {'axis' if count == 1 else 'axes'} {show(axes)} reversed, "
                f"as by {flag('steps', f'[{index}]')}"
            )
            reversals = tuple(Take(axis, (range(a.shape[axis])[::-1],)) for axis in axes)
            yield Explanation.stating(a, Remembered(b, reversals), words, trusted=a)


def spare_bytes(suspect: Suspect, believed: Reread) -> Iterator[Explanation]:
    """A whole allocation was saved. `believed` reads the suspect's bytes from their start, as in those below."""
    stored = suspect.raw_bytes or suspect.region
    size = stored.shape[0] if suspect.raw_bytes else suspect.dtype.nbytes(math.prod(stored.shape))
    spare = size - suspect.dtype.nbytes(math.prod(believed.packing.shape))
    if spare > 0:
        yield suspect.if_read(believed, f"without the {counted(spare, 'spare byte')} at its end")


def dtypes(suspect: Suspect, believed: Reread) -> Iterator[Explanation]:
    elements, raw = math.prod(believed.packing.shape), suspect.raw_bytes
    if not suspect.trusted.dtype.has_values:
        return
    names = _NARROW_DTYPES if suspect.dtype.is_narrow else _USUAL_DTYPES
    for dtype in (DTYPES[name] for name in names.split()):
        if raw and not dtype.is_narrow and raw.shape == (dtype.nbytes(elements),):
            region = Region.dense(raw.file, raw.offset, (elements,), dtype.itemsize)
        elif dtype.bits == suspect.dtype.bits and believed.region.shape == (elements,):
            region = believed.region
        else:
            continue
        if dtype != suspect.dtype:
            found = suspect.if_read(Reread(region, dtype, believed.packing), f"as {dtype.name}")
            slack = None if dtype == suspect.trusted.dtype else rounding(dtype, suspect.trusted.dtype)
            yield replace(found, advice=f"; give {flag(suspect.label.lower() + '_dtype', dtype.name)}", slack=slack)


def nibbles(suspect: Suspect, believed: Reread) -> Iterator[Explanation]:
    """Two packers disagree on which 4-bit element comes first. Their holders may be compared as they are."""
    region = believed.region
    if (suspect.dtype.bits == 4 or suspect.dtype.is_integer) and region.shape == (math.prod(believed.packing.shape),):
        region = replace(region, file=_SwappedHalves(region.file))
        if isinstance(region, NarrowRegion):
            region = replace(region, words=replace(region.words, file=region.file))
        yield suspect.if_read(
            Reread(region, suspect.dtype, believed.packing), "with the two halves of each byte swapped"
        )


def pitches(suspect: Suspect, believed: Reread) -> Iterator[Explanation]:
    """Each row, or each channel, begins at an aligned address. The buffer may have been cut to its dense size."""
    packing, stored = believed.packing, believed.region.shape[0]
    for inner in range(1, min(len(packing.shape), 4)) if packing.is_unpacked else ():
        runs, width = math.prod(packing.shape[:-inner]), math.prod(packing.shape[-inner:])
        if runs < 2:
            return
        likely = [stored // runs, (stored - width) // (runs - 1)]  # the last may lack its tail
        if stored == runs * width:
            likely = [each for unit in _PITCH_UNITS for each in (round_up(width, unit), width + unit)]
        for pitch in dict.fromkeys(each for each in likely if width < each < stored):
            found = suspect.if_read(replace(believed, pitch=pitch, pitched_axes=inner), _pitch(packing, inner, pitch))
            # A cut buffer is read in part, and round its end, so a few equal elements prove nothing.
            yield replace(found, is_reading=(runs - 1) * pitch + width <= stored)


def _pitch(packing: Packing, inner: int, pitch: int) -> str:
    axis, letters = len(packing.shape) - inner - 1, packing.letters if packing.origin.names_axes else None
    if inner > 1:
        kind = "channel pitch" if not letters or letters[axis] == "C" else "pitch"
        return f"with a {kind} of {pitch} elements, along axis {axis}"
    *leading, last = list(packing.origin.name.lower()) if letters else ["..." if axis else "m", "k"]
    return f"with a row pitch of {pitch} elements, as '{','.join(leading)},({last}/{pitch} {last}%{pitch})'"


def shifts(suspect: Suspect, believed: Reread) -> Iterator[Explanation]:
    """A pointer was off. The shift is the one at which some trusted values all find their like nearby."""
    trusted, stored = suspect.trusted, believed.region.shape[0]
    if not (_is_real(trusted) and _is_real(believed)) or stored < math.prod(believed.packing.shape):
        return
    indices, values = sample_of(trusted.shape), _sampled_values(trusted)
    telling = np.flatnonzero(np.isfinite(values) & (values != 0))[:_SHIFT_PROBES]
    if not telling.size:
        return
    usual, reach = np.median(np.abs(values[telling])), min(stored // 2, _FARTHEST_SHIFT)
    distance = np.zeros(2 * reach + 1)
    for probe in telling:
        offset = cast(int, believed.offset(source_of(suspect.steps, indices[probe], believed.shape)))
        nearby = _stretch(believed, offset - reach, distance.size)
        distance += np.fmin(np.abs(nearby - values[probe]), usual)  # so that one bad element does not decide
    shift = int(min(np.flatnonzero(distance == distance.min()) - reach, key=abs))
    if shift:
        words = f"{suspect.label} is {suspect.other_label} shifted by {counted(abs(shift), 'element')}"
        words += f" towards the {'end' if shift > 0 else 'start'}"
        yield Explanation.stating(*suspect.beside(replace(believed, shift=shift % stored)), words, trusted)


def _stretch(believed: Reread, start: int, length: int) -> Array:
    """Stored values, going round at the end."""
    region, pieces = believed.region, []
    while length:
        start %= region.shape[0]
        count = min(length, region.shape[0] - start)
        pieces.append(np.empty(count * region.itemsize, np.uint8))
        region.read(Box((start,), (count,)), pieces[-1])
        start, length = start + count, length - count
    return values_of(np.concatenate(pieces), believed.dtype).astype(np.float64)
