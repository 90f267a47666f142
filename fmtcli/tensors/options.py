"""What a user says about a tensor. The command line, rules files and the Python functions all parse into this."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fmtcli.dtypes import DType, parse_dtype
from fmtcli.errors import FmtError, suggestion
from fmtcli.index.sizes import Shape
from fmtcli.index.steps import REVERSE
from fmtcli.layouts.chips import Chip, find_chip
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.names import Spec, parse_layout, parse_origin
from fmtcli.layouts.parameters import PARAMETERS, Parameters
from fmtcli.tensors.dims import parse_numbers, parse_shape

DEPTHWISE_STYLES = ("torch", "keras")


@dataclass(frozen=True)
class Options:
    src: Spec | None = None
    dst: Spec | None = None
    restore: bool = False  # --to origin
    origin: Layout | None = None
    origin_shape: Shape | None = None
    shape: Shape | None = None
    dtype: DType | None = None
    soc: Chip | None = None
    perm: Shape | None = None
    depthwise: str | None = None
    cast: DType | None = None
    parameters: Parameters = field(default_factory=Parameters)

    @property
    def changes_tensors(self) -> bool:
        return bool(self.dst or self.restore or self.perm is not None or self.depthwise or self.cast)


def _parse_perm(value: object) -> Shape:
    if isinstance(value, str) and value.strip().lower() in ("", "reverse"):
        return REVERSE
    return parse_numbers(value, "permutation")


def _parse_depthwise(value: object) -> str:
    style = str(value).strip().lower()
    if style not in DEPTHWISE_STYLES:
        raise FmtError(f"depthwise is {' or '.join(DEPTHWISE_STYLES)}, not '{value}'")
    return style


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "src": parse_layout,
    "dst": parse_layout,
    "origin": parse_origin,
    "origin_shape": parse_shape,
    "shape": parse_shape,
    "dtype": parse_dtype,
    "soc": find_chip,
    "perm": _parse_perm,
    "depthwise": _parse_depthwise,
    "cast": parse_dtype,
}
OPTION_NAMES = (*_PARSERS, *PARAMETERS)


def parse_options(**values: Any) -> Options:
    """Check and normalise options, given by their Python names. None means "not given"."""
    for name in values:
        if name not in OPTION_NAMES:
            raise FmtError(f"unknown option '{name}'{suggestion(name, OPTION_NAMES)}")
    restore = str(values.get("dst")).strip().lower() == "origin"
    if restore:
        del values["dst"]
    parsed = {name: parse(values[name]) for name, parse in _PARSERS.items() if values.get(name) is not None}
    return Options(
        restore=restore, parameters=Parameters.parse({name: values.get(name) for name in PARAMETERS}), **parsed
    )


def tensor_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those of a function's or command's arguments that `parse_options` takes."""
    return {name: value for name, value in arguments.items() if name in OPTION_NAMES and value is not None}


def unless_one(groups: int | None) -> int | None:
    """The Python functions default to one group, which must not contradict `FRACTAL_Z:groups=4`."""
    return None if groups == 1 else groups
