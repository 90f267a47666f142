"""Rules files: TOML that gives different tensors different options."""

import os
import sys
from typing import Any, NamedTuple

from fmtcli.errors import FmtError, about, suggestion, system_errors
from fmtcli.tensors.options import OPTIONS, Options
from fmtcli.tensors.transforms import TRANSFORMS
from fmtcli.text import read_typed

_SYNONYMS = {"from": "src", "to": "dst"}
_KEYS = ("match", "skip", *_SYNONYMS, *OPTIONS)


class Rule(NamedTuple):
    number: int
    patterns: tuple[str, ...]
    own: Options  # its keys
    options: Options | None  # those over the command's; None skips the tensor

    def __str__(self) -> str:
        return f"rule {self.number} ({', '.join(map(repr, self.patterns))})"


def _rule(number: int, table: dict[str, Any], defaults: Options, folder: str) -> Rule:
    values = {}
    for key, value in table.items():
        word = key.lower().replace("-", "_")
        if word not in _KEYS:
            raise FmtError(f"unknown key '{key}'{suggestion(word, _KEYS)}")
        if _SYNONYMS.get(word, word) in values:
            raise FmtError(f"'{key}' is given twice")
        values[_SYNONYMS.get(word, word)] = value
    match, skip = values.pop("match", None), values.pop("skip", False)
    patterns = tuple(match) if isinstance(match, list) else (match,)
    if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
        raise FmtError('it needs `match`: a glob such as "*.weight", or a list of them')
    if not isinstance(skip, bool):
        raise FmtError("skip is true or false, without quotes")
    if skip and values:
        raise FmtError("a rule that skips takes no other key")
    if str(values.get("soc")).lower().endswith(".ini"):
        values["soc"] = os.path.join(folder, values["soc"])
    own = Options.parse(**values)
    options = own.over(defaults)
    if not (skip or options.changes_tensors or own.dtype):
        steps = ", ".join(transform.option for transform in TRANSFORMS)
        raise FmtError(f"it does nothing; give it to, {steps}, or skip = true")
    return Rule(number, patterns, own, None if skip else options)


def read_rules(path: str, defaults: Options) -> list[Rule]:
    """`defaults` are the command's own options, which a rule's keys override."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    with system_errors(f"read {path}"), open(path, "rb") as stream, about(path):
        text = read_typed(stream)
        try:
            document = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise FmtError(f"it is not valid TOML: {error}") from None
        tables = document.pop("rule", None)
        if document:
            raise FmtError(f"unknown key '{min(document)}'; options go under a [[rule]] line")
        if not tables or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise FmtError("it has no rules; begin each with a [[rule]] line")
        rules = []
        for number, table in enumerate(tables, 1):
            with about(f"rule {number}"):
                rules.append(_rule(number, table, defaults, os.path.dirname(path)))
        return rules
