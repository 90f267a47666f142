"""Looks for another reading of one side's bytes under which two tensors are equal. It names only what has matched."""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fmtcli.engine.windows import feed
from fmtcli.errors import FmtError
from fmtcli.index.sizes import Shape, show
from fmtcli.index.steps import Steps, Transpose, inverse, move
from fmtcli.jobs.diff.comparing import Judge, compare
from fmtcli.jobs.diff.sides import Side
from fmtcli.jobs.sampling import element_at, sample_indices
from fmtcli.layouts.chips import DEFAULT_M0
from fmtcli.layouts.connecting import unpacking
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.names import Spec
from fmtcli.layouts.packing import Packing, bind, unpacked
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ND, PACKED, PLAIN
from fmtcli.layouts.tiling import choose_tiles

_C0S = (16, 32, 8, 4, 2, 64, 128, 256)
_MOST_GROUPINGS = 64
_MOST_PERMUTED_AXES = 5
_SAMPLED = 48
_MOST_FULL_COMPARISONS = 4


class Candidate(NamedTuple):
    packing: Packing
    steps: Steps  # from the logical tensor to the packing's origin
    words: str


class Believed(NamedTuple):
    """What a side was said to be."""

    layout: Layout
    origin: Layout
    shape: Shape
    parameters: Parameters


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
    layouts = dict.fromkeys(each for each in (believed.layout, *PACKED) if not each.is_plain and not each.shape_only)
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


def _believed(suspect: Side, trusted: Side, steps: Steps | None) -> Believed:
    layout, claim = (suspect.tensor.record or suspect.layout or Spec(ND)).layout, suspect.claim
    if steps is not None:
        packing = suspect.packing
        origin = trusted.packing.origin if packing.origin == ND and not steps else packing.origin
        return Believed(layout, origin, packing.origin_shape, packing.parameters)
    if suspect.reading:
        parameters = suspect.packing.parameters
    else:
        given = (suspect.layout or Spec(ND)).parameters.over(claim.parameters)
        parameters = choose_tiles(layout, given, suspect.dtype, claim.soc).parameters
    origin = trusted.packing.origin if trusted.packing.origin != ND else claim.origin or ND
    return Believed(layout, origin, trusted.packing.origin_shape, parameters)


def diagnose(
    suspect: Side, trusted: Side, steps: Steps | None, judge: Judge, known_wrong: list[Shape], threads: int
) -> str | None:
    """`steps` lead from the trusted side's origin to the suspect's, in which `known_wrong` are indices.

    They are None where the shapes do not fit, and the suspect is then read with the trusted side's shape.
    """
    believed, steps = _believed(suspect, trusted, steps), steps or ()
    region, shape = suspect.region, believed.shape
    stated = suspect.packing.origin_shape if suspect.reading and suspect.is_packed else None
    if not math.prod(shape) or suspect.tensor.nbytes % region.itemsize:
        return None
    flat = region.flattened()
    back = inverse(steps, trusted.packing.origin_shape)
    indices = [*known_wrong, *sample_indices(shape, _SAMPLED)]
    expected = np.concatenate([element_at(trusted.region, trusted.packing, move(back, at, shape)) for at in indices])
    share = judge.tolerance.share if judge.tolerance else 0.0
    comparisons = 0
    for candidate in _candidates(believed, math.prod(region.shape)):
        packing = candidate.packing
        if flat is None and packing.shape != region.shape:
            continue
        found = np.concatenate([element_at(region, packing, move(candidate.steps, at, shape)) for at in indices])
        pair = (expected, found) if suspect.label == "B" else (found, expected)
        if judge(*pair).wrong.size > (len(indices) * (share + 0.25) if share else 0):
            continue
        feeds = (
            feed(trusted.region, unpacking(trusted.packing, steps)),
            feed(flat or region, unpacking(packing, inverse(candidate.steps, shape))),
        )
        a, b = feeds if suspect.label == "B" else reversed(feeds)
        if compare(a, b, judge, threads).mismatches <= share * math.prod(shape):
            its_shape = "" if stated in (None, shape) or candidate.steps else f" of shape {show(shape)}"
            return f"{suspect.label} equals {trusted.label} if read {candidate.words}{its_shape}"
        if (comparisons := comparisons + 1) == _MOST_FULL_COMPARISONS:
            break
    return None
