"""Everything that can be said of a packing without its data."""

from dataclasses import dataclass

from fmtcli.index.sizes import UNKNOWN, Shape, product, show
from fmtcli.index.steps import Transpose, shape_after
from fmtcli.layouts.axis_maps import alignment, axis_maps
from fmtcli.layouts.packing import Packing, bind, resolved_formula
from fmtcli.tensors.conversion import Conversion
from fmtcli.tensors.holders import held_shape
from fmtcli.tensors.options import Options
from fmtcli.tensors.transforms import Logical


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
    warnings: tuple[str, ...]
    ge_shape: Shape | None
    holder: str | None  # of 4-bit and 2-bit elements
    held_shape: Shape | None  # of those words
    formula: str | None


def _known(size: int | None) -> int | None:
    return None if size == UNKNOWN else size


def _ge_shape(packing: Packing) -> Shape | None:
    """What GE's shape engine says, where it is wrong."""
    if not (packing.layout.ge_shape and packing.shape and packing.parameters.c0):
        return None
    shape = packing.layout.ge_shape(packing.sizes, packing.parameters.c0)
    return None if shape == packing.shape else shape


def _given_axes(logical: Logical) -> Shape:
    """Where each axis was in the shape as given. After other steps than a permutation, axes count as they are now."""
    axes = tuple(range(len(logical.shape)))
    is_permuted = all(isinstance(step, Transpose) for step in logical.steps)
    return shape_after(logical.steps, axes) if is_permuted else axes


def with_named_axes(conversion: Conversion) -> Packing:
    """The target, seen from the axes that the user's steps left. The planner itself reorders a plain target first."""
    target, logical = conversion.target, conversion.logical
    if target.layout.is_plain and conversion.steps != logical.steps:
        return bind(target.layout, logical.origin, logical.shape, logical.parameters)
    return target


def _expanded(conversion: Conversion, packing: Packing) -> Shape:
    source, present = conversion.source.packing, packing.parameters.reshape_type
    if not present or not packing.layout.names_axes or conversion.logical.steps:
        return source.shape
    sizes = dict(zip(present, source.shape))
    return tuple(sizes.get(letter, 1) for letter in packing.origin.name)


def report(conversion: Conversion, options: Options) -> ShapeReport:
    source, dtype, packing = conversion.source.packing, conversion.out_dtype, with_named_axes(conversion)
    given_axes = _given_axes(conversion.logical)
    places = [given_axes.index(axis) for axis in range(len(given_axes))]
    aligned = alignment(packing)
    src_to_dst, dst_to_src = axis_maps(packing)
    notes = options.ignored(conversion.used) + conversion.notes
    if ge_shape := _ge_shape(packing):
        notes += (f"GE's shape engine gives {show(ge_shape)}, which is not what GE's converter writes",)
    holder = conversion.holder
    stored, logical = product(packing.shape), product(packing.origin_shape)
    return ShapeReport(
        origin=source.layout.name,
        dst=packing.layout.name,
        dtype=dtype.name,
        shape=source.shape,
        expanded=_expanded(conversion, packing),
        out_shape=conversion.target.shape,
        c0=packing.parameters.c0,
        m0=packing.parameters.m0,
        groups=packing.parameters.groups,
        enlarge=_known(packing.quantities.get("E")),
        bytes=None if stored == UNKNOWN else dtype.nbytes(stored),
        padding_bytes=None if packing.padding == UNKNOWN else dtype.nbytes(stored) - dtype.nbytes(logical),
        aligned=aligned and tuple(aligned[place] for place in places),
        src_to_dst=tuple(src_to_dst[place] for place in places),
        dst_to_src=tuple(tuple(axis if axis < 0 else given_axes[axis] for axis in held) for held in dst_to_src),
        notes=notes,
        warnings=conversion.warnings,
        ge_shape=ge_shape,
        holder=holder.name if holder else None,
        held_shape=held_shape(conversion.target.shape, dtype, holder) if holder else None,
        formula=resolved_formula(packing),
    )
