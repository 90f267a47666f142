"""Settles the parameters of one packed side, and remembers where its C0 came from."""

from typing import NamedTuple

from fmtcli.dtypes import DType
from fmtcli.errors import FmtError
from fmtcli.layouts.chips import DEFAULT_M0, Chip, default_c0
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.parameters import PARAMETERS, TILE_PARAMETERS, Parameters, flag
from fmtcli.layouts.table import PACKED


class Tiling(NamedTuple):
    parameters: Parameters
    c0_source: str | None = None
    notes: tuple[str, ...] = ()


def choose_tiles(
    layout: Layout, given: Parameters, dtype: DType, chip: Chip | None, stored: Parameters | None = None
) -> Tiling:
    """C0 and M0 from the first that has them: the layout itself, the stored shape, the user, the chip, the dtype."""
    if "c0" not in layout.parameters:
        return Tiling(given)
    stored = stored or Parameters()
    if layout.fixed_c0 and given.c0 not in (None, layout.fixed_c0):
        raise FmtError(f"{layout.name} always has C0 = {layout.fixed_c0}, not {given.c0}; leave C0 out")
    default = Parameters(c0=default_c0(dtype), m0=DEFAULT_M0)
    sources = {
        "fixed by the layout": Parameters(c0=layout.fixed_c0),
        "from the stored shape": stored,
        "as given": given,
        **({f"for {dtype.name} on {chip.name}": chip.tiles(dtype)} if chip else {}),
        f"the default for {dtype.name}": default,
    }
    chosen = Parameters()
    for parameters in sources.values():
        chosen = chosen.over(parameters)
    c0_source = next(source for source, parameters in sources.items() if parameters.c0)
    notes = []
    if chip and c0_source.endswith(chip.name) and chosen.c0 != default.c0:
        notes.append(f"C0 is {chosen.c0} {c0_source}, where the default is {default.c0}")
    return Tiling(chosen, c0_source, tuple(notes))


def unused_options(given: Parameters, chip: Chip | None, *layouts: Layout) -> tuple[str, ...]:
    """A note for each option that none of the layouts uses. Groups are refused: ignoring them misplaces weights."""
    used = {name for layout in layouts for name in layout.parameters}
    names = " or ".join(dict.fromkeys(layout.name for layout in layouts))
    if (given.groups or 1) > 1 and "groups" not in used:
        takers = " and ".join(layout.name for layout in PACKED if "groups" in layout.parameters)
        raise FmtError(f"only {takers} take groups above 1, not {names}; leave out --groups")
    ignorable = set(PARAMETERS) - {"groups", "reshape_type"} - used
    unused = [flag(name) for name in given.given() if name in ignorable]
    if chip and used.isdisjoint(TILE_PARAMETERS):
        unused.append("--soc")
    return tuple(f"{option} is ignored: it has no part in {names}" for option in unused)
