"""How the shape that a packed tensor was saved with bears on its packing. Producers merge axes, and add axes of 1."""

import itertools
import math
import operator
from contextlib import suppress
from functools import cached_property

from fmtcli.dtypes import DType
from fmtcli.errors import FmtError
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, show
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.mappings import same_offsets
from fmtcli.layouts.packing import Packing, bind
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ND
from fmtcli.layouts.tiling import DEFAULT_M0, Chip, Tiling, choose_tiles
from fmtcli.limits import MAX_TILE
from fmtcli.text import flag

_OTHER_C0_OF_4_BYTES = 8  # Ascend950 and aclnn use it, where the default is 16
_COMMON_TILES = (64, 32, 16, 8, 4)


@immutable()
class Fit:
    packing: Packing
    tiling: Tiling
    shown: Parameters  # the tile sizes that the stored shape gave


@immutable()
class Unpacking:
    """What is known of a packed tensor, its shapes aside."""

    layout: Layout
    origin: Layout
    given: Parameters
    dtype: DType
    chip: Chip | None

    def fit(self, origin_shape: Shape, shown: Parameters) -> Fit:
        tiling = choose_tiles(self.layout, self.given, self.dtype, self.chip, shown)
        return Fit(bind(self.layout, self.origin, origin_shape, tiling.parameters), tiling, shown)

    def fit_if_any(self, origin_shape: Shape, shown: Parameters) -> Fit | None:
        with suppress(FmtError):
            return self.fit(origin_shape, shown)
        return None


def is_merged_from(stored: Shape, shape: Shape) -> bool:
    """Whether `stored` is `shape` with neighbouring axes merged, and axes of 1 added or removed.

    >>> is_merged_from((1, 2, 32, 16), (2, 2, 16, 16)), is_merged_from((8, 128), (2, 2, 16, 16))
    (True, False)
    """
    if math.prod(stored) != math.prod(shape):
        return False
    return set(itertools.accumulate(stored, operator.mul)) <= {1, *itertools.accumulate(shape, operator.mul)}


def _shown_tiles(layout: Layout, stored: Shape) -> Parameters:
    """A size past the limit on tiles is axes that were merged."""
    with suppress(FmtError):
        return layout.tiles_in(stored) if all(stored) else Parameters()
    return Parameters()


def _tile_in_last_axis(layout: Layout, stored: Shape) -> Parameters:
    (term, *fused), sizes = layout.stored_axes[-1], [size for size in stored if size != 1]
    is_lane = isinstance(term.modulus, str) and not fused and not layout.fixed_c0
    if is_lane and len(sizes) > 1 and 0 < sizes[-1] <= MAX_TILE:  # a flat tensor has no axis left to show a tile
        return Parameters.parse({str(term.modulus): sizes[-1]})
    return Parameters()


def fit_stored_shape(known: Unpacking, origin_shape: Shape, stored: Shape | None) -> Fit:
    """The packing that a tensor has. If none fits its stored shape, the one that was to be expected."""
    if stored is None:
        return known.fit(origin_shape, Parameters())
    shown = _shown_tiles(known.layout, stored)
    exact = known.fit_if_any(origin_shape, shown)
    if exact and exact.packing.shape == stored:
        return exact
    return _merged_fit(known, origin_shape, stored) or known.fit(origin_shape, shown)


def _merged_fit(known: Unpacking, origin_shape: Shape, stored: Shape) -> Fit | None:
    """The last stored axis is a tile's width, or is merged too. In doubt, only a size that the user gave decides."""
    usual = known.fit_if_any(origin_shape, Parameters())
    usual_fits = usual is not None and is_merged_from(stored, usual.packing.shape)
    shown = _tile_in_last_axis(known.layout, stored)
    by_last_axis = known.fit_if_any(origin_shape, shown) if shown.given() else None
    if by_last_axis is None or not is_merged_from(stored, by_last_axis.packing.shape):
        return usual if usual_fits else None
    ((name, size),) = shown.given().items()
    if usual_fits and getattr(known.given, name):
        return usual
    # Some frameworks keep packed bytes under the logical shape, whose last axis is no tile either.
    has_usual_size = usual is not None and math.prod(usual.packing.shape) == math.prod(stored)
    if usual and has_usual_size and not usual_fits and is_merged_from(stored, origin_shape):
        return by_last_axis if same_offsets(usual.packing, by_last_axis.packing) else None
    others = (known.fit_if_any(origin_shape, Parameters.parse({name: other})) for other in _COMMON_TILES)
    for rival in (usual, *others):
        if (
            rival
            and is_merged_from(stored, rival.packing.shape)
            and not same_offsets(rival.packing, by_last_axis.packing)
        ):
            merged = getattr(rival.packing.parameters, name)
            raise FmtError(
                f"its shape {show(stored)} fits {name.upper()} = {merged} with the last axes merged, and "
                f"{name.upper()} = {size} too; say which is right, as in {known.layout.name}:{name}={merged}"
            )
    return by_last_axis


@immutable()
class Assumed:
    """A packing whose groups or C0 nobody gave. Other values of them may fit the same bytes."""

    known: Unpacking
    fit: Fit
    stored: Shape | None  # None for raw bytes
    shares_c0: bool  # whether the option for C0 would go to a destination

    def _fitting(self, other: Parameters) -> Packing | None:
        packing = self.fit.packing
        with suppress(FmtError):
            rival = bind(packing.layout, packing.origin, packing.origin_shape, other.over(self.fit.tiling.parameters))
            rival.require_placement()
            if rival != packing and is_merged_from(self.stored or (math.prod(packing.shape),), rival.shape):
                return rival
        return None

    @cached_property
    def rivals(self) -> tuple[Packing, ...]:
        """The other packings that the stored tensor could have. Those with the assumed C0 come first."""
        packing = self.fit.packing
        lacks_groups = "groups" in packing.layout.parameters and self.known.given.groups is None
        groups = _divisors(packing.sizes["n"]) if lacks_groups and packing.origin_shape else [None]
        c0s = dict.fromkeys([packing.parameters.c0, *(_COMMON_TILES if self.fit.tiling.is_default else ())])
        found = (self._fitting(Parameters(c0=c0, groups=count)) for c0 in c0s for count in groups)
        return tuple(filter(None, found))

    @property
    def objection(self) -> str | None:
        """Both usual C0s of a 4-byte type often give the same size, and need leave no padding to tell them apart."""
        packing = self.fit.packing
        if not self.fit.tiling.is_default or self.known.dtype.bits != 32 or packing.layout.placed_for_c0:
            return None
        other = self._fitting(Parameters(c0=_OTHER_C0_OF_4_BYTES))
        if other is None or same_offsets(packing, other):
            return None
        c0, chip = packing.parameters.c0, "" if self.shares_c0 else f", or name the chip with {flag('soc')}"
        return (
            f"C0 = 8 and the default C0 = {c0} both fit its size, and they read differently; "
            f"give {self._option('c0', _OTHER_C0_OF_4_BYTES)} or {self._option('c0', c0)}{chip}"
        )

    def _option(self, name: str, value: int | None) -> str:
        if name == "c0" and self.shares_c0:
            return flag("src", f"{self.known.layout.name}:c0={value}")
        return flag(name, value)

    def refusal(self, rival: Packing) -> FmtError:
        """For a tensor that has data in its padding, and none in that of `rival`."""
        own, theirs = self.fit.packing.parameters.given(), rival.parameters.given()
        names = [name for name in own if own[name] != theirs[name]]

        def said(values: dict[str, int]) -> str:
            return " and ".join(f"{name.replace('c0', 'C0')} = {values[name]}" for name in names)

        def advised(values: dict[str, int]) -> str:
            return " ".join(self._option(name, values[name]) for name in names)

        return FmtError(
            f"read with {said(own)}, its padding is not zero, but it is with {said(theirs)}; "
            f"give {advised(theirs)}, or {advised(own)} if the padding holds garbage"
        )


def _divisors(number: int) -> list[int | None]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return [*sorted({*small, *(number // each for each in small)})]


def whole_shape(known: Unpacking, stored: Shape | None) -> Shape:
    """The logical shape of all that is stored, padding included."""
    layout, origin = known.layout, known.origin
    unsettled = f"so its stored shape does not settle the logical shape; give {flag('origin_shape')} as numbers"
    if stored is None:
        raise FmtError(
            f"raw bytes have no shape for {flag('origin_shape', 'whole')} to take; "
            f"give {flag('shape')}, the shape as stored"
        )
    if layout.placement.made_of:
        raise FmtError(f"{layout.name} merges axes before it tiles them, {unsettled}")
    if any(sum(term.modulus is None for term in fused) > 1 for fused in layout.stored_axes):
        raise FmtError(f"{layout.name} fuses axes, {unsettled}")
    if not layout.fits_rank(len(stored)):
        raise FmtError(
            f"its shape {show(stored)} does not have the rank of {layout.name}, "
            f"and {flag('origin_shape', 'whole')} takes no "
            f"merged axes; check the layout, or give {flag('origin_shape')} as numbers"
        )
    shown = layout.tiles_in(stored) if all(stored) else Parameters()
    if shown.m0 not in (None, known.given.m0 or DEFAULT_M0):
        raise FmtError(
            f"its shape {show(stored)} has either M0 = {shown.m0} or merged axes; if M0 is {shown.m0}, "
            f"give {layout.name}:m0={shown.m0}, and otherwise give {flag('origin_shape')} as numbers"
        )
    if layout.names_axes and origin != ND:
        rank = len(known.given.reshape_type or origin.logical_axes)
    else:
        rank = len(stored) - len(layout.stored_axes) + len(layout.logical_axes)
    outline = known.fit((1,) * rank, shown).packing
    sizes = dict.fromkeys(outline.axes, 1)
    for fused, size in zip(outline.stored_axes, stored):
        inner = math.prod(digit.modulus or 1 for digit in fused)
        sizes |= {digit.axis: size // inner * digit.divisor for digit in fused if digit.modulus is None}
    shape = tuple(sizes[axis] for axis in outline.axes)
    if known.fit(shape, shown).packing.shape != stored:
        raise FmtError(f"no {origin.name} tensor has the shape {show(stored)} in {layout.name}; check the layout")
    return shape
