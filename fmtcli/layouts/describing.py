"""A layout's mathematics as text, derived from its row."""

import re
from dataclasses import dataclass

from fmtcli.index.sizes import UNKNOWN, product, round_up
from fmtcli.layouts.layout import BATCH, Layout
from fmtcli.layouts.packing import Packing, size_requirement


def _tile(layout: Layout, name: str) -> str:
    tile = layout.tiles[name]
    return str(layout.fixed_c0 if tile == "c0" and layout.fixed_c0 else tile).upper()


def _size(layout: Layout, name: str) -> str:
    if name in layout.placement.size_formulas:
        return layout.placement.size_formulas[name]
    whole = name[:-1]
    if whole not in layout.tiles:
        return name.upper()
    size, tile = _size(layout, whole), _tile(layout, whole)
    if name.endswith("0"):
        return tile
    return str(int(size) // int(tile)) if size.isdigit() else f"ceil({size}/{tile})"


def _index(layout: Layout, name: str) -> str:
    whole = name[:-1]
    if whole not in layout.tiles:
        return name
    return _index(layout, whole) + ("%" if name.endswith("0") else "/") + _tile(layout, whole)


def _listed(layout: Layout, axes: list[str]) -> str:
    return ", ".join(axes if layout.names_axes else [BATCH, *axes])


def shape_formula(layout: Layout) -> str:
    return _listed(layout, ["*".join(_size(layout, name) for name in fused) for fused in layout.stored_axes])


def index_formula(layout: Layout) -> str:
    """Where an element goes. Coordinates in brackets are fused into one axis, in C order."""
    axes = [" ".join(_index(layout, name) for name in fused) for fused in layout.stored_axes]
    return _listed(layout, [f"({axis})" if " " in axis else axis for axis in axes])


def requirements(layout: Layout) -> tuple[str, ...]:
    least, most = layout.ranks
    return (
        *([f"rank {least} or {most}"] if most else [f"rank >= {least}"] if least > 1 else []),
        *(size_requirement(axis, most) for axis, most in layout.at_most.items()),
        *layout.placement.requirements,
        *([f"C0 = {layout.placed_for_c0} for data"] if layout.placed_for_c0 else []),
        *(["shape only"] if layout.shape_only else []),
    )


@dataclass(frozen=True)
class LayoutInfo:
    """One layout, as `fmtcli layouts` lists it."""

    name: str
    number: int | None
    aliases: tuple[str, ...]
    use: str
    packed: bool
    pattern: str
    shape: str  # the formula
    requires: tuple[str, ...]
    parameters: tuple[str, ...]
    converts: bool  # whether data can move to and from it


def describe(layout: Layout) -> LayoutInfo:
    return LayoutInfo(
        name=layout.name,
        number=layout.number,
        aliases=layout.aliases,
        use=layout.use,
        packed=not layout.is_plain,
        pattern=layout.pattern,
        shape=shape_formula(layout),
        requires=requirements(layout),
        parameters=layout.parameters,
        converts=not layout.shape_only,
    )


def filled_in(packing: Packing) -> list[str]:
    """The shape formula, then the same with this tensor's numbers, after the quantities that it needs."""
    if packing.is_unpacked:
        return []
    layout = packing.layout
    values = {name.upper(): size for name, size in (packing.sizes | packing.parameters.given()).items()}
    values |= packing.quantities

    def number(symbol: str) -> str:
        return "?" if values[symbol] == UNKNOWN else str(values[symbol])

    def fill(formula: str) -> str:
        batch = [str(size) for name, size in zip(packing.axes, packing.origin_shape) if name.startswith("#")]
        formula = re.sub(r"\w+", lambda word: number(word[0]) if word[0] in values else word[0], formula)
        return formula.replace(BATCH + ", ", "".join(size + ", " for size in batch))

    lines = [f"{line} = {number(line.split()[0])}" for line in layout.placement.definitions]
    return [*lines, f"[{shape_formula(layout)}]", f"= [{fill(shape_formula(layout))}]"]


def padding_causes(packing: Packing) -> list[tuple[str, float]]:
    """Each cause of padding, with the factor by which it enlarges the tensor."""
    stored, logical = product(packing.shape), product(packing.origin_shape)
    if UNKNOWN in (stored, logical) or not logical:
        return []
    causes = []
    explained = 1.0
    for name, tile in packing.tiles.items():
        size = packing.extents[name]
        if size % tile:
            label = packing.layout.placement.size_formulas.get(name, name.upper())
            if packing.quantities.get("E") == 1:
                label = name.upper()
            causes.append((f"{label} is padded from {size} to {round_up(size, tile)}", round_up(size, tile) / size))
            explained *= causes[-1][1]
    rest = stored / logical / explained
    if round(rest, 9) > 1:
        causes.append((packing.layout.placement.padding_cause or "the diagonal", rest))
    return causes
