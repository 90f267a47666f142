"""Which side may have been misread, and what it was believed to be."""

from dataclasses import replace

from fmtcli.dtypes import opaque
from fmtcli.engine.regions import Region
from fmtcli.jobs.diff.hints.explanation import Believed, Suspect
from fmtcli.jobs.diff.sides import Side
from fmtcli.jobs.diff.views import View
from fmtcli.layouts.names import Spec
from fmtcli.layouts.table import ND
from fmtcli.layouts.tiling import choose_tiles


def aligned_suspects(a: Side, b: Side, a_view: View, b_view: View) -> list[Suspect]:
    """Either of two sides that were compared. A packed one is the likelier, and else B."""
    ways = [(b, b_view, a_view), (a, a_view, b_view)]
    if a.is_packed and not b.is_packed:
        ways.reverse()
    suspects = []
    for side, view, other in ways:
        packing = side.packing
        origin = other.packing.origin if packing.origin == ND and not b_view.steps else packing.origin
        believed = Believed(_said(side).layout, origin, packing.origin_shape, packing.parameters)
        suspects.append(Suspect(side.label, other, side.region, side.dtype, believed, view.steps, _raw_bytes(side)))
    return suspects


def misfit_suspects(a: Side, b: Side) -> list[Suspect]:
    """Where sizes or shapes do not fit, each side is read with the other's shape. A raw one is the likelier."""
    ways = [(b, a), (a, b)]
    if a.tensor.headerless and not b.tensor.headerless:
        ways.reverse()
    return [_misfit_suspect(side, other) for side, other in ways if other.reading]


def _misfit_suspect(side: Side, other: Side) -> Suspect:
    said, claim = _said(side), side.claim
    if side.reading:
        parameters = side.packing.parameters
    else:
        parameters = choose_tiles(said.layout, said.parameters.over(claim.parameters), side.dtype, claim.soc).parameters
    origin = other.packing.origin if other.packing.origin != ND else claim.origin or ND
    believed = Believed(said.layout, origin, other.packing.origin_shape, parameters)
    stated = side.packing.origin_shape if side.reading else None
    return Suspect(side.label, other.view(), side.region, side.dtype, believed, (), _raw_bytes(side), stated)


def _said(side: Side) -> Spec:
    return Spec(side.tensor.record.layout) if side.tensor.record else side.layout or Spec(ND)


def _raw_bytes(side: Side) -> Region | None:
    return side.source.region(replace(side.tensor, dtype=opaque(1))) if side.tensor.headerless else None
