"""The steps that a user or a rule can ask for. A new option for a step is a class, and its place in `TRANSFORMS`."""

from __future__ import annotations

import unicodedata
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import ClassVar

from fmtcli.dtypes import DType, parse_dtype
from fmtcli.errors import FmtError, about
from fmtcli.immutable import immutable
from fmtcli.index.sizes import UNKNOWN, Shape, check_extent, show, times
from fmtcli.index.steps import Reshape, Steps, Transpose, can_be_undone, shape_after
from fmtcli.layouts.binding import origin_for, wrong_rank
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ND, plain_layout
from fmtcli.limits import MAX_STEP_CHARACTERS, MAX_STEPS
from fmtcli.tensors.dims import parse_numbers
from fmtcli.tensors.identify import Unsuited
from fmtcli.tensors.patterns import Pattern, Selection
from fmtcli.tensors.tensor import History
from fmtcli.text import flag

NEW_ORIGIN = f"a slice, repeat or join cannot be undone, so its result is the new origin for {flag('dst', 'origin')}"
_FITS_PERM = f"a rank that fits {flag('perm')}"
_FITS_DEPTHWISE = "the rank of a depthwise kernel"


@immutable()
class Logical:
    """The unpacked tensor, part of the way through a conversion."""

    dtype: DType
    origin: Layout  # the names of its axes; ND if they have none
    shape: Shape
    parameters: Parameters
    history: History  # what `--to origin` will give back
    steps: Steps = ()  # how its elements have moved in this conversion
    notes: tuple[str, ...] = ()
    lost_axis_names: bool = False  # in a step, so that four axes must not be taken for NCHW
    is_part: bool = False  # of a concat, and waiting for the others

    def moved(self, steps: Steps, origin: Layout, *notes: str) -> Logical:
        """After more steps, which leave it with the axes of `origin`."""
        shape = shape_after(steps, self.shape)
        check_extent(shape)
        history = replace(self.history, steps=self.history.steps + steps)
        if not can_be_undone(steps, self.shape):
            history = History(origin, shape)
            notes += (NEW_ORIGIN,)
        return replace(
            self, origin=origin, shape=shape, history=history, steps=self.steps + steps, notes=self.notes + notes
        )

    def with_present_axes(self, reshape_type: str | None) -> Logical:
        return replace(self, parameters=replace(self.parameters, reshape_type=reshape_type))


class Move(ABC):
    """What the planner needs of a step."""

    moves: ClassVar[bool] = True  # whether it rearranges the tensor, which must then be unpacked

    @abstractmethod
    def apply(self, tensor: Logical, destination: Layout) -> Logical:
        """The tensor after this step. `destination` is ND if the user named none. Another rank is `Unsuited`."""

    def passes_over(self, tensor: Logical, has_layout: bool) -> str | None:
        """Among many tensors, what one lacks that the step could take but is hardly meant for."""
        return None


class Transform(Move):
    """A step that is an option of `convert` and a key in rules files. If it moves, `shape` and `locate` take it."""

    option: ClassVar[str]  # the Python keyword

    @classmethod
    @abstractmethod
    def parse(cls, value: object) -> Transform:
        """From the command line's text, or from a value in Python or TOML."""


@immutable()
class Rearrangement(Transform):
    option = "steps"

    parts: tuple[Pattern | Selection, ...]

    @classmethod
    def parse(cls, value: object) -> Rearrangement:
        texts = value if isinstance(value, list | tuple) else [value]
        if len(texts) > MAX_STEPS:
            raise FmtError(f"{len(texts):,} steps are past the limit of {MAX_STEPS}")
        parts = []
        for typed in texts:
            if not isinstance(typed, str):
                raise FmtError(f'a step is text in quotes, such as "o i -> i o" or "[:, :128]", not {str(typed)[:40]}')
            if len(typed) > MAX_STEP_CHARACTERS:
                raise FmtError(f"a step is past the limit of {MAX_STEP_CHARACTERS:,} characters")
            text = unicodedata.normalize("NFKC", typed).strip()  # NFKC: full-width forms, and … for ...
            with _about_step(text):
                parts.append(Selection.parse(text) if text.startswith("[") else Pattern.parse(text))
        return cls(tuple(parts))

    def apply(self, tensor: Logical, destination: Layout) -> Logical:
        for part in self.parts:
            with _about_step(part.text):
                rank = part.rank_after(len(tensor.shape))
                if rank is None:
                    raise Unsuited(
                        f"it does not fit shape {show(tensor.shape)}, which has rank {len(tensor.shape)}",
                        f"a rank that fits the step '{_shortened(part.text)}'",
                    )
                steps = part.steps(tensor.shape)
            if isinstance(part, Selection):
                for axis in part.overrun_axes(tensor.shape):
                    note = f"step '{_shortened(part.text)}' stops at the end of axis {axis}, which it reaches past"
                    tensor = replace(tensor, notes=(*tensor.notes, note))
                if rank == len(tensor.shape):
                    tensor = tensor.moved(steps, tensor.origin)
                    continue
            if isinstance(part, Pattern) and part.contradicts(tensor.origin.logical_axes):
                raise FmtError(
                    f"step '{_shortened(part.text)}' names the axes in another order than {tensor.origin.name}, which "
                    f"the tensor has; a pattern takes axes by position, so begin it with "
                    f"`{' '.join(tensor.origin.logical_axes)}`, or use other letters"
                )
            origin = origin_for(destination, part.letters, rank) if isinstance(part, Pattern) else ND
            tensor = replace(tensor.moved(steps, origin).with_present_axes(None), lost_axis_names=origin == ND)
        return tensor


def _shortened(text: str) -> str:
    return text if len(text) <= 80 else text[:76] + " ..."


def _about_step(text: str) -> AbstractContextManager[None]:
    return about(f"step '{_shortened(text)}'")


@immutable()
class Permutation(Transform):
    option = "perm"

    axes: Shape | None  # None reverses them

    @classmethod
    def parse(cls, value: object) -> Permutation:
        if isinstance(value, str) and value.strip().lower() in ("", "reverse"):
            return cls(None)
        given = parse_numbers(value, "permutation")
        rank = len(given)
        if "?" in str(value) or "None" in str(value):  # which the parser of shapes reads as -1
            raise FmtError(f"{flag('perm')} takes the numbers of axes, not {value}")
        axes: list[int] = []
        for axis in given:
            if not -rank <= axis < rank:
                raise FmtError(
                    f"axis {axis} of {flag('perm', show(given))} is out of range; axes count from 0 to {rank - 1}"
                )
            if axis % rank in axes:
                raise FmtError(f"axis {axis % rank} is repeated in {flag('perm', show(given))}; give each axis once")
            axes.append(axis % rank)
        return cls(tuple(axes) or None)

    def keeps_order(self, rank: int) -> bool:
        return rank < 2 or self.axes == tuple(range(rank))

    def _moves_channels_of_one_image(self, rank: int, layout: Layout) -> bool:
        """NCHW to NHWC or back, which MindSpore also applies to a tensor that has no N."""
        if len(layout.logical_axes) not in (0, 4):
            return False
        return rank == 3 and self.axes in ((0, 2, 3, 1), (0, 3, 1, 2))

    def passes_over(self, tensor: Logical, has_layout: bool) -> str | None:
        is_plain_vector = self.axes is None and len(tensor.shape) < 2
        is_image = self.axes is not None and len(tensor.shape) != len(self.axes)
        return _FITS_PERM if (is_plain_vector or is_image) and not has_layout else None

    def apply(self, tensor: Logical, destination: Layout) -> Logical:
        origin, rank = tensor.origin, len(tensor.shape)
        axes = self.axes or tuple(reversed(range(rank)))
        if self._moves_channels_of_one_image(rank, origin):
            note = f"{flag('perm', show(axes))} is applied to a rank-3 tensor as 0,2,1, as in MindSpore"
            label = ND if origin == ND else plain_layout("".join(origin.name[axis] for axis in axes))
            needs_names = destination.names_axes and label not in (ND, destination)
            if needs_names and tensor.parameters.reshape_type:
                return Permutation((0, 2, 1)).apply(tensor.moved((), origin, note), destination)
            return tensor.moved((Transpose((0, 2, 1)),), label, note).with_present_axes(None)
        if len(axes) != rank:
            raise Unsuited(
                f"{flag('perm', show(axes))} has {len(axes)} axes, but shape {show(tensor.shape)} has rank {rank}",
                _FITS_PERM,
            )
        if origin == ND or rank == 0:
            return tensor.moved((Transpose(axes),), origin)
        if rank > len(origin.logical_axes):
            raise FmtError(f"{wrong_rank(origin, tensor.shape)}; {flag('perm')} needs a letter for every axis, or ND")
        is_short = rank < len(origin.logical_axes)
        present = tensor.parameters.reshape_type if is_short else origin.name
        if not present:
            raise FmtError(
                f"{wrong_rank(origin, tensor.shape)}; say which are present with {flag('reshape_type')}, or use ND"
            )
        permuted = "".join(present[axis] for axis in axes)
        fill = iter(permuted)  # absent axes keep their places
        label = plain_layout("".join(next(fill) if letter in present else letter for letter in origin.name))
        return tensor.moved((Transpose(axes),), label).with_present_axes(permuted if is_short else None)


@immutable()
class Depthwise(Transform):
    option = "depthwise"
    orders: ClassVar = {"torch": {4: "NCHW", 5: "NCDHW"}, "keras": {4: "HWCN", 5: "DHWCN"}}

    style: str

    @classmethod
    def parse(cls, value: object) -> Depthwise:
        style = str(value).strip().lower()
        if style not in cls.orders:
            raise FmtError(f"{flag('depthwise')} is {' or '.join(cls.orders)}, not '{value}'")
        return cls(style)

    def passes_over(self, tensor: Logical, has_layout: bool) -> str | None:
        return None if len(tensor.shape) == 4 or (has_layout and tensor.origin != ND) else _FITS_DEPTHWISE

    def apply(self, tensor: Logical, destination: Layout) -> Logical:
        orders, shape = self.orders[self.style], tensor.shape
        order = orders.get(len(shape))
        if order is None or tensor.origin.name not in (ND.name, order):
            found = f"{tensor.origin.name} {show(shape)}"
            raise FmtError(f"{flag('depthwise', self.style)} takes an {orders[4]} kernel, not {found}")
        if self.style == "torch":
            if shape[1] != 1:
                raise FmtError(
                    f"{flag('depthwise', 'torch')} takes [N,1,H,W], not {show(shape)}; "
                    f"for a grouped layer give {flag('groups')}"
                )
            channels, tensor = shape[0], tensor.moved((), plain_layout(order))
        else:
            *kernel, channels, multiplier = shape
            tensor = tensor.moved((Reshape((*kernel, 1, times(channels, multiplier))),), plain_layout(order))
        if "groups" not in destination.parameters:
            return tensor
        if channels == UNKNOWN:
            raise FmtError(f"{flag('depthwise')} takes the groups from the number of channels, which must be known")
        groups = max(1, channels)
        if tensor.parameters.groups not in (None, groups):
            raise FmtError(
                f"{flag('depthwise')} gives it {groups} groups, not {tensor.parameters.groups}; "
                "for a PyTorch kernel with a channel multiplier, "
                f"give {flag('src')} and {flag('groups')} without {flag('depthwise')}"
            )
        return replace(tensor, parameters=replace(tensor.parameters, groups=groups))


@immutable()
class Cast(Transform):
    option = "cast"
    moves = False

    dtype: DType

    @classmethod
    def parse(cls, value: object) -> Cast:
        return cls(parse_dtype(value))

    def is_of_kind(self, dtype: DType) -> bool:
        return dtype.kind == self.dtype.kind or {dtype.kind, self.dtype.kind} == {"int", "uint"}

    def passes_over(self, tensor: Logical, has_layout: bool) -> str | None:
        if tensor.dtype.kind == "opaque":
            return f"a named type; give {flag('dtype')}"
        if self.is_of_kind(tensor.dtype):
            return None
        return (
            f"the same kind of type as {flag('cast')}; "
            f"to cast between floats and integers, add {flag('src')}, such as {flag('src', 'ND')}"
        )

    def apply(self, tensor: Logical, destination: Layout) -> Logical:
        old, new = tensor.dtype, self.dtype
        if old != new:
            old.require_values(flag("cast"))
            new.require_values(flag("cast"))
            if new.kind == "bool" or (old.kind == "complex") != (new.kind == "complex"):
                raise FmtError(f"{flag('cast')} does not turn {old.name} into {new.name}")
        return replace(tensor, dtype=new)


# In the order in which they apply.
TRANSFORMS: tuple[type[Transform], ...] = (Rearrangement, Permutation, Depthwise, Cast)


@immutable()
class Unpack(Move):
    """Ends the steps early. The tensor is to be cut, or joined with others, and the rest is for the results."""

    def apply(self, tensor: Logical, destination: Layout) -> Logical:
        return replace(tensor, is_part=True)
