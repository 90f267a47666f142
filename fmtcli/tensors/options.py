"""What a user says about tensors. The command line, rules files and the Python functions all parse into this."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from fmtcli.dtypes import DType, parse_dtype
from fmtcli.index.sizes import Shape
from fmtcli.layouts.binding import require_partner
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.names import Spec, parse_layout, parse_origin
from fmtcli.layouts.parameters import PARAMETERS, TILE_PARAMETERS, Parameters
from fmtcli.layouts.tiling import Chip, find_chip
from fmtcli.tensors.dims import parse_shape
from fmtcli.tensors.identify import Claim
from fmtcli.tensors.steps import TRANSFORMS, Depthwise, Move, Transform
from fmtcli.tensors.tensor import parse_holder
from fmtcli.text import flag

RESTORE = "origin"  # as a destination
WHOLE = "whole"  # as an origin shape: all that is stored


@dataclass(frozen=True)
class Option:
    parse: Callable[[Any], Any]
    purpose: str = "no tensor that it fits is converted"  # completes "it is ignored:", where it acts on nothing


def _parse_destination(value: object) -> Spec | str:
    return RESTORE if str(value).strip().lower() == RESTORE else parse_layout(value)


def _parse_origin_shape(value: object) -> Shape | str:
    return WHOLE if isinstance(value, str) and value.strip().lower() == WHOLE else parse_shape(value)


def _parameter(name: str, purpose: str) -> tuple[str, Option]:
    return name, Option(lambda value: getattr(Parameters.parse({name: value}), name), purpose)


_RECURRENT = "it is for the recurrent layouts"
OPTIONS: dict[str, Option] = dict(
    [
        ("src", Option(parse_layout, "no tensor has a rank that fits it")),
        ("dst", Option(_parse_destination, "no tensor has a conversion to undo, or every rule names its own layout")),
        ("origin", Option(parse_origin, "it is for packed tensors, and a plain tensor's origin is its own layout")),
        ("origin_shape", Option(_parse_origin_shape, "it is for packed tensors that have no record")),
        ("shape", Option(parse_shape, "it is for raw bytes, and these tensors have their shapes")),
        ("dtype", Option(parse_dtype, "no chosen tensor has elements that it can name")),
        ("holder", Option(parse_holder, "it is for 4-bit and 2-bit elements")),
        ("soc", Option(find_chip, "it is for layouts whose tiles are still to be chosen")),
        _parameter("c0", "it is for layouts that have a C0"),
        _parameter("m0", "it is for layouts that have an M0"),
        _parameter("groups", "it is for layouts that have groups"),
        _parameter("input_size", _RECURRENT),
        _parameter("hidden_size", _RECURRENT),
        _parameter("state_size", _RECURRENT),
        _parameter("reshape_type", "it is for shapes with fewer axes than their origin"),
        *((transform.option, Option(transform.parse)) for transform in TRANSFORMS),
    ]
)


def _is_given(name: str, value: object) -> bool:
    may_repeat = any(transform.option == name and transform.may_repeat for transform in TRANSFORMS)
    return value is not None and not (may_repeat and value in ((), []))


_SomeTransform = TypeVar("_SomeTransform", bound=Transform)


class Options:
    """Parsed options, which never change. They compare by identity, so that plans are cached cheaply by them."""

    def __init__(self, values: dict[str, Any], first: tuple[Move, ...] = ()) -> None:
        """`first` are a rule's steps that come before those of the options."""
        self.values, self.first = values, first
        self.restore = values.get("dst") == RESTORE
        self.src: Spec | None = values.get("src")
        self.dst: Spec | None = None if self.restore else values.get("dst")
        self.origin: Layout | None = values.get("origin")
        self.is_whole = values.get("origin_shape") == WHOLE
        self.origin_shape: Shape | None = None if self.is_whole else values.get("origin_shape")
        self.shape: Shape | None = values.get("shape")
        self.dtype: DType | None = values.get("dtype")
        self.holder: DType | None = values.get("holder")
        self.soc: Chip | None = values.get("soc")
        self.parameters = Parameters(**{name: values.get(name) for name in PARAMETERS})
        self.transforms: tuple[Move, ...] = (
            *first,
            *(values[each.option] for each in TRANSFORMS if each.option in values),
        )
        self.moves = tuple(transform for transform in self.transforms if transform.moves)
        self.changes_tensors = bool("dst" in values or self.transforms or self.holder)
        self._variants: dict[tuple[str, object], Options] = {}
        if self.src and self.dst and not self.moves:  # a slip in a name is told before any tensor is chosen by it
            require_partner(self.src.layout, self.dst.layout)
            if self.src.layout.is_plain:
                require_partner(self.dst.layout, self.src.layout)

    @classmethod
    def parse(cls, **given: object) -> Options:
        """Check and normalise options, given by their Python names. None means "not given"."""
        return cls({name: OPTIONS[name].parse(value) for name, value in given.items() if _is_given(name, value)})

    def transform(self, kind: type[_SomeTransform]) -> _SomeTransform | None:
        return self.values.get(kind.option)

    @cached_property
    def claim(self) -> Claim:
        """All of the options as a description of the stored tensor."""
        claim = Claim(self.src, self.origin, self.origin_shape, self.shape, self.dtype, self.soc, self.parameters)
        return replace(claim, is_whole=self.is_whole)

    def but(self, name: str, value: object) -> Options:
        """With one parsed value changed, or left out if it is None."""
        if self.values.get(name) == value:
            return self
        if (name, value) not in self._variants:
            values = {key: each for key, each in (self.values | {name: value}).items() if each is not None}
            self._variants[name, value] = Options(values, self.first)
        return self._variants[name, value]

    def without(self, name: str) -> Options:
        return self.but(name, None)

    def after(self, *first: Move) -> Options:
        return Options(self.values, (*self.first, *first))

    @property
    def names(self) -> list[str]:
        """Of the options that were given, also after a layout's colon. One group is the same as none."""
        parameters = self.parameters
        for spec in filter(None, (self.src, self.dst)):
            parameters = parameters.over(spec.parameters)
        given = self.values | parameters.given()
        return [name for name, value in given.items() if (name, value) != ("groups", 1)]

    def ignored(self, used: Collection[str]) -> tuple[str, ...]:
        """A remark for each option that is not among those that acted on some tensor."""
        return tuple(f"{flag(name)} is ignored: {OPTIONS[name].purpose}" for name in self.names if name not in used)

    def over(self, defaults: Options) -> Options:
        """A rule's options over the command's. Whatever the rule settles, in any way, the command does not."""
        settled = self._settled(self.dst or defaults.dst, self.src or defaults.src)
        inherited = {name: value for name, value in defaults.values.items() if name not in settled}
        for side, value in inherited.items():
            if isinstance(value, Spec) and (side == "dst" or "groups" in self.values or not defaults.dst):
                inherited[side] = Spec(value.layout, value.parameters.without(*settled))
        return Options(inherited | self.values)

    def _settled(self, dst: Spec | None, src: Spec | None) -> set[str]:
        settled = set(self.values)
        if self.soc:
            settled.update(TILE_PARAMETERS)
        own = [self.dst] if self.dst else []
        if self.src and not (dst and dst.layout.takes_tile_sizes):
            own.append(self.src)  # the command's tile sizes would be the source's
        for spec in own:
            settled.update(spec.parameters.over(Parameters(c0=spec.layout.fixed_c0)).given())
        has_groups = any("groups" in spec.layout.parameters for spec in (src, dst) if spec)
        if self.transform(Depthwise) or (self.dst and not has_groups) or (self.src and self.src.parameters.groups):
            settled.add("groups")
        return settled
