"""The few operations that need the values of elements, and not just their bytes: casts and sums.

An element of 4 or 2 bits, or of float8_e8m0, is a code in a byte of its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from fmtcli.dtypes import DTYPES, E2M1, UINT4B8, DType
from fmtcli.engine import native
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes, new_bytes
from fmtcli.engine.small_floats import SMALL_FLOATS
from fmtcli.errors import FmtError

_E8M0_BIAS, _E8M0_NAN = 127, 255
_E8M0_VALUES = np.append(np.ldexp(1.0, np.arange(_E8M0_NAN) - _E8M0_BIAS), np.nan).astype(np.float32)


def _range(dtype: DType) -> tuple[int, int]:
    least = 0 if dtype.kind == "uint" else -(2 ** (dtype.bits - 1))
    return least, least + 2**dtype.bits - 1


def _integer_values(codes: Bytes, dtype: DType) -> Array:
    codes = codes & np.uint8(2**dtype.bits - 1)
    least, _ = _range(dtype)
    values: Array = codes.view(np.int8)
    if dtype != UINT4B8:
        values ^= -least  # two's complement differs from an offset in its highest bit alone
    values += least
    return values


def _integer_codes(whole: Array, dtype: DType) -> Bytes:
    codes = whole.astype(np.int8).view(np.uint8)
    if dtype == UINT4B8:
        codes += 8
    codes &= 2**dtype.bits - 1
    return codes


def _e8m0_codes(values: Array) -> tuple[Bytes, Array]:
    """A tie goes up, as in newer releases of ml_dtypes: the significand 1.5 rounds to the even 2."""
    fraction, exponent = np.frexp(values)
    codes = np.maximum(exponent - (fraction < 0.75) + _E8M0_BIAS, 0)
    is_nan = np.isnan(values)
    fits = is_nan | ((values > 0) & np.isfinite(values) & (codes < _E8M0_NAN))
    return np.where(is_nan, _E8M0_NAN, codes).astype(np.uint8), fits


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
    if dtype.name in SMALL_FLOATS:
        return SMALL_FLOATS[dtype.name].decode(memory)
    if dtype.is_coded:
        return _integer_values(memory, dtype) if dtype.is_integer else np.take(_E8M0_VALUES, memory)
    return memory.view(numpy_type(dtype))


def steps_of(dtype: DType) -> tuple[float, float]:
    """The distances from 0 and from 1 to the next value of a float type."""
    if form := SMALL_FLOATS.get(dtype.name):
        return form.least_step, 2.0**-form.fraction_bits
    if dtype.is_coded:
        return float(_E8M0_VALUES[0]), 1.0
    limits = np.finfo(numpy_type(dtype))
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
    """Floats round to nearest even, and integers do not round. A value that the target cannot hold is refused."""
    if target.kind == "complex":  # part by part, or a NaN in one would hide an overflow of the other
        return cast(values.view(values.real.dtype), _part_of(target))
    result, fits = _attempt(values, target)
    if not fits.all():
        raise refusal(values[fits.argmin()], target)
    return result.view(np.uint8)


def _attempt(values: Array, target: DType) -> tuple[Array, Array]:
    """The values in another type, and for each whether that holds it."""
    with np.errstate(all="ignore"):
        return _to_integers(values, target) if target.is_integer else _to_floats(values, target)


def _to_integers(values: Array, target: DType) -> tuple[Array, Array]:
    least, most = _range(target)
    if values.dtype.kind == "f":
        exact = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
        fits = (exact >= float(least)) & (exact < float(most + 1)) & (np.rint(exact) == exact)
    else:  # with limits that the values' own type holds, so that nothing is compared as a float
        exact = values.view(np.uint8) if values.dtype.kind == "b" else values
        own = np.iinfo(exact.dtype)
        fits = (exact >= exact.dtype.type(max(least, own.min))) & (exact <= exact.dtype.type(min(most, own.max)))
    return _integer_codes(exact, target) if target.is_coded else exact.astype(numpy_type(target)), fits


def _to_floats(values: Array, target: DType) -> tuple[Array, Array]:
    if not target.numpy_code:
        form = SMALL_FLOATS.get(target.name)
        values = (
            values.astype(np.float32, copy=False) if np.can_cast(values.dtype, np.float32) else _round_to_odd(values)
        )
        return form.encode(values) if form else _e8m0_codes(values)
    result: Array = values.astype(numpy_type(target))
    fits = np.isfinite(result)
    if not fits.all():
        fits |= np.isnan(values) | (np.isinf(values) & np.isinf(result))
    return result, fits


def refusal(value: Any, target: DType) -> FmtError:
    """Why a type cannot hold a value."""
    if target.is_integer and np.isfinite(value) and value != int(value):
        return FmtError(
            f"the value {value!s} is not a whole number, so {target.name} cannot hold it; "
            "a cast does not quantise, so scale and round the values first"
        )
    if not target.is_coded:
        return FmtError(f"the value {value} would overflow {target.name}; choose a type that holds it")
    floats = "-6 to 6" if target == E2M1 else "positive powers of two up to 2^127"
    holds = "{} to {}".format(*_range(target)) if target.is_integer else floats
    return FmtError(
        f"the value {value} does not fit {target.name}, which holds {holds}; "
        "a cast does not quantise, so scale the values first, or choose a type that holds them"
    )


@cache
def _table(source: DType, target: DType) -> Bytes:
    """The result for each pattern of the source's bits, as `look_up` in native.py takes it."""
    patterns = np.arange(256**source.itemsize, dtype=f"<u{source.itemsize}")
    result, fits = _attempt(values_of(patterns.view(np.uint8), source), target)
    return np.where(fits, result.view(f"<u{target.itemsize}").astype("<u4"), np.uint32(2**32 - 1)).view(np.uint8)


def _cast_in_c(piece: Bytes, source: DType, out: Bytes, target: DType) -> bool:
    """False if C has no way for these types, or has met a value that NumPy must judge."""
    if not native.extension:
        return False
    if source.name in native.FLOATS and target.name in native.FLOATS:
        return native.extension.cast(piece, native.FLOATS[source.name], out, native.FLOATS[target.name])
    key = DTYPES["bfloat16"] if source.name == "float32" and target.kind == "float" else source
    if key.itemsize > 2 or target.itemsize > (2 if target.is_integer else 4):
        return False
    if piece.size < 256**key.itemsize:  # too few to repay a table
        return False
    return native.extension.look_up(piece, source.itemsize, _table(key, target), out, target.itemsize)


def cast_bytes(memory: Bytes, source: DType, target: DType, allocate: Callable[[int], Bytes] = new_bytes) -> Bytes:
    """`cast`, for stored elements. It holds little more than its result, which goes in memory from `allocate`."""
    count = memory.size // source.itemsize
    result = allocate(count * target.itemsize)
    if {source.name, target.name} == {"int4", "uint4b8"}:  # the usual cast of GPTQ, in which every value fits
        return np.bitwise_xor(memory, 8, out=result)
    for start in range(0, count, _PIECE):
        piece = memory[start * source.itemsize : (start + _PIECE) * source.itemsize]
        out = result[start * target.itemsize : (start + _PIECE) * target.itemsize]
        if not _cast_in_c(piece, source, out, target):
            out[:] = cast(values_of(piece, source), target)
    return result


def has_nonzero(memory: Bytes, dtype: DType) -> bool:
    """For floats, of which -0 is zero too. Most tensors answer within their first elements."""
    part = _part_of(dtype) if dtype.kind == "complex" else dtype
    if not part.has_zero_of_zero_bits:
        return bool(memory.size)
    words = memory.view(f"<u{part.itemsize}")
    counted_bits = part.bits if part.name.endswith("uz") else part.bits - 1  # those types have NaN in place of -0
    return any(int(np.bitwise_or.reduce(each)) % 2**counted_bits for each in (words[:1024], words))


class Underflow:
    """Watches the windows of one tensor, which may not be rounded away as a whole."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self._had_values = self._has_values = False

    def watch(self, result: Bytes, was_nonzero: Callable[[], bool]) -> None:
        if self._has_values or has_nonzero(result, self.dtype):
            self._has_values = True
        elif not self._had_values and was_nonzero():
            self._had_values = True

    def refuse(self, other_way: str) -> None:
        if self._had_values and not self._has_values:
            raise FmtError(
                f"its values are so small that all would become 0 in {self.dtype.name}; "
                f"choose a type that holds them{other_way and ', or '}{other_way}"
            )


def add(left: Bytes, right: Bytes, dtype: DType) -> Bytes:
    """The sum in the same type, refused where it overflows."""
    if dtype.is_coded:
        return cast(np.add(values_of(left, dtype), values_of(right, dtype), dtype=np.float64), dtype)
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

    def finish(self, other_way: str = "") -> None:  # noqa: B027
        """After a tensor's last window, refuses what only the whole shows. `other_way` is advice to add to its own."""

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
        if self.keeps_zero_bits:
            self.working_bytes = dtype.itemsize
        self._underflow = None if source.is_integer or dtype.is_integer else Underflow(dtype)

    def apply(self, operands: Sequence[Bytes], allocate: Callable[[int], Bytes]) -> Bytes:
        result = cast_bytes(operands[0], self.source, self.dtype, allocate)
        if self._underflow:
            self._underflow.watch(result, partial(has_nonzero, operands[0], self.source))
        return result

    def finish(self, other_way: str = "") -> None:
        if self._underflow:
            self._underflow.refuse(other_way)


class Adding(Operation):
    def __init__(self, dtype: DType) -> None:
        self.dtype, self.keeps_zero_bits = dtype, dtype.has_zero_of_zero_bits

    def apply(self, operands: Sequence[Bytes], allocate: Callable[[int], Bytes]) -> Bytes:
        return reduce(partial(add, dtype=self.dtype), operands)
