"""Plans a file's conversion from headers alone, so that every refusal comes before the first byte is written."""

import os
from dataclasses import replace

from fmtcli.errors import FmtError, about, counted, some_of
from fmtcli.files import naming, paths
from fmtcli.files.container import Container, Source, Unfit
from fmtcli.folding import fold_names
from fmtcli.jobs.convert.choosing import Choice, choose
from fmtcli.jobs.convert.holding import with_holders
from fmtcli.jobs.convert.items import plan_items
from fmtcli.jobs.convert.plan import Plan
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.rules import read_rules
from fmtcli.log import Log
from fmtcli.tensors.options import RESTORE, Options
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import command, flag
from fmtcli.values.selecting import matching


def make_plan(request: Request, source: Source, log: Log) -> Plan:
    options = request.options
    rules = [] if request.rules is None else read_rules(request.rules, options)
    asks_for_work = options.changes_tensors or rules or request.cast_all or request.only
    if not (asks_for_work or request.output or request.container):
        raise FmtError(f"nothing to do; name a layout with {flag('dst')}, or another container with {flag('output')}")
    with about(source.name):
        tensors = _kept(source.tensors, request, log)
        seen = [each.without_record() for each in tensors] if request.access.ignore_record else tensors
        choices, untaken = choose(seen, request.names, options, rules, log)
        if request.strict and rules and (matrices := [each.name for each in untaken if len(each.shape) >= 2]):
            raise FmtError(
                f"{flag('strict')}: no rule takes {some_of(fold_names(matrices))}; "
                "add a rule, with skip = true to copy it"
            )
    output, container = _destination(request, source, choices)
    index_name = None
    if container.is_folder and output.endswith(paths.INDEX_SUFFIX):
        output, index_name = os.path.dirname(output) or os.curdir, os.path.basename(output)
    if container.holds_one_tensor:
        tensors = [tensor for tensor in tensors if tensor.name in choices]
        if not any(choice.rule and choice.rule.joins for choice in choices.values()):
            _require_one([tensor.name for tensor in tensors], output, source)  # which comes before other refusals
    items = plan_items(tensors, choices, request, source, log)
    if container.holds_one_tensor:
        _require_one([item.output.name for item in items], output, source)
        if items[0].output.first_name is not None:
            log.note(f"the tensor of {output} is named after its file, and not as the rule says")
            items = (items[0]._replace(output=replace(items[0].output, first_name=None)),)
    items = with_holders(items, source, container, request.no_record, log)
    plan = Plan(request, source, output, container, items, index_name)
    _refuse_what_cannot_be_held(plan)
    _tell_of_losses(plan, log)
    return plan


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


def _require_one(names: list[str], output: str, source: Source) -> None:
    if len(names) != 1:
        raise FmtError(
            f"{output} can hold one tensor, and {source.name} has {counted(len(names), 'tensor')} to put in it"
            + (f" ({some_of(names, 3)}); choose one with {flag('tensor')}, or write another container" if names else "")
        )


def _destination(request: Request, source: Source, chosen: dict[str, Choice]) -> tuple[str, Container]:
    container = naming.parse_container(request.container) if request.container else None
    output = request.output
    if output is None and paths.is_stream(request.input):
        output = paths.STANDARD_STREAM
    if output is not None:
        return output, container or naming.output_container(output, request.input, source.container)
    words = {_word_for(choice.options) for choice in chosen.values()}
    word = words.pop() if len(words) == 1 else "converted"
    container = container or source.container.default_output
    return naming.default_output(request.input, source.container, container, word), container


def _word_for(options: Options) -> str:
    """What goes into the default name of an output."""
    if options.restore:
        return RESTORE
    return options.dst.layout.name if options.dst and not options.dst.layout.is_formula else "converted"


def _refuse_what_cannot_be_held(plan: Plan) -> None:
    container, tensors = plan.container, [tensor.held for tensor in plan.outputs]
    unfit = []
    if not (container.copies_unread_data and container == plan.source.container):
        unfit = [Unfit(tensor, tensor.unreadable) for tensor in tensors if tensor.unreadable]
    unfit += container.writing.cannot_hold(tensors, plan.source)
    if not unfit:
        return
    tensor, cause, advice = unfit[0].tensor, unfit[0].cause, unfit[0].advice
    names = list(dict.fromkeys(each.tensor.name for each in unfit))
    others = f" (nor {some_of(names[1:])})" if names[1:] else ""
    ways = [] if tensor.unreadable else [advice or "choose another container"]
    if len(tensors) > 1:
        ways.append(f"leave it out with {flag('drop')}")
    fix = f"; {', or '.join(ways)}" if ways else ""
    raise FmtError(f"{plan.source.name}: cannot write tensor '{tensor.name}'{others} as {container.name}: {cause}{fix}")


def _tell_of_losses(plan: Plan, log: Log) -> None:
    source, container = plan.source, plan.container
    lost = list(source.lost)
    if container.writer is not source.container.writer:
        lost += source.extras
    if not container.is_folder:
        lost += source.folder_extras
    is_extract = len(source.tensors) > 1 and container.holds_one_tensor  # which leaves the rest anyway
    tell = log.note if is_extract else log.warn
    tell(*(f"the output does not keep {what}" for what in lost))
