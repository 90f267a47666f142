"""Plans a conversion from headers alone, so that every refusal comes before the first byte is written."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import field
from functools import cached_property, partial
from typing import Any

from fmtcli.dtypes import UINT8, DType
from fmtcli.errors import FmtError, about, counted, some_of
from fmtcli.files import paths, table
from fmtcli.files.container import Container, Documents, Member, Source, placeholder
from fmtcli.files.opening import Access
from fmtcli.immutable import immutable, replace
from fmtcli.jobs.convert import checks
from fmtcli.jobs.convert.decoder import Decoder
from fmtcli.jobs.convert.planned import Planned
from fmtcli.jobs.convert.quantised import Quantised, dequantised, followed, is_quantised
from fmtcli.jobs.convert.ranks import Copies, has_rank, output_paths, resharded
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.restating import Restating
from fmtcli.jobs.convert.rules import parse_given, read_stages
from fmtcli.jobs.convert.stage import Job, Stage
from fmtcli.log import Log
from fmtcli.tensors.option_table import RESTORE
from fmtcli.tensors.options import Options
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag
from fmtcli.values.describing import Scope, named_among
from fmtcli.values.schemes.words import FLOAT32
from fmtcli.values.selecting import Idle, matches, matching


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
    source: Source  # of the first rank; its log is the job's
    path: str  # of the output, with {rank} if there are several
    outputs: tuple[Output, ...]
    copies: Sequence[Copies] = ()
    idle: Mapping[str, str] = field(default_factory=dict)  # what does nothing in this one of many files

    @property
    def nbytes(self) -> int:
        return sum(item.tensor.nbytes for output in self.outputs for item in output.items)


def make_plan(request: Request, sources: Sequence[Source]) -> Plan:
    """`sources` are the input's ranks."""
    options, source, idle = request.options, sources[0], Idle(gathers=request.is_one_of_many)
    asks_for_work = options.changes_tensors or request.rules or request.cast_all or request.scheme
    if not (asks_for_work or request.only or request.drop or request.output or request.container):
        raise FmtError(f"nothing to do; name a layout with {flag('dst')}, or another container with {flag('output')}")
    made = run_stages(request, sources, idle)
    pattern, container, index_name = _destination(request, source, made.stages)
    paths = output_paths(pattern, request.ranks)
    if (request.names.wanted or request.names.excluded) and not (
        asks_for_work or options.values or container.holds_one_tensor
    ):
        raise FmtError(
            f"{flag('tensor')} and {flag('exclude')} choose the tensors to convert, and nothing is to be converted; "
            f"to leave tensors out of the output, give {flag('only')} or {flag('drop')}"
        )
    if request.scheme and (request.names.wanted or request.names.excluded) and not (options.values or request.rules):
        raise FmtError(f"{flag('scheme')} is for all layers, so it takes no {flag('tensor')} or {flag('exclude')}")
    chosen = [_chosen_for(container, items, made.job) for items in made.ranks]
    restated = [Restating(items, made.job.quantised, made.job.request, container) for items in chosen]
    ranks = [_for_container(each.items, pattern, container, made.job) for each in restated]
    checks.of_job(made.stages, chosen[0], made.job, idle)
    checks.of_output(ranks[0], container, made.job)
    left_out = _files_left_out(source, request)
    outputs = tuple(
        Output(path, container, items, source, index_name, {**each.documents, **left_out})
        for path, items, each in zip(paths, ranks, restated)
        if items or source.tensors == []
    )
    if not (outputs or idle.gathers):
        raise FmtError(f"{source.name}: every tensor is left out, so there is nothing to write")
    return Plan(request, source, pattern, outputs, made.copies, idle.found)


@immutable()
class Made:
    """What the stages have made of an input."""

    job: Job
    stages: list[Stage]  # for the first rank
    ranks: list[list[Planned]]
    copies: list[Copies]


def run_stages(request: Request, sources: Sequence[Source], idle: Idle) -> Made:
    """Stages up to the one with `shard` see the input's ranks. That one and the later ones see the output's."""
    stages, source = read_stages(request.rules, request.options), sources[0]
    quantised, request = Quantised.of(sources, request, stages)
    with about(source.name):
        ranks = [
            _kept(quantised.items(model), source, request, Idle(gathers=True) if number else idle)
            for number, model in enumerate(quantised.models)
        ]
        kept = [item.tensor for item in ranks[0]]
        chosen = request.names.apply(kept, source.log, idle)
    scope = Scope(frozenset(named_among(kept, chosen, request.names)), request.access.ignore_record)
    job = Job(request, source, scope, quantised, spared={each.name for each in kept} - {each.name for each in chosen})
    made, count = Made(job, [], ranks, []), request.ranks or 1
    shards = any(rules.shards for rules in stages)
    if count > 1 and not shards:
        raise FmtError(f"every rank would get the whole model; give {flag('rules')} in which a rule has `shard`")
    turning = next((number for number, rules in enumerate(stages) if rules.shards), 0)
    decoder = Decoder.of(quantised.model.config.model)
    for number, rules in enumerate(stages):
        stage_of = partial(Stage, rules=rules, job=job, is_first=number == 0, is_last=number == len(stages) - 1)
        if number == turning and (len(ranks), count) != (1, 1):
            with about(source.name) if len(ranks) > 1 else nullcontext():
                ranks = resharded(list(map(stage_of, ranks)), count, made.copies, decoder)
        first, *others = map(stage_of, ranks)
        ranks = [first.run(), *(stage.run() for stage in others)]
        checks.of_stage(first)
        made.stages.append(first)
    with about(source.name):
        for item in ranks[0] if count == 1 and shards else ():
            decoder.check_whole(item)
    return replace(made, ranks=ranks, copies=[each for copies in made.copies for each in _with_parts(copies)])


def _with_parts(copies: Copies) -> Iterator[Copies]:
    """The copies of a quantised layer must agree in all its parts."""
    yield copies
    if is_quantised(copies.parts[0]):
        layers = [followed(item.value).layer for item in copies.parts]
        for name in {name for layer in layers for name in layer.parts}:
            values = [layer.parts[name].value if name in layer.parts else layer.codes for layer in layers]
            if len({(value.dtype, value.shape) for value in values}) > 1:
                raise FmtError(f"the ranks differ in the {name} of '{copies.parts[0].tensor.name}'; {copies.advice}")
            yield replace(copies, parts=[replace(item, value=value) for item, value in zip(copies.parts, values)])


def items_by_rules(source: Source, rules: object, ignore_record: bool = False) -> list[Planned]:
    """The tensors that rules make of a source. Nothing is written."""
    request = Request(source.name, None, Options({}), Access(ignore_record=ignore_record), rules=parse_given(rules))
    made = run_stages(request, [source], Idle())
    checks.of_job(made.stages, made.ranks[0], made.job, Idle())
    return [dequantised(item, FLOAT32) if is_quantised(item) else item for item in made.ranks[0]]


def _files_left_out(source: Source, request: Request) -> Documents:
    """A checkpoint's other tensor files, such as an adapter, are taken or left whole, by their names."""

    def is_matched(name: str, patterns: Sequence[str]) -> bool:
        return any(matches((name,), pattern) for pattern in patterns)

    wanted = request.only or ("*",)
    return dict.fromkeys(
        name for name in source.other_tensor_files if is_matched(name, request.drop) or not is_matched(name, wanted)
    )


def _kept(items: list[Planned], source: Source, request: Request, idle: Idle) -> list[Planned]:
    """After --drop and --only."""
    tensors = [*(item.tensor for item in items), *(placeholder(name, "") for name in source.other_tensor_files)]
    dropped = matching(tensors, request.drop, flag("drop"), idle)
    kept = [tensor for tensor in tensors if tensor.name not in dropped]
    wanted = matching(kept, request.only, flag("only"), idle)
    names = wanted if request.only else {tensor.name for tensor in kept}
    return [item for item in items if item.tensor.name in names]


def _takes_one(container: Container, job: Job) -> bool:
    return container.holds_one_tensor and not (job.request.is_one_of_many and len(job.source.tensors) == 1)


def _chosen_for(container: Container, items: list[Planned], job: Job) -> list[Planned]:
    if not _takes_one(container, job):
        return items
    taken = [item for item in items if item.is_taken]
    if len(taken) == 1 and is_quantised(taken[0]):
        raise FmtError(
            f"{job.source.name}: '{taken[0].tensor.name}' is quantised, "
            f"and {container.name} has no room for its scales; "
            f"give {flag('cast', 'fp32')} for its values, or {flag('ignore_record')} for a tensor as it is stored"
        )
    return taken


def _for_container(items: list[Planned], path: str, container: Container, job: Job) -> list[Planned]:
    """With the headers that they get there."""
    request, source = job.request, job.source
    if _takes_one(container, job):
        _require_one([item.tensor.name for item in items], path, source)
    if container.holds_one_tensor and items and items[0].tensor.first_name is not None:
        source.log.note(f"the tensor of {path} is named after its file, and not as the rule says")
    forgotten: dict[str, Any] = {"first_name": None} if container.holds_one_tensor or request.no_record else {}
    forgotten |= {"record": None} if request.no_record else {}

    def headed(item: Planned) -> Planned:
        made_from = tuple(each.name for each in item.sources)
        return replace(item, tensor=replace(item.tensor, made_from=made_from, **forgotten))

    items = _with_holders(list(map(headed, items)), source, container, request.no_record)
    keeps_links = container.writer is source.container.writer or container.holds_one_tensor
    return items if keeps_links or not source.container.copies_unread_data else _under_every_name(items, job)


def _under_every_name(items: list[Planned], job: Job) -> list[Planned]:
    """A dataset that links give several names, for a container that has no links."""
    made: dict[tuple[str, ...], list[Planned]] = defaultdict(list)
    for item in items:
        made[item.tensor.made_from].append(item)
    taken, result = {item.tensor.name for item in items}, list(items)
    for alias, name in job.source.other_names().items():
        if len(made[name,]) != 1:
            continue
        (item,) = made[name,]
        second = (
            name if item.tensor.aliases == (alias,) and item.tensor.name != name else alias
        )  # if a rule took the alias
        if second not in taken and not any(matches((second,), pattern) for pattern in job.request.drop):
            result.append(replace(item, tensor=replace(item.tensor, name=second, first_name=None)))
    return result


def _require_one(names: list[str], path: str, source: Source) -> None:
    if len(names) != 1:
        advice = f" ({some_of(names, 3)}); choose one with {flag('tensor')}, or write another container"
        raise FmtError(
            f"{path} can hold one tensor, and {source.name} has {counted(len(names), 'tensor')} to put in it"
            + (advice if names else "")
        )


def _destination(request: Request, source: Source, stages: Sequence[Stage]) -> tuple[str, Container, str | None]:
    """The path, the container, and the name that the user has given to a folder's index."""
    container = table.parse_container(request.container) if request.container else None
    path = request.output
    if path is None and paths.is_stream(request.input):
        path = paths.STANDARD_STREAM
    if path is None:
        if has_rank(request.input) or request.ranks:
            raise FmtError(f"with ranks, name the output with {flag('output')}")
        rules = {rule for rule in stages[-1].taken.values() if not (rule and rule.only)}
        taken = {rule.options if rule else request.options for rule in rules}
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
        if after.is_bare or not (before.dtype.is_narrow or after.dtype.is_narrow):  # a scheme has chosen its words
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
    usual = container.int4_holder if dtype.name == "int4" else None
    holder = item.tensor.holder or item.sources[0].holder or usual or UINT8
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
