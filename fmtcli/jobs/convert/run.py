"""Runs a conversion: plan it, write every member of every output, then publish."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from fmtcli.engine.stream import stream_threads
from fmtcli.errors import FmtError, counted
from fmtcli.files.container import Member, Source
from fmtcli.files.opening import open_source
from fmtcli.files.output import Staging, publish_together
from fmtcli.jobs.convert.adding import adding_to
from fmtcli.jobs.convert.plan import Output, Plan, make_plan
from fmtcli.jobs.convert.ranks import input_paths, open_ranks
from fmtcli.jobs.convert.report import ConvertResult, report
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.write import Advance, Writer
from fmtcli.text import flag
from fmtcli.values.padding import check_padding

Progress = Callable[[int], Advance]  # is told the total, and returns what to call as work gets done


class WouldStop(FmtError):
    """A dry run has found what would stop the real one. The command prints the plan before this error."""

    def __init__(self, message: str, result: ConvertResult | None = None) -> None:
        super().__init__(message)
        self.result = result


def convert(request: Request, progress: Progress | None = None) -> ConvertResult:
    with open_ranks(request) as sources:
        return _run(request, sources, progress)


def convert_source(request: Request, source: Source) -> ConvertResult:
    return _run(request, [source], None)


def _run(request: Request, sources: Sequence[Source], progress: Progress | None) -> ConvertResult:
    threads = stream_threads(request.threads)
    with ExitStack() as stack:
        plan, stagings = _prepared(make_plan(request, sources), stack)
        if request.dry_run:
            return report(plan)
        advance = progress(plan.nbytes * (2 if request.verify else 1)) if progress else None
        _check_data(plan, threads)
        for output, staging in zip(plan.outputs, stagings):
            stack.enter_context(staging)
            _write(Writer(plan, threads, staging.sync, advance or (lambda _: None)), output, staging)
        _refuse_warnings(plan)
        inputs = [*sources, *(output.original for output in plan.outputs if request.add_to)]
        publish_together(stagings, *(each.check_unchanged for each in inputs))
    return report(plan)


def _check_data(plan: Plan, threads: int) -> None:
    """What headers cannot show."""
    for item in (item for output in plan.outputs for item in output.items if item.is_made):
        with plan.source.about(item.sources[0]):
            check_padding(item.value, threads, plan.source.log)
    for copies in plan.copies:
        copies.check_values(threads)


def preview(plan: Plan, checks_output: bool) -> ConvertResult:
    """Refuse all that the conversion would refuse before it writes, and write nothing."""
    with ExitStack() as stack:
        return report(_prepared(plan, stack, checks_output)[0])


def _prepared(plan: Plan, stack: ExitStack, checks_output: bool = True) -> tuple[Plan, list[Staging]]:
    request, source = plan.request, plan.source
    are_folders = source.container.is_folder and all(output.container.is_folder for output in plan.outputs)
    if request.scheduler and (request.add_to or not are_folders):
        raise FmtError(
            f"{flag('scheduler')} converts a folder of shards to a new folder of shards, "
            f"or many files with {flag('out_dir')}"
        )
    like = [*input_paths(request.input), *request.found_in, *source.stamps]
    stagings = [
        Staging(
            output.path,
            is_folder=output.container.is_folder,
            replace=request.force or request.add_to,
            sync=not request.no_sync,
            makes_parents=output.path != plan.path,
            like=like,
        )
        for output in plan.outputs
    ]
    if request.add_to:
        plan = replace(plan, outputs=tuple(_added(*each, plan, stack) for each in zip(plan.outputs, stagings)))
    try:
        for output, staging in zip(plan.outputs, stagings) if checks_output else ():
            _check_target(output, staging, plan)
    except FmtError as error:
        if not request.dry_run:
            raise
        raise WouldStop(f"the real run would stop: {error}", report(plan)) from None
    _refuse_warnings(plan)
    return plan, stagings


def _added(output: Output, staging: Staging, plan: Plan, stack: ExitStack) -> Output:
    if staging.is_stream or not os.path.exists(output.path):
        advice = "convert once without it first"
        raise FmtError(f"{flag('add_to')} needs an existing file, which {staging.name} is not; {advice}")
    container = output.container.name if output.container.is_headerless else None
    existing = stack.enter_context(open_source(output.path, replace(plan.request.access, container=container)))
    return adding_to(existing, output, plan)


def _check_target(output: Output, staging: Staging, plan: Plan) -> None:
    request, source, container = plan.request, plan.source, output.container
    if container.folder and os.path.isdir(output.path):
        container.folder.check_earlier(output.path, output.members, staging.replace, source.log)
    # A dataset that HDF5 copies as it is stored may be compressed, or mostly unwritten.
    may_shrink = container.copies_unread_data and container == source.container
    staging.check(source.stamps, sum(item.tensor.nbytes for item in output.items if item.conversion or not may_shrink))
    for path in request.rules:
        if isinstance(path, str) and not container.is_folder:
            staging.refuse_input(path)


def _write(writer: Writer, output: Output, staging: Staging) -> None:
    elsewhere: dict[str, Member] = {}  # by their staged paths
    for member in output.members:
        if writer.plan.request.scheduler and member.tensors:
            elsewhere[staging.place(member.name)] = member
        else:
            writer.write_member(output, member, staging)
    if elsewhere:
        from fmtcli.jobs.convert.cluster import write_on_cluster

        write_on_cluster(writer, output, elsewhere)


def _refuse_warnings(plan: Plan) -> None:
    if plan.request.strict and (warnings := plan.source.log.warnings(with_names=len(plan.source.tensors) > 1)):
        others = f" (and {counted(len(warnings) - 1, 'other warning')})" if warnings[1:] else ""
        raise FmtError(f"{flag('strict')} stops at a warning: {warnings[0]}{others}")
