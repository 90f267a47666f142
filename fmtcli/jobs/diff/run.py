"""Compares two files or folders by logical position, whatever their layouts and containers."""

from collections.abc import Iterable
from typing import NamedTuple

from fmtcli.errors import FmtError
from fmtcli.files.container import Source
from fmtcli.files.opening import open_source
from fmtcli.files.paths import STANDARD_STREAM
from fmtcli.jobs.diff.by_name import compare_by_name
from fmtcli.jobs.diff.by_value import compare_by_value
from fmtcli.jobs.diff.folders import Folders, are_folders_of_files
from fmtcli.jobs.diff.judging import Judge
from fmtcli.jobs.diff.mismatch_map import MismatchMap
from fmtcli.jobs.diff.report import DiffResult, TensorDiff
from fmtcli.jobs.diff.request import Request


class Findings(NamedTuple):
    """The result, and what else the command line draws on."""

    result: DiffResult
    maps: dict[str, MismatchMap]
    is_in_time_order: bool


def diff_paths(a_path: str, b_path: str, request: Request) -> Findings:
    if a_path == b_path == STANDARD_STREAM:
        raise FmtError("only one side can come from stdin")
    if are_folders_of_files(a_path, b_path):
        if request.pairs_values:
            raise FmtError("--pair values is for two files or checkpoints, and these are folders of files; name two")
        judge = Judge(request)
        folders = Folders(judge, a_path, b_path)
        return _findings(judge, folders.compare(), folders.has_dumps)
    with open_source(a_path, request.access) as a, open_source(b_path, request.access) as b:
        return diff_sources(a, b, request)


def diff_sources(a: Source, b: Source, request: Request) -> Findings:
    judge = Judge(request)
    judge.log.notes.general += a.notes + b.notes
    judge.log.warnings.general += a.warnings + b.warnings
    return _findings(judge, (compare_by_value if request.pairs_values else compare_by_name)(judge, a, b))


def _findings(judge: Judge, found: Iterable[TensorDiff], is_in_time_order: bool = False) -> Findings:
    tensors, request, log = tuple(found), judge.request, judge.log
    if not tensors:
        raise FmtError("there are no tensors to compare")
    log.warnings.general += request.options.ignored(judge.used | {"origin_shape"})  # which has a note of its own
    for label, said in (("a", request.a), ("b", request.b)):
        unused = (name for name, value in said._asdict().items() if value and f"{label}_{name}" not in judge.used)
        log.warnings.general += [f"--{label}-{name} is ignored: it fits no tensor that is compared" for name in unused]
    many = len(tensors) > 1
    for tolerance, count in judge.only_rounded.items():
        subject = "A and B differ" if not many else "1 tensor differs" if count == 1 else f"{count:,} tensors differ"
        log.notes.general.append(f"{subject} only by rounding; give {tolerance.flags}")
    result = DiffResult(all(tensors), tensors, log.notes.lines(many), log.warnings.lines(many))
    return Findings(result, judge.maps, is_in_time_order)
