"""The shape engine: everything that can be said of a packing without its data."""

from dataclasses import dataclass
from typing import NamedTuple

from fmtcli.dtypes import DTYPES, DType
from fmtcli.errors import FmtError
from fmtcli.layouts.axis_maps import alignment, axis_maps
from fmtcli.layouts.names import Spec
from fmtcli.layouts.options import Options
from fmtcli.layouts.packing import Packing, as_is, bind
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.sizes import UNKNOWN, Shape, product, show, unravel
from fmtcli.layouts.steps import Steps, connect, inverse, move, permute, shape_after
from fmtcli.layouts.table import ND
from fmtcli.layouts.tiling import choose_tiles, unused_options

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


@dataclass(frozen=True)
class ShapeReport:
    """What `fmtcli shape --json` prints. None stands for what does not apply or is unknown."""

    origin: str
    dst: str
    dtype: str
    shape: Shape
    expanded: Shape
    out_shape: Shape
    c0: int | None
    m0: int | None
    groups: int | None
    enlarge: int | None
    bytes: int | None
    padding_bytes: int | None
    aligned: Shape | None
    src_to_dst: tuple[Shape, ...]
    dst_to_src: tuple[Shape, ...]
    notes: tuple[str, ...]
    ge_shape: Shape | None


def known(size: int | None) -> int | None:
    return None if size == UNKNOWN else size


def report(inference: Inference) -> ShapeReport:
    source, steps, packing, dtype, _, notes = inference
    given_axes = shape_after(steps, tuple(range(len(source.shape))))  # where each permuted axis came from
    aligned = alignment(packing)
    src_to_dst, dst_to_src = axis_maps(packing)
    back = inverse(steps, source.shape)
    ge_shape = None
    if packing.layout.ge_shape and packing.shape and packing.parameters.c0:
        ge_shape = packing.layout.ge_shape(packing.sizes, packing.parameters.c0)
    if ge_shape not in (None, packing.shape):
        notes += (f"GE's shape engine gives {show(ge_shape or ())}, which is not what GE's converter writes",)
    stored, logical = product(packing.shape), product(source.shape)
    expands = packing.parameters.reshape_type and packing.layout.names_axes and not steps
    return ShapeReport(
        origin=source.layout.name,
        dst=packing.layout.name,
        dtype=dtype.name,
        shape=source.shape,
        expanded=tuple(packing.sizes.get(letter, 1) for letter in packing.origin.takes) if expands else source.shape,
        out_shape=packing.shape,
        c0=packing.parameters.c0,
        m0=packing.parameters.m0,
        groups=packing.parameters.groups,
        enlarge=known(packing.figures.get("E")),
        bytes=None if stored == UNKNOWN else dtype.nbytes(stored),
        padding_bytes=None if packing.padding == UNKNOWN else dtype.nbytes(stored) - dtype.nbytes(logical),
        aligned=aligned and shape_after(back, aligned),
        src_to_dst=tuple(src_to_dst[given_axes.index(axis)] for axis in range(len(given_axes))),
        dst_to_src=tuple(tuple(axis if axis < 0 else given_axes[axis] for axis in held) for held in dst_to_src),
        notes=notes,
        ge_shape=None if ge_shape == packing.shape else ge_shape,
    )


@dataclass(frozen=True)
class Location:
    """One place in a packed tensor. `index` is the logical index there, or None for padding."""

    index: Shape | None
    packed_index: Shape
    offset: int  # in elements
    byte_offset: int  # for a sub-byte dtype, of the byte that holds the element


def find(inference: Inference, index: Shape | None, offset: int | None) -> Location:
    """The place of a logical index, or what lies at an offset."""
    source, steps, packing, dtype, _, _ = inference
    mapping = connect(source, steps, packing)
    if index is not None and offset is None:
        if len(index) != len(source.shape) or not all(0 <= at < size for at, size in zip(index, source.shape)):
            raise FmtError(f"index {show(index)} is outside the shape {show(source.shape)}; indices count from 0")
        offset = packing.offset(move(steps, index, source.shape))
    elif offset is not None and index is None:
        if not 0 <= offset < product(packing.shape):
            raise FmtError(f"offset {offset} is outside the packed tensor's {product(packing.shape)} elements")
        index = mapping.source_of(unravel(offset, packing.fine_shape))
    else:
        raise FmtError("give either --index or --offset")
    return Location(index, unravel(offset, packing.shape), offset, offset * dtype.bits // 8)
