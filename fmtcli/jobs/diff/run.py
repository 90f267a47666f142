"""Compares two files or folders by logical position, whatever their layouts and containers."""

import os
from collections.abc import Iterable, Sequence

from fmtcli.errors import FmtError, some_of, system_errors
from fmtcli.files.container import Source
from fmtcli.files.opening import open_source
from fmtcli.files.paths import STANDARD_STREAM, is_checkpoint
from fmtcli.jobs.diff.by_value import compare_by_value
from fmtcli.jobs.diff.folders import Folders, beside_checkpoint, listed_files
from fmtcli.jobs.diff.judging import Judge
from fmtcli.jobs.diff.operators import Fault, first_faults
from fmtcli.jobs.diff.pairing import Files
from fmtcli.jobs.diff.report import DiffResult, TensorDiff
from fmtcli.jobs.diff.request import Request
from fmtcli.jobs.diff.wording import Findings
from fmtcli.text import flag
from fmtcli.values.schemes.model import Model, comparable
from fmtcli.values.selecting import NameFilter, matches, names_of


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
        return diff_sources(a, b, request)


def _as_compared(a: Source, b: Source, request: Request) -> tuple[Source, Source]:
    """With A's rules applied, and with quantised layers as their values unless both sides store them alike."""
    options, ignore_record = (request.options_of("A"), request.options_of("B")), request.access.ignore_record
    if not request.rules:
        return comparable(a, b, request.names, options, ignore_record)
    from fmtcli.jobs.ruled import ruled  # it imports all of `convert`

    return ruled(a, request.rules, ignore_record), Model.of(b, ignore_record).as_values(request.names, options[1])


def diff_sources(a: Source, b: Source, request: Request) -> Findings:
    judge = Judge(request)
    judge.log.note(*(f"not compared: {what}" for what in (*a.lost, *b.lost)))
    a, b = _as_compared(a, b, request)
    for source in (a, b):
        judge.log.take(source.log)
    if request.pairs_values:
        return _findings(judge, compare_by_value(judge, a, b))
    files, others = Files(judge, a, b), Folders(judge, beside_checkpoint(a), beside_checkpoint(b))
    in_others = others.compare()

    def still_sought(patterns: Sequence[str]) -> list[str]:
        """It is enough for a pattern to match among a checkpoint's other files."""
        return [
            pattern
            for pattern in patterns
            if pattern not in others.matched or any(matches(names_of(each), pattern) for each in files.listed)
        ]

    names = NameFilter(still_sought(request.names.wanted), still_sought(request.names.excluded))
    pairs = files.chosen(names) if names.wanted or not request.names.wanted else []
    return _findings(judge, [*files.compare(pairs, names), *in_others])


def _diff_folders(a_path: str, b_path: str, request: Request) -> Findings:
    if request.pairs_values or request.rules:
        option = flag("rules") if request.rules else flag("pair", "values")
        raise FmtError(f"{option} cannot compare folders of files; give two files, or two checkpoint folders")
    judge = Judge(request)
    for path, other in ((a_path, b_path), (b_path, a_path)):
        if is_checkpoint(path):
            judge.log.note(
                f"{path} is a checkpoint and {other} is not, so their files are paired by name; "
                f"to compare the whole checkpoint, name a file in {other}"
            )
    passed_over: list[str] = []
    folders = Folders(judge, *(listed_files(path, passed_over, judge.log) for path in (a_path, b_path)))
    if passed_over:
        judge.log.note(f"not compared, as they hold no tensors: {some_of(sorted(set(passed_over)))}")
    found = folders.compare()
    if found and len(folders.failures) == len(found):
        raise folders.failures[0]
    for pattern in request.names.wanted:
        if pattern not in folders.matched and not folders.failures:
            raise FmtError(f"{flag('tensor')} '{pattern}' matches no file and no tensor in the folders")
    idle = (pattern for pattern in request.names.excluded if pattern not in folders.matched)
    judge.log.warn(*(f"{flag('exclude')} '{pattern}' matches no tensor" for pattern in idle))
    return _findings(judge, found, folders.has_dumps, first_faults(found, folders.operands))


def _findings(
    judge: Judge, found: Iterable[TensorDiff], is_in_time_order: bool = False, faults: Sequence[Fault] = ()
) -> Findings:
    tensors, log = tuple(found), judge.log
    if not tensors:
        names = judge.request.names
        advice = f"; check {flag('tensor')} and {flag('exclude')}" if names.wanted or names.excluded else ""
        raise FmtError(f"there are no tensors to compare{advice}")
    if judge.doubts and len(judge.doubts) == sum(not each.equal for each in tensors):
        raise FmtError(judge.doubts[0])
    many = len(tensors) > 1
    _check_idle_options(judge, all(tensors))
    judge.diagnosis.conclude(is_one_tensor=not many)
    operator = next((fault.operator for fault in faults if fault.inputs_agree), None)
    result = DiffResult(all(tensors), tensors, log.notes(many), log.warnings(many), operator)
    return Findings(result, judge.request, judge.maps, is_in_time_order, faults, judge.worst)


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
