"""The two notations of --step: patterns of einops, and indices of NumPy. They are parsed, and never evaluated."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import field
from itertools import takewhile
from types import EllipsisType

from fmtcli.errors import FmtError
from fmtcli.immutable import immutable
from fmtcli.index.sizes import UNKNOWN, Shape, product
from fmtcli.index.steps import Repeat, Reshape, Steps, Take, Transpose, shape_after, simplified
from fmtcli.limits import MAX_RANK
from fmtcli.text import whole_number

_ELLIPSIS = "..."
_TOKEN = re.compile(r"\.\.\.|\w+|\S")
Groups = tuple[tuple[str, ...], ...]  # for each axis, its factors


@immutable()
class Pattern:
    """
    >>> Pattern.parse("(h two) i -> i (two h), two=2").steps((6, 5))
    (Reshape(shape=(3, 2, 5)), Transpose(perm=(2, 1, 0)), Reshape(shape=(5, 6)))
    >>> Pattern.parse("n -> (n r), r=4").steps((3,))
    (Reshape(shape=(3, 1)), Repeat(axis=1, count=4), Reshape(shape=(12,)))
    """

    text: str
    left: Groups
    right: Groups
    sizes: tuple[tuple[str, int], ...]
    spreads: bool  # whether the right side's `...` stands outside parentheses

    @classmethod
    def parse(cls, text: str) -> Pattern:
        sides, *assignments = text.split(",")
        if sides.count("->") != 1:
            raise FmtError("a pattern has one -> with no commas before it, as in `o i -> i o`")
        left_text, right_text = sides.split("->")
        left, left_spreads = _parse_side(left_text)
        right, spreads = _parse_side(right_text)
        before, after = ({name for group in side for name in group} for side in (left, right))
        if lost := (before - after) | ((after - before) & {_ELLIPSIS}):
            raise FmtError(f"{min(lost)} is on one side only; a pattern keeps every axis")
        if _ELLIPSIS in before and not left_spreads:
            raise FmtError("on the left side, ... cannot stand in parentheses")
        sizes = _parse_sizes(assignments, after)
        if unsized := after - before - set(sizes):
            name = min(unsized)
            raise FmtError(f"{name} is on the right side only; to repeat along it, add its size, as in `, {name}=2`")
        for group in left:
            if len(unknown := [name for name in group if name not in sizes]) > 1:
                raise FmtError(f"({' '.join(group)}) needs all its sizes but one; add one, as in `, {unknown[0]}=2`")
        return cls(text, left, right, tuple(sizes.items()), spreads)

    def rank_after(self, rank: int) -> int | None:
        """None if the pattern is for another rank."""
        if (_ELLIPSIS,) not in self.left:
            return len(self.right) if rank == len(self.left) else None
        hidden = rank - len(self.left) + 1
        if hidden < 0:
            return None
        return len(self.right) - 1 + hidden if self.spreads else len(self.right)

    def steps(self, shape: Shape) -> Steps:
        hidden = tuple(f"#{axis}" for axis in range(len(shape) - len(self.left) + 1))
        left, right = _spelt_out(self.left, hidden, True), _spelt_out(self.right, hidden, self.spreads)
        sizes = dict(self.sizes)
        for group, size in zip(left, shape):
            sizes |= _inferred(group, size, sizes)
        before, after = ([name for group in side for name in group] for side in (left, right))
        new = [name for name in after if name not in before]
        steps: Steps = (
            Reshape((*(sizes[name] for name in before), *(1 for _ in new))),
            Transpose(tuple(map((before + new).index, after))),
            *(Repeat(after.index(name), sizes[name]) for name in new),
            Reshape(tuple(product(sizes[name] for name in group) for group in right)),
        )
        return simplified(steps, shape)

    @property
    def letters(self) -> str:
        """The last factor of each of the result's last axes, as far as those are letters, which may name them."""
        old = {name for group in self.left for name in group}  # a repeated axis keeps its name
        groups = ([name for name in group if name in old] or group for group in self.right)
        lasts = [group[-1] if group else "" for group in groups]
        return "".join(takewhile(lambda name: len(name) == 1, reversed(lasts)))[::-1].upper()

    def contradicts(self, letters: str) -> bool:
        """Whether the left side has just these letters for its axes, but in another order."""
        named = ["".join(group).lower() for group in self.left]
        return sorted(named) == sorted(letters.lower()) and named != list(letters.lower())


def _parse_side(text: str) -> tuple[Groups, bool]:
    """The axes, and whether `...` stands among them outside parentheses."""
    axes: list[tuple[str, ...]] = []
    group: list[str] | None = None
    seen: set[str] = set()
    spreads = False
    for token in _TOKEN.findall(text):
        if token == "(" and group is None:
            group = []
        elif token == ")" and group is not None:
            axes.append(tuple(group))
            group = None
        elif token in seen:
            raise FmtError(f"{token} stands twice on one side")
        elif token.isidentifier() or token in ("1", _ELLIPSIS):
            factors = () if token == "1" else (token,)
            seen.update(factors)
            if group is None:
                axes.append(factors)
                spreads |= token == _ELLIPSIS
            else:
                group += factors
        elif token.isdigit():
            raise FmtError(f"the size {token} needs a name; write a name in its place, and `, name={token}` at the end")
        else:
            raise FmtError(f"'{token}' cannot stand there; a side has names, 1, ... and one level of parentheses")
    if group is not None:
        raise FmtError("a ( is not closed")
    if max(len(axes), len(seen)) > MAX_RANK:
        raise FmtError(f"a side of over {MAX_RANK} axes is past the limit")
    return tuple(axes), spreads


def _parse_sizes(assignments: list[str], names: set[str]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for assignment in filter(str.strip, assignments):
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise FmtError(f"'{name}' is no size; after the pattern, write each as in `, h=2`")
        if name not in names or name == _ELLIPSIS:
            raise FmtError(f"the pattern has no axis {name}")
        if name in sizes:
            raise FmtError(f"the size of {name} is given twice")
        sizes[name] = whole_number(name, value)
    return sizes


def _spelt_out(side: Groups, hidden: tuple[str, ...], spreads: bool) -> Groups:
    """With names in place of `...`."""
    axes: list[tuple[str, ...]] = []
    for group in side:
        if group == (_ELLIPSIS,) and spreads:
            axes += [(name,) for name in hidden]
        else:
            axes.append(tuple(each for name in group for each in (hidden if name == _ELLIPSIS else [name])))
    return tuple(axes)


def _inferred(group: tuple[str, ...], size: int, sizes: dict[str, int]) -> dict[str, int]:
    """The size of the group's one factor that has none, if it has such a factor."""
    unknown = [name for name in group if name not in sizes]
    known = math.prod(sizes[name] for name in group if name in sizes)
    if size == UNKNOWN:
        if not unknown:
            raise FmtError(f"({' '.join(group)}) gives an unknown size the size {known}; write that in the shape")
        return {unknown[0]: UNKNOWN}
    if size % known if unknown else size != known:
        needs = f"a multiple of {known}" if unknown else known
        raise FmtError(f"({' '.join(group)}) must be {needs}, but that axis has size {size}")
    return dict.fromkeys(unknown, size // known)


_Entry = int | slice
_Part = _Entry | tuple[_Entry, ...] | EllipsisType
_NUMBER = r"\s*[-+]?[0-9]{1,18}\s*"
_SLICE = re.compile(rf"(?:{_NUMBER}|\s*)(?::(?:{_NUMBER}|\s*)){{1,2}}")
_PART = re.compile(r"\s*(\[[^][]*\]|[^][,]*)\s*(,|\Z)")
_FORMS = "slices, ..., and either whole numbers or one list of numbers and slices"


@immutable()
class Selection:
    """
    >>> Selection.parse("[1, ::-1]").steps((2, 3))
    (Take(axis=0, runs=(range(1, 2),)), Take(axis=1, runs=(range(2, -1, -1),)), Reshape(shape=(3,)))
    """

    text: str
    parts: tuple[_Part, ...] = field(compare=False)

    @classmethod
    def parse(cls, text: str) -> Selection:
        if not text.endswith("]"):
            raise FmtError("an index ends with ], as in [:, :128]")
        inner, position = text[1:-1].strip(), 0
        parts: list[_Part] = []
        while position < len(inner) or not parts:
            match = _PART.match(inner, position)
            if not match or len(parts) > MAX_RANK:
                raise FmtError(f"an index has up to {MAX_RANK} parts, which are {_FORMS}")
            parts.append(_parse_part(match[1].strip()))
            position = match.end()
        kinds = [type(part) for part in parts]
        if kinds.count(EllipsisType) > 1:
            raise FmtError("an index has at most one ...")
        if tuple in kinds and kinds.count(tuple) + kinds.count(int) > 1:
            raise FmtError("NumPy pairs a list with other lists and numbers; give the list a step of its own")
        return cls(text, tuple(parts))

    @property
    def _axes(self) -> int:
        return sum(part is not ... for part in self.parts)

    def rank_after(self, rank: int) -> int | None:
        """None if the index is for a higher rank."""
        return rank - sum(isinstance(part, int) for part in self.parts) if rank >= self._axes else None

    def _by_axis(self, rank: int) -> Iterator[tuple[int, _Entry | tuple[_Entry, ...]]]:
        axis = 0
        for part in self.parts:
            if part is ...:
                axis += rank - self._axes
            else:
                yield axis, part
                axis += 1

    def steps(self, shape: Shape) -> Steps:
        parts = dict(self._by_axis(len(shape)))
        takes = [_taking(part, axis, shape[axis]) for axis, part in parts.items() if part != slice(None)]
        kept = (size for axis, size in enumerate(shape_after(takes, shape)) if not isinstance(parts.get(axis), int))
        return simplified((*takes, Reshape(tuple(kept))), shape)

    def overrun_axes(self, shape: Shape) -> list[int]:
        """Those with a slice that reaches past an end."""
        return [
            axis
            for axis, part in self._by_axis(len(shape))
            if any(isinstance(entry, slice) and _overruns(entry, shape[axis]) for entry in _entries(part))
        ]


def _entries(part: _Entry | tuple[_Entry, ...]) -> tuple[_Entry, ...]:
    return part if isinstance(part, tuple) else (part,)


def _overruns(part: slice, size: int) -> bool:
    return any(end is not None and abs(end) > size for end in (part.start, part.stop))


def _parse_part(text: str) -> _Part:
    if text == "...":
        return ...
    if text.startswith("["):
        return tuple(map(_parse_entry, text[1:-1].rstrip().removesuffix(",").split(",")))
    return _parse_entry(text)


def _parse_entry(text: str) -> _Entry:
    if re.fullmatch(_NUMBER, text):
        return int(text)
    if not _SLICE.fullmatch(text):
        raise FmtError(f"cannot read '{text.strip()[:40]}'; an index has {_FORMS}")
    part = slice(*(int(word) if word.strip() else None for word in text.split(":")))
    if part.step == 0:
        raise FmtError("the step of a slice cannot be 0")
    return part


def _taking(part: _Entry | tuple[_Entry, ...], axis: int, size: int) -> Take:
    if size == UNKNOWN:
        raise FmtError(f"the size of axis {axis} must be known")
    return Take.of(axis, (_positions(entry, axis, size) for entry in _entries(part)))


def _positions(entry: _Entry, axis: int, size: int) -> int | range:
    if isinstance(entry, slice):
        if not (run := range(size)[entry]):
            raise FmtError(f"the slice of axis {axis}, which has size {size}, selects nothing")
        return run
    if not -size <= entry < size:
        raise FmtError(f"index {entry} is outside axis {axis}, which has size {size}")
    return entry % size
