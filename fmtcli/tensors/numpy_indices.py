"""Indices in the notation of NumPy, such as `[..., ::-1, :128]`. They are parsed, and never evaluated."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import field
from types import EllipsisType

from fmtcli.errors import FmtError
from fmtcli.frozen import Frozen
from fmtcli.index.sizes import UNKNOWN, Shape
from fmtcli.index.steps import Reshape, Step, Steps, Take, shape_after, simplified
from fmtcli.limits import MAX_RANK

_Part = int | slice | Shape | EllipsisType
_NUMBER = r"\s*[-+]?[0-9]{1,18}\s*"
_SLICE = re.compile(rf"(?:{_NUMBER}|\s*)(?::(?:{_NUMBER}|\s*)){{1,2}}")
_PART = re.compile(r"\s*(\[[^][]*\]|[^][,]*)\s*(,|\Z)")
_FORMS = "slices, ..., and either whole numbers or one list of them"


class Selection(Frozen):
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

    def steps(self, shape: Shape) -> Steps:
        steps: list[Step] = []
        axis, removed = 0, []
        for part in self.parts:
            if part is ...:
                axis += len(shape) - self._axes
                continue
            if part != slice(None):
                steps.append(_taking(part, axis, shape[axis]))
            if isinstance(part, int):
                removed.append(axis)
            axis += 1
        kept = (size for axis, size in enumerate(shape_after(steps, shape)) if axis not in removed)
        return simplified((*steps, Reshape(tuple(kept))), shape)


def _parse_part(text: str) -> _Part:
    if text == "...":
        return ...
    if re.fullmatch(_NUMBER, text):
        return int(text)
    if _SLICE.fullmatch(text):
        part = slice(*(int(word) if word.strip() else None for word in text.split(":")))
        if part.step == 0:
            raise FmtError("the step of a slice cannot be 0")
        return part
    words = text[1:-1].rstrip().removesuffix(",").split(",")
    if text.startswith("[") and all(re.fullmatch(_NUMBER, word) for word in words):
        return tuple(map(int, words))
    raise FmtError(f"cannot read '{text[:40]}'; an index has {_FORMS}")


def _taking(part: int | slice | Shape, axis: int, size: int) -> Take:
    if size == UNKNOWN:
        raise FmtError(f"the size of axis {axis} must be known")
    if isinstance(part, slice):
        if not (run := range(size)[part]):
            raise FmtError(f"the slice of axis {axis}, which has size {size}, selects nothing")
        return Take(axis, (run,))
    given = (part,) if isinstance(part, int) else part
    for position in given:
        if not -size <= position < size:
            raise FmtError(f"index {position} is outside axis {axis}, which has size {size}")
    positions = [position % size for position in given]
    position, count = Counter(positions).most_common(1)[0]
    if count > 1:
        raise FmtError(f"the list takes position {position} of axis {axis} more than once")
    return Take.of(axis, positions)
