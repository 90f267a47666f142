"""Plans a conversion from headers alone, so that every refusal comes before the first byte is written."""

import os
from collections.abc import Sequence
from dataclasses import field, replace
from functools import cached_property

from fmtcli.dtypes import UINT8, DType
from fmtcli.errors import FmtError, about, counted, some_of
from fmtcli.files import paths, table
from fmtcli.files.container import Container, Documents, Member, Source
from fmtcli.immutable import immutable
from fmtcli.jobs.convert import checks
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.rules import read_rules
from fmtcli.jobs.convert.stage import Choice, Planned, Stage
from fmtcli.log import Log
from fmtcli.tensors.option_table import RESTORE
from fmtcli.tensors.options import Options
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import command, flag
from fmtcli.values.selecting import matching
from fmtcli.values.value import Item


@immutable(eq=False)
class Output:
    """A file with its sidecar, a folder, or a stream."""

    path: str
    container: Container
    items: Sequence[Planned]
    original: Source  # the file whose attributes, metadata and shards it keeps
    index_name: str | None = None  # of a folder, if the user named it
    documents: Documents = field(default_factory=dict)

    @property
    def tensors(self) -> list[Tensor]:
        return [item.tensor for item in self.items]

    @cached_property
    def by_name(self) -> dict[str, Planned]:
        return {item.tensor.name: item for item in self.items}

    @cached_property
    def members(self) -> list[Member]:
        return self.container.members(self.tensors, self.original, self.index_name, self.documents)


@immutable(eq=False)
class Plan:
    request: Request
    source: Source  # its log is the job's
    outputs: tuple[Output, ...]

    @property
    def nbytes(self) -> int:
        return sum(item.tensor.nbytes for output in self.outputs for item in output.items)


def make_plan(request: Request, source: Source) -> Plan:
    options, log = request.options, source.log
    rules = [] if request.rules is None else read_rules(request.rules, options)
    asks_for_work = options.changes_tensors or rules or request.cast_all or request.only
    if not (asks_for_work or request.output or request.container):
        raise FmtError(f"nothing to do; name a layout with {flag('dst')}, or another container with {flag('output')}")
    with about(source.name):
        kept = _kept(source.tensors, request, log)
    stage = Stage([Item.stored(source, tensor) for tensor in kept], rules, request, source)
    checks.of_choices(stage)
    choices = stage.choices
    path, container, index_name = _destination(request, source, choices)
    if container.holds_one_tensor:
        choices = [choice for choice in choices if choice.is_taken]
        _require_one([choice.name or choice.described.listed.name for choice in choices], path, source)
    items = stage.planned(choices)
    if container.holds_one_tensor and items[0].tensor.first_name is not None:
        log.note(f"the tensor of {path} is named after its file, and not as the rule says")
        items = [replace(items[0], tensor=replace(items[0].tensor, first_name=None))]
    items = _with_holders(items, source, container, request.no_record)
    checks.of_items(items, container, request, source)
    return Plan(request, source, (Output(path, container, items, source, index_name),))


def _kept(tensors: list[Tensor], request: Request, log: Log) -> list[Tensor]:
    """After --drop and --only."""
    dropped = matching(tensors, request.drop, flag("drop"), log)
    if dropped:
        log.note(f"left out, as {flag('drop')} asks: {some_of(sorted(dropped))}")
    kept = [tensor for tensor in tensors if tensor.name not in dropped]
    if not request.only:
        return kept
    wanted = matching(kept, request.only, flag("only"), log, must_exist=True)
    if not wanted:
        raise FmtError(f"{flag('only')} matches no tensor; {command('inspect')} lists their names")
    if others := [tensor.name for tensor in kept if tensor.name not in wanted]:
        log.note(f"left out, as {flag('only')} asks: {counted(len(others), 'tensor')} ({some_of(others, 3)})")
    return [tensor for tensor in kept if tensor.name in wanted]


def _require_one(names: list[str], path: str, source: Source) -> None:
    if len(names) != 1:
        advice = f" ({some_of(names, 3)}); choose one with {flag('tensor')}, or write another container"
        raise FmtError(
            f"{path} can hold one tensor, and {source.name} has {counted(len(names), 'tensor')} to put in it"
            + (advice if names else "")
        )


def _destination(request: Request, source: Source, choices: Sequence[Choice]) -> tuple[str, Container, str | None]:
    """The path, the container, and the name that the user has given to a folder's index."""
    container = table.parse_container(request.container) if request.container else None
    path = request.output
    if path is None and paths.is_stream(request.input):
        path = paths.STANDARD_STREAM
    if path is None:
        taken = {choice.rule.options if choice.rule else request.options for choice in choices if choice.is_taken}
        words = set(map(_word_for, taken))
        container = container or source.container.default_output
        word = words.pop() if len(words) == 1 else "converted"
        path = table.default_output(request.input, source.container, container, word)
    container = container or table.output_container(path, request.input, source.container)
    if container.is_folder and path.endswith(paths.INDEX_SUFFIX):
        return os.path.dirname(path) or os.curdir, container, os.path.basename(path)
    return path, container, None


def _word_for(options: Options | None) -> str:
    """What goes into the default name of an output."""
    if options and options.restore:
        return RESTORE
    return options.dst.layout.name if options and options.dst and not options.dst.layout.is_formula else "converted"


def _with_holders(items: Sequence[Planned], source: Source, container: Container, no_record: bool) -> list[Planned]:
    """Chooses the words in which each tensor of 4-bit or 2-bit elements is written."""
    is_same_kind = container.writer is source.container.writer
    narrow_already = {tensor.name for tensor in source.tensors if tensor.dtype.is_narrow}

    def held(item: Planned) -> Planned:
        before, after = item.sources[0], item.tensor
        if not (before.dtype.is_narrow or after.dtype.is_narrow):
            return item
        if item.conversion or not (is_same_kind and before.name in narrow_already):  # else it is copied as it lies
            after = replace(after, holder=_holder(item, container, source.log))
        return replace(item, tensor=replace(after, axes_before=_held_axes(before, after), is_bare=no_record))

    return list(map(held, items))


def _holder(item: Planned, container: Container, log: Log) -> DType | None:
    dtype, shape = item.tensor.dtype, item.tensor.shape
    if not dtype.is_narrow:
        return None
    if item.conversion and item.conversion.asked_holder:
        return item.conversion.asked_holder
    holder = item.sources[0].holder or UINT8
    if dtype != container.own_narrow_type:
        return holder
    if shape and shape[-1] * dtype.bits % 8 == 0:
        return None
    cause = f"the {dtype.name} type of {container.name} has no room for a row that ends inside a byte"
    log.note(f"it is held in {holder.name}, as {cause}", about=item.tensor.name)
    return holder


def _held_axes(before: Tensor, after: Tensor) -> tuple[int | None, ...] | None:
    """`axes_before` for the words. The last axis is another one, unless both sides pack it alike."""
    is_packed_alike = (before.dtype.bits, before.holder) == (after.dtype.bits, after.holder)
    if after.axes_before is None and is_packed_alike:
        return None
    old_last, new_last = len(before.shape) - 1, len(after.shape) - 1
    axes = range(len(after.shape)) if after.axes_before is None else after.axes_before

    def is_kept(new: int, old: int | None) -> bool:
        was_packed, is_packed = before.dtype.is_narrow and old == old_last, after.dtype.is_narrow and new == new_last
        return was_packed == is_packed and (is_packed_alike or not is_packed)

    return tuple(old if is_kept(new, old) else None for new, old in enumerate(axes))
