"""Judges one pair of tensors: reads both, compares them, and asks for the cause of a difference."""

import math
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from fmtcli.dtypes import opaque
from fmtcli.engine.stream import stream_threads
from fmtcli.errors import FmtError
from fmtcli.immutable import immutable
from fmtcli.index.sizes import show
from fmtcli.jobs.diff.aligning import Alignment, alignments, undoes_conversions, vote
from fmtcli.jobs.diff.comparing import MismatchMap, Plane, compare, measured
from fmtcli.jobs.diff.hints.diagnosis import Diagnosis
from fmtcli.jobs.diff.places import Places, places_of
from fmtcli.jobs.diff.report import TensorDiff, not_compared
from fmtcli.jobs.diff.request import Request, suited
from fmtcli.jobs.diff.sides import Side, read_both
from fmtcli.layouts.parameters import TILE_PARAMETERS
from fmtcli.log import Log
from fmtcli.tensors.tensor import Tensor, can_hold
from fmtcli.text import command, flag
from fmtcli.values.padding import check_padding

_NOTABLE_FACTOR = 0.05  # how much more relative L2 error than the cosine accounts for


@immutable()
class _Attempt:
    """The outcome of one way to align the axes."""

    found: TensorDiff
    where: MismatchMap | None
    way: Alignment

    def badness(self) -> tuple[bool, int, float]:
        return not self.found.equal, self.found.mismatches or 0, self.found.rmse or 0


class Judge:
    """For one run of `diff`. It gathers what there is to say beside the verdicts.

    A tensor `is_alone` if it is the only one of its file, or was chosen by its full name. Every option is then meant
    for that tensor. Among many, an option is only for the tensors that it fits.
    """

    def __init__(self, request: Request) -> None:
        self.request, self.criteria, self.threads = request, request.criteria, stream_threads(request.threads)
        self.log = Log()
        self.diagnosis = Diagnosis(request, self.threads, self.log)
        self.maps: dict[str, MismatchMap] = {}
        self.worst: Places | None = None  # if a picture is wanted
        self.used: set[str] = set()  # the options that have described some tensor
        self.doubts: list[str] = []  # for each pair that is equal only under a guess
        self._undoes: bool | None = None  # for the present two files; see `undoes_conversions`

    def begin(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Call it for each two files with all the tensors that they share, also those that are not chosen."""
        self._undoes = None if self.request.access.ignore_record else undoes_conversions(pairs)

    def remark_on(self, name: str, side: Side) -> None:
        """Pass on what reading a side had to say."""
        if side.lent_dtype and side.lent_dtype != opaque(1):
            note = f"{side.label} is taken to be {side.dtype.name} too; if it is not, give {side.dtype_flag}"
            self.log.note(note, about=name)
        if reading := side.reading:
            self.log.note(*(f"{side.label}: {note}" for note in reading.notes), about=name)

    def pair(self, name: str, a: Side, b: Side, is_alone: bool) -> TensorDiff:
        if a.link and b.link:
            reason = f"the links lead to different places, which are not compared: {a.link} and {b.link}"
            return TensorDiff(name, True) if a.link == b.link else TensorDiff(name, False, reason=reason)
        for side in (a, b):
            is_foreign = not (side.source.container.writer or is_alone)  # so no record of ours is at fault
            if cause := side.tensor.unreadable or (is_foreign and side.tensor.record_fault):
                with side.source.about(side.tensor):
                    raise FmtError(cause + ("" if is_alone else f"; leave it out with {flag('exclude')}"))
        if a.tensor.headerless and b.tensor.headerless and not (a.options.dtype or b.options.dtype):
            if is_alone or self.criteria.by_value:
                raise FmtError(
                    f"both files are raw bytes, which do not name their dtype; give {flag('dtype')}, such as fp16"
                )
            self.log.note(
                f"both files are raw, so their bytes are compared; give {flag('dtype')} to compare values", about=name
            )
        if any(side.tensor.dtype.is_sub_byte and not side.tensor.dtype.is_narrow for side in (a, b)):
            return self._bytes_alone(name, a, b)
        try:
            read_both(a, b)
        finally:  # in a folder the run goes on, and an option that was refused was not ignored
            self.used |= a.used | b.used
        for side in (a, b):
            self.remark_on(name, side)
        is_text = a.dtype == b.dtype and a.dtype.kind == "other"  # or the like, which is always compared by its bits
        if self.criteria.by_value and not is_text:
            for side in (a, b):
                with side.source.about(side.tensor):
                    side.dtype.require_values("a tolerance")
        found = self._judged(name, a, b, is_alone)
        is_far_off = found.mismatches is None or 2 * found.mismatches > (found.elements or 0)
        if is_far_off and not (found.equal or found.hint):
            self.log.warn(*_taken_for_plain(a, b), *_taken_for_plain(b, a), about=name)
        return found

    def _bytes_alone(self, name: str, a: Side, b: Side) -> TensorDiff:
        """Elements of 6 bits or 1 bit are never rearranged, so the bytes that hold them are compared."""
        if (a.tensor.dtype, a.tensor.shape, a.tensor.record) != (b.tensor.dtype, b.tensor.shape, b.tensor.record):
            reason = "the dtypes, shapes or layouts differ; elements of 1 or 6 bits are compared only as bytes"
            return TensorDiff(name, False, reason=reason)
        self.log.note(f"{a.tensor.dtype.name} is narrower than a byte, so bytes are compared", about=name)
        mismatches = compare(a.as_bytes(), b.as_bytes(), None, 0, self.threads).mismatches
        return TensorDiff(name, not mismatches, mismatches, a.tensor.nbytes)

    def _judged(self, name: str, a: Side, b: Side, is_alone: bool) -> TensorDiff:
        ways = [] if a.misfit or b.misfit else alignments(a, b)
        dtypes_clash = not self.criteria.by_value and a.dtype != b.dtype
        if not ways:
            hint = self.diagnosis.of_shapes(name, a, b)
            if dtypes_clash:
                reason = f"{_both_dtypes(a, b)}, and their shapes differ too"
            else:  # among many, tensors with one cause should share a line of the report, so their sizes are left out
                reason = _shapes_differ(a, b, with_sizes=is_alone or not hint)
            return TensorDiff(name, False, hint=hint, reason=reason + _holder_advice(a, b))
        is_in_doubt = len(ways) > 1 or ((a.says_nothing or b.says_nothing) and vote(a.tensor, b.tensor))
        if is_in_doubt and self._undoes is not None:
            ways = [way for way in ways if bool(way.notes) == self._undoes]
            if not ways:
                when = "as they were before their conversions" if self._undoes else "as they are now"
                return TensorDiff(name, False, reason=f"the shapes differ, as the file's tensors are compared {when}")
        if dtypes_clash:
            hint = self.diagnosis.of_dtypes(name, a, b, ways[0].steps)
            return TensorDiff(name, False, hint=hint, reason=_dtypes_differ(a, b))
        return self._compared(name, a, b, ways)

    def _compared(self, name: str, a: Side, b: Side, ways: Sequence[Alignment]) -> TensorDiff:
        """Of two ways that fit the shapes, the one with fewer mismatches counts, or the nearer by a cosine."""
        attempts, has_map = [], math.prod(a.value.shape) > 1
        for way in ways:
            where = MismatchMap(a.value.shape, _plane(a, b, way)) if has_map and self.request.wants_maps else None
            found = measured(name, a.value, b.value.moved(way.steps), self.request, self.threads, where)
            attempts.append(_Attempt(found, where, way))
        if len({each.found.equal for each in attempts}) > 1:
            return self._in_doubt(name, _two_readings(*((a, b) if b.says_nothing else (b, a))))
        best = min(attempts, key=_Attempt.badness)
        found, where, way = best.found, best.where, best.way
        self.log.note(*way.notes, about=name)
        if where and found.mismatches:
            self.maps[name] = where
        if found.equal:
            return self.confirmed(found, a, b)
        found = replace(found, hint=self.diagnosis.of_mismatches(found, a, b, way.steps))
        is_worst = self.worst is None or found.badness > self.worst.found.badness
        if self.request.wants_picture and is_worst and has_map and found.mismatches:  # its files may be closed later
            values, tolerance = (a.value, b.value.moved(way.steps)), self.criteria.element_tolerance
            self.worst = places_of(found, *values, _plane(a, b, way), tolerance, self.threads)
        return found

    def confirmed(self, found: TensorDiff, a: Side, b: Side) -> TensorDiff:
        """For a pair that seems equal. Look at what the comparison could not see."""
        if not self.criteria.counts_mismatches and _differs_in_scale(found):
            warning = (
                "A and B differ in scale, which the cosine cannot show; "
                f"add {flag('rtol')} or {flag('atol')} to check the values"
            )
            self.log.warn(warning, about=found.name)
        for side in (a, b):
            log = Log()
            try:
                check_padding(side.value, self.threads, log)
            except FmtError as error:
                return self._in_doubt(found.name, f"{side.label}: {error}")
            self.log.note(*(f"{side.label}: {note}" for note in log.notes(with_names=False)), about=found.name)
        return found

    def _in_doubt(self, name: str, cause: str) -> TensorDiff:
        """The run is refused, unless other tensors differ and so settle its verdict."""
        self.doubts.append(f"{name}: {cause}")
        return not_compared(name, cause)


def _two_readings(converted: Side, plain: Side) -> str:
    return (
        f"{plain.label} has the shape that {converted.label} had both before and after its conversions, "
        f"and equals only one of the two; give {flag(plain.label.lower() + '_layout', 'ND')} to compare "
        f"{converted.label} as it is now, or first {command('convert')} it to 'origin'"
    )


def _plane(a: Side, b: Side, way: Alignment) -> Plane:
    letters = a.packing.letters or (None if way.steps else b.packing.letters)  # steps may have moved B's axes
    return Plane.of(a.value.shape, letters, a.packing, b.packing)


def _differs_in_scale(found: TensorDiff) -> bool:
    """Between two tensors of the same length, the relative L2 error is sqrt(2 - 2 * cosine)."""
    if found.cosine is None or found.relative_l2 is None:
        return False
    return found.relative_l2 > math.sqrt(2 - 2 * found.cosine) + _NOTABLE_FACTOR


def _taken_for_plain(side: Side, other: Side) -> Iterator[str]:
    """A kernel's output is usually packed as its golden is, but a layout is never guessed."""
    if not (side.tensor.headerless and side.says_nothing and other.tensor.record and other.is_packed and other.reading):
        return
    if side.tensor.nbytes != side.dtype.nbytes(math.prod(other.packing.shape)):
        return
    layout, tiles = other.packing.layout, other.packing.parameters.only(*TILE_PARAMETERS).given()
    settings = "".join(f":{name}={size}" for name, size in tiles.items() if name in layout.parameters)
    advice = f"{side.layout_flag} {shlex.quote(layout.name + settings)}"
    yield f"{side.label} is read as a plain tensor; if it is packed as {other.label} is, give {advice}"


def _holder_advice(a: Side, b: Side) -> str:
    """For shapes that differ, if one side has narrow elements and the other has integers that could hold some."""
    for side, other in ((a, b), (b, a)):
        if can_hold(side.dtype, other.dtype) and not side.tensor.own_record:
            return (
                f"; if the integers of {side.label} hold {other.dtype.bits}-bit elements, "
                f"give {side.dtype_flag} and {side.layout_flag}"
            )
    return ""


def _both_dtypes(a: Side, b: Side) -> str:
    return f"A is {a.dtype.name} and B is {b.dtype.name}"


def _dtypes_differ(a: Side, b: Side) -> str:
    reason = _both_dtypes(a, b)
    if a.dtype.has_values and b.dtype.has_values:
        reason += f"; compare them with {suited(a.dtype, b.dtype).flags}"
    return reason


def _logical_shape(side: Side) -> str:
    return " ".join(filter(None, (side.packing.letters, show(side.packing.origin_shape))))


def _shapes_differ(a: Side, b: Side, with_sizes: bool) -> str:
    if a.misfit and a.misfit == b.misfit:
        summary, sizes = "neither A nor B fits its layout", a.misfit
    elif b.misfit:
        summary, sizes = "B does not fit its layout", b.misfit
    elif a.misfit:
        summary, sizes = "A does not fit its layout", a.misfit
    else:
        summary, sizes = "the shapes differ", f"A is {_logical_shape(a)} and B is {_logical_shape(b)}"
    return f"{summary}: {sizes}" if with_sizes else summary
