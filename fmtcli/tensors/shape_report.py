"""Everything that can be said of a packing without its data."""

from dataclasses import dataclass

from fmtcli.index.sizes import UNKNOWN, Shape, product, show
from fmtcli.index.steps import inverse, shape_after
from fmtcli.layouts.axis_maps import alignment, axis_maps
from fmtcli.tensors.inference import Inference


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


def _known(size: int | None) -> int | None:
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
        enlarge=_known(packing.figures.get("E")),
        bytes=None if stored == UNKNOWN else dtype.nbytes(stored),
        padding_bytes=None if packing.padding == UNKNOWN else dtype.nbytes(stored) - dtype.nbytes(logical),
        aligned=aligned and shape_after(back, aligned),
        src_to_dst=tuple(src_to_dst[given_axes.index(axis)] for axis in range(len(given_axes))),
        dst_to_src=tuple(tuple(axis if axis < 0 else given_axes[axis] for axis in held) for held in dst_to_src),
        notes=notes,
        ge_shape=None if ge_shape == packing.shape else ge_shape,
    )
