"""The checks of --verify that take other roads than the writer took, since shared code would share its mistakes.

A few elements are read by their format's own library, found by a second statement of their layout, and rounded in exact
arithmetic. And a packed weight, which is never unpacked, must convolve an input as the plain one does. That input is as
large as the kernel, so each output channel is one sum.
"""

import math
import threading
from fractions import Fraction
from functools import partial, reduce

import numpy as np

from fmtcli.dtypes import DTYPES, DType
from fmtcli.engine.arithmetic import Adding, Casting, numpy_type, values_of
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.regions import Region
from fmtcli.engine.stream import Flow, window_tasks
from fmtcli.engine.threads import run_tasks
from fmtcli.engine.windows import Feed, feed
from fmtcli.errors import FmtError, VerificationError
from fmtcli.files.container import Source
from fmtcli.index.mapping import Box, identity
from fmtcli.index.sizes import Shape, sample_indices, show, unravel
from fmtcli.index.steps import reorder
from fmtcli.layouts.packing import Packing
from fmtcli.tensors.tensor import Tensor
from fmtcli.values.scaled import Scaled
from fmtcli.values.value import Computed, Joined, Moved, Stored, Value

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
    if tensor.dtype.is_narrow or tensor.holder:
        return _codes(source, tensor, offsets)
    try:
        found = source.peek(tensor, offsets) if source.peek else None
    except FmtError:
        raise
    except Exception as error:  # whatever that library raises
        raise VerificationError(f"the library of its format cannot read {source.name}: {error}") from None
    return _read(source.region(tensor), offsets) if found is None else found


def _read(region: Region, offsets: list[int]) -> list[bytes]:
    return [region.elements([unravel(offset, region.shape)]).tobytes() for offset in offsets]


def _followed(value: Value, indices: list[Shape]) -> list[bytes | list[Number]]:
    """Each element as it is stored or, once it is computed, as exact numbers."""
    if isinstance(value, Stored):
        return [*_elements(value.source, value.tensor, [offset_of(value.packing, index) for index in indices])]
    if isinstance(value, Moved):
        return _followed(value.value, [value.before(index) for index in indices])
    if isinstance(value, Joined):
        return [_followed(part, [index])[0] for part, index in map(value.before, indices)]
    if isinstance(value, Scaled):
        return [[number] for number in _scaled(value, indices)]
    if not (isinstance(value, Computed) and isinstance(value.operation, Casting | Adding)):
        # Such as a fill or a layer's zero points. The value answers itself, though by no road that the writer takes.
        return [element.tobytes() for element in value.elements(indices).reshape(len(indices), -1)]
    operands = [[_numbers(element, each.dtype) for element in _followed(each, indices)] for each in value.operands]
    add = partial(_rounded_sum, dtype=value.dtype)
    return [[nearest(reduce(add, terms), value.dtype) for terms in zip(*numbers)] for numbers in zip(*operands)]


def _scaled(value: Scaled, indices: list[Shape]) -> list[Number]:
    def reals(part: Value, places: list[Shape]) -> list[Number]:
        return [_numbers(element, part.dtype)[0] for element in _followed(part, places)]

    blocks, single = value.blocks_of(indices), partial(nearest, dtype=DTYPES["float32"])
    zeros = reals(value.zeros, blocks) if value.zeros else [Fraction(0)] * len(blocks)
    terms = zip(reals(value.codes, indices), zeros, reals(value.scales, blocks))
    return [nearest(single(single(code - zero) * scale), value.dtype) for code, zero, scale in terms]


def _rounded_sum(a: Number, b: Number, dtype: DType) -> Number:
    return nearest(a + b, dtype)


def _numbers(element: bytes | list[Number], dtype: DType) -> list[Number]:
    return numbers_in(element, dtype) if isinstance(element, bytes) else element


def check_sample(value: Value, result: Stored) -> None:
    if result.dtype.is_sub_byte and not result.dtype.is_narrow:
        return  # it was copied as bytes
    indices = list(sample_indices(value.shape, _SAMPLED))
    for index, expected, found in zip(indices, _followed(value, indices), _followed(result, indices)):
        if isinstance(expected, bytes):
            is_right = expected == found
        else:  # NaN is not equal to itself
            is_right = all(a == b or (a != a and b != b) for a, b in zip(expected, _numbers(found, result.dtype)))
        if not is_right:
            raise VerificationError(
                f"element {show(index)} is not where the layout's formula puts it, or has another value"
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


def _floats(memory: Bytes, dtype: DType) -> Array:
    return values_of(memory, dtype).astype(np.float64)


def _plain_sums(plain: Value, groups: int, threads: int) -> tuple[Array, Array]:
    """For each output channel of an NCDHW weight, its result and the sum of the sizes of its terms."""
    filters, channels = plain.shape[:2]
    sums, sizes, adding = np.zeros(filters), np.zeros(filters), threading.Lock()

    @np.errstate(all="ignore")
    def add(box: Box, loaded: list[Bytes]) -> None:
        n, c, *position = _indices(box)
        weight = _floats(loaded[0], plain.dtype).reshape(len(n), len(c), -1)
        seen_groups, group_of = np.unique(n // (filters // groups), return_inverse=True)
        seen = _noise(seen_groups[:, None] * channels + c)[group_of]
        terms = np.einsum("ncp,p,nc->n", weight, _in_space(*position).reshape(-1), seen)
        size = np.abs(weight, out=weight).sum(axis=(1, 2))
        with adding:
            sums[n] += terms
            sizes[n] += size

    run_tasks(window_tasks([plain.logical()], add, threads, working_bytes=_WORKING_BYTES), threads)
    return sums, sizes


def _cube_sums(packed: Feed, dtype: DType, threads: int) -> Array:
    """As the cube unit works: each merged group takes the next blocks of the input, and multiplies whole tiles."""
    merged_groups, *_, blocks, _, _, row_tiles, rows, c0 = shape = packed.mapping.target_shape
    sums, adding = np.zeros((merged_groups, row_tiles, rows)), threading.Lock()

    @np.errstate(all="ignore")
    def add(box: Box, loaded: list[Bytes]) -> None:
        if len(shape) == 7:  # FRACTAL_Z has no depth
            box = Box((box.start[0], 0, *box.start[1:]), (box.shape[0], 1, *box.shape[1:]))
        g, d, c1, h, w, _, _, lanes = _indices(box)
        seen = _noise((g[:, None, None] * blocks + c1[:, None]) * c0 + lanes)
        tiles = _floats(loaded[0], dtype).reshape(box.shape)
        terms = np.einsum("gdchwnr,dhw->gnr", np.einsum("gdchwnrl,gcl->gdchwnr", tiles, seen), _in_space(d, h, w))
        with adding:
            sums[box.slices[0], box.slices[5], box.slices[6]] += terms

    run_tasks(window_tasks([Flow([packed])], add, threads, working_bytes=_WORKING_BYTES), threads)
    return sums.reshape(merged_groups, -1)


@np.errstate(all="ignore")
def check_convolution(value: Value, packing: Packing, written: Region, threads: int) -> str | None:
    """Returns what was skipped and why, if the check cannot be made."""
    dtype, plain = value.dtype, value.moved(reorder(packing.letters or "", value.shape, "NCDHW"))
    if not dtype.has_values or dtype.kind == "complex":
        cause = "the dtype is unknown" if dtype.kind == "opaque" else f"it has no real arithmetic for {dtype.name}"
        return f"the convolution, as {cause},"
    if not dtype.has_zero_of_zero_bits:
        return f"the convolution, as the zero bits of padding are not 0 in {dtype.name},"
    if packing.fine_shape[0] * math.prod(packing.fine_shape[-3:-1]) > _MOST_ROWS:
        return f"the convolution, as the packed weight has more than {_MOST_ROWS:,} rows,"
    expected, sizes = _plain_sums(plain, packing.parameters.groups or 1, threads)
    if not (np.isfinite(expected).all() and np.isfinite(sizes).all()):
        return "the convolution, as the values are not finite,"
    by_merged_group = _cube_sums(feed(written, identity(packing.fine_shape)), dtype, threads)
    found = by_merged_group[:, : packing.extents["n"]].reshape(-1)[: len(expected)]
    wrong = ~(np.abs(found - expected) <= _TOLERANCE * sizes)
    if wrong.any():
        raise VerificationError(f"output channel {wrong.argmax()} does not convolve as that of the plain weight does")
    return None
