"""Runs a conversion: plan it, stage every file, then publish."""

import os
from collections.abc import Callable
from contextlib import ExitStack

from fmtcli.engine.stream import nonzero_padding, stream_threads
from fmtcli.errors import FmtError
from fmtcli.files.container import Source
from fmtcli.files.opening import open_source
from fmtcli.files.output import Output
from fmtcli.jobs.convert.plan import Plan, Request, make_plan
from fmtcli.jobs.convert.report import ConvertResult, report
from fmtcli.jobs.convert.staging import refuse_leftover_weights, stage
from fmtcli.jobs.convert.writing import Advance, Writer

Progress = Callable[[int], Advance]  # is told the total, and returns what to call as work gets done


def convert(request: Request, progress: Progress | None = None) -> ConvertResult:
    with open_source(request.input, request.input_container, request.ignore_record) as source:
        return convert_source(request, source, progress)


def convert_source(request: Request, source: Source, progress: Progress | None = None) -> ConvertResult:
    writer = Writer(source, stream_threads(request.threads))
    plan = make_plan(request, source)
    if request.scheduler and (request.add_to or not source.container == plan.container == "sharded"):
        raise FmtError("--scheduler converts a folder of shards to a new folder of shards, and nothing else")
    replaces = request.force or request.add_to
    output = Output(plan.output, is_folder=plan.container == "sharded", replace=replaces, sync=not request.no_sync)
    with ExitStack() as stack:
        if request.add_to:
            writer.existing = _open_existing(plan, output, stack)
        size = sum(tensor.nbytes for tensor in writer.outputs(plan.items))
        try:
            output.check(source.stamps, size)
            refuse_leftover_weights(plan, writer)
        except FmtError as error:
            if not request.dry_run:
                raise
            plan.warnings.general.append(f"the real run would stop: {error}")
        if not request.dry_run:
            stack.enter_context(output)
            writer.syncs = output.sync
            if progress:
                writer.advance = progress(size * (2 if request.verify else 1))
            _warn_of_data_in_padding(plan, writer.threads)
            stage(plan, writer, output)
            output.publish(writer.check_inputs_unchanged)
    return report(plan)


def _open_existing(plan: Plan, output: Output, stack: ExitStack) -> Source:
    from fmtcli.jobs.convert.adding import add_to

    if output.is_stream or not os.path.exists(plan.output):
        raise FmtError(f"--add-to needs an existing file, which {output.name} is not; convert once without it first")
    container = "raw" if plan.container == "raw" else None
    existing = stack.enter_context(open_source(plan.output, container, plan.request.ignore_record))
    add_to(plan, existing)
    return existing


def _warn_of_data_in_padding(plan: Plan, threads: int) -> None:
    """Where only options describe a packed tensor, wrong ones can fit its size, and take weights for padding."""
    for before, _, conversion in plan.items:
        if conversion is None or before.record or not conversion.source.packing.padding:
            continue
        if nonzero_padding(plan.source.region(before), conversion.source.packing, threads)[0]:
            plan.warnings.add(
                before.name,
                "read without groups, its padding is not zero, so weights may have been lost; "
                "if it was packed with groups, give --groups"
                if conversion.source.assumes_ungrouped
                else "its padding is not zero, and is not kept; if that is data, check --origin-shape and C0",
            )
