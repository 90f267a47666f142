"""Explanations that are layouts: other readings of one side's bytes that fit their size."""

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial

from fmtcli.errors import FmtError
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, show
from fmtcli.index.steps import Steps, Transpose, inverse, simplified
from fmtcli.jobs.diff.hints.explanation import Believed, Explanation, Reread, Suspect
from fmtcli.layouts.layout import Layout, as_nchw
from fmtcli.layouts.mappings import same_offsets
from fmtcli.layouts.packing import Packing, bind, packing_of, unpacked
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import FRACTAL_ORDERS, ND, PACKED, PLAIN
from fmtcli.layouts.tiling import DEFAULT_M0
from fmtcli.text import flag

# The rows that are left out only repeat another with some C0.
_TRIED = tuple(
    layout
    for layout in PACKED
    if not (layout.shape_only or layout.name.startswith(("FRACTAL_NZ_C0_", "NC1HWC2", "zN")))
)
_C0S = (16, 32, 8, 4, 2, 64, 128, 256)
_MOST_GROUPINGS = 64
_MOST_PERMUTED_AXES = 5
_SWAPPED = ", with the last two axes swapped"
_TRANSPOSED_ORDERS = {"zN": "nZ", "nZ": "zN", "zZ": "nN", "nN": "zZ"}


@immutable()
class Candidate:
    packing: Packing
    steps: Steps  # from the logical tensor to the packing's origin
    words: str


def _plain_candidates(believed: Believed) -> Iterator[Candidate]:
    origin, shape = believed.origin, believed.shape
    axes = tuple(range(len(shape)))
    swapped = (*axes[:-2], *axes[:-3:-1])
    is_named = origin.names_axes and origin.fits_rank(len(shape))
    for perm in itertools.permutations(axes) if len(axes) <= _MOST_PERMUTED_AXES else (axes, swapped):
        if is_named:
            words = "as " + "".join(origin.name[axis] for axis in perm)
        else:
            words = "as ND" if perm == axes else f"as ND with its axes in the order {','.join(map(str, perm))}"
        if perm == swapped != axes:
            words = (words if is_named else "as ND") + _SWAPPED
        if not believed.layout.is_plain:
            words += ", not packed at all"
        yield Candidate(unpacked(ND, Transpose(perm).shape_after(shape)), (Transpose(perm),), words)


def _groupings(layout: Layout, origin: Layout, believed: Believed) -> list[int]:
    if "groups" not in layout.parameters or len(believed.shape) < 4:
        return [1]
    filters = believed.shape[max(0, as_nchw(origin.name).upper().find("N"))]
    small = [count for count in range(1, min(math.isqrt(filters), 4096) + 1) if filters % count == 0]
    pairs = (each for count in small for each in (count, filters // count))
    return list(dict.fromkeys((believed.parameters.groups or 1, *pairs)))[:_MOST_GROUPINGS]


def _words(packing: Packing, believed: Believed) -> str:
    same = packing.layout == believed.layout
    usual = believed.parameters if same else Parameters(m0=DEFAULT_M0, groups=1)
    own, changed = packing.parameters, []
    if own.c0 not in (None, usual.c0):
        changed.append(f"C0={own.c0}")
    if own.m0 not in (None, usual.m0):
        changed.append(f"M0={own.m0}")
    if own.groups not in (None, usual.groups or 1):
        changed.append(f"groups={own.groups}")
    words = f"as {packing.layout.name}" + (f" with {' and '.join(changed)}" if changed else "")
    return words if packing.origin == believed.origin else f"{words}, its origin being {packing.origin.name}"


@lru_cache(maxsize=4096)
def _parameters(c0: int | None, m0: int | None, groups: int, given: Parameters) -> Parameters:
    return Parameters(c0=c0, m0=m0, groups=groups).over(given)


def _fitting(layout: Layout, origin: Layout, shape: Shape, believed: Believed, elements: int) -> Iterator[Packing]:
    """The packings in one layout that have a given size. Binding one is slow, so few that cannot fit are tried."""
    given = believed.parameters
    c0s: Iterable[int | None] = [layout.fixed_c0]
    if "c0" in layout.parameters and not layout.fixed_c0:
        c0s = [c0 for c0 in dict.fromkeys((given.c0 or 16, *_C0S)) if elements % c0 == 0]
    # Many kernels do not pad the rows of NZ. With four axes, that is more likely NC1HWC0.
    unpadded = (1,) if layout.name == "FRACTAL_NZ" and (layout == believed.layout or len(shape) < 4) else ()
    m0s = dict.fromkeys((given.m0 or DEFAULT_M0, DEFAULT_M0, *unpadded) if "m0" in layout.parameters else (None,))
    for m0, c0 in itertools.product(m0s, c0s):
        try:
            if math.prod(bind(layout, origin, shape, _parameters(c0, m0, 1, given)).shape) > elements:
                continue  # and groups would only add to that
        except FmtError:
            return  # it is for other tensors, whatever its tiles
        for groups in _groupings(layout, origin, believed):
            with suppress(FmtError):
                packing = bind(layout, origin, shape, _parameters(c0, m0, groups, given))
                packing.require_placement()
                if math.prod(packing.shape) == elements:
                    yield packing


def _swap_of_last_axes(rank: int) -> Transpose:
    return Transpose((*range(rank - 2), rank - 1, rank - 2))


def _only_swapped(believed: Believed, elements: int) -> Iterator[Candidate]:
    """The packing is as it was said to be, but a transpose before it was forgotten."""
    if believed.layout.is_plain or believed.layout in FRACTAL_ORDERS or len(believed.shape) < 3:
        return  # a swapped matrix is often another layout of matrices, whose name says more
    swap = _swap_of_last_axes(len(believed.shape))
    with suppress(FmtError):
        packing = bind(believed.layout, believed.origin, swap.shape_after(believed.shape), believed.parameters)
        packing.require_placement()
        if math.prod(packing.shape) == elements:
            yield Candidate(packing, (swap,), _words(packing, believed) + _SWAPPED)


def _packed_candidates(believed: Believed, elements: int) -> Iterator[Candidate]:
    """Nearest to what was believed first, so that a hint changes as little as it can."""
    shape, said = believed.shape, believed.layout
    kin = FRACTAL_ORDERS if said in FRACTAL_ORDERS else ()
    layouts = [each for each in dict.fromkeys((said, *kin, *_TRIED)) if not each.is_plain]
    others = [origin for origin in PLAIN if origin.fits_rank(len(shape)) and origin != believed.origin]
    swap = _swap_of_last_axes(len(shape))
    views: list[tuple[Layout, Steps]] = [(believed.origin, ())]
    if len(shape) > 1:
        views.append((believed.origin, (swap,)))
    views += [(origin, ()) for origin in others]
    # NZ of a transposed matrix is also FRACTAL_Z, but whoever packs matrices has more likely forgotten a transpose.
    matrix_first = [] if said.names_axes or said.is_plain or kin else [said]
    ways = (*itertools.product(views, matrix_first), *itertools.product(views, layouts))
    for (origin, steps), layout in dict.fromkeys(ways):
        if (origin != believed.origin and not layout.names_axes) or (steps and layout in FRACTAL_ORDERS):
            continue  # an earlier way has covered it
        for packing in _fitting(layout, origin, swap.shape_after(shape) if steps else shape, believed, elements):
            yield Candidate(packing, steps, _words(packing, believed) + (_SWAPPED if steps else ""))


def _candidates(believed: Believed, elements: int) -> Iterator[Candidate]:
    """Plain orders come before other packings, as one whose tile spans a whole axis is a plain order in disguise."""
    yield from _only_swapped(believed, elements)
    if elements == math.prod(believed.shape):
        yield from _plain_candidates(believed)
    if elements >= math.prod(believed.shape):
        yield from _packed_candidates(believed, elements)


def _as_fractal_order(candidate: Candidate) -> str:
    """Kernels know Ascend's layouts of matrices by other names."""
    packing = candidate.packing
    if packing.is_unpacked or packing.layout in FRACTAL_ORDERS or not packing.parameters.c0:
        return ""
    tiles = packing.parameters.only("c0", "m0").over(Parameters(m0=DEFAULT_M0))
    for order in FRACTAL_ORDERS:
        with suppress(FmtError):
            if same_offsets(packing, bind(order, packing.origin, packing.origin_shape, tiles)):
                return f", which is {_TRANSPOSED_ORDERS[order.name] if candidate.steps else order.name}"
    return ""


def as_believed(suspect: Suspect) -> Reread | None:
    """The suspect's bytes in the layout that they were said to have, whether or not their size fits it."""
    flat = suspect.region.flattened()
    if flat is None or not flat.shape[0]:
        return None
    try:
        said = suspect.believed
        packing = packing_of(said.layout, said.origin, said.shape, said.parameters)
        packing.require_placement()
    except FmtError:
        return None
    return Reread(flat, suspect.dtype, packing, shift=0)


def readings(suspect: Suspect) -> Iterator[Explanation]:
    region, shape = suspect.region, suspect.believed.shape
    if suspect.raw_bytes and suspect.raw_bytes.shape[0] % region.itemsize:
        return
    flat = region.flattened()
    for candidate in _candidates(suspect.believed, math.prod(region.shape)):
        packing, steps, words = candidate.packing, candidate.steps, candidate.words
        if (flat or packing.shape == region.shape) and packing.layout.takes(suspect.dtype):
            reread = Reread(flat or region, suspect.dtype, packing).moved(inverse(steps, shape))
            if _needs_the_shape_said(suspect, candidate):
                words += f" of shape {show(shape)}"
            found = suspect.if_read(reread, words)
            yield replace(found, aside=partial(_as_fractal_order, candidate), advice=_if_unpadded(suspect, candidate))


def _if_unpadded(suspect: Suspect, candidate: Candidate) -> str:
    packing, believed = candidate.packing, suspect.believed
    if packing.parameters.m0 != 1 or believed.parameters.m0 == 1 or candidate.steps:
        return ""
    is_as_said = (packing.layout, packing.parameters.c0) == (believed.layout, believed.parameters.c0)
    layout = flag(f"{suspect.label.lower()}_layout", f"{packing.layout.name}:c0={packing.parameters.c0}")
    return f"; its rows are not padded, so give {'' if is_as_said else layout + ' '}{flag('m0', 1)}"


def _needs_the_shape_said(suspect: Suspect, candidate: Candidate) -> bool:
    """Whether a reading keeps the kind of layout that the suspect was said to have, and changes its shape."""
    believed = suspect.believed
    if suspect.stated_shape in (None, believed.shape) or simplified(candidate.steps, believed.shape):
        return False
    return candidate.packing.is_unpacked or not believed.layout.is_plain
