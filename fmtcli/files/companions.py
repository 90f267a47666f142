"""The files beside a checkpoint's weights that go with them to a new folder, such as its config and tokenizer."""

import json
import os
import re

from fmtcli.dtypes import find_dtype
from fmtcli.errors import system_errors
from fmtcli.files.folders import is_index, is_inside, open_inside
from fmtcli.files.foreign import WEIGHT_EXTENSIONS
from fmtcli.limits import MAX_HEADER_BYTES

_CONFIG = "config.json"
# msModelSlim's description of a quantised model points to further files in one subfolder.
_DESCRIPTION, _OPTIONAL = re.compile(r"quant_model_description.*\.json"), "optional"


def _is_own_file(folder: str, name: str) -> bool:
    return os.path.isfile(os.path.join(folder, name)) and is_inside(folder, name)


def _content(folder: str, name: str) -> bytes:
    file = open_inside(folder, name)
    return file.read(0, min(file.size, MAX_HEADER_BYTES))


def sort_companions(folder: str, names: list[str]) -> tuple[list[str], list[str]]:
    """Those to copy, and those to leave. Weights that were copied unconverted might be picked up by a loader."""
    copied: list[str] = []
    left: list[str] = []
    for name in names:
        is_weights = name.lower().endswith(WEIGHT_EXTENSIONS) or is_index(name)
        if _is_own_file(folder, name) and not is_weights:
            copied.append(name)
        else:
            left.append(name)
    descriptions = [name for name in copied if _DESCRIPTION.fullmatch(name)]
    if descriptions and _OPTIONAL in left and os.path.isdir(os.path.join(folder, _OPTIONAL)):
        left.remove(_OPTIONAL)
        described, others = _sort_optional(folder, descriptions)
        copied += described
        left += others
    return copied, left


def _sort_optional(folder: str, descriptions: list[str]) -> tuple[list[str], list[str]]:
    """The files of the subfolder that a description points to, and the others."""
    text = b"".join(_content(folder, name) for name in descriptions)
    text = text.replace(b"\\/", b"/")  # JSON may escape a slash
    subfolder = os.path.join(folder, _OPTIONAL)
    with system_errors(f"list {subfolder}"):
        names = sorted(f"{_OPTIONAL}/{name}" for name in os.listdir(subfolder))
    described = {name for name in names if os.fsencode(name) + b'"' in text and _is_own_file(folder, name)}
    return sorted(described), [name for name in names if name not in described]


def stale_dtype_note(folder: str, companions: list[str], casts: set[tuple[str, str]]) -> str | None:
    """`casts` has the type of each tensor that changes, before and after."""
    if not casts or _CONFIG not in companions:
        return None
    try:
        config = json.loads(_content(folder, _CONFIG))
    except (ValueError, RecursionError):
        return None
    if not isinstance(config, dict):
        return None
    for key in ("dtype", "torch_dtype"):
        named = find_dtype(str(config.get(key)))
        if named and (now := sorted({after for before, after in casts if before == named.name})):
            return (
                f"{_CONFIG} still gives {key} as {named.name}, so transformers will load the weights as that type; "
                f"change {key} to {now[0]}"
            )
    return None
