"""What a user says about tensors. The command line, rules files and the Python functions all parse into this."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

from fmtcli.dtypes import DType
from fmtcli.index.sizes import Shape
from fmtcli.layouts.binding import require_partner
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.names import Spec
from fmtcli.layouts.parameters import PARAMETERS, TENSOR_PARAMETERS, TILE_PARAMETERS, Parameters
from fmtcli.layouts.tiling import Chip
from fmtcli.tensors.identify import Claim
from fmtcli.tensors.option_table import RESTORE, TABLE, WHOLE
from fmtcli.tensors.steps import TRANSFORMS, Depthwise, Move, Transform
from fmtcli.text import flag

OPTIONS = {keyword: row.parse for keyword, row in TABLE.items() if row.parse}  # those that are about tensors

_DESCRIBING = ("src", "origin", "origin_shape", "shape", "dtype")


def _is_given(name: str, value: object) -> bool:
    return value is not None and not (TABLE[name].may_repeat and value in ((), []))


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
        return cls({name: OPTIONS[name](value) for name, value in given.items() if _is_given(name, value)})

    @classmethod
    def among(cls, arguments: Mapping[str, object]) -> Options:
        """Those of a command's or a function's arguments that describe tensors or change them."""
        return cls.parse(**{name: value for name, value in arguments.items() if name in OPTIONS})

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

    def for_stage(self, is_first: bool, is_last: bool) -> Options:
        """Those that describe the input belong to the first stage, and those that change tensors to the last."""
        if is_first and is_last:
            return self
        wanted = self.dst.layout.parameters if self.dst else ()

        def belongs(name: str) -> bool:
            if name in TENSOR_PARAMETERS:  # the records carry them from the first stage on
                return is_first or (is_last and name in wanted)
            if name in (*TILE_PARAMETERS, "soc"):
                return is_last if self.dst and self.dst.layout.takes_tile_sizes else is_first
            return is_first if name in _DESCRIBING else is_last

        values = {name: value for name, value in self.values.items() if belongs(name)}
        if is_first and self.src and not self.src.layout.is_plain and self.dst and self.dst.layout.is_plain:
            values.setdefault("origin", self.dst.layout)  # as in one stage
        return Options(values)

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
        return tuple(f"{flag(name)} is ignored: {TABLE[name].if_idle}" for name in self.names if name not in used)

    def idle(self, used: Collection[str]) -> tuple[str, ...]:
        """Where data is written, each of these is a refusal. A chip may be named for any job."""
        return tuple(
            f"{flag(name)} acts on no tensor: {TABLE[name].if_idle}; leave it out"
            for name in self.names
            if name not in used and name != "soc"
        )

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
