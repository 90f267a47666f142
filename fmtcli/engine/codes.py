"""The values of the 4-bit and 2-bit types and of float8_e8m0. Each element is a code in a byte of its own."""

import numpy as np

from fmtcli.dtypes import E2M1, UINT4B8, DType
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes
from fmtcli.errors import FmtError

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
