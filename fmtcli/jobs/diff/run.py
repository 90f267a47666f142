"""Compares two files or folders by logical position, whatever their layouts and containers."""

import os
from collections.abc import Iterable, Iterator

from fmtcli.errors import FmtError, some_of, system_errors
from fmtcli.files import table
from fmtcli.files.container import Source
from fmtcli.files.opening import open_source
from fmtcli.files.paths import STANDARD_STREAM, is_checkpoint
from fmtcli.immutable import immutable
from fmtcli.jobs.diff.by_value import compare_by_value
from fmtcli.jobs.diff.comparing import MismatchMap
from fmtcli.jobs.diff.folders import Folders
from fmtcli.jobs.diff.judging import Judge
from fmtcli.jobs.diff.pairing import compare_by_name
from fmtcli.jobs.diff.report import DiffResult, TensorDiff
from fmtcli.jobs.diff.request import Request
from fmtcli.text import flag


@immutable()
class Findings:
    """The result, and what else the command line draws on."""

    result: DiffResult
    maps: dict[str, MismatchMap]
    is_in_time_order: bool


def diff_paths(a_path: str, b_path: str, request: Request) -> Findings:
    if a_path == b_path == STANDARD_STREAM:
        raise FmtError("only one side can come from stdin")
    for path, other in ((a_path, b_path), (b_path, a_path)):
        if os.path.isdir(other) and path != STANDARD_STREAM:  # a mistyped folder must not pass for a file
            with system_errors(f"open {path}"):
                os.stat(path)
    if os.path.isdir(a_path) and os.path.isdir(b_path) and not (is_checkpoint(a_path) and is_checkpoint(b_path)):
        return _diff_folders(a_path, b_path, request)
    with open_source(a_path, request.access) as a, open_source(b_path, request.access) as b:
        return diff_sources(a, b, request, [*_beside_checkpoint(a_path, a), *_beside_checkpoint(b_path, b)])


def _beside_checkpoint(path: str, source: Source) -> Iterator[str]:
    """A warning of the tensor files and subfolders that "equal" would seem to vouch for."""
    if not os.path.isdir(path):
        return
    read = {os.path.basename(each) for each in source.stamps}
    others = [name for name in sorted(os.listdir(path)) if name not in read and not name.startswith(".")]
    unseen = [name for name in others if table.by_extension(name) or os.path.isdir(os.path.join(path, name))]
    if unseen:
        yield f"{path} is read as one checkpoint, so these are not compared: {some_of(unseen)}"


def diff_sources(a: Source, b: Source, request: Request, warnings: Iterable[str] = ()) -> Findings:
    judge = Judge(request)
    judge.log.take(a.log)
    judge.log.take(b.log)
    judge.log.warn(*warnings)
    compare = compare_by_value if request.pairs_values else compare_by_name
    return _findings(judge, compare(judge, a, b))


def _diff_folders(a_path: str, b_path: str, request: Request) -> Findings:
    if request.pairs_values:
        raise FmtError(
            f"{flag('pair', 'values')} cannot compare folders of files; give two files, or two checkpoint folders"
        )
    judge = Judge(request)
    for path, other in ((a_path, b_path), (b_path, a_path)):
        if is_checkpoint(path):
            judge.log.note(
                f"{path} is a checkpoint and {other} is not, so their files are paired by name; "
                f"to compare the whole checkpoint, name a file in {other}"
            )
    folders = Folders(judge, a_path, b_path)
    return _findings(judge, folders.compare(), folders.has_dumps)


def _findings(judge: Judge, found: Iterable[TensorDiff], is_in_time_order: bool = False) -> Findings:
    tensors, log = tuple(found), judge.log
    if not tensors:
        names = judge.request.names
        advice = f"; check {flag('tensor')} and {flag('exclude')}" if names.wanted or names.excluded else ""
        raise FmtError(f"there are no tensors to compare{advice}")
    many = len(tensors) > 1
    _check_idle_options(judge, all(tensors))
    judge.diagnosis.conclude(is_one_tensor=not many)
    result = DiffResult(all(tensors), tensors, log.notes(many), log.warnings(many))
    return Findings(result, judge.maps, is_in_time_order)


def _check_idle_options(judge: Judge, is_equal: bool) -> None:
    """If a side is not what it is said to be, it does not help that its stored elements equal the other's."""
    request = judge.request
    judge.log.warn(*request.options.ignored(judge.used))
    for label, own in request.own.items():
        for name, value in ((f"{label.lower()}_layout", own.src), (f"{label.lower()}_dtype", own.dtype)):
            if value and name not in judge.used:
                if is_equal:
                    raise FmtError(f"{flag(name)} fits no tensor that is compared; to compare as stored, leave it out")
                judge.log.warn(f"{flag(name)} is ignored: it fits no tensor that is compared")
