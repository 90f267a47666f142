"""A planned tensor, and the ways to make new ones of it: cutting, joining, stacking, adding and filling.

These take and give *pieces*: tensors that are unpacked, and still await their rule's steps and layout.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from fmtcli.dtypes import DType
from fmtcli.engine.arithmetic import Adding, Operation, cast
from fmtcli.engine.kernel import Bytes
from fmtcli.errors import FmtError, about
from fmtcli.files.container import Source
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, check_extent, show
from fmtcli.index.steps import Reshape, Take
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.packing import unpacked
from fmtcli.layouts.parameters import TENSOR_PARAMETERS, Parameters
from fmtcli.layouts.table import ND
from fmtcli.tensors.conversion import Conversion
from fmtcli.tensors.identify import Reading, Unsuited
from fmtcli.tensors.steps import Logical
from fmtcli.tensors.tensor import Record, Tensor
from fmtcli.values.value import Computed, Item, Joined, Value

Axes = tuple[int | None, ...]  # for each axis, the same axis of an earlier form, if there is one


@immutable(eq=False, kw_only=True)
class Planned(Item):
    """A tensor on its way to an output, and how it came about."""

    sources: tuple[Tensor, ...] = ()  # the input's tensors, as they are read
    read_as: Reading | None = None  # the first of those; None if it is only copied
    conversion: Conversion | None = None  # the last, which gave it its packing
    is_taken: bool = False  # by a rule or by the options
    is_piece: bool = False

    @classmethod
    def copy_of(cls, source: Source, tensor: Tensor) -> Planned:
        item = Item.stored(source, tensor)
        return cls(tensor, item.value, item.packing, sources=(tensor,))


def composed(earlier: Axes | None, later: Axes | None) -> Axes | None:
    """None stands for data that has not changed."""
    if earlier is None or later is None:
        return later if earlier is None else earlier
    return tuple(None if axis is None or axis >= len(earlier) else earlier[axis] for axis in later)


def piece_of(item: Planned, logical: Logical) -> Planned:
    """`item` has the value of `logical` already."""
    return _remade([item], item.value, item.tensor.axes_before, logical.origin, logical.parameters)


@lru_cache(maxsize=4096)
def plain_record(origin: Layout, shape: Shape, parameters: Parameters) -> Record:
    check_extent(shape)
    return Record.of(unpacked(origin, shape, parameters.reshape_type), parameters.only(*TENSOR_PARAMETERS))


def _record(piece: Planned) -> Record:
    assert piece.tensor.own_record
    return piece.tensor.own_record


def _remade(
    parts: Sequence[Planned],
    value: Value,
    axes: Axes | None,
    origin: Layout | None = None,
    given: Parameters | None = None,
) -> Planned:
    """It is its own origin, as nothing that is made here can be undone."""
    first = parts[0]
    record = plain_record(origin or _record(first).origin, value.shape, given or _record(first).parameters)
    sources = first.sources if len(parts) == 1 else tuple({t.name: t for part in parts for t in part.sources}.values())
    before = first.tensor
    tensor = Tensor(
        before.name,
        value.dtype,
        value.shape,
        record,
        holder=before.holder,
        first_name=before.first_name,
        axes_before=axes,
    )
    return Planned(tensor, value, record.packing, True, sources=sources, read_as=first.read_as, is_piece=True)


def axis_in(piece: Planned, axis: int) -> int:
    rank = len(piece.value.shape)
    if not -rank <= axis < rank:
        raise Unsuited(f"shape {show(piece.value.shape)} has no axis {axis}", f"an axis {axis}")
    return axis % rank


def _axes(piece: Planned, changed: int | None = None) -> Axes:
    axes = piece.tensor.axes_before or range(len(piece.value.shape))
    return tuple(None if number == changed else axis for number, axis in enumerate(axes))


def cut(piece: Planned, axis: int, positions: range) -> Planned:
    if len(positions) == piece.value.shape[axis]:
        return piece
    return _remade([piece], piece.value.moved((Take(axis, (positions,)),)), _axes(piece, axis))


def split(piece: Planned, axis: int, proportions: Shape) -> list[Planned]:
    axis, divisor = axis_in(piece, axis), math.gcd(*proportions)
    shares = [proportion // divisor for proportion in proportions]
    unit, left = divmod(piece.value.shape[axis], sum(shares))
    if left or not unit:
        ratio = ":".join(map(str, proportions))
        raise FmtError(f"axis {axis} of {show(piece.value.shape)} cannot be split as {ratio}; check `axis` and `sizes`")
    ends = [unit * sum(shares[:number]) for number in range(len(shares) + 1)]
    return [cut(piece, axis, range(start, end)) for start, end in pairwise(ends)]


def unstacked(piece: Planned) -> list[Planned]:
    count, shape = piece.value.shape[axis_in(piece, 0)], piece.value.shape[1:]
    if not count:
        raise FmtError(f"shape {show(piece.value.shape)} holds no tensor to unstack")
    values = (piece.value.moved((Take(0, (range(at, at + 1),)), Reshape(shape))) for at in range(count))
    axes, parameters = _axes(piece)[1:], _record(piece).lasting
    return [_remade([piece], value, axes, ND, parameters) for value in values]


def _require_alike(parts: Sequence[Planned], free_axis: int | None = None) -> None:
    first = parts[0]

    def form(part: Planned) -> tuple[object, ...]:
        sizes = tuple(size for axis, size in enumerate(part.value.shape) if axis != free_axis)
        return part.value.dtype, _record(part).origin, len(part.value.shape), sizes

    for part in parts:
        if part.tensor.record is first.tensor.record and part.tensor.dtype is first.tensor.dtype:
            continue
        names = [each.tensor.name for each in (first, part)]
        if form(part) != form(first):
            found = [f"{each.value.dtype.name} {_record(each).packing.described()}" for each in (first, part)]
            rule = (
                "parts must have one type and shape"
                if free_axis is None
                else f"parts may differ only in axis {free_axis}"
            )
            raise FmtError(f"'{names[0]}' is {found[0]} and '{names[1]}' is {found[1]}; {rule}")
        if _record(part).lasting != _record(first).lasting:
            raise FmtError(f"'{names[0]}' and '{names[1]}' have different groups or other parameters")


def joined(parts: Sequence[Planned], axis: int) -> Planned:
    axis = axis_in(parts[0], axis)
    _require_alike(parts, axis)
    if len(parts) == 1:
        return parts[0]
    return _remade(parts, Joined(tuple(part.value for part in parts), axis), _axes(parts[0], axis))


def stacked(parts: Sequence[Planned]) -> Planned:
    _require_alike(parts)
    steps = (Reshape((1, *parts[0].value.shape)),)
    value = Joined(tuple(part.value.moved(steps) for part in parts), 0)
    return _remade(parts, value, (None, *_axes(parts[0])), ND, _record(parts[0]).lasting)


def _require_numbers(piece: Planned, key: str) -> None:
    piece.value.dtype.require_values(f"`{key}`")
    if piece.value.dtype.kind == "bool":
        raise FmtError(f"`{key}` needs numbers, not bool values")


def summed(parts: Sequence[Planned]) -> Planned:
    _require_alike(parts)
    _require_numbers(parts[0], "sum")
    return _remade(parts, Computed(Adding(parts[0].value.dtype), tuple(part.value for part in parts)), _axes(parts[0]))


class _Filling(Operation):
    def __init__(self, dtype: DType, number: float) -> None:
        with about("`fill`"):
            self.element = cast(np.array([number], np.complex128 if dtype.kind == "complex" else None), dtype)
        self.dtype, self.keeps_zero_bits = dtype, not self.element.any()

    def apply(self, operands: Sequence[Bytes], allocate: Callable[[int], Bytes]) -> Bytes:
        return np.tile(self.element, operands[0].size // self.element.size)


def filled(piece: Planned, number: float) -> Planned:
    _require_numbers(piece, "fill")
    return _remade([piece], Computed(_Filling(piece.value.dtype, number), (piece.value,)), _axes(piece))
