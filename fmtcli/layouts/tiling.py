"""Chooses C0 and M0 for a packed tensor: by element width, by chip, or from a CANN platform file."""

import os
import re
import unicodedata
from dataclasses import replace

from fmtcli.dtypes import DType, find_dtype
from fmtcli.errors import FmtError, about, system_errors
from fmtcli.immutable import immutable
from fmtcli.layouts.layout import DefaultC0, Layout
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import PACKED
from fmtcli.text import flag, read_typed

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
_PRODUCTS = {  # people know the card or the server, and not the chip in it
    "(200I|500).*A2": "Ascend310B",
    "A2": "Ascend910B",
    "A3": "Ascend910_93",
    "300[IV]": "Ascend310P",
}
DEFAULT_M0 = 16


@immutable()
class Chip:
    name: str
    entries: tuple[tuple[str, Parameters], ...]  # by dtype name
    convolves_float32_in_8: bool = False  # against its own table

    def lists(self, dtype: DType) -> bool:
        return dtype.name in dict(self.entries)

    def tiles(self, dtype: DType) -> Parameters:
        if dtype.kind == "opaque":
            raise FmtError(f"{self.name} sets C0 by dtype, which the file does not name; give {flag('dtype')}")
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
            for product, chip in _PRODUCTS.items():
                if re.search(f"(?<![0-9]){product}(?![0-9])", name[:80].upper()):
                    raise FmtError(f"'{name}' is an Atlas product; name its chip, as in {flag('soc', chip)}")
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


@immutable()
class Tiling:
    parameters: Parameters
    c0_source: str | None = None
    notes: tuple[str, ...] = ()
    objection: str | None = None  # to a C0 from the chip's table. A shape may have that C0, but data must not
    is_default: bool = False  # nothing but the dtype gave C0


def usual_c0(layout: Layout, dtype: DType) -> int:
    if layout.default_c0 == DefaultC0.BYTES_32:
        bits = dtype.bits if dtype.bits in (1, 2, 4) else 8 * dtype.itemsize  # six-bit types count as bytes
        return max(1, 256 // max(bits, 1))
    return default_c0(dtype)


def choose_tiles(
    layout: Layout, given: Parameters, dtype: DType, chip: Chip | None, stored: Parameters | None = None
) -> Tiling:
    """C0 and M0 from the first that has them: the layout itself, the stored shape, the user, the chip, the dtype."""
    if not layout.takes_tile_sizes:
        return Tiling(given)
    if layout.fixed_c0 and given.c0 not in (None, layout.fixed_c0):
        raise FmtError(f"{layout.name} always has C0 = {layout.fixed_c0}, not {given.c0}; leave C0 out")
    stored = stored or Parameters()
    stated = Parameters(c0=layout.fixed_c0).over(stored).over(given)
    if layout.default_c0 == DefaultC0.NONE and not stated.c0:
        raise FmtError(
            f"{layout.name} has no default C0, because C0 differs by chip and dtype; give C0, as in {layout.name}:c0=16"
        )
    if chip and layout.default_c0 != DefaultC0.CHIP:
        note = f"{flag('soc')} does not change the tiles of {layout.name}; {flag('c0')} does"
        return replace(choose_tiles(layout, given, dtype, None, stored), notes=(note,))
    by_chip = chip.tiles(dtype) if chip else Parameters()
    chosen = stated.over(by_chip).over(Parameters(c0=usual_c0(layout, dtype), m0=DEFAULT_M0))
    if "c0" not in layout.parameters:
        return Tiling(chosen)
    if layout.fixed_c0:
        return Tiling(chosen, "fixed by the layout")
    if stored.c0:
        return Tiling(chosen, "from the stored shape")
    if given.c0:
        return Tiling(chosen, "as given")
    if chip and by_chip.c0:
        return _from_chip(layout, chosen, dtype, chip)
    newer = "; newer chips use 8" if dtype.name == "float32" and chosen.c0 != 8 else ""
    return Tiling(chosen, f"the default for {dtype.name}{newer}", is_default=True)


def _from_chip(layout: Layout, chosen: Parameters, dtype: DType, chip: Chip) -> Tiling:
    """A chip's table is applied exactly, also where kernels are known to differ from it."""
    source, usual = f"for {dtype.name} on {chip.name}", default_c0(dtype)
    said = f"C0 is {chosen.c0} {source}"
    if chosen.c0 != usual and not chip.lists(dtype) and dtype.bits <= 8:
        objection = (
            f"{said}, as the chip's table does not list that type, but kernels use {usual}; give {flag('c0', usual)}"
        )
        return Tiling(chosen, source, (objection,), objection)
    if chosen.c0 != usual:
        return Tiling(chosen, source, (f"{said}, where the default is {usual}",))
    if chip.convolves_float32_in_8 and dtype.name == "float32":
        note = f"{said}, but its Conv and MatMul operands have 8; for those, give {flag('c0', '8')}"
        is_weight = layout.name.startswith("FRACTAL")  # a feature map may be for other operators
        return Tiling(chosen, source, (note,), f"{note}, and for others {flag('c0', chosen.c0)}" if is_weight else None)
    return Tiling(chosen, source)


def refuse_unused_groups(given: Parameters, *layouts: Layout) -> None:
    """Also for a mere shape, where other options that do nothing get a note."""
    if (given.groups or 1) > 1 and not any("groups" in layout.parameters for layout in layouts):
        names = " or ".join(dict.fromkeys(layout.name for layout in layouts))
        grouped = " and ".join(layout.name for layout in PACKED if "groups" in layout.parameters)
        raise FmtError(f"only {grouped} take groups above 1, not {names}; leave out {flag('groups')}")
