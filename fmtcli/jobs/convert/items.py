"""Turns each tensor of a file into what will be written for it, and finds the options that acted on none."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from fmtcli.errors import FmtError, about
from fmtcli.files.container import Source
from fmtcli.jobs.convert.casting import cast_for_all, cast_warnings
from fmtcli.jobs.convert.choosing import Choice
from fmtcli.jobs.convert.concats import parts_to_join
from fmtcli.jobs.convert.plan import Input, Item
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.rules import Rule
from fmtcli.jobs.fitting import misfit
from fmtcli.log import Log
from fmtcli.tensors.conversion import after_first_steps, plan_data
from fmtcli.tensors.identify import Claim, identify
from fmtcli.tensors.options import Options
from fmtcli.tensors.steps import Cast, Split, joins
from fmtcli.tensors.tensor import Label, Record, Tensor
from fmtcli.text import flag


def plan_items(
    tensors: list[Tensor], choices: dict[str, Choice], request: Request, source: Source, log: Log
) -> tuple[Item, ...]:
    planner = _Planner(request, source, log)
    concats = parts_to_join(tensors, choices, source)
    items = []
    for tensor in tensors:
        choice = choices.get(tensor.name)
        rule = choice.rule if choice else None
        if not (choice and rule and rule.new_names):
            with about(f"{source.name}: {rule}: tensor '{tensor.name}'") if rule else source.about(tensor):
                items.append(planner.item(tensor, choice))
            continue
        names = [template.filled(rule.captures(tensor) or {}) for template in rule.new_names]
        with about(f"{source.name}: {rule}"):
            if "" in names:
                raise FmtError(f"it gives tensor '{tensor.name}' an empty name")
            if not rule.joins:
                with about(f"tensor '{tensor.name}'"):
                    items += planner.renamed(tensor, choice, rule, names)
            elif tensor.name in concats:
                items.append(planner.joined(concats[tensor.name], choices, rule, names[0]))
    _refuse_clashes(items, choices, source)
    log.warn(*request.options.ignored(set().union(*planner.used.values())))
    for rule, used in planner.used.items():
        if rule:
            log.warn(*[f"{rule}: {remark}" for remark in rule.own.ignored(used)])
    log.warn(*cast_warnings(items, request.options.transform(Cast), request.cast_all))
    return tuple(items)


def _refuse_clashes(items: list[Item], choices: dict[str, Choice], source: Source) -> None:
    def described(tensor: Tensor) -> str:
        choice = choices.get(tensor.made_from[0])
        return f"'{tensor.made_from[0]}'" + (f" by {choice.rule}" if choice and choice.rule else "")

    by_name: dict[str, Tensor] = {}
    for output, _, _ in items:
        if (other := by_name.setdefault(output.name, output)) is not output:
            raise FmtError(
                f"{source.name}: two tensors would be named '{output.name}': "
                f"one from {described(other)}, and one from {described(output)}"
            )


def _named(item: Item, name: str, first_name: str | None) -> Item:
    return item._replace(output=replace(item.output, name=name, first_name=None if first_name == name else first_name))


class _Planner:
    def __init__(self, request: Request, source: Source, log: Log) -> None:
        self.request, self.source, self.log = request, source, log
        self.used: dict[Rule | None, set[str]] = defaultdict(set)  # the options that have acted
        self.no_options = Options({})

    def item(self, tensor: Tensor, choice: Choice | None) -> Item:
        """One tensor that becomes one tensor."""
        first_name = None if self.request.access.ignore_record else tensor.first_name
        if choice and choice.options.restore and first_name is not None:
            self.used[choice.rule].add("dst")
            has_layout = tensor.record or choice.options.src
            item = self.item(replace(tensor, first_name=None), choice if has_layout else None)
            return _named(item, first_name, None)
        if choice and (choice.options.changes_tensors or self._describes(choice.options, tensor)):
            return self._converted(tensor, choice)
        if tensor.dtype.is_sub_byte and not tensor.dtype.is_narrow and self.request.options.changes_tensors:
            self.log.note(
                f"{tensor.dtype.name} has no agreed order of bits, so it is copied untouched", about=tensor.name
            )
        copy = self._copied(tensor)
        if cast_for_all(copy.output.dtype, self.request.cast_all):
            return self._converted(copy.inputs[0].tensor, Choice(self.no_options, None))
        return copy

    def renamed(self, tensor: Tensor, choice: Choice, rule: Rule, names: list[str]) -> Iterator[Item]:
        if rule.axis is None:
            first_name = tensor.name if tensor.first_name is None else tensor.first_name
            yield _named(self.item(tensor, choice), names[0], None if self.request.no_record else first_name)
            return
        for part, name in enumerate(names):
            options = choice.options.after(Split(rule.axis, rule.proportions, part))
            yield _named(self._converted(tensor, Choice(options, rule)), name, None)

    def joined(self, tensors: list[Tensor], choices: dict[str, Choice], rule: Rule, name: str) -> Item:
        parts = []
        for tensor in tensors:
            with about(f"tensor '{tensor.name}'"):
                parts.append((tensor.name, after_first_steps(self._believed(tensor), choices[tensor.name].options)))
        items = []
        for tensor, join in zip(tensors, joins(rule.axis or 0, parts)):
            with about(f"tensor '{tensor.name}'"):
                items.append(self._converted(tensor, Choice(choices[tensor.name].options.after(join), rule)))
            if items[-1].output.record != items[0].output.record:
                raise FmtError(f"'{tensors[0].name}' and '{tensor.name}' have different groups or other parameters")
        output = replace(items[0].output, made_from=tuple(tensor.name for tensor in tensors))
        return _named(Item(output, tuple(item.inputs[0] for item in items)), name, None)

    def _believed(self, tensor: Tensor) -> Tensor:
        if self.request.access.ignore_record:
            tensor = tensor.without_record()
        if tensor.unreadable and len(self.source.tensors) > 1:
            raise FmtError(f"{tensor.unreadable}; to convert the other tensors, leave it out with {flag('drop')}")
        tensor.require_readable()
        return tensor

    def _describes(self, options: Options, tensor: Tensor) -> bool:
        """Whether options that change no tensor say what this one is."""
        if len(self.source.tensors) == 1:
            return tensor.headerless or bool(options.values)
        is_described = options.src or options.dtype or options.shape is not None
        return bool(is_described) and not tensor.unreadable and not misfit(tensor, options)

    def _converted(self, tensor: Tensor, choice: Choice) -> Item:
        options, log = choice.options, self.log
        tensor = self._believed(tensor)
        if not options.transform(Cast) and (cast := cast_for_all(options.dtype or tensor.dtype, self.request.cast_all)):
            options = options.but("cast", cast)
        conversion = plan_data(tensor, options)
        source = conversion.source
        if source.dtype.is_sub_byte and not source.dtype.is_narrow and options.changes_tensors:
            raise FmtError(
                f"{source.dtype.name} packs several elements in a byte, in an order that producers disagree on; "
                "convert the bytes that hold them, as uint8"
            )
        self.used[choice.rule] |= conversion.used
        log.note(*conversion.notes, about=tensor.name)
        log.warn(*conversion.warnings, about=tensor.name)
        if source.dtype.is_integer and not conversion.out_dtype.is_integer and len(self.source.tensors) > 1:
            log.warn(
                f"{flag('cast')} turns its {source.dtype.name} values into floats; {flag('exclude')} spares it",
                about=tensor.name,
            )
        before = source.applied_to(tensor)
        is_only_described = not options.changes_tensors and not source.merged_shape
        keeps_data = conversion.keeps_data or is_only_described
        output = replace(
            before,
            dtype=conversion.out_dtype,
            shape=conversion.target.shape,
            record=None if self.request.no_record else conversion.record,
            first_name=None if self.request.no_record else tensor.first_name,
            made_from=(tensor.name,),
            axes_before=None if keeps_data else conversion.axes_before,
        )
        undoes_nothing = options.restore and keeps_data and source.record.history.layout == source.packing.layout
        is_copy = undoes_nothing or is_only_described
        return Item(output, (Input(before, None if is_copy else conversion),))

    def _copied(self, tensor: Tensor) -> Item:
        dtype = self.request.options.dtype
        # A fault in another program's header is not ours to keep.
        if self.source.container.writer and not self.request.access.ignore_record:
            tensor.require_sound_record()
        if dtype and tensor.dtype.kind == "opaque" and tensor.dtype.bits == dtype.bits:
            tensor = replace(tensor, dtype=dtype)
            self.used[None].add("dtype")
        record = None if self.request.no_record else self._lasting_record(tensor)
        first_name = None if self.request.no_record else tensor.first_name
        return Item(replace(tensor, record=record, first_name=first_name, made_from=(tensor.name,)), (Input(tensor),))

    def _lasting_record(self, tensor: Tensor) -> Record | None:
        """Another program's label becomes a record only if it is complete."""
        if not isinstance(tensor.record, Label):
            return tensor.record
        origin = None if tensor.record.origin else self.request.options.origin
        if origin:
            self.used[None].add("origin")
        try:
            return identify(tensor, Claim(origin=origin)).record
        except FmtError as error:
            self.log.warn(f"it is copied without its layout, as {error}", about=tensor.name)
            return None
