"""Finds the tensors that a rule's `concat` joins: those whose captures agree."""

from collections import defaultdict

from fmtcli.errors import FmtError
from fmtcli.files.container import Source
from fmtcli.jobs.convert.choosing import Choice
from fmtcli.jobs.convert.rules import Rule
from fmtcli.tensors.tensor import Tensor
from fmtcli.values.selecting import matches, names_of


def parts_to_join(tensors: list[Tensor], choices: dict[str, Choice], source: Source) -> dict[str, list[Tensor]]:
    """The parts of each concat in order, under the name of its first part."""
    found: dict[tuple[Rule, frozenset[tuple[str, str]]], dict[int, Tensor]] = defaultdict(dict)
    for tensor in tensors:
        rule = choices[tensor.name].rule if tensor.name in choices else None
        for position, pattern in enumerate(rule.capturing if rule and rule.joins else ()):
            captures = pattern.captures(tensor)
            if rule is None or captures is None:
                continue
            other = found[rule, frozenset(captures.items())].setdefault(position, tensor)
            if other is not tensor:
                raise FmtError(
                    f"{source.name}: {rule}: both '{other.name}' and '{tensor.name}' match '{pattern.text}' "
                    "with the same captures; capture what differs between them"
                )
    concats: dict[str, list[Tensor]] = {}
    for (rule, agreed), parts in found.items():
        present = next(iter(parts.values())).name
        for position, pattern in enumerate(rule.capturing):
            if position not in parts:
                name = pattern.filled(dict(agreed))
                exists = any(matches(names_of(tensor), name) for tensor in source.tensors)
                cause = "is left out, is taken by an earlier rule, or does not fit this one" if exists else "is missing"
                raise FmtError(f"{source.name}: {rule}: '{name}', which would be joined with '{present}', {cause}")
        concats[parts[0].name] = [parts[position] for position in sorted(parts)]
    return concats
