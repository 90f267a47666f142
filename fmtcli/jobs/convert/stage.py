"""A stage: it gives each tensor its rule and its options, and makes of it what will be written."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import lru_cache

from fmtcli.engine.arithmetic import Casting
from fmtcli.errors import FmtError, about, counted, some_of
from fmtcli.files.container import Source
from fmtcli.immutable import immutable
from fmtcli.index.sizes import show
from fmtcli.index.steps import Embed
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.rules import Rule, by_rule
from fmtcli.layouts.parameters import TENSOR_PARAMETERS
from fmtcli.tensors.conversion import Conversion
from fmtcli.tensors.options import Options
from fmtcli.tensors.steps import Cast, Join, Logical, Move, Split
from fmtcli.tensors.tensor import Label, Tensor
from fmtcli.text import command, flag
from fmtcli.values.describing import Described, Scope, describe, left_as_it_is, named_among
from fmtcli.values.selecting import matches, names_of
from fmtcli.values.value import Computed, Item, Joined, Value

_NO_OPTIONS = Options({})


@immutable(eq=False)
class Planned(Item):
    """A tensor of an output, and how it came about."""

    sources: tuple[Tensor, ...] = ()  # the input's tensors, as they are read
    conversion: Conversion | None = None  # of the first of those; None if it is copied


@immutable(eq=False)
class Choice:
    """What one tensor of the result is made of."""

    described: Described
    rule: Rule | None = None
    is_taken: bool = False  # else it is copied as it is
    name: str | None = None  # its new name
    parts: tuple[Described, ...] = ()  # of a concat; `described` is then the first of them as part of the whole


class Stage:
    """`choices` are settled when it is made. Only `planned` raises the faults of single tensors."""

    def __init__(self, items: Sequence[Item], rules: Sequence[Rule], request: Request, source: Source) -> None:
        self.rules, self.request, self.source, self.log = rules, request, source, source.log
        self.used: dict[Rule | None, set[str]] = defaultdict(set)  # the options that have acted
        self.untaken: list[Tensor] = []  # which the user has not left out, but no rule converts, renames or skips
        self._items = {item.tensor.name: item for item in items}
        self._lacks: dict[str, str] = {}
        tensors = [item.tensor for item in items]
        with about(source.name):
            candidates = request.names.apply(tensors, self.log)
            self._scope = Scope(
                frozenset(named_among(tensors, candidates, request.names)), request.access.ignore_record
            )
            taken: dict[str, list[Choice]] = {}
            for rule, group in by_rule(candidates, rules, self.log).items():
                taken |= self._taken_by(rule, group)
            if not taken and (request.options.changes_tensors or rules or request.names.wanted):
                raise FmtError(f"nothing to convert: {self._why_none(bool(rules and candidates))}")
        self.choices = [
            choice
            for name, item in self._items.items()
            for choice in (taken[name] if name in taken else [Choice(self._left(item))])
        ]

    def _left(self, item: Item) -> Described:
        return left_as_it_is(item, self.request.options, self._scope)

    def _why_none(self, is_by_rules: bool) -> str:
        if not self._lacks:
            chosen = "chosen by the rules" if is_by_rules else "chosen"
            return f"no tensor is {chosen}; {command('inspect')} lists their names"
        lack = Counter(self._lacks.values()).most_common(1)[0][0]
        return f"none of {counted(len(self._lacks), 'tensor')} ({some_of(list(self._lacks), 3)}) has {lack}"

    def _taken_by(self, rule: Rule | None, group: list[Tensor]) -> dict[str, list[Choice]]:
        """What becomes of each tensor that the rule takes, or else the command's options."""
        options = rule.options if rule else self.request.options
        if options is None:
            return {}
        taken: dict[str, list[Choice]] = {}
        if rule or not self.rules or options.changes_tensors:
            scope = Scope.of(group, options, self._scope.named, self._scope.ignores_records)
            for tensor in group:
                if choices := self._tried(self._items[tensor.name], options, scope, rule):
                    taken[tensor.name] = choices
            if rule and rule.joins:
                taken = self._concats([choices[0].described for choices in taken.values()], options, scope, rule)
        left = [tensor for tensor in group if tensor.name not in taken]
        self.untaken += left if rule else group
        if rule:
            self.log.warn(*_rule_warnings(rule, options, bool(taken), left))
        return taken

    def _tried(self, item: Item, options: Options, scope: Scope, rule: Rule | None) -> list[Choice]:
        tensor = scope.believed(item.tensor)
        if options.restore and tensor.first_name is not None and not (tensor.record or options.src):
            return [Choice(self._left(item), rule, True, _new_names(rule, tensor)[0])]  # only its name goes back
        ways = [options]
        if rule and rule.joins:
            ways = [_after(options, Join(rule.axis or 0))]
        elif rule and rule.axis is not None:
            ways = [_after(options, Split(rule.axis, rule.proportions, part)) for part in range(len(rule.new_names))]
        results = [describe(item, way, scope) for way in ways]
        is_only_renamed = rule and rule.new_names and rule.axis is None and not rule.own.changes_tensors
        if results[0].lack and ways[0].changes_tensors and not is_only_renamed:
            self._note_lack(tensor, results[0].lack, rule)
            return []
        return [Choice(each, rule, True, name) for each, name in zip(results, _new_names(rule, tensor))]

    def _note_lack(self, tensor: Tensor, lack: str, rule: Rule | None) -> None:
        if rule and not set(rule.patterns).isdisjoint(names_of(tensor)):
            found = f"{tensor.dtype.name} {show(tensor.shape)}"
            raise FmtError(f"{rule} names tensor '{tensor.name}' ({found}), which does not have {lack}")
        self._lacks[tensor.name] = lack

    def _concats(self, found: list[Described], options: Options, scope: Scope, rule: Rule) -> dict[str, list[Choice]]:
        """The result stands in the place of its first part."""
        taken: dict[str, list[Choice]] = {}
        for parts in _with_same_captures(found, rule, self.source):
            with about(str(rule)):
                join = _join_of(parts, rule.axis or 0)
            whole, first = describe(parts[0].item, _after(options, join), scope), parts[0].listed
            if whole.lack:
                for part in parts:
                    self._note_lack(part.listed, whole.lack, rule)
                continue
            for part in parts:
                taken.setdefault(part.listed.name, [])
            taken[first.name].append(Choice(whole, rule, True, _new_names(rule, first)[0], tuple(parts)))
        return taken

    def planned(self, choices: Sequence[Choice]) -> list[Planned]:
        results = []
        for choice in choices:
            with self._about(choice):
                results.append(self._named(self._made(choice), choice))
        self._refuse_clashes(results, choices)
        self.log.warn(*self.request.options.ignored(set().union(*self.used.values())))
        for rule, used in self.used.items():
            if rule:
                self.log.warn(*(f"{rule}: {remark}" for remark in rule.own.ignored(used)))
        return results

    def _about(self, choice: Choice) -> AbstractContextManager[None]:
        tensor = choice.described.listed
        if choice.rule is None:
            return self.source.about(tensor)
        return about(f"{self.source.name}: {choice.rule}: tensor '{tensor.name}'")

    def _made(self, choice: Choice) -> Planned:
        described, cast = choice.described, self.request.cast_all
        if cast and not described.options.transform(Cast):
            dtype = described.listed.dtype if described.fault else described.reading.dtype
            if dtype.kind == "float" and dtype != cast.dtype:
                described = self._again(described, described.options.but("cast", cast))
        changes = described.options.changes_tensors
        if changes or (described.is_meant and described.reading.merged_shape):
            return self._converted(described, choice)
        if described.is_meant and (described.options.values or described.listed.headerless):
            return self._labelled(described, choice.rule)
        return self._copied(described)

    def _again(self, described: Described, options: Options) -> Described:
        """With other options, which are known to be meant for it."""
        name = frozenset([described.listed.name])
        return describe(described.item, options, replace(self._scope, named=name, typed=name))

    def _value_of(self, described: Described, rule: Rule | None) -> Value:
        if described.listed.unreadable and len(self.source.tensors) > 1:
            advice = f"to convert the other tensors, leave it out with {flag('drop')}"
            raise FmtError(f"{described.listed.unreadable}; {advice}")
        value = described.value
        self.used[rule] |= described.tell(self.log)
        return value

    def _converted(self, described: Described, choice: Choice) -> Planned:
        value, conversion = self._value_of(described, choice.rule), described.conversion or described.in_place()
        before, dtype = described.tensor, conversion.out_dtype
        if before.dtype.is_sub_byte and not before.dtype.is_narrow and described.options.changes_tensors:
            raise FmtError(
                f"{before.dtype.name} packs several elements in a byte, in an order that producers disagree on; "
                "convert the bytes that hold them, as uint8"
            )
        if before.dtype.is_integer and not dtype.is_integer and len(self.source.tensors) > 1:
            warning = f"{flag('cast')} turns its {before.dtype.name} values into floats; {flag('exclude')} spares it"
            self.log.warn(warning, about=before.name)
        value = self._joined(choice, conversion) if choice.parts else value.moved(conversion.steps)
        if dtype != before.dtype:
            value = Computed(Casting(before.dtype, dtype), (value,))
        sources = tuple(part.tensor for part in choice.parts) or (before,)
        keeps_data = conversion.keeps_data
        tensor = replace(
            before,
            dtype=dtype,
            shape=conversion.target.shape,
            record=conversion.record,
            made_from=tuple(each.name for each in sources),
            axes_before=None if keeps_data else conversion.axes_before,
        )
        history = conversion.source.record.history
        if described.options.restore and keeps_data and history.layout == conversion.source.packing.layout:
            return Planned(tensor, value, conversion.target, sources)  # there is nothing to undo
        return Planned(tensor, value, conversion.target, sources, conversion)

    def _joined(self, choice: Choice, whole: Conversion) -> Value:
        """The steps up to the first part's `Embed` are each part's own, and the others are for the whole."""
        number, embed = next((at, step) for at, step in enumerate(whole.steps) if isinstance(step, Embed))
        parts = tuple(self._value_of(part, choice.rule).moved(_logical(part).steps) for part in choice.parts)
        return Joined(parts, embed.axis).moved(whole.steps[number + 1 :])

    def _labelled(self, described: Described, rule: Rule | None) -> Planned:
        """Options that change no tensor may still say what this one is."""
        self._value_of(described, rule)
        reading = described.reading
        if reading.is_labelled:
            self.used[rule].add("groups")  # which the record keeps for a later conversion
        return self._copy(
            described.tensor, replace(described.tensor, record=reading.record if reading.is_labelled else None)
        )

    def _copied(self, described: Described) -> Planned:
        tensor = described.item.tensor  # with its record, even if that is ignored
        # A fault in another program's header is not ours to keep.
        if self.source.container.writer and not self.request.access.ignore_record:
            tensor.require_sound_record()
        if tensor.dtype.is_sub_byte and not tensor.dtype.is_narrow and self.request.options.changes_tensors:
            note = f"{tensor.dtype.name} has no agreed order of bits, so it is copied untouched"
            self.log.note(note, about=tensor.name)
        self.used[None].update(described.options.values)
        if described.options.dtype and tensor.dtype.kind == "opaque":
            tensor = replace(tensor, dtype=described.options.dtype)
        if not isinstance(tensor.record, Label) or self.request.no_record:
            return self._copy(tensor, tensor)
        # Another program's label becomes a record only if it is complete.
        labelled = left_as_it_is(described.item, described.options, Scope())
        if labelled.fault:
            self.log.warn(f"it is copied without its layout, as {labelled.fault}", about=tensor.name)
        return self._copy(tensor, replace(tensor, record=None if labelled.fault else labelled.reading.record))

    def _copy(self, before: Tensor, after: Tensor) -> Planned:
        item = Item.stored(self.source, before)
        return Planned(replace(after, made_from=(before.name,)), item.value, item.packing, (before,))

    def _named(self, planned: Planned, choice: Choice) -> Planned:
        """A tensor that stays one tensor keeps its first name, for --to origin."""
        tensor, rule, listed = planned.tensor, choice.rule, choice.described.listed
        name, first_name = tensor.name, tensor.first_name
        options = (rule.options if rule else self.request.options) if choice.is_taken else None
        if options and options.restore and listed.first_name is not None:
            self.used[rule].add("dst")
            name, first_name = listed.first_name, None
        if choice.name == "":
            raise FmtError("the rule gives it an empty name")
        if rule and choice.name is not None:
            oldest = choice.described.item.tensor.first_name
            name, first_name = choice.name, (listed.name if oldest is None else oldest) if rule.axis is None else None
        if self.request.no_record:
            return replace(planned, tensor=replace(tensor, name=name, first_name=None, record=None))
        if (name, first_name) == (tensor.name, tensor.first_name):
            return planned
        return replace(
            planned, tensor=replace(tensor, name=name, first_name=None if first_name == name else first_name)
        )

    def _refuse_clashes(self, results: Sequence[Planned], choices: Sequence[Choice]) -> None:
        def origin(choice: Choice) -> str:
            return f"'{choice.described.listed.name}'" + (f" by {choice.rule}" if choice.rule else "")

        by_name: dict[str, Choice] = {}
        for planned, choice in zip(results, choices):
            if (other := by_name.setdefault(planned.tensor.name, choice)) is not choice:
                raise FmtError(
                    f"{self.source.name}: two tensors would be named '{planned.tensor.name}': "
                    f"one from {origin(other)}, and one from {origin(choice)}"
                )


@lru_cache(maxsize=1024)  # plans are cached by the identity of their options
def _after(options: Options, step: Move) -> Options:
    return options.after(step)


def _new_names(rule: Rule | None, tensor: Tensor) -> list[str] | list[None]:
    if rule is None or not rule.new_names:
        return [None]
    captures = rule.captures(tensor) or {}
    return [template.filled(captures) for template in rule.new_names]


def _logical(part: Described) -> Logical:
    with about(f"tensor '{part.listed.name}'"):
        assert part.reading and part.conversion  # `reading` raises the part's fault
        return part.conversion.logical


def _with_same_captures(found: list[Described], rule: Rule, source: Source) -> Iterator[list[Described]]:
    """The parts of each concat, in the order of the rule's patterns."""
    concats: dict[frozenset[tuple[str, str]], dict[int, Described]] = defaultdict(dict)
    for part in found:
        for position, pattern in enumerate(rule.capturing):
            if (captures := pattern.captures(part.listed)) is None:
                continue
            if (other := concats[frozenset(captures.items())].setdefault(position, part)) is not part:
                raise FmtError(
                    f"{rule}: both '{other.listed.name}' and '{part.listed.name}' match '{pattern.text}' "
                    "with the same captures; capture what differs between them"
                )
    for agreed, parts in concats.items():
        for position, pattern in enumerate(rule.capturing):
            if position not in parts:
                name, present = pattern.filled(dict(agreed)), next(iter(parts.values())).listed.name
                exists = any(matches(names_of(tensor), name) for tensor in source.tensors)
                cause = "is left out, is taken by an earlier rule, or does not fit this one" if exists else "is missing"
                raise FmtError(f"{rule}: '{name}', which would be joined with '{present}', {cause}")
        yield [parts[position] for position in sorted(parts)]


def _join_of(parts: Sequence[Described], axis: int) -> Join:
    first, first_name = _logical(parts[0]), parts[0].listed.name
    along, total = Join(axis).axis_in(first.shape), 0

    def but_for_axis(part: Logical) -> tuple[object, ...]:
        return part.dtype, part.origin, len(part.shape), part.shape[:along], part.shape[along + 1 :]

    for described in parts:
        part, name = _logical(described), described.listed.name
        if but_for_axis(part) != but_for_axis(first):
            found = (f"{each.dtype.name} {each.origin.name} {show(each.shape)}" for each in (first, part))
            raise FmtError(
                f"'{first_name}' is {next(found)} and '{name}' is {next(found)}; parts may differ only in axis {along}"
            )
        if part.parameters.only(*TENSOR_PARAMETERS) != first.parameters.only(*TENSOR_PARAMETERS):
            raise FmtError(f"'{first_name}' and '{name}' have different groups or other parameters")
        total += part.shape[along]
    return Join(along, total)


def _rule_warnings(rule: Rule, options: Options, takes_some: bool, left: list[Tensor]) -> Iterator[str]:
    if not takes_some:
        yield f"{rule} converts nothing: the tensors that no earlier rule has taken do not fit it"
    if left and rule.new_names:
        yield f"{some_of([each.name for each in left], 3)}: it does not fit {rule}, so it is copied under its old name"
    cast = options.transform(Cast)
    if cast and (names := [each.name for each in left if cast.is_of_kind(each.dtype) and each.dtype != cast.dtype]):
        yield f"{some_of(names, 3)}: it does not fit its rule, so it is copied and not cast"
