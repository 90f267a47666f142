"""The few operations that need the values of elements, and not just their bytes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fmtcli.dtypes import DTYPES, DType
from fmtcli.engine import codes, native
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes, new_bytes
from fmtcli.errors import FmtError, counted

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
        return codes.decode(memory, dtype)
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
        return codes.encode(values, target)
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
    raise _overflow(values[lost.argmax() if lost.any() else whole.argmax()], target)


def _to_floats(values: Array, target: DType) -> Array:
    rounds_twice = not target.numpy_code and not np.can_cast(values.dtype, np.float32)
    result: Array = (_round_to_odd(values) if rounds_twice else values).astype(numpy_type(target))
    if not np.isfinite(result).all():
        lost = (np.isfinite(values) & ~np.isfinite(result)) | (np.isinf(values) & ~np.isinf(result))
        if lost.any():
            raise _overflow(values[lost.argmax()], target)
    return result


def _overflow(value: object, target: DType) -> FmtError:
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
        return codes.encode(np.add(codes.decode(left, dtype), codes.decode(right, dtype), dtype=np.float64), dtype)
    if dtype.kind == "complex":
        return add(left, right, _part_of(dtype))
    a, b = left.view(numpy_type(dtype)), right.view(numpy_type(dtype))
    with np.errstate(all="ignore"):
        total = a + b
        lost = (total < a) != (b < 0) if dtype.is_integer else np.isfinite(a) & np.isfinite(b) & ~np.isfinite(total)
    if lost.any():
        raise FmtError(f"the sum {a[lost.argmax()]} + {b[lost.argmax()]} would overflow {dtype.name}")
    return total.view(np.uint8)  # type: ignore[no-any-return]


def rounding_warning(count: int, where: str) -> str:
    return (
        f"--cast rounded {counted(count, 'value')} of {where} to whole numbers; "
        "a cast does not quantise, so weights must be scaled before it"
    )
