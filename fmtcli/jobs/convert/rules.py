"""Rules: they give tensors their own options and names, and cut, join, stack and shard them. They come in stages."""

import os
import re
import sys
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

from fmtcli.errors import FmtError, about, suggestion, system_errors
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape
from fmtcli.limits import MAX_PATTERN_CHARACTERS, MAX_RANK, MAX_STAGES
from fmtcli.tensors.dims import parse_numbers
from fmtcli.tensors.options import OPTIONS, Options
from fmtcli.tensors.steps import TRANSFORMS, Move, Rearrangement
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import read_typed, whole_number
from fmtcli.values.captures import Captures, CapturingPattern, Template
from fmtcli.values.selecting import PatternIndex, matches, names_of

RuleTables = Sequence[Mapping[str, Any]]  # the rules of one stage
GivenRules = tuple[str | RuleTables, ...]  # each is a file's path, or one stage

_SYNONYMS = {"from": "src", "to": "dst", "step": "steps"}
_CHOOSING = ("match", "concat", "sum")
_OWN_KEYS = "skip drop beside rename split axis sizes steps_before stack unstack shard heads fill"
_KEYS = (*_CHOOSING, *_OWN_KEYS.split(), *_SYNONYMS, *OPTIONS)
# What a Chinese keyboard, a word processor or a web page puts in place of TOML's own characters.
_LOOKALIKES = dict(zip("\u201c\u201d\u2018\u2019\uff0c\u3001\uff1d\uff3b\uff3d\xa0\u3000", "\"\"'',,=[]  "))


@immutable(eq=False)
class Rule:
    """Its keys act in the order of these fields."""

    title: str  # such as "stage 2, rule 1"
    patterns: tuple[str, ...]  # as they are written
    own: Options  # its keys
    options: Options  # those over the command's
    capturing: tuple[CapturingPattern, ...] = ()  # the patterns again, if the rule uses captures
    beside: tuple[Template, ...] = ()
    only: Literal["skip", "drop"] | None = None
    shard: int | None = None
    heads: int | None = None
    steps_before: tuple[Move, ...] = ()
    unstack: str | None = None
    joins: Literal["concat", "sum"] | None = None
    proportions: Shape = ()  # of a split
    axis: int = 0  # of a split or a concat
    stack: str | None = None
    fill: float | None = None
    new_names: tuple[Template, ...] = ()

    def __str__(self) -> str:
        shown = ", ".join(map(repr, self.patterns[:6])) + (", ..." if self.patterns[6:] else "")
        return f"{self.title} ({shown})"

    @cached_property
    def regroups(self) -> bool:
        """Whether its results are other tensors than those that it takes."""
        return bool(self.unstack or self.joins or self.proportions or self.stack or self.fill is not None)

    @property
    def globs(self) -> tuple[str, ...]:
        return tuple(pattern.glob for pattern in self.capturing) or self.patterns


@immutable()
class Rules:
    """One stage."""

    rules: tuple[Rule, ...]
    options: Options  # those of the command that belong to this stage
    path: str = ""  # of its file

    @property
    def shards(self) -> bool:
        return any(rule.shard is not None for rule in self.rules)


@immutable()
class Match:
    """How a tensor matches its rule: the captures under each pattern that it matches, by the pattern's position."""

    rule: Rule
    name: str  # which may be a second name of the tensor
    captures: dict[int, Captures]

    @property
    def first(self) -> Captures:
        return next(iter(self.captures.values()))


def matches_of(tensors: Sequence[Tensor], rules: Sequence[Rule], present: set[str]) -> Iterator[list[Match]]:
    """For each tensor, the rules that match it, in their order. `present` has the names that `beside` may ask for."""
    places = [(rule, position) for rule in rules for position in range(len(rule.patterns))]
    index = PatternIndex([glob for rule in rules for glob in rule.globs])
    for tensor in tensors:
        names, found = names_of(tensor), dict[Rule, Match]()
        for rule, position in (places[number] for number in index.likely(names)):
            for name in names:
                if (captures := _captures(rule, position, name, present)) is not None:
                    own_name = name if name == tensor.name or name in tensor.aliases else name[1:]
                    found.setdefault(rule, Match(rule, own_name, {})).captures[position] = captures
                    break
        yield list(found.values())


def _captures(rule: Rule, position: int, name: str, present: set[str]) -> Captures | None:
    text = rule.patterns[position]
    if text in present and not (rule.capturing and rule.capturing[position].names):  # a tensor's name is no glob
        found: Captures | None = {} if text == name else None
    elif rule.capturing:
        found = rule.capturing[position].captures(name)
    else:
        found = {} if matches((name,), text) else None
    return found if found is not None and all(other.filled(found) in present for other in rule.beside) else None


def _normalised(table: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for key, value in table.items():
        word = str(key).lower().replace("-", "_")
        if word not in _KEYS:
            raise FmtError(f"unknown key '{key}'{suggestion(word, _KEYS)}")
        if _SYNONYMS.get(word, word) in values:
            raise FmtError(f"'{key}' is given twice")
        values[_SYNONYMS.get(word, word)] = value
    for key in ("skip", "drop"):
        if not isinstance(values.get(key, False), bool):
            raise FmtError(f"{key} is true or false, without quotes")
    return {key: value for key, value in values.items() if key not in ("skip", "drop") or value}


def _texts(value: object, otherwise: str, least: int = 1) -> tuple[str, ...]:
    texts = tuple(value) if isinstance(value, list | tuple) else (value,)
    if len(texts) < least or not all(isinstance(text, str) for text in texts):
        raise FmtError(otherwise)
    if max(map(len, texts)) > MAX_PATTERN_CHARACTERS:
        raise FmtError(f"a pattern or a name is past the limit of {MAX_PATTERN_CHARACTERS:,} characters")
    return texts


def _rule(title: str, table: Mapping[str, Any], defaults: Options, folder: str) -> Rule:
    values = _normalised(table)
    joins: Literal["concat", "sum"] | None = "concat" if "concat" in values else "sum" if "sum" in values else None
    if joins is None:
        patterns = _texts(values.pop("match", None), 'it needs `match`: a glob such as "*.weight", or a list of them')
    elif sum(key in values for key in (*_CHOOSING, "split", "unstack")) > 1 or "rename" not in values:
        raise FmtError(
            f"`{joins}` stands in place of `match`, needs `rename` for the result, and takes no `split` or `unstack`"
        )
    else:
        patterns = _texts(values[joins], f"`{joins}` is a list of two or more patterns", least=2)
    if str(values.get("soc")).lower().endswith(".ini"):
        values["soc"] = os.path.join(folder, values["soc"])
    own = Options.among(values)
    rule = _with_names(Rule(title, patterns, own, own.over(defaults), joins=joins), values)
    if "skip" in values or "drop" in values:
        if len(values.keys() - {"beside"}) > 1:
            raise FmtError(f"a rule that {'skips' if 'skip' in values else 'drops'} takes no other key")
        return replace(rule, only="skip" if "skip" in values else "drop")
    rule = _with_parts(rule, values)
    changes = own.dtype or own.changes_tensors or defaults.changes_tensors
    if not (changes or rule.new_names or rule.regroups or rule.shard is not None):
        steps = ", ".join(transform.option for transform in TRANSFORMS)
        raise FmtError(f"it does nothing; add one of the keys to, {steps}, rename or split, or add skip = true")
    return rule


def _with_names(rule: Rule, values: dict[str, Any]) -> Rule:
    texts: tuple[str, ...] = ()
    if "split" in values:
        if "rename" in values:
            raise FmtError("`split` gives the new names, so leave out `rename`")
        texts = _texts(values["split"], "`split` is a list of two or more names", least=2)
    elif "rename" in values:
        texts = _texts(values["rename"], "`rename` is one name in quotes, or a list of names")
    beside = _texts(values["beside"], "`beside` is one name in quotes, or a list") if "beside" in values else ()
    stack, unstack = (_capture_name(key, values) for key in ("stack", "unstack"))
    if stack and (unstack or "split" in values):
        raise FmtError("a rule with `stack` takes no `unstack` or `split`; give that a stage of its own")
    if (stack or unstack) and not texts:
        raise FmtError(f"`{'stack' if stack else 'unstack'}` needs `rename` for the result")
    if not (texts or beside):
        return rule
    new_names, others = tuple(map(Template, texts)), tuple(map(Template, beside))
    capturing = tuple(map(CapturingPattern, rule.patterns))
    for name in new_names:
        if stack in name.names:
            raise FmtError(f"'{name.text}' cannot use {{{stack}}}, as the stacked tensor has every value of it")
        if unstack and unstack not in name.names:
            raise FmtError(f"'{name.text}' must use {{{unstack}}}, which numbers the unstacked tensors")
    needed = set[str]().union(*(each.names for each in (*new_names, *others, *(capturing if rule.joins else ()))))
    for pattern in capturing:
        if unstack in pattern.names:
            raise FmtError(f"'{pattern.text}' captures {{{unstack}}}, which `unstack` is to number; rename one of them")
        if missing := (needed | {stack or ""}) - pattern.names - {unstack, ""}:
            raise FmtError(f"'{pattern.text}' does not capture {{{min(missing)}}}, which the rule uses")
    if any(unstack in other.names for other in others):
        raise FmtError(f"`beside` cannot use {{{unstack}}}, which only the results have")
    return replace(rule, capturing=capturing, beside=others, new_names=new_names, stack=stack, unstack=unstack)


def _capture_name(key: str, values: dict[str, Any]) -> str | None:
    if key not in values:
        return None
    name = values[key].strip("{} ") if isinstance(values[key], str) else ""
    if not re.fullmatch(r"[^\W\d]\w*", name):
        raise FmtError(f'`{key}` is the name of a capture that holds a number, such as "e" for {{e}}')
    return name


def _with_parts(rule: Rule, values: dict[str, Any]) -> Rule:
    needs = {
        "sizes": "split",
        "heads": "shard",
        "axis": "split concat",
        "steps_before": "split concat sum stack unstack",
    }
    for key, others in needs.items():
        if key in values and values.keys().isdisjoint(others.split()):
            raise FmtError(f"`{key.replace('_', '-')}` is for a rule with `{'` or `'.join(others.split())}`")
    proportions: Shape = ()
    if "split" in values:
        proportions = parse_numbers(values.get("sizes", [1] * len(rule.new_names)), "list of sizes")
        if len(proportions) != len(rule.new_names) or min(proportions) < 1:
            raise FmtError(f"`sizes` has one number above 0 for each of the {len(rule.new_names)} names of `split`")
    fill = values.get("fill")
    if isinstance(fill, bool) or not isinstance(fill, int | float | None):
        raise FmtError("`fill` is a number, without quotes")
    return replace(
        rule,
        shard=whole_number("shard", values["shard"], -MAX_RANK, MAX_RANK) if "shard" in values else None,
        heads=whole_number("heads", values["heads"]) if "heads" in values else None,
        steps_before=(Rearrangement.parse(values["steps_before"]),) if "steps_before" in values else (),
        axis=whole_number("axis", values.get("axis", 0), -MAX_RANK, MAX_RANK),
        proportions=proportions,
        fill=fill,
    )


def _are_tables(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(table, Mapping) for table in value)


def _not_toml(text: str, error: Exception) -> FmtError:
    place = re.search(r"at line (\d+), column (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    met = line[int(place[2]) - 1 :] if place else ""
    if odd := next((each for each in met + line if each in _LOOKALIKES), None):
        plain = "an ordinary space" if _LOOKALIKES[odd] == " " else _LOOKALIKES[odd]
        found = f"{unicodedata.name(odd).lower()} (U+{ord(odd):04X})"
        return FmtError(f"it is not valid TOML: {error}; that line has a {found}, so type {plain} in its place")
    return FmtError(f"it is not valid TOML: {error}")


def _stages_in(path: str) -> list[RuleTables]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    with system_errors(f"read {path}"), open(path, "rb") as stream, about(path):
        text = read_typed(stream)
        try:
            document = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise _not_toml(text, error) from None
        if {"rule", "stage"} <= document.keys():
            raise FmtError("it mixes [[rule]] and [[stage]]; in a file of stages, begin each rule with [[stage.rule]]")
        if "stage" not in document:
            return [_tables_of(document, "[[rule]]")]
        stages = document.pop("stage")
        if document or not _are_tables(stages):
            raise FmtError("begin each stage with a [[stage]] line, and each of its rules with [[stage.rule]]")
        found = []
        for number, stage in enumerate(stages, 1):
            with about(f"stage {number}"):
                found.append(_tables_of(stage, "[[stage.rule]]"))
        return found


def _tables_of(stage: dict[str, Any], heading: str) -> RuleTables:
    if unknown := stage.keys() - {"rule"}:
        raise FmtError(f"unknown key '{min(unknown)}'; options go under a {heading} line")
    if not _are_tables(stage.get("rule")):
        raise FmtError(f"it has no rules; begin each with a {heading} line")
    tables: RuleTables = stage["rule"]
    return tables


def parse_given(given: Any) -> GivenRules:
    """A file's path, a list of dicts, or a list of these."""
    each_given = given if isinstance(given, list | tuple) and not _are_tables(given) else [given]
    found = tuple(os.fsdecode(each) if isinstance(each, str | bytes | os.PathLike) else each for each in each_given)
    if given is None or given == ():
        return ()
    if not found or not all(isinstance(each, str) or _are_tables(each) for each in found):
        raise FmtError("the rules are the path of a TOML file, or a list of one or more dicts, or a list of these")
    return found


def read_stages(given: GivenRules, options: Options) -> list[Rules]:
    """There is always one stage. The command's `options` describe the first stage's input, and change the last's."""
    stages: list[tuple[str, str, RuleTables]] = []
    for each in given:
        path, found = (each, _stages_in(each)) if isinstance(each, str) else ("", [each])
        for number, tables in enumerate(found, 1 if path else len(stages) + 1):
            is_numbered = len(found) > 1 or (len(given) > 1 and not path)
            stages.append((path, f"stage {number}, " if is_numbered else "", tables))
    if len(stages) > MAX_STAGES:
        raise FmtError(f"{len(stages):,} stages are past the limit of {MAX_STAGES}")
    result = []
    for place, (path, stage, tables) in enumerate(stages):
        defaults = options.for_stage(is_first=place == 0, is_last=place == len(stages) - 1)
        rules = []
        for number, table in enumerate(tables, 1):
            title = f"{path}: " * bool(path) + f"{stage}rule {number}"
            with about(title):
                rules.append(_rule(title, table, defaults, os.path.dirname(path)))
        result.append(Rules(tuple(rules), defaults, path))
    if len(sharding := [each for each in result if each.shards]) > 1:
        rule = next(rule for rule in sharding[1].rules if rule.shard is not None)
        raise FmtError(f"{rule}: an earlier stage has `shard` too; put all such rules in one stage")
    return result or [Rules((), options)]
