"""Rounding, and the common Ascend layouts, stated a second time for --verify.

Sharing code with the writer would defeat the purpose. So this is exact arithmetic on one element at a time.
"""

import math
from fractions import Fraction

import numpy as np

from fmtcli.dtypes import DType
from fmtcli.engine.values import numpy_type, values_of
from fmtcli.index.sizes import Shape
from fmtcli.layouts.packing import Packing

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
