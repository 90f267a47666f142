"""A layout's mathematics as text, derived from its row, and its axis maps as CANN's shape engine reports them."""

import re
from dataclasses import dataclass

from fmtcli.index.sizes import UNKNOWN, Shape, product, round_up
from fmtcli.layouts.formula import BATCH, Digit, Formula, Number, Term
from fmtcli.layouts.layout import DefaultC0, Layout, are_positions, as_nchw
from fmtcli.layouts.packing import Packing, size_requirement
from fmtcli.layouts.placements import CUBE
from fmtcli.text import flag


def _number(layout: Layout, number: Number) -> str:
    return str(layout.fixed_c0 if number == "c0" and layout.fixed_c0 else number).upper()


def _size(layout: Layout, term: Term) -> str:
    given = layout.placement.size_formulas
    if str(term) in given:
        return given[str(term)]
    if term.modulus is not None:
        return _number(layout, term.modulus)
    whole = given.get(term.axis, term.axis.upper())
    return whole if term.is_whole else f"ceil({whole}/{_number(layout, term.divisor)})"


def shape_formula(layout: Layout) -> str:
    axes = ["*".join(_size(layout, term) for term in fused) for fused in layout.stored_axes]
    return ", ".join(axes if layout.names_axes else [BATCH, *axes])


def index_formula(layout: Layout) -> str:
    """Where an element goes."""
    return re.sub("[cm]0", lambda name: _number(layout, name[0]), ", ".join(layout.formula.spelled(str)))


def _pattern(formula: Formula) -> str:
    """The stored axes as Ascend's names have them: x1 is the top digit of x, x0 the rest, and x01 the top of that."""

    def name(term: Term) -> str:
        own = _from_top(formula, term.axis)
        depth = own.index(term)
        return term.axis + "0" * depth + ("1" if depth < len(own) - 1 else "")

    return " ".join(formula.spelled(name))


def _from_top(formula: Formula, axis: str) -> list[Term]:
    """The terms of one axis, from its top digit down. A tile size that is still open counts as the usual one."""

    def height(term: Term) -> tuple[bool, int]:
        return term.modulus is None, CUBE if isinstance(term.divisor, str) else term.divisor

    return sorted(dict.fromkeys(term for term in formula.terms if term.axis == axis), key=height, reverse=True)


def explanation(layout: Layout) -> list[str]:
    """In words, what a formula does with each axis, and what it takes on the other side."""
    formula, word = layout.formula, layout.logical_axes.upper()
    lines = [] if layout.is_formula else [f"formula {formula}"]
    if layout.is_plain and are_positions(word):
        usual = as_nchw(word).upper()
        lines.append("a, b, c and so on are the axes by position, as in oneDNN")
        return lines + ([f"for a feature map or a weight, it is {usual}"] if usual != word else [])
    for axis in layout.logical_axes:
        top, *lower = _from_top(formula, axis)
        if lower:
            tile, parts = _number(layout, top.divisor), " and ".join(map(str, lower))
            padding = f"{axis.upper()} is padded to a multiple of {tile}"
            verb = "gives" if len(lower) == 1 else "give"
            lines.append(f"{padding}; {top} chooses the tile, and {parts} {verb} the place in the tile")
    if layout.binds_by_position:
        lines.append(f"{' and '.join(word)} are the last axes of any tensor")
    else:
        where = "end in" if formula.has_batch else "have"
        lines.append(f"the other side must {where} the axes {', '.join(word)} in any order, as in {flag('src', word)}")
    return lines


def requirements(layout: Layout) -> tuple[str, ...]:
    least, most = layout.ranks
    needs = []
    if most:
        needs.append(f"rank {least} or {most}")
    elif least > 1:
        needs.append(f"rank >= {least}")
    needs += (size_requirement(axis, size) for axis, size in layout.at_most.items())
    needs += layout.placement.requirements
    if layout.placed_for_c0:
        needs.append(f"C0 = {layout.placed_for_c0} for data")
    if layout.default_c0 == DefaultC0.NONE:
        needs.append("C0, given or stored")
    if layout.holder:
        needs.append("a 4-bit type")
    if layout.shape_only:
        needs.append("shape only")
    return tuple(needs)


@dataclass(frozen=True)
class LayoutInfo:
    """One layout, as `fmtcli layouts` lists it."""

    name: str
    number: int | None
    aliases: tuple[str, ...]
    use: str
    packed: bool
    pattern: str
    shape: str  # as a formula of the logical sizes
    requires: tuple[str, ...]
    parameters: tuple[str, ...]
    converts: bool  # whether data can move to and from it
    formula: str = ""  # where an element goes


def describe(layout: Layout) -> LayoutInfo:
    return LayoutInfo(
        name=layout.name,
        number=layout.number,
        aliases=layout.aliases,
        use=layout.use,
        packed=not layout.is_plain,
        pattern=_pattern(layout.formula),
        shape=shape_formula(layout),
        requires=requirements(layout),
        parameters=layout.parameters,
        converts=not layout.shape_only,
        formula=str(layout.formula),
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


ABSENT = -1


def alignment(packing: Packing) -> Shape | None:
    """The tile that splits each logical axis; None where padding is not a matter of rounding each axis up."""
    layout = packing.layout
    is_column = not layout.names_axes and 0 < len(packing.axes) < len(layout.logical_axes)
    if is_column or not layout.placement.pads_evenly(packing.parameters):
        return None
    return tuple(packing.tiles.get(name, 1) for name in packing.axes)


def _held(packing: Packing, fused: tuple[Digit, ...]) -> Shape:
    """The logical axes that one stored axis holds."""
    names: list[str] = []
    for digit in fused:
        names += packing.layout.placement.made_of.get(digit.axis, [digit.axis])
    return tuple(packing.axes.index(name) if name in packing.axes else ABSENT for name in dict.fromkeys(names))


def axis_maps(packing: Packing) -> tuple[tuple[Shape, ...], tuple[Shape, ...]]:
    """For each logical axis the stored axes that hold it, and for each stored axis the logical ones that it holds."""
    rank = len(packing.axes)
    if packing.layout.ge_axis_maps and rank >= 2:
        swapped = tuple((axis,) for axis in (*range(rank - 2), rank - 1, rank - 2))
        return swapped, (*swapped, (ABSENT,), (ABSENT,))
    dst_to_src = tuple(_held(packing, fused) for fused in packing.stored_axes)
    holders = (tuple(stored for stored, held in enumerate(dst_to_src) if axis in held) for axis in range(rank))
    return tuple(stored or (ABSENT,) for stored in holders), dst_to_src
