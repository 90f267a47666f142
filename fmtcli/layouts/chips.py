"""C0 and M0: by element width, by chip, or from a CANN platform file."""

import os
import re
import unicodedata
from typing import NamedTuple

from fmtcli.dtypes import DType, find_dtype
from fmtcli.errors import FmtError, about, system_errors
from fmtcli.layouts.parameters import Parameters
from fmtcli.text import read_typed

_ANY_OTHER = "default"
_COMMON_C0 = {_ANY_OTHER: 16, "int8": 32, "uint8": 32, "int4": 64, "int2": 128, "uint2": 128, "uint1": 256}
_ASCEND950_C0 = {
    **_COMMON_C0,
    **dict.fromkeys(("float32", "int32"), 8),
    **dict.fromkeys(("float8_e4m3fn", "hifloat8"), 32),
    **dict.fromkeys(("float4_e2m1", "float4_e1m2", "hifloat4"), 64),
}
_CHIPS = {r"310|310[BP].*|910A|910(B|PRO|PREMIUM|_93).*": _COMMON_C0, r"950.*": _ASCEND950_C0}
_KNOWN = "Ascend310, 310B*, 310P*, 910A, 910B*, 910Pro*, 910Premium*, 910_93* and 950*"
DEFAULT_M0 = 16


class Chip(NamedTuple):
    name: str
    entries: tuple[tuple[str, Parameters], ...]  # by dtype name
    convolves_float32_in_8: bool = False  # against its own table

    def lists(self, dtype: DType) -> bool:
        return dtype.name in dict(self.entries)

    def tiles(self, dtype: DType) -> Parameters:
        if dtype.kind == "opaque":
            raise FmtError(f"{self.name} sets C0 by dtype, which the file does not name; give --dtype")
        table = dict(self.entries)
        return table.get(dtype.name) or table.get(_ANY_OTHER) or Parameters()


def default_c0(dtype: DType) -> int:
    """As many elements as fill 32 bytes, but at least 16. Six-bit types count as bytes."""
    if dtype.bits in (1, 2, 4):
        return 256 // dtype.bits
    return 32 if dtype.bits <= 8 else 16


def find_chip(value: object) -> Chip:
    """A chip by its name, or by the path of its platform file."""
    name = str(value).strip()
    if not name.lower().endswith(".ini") and os.sep not in name:
        for pattern, c0_by_dtype in _CHIPS.items():
            if re.fullmatch(f"(ASCEND)?({pattern})", name.upper()):
                entries = ((dtype, Parameters(c0=c0, m0=DEFAULT_M0)) for dtype, c0 in c0_by_dtype.items())
                return Chip(name, tuple(entries), bool(re.search("910(B|_93)", name.upper())))
        if not os.path.exists(name):
            raise FmtError(f"unknown chip '{name}'; give one of {_KNOWN}, or the path of a CANN platform .ini file")
    with system_errors(f"read {name}"), open(name, "rb") as stream, about(name):
        # The vendor's comments come in several encodings, and only ASCII matters here.
        return Chip(os.path.basename(name), tuple(_platform_entries(read_typed(stream, errors="replace")).items()))


def _platform_entries(text: str) -> dict[str, Parameters]:
    """The [DtypeMKN] section. configparser would join indented lines, and stumble over the other sections."""
    entries = {}
    section = ""
    for number, full_line in enumerate(text.splitlines(), 1):
        line = re.split("[#;]", unicodedata.normalize("NFKC", full_line))[0].strip().lower()  # NFKC: full-width commas
        if line.startswith("["):
            section = line.strip("[] \t")
        elif section == "dtypemkn":
            key, *words = re.split(r"[\s=:,\"'\N{IDEOGRAPHIC COMMA}]+", line)
            dtype, sizes = find_dtype(key), [word for word in words if word]
            if (dtype or key == _ANY_OTHER) and sizes:  # real files have unknown types and empty values
                with about(f"line {number}"):
                    if len(sizes) != 3 or not sizes[2].isdigit():
                        raise FmtError(f"'{full_line.strip()[:80]}' needs three numbers, as in DT_INT8=16,32,16")
                    entries[dtype.name if dtype else key] = Parameters.parse({"m0": sizes[0], "c0": sizes[1]})
    if not entries:
        raise FmtError("found no [DtypeMKN] section with lines like DT_INT8=16,32,16; give a platform file, in UTF-8")
    return entries
