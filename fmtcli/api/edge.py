"""What the public functions share: the types of their arguments, and messages that name keywords."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from inspect import signature
from typing import Any, ParamSpec, SupportsIndex, TypeVar, cast

from fmtcli.text import Dialect, StandIn, spelt, spelt_messages

LayoutLike = str | int  # any spelling: "NCHW", "nz", 29, "FRACTAL_Z:groups=4", "nChw16c", "k/8,m,k%8"
ShapeLike = Iterable[SupportsIndex | None] | str  # also as typed: "1x3x224x224"
PathLike = str | os.PathLike[str]
StepsLike = str | Sequence[str]  # einops patterns and NumPy indices
Patterns = str | Iterable[str]  # tensors' names, or globs


_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_FUNCTIONS = {"convert": "convert_file", "inspect": "inspect_file", "layouts": "list_layouts", "shape": "infer_shape"}


class Keywords(Dialect):
    between = ", "

    def option(self, keyword: str, value: str | None) -> str:
        if value is None:
            return keyword
        return f"{keyword}={value}" if re.fullmatch(r"-?\d[\d.e+-]*", value) else f'{keyword}="{value}"'

    def command(self, name: str) -> str:
        return _FUNCTIONS.get(name, name)


def _with_spelt_messages(result: Any) -> Any:
    if type(result) is tuple:
        return tuple(map(_with_spelt_messages, result))
    if not hasattr(result, "__dataclass_fields__"):
        return result
    changes = spelt_messages(vars(result))
    if hasattr(result, "tensors"):
        changes["tensors"] = _with_spelt_messages(result.tensors)
    return replace(result, **changes) if changes else result


def speaks_python(
    stand_ins: Mapping[str, StandIn] | None = None, passes_on_to: Callable[..., object] | None = None
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """Spell the markers in a public function's errors, warnings and result as the keywords that it takes."""

    def decorate(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        keywords = {name for each in (function, passes_on_to) if each for name in signature(each).parameters}
        dialect = Keywords(keywords, {**(stand_ins or {}), "out_dir": lambda _: "convert_files"})

        @wraps(function)
        def public(*arguments: _Arguments.args, **given: _Arguments.kwargs) -> _Result:
            with dialect.spoken():
                return cast(_Result, _with_spelt_messages(function(*arguments, **given)))

        return public

    return decorate


def warn(remarks: Iterable[str]) -> None:
    """For a public function whose result has no room for warnings."""
    for remark in remarks:
        warnings.warn(spelt(remark), stacklevel=4)
