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
        (copied if _is_own_file(folder, name) and not is_weights else left).append(name)
    descriptions = list(filter(_DESCRIPTION.fullmatch, copied))
    if descriptions and _OPTIONAL in left and os.path.isdir(subfolder := os.path.join(folder, _OPTIONAL)):
        text = b"".join(_content(folder, name) for name in descriptions).replace(b"\\/", b"/")
        left.remove(_OPTIONAL)
        with system_errors(f"list {subfolder}"):
            for name in sorted(f"{_OPTIONAL}/{name}" for name in os.listdir(subfolder)):
                is_wanted = os.fsencode(name) + b'"' in text and _is_own_file(folder, name)
                (copied if is_wanted else left).append(name)
    return copied, left


def stale_dtype_note(folder: str, companions: list[str], casts: set[tuple[str, str]]) -> str | None:
    """`casts` has the type of each tensor that changes, before and after."""
    if not casts or _CONFIG not in companions:
        return None
    try:
        config = json.loads(_content(folder, _CONFIG))
    except (ValueError, RecursionError):
        return None
    for key in ("dtype", "torch_dtype") if isinstance(config, dict) else ():
        named = find_dtype(str(config.get(key)))
        if named and (now := sorted({after for before, after in casts if before == named.name})):
            return f"{_CONFIG} still gives {key} as {named.name}, in which transformers loads; change it to {now[0]}"
    return None
