"""Judges one pair of tensors: reads both, compares them, and looks for the cause of a difference."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from fmtcli.dtypes import DType, opaque
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.stream import nonzero_padding, stream_threads
from fmtcli.engine.values import values_of
from fmtcli.errors import FmtError
from fmtcli.files.container import Source
from fmtcli.index.sizes import Shape, unravel
from fmtcli.jobs.diff.alignment import Alignment, alignments, logical_shape
from fmtcli.jobs.diff.comparing import Tally, compare
from fmtcli.jobs.diff.hints.explanation import Suspect
from fmtcli.jobs.diff.hints.search import LEAST_EXPLAINED, find_hint
from fmtcli.jobs.diff.hints.suspects import aligned_suspects, misfit_suspect
from fmtcli.jobs.diff.mismatch_map import MismatchMap
from fmtcli.jobs.diff.report import Mismatch, TensorDiff
from fmtcli.jobs.diff.request import Request
from fmtcli.jobs.diff.sides import Side, can_name, read_both
from fmtcli.jobs.diff.tolerance import EXACT, Tolerance, harmless, suited, wrong_elements
from fmtcli.jobs.diff.views import View
from fmtcli.jobs.fitting import misfit
from fmtcli.jobs.remarks import Log, about_tensor
from fmtcli.jobs.sampling import sample_indices
from fmtcli.layouts.packing import unpacked
from fmtcli.layouts.table import ND
from fmtcli.tensors.identify import Claim
from fmtcli.tensors.options import Options
from fmtcli.tensors.tensor import Tensor

_MOST_DIAGNOSED = 100  # tensors in a run
_GLANCED = 16  # elements


class Judge:
    """For one run of `diff`. It gathers what there is to say beside the verdicts."""

    def __init__(self, request: Request) -> None:
        self.request, self.criteria, self.threads = request, request.criteria, stream_threads(request.threads)
        self.tolerance = (self.criteria.tolerance or EXACT) if self.criteria.by_value else None  # None compares bits
        self.log = Log()
        self.maps: dict[str, MismatchMap] = {}
        self.used: set[str] = set()  # the options that have described some tensor
        self.only_rounded: Counter[Tolerance] = Counter()  # how many tensors would pass under a tolerance
        self._diagnosed = 0

    def side(self, label: str, source: Source, tensor: Tensor, is_alone: bool) -> Side:
        """Among many tensors, a side's layout and dtype are only for those that they fit."""
        layout, dtype = self.request.a if label == "A" else self.request.b
        if self.request.access.ignore_record:
            tensor = tensor.without_record()
        if not (is_alone or tensor.headerless):
            dtype = dtype if dtype and can_name(dtype, tensor) else None
            said = self.request.options.values | {"src": layout} | ({"dtype": dtype} if dtype else {})
            layout = None if misfit(tensor, Options(said)) else layout
        self.used.update(f"{label.lower()}_{name}" for name, said in (("layout", layout), ("dtype", dtype)) if said)
        return Side(label, source, tensor, layout, dtype)

    def claim(self, *sides: Side, is_alone: bool) -> Claim:
        is_described = is_alone or any(side.layout or side.tensor.headerless for side in sides)
        return (self.request.options if is_described else self.request.options.without("origin_shape")).claim

    def remark_on(self, name: str, side: Side) -> None:
        """Pass on what reading a side had to say."""
        options, reading = self.request.options, side.reading
        if side.has_unknown_dtype and side.claim.dtype and not (options.dtype or side.own_dtype):
            self.log.notes.add(name, f"{side.label} is taken to be {side.dtype.name} too; --dtype names another type")
        used = set(reading.used if reading else options.names)
        self.used |= used - {"dtype"} if side.own_dtype else used
        if reading:
            self.log.notes.add(name, *(f"{side.label}: {note}" for note in reading.notes))
            self.log.warnings.add(name, *(f"{side.label}: {warning}" for warning in reading.warnings))

    def pair(self, name: str, a: Side, b: Side, is_alone: bool) -> TensorDiff:
        for side in (a, b):
            if side.tensor.unreadable:
                with about_tensor(side.source, side.tensor):
                    raise FmtError(side.tensor.unreadable + ("" if is_alone else "; leave it out with --exclude"))
        options = self.request.options
        if a.tensor.headerless and b.tensor.headerless and not (options.dtype or a.own_dtype or b.own_dtype):
            if is_alone or self.tolerance:
                raise FmtError("both sides are raw bytes; give --dtype")
            self.log.notes.add(name, "both sides are raw and no --dtype is given, so bytes are compared")
            a.own_dtype = b.own_dtype = opaque(1)
        if any(side.tensor.dtype.is_sub_byte and not side.tensor.dtype.is_narrow for side in (a, b)):
            return self._bytes_alone(name, a, b)
        read_both(a, b, self.claim(a, b, is_alone=is_alone))
        if options.origin_shape is not None and not any(side.is_packed or side.needs_shape for side in (a, b)):
            self.log.notes.add(name, "--origin-shape is ignored: both sides have their shapes")
        for side in (a, b):
            self.remark_on(name, side)
        if self.tolerance and (a.dtype != b.dtype or a.dtype.kind != "other"):  # text and the like go by their bits
            for side in (a, b):
                with about_tensor(side.source, side.tensor):
                    side.dtype.require_values("a tolerance")
        return self._judged(name, a, b)

    def _bytes_alone(self, name: str, a: Side, b: Side) -> TensorDiff:
        """Elements of 6 bits or 1 bit are never rearranged, so the bytes that hold them are compared."""
        if (a.tensor.dtype, a.tensor.shape, a.tensor.record) != (b.tensor.dtype, b.tensor.shape, b.tensor.record):
            reason = "a type narrower than a byte, and the dtypes, shapes or layouts differ"
            return TensorDiff(name, False, reason=reason)
        self.log.notes.add(name, f"{a.tensor.dtype.name} is narrower than a byte, so bytes are compared")
        left, right = (View(side.region, opaque(1), unpacked(ND, side.region.shape)) for side in (a, b))
        mismatches = compare(left, right, None, 0, self.threads).mismatches
        return TensorDiff(name, not mismatches, mismatches, a.tensor.nbytes)

    def _judged(self, name: str, a: Side, b: Side) -> TensorDiff:
        ways = [] if a.misfit or b.misfit else alignments(a, b)
        if self.tolerance is None and a.dtype != b.dtype:
            reason = f"A is {a.dtype.name} and B is {b.dtype.name}"
            if a.dtype.has_values and b.dtype.has_values:
                reason += f"; compare them with {suited(a.dtype, b.dtype).flags}"
        elif not ways:
            reason = b.misfit or a.misfit or f"the shapes differ: A is {logical_shape(a)} and B is {logical_shape(b)}"
        else:
            return self._compared(name, a, b, ways)
        if ways:
            a_view, b_view = a.view(), b.view(ways[0].steps)
            hint = None if _looks_cast(a_view, b_view) else self._aligned_hint(a, a_view, b, b_view)
        else:
            pairs = [(side, other) for side, other in ((b, a), (a, b)) if other.reading]
            hint = self._hint(None, lambda: [misfit_suspect(side, other) for side, other in pairs])
            if not hint:
                self._ask_for_shape(name, a, b)
        return TensorDiff(name, False, hint=hint, reason=reason)

    def _compared(self, name: str, a: Side, b: Side, ways: Sequence[Alignment]) -> TensorDiff:
        """Of two ways that fit the shapes, the one with fewer mismatches counts, or the nearer by a cosine."""
        tried = []
        for way in ways:
            tried.append((*self.measured(name, a, a.view(), b, b.view(way.steps)), way))
            if not tried[-1][0].mismatches:
                break
        found, where, way = min(tried, key=lambda each: (not each[0].equal, each[0].mismatches, each[0].rmse or 0))
        if len(ways) > 1 and way.notes:
            warning = f"{way.notes[0]}, though its shape fits as it is too; --a-layout and --b-layout decide"
            self.log.warnings.add(name, warning)
        else:
            self.log.notes.add(name, *way.notes)
        if where and found.mismatches:
            self.maps[name] = where
        if not found.equal:
            found = self._explained(found, a, b, b.view(way.steps))
        if not found.hint:
            self.warn_of_data_in_padding(name, a, b)
        return found

    def measured(
        self, name: str, a: Side, a_view: View, b: Side, b_view: View
    ) -> tuple[TensorDiff, MismatchMap | None]:
        shape, where = a_view.shape, None
        elements, top = math.prod(shape), self.request.top
        if self.request.wants_maps and elements > 1:
            letters = (None if a_view.steps else a.packing.letters) or (None if b_view.steps else b.packing.letters)
            where = MismatchMap(shape, letters, a.packing, b.packing)
        tally = compare(a_view, b_view, self.tolerance, max(top, 1), self.threads, where)
        found = TensorDiff(
            name,
            self.criteria.are_met(tally.mismatches, elements, tally.figures),
            tally.mismatches,
            elements,
            tally.first[0] if tally.first else None,
            first_mismatches=tuple(_mismatch(a_view, b_view, index) for index in tally.first[:top]),
            mismatch_box=tally.spans,
        )
        return _with_figures(found, tally, shape) if a.dtype.has_values else found, where

    def _explained(self, found: TensorDiff, a: Side, b: Side, b_view: View) -> TensorDiff:
        a_view, enough = a.view(), harmless(a.dtype, b.dtype)
        is_near = found.relative_l2 is not None and found.relative_l2 < enough.rtol and not found.not_finite
        if (
            is_near
            and self.criteria.counts_mismatches
            and not compare(a_view, b_view, enough, 0, self.threads).mismatches
        ):
            self.only_rounded[enough] += 1
            return found
        if (found.mismatches or 0) < max(2, LEAST_EXPLAINED * (found.elements or 0)):
            return found
        hint = self._aligned_hint(a, a_view, b, b_view)
        if not hint:
            self._ask_for_shape(found.name, a, b)
        return replace(found, hint=hint)

    def _ask_for_shape(self, name: str, a: Side, b: Side) -> None:
        options = self.request.options
        if a.tensor.headerless and b.tensor.headerless and options.shape is None and options.origin_shape is None:
            self.log.notes.add(name, "the files were compared flat; with --shape, layouts are tried too")

    def _aligned_hint(self, a: Side, a_view: View, b: Side, b_view: View) -> str | None:
        return self._hint((a_view, b_view), lambda: aligned_suspects(a, a_view, b, b_view))

    def _hint(self, aligned: tuple[View, View] | None, suspects: Callable[[], list[Suspect]]) -> str | None:
        self._diagnosed += 1
        if self._diagnosed == _MOST_DIAGNOSED + 1:
            note = f"hints were sought for the first {_MOST_DIAGNOSED} tensors that differ; --tensor chooses others"
            self.log.notes.general.append(note)
        if self._diagnosed > _MOST_DIAGNOSED:
            return None
        return find_hint(aligned, suspects(), self.criteria.tolerance, self.threads)

    def warn_of_data_in_padding(self, name: str, *sides: Side) -> None:
        """Where only options describe a packed tensor, wrong ones can fit its size, and take weights for padding."""
        for side in sides:
            assert side.reading
            if (
                side.needs_shape
                and side.packing.padding
                and nonzero_padding(side.region, side.packing, self.threads)[0]
            ):
                self.log.warnings.add(
                    name,
                    f"{side.label}: read without groups, its padding is not zero, so weights may have been left out; "
                    "if it was packed with groups, give --groups"
                    if side.reading.assumes_ungrouped
                    else f"{side.label}: its padding is not zero, and is not compared; "
                    "if that is data, check --origin-shape and C0",
                )


def _looks_cast(a: View, b: View) -> bool:
    """Whether a few elements of two types agree as well as a cast leaves them."""
    indices = list(sample_indices(a.shape, _GLANCED))
    if not (indices and a.dtype.has_values and b.dtype.has_values):
        return True
    return not wrong_elements(
        a.elements(indices), a.dtype, b.elements(indices), b.dtype, suited(a.dtype, b.dtype)
    ).any()


def _with_figures(found: TensorDiff, tally: Tally, shape: Shape) -> TensorDiff:
    figures = tally.figures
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


def _shown(element: Bytes, dtype: DType) -> str:
    bits = f"0x{element[::-1].tobytes().hex()}"
    return f"{values_of(element, dtype)[0]!s} ({bits})" if dtype.has_values else bits


def _mismatch(a: View, b: View, index: Shape) -> Mismatch:
    a_place, b_place = (unravel(view.offset(index), view.packing.shape) for view in (a, b))
    a_value, b_value = (_shown(view.elements([index]), view.dtype) for view in (a, b))
    return Mismatch(index, a_place, b_place, a_value, b_value)
