"""A stage: it gives each tensor its rule and its options, and makes of it the tensors of the next stage."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache

from fmtcli.engine.arithmetic import Casting
from fmtcli.errors import FmtError, about
from fmtcli.files.container import Source
from fmtcli.immutable import replace
from fmtcli.index.sizes import show
from fmtcli.jobs.convert import planned
from fmtcli.jobs.convert.planned import Planned, composed
from fmtcli.jobs.convert.quantised import Quantised, dequantised, float_cast, is_quantised
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.rules import Match, Rule, Rules, matches_of
from fmtcli.layouts.names import Spec, find_layout
from fmtcli.layouts.table import ND
from fmtcli.tensors.identify import Unsuited
from fmtcli.tensors.options import Options
from fmtcli.tensors.steps import NEW_ORIGIN, Cast, Move, Rearrangement, Unpack
from fmtcli.tensors.tensor import Label
from fmtcli.text import flag
from fmtcli.values.captures import Captures, number_in
from fmtcli.values.describing import Described, Scope, describe, left_as_it_is
from fmtcli.values.selecting import matches, names_of
from fmtcli.values.value import Computed, Stored

_Taken = tuple[Planned, Match]
_Key = frozenset[tuple[str, str]]  # captures
_Results = dict[str, list[Planned]]  # under the name of the tensor whose place they take


@dataclass(eq=False)
class Job:
    """What the stages of one conversion share."""

    request: Request
    source: Source
    scope: Scope
    quantised: Quantised
    spared: set[str]  # the input's tensors that --tensor and --exclude leave alone
    used: dict[Rule | None, set[str]] = field(default_factory=lambda: defaultdict(set))  # options that have acted
    ruled: set[str] = field(default_factory=set)  # the input's tensors that a rule of some stage has taken


class Stage:
    """For the tensors of one rank."""

    def __init__(self, items: Sequence[Planned], rules: Rules, job: Job, is_first: bool, is_last: bool) -> None:
        self.items, self.rules, self.job, self.log = items, rules, job, job.source.log
        self.is_first, self.is_last = is_first, is_last
        self.candidates = [item for item in items if item.sources[0].name not in job.spared]
        self.groups: dict[Rule | None, list[_Taken]] = defaultdict(list)
        self.hidden: dict[Rule, set[Rule]] = defaultdict(set)  # the earlier rules that took tensors which each matches
        self.taken: dict[str, Rule | None] = {}
        self.results: _Results = {}
        self.lacks: dict[str, str] = {}
        present = {name for item in items for name in (item.tensor.name, *item.tensor.aliases)}
        with about(job.source.name):
            tensors = [item.tensor for item in self.candidates]
            found = list(matches_of(tensors, rules.rules, present)) if rules.rules else [[]] * len(tensors)
        no_match = Match(Rule("", (), rules.options, rules.options), "", {0: {}})
        for item, (first, *others) in zip(self.candidates, (each or [no_match] for each in found)):
            self.groups[None if first is no_match else first.rule].append((item, first))
            for other in others:
                self.hidden[other.rule].add(first.rule)
                if (
                    other.rule.only == "skip"
                ):  # if it does not fit its first rule, the user has still said that it may stay
                    job.ruled.add(item.sources[0].name)

    def run(self) -> list[Planned]:
        for rule, group in self.groups.items():
            if rule and rule.only:
                self.taken |= {item.tensor.name: rule for item, _ in group}
                self.results |= {item.tensor.name: [] for item, _ in group if rule.only == "drop"}
            elif rule and rule.regroups:
                self._regroup(rule, group)
            elif rule or not self.rules.rules or self.rules.options.changes_tensors or not self.is_last:
                scope = self._scope(rule, group)
                for item, match in group:
                    try:
                        self._take(item, match, rule, scope)
                    except FmtError:  # a `with` for every tensor would be a tenth of its time
                        with self._about(rule, item):
                            raise
        made = [each for item in self.items for each in self._results_of(item)]
        self._refuse_clashes(made)
        self.job.ruled.update(item.sources[0].name for item in self.candidates if self.taken.get(item.tensor.name))
        return made

    @property
    def left(self) -> list[Planned]:
        """Once it has run, the tensors that none of its rules has taken."""
        return [item for item in self.candidates if self.taken.get(item.tensor.name) is None]

    def pieces_to_shard(self) -> dict[str, tuple[Rule, Planned]]:
        """Each tensor that a rule spreads over the ranks, unpacked. One without the axis goes whole to every rank."""
        pieces = {}
        for rule, group in self.groups.items():
            if rule is None or rule.shard is None:
                continue
            scope = self._scope(rule, group)
            for item, _ in group:
                with self._about(rule, item):
                    try:
                        piece = self._piece(item, rule, (), scope)
                        planned.axis_in(piece, rule.shard)
                    except Unsuited as error:
                        self._left(item, rule, error.lack)
                        continue
                    self._refuse_regrouping(piece, rule, rule.shard)
                    pieces[item.tensor.name] = rule, piece
        return pieces

    @contextmanager
    def _about(self, rule: Rule | None, item: Planned) -> Iterator[None]:
        try:
            yield
        except FmtError:
            source = self.job.source
            with about(f"{source.name}: {rule}: tensor '{item.tensor.name}'") if rule else source.about(item.tensor):
                raise

    def _scope(self, rule: Rule | None, group: Sequence[_Taken]) -> Scope:
        tensors, options = [item.tensor for item, _ in group], rule.options if rule else self.rules.options
        scope = Scope.of(tensors, options, self.job.scope.named, self.job.scope.ignores_records)
        is_aimed = bool(rule and rule.own.transform(Cast)) or bool(self.job.request.names.wanted)
        if is_aimed and all(tensor.dtype.is_integer for tensor in tensors):
            return replace(scope, integers_to_cast=frozenset(tensor.name for tensor in tensors))
        return replace(scope, integers_to_cast=frozenset(rule.patterns if rule and rule.own.transform(Cast) else ()))

    def _described(self, item: Planned, rule: Rule | None, scope: Scope, *first: Move) -> Described:
        """Where only the command's options do not fit a tensor, a rule that needs no such options still takes it."""
        found = self._tried(item, self._options(item, rule.options if rule else self.rules.options, first), rule, scope)
        if found.lack and rule and (rule.new_names or rule.regroups or rule.shard is not None):
            own = self._options(item, rule.own, first)
            if not own.changes_tensors:
                return left_as_it_is(item, self.rules.options, scope)
            again = self._tried(item, own, rule, scope)
            return found if again.lack else again
        return found

    def _tried(self, item: Planned, options: Options, rule: Rule | None, scope: Scope) -> Described:
        """In a quantised model, a cast to a float gives a layer's values."""
        cast = float_cast(options)
        if cast and self.job.quantised.model.scheme:
            if not (rule and rule.own.transform(Cast)) and self._keeps_type(item):
                self.job.used[rule].add("cast")
                return describe(item, options.without("cast"), scope)
            if is_quantised(item):
                found = describe(dequantised(item, cast.dtype), options, scope)
                return replace(found, item=item, listed=item.tensor) if found.lack else found
        return describe(item, options, scope)

    def _keeps_type(self, item: Planned) -> bool:
        """Under the command's cast of a quantised model: a layer with --scheme, and what is wide on purpose."""
        request, dtype = self.job.request, item.tensor.dtype
        if is_quantised(item):
            return request.scheme is not None
        is_wider = dtype.kind == "float" and dtype.bits > self.job.quantised.model.float_type.bits
        return is_wider and not request.names.wanted

    def _cast_of_model(self, item: Planned) -> Cast | None:
        """The cast that a tensor gets in the last stage, even if the other options do not fit it."""
        job, request = self.job, self.job.request
        if request.cast_all or not job.quantised.model.scheme:
            return None if request.scheme and is_quantised(item) else request.cast_all
        rule = self.taken.get(item.tensor.name)
        is_left_out = item.sources[0].name in job.spared or (rule and rule.only) or job.quantised.opened
        return None if is_left_out or self._keeps_type(item) else float_cast(request.options)

    def _options(self, item: Planned, options: Options, first: tuple[Move, ...]) -> Options:
        if item.is_piece:
            return _for_piece(options, first)
        if options.dst and set(options.dst.layout.logical_axes) == set("kn") and not (options.src or options.moves):
            options = options.but("src", Spec(find_layout("NK"))) if is_quantised(item) else options
        record, given = item.tensor.record, self.job.request.options.src
        if item.is_made and options.dst and not options.src and record and record.layout == ND:
            # An earlier stage gave it that record, and the command's --from still chooses by rank.
            options = options.but("src", given if given and given.layout.is_plain else Spec(ND))
        return _after(options, first)

    def _left(self, item: Planned, rule: Rule | None, lack: str) -> None:
        """A tensor does not fit. It is copied, unless its rule plainly wants something else."""
        tensor = item.tensor
        found = f"{tensor.dtype.name} {show(tensor.shape)}"
        if rule and not set(rule.patterns).isdisjoint(names_of(tensor)):
            raise FmtError(f"the rule names it in full, but it is {found}, which does not have {lack}")
        if rule and rule.new_names:
            raise FmtError(
                f"the rule would rename it, but it is {found}, which does not have {lack}; give it a rule of its own"
            )
        cast = rule.options.transform(Cast) if rule else None
        if cast and cast.is_of_kind(tensor.dtype) and tensor.dtype != cast.dtype:
            self.log.note("it does not fit its rule, so it is copied and not cast", about=tensor.name)
        self.lacks[tensor.name] = lack

    def _take(self, item: Planned, match: Match, rule: Rule | None, scope: Scope) -> None:
        """One tensor stays one tensor, under one name or several."""
        options, name = match.rule.options, item.tensor.name
        listed = item.tensor if item.is_made else scope.believed(item.tensor)
        first_name = listed.first_name if options.restore else None
        if first_name is not None and not (listed.record or options.src):  # only its name goes back
            described = left_as_it_is(item, options, scope)
        else:
            described = self._described(item, rule, scope)
        if described.lack and options.changes_tensors:
            return self._left(item, rule, described.lack)
        result = self._made(item, described, rule, is_taken=bool(rule) or self.is_last)
        self.taken[name], self.results[name] = rule, [result]
        if first_name is not None:
            self.job.used[rule].add("dst")
            self.results[name] = [_named(result, first_name, None)]
        if rule and rule.new_names:
            first, *others = self._names(rule, match.first)
            if item.tensor.aliases:  # the name that matched is the one that changes
                result = replace(result, tensor=replace(result.tensor, aliases=(match.name,)))
            oldest = match.name if item.tensor.first_name is None else item.tensor.first_name
            self.results[name] = [_named(result, first, oldest), *(_named(result, other, None) for other in others)]

    def _names(self, rule: Rule, captures: Captures) -> list[str]:
        names = [template.filled(captures) for template in rule.new_names]
        if "" in names:
            raise FmtError("the rule gives it an empty name")
        return names

    def _regroup(self, rule: Rule, group: Sequence[_Taken]) -> None:
        scope, pieces = self._scope(rule, group), {}
        for item, _ in group:
            with self._about(rule, item):
                try:
                    pieces[item.tensor.name] = piece = self._piece(item, rule, rule.steps_before, scope)
                    self._refuse_regrouping(
                        piece, rule, rule.axis if rule.proportions or rule.joins == "concat" else None
                    )
                    self.taken[item.tensor.name], self.results[item.tensor.name] = rule, []
                except Unsuited as error:
                    self._left(item, rule, error.lack)
        with about(f"{self.job.source.name}: {rule}"):
            wholes = [(pieces[item.tensor.name], match.first) for item, match in group if item.tensor.name in pieces]
            if rule.joins:
                wholes = list(self._joined(rule, group, pieces))
            if rule.stack:
                wholes = list(_stacks(wholes, rule.stack))
        for whole, captures in wholes:
            self.log.note(NEW_ORIGIN, about=whole.tensor.name)
            with self._about(rule, whole):
                for name, piece in self._cut(whole, captures, rule):
                    self.results[whole.tensor.name].append(_named(self._finished(piece, rule, scope), name, None))

    def _piece(self, item: Planned, rule: Rule, steps: tuple[Move, ...], scope: Scope) -> Planned:
        described = self._described(item, rule, scope, *steps, Unpack())
        if described.lack:
            raise Unsuited.lacking(described.lack)
        whole = self._converted(item, described, rule)
        assert whole.conversion
        return planned.piece_of(whole, whole.conversion.logical)

    def _refuse_regrouping(self, piece: Planned, rule: Rule, axis: int | None) -> None:
        """The groups of a weight say nothing of a piece of it, or of several joined."""
        groups = piece.read_as.record.lasting.groups if piece.read_as else None
        dst = rule.options.dst
        if (groups or 1) == 1 or axis is None or rule.options.parameters.groups or (dst and dst.parameters.groups):
            return
        letters = piece.packing.letters
        if not letters or letters[planned.axis_in(piece, axis)] in "NC":
            raise FmtError(
                f"it has {groups} groups, and the rule changes its N or C; "
                'give the groups of the result, as in to = "FRACTAL_Z:groups=2"'
            )

    def _joined(
        self, rule: Rule, group: Sequence[_Taken], pieces: dict[str, Planned]
    ) -> Iterator[tuple[Planned, Captures]]:
        """Tensors whose captures agree are joined, in the order of the rule's patterns."""
        found: dict[_Key, dict[int, Planned]] = defaultdict(dict)
        for item, match in group:
            for position, captures in match.captures.items():
                piece = pieces[item.tensor.name]
                if (other := found[frozenset(captures.items())].setdefault(position, piece)) is not piece:
                    raise FmtError(
                        f"both '{other.tensor.name}' and '{item.tensor.name}' match '{rule.patterns[position]}' "
                        "with the same captures; capture what differs between them"
                    )
        for key, parts in found.items():
            for position in set(range(len(rule.patterns))) - parts.keys():
                name, present = rule.capturing[position].filled(dict(key)), next(iter(parts.values())).tensor.name
                tensors = (*self.job.source.tensors, *(item.tensor for item in self.items))
                exists = any(matches(names_of(tensor), name) for tensor in tensors)
                cause = "is left out, or is taken by an earlier rule" if exists else "is missing"
                raise FmtError(f"'{name}', which would be joined with '{present}', {cause}")
            in_order = [parts[position] for position in sorted(parts)]
            yield planned.summed(in_order) if rule.joins == "sum" else planned.joined(in_order, rule.axis), dict(key)

    def _cut(self, whole: Planned, captures: Captures, rule: Rule) -> Iterator[tuple[str, Planned]]:
        """The results of one tensor, with their names."""
        whole = whole if rule.fill is None else planned.filled(whole, rule.fill)
        for number, piece in enumerate(planned.unstacked(whole) if rule.unstack else [whole]):
            names = self._names(rule, captures | {rule.unstack or "": str(number)}) or [whole.tensor.name]
            parts = planned.split(piece, rule.axis, rule.proportions) if rule.proportions else [piece] * len(names)
            yield from zip(names, parts)

    def _finished(self, piece: Planned, rule: Rule, scope: Scope) -> Planned:
        described = self._described(piece, rule, scope)
        if described.lack:
            found = f"{piece.tensor.dtype.name} {show(piece.tensor.shape)}"
            raise FmtError(f"its result is {found}, which does not have {described.lack}; give it a rule of its own")
        return self._made(piece, described, rule, is_taken=True)

    def _results_of(self, item: Planned) -> list[Planned]:
        if item.tensor.name in self.results:
            return self.results[item.tensor.name]
        with self._about(None, item):
            return [self._made(item, left_as_it_is(item, self.rules.options, self.job.scope), None, is_taken=False)]

    def _made(self, item: Planned, described: Described, rule: Rule | None, is_taken: bool) -> Planned:
        cast = self._cast_of_model(item) if self.is_last else None
        was_cast = item.is_made and item.tensor.dtype != item.sources[0].dtype
        if cast and not (described.options.transform(Cast) or was_cast):
            dtype = described.listed.dtype if described.fault else described.reading.dtype
            if (dtype.kind == "float" and dtype != cast.dtype) or is_quantised(item):
                item = dequantised(item, cast.dtype) if is_quantised(item) else item
                name = frozenset([item.tensor.name])
                scope = replace(self.job.scope, named=name, typed=name)
                described = describe(item, described.options.but("cast", cast), scope)
        if described.options.changes_tensors or (described.is_meant and described.reading.merged_shape):
            result = self._converted(item, described, rule)
        elif described.is_meant and (described.options.values or described.listed.headerless):
            result = self._labelled(item, described, rule)
        else:
            result = item if item.is_made else self._copied(item, described)
        return replace(result, is_taken=True, is_piece=False) if is_taken else result

    def _read(self, item: Planned, described: Described, rule: Rule | None) -> Planned:
        """With the value that the options give it."""
        if described.listed.unreadable and len(self.job.source.tensors) > 1:
            advice = f"to convert the other tensors, leave it out with {flag('drop')}"
            raise FmtError(f"{described.listed.unreadable}; {advice}")
        if described.listed.record_fault and not self.job.source.container.writer and len(self.job.source.tensors) > 1:
            advice = f"copy it as it is with {flag('exclude')}, or leave it out with {flag('drop')}"
            raise FmtError(f"{described.listed.record_fault}; {advice}")
        value, reading, tensor = described.value, described.reading, described.tensor
        self.job.used[rule] |= described.tell(self.log) | reading.used
        if item.is_made:
            return replace(item, tensor=tensor, value=value)
        source = replace(tensor, name=item.sources[0].name)
        return Planned(tensor, value, reading.packing, True, sources=(source,), is_taken=item.is_taken)

    def _converted(self, item: Planned, described: Described, rule: Rule | None) -> Planned:
        item, conversion = self._read(item, described, rule), described.conversion or described.in_place()
        before, dtype, reading = item.tensor, conversion.out_dtype, conversion.source
        if before.dtype.is_sub_byte and not before.dtype.is_narrow and described.options.changes_tensors:
            raise FmtError(
                f"{before.dtype.name} packs several elements in a byte, in an order that producers disagree on; "
                "convert the bytes that hold them, as uint8"
            )
        value = item.value.moved(conversion.steps)
        if dtype != before.dtype:
            value = Computed(Casting(before.dtype, dtype), (value,))
        tensor = replace(
            before,
            dtype=dtype,
            shape=conversion.target.shape,
            record=conversion.record,
            holder=(conversion.asked_holder or before.holder) if dtype.is_narrow else None,
            axes_before=composed(before.axes_before, None if conversion.keeps_data else conversion.axes_before),
        )
        if (
            described.options.restore
            and conversion.keeps_data
            and reading.record.history.layout == reading.packing.layout
        ):
            self.job.used[rule].add("dst")  # which states what is already so
            return replace(item, tensor=tensor)
        read_as = item.read_as or reading
        return Planned(
            tensor,
            value,
            conversion.target,
            True,
            sources=item.sources,
            read_as=read_as,
            conversion=conversion,
            is_taken=item.is_taken,
        )

    def _labelled(self, item: Planned, described: Described, rule: Rule | None) -> Planned:
        """Options that change no tensor may still say what this one is."""
        item, reading = self._read(item, described, rule), described.reading
        if reading.is_labelled:
            self.job.used[rule].add("groups")  # which the record keeps for a later conversion
        return replace(item, tensor=replace(item.tensor, record=reading.record if reading.is_labelled else None))

    def _copied(self, item: Planned, described: Described) -> Planned:
        """It keeps its record, even if that is ignored. Another program's label becomes a record if it is complete."""
        tensor, options = item.tensor, described.options
        if tensor.dtype.is_sub_byte and not tensor.dtype.is_narrow and self.rules.options.changes_tensors:
            note = f"{tensor.dtype.name} has no agreed order of bits, so it is copied untouched"
            self.log.note(note, about=tensor.name)
        self.job.used[None].update(options.values)
        if options.dtype and tensor.dtype.kind == "opaque":
            assert isinstance(item.value, Stored)
            typed = Planned.copy_of(item.value.source, replace(item.value.tensor, dtype=options.dtype))
            item = replace(typed, tensor=replace(tensor, dtype=options.dtype), is_taken=item.is_taken)
        if isinstance(tensor.record, Label) and not (labelled := left_as_it_is(item, options, Scope())).fault:
            return replace(item, tensor=replace(item.tensor, record=labelled.reading.record))
        return item

    def _refuse_clashes(self, made: Sequence[Planned]) -> None:
        if len({item.tensor.name for item in made}) == len(made):
            return
        origins: dict[str, str] = {}
        for item in self.items:
            name, rule = item.tensor.name, self.taken.get(item.tensor.name)
            origin = f"'{name}'" + (f" by {rule}" if rule else "")
            for new in (each.tensor.name for each in self.results.get(name, [item])):
                if new in origins:
                    raise FmtError(
                        f"{self.job.source.name}: two tensors would be named '{new}': "
                        f"one from {origins[new]}, and one from {origin}"
                    )
                origins[new] = origin


@lru_cache(maxsize=1024)  # plans are cached by the identity of their options
def _after(options: Options, first: tuple[Move, ...]) -> Options:
    return options.after(*first) if first else options


@lru_cache(maxsize=1024)
def _for_piece(options: Options, first: tuple[Move, ...]) -> Options:
    """What the piece is has been settled. The empty step makes it count as rearranged, which it is."""
    return options.for_stage(is_first=False, is_last=True).after(*first or [Rearrangement(())])


def _named(item: Planned, name: str, first_name: str | None) -> Planned:
    """The first name is for --to origin."""
    return replace(item, tensor=replace(item.tensor, name=name, first_name=None if first_name == name else first_name))


def _stacks(wholes: Sequence[tuple[Planned, Captures]], capture: str) -> Iterator[tuple[Planned, Captures]]:
    """Tensors whose captures differ only in one number go on a new first axis."""
    found: dict[_Key, dict[int, Planned]] = defaultdict(dict)
    for piece, captures in wholes:
        key = frozenset(each for each in captures.items() if each[0] != capture)
        with about(f"tensor '{piece.tensor.name}'"):
            number = number_in(captures, capture)
        if (other := found[key].setdefault(number, piece)) is not piece:
            raise FmtError(
                f"both '{other.tensor.name}' and '{piece.tensor.name}' have {{{capture}}} = {number}; "
                "capture what differs between them"
            )
    for key, parts in found.items():
        if missing := set(range(len(parts))) - parts.keys():
            raise FmtError(
                f"{{{capture}}} must run from 0 with no gap, but {min(missing)} is missing "
                f"beside '{parts[max(parts)].tensor.name}'"
            )
        yield planned.stacked([parts[number] for number in range(len(parts))]), dict(key)
