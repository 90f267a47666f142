"""Which tensors of a file a job is for, and with which options."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from fmtcli.dtypes import DType
from fmtcli.errors import FmtError, counted, some_of, suggestion
from fmtcli.files.container import DEPTHWISE, Tensor
from fmtcli.index.sizes import show
from fmtcli.index.steps import REVERSE
from fmtcli.jobs.convert.rules import Rule, matches
from fmtcli.tensors.options import Options


def names_of(tensor: Tensor) -> tuple[str, ...]:
    """HDF5's tools show paths with a leading slash, so that spelling counts too."""
    names = (tensor.name, *tensor.aliases)
    return (*names, *("/" + name for name in names))


def _is_glob(pattern: str) -> bool:
    return any(special in pattern for special in "*?[")


def as_patterns(given: str | Iterable[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())


class NameFilter(NamedTuple):
    """--tensor and --exclude."""

    wanted: Sequence[str] = ()
    excluded: Sequence[str] = ()

    @classmethod
    def of(cls, given: dict[str, Any]) -> "NameFilter":
        return cls(as_patterns(given["tensor"]), as_patterns(given["exclude"]))

    def apply(self, tensors: Sequence[Tensor], warnings: list[str]) -> list[Tensor]:
        wanted = matching(tensors, self.wanted, "--tensor", warnings, must_exist=True)
        excluded = matching(tensors, self.excluded, "--exclude", warnings)
        return [each for each in tensors if (not self.wanted or each.name in wanted) and each.name not in excluded]


def matching(
    tensors: Sequence[Tensor], patterns: Sequence[str], option: str, warnings: list[str], must_exist: bool = False
) -> set[str]:
    """The names of the tensors that any pattern matches. One that is some tensor's name is no glob."""
    if not patterns:
        return set()
    by_name = {name: tensor.name for tensor in tensors for name in names_of(tensor)}
    by_name |= {tensor.name: tensor.name for tensor in tensors}  # a real "/a" comes before the other spelling of "a"
    found: set[str] = set()
    for pattern in patterns:
        if pattern in by_name:
            found.add(by_name[pattern])
        elif hits := {tensor.name for tensor in tensors if matches(names_of(tensor), pattern)}:
            found |= hits
        elif must_exist and not _is_glob(pattern):
            nearest = suggestion(pattern, (tensor.name for tensor in tensors[:5000]))
            raise FmtError(f"it has no tensor '{pattern}'{nearest}; `fmtcli inspect` lists them")
        else:
            warnings.append(f"{option} '{pattern}' matches no tensor")
    return found


def _rank_misfit(tensor: Tensor, options: Options) -> str | None:
    """What rank the options are for, if it is not this tensor's."""
    rank = len(tensor.shape)
    if options.src:
        layout = options.src.layout
        reshape_type = options.parameters.over(options.src.parameters).reshape_type
        if layout.is_plain and not layout.names_axes:
            least = min(2, len(options.dst.layout.takes) or 2) if options.dst else 2
            fits = rank >= least
        else:
            fits = layout.fits_rank(rank) or (layout.is_plain and rank == len(reshape_type or layout.takes))
        return None if fits else f"a rank that fits {layout.name}"
    if tensor.record and not tensor.record.layout.is_plain:
        rank = len(tensor.record.origin_shape or tensor.shape)
    if options.perm is not None:
        return (
            None if (rank >= 2 if options.perm == REVERSE else rank == len(options.perm)) else "a rank that fits --perm"
        )
    return "the rank of a depthwise kernel" if options.depthwise and rank != 4 else None


def misfit(tensor: Tensor, options: Options) -> str | None:
    """What a tensor lacks to be chosen from among others, if anything."""
    if tensor.dtype.kind == "other" or tensor.dtype.is_sub_byte:
        return "a type whose elements fmtcli rearranges"
    if options.src or options.perm is not None or options.depthwise:
        return _rank_misfit(tensor, options)
    if options.dst or options.restore:
        record = tensor.record
        if record is None:
            return None if tensor.record_fault else "a layout record; give --from"
        has_no_axis_names = record.layout.is_plain and not record.layout.names_axes
        if has_no_axis_names and record.history is None and options.dst:  # such as a bias in a dump
            fits = len(tensor.shape) == 4 if options.dst.layout.names_axes else len(tensor.shape) >= 2
            return None if fits else f"a rank that fits {options.dst.layout.name}"
        return None
    return None if options.cast is None or _is_like(tensor.dtype, options.cast) else "the same kind of type as --cast"


def _is_like(dtype: DType, cast: DType) -> bool:
    kinds = {dtype.kind, cast.kind}
    return kinds <= {"int", "uint"} or kinds <= {"float", "opaque"} or kinds == {"complex"}


def choose(
    tensors: list[Tensor], names: NameFilter, options: Options, rules: Sequence[Rule], warnings: list[str]
) -> dict[str, Options]:
    """The tensors to convert, by name, each with its options."""
    chosen: dict[str, Options] = {}
    lacks: dict[str, str] = {}
    by_rule: dict[Rule | None, list[Tensor]] = {}
    uncast = []
    candidates = names.apply(tensors, warnings)
    for tensor in candidates:
        rule = next((rule for rule in rules if _takes(rule, tensor)), None)
        own = rule.options if rule else options if options.changes_tensors or not rules else None
        taken = by_rule.setdefault(rule, [])
        if own is None:
            continue
        lack = misfit(tensor, own) if own.changes_tensors and len(tensors) > 1 else None
        if lack is None:
            chosen[tensor.name] = own
            taken.append(tensor)
            continue
        if any(name in names_of(tensor) for name in (*names.wanted, *(rule.patterns if rule else ()))):
            raise FmtError(f"tensor '{tensor.name}' ({tensor.dtype.name} {show(tensor.shape)}) does not have {lack}")
        lacks[tensor.name] = lack
        if rule and options.cast and tensor.dtype != options.cast and _is_like(tensor.dtype, options.cast):
            uncast.append(tensor.name)
    if not chosen and (options.changes_tensors or rules or names.wanted):
        raise FmtError(f"nothing to convert: {_why_none(lacks, bool(rules and candidates))}")
    if uncast:
        warnings.append(f"{some_of(uncast, 3)}: it does not fit its rule, so it is copied and not cast")
    warnings += _idle_rule_warnings(rules, by_rule, candidates)
    for rule, taken in by_rule.items():
        if taken:
            warnings += _role_warnings(taken, chosen[taken[0].name], is_aimed=rule is not None)
    return chosen


def _takes(rule: Rule, tensor: Tensor) -> bool:
    known_as = names_of(tensor)
    return any(matches(known_as, pattern) for pattern in rule.patterns)


def _why_none(lacks: dict[str, str], is_by_rules: bool) -> str:
    if not lacks:
        return f"no tensor is chosen{' by the rules' if is_by_rules else ''}; `fmtcli inspect` lists their names"
    lack = Counter(lacks.values()).most_common(1)[0][0]
    return f"none of {counted(len(lacks), 'tensor')} ({some_of(list(lacks), 3)}) has {lack}"


def _idle_rule_warnings(
    rules: Sequence[Rule], by_rule: dict[Rule | None, list[Tensor]], tensors: list[Tensor]
) -> Iterator[str]:
    for rule in rules:
        if rule not in by_rule:
            is_hidden = any(_takes(rule, tensor) for tensor in tensors)
            yield f"{rule} matches nothing" + (" that an earlier rule has not taken" if is_hidden else "")
        elif rule.options and not by_rule[rule]:
            yield f"{rule} converts nothing: the tensors that no earlier rule has taken do not fit it"


def _role_warnings(taken: list[Tensor], options: Options, is_aimed: bool) -> Iterator[str]:
    """Rank does not identify a layout. A rule has dealt with a special kernel if it takes only that kind."""
    if not (options.dst or options.perm is not None):
        return
    roles: dict[str | None, list[str]] = {}
    for tensor in taken:
        roles.setdefault(None if tensor.record else tensor.role, []).append(tensor.name)
    reads_as_usual = options.perm is None and options.src is not None and options.src.layout.name.endswith("HWCN")
    for role, names in roles.items():
        if role is None:
            is_mistaken = bool(options.depthwise) and DEPTHWISE in roles
        elif role == DEPTHWISE and (options.depthwise or reads_as_usual):
            is_mistaken = not options.depthwise
        else:
            is_mistaken = not (is_aimed and len(roles) == 1)
        if is_mistaken:
            what = role or "no depthwise kernel"
            yield f"{some_of(names, 3)}: this is {what}; give it a rule of its own, or --exclude it"
