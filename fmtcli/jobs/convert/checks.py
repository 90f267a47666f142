"""Refuses a plan that would give a wrong or incomplete result, and notes what an output does not keep."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

from fmtcli.errors import FmtError, about, counted, some_of
from fmtcli.files.container import Container, Source, Unfit
from fmtcli.folding import fold_names
from fmtcli.index.steps import Steps
from fmtcli.jobs.convert.planned import Planned
from fmtcli.jobs.convert.quantised import is_quantised
from fmtcli.jobs.convert.rules import Rule
from fmtcli.jobs.convert.stage import Job, Stage
from fmtcli.layouts.mappings import unpacking
from fmtcli.layouts.packing import unpacked
from fmtcli.layouts.table import ND
from fmtcli.tensors.steps import Cast, Depthwise
from fmtcli.tensors.tensor import Label, Role, Tensor
from fmtcli.text import command, flag
from fmtcli.values.describing import Scope, left_as_it_is
from fmtcli.values.selecting import Idle
from fmtcli.values.value import Computed, Moved, Value

_ROLES = {
    Role.DEPTHWISE: 'a Keras depthwise kernel [H,W,C,M], which needs depthwise = "keras"',
    Role.TRANSPOSED: "a Keras transposed-convolution kernel, whose axes end in N,C as in HWNC, and not in C,N",
}


def _is_matrix(item: Planned) -> bool:
    tensor = item.tensor
    return (tensor.dtype.kind == "float" or is_quantised(item)) and sum(size > 1 for size in tensor.shape) >= 2


def of_stage(stage: Stage) -> None:
    with about(stage.job.source.name):
        _refuse_mistaken_kernels(stage)
        _refuse_biases_left_behind(stage)
        for rule, group in stage.groups.items():
            if rule and (cast := rule.own.transform(Cast)):
                taken = [item for item, _ in group if item.tensor.name in stage.taken]
                left = [item for item, _ in group if item.tensor.name not in stage.taken]
                with about(str(rule)):
                    _refuse_nameless([] if rule.options.dtype else left)
                    _refuse_counters_alone(cast, taken, [] if stage.job.request.names.wanted else left)


def _refuse_mistaken_kernels(stage: Stage) -> None:
    """A rule or --tensor has dealt with a special kernel if it takes only that kind."""
    for rule, group in stage.groups.items():
        options = rule.options if rule else stage.rules.options
        is_rearranged = any(not isinstance(move, Depthwise) for move in options.moves)
        if not (options.dst or is_rearranged) or (rule and rule.only):
            continue
        taken = [item.tensor for item, _ in group if item.tensor.name in stage.taken]
        roles = {None if tensor.record else tensor.role for tensor in taken}
        is_aimed = len(roles) == 1 and (rule or stage.job.request.names.wanted)
        reads_as_usual = not is_rearranged and options.src and options.src.layout.name.endswith("HWCN")
        for role, what in _ROLES.items():
            is_handled = role == Role.DEPTHWISE and options.transform(Depthwise)
            if role in roles and not is_handled and (reads_as_usual or not is_aimed):
                names = [tensor.name for tensor in taken if tensor.role == role and not tensor.record]
                raise FmtError(
                    f"{some_of(names, 3)}: this is {what}; give it a rule of its own, or {flag('exclude')} it"
                )


def _refuse_idle_rules(stage: Stage, idle: Idle) -> None:
    """A general file has rules for layers that one model lacks. So an idle rule matters only if it may be a slip."""
    rules, at_work = stage.rules.rules, set(stage.taken.values())
    matrices = [
        item.tensor.name for item in stage.left if _is_matrix(item) and item.sources[0].name not in stage.job.ruled
    ]
    for rule in (rule for rule in rules if rule not in at_work):
        if rule not in stage.groups and (wider := _wider_rule(rule, stage)):
            advice = "put it before that rule, or in a later stage if it is for that rule's results"
            idle(rule.title, f"{rule} can take nothing, as {wider} takes its tensors first; {advice}")
        elif matrices:
            idle(
                rule.title,
                f"{rule} takes no tensor{why_idle(rule, stage)}, and no rule takes {some_of(fold_names(matrices), 3)}; "
                'mend the rule, or end with a rule that has match = "*" and skip = true',
            )


def _refuse_idle_files(stages: Sequence[Stage], idle: Idle) -> None:
    at_work = {stage.rules.path for stage in stages if any(stage.taken.values())}
    for stage in stages if at_work else ():
        if (path := stage.rules.path) and path not in at_work:
            why = next(filter(None, (why_idle(rule, stage) for rule in stage.rules.rules)), "")
            names = some_of([item.tensor.name for item in stage.items], 2)
            idle(path, f"no rule of {path} takes a tensor{why}, such as {names}; mend that file, or leave it out")


def _wider_rule(rule: Rule, stage: Stage) -> Rule | None:
    is_catch_all = rule is stage.rules.rules[-1] and any(glob.startswith(("*", "?")) for glob in rule.globs)
    for earlier in sorted(stage.hidden.get(rule, ()), key=stage.rules.rules.index):
        if earlier.beside or (rule.only and rule.only == earlier.only):
            continue
        if not earlier.capturing and all(any(fnmatchcase(own, glob) for glob in earlier.globs) for own in rule.globs):
            return earlier
        names = (item.tensor.name for item, _ in stage.groups[earlier])
        if not is_catch_all and any(not any(fnmatchcase(name, glob) for glob in rule.globs) for name in names):
            return earlier
    return None


def why_idle(rule: Rule, stage: Stage) -> str:
    """In parentheses, if there is more to say than that nothing matches."""
    for item, _ in stage.groups.get(rule, ()):
        return f" ('{item.tensor.name}' does not have {stage.lacks[item.tensor.name]})"
    for odd in (each for each in "".join(rule.patterns) if not (each.isascii() or each.isalnum())):
        return f" (its pattern has a {unicodedata.name(odd, 'character').lower()}, U+{ord(odd):04X})"
    for pattern in rule.capturing:
        for item in stage.candidates[:5000]:
            if name := pattern.needs_star(item.tensor.name):
                return f" ({{{name}}} stops at a dot or a slash; {{{name}*}} would match '{item.tensor.name}')"
    return ""


def _moves_in(value: Value, since: Value) -> tuple[Value, Steps] | None:
    """The steps by which a stage made a value, and what it began with."""
    steps: Steps = ()
    while value is not since and isinstance(value, Moved | Computed):
        steps = (value.steps if isinstance(value, Moved) else ()) + steps
        value = value.inputs[0]
    return (value, steps) if steps else None


def _keeps_rows(item: Planned, result: Planned) -> bool:
    """Whether axis 0 of a weight is still one whole axis, in its order."""
    found = _moves_in(result.value, item.value)
    if found is None or not found[0].shape or found[0].shape[0] < 2:
        return True
    mapping = unpacking(unpacked(ND, found[0].shape), found[1])
    return any(mapping.same_axis(0, axis) for axis in range(len(mapping.target_shape)))


def _refuse_biases_left_behind(stage: Stage) -> None:
    left = {item.tensor.name for item in stage.left}
    for rule, group in stage.groups.items():
        for item, _ in group if rule and not rule.only else ():
            name = item.tensor.name
            layer = name.removesuffix(".weight")
            if layer == name or f"{layer}.bias" not in left or name not in stage.taken:
                continue
            assert rule
            results = stage.results[name]
            is_cut = rule.shard is not None and item.is_piece and rule.shard % len(item.value.shape) == 0
            has_moved = not any(each.tensor.name.rpartition(".")[0] == layer for each in results)
            is_regrouped = rule.stack or rule.unstack or (rule.axis == 0 and (rule.proportions or rule.joins))
            has_own_steps = rule.own.moves or rule.steps_before
            if is_cut or has_moved or is_regrouped or (has_own_steps and not _keeps_rows(item, results[0])):
                raise FmtError(
                    f"{rule} changes '{name}', and no rule of its stage takes '{layer}.bias', which would no longer "
                    "fit it; give the bias a rule, with skip = true if it is to stay as it is"
                )


def of_job(stages: Sequence[Stage], items: Sequence[Planned], job: Job, idle: Idle) -> None:
    """`stages` and `items` are those of one rank."""
    request, options = job.request, job.request.options
    with about(job.source.name):
        dropped = any(rule and rule.only == "drop" for stage in stages for rule in stage.taken.values())
        is_settled = dropped or (request.rules and items and all(item.sources[0].name in job.ruled for item in items))
        if (options.changes_tensors or request.rules) and not (is_settled or any(item.is_taken for item in items)):
            _refuse_nothing_taken(stages, idle)
        for stage in stages:
            _refuse_idle_rules(stage, idle)
        _refuse_idle_files(stages, idle)
        untaken = [item.tensor for item in stages[-1].left if item.sources[0].name not in job.ruled]
        if request.strict and request.rules and (names := [each.name for each in untaken if len(each.shape) >= 2]):
            advice = "add a rule, with skip = true to copy it"
            raise FmtError(f"{flag('strict')}: no rule takes {some_of(fold_names(names))}; {advice}")
        _refuse_partial_casts(stages, items, job)
        idle.each(options.idle(set().union(*job.used.values())))
        for rule in (rule for stage in stages for rule in dict.fromkeys(stage.taken.values()) if rule):
            idle.each(f"{rule}: {remark}" for remark in rule.own.idle(job.used[rule]))


def _refuse_nothing_taken(stages: Sequence[Stage], idle: Idle) -> None:
    if lacks := {name: lack for stage in stages for name, lack in stage.lacks.items()}:
        lack = Counter(lacks.values()).most_common(1)[0][0]
        raise FmtError(
            f"nothing to convert: none of {counted(len(lacks), 'tensor')} ({some_of(list(lacks), 3)}) has {lack}"
        )
    whys = (why_idle(rule, stage) for stage in stages for rule in stage.rules.rules if not rule.only)
    chosen = "chosen by the rules" if stages[0].rules.rules and stages[0].candidates else "chosen"
    idle(
        "nothing",
        f"nothing to convert: no tensor is {chosen}{next(filter(None, whys), '')}; "
        f"{command('inspect')} lists their names",
    )


def _refuse_nameless(uncast: Sequence[Planned]) -> None:
    if nameless := [item.tensor.name for item in uncast if item.tensor.dtype.kind == "opaque"]:
        raise FmtError(
            f"{some_of(nameless, 3)}: its type has no name, so it cannot be cast; "
            f"give {flag('dtype')}, or {flag('exclude')} it"
        )


def _refuse_counters_alone(cast: Cast, taken: Sequence[Planned], offered: Sequence[Planned]) -> None:
    matrices = [item.tensor.name for item in offered if _is_matrix(item) and not is_quantised(item)]
    if cast.dtype.is_integer and matrices and all(sum(size > 1 for size in item.tensor.shape) < 2 for item in taken):
        raise FmtError(
            f"{flag('cast', cast.dtype.name)} takes only integers, and leaves the float matrices "
            f"({some_of(fold_names(matrices), 3)}); name the tensors to cast with {flag('tensor')}"
        )


def _refuse_partial_casts(stages: Sequence[Stage], items: Sequence[Planned], job: Job) -> None:
    request, log, cast = job.request, job.source.log, job.request.options.transform(Cast)
    if len(job.source.tensors) == 1 or not (cast or request.cast_all):
        if request.cast_all and not any(item.tensor.dtype.kind == "float" for item in items):
            raise FmtError(f"{flag('cast_all')} acts on no tensor: there is no float tensor; leave it out")
        return
    skipped = {name for name, rule in stages[-1].taken.items() if rule and rule.only}
    open_to_it = [item for item in items if item.sources[0].name not in job.spared and item.tensor.name not in skipped]
    _refuse_nameless(open_to_it)
    if request.cast_all and not any(item.tensor.dtype == request.cast_all.dtype for item in items):
        raise FmtError(
            f"{flag('cast_all')} acts on no tensor: there is no float tensor without a cast of its own; leave it out"
        )
    if cast is None:
        return
    were_cast = [item for item in items if item.tensor.dtype != item.sources[0].dtype]
    if cast.dtype.is_integer:
        if not request.names.wanted:
            _refuse_counters_alone(cast, [item for item in items if item.is_taken], open_to_it)
        return
    taken = [item.tensor.dtype for item in items if item.is_taken]
    if taken and all(dtype.is_integer for dtype in taken) and not any("cast" in used for used in job.used.values()):
        advice = f"to turn integers into floats, name them with {flag('tensor')}"
        raise FmtError(f"{flag('cast')} acts on no tensor, as integers keep their type among many; {advice}")
    old = {item.sources[0].dtype for item in were_cast if item.sources[0].dtype.kind == "float"} - {cast.dtype}
    if not request.cast_all and (
        left := [
            item.tensor for item in items if item.sources[0].dtype == item.tensor.dtype and item.tensor.dtype in old
        ]
    ):
        log.note(
            f"{flag('cast')} leaves {counted(len(left), 'tensor')} in {left[0].dtype.name} "
            f"({some_of([tensor.name for tensor in left], 3)}); {flag('cast_all')} casts every float tensor"
        )


def of_output(items: Sequence[Planned], container: Container, job: Job) -> None:
    source = job.source
    for item in (item for item in items if not item.is_made and (item.tensor.record or item.tensor.record_fault)):
        with source.about(item.tensor):
            _refuse_losing_layout(item, job)
    _refuse_what_cannot_be_held([item.tensor.held for item in items], container, source)
    _tell_of_losses(container, source)


def _refuse_losing_layout(item: Planned, job: Job) -> None:
    tensor, request = item.tensor, job.request
    if tensor.record_fault and not request.access.ignore_record:
        if job.source.container.writer:
            tensor.require_sound_record()
        if not (request.no_record or tensor.unreadable or item.sources[0].name in job.spared):
            advice = f"leave it out with {flag('drop')}, or give {flag('no_record')} to copy its bytes alone"
            raise FmtError(f"{tensor.record_fault}; {advice}")
    if isinstance(item.tensor.record, Label):
        fault = left_as_it_is(item, job.request.options, Scope()).fault
        raise FmtError(f"a copy would lose its layout, as {fault}; or give {flag('no_record')} to copy its bytes alone")


def _refuse_what_cannot_be_held(tensors: list[Tensor], container: Container, source: Source) -> None:
    unfit = []
    if not (container.copies_unread_data and container == source.container):
        unfit = [Unfit(tensor, tensor.unreadable) for tensor in tensors if tensor.unreadable]
    unfit += container.writing.cannot_hold(tensors, source)
    if not unfit:
        return
    first, (name, *names) = unfit[0], dict.fromkeys(each.tensor.name for each in unfit)
    others = f" (nor {some_of(names)})" if names else ""
    ways = [] if first.tensor.unreadable else [first.advice or "choose another container"]
    if len(tensors) > 1:
        ways.append(f"leave it out with {flag('drop')}")
    fix = f"; {', or '.join(ways)}" if ways else ""
    raise FmtError(f"{source.name}: cannot write tensor '{name}'{others} as {container.name}: {first.cause}{fix}")


def _tell_of_losses(container: Container, source: Source) -> None:
    lost = list(source.lost)
    if container.writer is not source.container.writer:
        lost += source.extras
    if not container.is_folder:
        lost += source.folder_extras
    source.log.note(*(f"the output does not keep {what}" for what in lost))
