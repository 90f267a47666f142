"""Which tensors of a file a job is for, and with which options."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fmtcli.errors import FmtError, counted, some_of
from fmtcli.index.sizes import show
from fmtcli.jobs.convert.rules import Rule
from fmtcli.jobs.fitting import misfit, named_by, saved_merged
from fmtcli.log import Log
from fmtcli.tensors.options import Options
from fmtcli.tensors.steps import Cast, Depthwise, Join, Outline
from fmtcli.tensors.tensor import Role, Tensor
from fmtcli.text import command, flag
from fmtcli.values.selecting import NameFilter, PatternIndex, names_of

_ROLES = {
    None: "no depthwise kernel",
    Role.DEPTHWISE: 'a Keras depthwise kernel [H,W,C,M], which needs depthwise = "keras"',
    Role.TRANSPOSED: "a Keras transposed-convolution kernel, whose last two axes are N,C and not C,N",
    Role.OPTIMIZER: "an optimizer slot, not a weight",
}


@dataclass(frozen=True)
class Choice:
    options: Options
    rule: Rule | None


class Chosen(NamedTuple):
    choices: dict[str, Choice]  # by name
    untaken: list[Tensor]  # which the user has not left out, but which no rule converts, renames or skips


def choose(tensors: list[Tensor], names: NameFilter, options: Options, rules: Sequence[Rule], log: Log) -> Chosen:
    """The tensors that the options are for."""
    # A file's only tensor is taken as if it were named in full.
    insisted = {tensors[0].name} if len(tensors) == 1 else set(names.wanted)
    candidates = names.apply(tensors, log)
    choices: dict[str, Choice] = {}
    lacks: dict[str, str] = {}
    untaken: list[Tensor] = []
    for rule, group in _by_rule(candidates, rules, log).items():
        own = rule.options if rule else options
        if own is None:
            continue
        taken, left = [], []
        if rule or not rules or own.changes_tensors:
            meant = insisted | saved_merged(group, own)
            for tensor, its_own in _with_own_options(group, own, insisted):
                choice = _choice(tensor, its_own, rule, is_insisted=not meant.isdisjoint(names_of(tensor)))
                if isinstance(choice, Choice):
                    choices[tensor.name] = choice
                    taken.append(tensor)
                else:
                    lacks[tensor.name] = choice
                    left.append(tensor)
        untaken += left if rule else group
        log.warn(*_role_warnings(taken, own, is_aimed=rule is not None))
        if rule:
            log.warn(*_rule_warnings(rule, own, taken, left))
    if not choices and (options.changes_tensors or rules or names.wanted):
        raise FmtError(f"nothing to convert: {_why_none(lacks, bool(rules and candidates))}")
    return Chosen(choices, untaken)


def _choice(tensor: Tensor, options: Options, rule: Rule | None, is_insisted: bool) -> Choice | str:
    """The choice, or what the tensor lacks."""
    fitting = options.after(Join(rule.axis)) if rule and rule.axis is not None else options
    lack = misfit(tensor, fitting) if fitting.changes_tensors and not is_insisted else None
    if lack is None:
        return Choice(options, rule)
    if rule and rule.new_names and rule.axis is None and not rule.own.changes_tensors:
        return Choice(Options({}), rule)  # only the command's options do not fit it
    if rule and not set(rule.patterns).isdisjoint(names_of(tensor)):
        found = f"{tensor.dtype.name} {show(tensor.shape)}"
        raise FmtError(f"{rule} names tensor '{tensor.name}' ({found}), which does not have {lack}")
    return lack


def _by_rule(tensors: list[Tensor], rules: Sequence[Rule], log: Log) -> dict[Rule | None, list[Tensor]]:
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


def _with_own_options(tensors: list[Tensor], options: Options, insisted: set[str]) -> Iterator[tuple[Tensor, Options]]:
    """Each tensor with the options, less those that describe other tensors of the file."""
    typed = named_by(options.dtype, tensors) if options.dtype else set()
    for tensor in tensors:
        own, is_insisted = options, not insisted.isdisjoint(names_of(tensor))
        # Where --dtype fits no tensor at all, the planner says why.
        if tensor.name not in typed and (typed or not (is_insisted or options.changes_tensors)):
            own = own.without("dtype")
        if not is_insisted and options.shape != tensor.shape:
            own = own.without("shape")
        if not (is_insisted or options.src or tensor.record):
            own = own.without("origin_shape")
        yield tensor, own


def _why_none(lacks: dict[str, str], is_by_rules: bool) -> str:
    if not lacks:
        return f"no tensor is chosen{' by the rules' if is_by_rules else ''}; {command('inspect')} lists their names"
    lack = Counter(lacks.values()).most_common(1)[0][0]
    return f"none of {counted(len(lacks), 'tensor')} ({some_of(list(lacks), 3)}) has {lack}"


def _rule_warnings(rule: Rule, options: Options, taken: list[Tensor], left: list[Tensor]) -> Iterator[str]:
    if not taken:
        yield f"{rule} converts nothing: the tensors that no earlier rule has taken do not fit it"
    if left and rule.new_names:
        yield f"{some_of([each.name for each in left], 3)}: it does not fit {rule}, so it is copied under its old name"
    if cast := options.transform(Cast):
        alike = (each for each in left if not cast.misfit(Outline(each.dtype, len(each.shape), None)))
        if names := [each.name for each in alike if each.dtype != cast.dtype]:
            yield f"{some_of(names, 3)}: it does not fit its rule, so it is copied and not cast"


def _role_warnings(taken: list[Tensor], options: Options, is_aimed: bool) -> Iterator[str]:
    """Rank does not identify a layout. A rule has dealt with a special kernel if it takes only that kind."""
    is_depthwise = options.transform(Depthwise) is not None
    is_rearranged = any(not isinstance(move, Depthwise) for move in options.moves)
    if not (options.dst or is_rearranged):
        return
    if options.src and options.src.layout.name == "GPTQ":
        zero_points = [tensor.name for tensor in taken if tensor.name.endswith("qzeros") and not tensor.record]
        if zero_points:
            cause = "GPTQ's zero points are not in the layout of its weights"
            yield (
                f"{some_of(zero_points, 3)}: {cause}, so the result is wrong; "
                f"leave them out with {flag('exclude', '*qzeros')}"
            )
    roles: dict[Role | None, list[str]] = {}
    for tensor in taken:
        roles.setdefault(None if tensor.record else tensor.role, []).append(tensor.name)
    reads_as_usual = not is_rearranged and options.src is not None and options.src.layout.name.endswith("HWCN")
    for role, names in roles.items():
        if role is None:
            is_mistaken = is_depthwise and Role.DEPTHWISE in roles
        elif role == Role.DEPTHWISE and (is_depthwise or reads_as_usual):
            is_mistaken = not is_depthwise
        else:
            is_mistaken = not (is_aimed and len(roles) == 1)
        if is_mistaken:
            yield f"{some_of(names, 3)}: this is {_ROLES[role]}; give it a rule of its own, or {flag('exclude')} it"
