"""Which tensors of a file of many the options are for. The planner has the last word on those that fit."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from fmtcli.dtypes import DType
from fmtcli.errors import FmtError
from fmtcli.layouts.binding import takes_leading_axes
from fmtcli.layouts.names import Spec
from fmtcli.layouts.table import ND
from fmtcli.tensors.conversion import plan_data
from fmtcli.tensors.options import Options
from fmtcli.tensors.steps import Outline, Rearrangement
from fmtcli.tensors.tensor import Label, Tensor, can_hold
from fmtcli.text import flag


def misfit(tensor: Tensor, options: Options) -> str | None:
    """None if the options are for this tensor. Else the words that complete "the tensor does not have ..."."""
    if tensor.dtype.kind == "other" or (tensor.dtype.is_sub_byte and not tensor.dtype.is_narrow):
        return "a type whose elements fmtcli rearranges"
    if options.src and not options.src.layout.takes(options.dtype or tensor.dtype):
        return f"the 4-bit elements of {options.src.layout.name}; give {flag('dtype')}"
    if options.holder and not (options.dst or options.restore or options.transforms):
        return None if (options.dtype or tensor.dtype).is_narrow else f"4-bit or 2-bit elements; give {flag('dtype')}"
    if (options.dst or options.restore) and not (options.src or options.moves):
        return _record_misfit(tensor, options)
    src = options.src.layout if options.src else None
    is_unnamed = src is None or (src.is_plain and not src.names_axes)
    if options.src and not is_unnamed and not _fits_source(len(tensor.shape), options.src, options):
        return f"a rank that fits {options.src.layout.name}"
    outline = _outline(tensor, options)
    # A cast goes along with whatever else chooses the tensors.
    for step in options.moves if options.src or options.moves else options.transforms:
        if lack := step.misfit(outline):
            return lack
        outline = replace(outline, rank=step.rank_after(outline.rank))
    has_steps = bool(options.first or options.transform(Rearrangement))
    # ND fits any rank, but biases are not meant, unless a step asks for them or the destination is for them.
    wanted = options.dst.layout if options.dst else None
    spares_vectors = wanted is not None and not wanted.is_plain if has_steps else src is not None
    if is_unnamed and spares_vectors and outline.rank < (1 if wanted and len(wanted.logical_axes) == 1 else 2):
        return f"a rank that fits {(src or wanted or ND).name}"
    is_typed = wanted and wanted.typed_as and wanted.names_axes and not wanted.is_plain
    if src == ND and wanted and is_typed and not tensor.record and outline.rank != len(wanted.logical_axes):
        return f"a rank that fits {wanted.name}"
    return None


def _fits_source(rank: int, src: Spec, options: Options) -> bool:
    present = options.parameters.reshape_type or src.parameters.reshape_type or src.layout.logical_axes
    layout, destination = src.layout, options.dst.layout if options.dst else None
    if layout.is_plain and layout.typed_as and destination is None:  # so that the planner says why it is no layout
        return True
    if takes_leading_axes(layout, destination):
        return rank >= len(present)
    return layout.fits_rank(rank) or (layout.is_plain and rank == len(present))


def saved_merged(tensors: Sequence[Tensor], options: Options) -> set[str]:
    """Where no tensor has the rank of a packed --from, those whose shapes are its shape with axes merged."""
    if options.src is None or options.src.layout.is_plain or options.origin_shape is None:
        return set()
    if any(options.src.layout.fits_rank(len(tensor.shape)) for tensor in tensors):
        return set()
    names = set()
    for tensor in tensors:
        with suppress(FmtError):
            if plan_data(tensor, options).source.merged_shape:
                names.add(tensor.name)
    return names


def _record_misfit(tensor: Tensor, options: Options) -> str | None:
    record, rank = tensor.record, len(tensor.shape)
    if options.restore and tensor.first_name is not None:
        return None
    if record is None:
        return None if tensor.record_fault else f"a layout record; give {flag('src')}"
    if isinstance(record, Label) and record.layout == ND and options.dst:  # such as a bias in a dump
        named_rank = len(options.dst.layout.logical_axes) if options.dst.layout.typed_as else 4
        fits = rank == named_rank if options.dst.layout.names_axes else rank >= 2
        return None if fits else f"a rank that fits {options.dst.layout.name}"
    if isinstance(record, Label) and record.origin == ND and options.dst and options.dst.layout.is_plain:
        # Such as a packed matrix among the kernels of an offline model.
        fits = record.origin_shape is None or options.dst.layout.fits_rank(len(record.origin_shape))
        return None if fits else f"a rank that fits {options.dst.layout.name}"
    return None


def _outline(tensor: Tensor, options: Options) -> Outline:
    shape, layout = tensor.shape, options.src.layout if options.src else None
    if tensor.record and not tensor.record.layout.is_plain:
        shape = tensor.record.origin_shape or options.origin_shape or shape
    elif layout and not layout.is_plain:
        shape = options.origin_shape or shape
    return Outline(options.dtype or tensor.dtype, len(shape), layout)


def named_by(dtype: DType, tensors: Sequence[Tensor]) -> set[str]:
    """The tensors that --dtype is for: of those that have its width, the kind that is likeliest to hold other bits."""
    if dtype.is_narrow:
        integers = [tensor for tensor in tensors if can_hold(tensor.dtype, dtype) and not tensor.own_record]
        usual = [tensor for tensor in integers if tensor.dtype.bits in (8, 32)]
        if integers:
            return {tensor.name for tensor in usual or integers}
    wide = [tensor for tensor in tensors if tensor.dtype.bits == dtype.bits or tensor.headerless]
    nameless = {tensor.name for tensor in wide if tensor.dtype.kind == "opaque"}
    free = [tensor for tensor in wide if tensor.dtype == dtype or not tensor.own_record]
    holders = {tensor.name for tensor in free if tensor.dtype.is_integer or tensor.dtype == dtype}
    return nameless or holders or {tensor.name for tensor in free}
