"""Finds the explanation that fits best. A few probes and then a sample sift them, and every element has the last word.

Agreement alone is not enough, since two sparse or nearly constant tensors agree however they are read. An explanation
must also do much better than the tensors do as they are, and than their elements do when paired by chance.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from fmtcli.dtypes import DType
from fmtcli.engine.arithmetic import values_of
from fmtcli.engine.figures import Mask
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape
from fmtcli.jobs.diff.comparing import cut, scan
from fmtcli.jobs.diff.hints import faults, patterns
from fmtcli.jobs.diff.hints.explanation import Explanation, Remembered, Suspect, sample_of
from fmtcli.jobs.diff.hints.readings import as_believed, readings
from fmtcli.jobs.diff.request import EXACT, Tolerance, harmless, rounded_up, rounding, wrong_elements
from fmtcli.values.value import Value

_MOST_WRONG = 0.1  # of the elements, under an explanation that is named
_MOST_WRONG_IN_SAMPLE = 0.2
_MOST_WRONG_IN_PROBES = 0.6
LEAST_EXPLAINED = 0.02  # fewer mismatches than this are bad elements, and not a fault of the whole
_LEAST_GAIN = 3  # an explanation divides the mismatches by this
_LEAST_EVIDENCE = 12.0  # minus the logarithm of the odds that chance does as well
_FIRST_PROBES, _PROBES = 4, 16
_CHANCE_PAIRINGS = 8
_MOST_FULL_CHECKS = 4
_NOISE = (1e-3, 0.125)  # the least and the most that is put down to arithmetic, relative to a value


@immutable()
class _Likely:
    """An explanation that the sample bears out."""

    explanation: Explanation
    tolerance: Tolerance | None
    in_sample: float  # the share that is wrong, as in the next two
    as_it_is: float
    by_chance: float


@immutable()
class _Checked:
    """An explanation that was checked over every element."""

    mismatches: int
    likely: _Likely


def find_hint(
    aligned: tuple[Value, Value] | None, suspects: Sequence[Suspect], tolerance: Tolerance | None, threads: int
) -> str | None:
    """`aligned` is A and B as they were compared, if their shapes fit. The likelier suspect comes first."""
    with np.errstate(all="ignore"):
        # Where the shapes differ, each suspect is read with another shape, and so has a search of its own.
        groups = [suspects] if aligned else [[each] for each in suspects]
        for group in groups:
            shape = (aligned[0] if aligned else group[0].trusted).shape
            if math.prod(shape) > 1:
                search = _Search(shape, aligned, tolerance, threads)
                if best := search.best(_explanations(aligned, group)):
                    return search.worded(best)
    return None


def find_pattern(a: Value, b: Value, tolerance: Tolerance | None, threads: int) -> str | None:
    """For wrong elements that no explanation of the whole tensor accounts for."""
    with np.errstate(all="ignore"):
        search = _Search(a.shape, (a, b), tolerance, threads)
        limit = search.beyond_noise()
        if not search.may_have_pattern(limit):
            return None
        survey = patterns.Survey(a, b, limit, threads)
        if not survey.wrong:
            return None
        if words := "; ".join(filter(None, (patterns.one_value(survey), patterns.period(survey)))):
            return f"{words}; the others agree within {limit.flags}" if limit and limit != tolerance else words
        for tile in patterns.wrong_tiles(survey):
            parts = Remembered(cut(a, tile)), Remembered(cut(b, tile))
            search = _Search(parts[0].shape, parts, tolerance, threads)
            if best := search.best(patterns.other_tiles(a, b, tile)):
                return search.worded(best)
    return None


def _explanations(aligned: tuple[Value, Value] | None, suspects: Sequence[Suspect]) -> Iterator[Explanation]:
    """Of two that fit equally, the earlier is named. So the simple ones come first, which are also the cheap ones."""
    believed = [(suspect, reread) for suspect in suspects if (reread := as_believed(suspect))]
    if aligned:
        yield from faults.factors(*aligned)
        yield from faults.mirrors(*aligned)
    for fault in (faults.spare_bytes, faults.dtypes, faults.nibbles, faults.pitches):
        for suspect, reread in believed:
            yield from fault(suspect, reread)
    for suspect in suspects:
        yield from readings(suspect)
    if all(reread.packing.is_unpacked and not suspect.steps for suspect, reread in believed):
        believed = sorted(believed, key=lambda each: each[0].label)[:1]  # it is one shift seen twice; B is the golden
    for suspect, reread in believed:
        yield from faults.shifts(suspect, reread)


def _wrong(a: Value, b: Value, indices: Sequence[Shape], tolerance: Tolerance | None) -> Mask:
    return wrong_elements(a.elements(indices), a.dtype, b.elements(indices), b.dtype, tolerance)


class _Search:
    def __init__(
        self, shape: Shape, aligned: tuple[Value, Value] | None, given: Tolerance | None, threads: int
    ) -> None:
        self.aligned, self.given, self.threads = aligned, given, threads
        self.elements, self.sample = math.prod(shape), sample_of(shape)
        self._usual_sizes: dict[Value, float] = {}

    def best(self, explanations: Iterable[Explanation]) -> _Checked | None:
        """With no tolerance given, an exact explanation is sought first, and then one that allows for noise."""
        if self.given:
            return self._best(explanations, self._as_given, self.given)
        first, again = itertools.tee(explanations)
        ignored = noise = None
        if self.aligned:
            a, b = self.aligned
            ignored, noise = harmless(a.dtype, b.dtype), self._noise(a.dtype, b.dtype, b)
        exact = self._best(first, lambda _: None, ignored)
        if self.aligned and not noise:
            return exact
        if exact is None:
            return self._best(again, self._noise_in, noise)
        if not exact.mismatches or exact.likely.tolerance:
            return exact
        # What an explanation leaves may be only rounding, as with a factor of 1/3.
        noisy = self._best([exact.likely.explanation], self._noise_in, noise)
        return noisy if noisy and noisy.mismatches * _LEAST_GAIN <= exact.mismatches else exact

    def beyond_noise(self) -> Tolerance | None:
        """What makes an element wrong. If no tolerance is given, and the sample shows noise, more than that."""
        assert self.aligned
        a, b = self.aligned
        if self.given or not (noise := self._noise(a.dtype, b.dtype, b)):
            return self.given
        differs = _wrong(a, b, self.sample, None)
        is_slight = differs & ~_wrong(a, b, self.sample, noise)
        return noise if is_slight.sum() > _MOST_WRONG * max(differs.sum(), _PROBES) else None

    def may_have_pattern(self, tolerance: Tolerance | None) -> bool:
        """Where nearly all is wrong, only one value can be. The sample shows that, which saves a pass."""
        assert self.aligned
        wrong = _wrong(*self.aligned, self.sample, tolerance)
        rows = (side.elements(self.sample).reshape(wrong.size, -1)[wrong] for side in self.aligned)
        return bool(wrong.mean() < 1 - _MOST_WRONG / 2 or any((each == each[0]).all() for each in rows))

    def _as_given(self, explanation: Explanation) -> Tolerance | None:
        return self.given and self.given.at_least(explanation.slack or EXACT)

    def _noise_in(self, explanation: Explanation) -> Tolerance | None:
        return self._noise(explanation.a.dtype, explanation.b_dtype or explanation.b.dtype, explanation.trusted)

    def _noise(self, a: DType, b: DType, trusted: Value) -> Tolerance | None:
        """What two sound ways to compute a tensor may differ by: some roundings, of a value or of a usual value."""
        step = rounding(a, b).rtol
        if not (step and a.has_values and b.has_values):
            return None
        if trusted not in self._usual_sizes:
            sizes = np.abs(values_of(trusted.elements(self.sample), trusted.dtype).astype(np.complex128))
            sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
            self._usual_sizes[trusted] = float(np.median(sizes)) if sizes.size else 0.0
        rtol = rounded_up(min(max(5 * step, _NOISE[0]), _NOISE[1]))
        return Tolerance(rounded_up(rtol * self._usual_sizes[trusted]), rtol)

    def _probes(self, tolerance: Tolerance | None) -> Sequence[Shape]:
        """Elements that are wrong as it is, and so tell explanations apart. There are none if too few are wrong."""
        if not self.aligned:
            return self.sample[:_PROBES]
        wrong = np.flatnonzero(_wrong(*self.aligned, self.sample, tolerance))
        if wrong.size < max(2, LEAST_EXPLAINED * len(self.sample)):
            return []
        # A zero would find its like under almost any reading of a sparse tensor, or in padding.
        not_zero = []
        for side in self.aligned:
            elements = side.elements(self.sample).reshape(len(self.sample), -1)
            not_zero.append(wrong[elements[wrong].any(axis=1)][:_PROBES])
        by_turns = itertools.chain.from_iterable(itertools.zip_longest(*not_zero))
        return [self.sample[at] for at in dict.fromkeys(by_turns) if at is not None][:_PROBES]

    def _best(
        self,
        explanations: Iterable[Explanation],
        tolerance_of: Callable[[Explanation], Tolerance | None],
        ignored: Tolerance | None,
    ) -> _Checked | None:
        """`ignored` is the difference between A and B that needs no explanation."""
        probes = self._probes(ignored)
        if not probes:
            return None
        checked: list[_Checked] = []
        waiting: list[_Likely] = []
        for explanation in explanations:
            likely = self._sifted(explanation, tolerance_of(explanation), probes)
            if likely and likely.in_sample and likely.tolerance is None:  # if that is rounding, it saves a pass
                noisy = self._sifted(explanation, self._noise_in(explanation), probes)
                likely = noisy if noisy and noisy.in_sample * _LEAST_GAIN <= likely.in_sample else likely
            if likely and not likely.in_sample and len(checked) < _MOST_FULL_CHECKS:
                found = self._checked(likely)
                if not found.mismatches and self._convinces(found):
                    return found
                checked.append(found)
            elif likely:
                waiting.append(likely)
        waiting.sort(key=lambda each: each.in_sample)
        checked += [self._checked(each) for each in waiting[: _MOST_FULL_CHECKS - len(checked)]]
        convincing = [each for each in checked if self._convinces(each)]
        return min(convincing, key=lambda each: each.mismatches, default=None)

    def _sifted(self, explanation: Explanation, tolerance: Tolerance | None, probes: Sequence[Shape]) -> _Likely | None:
        a, b = explanation.a, explanation.b
        if a.dtype != b.dtype and not (a.dtype.has_values and b.dtype.has_values):
            return None
        if _wrong(a, b, probes[:_FIRST_PROBES], tolerance).all():
            return None
        if _wrong(a, b, probes, tolerance).mean() > _MOST_WRONG_IN_PROBES:
            return None
        in_sample = float(_wrong(a, b, self.sample, tolerance).mean())
        if in_sample > _MOST_WRONG_IN_SAMPLE:
            return None
        as_it_is = float(_wrong(*self.aligned, self.sample, tolerance).mean()) if self.aligned else 1.0
        by_chance = self._by_chance(a, b, tolerance)
        if in_sample and in_sample * 2 > min(as_it_is, by_chance):
            return None
        return _Likely(explanation, tolerance, in_sample, as_it_is, by_chance)

    def _by_chance(self, a: Value, b: Value, tolerance: Tolerance | None) -> float:
        """The share of wrong elements where each meets another's partner."""
        left, right = a.elements(self.sample), b.elements(self.sample).reshape(len(self.sample), -1)
        turns = range(1, min(_CHANCE_PAIRINGS + 1, len(self.sample)))
        others = np.concatenate([np.roll(right, turn, axis=0) for turn in turns]).reshape(-1)
        wrong = wrong_elements(np.tile(left, len(turns)), a.dtype, others, b.dtype, tolerance)
        return float(wrong.sum() / (wrong.size + 1))  # a sample cannot show that none would agree

    def _checked(self, likely: _Likely) -> _Checked:
        a, b = likely.explanation.a, likely.explanation.b
        counts: list[int] = []
        scan(a, b, likely.tolerance, self.threads, lambda _, __, wrong: counts.append(int(np.count_nonzero(wrong))))
        return _Checked(sum(counts), likely)

    def _convinces(self, checked: _Checked) -> bool:
        mismatches, likely = checked.mismatches, checked.likely
        wrong, by_chance = mismatches / self.elements, likely.by_chance
        is_equal = not mismatches and likely.tolerance == self.given
        if is_equal and likely.explanation.is_reading and likely.as_it_is >= _MOST_WRONG:
            return True  # however small the tensor is
        if wrong > _MOST_WRONG or wrong * _LEAST_GAIN >= min(likely.as_it_is, by_chance):
            return False
        return self.elements * _divergence(wrong, by_chance) >= _LEAST_EVIDENCE

    def worded(self, checked: _Checked) -> str:
        mismatches, likely = checked.mismatches, checked.likely
        explanation, words = likely.explanation, likely.explanation.words
        if mismatches:
            tenths = 1000 * (self.elements - mismatches) // self.elements  # rounded down, so never to 100%
            words = explanation.partly.replace("{share}", f"{tenths / 10:.1f}%")
        words += explanation.aside()
        if likely.tolerance and likely.tolerance != self.given:
            words += f", within {likely.tolerance.flags}"
        return words + explanation.advice


def _divergence(found: float, expected: float) -> float:
    """Kullback and Leibler's, between two shares. By Chernoff's bound it is the evidence that each element gives."""
    return sum(p * math.log(p / q) for p, q in ((found, expected), (1 - found, 1 - expected)) if p)
