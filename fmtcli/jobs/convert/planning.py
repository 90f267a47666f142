"""Plans a file's conversion from headers alone, so that every refusal comes before the first byte is written."""

import os

from fmtcli.errors import FmtError, about, counted, some_of
from fmtcli.files import naming, paths
from fmtcli.files.container import Container, Source, Unfit
from fmtcli.files.folders import is_safetensors_index
from fmtcli.jobs.convert.choosing import Choice, choose
from fmtcli.jobs.convert.holding import with_holders
from fmtcli.jobs.convert.items import plan_items
from fmtcli.jobs.convert.plan import Plan
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.rules import read_rules
from fmtcli.jobs.names import matching
from fmtcli.jobs.remarks import Log
from fmtcli.tensors.options import RESTORE, Options


def make_plan(request: Request, source: Source, log: Log) -> Plan:
    options = request.options
    rules = read_rules(request.rules, options) if request.rules else []
    if not (options.changes_tensors or rules or request.output or request.container):
        raise FmtError("nothing to do; name a layout with --to, or another container with -o")
    with about(source.name):
        dropped = matching(source.tensors, request.drop, "--drop", log.warnings.general)
        tensors = [tensor for tensor in source.tensors if tensor.name not in dropped]
        seen = [each.without_record() for each in tensors] if request.access.ignore_record else tensors
        chosen = choose(seen, request.names, options, rules, log.warnings.general)
    if dropped:
        log.notes.general.append(f"left out, as --drop asks: {some_of(sorted(dropped))}")
    output, container = _destination(request, source, chosen)
    index_name = None
    if container.is_folder and is_safetensors_index(output):
        output, index_name = os.path.dirname(output) or os.curdir, os.path.basename(output)
    if container.holds_one_tensor:
        if len(chosen) != 1:
            raise FmtError(
                f"{output} can hold one tensor, and {source.name} has {counted(len(chosen), 'tensor')} to put in it"
                + (f" ({some_of(list(chosen), 3)}); choose one with --tensor" if chosen else "")
            )
        tensors = [tensor for tensor in tensors if tensor.name in chosen]
    items = plan_items(tensors, chosen, request, source, log)
    items = with_holders(items, source, container, request.no_record, log.notes)
    plan = Plan(request, source, output, container, items, index_name)
    _refuse_what_cannot_be_held(plan)
    _tell_of_losses(plan, log)
    return plan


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
    return options.dst.layout.name if options.dst else "converted"


def _refuse_what_cannot_be_held(plan: Plan) -> None:
    container, tensors = plan.container, [tensor.held for tensor in plan.outputs]
    unfit = []
    if not (container.copies_unread_data and container == plan.source.container):
        unfit = [Unfit(tensor, tensor.unreadable) for tensor in tensors if tensor.unreadable]
    unfit += container.writing.cannot_hold(tensors, plan.source)
    if not unfit:
        return
    (tensor, cause, advice), names = unfit[0], list(dict.fromkeys(each.tensor.name for each in unfit))
    others = f" (nor {some_of(names[1:])})" if names[1:] else ""
    ways = [] if tensor.unreadable else [advice or "choose another container"]
    if len(tensors) > 1:
        ways.append("leave it out with --drop")
    mend = f"; {', or '.join(ways)}" if ways else ""
    raise FmtError(
        f"{plan.source.name}: cannot write tensor '{tensor.name}'{others} as {container.name}: {cause}{mend}"
    )


def _tell_of_losses(plan: Plan, log: Log) -> None:
    source, container = plan.source, plan.container
    lost = list(source.lost)
    if container.writer is not source.container.writer:
        lost += source.extras
    if not container.is_folder:
        lost += source.folder_extras
    is_extract = len(source.tensors) > 1 and container.holds_one_tensor  # which leaves the rest anyway
    remarks = log.notes if is_extract else log.warnings
    remarks.general += [f"the output does not keep {what}" for what in lost]
