"""Patterns in the notation of einops, such as `(h two d) i -> (h d two) i, two=2, d=32`."""

from __future__ import annotations

import math
import re
from itertools import takewhile

from fmtcli.errors import FmtError
from fmtcli.frozen import Frozen
from fmtcli.index.sizes import UNKNOWN, Shape, product
from fmtcli.index.steps import Reshape, Steps, Transpose, simplified
from fmtcli.limits import MAX_RANK
from fmtcli.text import whole_number

_ELLIPSIS = "..."
_TOKEN = re.compile(r"\.\.\.|\w+|\S")
Groups = tuple[tuple[str, ...], ...]  # for each axis, its factors


class Pattern(Frozen):
    """
    >>> Pattern.parse("(h two) i -> i (two h), two=2").steps((6, 5))
    (Reshape(shape=(3, 2, 5)), Transpose(perm=(2, 1, 0)), Reshape(shape=(5, 6)))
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
        if before != after:
            raise FmtError(f"{min(before ^ after)} is on one side only; a pattern keeps every axis")
        if _ELLIPSIS in before and not left_spreads:
            raise FmtError("on the left side, ... cannot stand in parentheses")
        sizes = _parse_sizes(assignments, before)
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
        steps = (
            Reshape(tuple(sizes[name] for name in before)),
            Transpose(tuple(map(before.index, after))),
            Reshape(tuple(product(sizes[name] for name in group) for group in right)),
        )
        return simplified(steps, shape)

    @property
    def letters(self) -> str:
        """The last factor of each of the result's last axes, as far as those are letters, which may name them."""
        lasts = [group[-1] if group else "" for group in self.right]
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
