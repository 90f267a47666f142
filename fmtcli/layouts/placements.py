"""Placements: how a layout arranges the logical axes before it cuts them into tiles.

Most layouts tile the logical axes as they are. The few that first merge, shift or interleave them do it here. Sizes
are worked out apart from indices, so that an unknown size can flow through.
"""

import math
from typing import ClassVar

from fmtcli.errors import FmtError
from fmtcli.index.blocks import Coordinate
from fmtcli.index.sizes import UNKNOWN, ceil_div, round_up, times
from fmtcli.layouts.parameters import Parameters
from fmtcli.text import flag

Sizes = dict[str, int]
Point = dict[str, Coordinate]

CUBE = 16  # the side of the cube unit's tile that does not depend on the dtype


class Placement:
    """The axes as they are."""

    parameters: ClassVar[tuple[str, ...]] = ()
    made_of: ClassVar[dict[str, str]] = {}  # the logical axes behind each coordinate that is not one itself
    size_formulas: ClassVar[dict[str, str]] = {}  # for display: the size of a coordinate or a term
    definitions: ClassVar[tuple[str, ...]] = ()  # for display: what `quantities` computes
    index_formulas: ClassVar[tuple[str, ...]] = ()  # for display: what `place` computes
    requirements: ClassVar[tuple[str, ...]] = ()  # for display: what `quantities` refuses
    padding_cause: ClassVar[str] = ""

    def quantities(self, size: Sizes, given: Parameters) -> Sizes:
        """The numbers that the other methods work from, by the names that the manual gives them."""
        return {}

    def extents(self, size: Sizes, quantity: Sizes) -> Sizes:
        """The size of each coordinate that the placement adds or changes."""
        return {}

    def place(self, at: Point, size: Sizes, quantity: Sizes) -> Point:
        """The value of each coordinate that the placement adds or changes."""
        return {}

    def pads_evenly(self, given: Parameters) -> bool:
        """Whether all padding comes from rounding each axis up to its tile."""
        return not self.padding_cause


class Groups(Placement):
    """E groups at a time share one block-diagonal matrix, so that small groups still fill the cube's tiles.

    >>> Groups().quantities({"n": 32, "c": 8}, Parameters(groups=4, c0=16))
    {'groups': 4, 'No': 8, 'E': 2, 'G': 2, 'C1': 1}
    """

    parameters = ("groups",)
    made_of: ClassVar = {"g": ""}
    size_formulas: ClassVar = {"g": "G", "c": "E*C", "n": "E*No"}
    definitions = ("No = N/groups", "E = min(groups, lcm(C0/gcd(C, C0), 16/gcd(No, 16)))", "G = ceil(groups/E)")
    index_formulas = ("e = n/No % E", "g = n/No/E", "c := e*C + c", "n := e*No + n%No")
    requirements = ("groups divides N",)
    padding_cause = "the group diagonal"

    def quantities(self, size: Sizes, given: Parameters) -> Sizes:
        groups, c0 = given.groups or 1, given.c0 or CUBE
        if size["n"] != UNKNOWN and size["n"] % groups:
            raise FmtError(
                f"{groups} groups do not divide N = {size['n']} output channels; "
                f"check {flag('groups')} and the axis order"
            )
        filters = ceil_div(size["n"], groups)
        if groups == 1:
            enlarge = 1
        elif UNKNOWN in (size["n"], size["c"]):
            enlarge = UNKNOWN
        else:
            enlarge = min(groups, math.lcm(c0 // math.gcd(size["c"], c0), CUBE // math.gcd(filters, CUBE)))
        merged, blocks = ceil_div(groups, enlarge), ceil_div(times(enlarge, size["c"]), c0)
        return {"groups": groups, "No": filters, "E": enlarge, "G": merged, "C1": blocks}

    def extents(self, size: Sizes, quantity: Sizes) -> Sizes:
        return {"g": quantity["G"], "c": times(quantity["E"], size["c"]), "n": times(quantity["E"], quantity["No"])}

    def place(self, at: Point, size: Sizes, quantity: Sizes) -> Point:
        group = at["n"] // quantity["No"]
        along_diagonal = group % quantity["E"]
        return {
            "g": group // quantity["E"],
            "c": along_diagonal * size["c"] + at["c"],
            "n": along_diagonal * quantity["No"] + at["n"] % quantity["No"],
        }

    def pads_evenly(self, given: Parameters) -> bool:
        return (given.groups or 1) == 1


class FourChannels(Placement):
    """Channels are padded only to 4 and merged with the kernel's positions, for a network's first layer."""

    made_of: ClassVar = {"z": "hwc"}
    size_formulas: ClassVar = {"z": "4*H*W"}
    index_formulas = ("z = 4*(h*W + w) + c",)
    padding_cause = "C padded to 4"

    def extents(self, size: Sizes, quantity: Sizes) -> Sizes:
        return {"z": times(4, size["h"], size["w"])}

    def place(self, at: Point, size: Sizes, quantity: Sizes) -> Point:
        return {"z": (at["h"] * size["w"] + at["w"]) * 4 + at["c"]}


def _needed(given: Parameters, name: str) -> int:
    value: int | None = getattr(given, name)
    if value is None:
        raise FmtError(f"the {name.replace('_', ' ')} cannot be told from the shape; give {flag(name)}")
    return value


class Gates(Placement):
    """The last axis is a run of gates, each of `hidden_size` columns and padded on its own."""

    parameters: ClassVar[tuple[str, ...]] = ("hidden_size", "c0")
    made_of: ClassVar[dict[str, str]] = {"q": "x"}
    size_formulas: ClassVar[dict[str, str]] = {"q": "X/Hs*Hp"}
    definitions: ClassVar[tuple[str, ...]] = ("Hs = hidden_size", "Hp = C0*ceil(Hs/C0)")
    index_formulas: ClassVar[tuple[str, ...]] = ("q = x/Hs*Hp + x%Hs",)
    requirements: ClassVar[tuple[str, ...]] = ("hidden_size divides X",)
    padding_cause = "each gate padded on its own"

    def quantities(self, size: Sizes, given: Parameters) -> Sizes:
        hidden = _needed(given, "hidden_size")
        if size["x"] != UNKNOWN and size["x"] % hidden:
            raise FmtError(
                f"hidden size {hidden} does not divide the last axis, {size['x']}; check {flag('hidden_size')}"
            )
        return {"Hs": hidden, "Hp": round_up(hidden, given.c0 or CUBE)}

    def extents(self, size: Sizes, quantity: Sizes) -> Sizes:
        return {"q": times(ceil_div(size["x"], quantity["Hs"]), quantity["Hp"])}

    def place(self, at: Point, size: Sizes, quantity: Sizes) -> Point:
        return {"q": at["x"] // quantity["Hs"] * quantity["Hp"] + at["x"] % quantity["Hs"]}


class Recurrent(Gates):
    """Gates along the columns; along the rows, the input's and the state's weights each start a new tile."""

    parameters: ClassVar[tuple[str, ...]] = ("input_size", "hidden_size", "state_size")
    made_of: ClassVar[dict[str, str]] = {"r": "k", "q": "x"}
    size_formulas: ClassVar[dict[str, str]] = {"r/c0": "K1", "q/16": "X/Hs*ceil(Hs/C0)"}
    definitions: ClassVar[tuple[str, ...]] = (
        "I = input_size",
        "Hs = hidden_size",
        "S = state_size, else Hs",
        "K1 = ceil(I/16) + ceil(S/16) if K is I + S, else ceil(K/16)",
    )
    index_formulas: ClassVar[tuple[str, ...]] = (
        "r = k - I + 16*ceil(I/16) in the state's rows, else k",
        "q = x/Hs*16*ceil(Hs/16) + x%Hs",
    )
    requirements: ClassVar[tuple[str, ...]] = ("hidden_size divides X", "K is I + S, I or S")

    def quantities(self, size: Sizes, given: Parameters) -> Sizes:
        gates = super().quantities(size, given)
        inputs, state, rows = _needed(given, "input_size"), given.state_size or gates["Hs"], size["k"]
        if rows == inputs + state:
            first_rows, row_tiles = inputs, ceil_div(inputs, CUBE) + ceil_div(state, CUBE)
        elif rows in (inputs, state, UNKNOWN):
            first_rows, row_tiles = rows, ceil_div(rows, CUBE)
        else:
            raise FmtError(
                f"{rows} rows are neither the input size ({inputs}), the state size ({state}) nor their sum; "
                f"check {flag('input_size')}, {flag('hidden_size')} and {flag('state_size')}"
            )
        return {**gates, "I": inputs, "S": state, "K1": row_tiles, "first_rows": first_rows, "C0": given.c0 or CUBE}

    def extents(self, size: Sizes, quantity: Sizes) -> Sizes:
        # The shape counts row tiles by 16 and column tiles by C0, the reverse of its last two axes.
        column_tiles = ceil_div(super().extents(size, quantity)["q"], quantity["C0"])
        return {"r": times(quantity["K1"], quantity["C0"]), "q": times(column_tiles, CUBE)}

    def place(self, at: Point, size: Sizes, quantity: Sizes) -> Point:
        gap = -quantity["first_rows"] % CUBE if at["k"] >= quantity["first_rows"] else 0
        return {**super().place(at, size, quantity), "r": at["k"] + gap}


class Lstm(Recurrent):
    """A recurrent weight [C, N] of four gates, whose sizes follow from its shape."""

    parameters = ()
    made_of: ClassVar = {"r": "c", "q": "n"}
    size_formulas: ClassVar = {"r/c0": "ceil(I/16) + ceil(Hs/16)", "q/16": "4*ceil(Hs/16)"}
    definitions = ("Hs = N/4", "I = C - Hs")
    index_formulas = ("r = c - I + 16*ceil(I/16) if c >= I, else c", "q = n/Hs*16*ceil(Hs/16) + n%Hs")
    requirements = ("N divisible by 4", "C > N/4")

    def quantities(self, size: Sizes, given: Parameters) -> Sizes:
        rows, columns = size["c"], size["n"]
        if columns != UNKNOWN and (columns % 4 or columns == 0):
            raise FmtError(f"N = {columns} is not divisible by 4 into gates; check the axis order")
        if UNKNOWN in (rows, columns):
            return {"Hs": UNKNOWN, "Hp": UNKNOWN, "I": UNKNOWN, "K1": UNKNOWN, "C0": CUBE}
        hidden = columns // 4
        if rows <= hidden:
            raise FmtError(f"C = {rows} leaves no input size; C must be larger than the hidden size, N/4 = {hidden}")
        return super().quantities(self._matrix(size), Parameters(input_size=rows - hidden, hidden_size=hidden))

    def extents(self, size: Sizes, quantity: Sizes) -> Sizes:
        return super().extents(self._matrix(size), quantity)

    def place(self, at: Point, size: Sizes, quantity: Sizes) -> Point:
        return super().place({"k": at["c"], "x": at["n"]}, self._matrix(size), quantity)

    @staticmethod
    def _matrix(size: Sizes) -> Sizes:
        return {"k": size["c"], "x": size["n"]}
