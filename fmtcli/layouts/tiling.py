"""Settles the parameters of one packed side, and remembers where its C0 came from."""

from typing import NamedTuple

from fmtcli.dtypes import DType
from fmtcli.errors import FmtError
from fmtcli.layouts.chips import DEFAULT_M0, Chip, default_c0
from fmtcli.layouts.layout import DefaultC0, Layout
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import PACKED


class Tiling(NamedTuple):
    parameters: Parameters
    c0_source: str | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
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
        note = f"--soc does not change the tiles of {layout.name}; --c0 does"
        return choose_tiles(layout, given, dtype, None, stored)._replace(notes=(note,))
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
        return _from_chip(chosen, dtype, chip)
    return Tiling(chosen, f"the default for {dtype.name}", is_default=True)


def _from_chip(chosen: Parameters, dtype: DType, chip: Chip) -> Tiling:
    """A chip's table is applied exactly, also where kernels are known to differ from it."""
    source, usual = f"for {dtype.name} on {chip.name}", default_c0(dtype)
    said = f"C0 is {chosen.c0} {source}"
    if chosen.c0 != usual and not chip.lists(dtype) and dtype.bits <= 8:
        warning = (
            f"{said}, as the chip's table does not list that type; kernels use {usual}, so you may need --c0 {usual}"
        )
        return Tiling(chosen, source, warnings=(warning,))
    if chosen.c0 != usual:
        return Tiling(chosen, source, (f"{said}, where the default is {usual}",))
    if chip.convolves_float32_in_8 and dtype.name == "float32":
        return Tiling(chosen, source, (f"{said}, but its Conv and MatMul operands have 8; for those, give --c0 8",))
    return Tiling(chosen, source)


def refuse_unused_groups(given: Parameters, *layouts: Layout) -> None:
    """Other options that do nothing get a warning. Ignoring groups would misplace weights."""
    if (given.groups or 1) > 1 and not any("groups" in layout.parameters for layout in layouts):
        names = " or ".join(dict.fromkeys(layout.name for layout in layouts))
        grouped = " and ".join(layout.name for layout in PACKED if "groups" in layout.parameters)
        raise FmtError(f"only {grouped} take groups above 1, not {names}; leave out --groups")
