"""Compares two files by logical position, whatever their layouts and containers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from fmtcli.dtypes import DType, opaque
from fmtcli.engine import values
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.stream import stream_threads
from fmtcli.engine.windows import feed
from fmtcli.errors import FmtError
from fmtcli.files.container import Source
from fmtcli.files.opening import Access, open_source
from fmtcli.index.mapping import identity
from fmtcli.index.sizes import Shape, unravel
from fmtcli.index.steps import Steps, inverse, moved_index
from fmtcli.jobs.diff.comparing import Judge, Tally, Tolerance, compare
from fmtcli.jobs.diff.hints.readings import diagnose
from fmtcli.jobs.diff.mismatch_map import MismatchMap
from fmtcli.jobs.diff.sides import Alignment, Side, alignments, logical_shape, read_both
from fmtcli.jobs.fitting import misfit
from fmtcli.jobs.names import NameFilter
from fmtcli.jobs.remarks import Remarks, about_tensor
from fmtcli.jobs.sampling import element_at
from fmtcli.layouts.connecting import unpacking
from fmtcli.layouts.names import Spec
from fmtcli.tensors.options import Options
from fmtcli.tensors.tensor import Tensor

_DIAGNOSED_SHARE = 0.1  # a wrong reading leaves some elements right: with two groups taken for one, half of them
_MOST_DIAGNOSED = 50  # tensors in a file


@dataclass(frozen=True)
class Mismatch:
    index: Shape  # in A's logical axis order
    a_index: Shape  # as stored
    b_index: Shape
    a: str  # the value and its bits
    b: str


@dataclass(frozen=True)
class TensorDiff:
    """`mismatches` is None where no elements were compared, and `reason` then says why."""

    name: str
    equal: bool
    mismatches: int | None = None
    elements: int | None = None
    first_index: Shape | None = None
    max_abs_error: float | None = None  # over the elements that are finite on both sides
    max_rel_error: float | None = None
    not_finite: int = 0
    hint: str | None = None
    reason: str | None = None
    first_mismatches: tuple[Mismatch, ...] = ()


@dataclass(frozen=True)
class DiffResult:
    equal: bool
    tensors: tuple[TensorDiff, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


@dataclass
class Comparison:
    """One run of `diff`."""

    options: Options
    a_layout: Spec | None = None
    b_layout: Spec | None = None
    tolerance: Tolerance | None = None
    names: NameFilter = field(default_factory=NameFilter)
    access: Access = field(default_factory=Access)
    threads: int | None = None
    maps: dict[str, MismatchMap] | None = None  # if set, it gets one for each tensor with mismatches
    notes: Remarks = field(default_factory=Remarks)
    warnings: Remarks = field(default_factory=Remarks)
    used: set[str] = field(default_factory=set)  # the options that have described some tensor
    diagnosed: int = 0

    def run(self, a_path: str, b_path: str) -> DiffResult:
        if a_path == b_path == "-":
            raise FmtError("only one side can come from stdin")
        with open_source(a_path, self.access) as a, open_source(b_path, self.access) as b:
            self.notes.general += a.notes + b.notes
            results = tuple(self._pair(a, left, b, right) for left, right in self._pairs(a, b))
        if not results:
            raise FmtError("there are no tensors to compare")
        self.warnings.general += self.options.ignored(self.used | {"origin_shape"})  # which has a note of its own
        many = len(results) > 1
        return DiffResult(
            all(each.equal for each in results), results, self.notes.lines(many), self.warnings.lines(many)
        )

    def _pairs(self, a: Source, b: Source) -> Iterator[tuple[Tensor | None, Tensor | None]]:
        chosen = {tensor.name for tensor in self.names.apply(a.tensors + b.tensors, self.warnings.general)}
        # --tensor spares a file of one tensor, so that it can pick that tensor's partner from a file of many.
        alone = [source.tensors[0] for source in (a, b) if chosen and len(source.tensors) == 1]
        spared = NameFilter(excluded=self.names.excluded).apply(alone, [])
        left, right = (
            {each.name: each for each in source.tensors if each.name in chosen or each in spared} for source in (a, b)
        )
        if len(left) == len(right) == 1 and spared:
            yield next(iter(left.values())), next(iter(right.values()))
        else:
            yield from ((left.get(name), right.get(name)) for name in left | right)

    def _side(self, label: str, source: Source, tensor: Tensor, layout: Spec | None, is_alone: bool) -> Side:
        if self.access.ignore_record:
            tensor = tensor.without_record()
        fits = is_alone or not misfit(tensor, Options(self.options.values | {"src": layout}))
        return Side(label, source, tensor, layout if fits else None)

    def _pair(self, a_file: Source, left: Tensor | None, b_file: Source, right: Tensor | None) -> TensorDiff:
        if left is None or right is None:
            present = left or right
            assert present
            return TensorDiff(present.name, False, reason=f"only in {'A' if left else 'B'}")
        name = right.name if len(a_file.tensors) < len(b_file.tensors) else left.name
        is_alone = 1 in (len(a_file.tensors), len(b_file.tensors)) or name in self.names.wanted
        a, b = (
            self._side("A", a_file, left, self.a_layout, is_alone),
            self._side("B", b_file, right, self.b_layout, is_alone),
        )
        if left.unreadable or right.unreadable:
            side = a if left.unreadable else b
            with about_tensor(side.source, side.tensor):
                raise FmtError(f"{side.tensor.unreadable}" + ("" if is_alone else "; leave it out with --exclude"))
        if left.headerless and right.headerless and self.options.dtype is None:
            raise FmtError("both sides are raw bytes; give --dtype and --origin-shape")
        if left.dtype.is_sub_byte or right.dtype.is_sub_byte:
            return self._bytes_alone(name, a, b)
        is_described = is_alone or a.layout or b.layout
        read_both(a, b, (self.options if is_described else self.options.without("origin_shape")).claim)
        if self.options.origin_shape is not None and not (a.is_packed or b.is_packed or a.needs_shape or b.needs_shape):
            self.notes.add(name, "--origin-shape is ignored: both sides have their shapes")
        for side in (a, b):
            if side.has_unknown_dtype and side.claim.dtype and not self.options.dtype:
                self.notes.add(name, f"{side.label} is taken to be {side.dtype.name} too; --dtype names another type")
            self.used.update(side.reading.used if side.reading else self.options.names)
            if side.reading:
                self.notes.add(name, *(f"{side.label}: {note}" for note in side.reading.notes))
                self.warnings.add(name, *(f"{side.label}: {warning}" for warning in side.reading.warnings))
        return self._judge(name, a, b)

    def _bytes_alone(self, name: str, a: Side, b: Side) -> TensorDiff:
        """Elements narrower than a byte are never rearranged, so the bytes that hold them are compared."""
        if (a.tensor.dtype, a.tensor.shape, a.tensor.record) != (b.tensor.dtype, b.tensor.shape, b.tensor.record):
            return TensorDiff(
                name, False, reason="a type narrower than a byte, and the dtypes, shapes or layouts differ"
            )
        self.notes.add(name, f"{a.tensor.dtype.name} is narrower than a byte, so bytes are compared")
        left, right = (feed(side.region, identity(side.region.shape)) for side in (a, b))
        tally = compare(left, right, Judge(opaque(1), opaque(1), None), stream_threads(self.threads))
        return TensorDiff(name, not tally.mismatches, tally.mismatches, a.tensor.nbytes)

    def _judge(self, name: str, a: Side, b: Side) -> TensorDiff:
        if self.tolerance is None and a.dtype != b.dtype:
            advice = "; --atol 0 compares their values" if a.dtype.has_values and b.dtype.has_values else ""
            return TensorDiff(name, False, reason=f"A is {a.dtype.name} and B is {b.dtype.name}{advice}")
        if self.tolerance and (a.dtype != b.dtype or a.dtype.kind != "other"):  # text and the like go by their bits
            for side in (a, b):
                with about_tensor(side.source, side.tensor):
                    side.dtype.require_values("a tolerance")
        judge = Judge(a.dtype, b.dtype, self.tolerance)
        if a.misfit or b.misfit:
            suspect, trusted = (b, a) if b.misfit else (a, b)
            hint = self._hint(suspect, trusted, None, judge, []) if trusted.reading else None
            return TensorDiff(name, False, hint=hint, reason=suspect.misfit)
        if ways := alignments(a, b):
            return self._compare(name, a, b, ways, judge)
        hint = self._hint(b, a, None, judge, []) or self._hint(a, b, None, judge, [])
        reason = f"the shapes differ: A is {logical_shape(a)} and B is {logical_shape(b)}"
        return TensorDiff(name, False, hint=hint, reason=reason)

    def _compare(self, name: str, a: Side, b: Side, ways: list[Alignment], judge: Judge) -> TensorDiff:
        """Of two ways that fit the shapes, the one with fewer mismatches counts."""
        tried = []
        for way in ways:
            where = None
            if self.maps is not None and math.prod(a.packing.origin_shape) > 1:
                letters = a.packing.letters or (None if way.steps else b.packing.letters)
                where = MismatchMap(a.packing.origin_shape, letters, a.packing, b.packing)
            feeds = feed(a.region, unpacking(a.packing)), feed(b.region, unpacking(b.packing, way.steps))
            tally = compare(*feeds, judge, stream_threads(self.threads), where)
            tried.append((tally, way, where))
            if not tally.mismatches:
                break
        tally, way, where = min(tried, key=lambda each: each[0].mismatches)
        if len(ways) > 1 and way.notes:
            self.warnings.add(
                name, f"{way.notes[0]}, though its shape fits as it is too; --a-layout and --b-layout decide"
            )
        else:
            self.notes.add(name, *way.notes)
        if where and self.maps is not None and tally.mismatches:
            self.maps[name] = where
        return self._result(name, a, b, way.steps, judge, tally)

    def _result(self, name: str, a: Side, b: Side, steps: Steps, judge: Judge, tally: Tally) -> TensorDiff:
        shape, back = a.packing.origin_shape, inverse(steps, b.packing.origin_shape)
        elements = math.prod(shape)
        equal = tally.mismatches <= (self.tolerance.share * elements if self.tolerance else 0)
        in_b = [moved_index(back, index, shape) for index in tally.first]
        hint = None
        if not equal and tally.mismatches >= max(2, _DIAGNOSED_SHARE * elements):
            attempts = [(b, a, back, judge, in_b), (a, b, steps, judge, tally.first)]
            for attempt in sorted(attempts, key=lambda attempt: not attempt[0].is_packed):
                hint = hint or self._hint(*attempt)
        # Equal bits are not subtracted, so they leave no error in the tally.
        if not tally.mismatches and not tally.not_finite and a.dtype.has_values:
            tally.max_abs_error, tally.max_rel_error = tally.max_abs_error or 0.0, tally.max_rel_error or 0.0
        return TensorDiff(
            name,
            equal,
            tally.mismatches,
            elements,
            tally.first[0] if tally.first else None,
            tally.max_abs_error,
            tally.max_rel_error,
            tally.not_finite,
            hint,
            first_mismatches=tuple(_mismatch(a, index, b, other) for index, other in zip(tally.first, in_b)),
        )

    def _hint(self, suspect: Side, trusted: Side, steps: Steps | None, judge: Judge, wrong: list[Shape]) -> str | None:
        self.diagnosed += 1
        if self.diagnosed > 2 * _MOST_DIAGNOSED:
            return None
        return diagnose(suspect, trusted, steps, judge, wrong, stream_threads(self.threads))


def _shown(element: Bytes, dtype: DType) -> str:
    bits = f"0x{element[::-1].tobytes().hex()}"
    return f"{values.values_of(element, dtype)[0]!s} ({bits})" if dtype.has_values else bits


def _mismatch(a: Side, index: Shape, b: Side, b_index: Shape) -> Mismatch:
    sides = ((a, index), (b, b_index))
    a_place, b_place = (unravel(side.packing.offset(at), side.packing.shape) for side, at in sides)
    a_value, b_value = (_shown(element_at(side.region, side.packing, at), side.dtype) for side, at in sides)
    return Mismatch(index, a_place, b_place, a_value, b_value)
