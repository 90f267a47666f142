"""The steps that a user can ask for. A new step is a new class, and its place in `TRANSFORMS`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from fmtcli.dtypes import DType, parse_dtype
from fmtcli.errors import FmtError
from fmtcli.index.sizes import UNKNOWN, Shape, show, times
from fmtcli.index.steps import Reshape, Steps, Transpose, shape_after
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.packing import wrong_rank
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ND, plain_layout
from fmtcli.tensors.dims import parse_numbers


@dataclass(frozen=True)
class Logical:
    """The unpacked tensor, part of the way through a conversion."""

    dtype: DType
    origin: Layout  # the names of its axes; ND if they have none
    shape: Shape
    parameters: Parameters
    steps: Steps = ()  # how its elements have moved so far
    notes: tuple[str, ...] = ()

    def moved(self, steps: Steps, origin: Layout, *notes: str) -> Logical:
        """After more steps, which leave it with the axes of `origin`."""
        shape = shape_after(steps, self.shape)
        return replace(self, origin=origin, shape=shape, steps=self.steps + steps, notes=self.notes + notes)

    def with_present_axes(self, reshape_type: str | None) -> Logical:
        return replace(self, parameters=replace(self.parameters, reshape_type=reshape_type))


class Outline(NamedTuple):
    """What a step sees of a tensor when it chooses among many."""

    dtype: DType
    rank: int
    layout: Layout | None  # as --from gives it


class Transform(ABC):
    """One option of `convert`, `shape` and `locate`, which is also a key in rules files."""

    option: ClassVar[str]  # the Python keyword
    metavar: ClassVar[str]
    help: ClassVar[str]
    moves: ClassVar[bool] = True  # whether it rearranges the tensor, which must then be unpacked

    @classmethod
    @abstractmethod
    def parse(cls, value: object) -> Transform:
        """From the command line's text, or from a value in Python or TOML."""

    @abstractmethod
    def misfit(self, tensor: Outline) -> str | None:
        """None if the step is for this tensor. Else the words that complete "the tensor does not have ..."."""

    @abstractmethod
    def apply(self, tensor: Logical, destination: Layout) -> Logical:
        """The tensor after this step, or a FmtError. `destination` is ND if the user named none."""


@dataclass(frozen=True)
class Permutation(Transform):
    option = "perm"
    metavar = "P"
    help = "Permute the axes, as in 0,2,3,1 or `reverse`."

    axes: Shape | None  # None reverses them

    @classmethod
    def parse(cls, value: object) -> Permutation:
        if isinstance(value, str) and value.strip().lower() in ("", "reverse"):
            return cls(None)
        axes = parse_numbers(value, "permutation")
        for position, axis in enumerate(axes):
            if not 0 <= axis < len(axes):
                raise FmtError(
                    f"axis {axis} of --perm {show(axes)} is out of range; axes count from 0 to {len(axes) - 1}"
                )
            if axis in axes[:position]:
                raise FmtError(f"axis {axis} is repeated in --perm {show(axes)}; give each axis once")
        return cls(axes or None)

    def _moves_channels_of_one_image(self, rank: int, layout: Layout | None) -> bool:
        """NCHW to NHWC or back, which MindSpore also applies to a tensor that has no N."""
        if layout is None or len(layout.logical_axes) not in (0, 4):
            return False
        return rank == 3 and self.axes in ((0, 2, 3, 1), (0, 3, 1, 2))

    def misfit(self, tensor: Outline) -> str | None:
        if self.axes is None:
            fits = tensor.rank >= 2 or tensor.layout is not None
        else:
            fits = tensor.rank == len(self.axes) or self._moves_channels_of_one_image(tensor.rank, tensor.layout)
        return None if fits else "a rank that fits --perm"

    def apply(self, tensor: Logical, destination: Layout) -> Logical:
        origin, rank = tensor.origin, len(tensor.shape)
        axes = self.axes or tuple(reversed(range(rank)))
        if self._moves_channels_of_one_image(rank, origin):
            label = ND if origin == ND else plain_layout("".join(origin.name[axis] for axis in axes))
            note = f"--perm {show(axes)} is applied to a rank-3 tensor as 0,2,1, as in MindSpore"
            return tensor.moved((Transpose((0, 2, 1)),), label, note).with_present_axes(None)
        if len(axes) != rank:
            raise FmtError(f"--perm {show(axes)} has {len(axes)} axes, but shape {show(tensor.shape)} has rank {rank}")
        if origin == ND or rank == 0:
            return tensor.moved((Transpose(axes),), origin)
        is_short = rank < len(origin.logical_axes)
        present = tensor.parameters.reshape_type if is_short else origin.name
        if not present:
            raise FmtError(f"{wrong_rank(origin, tensor.shape)}; say which are present with --reshape-type, or use ND")
        permuted = "".join(present[axis] for axis in axes)
        fill = iter(permuted)  # absent axes keep their places
        label = plain_layout("".join(next(fill) if letter in present else letter for letter in origin.name))
        return tensor.moved((Transpose(axes),), label).with_present_axes(permuted if is_short else None)


@dataclass(frozen=True)
class Depthwise(Transform):
    option = "depthwise"
    metavar = "torch|keras"
    help = "Take a depthwise kernel, [N,1,H,W] or [H,W,C,M]."
    orders: ClassVar = {"torch": {4: "NCHW", 5: "NCDHW"}, "keras": {4: "HWCN", 5: "DHWCN"}}

    style: str

    @classmethod
    def parse(cls, value: object) -> Depthwise:
        style = str(value).strip().lower()
        if style not in cls.orders:
            raise FmtError(f"--depthwise is {' or '.join(cls.orders)}, not '{value}'")
        return cls(style)

    def misfit(self, tensor: Outline) -> str | None:
        fits = tensor.rank == 4 or tensor.layout not in (None, ND)
        return None if fits else "the rank of a depthwise kernel"

    def apply(self, tensor: Logical, destination: Layout) -> Logical:
        orders, shape = self.orders[self.style], tensor.shape
        order = orders.get(len(shape))
        if order is None or tensor.origin.name not in (ND.name, order):
            found = f"{tensor.origin.name} {show(shape)}"
            raise FmtError(f"--depthwise {self.style} takes an {orders[4]} kernel, not {found}")
        if self.style == "torch":
            if shape[1] != 1:
                raise FmtError(
                    f"--depthwise torch takes [N,1,H,W], not {show(shape)}; for a grouped layer give --groups"
                )
            channels, tensor = shape[0], tensor.moved((), plain_layout(order))
        else:
            *kernel, channels, multiplier = shape
            tensor = tensor.moved((Reshape((*kernel, 1, times(channels, multiplier))),), plain_layout(order))
        if "groups" not in destination.parameters:
            return tensor
        if channels == UNKNOWN:
            raise FmtError("--depthwise takes the groups from the number of channels, which must be known")
        groups = max(1, channels)
        if tensor.parameters.groups not in (None, groups):
            raise FmtError(f"--depthwise gives it {groups} groups, not {tensor.parameters.groups}; leave one out")
        return replace(tensor, parameters=replace(tensor.parameters, groups=groups))


@dataclass(frozen=True)
class Cast(Transform):
    option = "cast"
    metavar = "DTYPE"
    help = "Change the values' type. Rounds to nearest even; refuses overflow."
    moves = False

    dtype: DType

    @classmethod
    def parse(cls, value: object) -> Cast:
        return cls(parse_dtype(value))

    def misfit(self, tensor: Outline) -> str | None:
        if tensor.dtype.kind == "opaque":
            return "a named type; give --dtype"
        kinds = {tensor.dtype.kind, self.dtype.kind}
        return None if len(kinds) == 1 or kinds == {"int", "uint"} else "the same kind of type as --cast"

    def apply(self, tensor: Logical, destination: Layout) -> Logical:
        old, new = tensor.dtype, self.dtype
        if old != new:
            old.require_values("--cast")
            new.require_values("--cast")
            if new.kind == "bool" or (old.kind == "complex") != (new.kind == "complex"):
                raise FmtError(f"--cast does not turn {old.name} into {new.name}")
        return replace(tensor, dtype=new)


TRANSFORMS: tuple[type[Transform], ...] = (Permutation, Depthwise, Cast)  # in the order in which they apply
