"""Decides which differences are worth a search for their cause, and which side may have been misread."""

from collections import Counter
from dataclasses import replace

from fmtcli.dtypes import opaque
from fmtcli.engine.regions import Region
from fmtcli.errors import counted
from fmtcli.index.sizes import sample_indices
from fmtcli.index.steps import Steps
from fmtcli.jobs.diff.comparing import compare
from fmtcli.jobs.diff.hints.explanation import Believed, Remembered, Suspect
from fmtcli.jobs.diff.hints.search import LEAST_EXPLAINED, find_hint, find_pattern
from fmtcli.jobs.diff.report import TensorDiff
from fmtcli.jobs.diff.request import Request, Tolerance, harmless, suited, wrong_elements
from fmtcli.jobs.diff.sides import Side
from fmtcli.layouts.names import Spec
from fmtcli.layouts.table import ND
from fmtcli.layouts.tiling import choose_tiles
from fmtcli.log import Log
from fmtcli.tensors.tensor import can_hold, full_shape
from fmtcli.text import flag
from fmtcli.values.schemes.model import Evaluated
from fmtcli.values.value import Stored, Value

_MOST_DIAGNOSED = 100  # tensors in a run
_GLANCED = 16  # elements


class Diagnosis:
    """For one run of `diff`. Each `of_` method gives a hint, or None. `steps` give B the axis order of A."""

    def __init__(self, request: Request, threads: int, log: Log) -> None:
        self._request, self._threads, self._log = request, threads, log
        self._searches = 0
        self._only_rounded: Counter[Tolerance] = Counter()  # how many tensors would pass under each tolerance

    def of_mismatches(self, found: TensorDiff, a: Side, b: Side, steps: Steps) -> str | None:
        """For two tensors whose elements were compared."""
        enough = harmless(a.dtype, b.dtype)
        if self._would_pass(found, a.value, b.value.moved(steps), enough):
            self._only_rounded[enough] += 1
            return None
        are_few = (found.mismatches or 0) < max(2, LEAST_EXPLAINED * (found.elements or 0))
        return self._hint(found.name, a, b, steps, are_few) if (found.elements or 0) > 1 else None

    def of_dtypes(self, name: str, a: Side, b: Side, steps: Steps) -> str | None:
        """For two tensors of one shape, which were not compared because their dtypes differ."""
        return None if _looks_cast(a.value, b.value.moved(steps)) else self._hint(name, a, b, steps)

    def of_shapes(self, name: str, a: Side, b: Side) -> str | None:
        """For two tensors whose sizes or shapes do not fit."""
        return self._hint(name, a, b, None)

    def conclude(self, is_one_tensor: bool) -> None:
        """Add the notes that are about the whole run."""
        for tolerance, count in self._only_rounded.items():
            subject = "A and B" if is_one_tensor else counted(count, "tensor")
            verb = "differs" if count == 1 and not is_one_tensor else "differ"
            self._log.note(f"{subject} {verb} only by rounding; give {tolerance.flags}")
        if self._searches > _MOST_DIAGNOSED:
            self._log.note(
                f"only the first {_MOST_DIAGNOSED} tensors that differ can get a hint; "
                f"choose others with {flag('tensor')}"
            )

    def _would_pass(self, found: TensorDiff, a: Value, b: Value, tolerance: Tolerance) -> bool:
        """The figures rule out most tensors, which saves a pass over them."""
        if found.not_finite or found.relative_l2 is None or found.relative_l2 >= tolerance.rtol:
            return False
        return self._request.criteria.counts_mismatches and not compare(a, b, tolerance, 0, self._threads).mismatches

    def _hint(self, name: str, a: Side, b: Side, steps: Steps | None, are_few: bool = False) -> str | None:
        """There are no steps if the shapes do not fit. If the wrong elements `are_few`, no side was misread."""
        self._searches += 1
        if self._searches > _MOST_DIAGNOSED:
            return None
        tolerance, threads = self._request.criteria.tolerance, self._threads
        if steps is None:
            hint = find_hint(None, _misfit_suspects(a, b), tolerance, threads)
        else:
            aligned = Remembered(a.value), Remembered(b.value, steps)
            hint = None if are_few else find_hint(aligned, _aligned_suspects(a, b, aligned, steps), tolerance, threads)
            hint = hint or find_pattern(*aligned, tolerance, threads)
        options = self._request.options
        is_flat = a.tensor.headerless and b.tensor.headerless and options.shape is None and options.origin_shape is None
        if is_flat and a.dtype.has_values and not (hint or are_few):
            self._log.note(
                f"the shape is unknown; give {flag('shape')}, so that diff can try other layouts", about=name
            )
        return hint


def _looks_cast(a: Value, b: Value) -> bool:
    """Whether a few elements of two types agree as well as a cast leaves them."""
    indices = list(sample_indices(a.shape, _GLANCED))
    if not (indices and a.dtype.has_values and b.dtype.has_values):
        return True
    wrong = wrong_elements(a.elements(indices), a.dtype, b.elements(indices), b.dtype, suited(a.dtype, b.dtype))
    return not wrong.any()


def _aligned_suspects(a: Side, b: Side, aligned: tuple[Value, Value], steps: Steps) -> list[Suspect]:
    """Either of two sides that were compared. A packed one is the likelier, and else B."""
    ways = [(b, steps, a, aligned[0]), (a, (), b, aligned[1])]
    if a.is_packed and not b.is_packed:
        ways.reverse()
    suspects = []
    for side, own_steps, other, trusted in ways:
        if region := _stored_region(side):
            packing = side.packing
            origin = other.packing.origin if packing.origin == ND and not steps else packing.origin
            believed = Believed(_said(side).layout, origin, packing.origin_shape, packing.parameters)
            suspects.append(Suspect(side.label, trusted, region, side.dtype, believed, own_steps, _raw_bytes(side)))
    return suspects


def _misfit_suspects(a: Side, b: Side) -> list[Suspect]:
    """Where sizes or shapes do not fit, each side is read with the other's shape. A raw one is the likelier."""
    ways = [(b, a), (a, b)]
    if a.tensor.headerless and not b.tensor.headerless:
        ways.reverse()
    return [
        _misfit_suspect(side, region, other)
        for side, other in ways
        if other.reading and (region := _stored_region(side))
    ]


def _misfit_suspect(side: Side, region: Region, other: Side) -> Suspect:
    said, claim = _said(side), side.claim
    if side.reading:
        parameters = side.packing.parameters
    else:
        parameters = choose_tiles(said.layout, said.parameters.over(claim.parameters), side.dtype, claim.soc).parameters
    origin = other.packing.origin if other.packing.origin != ND else claim.origin or ND
    believed = Believed(said.layout, origin, other.packing.origin_shape, parameters)
    stated = side.packing.origin_shape if side.reading else None
    return Suspect(side.label, Remembered(other.value), region, side.dtype, believed, (), _raw_bytes(side), stated)


def _said(side: Side) -> Spec:
    return Spec(side.tensor.record.layout) if side.tensor.record else side.layout or Spec(ND)


def _stored_region(side: Side) -> Region | None:
    """Only a stored side can have been misread. Raw bytes that fit no reading are one axis, which any can split."""
    if isinstance(side.tensor, Evaluated):
        return None
    if side.reading:
        return side.value.region() if isinstance(side.value, Stored) else None
    stored, dtype = side.tensor, side.dtype
    if stored.headerless:
        stored = replace(stored, shape=(stored.nbytes * 8 // dtype.bits,))
    elif can_hold(stored.dtype, dtype):
        stored = replace(stored, holder=stored.dtype, shape=full_shape(stored.shape, dtype, stored.dtype))
    return side.source.region(replace(stored, dtype=dtype))


def _raw_bytes(side: Side) -> Region | None:
    return side.source.region(replace(side.tensor, dtype=opaque(1))) if side.tensor.headerless else None
