"""What a row of the layout table holds."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from fmtcli.index.sizes import Shape
from fmtcli.layouts.parameters import TILE_PARAMETERS, Parameters
from fmtcli.layouts.placements import Placement, Sizes

BATCH = "..."  # in a pattern: any number of leading axes, left as they are


class Example(NamedTuple):
    """A tensor small enough to draw."""

    origin: str
    shape: Shape
    parameters: Parameters


@dataclass(frozen=True, eq=False)
class Layout:
    """One way to store a tensor. Its shape, axis maps, packing and unpacking all follow from these fields.

    `pattern` lists the stored axes, outermost first. An entry `x: t` in `tiles` splits coordinate x into the tile
    `x1 = x // t` and the lane `x0 = x % t`. Brackets fuse coordinates into one axis, and a repeated coordinate is a
    diagonal.
    """

    name: str
    number: int | None  # the vendor's
    pattern: str
    logical_axes: str  # the logical axes: named ones, or after "..." the last axes of any tensor
    tiles: dict[str, int | str] = field(default_factory=dict)  # a size, or the name of the parameter that gives it
    placement: Placement = field(default_factory=Placement)
    fixed_c0: int | None = None
    at_most: Sizes = field(default_factory=dict)  # requirements on the size of an axis
    ranks: tuple[int, int | None] = (0, None)  # the least and the most, for a pattern with "..."
    matrix_axes: str | None = None  # how 2-D ND is read, where it can be
    placed_for_c0: int | None = None  # with any other C0 the shape is known, but not where elements go
    shape_only: str | None = None  # why data is refused
    ge_axis_maps: bool = False  # the axis maps follow GE's convention, not the pattern
    ge_shape: Callable[[Sizes, int], Shape] | None = None  # what GE's shape engine says, where it can be wrong
    aliases: tuple[str, ...] = ()
    use: str = ""
    example: Example | None = None

    def __eq__(self, other: object) -> bool:
        """By name, so that a layout is still the same after it was sent to a cluster's worker."""
        return isinstance(other, Layout) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def is_plain(self) -> bool:
        return not self.tiles and not self.placement.made_of

    @property
    def names_axes(self) -> bool:
        return not self.pattern.startswith(BATCH)

    @cached_property
    def stored_axes(self) -> tuple[tuple[str, ...], ...]:
        """The coordinates fused into each stored axis, leading axes aside."""
        found = re.findall(r"\(([^)]*)\)|(\w+)", self.pattern)
        return tuple(tuple((fused or single).split()) for fused, single in found)

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters that it uses."""
        tiles = (name for name in TILE_PARAMETERS if name in self.tiles.values())
        return (*tiles, *self.placement.parameters)

    def tile_sizes(self, parameters: Parameters) -> Sizes:
        return {name: getattr(parameters, tile) if isinstance(tile, str) else tile for name, tile in self.tiles.items()}

    def fits_rank(self, rank: int) -> bool:
        """Whether a tensor stored in this layout can have this many axes."""
        return rank == len(self.stored_axes) if self.names_axes else rank >= len(self.stored_axes)

    def tiles_in(self, shape: Shape) -> Parameters:
        """C0 and M0 as a stored shape shows them."""
        found: dict[str, int] = {}
        if self.fits_rank(len(shape)):
            for (coordinate, *fused), size in zip(reversed(self.stored_axes), reversed(shape)):
                tile = self.tiles.get(coordinate[:-1])
                if coordinate.endswith("0") and not fused and isinstance(tile, str):
                    found.setdefault(tile, size)
        return Parameters.parse(found)
