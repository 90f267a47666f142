"""Reads a tensor that has no record, in the layout that the user names."""

import math

from fmtcli.dtypes import DTYPES, DType
from fmtcli.errors import FmtError
from fmtcli.index.sizes import Shape, show
from fmtcli.layouts.binding import require_partner, takes_leading_axes, wrong_rank
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.letters import as_nchw, name_same_axes
from fmtcli.layouts.packing import Packing, unpacked
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ND
from fmtcli.tensors.holders import can_hold
from fmtcli.tensors.identify.reading import Claim, Misfit, Reading
from fmtcli.tensors.identify.stored_shapes import (
    Unpacking,
    fit_stored_shape,
    is_merged_from,
    other_c0_warnings,
    whole_shape,
)
from fmtcli.tensors.tensor import Record, Tensor


def in_order(shape: Shape, origin: Layout, wanted: Layout) -> Shape:
    """A shape written in one plain order, in another of the same letters. Where they differ, it stays as it is."""
    letters = as_nchw(origin.logical_axes)
    if not (wanted.is_plain and name_same_axes(letters, wanted.logical_axes) and len(shape) == len(letters)):
        return shape
    return tuple(shape[letters.index(letter)] for letter in as_nchw(wanted.logical_axes))


def check_plain_rank(layout: Layout, shape: Shape, reshape_type: str | None, other: Layout | None) -> None:
    """Data moves by a short rank's default axes only if the user names them, as it is more often a wrong layout."""
    if layout.names_axes and len(shape) > len(layout.logical_axes) and not takes_leading_axes(layout, other):
        raise Misfit(wrong_rank(layout, shape) + "; check the layout")
    if layout.names_axes and 0 < len(shape) < len(layout.logical_axes) and not reshape_type:
        raise Misfit(
            f"shape {show(shape)} does not have a rank that fits {layout.name}; "
            "check the layout, or name the axes with --reshape-type"
        )


def read_plain(tensor: Tensor, layout: Layout, dtype: DType, given: Parameters, claim: Claim) -> Reading:
    require_partner(layout, claim.destination)
    require_partner(claim.origin, layout)
    stated: list[Shape] = []
    if claim.origin_shape is not None:
        orders = [claim.origin] if claim.origin else [layout, claim.destination or layout]
        stated = [in_order(claim.origin_shape, order, layout) for order in orders]
    shape = claim.shape if tensor.headerless else tensor.shape
    if shape is None:
        if len(set(stated)) != 1:
            raise FmtError("raw bytes have no shape; give --shape, the shape as stored")
        shape = stated[0]
    if stated and shape not in stated:
        raise Misfit(
            f"its shape is {show(shape)}, but --origin-shape makes it {show(stated[0])}; "
            "check --origin-shape, or leave the option out"
        )
    check_plain_rank(layout, shape, given.reshape_type, claim.destination)
    return Reading(dtype, Record.of(unpacked(layout, shape, given.reshape_type), given), claim.src is not None)


def read_packed(tensor: Tensor, layout: Layout, dtype: DType, given: Parameters, claim: Claim) -> Reading:
    stored = claim.shape if tensor.headerless else tensor.shape
    origin = claim.origin
    if origin is None:
        origin = claim.destination if claim.destination and claim.destination.is_plain else ND
    if not claim.origin_for_destination:
        require_partner(origin, layout)
    known = Unpacking(layout, origin, given, dtype, claim.soc)
    only_permutes = layout.formula.only_permutes and not layout.placement.made_of
    if claim.is_whole or (only_permutes and claim.origin_shape is None):
        origin_shape = whole_shape(known, stored)
    elif claim.origin_shape is None:
        raise _lacks_origin_shape(known, stored)
    else:
        origin_shape = claim.origin_shape
    fit = fit_stored_shape(known, origin_shape, stored)
    packing, tiling, shown = fit
    notes = tiling.notes + packing.notes
    if stored is not None and stored != packing.shape:
        if stored == origin_shape or not is_merged_from(stored, packing.shape):
            raise _misfit(stored, packing, dtype)
        notes += (f"its shape {show(stored)} is read as {show(packing.shape)}, which has the same elements in order",)
    overruled = tuple(
        f"its stored shape shows {name.upper()} = {size}, which is used in place of {getattr(given, name)}"
        for name, size in shown.given().items()
        if getattr(given, name) not in (None, size)
    )
    return Reading(
        dtype,
        Record.of(packing, given),
        is_labelled=True,
        c0_source=tiling.c0_source,
        notes=notes,
        warnings=tiling.warnings + overruled + other_c0_warnings(known, fit, stored) + _sign_warnings(layout, dtype),
        assumes_ungrouped="groups" in layout.parameters and given.groups is None,
        merged_shape=None if tensor.headerless or stored == packing.shape else stored,
    )


def _sign_warnings(layout: Layout, dtype: DType) -> tuple[str, ...]:
    if layout.holder is None or dtype.name != "int4":
        return ()
    return (
        f"{layout.name} checkpoints hold codes from 0 to 15, and int4 reads those from 8 as negative; "
        "give --dtype uint4 for the codes, or --dtype uint4b8 for the codes minus 8",
    )


def _lacks_origin_shape(known: Unpacking, stored: Shape | None) -> FmtError:
    layout = known.layout
    what = "may be padded" if layout.formula.has_tile or layout.placement.made_of else "fuses axes"
    said = f"{layout.name} {what}, so unpacking it needs the logical shape; give --origin-shape"
    try:
        whole = whole_shape(known, stored)
    except FmtError:
        return FmtError(said)
    return FmtError(f"{said} with the sizes, or --origin-shape whole to keep any padding, which gives {show(whole)}")


def _misfit(stored: Shape, packing: Packing, dtype: DType) -> Misfit:
    said = f"its shape is {show(stored)}, which does not fit {packing.described()}"
    if len(stored) > 1 and is_merged_from(stored, packing.origin_shape) and not packing.padding:
        return Misfit(f"{said}; it is more likely plain, so check the layout; if it is packed, save it as a 1-D array")
    groups = " and --groups" if "groups" in packing.layout.parameters else ""
    advice = f"check --origin-shape, the axis order that it is written in (--origin){groups}"
    if can_hold(dtype, DTYPES["int4"]) and math.prod(stored) < math.prod(packing.origin_shape):
        advice += "; if its integers hold 4-bit or 2-bit elements, name their type, as in --dtype int4"
    return Misfit(f"{said}; {advice}")
