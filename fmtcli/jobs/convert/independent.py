"""The checks of --verify that take other roads than the writer took: single elements, and a convolution.

Sharing code with the writer would defeat the purpose. So this is exact arithmetic on one element at a time.

Each is read by its format's own library, found by a second statement of its layout, and rounded in exact arithmetic.

The input is as large as the kernel, so each output channel is one sum. Both sides add to those sums a window at a time.
"""

import math
import threading
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import cast

import numpy as np

from fmtcli.dtypes import DType
from fmtcli.engine import arithmetic
from fmtcli.engine.arithmetic import numpy_type, values_of
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.regions import Region
from fmtcli.engine.stream import window_tasks
from fmtcli.engine.threads import run_tasks
from fmtcli.engine.windows import Feed, feed
from fmtcli.errors import FmtError, VerificationError
from fmtcli.files.container import Source
from fmtcli.index.blocks import LeftOut
from fmtcli.index.mapping import Box, identity
from fmtcli.index.sizes import Shape, c_strides, dot, show, unravel
from fmtcli.index.steps import source_of
from fmtcli.jobs.convert.plan import Input, Item
from fmtcli.jobs.convert.write import Writer, new_elements
from fmtcli.jobs.sampling import sample_indices
from fmtcli.layouts.packing import Packing
from fmtcli.tensors.tensor import Tensor

Number = Fraction | float  # a float only for infinity and NaN
_SMALL_FLOATS = {
    "bfloat16": (7, -126),
    "float8_e4m3fn": (3, -6),
    "float8_e4m3fnuz": (3, -7),
    "float8_e5m2": (2, -14),
    "float8_e5m2fnuz": (2, -15),
    "float8_e8m0": (0, -127),
    "float4_e2m1": (1, 0),
}


def numbers_in(element: bytes, dtype: DType) -> list[Number]:
    """The value of an element, or the two parts of a complex one."""
    value = values_of(np.frombuffer(element, np.uint8), dtype)[0]
    if dtype.is_integer:
        return [Fraction(int(value))]
    parts = (float(value.real), float(value.imag)) if dtype.kind == "complex" else (float(value),)
    return [Fraction(part) if math.isfinite(part) else part for part in parts]


def _float_form(dtype: DType) -> tuple[int, int]:
    """The bits after the point, and the exponent of the smallest normal number."""
    if dtype.name in _SMALL_FLOATS:
        return _SMALL_FLOATS[dtype.name]
    form = np.finfo(numpy_type(dtype))
    return int(form.nmant), int(form.minexp)


def nearest(number: Number, dtype: DType) -> Number:
    """The nearest value that the type holds, and of two the even one."""
    if isinstance(number, float):
        return number
    if dtype.is_integer:
        return Fraction(round(number))
    fraction_bits, least_exponent = _float_form(dtype)
    exponent = number.numerator.bit_length() - number.denominator.bit_length()  # exact: the latter is a power of two
    step = Fraction(2) ** (max(exponent, least_exponent) - fraction_bits)
    rounded = round(number / step) * step
    return max(rounded, step) if not fraction_bits else rounded  # a type of bare exponents has no zero


def _up(size: int, tile: int) -> int:
    return (size + tile - 1) // tile


def _flat(*places: tuple[int, int]) -> int:
    """From the index and size of each axis, outermost first."""
    offset = 0
    for at, size in places:
        offset = offset * size + at
    return offset


def _in_matrix(name: str, shape: Shape, index: Shape, c0: int, m0: int) -> int:
    *batch, (m, rows), (k, columns) = zip(index, shape)
    if name == "FRACTAL_ZZ":
        return _flat(*batch, (m // c0, _up(rows, c0)), (k // c0, _up(columns, c0)), (m % c0, c0), (k % c0, c0))
    return _flat(*batch, (k // c0, _up(columns, c0)), (m, _up(rows, m0) * m0), (k % c0, c0))


def _in_named_axes(name: str, letters: str, shape: Shape, index: Shape, c0: int, groups: int) -> int:
    axes = dict(zip(letters, zip(index, shape)))
    (n, filters), (c, channels), d, h, w = (axes.get(letter, (0, 1)) for letter in "NCDHW")
    if name.startswith("N"):
        return _flat((n, filters), d, (c // c0, _up(channels, c0)), h, w, (c % c0, c0))
    in_group = filters // groups
    merged = min(groups, math.lcm(math.lcm(channels, c0) // channels, math.lcm(in_group, 16) // in_group))
    matrix, row = divmod(n, merged * in_group)
    column = row // in_group * channels + c
    blocks, rows = _up(merged * channels, c0), _up(merged * in_group, 16) * 16
    return _flat((matrix, 0), d, (column // c0, blocks), h, w, (row, rows), (column % c0, c0))


def offset_of(packing: Packing, index: Shape) -> int:
    """Where an element is stored. A layout that is not restated here answers by its own formula."""
    name, shape, given = packing.layout.name, packing.origin_shape, packing.parameters
    if packing.is_unpacked:
        return _flat(*zip(index, shape))
    if name.startswith(("FRACTAL_NZ", "FRACTAL_ZZ")) and given.c0 and len(shape) > 1:
        return _in_matrix(name, shape, index, given.c0, given.m0 or 16)
    if name in ("NC1HWC0", "NC1HWC0_C04", "NDC1HWC0", "FRACTAL_Z", "FRACTAL_Z_3D") and given.c0 and packing.letters:
        return _in_named_axes(name, packing.letters, shape, index, given.c0, given.groups or 1)
    return packing.offset(index)


_SAMPLED = 32


@dataclass(frozen=True)
class _Way:
    """Of one element. Offsets count stored elements in C order."""

    logical: Shape  # in the result's logical tensor
    source_offset: int
    target_offset: int


def _ways(origin: Input) -> list[_Way]:
    tensor, conversion = origin
    if conversion is None:
        indices = sample_indices(tensor.shape, _SAMPLED)
        return [_Way(index, offset := dot(index, c_strides(tensor.shape)), offset) for index in indices]
    packing, target, ways = conversion.source.packing, conversion.target, []
    for index in sample_indices(target.origin_shape, _SAMPLED):
        with suppress(LeftOut):  # another input has this element
            before = cast(Shape, tuple(source_of(conversion.steps, index, packing.origin_shape)))
            ways.append(_Way(index, offset_of(packing, before), offset_of(target, index)))
    return ways


def _codes(source: Source, tensor: Tensor, offsets: list[int]) -> list[bytes]:
    """4-bit and 2-bit elements, shifted out of their words with plain integers."""
    bits, words = tensor.dtype.bits, tensor.held
    if tensor.holder:
        row, width = math.prod(tensor.shape[-1:]), tensor.holder.bits
        pitch = math.prod(words.shape[-1:]) * width
        places = [divmod(offset // row * pitch + offset % row * bits, width) for offset in offsets]
        found = _elements(source, words, [word for word, _ in places])
    else:
        places = [divmod(offset * bits, 8) for offset in offsets]
        found = _read(source.held_region(tensor), [byte for byte, _ in places])
    return [bytes([(int.from_bytes(word, "little") >> shift) % 2**bits]) for word, (_, shift) in zip(found, places)]


def _elements(source: Source, tensor: Tensor, offsets: list[int]) -> list[bytes]:
    if tensor.dtype.is_narrow:
        return _codes(source, tensor, offsets)
    try:
        found = source.peek(tensor, offsets) if source.peek else None
    except FmtError:
        raise
    except Exception as error:  # whatever that library raises
        raise VerificationError(f"the library of its format cannot read {source.name}: {error}") from None
    return _read(source.region(tensor), offsets) if found is None else found


def _read(region: Region, offsets: list[int]) -> list[bytes]:
    found = []
    for offset in offsets:
        element = np.empty(region.itemsize, np.uint8)
        region.read(Box(unravel(offset, region.shape), (1,) * len(region.shape)), element)
        found.append(element.tobytes())
    return found


def _is_right(item: Item, given: bytes, earlier: bytes | None, found: bytes) -> bool:
    if not item.casts and earlier is None:
        return given == found
    dtype, results = item.output.dtype, numbers_in(found, item.output.dtype)
    expected = [nearest(part, dtype) for part in numbers_in(given, item.stored_dtype)]
    if earlier is not None:
        expected = [nearest(a + b, dtype) for a, b in zip(expected, numbers_in(earlier, dtype))]
    return all(a == b or (a != a and b != b) for a, b in zip(expected, results))  # NaN is not equal to itself


def check_sample(item: Item, writer: Writer, result: Source, stored: Tensor) -> None:
    """`stored` is the item's tensor as `result` lists it."""
    if stored.dtype.is_sub_byte and not stored.dtype.is_narrow:
        return  # it was copied as bytes
    for origin in item.inputs:
        if not (ways := _ways(origin)):
            continue
        places = [way.target_offset for way in ways]
        given = _elements(writer.source, origin.tensor, [way.source_offset for way in ways])
        found = _elements(result, stored, places)
        earlier = _elements(writer.existing, item.added_to, places) if writer.existing and item.added_to else None
        for number, way in enumerate(ways):
            if not _is_right(item, given[number], earlier[number] if earlier else None, found[number]):
                raise VerificationError(
                    f"element {show(way.logical)} is not where the layout's formula puts it, or has another value"
                )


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
    return arithmetic.values_of(memory, item.output.dtype).astype(np.float64)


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
