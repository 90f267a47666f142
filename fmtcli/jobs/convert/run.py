"""Runs a conversion: plan it, stage every file, then publish."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace

from fmtcli.engine.stream import nonzero_padding, stream_threads
from fmtcli.errors import FmtError, counted
from fmtcli.files.container import Source
from fmtcli.files.opening import open_source
from fmtcli.files.output import Output
from fmtcli.jobs.convert.adding import adding_to
from fmtcli.jobs.convert.plan import Plan
from fmtcli.jobs.convert.planning import make_plan
from fmtcli.jobs.convert.report import ConvertResult, report
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.staging import check_earlier_checkpoint, refuse_leftover_weights, stage
from fmtcli.jobs.convert.write import Advance, Writer
from fmtcli.log import Log
from fmtcli.text import flag

Progress = Callable[[int], Advance]  # is told the total, and returns what to call as work gets done


def convert(request: Request, progress: Progress | None = None) -> ConvertResult:
    with open_source(request.input, request.access) as source:
        return convert_source(request, source, progress)


def convert_source(request: Request, source: Source, progress: Progress | None = None) -> ConvertResult:
    threads = stream_threads(request.threads)
    with ExitStack() as stack:
        plan, output, log = _prepared(request, source, stack)
        if not request.dry_run:
            stack.enter_context(output)
            advance = progress(plan.nbytes * (2 if request.verify else 1)) if progress else None
            writer = Writer(source, plan.existing, threads, output.sync, advance or (lambda _: None))
            _warn_of_data_in_padding(plan, threads, log)
            stage(plan, writer, output, log)
            if request.strict:
                _refuse_warnings(log, with_names=len(source.tensors) > 1)
            output.publish(writer.check_inputs_unchanged)
    return report(plan, log)


def preview(request: Request, source: Source, checks_output: bool) -> ConvertResult:
    """Refuse all that the conversion would refuse before it writes, and write nothing."""
    with ExitStack() as stack:
        plan, _, log = _prepared(request, source, stack, checks_output)
    return report(plan, log)


def _prepared(
    request: Request, source: Source, stack: ExitStack, checks_output: bool = True
) -> tuple[Plan, Output, Log]:
    log = source.log
    plan = make_plan(request, source, log)
    if request.scheduler and (request.add_to or not (source.container.is_folder and plan.container.is_folder)):
        raise FmtError(
            f"{flag('scheduler')} converts a folder of shards to a new folder of shards, "
            f"or many files with {flag('out_dir')}"
        )
    replaces = request.force or request.add_to
    output = Output(plan.output, is_folder=plan.container.is_folder, replace=replaces, sync=not request.no_sync)
    if request.add_to:
        plan = adding_to(stack.enter_context(_open_existing(plan, output)), plan, log)
    try:
        if checks_output:
            check_earlier_checkpoint(plan, log)
            output.check(source.stamps, _least_bytes(plan))
            if isinstance(request.rules, str) and not output.is_folder:
                output.refuse_input(request.rules)
            refuse_leftover_weights(plan)
    except FmtError as error:
        if not request.dry_run:
            raise
        log.warn(f"the real run would stop: {error}")
    if request.strict:
        _refuse_warnings(log, with_names=len(source.tensors) > 1)
    return plan, output, log


def _refuse_warnings(log: Log, with_names: bool) -> None:
    if warnings := log.warnings(with_names):
        others = f" (and {counted(len(warnings) - 1, 'other warning')})" if warnings[1:] else ""
        raise FmtError(f"{flag('strict')} stops at a warning: {warnings[0]}{others}")


def _least_bytes(plan: Plan) -> int:
    """A dataset that HDF5 copies as it is stored may be compressed, or mostly unwritten."""
    if plan.container.copies_unread_data and plan.container == plan.source.container:
        return sum(item.output.nbytes for item in plan.items if item.conversion)
    return plan.nbytes


def _open_existing(plan: Plan, output: Output) -> AbstractContextManager[Source]:
    if output.is_stream or not os.path.exists(plan.output):
        raise FmtError(
            f"{flag('add_to')} needs an existing file, which {output.name} is not; convert once without it first"
        )
    container = plan.container.name if plan.container.is_headerless else None
    return open_source(plan.output, replace(plan.request.access, container=container))


def _warn_of_data_in_padding(plan: Plan, threads: int, log: Log) -> None:
    """Where only options describe a packed tensor, wrong ones can fit its size, and take weights for padding."""
    for before, conversion in (each for item in plan.items for each in item.inputs):
        if conversion is None or before.record or not conversion.source.packing.padding:
            continue
        if nonzero_padding(plan.source.region(before), conversion.source.packing, threads)[0]:
            log.warn(
                "read without groups, its padding is not zero, so weights may have been lost; "
                f"if it was packed with groups, give {flag('groups')}"
                if conversion.source.assumes_ungrouped
                else f"its padding is not zero, and is not kept; if that is data, check {flag('origin_shape')} and C0",
                about=before.name,
            )
