"""Shapes without data: the planner is given a tensor that has only a shape."""

from fmtcli.dtypes import DTYPES
from fmtcli.errors import FmtError
from fmtcli.index.sizes import Shape
from fmtcli.layouts.binding import require_partner
from fmtcli.layouts.packing import unpacked
from fmtcli.layouts.table import ND
from fmtcli.tensors.conversion import Conversion, plan
from fmtcli.tensors.identify import Reading, check_plain_rank
from fmtcli.tensors.options import Options
from fmtcli.tensors.tensor import Record

ASSUMED_DTYPE = DTYPES["float16"]


def infer(shape: Shape, options: Options) -> Conversion:
    """`shape` is written in `options.origin`. Sizes may be unknown, and a short rank gets its default axes."""
    if options.restore or not (options.dst or options.moves):
        raise FmtError("name the destination layout with --dst, or give a step such as --perm")
    if options.origin is None and options.dst is not None:
        raise FmtError("name the layout in which the shape is written with --origin, such as NCHW or ND")
    given = options.dst.parameters.joined(options.parameters, "the layout") if options.dst else options.parameters
    origin, destination = options.origin or ND, options.dst.layout if options.dst else None
    require_partner(origin, destination)
    if origin.is_free_word:  # which has no default axes
        check_plain_rank(origin, shape, given.reshape_type, destination)
    packing = unpacked(origin, shape, given.reshape_type)
    used = frozenset(["origin", "dtype", *packing.parameters.given()])
    record = Record.of(packing, given)
    return plan(Reading(options.dtype or ASSUMED_DTYPE, record, True, notes=origin.spelling_notes, used=used), options)
