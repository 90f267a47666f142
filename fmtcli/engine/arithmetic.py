"""The few operations that need the values of elements, and not just their bytes: casts and sums.

An element of 4 or 2 bits, or of float8_e8m0, is a code in a byte of its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from fmtcli.dtypes import DTYPES, E2M1, UINT4B8, DType
from fmtcli.engine import native
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes, new_bytes
from fmtcli.errors import FmtError, counted
from fmtcli.text import flag

_E2M1_SIZES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
_E2M1_VALUES = np.concatenate([_E2M1_SIZES, -_E2M1_SIZES])
_E2M1_OVERFLOW = 7  # halfway to 8, which would come next
_E8M0_BIAS, _E8M0_NAN = 127, 255
_E8M0_VALUES = np.append(np.ldexp(1.0, np.arange(_E8M0_NAN) - _E8M0_BIAS), np.nan).astype(np.float32)


def _range(dtype: DType) -> tuple[int, int]:
    least = 0 if dtype.kind == "uint" else -(2 ** (dtype.bits - 1))
    return least, least + 2**dtype.bits - 1


def decode(codes: Bytes, dtype: DType) -> Array:
    """As int8 or float32."""
    codes = codes & np.uint8(2**dtype.bits - 1)
    if not dtype.is_integer:
        return np.take(_E2M1_VALUES if dtype == E2M1 else _E8M0_VALUES, codes)
    least, _ = _range(dtype)
    values: Array = codes.view(np.int8)
    if dtype != UINT4B8:
        values ^= -least  # two's complement differs from an offset in its highest bit alone
    values += least
    return values


def encode(values: Array, dtype: DType) -> Bytes:
    """Round to nearest even. A value that the type cannot hold is refused."""
    with np.errstate(all="ignore"):
        if dtype.is_integer:
            return _integer_codes(values, dtype)
        exact = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
        return _e2m1_codes(exact, dtype) if dtype == E2M1 else _e8m0_codes(exact, dtype)


def _refusal(values: Array, fits: Array, dtype: DType, holds: str) -> FmtError:
    return FmtError(
        f"the value {values[fits.argmin()]} does not fit {dtype.name}, which holds {holds}; "
        "a cast does not quantise, so scale the values first, or choose a type that holds them"
    )


def _integer_codes(values: Array, dtype: DType) -> Bytes:
    least, most = _range(dtype)
    whole = np.rint(values) if values.dtype.kind == "f" else values
    if not least <= float(whole.min(initial=0)) <= float(whole.max(initial=0)) <= most:
        exact = whole.astype(np.float64)
        raise _refusal(values, (least <= exact) & (exact <= most), dtype, f"{least} to {most}")
    codes = whole.astype(np.int8).view(np.uint8)
    if dtype == UINT4B8:
        codes += -least
    codes &= 2**dtype.bits - 1
    return codes


def _e2m1_codes(values: Array, dtype: DType) -> Bytes:
    sizes = np.abs(values)
    fits = sizes < _E2M1_OVERFLOW
    if not fits.all():
        raise _refusal(values, fits, dtype, "-6 to 6")
    codes: Bytes = np.signbit(values).view(np.uint8) * np.uint8(len(_E2M1_SIZES))
    for below, halfway in enumerate((_E2M1_SIZES[:-1] + _E2M1_SIZES[1:]) / 2):
        tie_goes_up = below % 2 == 1  # to the even code
        is_above = sizes >= halfway if tie_goes_up else sizes > halfway
        codes += is_above.view(np.uint8)
    return codes


def _e8m0_codes(values: Array, dtype: DType) -> Bytes:
    """A tie goes up, as in newer releases of ml_dtypes: the significand 1.5 rounds to the even 2."""
    fraction, exponent = np.frexp(values)
    codes = np.maximum(exponent - (fraction < 0.75) + _E8M0_BIAS, 0)
    is_nan = np.isnan(values)
    fits = is_nan | ((values > 0) & np.isfinite(values) & (codes < _E8M0_NAN))
    if not fits.all():
        raise _refusal(values, fits, dtype, "positive powers of two up to 2^127")
    return np.where(is_nan, _E8M0_NAN, codes).astype(np.uint8)


_NAMES_IN_ML_DTYPES = {"float8_e8m0": "float8_e8m0fnu", "float4_e2m1": "float4_e2m1fn"}
WORKING_BYTES = 16  # what the operations here hold for each element, for sizing windows
_PIECE = 256 * 1024  # elements cast at a time; one NaN or infinity sends its whole piece to NumPy


def numpy_type(dtype: DType) -> np.dtype[Any]:
    if dtype.numpy_code:
        return np.dtype("<" + dtype.numpy_code)
    import ml_dtypes  # its import can take a second

    return np.dtype(getattr(ml_dtypes, _NAMES_IN_ML_DTYPES.get(dtype.name, dtype.name)))  # type: ignore[no-any-return]


def values_of(memory: Bytes, dtype: DType) -> Array:
    """As a type that all of NumPy's functions take; float32 holds every value of the types that NumPy lacks."""
    if dtype.is_coded:
        return decode(memory, dtype)
    if dtype.name == "bfloat16":  # the upper half of a float32, and too common to wait for ml_dtypes
        bits: Array = np.left_shift(memory.view("<u2"), 16, dtype=np.uint32)
        return bits.view(np.float32)
    values = memory.view(numpy_type(dtype))
    with np.errstate(invalid="ignore"):
        return values if dtype.numpy_code else values.astype(np.float32)


def steps_of(dtype: DType) -> tuple[float, float]:
    """The distances from 0 and from 1 to the next value of a float type."""
    if dtype.name == "bfloat16":
        return 2.0**-133, 2.0**-7
    if dtype.numpy_code:
        limits = np.finfo(numpy_type(dtype))
    else:
        import ml_dtypes

        limits = ml_dtypes.finfo(numpy_type(dtype))
    return float(limits.smallest_subnormal), float(limits.eps)


def _part_of(complex_type: DType) -> DType:
    return DTYPES[f"float{complex_type.bits // 2}"]


def _round_to_odd(values: Array) -> Array:
    """To float32, such that rounding once more gives what rounding the original would have."""
    exact = values.astype(np.float64 if values.dtype.kind == "f" else np.longdouble, copy=False)
    rounded = exact.astype(np.float32)
    bits = rounded.view(np.uint32)
    inexact = (rounded != exact) & np.isfinite(rounded)
    bits -= inexact & (np.abs(rounded) > np.abs(exact))
    bits |= inexact
    return rounded


def cast(values: Array, target: DType) -> Bytes:
    """Round to nearest even. A value that the target cannot hold is refused."""
    if target.is_coded:
        return encode(values, target)
    if target.kind == "complex":  # part by part, or a NaN in one would hide an overflow of the other
        return cast(values.view(values.real.dtype), _part_of(target))
    with np.errstate(all="ignore"):
        result = _to_integers(values, target) if target.is_integer else _to_floats(values, target)
    return result.view(np.uint8)


def _to_integers(values: Array, target: DType) -> Array:
    whole: Array = np.rint(values.astype(np.float64)) if values.dtype.kind == "f" else values
    limits = np.iinfo(numpy_type(target))
    if np.isfinite(whole).all() and limits.min <= int(whole.min(initial=0)) <= int(whole.max(initial=0)) <= limits.max:
        return whole.astype(numpy_type(target))
    lost = ~((whole >= float(limits.min)) & (whole < float(limits.max + 1)))
    # As floats, 64-bit integers just past the limit can compare as if they were within it.
    raise overflow(values[lost.argmax() if lost.any() else whole.argmax()], target)


def _to_floats(values: Array, target: DType) -> Array:
    rounds_twice = not target.numpy_code and not np.can_cast(values.dtype, np.float32)
    result: Array = (_round_to_odd(values) if rounds_twice else values).astype(numpy_type(target))
    if not np.isfinite(result).all():
        lost = (np.isfinite(values) & ~np.isfinite(result)) | (np.isinf(values) & ~np.isinf(result))
        if lost.any():
            raise overflow(values[lost.argmax()], target)
    return result


def overflow(value: object, target: DType) -> FmtError:
    return FmtError(f"the value {value} would overflow {target.name}; choose a type that holds it")


def cast_bytes(memory: Bytes, source: DType, target: DType, allocate: Callable[[int], Bytes] = new_bytes) -> Bytes:
    """`cast`, for stored elements. It holds little more than its result, which goes in memory from `allocate`."""
    count = memory.size // source.itemsize
    result = allocate(count * target.itemsize)
    if {source.name, target.name} == {"int4", "uint4b8"}:  # the usual cast of GPTQ, in which every value fits
        return np.bitwise_xor(memory, 8, out=result)
    extension = native.extension if source.name in native.FLOATS and target.name in native.FLOATS else None
    for start in range(0, count, _PIECE):
        piece = memory[start * source.itemsize : (start + _PIECE) * source.itemsize]
        out = result[start * target.itemsize : (start + _PIECE) * target.itemsize]
        if not (extension and extension.cast(piece, native.FLOATS[source.name], out, native.FLOATS[target.name])):
            out[:] = cast(values_of(piece, source), target)
    return result


def count_rounded(values: Array, target: DType) -> int:
    """How many values a cast to whole numbers changes. A cast between floats is expected to round."""
    if not target.is_integer or values.dtype.kind != "f":
        return 0
    return int(np.count_nonzero(np.rint(values) != values))


def add(left: Bytes, right: Bytes, dtype: DType) -> Bytes:
    """The sum in the same type, refused where it overflows."""
    if dtype.is_coded:
        return encode(np.add(decode(left, dtype), decode(right, dtype), dtype=np.float64), dtype)
    if dtype.kind == "complex":
        return add(left, right, _part_of(dtype))
    a, b = left.view(numpy_type(dtype)), right.view(numpy_type(dtype))
    with np.errstate(all="ignore"):
        total = a + b
        lost = (total < a) != (b < 0) if dtype.is_integer else np.isfinite(a) & np.isfinite(b) & ~np.isfinite(total)
    if lost.any():
        raise FmtError(f"the sum {a[lost.argmax()]} + {b[lost.argmax()]} would overflow {dtype.name}")
    return total.view(np.uint8)  # type: ignore[no-any-return]


class Operation(ABC):
    """Computes each element of a tensor from the elements at the same place in others."""

    dtype: DType  # of its result
    keeps_zero_bits: bool  # whether zero bits give zero bits, so that padding needs no care
    working_bytes: int = WORKING_BYTES

    @abstractmethod
    def apply(self, operands: Sequence[Bytes], allocate: Callable[[int], Bytes]) -> Bytes:
        """It may be called by several threads at once. It need not use `allocate` for its result."""

    def apply_where(self, mask: Array, operands: Sequence[Bytes]) -> Bytes:
        """With zero bits in the other places."""
        chosen = [each.reshape(mask.size, -1)[mask].reshape(-1) for each in operands]
        result = np.zeros((mask.size, self.dtype.itemsize), np.uint8)
        result[mask] = self.apply(chosen, new_bytes).reshape(-1, self.dtype.itemsize)
        return result.reshape(-1)


class Casting(Operation):
    def __init__(self, source: DType, dtype: DType) -> None:
        self.source, self.dtype = source, dtype
        self.keeps_zero_bits = source.has_zero_of_zero_bits and dtype.has_zero_of_zero_bits
        self._may_round = dtype.is_integer and not source.is_integer
        if self.keeps_zero_bits and not self._may_round:
            self.working_bytes = dtype.itemsize
        self.rounded: list[int] = []  # how many values it has made whole, in each call

    def apply(self, operands: Sequence[Bytes], allocate: Callable[[int], Bytes]) -> Bytes:
        result = cast_bytes(operands[0], self.source, self.dtype, allocate)
        if self._may_round:
            self.rounded.append(count_rounded(values_of(operands[0], self.source), self.dtype))
        return result


class Adding(Operation):
    def __init__(self, dtype: DType) -> None:
        self.dtype, self.keeps_zero_bits = dtype, dtype.has_zero_of_zero_bits

    def apply(self, operands: Sequence[Bytes], allocate: Callable[[int], Bytes]) -> Bytes:
        return reduce(partial(add, dtype=self.dtype), operands)


def rounding_warning(count: int, where: str) -> str:
    return (
        f"{flag('cast')} rounded {counted(count, 'value')} of {where} to whole numbers; "
        "a cast does not quantise, so weights must be scaled before it"
    )
