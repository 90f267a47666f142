"""How B's logical axes become A's."""

import itertools
from collections.abc import Iterable

from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape
from fmtcli.index.steps import Steps, inverse, reorder, simplified
from fmtcli.jobs.diff.sides import Side
from fmtcli.layouts.packing import unpacked
from fmtcli.tensors.tensor import Tensor


@immutable()
class _Axes:
    """The logical axes of a side, at one point of its history."""

    letters: str | None
    shape: Shape
    steps: Steps  # from its origin
    note: str | None = None


def _axes_of(side: Side, other: Side) -> list[_Axes]:
    """As it is now and, where that could be meant, as it first was. The likelier comes first."""
    assert side.reading
    packing, first = side.packing, side.reading.record.history
    now = _Axes(packing.letters, packing.origin_shape, ())
    letters = unpacked(first.layout, first.shape).letters
    note = f"{side.label} is compared as it was before its conversions, as {first.layout.name}"
    before = _Axes(letters, first.shape, inverse(first.steps, first.shape), note)
    if first.steps and other.says_nothing:  # it is most likely what this side was converted from
        return [before, now]
    # Without names on the axes, undoing a --perm would hide a transpose that is wrong.
    return [now, before] if first.steps and letters and other.packing.letters else [now]


def _are_kin(letters: str, others: str) -> bool:
    """Whether two words name the same axes, so that those are matched by name and not by position."""
    return set(letters) == set(others) or set(letters + others) <= set("NCDHW")


def _between(b: _Axes, a: _Axes) -> Steps | None:
    if not (a.letters and b.letters and _are_kin(a.letters, b.letters)):
        return () if a.shape == b.shape else None
    a_sizes, b_sizes = (
        {letter: size for letter, size in zip(axes.letters or "", axes.shape) if size != 1} for axes in (a, b)
    )
    return reorder(b.letters, b.shape, a.letters) if a_sizes == b_sizes else None


@immutable()
class Alignment:
    steps: Steps  # from B's origin to A's
    notes: tuple[str, ...]  # one for each side whose conversions it undoes


def alignments(a: Side, b: Side) -> list[Alignment]:
    """The ways in which the logical shapes fit. There can be two only if a side says nothing of its axes."""
    found: dict[Steps, Alignment] = {}
    for a_axes, b_axes in itertools.product(_axes_of(a, b), _axes_of(b, a)):
        if (between := _between(b_axes, a_axes)) is not None:
            way = b_axes.steps + between + inverse(a_axes.steps, a.packing.origin_shape)
            steps = simplified(way, b.packing.origin_shape)
            found.setdefault(steps, Alignment(steps, tuple(filter(None, (a_axes.note, b_axes.note)))))
    return list(found.values())[: 2 if a.says_nothing or b.says_nothing else 1]


def vote(one: Tensor, other: Tensor) -> int:
    """1 if only the shape from before a recorded conversion fits the other tensor, and -1 if only the present does."""
    for converted, plain in ((one, other), (other, one)):
        if (record := converted.own_record) and not (plain.record or plain.headerless):
            return (plain.shape == record.history.shape) - (plain.shape == record.origin_shape)
    return 0


def undoes_conversions(pairs: Iterable[tuple[Tensor, Tensor]]) -> bool | None:
    """One reading holds for a whole file, and most of its tensors decide. None if no shape tells."""
    votes = [vote(*pair) for pair in pairs]
    return sum(votes) >= 0 if any(votes) else None
