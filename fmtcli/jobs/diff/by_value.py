"""Pairs the tensors of two files by their values.

A few elements of each tensor rule out nearly every pair, so a tensor is usually read in full only once.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from fmtcli.dtypes import opaque
from fmtcli.engine.arithmetic import values_of
from fmtcli.engine.arrays import Array
from fmtcli.errors import FmtError, counted, some_of
from fmtcli.files.container import Source
from fmtcli.folding import fold_names
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, sample_indices
from fmtcli.index.steps import Reshape, Steps, Transpose, inverse, reorder, shape_after, simplified
from fmtcli.jobs.diff.comparing import measured
from fmtcli.jobs.diff.judging import Judge
from fmtcli.jobs.diff.report import TensorDiff
from fmtcli.jobs.diff.request import EXACT, suited
from fmtcli.jobs.diff.sides import Side, SideFile, read_alone
from fmtcli.tensors.tensor import Tensor
from fmtcli.values.value import Value

_SAMPLED = 24
_NEAREST_TRIED = 3  # where some elements may differ, so that no single one rules a tensor out


@immutable()
class _Squeezed:
    """One way to see a tensor, without its axes of 1."""

    side: Side
    steps: Steps
    shape: Shape
    is_transposed: bool = False

    @property
    def value(self) -> Value:
        """Of a copy of the side, so that only the files in use stay open."""
        return replace(self.side).value.moved(self.steps)


def _squeezed_forms(side: Side) -> list[_Squeezed]:
    """As it is, as it was before its conversions, and with named axes in one common order."""
    assert side.reading
    origin_shape, letters, first = side.packing.origin_shape, side.packing.letters, side.reading.record.history
    ways: list[Steps] = [(), inverse(first.steps, first.shape)]
    if letters and set(letters) <= set("NCDHW"):
        ways.append(reorder(letters, origin_shape, "NCDHW"))
    forms = {}
    for way in ways:
        shape = tuple(size for size in shape_after(way, origin_shape) if size != 1)
        steps = simplified((*way, Reshape(shape)), origin_shape)
        forms[steps] = _Squeezed(side, steps, shape)
    return list(forms.values())


def _numbers(value: Value, indices: list[Shape]) -> Array:
    """Numbers that are near each other wherever the elements are."""
    if not indices:
        return np.empty(0)
    elements = value.elements(indices)
    if not value.dtype.has_values:
        return elements.reshape(len(indices), -1).sum(axis=1, dtype=np.float64)  # type: ignore[no-any-return]
    values = values_of(elements, value.dtype)
    if values.dtype.kind == "c":
        values = np.abs(values.astype(np.complex128))
    return values.astype(np.float64)


class _Shelf:
    """The tensors of A that have one shape, and types that can be compared with the same others."""

    def __init__(self) -> None:
        self.forms: list[_Squeezed] = []

    @cached_property
    def indices(self) -> list[Shape]:
        return list(sample_indices(self.forms[0].shape, _SAMPLED))

    @cached_property
    def samples(self) -> Array:
        """A row for each index."""
        return np.stack([_numbers(form.value, self.indices) for form in self.forms], axis=1)


class _Finder:
    """Finds a partner among the sides of A for each side of B."""

    def __init__(self, judge: Judge, sides: list[Side]) -> None:
        self.judge, self.taken = judge, set[str]()
        # If every element must agree, one sampled element is enough to rule a tensor out.
        self.is_strict = judge.criteria.counts_mismatches and not judge.criteria.max_mismatch
        self.shelves: dict[Shape, dict[Hashable, _Shelf]] = defaultdict(lambda: defaultdict(_Shelf))
        for side in sides:
            for form in _squeezed_forms(side):
                self.shelves[form.shape][self._kind(side)].forms.append(form)

    def _kind(self, side: Side) -> Hashable:
        """Only tensors of one kind can agree. By value, all numbers are one kind."""
        return None if self.judge.criteria.by_value and side.dtype.has_values else side.dtype

    def _may_agree(self, a: Array, b: float) -> Array:
        limit = self.judge.criteria.tolerance or EXACT
        return np.isclose(a, b, limit.rtol + 1e-15, limit.atol, equal_nan=True)  # the numbers were rounded to float64

    def _candidates(self, shelf: _Shelf, value: Value) -> list[_Squeezed]:
        own, rows = _numbers(value, shelf.indices), np.arange(len(shelf.forms))
        if self.is_strict:
            for theirs, number in zip(shelf.samples, own):
                rows = rows[self._may_agree(theirs[rows], number)]
        else:
            distances = self._distances(np.nan_to_num(shelf.samples), np.nan_to_num(own))
            rows = np.argsort(distances, kind="stable")[:_NEAREST_TRIED]
        return [shelf.forms[row] for row in rows]

    def _distances(self, theirs: Array, own: Array) -> Array:
        """How far each column of `theirs` is from `own`, by the measure that will judge the pair."""
        if self.judge.criteria.counts_mismatches:
            usual = np.abs(own).mean() if own.size else 0  # a limit, so that one bad element does not decide
            return np.asarray(np.abs(theirs - own[:, None]).clip(max=usual).sum(axis=0))
        lengths = np.linalg.norm(theirs, axis=0).clip(1e-300)
        return np.asarray(-(own @ theirs) / lengths)  # in the order of the cosines, the highest first

    def _search(self, b: Side, form: _Squeezed, shelf: _Shelf) -> TensorDiff | None:
        name, value = b.tensor.name, b.value.moved(form.steps)
        waiting = self._candidates(shelf, value)
        # Among equal tensors, such as biases of zero, each should find its own.
        waiting.sort(key=lambda each: (each.side.tensor.name != name, each.side.tensor.name in self.taken))
        while waiting:
            first, *waiting = waiting
            a = replace(first.side)
            found = measured(name, a.value.moved(first.steps), value, self.judge.request, self.judge.threads)
            if found.equal:
                self.taken.add(a.tensor.name)
                self.judge.remark_on(name, a)
                hint = "transposed" if form.is_transposed else None
                return self.judge.confirmed(replace(found, paired_with=a.tensor.name, hint=hint), a, b)
            if self.is_strict and found.first_index is not None:  # the sample missed what tells these tensors apart
                index = [found.first_index]
                (own,) = _numbers(value, index)
                waiting = [each for each in waiting if self._may_agree(_numbers(each.value, index), own)[0]]
        return None

    def partner_of(self, b: Side) -> TensorDiff:
        forms = _squeezed_forms(b)
        if len(forms[0].shape) == 2:  # an export often holds the weight of a linear layer transposed
            forms.append(_Squeezed(b, (*forms[0].steps, Transpose((1, 0))), forms[0].shape[::-1], is_transposed=True))
        forms = [form for form in forms if form.shape in self.shelves]
        shelves = [(form, self.shelves[form.shape].get(self._kind(b))) for form in forms]
        for form, shelf in shelves:
            if shelf and (found := self._search(b, form, shelf)) is not None:
                return found
        reason = "A has tensors of this shape, but none agrees" if forms else "A has no tensor of this shape"
        others = [shelf.forms[0].side.dtype for form in forms for shelf in self.shelves[form.shape].values()]
        castable = [dtype for dtype in others if dtype != b.dtype and dtype.has_values and b.dtype.has_values]
        if castable and not self.judge.criteria.by_value:
            reason += f"; to compare with {castable[0].name}, give {suited(castable[0], b.dtype).flags}"
        return TensorDiff(b.tensor.name, False, reason=reason)


def _read(judge: Judge, file: SideFile, tensor: Tensor) -> Side:
    """Among many, a tensor that cannot be read gets its `misfit`, and does not stop the search."""
    is_alone = len(file.source.tensors) == 1
    side = file.side(tensor, is_alone)
    try:
        side.tensor.require_readable()
        if tensor.dtype.is_sub_byte and not tensor.dtype.is_narrow:
            raise FmtError(f"{tensor.dtype.name} is compared only as bytes, by name")
        read_alone(side)
        if side.misfit:
            side.misfit = f"'{tensor.name}' of {side.label} does not fit its layout: {side.misfit}"
    except FmtError as error:
        if is_alone:
            raise
        side.misfit = str(error)
    judge.used |= side.used
    return side


def compare_by_value(judge: Judge, a: Source, b: Source) -> Iterator[TensorDiff]:
    """--tensor and --exclude choose among the tensors of B."""
    a_file = SideFile("A", a, a.tensors, judge.request)
    sides = [_read(judge, a_file, tensor) for tensor in a.tensors]
    finder = _Finder(judge, [side for side in sides if side.reading])
    for side in sides:
        if side.misfit:
            judge.log.warn(side.misfit)
    listed = {tensor.name: tensor for tensor in b.tensors}
    for name in b.other_tensor_files:
        listed[name] = Tensor(name, opaque(1), (), unreadable="this file is no part of the checkpoint; give it as B")
    chosen = judge.request.names.apply(list(listed.values()), judge.log)
    b_file = SideFile("B", b, chosen, judge.request)
    for tensor in chosen:
        side = _read(judge, b_file, tensor)
        judge.remark_on(tensor.name, side)
        with np.errstate(all="ignore"):
            found = TensorDiff(tensor.name, False, reason=side.misfit) if side.misfit else finder.partner_of(side)
        yield found
    for source in (a, b):
        source.check_data()
    if left := [tensor.name for tensor in a.tensors if tensor.name not in finder.taken]:
        judge.log.note(f"A has {counted(len(left), 'tensor')} left over: {some_of(fold_names(left))}")
