"""The floats that NumPy lacks, to and from float32. ml_dtypes has them too, but its import can take a second."""

from functools import cached_property

import numpy as np

from fmtcli.engine.arrays import Array
from fmtcli.immutable import immutable

_FRACTION_BITS, _BIAS = 23, 127  # of float32


@immutable(eq=False)
class SmallFloat:
    """A sign, an exponent and a fraction. Codes are given without the sign."""

    bits: int
    fraction_bits: int
    bias: int
    largest: int  # the code of the largest finite value
    nan: int | None = None  # the code that a NaN becomes; the sign bit, in a type that has no -0
    infinity: int | None = None

    @property
    def sign(self) -> int:
        return 1 << self.bits - 1

    @property
    def least_step(self) -> float:
        return 2.0 ** (1 - self.bias - self.fraction_bits)

    @cached_property
    def _values(self) -> Array:
        exponent, fraction = np.divmod(np.arange(self.sign), 2**self.fraction_bits)
        steps = np.where(exponent, fraction + 2**self.fraction_bits, fraction) << np.maximum(exponent - 1, 0)
        sizes = (steps * self.least_step).astype(np.float32)
        sizes[self.largest + 1 :] = np.nan
        if self.infinity:
            sizes[self.infinity] = np.inf
        values = np.concatenate([sizes, -sizes])
        if self.nan == self.sign:
            values[self.sign] = -np.nan
        return values

    def decode(self, memory: Array) -> Array:
        if self.bias == _BIAS:  # the upper half of a float32
            bits: Array = np.left_shift(memory.view("<u2"), 16, dtype=np.uint32)
            return bits.view(np.float32)
        return np.take(self._values, memory if self.bits == 8 else memory & 2**self.bits - 1)

    def encode(self, values: Array) -> tuple[Array, Array]:
        """The code nearest to each float32, the even one at a tie; and whether the type holds that value."""
        sizes, dropped = np.abs(values), _FRACTION_BITS - self.fraction_bits
        bits = sizes.view(np.int32)
        codes = bits >> dropped & 1
        codes += bits
        codes += 2 ** (dropped - 1) - 1 - (_BIAS - self.bias << _FRACTION_BITS)
        codes >>= dropped
        if self.bias != _BIAS:
            # Beside this number, float32 has the steps of the subnormal values. So the addition does the rounding.
            beside = np.float32(self.least_step * 2**_FRACTION_BITS)
            is_subnormal = sizes < np.float32(2.0 ** (1 - self.bias))
            codes = np.where(is_subnormal, (sizes + beside).view(np.int32) - beside.view(np.int32), codes)
        fits = codes.view(np.uint32) <= self.largest
        if not fits.all():
            for code, is_special in ((self.nan, np.isnan), (self.infinity, np.isinf)):
                if code is not None:
                    places = is_special(values)
                    codes[places], fits[places] = code, True
        result = codes.astype("<u2" if self.bits > 8 else np.uint8)
        is_negative = np.signbit(values) & (result != 0) if self.nan == self.sign else np.signbit(values)
        result |= is_negative * result.dtype.type(self.sign)
        return result, fits


SMALL_FLOATS = {
    "bfloat16": SmallFloat(16, 7, 127, 0x7F7F, nan=0x7FC0, infinity=0x7F80),
    "float8_e4m3fn": SmallFloat(8, 3, 7, 0x7E, nan=0x7F),
    "float8_e5m2": SmallFloat(8, 2, 15, 0x7B, nan=0x7E, infinity=0x7C),
    "float8_e4m3fnuz": SmallFloat(8, 3, 8, 0x7F, nan=0x80),
    "float8_e5m2fnuz": SmallFloat(8, 2, 16, 0x7F, nan=0x80),
    "float4_e2m1": SmallFloat(4, 1, 1, 0x7),
}
