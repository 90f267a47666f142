"""The steps by which a rule splits one tensor or joins several. Each is for one part."""

from __future__ import annotations

import math
from itertools import accumulate

from fmtcli.errors import FmtError
from fmtcli.frozen import Frozen
from fmtcli.index.sizes import Shape, show
from fmtcli.index.steps import Embed, Take
from fmtcli.layouts.layout import Layout
from fmtcli.tensors.transforms import Logical, Move, Outline


class _AlongAxis(Move, Frozen):
    axis: int  # may be negative

    def misfit(self, tensor: Outline) -> str | None:
        return None if -tensor.rank <= self.axis < tensor.rank else f"an axis {self.axis}"

    def axis_in(self, shape: Shape) -> int:
        if not -len(shape) <= self.axis < len(shape):
            raise FmtError(f"shape {show(shape)} has no axis {self.axis}")
        return self.axis % len(shape)


class Split(_AlongAxis):
    proportions: Shape
    part: int

    def apply(self, tensor: Logical, destination: Layout) -> Logical:
        axis, divisor = self.axis_in(tensor.shape), math.gcd(*self.proportions)
        shares = [proportion // divisor for proportion in self.proportions]
        unit, left = divmod(tensor.shape[axis], sum(shares))
        if left or not unit:
            ratio = ":".join(map(str, self.proportions))
            raise FmtError(f"axis {axis} of {show(tensor.shape)} cannot be split as {ratio}; check `axis` and `sizes`")
        start = unit * sum(shares[: self.part])
        return tensor.moved((Take(axis, (range(start, start + unit * shares[self.part]),)),), tensor.origin)


class Join(_AlongAxis):
    start: int = 0
    total: int = 0

    def apply(self, tensor: Logical, destination: Layout) -> Logical:
        return tensor.moved((Embed(self.axis_in(tensor.shape), self.start, self.total),), tensor.origin)


def joins(axis: int, parts: list[tuple[str, Logical]]) -> list[Join]:
    """The step for each of these tensors, which come with their names."""
    first_name, first = parts[0]
    along = Join(axis).axis_in(first.shape)

    def but_for_axis(part: Logical) -> tuple[object, ...]:
        return part.dtype, part.origin, len(part.shape), part.shape[:along], part.shape[along + 1 :]

    for name, part in parts:
        if but_for_axis(part) != but_for_axis(first):
            found = (f"{each.dtype.name} {each.origin.name} {show(each.shape)}" for each in (first, part))
            raise FmtError(
                f"'{first_name}' is {next(found)} and '{name}' is {next(found)}; parts may differ only in axis {along}"
            )
    *starts, total = 0, *accumulate(part.shape[along] for _, part in parts)
    return [Join(along, start, total) for start in starts]
