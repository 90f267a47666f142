"""Explanations that are layouts: other readings of one side's bytes that fit their size."""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from fmtcli.errors import FmtError
from fmtcli.index.sizes import show
from fmtcli.index.steps import Steps, Transpose, inverse
from fmtcli.jobs.diff.hints.explanation import Believed, Explanation, Suspect
from fmtcli.jobs.diff.views import View
from fmtcli.layouts.chips import DEFAULT_M0
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.packing import Packing, bind, packing_of, unpacked
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ASCEND, ND, PLAIN

_C0S = (16, 32, 8, 4, 2, 64, 128, 256)
_MOST_GROUPINGS = 64
_MOST_PERMUTED_AXES = 5


class Candidate(NamedTuple):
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
            words = (words if is_named else "as ND") + ", with the last two axes swapped"
        words += "" if believed.layout.is_plain else ", not packed at all"
        yield Candidate(unpacked(ND, Transpose(perm).shape_after(shape)), (Transpose(perm),), words)


def _groupings(layout: Layout, origin: Layout, believed: Believed) -> list[int]:
    if "groups" not in layout.parameters or len(believed.shape) < 4:
        return [1]
    filters = believed.shape[max(0, origin.name.find("N"))]
    small = [count for count in range(1, min(math.isqrt(filters), 4096) + 1) if filters % count == 0]
    pairs = (each for count in small for each in (count, filters // count))
    return list(dict.fromkeys((believed.parameters.groups or 1, *pairs)))[:_MOST_GROUPINGS]


def _words(packing: Packing, believed: Believed) -> str:
    same = packing.layout == believed.layout
    usual = believed.parameters if same else Parameters(m0=DEFAULT_M0, groups=1)
    changed = [
        f"{name if name == 'groups' else name.upper()}={value}"
        for name, value in packing.parameters.only("c0", "m0", "groups").given().items()
        if value != getattr(usual, name) and (name != "groups" or value != (usual.groups or 1))
    ]
    words = f"as {packing.layout.name}" + (f" with {' and '.join(changed)}" if changed else "")
    return words if packing.origin == believed.origin else f"{words}, its origin being {packing.origin.name}"


def _packed_candidates(believed: Believed) -> Iterator[Candidate]:
    """Nearest to what was believed first, so that a hint changes as little as it can."""
    shape, given = believed.shape, believed.parameters
    layouts = dict.fromkeys(each for each in (believed.layout, *ASCEND) if not each.is_plain and not each.shape_only)
    others = [origin for origin in PLAIN if origin.fits_rank(len(shape)) and origin != believed.origin]
    swap = Transpose((*range(len(shape) - 2), len(shape) - 1, len(shape) - 2))
    views = [
        (believed.origin, ()),
        *([(believed.origin, (swap,))] if len(shape) > 1 else []),
        *((each, ()) for each in others),
    ]
    # NZ of a transposed matrix is also FRACTAL_Z, but whoever packs matrices has more likely forgotten a transpose.
    matrix_first = [] if believed.layout.names_axes or believed.layout.is_plain else [believed.layout]
    readings = (*itertools.product(views, matrix_first), *itertools.product(views, layouts))
    for (origin, steps), layout in dict.fromkeys(readings):
        if origin != believed.origin and not layout.names_axes:
            continue
        c0s = [layout.fixed_c0] if layout.fixed_c0 else dict.fromkeys((given.c0 or 16, *_C0S))
        m0s = dict.fromkeys((given.m0 or DEFAULT_M0, DEFAULT_M0) if "m0" in layout.parameters else (None,))
        for c0, m0, groups in itertools.product(c0s, m0s, _groupings(layout, origin, believed)):
            with suppress(FmtError):
                parameters = Parameters(c0=c0, m0=m0, groups=groups).over(given)
                packing = bind(layout, origin, swap.shape_after(shape) if steps else shape, parameters)
                packing.require_placement()
                yield Candidate(
                    packing, steps, _words(packing, believed) + (", with the last two axes swapped" if steps else "")
                )


@lru_cache(maxsize=64)
def _candidates(believed: Believed, elements: int) -> list[Candidate]:
    """Plain orders come first, as a packing whose tile spans a whole axis is only one of them in disguise."""
    every = itertools.chain(_plain_candidates(believed), _packed_candidates(believed))
    return [each for each in every if math.prod(each.packing.shape) == elements]


def as_believed(suspect: Suspect) -> View | None:
    """The suspect's bytes in the layout that they were said to have, whether or not their size fits it."""
    flat = suspect.region.flattened()
    if flat is None or not flat.shape[0]:
        return None
    try:
        packing = packing_of(*suspect.believed)
        packing.require_placement()
    except FmtError:
        return None
    return View(flat, suspect.dtype, packing, suspect.steps, shift=0)


def readings(suspect: Suspect) -> Iterator[Explanation]:
    region, shape = suspect.region, suspect.believed.shape
    if suspect.raw_bytes and suspect.raw_bytes.shape[0] % region.itemsize:
        return
    flat = region.flattened()
    for packing, steps, words in _candidates(suspect.believed, math.prod(region.shape)):
        if flat or packing.shape == region.shape:
            view = View(flat or region, suspect.dtype, packing, inverse(steps, shape) + suspect.steps)
            its_shape = "" if suspect.stated_shape in (None, shape) or steps else f" of shape {show(shape)}"
            yield suspect.if_read(view, words + its_shape)
