"""Turns one pass over two tensors into their entry in the result: the verdict, the figures and the first mismatches."""

import math
from dataclasses import replace

from fmtcli.dtypes import DType
from fmtcli.engine.figures import Figures
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.values import values_of
from fmtcli.index.sizes import Shape, unravel
from fmtcli.jobs.diff.comparing import compare
from fmtcli.jobs.diff.mismatch_map import MismatchMap
from fmtcli.jobs.diff.report import Mismatch, TensorDiff
from fmtcli.jobs.diff.request import Request
from fmtcli.jobs.diff.views import View


def measured(name: str, a: View, b: View, request: Request, threads: int) -> tuple[TensorDiff, MismatchMap | None]:
    """The entry has no hint yet. There is a map only if the request wants maps."""
    elements, criteria = math.prod(a.shape), request.criteria
    where = None
    if request.wants_maps and elements > 1:
        where = MismatchMap(a.shape, _letters(a) or _letters(b), a.packing, b.packing)
    tally = compare(a, b, criteria.element_tolerance, max(request.top, 1), threads, where)
    found = TensorDiff(
        name,
        equal=criteria.are_met(tally.mismatches, elements, tally.figures),
        mismatches=tally.mismatches,
        elements=elements,
        first_index=tally.first[0] if tally.first else None,
        first_mismatches=tuple(_mismatch(a, b, index) for index in tally.first[: request.top]),
        mismatch_box=tally.spans,
    )
    if a.dtype.has_values:
        found = _with_figures(found, tally.figures, a.shape)
    return found, where


def _letters(view: View) -> str | None:
    """The names of the axes that are compared. Steps may have moved them."""
    return None if view.steps else view.packing.letters


def _with_figures(found: TensorDiff, figures: Figures | None, shape: Shape) -> TensorDiff:
    if figures is None or not found.elements:  # the same bits
        found = replace(found, max_abs_error=0.0, max_rel_error=0.0)
    if figures is None:
        return found
    found = replace(found, not_finite=figures.not_finite, cosine=figures.cosine, relative_l2=figures.relative_l2)
    if not figures.finite:
        return found
    is_only_against_zero = figures.max_abs_error > 0 and not figures.max_rel_error
    return replace(
        found,
        rmse=figures.rmse,
        max_abs_error=figures.max_abs_error,
        max_rel_error=None if is_only_against_zero else figures.max_rel_error,
        max_abs_index=unravel(figures.max_abs_offset, shape),
    )


def _mismatch(a: View, b: View, index: Shape) -> Mismatch:
    return Mismatch(
        index,
        a_index=unravel(a.offset(index), a.packing.shape),
        b_index=unravel(b.offset(index), b.packing.shape),
        a=_shown(a.elements([index]), a.dtype),
        b=_shown(b.elements([index]), b.dtype),
    )


def _shown(element: Bytes, dtype: DType) -> str:
    bits = f"0x{element[::-1].tobytes().hex()}"
    return f"{values_of(element, dtype)[0]!s} ({bits})" if dtype.has_values else bits
