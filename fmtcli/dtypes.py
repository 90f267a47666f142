"""Element types: their widths and their names. Elements move as bytes, so nothing here needs NumPy."""

import re
from typing import Literal

from fmtcli.errors import FmtError, suggestion
from fmtcli.immutable import immutable
from fmtcli.text import flag

# "opaque" is a width with no name, such as bfloat16 saved by NumPy. "other" is text, a date or a structure.
Kind = Literal["float", "int", "uint", "bool", "complex", "opaque", "other"]
_IN_ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
_CODED = ("int4", "uint4", "uint4b8", "int2", "uint2", "float4_e2m1", "float8_e8m0")


@immutable()
class DType:
    name: str
    bits: int
    kind: Kind
    numpy_code: str | None = None  # None where NumPy has no such type; for "other", the .npy descr as a literal

    @property
    def itemsize(self) -> int:
        return -(-self.bits // 8)

    @property
    def is_sub_byte(self) -> bool:
        return self.bits % 8 != 0

    @property
    def is_narrow(self) -> bool:
        """Whether its elements are packed into holders. Those of 6 bits and of 1 bit are only ever copied."""
        return self.bits in (2, 4)

    @property
    def is_coded(self) -> bool:
        """Whether its values are those of `engine/small_floats.py`."""
        return self.name in _CODED

    @property
    def has_zero_of_zero_bits(self) -> bool:
        return self.name not in ("uint4b8", "float8_e8m0")

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint", "bool")

    @property
    def has_values(self) -> bool:
        """Whether fmtcli can compute with it. Any type can be moved."""
        return self.name in _IN_ML_DTYPES or self.is_coded or (self.numpy_code is not None and self.kind != "other")

    def require_values(self, purpose: str) -> None:
        if self.kind == "opaque":
            raise FmtError(
                f"{purpose} needs values, but the file does not name its {self.bits}-bit type; give {flag('dtype')}"
            )
        if not self.has_values:
            raise FmtError(f"{purpose} needs values, and fmtcli has no arithmetic for {self.name}")

    def nbytes(self, elements: int) -> int:
        return -(-elements * self.bits // 8)


_FLOAT8 = ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0")
DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("bool", 8, "bool", "b1"),
        *(DType(f"int{bits}", bits, "int", f"i{bits // 8}") for bits in (8, 16, 32, 64)),
        *(DType(f"uint{bits}", bits, "uint", f"u{bits // 8}") for bits in (8, 16, 32, 64)),
        *(DType(f"float{bits}", bits, "float", f"f{bits // 8}") for bits in (16, 32, 64)),
        *(DType(f"complex{bits}", bits, "complex", f"c{bits // 8}") for bits in (64, 128)),
        DType("complex32", 32, "complex"),
        DType("bfloat16", 16, "float"),
        *(DType(f"float8_{fields}", 8, "float") for fields in _FLOAT8),
        *(DType(f"float6_{fields}", 6, "float") for fields in ("e2m3", "e3m2")),
        *(DType(f"float4_{fields}", 4, "float") for fields in ("e2m1", "e1m2")),
        *(DType(f"hifloat{bits}", bits, "float") for bits in (4, 8)),
        *(DType(f"int{bits}", bits, "int") for bits in (2, 4)),
        *(DType(f"uint{bits}", bits, "uint") for bits in (1, 2, 4)),
        DType("uint4b8", 4, "int"),  # the code minus 8
    )
}
UINT8, UINT4B8, E2M1 = DTYPES["uint8"], DTYPES["uint4b8"], DTYPES["float4_e2m1"]
BY_NUMPY_CODE = {dtype.numpy_code: dtype for dtype in DTYPES.values() if dtype.numpy_code}

_SHORT_NAMES = {
    "float16": "fp16 f16 half",
    "float32": "fp32 f32 single",
    "float64": "fp64 f64 double",
    "bfloat16": "bf16",
    "bool": "bool_",
    "int8": "qint8",
    "int16": "qint16 i16",
    "int32": "qint32 i32",
    "int64": "i64",
    "int4": "qint4x2",
    "uint4": "quint4x2",
    "uint8": "quint8",
    "uint16": "quint16 u16",
    "uint32": "u32",
    "uint64": "u64",
    "float8_e4m3fn": "fp8_e4m3fn fp8_e4m3 f8_e4m3 e4m3fn e4m3",
    "float8_e5m2": "fp8_e5m2 f8_e5m2 e5m2",
    "float8_e8m0": "float8_e8m0fnu fp8_e8m0 f8_e8m0 e8m0",
    "float6_e2m3": "float6_e2m3fn",
    "float6_e3m2": "float6_e3m2fn",
    "float4_e2m1": "float4_e2m1fn float4_e2m1fn_x2 fp4_e2m1 e2m1",
    "float4_e1m2": "float4_e1m2fn_x2",
    "hifloat8": "hif8",
}
_BY_SPELLING = {
    **DTYPES,
    **{short: DTYPES[name] for name, shorts in _SHORT_NAMES.items() for short in shorts.split()},
    **{order + code: dtype for code, dtype in BY_NUMPY_CODE.items() for order in "<|"},
    "dt_float": DTYPES["float32"],
    "acl_float": DTYPES["float32"],
}
_PREFIX = re.compile(r"^(dt_|acl_|knumbertype|mindspore\.|np\.|numpy\.|torch\.|torch_npu\.)")  # as frameworks print
_AMBIGUOUS = {
    "float": "is 32 bits to CANN and 64 bits to NumPy; write float32 or float64",
    **dict.fromkeys(("fp8", "float8"), "is several types; write float8_e4m3fn or float8_e5m2"),
    **dict.fromkeys(("fp4", "float4"), "is several types; write float4_e2m1 or float4_e1m2"),
    "f4": "is 4 bits to safetensors and 4 bytes to NumPy; write float4_e2m1 or float32",
    "i4": "can mean 4 bits or 4 bytes; write int4 or int32",
    "u4": "can mean 4 bits or 4 bytes; write uint4 or uint32",
}


def opaque(itemsize: int) -> DType:
    return DType(f"void{8 * itemsize}", 8 * itemsize, "opaque")


def find_dtype(spelling: str) -> DType | None:
    """The type with this NumPy, CANN or short name, in any letter case.

    >>> [find_dtype(name).name for name in ("bf16", "DT_FLOAT", "torch.int8")]
    ['bfloat16', 'float32', 'int8']
    """
    word = spelling.strip().lower()
    return _BY_SPELLING.get(word) or _BY_SPELLING.get(_PREFIX.sub("", word))


def parse_dtype(value: object) -> DType:
    """The type that a user means by a name, a NumPy dtype or a NumPy scalar type."""
    spelling = str(getattr(value, "name", None) or getattr(value, "__name__", value))
    dtype = find_dtype(spelling)
    if dtype:
        return dtype
    if spelling.lower() in _AMBIGUOUS:
        raise FmtError(f"'{spelling}' {_AMBIGUOUS[spelling.lower()]}")
    raise FmtError(f"unknown dtype '{spelling}'{suggestion(spelling.lower(), DTYPES)}")
