"""What the public functions share: the types of their arguments, and messages that name keywords."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, ParamSpec, SupportsIndex, TypeVar, cast

from fmtcli.errors import FmtError
from fmtcli.text import COMMAND, spelt

LayoutLike = str | int  # any spelling: "NCHW", "nz", 29, "FRACTAL_Z:groups=4", "nChw16c", "k/8,m,k%8"
ShapeLike = Iterable[SupportsIndex | None] | str  # also as typed: "1x3x224x224"
PathLike = str | os.PathLike[str]
StepsLike = str | Sequence[str]  # einops patterns and NumPy indices
Patterns = str | Iterable[str]  # tensors' names, or globs


def unless_default(groups: int | None) -> int | None:
    """Some functions have `groups=1` for a default, which must not contradict a layout such as "FZ:groups=4"."""
    return None if type(groups) is int and groups == 1 else groups


_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_FUNCTIONS = {"inspect": "inspect_file", "layouts": "list_layouts", "shape": "infer_shape"}
_PROSE_FIELDS = ("notes", "warnings", "reason", "hint")


def _as_keyword(keyword: str, value: str | None) -> str:
    if keyword == COMMAND:
        return _FUNCTIONS[value or ""]
    if value is None:
        return "convert_files" if keyword == "out_dir" else keyword
    return f"{keyword}={value}" if re.fullmatch(r"[\d.e+-]+", value) else f'{keyword}="{value}"'


def in_keywords(text: str) -> str:
    return spelt(text, _as_keyword, between=", ")


def _reworded(result: Any) -> Any:
    if type(result) is tuple:
        return tuple(map(_reworded, result)) if result and hasattr(result[0], "warnings") else result
    if not hasattr(result, "warnings"):
        return result
    return _with_keywords(result)


def _with_keywords(result: Any) -> Any:
    changes: dict[str, Any] = {}
    for name in _PROSE_FIELDS:
        if prose := getattr(result, name, None):
            changes[name] = in_keywords(prose) if isinstance(prose, str) else tuple(map(in_keywords, prose))
    if tensors := getattr(result, "tensors", None):
        changes["tensors"] = tuple(map(_with_keywords, tensors))
    return replace(result, **changes) if changes else result


def speaks_python(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Reword a public function's errors, and the remarks in its result."""

    @wraps(function)
    def public(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        try:
            result = function(*arguments, **keywords)
        except FmtError as error:
            error.args = (in_keywords(str(error)),)
            raise
        return cast(_Result, _reworded(result))

    return public


def warn(remarks: Iterable[str]) -> None:
    """For a public function whose result has no room for warnings."""
    for remark in remarks:
        warnings.warn(in_keywords(remark), stacklevel=4)
