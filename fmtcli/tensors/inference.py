"""The shape engine: from a shape and a user's options to a packing."""

from typing import NamedTuple

from fmtcli.dtypes import DTYPES, DType
from fmtcli.errors import FmtError
from fmtcli.index.sizes import Shape
from fmtcli.index.steps import Steps, permute, shape_after
from fmtcli.layouts.names import Spec
from fmtcli.layouts.packing import Packing, as_is, bind
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ND
from fmtcli.layouts.tiling import choose_tiles, unused_options
from fmtcli.tensors.options import Options

ASSUMED_DTYPE = DTYPES["float16"]


class Inference(NamedTuple):
    source: Packing  # the tensor as given
    steps: Steps  # what --perm does to it
    packing: Packing
    dtype: DType
    c0_source: str | None
    notes: tuple[str, ...]


def infer(shape: Shape, options: Options) -> Inference:
    if options.restore or (options.dst is None and options.perm is None):
        raise FmtError("name the destination layout with --dst, or give --perm")
    if options.origin is None and options.dst is not None:
        raise FmtError("name the layout in which the shape is written with --origin, such as NCHW or ND")
    origin, dtype = options.origin or ND, options.dtype or ASSUMED_DTYPE
    given = options.dst.parameters.joined(options.parameters, "the layout") if options.dst else options.parameters
    source = as_is(origin, shape, given.reshape_type)
    steps: Steps = ()
    notes: tuple[str, ...] = ()
    if options.perm is not None:
        permuted = permute(options.perm, origin, shape, given.reshape_type)
        steps, origin, notes = (permuted.step,), permuted.origin, permuted.notes
        given = Parameters(reshape_type=permuted.reshape_type).over(given)
    layout = (options.dst or Spec(origin)).layout
    notes += unused_options(given, options.soc, layout)
    tiling = choose_tiles(layout, given, dtype, options.soc)
    if options.dst:
        packing = bind(layout, origin, shape_after(steps, shape), tiling.parameters)
    else:
        packing = as_is(origin, shape_after(steps, shape))
    if given.reshape_type and not source.parameters.reshape_type:
        notes += ("--reshape-type is ignored: it is for shapes with fewer axes than their origin",)
    return Inference(source, steps, packing, dtype, tiling.c0_source, notes + tiling.notes + packing.notes)
