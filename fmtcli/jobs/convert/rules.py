"""Rules: they give different tensors different options and names, and split or join them."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fmtcli.errors import FmtError, about, suggestion, system_errors
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape
from fmtcli.limits import MAX_RANK
from fmtcli.log import Log
from fmtcli.tensors.dims import parse_numbers
from fmtcli.tensors.options import OPTIONS, Options
from fmtcli.tensors.steps import TRANSFORMS, Rearrangement
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import read_typed, whole_number
from fmtcli.values.selecting import Captures, CapturingPattern, PatternIndex, Template

RuleTables = Sequence[Mapping[str, Any]]
_SYNONYMS = {"from": "src", "to": "dst", "step": "steps"}
_KEYS = ("match", "skip", "rename", "split", "concat", "axis", "sizes", "steps_before", *_SYNONYMS, *OPTIONS)


@immutable(eq=False)
class Rule:
    number: int
    patterns: tuple[str, ...]  # as they are written
    own: Options  # its keys
    options: Options | None  # those over the command's; None skips the tensor
    capturing: tuple[CapturingPattern, ...] = ()  # the patterns again, if the rule gives new names
    new_names: tuple[Template, ...] = ()  # one for each result
    axis: int | None = None  # of a split or a concat
    proportions: Shape = ()  # of a split

    def __str__(self) -> str:
        return f"rule {self.number} ({', '.join(map(repr, self.patterns))})"

    @property
    def joins(self) -> bool:
        return self.axis is not None and not self.proportions

    @property
    def globs(self) -> tuple[str, ...]:
        return tuple(pattern.glob for pattern in self.capturing) or self.patterns

    def captures(self, tensor: Tensor) -> Captures | None:
        """For a tensor that one of `globs` matches. None if the rule does not match it after all."""
        for pattern in self.capturing:
            if (found := pattern.captures(tensor)) is not None:
                return found
        return None if self.capturing else {}


def _normalised(table: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for key, value in table.items():
        word = str(key).lower().replace("-", "_")
        if word not in _KEYS:
            raise FmtError(f"unknown key '{key}'{suggestion(word, _KEYS)}")
        if _SYNONYMS.get(word, word) in values:
            raise FmtError(f"'{key}' is given twice")
        values[_SYNONYMS.get(word, word)] = value
    return values


def _texts(value: object, otherwise: str, least: int = 1) -> tuple[str, ...]:
    texts = tuple(value) if isinstance(value, list | tuple) else (value,)
    if len(texts) < least or not all(isinstance(text, str) for text in texts):
        raise FmtError(otherwise)
    return texts


def _rule(number: int, table: Mapping[str, Any], defaults: Options, folder: str) -> Rule:
    values = _normalised(table)
    if "concat" in values:
        if "match" in values or "split" in values or "rename" not in values:
            raise FmtError("`concat` stands in place of `match`, needs `rename` for the result, and takes no `split`")
        patterns = _texts(values["concat"], "`concat` is a list of two or more patterns", least=2)
    else:
        patterns = _texts(values.pop("match", None), 'it needs `match`: a glob such as "*.weight", or a list of them')
    skip = values.pop("skip", False)
    if not isinstance(skip, bool):
        raise FmtError("skip is true or false, without quotes")
    if skip:
        if values:
            raise FmtError("a rule that skips takes no other key")
        return Rule(number, patterns, Options({}), None)
    if str(values.get("soc")).lower().endswith(".ini"):
        values["soc"] = os.path.join(folder, values["soc"])
    own = Options.parse(**{name: value for name, value in values.items() if name in OPTIONS})
    rule = _with_parts(_with_names(Rule(number, patterns, own, own.over(defaults)), values), values)
    if not (rule.new_names or own.dtype or own.changes_tensors or defaults.changes_tensors):
        steps = ", ".join(transform.option for transform in TRANSFORMS)
        raise FmtError(f"it does nothing; add one of the keys to, {steps}, rename or split, or add skip = true")
    return rule


def _with_names(rule: Rule, values: dict[str, Any]) -> Rule:
    if "split" in values:
        if "rename" in values:
            raise FmtError("`split` gives the new names, so leave out `rename`")
        texts = _texts(values["split"], "`split` is a list of two or more names", least=2)
    elif "rename" in values:
        texts = _texts([values["rename"]], "`rename` is one name, in quotes")
    else:
        return rule
    new_names, capturing = tuple(map(Template, texts)), tuple(map(CapturingPattern, rule.patterns))
    needed = set[str]().union(*(each.names for each in (*new_names, *(capturing if "concat" in values else ()))))
    for pattern in capturing:
        if missing := needed - pattern.names:
            raise FmtError(f"'{pattern.text}' does not capture {{{min(missing)}}}, which the rule uses")
    return replace(rule, capturing=capturing, new_names=new_names)


def _with_parts(rule: Rule, values: dict[str, Any]) -> Rule:
    if "sizes" in values and "split" not in values:
        raise FmtError("`sizes` is for a rule with `split`")
    if "split" not in values and "concat" not in values:
        if "axis" in values or "steps_before" in values:
            raise FmtError("`axis` and `steps-before` are for a rule with `split` or `concat`")
        return rule
    proportions: Shape = ()
    if "split" in values:
        proportions = parse_numbers(values.get("sizes", [1] * len(rule.new_names)), "list of sizes")
        if len(proportions) != len(rule.new_names) or min(proportions) < 1:
            raise FmtError(f"`sizes` has one number above 0 for each of the {len(rule.new_names)} names of `split`")
    options = rule.options
    if options and "steps_before" in values:
        options = options.after(Rearrangement.parse(values["steps_before"]))
    axis = whole_number("axis", values.get("axis", 0), -MAX_RANK, MAX_RANK)
    return replace(rule, options=options, axis=axis, proportions=proportions)


def _read_tables(path: str) -> RuleTables:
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
        return tables


def read_rules(given: str | RuleTables, defaults: Options) -> list[Rule]:
    """From a TOML file or a list of dicts. `defaults` are the command's own options, which a rule's keys override."""
    if isinstance(given, str):
        tables, folder, where = _read_tables(given), os.path.dirname(given), f"{given}: "
    elif given and all(isinstance(table, Mapping) for table in given):
        tables, folder, where = given, "", ""
    else:
        raise FmtError("the rules are the path of a TOML file, or a list of one or more dicts")
    rules = []
    for number, table in enumerate(tables, 1):
        with about(f"{where}rule {number}"):
            rules.append(_rule(number, table, defaults, folder))
    return rules


def by_rule(tensors: list[Tensor], rules: Sequence[Rule], log: Log) -> dict[Rule | None, list[Tensor]]:
    """Each tensor under the first rule that matches it."""
    if not rules:
        return {None: tensors}
    owners = [rule for rule in rules for _ in rule.globs]
    index = PatternIndex([glob for rule in rules for glob in rule.globs])
    groups: dict[Rule | None, list[Tensor]] = {}
    matched: set[Rule] = set()
    for tensor in tensors:
        likely = dict.fromkeys(owners[position] for position in index.matching(tensor))
        found = [rule for rule in likely if rule.captures(tensor) is not None]
        matched.update(found)
        groups.setdefault(found[0] if found else None, []).append(tensor)
    for rule in rules:
        if rule not in groups:
            hidden = " that an earlier rule has not taken" if rule in matched else ""
            log.warn(f"{rule} matches nothing{hidden}")
    return groups
